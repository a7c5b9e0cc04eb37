//! Instructions on large arrays that get a node of their own, so that they can share a pass over memory.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;
use tpusim_native::MOST_ELEMENTS;
use tpusim_tensor::combine::Combiner;
use tpusim_tensor::{DType, Dims, Stream, View, movement};

use super::Site;
use super::graph::{Graph, Kind, NodeId, static_array};
use crate::eval::Numerics;
use crate::eval::scalar::{Expression, recognize_combiner};
use crate::{ArrayShape, ComputationId, Op, Value};

impl<'a> Graph<'a> {
    /// A better node than [`Kind::Evaluate`], if there is one. Small arrays are left as machine code wants them.
    pub(super) fn in_bulk(&mut self, site: Site, operands: &[NodeId]) -> Option<NodeId> {
        let instruction = self.instruction(site);
        let declared = |(&id, &node): (_, &NodeId)| {
            let shape = static_array(&self.instruction((site.0, id)).shape)?;
            (self.nodes[node].array? == (shape.dtype, shape.elements())).then_some(shape)
        };
        let shapes: SmallVec<[&ArrayShape; 4]> =
            instruction.operands.iter().zip(operands).map(declared).collect::<Option<_>>()?;
        if matches!(self.evaluator.numerics, Numerics::Nudged(_)) {
            return None;
        }
        let Op::Reduce { dimensions, reducer } = &instruction.op else { return self.stream(site, operands, &shapes) };
        let (x, result) = (shapes[0], static_array(&instruction.shape));
        match shapes[..] {
            _ if x.elements() <= MOST_ELEMENTS => None,
            [_, init] if init.dtype == x.dtype && result?.dtype == x.dtype => {
                let Combiner::Binary(op) = recognize_combiner(&self.evaluator.computations[*reducer], x.dtype)? else {
                    return None;
                };
                Some(self.push(Kind::Reduce { op, dims: &x.dims, axes: dimensions }, operands, site))
            }
            [_, _, _, _] if let [axis] = dimensions[..] => self.arg_extreme(site, operands, (*reducer, axis), &shapes),
            _ => None,
        }
    }

    fn stream(&mut self, site: Site, operands: &[NodeId], shapes: &[&ArrayShape]) -> Option<NodeId> {
        let instruction = self.instruction(site);
        let result = static_array(&instruction.shape).filter(|result| result.elements() > MOST_ELEMENTS)?;
        if let (Op::Gather(dims), &[table, indices]) = (&instruction.op, shapes) {
            let has_one_type = table.dtype == result.dtype;
            return has_one_type.then(|| self.picked_rows(site, dims, [operands[0], operands[1]], [table, indices]))?;
        }
        let has_one_type = shapes.iter().all(|shape| shape.dtype == result.dtype);
        let (mut sources, mut views) = (Vec::new(), Vec::new());
        for (&operand, shape) in operands.iter().zip(shapes) {
            let (source, view) = match self.viewed(operand) {
                (source, Some(view)) if !view.is_transposed() && shape.rank() > 0 => (source, view.clone()),
                _ => (operand, View::dense(&shape.dims)),
            };
            sources.push(source);
            views.push(view);
        }
        // A roll joins a small slice to the rest of the same array, which is therefore alive in any case.
        for place in 0..sources.len() {
            if let Some((source, view)) = self.small_slice(sources[place])
                && sources.contains(&source)
                && views[place] == View::dense(view.dims())
            {
                (sources[place], views[place]) = (source, view);
            }
        }
        let stream = match &instruction.op {
            Op::Concatenate { dimension } if has_one_type => Stream::concatenated(views, *dimension),
            Op::Pad(padding) if has_one_type => Stream::padded(views.remove(0), padding)?,
            _ => return None,
        };
        (!stream.is_choppy()).then(|| self.push(Kind::Stream(stream), &sources, site))
    }

