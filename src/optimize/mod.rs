//! Makes a model's transfers cheaper: the passes propose, the simulator chooses, and `verify` checks the result.

mod output;
mod search;
#[cfg(test)]
mod tests;
mod text;
mod timing;

use serde::{Deserialize, Serialize};
use tpusim_tensor::Setting;

pub(crate) use self::output::Destination;
pub(crate) use self::search::{Effort, Found, search};
pub(crate) use self::timing::Stopwatch;
use crate::error::bail;
use crate::format::{Loaded, SavedGraph};
use crate::report::FORMAT;
use crate::rewrite::economize::{LOG_BUFFER_BYTES, Terms};
use crate::run::Job;
use crate::session::{Conditions, Listener, Relay};
use crate::verify::verify;
use crate::{Error, ErrorKind, Model, Options, Result, Verification, VerifyOptions};

/// The flags that `tpusim optimize` has beyond those of `run`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OptimizeOptions {
    /// How the result is checked; by default in four more orders of events. A tolerance of 0 also keeps each op that
    /// rounds on its own side.
    pub verify: VerifyOptions,
    /// The bytes of HBM in which one loop may gather what it logs; by default 64 MiB.
    pub log_buffer: usize,
}

impl Default for OptimizeOptions {
    fn default() -> OptimizeOptions {
        OptimizeOptions {
            verify: VerifyOptions { schedules: 4, ..VerifyOptions::default() },
            log_buffer: LOG_BUFFER_BYTES,
        }
    }
}

/// A model with cheaper transfers, and the account of them.
#[derive(Debug)]
#[non_exhaustive]
pub struct Optimized {
    /// It has been verified against the original.
    pub model: Model,
    /// What was changed.
    pub optimization: Optimization,
    /// It differs from the file that it came from.
    is_changed: bool,
}

/// The answer of `tpusim optimize`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Optimization {
    /// The version of the JSON.
    pub format: u32,
    /// The chip that the changes were chosen for.
    pub chip: String,
    /// The original's step.
    pub before: Step,
    /// The result's.
    pub after: Step,
    /// In the order in which they were made. Their gains add up to the difference.
    pub changes: Vec<Change>,
    /// Of the result against the original. A model that is unchanged has none.
    pub verification: Option<Verification>,
    /// How the model was taken, and what was left alone.
    pub notes: Vec<String>,
}

/// A simulated step, without jitter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Step {
    /// With the chip's own latency of the host link.
    pub step_ns: f64,
    /// With the least and the most that the latency may plausibly be, unless the options fix it.
    pub range_ns: Option<[f64; 2]>,
    /// Of the fullest core.
    pub peak_hbm_bytes: u64,
}

/// One change to a model, or several of a kind that were tried together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Change {
    /// The pass that made it.
    pub pass: String,
    /// As [`Advice::kind`](crate::report::Advice::kind).
    pub kind: String,
    /// The user's names of the nodes that it is about.
    pub nodes: Vec<String>,
    /// In how many places it was made. The sentences tell of the first.
    pub places: usize,
    /// What it is, as a sentence without its full stop.
    pub text: String,
    /// How to make it in the model's source.
    pub edit: String,
    /// What can be observed of it: an effect that happens later, or other rounding.
    pub caveats: Vec<String>,
    /// How much shorter it makes the step, after the changes before it.
    pub gain_ns: f64,
}

impl Optimization {
    /// An error unless the result may be used.
    pub(crate) fn check(&self) -> Result<()> {
        let Some(verification) = &self.verification else { return Ok(()) };
        let fault =
            verification.difference.as_ref().map(ToString::to_string).or_else(|| verification.inconclusive.clone());
        fault.map_or(Ok(()), |fault| Err(unverified(Error::failed(fault))))
    }
}

fn unverified(error: Error) -> Error {
    error.within("the optimized model could not be verified, so nothing is written").into_failure()
}

impl Model {
    /// Makes the changes to a TensorFlow graph's transfers that shorten its simulated step, on the inputs and the chip of
    /// these options. It is an error if the result can't be verified against the model.
    pub fn optimize(&self, options: &Options, how: &OptimizeOptions) -> Result<Optimized> {
        let optimized = self.within_limits(options, || optimize(self, options, how, &mut Relay::quiet(options)))?;
        optimized.optimization.check().map(|()| optimized)
    }
}

