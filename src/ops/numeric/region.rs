//! The part of an array that a slice means: reading it, writing it, and putting it back among zeros.

use smallvec::SmallVec;
use tpusim_tensor::spec::{Padding, SliceRange};
use tpusim_tensor::{DType, Dims};

use crate::Result;
use crate::ops::{Extent, Extents, Val};

/// The positions that a slice takes along one dimension. A `start` is an `s32` scalar.
#[derive(Clone, Copy)]
pub(super) enum Span<'a> {
    /// `first` is the lowest of them, whichever way the stride goes.
    Fixed {
        first: usize,
        count: usize,
        stride: i64,
    },
    /// All of a bounded dimension.
    Whole(Extent<'a>),
    /// Neighbours. The start is clamped, so that they lie within the dimension.
    Sliding {
        start: Val<'a>,
        count: usize,
    },
    Computed {
        start: Val<'a>,
        stride: i64,
        count: Extent<'a>,
    },
}

impl<'a> Span<'a> {
    pub fn whole(extent: Extent<'a>) -> Span<'a> {
        if extent.is_fixed() { Span::Fixed { first: 0, count: extent.bound, stride: 1 } } else { Span::Whole(extent) }
    }

    fn count(self) -> Extent<'a> {
        match self {
            Span::Fixed { count, .. } | Span::Sliding { count, .. } => Extent::fixed(count),
            Span::Whole(count) | Span::Computed { count, .. } => count,
        }
    }

    /// What a static slice takes of a dimension of `size`.
    fn range(self, size: usize) -> SliceRange {
        let Span::Fixed { first, count, stride } = self else { return SliceRange { start: 0, limit: size, stride: 1 } };
        let stride = stride.unsigned_abs() as usize;
        SliceRange { start: first, limit: first + (count * stride).saturating_sub(stride - 1), stride }
    }

    fn sliding_start(self) -> Option<Val<'a>> {
        if let Span::Sliding { start, .. } = self { Some(start) } else { None }
    }
}

/// A span for each dimension of an array, and the shape that the elements within them are given.
#[derive(Default)]
pub(super) struct Subarray<'a> {
    spans: SmallVec<[Span<'a>; 4]>,
    result: Extents<'a>,
}

impl<'a> Subarray<'a> {
    /// A dimension that doesn't stay is left out of the result.
    pub fn push(&mut self, span: Span<'a>, stays: bool) {
        self.result.extend(stays.then(|| span.count()));
        self.spans.push(span);
    }

    pub fn push_new_axis(&mut self) {
        self.result.push(Extent::fixed(1));
    }

    pub fn rank(&self) -> usize {
        self.spans.len()
    }

    pub fn result(&self) -> &[Extent<'a>] {
        &self.result
    }

    pub fn read(&self, x: Val<'a>) -> Result<Val<'a>> {
        let ranges = self.spans.iter().zip(x.dims()?).map(|(span, size)| span.range(size));
        let mut part = x.padded().slice(ranges.collect());
        for (axis, &span) in self.spans.iter().enumerate() {
            if let Span::Computed { start, stride, count } = span {
                part = part.stretch(axis, start, stride, Extent::fixed(count.bound));
            }
        }
        let part = self.sliding_starts().map_or(part, |starts| part.dynamic_slice(&starts, &self.counts()));
        Ok(part.reverse(&self.reversed_axes()).reshape(&Extent::bounds(&self.result)).with_extents(&self.result))
    }

    /// Puts a slice back where it was read from, among zeros.
    pub fn spread(&self, part: Val<'a>, extents: &[Extent<'a>]) -> Result<Val<'a>> {
        let (builder, dims) = (part.builder(), Extent::bounds(extents));
        let padding = |(&span, &size): (&Span, &usize)| {
            let SliceRange { start, limit, stride } = span.range(size);
            Padding { low: start as i64, high: (size - limit) as i64, interior: stride - 1 }
        };
        let zeros = |dims| builder.zeros(part.dtype(), dims);
        let mut all = self.upright(part).pad(zeros(&[]), self.spans.iter().zip(&dims).map(padding).collect());
        for (axis, &span) in self.spans.iter().enumerate() {
            if let Span::Computed { start, stride, count } = span {
                let offsets = builder.iota(DType::S32, &dims[axis..=axis], 0) - start;
                let (sources, is_on_stride) = (offsets / stride, (offsets % stride).equal(0));
                let is_taken = is_on_stride & sources.ge(0) & sources.lt(count.value(builder));
                all = match (stride, start.range(0).only()) {
                    (1, Some(0)) => all.with_extent(axis, Extent::fixed(dims[axis])),
                    _ => all.take(sources, axis)?,
                };
                all = is_taken.along(&all.dims()?, axis).select(all, zeros(&[]));
            }
        }
        Ok(self
            .sliding_starts()
            .map_or(all, |starts| zeros(&dims).dynamic_update_slice(all, &starts))
            .with_extents(extents))
    }

    /// `x` with `update` in the region.
    pub fn write(&self, x: Val<'a>, update: Val<'a>) -> Result<Val<'a>> {
        let (builder, extents) = (x.builder(), x.extents()?);
        let start = |&span: &Span<'a>| match span {
            Span::Fixed { first, stride: 1 | -1, .. } => Some(builder.scalar(DType::S32, first)),
            Span::Whole(_) => Some(builder.scalar(DType::S32, 0)),
            _ => span.sliding_start(),
        };
        if let Some(starts) = self.spans.iter().map(start).collect::<Option<Vec<Val>>>() {
            let update = self.upright(update);
            return Ok(x.padded().given_up().dynamic_update_slice(update, &starts).with_extents(&extents));
        }
        let is_inside = self.spread(builder.truth(true).broadcast_like(&self.result), &extents)?;
        Ok(is_inside.select(self.spread(update, &extents)?, x))
    }

    fn counts(&self) -> Dims {
        self.spans.iter().map(|span| span.count().bound).collect()
    }

    fn reversed_axes(&self) -> Dims {
        (0..self.spans.len()).filter(|&axis| matches!(self.spans[axis], Span::Fixed { stride: ..0, .. })).collect()
    }

    /// The starts of the sliding spans, if there is any, and zeros for the others.
    fn sliding_starts(&self) -> Option<Vec<Val<'a>>> {
        let zero = self.spans.iter().find_map(|span| span.sliding_start())?.scalar_like(0);
        Some(self.spans.iter().map(|span| span.sliding_start().unwrap_or(zero)).collect())
    }

    /// A slice at its bounds, with the array's own rank and directions.
    fn upright(&self, part: Val<'a>) -> Val<'a> {
        part.with_extents(&self.result).padded().reshape(&self.counts()).reverse(&self.reversed_axes())
    }
}
