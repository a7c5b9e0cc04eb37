//! TensorFlow's graphs, functions and attributes. Nothing here knows protobuf.

mod annotations;
mod arena;
mod attr;
mod attrs;
mod calls;
mod changes;
mod data_type;
mod deferred;
mod findings;
mod frames;
mod function;
pub(crate) mod listing;
pub(crate) mod marks;
mod names;
mod node;
pub(crate) mod signature;
#[cfg(test)]
pub(crate) mod test_files;
pub(crate) mod transfer;
mod types;
mod verify;
mod walk;

pub(crate) use arena::Graph;
pub(crate) use attr::{Attr, FromAttr, FunctionRef};
pub(crate) use attrs::{Attrs, AttrsMemo};
pub(crate) use calls::{CallKind, Callees, callees_first, functions_of};
pub(crate) use changes::ChangeWatch;
pub(crate) use deferred::{DeferredTensor, LargeConstant};
pub(crate) use findings::Findings;
pub(crate) use frames::{FrameId, Frames, is_enter, is_exit};
pub(crate) use function::{DeclaredAttr, Function, Gradient, Library, Program};
pub(crate) use names::region_name;
pub(crate) use node::{Node, NodeId, Output};
pub(crate) use types::{PartialShape, Type};
pub(crate) use verify::{verify, verify_where};
pub(crate) use walk::{Consumers, NodeSet, flood, is_back_edge, order_or_cycle, reachable, topological_order};

/// The name of a node, op, attribute or function. Cloning one never allocates.
pub(crate) type Name = smol_str::SmolStr;
