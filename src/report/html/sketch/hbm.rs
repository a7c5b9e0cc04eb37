//! What HBM holds from launch to launch, by the user's names.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use smol_str::format_smolstr;
use tpusim_machine::{Stretch, Time};

use crate::graph::Name;

/// Over all cores. Beyond that, the fuller of two neighbours stands for both.
const MOST_LEVELS: usize = 4096;
const FAMILIES_NAMED: usize = 8;

#[derive(Default)]
pub(super) struct HbmHistory {
    /// By core: what its next program will find.
    expected: BTreeMap<usize, Holdings>,
    levels: BTreeMap<usize, Vec<Level>>,
    count: usize,
    /// A level takes in its successors until it stands for 2^thinning launches.
    thinning: u32,
}

pub(super) struct Holdings {
    pub live_bytes: u64,
    pub needed_bytes: u64,
    /// The largest, each with its bytes and how many buffers it has.
    pub families: Vec<(Name, u64, u64)>,
    pub course: Arc<[Stretch]>,
}

pub(super) struct Level {
    pub during: Range<Time>,
    pub launches: u64,
    /// The label and the holdings of the launch that needed most.
    pub program: usize,
    pub holdings: Holdings,
}

/// `params` for `params['layers']['q']`, and `dense` for `dense/kernel`. The session names those that no program has taken.
fn family(name: &str) -> Name {
    match name.split_once(" of ") {
        Some((result, program)) if result.starts_with("result ") => format_smolstr!("results of {program}"),
        _ if name.ends_with(" from the host") => "arrays from the host".into(),
        _ => name.split(['[', '.', '/']).next().filter(|root| !root.is_empty()).unwrap_or(name).into(),
    }
}

impl Level {
    fn absorb(&mut self, next: &mut Level) {
        (self.during.end, self.launches) = (next.during.end, self.launches + next.launches);
        if next.holdings.needed_bytes > self.holdings.needed_bytes {
            self.program = next.program;
            std::mem::swap(&mut self.holdings, &mut next.holdings);
        }
    }
}

impl HbmHistory {
    pub fn expect(
        &mut self,
        core: usize,
        live_bytes: u64,
        buffers: &[(Name, u64)],
        needed_bytes: u64,
        course: Arc<[Stretch]>,
    ) {
        let mut sums = IndexMap::<Name, (u64, u64)>::new();
        for (name, bytes) in buffers {
            let (total, count) = sums.entry(family(name)).or_default();
            (*total, *count) = (total.saturating_add(*bytes), *count + 1);
        }
        sums.sort_by_key(|_, &(bytes, _)| Reverse(bytes));
        let families = sums.into_iter().take(FAMILIES_NAMED).map(|(name, (bytes, count))| (name, bytes, count));
        self.expected.insert(core, Holdings { live_bytes, needed_bytes, families: families.collect(), course });
    }

    /// A core has run its program. Only the first core of a launch has the `program`'s label, and gets a level.
    pub fn settle(&mut self, core: usize, during: Range<Time>, program: Option<usize>) {
        let Some((holdings, program)) = self.expected.remove(&core).zip(program) else { return };
        let (levels, most) = (self.levels.entry(core).or_default(), 1 << self.thinning);
        let mut level = Level { during, launches: 1, program, holdings };
        match levels.last_mut().filter(|last| last.launches < most) {
            Some(last) => last.absorb(&mut level),
            None => {
                levels.push(level);
                self.count += 1;
            }
        }
        if self.count > MOST_LEVELS {
            self.thin();
        }
    }

    fn thin(&mut self) {
        self.thinning += 1;
        for levels in self.levels.values_mut() {
            levels.dedup_by(|next, last| {
                let has_room = last.launches + next.launches <= 1 << self.thinning;
                if has_room {
                    last.absorb(next);
                }
                has_room
            });
        }
        self.count = self.levels.values().map(Vec::len).sum();
    }

    /// The core that has needed most, and its levels.
    pub fn fullest(&self) -> Option<(usize, &[Level])> {
        let peak = |levels: &[Level]| levels.iter().map(|level| level.holdings.needed_bytes).max();
        self.levels.iter().rev().map(|(&core, levels)| (core, &levels[..])).max_by_key(|(_, levels)| peak(levels))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_launches_keep_their_peak_in_bounded_room() {
        let (mut history, launches) = (HbmHistory::default(), 10 * MOST_LEVELS as u64);
        let buffers = [("params['w']".into(), 6), ("x".into(), 4), ("params['b']".into(), 2)];
        for launch in 0..launches {
            history.expect(0, 12, &buffers, if launch == 12_345 { 99 } else { 20 }, Arc::default());
            history.settle(0, Time::from_ps(launch)..Time::from_ps(launch + 1), Some(0));
        }
        let (_, levels) = history.fullest().unwrap();
        assert!(levels.len() <= MOST_LEVELS);
        assert_eq!(levels.iter().map(|level| level.launches).sum::<u64>(), launches);
        let peak = levels.iter().find(|level| level.holdings.needed_bytes == 99).unwrap();
        assert!(peak.during.contains(&Time::from_ps(12_345)));
        assert_eq!(peak.holdings.families, [("params".into(), 8, 2), ("x".into(), 4, 1)]);
    }
}
