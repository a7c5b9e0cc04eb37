//! Matrix multiplication on strided operands, tile by tile on the pool's threads.

use std::iter::repeat_n;
use std::num::Wrapping;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, Axis, LinalgScalar, ShapeBuilder};
use num_complex::{Complex32, Complex64};
use num_traits::{One, Zero};
use tpusim_matmul::Multiplier;

use crate::elementwise::kernel::vectorized;
use crate::{DType, parallel};

/// Up to this many multiplications, plain loops finish before a tuned kernel has set itself up.
pub const TINY_WORK: usize = 512;
/// The fewest multiplications worth a task of their own.
pub(super) const TASK_WORK: usize = 1 << 20;
/// Each tile packs its own part of the right operand, which fewer rows would spend too much of their time on.
const TILE_ROWS: usize = 256;
/// Narrow tiles are many, so that a thread which falls behind keeps no other waiting for long.
const TILE_COLUMNS: usize = 128;
/// The most elements of the result in joined tiles. They stay in the second cache.
const JOINED_SUMS: usize = 1 << 16;

/// An operand. Its first element is the first of `bytes`.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pub bytes: &'a [u8],
    pub row_stride: usize,
    pub column_stride: usize,
}

/// `out (+)= lhs · rhs`, of `rows × depth` by `depth × columns`. None of the three is 0.
#[derive(Clone, Copy)]
pub(super) struct Product {
    /// One that [`accumulator`](super::accumulator) gives.
    pub dtype: DType,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub out_row_stride: usize,
    pub accumulate: bool,
}

/// A part of the result, and the operands from its first row and column on.
struct Tile<'a, T> {
    out: ArrayViewMut2<'a, T>,
    lhs: Matrix<'a>,
    rhs: Matrix<'a>,
}

/// Computes a tile. The last argument is the one that the thread does next, if that is known.
type Multiply<T> = for<'a> fn(&Product, &mut Multiplier<'a>, Tile<'a, T>, Option<&Tile<'a, T>>);

trait Number: Pod + Zero + One + Send + Sync {}
impl<T: Pod + Zero + One + Send + Sync> Number for T {}

impl Product {
    pub(super) fn run(&self, out: &mut [u8], lhs: Matrix<'_>, rhs: Matrix<'_>) {
        match self.dtype {
            DType::F32 => self.floats(out, lhs, rhs, Product::f32_tile),
            DType::F64 => self.floats::<f64>(out, lhs, rhs, Product::wide_tile),
            DType::C64 => self.floats::<Complex32>(out, lhs, rhs, Product::wide_tile),
            DType::C128 => self.floats::<Complex64>(out, lhs, rhs, Product::wide_tile),
            DType::S64 => self.integers::<Wrapping<i64>>(out, lhs, rhs),
            _ => self.integers::<Wrapping<i32>>(out, lhs, rhs),
        }
    }

    fn integers<T: Number>(&self, out: &mut [u8], lhs: Matrix<'_>, rhs: Matrix<'_>) {
        let rows = TASK_WORK.div_ceil(self.depth * self.columns);
        let pieces = out.chunks_mut(rows * self.out_row_stride * size_of::<T>()).take(self.rows.div_ceil(rows));
        parallel::for_each(pieces.enumerate(), |(task, out)| {
            let lhs = lhs.starting_at::<T>(task * rows, 0);
            vectorized!(Product { rows: rows.min(self.rows - task * rows), ..*self }.plain::<T>(out, lhs, rhs));
        });
    }

    #[inline(always)]
    fn plain<T: Number>(&self, out: &mut [u8], lhs: Matrix<'_>, rhs: Matrix<'_>) {
        let (out, a, b): (&mut [T], &[T], &[T]) = (cast_slice_mut(out), cast_slice(lhs.bytes), cast_slice(rhs.bytes));
        for row in 0..self.rows {
            let out = &mut out[row * self.out_row_stride..][..self.columns];
            if !self.accumulate {
                out.fill(T::zero());
            }
            if let [total] = out {
                let terms =
                    (0..self.depth).map(|k| a[row * lhs.row_stride + k * lhs.column_stride] * b[k * rhs.row_stride]);
                *total = terms.fold(*total, |total, term| total + term);
                continue;
            }
            for k in 0..self.depth {
                let (factor, b) = (a[row * lhs.row_stride + k * lhs.column_stride], &b[k * rhs.row_stride..]);
                match rhs.column_stride {
                    1 => out.iter_mut().zip(b).for_each(|(total, &b)| *total = *total + factor * b),
                    stride => {
                        out.iter_mut().enumerate().for_each(|(i, total)| *total = *total + factor * b[i * stride])
                    }
                }
            }
        }
    }

    fn floats<T: Number>(&self, out: &mut [u8], lhs: Matrix<'_>, rhs: Matrix<'_>, multiply: Multiply<T>) {
        if self.rows * self.depth * self.columns <= TINY_WORK {
            return self.plain::<T>(out, lhs, rhs);
        }
        let shape = (self.rows, self.columns).strides((self.out_row_stride, 1));
        let mut out = ArrayViewMut2::from_shape(shape, cast_slice_mut(out)).expect("the result's buffer holds it");
        if self.is_one_tile() {
            return multiply(self, &mut Multiplier::default(), Tile { out, lhs, rhs }, None);
        }
        let ((rows, columns), mut tiles, mut left) = (self.tile(), Vec::new(), 0);
        for width in self.widths(rows, columns) {
            let mut rest;
            (rest, out) = out.split_at(Axis(1), width);
            for top in (0..self.rows).step_by(rows) {
                let tile;
                (tile, rest) = rest.split_at(Axis(0), rows.min(self.rows - top));
                tiles.push(Tile { out: tile, lhs: lhs.starting_at::<T>(top, 0), rhs: rhs.starting_at::<T>(0, left) });
            }
            left += width;
        }
        parallel::share(tiles.into(), |mut claims| {
            let (mut multiplier, mut next) = (Multiplier::default(), claims.next());
            while let Some(tile) = next {
                let following = claims.one_to_spare();
                multiply(self, &mut multiplier, tile, following.as_ref());
                next = following.or_else(|| claims.next());
            }
        });
    }

