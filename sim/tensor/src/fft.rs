//! Fourier transforms over the last axes, computed in `c128`.

use num_complex::Complex64;
use rustfft::{FftDirection, FftPlannerScalar};

use crate::movement::{slice_axis, transpose};
use crate::spec::FftKind;
use crate::{DType, Dims, Tensor, parallel};

const TASK_ELEMENTS: usize = 8 << 10;

/// The inverse transforms divide by the number of points. The real ones keep half of the last axis.
pub fn fft(x: &Tensor, kind: FftKind, lengths: &[usize], dtype: DType, dims: &[usize]) -> Tensor {
    if x.is_empty() || dims.contains(&0) {
        return Tensor::zeros(dtype, dims);
    }
    let inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
    let (mut values, mut planner) = (x.convert(DType::C128), FftPlannerScalar::new());
    let mut axes = Vec::from_iter((x.rank() - lengths.len()..).zip(lengths));
    // The last axis is halved first, and made whole last, so the others transform only half as many lines.
    if kind == FftKind::Rfft {
        axes.reverse();
    }
    for (axis, &len) in axes {
        let mut swap: Dims = (0..x.rank()).collect();
        swap.swap(axis, x.rank() - 1);
        let mut lines = transpose(&values, &swap);
        // Where nothing had to move, the lines can now be changed in place.
        drop(values);
        if kind == FftKind::Irfft && axis + 1 == x.rank() {
            lines = whole_spectrum(&lines, dims);
        }
        let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let (plan, task_len) = (planner.plan_fft(len, direction), TASK_ELEMENTS.next_multiple_of(len));
        parallel::for_each(lines.as_mut_slice::<Complex64>().chunks_mut(task_len), |lines| {
            plan.process(lines);
            if inverse {
                lines.iter_mut().for_each(|z| *z /= len as f64);
            }
        });
        values = transpose(&lines, &swap);
        if kind == FftKind::Rfft && axis + 1 == x.rank() {
            values = slice_axis(&values, axis, 0, dims[axis]);
        }
    }
    values.convert(dtype)
}

/// A real signal's upper frequencies are the conjugates of its lower ones.
fn whole_spectrum(half: &Tensor, dims: &[usize]) -> Tensor {
    let (given, len) = (half.dims()[half.rank() - 1], dims[dims.len() - 1]);
    let mut out = Tensor::blank(DType::C128, dims);
    for (whole, half) in out.as_mut_slice().chunks_mut(len).zip(half.as_slice::<Complex64>().chunks(given)) {
        whole.iter_mut().enumerate().for_each(|(k, z)| *z = if k < given { half[k] } else { half[len - k].conj() });
    }
    out
}
