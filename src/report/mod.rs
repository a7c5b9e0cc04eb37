//! The report of a run: its fields, which are those of the JSON, and its forms for people.

pub(crate) mod csv;
mod facts;
mod fold;
mod host_copies;
pub(crate) mod html;
mod launch_work;
mod padding;
pub(crate) mod perfetto;
mod profile_text;
mod programs;
pub(crate) mod table;
mod text;
mod tracks;
mod untimed;
mod values;
mod waits;
pub(crate) mod xprof;

pub(crate) use facts::{Facts, GraphFacts};
pub use host_copies::HostCopyReport;
pub use programs::ProgramReport;
use serde::{Deserialize, Serialize};
pub(crate) use values::{element, preview};
pub use waits::WaitReport;

use crate::Bridge;
pub use crate::session::WaitCause;

/// The version of the JSON. Fields may be added without changing it.
pub(crate) const FORMAT: u32 = 1;

/// Times are simulated nanoseconds for one step, the mean if there were several. Counts and bytes are totals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
#[non_exhaustive]
pub struct Report {
    /// The version of the JSON.
    pub format: u32,
    /// The chip's name.
    pub chip: String,
    /// The script whose whole process is the one step, if it is a script's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// Which of TensorFlow's bridges the partition follows. Absent for HLO, and for a graph without a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bridge: Option<Bridge>,
    /// How many ran a program.
    pub cores: usize,
    /// How many were simulated.
    pub steps: u64,
    /// Why this program has no times and no peak, if it asks for something whose cost is not modeled. The JSON then
    /// lacks those fields; here `step_ns` is NaN, and the others are 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untimed: Option<String>,
    /// The run was stopped, so this is only the report so far.
    pub stopped: bool,
    /// From the launch to the last result, the launch's own cost included.
    pub step_ns: f64,
    /// Over the steps.
    pub step_latency_ns: Latency,
    /// The launch's own cost, on the slowest core.
    pub launch_ns: f64,
    /// Computing or held up by collectives, on the slowest core.
    pub device_busy_ns: f64,
    /// The part of `device_busy_ns` for which collectives hold that core up.
    pub collective_exposed_ns: f64,
    /// The rest of the time that its collectives would take one after another.
    pub collective_hidden_ns: f64,
    /// Waiting for the host, on the slowest core.
    pub host_stall_ns: f64,
    /// Waiting for other cores to reach a collective, on the slowest core.
    pub peer_stall_ns: f64,
    /// Absent if there are no transfers, or the caller chose their latency and gave no range.
    pub step_range: Option<StepRange>,
    /// Of the core that needs most: its live buffers, and the program that runs.
    pub peak_hbm_bytes: u64,
    /// A program's peak if the compiler chose a layout that pads one large array over four times. Absent if none does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub padded_peak_hbm_bytes: Option<u64>,
    /// Of one device.
    pub hbm_capacity_bytes: u64,
    /// At the peak, largest first.
    pub largest_buffers: Vec<Buffer>,
    /// In the whole run.
    pub launches: u64,
    /// In the order of their first launches.
    pub programs: Vec<ProgramReport>,
    /// Where a session's caller leaves the device idle, the costliest first.
    pub waits: Vec<WaitReport>,
    /// The user's view of the transfers.
    pub trips: Vec<TripReport>,
    /// The same transfers, by key, core and direction.
    pub channels: Vec<ChannelReport>,
    /// What programs copy to and from the host's memory, which needs no channel.
    pub host_copies: Vec<HostCopyReport>,
    /// What regions do before a launch or after it, with no channel.
    pub launch_work: Vec<LaunchWork>,
    /// The instructions that the first core ran. Those that a fusion covers count towards its root.
    pub ops: Vec<OpReport>,
    /// Only a benchmark has it. The parts add up to `step_ns`, longest first.
    pub critical_path: Vec<PathPart>,
    /// Only a benchmark has it. The largest gain comes first.
    pub advice: Vec<Advice>,
    /// How the model was taken.
    pub notes: Vec<String>,
    /// What may go wrong on a real TPU.
    pub warnings: Vec<String>,
}

/// The step time at both ends of the plausible range of the host link's fixed latency.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StepRange {
    /// The step at the low end.
    pub low_ns: f64,
    /// The step at the high end.
    pub high_ns: f64,
    /// The latency each way at the low end.
    pub low_latency_ns: f64,
    /// The latency each way at the high end.
    pub high_latency_ns: f64,
    /// Otherwise the run was too long to repeat, and these assume that no transfer is hidden behind other work.
    pub simulated: bool,
    /// The latencies are those of the user's chip file.
    pub from_chip_file: bool,
}

/// An array in HBM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Buffer {
    /// Of the instruction that makes it.
    pub name: String,
    /// With its padding.
    pub bytes: u64,
}

