//! Strided views: which elements of a buffer an array is made of. They let a chain of broadcasts, transposes, slices
//! and reshapes be read in one pass, or by a product directly.

use smallvec::SmallVec;

use crate::Dims;
use crate::spec::SliceRange;

pub(crate) type Strides = SmallVec<[isize; 4]>;

/// Element `i` of the view is element `offset + Σ i[axis] · strides[axis]` of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub(crate) offset: usize,
    pub(crate) dims: Dims,
    pub(crate) strides: Strides,
}

impl View {
    /// A whole row-major array.
    pub fn dense(dims: &[usize]) -> View {
        let mut strides = Strides::from_elem(1, dims.len());
        for axis in (1..dims.len()).rev() {
            strides[axis - 1] = strides[axis] * dims[axis] as isize;
        }
        View { offset: 0, dims: Dims::from_slice(dims), strides }
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements follow each other in the buffer.
    pub(crate) fn is_contiguous(&self) -> bool {
        let mut next = 1;
        for (&size, &stride) in self.dims.iter().zip(&self.strides).rev() {
            if size != 1 && stride != next {
                return false;
            }
            next *= size as isize;
        }
        true
    }

    /// Whether neighbours in the buffer lie far apart in the view, so that it is best read tile by tile.
    pub fn is_transposed(&self) -> bool {
        const FEW: usize = 8;
        let runs = self.merged();
        let Some((&(len, stride), outer)) = runs.split_last() else { return false };
        len >= FEW && stride.unsigned_abs() >= FEW && outer.iter().any(|&(len, stride)| len >= FEW && stride == 1)
    }

    /// Whether it repeats its elements along `axis`.
    pub fn repeats_along(&self, axis: usize) -> bool {
        self.strides[axis] == 0 || self.dims[axis] == 1
    }

    /// Whether this is all of a buffer of `len` elements, in order: at most a reshape.
    pub fn is_whole(&self, len: usize) -> bool {
        self.len() == len && self.offset == 0 && self.is_contiguous()
    }

    /// Only the listed axes, in that order; the others stay at index 0. With a permutation, this transposes.
    pub fn select_axes(&self, axes: &[usize]) -> View {
        View {
            offset: self.offset,
            dims: axes.iter().map(|&axis| self.dims[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
        }
    }

    /// The axes that are in none of the lists, in order.
    pub(crate) fn other_axes(&self, lists: &[&[usize]]) -> Dims {
        (0..self.dims.len()).filter(|axis| !lists.iter().any(|list| list.contains(axis))).collect()
    }

    /// Axis `i` becomes axis `axes[i]` of `dims`; new axes and those of size 1 repeat.
    pub fn broadcast(&self, dims: &[usize], axes: &[usize]) -> View {
        let mut strides = Strides::from_elem(0, dims.len());
        for (from, &to) in axes.iter().enumerate().filter(|&(from, _)| self.dims[from] != 1) {
            strides[to] = self.strides[from];
        }
        View { offset: self.offset, dims: Dims::from_slice(dims), strides }
    }

    pub fn slice(mut self, ranges: &[SliceRange]) -> View {
        for (axis, range) in ranges.iter().enumerate() {
            self.restrict(axis, range.start, range.stride, (range.limit - range.start).div_ceil(range.stride));
        }
        self
    }

    /// Keeps `count` indices of one axis.
    pub fn restrict(&mut self, axis: usize, start: usize, step: usize, count: usize) {
        if count > 0 {
            self.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        if count > 1 {
            self.strides[axis] *= step as isize;
        }
        self.dims[axis] = count;
    }

    pub fn reverse(mut self, axes: &[usize]) -> View {
        for &axis in axes {
            self.offset =
                self.offset.wrapping_add_signed(self.dims[axis].saturating_sub(1) as isize * self.strides[axis]);
            self.strides[axis] *= -1;
        }
        self
    }

    /// The same elements in the same order under other dimensions, if strides can express that.
    pub fn reshape(&self, dims: &[usize]) -> Option<View> {
        if self.is_empty() {
            return Some(View::dense(dims));
        }
        let mut runs = self.merged();
        let mut strides = Strides::from_elem(0, dims.len());
        let (mut left, mut stride) = (1, 0);
        for (axis, &size) in dims.iter().enumerate().rev().filter(|&(_, &size)| size != 1) {
            if left == 1 {
                (left, stride) = runs.pop()?;
            }
            if left % size != 0 {
                return None;
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride * size as isize);
        }
        Some(View { offset: self.offset, dims: Dims::from_slice(dims), strides })
    }

    /// Sizes and strides, with axes of size 1 dropped and neighbours joined where one stride serves both.
    pub fn merged(&self) -> SmallVec<[(usize, isize); 4]> {
        let mut runs: SmallVec<[(usize, isize); 4]> = SmallVec::new();
        for (&size, &stride) in self.dims.iter().zip(&self.strides).filter(|&(&size, _)| size != 1) {
            match runs.last_mut() {
                Some(outer) if outer.1 == stride * size as isize => *outer = (outer.0 * size, stride),
                _ => runs.push((size, stride)),
            }
        }
        runs
    }

    /// Each element's place in the buffer, in row-major order.
    pub fn offsets(&self) -> Offsets {
        self.offsets_from(0)
    }

    /// Calls `visit` with each item and the place of the next element, from number `first` on.
    #[inline]
    pub(crate) fn for_each_offset<T>(&self, first: usize, items: &mut [T], visit: impl Fn(&mut T, usize)) {
        let [(_, stride)] = self.merged()[..] else {
            return items.iter_mut().zip(self.offsets_from(first)).for_each(|(item, offset)| visit(item, offset));
        };
        for (number, item) in (first..).zip(items) {
            visit(item, self.offset.wrapping_add_signed(number as isize * stride));
        }
    }

    /// As [`View::offsets`], without the first `skipped`.
    pub(crate) fn offsets_from(&self, skipped: usize) -> Offsets {
        let mut offsets = Offsets { axes: SmallVec::new(), next: self.offset, left: self.len() - skipped };
        let mut rest = skipped;
        for (&size, &stride) in self.dims.iter().zip(&self.strides).rev().filter(|&(&size, _)| size > 1) {
            offsets.axes.push(Counter { index: rest % size, size, stride });
            offsets.next = offsets.next.wrapping_add_signed((rest % size) as isize * stride);
            rest /= size;
        }
        offsets
    }
}

struct Counter {
    index: usize,
    size: usize,
    stride: isize,
}

pub struct Offsets {
    /// Innermost first.
    axes: SmallVec<[Counter; 4]>,
    next: usize,
    left: usize,
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let current = self.next;
        for axis in &mut self.axes {
            axis.index += 1;
            if axis.index < axis.size {
                self.next = self.next.wrapping_add_signed(axis.stride);
                break;
            }
            axis.index = 0;
            self.next = self.next.wrapping_add_signed(-axis.stride * (axis.size - 1) as isize);
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Offsets {}
