//! What a caller may choose about a run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tpusim_hlo::eval;
use tpusim_machine::{Cabling, Chip, Time};
use tpusim_tensor::Setting;

use crate::error::bail;
use crate::format::ReadOptions;
use crate::{Array, Bridge, Caller, Limits, Partitioner, RandomStreams, Result, rewrite};

/// How matrix products and convolutions round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Numerics {
    /// As a CPU computes them.
    #[default]
    Exact,
    /// As the matrix unit does: float32 operands are cut to bfloat16 pieces, by their precision.
    Tpu,
}

impl Numerics {
    pub(crate) fn for_evaluator(self) -> eval::Numerics {
        match self {
            Numerics::Exact => eval::Numerics::Exact,
            Numerics::Tpu => eval::Numerics::Tpu,
        }
    }
}

/// The flags of `tpusim run`. Start from `Options::default()` and set the fields that you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Inputs by name. With `None` they are filled from `seed`; otherwise a missing one is an error.
    pub feeds: Option<Vec<(String, Array)>>,
    /// Outputs, as `node` or `node:1`. If empty: the signature's outputs, else the graph's sinks.
    pub fetches: Vec<String>,
    /// Nodes to run for their effects.
    pub targets: Vec<String>,
    /// Nodes to run once before the first step, in order.
    pub inits: Vec<String>,
    /// A SavedModel's signature, if not `serving_default`.
    pub signature: Option<String>,
    /// Which of a SavedModel's graphs to load, if it has several.
    pub tags: Vec<String>,
    /// Each step gets the same feeds, and variables carry over.
    pub steps: u64,
    /// The name of a built-in chip, or the path of a chip file.
    pub chip: String,
    /// The chips along each axis of a slice. By default, the smallest slice that holds the program.
    pub topology: Option<[usize; 3]>,
    /// How many equal slices share the cores. They meet over the data-centre network.
    pub slices: usize,
    /// How products round.
    pub numerics: Numerics,
    /// Compute only the values that steer control flow and shapes.
    pub timing_only: bool,
    /// With `timing_only`: loops by name, each with the trips that it makes. What steers only them is not computed.
    pub trips: Vec<(String, u64)>,
    /// Overrides each cluster's `allow_soft_placement`.
    pub soft_placement: Option<bool>,
    /// Which of TensorFlow's bridges to follow. By default the graph bridge, unless soft placement has to move an op.
    pub bridge: Option<Bridge>,
    /// Passes to leave out, such as `head-tail`.
    pub skip_passes: Vec<String>,
    /// Put what a TPU can run of a model without a cluster into one.
    pub auto_cluster: bool,
    /// A session makes the transfers of each [routine](crate::Routine) cheaper when it first calls it, as
    /// [`Model::optimize`](crate::Model::optimize) does for a model.
    pub optimize: bool,
    /// Overrides the fixed latency of the chip's host link, each way.
    pub host_latency: Option<Duration>,
    /// Overrides its bandwidth each way, in bytes a second.
    pub host_bandwidth: Option<f64>,
    /// Overrides the number of modeled threads on each host.
    pub host_threads: Option<usize>,
    /// Add seeded noise, with the measured spread, to the host's fixed costs.
    pub jitter: bool,
    /// Host ops take the time that they really take on this computer, so the report is not repeatable.
    pub measure_host_time: bool,
    /// Take the legal order of events that this seed picks. The times of such a run mean nothing.
    pub schedule: Option<u64>,
    /// For inputs that are not fed, random ops and jitter.
    pub seed: u64,
    /// Runs that share these each draw new random numbers; without them, every run starts anew. A run that computes
    /// only times leaves them as they are.
    pub streams: Option<RandomStreams>,
    /// Real threads; by default one for each processor. Results don't depend on it.
    pub threads: Option<usize>,
    /// Where ops such as summary writers may write. Without it they write nowhere.
    pub output_dir: Option<PathBuf>,
    /// The run stops after this much real time.
    pub max_time: Option<Duration>,
    /// The most that the model may ask for.
    pub limits: Limits,
    /// Hears printed lines, may stop the run, and runs the model's callbacks.
    pub caller: Option<Arc<dyn Caller>>,
    /// For a module that is still sharded. Its feeds and outputs are then whole arrays.
    pub partitioner: Option<Arc<dyn Partitioner>>,
    /// Whether the command line has had a signal.
    pub(crate) is_interrupted: fn() -> bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            feeds: None,
            fetches: Vec::new(),
            targets: Vec::new(),
            inits: Vec::new(),
            signature: None,
            tags: Vec::new(),
            steps: 1,
            chip: Chip::DEFAULT.into(),
            topology: None,
            slices: 1,
            numerics: Numerics::Exact,
            timing_only: false,
            trips: Vec::new(),
            soft_placement: None,
            bridge: None,
            skip_passes: Vec::new(),
            auto_cluster: false,
            optimize: false,
            host_latency: None,
            host_bandwidth: None,
            host_threads: None,
            jitter: false,
            measure_host_time: false,
            schedule: None,
            seed: 0,
            streams: None,
            threads: None,
            output_dir: None,
            max_time: None,
            limits: Limits::default(),
            caller: None,
            partitioner: None,
            is_interrupted: || false,
        }
    }
}

