//! The host half of a TensorFlow graph: the dataflow executor that runs its plans on the machine.

mod compiler;
mod executor;
mod needs;

pub(crate) use compiler::Compiler;
pub(crate) use executor::{Executor, Surroundings};
pub(crate) use needs::Needs;
