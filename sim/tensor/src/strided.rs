//! The loops that move elements between views. They know an element's size, not its type.

use std::cmp::Reverse;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use crate::stream::{Cursor, Lines};
use crate::{Dims, Tensor, View, parallel};

/// A transposition goes tile by tile, so that each cache line that it reads is used in full.
const TILE: usize = 32;
pub(crate) const TASK_BYTES: usize = 128 << 10;
/// Runs are handed to their loop this many at a time, since many are short.
const RUNS_AT_ONCE: usize = 32;

/// Offsets in a target buffer and in a source.
pub(crate) type Origin = (usize, usize);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub len: usize,
    pub to_stride: isize,
    pub from_stride: isize,
}

impl Axis {
    pub(crate) const SINGLE: Axis = Axis { len: 1, to_stride: 1, from_stride: 1 };

    #[inline]
    fn advance(self, (to, from): Origin, by: usize) -> Origin {
        (to.wrapping_add_signed(by as isize * self.to_stride), from.wrapping_add_signed(by as isize * self.from_stride))
    }

    /// Calls `f` on each target element with its source element, along the axis from each origin in turn.
    #[inline(always)]
    pub(crate) fn zip<T: Pod>(self, target: &mut [u8], source: &[u8], origins: &[Origin], f: impl Fn(&mut T, T)) {
        let (target, source): (&mut [T], &[T]) = (cast_slice_mut(target), cast_slice(source));
        if self.len == 1 {
            for &(to, from) in origins {
                f(&mut target[to], source[from]);
            }
            return;
        }
        for &(to, from) in origins {
            match (self.len, self.to_stride, self.from_stride) {
                (len, 1, 1) => {
                    for (to, &from) in target[to..][..len].iter_mut().zip(&source[from..][..len]) {
                        f(to, from);
                    }
                }
                (len, ..) => {
                    for i in 0..len {
                        let (to, from) = self.advance((to, from), i);
                        f(&mut target[to], source[from]);
                    }
                }
            }
        }
    }
}

/// Takes the arguments of [`Axis::zip`].
pub(crate) type RunLoop = fn(Axis, &mut [u8], &[u8], &[Origin]);

/// The loop that copies runs of elements of `size` bytes.
pub(crate) fn copier(size: usize) -> RunLoop {
    fn copy<T: Pod>(axis: Axis, target: &mut [u8], source: &[u8], origins: &[Origin]) {
        axis.zip(target, source, origins, |to: &mut T, from| *to = from);
    }
    match size {
        1 => copy::<u8>,
        2 => copy::<u16>,
        4 => copy::<u32>,
        8 => copy::<u64>,
        _ => copy::<[u64; 2]>,
    }
}

/// Two views of the same dimensions, prepared to be walked together in as few runs as possible.
pub(crate) struct Walk {
    outer: SmallVec<[Axis; 4]>,
    inner: Axis,
    /// The axis along which the source is contiguous, where that is not `inner`.
    across: Option<Axis>,
}

impl Walk {
    pub(crate) fn new(target: &View, source: &View) -> Walk {
        let mut outer: SmallVec<[Axis; 4]> = SmallVec::new();
        for (axis, &len) in target.dims.iter().enumerate().filter(|&(_, &len)| len != 1) {
            let (to_stride, from_stride) = (target.strides[axis], source.strides[axis]);
            match outer.last_mut() {
                Some(last)
                    if (last.to_stride, last.from_stride) == (to_stride * len as isize, from_stride * len as isize) =>
                {
                    *last = Axis { len: last.len * len, to_stride, from_stride };
                }
                _ => outer.push(Axis { len, to_stride, from_stride }),
            }
        }
        if target.is_empty() {
            outer = SmallVec::from_slice(&[Axis { len: 0, ..Axis::SINGLE }, Axis::SINGLE]);
        }
        let inner = outer.pop().unwrap_or(Axis::SINGLE);
        let across = outer.iter().position(|axis| axis.from_stride == 1).filter(|_| source.is_transposed());
        Walk { across: across.map(|at| outer.remove(at)), outer, inner }
    }

