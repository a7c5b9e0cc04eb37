//! A core's part in skipping the trips of a loop that talks to the host.

use super::{Core, Flow, StandIn, Stop, Surroundings};
use crate::program::{PlainLoop, Step};
use crate::{ChannelId, Survey};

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
                let most = MOST_WORK / values.work() as u64;
                values.hurry(&mut self.slots[plain.state.clone()], plain.is_apart, most).trips
            }
            (None, Some(host)) => self.exchange_values(&program.code.steps[plain.trip.clone()], host),
            (None, None) => 0,
        };
        if trips > 0 {
            self.laps.next = self.loop_trips[plain.block] + trips + 1;
        }
        trips
    }
}
