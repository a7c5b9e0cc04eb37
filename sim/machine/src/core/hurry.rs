//! Many trips of a loop at once. Their values come from machine code, or are not wanted; their time is then added up.

use super::{Core, Surroundings};
use crate::program::{PlainLoop, Step};

/// About so many instructions of machine code take as long as one event.
const INSTRUCTIONS_PER_EVENT: u64 = 256;

impl Core {
    pub(super) fn hurry(&mut self, plain: &PlainLoop, around: &mut Surroundings<'_>) {
        if plain.values.is_none() && self.follower.is_none() {
            return;
        }
        // Spans and scrambled times must still be made one by one.
        let is_watched = around.fabric.timeline.is_observed() || around.fabric.dice.scrambles();
        let size = plain.values.as_ref().map_or(1, |values| values.size() as u64);
        let cost = size + if is_watched { INSTRUCTIONS_PER_EVENT } else { 0 };
        let most = (*around.effort).max(0) as u64 * INSTRUCTIONS_PER_EVENT / cost;
        let trips = self.take_trips(plain, most);
        if trips == 0 {
            return;
        }
        *around.effort -= (trips * cost / INSTRUCTIONS_PER_EVENT) as i64;
        self.loop_trips[plain.block] += trips;
        let counts = around.executions.iter_mut().skip(plain.trip.start).take(plain.trip.len());
        counts.for_each(|count| *count += trips);
        let (program, (rounds, each)) = (self.program.clone(), if is_watched { (trips, 1) } else { (1, trips) });
        for _ in 0..rounds {
            for step in &program.code.steps[plain.trip.clone()] {
                if let Step::Compute { sites, time, on_host, .. } = step {
                    self.compute(sites, *time * each, *on_host * each, around);
                }
            }
        }
    }

    /// Brings the values and the choices up to `most` trips on, and says how many.
    fn take_trips(&mut self, plain: &PlainLoop, most: u64) -> u64 {
        let (most, branch) = match self.program.code.steps[plain.decision] {
            Step::LeaveAfter { trips, .. } => (most.min(trips - self.loop_trips[plain.block]), None),
            Step::Branch { number, .. } => (most, Some(number)),
            _ => return 0,
        };
        if let Some(follower) = &mut self.follower {
            return branch.map_or(most, |branch| follower.skip(branch, 0, most));
        }
        let state = &mut self.slots[plain.state.clone()];
        let trips = plain.values.as_ref().map_or(0, |values| values.hurry(state, plain.is_apart, most));
        if let Some(branch) = branch.filter(|_| trips > 0) {
            self.choices.note(branch, 0, trips);
        }
        trips
    }
}
