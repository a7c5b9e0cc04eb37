//! The geometry of gathers, scatters and dynamic slices.

use crate::spec::{GatherDims, ScatterDims};
use crate::{Dims, Stream, Tensor, View};

/// Where the windows of a gather or a scatter lie, given only the dimensions. The packed array is a gather's result or a
/// scatter's updates.
pub struct Windows {
    /// The elements of a window that starts at 0.
    pub in_operand: View,
    pub in_packed: View,
    /// For each window in turn: where it starts in the packed array, and in the operand if its index vector is 0.
    pub packed_starts: View,
    pub operand_starts: View,
    /// The index vectors, one after the other.
    pub vectors: View,
    pub components: Vec<Component>,
    pub packed_dims: Dims,
}

/// What one component of an index vector addresses.
#[derive(Clone, Copy)]
pub struct Component {
    /// The greatest start at which the window fits.
    pub last: usize,
    pub stride: usize,
}

/// How index vectors address an operand. Gather and scatter name these parts differently.
struct Addressing<'a> {
    vector_axis: usize,
    /// The operand's axis for each component of a vector.
    indexed_axes: &'a [usize],
    operand_batch_axes: &'a [usize],
    index_batch_axes: &'a [usize],
    /// The axes of a window in the operand, and in the packed array.
    window_axes: &'a [usize],
    packed_window_axes: &'a [usize],
}

impl Windows {
    pub fn of_gather(operand: &[usize], indices: &[usize], dims: &GatherDims) -> Windows {
        let window_axes = View::dense(operand).other_axes(&[&dims.collapsed_slice_dims, &dims.operand_batching_dims]);
        let batch = indices.iter().enumerate().filter(|&(axis, _)| axis != dims.index_vector_dim);
        let mut packed: Dims = batch.map(|(_, &len)| len).collect();
        dims.offset_dims.iter().zip(&window_axes).for_each(|(&to, &from)| packed.insert(to, dims.slice_sizes[from]));
        let addressing = Addressing {
            vector_axis: dims.index_vector_dim,
            indexed_axes: &dims.start_index_map,
            operand_batch_axes: &dims.operand_batching_dims,
            index_batch_axes: &dims.start_indices_batching_dims,
            window_axes: &window_axes,
            packed_window_axes: &dims.offset_dims,
        };
        Windows::new(&addressing, operand, indices, &packed)
    }

    pub fn of_scatter(operand: &[usize], indices: &[usize], updates: &[usize], dims: &ScatterDims) -> Windows {
        let addressing = Addressing {
            vector_axis: dims.index_vector_dim,
            indexed_axes: &dims.scatter_dims_to_operand_dims,
            operand_batch_axes: &dims.input_batching_dims,
            index_batch_axes: &dims.scatter_indices_batching_dims,
            window_axes: &View::dense(operand).other_axes(&[&dims.inserted_window_dims, &dims.input_batching_dims]),
            packed_window_axes: &dims.update_window_dims,
        };
        Windows::new(&addressing, operand, indices, updates)
    }

    /// One window of `sizes`, as a dynamic slice or its update has. Its index vector is the list of starts.
    pub fn of_slice(operand: &[usize], sizes: &[usize]) -> Windows {
        let all: Dims = (0..operand.len()).collect();
        let addressing = Addressing {
            vector_axis: 0,
            indexed_axes: &all,
            operand_batch_axes: &[],
            index_batch_axes: &[],
            window_axes: &all,
            packed_window_axes: &all,
        };
        Windows::new(&addressing, operand, &[operand.len()], sizes)
    }

    fn new(by: &Addressing<'_>, operand: &[usize], indices: &[usize], packed: &[usize]) -> Windows {
        let [operand, indices, packed] = [operand, indices, packed].map(View::dense);
        let in_packed = packed.select_axes(by.packed_window_axes);
        let component = |axis: &usize| {
            let size = by.window_axes.iter().position(|it| it == axis).map_or(1, |place| in_packed.dims[place].max(1));
            Component { last: operand.dims[*axis].saturating_sub(size), stride: operand.strides[*axis] as usize }
        };
        let batch_axes = indices.other_axes(&[&[by.vector_axis]]);
        let vector_last: Dims = batch_axes.iter().copied().chain(indices.other_axes(&[&batch_axes])).collect();
        let operand_starts = operand.select_axes(by.operand_batch_axes).broadcast(&indices.dims, by.index_batch_axes);
        Windows {
            in_operand: View { dims: in_packed.dims.clone(), ..operand.select_axes(by.window_axes) },
            packed_starts: packed.select_axes(&packed.other_axes(&[by.packed_window_axes])),
            operand_starts: operand_starts.select_axes(&batch_axes),
            vectors: indices.select_axes(&vector_last),
            components: by.indexed_axes.iter().map(component).collect(),
            packed_dims: packed.dims,
            in_packed,
        }
    }

    /// Where the packed array goes, if it is one window that fits at these `indices`.
    pub fn only_window(&self, indices: &Tensor) -> Option<View> {
        (self.packed_starts.len() == 1).then_some(())?;
        let moved = |(wanted, component): (i64, &Component)| {
            usize::try_from(wanted)
                .ok()
                .filter(|&wanted| wanted <= component.last)
                .map(|wanted| wanted * component.stride)
        };
        let offset = indices.to_i64_vec().into_iter().zip(&self.components).map(moved).sum::<Option<usize>>()?;
        Some(View { offset, ..self.in_operand.clone() })
    }

    /// The length of a window, if its elements are neighbours both in the operand and in the packed array.
    fn dense_len(&self) -> Option<usize> {
        (self.in_operand.is_contiguous() && self.in_packed.is_contiguous()).then(|| self.in_packed.len())
    }

    /// Whether each window starts at a multiple of `len` in the operand.
    pub(super) fn start_rows_of(&self, len: usize) -> bool {
        let moves = self.components.iter().filter(|component| component.last > 0).map(|component| component.stride);
        moves.chain(self.operand_starts.merged().iter().map(|run| run.1 as usize)).all(|stride| stride % len == 0)
    }

    /// Sees the packed array as rows that are also rows of the operand: their length, and where each starts in the operand
    /// if the index vectors are 0. The `window_axes` are those of the packed array.
    pub fn row_starts(&self, window_axes: &[usize]) -> Option<(usize, View)> {
        let mut starts = View::dense(&self.packed_dims);
        let batch_axes = starts.other_axes(&[window_axes]);
        for (axes, part) in [(window_axes, &self.in_operand), (&batch_axes, &self.operand_starts)] {
            axes.iter().zip(&part.strides).for_each(|(&axis, &stride)| starts.strides[axis] = stride);
        }
        let mut row_len = 1;
        for &axis in window_axes.iter().rev() {
            if axis + 1 < starts.dims.len() || starts.dims[axis] > 1 && starts.strides[axis] != row_len as isize {
                break;
            }
            row_len *= starts.dims.pop()?;
            starts.strides.pop();
        }
        let are_rows = self.start_rows_of(row_len) && starts.merged().iter().all(|run| run.1 % row_len as isize == 0);
        are_rows.then_some((row_len, starts))
    }

    /// The gather as a stream, if its indices name whole rows of an operand of `len` elements, which it lays side by side.
    pub fn as_picked_rows(&self, len: usize) -> Option<Stream> {
        let (&[Component { last, stride }], row_len) = (&self.components[..], self.dense_len()?) else { return None };
        let has_batch = self.operand_starts.merged().iter().any(|run| run.1 != 0);
        (!has_batch && stride == row_len && len > 0).then_some(Stream::Picked { rows: last + 1, row_len })
    }
}
