//! The general case. A block of the right operand stays in the second cache, a strip of the left one in the first,
//! and the sums of that strip with one panel of the block in registers.

use bytemuck::cast_slice;
use pulp::Simd;

use crate::panels::{BLOCK_COLUMNS, BLOCK_DEPTH, Packer, Panels, piece_of};
use crate::prefetch::{Lines, Pattern, ask_for_run};
use crate::{Matrix, Product, with_vectors};

/// Six rows of sums, one row of a panel and one factor fill the vector registers.
const STRIP_ROWS: usize = 6;
/// Steps of depth that share one round of index arithmetic.
const UNROLLED: usize = 2;
/// From this depth on, a step is long enough for asking ahead for its lines of the result to pay.
const LONG_DEPTH: usize = 128;

/// A panel is `VECTORS` vectors wide.
#[inline(always)]
pub(crate) fn multiply<'a, S: Simd, const VECTORS: usize>(
    simd: S,
    product: Product<'_, '_, 'a>,
    panels: &mut Panels<'a>,
) {
    let Product { out, lhs, rhs, accumulate, following } = product;
    let (width, depth) =
        (VECTORS * S::F32_LANES, rhs.rows.div_ceil(rhs.rows.div_ceil(BLOCK_DEPTH)).next_multiple_of(UNROLLED));
    let block_at = |corner| rhs.block(corner, [depth, BLOCK_COLUMNS]);
    let (first, mut lhs_room) = (block_at([0, 0]), Vec::new());
    // Only an operand that is cut as this one is can be packed with the same pieces and panels.
    let following =
        following.filter(|next| next.rows == rhs.rows).map(|next| next.block([0, 0], [depth, BLOCK_COLUMNS]));
    let following = following.filter(|next| next.layout() == first.layout());
    if !std::mem::replace(&mut panels.left_packed, following).is_some_and(|packed| packed.is_same_as(first)) {
        Packer::new(first, [depth, BLOCK_COLUMNS], panels.halves().0, width).finish(width);
    }
    // A step is one strip times one panel. The first has nothing to copy yet.
    let steps = lhs.rows.div_ceil(STRIP_ROWS) * first.columns.div_ceil(width);
    let piece = piece_of(first, (steps - 1).max(1));
    let has_more = rhs.rows > depth || rhs.columns > BLOCK_COLUMNS || following.is_some();
    let pattern = &Pattern::of(first.block([0, 0], piece), if has_more { depth / UNROLLED } else { 0 });
    for top in (0..rhs.rows).step_by(depth) {
        let lhs = lhs.block([0, top], [lhs.rows, depth]).with_dense_rows(&mut lhs_room);
        for left in (0..rhs.columns).step_by(BLOCK_COLUMNS) {
            let next = if left + BLOCK_COLUMNS < rhs.columns { [top, left + BLOCK_COLUMNS] } else { [top + depth, 0] };
            let next = if next[0] < rhs.rows { Some(block_at(next)) } else { following };
            let (packed, spare) = panels.halves();
            let next = next.map(|next| Packer::new(next, piece, spare, width));
            let (packed, _) = cast_slice::<_, S::f32s>(packed).as_chunks::<VECTORS>();
            let packed = &packed[..lhs.columns * block_at([top, left]).columns.div_ceil(width)];
            let mut block = Block { lhs, panels: packed, left, accumulate: accumulate || top > 0, next, pattern };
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
            panels.swap();
        }
    }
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
                    if depth >= LONG_DEPTH {
                        for out in &*out {
                            ask_for_run(out.as_ptr().wrapping_add(self.left + index * width), width);
                        }
                    }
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
