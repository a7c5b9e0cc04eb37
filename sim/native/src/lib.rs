//! Compiles work on arrays that fit the cache to machine code, through Cranelift. An [`Array`] lives in registers, element
//! by element or four to a vector, so moving elements about costs nothing. A [`Long`] one is computed by loops.
//!
//! The code gives the bits that `tpusim-tensor`'s kernels give. It has its own instructions for what is exact, calls the
//! kernels for the rest, and sums in their order. Whatever it can't do is `None`, and is left to them.

mod array;
mod buffer;
mod calls;
mod code;
mod control;
mod elementwise;
mod emitter;
mod indexing;
mod long;
mod memory;
mod sums;

pub use array::Array;
pub use buffer::Buffer;
pub use code::Code;
pub use control::{LOG_ENTRIES, Loop, MOST_WAYS};
pub use emitter::Emitter;
pub use long::Long;
pub use sums::Factor;

/// No [`Array`] is longer.
pub const MOST_ELEMENTS: usize = 256;
