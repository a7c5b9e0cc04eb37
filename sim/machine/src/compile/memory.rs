//! Buffer assignment: the most HBM that a computation needs at once.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use cranelift_entity::{EntitySet, SecondaryMap};
use smol_str::SmolStr;
use tpusim_hlo::{CallKind, Computation, ComputationId, Instruction, Op};

use super::buffers::{BufferId, Buffers, Role};
use super::residency::{Place, Places};

const LARGEST_LISTED: usize = 8;
const MOST_STRETCHES: usize = 64;

/// One device's use of HBM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub peak_bytes: u64,
    /// The largest buffers that are live at the peak, largest first.
    pub largest: Vec<(SmolStr, u64)>,
    /// Of a program: its temporaries from its first op to its last.
    pub course: Arc<[Stretch]>,
}

/// Some ops in a row, of which a loop or a branch is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub ops: usize,
    /// The user's name of the one that needs most, and what is live then.
    pub fullest: SmolStr,
    pub temporaries: Memory,
}

impl Memory {
    pub(super) fn add(&mut self, name: &SmolStr, bytes: u64) {
        self.peak_bytes = self.peak_bytes.saturating_add(bytes);
        self.list(name, bytes);
    }

    pub(super) fn include(&mut self, other: &Memory) {
        self.peak_bytes = self.peak_bytes.saturating_add(other.peak_bytes);
        other.largest.iter().for_each(|(name, bytes)| self.list(name, *bytes));
    }

    fn list(&mut self, name: &SmolStr, bytes: u64) {
        let place = self.largest.partition_point(|&(_, listed)| listed >= bytes);
        if place < LARGEST_LISTED && bytes > 0 {
            self.largest.insert(place, (name.clone(), bytes));
            self.largest.truncate(LARGEST_LISTED);
        }
    }
}

/// The user's name for what an instruction makes, if it has one.
pub(super) fn name_of(maker: &Instruction) -> &SmolStr {
    if maker.metadata.op_name.is_empty() { &maker.name } else { &maker.metadata.op_name }
}

pub(super) struct Assignment<'a> {
    pub computation: &'a Computation,
    pub buffers: &'a Buffers<'a>,
    pub places: &'a Places,
    /// The [`temporaries`](Assignment::temporaries) of the computations before this one.
    pub callees: &'a SecondaryMap<ComputationId, Memory>,
}

impl Assignment<'_> {
    /// A whole program: its arguments, its results, and the temporaries that fit in neither.
    /// `is_aliased` says which leaves of the result overwrite a donated argument.
    pub fn program(&self, chip: &crate::Chip, is_aliased: impl Fn(usize) -> bool) -> Memory {
        let mut memory = Memory::default();
        for &id in self.buffers.parameters.iter().flatten().filter(|&&id| self.places[id] != Place::Host) {
            memory.add(self.name(id), self.buffers.all[id].bytes);
        }
        let root = &self.computation[self.computation.root];
        let results = &self.buffers.results;
        let arrays = root.shape.arrays();
        let has_all_leaves = results.len() == arrays.len();
        for (leaf, array) in arrays.into_iter().enumerate().filter(|&(leaf, it)| !is_aliased(leaf) && !it.is_on_host())
        {
            let name = if has_all_leaves { self.name(results[leaf]) } else { &root.name };
            memory.add(name, chip.padded_bytes(array));
        }
        let own = results.iter().enumerate().filter(|&(leaf, _)| !is_aliased(leaf)).map(|(_, &id)| id);
        let hosts = own.filter(|&id| self.places[id] != Place::Host);
        let temporaries = Temporaries::new(self, &self.guests(hosts));
        memory.include(&temporaries.peak());
        Memory { course: temporaries.course(), ..memory }
    }

    /// What a loop's body or a branch needs besides its parameters and results, which are its caller's.
    pub fn temporaries(&self) -> Memory {
        Temporaries::new(self, &EntitySet::new()).peak()
    }

    fn name(&self, id: BufferId) -> &SmolStr {
        name_of(&self.computation[self.buffers.all[id].maker])
    }

    fn is_temporary(&self, id: BufferId) -> bool {
        let buffer = &self.buffers.all[id];
        buffer.role == Role::Made && !buffer.is_result && matches!(self.places[id], Place::Hbm | Place::Cached)
    }

    /// The steps during which a temporary needs its own room. A loop takes over the buffers that it starts from.
    fn life(&self, id: BufferId) -> Range<usize> {
        let buffer = &self.buffers.all[id];
        let ends_in_loop = matches!(self.computation[self.buffers.steps[buffer.last].id].op, Op::While { .. });
        let is_taken_over = ends_in_loop && buffer.first < buffer.last && !self.buffers.loop_reads.contains(id);
        buffer.first..buffer.last + usize::from(!is_taken_over)
    }

    /// The temporaries that use a result's buffer before the result is written, one after another.
    fn guests(&self, results: impl Iterator<Item = BufferId>) -> EntitySet<BufferId> {
        const MOST_TRIES: usize = 4;
        let all = &self.buffers.all;
        let mut temporaries: Vec<_> = all.keys().filter(|&id| self.is_temporary(id)).collect();
        temporaries.sort_by_key(|&id| std::cmp::Reverse(all[id].bytes));
        // For each host, by size: the lives of its guests so far, as (start, end).
        let mut hosts: Vec<(u64, BTreeSet<(usize, usize)>)> = results
            .filter(|&id| all[id].role == Role::Made)
            .map(|id| (all[id].bytes, BTreeSet::from([(all[id].first, usize::MAX)])))
            .collect();
        hosts.sort_by_key(|&(bytes, _)| bytes);
        let mut guests = EntitySet::new();
        for id in temporaries {
            let life = self.life(id);
            let is_free = |lives: &BTreeSet<(usize, usize)>| {
                lives.range(..(life.end, 0)).next_back().is_none_or(|&(_, end)| end <= life.start)
            };
            let smallest = hosts.partition_point(|&(bytes, _)| bytes < all[id].bytes);
            if let Some((_, lives)) = hosts[smallest..].iter_mut().take(MOST_TRIES).find(|(_, lives)| is_free(lives)) {
                lives.insert((life.start, life.end));
                guests.insert(id);
            }
        }
        guests
    }

    /// The most that the loop or the branch at a step needs.
    fn callee(&self, step: usize) -> Option<&Memory> {
        let op = &self.computation[self.buffers.steps[step].id].op;
        let callees = op.callees().into_iter().filter(|_| op.call_kind() == CallKind::Sequential);
        callees.map(|id| &self.callees[id]).max_by_key(|memory| memory.peak_bytes)
    }
}

