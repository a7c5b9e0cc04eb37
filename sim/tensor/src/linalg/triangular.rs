//! Triangular factors, and solving with them.

use std::ops::Range;

use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};

use super::{Field, Matrix, Stack, by_field, for_each_matrix, stack_like, subtract_all, subtract_scaled, transposed};
use crate::elementwise::kernel::vectorized;
use crate::parallel::{self, heed_stop};
use crate::spec::{Transpose, TriangularSolve};
use crate::{DType, Result, Tensor};

/// So many rows are worked out one by one. What the others add to them is one product.
const PANEL: usize = 64;

fn panels(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(PANEL).map(move |first| first..len.min(first + PANEL))
}

/// From column `left` on, subtracts from the rows `targets` the product of `factors` and the rows `sources`.
fn subtract_rows<T: Field>(
    (elements, columns): (&mut [T], usize),
    [targets, sources]: [Range<usize>; 2],
    left: usize,
    factors: ArrayView2<'_, T>,
) {
    const TASK_COLUMNS: usize = 128;
    if targets.is_empty() || sources.is_empty() {
        return;
    }
    let mut all = ArrayViewMut2::from_shape((elements.len() / columns, columns), elements).expect("it is whole");
    let (mut targets, sources) = all.multi_slice_mut((s![targets, left..], s![sources, left..]));
    let tasks =
        targets.axis_chunks_iter_mut(Axis(1), TASK_COLUMNS).zip(sources.axis_chunks_iter(Axis(1), TASK_COLUMNS));
    parallel::for_each(tasks, |(mut targets, sources)| {
        general_mat_mul(-T::one(), &factors, &sources, T::one(), &mut targets);
    });
}

fn view_of<T>(elements: &[T], rows: usize, columns: usize) -> ArrayView2<'_, T> {
    ArrayView2::from_shape((rows, columns), elements).expect("it is whole")
}

/// Reads one triangle and leaves zeros in the other. A matrix that is not positive definite gives NaNs.
pub fn cholesky(a: &Tensor, lower: bool) -> Result<Tensor> {
    fn each<T: Field>(a: &Tensor, lower: bool) -> Result<Tensor> {
        let (size, upright) = (Stack::of(a)?.rows, |x: &Tensor| if lower { transposed(x) } else { x.clone() });
        let mut wide = upright(a).convert(T::DTYPE);
        let matrices = wide.as_mut_slice::<T>().chunks_mut((size * size).max(1));
        for_each_matrix(size, matrices, |matrix| make_upper_factor(matrix, size));
        Ok(upright(&wide.convert(a.dtype())))
    }
    by_field!(a, each(a, lower))
}

fn make_upper_factor<T: Field>(a: &mut [T], size: usize) {
    /// Only one thread works out rows one by one, so a panel is cut once more.
    const STRIP: usize = 16;
    let take_in = |a: &mut [T], targets: Range<usize>, sources: Range<usize>| {
        let above = view_of(a, size, size).slice(s![sources.clone(), targets.clone()]).mapv(T::conj);
        subtract_rows((a, size), [targets.clone(), sources], targets.start, above.t());
    };
    for i in 0..size {
        heed_stop();
        let (panel, strip) = (i - i % PANEL, i - i % STRIP);
        if i > 0 && i == panel {
            take_in(a, i..size.min(i + PANEL), 0..i);
        } else if i > 0 && i == strip {
            take_in(a, i..size.min(i + STRIP), panel..i);
        }
        let (done, rest) = a.split_at_mut(i * size);
        let (below, row) = rest[..size].split_at_mut(i);
        below.fill(T::zero());
        subtract_all(row, done.chunks(size).skip(strip).map(|earlier| (earlier[i].conj(), &earlier[i..])));
        let Some(root) = Some(row[0].re()).filter(|&pivot| pivot > 0.0).map(f64::sqrt) else {
            return a.fill(T::real(f64::NAN));
        };
        vectorized!(row.iter_mut().for_each(|element| *element = *element / T::real(root)));
        row[0] = T::real(root);
    }
}

/// The `x` of `op(a) · x = b`, or of `x · op(a) = b`.
pub fn triangular_solve(a: &Tensor, b: &Tensor, form: TriangularSolve) -> Result<Tensor> {
    fn each<T: Field>(a: &Tensor, b: &Tensor, form: TriangularSolve) -> Result<Tensor> {
        // A solve from the right is one from the left with everything transposed.
        let flip = (form.transpose_a != Transpose::None) == form.left_side;
        let (size, wide) = (Stack::of(a)?.rows, a.convert(T::DTYPE));
        let b = if form.left_side { b.clone() } else { transposed(b) };
        let columns = Stack::of(&b)?.columns;
        // Conjugating both sides of the equation spares the larger matrix.
        let conjugate = |x: &mut [T]| {
            if form.transpose_a == Transpose::Adjoint {
                x.iter_mut().for_each(|element| *element = element.conj());
            }
        };
        let mut x = b.convert(T::DTYPE);
        let systems =
            wide.as_slice().chunks((size * size).max(1)).zip(x.as_mut_slice().chunks_mut((size * columns).max(1)));
        for_each_matrix(size, systems, |(a, x)| {
            let a = if flip { view_of(a, size, size).reversed_axes() } else { view_of(a, size, size) };
            conjugate(x);
            substitute(a, x, form.lower != flip, form.unit_diagonal);
            conjugate(x);
        });
        let x = x.convert(b.dtype());
        Ok(if form.left_side { x } else { transposed(&x) })
    }
    by_field!(a, each(a, b, form))
}

