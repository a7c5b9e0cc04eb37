//! A core's part in skipping the trips of a loop that talks to the host.

use super::{Core, Flow, Stop, Surroundings};
use crate::Survey;
use crate::program::{PlainLoop, Step};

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

    /// Its values are left out: they differ from trip to trip, but such a loop sends none of them.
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

    pub fn skip_laps(&mut self) -> u64 {
        /// Instructions of machine code, which take a few milliseconds.
        const MOST_WORK: u64 = 1 << 24;
        let Step::Lap(plain) = &self.program.code.steps[self.next] else { return 0 };
        let Some(values) = &plain.values else { return 0 };
        values.warm_up();
        let trips =
            values.hurry(&mut self.slots[plain.state.clone()], plain.is_apart, MOST_WORK / values.size() as u64);
        if trips > 0 {
            self.laps.next = self.loop_trips[plain.block] + trips + 1;
        }
        trips
    }
}
