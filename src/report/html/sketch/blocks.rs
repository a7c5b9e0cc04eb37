//! A step's blocks. When there are too many, short neighbours become one that knows what it is made of.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};
use tpusim_machine::Time;

use super::rows::Row;

const MOST_BLOCKS: usize = 100_000;
/// Over all rows, so many stay exact at each end: a loop's first trips show its pattern, and its last ones a hang.
const EXACT_AT_AN_END: usize = MOST_BLOCKS / 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// By the name that reports have for it.
    Activity(&'static str),
    Program,
    Idle,
}

pub(super) struct Block {
    pub start: Time,
    pub end: Time,
    pub shares: SmallVec<[Share; 1]>,
}

/// The spans of one kind within a block.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub kind: Kind,
    /// Of the longest.
    pub label: usize,
    longest: Time,
    pub total: Time,
    pub spans: u64,
}

#[derive(Default)]
pub(super) struct Blocks {
    pub rows: BTreeMap<Row, Vec<Block>>,
    count: usize,
    /// Neighbours that are together shorter than this may have become one.
    pub resolution: Time,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Activity(name) => name,
            Kind::Program => "program",
            Kind::Idle => "idle",
        }
    }
}

impl Share {
    /// Programs and lines of a script are few, and are what their rows are about, so each keeps a share of its own.
    fn is_like(&self, other: &Share) -> bool {
        self.kind == other.kind && (matches!(self.kind, Kind::Activity(_)) || self.label == other.label)
    }

    fn add(&mut self, other: &Share) {
        let longest = if other.longest > self.longest { *other } else { *self };
        *self = Share { total: self.total + other.total, spans: self.spans + other.spans, ..longest };
    }
}

impl Block {
    fn absorb(&mut self, next: &Block, resolution: Time) -> bool {
        let (start, end) = (self.start.min(next.start), self.end.max(next.end));
        if end - start >= resolution {
            return false;
        }
        (self.start, self.end) = (start, end);
        for share in &next.shares {
            match self.shares.iter_mut().find(|own| own.is_like(share)) {
                Some(own) => own.add(share),
                None => self.shares.push(*share),
            }
        }
        true
    }
}

impl Blocks {
    pub fn add(&mut self, row: Row, Range { start, end }: Range<Time>, kind: Kind, label: usize) {
        let share = Share { kind, label, longest: end - start, total: end - start, spans: 1 };
        self.rows.entry(row).or_default().push(Block { start, end, shares: smallvec![share] });
        self.count += 1;
        if self.count > MOST_BLOCKS {
            self.coarsen();
        }
    }

    fn coarsen(&mut self) {
        let exact = EXACT_AT_AN_END / self.rows.len();
        self.resolution = self.resolution.max(Time::from_ns(1.0));
        loop {
            self.rows.values_mut().for_each(|blocks| merge_middle(blocks, exact, self.resolution));
            self.count = self.rows.values().map(Vec::len).sum();
            if self.count <= MOST_BLOCKS / 2 || self.resolution == Time::MAX {
                return;
            }
            self.resolution = self.resolution * 2;
        }
    }
}

/// Leaves so many `exact` at each end.
fn merge_middle(blocks: &mut Vec<Block>, exact: usize, resolution: Time) {
    let (middle, mut at) = (exact + 1..blocks.len().saturating_sub(exact), 0);
    blocks.dedup_by(|next, last| {
        at += 1;
        middle.contains(&at) && last.absorb(next, resolution)
    });
}

#[cfg(test)]
mod tests {
    use super::super::rows::Lane;
    use super::*;

    #[test]
    fn a_long_row_keeps_its_sums_and_its_ends_in_bounded_room() {
        let (mut blocks, spans) = (Blocks::default(), 3 * MOST_BLOCKS as u64);
        for number in 0..spans {
            let start = Time::from_ps(number * 20_000);
            blocks.add(Lane::Launch.row(), start..start + Time::from_ps(1_000), Kind::Activity("host_work"), 0);
        }
        let row = &blocks.rows[&Lane::Launch.row()];
        assert!(row.len() <= MOST_BLOCKS);
        let shares = || row.iter().flat_map(|block| &block.shares);
        assert_eq!(shares().map(|share| share.total).sum::<Time>(), Time::from_ps(spans * 1_000));
        assert_eq!(shares().map(|share| share.spans).sum::<u64>(), spans);
        let mut ends = shares().take(EXACT_AT_AN_END).chain(shares().rev().take(EXACT_AT_AN_END));
        assert!(ends.all(|share| share.spans == 1));
    }
}
