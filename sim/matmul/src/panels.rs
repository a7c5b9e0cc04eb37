//! Brings a block of the right operand from memory into the order in which the inner loop reads it.

use crate::Matrix;

/// The elements in a cache line.
const LINE: usize = 16;

/// Copies `block` into panels of `width` columns, one after the other. The last is filled up with zeros.
#[inline(always)]
pub(crate) fn pack(block: Matrix<'_>, panels: &mut [f32], width: usize) {
    let (depth, mut copied) = (block.rows, 0);
    if block.has_dense_rows() {
        for k in 0..depth {
            for (panel, part) in block.row(k).chunks_exact(width).enumerate() {
                panels[(panel * depth + k) * width..][..width].copy_from_slice(part);
            }
        }
        copied = block.columns / width;
    }
    for index in copied..block.columns.div_ceil(width) {
        let columns = block.block([0, index * width], [depth, width]).transposed();
        let panel = &mut panels[index * depth * width..][..depth * width];
        if columns.rows < width {
            panel.fill(0.0);
        }
        crate::transpose(columns, panel, width);
    }
}

/// Asks for a block's cache lines a few at a time, so that they arrive while the block before is multiplied.
pub(crate) struct Prefetcher<'a> {
    /// Transposed if need be, so that its rows are what lies together in memory.
    block: Matrix<'a>,
    next_row: usize,
    rows_at_once: usize,
}

impl<'a> Prefetcher<'a> {
    pub fn new(block: Option<Matrix<'a>>, steps: usize) -> Prefetcher<'a> {
        let block = block.unwrap_or(Matrix { values: &[], rows: 0, columns: 0, row_stride: 0, column_stride: 1 });
        let block = if block.has_dense_rows() { block } else { block.transposed() };
        let next_row = if block.has_dense_rows() { 0 } else { block.rows };
        Prefetcher { block, next_row, rows_at_once: block.rows.div_ceil(steps) }
    }

    #[inline(always)]
    pub fn step(&mut self) {
        let end = self.block.rows.min(self.next_row + self.rows_at_once);
        for row in self.next_row..end {
            self.block.row(row).iter().step_by(LINE).for_each(prefetch);
        }
        self.next_row = end;
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch(value: &f32) {
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(std::ptr::from_ref(value).cast());
    }
}

/// Stable Rust has the instruction for x86 alone.
#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: &f32) {}
