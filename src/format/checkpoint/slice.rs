//! Slices of a tensor, in which a partitioned variable is saved and restored.

use std::ops::Range;

use crate::format::proto::schema::TensorSliceProto;

/// A range of indices in each dimension.
pub(super) type SliceBounds = Vec<Range<usize>>;

fn range(start: i64, length: Option<i64>, size: usize) -> Option<Range<usize>> {
    let start = usize::try_from(start).ok()?;
    let end = match length {
        None | Some(-1) => size,
        Some(length) => start.checked_add(length.try_into().ok()?)?,
    };
    (start <= end && end <= size).then_some(start..end)
}

/// Reads `RestoreV2`'s way of asking for a slice: `6 4 2,3:-` is rows 2 to 4 of a tensor of 6 by 4.
pub(super) fn parse_region(spec: &str, dims: &[usize]) -> Option<SliceBounds> {
    let (sizes, extents) = spec.rsplit_once(' ')?;
    let is_same_shape = sizes.split(' ').map(|size| size.parse().ok()).eq(dims.iter().copied().map(Some));
    if !is_same_shape || extents.split(':').count() != dims.len() {
        return None;
    }
    let parse = |(extent, &size): (&str, &usize)| match extent.split_once(',') {
        Some((start, length)) => range(start.parse().ok()?, Some(length.parse().ok()?), size),
        None => (extent == "-").then_some(0..size),
    };
    extents.split(':').zip(dims).map(parse).collect()
}

impl TensorSliceProto {
    pub(super) fn region(&self, dims: &[usize]) -> Option<SliceBounds> {
        let ranges = self.extent.iter().zip(dims).map(|(extent, &size)| range(extent.start, extent.length, size));
        ranges.collect::<Option<_>>().filter(|_| self.extent.len() == dims.len())
    }

    /// The key of this slice of a tensor in the index: zero, the name, the rank and each extent, in an encoding that
    /// sorts as its values do. Names are UTF-8 without NUL, so they need none of that encoding's escapes.
    pub(super) fn key(&self, name: &[u8]) -> Vec<u8> {
        let mut key = [&[0], name, &[0, 1]].concat();
        match self.extent.len() {
            0 => key.push(0),
            rank => key.extend([1, rank as u8]),
        }
        for extent in &self.extent {
            push_signed(&mut key, extent.start);
            push_signed(&mut key, extent.length.unwrap_or(-1));
        }
        key
    }
}

/// Big-endian, seven bits for each byte, with as many leading bits flipped as there are bytes.
fn push_signed(key: &mut Vec<u8>, value: i64) {
    let magnitude = if value < 0 { !value } else { value };
    let len = (i64::BITS - magnitude.leading_zeros()) as usize / 7 + 1;
    let flipped = ((1_i128 << len) - 1) << (7 * len);
    key.extend(&(i128::from(value) ^ flipped).to_be_bytes()[size_of::<i128>() - len..]);
}

pub(super) fn overlap(a: &SliceBounds, b: &SliceBounds) -> Option<SliceBounds> {
    a.iter().zip(b).map(|(a, b)| Some(a.start.max(b.start)..a.end.min(b.end)).filter(|both| !both.is_empty())).collect()
}

pub(super) fn sizes(region: &SliceBounds) -> Vec<usize> {
    region.iter().map(Range::len).collect()
}

/// Copies the elements of `part` between two arrays that hold regions around it. An element is `width` items.
pub(super) fn copy<T: Clone>(
    part: &SliceBounds,
    width: usize,
    from: (&[T], &SliceBounds),
    to: (&mut [T], &SliceBounds),
) {
    let row = part.last().map_or(1, Range::len);
    let offset = |mut element: usize, around: &SliceBounds| {
        let (mut offset, mut stride) = (0, width);
        for (part, around) in part.iter().zip(around).rev() {
            offset += (part.start + element % part.len() - around.start) * stride;
            element /= part.len();
            stride *= around.len();
        }
        offset
    };
    for first in (0..part.iter().map(Range::len).product()).step_by(row) {
        to.0[offset(first, to.1)..][..row * width].clone_from_slice(&from.0[offset(first, from.1)..][..row * width]);
    }
}
