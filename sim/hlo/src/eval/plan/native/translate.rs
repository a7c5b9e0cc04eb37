//! A graph's nodes as machine code, each as the interpreter would compute it.

use std::mem::replace;

use cranelift_entity::SecondaryMap;
use tpusim_native::{Array, Buffer, Emitter, Factor, Long};
use tpusim_tensor::combine::Combiner;
use tpusim_tensor::indexing::Windows;
use tpusim_tensor::product::PlainDot;
use tpusim_tensor::reduce::SEQUENTIAL_ROWS;
use tpusim_tensor::spec::DotDims;
use tpusim_tensor::{DType, Dims, Tensor, View, movement};

use super::held::{Held, Memory};
use super::long;
use super::nest::Nest;
use crate::eval::plan::graph::{Graph, Kind, Node, NodeId};
use crate::eval::scalar::{Expression, recognize_combiner};
use crate::{ComputationId, InstrId, Op, Value};

/// More would take too long to compile.
const MOST_INSTRUCTIONS: usize = 60_000;

/// Gives the graph's results. `slot` supplies the values from before the run.
pub(super) fn translate<'e>(
    graph: &Graph<'_>,
    nest: &Nest<'_>,
    emitter: &mut Emitter<'e>,
    memory: &mut Memory,
    slot: &mut dyn FnMut(&mut Emitter<'e>, &mut Memory, InstrId) -> Option<Held>,
) -> Option<Vec<Held>> {
    // The reads still to come.
    let mut reads: SecondaryMap<NodeId, usize> = SecondaryMap::new();
    graph.results.iter().for_each(|&(_, node)| reads[node] += 1);
    let steers = |node: &Node<'_>| {
        matches!(
            (&node.kind, &graph.instruction(node.site).op),
            (Kind::Evaluate, Op::While { .. } | Op::Conditional { .. })
        )
    };
    for (id, node) in graph.nodes.iter().rev() {
        // The log must have its ways.
        reads[id] += usize::from(steers(node));
        if reads[id] > 0 {
            read_by(graph, node).for_each(|operand| reads[operand] += 1);
        }
    }
    let mut values = SecondaryMap::with_default(Held::Absent);
    for (id, node) in &graph.nodes {
        if reads[id] == 0 {
            continue;
        }
        // A value is let go at its last read, since a formula that is still held will be stored.
        let read = |operand: NodeId| {
            reads[operand] -= 1;
            if reads[operand] == 0 { replace(&mut values[operand], Held::Absent) } else { values[operand].clone() }
        };
        let held = Vec::from_iter(read_by(graph, node).map(read));
        let (operands, keeps_first) = (Vec::from_iter(&held), node.operands.first().is_some_and(|&it| reads[it] > 0));
        let value = match node.kind {
            Kind::Slot { instruction, .. } => slot(emitter, memory, instruction)?,
            _ if steers(node) => nest.steer(node.site, &graph.instruction(node.site).op, &operands, emitter, memory)?,
            _ => Translator { graph, emitter, memory }.node(node, &operands, keeps_first)?,
        };
        if emitter.size() > MOST_INSTRUCTIONS {
            return None;
        }
        values[id] = value;
    }
    Some(graph.results.iter().map(|&(_, node)| values[node].clone()).collect())
}

/// A product reads through its operands' views.
fn read_by(graph: &Graph<'_>, node: &Node<'_>) -> impl Iterator<Item = NodeId> {
    node.operands.iter().map(|&id| if matches!(node.kind, Kind::Dot { .. }) { graph.viewed(id).0 } else { id })
}

pub(super) struct Translator<'a, 'e> {
    pub graph: &'a Graph<'a>,
    pub emitter: &'a mut Emitter<'e>,
    pub memory: &'a mut Memory,
}

