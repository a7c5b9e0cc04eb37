//! A TensorFlow graph that a session calls again and again, beside others, on the framework's own variables.

mod optimized;

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::error::bail;
use crate::format::Loaded;
use crate::lower::Argument;
use crate::ops::{Handle, HostState, Resource, Value};
use crate::report::Facts;
use crate::run::{GraphJob, Interface, Job, Workload};
use crate::session::{Conditions, Relay, Watch};
use crate::{Caller, Model, Operand, Result, Session, Signature, wiring};

/// The log counts this many bytes of kept values as one entry.
const BYTES_PER_ENTRY: usize = 256;

/// A graph that is rewritten and planned. Its clusters are compiled when they are first launched. Clones share it.
#[derive(Clone)]
pub struct Routine(Arc<RoutineParts>);

struct RoutineParts {
    job: Job,
    inputs: usize,
    sources: Arc<FxHashMap<String, String>>,
    /// What has been done to it.
    notes: Vec<String>,
    /// What is called in its place, by the forms of the arguments.
    optimized: Mutex<FxHashMap<Vec<Option<Argument>>, Routine>>,
}

/// A routine that a session has called.
pub(crate) struct Called {
    pub routine: Routine,
    pub calls: u64,
    /// If it has a region: the first call's arguments, as far as its times depend on them.
    pub sample: Option<Vec<Value>>,
}

impl std::fmt::Debug for Routine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Routine").finish_non_exhaustive()
    }
}

impl Routine {
    fn graph(&self) -> &GraphJob {
        let Workload::Graph(graph) = &self.0.job.work else { unreachable!("only a graph is prepared") };
        graph
    }

    pub(crate) fn facts(&self) -> Facts<'_> {
        let mut facts = self.0.job.facts();
        facts.graphs.iter_mut().for_each(|graph| graph.sources = Some(&self.0.sources));
        facts.notes.extend(self.0.notes.iter().cloned());
        facts
    }

    fn job(&self) -> &Job {
        &self.0.job
    }

    /// The `file:line` that made a node.
    fn source_of(&self, node: &str) -> Option<&String> {
        self.0.sources.get(node)
    }

    /// Another form of it, which is called in the same way.
    fn with_job(&self, job: Job, notes: Vec<String>) -> Routine {
        let (inputs, sources) = (self.0.inputs, self.0.sources.clone());
        Routine(Arc::new(RoutineParts { job, inputs, sources, notes, optimized: Mutex::default() }))
    }

    /// Calls it in a session of its own, on copies of the variables. Gives that, and the results and then those variables.
    fn rehearse(&self, conditions: Conditions, arguments: &[Value]) -> Result<(Session, Vec<Value>)> {
        let (mut session, arguments) =
            (Session::under(&self.0.job.setup, conditions), Vec::from_iter(arguments.iter().map(unshared)));
        let mut values = session.run_routine(self, arguments.clone(), None)?;
        session.end_step();
        values.extend(arguments.iter().filter(|it| !it.is_opaque()).filter_map(|it| it.handle().ok()?.read().ok()));
        Ok((session, values))
    }

    fn optimized_for(&self, session: &Session, arguments: &[Value]) -> Result<Routine> {
        let mut known = self.0.optimized.lock().unwrap_or_else(PoisonError::into_inner);
        let forms = optimized::forms(arguments);
        if !known.contains_key(&forms) {
            known.insert(forms.clone(), session.optimized(self, arguments)?);
        }
        Ok(known[&forms].clone())
    }

    /// The arguments with only those values that steer, and the bytes of these.
    fn for_times_alone(&self, arguments: &[Value]) -> (Vec<Value>, usize) {
        let mut bytes = 0;
        let mut reduced = |value: &Value, steers: bool| match value.array_shape() {
            Some(shape) if !steers => Value::Shape(shape),
            shape => {
                bytes += shape.map_or(0, |shape| shape.bytes());
                value.clone()
            }
        };
        let steering = self.graph().steering_inputs(&self.0.job.setup.options);
        let kept = arguments.iter().zip(steering).map(|(argument, steers)| match argument {
            Value::Resource(_) if argument.is_opaque() => Value::opaque(None),
            Value::Resource(handle) => variable(handle, reduced(&handle.read().unwrap_or_default(), steers)),
            tensor => reduced(tensor, steers),
        });
        (kept.collect(), bytes)
    }
}

