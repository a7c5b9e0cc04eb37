//! The arrows from sends to their receives.

use std::collections::VecDeque;

use tpusim_machine::Time;

use super::rows::Row;

/// So many are kept at each end of a step, where its blocks are exact too.
const KEPT_AT_AN_END: usize = 6_000;

pub(super) struct Arrow {
    pub from: (Row, Time),
    pub to: (Row, Time),
}

#[derive(Default)]
pub(super) struct Arrows {
    first: Vec<Arrow>,
    last: VecDeque<Arrow>,
    pub left_out: u64,
}

impl Arrows {
    pub fn add(&mut self, arrow: Arrow) {
        if self.first.len() < KEPT_AT_AN_END {
            return self.first.push(arrow);
        }
        if self.last.len() == KEPT_AT_AN_END {
            self.last.pop_front();
            self.left_out += 1;
        }
        self.last.push_back(arrow);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arrow> {
        self.first.iter().chain(&self.last)
    }
}
