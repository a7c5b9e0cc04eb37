//! Gathers instructions into kernels: what each one computes, reads and writes.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tpusim_hlo::{InstrId, Op};

use super::fusion::{extent, kernel_roots};
use super::load::{Load, Meter};
use super::simplify::{Class, Simplified};

/// How large kernels may grow by joining one another.
const MOST_RESULTS: usize = 8;
const MOST_OPERANDS: usize = 64;

/// One pass of the core over some arrays.
pub(super) struct Kernel {
    root: InstrId,
    /// Its place in the schedule.
    pub after: InstrId,
    /// Whom the time is reported under: the product if there is one, else the root.
    pub hero: InstrId,
    pub work: Load,
    /// Each value with the share of it that is read.
    pub reads: SmallVec<[(InstrId, f64); 4]>,
    pub writes: SmallVec<[InstrId; 2]>,
}

impl Kernel {
    fn absorb(&mut self, other: Kernel) {
        self.work += other.work;
        for (id, share) in other.reads {
            if !self.writes.contains(&id) && self.reads.iter().all(|&(read, _)| read != id) {
                self.reads.push((id, share));
            }
        }
        self.writes.push(other.root);
    }
}

/// The kernels in the order in which they run.
pub(super) fn form(graph: &Simplified, epoch: &SecondaryMap<InstrId, u32>, meter: &Meter) -> Vec<Kernel> {
    let roots = kernel_roots(graph, epoch);
    let (ready, streamer) = (SecondaryMap::new(), SecondaryMap::new());
    let mut merger = Merger { graph, epoch, kernels: Vec::new(), ready, streamer };
    let mut walk = RootWalk::default();
    for id in graph.ids() {
        if roots.contains(id) {
            merger.add(walk.kernel(graph, &roots, id, meter));
        } else if graph.class[id] == Class::Plumbing {
            let is_part = matches!(graph.op(id), Op::GetTupleElement(_));
            merger.ready[id] = if is_part { merger.ready[graph.operands[id][0]] } else { Some((id, 0)) };
        }
    }
    let mut kernels = merger.kernels;
    kernels.sort_by_key(|kernel| kernel.after);
    drop_unread_results(graph, &mut kernels);
    kernels
}

/// Scratch space for walking from a root back to the stored values that it needs.
#[derive(Default)]
struct RootWalk {
    /// The root whose walk last came by.
    visitor: SecondaryMap<InstrId, Option<InstrId>>,
    pending: Vec<(InstrId, f64)>,
}

impl RootWalk {
    fn kernel(&mut self, graph: &Simplified, roots: &EntitySet<InstrId>, root: InstrId, meter: &Meter) -> Kernel {
        let mut kernel = Kernel {
            root,
            after: root,
            hero: root,
            work: Load::default(),
            reads: SmallVec::new(),
            writes: smallvec![root],
        };
        let mut places: FxHashMap<InstrId, usize> = FxHashMap::default();
        self.pending.push((root, 1.0));
        while let Some((id, share)) = self.pending.pop() {
            let is_stored = roots.contains(id) || matches!(graph.class[id], Class::Given | Class::Plumbing);
            if id != root && is_stored {
                let place = *places.entry(id).or_insert(kernel.reads.len());
                match kernel.reads.get_mut(place) {
                    Some((_, read)) => *read = (*read + share).min(1.0),
                    None => kernel.reads.push((id, share)),
                }
            } else if self.visitor[id].replace(root) != Some(root) {
                if graph.class[id] == Class::Product {
                    kernel.hero = id;
                }
                kernel.work += meter.work(graph.computation, id);
                let passed_on = if graph.class[id] == Class::Lens { share } else { 1.0 };
                let operands = graph.operands[id].iter().enumerate();
                let read = |position| passed_on * meter.read_share(graph.computation, id, position);
                self.pending.extend(operands.map(|(position, &operand)| (operand, read(position))));
            }
        }
        kernel
    }
}

/// The instruction that a step runs at or after, and its rank among the steps there.
type RankedAt = (InstrId, usize);