/// Another variable of the same name.
fn variable(like: &Handle, value: Value) -> Value {
    Value::Resource(Handle::anonymous(like.name(), Resource::Variable(value)))
}

/// A replay writes to variables of its own.
fn unshared(argument: &Value) -> Value {
    match argument {
        Value::Resource(handle) if !argument.is_opaque() => variable(handle, handle.read().unwrap_or_default()),
        other => other.clone(),
    }
}

impl Session {
    /// Rewrites and plans a graph. Sessions that are made [fresh](Session::fresh) from this one can call it too.
    pub fn prepare(&self, model: &Model, signature: &Signature) -> Result<Routine> {
        let Loaded::Graph(saved) = &model.loaded else {
            bail!("a routine is a TensorFlow graph, and this is HLO; compile it");
        };
        let interface = Interface::named(&saved.program, signature)?;
        let setup = &self.setup;
        let job = model.within_limits(&setup.options, || Job::of_graph(saved, interface, setup)?.checked())?;
        let (inputs, sources) = (signature.inputs.len(), Arc::new(signature.sources.iter().cloned().collect()));
        Ok(Routine(Arc::new(RoutineParts { job, inputs, sources, notes: Vec::new(), optimized: Mutex::default() })))
    }

    /// Runs a routine, and waits for its results as TensorFlow does. The variables that a cluster takes stay in HBM until
    /// they are [released](Session::release). A benchmark's session asks nothing of the `caller`.
    pub fn call(
        &mut self,
        routine: &Routine,
        arguments: Vec<Operand>,
        caller: Option<Arc<dyn Caller>>,
    ) -> Result<Vec<Operand>> {
        if arguments.len() != routine.0.inputs {
            bail!("the routine takes {} arguments, and is given {}", routine.0.inputs, arguments.len());
        }
        let arguments = arguments.into_iter().map(Operand::into_value).collect::<Result<Vec<_>>>()?;
        let is_optimized = self.options().optimize && routine.0.job.has_source();
        let routine = &if is_optimized { routine.optimized_for(self, &arguments)? } else { routine.clone() };
        let replayed = self.log.is_open().then(|| routine.for_times_alone(&arguments));
        let results = self.run_routine(routine, arguments, caller)?;
        if let Some((kept, bytes)) = replayed {
            let (routine, size) = (routine.clone(), kept.len() / 4 + bytes / BYTES_PER_ENTRY);
            let again = move |session: &mut Session| {
                session.run_routine(&routine, kept.iter().map(unshared).collect(), None).map(drop)
            };
            self.log.work(size, again);
        }
        results.into_iter().map(Operand::of).collect()
    }

    /// Whether tpusim knows the inputs and outputs of TensorFlow's op of this name. No graph may hold another.
    pub fn knows_op(name: &str) -> bool {
        crate::graph::signature::is_known(name)
    }

    /// The framework's variable of this name is gone, and its room in HBM is free.
    pub fn release(&mut self, variable: &str) {
        self.residents.release(variable);
    }

    pub(crate) fn called_routines(&self) -> impl Iterator<Item = &Called> {
        self.called.values().filter_map(|called| called.downcast_ref())
    }

    fn run_routine(
        &mut self,
        routine: &Routine,
        arguments: Vec<Value>,
        caller: Option<Arc<dyn Caller>>,
    ) -> Result<Vec<Value>> {
        let first = || {
            let sample = routine.0.job.has_source().then(|| routine.for_times_alone(&arguments).0);
            Box::new(Called { routine: routine.clone(), calls: 0, sample }) as _
        };
        let called = self.called.entry(Arc::as_ptr(&routine.0).addr()).or_insert_with(first);
        called.downcast_mut::<Called>().expect("only routines are called").calls += 1;
        let run = |session: &mut Session| {
            let mut state = HostState::new(session.conditions.seed);
            (state.caller, state.streams) = (caller.clone(), session.streams.clone());
            state.caller.take_if(|_| session.conditions.is_rehearsal);
            let mut relay = Relay::to(caller.as_deref(), !session.conditions.is_rehearsal);
            let mut watch = Watch::new(&mut relay, session);
            routine.graph().call(session, arguments, &mut watch, &mut state)
        };
        let limits = self.options().limits;
        limits.enforce(|| self.guarded(run)).map_err(|error| wiring::with_warnings(error, routine.0.job.warnings()))
    }
}
