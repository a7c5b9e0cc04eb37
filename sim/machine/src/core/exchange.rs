//! Trips whose values cross to the host and back, taken for those values alone. A survey supplies their times.

use tpusim_hlo::Value;
use tpusim_tensor::{DType, Tensor};

use super::Core;
use crate::ChannelId;
use crate::program::Step;

/// Computes the host's values in trips whose times are known. `None` says that this trip is not like the surveyed one.
pub trait StandIn {
    /// Of one trip, in events.
    fn effort(&self) -> i64;

    fn begin_trip(&mut self);

    fn take(&mut self, channel: ChannelId, value: Tensor) -> Option<()>;

    fn reply(&mut self, channel: ChannelId) -> Option<Tensor>;

    fn end_trip(&mut self) -> Option<()>;
}

impl Core {
    /// Says how many trips it has taken.
    pub(super) fn exchange_values(&mut self, trip: &[Step], host: &mut dyn StandIn) -> u64 {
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
