//! A core's part in skipping the trips of a loop that talks to the host.

use tpusim_hlo::Value;
use tpusim_tensor::{DType, Tensor};

use super::{Core, Flow, Stop, Surroundings};
use crate::program::{PlainLoop, Step};
use crate::{ChannelId, Survey};

/// Computes the host's values in trips whose times are known. `None` says that this trip is not like the surveyed one.
pub trait StandIn {
    /// Of one trip, in events.
    fn effort(&self) -> i64;

    fn begin_trip(&mut self);

    fn take(&mut self, channel: ChannelId, value: Tensor) -> Option<()>;

    fn reply(&mut self, channel: ChannelId) -> Option<Tensor>;

    fn end_trip(&mut self) -> Option<()>;
}

/// In which trips of its present loop a core stops for a survey: in pairs, ever further apart.
pub(super) struct Laps {
    next: u64,
    is_second: bool,
}

impl Default for Laps {
    /// Fewer trips take less time than compiling the loop.
    fn default() -> Laps {
        Laps { next: 512, is_second: false }
    }
}

impl Core {
    #[inline]
    pub(super) fn lap(&mut self, plain: &PlainLoop, around: &Surroundings<'_>) -> Flow {
        let (trips, is_second) = (self.loop_trips[plain.block], self.laps.is_second);
        if trips != self.laps.next || self.follower.is_some() || !around.fabric.is_predictable() {
            return Flow::Next;
        }
        self.laps = Laps { next: if is_second { 2 * trips } else { trips + 1 }, is_second: !is_second };
        Flow::Stop(Stop::Lap { is_second })
    }

    /// Its values are left out: they differ from trip to trip, and no time depends on them.
    pub fn survey(&mut self, survey: &mut Survey) {
        survey.fact(self.next);
        survey.instant(&mut self.clock.time);
        self.loop_trips.iter_mut().for_each(|trips| survey.count(trips));
        for departures in &mut self.departures {
            survey.fact(departures.len());
            departures.iter_mut().for_each(|time| survey.instant(time));
        }
        self.choices.survey(survey);
    }

    /// Of the first value that a trip sends.
    pub fn lap_channel(&self) -> Option<ChannelId> {
        let sends = |step: &Step| if let Step::Send { port, .. } = step { self.channels[*port] } else { None };
        self.program.code.steps[self.next..].iter().find_map(sends)
    }

    pub fn skip_laps(&mut self, host: Option<&mut dyn StandIn>) -> u64 {
        /// Instructions of machine code, which take a few milliseconds.
        const MOST_WORK: u64 = 1 << 24;
        let program = self.program.clone();
        let Step::Lap(plain) = &program.code.steps[self.next] else { return 0 };
        let trips = match (&plain.values, host) {
            (Some(values), _) => {
                values.warm_up();
                values
                    .hurry(&mut self.slots[plain.state.clone()], plain.is_apart, MOST_WORK / values.work() as u64)
                    .trips
            }
            (None, Some(host)) => self.exchange_values(&program.code.steps[plain.trip.clone()], host),
            (None, None) => 0,
        };
        if trips > 0 {
            self.laps.next = self.loop_trips[plain.block] + trips + 1;
        }
        trips
    }

    /// Takes trips for their values alone, and says how many.
    fn exchange_values(&mut self, trip: &[Step], host: &mut dyn StandIn) -> u64 {
        /// In events, which take a few milliseconds.
        const MOST_EFFORT: i64 = 1 << 15;
        /// With fewer, a trip's arithmetic outweighs its timing.
        const LEAST_TRIPS: usize = 128;
        let effort = |step: &Step| if let Step::Compute { effort, .. } = step { 1 + effort } else { 1 };
        let most = (MOST_EFFORT / (host.effort() + trip.iter().map(effort).sum::<i64>())) as usize;
        if most < LEAST_TRIPS {
            return 0;
        }
        let before = (self.slots.clone(), self.state.clone());
        let mut take = |core: &mut Core, most| (0..most).map_while(|_| core.exchange_once(trip, host)).count();
        let trips = take(self, most);
        if trips < most {
            // The unfinished trip has used up some of the state.
            (self.slots, self.state) = before;
            take(self, trips);
        }
        trips as u64
    }

    fn exchange_once(&mut self, trip: &[Step], host: &mut dyn StandIn) -> Option<()> {
        host.begin_trip();
        for step in trip {
            match step {
                Step::Compute { plan: Some((plan, slots)), .. } => {
                    plan.run(&mut self.slots[slots.clone()], &self.state).ok()?
                }
                Step::Compute { .. } | Step::PostReceive { .. } | Step::Repeat { .. } => {}
                Step::Move(pairs) => self.move_all(pairs),
                Step::Clear(slot) => self.slots[*slot] = Value::Absent,
                Step::Branch { selector, .. } => {
                    self.read(*selector).as_tensor().filter(|it| it.dtype() == DType::Pred && it.bytes()[0] != 0)?;
                }
                Step::Send { port, value, .. } => match self.read((*value)?) {
                    Value::Array(value) => host.take(self.channels[*port]?, value)?,
                    _ => return None,
                },
                Step::Receive { site, port, to, .. } => {
                    let (reply, program) = (host.reply(self.channels[*port]?)?, &self.program);
                    let [expected] = &program.code.ports[*port].arrays[..] else { return None };
                    let reply =
                        Some(reply).filter(|it| it.dtype() == expected.dtype && *it.dims() == *expected.dims)?;
                    let leaves = &mut std::iter::once(Value::Array(reply));
                    self.slots[(*to)?] = Value::from_leaves(&program.instruction(*site).shape, leaves);
                }
                _ => return None,
            }
        }
        host.end_trip()
    }
}
