//! Brings a block of the right operand from memory into the order in which the inner loop reads it.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable, cast_slice_mut};

use crate::Matrix;
use crate::prefetch::{LINE, Lines, Pattern};

pub(crate) const BLOCK_DEPTH: usize = 256;
pub(crate) const BLOCK_COLUMNS: usize = 128;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; LINE]);

thread_local! {
    static UNUSED_LINES: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) };
}

/// Room for two packed blocks: one to multiply with, and the next.
#[derive(Default)]
pub(crate) struct Panels<'a> {
    lines: Vec<CacheLine>,
    is_swapped: bool,
    /// The block that the last product has packed for the one after it.
    pub left_packed: Option<Matrix<'a>>,
}

impl Panels<'_> {
    /// The room of the current block, and of the next.
    pub fn halves(&mut self) -> (&mut [f32], &mut [f32]) {
        if self.lines.is_empty() {
            self.lines = UNUSED_LINES.take();
            self.lines.resize(2 * BLOCK_DEPTH * BLOCK_COLUMNS / LINE, CacheLine::zeroed());
        }
        let (front, back) = cast_slice_mut(&mut self.lines).split_at_mut(BLOCK_DEPTH * BLOCK_COLUMNS);
        if self.is_swapped { (back, front) } else { (front, back) }
    }

    pub fn swap(&mut self) {
        self.is_swapped = !self.is_swapped;
    }
}

impl Drop for Panels<'_> {
    fn drop(&mut self) {
        if !self.lines.is_empty() {
            UNUSED_LINES.set(std::mem::take(&mut self.lines));
        }
    }
}

/// Copies a block into panels of `width` columns, one after the other. The last is filled up with zeros. The width is
/// an argument of each method so that it is a constant there.
///
/// It goes piece by piece, between the multiplications of the block before, and names each piece a step ahead. The
/// loads then find their lines in the cache, and the stores drain while the multipliers work.
pub(crate) struct Packer<'a> {
    block: Matrix<'a>,
    panels: &'a mut [f32],
    /// The rows and columns of a piece.
    piece: [usize; 2],
    /// The corner of the piece to be copied next.
    named: Option<[usize; 2]>,
    unnamed: [usize; 2],
}

/// The rows and columns of pieces that lie together in memory, and of which `count` or fewer cover `block`.
pub(crate) fn piece_of(block: Matrix<'_>, count: usize) -> [usize; 2] {
    if block.has_dense_rows() {
        return [block.rows.div_ceil(count), block.columns];
    }
    let bands = block.columns.div_ceil(LINE);
    [block.rows.div_ceil((count / bands).max(1)).next_multiple_of(LINE), LINE * bands.div_ceil(count)]
}

impl<'a> Packer<'a> {
    #[inline(always)]
    pub fn new(block: Matrix<'a>, piece: [usize; 2], panels: &'a mut [f32], width: usize) -> Packer<'a> {
        if !block.columns.is_multiple_of(width) {
            panels[block.columns / width * block.rows * width..][..block.rows * width].fill(0.0);
        }
        Packer { block, panels, piece, named: None, unnamed: [0, 0] }
    }

    /// Copies the piece that was named last, and names the next.
    #[inline(always)]
    pub fn step<'b>(&mut self, pattern: &'b Pattern, width: usize) -> Lines<'b> {
        if let Some(corner) = self.named {
            self.copy(corner, width);
        }
        self.named = self.advance();
        self.named.map_or(Lines::NONE, |corner| pattern.at(self.block.block(corner, self.piece)))
    }

    #[inline(always)]
    pub fn finish(mut self, width: usize) {
        while let Some(corner) = self.named.take().or_else(|| self.advance()) {
            self.copy(corner, width);
        }
    }

    #[inline(always)]
    fn advance(&mut self) -> Option<[usize; 2]> {
        let ([top, left], [rows, columns]) = (self.unnamed, self.piece);
        self.unnamed = if top + rows < self.block.rows { [top + rows, left] } else { [0, left + columns] };
        (left < self.block.columns).then_some([top, left])
    }

    #[inline(always)]
    fn copy(&mut self, corner @ [top, left]: [usize; 2], width: usize) {
        let (piece, depth) = (self.block.block(corner, self.piece), self.block.rows);
        let place = |row: usize, column: usize| (column / width * depth + top + row) * width + column % width;
        let mut done = 0;
        if self.block.has_dense_rows() {
            for row in 0..piece.rows {
                for (panel, part) in piece.row(row).chunks_exact(width).enumerate() {
                    self.panels[place(row, panel * width)..][..width].copy_from_slice(part);
                }
            }
            done = piece.columns / width * width;
        }
        while done < piece.columns {
            let part = piece.block([0, done], [piece.rows, width - (left + done) % width]);
            crate::transpose(&part.transposed(), &mut self.panels[place(0, left + done)..], width);
            done += part.columns;
        }
    }
}
