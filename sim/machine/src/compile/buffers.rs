//! Finds the buffers of a computation: what each holds, and from when to when.

use std::rc::Rc;

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
use smallvec::{SmallVec, smallvec};
use tpusim_hlo::{ArrayShape, ComputationId, InstrId, Op, PallasKernel, Shape};

use super::agenda::Item;
use super::kernels::Kernel;
use super::load::{Load, Meter};
use super::simplify::{Class, Simplified};
use super::{host_memory, product};
use crate::Chip;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct BufferId(u32);
entity_impl!(BufferId);

pub(super) struct Buffer<'a> {
    pub maker: InstrId,
    pub shape: &'a ArrayShape,
    pub bytes: u64,
    pub role: Role,
    /// The steps that first and last touch it.
    pub first: usize,
    pub last: usize,
    /// It leaves the computation, or a transfer, collective or loop uses it.
    pub is_exposed: bool,
    pub is_result: bool,
    pub is_updated: bool,
    /// A product writes it.
    pub is_product: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Parameter,
    Constant,
    Made,
}

/// One item of the schedule.
pub(super) struct Scheduled {
    pub id: InstrId,
    /// None for what only hands buffers around.
    pub work: Option<Load>,
    /// Each buffer with the share of it that is touched.
    pub reads: SmallVec<[(BufferId, f64); 4]>,
    pub writes: SmallVec<[(BufferId, f64); 2]>,
}

pub(super) struct Buffers<'a> {
    pub all: PrimaryMap<BufferId, Buffer<'a>>,
    pub steps: Vec<Scheduled>,
    /// The array leaves of each parameter, and of the result.
    pub parameters: Vec<Vec<BufferId>>,
    pub results: Vec<BufferId>,
    /// What some loop reads on every turn and never changes.
    pub loop_reads: EntitySet<BufferId>,
}

impl Buffers<'_> {
    /// Without padding.
    pub fn bytes_accessed(&self, step: &Scheduled) -> f64 {
        step.reads.iter().chain(&step.writes).map(|&(id, share)| self.all[id].shape.bytes() as f64 * share).sum()
    }

    /// For the body of a loop: which leaves of the state it leaves alone.
    pub fn unchanged_state(&self) -> Vec<bool> {
        let state = self.parameters.first().into_iter().flatten();
        state.zip(&self.results).map(|(before, after)| before == after && !self.all[*after].is_updated).collect()
    }
}

/// The buffers behind a value, in the shape of the value.
#[derive(Clone, Default)]
enum Held {
    #[default]
    Nothing,
    Array(BufferId),
    Tuple(Rc<[Held]>),
}

impl Held {
    fn leaves(&self) -> Vec<BufferId> {
        match self {
            Held::Nothing => Vec::new(),
            Held::Array(buffer) => vec![*buffer],
            Held::Tuple(parts) => parts.iter().flat_map(Held::leaves).collect(),
        }
    }
}

pub(super) struct Finder<'a, 'b> {
    pub graph: &'b Simplified<'a>,
    pub chip: &'b Chip,
    pub meter: &'b Meter<'b>,
    /// [`Buffers::unchanged_state`] of the computations before this one.
    pub unchanged: &'b SecondaryMap<ComputationId, Vec<bool>>,
    /// The leaves of each parameter that the computation may overwrite.
    pub may_overwrite: &'b dyn Fn(usize, usize) -> bool,
    /// Each result needs a buffer of its own in the layout that pads least, as those of a program do.
    pub owns_results: bool,
}

impl<'a> Finder<'a, '_> {
    pub fn find(&self, agenda: Vec<Item>) -> Buffers<'a> {
        let graph = self.graph;
        let mut walk = Walk {
            finder: self,
            all: PrimaryMap::new(),
            steps: Vec::new(),
            held: SecondaryMap::new(),
            read_only: SecondaryMap::new(),
            step_of: SecondaryMap::new(),
            loop_reads: EntitySet::new(),
        };
        for id in graph.ids().filter(|&id| graph.class[id] == Class::Given) {
            walk.given(id);
        }
        for item in agenda {
            match item {
                Item::Kernel(kernel) => walk.kernel(kernel),
                Item::Plumbing(id) => walk.plumbing(id),
                Item::Arrival(id) => walk.arrival(id),
            }
        }
        let mut results = walk.value(graph.root).leaves();
        if self.owns_results {
            results.iter_mut().for_each(|result| *result = walk.own_result(*result));
        }
        for &result in &results {
            let buffer = &mut walk.all[result];
            (buffer.is_result, buffer.is_exposed) = (true, true);
        }
        let parameters = graph.computation.parameters.iter().map(|&id| walk.held[id].leaves()).collect();
        Buffers { all: walk.all, steps: walk.steps, parameters, results, loop_reads: walk.loop_reads }
    }
}

