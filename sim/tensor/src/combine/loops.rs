//! The inner loops of reductions, scans and scatters, for each operation that has its own.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::{Complex32, Complex64};

use crate::elementwise::kernel::vectorized;
use crate::elementwise::math::{maximum, minimum};
use crate::spec::BinaryOp;
use crate::strided::{Axis, Origin, RunLoop};
use crate::{DType, Error, Result};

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