    /// Its length, if it is one run of neighbours in the target.
    pub(crate) fn dense_len(&self) -> Option<usize> {
        (self.outer.is_empty() && self.across.is_none() && self.inner.to_stride == 1).then_some(self.inner.len)
    }

    /// Applies `each` to every run, with the views' first elements at each of `origins` in turn.
    pub(crate) fn apply(&self, each: RunLoop, target: &mut [u8], source: &[u8], origins: &[Origin]) {
        if self.outer.is_empty() && self.across.is_none() {
            return each(self.inner, target, source, origins);
        }
        let mut waiting: SmallVec<[Origin; RUNS_AT_ONCE]> = SmallVec::new();
        let mut visit = |at: Origin| match self.across {
            Some(across) => self.tiles(across, at, |part, origins| each(part, target, source, origins)),
            None => {
                if waiting.len() == RUNS_AT_ONCE {
                    each(self.inner, target, source, &waiting);
                    waiting.clear();
                }
                waiting.push(at);
            }
        };
        origins.iter().for_each(|&origin| descend(&self.outer, origin, &mut visit));
        each(self.inner, target, source, &waiting);
    }

    fn tiles(&self, across: Axis, at: Origin, mut visit: impl FnMut(Axis, &[Origin])) {
        // Lines a power of two apart share a set of the cache, which holds no more than this many.
        const WIDTH: usize = 8;
        for top in (0..across.len).step_by(TILE) {
            for left in (0..self.inner.len).step_by(WIDTH) {
                let (corner, rows) = (self.inner.advance(at, left), top..across.len.min(top + TILE));
                let origins: SmallVec<[Origin; TILE]> = rows.map(|row| across.advance(corner, row)).collect();
                visit(Axis { len: (self.inner.len - left).min(WIDTH), ..self.inner }, &origins);
            }
        }
    }

    fn copy(&self, size: usize, target: &mut [u8], source: &[u8], origin: Origin) {
        let is_plain = |across: &Axis| size == 4 && self.inner.to_stride == 1 && across.to_stride > 0;
        let Some(across) = self.across.filter(|across| is_plain(across) && self.inner.from_stride > 0) else {
            return self.apply(copier(size), target, source, &[origin]);
        };
        let (target, source): (&mut [f32], &[f32]) = (cast_slice_mut(target), cast_slice(source));
        descend(&self.outer, origin, &mut |(to, from)| {
            let (rows, columns, row_stride) = (self.inner.len, across.len, self.inner.from_stride as usize);
            let matrix = tpusim_matmul::Matrix { values: &source[from..], rows, columns, row_stride, column_stride: 1 };
            tpusim_matmul::transpose(&matrix, &mut target[to..], across.to_stride as usize);
        });
    }
}

type Visit<'a> = dyn Fn(&mut [u8], [&View; 2]) + Sync + 'a;

/// Whether a window of elements of `size` bytes is large enough to be shared out.
pub(crate) fn has_bands(window: &View, size: usize) -> bool {
    window.len() * size >= 2 * TASK_BYTES
}

/// Cuts a large window `to` of `target` along its first axis. The threads `visit` the bands, each with its parts of the views.
pub(crate) fn in_bands(target: &mut [u8], [to, from]: [&View; 2], size: usize, visit: &Visit<'_>) {
    const BAND_BYTES: usize = TASK_BYTES / 2;
    let axis = to.dims.iter().position(|&len| len > 1).filter(|_| has_bands(to, size));
    let keeps_apart = |&axis: &usize| {
        let mut inner = to.dims.iter().zip(&to.strides).skip(axis + 1);
        let reach =
            inner.try_fold(0, |reach, (&len, &stride)| (stride >= 0).then(|| reach + (len as isize - 1) * stride));
        reach.is_some_and(|reach| reach < to.strides[axis])
    };
    let Some(axis) = axis.filter(keeps_apart) else {
        return visit(target, [to, from]);
    };
    let (len, stride) = (to.dims[axis], to.strides[axis] as usize);
    let rows = BAND_BYTES.div_ceil(to.len() / len * size);
    let bands = target[to.offset * size..].chunks_mut(rows * stride * size).take(len.div_ceil(rows));
    parallel::for_each(bands.enumerate(), |(task, band)| {
        let [to, from] = [to, from].map(|view| {
            let mut part = view.clone();
            part.restrict(axis, task * rows, 1, rows.min(len - task * rows));
            part
        });
        visit(band, [&View { offset: 0, ..to }, &from]);
    });
}

