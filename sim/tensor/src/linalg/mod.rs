//! Factorizations and solves of the matrices in a tensor's last two axes, computed in `f64` or `c128`.

mod eigh;
mod qr;
mod triangular;

use std::ops::{Index, IndexMut};

pub use eigh::{EighForm, eigh};
use ndarray::LinalgScalar;
use num_complex::{Complex64, ComplexFloat};
pub use qr::{householder_product, qr};
pub use triangular::{cholesky, lu, triangular_solve};

use crate::elementwise::kernel::vectorized;
use crate::movement::transpose;
use crate::{Dims, Element, Error, Result, Tensor, parallel};

trait Field: ComplexFloat<Real = f64> + Element + LinalgScalar + From<f64> {
    fn real(x: f64) -> Self {
        x.into()
    }
}
impl Field for f64 {}
impl Field for Complex64 {}

/// Calls the real or the complex instance of a function, as a tensor's type demands.
macro_rules! by_field {
    ($tensor:expr, $function:ident($($argument:expr),*)) => {
        match $tensor.dtype() {
            dtype if dtype.is_float() => $function::<f64>($($argument),*),
            dtype if dtype.is_complex() => $function::<num_complex::Complex64>($($argument),*),
            dtype => Err(crate::Error::new(format!("matrices of {dtype} can't be factorized: convert them to floats"))),
        }
    };
}
use by_field;

#[derive(Clone)]
struct Matrix<T> {
    rows: usize,
    columns: usize,
    elements: Vec<T>,
}

impl<T: Field> Matrix<T> {
    fn from_fn(rows: usize, columns: usize, element: impl Fn(usize, usize) -> T) -> Matrix<T> {
        let mut elements = Vec::with_capacity(rows * columns);
        (0..rows).for_each(|row| elements.extend((0..columns).map(|column| element(row, column))));
        Matrix { rows, columns, elements }
    }

    fn identity(rows: usize, columns: usize) -> Matrix<T> {
        Matrix::from_fn(rows, columns, |i, j| if i == j { T::one() } else { T::zero() })
    }

    fn transposed(&self) -> Matrix<T> {
        let turned = transposed(&Tensor::from_slice(&[self.rows, self.columns], &self.elements));
        Matrix { rows: self.columns, columns: self.rows, elements: turned.as_slice().to_vec() }
    }

    fn row(&self, row: usize) -> &[T] {
        &self.elements[row * self.columns..][..self.columns]
    }

    fn row_mut(&mut self, row: usize) -> &mut [T] {
        &mut self.elements[row * self.columns..][..self.columns]
    }

    /// Two different rows.
    fn rows_mut(&mut self, a: usize, b: usize) -> (&mut [T], &mut [T]) {
        let (low, high) = self.elements.split_at_mut(a.max(b) * self.columns);
        let (low, high) = (&mut low[a.min(b) * self.columns..][..self.columns], &mut high[..self.columns]);
        if a < b { (low, high) } else { (high, low) }
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.elements[row * self.columns + column]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<T> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.elements[row * self.columns + column]
    }
}

/// Wide vectors take longer to choose than they save on a shorter one.
const SHORT_ROW: usize = 16;

/// `target -= factor · source`.
#[inline(always)]
fn subtract_scaled<T: Field>(target: &mut [T], factor: T, source: &[T]) {
    #[inline(always)]
    fn subtract<T: Field>(target: &mut [T], factor: T, source: &[T]) {
        for (x, &y) in target.iter_mut().zip(source) {
            *x = *x - factor * y;
        }
    }
    if target.len() < SHORT_ROW {
        subtract(target, factor, source)
    } else {
        vectorized!(subtract(target, factor, source))
    }
}

