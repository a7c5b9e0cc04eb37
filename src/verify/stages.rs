//! The forms of a model that are executed and compared.

use std::rc::Rc;
use std::sync::Arc;

use tpusim_hlo::Module;
use tpusim_hlo::passes::flatten_call_graph;
use tpusim_tensor::setting::{Setting, Value};

use super::Method;
use super::direct::{DeviceOps, Execution, form_of};
use crate::error::bail;
use crate::format::{Loaded, SavedGraph};
use crate::graph::{ChangeWatch, Program};
use crate::passes::FLATTEN;
use crate::plan::ForeignOps;
use crate::rewrite::{self, EXTRACT_OUTSIDE, MARK_OUTSIDE, Pass, REPLICATE};
use crate::run::{GraphJob, HloJob, Interface, Job, Workload};
use crate::{Numerics, Options, Result};

const AS_WRITTEN: &str = "as written";

pub(super) struct Stage {
    pub name: String,
    pub method: Method,
    pub job: Rc<Job>,
    /// What the plain interpreter runs on the job's feeds, in place of the job.
    pub module: Option<Arc<Module>>,
}

/// The first stage is the reference, and the last is what `run` would run. They may be the same.
#[derive(Default)]
pub(super) struct Lineup {
    pub stages: Vec<Stage>,
    pub idle_passes: Vec<String>,
    pub notes: Vec<String>,
    /// The stages are two models, whose variables need not have the same names.
    pub has_two_models: bool,
    /// What the trials don't fetch, and why.
    pub left_out: Vec<(String, &'static str)>,
}

impl Lineup {
    pub fn new(model: &Loaded, other: Option<&Loaded>, options: &Options) -> Result<Lineup> {
        let mut options =
            Options { output_dir: None, streams: None, partitioner: None, measure_host_time: false, ..options.clone() };
        let mut notes = Vec::new();
        if options.timing_only {
            notes.push(format!("{} computes no outputs, so only their shapes were compared.", Setting::TimingOnly));
        } else if matches!(model, Loaded::Graph(_)) && std::mem::take(&mut options.numerics) != Numerics::Exact {
            let exact = Setting::Numerics.at(Value::Choice("exact"));
            notes.push(format!("The host has no matrix unit, so every stage ran with {exact}."));
        }
        let mut lineup = match (model, other) {
            (Loaded::Graph(saved), None) => Lineup::of_graph(saved, &options)?,
            (Loaded::Hlo(module), None) => Lineup::of_module(module, &options)?,
            (Loaded::Open(_), None) => return Err(crate::model::refuse_open()),
            (_, Some(other)) => Lineup::of_two(model, other, options)?,
        };
        if lineup.stages.len() == 1 && lineup.notes.is_empty() {
            notes.push("No pass changes the model, so it was compared only with another run of itself.".into());
        }
        lineup.notes.extend(notes);
        Ok(lineup)
    }

    fn of_two(model: &Loaded, other: &Loaded, mut options: Options) -> Result<Lineup> {
        let mut left_out = Vec::new();
        let own = match (model, other) {
            (Loaded::Hlo(module), Loaded::Hlo(_)) => Lineup::of_module(module, &options),
            (Loaded::Graph(saved), Loaded::Graph(second)) => {
                let offered = Interface::of(second, &options).map_or(Vec::new(), |interface| interface.outputs);
                // The other may have sinks of its own, so it is asked for the first's.
                options.fetches = Interface::of(saved, &options)?.outputs.into_iter().map(|it| it.name).collect();
                let extra = offered.iter().filter(|output| !options.fetches.contains(&output.name));
                left_out.extend(extra.map(|output| (format!("output `{}`", output.name), "only the second has it")));
                Lineup::of_graph(saved, &options)
            }
            _ => bail!("one model is a TensorFlow graph and the other is HLO; their inputs and outputs don't match"),
        };
        let mut own = own.map_err(|error| error.within("the first model"))?.stages;
        // Its bridge may lose a call's mark, and a TPU then ignores the assertions in that call.
        let as_marked = own.iter().position(|stage| stage.name == MARK_OUTSIDE && stage.method == Method::Interpreted);
        let first = own.swap_remove(as_marked.unwrap_or(0));
        let job = Rc::new(Job::prepare(other, &options).map_err(|error| error.within("the second model"))?);
        let second = Stage { name: "the second model".into(), method: Method::Simulated, job, module: None };
        let stages = vec![Stage { name: "the first model".into(), ..first }, second];
        Ok(Lineup { stages, has_two_models: true, left_out, ..Lineup::default() })
    }

