//! All that a user may choose, and the one place where what they give for it is understood. The command line and the
//! Python package both fill [`Settings`].

mod given;
mod options;
mod partitioner;
mod slice;
mod wording;

use std::path::PathBuf;

pub use given::Given;
pub use options::{Numerics, Options};
pub(crate) use options::{chip_file, find_chip};
pub use partitioner::{Partitioned, Partitioner};
pub use slice::Slice;
pub use tpusim_tensor::setting::{Setting, Value, Wording, with_wording};
pub use wording::as_flag;

use crate::format::{self, Claims};
use crate::{Array, Bridge, Result};

/// The options of a run, and the files that it reads and writes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// How to run.
    pub options: Options,
    /// Where the outputs go, as an `.npz`.
    pub out: Option<PathBuf>,
    /// Where the report goes.
    pub json: Option<PathBuf>,
    /// Where a Perfetto trace goes.
    pub trace: Option<PathBuf>,
    /// Where a one-page report goes.
    pub html: Option<PathBuf>,
    /// The folder that gets a profile for XProf.
    pub xprof: Option<PathBuf>,
    /// The devices of a script's [slice](Settings::slice).
    pub cores: Option<usize>,
    /// Files of named arrays, which come before those of one array.
    feed_archives: Vec<PathBuf>,
    feed_files: Vec<(String, PathBuf)>,
    /// Otherwise a benchmark takes its own number.
    has_steps: bool,
}

impl From<Options> for Settings {
    fn from(options: Options) -> Settings {
        Settings { options, ..Settings::default() }
    }
}

impl Settings {
    /// All that [`set`](Settings::set) takes.
    pub const ALL: &[Setting] = {
        use Setting::*;
        &[
            Tags,
            SoftPlacement,
            Bridge,
            SkipPasses,
            AutoCluster,
            Feed,
            Feeds,
            Fetches,
            Targets,
            Inits,
            Signature,
            Chip,
            Cores,
            Topology,
            Slices,
            Optimize,
            Steps,
            Numerics,
            TimingOnly,
            Trips,
            HostLatency,
            HostBandwidth,
            HostThreads,
            HostTime,
            Jitter,
            Schedule,
            Seed,
            Threads,
            OutputDir,
            Out,
            Json,
            Trace,
            Html,
            Xprof,
            MaxTime,
            MaxNesting,
            MaxCallDepth,
            MaxCopies,
            MaxTensorSize,
            MaxSteeringSize,
            MaxCores,
            MaxDecompressed,
        ]
    };

