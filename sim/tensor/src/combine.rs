//! How reductions and scatters merge new elements into those that they have.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::{Complex32, Complex64};

use crate::elementwise::kernel::vectorized;
use crate::elementwise::math::{maximum, minimum};
use crate::spec::BinaryOp;
use crate::strided::{self, Axis, Origin, RunLoop, Walk};
use crate::{DType, Error, Result, Tensor, View, parallel};

/// A scalar function applied to whole tensors of equal dimensions, element by element.
pub type Mapped<'a> = &'a (dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Sync);

#[derive(Clone, Copy)]
pub enum Combiner<'a> {
    /// The new element replaces the old one.
    Assign,
    /// One operation for which [`Combiner::has_loops`] holds.
    Binary(BinaryOp),
    /// From the accumulated elements, then the new ones, to the next accumulated elements.
    General(Mapped<'a>),
}

impl Combiner<'_> {
    /// Whether `op` has reduction loops of its own.
    pub fn has_loops(op: BinaryOp, dtype: DType) -> bool {
        Loops::of(op, dtype.wide()).is_ok()
    }

    /// Combines whole tensors, element by element.
    pub fn apply(self, mut old: Vec<Tensor>, new: Vec<Tensor>) -> Result<Vec<Tensor>> {
        match self {
            Combiner::Assign => Ok(new),
            Combiner::Binary(op) => Ok(vec![crate::elementwise::binary(op, &old[0], &new[0])?]),
            Combiner::General(function) => {
                old.extend(new);
                function(&old)
            }
        }
    }

    /// For each origin in turn, merges the elements of `sources` under `from` into those of `targets` under `to`.
    /// An origin is the offset of both views.
    pub(crate) fn merge(
        self,
        (targets, to): (&mut [Tensor], &View),
        (sources, from): (&[Tensor], &View),
        origins: &dyn Origins,
    ) -> Result<()> {
        let dtype = targets[0].dtype();
        let each = match self {
            Combiner::Assign if targets.len() == 1 => Some(strided::copier(dtype.size())),
            Combiner::Binary(op) if dtype == dtype.wide() => Some(Loops::of(op, dtype)?.merge),
            _ => None,
        };
        if let Some(each) = each {
            if origins.count() == 1 {
                let (mut to, mut from) = (to.clone(), from.clone());
                origins.visit(0..1, &mut |some| {
                    let Some(&origin) = some.first() else { return };
                    (to.offset, from.offset) = origin;
                    let (target, source) = (targets[0].bytes_mut(), sources[0].bytes());
                    strided::in_bands(target, [&to, &from], dtype.size(), &|walk, band, origin| {
                        walk.apply(each, band, source, &[origin]);
                    });
                });
                return Ok(());
            }
            merge_on_threads(&Walk::new(to, from), each, &mut targets[0], sources[0].bytes(), origins);
            return Ok(());
        }
        let (mut to, mut from, dense) = (to.clone(), from.clone(), View::dense(to.dims()));
        let mut all = Vec::new();
        origins.visit(0..origins.count(), &mut |some| all.append(some));
        for origin in all {
            (to.offset, from.offset) = origin;
            let merged = self.apply(read_all(targets, &to), read_all(sources, &from))?;
            targets.iter_mut().zip(&merged).for_each(|(target, part)| target.write(&to, part, &dense));
        }
        Ok(())
    }
}

/// A list of origins, which may be too long to be worth storing.
pub(crate) trait Origins: Sync {
    fn count(&self) -> usize;

    /// Hands over those with these numbers, some at a time. A few may be left out.
    fn visit(&self, numbers: Range<usize>, visit: &mut dyn FnMut(&mut Vec<Origin>));

    /// Whether each is a multiple of `len` in the target.
    fn start_rows_of(&self, _len: usize) -> bool {
        false
    }
}

impl Origins for Vec<Origin> {
    fn count(&self) -> usize {
        self.len()
    }

    fn visit(&self, numbers: Range<usize>, visit: &mut dyn FnMut(&mut Vec<Origin>)) {
        visit(&mut self[numbers].to_vec());
    }
}

/// Where whole rows are merged, each thread takes the origins in its own part of the target. Every element still meets
/// its updates in their order, so here the work may be cut by the number of threads.
fn merge_on_threads(walk: &Walk, each: RunLoop, target: &mut Tensor, source: &[u8], origins: &dyn Origins) {
    const LEAST_ROW: usize = 8;
    let (size, len) = (target.dtype().size(), target.len());
    let is_worth_it = |&row: &usize| row >= LEAST_ROW && origins.count() * row * size > 4 * strided::TASK_BYTES;
    let row = walk.dense_len().filter(is_worth_it).filter(|&row| origins.start_rows_of(row));
    let share = row.map_or(len.max(1), |row| len.div_ceil(parallel::threads()).next_multiple_of(row));
    parallel::for_each(target.bytes_mut().chunks_mut(share * size).enumerate(), |(task, part)| {
        origins.visit(0..origins.count(), &mut |some| {
            if share < len {
                keep_those_within(some, task * share, share);
            }
            walk.apply(each, part, source, some);
        });
    });
}

