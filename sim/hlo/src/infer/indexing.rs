//! The shape rules of `gather` and `scatter`, which mirror each other.

use tpusim_tensor::Dims;
use tpusim_tensor::spec::{GatherDims, ScatterDims};

use super::RuleInputs;
use super::checks::{Types, one_per_axis, other_axes, same_dims, sizes};
use crate::{ArrayShape, ComputationId, Result, Shape, bail};

impl RuleInputs<'_> {
    pub(super) fn gather(&self, dims: &GatherDims) -> Result<Shape> {
        let [x, indices] = self.arrays()?;
        let indexing = Indexing {
            window: ("offset_dims", &dims.offset_dims),
            dropped: ("collapsed_slice_dims and operand_batching_dims", &dims.collapsed_slice_dims),
            index_map: ("start_index_map and operand_batching_dims", &dims.start_index_map),
            operand_batching: &dims.operand_batching_dims,
            indices_batching: &dims.start_indices_batching_dims,
            index_vector_dim: dims.index_vector_dim,
        };
        let axes = indexing.resolve(x, indices)?;
        let slice = &dims.slice_sizes;
        one_per_axis("slice_sizes", slice.len(), x)?;
        if slice.iter().zip(&x.dims).any(|(slice, whole)| slice > whole) {
            bail!("slice_sizes {slice:?} do not fit within {x}");
        }
        let mut result = Dims::from_elem(0, axes.batch.len() + dims.offset_dims.len());
        axes.batch.iter().zip(&axes.batch_sizes).for_each(|(&axis, &size)| result[axis] = size);
        dims.offset_dims.iter().zip(&axes.operand_window).for_each(|(&axis, &source)| result[axis] = slice[source]);
        // An empty slice has no element to give, so only an empty result may come from one.
        let least = usize::from(!result.contains(&0));
        let mut dropped = dims.collapsed_slice_dims.iter().chain(&dims.operand_batching_dims);
        if let Some(axis) = dropped.find(|&&axis| !(least..=1).contains(&slice[axis])) {
            bail!("dimension {axis} is collapsed or batched, so its entry in slice_sizes {slice:?} must be 1");
        }
        Ok(self.result(x.dtype, &result))
    }

    pub(super) fn scatter(&self, dims: &ScatterDims, combine: ComputationId) -> Result<Shape> {
        let operands = self.at_least(3)?;
        if operands.len().is_multiple_of(2) {
            bail!("the operands must be N arrays, the indices and N updates, but there are {}", operands.len());
        }
        let count = operands.len() / 2;
        let (inputs, indices, updates) = (&operands[..count], operands[count], &operands[count + 1..]);
        same_dims(inputs)?;
        same_dims(updates)?;
        inputs.iter().zip(updates).try_for_each(|(input, update)| self.same_type(input, update))?;
        let indexing = Indexing {
            window: ("update_window_dims", &dims.update_window_dims),
            dropped: ("inserted_window_dims and input_batching_dims", &dims.inserted_window_dims),
            index_map: ("scatter_dims_to_operand_dims and input_batching_dims", &dims.scatter_dims_to_operand_dims),
            operand_batching: &dims.input_batching_dims,
            indices_batching: &dims.scatter_indices_batching_dims,
            index_vector_dim: dims.index_vector_dim,
        };
        let (x, update, window) = (inputs[0], updates[0], &dims.update_window_dims);
        let axes = indexing.resolve(x, indices)?;
        if update.rank() != axes.batch.len() + window.len() || sizes(update, &axes.batch) != axes.batch_sizes {
            bail!(
                "besides update_window_dims {window:?}, the updates {update} must have the sizes {:?} of the indices \
                 {indices}",
                axes.batch_sizes
            );
        }
        if window.iter().zip(&axes.operand_window).any(|(&axis, &target)| update.dims[axis] > x.dims[target]) {
            bail!("the window {:?} of the updates {update} does not fit within {x}", sizes(update, window));
        }
        self.reducer(combine, inputs)?;
        Ok(self.results(inputs, &x.dims))
    }
}

/// The dimension numbers that both ops have, some with the names that a message should use.
/// "The slices" are a gather's result and a scatter's updates.
struct Indexing<'a> {
    window: (&'a str, &'a [usize]),
    dropped: (&'a str, &'a [usize]),
    index_map: (&'a str, &'a [usize]),
    operand_batching: &'a [usize],
    indices_batching: &'a [usize],
    index_vector_dim: usize,
}

struct Axes {
    /// The operand's axes that a window spans.
    operand_window: Dims,
    /// The axes of the slices that run over the indices, and their sizes.
    batch: Dims,
    batch_sizes: Dims,
}

impl Indexing<'_> {
    fn resolve(&self, operand: &ArrayShape, indices: &ArrayShape) -> Result<Axes> {
        let Indexing { window: (window_name, window), index_map: (map_name, index_map), index_vector_dim, .. } = *self;
        Types::Integer.check(indices)?;
        if index_vector_dim > indices.rank() {
            bail!("index_vector_dim is {index_vector_dim}, but the indices are {indices}");
        }
        let mut batch_sizes = indices.dims.clone();
        let width = if index_vector_dim < indices.rank() { batch_sizes.remove(index_vector_dim) } else { 1 };
        if width != index_map.len() {
            bail!("each index in {indices} has length {width}, but is mapped to the dimensions {index_map:?}");
        }
        other_axes(map_name, operand.rank(), &[index_map, self.operand_batching])?;
        let operand_window = other_axes(self.dropped.0, operand.rank(), &[self.dropped.1, self.operand_batching])?;
        if operand_window.len() != window.len() || !window.is_sorted() {
            bail!("{window_name} {window:?} must rise, and match the dimensions {operand_window:?} of {operand}");
        }
        self.check_batching(operand, indices)?;
        let batch = other_axes(window_name, batch_sizes.len() + window.len(), &[window])?;
        Ok(Axes { operand_window, batch, batch_sizes })
    }

    fn check_batching(&self, operand: &ArrayShape, indices: &ArrayShape) -> Result<()> {
        let (ours, theirs) = (self.operand_batching, self.indices_batching);
        other_axes("the batching dimensions of the indices", indices.rank(), &[theirs])?;
        if theirs.contains(&self.index_vector_dim) {
            bail!("the batching dimensions of the indices {theirs:?} include index_vector_dim");
        }
        if sizes(operand, ours) != sizes(indices, theirs) {
            bail!("the batching dimensions {ours:?} of {operand} and {theirs:?} of {indices} differ in size");
        }
        Ok(())
    }
}