const MAX_THREADS: usize = 4096;

impl Options {
    /// Adds an input to `feeds`. Of two with one name, the later counts.
    pub fn feed(&mut self, name: impl Into<String>, value: Array) {
        self.feeds.get_or_insert_default().push((name.into(), value));
    }

    pub(crate) fn reading(&self) -> ReadOptions {
        ReadOptions { tags: self.tags.clone(), limits: self.limits }
    }

    pub(crate) fn rewriting(&self) -> rewrite::PassOptions {
        let Options { bridge, soft_placement, limits, .. } = *self;
        rewrite::PassOptions { bridge, skipped: self.skip_passes.clone(), soft_placement, limits }
    }

    /// The chosen chip, with its cabling and the overrides of its host.
    pub(crate) fn load_chip(&self) -> Result<Chip> {
        find_chip(&self.chip).map(|chip| self.overriding(chip))
    }

    pub(crate) fn overriding(&self, mut chip: Chip) -> Chip {
        for link in [&mut chip.host.to_host, &mut chip.host.to_device] {
            link.latency = self.host_latency.map_or(link.latency, |latency| Time::from_secs(latency.as_secs_f64()));
            link.bytes_per_second = self.host_bandwidth.unwrap_or(link.bytes_per_second);
        }
        chip.cabling = Cabling { topology: self.topology, slices: self.slices };
        chip.host.threads = self.host_threads.unwrap_or(chip.host.threads);
        chip
    }

    pub(crate) fn real_threads(&self) -> usize {
        self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.steps == 0 {
            bail!("{} must be at least 1", Setting::Steps);
        }
        if self.slices == 0 {
            bail!("{} must be at least 1", Setting::Slices);
        }
        if !self.trips.is_empty() && !self.timing_only {
            bail!(
                "{} needs {}, since the values of a loop whose trips are given are not its own",
                Setting::Trips,
                Setting::TimingOnly
            );
        }
        for (setting, threads) in [(Setting::Threads, self.threads), (Setting::HostThreads, self.host_threads)] {
            if threads.is_some_and(|threads| !(1..=MAX_THREADS).contains(&threads)) {
                bail!("{setting} must be from 1 to {MAX_THREADS}");
            }
        }
        if self.host_bandwidth.is_some_and(|rate| !(rate >= 1.0 && rate.is_finite())) {
            bail!("{} must be a positive rate, such as 25GB/s", Setting::HostBandwidth);
        }
        Ok(())
    }
}

/// A built-in chip by any of its names, or a chip file by its path.
pub(crate) fn find_chip(name: &str) -> Result<Chip> {
    Ok(chip_file(name).map_or_else(|| Chip::builtin(name), Chip::from_file)?)
}

/// The path that a chip's name is, if it is one.
pub(crate) fn chip_file(name: &str) -> Option<&Path> {
    let is_builtin = Chip::builtin_names().any(|builtin| builtin.eq_ignore_ascii_case(name));
    Some(Path::new(name)).filter(|path| !is_builtin && (path.is_file() || name.contains(['.', '/', '\\'])))
}
