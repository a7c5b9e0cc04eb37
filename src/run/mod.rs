//! A model as a session's client. A [`Job`] is made ready once, and simulated any number of times, on any feeds.

mod feeds;
mod graph;
mod hlo;
mod interface;
mod recording;
mod restored;
pub(crate) mod symbolic;
mod variants;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use graph::{GraphJob, partition, plan};
pub(crate) use hlo::{HloJob, argument_shapes, with_cores};
pub use interface::Signature;
pub(crate) use interface::{DEFAULT_SIGNATURE, Endpoint, Interface};
pub(crate) use recording::name as recorded_name;
use tpusim_machine::{Noise, Observer, Payload};
use tpusim_tensor::Setting;

use crate::format::{Loaded, SavedGraph};
use crate::ops::HostState;
use crate::plan::Plans;
use crate::report::{Facts, GraphFacts};
use crate::rewrite::Notes;
use crate::session::{Conditions, Listener, Session, Setup, Watch, past_the_clock};
use crate::study::Study;
use crate::wiring::{self, Finding, Wiring};
use crate::{Array, ErrorKind, Options, Report, Result};

/// By name. A run that computes only times has their shapes.
pub(crate) type Outputs = Vec<(String, Payload)>;
pub(crate) type Observers = Vec<Box<dyn Observer>>;

#[derive(Clone)]
pub(crate) struct Job {
    pub setup: Arc<Setup>,
    pub work: Workload,
    /// How the feeds were taken.
    feed_notes: Vec<String>,
    /// What the passes did that the user should hear of.
    passes: Arc<Notes>,
    /// What the static check of the channels found.
    warnings: Arc<[Finding]>,
    /// Only a graph with regions keeps it.
    source: Option<Arc<variants::OriginalGraph>>,
}

#[derive(Clone)]
pub(crate) enum Workload {
    Graph(GraphJob),
    Hlo(HloJob),
}

pub(crate) struct Simulation {
    /// The last step's outputs, or the fault that ended the run.
    pub outcome: Result<Outputs>,
    /// As the run has left it.
    pub session: Session,
    pub state: HostState,
}

impl Simulation {
    pub fn is_stopped(&self) -> bool {
        self.outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Stopped)
    }
}

impl Job {
    pub fn prepare(model: &Loaded, options: &Options) -> Result<Job> {
        Job::unchecked(model, options)?.checked()
    }

    /// Fails if a channel is certainly miswired.
    pub fn checked(self) -> Result<Job> {
        wiring::refuse_faults(&self.warnings).map(|()| self)
    }

    /// It may be miswired, and then runs into its fault.
    pub fn unchecked(model: &Loaded, options: &Options) -> Result<Job> {
        Job::unfed(model, options)?.fed(options)
    }

    /// All that does not depend on the feeds. Only a module with symbolic sizes is made for their shapes.
    pub fn unfed(model: &Loaded, options: &Options) -> Result<Job> {
        let setup = Setup::new(&Options { feeds: None, ..options.clone() })?;
        let saved = match model {
            Loaded::Hlo(module) => return Ok(Job::new(Workload::Hlo(HloJob::new(module.clone(), options)?), setup)),
            Loaded::Open(_) => return Job::unfed(&*model.fixed(options)?, options),
            Loaded::Graph(saved) => saved,
        };
        let (program, interface, mut passes) = partition(saved, options)?;
        let graph = GraphJob::new(program, &interface, saved.folder.clone(), None)?;
        if graph.plans().clusters().next().is_none() {
            let cure = if options.auto_cluster { "" } else { &format!(" {} tries it on a TPU.", Setting::AutoCluster) };
            passes.remarks.insert(0, format!("The model has no TPU cluster, so all of it ran on the host.{cure}"));
        }
        let job = Job { passes: Arc::new(passes), ..Job::new(Workload::Graph(graph), setup) };
        job.with_source(saved, || Interface::of(saved, options))
    }

    /// For a routine of the session that has this setup.
    pub fn of_graph(saved: &SavedGraph, interface: Interface, setup: &Arc<Setup>) -> Result<Job> {
        let (program, anchored, passes) =
            graph::partition_for(saved.program.clone(), interface.clone(), &setup.options, None)?;
        let graph = GraphJob::new(program, &anchored, None, None)?;
        Job { passes: Arc::new(passes), ..Job::new(Workload::Graph(graph), setup.clone()) }
            .with_source(saved, || Ok(interface))
    }

    /// For work that no pass is left to run on. It has no feeds yet.
    pub fn of(work: Workload, options: &Options) -> Result<Job> {
        Ok(Job::new(work, Setup::new(options)?))
    }

    fn new(work: Workload, setup: Arc<Setup>) -> Job {
        let warnings = match &work {
            Workload::Graph(graph) => Wiring::of_graph(graph.plans(), &setup.options.limits).findings(),
            Workload::Hlo(hlo) => Wiring::of_module(hlo.module()).findings(),
        };
        Job { setup, work, feed_notes: Vec::new(), passes: Arc::default(), warnings: warnings.into(), source: None }
    }

