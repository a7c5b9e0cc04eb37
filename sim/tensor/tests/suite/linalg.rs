//! Factorizations, checked by multiplying their factors back together; and Fourier transforms.

use ndarray::{Array2, s};
use tpusim_tensor::spec::{FftKind, Transpose, TriangularSolve};
use tpusim_tensor::{Complex64, DType, Tensor, fft, linalg};

use crate::support::{Draw, for_seeds};

type Matrix = Array2<Complex64>;

fn matrix(tensor: &Tensor) -> Matrix {
    tensor.convert(DType::C128).to_array().unwrap().into_dimensionality().unwrap()
}

fn adjoint(a: &Matrix) -> Matrix {
    a.t().mapv(|z| z.conj())
}

fn triangle(a: &Matrix, lower: bool, unit_diagonal: bool) -> Matrix {
    Matrix::from_shape_fn(a.dim(), |(i, j)| match i == j {
        true if unit_diagonal => Complex64::ONE,
        false if (i > j) != lower => Complex64::ZERO,
        _ => a[(i, j)],
    })
}

#[track_caller]
fn assert_close(a: &Matrix, b: &Matrix) {
    assert!((a - b).iter().all(|z| z.norm() < 1e-9), "{a} is not {b}");
}

fn draw_sizes(draw: &mut Draw) -> (DType, usize, usize) {
    (draw.pick(&[DType::F64, DType::C128]), draw.size(1..=6), draw.size(1..=6))
}

#[test]
fn lu_and_qr_factors_give_back_the_matrix() {
    for_seeds(40, |draw| {
        let (dtype, rows, columns) = draw_sizes(draw);
        let (a, steps) = (draw.floats(dtype, &[rows, columns]), rows.min(columns));
        let leading = |packed: &Tensor| matrix(packed).slice(s![.., ..steps]).to_owned();
        let upper = |packed: &Tensor| triangle(&matrix(packed).slice(s![..steps, ..]).to_owned(), false, false);
        let [packed, _, order] = linalg::lu(&a).unwrap();
        let order: Vec<usize> = order.to_i64_vec().into_iter().map(|row| row as usize).collect();
        assert_close(
            &triangle(&leading(&packed), true, true).dot(&upper(&packed)),
            &matrix(&a).select(ndarray::Axis(0), &order),
        );
        let [packed, taus] = linalg::qr(&a).unwrap();
        let q = matrix(&linalg::householder_product(&leading(&packed).into(), &taus).unwrap());
        assert_close(&q.dot(&upper(&packed)), &matrix(&a));
        assert_close(&adjoint(&q).dot(&q), &Matrix::eye(steps));
    });
}

#[test]
fn cholesky_and_eigh_read_one_triangle() {
    for_seeds(40, |draw| {
        let ((dtype, n, _), lower) = (draw_sizes(draw), draw.flip());
        let root = matrix(&draw.floats(dtype, &[n, n]));
        let a = root.dot(&adjoint(&root)) + Matrix::eye(n);
        let given = Tensor::from(triangle(&a, lower, false)).convert(dtype);
        let factor = matrix(&linalg::cholesky(&given, lower).unwrap());
        assert_close(&if lower { factor.dot(&adjoint(&factor)) } else { adjoint(&factor).dot(&factor) }, &a);
        let [vectors, values] = linalg::eigh(&given, linalg::EighForm { lower, sorts: true }).unwrap();
        assert!(values.to_f64_vec().is_sorted());
        assert_close(&(matrix(&vectors) * matrix(&values.reshaped(&[1, n]))).dot(&adjoint(&matrix(&vectors))), &a);
    });
}

#[test]
fn triangular_solves_solve_in_every_form() {
    for_seeds(100, |draw| {
        let (dtype, n, m) = draw_sizes(draw);
        let (left_side, lower, unit_diagonal) = (draw.flip(), draw.flip(), draw.flip());
        let form = TriangularSolve { left_side, lower, unit_diagonal, transpose_a: draw.pick(Transpose::ALL) };
        let a = matrix(&draw.floats(dtype, &[n, n])) + Matrix::eye(n) * Complex64::from(3.0);
        let b = draw.floats(dtype, &if left_side { [n, m] } else { [m, n] });
        let x = matrix(&linalg::triangular_solve(&Tensor::from_array(&a).convert(dtype), &b, form).unwrap());
        let a = match (triangle(&a, lower, unit_diagonal), form.transpose_a) {
            (a, Transpose::None) => a,
            (a, Transpose::Transpose) => a.reversed_axes(),
            (a, Transpose::Adjoint) => adjoint(&a),
        };
        assert_close(&if left_side { a.dot(&x) } else { x.dot(&a) }, &matrix(&b));
    });
}

#[test]
fn matrices_of_several_panels_are_factorized_and_solved() {
    let (draw, n) = (&mut Draw::new(0), 131);
    for (dtype, lower, [rows, columns]) in [(DType::F64, true, [70, 200]), (DType::C128, false, [n, 70])] {
        let general = draw.floats(dtype, &[rows, columns]);
        let [packed, _, order] = linalg::lu(&general).unwrap();
        let order = Vec::from_iter(order.to_i64_vec().into_iter().map(|row| row as usize));
        let left = triangle(&matrix(&packed).slice(s![.., ..70]).to_owned(), true, true);
        let right = triangle(&matrix(&packed).slice(s![..70, ..]).to_owned(), false, false);
        assert_close(&left.dot(&right), &matrix(&general).select(ndarray::Axis(0), &order));

        let root = matrix(&draw.floats(dtype, &[n, 3]));
        let a = root.dot(&adjoint(&root)) + Matrix::eye(n);
        let factor = linalg::cholesky(&Tensor::from(triangle(&a, lower, false)).convert(dtype), lower).unwrap();
        let (b, f) = (draw.floats(dtype, &[n, 5]), matrix(&factor));
        assert_close(&if lower { f.dot(&adjoint(&f)) } else { adjoint(&f).dot(&f) }, &a);
        let form = TriangularSolve { left_side: true, lower, unit_diagonal: false, transpose_a: Transpose::None };
        assert_close(&f.dot(&matrix(&linalg::triangular_solve(&factor, &b, form).unwrap())), &matrix(&b));
    }
}

#[test]
fn fourier_transforms_match_the_matrix_form() {
    let dft = |n: usize| {
        Matrix::from_shape_fn((n, n), |(i, j)| Complex64::cis(-std::f64::consts::TAU * (i * j) as f64 / n as f64))
    };
    for_seeds(40, |draw| {
        let (dtype, rows, columns) = draw_sizes(draw);
        let (x, dims) = (draw.floats(dtype, &[rows, columns]), [rows, columns]);
        let (forward, back, kept) = if dtype.is_complex() {
            (FftKind::Fft, FftKind::Ifft, columns)
        } else {
            (FftKind::Rfft, FftKind::Irfft, columns / 2 + 1)
        };
        let spectrum = fft::fft(&x, forward, &dims, DType::C128, &[rows, kept]);
        assert_close(&matrix(&spectrum), &dft(rows).dot(&matrix(&x)).dot(&dft(columns).slice(s![.., ..kept])));
        assert_close(&matrix(&fft::fft(&spectrum, back, &dims, dtype, &dims)), &matrix(&x));
    });
}
