//! Gather and scatter: windows of an operand, at places that a tensor of indices names.

mod windows;

use std::ops::Range;

use bytemuck::Pod;
pub use windows::{Component, Windows};

use crate::combine::{Combiner, Loops, Origins};
use crate::spec::{GatherDims, ScatterDims};
use crate::strided::{self, Origin, Walk};
use crate::{DType, Stream, Tensor, parallel};

/// Integers of any type as `s64`. Those beyond its range are out of any bounds, and stay so.
pub fn widen_indices(indices: &Tensor) -> Tensor {
    let mut wide = indices.convert(DType::S64);
    if indices.dtype() == DType::U64 {
        wide.as_mut_slice::<i64>().iter_mut().filter(|index| **index < 0).for_each(|index| *index = i64::MAX);
    }
    wide
}

/// Where the windows lie for one array of indices.
struct Located<'a> {
    windows: &'a Windows,
    /// The index vectors in their order, as `s32` or `s64`.
    vectors: Tensor,
    /// A window that would stick out is moved back in, or else left out.
    moves_in: bool,
}

impl Located<'_> {
    fn new<'a>(windows: &'a Windows, indices: &Tensor, moves_in: bool) -> Located<'a> {
        let vectors = indices.read(&windows.vectors);
        Located {
            windows,
            vectors: if vectors.dtype() == DType::S32 { vectors } else { widen_indices(&vectors) },
            moves_in,
        }
    }

    fn locate<T: Pod + Into<i64>>(&self, first: usize, origins: &mut Vec<Origin>) {
        let Windows { operand_starts, packed_starts, components, .. } = self.windows;
        let (values, mut all_fit) = (&self.vectors.as_slice::<T>()[first * components.len()..], true);
        let mut offset = |wanted: T, Component { last, stride }| {
            all_fit &= wanted.into() as u64 <= last as u64;
            (wanted.into().max(0) as usize).min(last) * stride
        };
        // A plain list of indices, or of pairs, is by far the most common, and takes one pass.
        let apart = match (&operand_starts.merged()[..], &packed_starts.merged()[..]) {
            ([(_, 0)], &[(_, apart)]) => Some(apart as usize),
            _ => None,
        };
        if let (&[only], Some(apart)) = (&components[..], apart) {
            for ((origin, &wanted), number) in origins.iter_mut().zip(values).zip(first..) {
                *origin = (offset(wanted, only), number * apart);
            }
        } else if let (&[rows, columns], Some(apart)) = (&components[..], apart) {
            for ((origin, &[row, column]), number) in origins.iter_mut().zip(values.as_chunks().0).zip(first..) {
                *origin = (offset(row, rows) + offset(column, columns), number * apart);
            }
        } else {
            operand_starts.for_each_offset(first, origins, |origin, offset| origin.0 = offset);
            packed_starts.for_each_offset(first, origins, |origin, offset| origin.1 = offset);
            for (position, &component) in components.iter().enumerate() {
                for (origin, vector) in origins.iter_mut().zip(values.chunks_exact(components.len())) {
                    origin.0 += offset(vector[position], component);
                }
            }
        }
        if !all_fit && !self.moves_in {
            let fits = |vector: &[T]| vector.iter().zip(components).all(|(&it, of)| it.into() as u64 <= of.last as u64);
            let mut verdicts = values.chunks_exact(components.len()).map(fits);
            origins.retain(|_| verdicts.next() == Some(true));
        }
    }
}

impl Origins for Located<'_> {
    fn count(&self) -> usize {
        self.windows.packed_starts.len()
    }

    fn visit(&self, numbers: Range<usize>, visit: &mut dyn FnMut(&mut Vec<Origin>)) {
        /// So many stay in the nearest cache.
        const AT_ONCE: usize = 512;
        let mut origins = Vec::new();
        for first in numbers.clone().step_by(AT_ONCE) {
            origins.resize(AT_ONCE.min(numbers.end - first), (0, 0));
            match self.vectors.dtype() {
                DType::S32 => self.locate::<i32>(first, &mut origins),
                _ => self.locate::<i64>(first, &mut origins),
            }
            visit(&mut origins);
        }
    }

    fn start_rows_of(&self, len: usize) -> bool {
        self.windows.start_rows_of(len)
    }
}

/// A window that would stick out of the operand is moved back in.
pub fn gather(operand: &Tensor, indices: &Tensor, dims: &GatherDims) -> Tensor {
    let (windows, size) = (Windows::of_gather(operand.dims(), indices.dims(), dims), operand.dtype().size());
    if operand.is_empty() || windows.packed_dims.contains(&0) {
        return Tensor::zeros(operand.dtype(), &windows.packed_dims);
    }
    let mut out = Tensor::blank(operand.dtype(), &windows.packed_dims);
    let (walk, located) = (Walk::new(&windows.in_packed, &windows.in_operand), Located::new(&windows, indices, true));
    // Windows that lie one after the other can be shared out.
    let (window_len, is_dense) = (windows.in_packed.len(), windows.in_packed.is_contiguous());
    let per_task = if is_dense { strided::TASK_BYTES.div_ceil(window_len * size) } else { located.count() };
    parallel::for_each(out.bytes_mut().chunks_mut(per_task * window_len * size).enumerate(), |(task, target)| {
        let first = task * per_task;
        located.visit(first..located.count().min(first + per_task), &mut |origins| {
            origins.iter_mut().for_each(|origin| *origin = (origin.1 - first * window_len, origin.0));
            walk.apply(strided::copier(size), target, operand.bytes(), origins);
        });
    });
    out
}

/// Merges the updates into `operands` in order, in place where they own their data. A window that would stick out
/// is dropped whole.
pub fn scatter(
    operands: &mut [Tensor],
    indices: &Tensor,
    updates: &[Tensor],
    dims: &ScatterDims,
    combiner: Combiner<'_>,
) -> crate::Result<()> {
    if operands[0].is_empty() || updates[0].is_empty() {
        return Ok(());
    }
    let windows = Windows::of_scatter(operands[0].dims(), indices.dims(), updates[0].dims(), dims);
    // Counts and sums by segment: a negative index reads as one beyond the target.
    if let (Combiner::Binary(op), [target], DType::S32 | DType::U32) = (combiner, &mut *operands, indices.dtype())
        && let Some(Stream::Picked { rows, row_len: 1 }) = windows.as_picked_rows(target.len())
        && rows == target.len()
        && i32::try_from(rows).is_ok()
        && let Ok(loops) = Loops::of(op, target.dtype())
    {
        (loops.merge_at)(target.bytes_mut(), indices.as_slice(), updates[0].bytes());
        return Ok(());
    }
    combiner.merge(
        (operands, &windows.in_operand),
        (updates, &windows.in_packed),
        &Located::new(&windows, indices, false),
    )
}
