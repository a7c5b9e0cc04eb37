//! TensorFlow's ops, each defined once against a builder of HLO operations.
//!
//! A definition takes a [`Context`] and returns [`Val`]s. With concrete operands the builder evaluates at once, which
//! is how the host runs the op; with symbolic ones it records instructions, which is how the op reaches the device and
//! how its shapes are inferred.

mod bounds;
mod builder;
pub(crate) mod call_module;
mod caller;
mod collectives;
mod context;
mod framework;
mod host_only;
mod item;
mod kernel;
mod lists;
#[cfg(test)]
mod manual;
mod numeric;
mod operand;
mod padded;
mod partitioned;
mod plumbing;
mod registry;
mod state;
mod streams;
mod structure;
mod tpu;
mod value;
mod variables;

pub(crate) use builder::{
    Builder, Extent, Extents, IntoVal, Mode, TapeBlock, Val, ValId, broadcast_dims, resolve_axis,
};
pub use caller::{Callback, Caller};
pub(crate) use collectives::{is_collective, run_collective};
pub(crate) use context::{Context, Trace, World};
pub(crate) use framework::noted_outputs;
pub(crate) use host_only::python::calls_python;
pub(crate) use item::{CellRef, FaultId, Item};
pub(crate) use kernel::{HostCall, Kernel, KernelRequest, KernelWork, Values, unsupported};
pub(crate) use numeric::random::draws_by_place;
pub use operand::{FrameworkOp, Opaque, Operand, Variable};
pub(crate) use plumbing::truth_of;
pub(crate) use registry::{OpDef, all, find, reads_value, steers, support};
pub(crate) use state::{Effect, Handle, HostState, Resource};
pub use streams::RandomStreams;
pub(crate) use streams::own_seeds;
pub(crate) use tpu::{check_types, is_moved_despite_kernel, runs_on_tpu};
pub(crate) use value::Value;
pub(crate) use variables::ANONYMOUS;
