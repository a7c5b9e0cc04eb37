//! Products of matrices as small as a rotation, of which a batch may have thousands.

use bytemuck::{cast_slice, cast_slice_mut};

use super::matmul::{Matrix, Product, TINY_WORK};
use crate::DType;

/// Overwrites a dense result.
pub(super) type TinyLoop = fn(&mut [u8], Matrix<'_>, Matrix<'_>);

/// A loop for just these sizes, if there is one. It rounds as [`Product::run`] does.
pub(super) fn loop_for(product: &Product) -> Option<TinyLoop> {
    fn of_depth<const DEPTH: usize>(columns: usize) -> Option<TinyLoop> {
        let loops = [multiply::<DEPTH, 1>, multiply::<DEPTH, 2>, multiply::<DEPTH, 3>, multiply::<DEPTH, 4>];
        loops.get(columns - 1).copied()
    }
    match product.depth {
        _ if product.dtype != DType::F32 || product.rows * product.depth * product.columns > TINY_WORK => None,
        2 => of_depth::<2>(product.columns),
        3 => of_depth::<3>(product.columns),
        4 => of_depth::<4>(product.columns),
        _ => None,
    }
}

fn multiply<const DEPTH: usize, const COLUMNS: usize>(out: &mut [u8], lhs: Matrix<'_>, rhs: Matrix<'_>) {
    let (a, b): (&[f32], &[f32]) = (cast_slice(lhs.bytes), cast_slice(rhs.bytes));
    let mut right = [[0.0; COLUMNS]; DEPTH];
    for (k, row) in right.iter_mut().enumerate() {
        for (column, element) in row.iter_mut().enumerate() {
            *element = b[k * rhs.row_stride + column * rhs.column_stride];
        }
    }
    for (row, out) in cast_slice_mut::<u8, f32>(out).as_chunks_mut::<COLUMNS>().0.iter_mut().enumerate() {
        let mut totals = [0.0; COLUMNS];
        for (k, right) in right.iter().enumerate() {
            let factor = a[row * lhs.row_stride + k * lhs.column_stride];
            totals.iter_mut().zip(right).for_each(|(total, element)| *total += factor * element);
        }
        *out = totals;
    }
}
