//! The shape rules of batch normalization, triangular systems and Fourier transforms.

use tpusim_tensor::spec::FftKind;

use super::RuleInputs;
use super::checks::{Types, complex_type, has_dims, same_dims, size_of_axis};
use crate::{ArrayShape, Result, Shape, bail};

impl RuleInputs<'_> {
    pub(super) fn batch_norm_training(&self, feature_index: usize) -> Result<Shape> {
        let [x, scale, offset] = self.arrays()?;
        per_feature(x, feature_index, &[scale, offset])?;
        Ok(self.with_two_statistics(x, scale))
    }

    pub(super) fn batch_norm_inference(&self, feature_index: usize) -> Result<Shape> {
        let [x, scale, offset, mean, variance] = self.arrays()?;
        per_feature(x, feature_index, &[scale, offset, mean, variance])?;
        Ok(self.result(x.dtype, &x.dims))
    }

    pub(super) fn batch_norm_grad(&self, feature_index: usize) -> Result<Shape> {
        let [x, scale, mean, variance, gradient] = self.arrays()?;
        per_feature(x, feature_index, &[scale, mean, variance])?;
        self.same_type(x, gradient)?;
        same_dims(&[x, gradient])?;
        Ok(self.with_two_statistics(x, scale))
    }

    fn with_two_statistics(&self, x: &ArrayShape, scale: &ArrayShape) -> Shape {
        let statistic = |index| self.result_part(index, scale.dtype, &scale.dims);
        Shape::Tuple(vec![self.result(x.dtype, &x.dims), statistic(1), statistic(2)])
    }

    pub(super) fn cholesky(&self) -> Result<Shape> {
        let [a] = self.arrays()?;
        Matrices::square(a)?;
        Ok(Shape::array(a.dtype, &a.dims))
    }

    pub(super) fn triangular_solve(&self, left_side: bool) -> Result<Shape> {
        let [a, b] = self.arrays()?;
        let (system, values) = (Matrices::square(a)?, Matrices::of(b)?);
        let shared = if left_side { values.rows } else { values.columns };
        if a.dtype != b.dtype || system.batch != values.batch || system.rows != shared {
            bail!("{a} can't stand to the {} of {b}", if left_side { "left" } else { "right" });
        }
        Ok(Shape::array(b.dtype, &b.dims))
    }

    pub(super) fn fft(&self, kind: FftKind, lengths: &[usize]) -> Result<Shape> {
        let [x] = self.arrays()?;
        let (Some(batch_rank), Some(&last), 1..=3) =
            (x.rank().checked_sub(lengths.len()), lengths.last(), lengths.len())
        else {
            bail!("fft_length {lengths:?} must give the last one to three dimensions of {x}");
        };
        let signal = [&x.dims[..batch_rank], lengths].concat();
        let mut half_spectrum = signal.clone();
        half_spectrum[x.rank() - 1] = if last == 0 { 0 } else { last / 2 + 1 };
        if kind != FftKind::Rfft {
            Types::Complex.check(x)?;
        }
        let (takes, gives, dtype) = match kind {
            FftKind::Fft | FftKind::Ifft => (&signal, &signal, x.dtype),
            FftKind::Rfft => (&signal, &half_spectrum, complex_type(x)?),
            FftKind::Irfft => (&half_spectrum, &signal, x.dtype.real()),
        };
        has_dims("for this fft_length, the operand", x, takes)?;
        Ok(Shape::array(dtype, gives))
    }
}

fn per_feature(x: &ArrayShape, feature_index: usize, vectors: &[&ArrayShape]) -> Result<()> {
    Types::Float.check(x)?;
    let features = size_of_axis(x, feature_index)?;
    for vector in vectors {
        Types::Float.check(vector)?;
        has_dims("a value for each feature", vector, &[features])?;
    }
    Ok(())
}

/// An array seen as a batch of matrices.
pub(super) struct Matrices<'a> {
    pub(super) batch: &'a [usize],
    pub(super) rows: usize,
    pub(super) columns: usize,
}

impl Matrices<'_> {
    pub(super) fn of(array: &ArrayShape) -> Result<Matrices<'_>> {
        Types::Inexact.check(array)?;
        match array.dims.as_slice() {
            [batch @ .., rows, columns] => Ok(Matrices { batch, rows: *rows, columns: *columns }),
            _ => bail!("{array} is not a matrix or a batch of them"),
        }
    }

    pub(super) fn square(array: &ArrayShape) -> Result<Matrices<'_>> {
        let matrices = Matrices::of(array)?;
        if matrices.rows != matrices.columns {
            bail!("the matrices in {array} are not square");
        }
        Ok(matrices)
    }
}