/// Which way a value crosses the host link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// From a core.
    #[default]
    ToHost,
    /// From the host.
    ToDevice,
}

/// The transfers of one key, core and direction. The values that one op sends together are one transfer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ChannelReport {
    /// The program at the device's end; empty for a feed, which all programs share.
    pub program: String,
    /// The name that both ends use.
    pub key: String,
    /// The core at the device's end.
    pub core: usize,
    /// Which way its values go.
    pub direction: Direction,
    /// The transfers in the whole run.
    pub count: u64,
    /// In each transfer.
    pub values: usize,
    /// In the whole run.
    pub bytes: u64,
    /// Of one transfer.
    pub latency_ns: Latency,
    /// Of the mean transfer.
    pub stages_ns: Stages,
    /// How long the core stands still for this channel in a step.
    pub stall_ns: f64,
}

/// A distribution of times. The percentiles have three significant digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Latency {
    /// Exact.
    pub mean: f64,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// Exact.
    pub max: f64,
}

/// The parts of a latency, which add up to its mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stages {
    /// Waiting behind other work or transfers.
    pub queue: f64,
    /// The cost of a transfer, whatever its size.
    pub fixed: f64,
    /// Its bytes at the link's bandwidth.
    pub wire: f64,
    /// Between the host's layout and the device's.
    pub convert: f64,
    /// Only a round trip has it.
    pub host_work: f64,
}

/// Which ways a trip has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TripKind {
    /// The core sends, and the host replies.
    #[default]
    RoundTrip,
    /// The core only sends.
    ToHost,
    /// The core only receives.
    ToDevice,
}

/// One region, callback, predicate or feed, over all the cores that make it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TripReport {
    /// The user's own name for it where there is one, else its first key.
    pub name: String,
    /// `file:line`, if the model says.
    pub source: String,
    /// Which ways it has.
    pub kind: TripKind,
    /// The program that makes it; empty for a feed.
    pub program: String,
    /// Of its channels.
    pub keys: Vec<String>,
    /// In the whole run.
    pub count: u64,
    /// How many make it.
    pub cores: usize,
    /// Of one trip.
    pub latency_ns: Latency,
    /// Of the mean trip.
    pub stages_ns: Stages,
    /// How long the mean core stands still for it in a step.
    pub stall_ns: f64,
    /// For how much of a step it is under way while the core does not stand still for it.
    pub hidden_ns: f64,
    /// In a benchmark: the step time if its transfers and host work took none, found by simulating again.
    pub step_if_free_ns: Option<f64>,
}

/// When the host does some work for a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaunchSide {
    /// Its results are arguments of the launch.
    #[default]
    BeforeLaunch,
    /// It reads results of the launch.
    AfterLaunch,
}

/// The part of a region that needs only its cluster's inputs, or that feeds only its results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LaunchWork {
    /// From the user's names of its nodes.
    pub name: String,
    /// The cluster that it has left.
    pub cluster: String,
    /// Which end of the launch it is at.
    pub when: LaunchSide,
    /// The ops that ran in the whole run, over all replicas.
    pub count: u64,
    /// Of the mean replica's ops in a step. The step is longer by that, unless some run side by side.
    pub time_ns: f64,
}

/// An instruction that a core ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OpReport {
    /// As in the HLO.
    pub name: String,
    /// The program that it is in.
    pub program: String,
    /// Such as `dot`.
    pub opcode: String,
    /// The user's node or primitive, if the model says.
    pub origin: String,
    /// `file:line`, if the model says.
    pub source: String,
    /// The unit that decides its time: `matrix`, `vector`, `hbm`, `links`, `overhead`, `host` or `none`.
    pub bound: String,
    /// For a transfer, its channel's key.
    pub key: String,
    /// How often it ran in the whole run.
    pub count: u64,
    /// In a step.
    pub time_ns: f64,
    /// In a step, with what is fused into it. A multiply-add is two.
    pub flops: f64,
    /// What it reads and writes in a step, without padding, be that in HBM or on the chip.
    pub bytes_accessed: f64,
}

/// All that one activity adds to the critical path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PathPart {
    /// `launch`, `caller`, `compute`, `collective`, `queue`, `fixed`, `wire`, `convert` or `host_work`.
    pub kind: String,
    /// The trip, host node or collective; for `compute`, the unit that bounds it.
    pub name: String,
    /// In a step.
    pub time_ns: f64,
}

/// A change to one trip, with its simulated gain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Advice {
    /// `avoid_predicate`, `drop_wait`, `faster_input`, or the kind of one of the optimizer's changes, such as `merge_values`.
    pub kind: String,
    /// The [`TripReport::name`] or the [`WaitReport::source`] that it is about.
    pub trip: String,
    /// As a sentence.
    pub text: String,
    /// How much shorter the step would be.
    pub gain_ns: f64,
}
