//! Runs a TPU program end to end without a TPU: true outputs, explained hangs, and what each trip to the host costs.
//!
//! ```
//! use tpusim::{Model, Options};
//!
//! let model = Model::load("models/token-stream/model.hlo")?;
//! let mut options = Options::default();
//! options.chip = "v5e".into();
//! let run = model.run(&options)?;
//! assert!(run.report.step_ns > run.report.device_busy_ns);
//! # Ok::<(), tpusim::Error>(())
//! ```

#![warn(missing_docs)]

mod array;
mod cli;
mod diagnose;
mod division;
mod error;
mod export;
mod files;
mod format;
mod graph;
mod host;
pub mod inspect;
mod limits;
mod lower;
mod model;
mod ops;
pub mod optimize;
mod passes;
mod plan;
mod prepared;
mod profile;
pub mod report;
mod rewrite;
mod routine;
mod run;
mod session;
pub mod settings;
mod study;
mod trips;
mod units;
pub mod verify;
mod wiring;

pub use array::{Array, Element};
pub use cli::{Invocation, Script, command_line, command_line_in_python};
pub use error::{Error, ErrorKind, Result};
pub use files::Files;
pub use inspect::Inspection;
pub use limits::Limits;
pub use model::Model;
pub use ops::{Callback, Caller, FrameworkOp, Opaque, Operand, RandomStreams, Variable};
pub use optimize::{OptimizeOptions, Optimized};
pub use prepared::{Call, Prepared, Run};
pub use report::Report;
pub use rewrite::Bridge;
pub use routine::Routine;
pub use run::Signature;
pub use session::{ArrayInfo, Buffer, Crossing, Executable, HbmUse, HostWork, Peer, Pipeline, Place, Reply, Session};
pub use settings::{Numerics, Options, Partitioned, Partitioner, Settings};
use tpusim_hlo::suggest;
use tpusim_tensor::{DType, Tensor};
pub use verify::{Verification, VerifyOptions};
