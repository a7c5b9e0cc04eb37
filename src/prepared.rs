//! A model that is rewritten, planned and compiled once, and called any number of times.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tpusim_stablehlo::Program;

use crate::format::{Claims, Loaded};
use crate::profile::{bench_conditions, profile};
use crate::run::Job;
use crate::run::symbolic::Sizes;
use crate::session::Relay;
use crate::settings::bench_options;
use crate::{Array, Caller, Files, Model, Options, Report, Result, Settings};

/// Each call starts from the model's own state, on a machine at time zero. It writes the settings' files.
pub struct Prepared {
    jobs: Jobs,
    settings: Settings,
    /// For the page.
    name: String,
    inputs: Claims,
}

enum Jobs {
    One(Box<Job>),
    /// For a module with symbolic sizes.
    ByShapes(Arc<Program>, Mutex<FxHashMap<Sizes, Job>>),
}

impl Jobs {
    fn fed(&self, options: &Options) -> Result<Job> {
        let (program, known) = match self {
            Jobs::One(job) => return job.fed(options),
            Jobs::ByShapes(program, known) => (program, known),
        };
        match known.lock().unwrap_or_else(PoisonError::into_inner).entry(Sizes::of(program, options)?) {
            Entry::Occupied(job) => job.get().fed(options),
            Entry::Vacant(place) => {
                // The job outlives this call, and a caller may be waiting to be dropped.
                let lasting = Options { caller: None, ..options.clone() };
                place.insert(Job::unfed(&Loaded::Open(program.clone()), &lasting)?).fed(options)
            }
        }
    }
}

/// What may differ between two calls of a [`Prepared`] model. What is not given is as in its settings.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Call {
    /// As [`Options::feeds`].
    pub feeds: Option<Vec<(String, Array)>>,
    /// As [`Options::caller`]. Its [callbacks](Caller::callbacks) must be the same in each call.
    pub caller: Option<Arc<dyn Caller>>,
}

impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Prepared").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What a run gave.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// The last step's, by name. Empty if only times were asked for.
    pub outputs: Vec<(String, Array)>,
    /// A graph's variables after the last step, by name. Empty if only times were asked for.
    pub variables: Vec<(String, Array)>,
    /// The lines that the host printed.
    pub printed: Vec<String>,
    /// Where the time went.
    pub report: Report,
}

impl Run {
    /// The output of this name.
    pub fn output(&self, name: &str) -> Option<&Array> {
        self.outputs.iter().find(|(own, _)| own == name).map(|(_, array)| array)
    }
}

impl Model {
    /// Rewrites, simulates and reports. The model itself is not changed.
    pub fn run(&self, options: &Options) -> Result<Run> {
        self.prepare("", &Settings::from(options.clone()))?.run(Call::default())
    }

    /// Simulates `options.steps` steps with jitter and without values. The report has percentiles, the critical path and
    /// advice.
    pub fn bench(&self, options: &Options) -> Result<Report> {
        self.prepare("", &bench_options(options.clone(), false).into())?.bench(Call::default())
    }

    /// Does all that a run needs and that depends on no feed. `name` is what the page calls the model.
    pub fn prepare(&self, name: &str, settings: &Settings) -> Result<Prepared> {
        let jobs = match &self.loaded {
            Loaded::Open(program) => Jobs::ByShapes(program.clone(), Mutex::default()),
            fixed => Jobs::One(self.within_limits(&settings.options, || Job::unfed(fixed, &settings.options))?.into()),
        };
        let mut inputs = Claims::default();
        self.claim_files(&mut inputs);
        Ok(Prepared { jobs, settings: settings.clone(), name: name.into(), inputs })
    }
}

impl Prepared {
    /// As [`Model::run`].
    pub fn run(&self, call: Call) -> Result<Run> {
        self.with_job(call, |job, mut files| {
            let (options, mut relay) = (&job.setup.options, Relay::new(&job.setup.options));
            let (mut simulation, report) = files.run(job, job.setup.conditions(), &mut relay);
            files.save_job(&self.name, job, &mut simulation, &report)?;
            let variables = if options.timing_only { Vec::new() } else { Array::named(simulation.state.variables()) };
            let outputs = crate::run::computed(simulation.outcome?, options);
            Ok(Run { outputs, variables, printed: relay.printed.unwrap_or_default(), report })
        })
    }

    /// As [`Model::bench`], if the settings were made [for that](Settings::for_bench).
    pub fn bench(&self, call: Call) -> Result<Report> {
        self.with_job(call, |job, mut files| {
            let (conditions, quiet) = (bench_conditions(&job.setup), &mut Relay::quiet(&job.setup.options));
            let (mut simulation, report) = profile(job, conditions, files.observers(), quiet);
            files.save_job(&self.name, job, &mut simulation, &report).map(|()| report)
        })
    }

    /// How many programs its calls have compiled.
    pub fn compilations(&self) -> usize {
        match &self.jobs {
            Jobs::One(job) => job.setup.compilations(),
            Jobs::ByShapes(_, known) => {
                known.lock().unwrap_or_else(PoisonError::into_inner).values().map(|job| job.setup.compilations()).sum()
            }
        }
    }

    fn with_job<T: Send>(&self, call: Call, work: impl FnOnce(&Job, Files) -> Result<T> + Send) -> Result<T> {
        self.settings.options.limits.enforce(|| {
            let own = self.settings.read_feeds()?;
            let options = Options { feeds: call.feeds.or(own.feeds), caller: call.caller.or(own.caller), ..own };
            let (mut files, job) = (Files::open(&self.settings, self.inputs.clone())?, self.jobs.fed(&options)?);
            files.check(&self.name, &job)?;
            work(&job, files)
        })
    }
}
