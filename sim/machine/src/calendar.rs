//! When a shared resource is taken. Its users ask out of the order of their times, since a core runs ahead of the engine
//! and a launch is simulated to its end before its caller goes on. Whoever asks later fills the gaps.

use std::collections::VecDeque;
use std::ops::Range;

use crate::{Survey, Time};

/// Of a longer history the oldest part counts as free.
const MOST_KEPT: usize = 256;

#[derive(Default)]
pub(crate) struct Calendar {
    /// In order, and apart from each other.
    taken: VecDeque<Range<Time>>,
}

impl Calendar {
    /// Takes the first `duration` of free time after `from`, in pieces if need be. Gives the end of the last.
    pub fn take(&mut self, from: Time, duration: Time) -> Time {
        if duration == Time::ZERO {
            return from;
        }
        let mut span = from..from + duration;
        let is_last = self.taken.back().is_none_or(|last| last.end < from);
        let first = if is_last { self.taken.len() } else { self.taken.partition_point(|it| it.end < from) };
        let (mut end, mut next) = (span.end, first);
        while let Some(other) = self.taken.get(next).filter(|other| other.start <= end) {
            if other.start < end {
                end += other.end - other.start.max(from);
            }
            span = span.start.min(other.start)..end.max(other.end);
            next += 1;
        }
        if next > first {
            self.taken.drain(first..next);
        }
        self.taken.insert(first, span);
        if self.taken.len() > MOST_KEPT {
            self.taken.pop_front();
        }
        end
    }

    pub fn survey(&mut self, survey: &mut Survey) {
        survey.fact(self.taken.len());
        self.taken.iter_mut().flat_map(|it| [&mut it.start, &mut it.end]).for_each(|time| survey.instant(time));
    }

    /// Nobody will ask for a time before `now`.
    pub fn forget_before(&mut self, now: Time) {
        while self.taken.pop_front_if(|first| first.end <= now).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_gives_the_free_instants_that_a_count_of_each_would() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(1);
        for _ in 0..200 {
            let (mut calendar, mut is_taken) = (Calendar::default(), [false; 400]);
            for _ in 0..20 {
                let (from, duration) = (rng.random_range(0..150), rng.random_range(1..10));
                let free: Vec<usize> = (from..400).filter(|&at| !is_taken[at]).take(duration).collect();
                free.iter().for_each(|&at| is_taken[at] = true);
                let end = calendar.take(Time::from_ps(from as u64), Time::from_ps(duration as u64));
                assert_eq!(end.ps() as usize, free[duration - 1] + 1);
            }
        }
    }
}
