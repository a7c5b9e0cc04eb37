//! Many trips of a loop at once. Their values come from machine code, or are not wanted; their time is then added up.

use super::{Core, Surroundings};
use crate::Program;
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
        let work = plain.values.as_ref().map_or(1, |values| values.work() as u64);
        let cost = work + if is_watched { INSTRUCTIONS_PER_EVENT } else { 0 };
        let most = (*around.effort).max(0) as u64 * INSTRUCTIONS_PER_EVENT / cost;
        let (most, branch) = match self.program.code.steps[plain.decision] {
            Step::LeaveAfter { trips, .. } => (most.min(trips - self.loop_trips[plain.block]), None),
            Step::Branch { number, .. } => (most, Some(number)),
            _ => return,
        };
        let hurried;
        let (trips, ways) = match (&mut self.follower, &plain.values) {
            (Some(follower), _) if plain.is_straight => {
                (branch.map_or(most, |branch| follower.skip(branch, 0, most)), &[][..])
            }
            (None, Some(values)) => {
                hurried = values.hurry(&mut self.slots[plain.state.clone()], plain.is_apart, most);
                branch.filter(|_| hurried.trips > 0).inspect(|&branch| self.choices.note(branch, 0, hurried.trips));
                (hurried.trips, hurried.ways())
            }
            _ => return,
        };
        if trips == 0 {
            return;
        }
        *around.effort -= (trips.max(ways.len() as u64) * cost / INSTRUCTIONS_PER_EVENT) as i64;
        self.loop_trips[plain.block] += trips;
        let (program, counts) = (self.program.clone(), self.note_ways(plain, ways));
        let starts = [plain.trip.start, plain.decision + 1];
        if is_watched {
            let mut turns = ways.iter().map(|&way| plain.ways[way as usize].target);
            for start in (0..trips).flat_map(|_| starts) {
                let mut next = Some(start);
                while let Some(start) = next {
                    next = self.spend(&program, plain, start, 1, around).then(|| turns.next()).flatten();
                }
            }
        } else {
            let inner = plain.ways.iter().map(|way| way.target).zip(counts);
            for (start, times) in starts.map(|start| (start, trips)).into_iter().chain(inner) {
                self.spend(&program, plain, start, times, around);
            }
        }
    }

    /// Gives how often each was taken.
    fn note_ways(&mut self, plain: &PlainLoop, ways: &[u32]) -> Vec<u64> {
        if self.choices.is_whole() {
            for run in ways.chunk_by(|a, b| a == b) {
                let way = &plain.ways[run[0] as usize];
                self.choices.note(way.branch, way.index, run.len() as u64);
            }
        }
        // With one count for a way, each addition would wait for the last.
        let mut counts = vec![[0; 4]; plain.ways.len()];
        ways.iter().enumerate().for_each(|(turn, &way)| counts[way as usize][turn % 4] += 1);
        counts.iter().map(|parts| parts.iter().sum()).collect()
    }

    /// Spends the time of the steps from `at` up to a decision or the end of the trip, so many times over. Says whether
    /// a decision within the loop has ended them.
    fn spend(
        &mut self,
        program: &Program,
        plain: &PlainLoop,
        mut at: usize,
        times: u64,
        around: &mut Surroundings<'_>,
    ) -> bool {
        loop {
            around.executions.get_mut(at).into_iter().for_each(|count| *count += times);
            at = match &program.code.steps[at] {
                _ if at == plain.decision || at + 1 == plain.trip.end => return false,
                Step::Branch { .. } => return true,
                Step::Jump(target) | Step::Repeat { test: target, .. } => *target,
                Step::Compute { sites, time, on_host, .. } if times > 0 => {
                    self.compute(sites, *time * times, *on_host * times, around);
                    at + 1
                }
                _ => at + 1,
            };
        }
    }
}
