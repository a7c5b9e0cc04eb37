//! Arrays that are never stored: views, concatenations, paddings and gathered rows, read piece by piece in their order.

mod lines;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
pub(crate) use lines::Lines;

use crate::spec::Padding;
use crate::strided::copy_near;
use crate::{DType, Tensor, View};

/// Where an array's elements come from. It names tensors by their place in a list that comes with it.
#[derive(Clone, Debug)]
pub enum Stream {
    Viewed {
        tensor: usize,
        view: View,
    },
    /// So many elements of each part in turn, again and again. None gives 0.
    Joined(Vec<(usize, Stream)>),
    /// The rows of tensor 0 that the `s32` or `u32` elements of tensor 1 name. An index beyond the rows is moved back in.
    Picked {
        rows: usize,
        row_len: usize,
    },
}

impl Stream {
    /// Part `i` is a view of tensor `i`. The result is not empty.
    pub fn concatenated(parts: Vec<View>, axis: usize) -> Stream {
        let parts = parts.into_iter().enumerate().filter(|(_, view)| !view.is_empty());
        let joined = |(tensor, view): (_, View)| (view.dims[axis..].iter().product(), Stream::Viewed { tensor, view });
        Stream::Joined(parts.map(joined).collect())
    }

    /// A view of tensor 0 amid copies of the scalar tensor 1, unless something is cut off or spread out unevenly.
    pub fn padded(view: View, padding: &[Padding]) -> Option<Stream> {
        let (dims, mut inner) = (view.dims.clone(), 1);
        let edge = Stream::Viewed { tensor: 1, view: View::dense(&[]).broadcast(&[isize::MAX as usize], &[]) };
        let mut stream = (!view.is_empty()).then_some(Stream::Viewed { tensor: 0, view })?;
        for (&len, pad) in dims.iter().zip(padding).rev() {
            let (low, high) = (usize::try_from(pad.low).ok()?, usize::try_from(pad.high).ok()?);
            // Where the edges add up to what lies between two elements, it is as if each element had them.
            let between = match pad.interior {
                0 => len,
                interior if interior == low + high => 1,
                _ => return None,
            };
            if low + high > 0 {
                let parts = [(low * inner, edge.clone()), (between * inner, stream), (high * inner, edge.clone())];
                stream = Stream::Joined(parts.into_iter().filter(|part| part.0 > 0).collect());
            }
            inner *= len / between * (low + between + high);
        }
        Some(stream)
    }

    /// Whether it changes from part to part so often that storing each part by itself is faster.
    pub fn is_choppy(&self) -> bool {
        const LEAST_MEAN_LEN: usize = 8;
        let Stream::Joined(parts) = self else { return false };
        parts.iter().map(|part| part.0).sum::<usize>() < LEAST_MEAN_LEN * parts.len()
            || parts.iter().any(|(_, part)| part.is_choppy())
    }

    /// After how many elements it repeats itself, where that is known.
    pub(crate) fn period(&self) -> Option<usize> {
        let Stream::Viewed { view, .. } = self else { return None };
        Some(view.merged().iter().skip_while(|run| run.1 == 0).map(|run| run.0).product())
    }
}

