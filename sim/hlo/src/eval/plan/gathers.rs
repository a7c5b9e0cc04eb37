//! A gather as a stream of rows, with one index for each row, whichever axes the program indexes.

use tpusim_tensor::elementwise::Op::{Binary, Clamp};
use tpusim_tensor::indexing::{Component, Windows};
use tpusim_tensor::spec::{BinaryOp, GatherDims};
use tpusim_tensor::{DType, Dims, Stream, Tensor, View, elementwise};

use super::Site;
use super::graph::{Graph, Kind, Node, NodeId};
use crate::{ArrayShape, Op};

impl Graph<'_> {
    pub(super) fn picked_rows(
        &mut self,
        site: Site,
        dims: &GatherDims,
        [table, indices]: [NodeId; 2],
        [table_shape, index_shape]: [&ArrayShape; 2],
    ) -> Option<NodeId> {
        let (windows, len) = (Windows::of_gather(&table_shape.dims, &index_shape.dims, dims), table_shape.elements());
        // A single window is a dynamic slice, which machine code takes as it stands.
        if !matches!(index_shape.dtype, DType::S32 | DType::U32) || windows.packed_starts.len() == 1 {
            return None;
        }
        if let Some(stream) = windows.as_picked_rows(len) {
            return Some(self.push(Kind::Stream(stream), &[table, indices], site));
        }
        let (row_len, starts) = windows.row_starts(&dims.offset_dims).filter(|_| len > 0)?;
        let rows = Some(len / row_len).filter(|&rows| i32::try_from(rows).is_ok())?;
        let mut numbers = RowNumbers { graph: self, site, dtype: index_shape.dtype, row_len };
        let all_start_at_zero = (0..starts.dims().len()).all(|axis| starts.repeats_along(axis));
        let (batch, mut total) =
            (windows.packed_starts.dims(), (!all_start_at_zero).then(|| numbers.of_starts(&starts)));
        let batch_axes: Dims = (0..starts.dims().len()).filter(|axis| !dims.offset_dims.contains(axis)).collect();
        for (position, &component) in windows.components.iter().enumerate().filter(|(_, it)| it.last > 0) {
            let wanted = numbers.graph.component(indices, index_shape, [dims.index_vector_dim, position], site);
            let moved = numbers.of_component(wanted, component, batch);
            let moved = numbers.graph.view(moved, View::dense(batch).broadcast(starts.dims(), &batch_axes), site);
            total = Some(total.map_or(moved, |total| numbers.apply(Binary(BinaryOp::Add), &[total, moved])));
        }
        let total = total.unwrap_or_else(|| numbers.of_starts(&starts));
        Some(self.push(Kind::Stream(Stream::Picked { rows, row_len }), &[table, total], site))
    }

    /// One component of all the index vectors. Most are only joined for the gather, and need not be.
    fn component(&mut self, indices: NodeId, shape: &ArrayShape, [axis, position]: [usize; 2], site: Site) -> NodeId {
        let Some(&count) = shape.dims.get(axis) else { return indices };
        let (node, joining) = (&self.nodes[indices], self.instruction(self.nodes[indices].site));
        if let (Kind::Evaluate, &Op::Concatenate { dimension }) = (&node.kind, &joining.op)
            && dimension == axis
            && node.operands.iter().all(|&part| self.nodes[part].array == Some((shape.dtype, shape.elements() / count)))
        {
            return node.operands[position];
        }
        self.restride(indices, &shape.dims, site, |mut view| {
            view.restrict(axis, position, 1, 1);
            view
        })
    }
}

/// Adds nodes that count in rows of the table.
struct RowNumbers<'a, 'g> {
    graph: &'a mut Graph<'g>,
    site: Site,
    dtype: DType,
    row_len: usize,
}

impl RowNumbers<'_, '_> {
    fn of_starts(&mut self, starts: &View) -> NodeId {
        let axes: Dims = (0..starts.dims().len()).filter(|&axis| !starts.repeats_along(axis)).collect();
        let distinct = starts.select_axes(&axes);
        let rows = Vec::from_iter(distinct.offsets().map(|offset| (offset / self.row_len) as i64));
        self.spread(Tensor::from_i64s(self.dtype, distinct.dims(), &rows), starts.dims(), &axes)
    }

    /// How far one component moves each window of the `batch`, which must not stick out.
    fn of_component(&mut self, wanted: NodeId, Component { last, stride }: Component, batch: &[usize]) -> NodeId {
        let [low, high, step] = [0, last, stride / self.row_len]
            .map(|number| self.spread(Tensor::from_i64s(self.dtype, &[], &[number as i64]), batch, &[]));
        let within = self.apply(Clamp, &[low, wanted, high]);
        if stride == self.row_len { within } else { self.apply(Binary(BinaryOp::Multiply), &[within, step]) }
    }

    fn spread(&mut self, numbers: Tensor, dims: &[usize], axes: &[usize]) -> NodeId {
        let view = View::dense(numbers.dims()).broadcast(dims, axes);
        let source = self.graph.constant(numbers, self.site);
        self.graph.view(source, view, self.site)
    }

    fn apply(&mut self, op: elementwise::Op, operands: &[NodeId]) -> NodeId {
        let array = self.graph.nodes[operands[0]].array;
        self.graph.nodes.push(Node { kind: Kind::Elementwise(op), operands: operands.into(), array, site: self.site })
    }
}