/// Keeps the origins in `len` elements of the target from `start`, and counts from there. A branch would be mispredicted.
fn keep_those_within(origins: &mut Vec<Origin>, start: usize, len: usize) {
    let mut kept = 0;
    for index in 0..origins.len() {
        origins[kept] = (origins[index].0.wrapping_sub(start), origins[index].1);
        kept += usize::from(origins[kept].0 < len);
    }
    origins.truncate(kept);
}

pub(crate) fn read_all(tensors: &[Tensor], view: &View) -> Vec<Tensor> {
    tensors.iter().map(|tensor| tensor.read(view)).collect()
}

/// The loops of one associative operation on one wide type.
#[derive(Clone, Copy)]
pub(crate) struct Loops {
    /// `target[i] = op(target[i], source[i])`.
    pub merge: RunLoop,
    /// Likewise for each element of the source in turn, at its own index of the target. One beyond that is dropped.
    pub merge_at: fn(&mut [u8], &[u32], &[u8]),
    /// From `[_, rows, inner]` into `[_, 1, inner]`, given `rows` and `inner`. Neither is 0.
    pub fold: fn(&mut [u8], &[u8], usize, usize),
    /// Makes each row of the given length the reduction of all rows so far.
    pub scan: fn(&mut [u8], usize),
}

macro_rules! loops {
    ($type:ty, $op:expr $(, $wrapper:ident)?) => {
        Loops {
            merge: |axis, target, source, origins| {
                $($wrapper!)?(merge::<$type>(axis, target, source, origins, $op))
            },
            merge_at: |target, indices, source| merge_at::<$type>(cast_slice_mut(target), indices, cast_slice(source), $op),
            fold: |out, source, rows, inner| {
                $($wrapper!)?(fold::<$type>(cast_slice_mut(out), cast_slice(source), rows, inner, $op))
            },
            scan: |rows, len| scan::<$type>(cast_slice_mut(rows), len, $op),
        }
    };
}

impl Loops {
    pub(crate) fn of(op: BinaryOp, dtype: DType) -> Result<Loops> {
        use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
        use DType::{C64, C128, F32, F64, Pred, S32, S64, U32, U64};
        Ok(match (op, dtype) {
            (Add, F32) => loops!(f32, |a, b| a + b, vectorized),
            (Add, F64) => loops!(f64, |a, b| a + b),
            (Add, C64) => loops!(Complex32, |a, b| a + b),
            (Add, C128) => loops!(Complex64, |a, b| a + b),
            (Add, S32 | U32) => loops!(u32, u32::wrapping_add),
            (Add, S64 | U64) => loops!(u64, u64::wrapping_add),
            (Multiply, F32) => loops!(f32, |a, b| a * b),
            (Multiply, F64) => loops!(f64, |a, b| a * b),
            (Multiply, S32 | U32) => loops!(u32, u32::wrapping_mul),
            (Multiply, S64 | U64) => loops!(u64, u64::wrapping_mul),
            (Maximum, F32) => Loops { merge_at: extreme_at::<true>, ..loops!(f32, maximum, vectorized) },
            (Maximum, F64) => loops!(f64, maximum),
            (Maximum, S32) => loops!(i32, Ord::max),
            (Maximum, S64) => loops!(i64, Ord::max),
            (Minimum, F32) => Loops { merge_at: extreme_at::<false>, ..loops!(f32, minimum, vectorized) },
            (Minimum, F64) => loops!(f64, minimum),
            (Minimum, S32) => loops!(i32, Ord::min),
            (Minimum, S64) => loops!(i64, Ord::min),
            (And | Minimum | Multiply, Pred) => loops!(u8, |a, b| a & b),
            (Or | Maximum | Add, Pred) => loops!(u8, |a, b| a | b),
            (Xor, Pred) => loops!(u8, |a, b| a ^ b),
            _ => return Err(Error::undefined(op.name(), dtype)),
        })
    }
}

