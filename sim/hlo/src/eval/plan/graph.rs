//! A run of instructions as a flat graph of what must be computed when it runs.

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tpusim_tensor::spec::{BinaryOp, DotDims, Precision};
use tpusim_tensor::{DType, Dims, Stream, Tensor, View, elementwise, movement};

use super::Site;
use crate::eval::primitive::elementwise_op;
use crate::eval::{Evaluator, Numerics, bitcast};
use crate::{ArrayShape, Builtin, ComputationId, InstrId, Instruction, Op, Shape, Value};

/// Larger constants are cheaper to compute again, within a fused loop, than to keep.
const MAX_FOLDED_ELEMENTS: usize = 4096;
/// A view of a constant up to this size is stored, which spares tiny loops their strided reads.
const MAX_EXPANDED_ELEMENTS: usize = 256;
/// Fusions can call each other so that expanding them all takes exponential room. The rest is then interpreted.
const MAX_EXPANDED_INSTRUCTIONS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NodeId(u32);
entity_impl!(NodeId);

pub(super) enum Kind<'a> {
    /// A value from before the run.
    Slot {
        instruction: InstrId,
        live_after: bool,
    },
    /// One of the results of the run's [prelude](super::prelude).
    Given(usize),
    Constant(Value),
    /// Of its one operand.
    View(View),
    Elementwise(elementwise::Op),
    Dot {
        dims: &'a DotDims,
        /// It yields the right operand's axes before the left one's.
        is_swapped: bool,
    },
    /// A concatenation, a padding or a gather, which a loop can read without its being stored.
    Stream(Stream),
    /// Of its first operand, which has `dims`, and an initial value.
    Reduce {
        op: BinaryOp,
        dims: &'a [usize],
        axes: &'a [usize],
    },
    /// The largest or smallest element along the last axis, and its index.
    ArgExtreme {
        largest: bool,
    },
    Tuple,
    Part(usize),
    Evaluate,
    /// An `rng`. It is evaluated even if nothing reads it, since later draws count it.
    Draw,
}

pub(super) struct Node<'a> {
    pub kind: Kind<'a>,
    pub operands: SmallVec<[NodeId; 3]>,
    /// The element type and number of elements, of an array without bounds.
    pub array: Option<(DType, usize)>,
    pub site: Site,
}

pub(super) struct Graph<'a> {
    pub evaluator: Evaluator<'a>,
    computation: ComputationId,
    /// Operands come before their users.
    pub nodes: PrimaryMap<NodeId, Node<'a>>,
    /// The run's instructions that are live after it.
    pub results: Vec<(InstrId, NodeId)>,
    expanded: usize,
}

pub(super) fn static_array(shape: &Shape) -> Option<&ArrayShape> {
    shape.as_array().filter(|array| array.bounded == 0)
}

