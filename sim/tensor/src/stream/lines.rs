//! Reading a strided view line by line, in its order.

use bytemuck::{Pod, cast_slice};
use smallvec::SmallVec;

use super::take;
use crate::View;
use crate::elementwise::kernel::vectorized;
use crate::strided::copy_near;

/// The 32-bit elements of the widest vector.
const GROUP: usize = 16;

#[derive(Clone, Copy)]
struct Wheel {
    index: usize,
    len: usize,
    stride: isize,
}

/// An odometer over a view.
pub(crate) struct Lines<'a> {
    source: &'a [u8],
    /// Of the present line's first element.
    offset: usize,
    line: Wheel,
    /// Innermost first, and at least one.
    outer: SmallVec<[Wheel; 3]>,
}

impl<'a> Lines<'a> {
    pub(crate) fn new(source: &'a [u8], view: &View, start: usize) -> Lines<'a> {
        let (mut runs, mut offset) = (view.merged(), view.offset);
        let (len, stride) = runs.pop().unwrap_or((1, 0));
        let (line, mut rest) = (Wheel { index: start % len, len, stride }, start / len);
        if runs.is_empty() {
            runs.push((1, 0));
        }
        let mut outer = SmallVec::new();
        for &(len, stride) in runs.iter().rev() {
            outer.push(Wheel { index: rest % len, len, stride });
            offset = offset.wrapping_add_signed((rest % len) as isize * stride);
            rest /= len;
        }
        Lines { source, offset, line, outer }
    }

    #[inline(never)]
    pub(super) fn read<T: Pod>(&mut self, mut target: &mut [T]) {
        let (source, Wheel { len, stride, .. }) = (cast_slice(self.source), self.line);
        while !target.is_empty() {
            if self.line.index == 0 && target.len() / 2 >= len {
                let next = self.outer[0];
                let count = (target.len() / len).min(next.len - next.index);
                let (lines, strides) = (take(&mut target, count * len), [next.stride, stride]);
                // A known length spares short lines their loops.
                match len {
                    2 => copy_lines(lines, 2, source, self.offset, strides),
                    3 => copy_lines(lines, 3, source, self.offset, strides),
                    4 => copy_lines(lines, 4, source, self.offset, strides),
                    GROUP..=256 if stride == 1 && size_of::<T>() == 4 => {
                        copy_dense_lines(lines, len, source, self.offset, next.stride);
                    }
                    _ => copy_lines(lines, len, source, self.offset, strides),
                }
                self.turn(count);
                continue;
            }
            self.read_within_line(take(&mut target, len - self.line.index), source);
        }
    }

    /// Fills each of the `pieces`, which have `len` elements.
    #[inline(always)]
    pub(super) fn read_each<'t, T: Pod>(&mut self, pieces: impl Iterator<Item = &'t mut [T]>, len: usize) {
        let source = cast_slice(self.source);
        for piece in pieces {
            if len <= self.left_in_line() {
                self.read_within_line(piece, source);
            } else {
                self.read(piece);
            }
        }
    }

    #[inline(always)]
    fn read_within_line<T: Pod>(&mut self, piece: &mut [T], source: &[T]) {
        let Wheel { index, stride, .. } = self.line;
        copy_line(piece, source, self.offset.wrapping_add_signed(index as isize * stride), stride);
        self.pass(piece.len());
    }

    pub(crate) fn left_in_line(&self) -> usize {
        self.line.len - self.line.index
    }

    /// The next `count` elements of `size` bytes where they lie. They must be neighbours within the present line.
    pub(crate) fn lend(&mut self, count: usize, size: usize) -> &'a [u8] {
        let piece = &self.source[(self.offset + self.line.index) * size..][..count * size];
        self.pass(count);
        piece
    }

    /// Goes on by so many elements, at most to the end of the line.
    #[inline(always)]
    fn pass(&mut self, count: usize) {
        self.line.index += count;
        if self.line.index == self.line.len {
            self.line.index = 0;
            self.turn(1);
        }
    }

    /// Goes on by so many lines, at most to the end of the innermost wheel.
    #[inline]
    fn turn(&mut self, mut by: usize) {
        for wheel in &mut self.outer {
            wheel.index += by;
            self.offset = self.offset.wrapping_add_signed(by as isize * wheel.stride);
            if wheel.index < wheel.len {
                break;
            }
            self.offset = self.offset.wrapping_add_signed(-(wheel.len as isize) * wheel.stride);
            (wheel.index, by) = (0, 1);
        }
    }
}

#[inline(always)]
fn copy_lines<T: Pod>(target: &mut [T], len: usize, source: &[T], mut offset: usize, [apart, stride]: [isize; 2]) {
    for line in target.chunks_exact_mut(len) {
        copy_line(line, source, offset, stride);
        offset = offset.wrapping_add_signed(apart);
    }
}

/// For lines of a few vectors, which take no longer than a call of `memcpy`. The last vector overlaps the one before it.
#[inline(never)]
fn copy_dense_lines<T: Pod>(target: &mut [T], len: usize, source: &[T], mut offset: usize, apart: isize) {
    vectorized!(for line in target.chunks_exact_mut(len) {
        let source = &source[offset..][..len];
        for group in 0..len.div_ceil(GROUP) {
            let first = (group * GROUP).min(len - GROUP);
            line[first..][..GROUP].copy_from_slice(&source[first..][..GROUP]);
        }
        offset = offset.wrapping_add_signed(apart);
    });
}

#[inline(always)]
fn copy_line<T: Pod>(target: &mut [T], source: &[T], offset: usize, stride: isize) {
    match stride {
        0 if target.len() > 128 => fill_long(target, source[offset]),
        0 => target.fill(source[offset]),
        1 => copy_near(target, &source[offset..][..target.len()]),
        2.. if target.len() > 8 => copy_spaced(target, &source[offset..], stride as usize),
        _ => {
            for (i, to) in target.iter_mut().enumerate() {
                *to = source[offset.wrapping_add_signed(i as isize * stride)];
            }
        }
    }
}

#[inline(never)]
fn fill_long<T: Pod>(target: &mut [T], element: T) {
    vectorized!(target.iter_mut().for_each(|to| *to = element));
}

/// A column of a matrix. With a known stride, the compiler shuffles whole vectors.
#[inline(never)]
fn copy_spaced<T: Pod>(target: &mut [T], source: &[T], stride: usize) {
    #[inline(always)]
    fn copy<T: Pod>(target: &mut [T], source: &[T], stride: usize) {
        target.iter_mut().zip(source.chunks_exact(stride)).for_each(|(to, row)| *to = row[0]);
    }
    // The last row may be cut short.
    let Some((last, target)) = target.split_last_mut() else { return };
    *last = source[target.len() * stride];
    match stride {
        2 => copy(target, source, 2),
        3 => copy(target, source, 3),
        4 => copy(target, source, 4),
        _ => copy(target, source, stride),
    }
}