fn substitute<T: Field>(a: ArrayView2<'_, T>, x: &mut [T], lower: bool, unit_diagonal: bool) {
    let (size, columns) = (a.nrows(), x.len() / a.nrows());
    for step in 0..size {
        heed_stop();
        let i = if lower { step } else { size - 1 - step };
        let (in_panel, ahead) = (step % PANEL, PANEL.min(size - step));
        if step > 0 && in_panel == 0 {
            let [targets, sources] = if lower { [i..i + ahead, 0..i] } else { [i + 1 - ahead..i + 1, i + 1..size] };
            subtract_rows((x, columns), [targets.clone(), sources.clone()], 0, a.slice(s![targets, sources]));
        }
        let (above, rest) = x.split_at_mut(i * columns);
        let (row, below) = rest.split_at_mut(columns);
        let (first, solved) = if lower { (i - in_panel, &above[(i - in_panel) * columns..]) } else { (i + 1, &*below) };
        subtract_all(row, (0..in_panel).map(|k| (a[(i, first + k)], &solved[k * columns..][..columns])));
        if !unit_diagonal {
            row.iter_mut().for_each(|element| *element = *element / a[(i, i)]);
        }
    }
}

/// With partial pivoting: both factors in one matrix, the row that each step swapped in, and the rows' final order.
pub fn lu(a: &Tensor) -> Result<[Tensor; 3]> {
    fn each<T: Field>(a: &Tensor) -> Result<[Tensor; 3]> {
        let stack = Stack::of(a)?;
        let (mut matrices, steps) = (stack.matrices::<T>(a), stack.rows.min(stack.columns));
        let mut pivots = Tensor::zeros(DType::S32, &stack.vectors(steps));
        let mut orders = crate::movement::iota(DType::S32, &stack.vectors(stack.rows), stack.batch.len());
        let lists =
            pivots.as_mut_slice().chunks_mut(steps.max(1)).zip(orders.as_mut_slice().chunks_mut(stack.rows.max(1)));
        for_each_matrix(steps, matrices.iter_mut().zip(lists), |(matrix, (pivots, order))| {
            factorize(matrix, pivots, order)
        });
        Ok([stack_like(a, matrices), pivots, orders])
    }
    by_field!(a, each(a))
}

fn factorize<T: Field>(a: &mut Matrix<T>, pivots: &mut [i32], order: &mut [i32]) {
    for panel in panels(pivots.len()) {
        for step in panel.clone() {
            heed_stop();
            let pivot = eliminate(a, step, panel.end);
            pivots[step] = pivot as i32;
            order.swap(step, pivot);
        }
        if panel.end < a.columns {
            catch_up_beside(a, panel);
        }
    }
}

/// Clears column `k` below the diagonal, and says which row it swapped in first. Columns from `end` on are only swapped.
fn eliminate<T: Field>(a: &mut Matrix<T>, k: usize, end: usize) -> usize {
    let pivot = (k..a.rows).fold(k, |best, i| if a[(i, k)].l1_norm() > a[(best, k)].l1_norm() { i } else { best });
    if pivot != k {
        let (first, second) = a.rows_mut(k, pivot);
        first.swap_with_slice(second);
    }
    if !a[(k, k)].is_zero() {
        for i in k + 1..a.rows {
            let (target, source) = a.rows_mut(i, k);
            let factor = target[k] / source[k];
            target[k] = factor;
            subtract_scaled(&mut target[k + 1..end], factor, &source[k + 1..end]);
        }
    }
    pivot
}

/// Applies the eliminations of a panel's columns to all columns right of it.
fn catch_up_beside<T: Field>(a: &mut Matrix<T>, panel: Range<usize>) {
    for i in panel.clone() {
        let (above, rest) = a.elements.split_at_mut(i * a.columns);
        let (factors, row) = rest[..a.columns].split_at_mut(panel.end);
        let sources = above.chunks(a.columns).skip(panel.start).map(|source| &source[panel.end..]);
        subtract_all(row, factors[panel.start..].iter().copied().zip(sources));
    }
    let below = view_of(&a.elements, a.rows, a.columns).slice(s![panel.end.., panel.clone()]).to_owned();
    subtract_rows((&mut a.elements, a.columns), [panel.end..a.rows, panel.clone()], panel.end, below.view());
}
