//! Modules, computations, instructions, shapes and run-time values.

mod custom_call;
mod groups;
mod labels;
mod module;
mod names;
pub(crate) mod nan;
mod op;
mod opcode;
mod pallas;
mod shape;
mod sharding;
mod transfer;
mod value;

pub use custom_call::{Builtin, CustomCall};
pub use groups::GroupMode;
pub use labels::Labels;
pub use module::{Computation, ComputationId, Donation, InstrId, Instruction, Metadata, Module};
pub(crate) use names::Names;
pub use op::{CallKind, Collective, CollectiveKind, Op};
pub use pallas::PallasKernel;
pub use shape::{ArrayShape, Layout, Shape};
pub(crate) use sharding::Sharding;
pub use transfer::{Direction, Transfer, ValueName};
pub use value::Value;
