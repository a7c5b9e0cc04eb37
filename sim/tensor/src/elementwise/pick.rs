//! The loop that looks elements up in a table, so that a gather can stand amid the operations on its indices.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::kernel::{Inputs, Kernel, Params};
use crate::DType;
use crate::stream::Rows;

/// Of the whole table, and of the indices.
pub(super) fn kernel(elements: DType, indices: DType) -> Kernel {
    let run = match elements.size() {
        1 => pick::<u8>,
        2 => pick::<u16>,
        4 => pick::<u32>,
        8 => pick::<u64>,
        _ => pick::<[u64; 2]>,
    };
    Kernel::new(run, indices)
}

fn pick<T: Pod>(out: &mut [u8], [table, indices, _]: &Inputs<'_>, params: Params) {
    let table: &[T] = cast_slice(table);
    let rows = Rows::new(table.len(), params.dtype);
    for (out, &index) in cast_slice_mut(out).iter_mut().zip(cast_slice::<u8, i32>(indices)) {
        *out = table.get(index as usize).copied().unwrap_or_else(|| {
            std::hint::cold_path();
            table[rows.nearest(index)]
        });
    }
}