struct Walk<'a, 'b> {
    finder: &'b Finder<'a, 'b>,
    all: PrimaryMap<BufferId, Buffer<'a>>,
    steps: Vec<Scheduled>,
    held: SecondaryMap<InstrId, Held>,
    read_only: SecondaryMap<BufferId, bool>,
    /// The step of each instruction that only hands buffers around.
    step_of: SecondaryMap<InstrId, usize>,
    loop_reads: EntitySet<BufferId>,
}

impl<'a> Walk<'a, '_> {
    fn given(&mut self, id: InstrId) {
        let graph = self.finder.graph;
        let number = if let Op::Parameter(number) = graph.op(id) { Some(*number) } else { None };
        // A scalar constant is a part of the instructions.
        if number.is_some() || graph.elements(id) > 1.0 {
            self.held[id] = self.allocate(id);
        }
        for (leaf, buffer) in self.held[id].leaves().into_iter().enumerate() {
            self.all[buffer].role = if number.is_some() { Role::Parameter } else { Role::Constant };
            self.all[buffer].first = usize::MAX;
            self.read_only[buffer] = !number.is_some_and(|number| (self.finder.may_overwrite)(number, leaf));
        }
    }

    /// A kernel that has moved up may read a part of a tuple before the instruction that names the part.
    fn value(&self, id: InstrId) -> Held {
        let graph = self.finder.graph;
        match graph.op(id) {
            Op::GetTupleElement(index) => match self.value(graph.operands[id][0]) {
                Held::Tuple(parts) => parts.get(*index).cloned().unwrap_or_default(),
                _ => Held::Nothing,
            },
            _ => self.held[id].clone(),
        }
    }

    fn kernel(&mut self, kernel: Kernel) {
        let Finder { graph, meter, .. } = self.finder;
        let mut step =
            Scheduled { id: kernel.hero, work: Some(kernel.work), reads: SmallVec::new(), writes: SmallVec::new() };
        for (id, share) in kernel.reads {
            step.reads.extend(self.value(id).leaves().into_iter().map(|buffer| (buffer, share)));
        }
        if let Some(pallas) = graph.op(kernel.hero).pallas_kernel() {
            return self.pallas_kernel(step, &pallas);
        }
        for id in kernel.writes {
            let update = meter.update(graph.computation, id);
            match update.map(|update| (self.value(graph.operands[id][update.operand]), update.share)) {
                Some((Held::Array(buffer), share)) if !self.read_only[buffer] => {
                    self.held[id] = Held::Array(buffer);
                    self.all[buffer].is_updated = true;
                    step.writes.push((buffer, share));
                }
                original => {
                    step.reads.extend(original.iter().flat_map(|(held, _)| held.leaves()).map(|buffer| (buffer, 1.0)));
                    self.held[id] = self.allocate(id);
                    step.writes.extend(self.held[id].leaves().into_iter().map(|buffer| (buffer, 1.0)));
                }
            }
        }
        for &(buffer, _) in &step.writes {
            if kernel.work.matrix_seconds > 0.0 && !self.all[buffer].is_updated {
                self.mark_as_product(buffer, kernel.hero);
            }
        }
        self.push(step);
    }

    /// It streams its operands from HBM and its results back, and its scratch arrays never leave the chip.
    fn pallas_kernel(&mut self, mut step: Scheduled, kernel: &PallasKernel) {
        let (graph, id) = (self.finder.graph, step.id);
        for (part, array) in graph.shape(id).arrays().into_iter().enumerate() {
            let alias = kernel.aliases.iter().find(|&&(_, result)| result == part);
            let buffer = match alias.map(|&(operand, _)| self.value(graph.operands[id][operand])) {
                Some(Held::Array(buffer)) if !self.read_only[buffer] => {
                    self.all[buffer].is_updated = true;
                    buffer
                }
                _ => self.buffer(id, array),
            };
            step.writes.push((buffer, 1.0));
        }
        step.reads.iter().chain(&step.writes).for_each(|&(buffer, _)| self.all[buffer].is_exposed = true);
        let mut parts = step.writes.iter().map(|&(buffer, _)| Held::Array(buffer));
        self.held[id] = match graph.shape(id) {
            Shape::Tuple(_) => Held::Tuple(parts.collect()),
            _ => parts.next().unwrap_or_default(),
        };
        self.push(step);
    }

    fn mark_as_product(&mut self, id: BufferId, product: InstrId) {
        let Finder { graph, chip, .. } = self.finder;
        let buffer = &mut self.all[id];
        buffer.is_product = true;
        let result = graph.computation[product].shape.as_array().filter(|result| result.dims == buffer.shape.dims);
        let tiles = result.and_then(|result| product::result_tiles(graph.op(product), result));
        if let Some(bytes) = tiles.and_then(|axes| chip.padded_bytes_over(buffer.shape, axes)) {
            buffer.bytes = bytes;
        }
    }

    /// The buffer, or a copy of it if it belongs to the caller or a product has written it in other tiles.
    fn own_result(&mut self, id: BufferId) -> BufferId {
        let Finder { graph, chip, .. } = self.finder;
        let Buffer { maker, shape, first, is_product, role, .. } = self.all[id];
        let is_misfit = |axes| !product::can_write(graph.op(self.steps[first].id), graph.op(maker), axes);
        let maker = match role {
            Role::Parameter if self.read_only[id] => graph.computation.root,
            Role::Made if is_product && chip.tiled_axes(shape).is_some_and(is_misfit) => maker,
            _ => return id,
        };
        let copy = self.buffer(maker, shape);
        self.push(Scheduled {
            id: maker,
            work: Some(Load::default()),
            reads: smallvec![(id, 1.0)],
            writes: smallvec![(copy, 1.0)],
        });
        copy
    }

    fn plumbing(&mut self, id: InstrId) {
        let graph = self.finder.graph;
        let operands = || Held::Tuple(graph.operands[id].iter().map(|&operand| self.value(operand)).collect());
        let (read, held) = match graph.op(id) {
            Op::GetTupleElement(_) | Op::AfterAll => return,
            Op::Tuple => return self.held[id] = operands(),
            Op::OptBarrier => return self.held[id] = self.value(graph.operands[id][0]),
            // The first half of a pair keeps its operands until the second makes the result.
            Op::Send(_)
            | Op::Recv(_)
            | Op::CopyStart
            | Op::CollectiveStart(_)
            | Op::AsyncStart(_)
            | Op::AsyncUpdate => (operands().leaves(), operands()),
            Op::While { body, .. } => {
                let state = operands().leaves();
                (state, self.loop_state(id, *body))
            }
            _ => (operands().leaves(), self.allocate(id)),
        };
        let whole = |buffers: Vec<BufferId>| buffers.into_iter().map(|buffer| (buffer, 1.0));
        let made = held.leaves().into_iter().filter(|&buffer| self.all[buffer].maker == id).collect();
        let step = Scheduled { id, work: None, reads: whole(read).collect(), writes: whole(made).collect() };
        for &(buffer, _) in step.reads.iter().chain(&step.writes) {
            self.all[buffer].is_exposed = true;
        }
        // A copy over the host link fills its buffer from its start on.
        if host_memory::awaited(graph.computation, id).is_some() {
            step.writes.iter().for_each(|&(buffer, _)| self.all[buffer].first = self.step_of[graph.operands[id][0]]);
        }
        (self.held[id], self.step_of[id]) = (held, self.steps.len());
        self.push(step);
    }

    /// A collective reads its operands until it ends.
    fn arrival(&mut self, id: InstrId) {
        let now = self.steps.len() - 1;
        for &(buffer, _) in &self.steps[self.step_of[id]].reads {
            self.all[buffer].last = now;
        }
    }

    /// What the body never changes stays where it is. The rest gets the buffers that every turn then works in.
    fn loop_state(&mut self, id: InstrId, body: ComputationId) -> Held {
        let graph = self.finder.graph;
        let mut unchanged = self.finder.unchanged[body].iter().copied();
        self.carry(id, &graph.computation[id].shape, &self.value(graph.operands[id][0]), &mut unchanged)
    }

    fn carry(
        &mut self,
        id: InstrId,
        shape: &'a Shape,
        before: &Held,
        unchanged: &mut dyn Iterator<Item = bool>,
    ) -> Held {
        match shape {
            Shape::Token => Held::Nothing,
            Shape::Array(_) if unchanged.next() == Some(true) => {
                if let Held::Array(buffer) = before {
                    self.loop_reads.insert(*buffer);
                }
                before.clone()
            }
            Shape::Array(array) => Held::Array(self.buffer(id, array)),
            Shape::Tuple(parts) => {
                let before = if let Held::Tuple(before) = before { &before[..] } else { &[] };
                let part = |(index, part)| self.carry(id, part, before.get(index).unwrap_or(&Held::Nothing), unchanged);
                Held::Tuple(parts.iter().enumerate().map(part).collect::<Vec<_>>().into())
            }
        }
    }

    fn allocate(&mut self, id: InstrId) -> Held {
        self.carry(id, self.finder.graph.shape(id), &Held::Nothing, &mut std::iter::empty())
    }

    fn buffer(&mut self, maker: InstrId, shape: &'a ArrayShape) -> BufferId {
        let (now, bytes) = (self.steps.len(), self.finder.chip.padded_bytes(shape));
        self.all.push(Buffer {
            maker,
            shape,
            bytes,
            role: Role::Made,
            first: now,
            last: now,
            is_exposed: false,
            is_result: false,
            is_updated: false,
            is_product: false,
        })
    }

    fn push(&mut self, step: Scheduled) {
        let now = self.steps.len();
        for &(buffer, _) in step.reads.iter().chain(&step.writes) {
            let buffer = &mut self.all[buffer];
            (buffer.first, buffer.last) = (buffer.first.min(now), now);
        }
        self.steps.push(step);
    }
}
