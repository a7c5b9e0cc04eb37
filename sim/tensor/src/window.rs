//! Sliding windows: pooling, its gradient and running totals. Each works through the window one position, or tap, at
//! a time, for all outputs at once. Padding and the holes of a dilated input take no part.

use std::slice::from_ref;
use std::sync::OnceLock;

use crate::combine::{Combiner, Loops, Mapped, read_all};
use crate::elementwise::{self, Op};
use crate::movement::{fill, iota, reverse, slice_axis};
use crate::parallel::{self, heed_stop};
use crate::spec::{BinaryOp, Comparison, FloatOrder, WindowDim};
use crate::{DType, Dims, Result, Tensor, View, strided};

/// Evenly spaced indices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Steps {
    pub start: usize,
    pub step: usize,
    pub count: usize,
}

impl WindowDim {
    /// How many windows fit along an input of `len` elements.
    pub(crate) fn outputs(&self, len: usize) -> usize {
        let spread = |len: usize, by: usize| if len == 0 { 0 } else { (len as i128 - 1) * by as i128 + 1 };
        let padded = spread(len, self.base_dilation) + i128::from(self.pad_low) + i128::from(self.pad_high);
        let slack = padded - spread(self.size, self.window_dilation);
        if slack < 0 { 0 } else { usize::try_from(slack / self.stride as i128 + 1).unwrap_or(usize::MAX) }
    }

    /// Where a tap of an output's window falls in the dilated input.
    pub(crate) fn position(&self, output: usize, tap: usize) -> i128 {
        output as i128 * self.stride as i128 + tap as i128 * self.window_dilation as i128 - i128::from(self.pad_low)
    }

    /// The taps that fall within the input's extent for some output in `first..=last`.
    pub(crate) fn taps_in_reach(&self, len: usize, first: usize, last: usize) -> std::ops::Range<usize> {
        let first_at = |distance: i128| ceil_div(distance, self.window_dilation as i128).clamp(0, self.size as i128);
        let end = (len as i128 - 1) * self.base_dilation as i128 + 1;
        first_at(-self.position(last, 0)) as usize..first_at(end - self.position(first, 0)) as usize
    }

    /// After how many outputs the pattern of holes under a window repeats.
    pub(crate) fn period(&self) -> usize {
        self.base_dilation / gcd(self.stride, self.base_dilation)
    }