impl<'a> Graph<'a> {
    pub(super) fn of_run(
        evaluator: Evaluator<'a>,
        computation: ComputationId,
        instructions: &[InstrId],
        live_after: &dyn Fn(InstrId) -> bool,
    ) -> Graph<'a> {
        let mut graph = Graph { evaluator, computation, nodes: PrimaryMap::new(), results: Vec::new(), expanded: 0 };
        let mut known = FxHashMap::default();
        for &id in instructions {
            let mut operands = SmallVec::<[NodeId; 4]>::new();
            for &instruction in &graph.instruction((computation, id)).operands {
                let outside = || Kind::Slot { instruction, live_after: live_after(instruction) };
                operands.push(
                    *known.entry(instruction).or_insert_with(|| graph.push(outside(), &[], (computation, instruction))),
                );
            }
            let node = graph.add((computation, id), &operands);
            known.insert(id, node);
            graph.results.extend(live_after(id).then_some((id, node)));
        }
        graph.swap_transposed_products();
        graph.share_repeats();
        graph.take_slices_early();
        graph
    }

    pub(super) fn instruction(&self, (computation, id): Site) -> &'a Instruction {
        &self.evaluator.computations[computation][id]
    }

    /// The node whose buffer holds the elements of `id`, and which of them those are, if `id` is a view.
    pub(super) fn viewed(&self, id: NodeId) -> (NodeId, Option<&View>) {
        match &self.nodes[id].kind {
            Kind::View(view) => (self.nodes[id].operands[0], Some(view)),
            _ => (id, None),
        }
    }

    pub(super) fn len(&self, id: NodeId) -> usize {
        self.nodes[id].array.map_or(0, |(_, len)| len)
    }

    /// Whether `len` elements of `x` are to be copied at once. They would else keep a large buffer alive, and from being
    /// updated in place.
    pub(super) fn is_small_part(&self, len: usize, x: NodeId) -> bool {
        len < self.len(self.viewed(x).0) / 8
    }

    /// Those of its instruction, unless it is the part that a view repeats.
    pub(super) fn dims_of(&self, node: &Node<'_>) -> Dims {
        let (declared, len) = (self.instruction(node.site).shape.as_array(), node.array.map_or(0, |(_, len)| len));
        declared.filter(|array| array.elements() == len).map_or(Dims::from_slice(&[len]), |array| array.dims.clone())
    }

    /// Of a [`Kind::Dot`], in the order in which the kernel takes them: each operand's source and its view of that.
    pub(super) fn factors(
        &self,
        node: &Node<'_>,
        dims: &DotDims,
        is_swapped: bool,
    ) -> ([NodeId; 2], [View; 2], DotDims) {
        let view = |side: usize| {
            let declared = self.instruction((node.site.0, self.instruction(node.site).operands[side])).shape.as_array();
            let dense = || View::dense(declared.map_or(&[], |array| &array.dims));
            self.viewed(node.operands[side]).1.cloned().unwrap_or_else(dense)
        };
        let (sides, dims) = if is_swapped { ([1, 0], dims.swapped()) } else { ([0, 1], dims.clone()) };
        (sides.map(|side| self.viewed(node.operands[side]).0), sides.map(view), dims)
    }

    pub(super) fn is_parameter(&self, id: InstrId) -> bool {
        matches!(self.instruction((self.computation, id)).op, Op::Parameter(_))
    }

    pub(super) fn push(&mut self, kind: Kind<'a>, operands: &[NodeId], site: Site) -> NodeId {
        let array = static_array(&self.instruction(site).shape).map(|array| (array.dtype, array.elements()));
        self.nodes.push(Node { kind, operands: SmallVec::from_slice(operands), array, site })
    }

    fn add(&mut self, site: Site, operands: &[NodeId]) -> NodeId {
        let instruction = self.instruction(site);
        match (&instruction.op, operands) {
            (Op::Constant(tensor), _) => self.push(Kind::Constant(Value::Array(tensor.clone())), &[], site),
            (Op::AfterAll, _) => self.push(Kind::Constant(Value::Absent), &[], site),
            (Op::OptBarrier | Op::AddDependency, &[value, ..]) => value,
            (op, &[value]) if op.builtin() == Some(Builtin::Annotation) => value,
            (Op::Rng { .. }, _) => self.push(Kind::Draw, operands, site),
            (Op::Tuple, _) => self.push(Kind::Tuple, operands, site),
            (Op::GetTupleElement(index), &[tuple]) => self.part(tuple, *index, site),
            (Op::CopyDone, &[tuple]) => self.part(tuple, 0, site),
            (Op::Fusion { calls, .. } | Op::Call(calls), _) if self.expanded < MAX_EXPANDED_INSTRUCTIONS => {
                self.expand(*calls, operands)
            }
            _ => {
                let better = self.on_arrays(site, operands).or_else(|| self.in_bulk(site, operands));
                better.unwrap_or_else(|| self.push(Kind::Evaluate, operands, site))
            }
        }
    }

    fn part(&mut self, tuple: NodeId, index: usize, site: Site) -> NodeId {
        let node = &self.nodes[tuple];
        match (&node.kind, &self.instruction(node.site).op) {
            (Kind::Tuple, _) => node.operands[index],
            (Kind::Evaluate, Op::CopyStart) if index < 2 => node.operands[0],
            _ => self.push(Kind::Part(index), &[tuple], site),
        }
    }

    fn expand(&mut self, callee: ComputationId, arguments: &[NodeId]) -> NodeId {
        let computation = &self.evaluator.computations[callee];
        self.expanded += computation.instructions.len();
        let mut nodes: PrimaryMap<InstrId, NodeId> = PrimaryMap::new();
        for (id, instruction) in &computation.instructions {
            let operands: SmallVec<[NodeId; 4]> = instruction.operands.iter().map(|&operand| nodes[operand]).collect();
            nodes.push(match instruction.op {
                Op::Parameter(number) => arguments[number],
                _ => self.add((callee, id), &operands),
            });
        }
        nodes[computation.root]
    }

    /// A better node than [`Kind::Evaluate`], for an instruction whose operands and result are arrays without bounds.
    fn on_arrays(&mut self, site: Site, operands: &[NodeId]) -> Option<NodeId> {
        let instruction = self.instruction(site);
        let result = static_array(&instruction.shape)?;
        let declared = |&operand: &InstrId| static_array(&self.instruction((site.0, operand)).shape);
        let shapes: SmallVec<[&ArrayShape; 4]> = instruction.operands.iter().map(declared).collect::<Option<_>>()?;
        operands.iter().try_for_each(|&operand| self.nodes[operand].array.map(drop))?;
        if let Op::Iota { dimension } = instruction.op
            && result.dims[dimension] <= MAX_FOLDED_ELEMENTS
        {
            let indices = movement::iota(result.dtype, &[result.dims[dimension]], 0);
            let view = indices.whole().broadcast(&result.dims, &[dimension]);
            let source = self.constant(indices, site);
            return Some(self.view(source, view, site));
        }
        if let (&[operand], &[from]) = (operands, &shapes[..])
            && from.dtype == result.dtype
            && let Some(node) = self.rearranged(operand, from, result, site)
        {
            return Some(node);
        }
        if let Some(tensor) = self.folded(site, operands, result) {
            return Some(self.constant(tensor, site));
        }
        match (&instruction.op, self.evaluator.numerics) {
            (Op::Dot { dims, precision }, Numerics::Exact) if !precision.contains(&Precision::Bf16) => {
                return Some(self.push(Kind::Dot { dims, is_swapped: false }, operands, site));
            }
            // A fused loop has no place for nudges.
            (_, Numerics::Nudged(_)) => return None,
            _ => {}
        }
        let op = elementwise_op(&instruction.op, shapes.first()?.dtype, result.dtype)?;
        let mut full_size = SmallVec::<[NodeId; 3]>::from_slice(operands);
        for (operand, _) in full_size.iter_mut().zip(&shapes).filter(|(_, shape)| shape.rank() < result.rank()) {
            *operand = self.restride(*operand, &[], site, |view| view.broadcast(&result.dims, &[]));
        }
        let once = self.before_broadcast(op, &full_size, result, site);
        Some(once.unwrap_or_else(|| self.push(Kind::Elementwise(op), &full_size, site)))
    }

    /// Where all operands repeat along some axes, the op on what they repeat, and a view of that.
    fn before_broadcast(
        &mut self,
        op: elementwise::Op,
        operands: &[NodeId],
        result: &ArrayShape,
        site: Site,
    ) -> Option<NodeId> {
        let views: Vec<&View> = operands.iter().map(|&it| self.viewed(it).1).collect::<Option<_>>()?;
        let varies = |&axis: &usize| views.iter().any(|view| !view.repeats_along(axis));
        let axes: Dims = (0..result.rank()).filter(varies).collect();
        let dims: Dims = axes.iter().map(|&axis| result.dims[axis]).collect();
        let len = Some(dims.iter().product()).filter(|&len| len < result.elements())?;
        let shrunk = |&it: &NodeId| self.restride(it, &result.dims, site, |view| view.select_axes(&axes));
        let operands = operands.iter().map(shrunk).collect();
        let once =
            self.nodes.push(Node { kind: Kind::Elementwise(op), operands, array: Some((result.dtype, len)), site });
        Some(self.view(once, View::dense(&dims).broadcast(&result.dims, &axes), site))
    }

    /// The instruction as a view of its operand.
    fn rearranged(&mut self, x: NodeId, from: &ArrayShape, to: &ArrayShape, site: Site) -> Option<NodeId> {
        Some(match &self.instruction(site).op {
            Op::Copy | Op::Convert => x,
            Op::Reshape => self.reshape(x, &from.dims, &to.dims, site),
            Op::Broadcast { dimensions } => {
                self.restride(x, &from.dims, site, |view| view.broadcast(&to.dims, dimensions))
            }
            Op::Transpose { permutation } => self.restride(x, &from.dims, site, |view| view.select_axes(permutation)),
            Op::Reverse { dimensions } => self.restride(x, &from.dims, site, |view| view.reverse(dimensions)),
            Op::Slice(ranges) if !self.is_small_part(to.elements(), x) => {
                self.restride(x, &from.dims, site, |view| view.slice(ranges))
            }
            Op::Bitcast if bitcast::is_reshape(from, to) => {
                let in_memory =
                    self.restride(x, &from.dims, site, |view| view.select_axes(&bitcast::memory_order(from)));
                let dims = bitcast::memory_dims(to);
                let reshaped = self.reshape(in_memory, &bitcast::memory_dims(from), &dims, site);
                self.restride(reshaped, &dims, site, |view| {
                    view.select_axes(&bitcast::inverse(&bitcast::memory_order(to)))
                })
            }
            _ => return None,
        })
    }

    /// Changes the view of `x`, which has `dims`.
    pub(super) fn restride(
        &mut self,
        x: NodeId,
        dims: &[usize],
        site: Site,
        change: impl FnOnce(View) -> View,
    ) -> NodeId {
        let (source, view) = self.viewed(x);
        let view = change(view.cloned().unwrap_or_else(|| View::dense(dims)));
        self.view(source, view, site)
    }

    /// Where strides can't express the reshape, `x` is stored and viewed anew.
    fn reshape(&mut self, x: NodeId, from: &[usize], to: &[usize], site: Site) -> NodeId {
        match self.viewed(x) {
            _ if from == to => x,
            (source, Some(view)) if let Some(view) = view.reshape(to) => self.view(source, view, site),
            _ => self.view(x, View::dense(to), site),
        }
    }

    pub(super) fn view(&mut self, source: NodeId, view: View, site: Site) -> NodeId {
        if let Kind::Constant(Value::Array(tensor)) = &self.nodes[source].kind
            && view.len() <= MAX_EXPANDED_ELEMENTS
        {
            return self.constant(tensor.read(&view), site);
        }
        let array = self.nodes[source].array.map(|(dtype, _)| (dtype, view.len()));
        self.nodes.push(Node { kind: Kind::View(view), operands: SmallVec::from_slice(&[source]), array, site })
    }

    pub(super) fn constant(&mut self, tensor: Tensor, site: Site) -> NodeId {
        let array = Some((tensor.dtype(), tensor.len()));
        self.nodes.push(Node { kind: Kind::Constant(Value::Array(tensor)), operands: SmallVec::new(), array, site })
    }

    /// The instruction's value, if it is small and follows from small constants.
    fn folded(&self, site: Site, operands: &[NodeId], result: &ArrayShape) -> Option<Tensor> {
        let instruction = self.instruction(site);
        if operands.is_empty() || result.elements() > MAX_FOLDED_ELEMENTS || !instruction.op.callees().is_empty() {
            return None;
        }
        let value = |&operand: &NodeId| {
            let (source, view) = self.viewed(operand);
            let Kind::Constant(Value::Array(tensor)) = &self.nodes[source].kind else { return None };
            let small = self.len(operand) <= MAX_FOLDED_ELEMENTS;
            small.then(|| Value::Array(view.map_or_else(|| tensor.clone(), |view| tensor.read(view))))
        };
        let mut values: SmallVec<[Value; 4]> = operands.iter().map(value).collect::<Option<_>>()?;
        let value = self.evaluator.instruction(&self.evaluator.computations[site.0], instruction, &mut values);
        value.ok()?.as_tensor().cloned()
    }
}
