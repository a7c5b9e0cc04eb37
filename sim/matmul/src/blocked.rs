//! The general case. A block of the right operand stays in the second cache, a strip of the left one in the first,
//! and the sums of that strip with one panel of the block in registers.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use pulp::Simd;

use crate::panels::{Packer, piece_of};
use crate::prefetch::{Lines, Pattern};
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
    lines.resize(2 * BLOCK_DEPTH * BLOCK_COLUMNS * size_of::<f32>() / size_of::<CacheLine>(), CacheLine::zeroed());
    let (mut packed, mut spare) = cast_slice_mut(&mut lines).split_at_mut(BLOCK_DEPTH * BLOCK_COLUMNS);
    let (width, depth) =
        (VECTORS * S::F32_LANES, rhs.rows.div_ceil(rhs.rows.div_ceil(BLOCK_DEPTH)).next_multiple_of(UNROLLED));
    let block_at = |corner| rhs.block(corner, [depth, BLOCK_COLUMNS]);
    let first = block_at([0, 0]);
    Packer::new(first, [depth, BLOCK_COLUMNS], packed, width).finish(width);
    // A step is one strip times one panel. The first has nothing to copy yet.
    let steps = lhs.rows.div_ceil(STRIP_ROWS) * first.columns.div_ceil(width);
    let piece = piece_of(first, (steps - 1).max(1));
    let has_more = rhs.rows > depth || rhs.columns > BLOCK_COLUMNS;
    let pattern = &Pattern::of(first.block([0, 0], piece), if has_more { depth / UNROLLED } else { 0 });
    for top in (0..rhs.rows).step_by(depth) {
        let lhs = lhs.block([0, top], [lhs.rows, depth]).with_dense_rows(&mut lhs_room);
        for left in (0..rhs.columns).step_by(BLOCK_COLUMNS) {
            let next = if left + BLOCK_COLUMNS < rhs.columns { [top, left + BLOCK_COLUMNS] } else { [top + depth, 0] };
            let next = (next[0] < rhs.rows).then(|| Packer::new(block_at(next), piece, spare, width));
            let (panels, _) = cast_slice::<_, S::f32s>(packed).as_chunks::<VECTORS>();
            let panels = &panels[..lhs.columns * block_at([top, left]).columns.div_ceil(width)];
            let mut block = Block { lhs, panels, left, accumulate: accumulate || top > 0, next, pattern };
            let mut row = 0;
            while row < lhs.rows {
                // A lone row or two can't keep the multipliers busy, so seven or eight are split evenly.
                row += match lhs.rows - row {
                    1 => block.multiply_strip::<1>(simd, out, row),
                    2 => block.multiply_strip::<2>(simd, out, row),
                    3 => block.multiply_strip::<3>(simd, out, row),
                    4 | 7 | 8 => block.multiply_strip::<4>(simd, out, row),
                    5 => block.multiply_strip::<5>(simd, out, row),
                    _ => block.multiply_strip::<STRIP_ROWS>(simd, out, row),
                };
            }
            if let Some(next) = block.next {
                next.finish(width);
            }
            std::mem::swap(&mut packed, &mut spare);
        }
    }
    PANELS.set(lines);
}

/// The panels of a block that starts at column `left` of the result, and the columns of `lhs` that meet them.
struct Block<'a, S: Simd, const VECTORS: usize> {
    lhs: Matrix<'a>,
    panels: &'a [[S::f32s; VECTORS]],
    left: usize,
    accumulate: bool,
    next: Option<Packer<'a>>,
    pattern: &'a Pattern,
}

impl<S: Simd, const VECTORS: usize> Block<'_, S, VECTORS> {
    /// Returns `ROWS`. The sums just fit the registers, and within a larger function the compiler spills them.
    #[inline(never)]
    fn multiply_strip<const ROWS: usize>(&mut self, simd: S, out: &mut [&mut [f32]], top: usize) -> usize {
        with_vectors(
            simd,
            #[inline(always)]
            || {
                let (depth, mut rows) = (self.lhs.columns, [&[][..]; ROWS]);
                for (offset, row) in rows.iter_mut().enumerate() {
                    *row = self.lhs.row(top + offset);
                }
                let (out, width) = (&mut out[top..][..ROWS], VECTORS * S::F32_LANES);
                for (index, panel) in self.panels.chunks_exact(depth).enumerate() {
                    let wanted = match &mut self.next {
                        Some(next) => next.step(self.pattern, width),
                        None => Lines::NONE,
                    };
                    let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
                    let done = add::<S, VECTORS, ROWS, UNROLLED>(simd, &mut sums, rows, panel, 0, wanted);
                    add::<S, VECTORS, ROWS, 1>(simd, &mut sums, rows, panel, done, Lines::NONE);
                    store(simd, out, self.left + index * width, sums, self.accumulate);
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
    wanted: Lines<'_>,
) -> usize {
    let (panel, _) = panel[start..].as_chunks::<STEPS>();
    let mut factors = [&[][..]; ROWS];
    for (factors, row) in factors.iter_mut().zip(rows) {
        *factors = &row[start..].as_chunks::<STEPS>().0[..panel.len()];
    }
    for (chunk, vectors) in panel.iter().enumerate() {
        wanted.ask_for(chunk);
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

/// The last panel may be wider than what is left of `out`. Whole ones go straight from the registers.
#[inline(always)]
fn store<S: Simd, const VECTORS: usize, const ROWS: usize>(
    simd: S,
    out: &mut [&mut [f32]],
    left: usize,
    sums: [[S::f32s; VECTORS]; ROWS],
    accumulate: bool,
) {
    let width = VECTORS * S::F32_LANES;
    if left + width <= out[0].len() {
        for row in 0..ROWS {
            let (out, _) = S::as_mut_simd_f32s(&mut out[row][left..][..width]);
            for (out, &sum) in out.iter_mut().zip(&sums[row]) {
                *out = if accumulate { simd.add_f32s(*out, sum) } else { sum };
            }
        }
        return;
    }
    for (out, sums) in out.iter_mut().zip(sums) {
        for (out, &sum) in out[left..].iter_mut().zip(cast_slice::<_, f32>(&sums)) {
            *out = if accumulate { *out + sum } else { sum };
        }
    }
}