    /// The job for one call. Of `options` only the feeds and the caller may differ from those that it was made with.
    pub fn fed(&self, options: &Options) -> Result<Job> {
        let mut feed_notes = Vec::new();
        let work = match &self.work {
            Workload::Graph(graph) => Workload::Graph(graph.fed(options, &mut feed_notes)?),
            Workload::Hlo(hlo) => Workload::Hlo(hlo.fed(options, &mut feed_notes)?),
        };
        let (setup, passes) = (self.setup.restarted(Arc::new(options.clone())), self.passes.clone());
        Ok(Job { setup, work, feed_notes, passes, warnings: self.warnings.clone(), source: self.source.clone() })
    }

    /// The observers see the steps, and not what initializes the model.
    pub fn simulate(&self, conditions: Conditions, observers: Observers, listener: &mut dyn Listener) -> Simulation {
        let mut session = Session::under(&self.setup, conditions);
        let (mut watch, mut state) = (Watch::new(listener, &session), HostState::new(session.conditions.seed));
        let outcome = session.guarded(|session| match &self.work {
            Workload::Graph(graph) => graph.run(session, observers, &mut watch, &mut state),
            Workload::Hlo(hlo) => hlo.run(session, observers, &mut watch),
        });
        session.end_step();
        let outcome = match session.machine.tally().overflows() {
            true => Err(past_the_clock(watch.steps_done)),
            false => outcome.map_err(|error| wiring::with_warnings(error, &self.warnings)),
        };
        Simulation { outcome, session, state }
    }

    /// Simulates and reports, up to the fault if there is one.
    pub fn run(
        &self,
        conditions: Conditions,
        observers: Observers,
        listener: &mut dyn Listener,
    ) -> (Simulation, Report) {
        let simulation = self.simulate(conditions, observers, listener);
        let report = self.study(&simulation.session, |study| study.report(simulation.outcome.is_ok()));
        let stopped = simulation.is_stopped();
        (simulation, Report { stopped, ..report })
    }

    /// Lends `work` the means to time the session's run again.
    pub fn study<T>(&self, session: &Session, work: impl FnOnce(&Study<'_>) -> T) -> T {
        let log = &session.log;
        let again = |conditions: Conditions| match log.whole_steps() >= conditions.steps {
            true => log.replay(&self.setup, conditions),
            false => self.rehearse(conditions),
        };
        work(&Study { session, facts: self.facts(), again: &again })
    }

    /// The times without noise and without values; nothing if they can't be simulated, or the job is stopped.
    fn rehearse(&self, conditions: Conditions) -> Option<Session> {
        self.setup.stop.check().ok()?;
        let conditions = Conditions {
            noise: Noise::None,
            timing_only: !self.setup.options.measure_host_time,
            is_rehearsal: true,
            most_sends_kept: 0,
            ..conditions
        };
        self.rehearsed(conditions).ok()
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            notes: self.notes(),
            warnings: self.warnings.iter().map(|warning| warning.message.clone()).collect(),
            untimed: self.untimed(),
            graphs: Vec::from_iter(self.plans().map(|plans| GraphFacts::new(plans, &self.passes.moved_to_host))),
        }
    }

    /// What the user should know about how the model was taken.
    pub fn notes(&self) -> Vec<String> {
        let lowered = if let Workload::Graph(graph) = &self.work { graph.notes() } else { Vec::new() };
        [self.feed_notes.clone(), self.passes.remarks.clone(), self.setup.notes(), lowered].concat()
    }

    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }

    /// Why it has values but no times, if that is so.
    fn untimed(&self) -> Option<&str> {
        match &self.work {
            Workload::Graph(graph) => graph.untimed(&self.setup.options),
            Workload::Hlo(hlo) => hlo.untimed(),
        }
    }

    /// Comes before anything that is only about times.
    pub fn check_timed(&self) -> Result<()> {
        self.untimed().map_or(Ok(()), |reason| Err(tpusim_hlo::untimed(reason).into()))
    }

    /// By key: the user's names of the ops in its region.
    pub fn regions(&self) -> BTreeMap<&str, Vec<&str>> {
        self.plans().map(Plans::regions).unwrap_or_default()
    }

    /// Only a graph has them.
    pub fn plans(&self) -> Option<&Plans> {
        match &self.work {
            Workload::Graph(graph) => Some(graph.plans()),
            Workload::Hlo(_) => None,
        }
    }
}

/// With `--timing-only` there are none, even if one happened to be computed.
pub(crate) fn computed(outputs: Outputs, options: &Options) -> Vec<(String, Array)> {
    let data = |(name, payload)| if let Payload::Data(tensor) = payload { Some((name, Array(tensor))) } else { None };
    outputs.into_iter().filter(|_| !options.timing_only).filter_map(data).collect()
}
