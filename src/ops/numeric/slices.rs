//! Slices: reading them, writing them, and their gradients.

use tpusim_hlo::ArrayShape;
use tpusim_tensor::DType;

use super::region::{Span, Subarray};
use crate::Result;
use crate::error::bail;
use crate::graph::Node;
use crate::ops::{Context, Extent, OpDef, Val};

pub(in crate::ops) const OPS: &[OpDef] = &OpDef::all_bounded([
    OpDef::new("Slice", slice).constant(&[2]).steered_by(&[1]).picking(),
    strided(OpDef::new("StridedSlice", strided_slice)).picking(),
    strided(OpDef::new("StridedSliceGrad", strided_slice_grad)).constant(&[0, 3]),
    strided(OpDef::new("TensorStridedSliceUpdate", |cx| updated(cx, cx.input(0)))),
    strided(OpDef::effect("ResourceStridedSliceAssign", assign)),
    strided(OpDef::effect("StridedSliceAssign", assign)).by_reference(&[0]),
]);

const fn strided(op: OpDef) -> OpDef {
    op.constant(&[3]).steered_by(&[1, 2])
}

fn slice(cx: Context) -> Result<Val> {
    let [x, begin, size] = cx.inputs();
    let (dims, extents, starts) = (x.dims()?, x.extents()?, begin.known_elements()?);
    let sizes = if cx.on_device() { size.known_elements()? } else { cx.ints(2)?.into_iter().map(Some).collect() };
    if starts.len() != dims.len() || sizes.len() != dims.len() {
        bail!("`begin` and `size` should each have an entry for each dimension of {dims:?}");
    }
    let mut region = Subarray::default();
    for (axis, &extent) in extents.iter().enumerate() {
        let span = match (starts[axis], sizes[axis]) {
            (Some(0), Some(-1)) => Span::whole(extent),
            (start, Some(size)) if size != -1 || (start.is_some() && extent.is_fixed()) => {
                let first = start.unwrap_or(0);
                let count = if size == -1 { (extent.bound as i64).saturating_sub(first) } else { size };
                if first < 0 || count < 0 || first.saturating_add(count) > extent.bound as i64 {
                    bail!("a slice of size {size} from {first} does not fit in dimension {axis} of {dims:?}");
                }
                match start {
                    Some(_) => Span::Fixed { first: first as usize, count: count as usize, stride: 1 },
                    None => Span::Sliding { start: entry(begin, axis), count: count as usize },
                }
            }
            (_, known) => {
                let (start, size) = (entry(begin, axis), entry(size, axis));
                let rest = extent.value(cx.builder) - start;
                let count = match known {
                    Some(_) => rest,
                    None if size.range(0).low >= 0.0 => size,
                    None => size.lt(0).select(rest, size),
                };
                Span::Computed { start, stride: 1, count: cx.extent(count, extent.bound)? }
            }
        };
        region.push(span, true);
    }
    region.read(x)
}

/// An element of a vector, as an `s32` scalar. What such a one cannot hold lies beyond any dimension.
fn entry(vector: Val, index: usize) -> Val {
    let (element, range) = (vector.index_axis(0, index), vector.range(index));
    let fits = element.dtype().bits() <= 32 || range.low.abs().max(range.high.abs()) <= f64::from(i32::MAX);
    if fits { element } else { element.clamp(-i32::MAX, i32::MAX) }.convert(DType::S32)
}

fn strided_slice(cx: Context) -> Result<Val> {
    strided_region(cx, &cx.input(0).extents()?)?.read(cx.input(0))
}

fn strided_slice_grad(cx: Context) -> Result<Val> {
    let (extents, gradient) = (cx.extents(0)?, cx.input(4));
    if !ArrayShape::is_addressable(&Extent::bounds(&extents)) {
        bail!("the shape {:?} is too large", Extent::bounds(&extents));
    }
    let region = strided_region(cx, &extents)?;
    region.spread(gradient.expect_extents(region.result(), "the gradient")?, &extents)
}

fn updated<'a>(cx: Context<'a>, x: Val<'a>) -> Result<Val<'a>> {
    let region = strided_region(cx, &x.extents()?)?;
    region.write(x, cx.input(4).broadcast_like(region.result()))
}

fn assign(cx: Context) -> Result<()> {
    cx.update(|[old]| Ok([updated(cx, old)?]))
}

/// Bit `i` of each says how entry `i` of `begin`, `end` and `strides` is read.
struct Masks {
    begin: i64,
    end: i64,
    ellipsis: i64,
    new_axis: i64,
    shrink: i64,
}

impl Masks {
    fn of(node: &Node) -> Result<Masks> {
        let mask = |name| node.attrs.optional(name).map(Option::unwrap_or_default);
        Ok(Masks {
            begin: mask("begin_mask")?,
            end: mask("end_mask")?,
            ellipsis: mask("ellipsis_mask")?,
            new_axis: mask("new_axis_mask")?,
            shrink: mask("shrink_axis_mask")?,
        })
    }
}

fn has(mask: i64, entry: usize) -> bool {
    entry < 63 && mask >> entry & 1 == 1
}

