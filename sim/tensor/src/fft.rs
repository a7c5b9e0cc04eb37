//! Fourier transforms over the last axes, computed in `c128`.

use std::ops::Range;

use bytemuck::Pod;
use num_complex::Complex64;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftPlanner};

use crate::movement::transpose;
use crate::spec::FftKind;
use crate::{DType, Dims, Tensor, parallel};

const TASK_ELEMENTS: usize = 8 << 10;

/// The inverse transforms divide by the number of points. The real ones keep half of the last axis.
pub fn fft(x: &Tensor, kind: FftKind, lengths: &[usize], dtype: DType, dims: &[usize]) -> Tensor {
    if x.is_empty() || dims.contains(&0) {
        return Tensor::zeros(dtype, dims);
    }
    let (first, rank) = (x.rank() - lengths.len(), x.rank());
    let spectrum = || x.convert(DType::C128);
    let values = match kind {
        FftKind::Fft => along(spectrum(), first..rank, FftDirection::Forward),
        FftKind::Ifft => along(spectrum(), first..rank, FftDirection::Inverse),
        FftKind::Rfft => along(from_real(x.convert(DType::F64), dims), first..rank - 1, FftDirection::Forward),
        FftKind::Irfft => to_real(along(spectrum(), first..rank - 1, FftDirection::Inverse), dims),
    };
    values.convert(dtype)
}

fn along(mut values: Tensor, axes: Range<usize>, direction: FftDirection) -> Tensor {
    let (mut planner, rank) = (FftPlanner::new(), values.rank());
    for axis in axes {
        let (len, mut swap) = (values.dims()[axis], Dims::from_iter(0..rank));
        swap.swap(axis, rank - 1);
        let mut lines = transpose(&values, &swap);
        // Where nothing had to move, the lines can now be changed in place.
        drop(values);
        let plan = planner.plan_fft(len, direction);
        parallel::for_each(
            lines.as_mut_slice::<Complex64>().chunks_mut(TASK_ELEMENTS.next_multiple_of(len)),
            |lines| {
                plan.process(lines);
                if direction == FftDirection::Inverse {
                    let share = 1.0 / len as f64;
                    lines.iter_mut().for_each(|z| *z *= share);
                }
            },
        );
        values = transpose(&lines, &swap);
    }
    values
}

fn from_real(signal: Tensor, dims: &[usize]) -> Tensor {
    let plan = RealFftPlanner::new().plan_fft_forward(signal.dims()[dims.len() - 1]);
    map_lines(signal, Tensor::blank(DType::C128, dims), plan.get_scratch_len(), |line, half, scratch| {
        plan.process_with_scratch(line, half, scratch).expect("the lengths are the plan's");
    })
}

fn to_real(spectrum: Tensor, dims: &[usize]) -> Tensor {
    let len = dims[dims.len() - 1];
    let (plan, share) = (RealFftPlanner::new().plan_fft_inverse(len), 1.0 / len as f64);
    map_lines(
        spectrum,
        Tensor::blank(DType::F64, dims),
        plan.get_scratch_len(),
        |half: &mut [Complex64], line, scratch| {
            // No real signal has these parts.
            half[0].im = 0.0;
            if len.is_multiple_of(2) {
                half[len / 2].im = 0.0;
            }
            plan.process_with_scratch(half, line, scratch).expect("the lengths are the plan's");
            line.iter_mut().for_each(|x| *x *= share);
        },
    )
}

/// `transform` fills a line of `out` along the last axis. It may spoil the line of `x`, and some scratch space.
fn map_lines<A: Pod + Send, B: Pod + Send>(
    mut x: Tensor,
    mut out: Tensor,
    scratch_len: usize,
    transform: impl Fn(&mut [A], &mut [B], &mut [Complex64]) + Sync,
) -> Tensor {
    let [from, to] = [&x, &out].map(|it| it.dims()[it.rank() - 1]);
    let lines = TASK_ELEMENTS.div_ceil(from);
    let tasks = x.as_mut_slice().chunks_mut(lines * from).zip(out.as_mut_slice().chunks_mut(lines * to));
    parallel::for_each(tasks, |(x, out)| {
        let mut scratch = vec![Complex64::ZERO; scratch_len];
        x.chunks_mut(from).zip(out.chunks_mut(to)).for_each(|(x, out)| transform(x, out, &mut scratch));
    });
    out
}
