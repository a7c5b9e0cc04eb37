//! What a caller that has XLA lends to a run.

use std::fmt::Debug;

/// XLA's partitioner, as the Python package has it from jaxlib.
pub trait Partitioner: Debug + Send + Sync {
    /// From the text of a sharded module to that of one core's program. Nothing, if no partitioner is at hand after all.
    fn partition(&self, hlo: &str, cores: usize) -> Result<Option<Partitioned>, String>;
}

/// One core's program.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Partitioned {
    /// As HLO text, with the number of partitions in its header.
    pub hlo: String,
    /// For each array of the arguments, and each core: the index at which its block starts.
    pub argument_starts: Vec<Vec<Vec<usize>>>,
    /// Likewise for the result.
    pub result_starts: Vec<Vec<Vec<usize>>>,
}
