//! What a model holds, without running it: its interface, clusters and channels, and all that stands in a run's way.

mod graph;
mod hlo;
mod ops;
mod text;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::format::Loaded;
use crate::report::{Direction, FORMAT};
pub use crate::wiring::Finding;
use crate::wiring::{Side, WiredEnd, Wiring};
use crate::{Model, Options, Result};

/// The answer of `tpusim inspect`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Inspection {
    /// The version of the JSON.
    pub format: u32,
    /// What the file held.
    pub kind: ModelKind,
    /// In HLO, instructions.
    pub nodes: usize,
    /// In HLO, computations.
    pub functions: usize,
    /// All that the model has.
    pub signatures: Vec<SignatureInfo>,
    /// Those that the chosen signature or fetches read.
    pub inputs: Vec<TensorInfo>,
    /// Those of the chosen signature or fetches.
    pub outputs: Vec<TensorInfo>,
    /// Those that the outputs reach. An HLO module is one.
    pub clusters: Vec<ClusterInfo>,
    /// Empty if the model can't be partitioned.
    pub channels: Vec<ChannelInfo>,
    /// Of the static check of the channels.
    pub findings: Vec<Finding>,
    /// The ops that the outputs reach, and that can't run where they are. The gravest come first.
    pub ops: Vec<OpProblem>,
    /// What `run` would refuse the model with, feeds aside.
    pub refusal: Option<String>,
}

/// The kinds of model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ModelKind {
    /// A GraphDef or MetaGraphDef.
    #[default]
    Graph,
    /// A folder with graphs, variables and assets.
    SavedModel,
    /// An XLA module.
    Hlo,
}

/// One way to call a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SignatureInfo {
    /// For [`Options::signature`].
    pub name: String,
    /// The names to feed.
    pub inputs: Vec<String>,
    /// The names to fetch.
    pub outputs: Vec<String>,
}

/// An input or an output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TensorInfo {
    /// As it is fed or fetched.
    pub name: String,
    /// Such as `f32`, or `?` if it is unknown.
    pub dtype: String,
    /// Absent if the rank is unknown, as a dimension is if its size is.
    pub shape: Option<Vec<Option<usize>>>,
}

/// A part of the model that is compiled for the TPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ClusterInfo {
    /// As the model has it.
    pub name: String,
    /// How many copies run at once.
    pub replicas: usize,
    /// In HLO, the partitions.
    pub cores_per_replica: usize,
}

/// One key and direction, over all cores.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ChannelInfo {
    /// The name that both ends use.
    pub key: String,
    /// Which way its values go.
    pub direction: Direction,
    /// Each value's type, with its shape if that is known before the run.
    pub values: Vec<String>,
    /// The first node or instruction at the device's end, if there is one.
    pub device_end: Option<String>,
    /// The first node at the host's end, if there is one.
    pub host_end: Option<String>,
    /// It is used only within a branch or a loop's body.
    pub is_conditional: bool,
}

/// The reachable nodes of one op that can't run where they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OpProblem {
    /// The op's name.
    pub op: String,
    /// What stands in its way.
    pub problem: Problem,
    /// By name.
    pub nodes: Vec<String>,
}

/// Why an op can't run where it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Problem {
    /// Neither a TensorFlow op nor a function of the library.
    #[default]
    Unknown,
    /// tpusim does not implement it.
    Unsupported,
    /// It runs only on a TPU, but is on the host.
    NeedsTpu,
    /// A TPU can't run it, it is in a cluster, and soft placement is off.
    NeedsHost,
    /// A TPU can't run it, so soft placement takes it out of its cluster.
    MovedToHost,
    /// A TPU can't run it. It is in a model without a cluster, where that does no harm.
    HostOnly,
}

impl Model {
    /// Describes the part of the model that the options' signature, fetches and targets reach. It needs no feeds, and
    /// what would stop a run is part of the answer, not an error.
    pub fn inspect(&self, options: &Options) -> Result<Inspection> {
        let inspection = self.within_limits(options, || match &self.loaded {
            Loaded::Graph(saved) => graph::inspect(saved, options),
            Loaded::Hlo(module) => Ok(hlo::inspect(module, options)),
            Loaded::Open(program) => hlo::inspect_open(program, options),
        })?;
        Ok(Inspection { format: FORMAT, ..inspection })
    }
}

impl Inspection {
    fn with_wiring(self, wiring: &Wiring) -> Inspection {
        let mut by_channel = IndexMap::<_, Vec<&WiredEnd>>::new();
        for end in wiring.ends.iter().filter(|end| !end.values.is_empty()) {
            by_channel.entry((&end.key, end.direction)).or_default().push(end);
        }
        let channels = by_channel.values().map(|ends| channel(ends)).collect();
        Inspection { channels, findings: wiring.findings(), ..self }
    }
}

fn channel(ends: &[&WiredEnd]) -> ChannelInfo {
    let first_on = |side| ends.iter().find(|end| end.side == side).map(|end| end.who.clone());
    // Whichever end knows a value's shape has the last word.
    let mut numbered = Vec::from_iter(ends.iter().flat_map(|end| end.numbered()));
    numbered.sort_by_key(|(_, value)| value.shape.0.is_some());
    let values: std::collections::BTreeMap<_, _> = numbered.into_iter().collect();
    ChannelInfo {
        key: ends[0].key.to_string(),
        direction: Direction::of(ends[0].direction),
        values: values.values().map(ToString::to_string).collect(),
        device_end: first_on(Side::Device),
        host_end: first_on(Side::Host),
        is_conditional: !ends.iter().any(|end| end.is_certain),
    }
}

/// One entry for each op and problem, the gravest first.
fn grouped(nodes: impl IntoIterator<Item = (Problem, String, String)>) -> Vec<OpProblem> {
    let mut groups = std::collections::BTreeMap::<_, Vec<String>>::new();
    nodes.into_iter().for_each(|(problem, op, node)| groups.entry((problem, op)).or_default().push(node));
    groups.into_iter().map(|((problem, op), nodes)| OpProblem { op, problem, nodes }).collect()
}
