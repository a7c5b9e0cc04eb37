//! A graph's nodes as machine code, each as the interpreter would compute it.

use cranelift_entity::SecondaryMap;
use tpusim_native::{Array, Emitter, Factor};
use tpusim_tensor::combine::Combiner;
use tpusim_tensor::indexing::Windows;
use tpusim_tensor::product::PlainDot;
use tpusim_tensor::reduce::SEQUENTIAL_ROWS;
use tpusim_tensor::spec::DotDims;
use tpusim_tensor::{DType, Dims, Tensor, View, movement};

use super::held::{Held, Memory};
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
    let mut is_needed: SecondaryMap<NodeId, bool> = SecondaryMap::new();
    graph.results.iter().for_each(|&(_, node)| is_needed[node] = true);
    let steers = |node: &Node<'_>| {
        matches!(
            (&node.kind, &graph.instruction(node.site).op),
            (Kind::Evaluate, Op::While { .. } | Op::Conditional { .. })
        )
    };
    for (id, node) in graph.nodes.iter().rev() {
        // The log must have its ways.
        is_needed[id] |= steers(node);
        if is_needed[id] {
            read_by(graph, node).for_each(|operand| is_needed[operand] = true);
        }
    }
    let mut values = SecondaryMap::with_default(Held::Absent);
    for (id, node) in graph.nodes.iter().filter(|&(id, _)| is_needed[id]) {
        let operands = Vec::from_iter(read_by(graph, node).map(|operand| &values[operand]));
        let value = match node.kind {
            Kind::Slot { instruction, .. } => slot(emitter, memory, instruction)?,
            _ if steers(node) => nest.steer(node.site, &graph.instruction(node.site).op, &operands, emitter, memory)?,
            _ => Translator { graph, emitter, memory }.node(node, &operands)?,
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

struct Translator<'a, 'e> {
    graph: &'a Graph<'a>,
    emitter: &'a mut Emitter<'e>,
    memory: &'a mut Memory,
}

impl Translator<'_, '_> {
    fn node(&mut self, node: &Node<'_>, operands: &[&Held]) -> Option<Held> {
        let instruction = self.graph.instruction(node.site);
        let array = match (&node.kind, operands) {
            (Kind::Constant(Value::Array(tensor)), _) => return Some(self.memory.constant(self.emitter, tensor)),
            (Kind::Constant(Value::Absent), _) => return Some(Held::Absent),
            (Kind::Tuple, _) => return Some(Held::Tuple(operands.iter().copied().cloned().collect())),
            (Kind::Part(index), [tuple]) => return tuple.part(*index),
            (Kind::View(view), [source]) => return self.view(source, view),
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
                    let updated = self.update(&instruction.op, operands)?;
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

    fn view(&mut self, source: &Held, view: &View) -> Option<Held> {
        match *source {
            Held::Stored { tensor, updates, ref dims } if view.is_whole(dims.iter().product()) => {
                Some(Held::Stored { tensor, updates, dims: view.dims().into() })
            }
            _ => Some(Held::Small(self.memory.viewed(self.emitter, source, view)?, view.dims().into())),
        }
    }

    fn has_loops(&self, reducer: ComputationId, x: &Held) -> bool {
        matches!(self.combiner(reducer, x), Some(Combiner::Binary(_)))
    }

    fn combiner(&self, id: ComputationId, x: &Held) -> Option<Combiner<'static>> {
        recognize_combiner(&self.graph.evaluator.computations[id], self.memory.dtype(x)?)
    }

    /// An instruction with one small result, of `dims`.
    fn evaluate(&mut self, op: &Op, operands: &[&Held], dims: &[usize]) -> Option<Array> {
        let (x, rest) = (operands[0], &operands[1..]);
        match op {
            Op::Slice(ranges) => self.memory.viewed(self.emitter, x, &View::dense(x.dims()?).slice(ranges)),
            Op::Concatenate { dimension } => {
                self.rearranged(operands, |parts| Some(movement::concatenate(parts, *dimension)))
            }
            Op::Pad(padding) => self.rearranged(operands, |parts| movement::pad(&parts[0], &parts[1], padding).ok()),
            Op::DynamicSlice | Op::Gather(_) => {
                let windows = match op {
                    Op::Gather(gather) => Windows::of_gather(x.dims()?, rest[0].dims()?, gather),
                    _ => Windows::of_slice(x.dims()?, dims),
                };
                let (buffer, indices) = (self.memory.buffer(self.emitter, x)?, Array::chain(&self.arrays(rest)?)?);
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

    fn update(&mut self, op: &Op, operands: &[&Held]) -> Option<Held> {
        let (x, rest) = (operands[0], self.arrays(&operands[1..])?);
        let (windows, indices, updates, combine) = match (op, &rest[..]) {
            (Op::Scatter { dims, combine }, [indices, updates]) => {
                let windows = Windows::of_scatter(x.dims()?, operands[1].dims()?, operands[2].dims()?, dims);
                let combine = match self.combiner(*combine, x)? {
                    Combiner::Binary(op) => Some(op),
                    _ => None,
                };
                (windows, indices.clone(), updates, combine)
            }
            (Op::DynamicUpdateSlice, [update, starts @ ..]) => {
                (Windows::of_slice(x.dims()?, operands[1].dims()?), Array::chain(starts)?, update, None)
            }
            _ => return None,
        };
        let moves_in = matches!(op, Op::DynamicUpdateSlice);
        self.memory.updated(self.emitter, x, |emitter, buffer| {
            emitter.scatter(buffer, [&indices, updates], &windows, combine, moves_in)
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
