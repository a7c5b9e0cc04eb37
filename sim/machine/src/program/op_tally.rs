//! All executions of one instruction.

use smol_str::SmolStr;
use tpusim_hlo::Metadata;

use crate::{Time, Unit};

#[derive(Clone, Debug)]
pub struct OpTally {
    pub name: SmolStr,
    pub opcode: &'static str,
    pub source: Metadata,
    pub bound: Unit,
    /// For a transfer, its key; else empty.
    pub key: SmolStr,
    pub count: u64,
    /// Of all its executions.
    pub time: Time,
    /// Of all its executions, and of what is fused with it. A multiply-add is two.
    pub flops: f64,
    /// What they read and write, without padding.
    pub bytes_accessed: f64,
}