/// The changes that would shorten a job's step under these conditions.
pub(crate) fn advice(job: &Job, conditions: Conditions) -> Result<Vec<Change>> {
    let stopwatch = Stopwatch::new(job, conditions, &Job::rehearsed);
    search(&stopwatch, &job.usage(), usual_terms(job), Effort::Brief).map(|found| found.changes)
}

/// Loops whose trips are given gather nothing: an outer loop of the same name would be given them too.
pub(crate) fn usual_terms(job: &Job) -> Terms {
    let mut terms = Terms::of(&job.setup.chip);
    terms.log_buffer_bytes *= usize::from(job.setup.options.trips.is_empty());
    terms
}

pub(crate) fn graph_of(model: &Model) -> Result<&SavedGraph> {
    let Loaded::Graph(saved) = &model.loaded else {
        bail!(
            "only a TensorFlow graph can be optimized: HLO doesn't hold the host's half of its transfers. A benchmark \
             tells what each trip costs"
        );
    };
    Ok(saved)
}

/// The caller has to [check](Optimization::check) the result. `listener` hears only of progress.
pub(crate) fn optimize(
    model: &Model,
    options: &Options,
    how: &OptimizeOptions,
    listener: &mut dyn Listener,
) -> Result<Optimized> {
    let saved = graph_of(model)?;
    how.verify.check()?;
    let refused = [(Setting::Trips, !options.trips.is_empty()), (Setting::Schedule, options.schedule.is_some())];
    if let Some((setting, _)) = refused.iter().find(|(_, is_given)| *is_given) {
        bail!("with {setting} a step is not the model's own, so changes can't be judged by it; leave it out");
    }
    let job = Job::prepare(&model.loaded, &Options { jitter: false, measure_host_time: false, ..options.clone() })?;
    job.check_timed()?;
    let mut terms = usual_terms(&job);
    (terms.log_buffer_bytes, terms.allows_rounding) = (how.log_buffer, how.verify.tolerance != Some(0.0));
    let mut usage = job.usage();
    usage.keeps_functions = saved.folder.is_some() || !saved.signatures.is_empty();
    usage.named.extend(saved.names());
    let stopwatch = Stopwatch::new(&job, job.setup.conditions(), &Job::rehearsed);
    let Found { program, before, after, changes, remarks, .. } = search(&stopwatch, &usage, terms, Effort::Full)?;

    let original = job.source_program()?.unwrap_or_else(|| saved.program.clone());
    let with = |program| Model { file: model.file.clone(), ..Model::of(Loaded::Graph(saved.with_program(program))) };
    let (is_changed, original) = (program.is_some() || options.auto_cluster, with(original));
    let result = program.map(with);
    let max_time = job.setup.stop.max_time.map(|(began, limit)| limit.saturating_sub(began.elapsed()));
    let options = Options { auto_cluster: false, max_time, ..options.clone() };
    let verification =
        result.as_ref().map(|result| verified(&original, result, &options, how, listener)).transpose()?;
    let (chip, notes) = (job.setup.chip.name.clone(), [job.notes(), remarks].concat());
    let optimization = Optimization { format: FORMAT, chip, before, after, changes, verification, notes };
    Ok(Optimized { model: result.unwrap_or(original), optimization, is_changed })
}

fn verified(
    original: &Model,
    result: &Model,
    options: &Options,
    how: &OptimizeOptions,
    listener: &mut dyn Listener,
) -> Result<Verification> {
    let how = VerifyOptions { excuses_own_races: true, ..how.verify.clone() };
    let verification = verify(original, Some(result), options, &how, listener);
    let verification =
        verification.map_err(|error| if error.kind() == ErrorKind::Stopped { error } else { unverified(error) })?;
    verification.check_finished().map(|()| verification)
}

impl SavedGraph {
    fn with_program(&self, program: crate::graph::Program) -> SavedGraph {
        let SavedGraph { signatures, restore, collected, folder, original, .. } = self;
        SavedGraph {
            program,
            signatures: signatures.clone(),
            restore: restore.clone(),
            collected: collected.clone(),
            folder: folder.clone(),
            original: original.clone(),
        }
    }

    /// The nodes that its signatures and collections name.
    fn names(&self) -> impl Iterator<Item = crate::graph::Name> {
        let tensors = self.signatures.values().flat_map(|signature| signature.outputs.values());
        tensors.chain(&self.collected).map(|tensor| tensor.split(':').next().unwrap_or(tensor).into())
    }
}