/// Those that need room of their own, and those of callees.
struct Temporaries<'a> {
    of: &'a Assignment<'a>,
    lives: Vec<(BufferId, Range<usize>)>,
    /// By step.
    totals: Vec<i128>,
}

impl<'a> Temporaries<'a> {
    fn new(of: &'a Assignment<'a>, guests: &EntitySet<BufferId>) -> Temporaries<'a> {
        let counted = of.buffers.all.keys().filter(|&id| of.is_temporary(id) && !guests.contains(id));
        let lives = Vec::from_iter(counted.map(|id| (id, of.life(id))));
        let (mut change, mut live) = (vec![0i128; of.buffers.steps.len() + 1], 0);
        for (id, life) in &lives {
            change[life.start] += i128::from(of.buffers.all[*id].bytes);
            change[life.end] -= i128::from(of.buffers.all[*id].bytes);
        }
        let totals = (0..of.buffers.steps.len()).map(|step| {
            live += change[step];
            live + i128::from(of.callee(step).map_or(0, |memory| memory.peak_bytes))
        });
        Temporaries { of, lives, totals: totals.collect() }
    }

    fn fullest(&self, steps: impl Iterator<Item = usize>) -> Option<usize> {
        steps.max_by_key(|&step| self.totals[step])
    }

    fn at(&self, step: usize) -> Memory {
        let mut memory = self.of.callee(step).cloned().unwrap_or_default();
        for &(id, _) in self.lives.iter().filter(|(_, life)| life.contains(&step)) {
            memory.add(self.of.name(id), self.of.buffers.all[id].bytes);
        }
        memory
    }

    fn peak(&self) -> Memory {
        self.fullest(0..self.totals.len()).map(|step| self.at(step)).unwrap_or_default()
    }

    /// Steps that only hand buffers around are left out.
    fn course(&self) -> Arc<[Stretch]> {
        let (steps, peak) = (&self.of.buffers.steps, self.fullest(0..self.totals.len()));
        let is_shown = |&step: &usize| steps[step].work.is_some() || self.of.callee(step).is_some();
        let mut shown = Vec::from_iter((0..steps.len()).filter(is_shown));
        if let Some(peak) = peak.filter(|&peak| shown.iter().all(|&step| self.totals[step] < self.totals[peak])) {
            shown.insert(shown.partition_point(|&step| step < peak), peak);
        }
        let stretch = |some: &[usize]| {
            let step = self.fullest(some.iter().copied())?;
            let fullest = name_of(&self.of.computation[steps[step].id]).clone();
            Some(Stretch { ops: some.len(), fullest, temporaries: self.at(step) })
        };
        shown.chunks(shown.len().div_ceil(MOST_STRETCHES).max(1)).filter_map(stretch).collect()
    }
}
