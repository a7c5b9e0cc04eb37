//! The ways that a core's branches and loops went. With them a launch can be timed again without any value.

use std::sync::Arc;

use crate::Survey;
use crate::table::grown;

/// A launch whose ways change more often than this is not noted.
const MOST_RUNS: usize = 1 << 14;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choices {
    /// By branch of the program: each way in turn, with how often in a row it was taken.
    runs: Vec<Vec<(usize, u64)>>,
    size: usize,
}

impl Choices {
    /// A measure of its memory.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_whole(&self) -> bool {
        self.size <= MOST_RUNS
    }

    pub(crate) fn survey(&mut self, survey: &mut Survey) {
        survey.fact(self.size);
        self.runs.iter_mut().filter_map(|runs| runs.last_mut()).for_each(|(_, repeats)| survey.count(repeats));
    }

    #[inline]
    pub(crate) fn note(&mut self, branch: usize, way: usize, times: u64) {
        match grown(&mut self.runs, branch).last_mut() {
            Some((last, repeats)) if *last == way => *repeats += times,
            _ if self.size > MOST_RUNS => {}
            _ => {
                self.runs[branch].push((way, times));
                self.size += 1;
            }
        }
    }
}

/// Reads whole [`Choices`] back.
pub(crate) struct Follower {
    choices: Arc<Choices>,
    /// By branch: the present run, and how much of it is used.
    places: Vec<(usize, u64)>,
}

impl Follower {
    pub fn new(choices: Arc<Choices>) -> Follower {
        Follower { places: vec![(0, 0); choices.runs.len()], choices }
    }

    pub fn next(&mut self, branch: usize) -> usize {
        let (way, _) = self.choices.runs[branch][self.places[branch].0];
        self.skip(branch, way, 1);
        way
    }

    /// Passes over up to `most` choices of `way` in a row, and says how many.
    pub fn skip(&mut self, branch: usize, way: usize, most: u64) -> u64 {
        let (run, used) = self.places[branch];
        let Some(&(_, repeats)) = self.choices.runs[branch].get(run).filter(|next| next.0 == way) else { return 0 };
        let skipped = most.min(repeats - used);
        self.places[branch] = if used + skipped == repeats { (run + 1, 0) } else { (run, used + skipped) };
        skipped
    }
}
