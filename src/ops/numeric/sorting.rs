//! The largest elements of rows, and searches in sorted ones.

use tpusim_hlo::Op;
use tpusim_tensor::spec::BinaryOp;
use tpusim_tensor::{DType, Tensor};

use super::common::axes;
use crate::Result;
use crate::error::bail;
use crate::ops::{Context, Extent, OpDef, Val};

pub(in crate::ops) const OPS: &[OpDef] = &[
    OpDef::many("TopK", |cx| top_k(cx, Extent::fixed(cx.attr("k")?))).bounded().host_only(),
    OpDef::many("TopKV2", |cx| top_k(cx, count_within_rows(cx)?)).constant(&[1]).bounded(),
    OpDef::many("ApproxTopK", approximate_top_k),
    OpDef::new("InTopK", |cx| in_top_k(cx, cx.builder.scalar(DType::S64, cx.attr::<i64>("k")?))).host_only(),
    OpDef::new("InTopKV2", |cx| in_top_k(cx, cx.input(2))).bounded_batch(),
    OpDef::new("NthElement", nth_element).constant(&[1]).host_only(),
    OpDef::new("Bucketize", bucketize).bounded(),
    OpDef::new("LowerBound", |cx| bound(cx, AmongEquals::Before)).bounded(),
    OpDef::new("UpperBound", |cx| bound(cx, AmongEquals::After)).bounded(),
];

fn extremes(x: Val, k: usize, largest: bool) -> Result<Val> {
    let (_, [length]) = x.split_dims()?;
    if k > length {
        bail!("cannot take {k} elements from rows of {length}");
    }
    Ok(x.builder().op(Op::TopK { k, largest }, &[x]))
}

/// The length of the rows bounds a `k` that the device computes.
fn count_within_rows(cx: Context) -> Result<Extent> {
    let ([x, k], (_, [length])) = (cx.inputs(), cx.input(0).split_dims()?);
    if !cx.on_device() || k.known()?.is_some() {
        return cx.count(1);
    }
    let k = k.reshape(&[]);
    let count = Extent::up_to(k, length)?;
    let Some(size) = count.size.filter(|_| x.extents().is_ok_and(|all| all.last() != Some(&count))) else {
        return Ok(count);
    };
    let fits = k.le(x.count_along(&[x.axis(-1)?])?.value_as(cx.builder, k.dtype()));
    Ok(Extent::trusted(size.provided(fits, "`k` exceeds the length of the rows"), count.bound))
}

fn top_k<'a>(cx: Context<'a>, k: Extent<'a>) -> Result<Vec<Val<'a>>> {
    let (top, last) = (extremes(cx.input(0), k.bound, true)?, cx.input(0).axis(-1)?);
    let [values, indices] =
        [0, 1].map(|part| if k.is_fixed() { top.part(part) } else { top.part(part).with_extent(last, k) });
    Ok(vec![values, indices.convert(cx.attr_or("index_type", DType::S32)?)])
}

/// The exact answer meets any `recall_target`, and is what XLA gives on a CPU.
fn approximate_top_k(cx: Context) -> Result<Vec<Val>> {
    let x = cx.input(0);
    let mut swap = axes(0..x.rank()?);
    swap.swap(x.axis(cx.attr("reduction_dimension")?)?, x.axis(-1)?);
    let top = extremes(x.transpose(&swap), cx.attr("k")?, cx.attr("is_max_k")?)?;
    Ok(vec![top.part(0).transpose(&swap), top.part(1).transpose(&swap)])
}

fn nth_element(cx: Context) -> Result<Val> {
    let (x, n) = (cx.input(0), cx.size(1)?);
    Ok(extremes(x, n + 1, cx.attr("reverse")?)?.part(0).index_axis(x.axis(-1)?, n))
}

/// Ties count in the target's favour. A row with a score that is not finite has no answer, which is `false`.
fn in_top_k<'a>(cx: Context<'a>, k: Val<'a>) -> Result<Val<'a>> {
    let [scores, targets] = cx.inputs();
    let [batch, classes] = scores.dims_of_rank()?;
    let own = scores.take_batched(targets.expect_dims(&[batch], "the targets")?.expand_dims(1), 1, 1)?;
    let better = scores.gt(own).convert(DType::S32).sum(&[1]);
    let is_valid = targets.ge(0) & targets.lt(classes) & scores.is_finite().reduce(BinaryOp::And, &[1]);
    Ok(is_valid & better.convert(k.dtype()).lt(k))
}

/// Where a value belongs among elements that are neither less nor greater than it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AmongEquals {
    Before,
    After,
}

/// For each value, how many elements of its row of `sorted` precede it: a binary search.
pub(super) fn search<'a>(sorted: Val<'a>, values: Val<'a>, side: AmongEquals) -> Result<Val<'a>> {
    let (batch, [length]) = sorted.split_dims()?;
    let size = sorted.extents()?[batch.len()].value(values.builder());
    let mut count = values.builder().zeros(DType::S32, &[]).broadcast_like(&values.extents()?);
    for bit in (0..usize::BITS - length.leading_zeros()).rev() {
        let more = count + (1_usize << bit);
        let last = sorted.take_batched(more - 1, batch.len(), batch.len())?;
        let precedes = if side == AmongEquals::Before { last.lt(values) } else { !values.lt(last) };
        count = (more.le(size) & precedes).select(more, count);
    }
    Ok(count)
}

fn bound(cx: Context, side: AmongEquals) -> Result<Val> {
    Ok(search(cx.input(0), cx.input(1), side)?.convert(cx.attr("out_type")?))
}

fn bucketize(cx: Context) -> Result<Val> {
    let (x, boundaries): (Val, Vec<f32>) = (cx.input(0), cx.attr("boundaries")?);
    if !boundaries.is_sorted() {
        bail!("`boundaries` should be sorted");
    }
    let x = if x.dtype() == DType::F64 { x } else { x.convert(DType::F32) };
    let edges = cx.builder.constant(Tensor::from_slice(&[boundaries.len()], &boundaries)).convert(x.dtype());
    search(edges, x, AmongEquals::After)
}