/// As [`subtract_scaled`] for each term in turn, with fewer passes over `target`.
fn subtract_all<'a, T: Field + 'a>(target: &mut [T], terms: impl Iterator<Item = (T, &'a [T])>) {
    if target.len() < SHORT_ROW {
        return terms.for_each(|(factor, source)| subtract_scaled(target, factor, source));
    }
    let terms = Vec::from_iter(terms);
    let (groups, rest) = terms.as_chunks::<4>();
    vectorized!(for &[(p, a), (q, b), (r, c), (s, d)] in groups {
        for ((((x, &a), &b), &c), &d) in target.iter_mut().zip(a).zip(b).zip(c).zip(d) {
            *x = *x - p * a - q * b - r * c - s * d;
        }
    });
    rest.iter().for_each(|&(factor, source)| subtract_scaled(target, factor, source));
}

/// The sum of `a · conj(b)`.
fn inner_product<T: Field>(a: &[T], b: &[T]) -> T {
    /// Several sums at once hide the time that each addition takes.
    const SUMS: usize = 16;
    let len = a.len().min(b.len());
    let ((a_groups, a_rest), (b_groups, b_rest)) = (a[..len].as_chunks::<SUMS>(), b[..len].as_chunks::<SUMS>());
    let rest = a_rest.iter().zip(b_rest).fold(T::zero(), |total, (&a, &b)| total + a * b.conj());
    if a_groups.is_empty() {
        return rest;
    }
    vectorized!({
        let mut sums = [T::zero(); SUMS];
        for (a, b) in a_groups.iter().zip(b_groups) {
            for i in 0..SUMS {
                sums[i] = sums[i] + a[i] * b[i].conj();
            }
        }
        let quarters = [0, 1, 2, 3].map(|i| (sums[i] + sums[i + 4]) + (sums[i + 8] + sums[i + 12]));
        (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]) + rest
    })
}

/// The dimensions of a stack of matrices.
struct Stack<'a> {
    batch: &'a [usize],
    rows: usize,
    columns: usize,
}

impl Stack<'_> {
    fn of(x: &Tensor) -> Result<Stack<'_>> {
        match *x.dims() {
            [ref batch @ .., rows, columns] => Ok(Stack { batch, rows, columns }),
            _ => Err(Error::new(format!("{}{:?} is no matrix", x.dtype(), x.dims()))),
        }
    }

    /// The dimensions of one vector for each matrix.
    fn vectors(&self, len: usize) -> Dims {
        self.batch.iter().copied().chain([len]).collect()
    }

    /// The matrices of `x`; none if they have no elements.
    fn matrices<T: Field>(&self, x: &Tensor) -> Vec<Matrix<T>> {
        let matrix = |elements: &[T]| Matrix { rows: self.rows, columns: self.columns, elements: elements.to_vec() };
        x.convert(T::DTYPE).as_slice().chunks((self.rows * self.columns).max(1)).map(matrix).collect()
    }
}

/// Does `work` on the parts of each matrix of `size` rows. Small matrices are shared out; a large one shares out its own work.
fn for_each_matrix<P: Send>(size: usize, parts: impl Iterator<Item = P>, work: impl Fn(P) + Sync) {
    const LARGE: usize = 128;
    const TASK_ELEMENTS: usize = 4096;
    if size >= LARGE {
        return parts.for_each(work);
    }
    let (mut parts, per_task) = (parts.peekable(), TASK_ELEMENTS.div_ceil((size * size).max(1)));
    let tasks = std::iter::from_fn(|| parts.peek().is_some().then(|| Vec::from_iter(parts.by_ref().take(per_task))));
    parallel::for_each(Vec::from_iter(tasks).into_iter(), |task| task.into_iter().for_each(&work));
}

/// The matrices as a tensor with the type and dimensions of `model`.
fn stack_like<T: Field>(model: &Tensor, matrices: impl IntoIterator<Item = Matrix<T>>) -> Tensor {
    let mut stack = Tensor::blank(T::DTYPE, model.dims());
    let mut rest = stack.as_mut_slice::<T>();
    for matrix in matrices {
        rest.split_off_mut(..matrix.elements.len()).expect("the model has room").copy_from_slice(&matrix.elements);
    }
    stack.convert(model.dtype())
}

/// Of each matrix of a stack.
fn transposed(x: &Tensor) -> Tensor {
    let mut axes = Dims::from_iter(0..x.rank());
    axes.swap(x.rank() - 2, x.rank() - 1);
    transpose(x, &axes)
}
