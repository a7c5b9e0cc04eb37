//! A gather of whole rows as a stream, with one index for each row however many the program gives.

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
        let row_len = windows.dense_len().filter(|&row_len| len > 0 && windows.start_rows_of(row_len))?;
        let rows = Some(len / row_len).filter(|&rows| i32::try_from(rows).is_ok())?;
        let mut numbers = RowNumbers { graph: self, site, dtype: index_shape.dtype, windows: &windows, row_len };
        let mut total = numbers.of_batch();
        for (position, &component) in windows.components.iter().enumerate().filter(|(_, it)| it.last > 0) {
            let wanted = numbers.graph.component(indices, index_shape, [dims.index_vector_dim, position], site);
            let moved = numbers.of_component(wanted, component);
            total = numbers.apply(Binary(BinaryOp::Add), &[total, moved]);
        }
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

/// Adds nodes that have a number of rows for each window.
struct RowNumbers<'a, 'g> {
    graph: &'a mut Graph<'g>,
    site: Site,
    dtype: DType,
    windows: &'a Windows,
    row_len: usize,
}

impl RowNumbers<'_, '_> {
    /// Where each window would start if its index vector were 0.
    fn of_batch(&mut self) -> NodeId {
        let starts = &self.windows.operand_starts;
        let axes: Dims = (0..starts.dims().len()).filter(|&axis| !starts.repeats_along(axis)).collect();
        let distinct = starts.select_axes(&axes);
        let rows = Vec::from_iter(distinct.offsets().map(|offset| (offset / self.row_len) as i64));
        self.spread(Tensor::from_i64s(self.dtype, distinct.dims(), &rows), &axes)
    }

    /// How far one component moves each window, which must not stick out.
    fn of_component(&mut self, wanted: NodeId, Component { last, stride }: Component) -> NodeId {
        let [low, high, step] = [0, last, stride / self.row_len]
            .map(|number| self.spread(Tensor::from_i64s(self.dtype, &[], &[number as i64]), &[]));
        let within = self.apply(Clamp, &[low, wanted, high]);
        if stride == self.row_len { within } else { self.apply(Binary(BinaryOp::Multiply), &[within, step]) }
    }

    fn spread(&mut self, numbers: Tensor, axes: &[usize]) -> NodeId {
        let view = View::dense(numbers.dims()).broadcast(self.windows.operand_starts.dims(), axes);
        let source = self.graph.constant(numbers, self.site);
        self.graph.view(source, view, self.site)
    }

    fn apply(&mut self, op: elementwise::Op, operands: &[NodeId]) -> NodeId {
        let array = Some((self.dtype, self.windows.operand_starts.len()));
        self.graph.nodes.push(Node { kind: Kind::Elementwise(op), operands: operands.into(), array, site: self.site })
    }
}