impl Translator<'_, '_> {
    /// With `keeps_first`, something reads the first operand afterwards.
    fn node(&mut self, node: &Node<'_>, operands: &[&Held], keeps_first: bool) -> Option<Held> {
        let instruction = self.graph.instruction(node.site);
        let array = match (&node.kind, operands) {
            (Kind::Constant(Value::Array(tensor)), _) => return Some(self.memory.constant(self.emitter, tensor)),
            (Kind::Constant(Value::Absent), _) => return Some(Held::Absent),
            (Kind::Tuple, _) => return Some(Held::Tuple(operands.iter().copied().cloned().collect())),
            (Kind::Part(index), [tuple]) => return tuple.part(*index),
            (Kind::View(view), &[&Held::Stored { tensor, updates, ref dims }])
                if view.is_whole(dims.iter().product()) =>
            {
                return Some(Held::Stored { tensor, updates, dims: view.dims().into() });
            }
            _ if long::length(self.graph, node).is_some() => return self.long(node, operands),
            (Kind::View(view), [source]) => {
                return Some(Held::Small(self.memory.viewed(self.emitter, source, view)?, view.dims().into()));
            }
            (Kind::Elementwise(op), _) => {
                let arrays = self.arrays(operands)?;
                self.emitter.apply(*op, &Vec::from_iter(&arrays), node.array?.0)?
            }
            (Kind::Dot { dims, is_swapped: false }, &[lhs, rhs]) => {
                let (_, views, dims) = self.graph.factors(node, dims, false);
                self.dot([lhs, rhs], &views, &dims, node.array?.0)?
            }
            (Kind::Evaluate, [x, ..]) => match &instruction.op {
                Op::DynamicUpdateSlice | Op::Scatter { .. } => {
                    let updated = self.update(&instruction.op, operands, keeps_first)?;
                    return (self.memory.dtype(&updated)? == node.array?.0).then_some(updated);
                }
                Op::Reduce { dimensions, reducer } if operands.len() > 2 || !self.has_loops(*reducer, x) => {
                    return self.reduce_in_order(node, operands, dimensions, *reducer);
                }
                op => self.evaluate(op, operands, &instruction.shape.as_array()?.dims)?,
            },
            _ => return None,
        };
        let dims = self.graph.dims_of(node);
        (Some((array.dtype(), array.count())) == node.array).then_some(Held::Small(array, dims))
    }

    fn arrays(&mut self, operands: &[&Held]) -> Option<Vec<Array>> {
        operands.iter().map(|held| self.memory.array(self.emitter, held)).collect()
    }

    fn dot(&mut self, sources: [&Held; 2], views: &[View; 2], dims: &DotDims, dtype: DType) -> Option<Array> {
        let [lhs, rhs] = [0, 1].map(|side| self.memory.viewed(self.emitter, sources[side], &views[side]));
        if let Some((lhs, rhs)) = lhs.zip(rhs)
            && let Some(product) = self.emitter.dot([(&lhs, views[0].dims()), (&rhs, views[1].dims())], dims)
        {
            return Some(product);
        }
        let [lhs, rhs] = sources.map(|source| match source {
            Held::Small(array, _) => Some(Factor::Small(array.clone())),
            _ => self.memory.buffer(self.emitter, source).map(Factor::Stored),
        });
        self.emitter.dot_by_kernel(PlainDot::new(views.each_ref(), dims, dtype)?, [lhs?, rhs?])
    }

    fn has_loops(&self, reducer: ComputationId, x: &Held) -> bool {
        matches!(self.combiner(reducer, x), Some(Combiner::Binary(_)))
    }

