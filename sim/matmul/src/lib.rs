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
use panels::Panels;
use pulp::Simd;
pub use transpose::transpose;

/// With no more rows or columns than this, nothing is used often enough to be worth rearranging. With more, the
/// bits of a result's element depend on its row and column alone, and not on how many others the call has.
pub const THIN: usize = 2;
const FEW_ROWS: usize = 32;

/// `lhs · rhs`, added to the rows of `out` or written over them. No size is 0.
pub struct Product<'o, 'r, 'a> {
    pub out: &'o mut [&'r mut [f32]],
    pub lhs: Matrix<'a>,
    pub rhs: Matrix<'a>,
    pub accumulate: bool,
    /// The right operand of the multiplier's next product, if it is known. That one then starts without a wait for memory.
    pub following: Option<Matrix<'a>>,
}

/// Computes products one after the other. It is cheap to make.
#[derive(Default)]
pub struct Multiplier<'a> {
    panels: Panels<'a>,
}

impl<'a> Multiplier<'a> {
    pub fn multiply(&mut self, product: Product<'_, '_, 'a>) {
        let Product { ref out, lhs, rhs, accumulate, .. } = product;
        assert!(out.len() == lhs.rows && lhs.columns == rhs.rows && out.iter().all(|row| row.len() == rhs.columns));
        let is_flat = (THIN + 1..=FEW_ROWS).contains(&lhs.rows) && rhs.columns >= 2 * lhs.rows;
        if is_flat && !accumulate && !rhs.has_dense_rows() && rhs.transposed().has_dense_rows() {
            return self.multiply_transposes(product);
        }
        pulp::Arch::new().dispatch(Work { product, panels: &mut self.panels });
    }

    /// Only the right operand is rearranged, so a large one that lies by columns does better on the left.
    fn multiply_transposes(&mut self, Product { out, lhs, rhs, .. }: Product<'_, '_, 'a>) {
        let mut sums = vec![0.0; lhs.rows * rhs.columns];
        self.multiply(Product {
            out: &mut Vec::from_iter(sums.chunks_mut(lhs.rows)),
            lhs: rhs.transposed(),
            rhs: lhs.transposed(),
            accumulate: false,
            following: None,
        });
        for (row, out) in out.iter_mut().enumerate() {
            out.iter_mut().zip(sums.chunks(lhs.rows)).for_each(|(out, sums)| *out = sums[row]);
        }
    }
}

struct Work<'o, 'r, 'a> {
    product: Product<'o, 'r, 'a>,
    panels: &'o mut Panels<'a>,
}

impl pulp::WithSimd for Work<'_, '_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Work { product, panels } = self;
        if product.lhs.rows.min(product.rhs.columns) <= THIN {
            thin::multiply(simd, product);
        } else if S::REGISTER_COUNT >= 32 && product.rhs.columns > 2 * S::F32_LANES || S::F32_LANES == 1 {
            blocked::multiply::<S, 4>(simd, product, panels);
        } else {
            blocked::multiply::<S, 2>(simd, product, panels);
        }
    }
}

/// The bound makes the closure a plain `FnOnce`, which is sure to be inlined where the vectors are enabled.
#[inline(always)]
fn with_vectors<S: Simd, R>(simd: S, body: impl FnOnce() -> R) -> R {
    simd.vectorize(body)
}