/// What inputs 1 to 3 and the masks select from an array with these lengths.
fn strided_region<'a>(cx: Context<'a>, extents: &[Extent<'a>]) -> Result<Subarray<'a>> {
    let (masks, strides) = (Masks::of(cx.node)?, cx.ints(3)?);
    let (begin, end) = (cx.input(1).known_elements()?, cx.input(2).known_elements()?);
    if begin.len() != strides.len() || end.len() != strides.len() || masks.ellipsis.count_ones() > 1 {
        bail!("`begin`, `end` and `strides` should be of one length, with at most one ellipsis");
    }
    let indexed = (0..strides.len()).filter(|&entry| !has(masks.ellipsis | masks.new_axis, entry)).count();
    let Some(elided) = extents.len().checked_sub(indexed) else {
        bail!("{indexed} indices are too many for {:?}", Extent::bounds(extents))
    };
    let mut region = Subarray::default();
    for (number, &stride) in strides.iter().enumerate() {
        let rest = &extents[region.rank()..];
        // The outer `None` is a bound that is known only at run time.
        let bound = |known: &[Option<i64>], mask| if has(mask, number) { Some(None) } else { known[number].map(Some) };
        if has(masks.ellipsis, number) {
            rest[..elided].iter().for_each(|&extent| region.push(Span::whole(extent), true));
        } else if has(masks.new_axis, number) {
            region.push_new_axis();
        } else if stride == 0 {
            bail!("strides[{number}] must not be zero");
        } else if has(masks.shrink, number) {
            region.push(index(cx, rest[0], begin[number], number)?, false);
        } else {
            let span = match (bound(&begin, masks.begin), bound(&end, masks.end)) {
                (Some(None | Some(0)), Some(None)) if stride == 1 => Span::whole(rest[0]),
                (Some(begin), Some(end)) if rest[0].is_fixed() => known_range(rest[0].bound, begin, end, stride),
                _ => computed_range(cx, &masks, number, rest[0], stride)?,
            };
            region.push(span, true);
        }
    }
    extents[region.rank()..].iter().for_each(|&extent| region.push(Span::whole(extent), true));
    Ok(region)
}

/// One index, which counts from the end if negative.
fn index<'a>(cx: Context<'a>, extent: Extent<'a>, known: Option<i64>, number: usize) -> Result<Span<'a>> {
    let size = extent.bound;
    let Some(known) = known.filter(|&known| known >= 0 || extent.is_fixed()) else {
        let index = cx.input(1).index_axis(0, number).convert(DType::S32);
        return Ok(Span::Sliding { start: index.lt(0).select(index + extent.value(cx.builder), index), count: 1 });
    };
    match usize::try_from(if known < 0 { known + size as i64 } else { known }) {
        Ok(first) if first < size => Ok(Span::Fixed { first, count: 1, stride: 1 }),
        _ => bail!("slice index {known} is out of bounds for a dimension of size {size}"),
    }
}

/// Python's `begin:end:stride`.
fn known_range<'a>(size: usize, begin: Option<i64>, end: Option<i64>, stride: i64) -> Span<'a> {
    let size = size as i64;
    let (low, high) = if stride > 0 { (0, size) } else { (-1, size - 1) };
    let resolve = |bound: i64| if bound < 0 { bound + size } else { bound }.clamp(low, high);
    let (from, to) = if stride > 0 { (low, high) } else { (high, low) };
    let (begin, end) = (begin.map_or(from, resolve), end.map_or(to, resolve));
    let count = (((end - begin) * stride.signum()).max(0) as u64).div_ceil(stride.unsigned_abs()) as i64;
    if count <= 1 {
        return Span::Fixed { first: (begin * count) as usize, count: count as usize, stride: 1 };
    }
    Span::Fixed { first: begin.min(begin + (count - 1) * stride) as usize, count: count as usize, stride }
}

/// As [`known_range`], where a bound or the dimension's size is known only at run time.
fn computed_range<'a>(
    cx: Context<'a>,
    masks: &Masks,
    number: usize,
    extent: Extent<'a>,
    stride: i64,
) -> Result<Span<'a>> {
    let (size, zero) = (extent.value(cx.builder), cx.builder.scalar(DType::S32, 0));
    let longest = extent.bound.clamp(1, i32::MAX as usize / 2) as i64;
    let stride = stride.clamp(-longest, longest);
    let (low, high) = if stride > 0 { (zero, size) } else { (zero - 1, size - 1) };
    let resolve = |input: usize, mask: i64, open: Val<'a>| {
        let bound = entry(cx.input(input), number);
        if has(mask, number) {
            return open;
        }
        // What needs no clamping stays as it is, so that a size is still recognized for the one that it is.
        let bound = if bound.range(0).low >= 0.0 { bound } else { bound.lt(0).select(bound + size, bound).max(low) };
        if (high - bound).range(0).low >= 0.0 { bound } else { bound.min(high) }
    };
    let (from, to) = if stride > 0 { (low, high) } else { (high, low) };
    let (start, end) = (resolve(1, masks.begin, from), resolve(2, masks.end, to));
    let distance = match stride {
        ..0 => start - end,
        _ if start.range(0).only() == Some(0) => end,
        _ => end - start,
    };
    let count = if stride.abs() == 1 { distance } else { (distance + (stride.abs() - 1)) / stride.abs() };

    // As in `x[i:i + 4]`, which only an end of the dimension makes shorter.
    let has_both_bounds = stride == 1 && !has(masks.begin | masks.end, number);
    let usual = has_both_bounds.then(|| cx.input(2).known_difference(cx.input(1), number)).flatten();
    let usual =
        usual.and_then(|length| usize::try_from(length).ok()).filter(|length| (1..=extent.bound).contains(length));
    if let Some(length) =
        usual.filter(|_| cx.may_presume_shape() && extent.is_fixed() && count.if_compiled_in().is_none())
    {
        let complaint = format!(
            "a slice of {length} elements reaches beyond its dimension of {}, and cannot be cut short here; pad the array",
            extent.bound
        );
        return Ok(Span::Sliding { start: start.provided(count.equal(length), &complaint), count: length });
    }
    let most = usual.unwrap_or(extent.bound.div_ceil(stride.unsigned_abs() as usize));
    Ok(Span::Computed { start, stride, count: cx.extent(count, most)? })
}