    /// The outputs whose `tap` falls on an input element, and those elements.
    fn hits(&self, len: usize, outputs: usize, tap: usize) -> Option<(Steps, Steps)> {
        let (base, step) = (self.base_dilation as i128, self.period());
        let first_at = |at: i128| ceil_div(at - self.position(0, tap), self.stride as i128).clamp(0, outputs as i128);
        let (low, end) = (first_at(0) as usize, first_at((len as i128 - 1) * base + 1) as usize);
        let start = (low..end).take(step).find(|&output| self.position(output, tap) % base == 0)?;
        let count = (end - start).div_ceil(step);
        let input_step = self.stride / gcd(self.stride, self.base_dilation);
        Some((
            Steps { start, step, count },
            Steps { start: (self.position(start, tap) / base) as usize, step: input_step, count },
        ))
    }
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn ceil_div(a: i128, b: i128) -> i128 {
    (a + b - 1).div_euclid(b)
}

/// Every way to pick one item from each list, in row-major order.
pub(crate) fn combinations<T>(lists: &[Vec<T>]) -> impl Iterator<Item = Vec<&T>> {
    let count = lists.iter().fold(1usize, |count, list| count.saturating_mul(list.len()));
    (0..count).map(move |mut rest| {
        let mut picked = Vec::with_capacity(lists.len());
        for list in lists.iter().rev() {
            picked.push(&list[rest % list.len()]);
            rest /= list.len();
        }
        picked.reverse();
        picked
    })
}

/// Calls `visit` for each tap with the outputs that it serves and the input elements that it gives them.
fn for_each_tap(
    input: &[usize],
    output: &[usize],
    window: &[WindowDim],
    mut visit: impl FnMut(&View, &View) -> Result<()>,
) -> Result<()> {
    if output.contains(&0) || input.contains(&0) {
        return Ok(());
    }
    let hits_along = |(axis, dim): (usize, &WindowDim)| {
        let taps = dim.taps_in_reach(input[axis], 0, output[axis] - 1);
        taps.filter_map(|tap| dim.hits(input[axis], output[axis], tap)).collect()
    };
    let hits: Vec<Vec<_>> = window.iter().enumerate().map(hits_along).collect();
    combinations(&hits).try_for_each(|tap| {
        heed_stop();
        let (mut to, mut from) = (View::dense(output), View::dense(input));
        for (axis, (outputs, inputs)) in tap.into_iter().enumerate() {
            to.restrict(axis, outputs.start, outputs.step, outputs.count);
            from.restrict(axis, inputs.start, inputs.step, inputs.count);
        }
        visit(&to, &from)
    })
}

pub fn reduce_window(
    inputs: &[Tensor],
    inits: &[Tensor],
    window: &[WindowDim],
    combiner: Combiner<'_>,
) -> Result<Vec<Tensor>> {
    let (x, dtype) = (&inputs[0], inputs[0].dtype());
    if let Combiner::Binary(op) = combiner {
        if dtype != dtype.wide() {
            let wide = reduce_window(&[x.convert(dtype.wide())], &[inits[0].convert(dtype.wide())], window, combiner)?;
            return Ok(vec![wide[0].convert(dtype)]);
        }
        if let Some((axis, backward)) = as_running_total(x.dims(), window) {
            return Ok(vec![elementwise::binary(op, &inits[0], &running_total(x, axis, backward, op)?)?]);
        }
    }
    let dims: Dims = window.iter().zip(x.dims()).map(|(dim, &len)| dim.outputs(len)).collect();
    Tensor::checked_bytes(dtype, &dims)?;
    if let ([x], Some(rows)) = (inputs, rows_at_once(x, window)) {
        let reduce = |start, count| reduce_window(&[slice_axis(x, 0, start, count)], inits, window, combiner);
        return Ok(vec![by_rows(dtype, &dims, rows, &|start, count| Ok(reduce(start, count)?.remove(0)))?]);
    }
    let mut totals: Vec<Tensor> = inits.iter().map(|init| fill(init, &dims)).collect();
    for_each_tap(x.dims(), &dims, window, |to, from| {
        combiner.merge((&mut totals, to), (inputs, from), &vec![(to.offset, from.offset)])
    })?;
    Ok(totals)
}

/// If no window reaches along the first axis and `x` is large, how much of that axis fits the cache.
fn rows_at_once(x: &Tensor, window: &[WindowDim]) -> Option<usize> {
    const TASK_ELEMENTS: usize = 32 << 10;
    (x.len() > TASK_ELEMENTS && window[0] == WindowDim::default())
        .then(|| TASK_ELEMENTS.div_ceil(x.len() / x.dims()[0]))
        .filter(|&rows| rows < x.dims()[0])
}

/// An array of `dims`, of which `part` computes a number of rows from a start.
fn by_rows(
    dtype: DType,
    dims: &[usize],
    rows: usize,
    part: &(dyn Fn(usize, usize) -> Result<Tensor> + Sync),
) -> Result<Tensor> {
    let (mut out, failure) = (Tensor::blank(dtype, dims), OnceLock::new());
    let row_bytes = (out.bytes().len() / dims[0]).max(1);
    parallel::for_each(out.bytes_mut().chunks_mut(rows * row_bytes).enumerate(), |(task, target)| {
        match part(task * rows, target.len() / row_bytes) {
            Ok(part) => target.copy_from_slice(part.bytes()),
            Err(error) => _ = failure.set(error),
        }
    });
    failure.into_inner().map_or(Ok(out), Err)
}

/// A cumulative sum is written as a window as long as its axis, which would cost the square of that length.
/// Gives the axis, and whether the totals run from its end.
fn as_running_total(dims: &[usize], window: &[WindowDim]) -> Option<(usize, bool)> {
    let mut sliding = window.iter().enumerate().filter(|(_, dim)| **dim != WindowDim::default());
    let ((axis, dim), None) = (sliding.next()?, sliding.next()) else { return None };
    let (plain, edge) = (WindowDim { size: dim.size, ..WindowDim::default() }, dim.size as i64 - 1);
    let forward = *dim == WindowDim { pad_low: edge, ..plain };
    let backward = *dim == WindowDim { pad_high: edge, ..plain };
    (dim.size >= dims[axis] && !dims.contains(&0) && (forward || backward)).then_some((axis, backward))
}

fn running_total(x: &Tensor, axis: usize, backward: bool, op: BinaryOp) -> Result<Tensor> {
    let flipped: &[usize] = if backward { &[axis] } else { &[] };
    let (scan, inner) = (Loops::of(op, x.dtype())?.scan, x.dims()[axis + 1..].iter().product::<usize>());
    let mut out = reverse(x, flipped);
    let matrix_bytes = x.dims()[axis] * inner * x.dtype().size();
    parallel::for_each(out.bytes_mut().chunks_mut(strided::TASK_BYTES.next_multiple_of(matrix_bytes)), |matrices| {
        matrices.chunks_mut(matrix_bytes).for_each(|rows| scan(rows, inner));
    });
    Ok(reverse(&out, flipped))
}

/// Merges each element of `source` into the place that its window selects in `operand`. `keeps` says whether the
/// element selected so far wins against the next one.
pub fn select_and_scatter(
    [operand, source, init]: [&Tensor; 3],
    window: &[WindowDim],
    keeps: Mapped<'_>,
    scatter: Combiner<'_>,
) -> Result<Tensor> {
    if let Some(rows) = rows_at_once(operand, window) {
        return by_rows(init.dtype(), operand.dims(), rows, &|start, count| {
            let [operand, source] = [operand, source].map(|x| slice_axis(x, 0, start, count));
            select_and_scatter([&operand, &source, init], window, keeps, scatter)
        });
    }
    let index_type = if i32::try_from(operand.len()).is_ok() { DType::S32 } else { DType::S64 };
    let none = Tensor::scalar(-1i64).convert(index_type);
    let candidates = [operand.clone(), iota(index_type, &[operand.len()], 0)];
    let mut selected = [Tensor::zeros(operand.dtype(), source.dims()), fill(&none, source.dims())];
    for_each_tap(operand.dims(), source.dims(), window, |to, from| {
        let (old, new) = (read_all(&selected, to), read_all(&candidates, from));
        let is_set = Op::Compare { direction: Comparison::Ne, order: FloatOrder::Partial };
        let is_set = elementwise::apply(is_set, &[&old[1], &none], DType::Pred)?;
        let kept = elementwise::binary(BinaryOp::And, &is_set, &keeps(&[old[0].clone(), new[0].clone()])?[0])?;
        for ((selected, old), new) in selected.iter_mut().zip(old).zip(new) {
            let winners = elementwise::apply(Op::Select, &[&kept, &old, &new], old.dtype())?;
            selected.write(to, &winners, &winners.whole());
        }
        Ok(())
    })?;
    let places = selected[1].to_i64_vec().into_iter().enumerate();
    let origins: Vec<_> = places.filter_map(|(from, to)| Some((usize::try_from(to).ok()?, from))).collect();
    let (mut out, element) = ([fill(init, operand.dims())], View::dense(&[]));
    scatter.merge((&mut out, &element), (from_ref(source), &element), &origins)?;
    let [out] = out;
    Ok(out)
}
