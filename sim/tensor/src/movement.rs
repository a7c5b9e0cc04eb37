//! Kernels that rearrange numbers without computing on them. Like all kernels, they rely on operands that fit each
//! other as XLA's shape rules demand.

use crate::spec::{Padding, SliceRange};
use crate::strided::copy_bytes;
use crate::{DType, Dims, Result, Tensor, View};

/// Axis `i` of `x` becomes axis `axes[i]` of the result.
pub fn broadcast(x: &Tensor, dims: &[usize], axes: &[usize]) -> Tensor {
    x.read(&x.whole().broadcast(dims, axes))
}

/// A tensor of copies of one element.
pub fn fill(element: &Tensor, dims: &[usize]) -> Tensor {
    element.read(&View::dense(&[]).broadcast(dims, &[]))
}

/// Axis `i` of the result is axis `permutation[i]` of `x`.
pub fn transpose(x: &Tensor, permutation: &[usize]) -> Tensor {
    x.read(&x.whole().select_axes(permutation))
}

pub fn reverse(x: &Tensor, axes: &[usize]) -> Tensor {
    x.read(&x.whole().reverse(axes))
}

pub fn slice(x: &Tensor, ranges: &[SliceRange]) -> Tensor {
    x.read(&x.whole().slice(ranges))
}

/// `count` indices of one axis.
pub fn slice_axis(x: &Tensor, axis: usize, start: usize, count: usize) -> Tensor {
    let mut view = x.whole();
    view.restrict(axis, start, 1, count);
    x.read(&view)
}

/// Each element's index along `axis`.
pub fn iota(dtype: DType, dims: &[usize], axis: usize) -> Tensor {
    if dims.contains(&0) {
        return Tensor::zeros(dtype, dims);
    }
    let mut indices = Tensor::blank(DType::S64, &[dims[axis]]);
    indices.as_mut_slice().iter_mut().zip(0i64..).for_each(|(element, index)| *element = index);
    broadcast(&indices.convert(dtype), dims, &[axis])
}

/// The box of `sizes` at `starts`, moved as little as it takes to lie within `dims`.
fn clamped_box(dims: &[usize], starts: &[i64], sizes: &[usize]) -> View {
    let mut view = View::dense(dims);
    for (axis, (&start, &size)) in starts.iter().zip(sizes).enumerate() {
        view.restrict(axis, (start.max(0) as usize).min(dims[axis] - size), 1, size);
    }
    view
}

/// Where the box begins, if it is some but not all of the rows. Every trip of a scan has such boxes, which need no view.
#[inline]
fn offset_of_rows(dims: &[usize], starts: &[i64], sizes: &[usize]) -> Option<usize> {
    let ((len, inner), (rows, rest)) = (dims.split_first()?, sizes.split_first()?);
    let first = (starts[0].max(0) as usize).min(len - rows);
    (rows < len && inner.iter().eq(rest)).then(|| first * inner.iter().product::<usize>())
}

pub fn dynamic_slice(x: &Tensor, starts: &[i64], sizes: &[usize]) -> Tensor {
    let Some(offset) = offset_of_rows(x.dims(), starts, sizes) else {
        return x.read(&clamped_box(x.dims(), starts, sizes));
    };
    let mut out = Tensor::blank(x.dtype(), sizes);
    let target = out.bytes_mut();
    copy_bytes(target, &x.bytes()[offset * x.dtype().size()..][..target.len()]);
    out
}

/// In place, if `x` is its data's only owner.
pub fn dynamic_update_slice(mut x: Tensor, update: &Tensor, starts: &[i64]) -> Tensor {
    if x.dims() == update.dims() {
        return update.clone();
    }
    match offset_of_rows(x.dims(), starts, update.dims()).map(|offset| offset * x.dtype().size()) {
        Some(first) => copy_bytes(&mut x.bytes_mut()[first..][..update.bytes().len()], update.bytes()),
        None => x.write(&clamped_box(x.dims(), starts, update.dims()), update, &update.whole()),
    }
    x
}

/// Panics without parts.
pub fn concatenate(parts: &[Tensor], axis: usize) -> Tensor {
    let mut dims = Dims::from_slice(parts[0].dims());
    dims[axis] = parts.iter().map(|part| part.dims()[axis]).sum();
    let mut out = Tensor::blank(parts[0].dtype(), &dims);
    let mut start = 0;
    for part in parts {
        let mut place = out.whole();
        place.restrict(axis, start, 1, part.dims()[axis]);
        out.write(&place, part, &part.whole());
        start += part.dims()[axis];
    }
    out
}

pub fn pad(x: &Tensor, value: &Tensor, padding: &[Padding]) -> Result<Tensor> {
    // Positions are computed in 128 bits: a huge edge may be cancelled by a negative one.
    let step = |pad: &Padding| pad.interior as i128 + 1;
    let padded = |(&len, pad): (&usize, &Padding)| {
        let spread = if len == 0 { 0 } else { (len as i128 - 1) * step(pad) + 1 };
        (spread + i128::from(pad.low) + i128::from(pad.high)).clamp(0, usize::MAX as i128) as usize
    };
    let dims: Dims = x.dims().iter().zip(padding).map(padded).collect();
    Tensor::checked_bytes(x.dtype(), &dims)?;
    let mut out = fill(value, &dims);
    let (mut to, mut from) = (out.whole(), x.whole());
    for (axis, pad) in padding.iter().enumerate() {
        let first_at = |position: i128| {
            (position - i128::from(pad.low) + step(pad) - 1).div_euclid(step(pad)).clamp(0, x.dims()[axis] as i128)
        };
        let (first, end) = (first_at(0), first_at(dims[axis] as i128));
        let count = (end - first) as usize;
        from.restrict(axis, first as usize, 1, count);
        to.restrict(axis, (i128::from(pad.low) + first * step(pad)) as usize, step(pad) as usize, count);
    }
    out.write(&to, x, &from);
    Ok(out)
}

/// The same bits as elements of `dtype`. Where the widths differ, the narrower elements are the last axis, lowest
/// bits first.
pub fn bitcast_convert(x: &Tensor, dtype: DType, dims: &[usize]) -> Tensor {
    let (from, to) = (x.dtype().bits(), dtype.bits());
    if from == to && from >= 8 && dtype != DType::Pred {
        return x.clone().reinterpreted(dtype).reshaped(dims);
    }
    let pack = |group: &[u8]| group.iter().rev().fold(0, |byte, &part| byte << from | part & ((1 << from) - 1));
    let packed: Vec<u8> = if from < 8 { x.bytes().chunks(8 / from).map(pack).collect() } else { x.bytes().to_vec() };
    let mut out = Tensor::blank(dtype, dims);
    for (i, byte) in out.bytes_mut().iter_mut().enumerate() {
        let at_top = |bits: usize| packed[i * bits / 8] << (8 - bits - i * bits % 8);
        *byte = match dtype {
            DType::Pred => u8::from(packed[i] != 0),
            _ if to >= 8 => packed[i],
            _ if dtype.is_signed() => (at_top(to) as i8 >> (8 - to)) as u8,
            _ => at_top(to) >> (8 - to),
        };
    }
    out
}