    /// Sets one, or adds to one that is a list. The error says what was expected, for the front end to put in a
    /// sentence that names the setting.
    pub fn set(&mut self, setting: Setting, given: Given<'_>) -> Result<(), String> {
        let (limits, options) = (self.options.limits, &mut self.options);
        match setting {
            Setting::Tags => options.tags.push(given.text()?.into()),
            Setting::SoftPlacement => options.soft_placement = Some(given.switch()?),
            Setting::Bridge => {
                options.bridge = Some(given.choice(&[("graph", Bridge::Graph), ("mlir", Bridge::Mlir)])?)
            }
            Setting::SkipPasses => options.skip_passes.push(given.text()?.trim().into()),
            Setting::AutoCluster => options.auto_cluster = given.switch()?,
            Setting::Feed => self.feed_files.push(given.named_file()?),
            Setting::Feeds => self.feed_archives.push(given.path()?),
            Setting::Fetches => options.fetches.push(given.text()?.into()),
            Setting::Targets => options.targets.push(given.text()?.into()),
            Setting::Inits => options.inits.push(given.text()?.into()),
            Setting::Signature => options.signature = Some(given.text()?.into()),
            Setting::Chip => options.chip = given.text()?.into(),
            Setting::Cores => self.cores = Some(given.count()?),
            Setting::Topology => options.topology = Some(given.axes()?),
            Setting::Slices => options.slices = given.count()?,
            Setting::Optimize => options.optimize = given.switch()?,
            Setting::Steps => (options.steps, self.has_steps) = (given.count()?, true),
            Setting::Numerics => {
                options.numerics = given.choice(&[("exact", Numerics::Exact), ("tpu", Numerics::Tpu)])?
            }
            Setting::TimingOnly => options.timing_only = given.switch()?,
            Setting::Trips => options.trips.push(given.named_count()?),
            Setting::HostLatency => options.host_latency = Some(given.duration()?),
            Setting::HostBandwidth => options.host_bandwidth = Some(given.rate()?),
            Setting::HostThreads => options.host_threads = Some(given.count()?),
            Setting::HostTime => {
                options.measure_host_time =
                    given.choice(&[("modeled", false), ("measured", true), ("model", false)])?;
            }
            Setting::Jitter => options.jitter = given.switch()?,
            Setting::Schedule => options.schedule = Some(given.count()?),
            Setting::Seed => options.seed = given.count()?,
            Setting::Threads => options.threads = Some(given.count()?),
            Setting::OutputDir => options.output_dir = Some(given.path()?),
            Setting::Out => self.out = Some(given.path()?),
            Setting::Json => self.json = Some(given.path()?),
            Setting::Trace => self.trace = Some(given.path()?),
            Setting::Html => self.html = Some(given.path()?),
            Setting::Xprof => self.xprof = Some(given.path()?),
            Setting::MaxTime => options.max_time = Some(given.time_limit()?),
            Setting::MaxNesting => options.limits = limits.max_nesting(given.count()?),
            Setting::MaxCallDepth => options.limits = limits.max_call_depth(given.count()?),
            Setting::MaxCopies => options.limits = limits.max_copies(given.count()?),
            Setting::MaxTensorSize => options.limits = limits.max_tensor_size(given.bytes()?),
            Setting::MaxSteeringSize => options.limits = limits.max_steering_size(given.bytes()?),
            Setting::MaxCores => options.limits = limits.max_cores(given.count()?),
            Setting::MaxDecompressed => options.limits = limits.max_decompressed(given.bytes()?),
            _ => return Err("it is no setting of a run".into()),
        }
        if self.options.jitter && self.options.schedule.is_some() {
            return Err(format!("{} can't be used with {}", Setting::Jitter, Setting::Schedule));
        }
        Ok(())
    }

    /// The same for a benchmark: with jitter, 1000 steps unless they were [set](Settings::set), and no values unless
    /// they are wanted.
    #[must_use]
    pub fn for_bench(&self) -> Settings {
        let steps = if self.has_steps { self.options.steps } else { BENCH_STEPS };
        Settings {
            options: bench_options(Options { steps, ..self.options.clone() }, self.out.is_some()),
            ..self.clone()
        }
    }

    /// The options, with the feeds that are in files.
    pub fn read_feeds(&self) -> Result<Options> {
        let (mut options, reading) = (self.options.clone(), self.options.reading());
        for path in &self.feed_archives {
            let arrays = Array::named(format::read_npz(path, &reading)?);
            options.feeds.get_or_insert_default().extend(arrays);
        }
        for (name, path) in &self.feed_files {
            options.feed(name, Array(format::read_npy(path, &reading)?));
        }
        Ok(options)
    }

    /// Claims the files that it names for reading.
    pub(crate) fn claim_inputs(&self, claims: &mut Claims) {
        self.feed_files.iter().for_each(|(_, path)| claims.read(&Setting::Feed.to_string(), path));
        self.feed_archives.iter().for_each(|path| claims.read(&Setting::Feeds.to_string(), path));
        chip_file(&self.options.chip).iter().for_each(|path| claims.read(&Setting::Chip.to_string(), path));
    }
}

/// A benchmark's steps, unless the caller says otherwise: enough for a 99.9th percentile.
const BENCH_STEPS: u64 = 1000;

/// A benchmark has jitter. It computes no values unless they are wanted or timed, since the times are the same.
pub(crate) fn bench_options(options: Options, wants_values: bool) -> Options {
    let timing_only = options.timing_only || !(wants_values || options.measure_host_time);
    Options { jitter: true, timing_only, ..options }
}