    fn of_module(module: &Module, options: &Options) -> Result<Lineup> {
        let prepare = |module: &Module| {
            Job::of(Workload::Hlo(HloJob::new(module.clone(), options)?), options)?.fed(options).map(Rc::new)
        };
        let (job, mut flat, mut lineup) = (prepare(module)?, module.clone(), Lineup::default());
        let is_changed = flatten_call_graph(&mut flat, options.limits.copies)?;
        lineup.idle_passes.extend((!is_changed).then(|| FLATTEN.into()));
        for (name, form) in [(AS_WRITTEN, module), (FLATTEN, &flat)].into_iter().take(1 + usize::from(is_changed)) {
            lineup.stages.push(match options.timing_only {
                true => Stage { name: name.into(), method: Method::Simulated, job: prepare(form)?, module: None },
                false => {
                    let module = Some(Arc::new(form.clone()));
                    Stage { name: name.into(), method: Method::Interpreted, job: job.clone(), module }
                }
            });
        }
        if !options.timing_only {
            lineup.stages.push(Stage { name: "compiled".into(), method: Method::Simulated, job, module: None });
        }
        Ok(lineup)
    }

    fn of_graph(model: &SavedGraph, options: &Options) -> Result<Lineup> {
        Lineup::with_passes(model, options, &rewrite::pipeline(&options.rewriting())?)
    }

    pub fn with_passes(model: &SavedGraph, options: &Options, passes: &[&Pass]) -> Result<Lineup> {
        let (mut lineup, mut names, mut runnable) = (Lineup::default(), Vec::new(), Vec::new());
        for snapshot in snapshots(model, options, passes, &mut lineup.idle_passes)? {
            let Snapshot { name, mut program, interface, is_extracted } = snapshot;
            names.push(name);
            let (program, method) = match form_of(&program)? {
                Execution::Whole(whole) if !options.timing_only => (*whole, Method::Interpreted),
                Execution::Launchable => (program, Method::Simulated),
                Execution::Split if is_extracted => {
                    rewrite::run_passes(&mut program, Some(&[REPLICATE]), &options.rewriting(), |_, _| Ok(()))?;
                    (program, Method::Simulated)
                }
                // It is part of the next stage.
                _ => continue,
            };
            runnable.push((std::mem::take(&mut names), program, interface, method));
        }
        // The last comes first, so that a model which can't run is refused in the words of `run`.
        for (names, program, interface, method) in runnable.into_iter().rev() {
            let foreign = (method == Method::Interpreted).then(|| Arc::new(DeviceOps) as Arc<dyn ForeignOps>);
            let work = Workload::Graph(GraphJob::new(program, &interface, model.folder.clone(), foreign)?);
            if let ([AS_WRITTEN, _, ..], false) = (&names[..], options.timing_only) {
                lineup.notes.push(ALREADY_SPLIT.into());
            }
            let job = Rc::new(Job::of(work, options)?.fed(options)?.checked()?);
            lineup.stages.insert(0, Stage { name: names.join(" + "), method, job, module: None });
        }
        Ok(lineup)
    }

    pub fn reference(&self) -> &Stage {
        &self.stages[0]
    }

    pub fn last(&self) -> &Stage {
        self.stages.last().expect("the passes leave a model that can be launched")
    }
}

const ALREADY_SPLIT: &str = "The model is already partitioned, so nothing independent stands for its meaning. To check \
    the partition, give the graph from before it too: `tpusim verify BEFORE AFTER`.";

/// A graph as some step of the rewrite has left it.
struct Snapshot {
    name: &'static str,
    program: Program,
    interface: Interface,
    /// Its regions have left for the host, so `replicate` is all that it needs to be launched.
    is_extracted: bool,
}

/// The graph as written, and after each step that changes it. The other steps go into `idle`.
fn snapshots(model: &SavedGraph, options: &Options, passes: &[&Pass], idle: &mut Vec<String>) -> Result<Vec<Snapshot>> {
    let (mut program, mut interface) = (model.program.clone(), Interface::of(model, options)?);
    let (mut snapshots, mut is_extracted) = (Vec::new(), false);
    let mut keep = |name: &'static str, program: &Program, interface: &Interface, is_changed: bool| {
        is_extracted |= name == EXTRACT_OUTSIDE;
        match is_changed {
            true => {
                snapshots.push(Snapshot { name, program: program.clone(), interface: interface.clone(), is_extracted })
            }
            false => idle.push(name.into()),
        }
    };
    interface.anchor(&mut program)?;
    keep(AS_WRITTEN, &program, &interface, true);
    if options.auto_cluster {
        let watch = ChangeWatch::start(&mut program);
        interface.auto_cluster(&mut program)?;
        // The new cluster may have taken in the outputs.
        interface.anchor(&mut program)?;
        keep("auto-cluster", &program, &interface, !watch.changes(&program).is_empty());
    }
    rewrite::run_in_order(&mut program, passes, &options.rewriting(), |step| {
        keep(step.pass.name, step.program, &interface, step.is_changed);
        Ok(())
    })?;
    Ok(snapshots)
}
