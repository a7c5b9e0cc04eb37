//! Asks for cache lines before they are read. The CPU drops most of a burst, so the inner loop asks for one at a time.

use crate::Matrix;

/// The elements in a cache line.
pub(crate) const LINE: usize = 16;

/// Where the lines of a piece lie, counted from its first element. All pieces of an operand share it.
pub(crate) struct Pattern(Vec<usize>);

impl Pattern {
    /// Of the first `most` lines.
    pub fn of(piece: Matrix<'_>, most: usize) -> Pattern {
        let piece = if piece.has_dense_rows() { piece } else { piece.transposed() };
        let rows = if piece.has_dense_rows() { piece.rows } else { 0 };
        // A row that begins within a line ends in one more.
        let in_row = (0..piece.columns).step_by(LINE).chain([piece.columns - 1]);
        let offsets = (0..rows).flat_map(|row| in_row.clone().map(move |column| row * piece.row_stride + column));
        Pattern(offsets.take(most).collect())
    }

    #[inline(always)]
    pub fn at(&self, piece: Matrix<'_>) -> Lines<'_> {
        Lines { first: piece.values.as_ptr(), offsets: &self.0 }
    }
}

/// They may reach past the operand's end, since asking for a line reads nothing.
#[derive(Clone, Copy)]
pub(crate) struct Lines<'a> {
    first: *const f32,
    offsets: &'a [usize],
}

impl Lines<'_> {
    pub const NONE: Lines<'static> = Lines { first: std::ptr::null(), offsets: &[] };

    #[inline(always)]
    pub fn ask_for(self, index: usize) {
        if let Some(&offset) = self.offsets.get(index) {
            prefetch(self.first.wrapping_add(offset));
        }
    }
}

/// Asks at once for the few lines of `len` elements, which may reach past their row's end.
#[inline(always)]
pub(crate) fn ask_for_run(first: *const f32, len: usize) {
    for line in 0..len.div_ceil(LINE) {
        prefetch(first.wrapping_add(line * LINE));
    }
    prefetch(first.wrapping_add(len - 1));
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch(place: *const f32) {
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(place.cast());
    }
}

/// Stable Rust has the instruction for x86 alone.
#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: *const f32) {}
