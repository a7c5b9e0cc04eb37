//! The passes that turn a graph with TPU marks into a host graph and device functions.

mod auto_cluster;
mod bridge;
mod canonicalize;
mod cluster;
mod dot;
pub(crate) mod economize;
mod edit;
mod encapsulate;
mod extract;
mod functionalize;
mod head_tail;
mod host_graphs;
mod import_order;
mod isolate_calls;
mod map_shards;
mod mark_outside;
mod parallel_concat;
mod pipeline;
mod place;
mod replicate;
mod schedule;
mod summary;
#[cfg(test)]
mod tests;

pub(crate) use self::auto_cluster::auto_cluster;
pub use self::bridge::Bridge;
pub(crate) use self::cluster::{asked_cores, replicas_and_cores};
pub(crate) use self::dot::to_dot;
pub(crate) use self::mark_outside::needs_host;
pub(crate) use self::pipeline::{pipeline, run_in_order, run_passes};
use crate::graph::{Name, Program};
use crate::{Limits, Result};

/// A plain graph-to-graph function, which works alone and on a graph at any stage. The pipeline sees what it
/// changes by what it borrows mutably.
pub(crate) struct Pass {
    pub name: &'static str,
    pub about: &'static str,
    pub run: fn(&mut Program, &PassOptions) -> Result<Notes>,
}

pub(crate) const MARK_OUTSIDE: &str = "mark-outside";
pub(crate) const EXTRACT_OUTSIDE: &str = "extract-outside";
pub(crate) const REPLICATE: &str = "replicate";

/// Every pass, in the pipeline's order.
pub(crate) const PASSES: &[Pass] = &[
    Pass {
        name: "parallel-concat",
        about: "replace ParallelConcat with a buffer that is updated in place",
        run: parallel_concat::run,
    },
    Pass {
        name: MARK_OUTSIDE,
        about: "under soft placement, make a region of each op that a TPU can't run",
        run: mark_outside::run,
    },
    Pass { name: "encapsulate", about: "move each cluster into a function that one node calls", run: encapsulate::run },
    Pass {
        name: "isolate-calls",
        about: "put Identity nodes around each call that returns a resource",
        run: isolate_calls::run,
    },
    Pass {
        name: "functionalize",
        about: "turn a cluster's Switch/Merge control flow into If and While",
        run: functionalize::run,
    },
    Pass {
        name: "map-shards",
        about: "copy for each shard a region that experimental_map_outside_compilation has made",
        run: map_shards::run,
    },
    Pass {
        name: "canonicalize",
        about: "under the MLIR bridge, simplify each cluster that holds a region as that bridge does",
        run: canonicalize::run,
    },
    Pass {
        name: "head-tail",
        about: "run before or after the launch the region nodes that need no channel",
        run: head_tail::run,
    },
    Pass {
        name: EXTRACT_OUTSIDE,
        about: "move regions to the host, and join the halves by channels",
        run: extract::run,
    },
    Pass {
        name: REPLICATE,
        about: "compile each cluster once, and give each replica its executes and host nodes",
        run: replicate::run,
    },
    Pass { name: "place", about: "give each host node a device", run: place::run },
];

/// The passes that a model can be run without.
const OPTIONAL: &[&str] = &["parallel-concat", MARK_OUTSIDE, "isolate-calls", "head-tail", "place"];

#[derive(Clone, Debug, Default)]
pub(crate) struct PassOptions {
    /// Overrides the bridge that each cluster would follow.
    pub bridge: Option<Bridge>,
    /// The names of the passes to leave out of the pipeline.
    pub skipped: Vec<String>,
    /// Overrides each cluster's `allow_soft_placement`.
    pub soft_placement: Option<bool>,
    pub limits: Limits,
}

/// What the passes did that the user should hear of.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notes {
    pub moved_to_host: Vec<Moved>,
    /// Sentences.
    pub remarks: Vec<String>,
}

/// A node that soft placement took off the device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Moved {
    pub node: Name,
    pub op: Name,
    /// The label of the region that it became.
    pub region: Name,
}