    fn f32_tile<'a>(&self, multiplier: &mut Multiplier<'a>, mut tile: Tile<'a, f32>, next: Option<&Tile<'a, f32>>) {
        let right_operand = |tile: &Tile<'a, f32>| tile.rhs.of_f32(self.depth, tile.out.ncols());
        let (lhs, rhs) = (tile.lhs.of_f32(tile.out.nrows(), self.depth), right_operand(&tile));
        // A column of results is handed over as one row, which spares making a list of its elements.
        if let (1, Some(column)) = (rhs.columns, tile.out.as_slice_mut()) {
            let (lhs, rhs, accumulate) = (rhs.transposed(), lhs.transposed(), self.accumulate);
            return multiplier.multiply(tpusim_matmul::Product {
                out: &mut [column],
                lhs,
                rhs,
                accumulate,
                following: None,
            });
        }
        let rows = tile.out.rows_mut().into_iter().map(|row| row.into_slice().expect("the result's rows are dense"));
        multiplier.multiply(tpusim_matmul::Product {
            out: &mut rows.collect::<smallvec::SmallVec<[_; 32]>>(),
            lhs,
            rhs,
            accumulate: self.accumulate,
            following: next.map(right_operand),
        });
    }

    fn wide_tile<T: Number + LinalgScalar>(&self, _: &mut Multiplier<'_>, tile: Tile<'_, T>, _: Option<&Tile<'_, T>>) {
        let Tile { mut out, lhs, rhs } = tile;
        let (lhs, rhs) = (lhs.view(out.nrows(), self.depth), rhs.view(self.depth, out.ncols()));
        general_mat_mul(T::one(), &lhs, &rhs, if self.accumulate { T::one() } else { T::zero() }, &mut out);
    }

    pub(super) fn is_one_tile(&self) -> bool {
        // Working out a tile takes as long as a small product.
        if self.rows <= TILE_ROWS && self.rows.max(16) * self.depth * self.columns <= TASK_WORK {
            return true;
        }
        let (rows, columns) = self.tile();
        rows >= self.rows && columns >= self.columns
    }

    /// The rows and columns of a tile. A kernel rounds differently at different sizes, so only the shape decides.
    fn tile(&self) -> (usize, usize) {
        // With few rows, reading the right operand is the cost, about that of 16 rows of arithmetic.
        let columns = TASK_WORK.div_ceil(self.rows.clamp(16, TILE_ROWS) * self.depth).next_multiple_of(TILE_COLUMNS);
        let columns = even_share(self.columns, columns, 16);
        (even_share(self.rows, TILE_ROWS.max(TASK_WORK.div_ceil(columns.max(16) * self.depth)), 6), columns)
    }

    /// A task rearranges its part of the left operand for itself, so neighbouring tiles are joined where that changes no sum.
    fn widths(&self, rows: usize, columns: usize) -> impl Iterator<Item = usize> + use<> {
        let can_join = self.dtype == DType::F32 && (tpusim_matmul::THIN + 1..=rows).contains(&self.rows);
        let longest = if can_join { (JOINED_SUMS / (self.rows * columns)).max(1) } else { 1 };
        let joined = runs(self.columns / columns, parallel::threads(), longest).into_iter();
        joined.map(move |run| run * columns).chain([self.columns % columns]).filter(|&width| width > 0)
    }
}

/// Cuts `count` tiles into runs that grow shorter towards the place in the queue where the threads meet.
fn runs(count: usize, threads: usize, longest: usize) -> Vec<usize> {
    let (mut front, mut back, mut left) = (Vec::new(), Vec::new(), count);
    while left >= 2 * threads {
        let run = left.div_ceil(2 * threads).min(longest);
        front.push(run);
        back.extend(repeat_n(run, threads - 1));
        left -= threads * run;
    }
    front.into_iter().chain(repeat_n(1, left)).chain(back.into_iter().rev()).collect()
}

/// The size of equal pieces of `total` that are near `wanted`, in multiples of `unit`.
pub(super) fn even_share(total: usize, wanted: usize, unit: usize) -> usize {
    total.div_ceil(total.div_ceil(wanted)).next_multiple_of(unit)
}

impl<'a> Matrix<'a> {
    fn starting_at<T>(self, row: usize, column: usize) -> Matrix<'a> {
        Matrix { bytes: &self.bytes[(row * self.row_stride + column * self.column_stride) * size_of::<T>()..], ..self }
    }

    fn of_f32(self, rows: usize, columns: usize) -> tpusim_matmul::Matrix<'a> {
        let Matrix { bytes, row_stride, column_stride } = self;
        tpusim_matmul::Matrix { values: cast_slice(bytes), rows, columns, row_stride, column_stride }
    }

    fn view<T: Pod>(self, rows: usize, columns: usize) -> ArrayView2<'a, T> {
        let shape = (rows, columns).strides((self.row_stride, self.column_stride));
        ArrayView2::from_shape(shape, cast_slice(self.bytes)).expect("an operand's buffer holds it")
    }
}