#[inline(always)]
fn merge<T: Pod>(axis: Axis, target: &mut [u8], source: &[u8], origins: &[Origin], op: impl Fn(T, T) -> T) {
    /// The compiler's own loop starts on vectors only where a row has several times as many elements.
    const GROUP: usize = 16;
    if size_of::<T>() == 4 && matches!(axis, Axis { len: 16 | 32 | 48, to_stride: 1, from_stride: 1 }) {
        let (target, source): (&mut [T], &[T]) = (cast_slice_mut(target), cast_slice(source));
        for &(to, from) in origins {
            for first in (0..axis.len).step_by(GROUP) {
                let (target, source) = (&mut target[to + first..][..GROUP], &source[from + first..][..GROUP]);
                let mut merged = [T::zeroed(); GROUP];
                for i in 0..GROUP {
                    merged[i] = op(target[i], source[i]);
                }
                target.copy_from_slice(&merged);
            }
        }
        return;
    }
    axis.zip(target, source, origins, |to: &mut T, from| *to = op(*to, from));
}

#[inline(always)]
fn merge_at<T: Pod>(target: &mut [T], indices: &[u32], source: &[T], op: impl Fn(T, T) -> T) {
    for (&index, &new) in indices.iter().zip(source) {
        if let Some(old) = target.get_mut(index as usize) {
            *old = op(*old, new);
        }
    }
}

/// Without vectors, [`maximum`] and [`minimum`] are slow. Picking both ways round differs only for zeros of either sign.
fn extreme_at<const LARGEST: bool>(target: &mut [u8], indices: &[u32], source: &[u8]) {
    let pick = |a: f32, b: f32| if (LARGEST && a > b) || (!LARGEST && a < b) { a } else { b }.to_bits();
    merge_at(cast_slice_mut(target), indices, cast_slice(source), |old: f32, new| {
        if old.is_nan() || new.is_nan() {
            std::hint::cold_path();
            return if old.is_nan() { old } else { new };
        }
        f32::from_bits(if LARGEST { pick(old, new) & pick(new, old) } else { pick(old, new) | pick(new, old) })
    });
}

#[inline(always)]
fn fold<T: Pod>(out: &mut [T], source: &[T], rows: usize, inner: usize, op: impl Fn(T, T) -> T) {
    const FEW_COLUMNS: usize = 8;
    // The coordinates of points. With their number known, the compiler folds several points at once.
    match (rows, inner, size_of::<T>()) {
        (2, 1, 4) => return fold_short_lines::<T, 2>(out, source, op),
        (3, 1, 4) => return fold_short_lines::<T, 3>(out, source, op),
        (4, 1, 4) => return fold_short_lines::<T, 4>(out, source, op),
        _ => {}
    }
    for (out, matrix) in out.chunks_exact_mut(inner).zip(source.chunks_exact(rows * inner)) {
        match out {
            [total] => *total = fold_line(matrix, &op),
            _ if inner < FEW_COLUMNS => {
                for (column, total) in out.iter_mut().enumerate() {
                    *total = (1..rows).fold(matrix[column], |total, row| op(total, matrix[row * inner + column]));
                }
            }
            _ => fold_rows(out, matrix, &op),
        }
    }
}

#[inline(always)]
fn fold_short_lines<T: Pod, const LEN: usize>(out: &mut [T], source: &[T], op: impl Fn(T, T) -> T) {
    for (total, line) in out.iter_mut().zip(source.as_chunks::<LEN>().0) {
        *total = line[0];
        for &x in &line[1..] {
            *total = op(*total, x);
        }
    }
}

#[inline(always)]
fn fold_rows<T: Pod>(out: &mut [T], rows: &[T], op: &impl Fn(T, T) -> T) {
    let (first, rest) = rows.split_at(out.len());
    out.copy_from_slice(first);
    for row in rest.chunks_exact(out.len()) {
        for (total, &x) in out.iter_mut().zip(row) {
            *total = op(*total, x);
        }
    }
}

/// A line of this many elements or more is folded in as many lanes, so the rounding is the same at any vector width.
pub const LANES: usize = 32;

#[inline(always)]
fn fold_line<T: Pod>(line: &[T], op: &impl Fn(T, T) -> T) -> T {
    let (body, tail) = line.split_at(line.len() / LANES * LANES);
    if body.is_empty() {
        return tail[1..].iter().fold(tail[0], |a, &b| op(a, b));
    }
    let mut lanes = [T::zeroed(); LANES];
    fold_rows(&mut lanes, body, op);
    for half in [16, 8, 4, 2, 1] {
        for i in 0..half {
            lanes[i] = op(lanes[i], lanes[i + half]);
        }
    }
    tail.iter().fold(lanes[0], |a, &b| op(a, b))
}

fn scan<T: Pod>(rows: &mut [T], len: usize, op: impl Fn(T, T) -> T) {
    if let ([first, rest @ ..], 1) = (&mut *rows, len) {
        let mut total = *first;
        for x in rest {
            total = op(total, *x);
            *x = total;
        }
        return;
    }
    for i in len..rows.len() {
        rows[i] = op(rows[i - len], rows[i]);
    }
}