    fn combiner(&self, id: ComputationId, x: &Held) -> Option<Combiner<'static>> {
        recognize_combiner(&self.graph.evaluator.computations[id], self.memory.dtype(x)?)
    }

    /// An instruction with one small result, of `dims`.
    fn evaluate(&mut self, op: &Op, operands: &[&Held], dims: &[usize]) -> Option<Array> {
        let x = operands[0];
        match op {
            Op::Slice(ranges) => self.memory.viewed(self.emitter, x, &View::dense(x.dims()?).slice(ranges)),
            Op::Concatenate { dimension } => {
                self.rearranged(operands, |parts| Some(movement::concatenate(parts, *dimension)))
            }
            Op::Pad(padding) => self.rearranged(operands, |parts| movement::pad(&parts[0], &parts[1], padding).ok()),
            Op::DynamicSlice | Op::Gather(_) => {
                let (buffer, indices, windows) = self.windows(op, operands, dims)?;
                self.emitter.gather(buffer, &indices, &windows)
            }
            Op::Reduce { dimensions, reducer } => {
                let (Combiner::Binary(op), arrays) = (self.combiner(*reducer, x)?, self.arrays(operands)?) else {
                    return None;
                };
                self.emitter.reduce((&arrays[0], x.dims()?), &arrays[1], dimensions, op)
            }
            _ => None,
        }
    }

    /// Of a gather or a dynamic slice: its operand, its indices, and where they lead.
    pub fn windows(&mut self, op: &Op, operands: &[&Held], dims: &[usize]) -> Option<(Buffer, Array, Windows)> {
        let (x, rest) = (operands[0], &operands[1..]);
        let windows = match op {
            Op::Gather(gather) => Windows::of_gather(x.dims()?, rest[0].dims()?, gather),
            _ => Windows::of_slice(x.dims()?, dims),
        };
        let indices = match (self.arrays(rest), rest) {
            (None, [all]) => self.memory.buffer(self.emitter, all).and_then(|it| self.emitter.load_indices(it))?,
            (arrays, _) => Array::chain(&arrays?)?,
        };
        Some((self.memory.buffer(self.emitter, x)?, indices, windows))
    }

    /// Finds out where each element goes by letting the kernel move the elements' numbers.
    fn rearranged(&mut self, operands: &[&Held], kernel: impl FnOnce(&[Tensor]) -> Option<Tensor>) -> Option<Array> {
        let (all, mut numbers) = (Array::chain(&self.arrays(operands)?)?, 0..);
        let numbered = |held: &&Held| {
            let dims = held.dims()?;
            Some(Tensor::from_slice(dims, &Vec::<u32>::from_iter(numbers.by_ref().take(dims.iter().product()))))
        };
        let moved = kernel(&operands.iter().map(numbered).collect::<Option<Vec<_>>>()?)?;
        Array::can_hold(all.dtype(), moved.len())
            .then(|| all.pick(moved.as_slice::<u32>().iter().map(|&it| it as usize)))
    }

    fn update(&mut self, op: &Op, operands: &[&Held], keeps_operand: bool) -> Option<Held> {
        let (x, dims) = (operands[0], operands[0].dims()?);
        let (windows, indices, updates, combine) = match (op, &operands[1..]) {
            (Op::Scatter { dims: numbers, combine }, &[indices, updates]) => {
                let windows = Windows::of_scatter(dims, indices.dims()?, updates.dims()?, numbers);
                let combine = match self.combiner(*combine, x)? {
                    Combiner::Binary(op) => Some(op),
                    _ => None,
                };
                (windows, self.memory.array(self.emitter, indices)?, updates, combine)
            }
            (Op::DynamicUpdateSlice, &[update, ref starts @ ..]) => {
                (Windows::of_slice(dims, update.dims()?), Array::chain(&self.arrays(starts)?)?, update, None)
            }
            _ => return None,
        };
        let moves_in = matches!(op, Op::DynamicUpdateSlice);
        if let Some(updates) = self.memory.array(self.emitter, updates) {
            return self.memory.updated(self.emitter, x, |emitter, buffer| {
                emitter.scatter(buffer, [&indices, &updates], &windows, combine, moves_in)
            });
        }
        let updates = self.memory.long(self.emitter, updates).filter(|it| Long::can_hold(it.dtype(), it.count()))?;
        let may_copy = keeps_operand && Long::can_hold(updates.dtype(), dims.iter().product());
        let copy = if may_copy { Some(Held::Long(self.memory.long(self.emitter, x)?, dims.into())) } else { None };
        self.memory.updated(self.emitter, copy.as_ref().unwrap_or(x), |emitter, buffer| {
            emitter.scatter_long(buffer, (&indices, &updates), &windows, combine, moves_in)
        })
    }

    /// A reduction by any expression, over so few elements that the kernel takes them one after the other.
    fn reduce_in_order(
        &mut self,
        node: &Node<'_>,
        operands: &[&Held],
        axes: &[usize],
        reducer: ComputationId,
    ) -> Option<Held> {
        let (dims, results) = (operands[0].dims()?, self.graph.instruction(node.site).shape.arrays());
        let (reduced, kept): (Dims, Dims) = (0..dims.len()).partition(|axis| axes.contains(axis));
        let order = View::dense(dims).select_axes(&[reduced, kept].concat());
        let (arrays, columns) = (self.arrays(operands)?, results[0].elements());
        let (inputs, inits) = arrays.split_at(arrays.len() / 2);
        let expression = Expression::of(self.graph.evaluator.computations, reducer)?;
        let inputs = Vec::from_iter(inputs.iter().map(|x| x.viewed(&order)));
        let mut totals = Vec::from_iter(inits.iter().map(|init| init.pick(std::iter::repeat_n(0, columns))));
        for row in 0..Some(order.len() / columns).filter(|&rows| rows <= SEQUENTIAL_ROWS)? {
            totals.extend(inputs.iter().map(|x| x.pick(row * columns..(row + 1) * columns)));
            totals = expression.emit(self.emitter, &totals)?;
        }
        let types: Vec<DType> = totals.iter().map(Array::dtype).collect();
        let mut held = Vec::from_iter(totals.into_iter().map(|total| Held::Small(total, results[0].dims.clone())));
        let result = if node.array.is_some() { held.pop()? } else { Held::Tuple(held) };
        results.iter().map(|array| array.dtype).eq(types).then_some(result)
    }
}