/// Every axis here has at least two elements, so the depth is below the bits of a tensor's size.
fn descend(axes: &[Axis], at: Origin, visit: &mut impl FnMut(Origin)) {
    match axes {
        [] => visit(at),
        [axis] => (0..axis.len).for_each(|i| visit(axis.advance(at, i))),
        [axis, rest @ ..] => (0..axis.len).for_each(|i| descend(rest, axis.advance(at, i), visit)),
    }
}

/// Copies what is, or is soon wanted, in the cache. Beyond this length `memcpy` turns to `rep movsb`, which some CPUs
/// take many times as long over where the two sides are aligned differently.
#[inline(always)]
pub(crate) fn copy_near<T: Pod>(target: &mut [T], source: &[T]) {
    let piece = 2048 / size_of::<T>();
    if target.len() <= piece {
        return target.copy_from_slice(source);
    }
    target.chunks_mut(piece).zip(source.chunks(piece)).for_each(|(target, source)| target.copy_from_slice(source));
}

/// Copies between buffers of one length, on all threads if they are long.
pub(crate) fn copy_bytes(target: &mut [u8], source: &[u8]) {
    let pieces = target.chunks_mut(2 * TASK_BYTES).zip(source.chunks(2 * TASK_BYTES));
    parallel::for_each(pieces, |(target, source)| copy_near(target, source));
}

impl Tensor {
    /// The elements that `view` names, as a tensor of their own.
    pub fn read(&self, view: &View) -> Tensor {
        if view.is_whole(self.len()) {
            return self.clone().reshaped(view.dims());
        }
        let (size, source) = (self.dtype().size(), self.bytes());
        let mut out = Tensor::blank(self.dtype(), view.dims());
        let target = out.bytes_mut();
        match view.dims.iter().position(|&len| len > 1) {
            _ if target.is_empty() => {}
            _ if view.is_contiguous() => copy_bytes(target, &source[view.offset * size..][..target.len()]),
            Some(axis) if view.is_transposed() => {
                let row_bytes = target.len() / view.dims[axis];
                let least = if view.strides[axis] == 1 { TILE } else { 1 };
                let rows = TASK_BYTES.div_ceil(row_bytes).next_multiple_of(least);
                parallel::for_each(target.chunks_mut(rows * row_bytes).enumerate(), |(task, chunk)| {
                    let mut part = view.clone();
                    part.restrict(axis, task * rows, 1, chunk.len() / row_bytes);
                    Walk::new(&View::dense(part.dims()), &part).copy(size, chunk, source, (0, part.offset));
                });
            }
            _ => parallel::for_each(target.chunks_mut(TASK_BYTES).enumerate(), |(task, chunk)| {
                Cursor::Viewed(Lines::new(source, view, task * TASK_BYTES / size)).read(chunk, size);
            }),
        }
        out
    }

    /// Overwrites the elements that `to` names with those of `source` that `from` names.
    pub fn write(&mut self, to: &View, source: &Tensor, from: &View) {
        let (size, target, source) = (self.dtype().size(), self.bytes_mut(), source.bytes());
        if to.is_contiguous() && from.is_contiguous() && !to.is_empty() {
            let len = to.len() * size;
            return copy_bytes(&mut target[to.offset * size..][..len], &source[from.offset * size..][..len]);
        }
        // Walked in the target's order, a transposition is always one of the source.
        let mut order = Dims::from_iter(0..to.dims.len());
        order.sort_by_key(|&axis| Reverse(to.strides[axis].unsigned_abs()));
        let views = [to, from].map(|view| view.select_axes(&order));
        in_bands(target, views.each_ref(), size, &|band, [to, from]| {
            Walk::new(to, from).copy(size, band, source, (to.offset, from.offset));
        });
    }

    /// The view of the whole tensor.
    pub fn whole(&self) -> View {
        View::dense(self.dims())
    }
}
