//! Triangular factors, and solving with them.

use super::{Field, Matrix, Stack, by_field, stack_like, subtract_all, subtract_scaled};
use crate::parallel::heed_stop;
use crate::spec::{Transpose, TriangularSolve};
use crate::{DType, Result, Tensor};

/// Reads one triangle and leaves zeros in the other. A matrix that is not positive definite gives NaNs.
pub fn cholesky(a: &Tensor, lower: bool) -> Result<Tensor> {
    fn each<T: Field>(a: &Tensor, lower: bool) -> Result<Tensor> {
        let factor = |a: Matrix<T>| if lower { upper_factor(a.transposed()).transposed() } else { upper_factor(a) };
        Ok(stack_like(a, Stack::of(a)?.matrices(a).into_iter().map(factor)))
    }
    by_field!(a, each(a, lower))
}

fn upper_factor<T: Field>(mut a: Matrix<T>) -> Matrix<T> {
    let size = a.rows;
    for i in 0..size {
        heed_stop();
        let (done, rest) = a.elements.split_at_mut(i * size);
        let (below, row) = rest[..size].split_at_mut(i);
        below.fill(T::zero());
        subtract_all(row, done.chunks(size).map(|earlier| (earlier[i].conj(), &earlier[i..])));
        let Some(root) = Some(row[0].re()).filter(|&pivot| pivot > 0.0).map(f64::sqrt) else {
            return Matrix::from_fn(size, size, |_, _| T::real(f64::NAN));
        };
        row.iter_mut().for_each(|element| *element = *element / T::real(root));
        row[0] = T::real(root);
    }
    a
}

/// The `x` of `op(a) · x = b`, or of `x · op(a) = b`.
pub fn triangular_solve(a: &Tensor, b: &Tensor, form: TriangularSolve) -> Result<Tensor> {
    fn each<T: Field>(a: &Tensor, b: &Tensor, form: TriangularSolve) -> Result<Tensor> {
        // A solve from the right is one from the left with everything transposed.
        let flip = (form.transpose_a != Transpose::None) == form.left_side;
        let solve = |(a, b): (Matrix<T>, Matrix<T>)| {
            let a = if form.transpose_a == Transpose::Adjoint { a.conjugated() } else { a };
            let a = if flip { a.transposed() } else { a };
            let from_left = |b| substitute(&a, b, form.lower != flip, form.unit_diagonal);
            if form.left_side { from_left(b) } else { from_left(b.transposed()).transposed() }
        };
        Ok(stack_like(b, Stack::of(a)?.matrices(a).into_iter().zip(Stack::of(b)?.matrices(b)).map(solve)))
    }
    by_field!(a, each(a, b, form))
}

fn substitute<T: Field>(a: &Matrix<T>, mut x: Matrix<T>, lower: bool, unit_diagonal: bool) -> Matrix<T> {
    for step in 0..a.rows {
        heed_stop();
        let i = if lower { step } else { a.rows - 1 - step };
        let (above, rest) = x.elements.split_at_mut(i * x.columns);
        let (row, below) = rest.split_at_mut(x.columns);
        let (factors, solved) = if lower { (&a.row(i)[..i], above) } else { (&a.row(i)[i + 1..], below) };
        subtract_all(row, factors.iter().copied().zip(solved.chunks(x.columns)));
        if !unit_diagonal {
            x.row_mut(i).iter_mut().for_each(|element| *element = *element / a[(i, i)]);
        }
    }
    x
}

/// With partial pivoting: both factors in one matrix, the row that each step swapped in, and the rows' final order.
pub fn lu(a: &Tensor) -> Result<[Tensor; 3]> {
    fn each<T: Field>(a: &Tensor) -> Result<[Tensor; 3]> {
        let stack = Stack::of(a)?;
        let (mut matrices, steps) = (stack.matrices::<T>(a), stack.rows.min(stack.columns));
        let mut pivots = Tensor::zeros(DType::S32, &stack.vectors(steps));
        let mut orders = crate::movement::iota(DType::S32, &stack.vectors(stack.rows), stack.batch.len());
        for (index, matrix) in matrices.iter_mut().enumerate() {
            for step in 0..steps {
                heed_stop();
                let pivot = eliminate(matrix, step);
                pivots.as_mut_slice()[index * steps + step] = pivot as i32;
                orders.as_mut_slice::<i32>()[index * stack.rows..].swap(step, pivot);
            }
        }
        Ok([stack_like(a, matrices), pivots, orders])
    }
    by_field!(a, each(a))
}

/// Clears column `k` below the diagonal, and says which row it swapped in first.
fn eliminate<T: Field>(a: &mut Matrix<T>, k: usize) -> usize {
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
            subtract_scaled(&mut target[k + 1..], factor, &source[k + 1..]);
        }
    }
    pivot
}
