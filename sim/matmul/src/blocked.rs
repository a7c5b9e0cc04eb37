//! The general case. A block of the right operand stays in the second cache, a strip of the left one in the first,
//! and the sums of that strip with one panel of the block in registers.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use pulp::Simd;

use crate::panels::{Prefetcher, pack};
use crate::{Matrix, Product};

const BLOCK_DEPTH: usize = 256;
const BLOCK_COLUMNS: usize = 128;
/// Six rows of sums, one row of a panel and one factor fill the vector registers.
const STRIP_ROWS: usize = 6;
/// Steps of depth that share one round of index arithmetic.
const UNROLLED: usize = 2;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; 16]);

thread_local! {
    static PANELS: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) };
}

/// A panel is `VECTORS` vectors wide.
#[inline(always)]
pub(crate) fn multiply<S: Simd, const VECTORS: usize>(simd: S, product: Product<'_, '_>) {
    let Product { out, lhs, rhs, accumulate } = product;
    let (mut lines, mut lhs_room) = (PANELS.take(), Vec::new());
    lines.resize(BLOCK_DEPTH * BLOCK_COLUMNS * size_of::<f32>() / size_of::<CacheLine>(), CacheLine::zeroed());
    let (width, depth) =
        (VECTORS * S::F32_LANES, rhs.rows.div_ceil(rhs.rows.div_ceil(BLOCK_DEPTH)).next_multiple_of(UNROLLED));
    let steps = lhs.rows.div_ceil(STRIP_ROWS) * (BLOCK_COLUMNS.min(rhs.columns)).div_ceil(width);
    for top in (0..rhs.rows).step_by(depth) {
        let lhs = lhs.block([0, top], [lhs.rows, depth]).with_dense_rows(&mut lhs_room);
        for left in (0..rhs.columns).step_by(BLOCK_COLUMNS) {
            let block = rhs.block([top, left], [depth, BLOCK_COLUMNS]);
            pack(block, cast_slice_mut(&mut lines), width);
            let (panels, _) = cast_slice::<_, S::f32s>(&lines).as_chunks::<VECTORS>();
            let next = if left + BLOCK_COLUMNS < rhs.columns { [top, left + BLOCK_COLUMNS] } else { [top + depth, 0] };
            let mut next =
                Prefetcher::new((next[0] < rhs.rows).then(|| rhs.block(next, [depth, BLOCK_COLUMNS])), steps);
            let (panels, mut row) = (&panels[..block.rows * block.columns.div_ceil(width)], 0);
            while row < lhs.rows {
                let strip = Strip { lhs, row, panels, left, accumulate: accumulate || top > 0, next: &mut next };
                // A lone row or two can't keep the multipliers busy, so seven or eight are split evenly.
                row += match lhs.rows - row {
                    1 => strip.run::<1>(simd, out),
                    2 => strip.run::<2>(simd, out),
                    3 => strip.run::<3>(simd, out),
                    4 | 7 | 8 => strip.run::<4>(simd, out),
                    5 => strip.run::<5>(simd, out),
                    _ => strip.run::<STRIP_ROWS>(simd, out),
                };
            }
        }
    }
    PANELS.set(lines);
}

/// A few rows of `lhs` from `row` on, times the panels of a block that starts at column `left` of the result.
struct Strip<'a, 'b, S: Simd, const VECTORS: usize> {
    lhs: Matrix<'a>,
    row: usize,
    panels: &'a [[S::f32s; VECTORS]],
    left: usize,
    accumulate: bool,
    next: &'a mut Prefetcher<'b>,
}

impl<S: Simd, const VECTORS: usize> Strip<'_, '_, S, VECTORS> {
    /// Returns `ROWS`. The sums just fit the registers, and within a larger function the compiler spills them.
    #[inline(never)]
    fn run<const ROWS: usize>(self, simd: S, out: &mut [&mut [f32]]) -> usize {
        with_vectors(
            simd,
            #[inline(always)]
            || {
                let (depth, mut rows) = (self.lhs.columns, [&[][..]; ROWS]);
                for (offset, row) in rows.iter_mut().enumerate() {
                    *row = self.lhs.row(self.row + offset);
                }
                for (index, panel) in self.panels.chunks_exact(depth).enumerate() {
                    self.next.step();
                    let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
                    let done = add::<S, VECTORS, ROWS, UNROLLED>(simd, &mut sums, rows, panel, 0);
                    add::<S, VECTORS, ROWS, 1>(simd, &mut sums, rows, panel, done);
                    for (out, sums) in out[self.row..][..ROWS].iter_mut().zip(sums) {
                        store(simd, &mut out[self.left + index * VECTORS * S::F32_LANES..], sums, self.accumulate);
                    }
                }
            },
        );
        ROWS
    }
}

/// Adds the products from depth `start` on, `STEPS` at a time, and returns how many it took.
#[inline(always)]
fn add<S: Simd, const VECTORS: usize, const ROWS: usize, const STEPS: usize>(
    simd: S,
    sums: &mut [[S::f32s; VECTORS]; ROWS],
    rows: [&[f32]; ROWS],
    panel: &[[S::f32s; VECTORS]],
    start: usize,
) -> usize {
    let (panel, _) = panel[start..].as_chunks::<STEPS>();
    let mut factors = [&[][..]; ROWS];
    for (factors, row) in factors.iter_mut().zip(rows) {
        *factors = &row[start..].as_chunks::<STEPS>().0[..panel.len()];
    }
    for (chunk, vectors) in panel.iter().enumerate() {
        for (step, vectors) in vectors.iter().enumerate() {
            for (sums, factors) in sums.iter_mut().zip(&factors) {
                let factor = simd.splat_f32s(factors[chunk][step]);
                for (sum, &vector) in sums.iter_mut().zip(vectors) {
                    *sum = simd.mul_add_e_f32s(factor, vector, *sum);
                }
            }
        }
    }
    panel.len() * STEPS
}

/// The bound makes the closure a plain `FnOnce`, which is sure to be inlined where the vectors are enabled.
#[inline(always)]
fn with_vectors<S: Simd>(simd: S, body: impl FnOnce()) {
    simd.vectorize(body);
}

/// The last panel may be wider than what is left of `out`.
#[inline(always)]
fn store<S: Simd, const VECTORS: usize>(simd: S, out: &mut [f32], sums: [S::f32s; VECTORS], accumulate: bool) {
    if let Some(whole) = S::as_mut_simd_f32s(out).0.first_chunk_mut::<VECTORS>() {
        for (out, sum) in whole.iter_mut().zip(sums) {
            *out = if accumulate { simd.add_f32s(*out, sum) } else { sum };
        }
        return;
    }
    for (out, &sum) in out.iter_mut().zip(cast_slice::<_, f32>(&sums)) {
        *out = if accumulate { *out + sum } else { sum };
    }
}