/// Puts kernels in order. A vector kernel joins an earlier one that already streams its largest operand, and a kernel
/// that shrinks its operands runs as soon as it has them, which frees their memory.
struct Merger<'a> {
    graph: &'a Simplified<'a>,
    epoch: &'a SecondaryMap<InstrId, u32>,
    kernels: Vec<Kernel>,
    /// When a value is made; none for what is there from the start.
    ready: SecondaryMap<InstrId, Option<RankedAt>>,
    /// The latest kernel that stepped through a value, element by element.
    streamer: SecondaryMap<InstrId, Option<usize>>,
}

impl Merger<'_> {
    fn add(&mut self, mut kernel: Kernel) {
        let graph = self.graph;
        let (root, size) = (kernel.root, extent(graph, kernel.root));
        let index = self.host_for(&kernel).unwrap_or(self.kernels.len());
        if self.streams(root) {
            let read = kernel.reads.iter().map(|&(id, _)| id).filter(|_| graph.class[kernel.hero] != Class::Product);
            for id in read.chain([root]).filter(|&id| graph.elements(id) == size) {
                self.streamer[id] = Some(index);
            }
        }
        if let Some(host) = self.kernels.get_mut(index) {
            host.absorb(kernel);
        } else {
            kernel.after = self.earliest_useful_place(&kernel).unwrap_or(root);
            self.kernels.push(kernel);
        }
        self.ready[root] = Some(self.turn(index));
    }

    fn turn(&self, index: usize) -> RankedAt {
        (self.kernels[index].after, index + 1)
    }

    fn earliest_useful_place(&self, kernel: &Kernel) -> Option<InstrId> {
        let graph = self.graph;
        let made = kernel.reads.iter().filter(|&&(id, _)| self.ready[id].is_some());
        let shrinks =
            made.map(|&(id, share)| graph.elements(id) * share).sum::<f64>() > 2.0 * graph.elements(kernel.root);
        let replaces_argument = |&(id, _): &(InstrId, f64)| {
            graph.class[id] == Class::Given && graph.elements(id) == graph.elements(kernel.root)
        };
        let is_useful =
            graph.class[kernel.root] != Class::Solo && (shrinks || kernel.reads.iter().any(replaces_argument));
        kernel.reads.iter().filter_map(|&(id, _)| self.ready[id]).max().filter(|_| is_useful).map(|(after, _)| after)
    }

    fn streams(&self, root: InstrId) -> bool {
        match self.graph.class[root] {
            Class::Map | Class::Product | Class::Lens => true,
            class => class == Class::Sink && matches!(self.graph.op(root), Op::Reduce { .. }),
        }
    }

    fn host_for(&self, kernel: &Kernel) -> Option<usize> {
        let graph = self.graph;
        if !self.streams(kernel.root) || graph.class[kernel.hero] == Class::Product {
            return None;
        }
        let size = extent(graph, kernel.root);
        let is_streamed = |id| graph.elements(id) == size;
        let mut reads = kernel.reads.iter().map(|&(id, _)| id);
        let index = reads.clone().filter(|&id| is_streamed(id)).filter_map(|id| self.streamer[id]).max()?;
        let host = &self.kernels[index];
        let is_at_hand = |id| self.ready[id] < Some(self.turn(index)) || host.writes.contains(&id) && is_streamed(id);
        let has_room = host.writes.len() < MOST_RESULTS && host.reads.len() + kernel.reads.len() <= MOST_OPERANDS;
        (has_room && self.epoch[host.root] == self.epoch[kernel.root] && reads.all(is_at_hand)).then_some(index)
    }
}

/// A result whose readers have all joined its own kernel need not be written.
fn drop_unread_results(graph: &Simplified, kernels: &mut [Kernel]) {
    let mut is_read = EntitySet::new();
    let by_kernels = kernels.iter().flat_map(|kernel| kernel.reads.iter().map(|&(id, _)| id));
    let by_others =
        graph.ids().filter(|&id| graph.class[id] == Class::Plumbing).flat_map(|id| graph.operands[id].clone());
    for id in by_kernels.chain(by_others).chain([graph.root]) {
        is_read.insert(id);
    }
    for kernel in kernels.iter_mut().filter(|kernel| kernel.writes.len() > 1) {
        kernel.writes.retain(|id| is_read.contains(*id));
    }
}