/// A place in a [`Stream`] that is not empty.
pub(crate) enum Cursor<'a> {
    Viewed(Lines<'a>),
    Joined { parts: Vec<(usize, Cursor<'a>)>, round: usize, part: usize, done: usize },
    Picked { table: &'a [u8], indices: &'a [i32], rows: Rows, row_len: usize, done: usize },
}

/// The rows that an index may name.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    /// No index is below it: 0, unless it is unsigned and only looks negative.
    least: i32,
    last: usize,
}

impl Rows {
    #[inline(always)]
    pub(crate) fn new(count: usize, indices: DType) -> Rows {
        assert!(count > 0);
        Rows { least: if indices.is_signed() { 0 } else { i32::MIN }, last: count - 1 }
    }

    #[inline(always)]
    pub(crate) fn nearest(self, index: i32) -> usize {
        (index.max(self.least) as u32 as usize).min(self.last)
    }
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(stream: &Stream, tensors: &[&'a Tensor], start: usize) -> Cursor<'a> {
        match *stream {
            Stream::Viewed { tensor, ref view } => Cursor::Viewed(Lines::new(tensors[tensor].bytes(), view, start)),
            Stream::Joined(ref streams) => {
                let round: usize = streams.iter().map(|part| part.0).sum();
                let (mut parts, mut first, mut place) = (Vec::with_capacity(streams.len()), 0, (0, 0));
                for (len, stream) in streams {
                    if start % round >= first {
                        place = (parts.len(), start % round - first);
                    }
                    let taken = start / round * len + (start % round).saturating_sub(first).min(*len);
                    parts.push((*len, Cursor::new(stream, tensors, taken)));
                    first += len;
                }
                Cursor::Joined { parts, round, part: place.0, done: place.1 }
            }
            Stream::Picked { rows, row_len } => {
                let indices = &tensors[1].as_slice()[start / row_len..];
                let rows = Rows::new(rows, tensors[1].dtype());
                Cursor::Picked { table: tensors[0].bytes(), indices, rows, row_len, done: start % row_len }
            }
        }
    }

    /// Fills `target` with the next elements, of `size` bytes each.
    pub(crate) fn read(&mut self, target: &mut [u8], size: usize) {
        match size {
            1 => self.read_as::<u8>(target),
            2 => self.read_as::<u16>(cast_slice_mut(target)),
            4 => self.read_as::<u32>(cast_slice_mut(target)),
            8 => self.read_as::<u64>(cast_slice_mut(target)),
            _ => self.read_as::<[u64; 2]>(cast_slice_mut(target)),
        }
    }

    fn read_as<T: Pod>(&mut self, mut target: &mut [T]) {
        match self {
            Cursor::Viewed(lines) => lines.read(target),
            Cursor::Joined { parts, round, part, done } => {
                while !target.is_empty() {
                    // Each part fills its places in several rounds with one call, which costs more than a short piece.
                    if (*part, *done) == (0, 0) && target.len() / 2 >= *round {
                        let whole = target.len() / *round * *round;
                        let mut rounds = take(&mut target, whole);
                        for (len, cursor) in parts.iter_mut() {
                            cursor.read_spaced(rounds, *len, *round);
                            take(&mut rounds, *len);
                        }
                        continue;
                    }
                    let (len, cursor) = &mut parts[*part];
                    let piece = take(&mut target, *len - *done);
                    cursor.read_as(piece);
                    *done += piece.len();
                    if done == len {
                        (*part, *done) = (if *part + 1 == parts.len() { 0 } else { *part + 1 }, 0);
                    }
                }
            }
            Cursor::Picked { table, indices, rows, row_len, done } => {
                let (table, rows): (&[T], _) = (cast_slice(table), *rows);
                while !target.is_empty() {
                    if *done == 0 && target.len() >= *row_len {
                        let count = target.len() / *row_len;
                        let whole = cast_slice_mut(take(&mut target, count * *row_len));
                        pick_rows(whole, cast_slice(table), indices, rows, *row_len * size_of::<T>());
                        *indices = &indices[count..];
                        continue;
                    }
                    let piece = take(&mut target, *row_len - *done);
                    copy_near(piece, &table[rows.nearest(indices[0]) * *row_len + *done..][..piece.len()]);
                    *done += piece.len();
                    if done == row_len {
                        (*indices, *done) = (&indices[1..], 0);
                    }
                }
            }
        }
    }

    /// Fills the first `len` of every `apart` elements.
    fn read_spaced<T: Pod>(&mut self, target: &mut [T], len: usize, apart: usize) {
        let pieces = target.chunks_mut(apart).map(|round| &mut round[..len]);
        match self {
            Cursor::Viewed(lines) => lines.read_each(pieces, len),
            _ => pieces.for_each(|piece| self.read_as(piece)),
        }
    }
}

/// Fills `target` with whole rows of `row_bytes`. A known length spares short ones a call of `memcpy`.
fn pick_rows(target: &mut [u8], table: &[u8], indices: &[i32], rows: Rows, row_bytes: usize) {
    #[inline(always)]
    fn pick(target: &mut [u8], table: &[u8], indices: &[i32], rows: Rows, row_bytes: usize) {
        for (row, &index) in target.chunks_exact_mut(row_bytes).zip(indices) {
            copy_near(row, &table[rows.nearest(index) * row_bytes..][..row_bytes]);
        }
    }
    match row_bytes {
        8 => pick(target, table, indices, rows, 8),
        12 => pick(target, table, indices, rows, 12),
        16 => pick(target, table, indices, rows, 16),
        32 => pick(target, table, indices, rows, 32),
        64 => pick(target, table, indices, rows, 64),
        _ => pick(target, table, indices, rows, row_bytes),
    }
}

/// Cuts up to `most` elements off the front.
#[inline(always)]
fn take<'a, T>(elements: &mut &'a mut [T], most: usize) -> &'a mut [T] {
    let all = std::mem::take(elements);
    let front;
    (front, *elements) = all.split_at_mut(most.min(all.len()));
    front
}
