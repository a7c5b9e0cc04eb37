//! `f32` matrix multiplication on one thread, with the widest vectors that the CPU has.
//!
//! A model's weights come from main memory and meet few rows. General libraries wait for each block of them before they
//! multiply; here the next block is packed meanwhile. It is a crate of its own so that debug builds can optimize it.

mod blocked;
mod matrix;
mod panels;
mod prefetch;
#[cfg(test)]
mod tests;
mod thin;
mod transpose;

pub use matrix::Matrix;
use pulp::Simd;
pub use transpose::transpose;

/// With no more rows or columns than this, nothing is used often enough to be worth rearranging. With more, the
/// bits of a result's element depend on its row and column alone, and not on how many others the call has.
pub const THIN: usize = 2;
const FEW_ROWS: usize = 32;

/// Adds `lhs · rhs` to the rows of `out`, or overwrites them. No size is 0.
pub fn multiply(out: &mut [&mut [f32]], lhs: Matrix<'_>, rhs: Matrix<'_>, accumulate: bool) {
    assert!(out.len() == lhs.rows && lhs.columns == rhs.rows && out.iter().all(|row| row.len() == rhs.columns));
    let is_flat = (THIN + 1..=FEW_ROWS).contains(&lhs.rows) && rhs.columns >= 2 * lhs.rows;
    if is_flat && !accumulate && !rhs.has_dense_rows() && rhs.transposed().has_dense_rows() {
        return multiply_transposes(out, lhs, rhs);
    }
    pulp::Arch::new().dispatch(Product { out, lhs, rhs, accumulate });
}

/// Only the right operand is rearranged, so a large one that lies by columns does better on the left.
fn multiply_transposes(out: &mut [&mut [f32]], lhs: Matrix<'_>, rhs: Matrix<'_>) {
    let mut sums = vec![0.0; lhs.rows * rhs.columns];
    multiply(&mut Vec::from_iter(sums.chunks_mut(lhs.rows)), rhs.transposed(), lhs.transposed(), false);
    for (row, out) in out.iter_mut().enumerate() {
        out.iter_mut().zip(sums.chunks(lhs.rows)).for_each(|(out, sums)| *out = sums[row]);
    }
}

struct Product<'a, 'b> {
    out: &'a mut [&'b mut [f32]],
    lhs: Matrix<'a>,
    rhs: Matrix<'a>,
    accumulate: bool,
}

impl pulp::WithSimd for Product<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        if self.lhs.rows.min(self.rhs.columns) <= THIN {
            thin::multiply(simd, self);
        } else if S::REGISTER_COUNT >= 32 && self.rhs.columns > 2 * S::F32_LANES || S::F32_LANES == 1 {
            blocked::multiply::<S, 4>(simd, self);
        } else {
            blocked::multiply::<S, 2>(simd, self);
        }
    }
}
