//! The device IR: XLA's HLO, with its text form, its passes and its evaluator. It knows no time and no TensorFlow.

pub mod analysis;
mod annotations;
pub mod build;
mod error;
pub mod eval;
mod findings;
mod infer;
mod ir;
mod mesh;
mod parse;
pub mod passes;
mod print;
mod runnable;
pub mod small;
pub mod steering;
pub mod suggest;
mod syntax;
mod verify;

pub use annotations::sharding::cores_awaited;
pub use annotations::why_untimed;
pub use error::{Error, Result, untimed};
pub use infer::infer_shape;
pub use ir::*;
pub use mesh::MeshAxis;
pub use parse::{algorithm_precision, looks_like_hlo, parse, parse_shape};
pub use runnable::check_runnable;
pub use syntax::{error_in_text, quoted};
pub use verify::verify;