    /// The source of a slice that would be copied at once, and its view of that.
    fn small_slice(&self, id: NodeId) -> Option<(NodeId, View)> {
        let (node, slice) = (&self.nodes[id], self.instruction(self.nodes[id].site));
        let (Kind::Evaluate, Op::Slice(ranges)) = (&node.kind, &slice.op) else { return None };
        let from = static_array(&self.instruction((node.site.0, slice.operands[0])).shape)?;
        let (source, view) = self.viewed(node.operands[0]);
        Some((source, view.cloned().unwrap_or_else(|| View::dense(&from.dims)).slice(ranges)))
    }

    /// JAX's `argmax` and `argmin`: a reduction of values and their indices along one axis.
    fn arg_extreme(
        &mut self,
        site: Site,
        operands: &[NodeId],
        (reducer, axis): (ComputationId, usize),
        shapes: &[&ArrayShape],
    ) -> Option<NodeId> {
        let (instruction, x) = (self.instruction(site), shapes[0]);
        let largest = Expression::of(self.evaluator.computations, reducer)?.picks_largest()?;
        let counts = self.counts_along(operands[1], &x.dims, axis);
        let is = |node: NodeId, number: f64| matches!(&self.nodes[node].kind, Kind::Constant(Value::Array(tensor)) if tensor.to_f64_vec() == [number]);
        let starts_lowest =
            is(operands[2], if largest { f64::NEG_INFINITY } else { f64::INFINITY }) && is(operands[3], 0.0);
        let types = shapes.iter().copied().chain(instruction.shape.arrays()).map(|shape| shape.dtype);
        let is_plain = types.eq([DType::F32, DType::S32].repeat(3)) && i32::try_from(x.dims[axis]).is_ok();
        if !(counts && starts_lowest && is_plain) {
            return None;
        }
        let order: Dims = (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect();
        let lines = self.restride(operands[0], &x.dims, site, |view| view.select_axes(&order));
        Some(self.push(Kind::ArgExtreme { largest }, &[lines], site))
    }

    fn counts_along(&self, id: NodeId, dims: &[usize], axis: usize) -> bool {
        let (source, view) = self.viewed(id);
        let view = view.cloned().unwrap_or_else(|| View::dense(dims));
        let (node, line) = (&self.nodes[source], view.select_axes(&[axis]));
        let is_one_line = (0..dims.len()).all(|other| other == axis || view.repeats_along(other));
        match (&node.kind, &self.instruction(node.site).op) {
            (Kind::Constant(Value::Array(x)), _) => {
                is_one_line && x.read(&line) == movement::iota(x.dtype(), line.dims(), 0)
            }
            (Kind::Evaluate, &Op::Iota { dimension }) if source == id => dimension == axis,
            (Kind::Evaluate, &Op::Iota { dimension }) => {
                is_one_line && line.is_whole(self.len(source)) && self.dims_of(node)[dimension] == dims[axis]
            }
            _ => false,
        }
    }

    /// Lets each large product that is only read transposed be computed with its operands swapped instead.
    pub(super) fn swap_transposed_products(&mut self) {
        let mut readers: SecondaryMap<NodeId, usize> = SecondaryMap::new();
        let operands = self.nodes.values().flat_map(|node| &node.operands);
        operands.chain(self.results.iter().map(|(_, node)| node)).for_each(|&operand| readers[operand] += 1);
        for id in self.nodes.keys() {
            let (source, Some(view)) = self.viewed(id) else { continue };
            let Kind::Dot { dims, .. } = self.nodes[source].kind else { continue };
            let (site, shape) = (self.nodes[source].site, self.dims_of(&self.nodes[source]));
            let lhs = self.instruction((site.0, self.instruction(site).operands[0])).shape.as_array();
            let (batch, right) = (dims.lhs_batch.len(), lhs.map_or(0, ArrayShape::rank) - dims.lhs_contracting.len());
            let order: Dims = (0..batch).chain(right..shape.len()).chain(batch..right).collect();
            if readers[source] == 1 && view.len() > MOST_ELEMENTS && *view == View::dense(&shape).select_axes(&order) {
                self.nodes[id].kind = Kind::View(View::dense(view.dims()));
                self.nodes[source].kind = Kind::Dot { dims, is_swapped: true };
            }
        }
    }
}
