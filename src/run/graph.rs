//! Running a TensorFlow graph: rewriting it, planning its host half, and stepping it.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use tpusim_hlo::ArrayShape;
use tpusim_machine::Payload;
use tpusim_tensor::{Setting, setting};

use super::interface::{Endpoint, Interface, surviving};
use super::restored::Declared;
use super::{Observers, Outputs, feeds};
use crate::error::bail;
use crate::format::SavedGraph;
use crate::graph::{Function, Name, Output, PartialShape, Program, Type};
use crate::host::{Compiler, Executor, Needs, Surroundings};
use crate::ops::{HostState, Value, calls_python};
use crate::plan::{Entry, ForeignOps, Plans};
use crate::session::{Session, Stop, Watch};
use crate::{DType, Error, ErrorKind, Options, Result, Tensor, rewrite, trips};

#[derive(Clone)]
pub(crate) struct GraphJob {
    planned: Arc<Planned>,
    /// Empty until it is fed.
    inputs: Vec<Input>,
}

/// What all calls of a graph share.
struct Planned {
    plans: Plans,
    interface: Interface,
    /// Why it has values but no times, unless there is a partitioner.
    undivided: Option<String>,
    folder: Option<PathBuf>,
    needs: OnceLock<Needs>,
    compiler: Compiler,
}

#[derive(Clone)]
struct Input {
    name: String,
    source: Output,
    value: InputValue,
}

#[derive(Clone)]
enum InputValue {
    Fed(Tensor),
    Seeded(ArrayShape),
    /// Nothing that runs reads it.
    Unused,
}

/// The whole pipeline, on a copy of the model that has an anchor for each output.
pub(crate) fn partition(model: &SavedGraph, options: &Options) -> Result<(Program, Interface, rewrite::Notes)> {
    let (mut program, interface) = (model.program.clone(), Interface::of(model, options)?);
    trips::name_in_graph(&mut program, &options.trips)?;
    partition_for(program, interface, options, None)
}

pub(super) fn partition_for(
    mut program: Program,
    mut interface: Interface,
    options: &Options,
    stop: Option<&Stop>,
) -> Result<(Program, Interface, rewrite::Notes)> {
    if options.auto_cluster {
        interface.auto_cluster(&mut program)?;
    }
    interface.anchor(&mut program)?;
    let notes = rewrite::run_passes(&mut program, None, &options.rewriting(), |_, _| stop.map_or(Ok(()), Stop::check))?;
    Ok((program, interface, notes))
}

/// For a program that no pass is left to run on. Its entries are the restores, the inits, then the step.
pub(crate) fn plan(program: Program, interface: &Interface, foreign: Option<Arc<dyn ForeignOps>>) -> Result<Plans> {
    let entries = entries(&program, interface)?;
    let main = Arc::new(Function { body: program.graph, ..Function::default() });
    Plans::new(&main, &program.library, &entries, foreign, interface.framework_ops.as_deref())
}

impl GraphJob {
    /// `program` is ready for the executor: no pass is left to run.
    pub fn new(
        program: Program,
        interface: &Interface,
        folder: Option<PathBuf>,
        foreign: Option<Arc<dyn ForeignOps>>,
    ) -> Result<GraphJob> {
        let plans = plan(program, interface, foreign)?;
        let spread = plans.clusters().find_map(|cluster| cluster.spread(&plans.library).transpose()).transpose()?;
        let (undivided, interface) = (spread.map(|spread| spread.without_partitioner()), interface.clone());
        let planned =
            Planned { plans, interface, undivided, folder, needs: OnceLock::new(), compiler: Compiler::default() };
        Ok(GraphJob { planned: Arc::new(planned), inputs: Vec::new() })
    }

    /// With the feeds of these options.
    pub(super) fn fed(&self, options: &Options, notes: &mut Vec<String>) -> Result<GraphJob> {
        let Planned { plans, interface, .. } = &*self.planned;
        if options.caller.is_none() {
            refuse_python(plans)?;
        }
        let main = &plans.plans[plans.entries[0]].function;
        let (given, mut unfed, mut inputs) = (feeds::by_name(options.feeds.as_deref()), Vec::new(), Vec::new());
        for (number, input) in interface.inputs.iter().enumerate() {
            let declared = || match input.declared(&main.body, &plans.library)? {
                (Type::Tensor(dtype), shape) => Ok((dtype, shape)),
                (other, _) => bail!("the input `{}` is a {other}, which can't be fed", input.name),
            };
            let value = match given.get(input.name.as_str()) {
                Some(feed) => InputValue::Fed(
                    declared().and_then(|(dtype, shape)| feeds::fit(&input.name, feed, dtype, &shape, notes))?,
                ),
                None if !plans.reads_feed(number) => InputValue::Unused,
                None if options.feeds.is_some() => {
                    unfed.push(input.name.clone());
                    InputValue::Unused
                }
                None => {
                    InputValue::Seeded(declared().and_then(|(dtype, shape)| seeded_shape(&input.name, dtype, &shape))?)
                }
            };
            inputs.push(Input { name: input.name.clone(), source: input.find(&main.body)?, value });
        }
        if !unfed.is_empty() {
            return Err(feeds::missing(&unfed));
        }
        if inputs.iter().any(|input| matches!(input.value, InputValue::Seeded(_))) {
            notes.push(feeds::seeded_note(options.seed));
        }
        Ok(GraphJob { planned: self.planned.clone(), inputs })
    }

    pub fn plans(&self) -> &Plans {
        &self.planned.plans
    }

    pub(super) fn untimed(&self, options: &Options) -> Option<&str> {
        let Planned { undivided, compiler, .. } = &*self.planned;
        undivided.as_deref().filter(|_| options.partitioner.is_none()).or(compiler.untimed())
    }

    /// On the clusters that have been lowered so far.
    pub(super) fn notes(&self) -> Vec<String> {
        self.planned.compiler.notes()
    }

    /// The inputs that it reads, as they are fed or filled from this seed.
    pub fn inputs(&self, seed: u64) -> Result<Vec<(String, Tensor)>> {
        let read = self.inputs.iter().filter(|input| !matches!(input.value, InputValue::Unused));
        read.map(|input| Ok((input.name.clone(), input.value(seed, None)?.tensor()?.clone()))).collect()
    }

    /// The same inputs, for another form of the model.
    pub(super) fn fed_like(self, other: &GraphJob) -> Result<GraphJob> {
        let Planned { plans, interface, .. } = &*self.planned;
        let main = &plans.plans[plans.entries[0]].function.body;
        let input = |(own, other): (&Endpoint, &Input)| Ok(Input { source: own.find(main)?, ..other.clone() });
        let inputs = interface.inputs.iter().zip(&other.inputs).map(input).collect::<Result<_>>()?;
        Ok(GraphJob { planned: self.planned.clone(), inputs })
    }

    /// For each of the interface's inputs, once it is fed.
    pub(super) fn input_shapes(&self) -> impl Iterator<Item = Option<ArrayShape>> {
        self.inputs.iter().map(|input| match &input.value {
            InputValue::Fed(tensor) => Some(ArrayShape::of(tensor)),
            InputValue::Seeded(shape) => Some(shape.clone()),
            InputValue::Unused => None,
        })
    }

    /// `state` ends up with the variables.
    pub(super) fn run(
        &self,
        session: &mut Session,
        observers: Observers,
        watch: &mut Watch<'_>,
        state: &mut HostState,
    ) -> Result<Outputs> {
        let Planned { plans, compiler, folder, .. } = &*self.planned;
        let (options, conditions) = (&session.setup.options, &session.conditions);
        let needs = conditions.timing_only.then(|| self.needs(options));
        state.model_folder = folder.clone();
        state.output_dir = options.output_dir.clone().filter(|_| !conditions.is_rehearsal);
        state.caller = options.caller.clone().filter(|_| !conditions.is_rehearsal);
        state.streams = session.streams.clone();

        let outcome = self.feeds(conditions.seed, needs).and_then(|feeds| {
            let main = &plans.plans[plans.entries[0]].function.body;
            let declared =
                (!self.planned.interface.restores.is_empty()).then(|| Declared::of(main, state)).transpose()?;
            let mut executor = Executor::new(Surroundings { plans, needs, compiler }, session, watch, state);
            self.initialize(&mut executor, &feeds, declared)?;
            executor.session().machine.start_over();
            executor.session().machine.observe(observers);
            self.step(&mut executor, &feeds)
        });
        match needs {
            Some(needs) => outcome.map_err(|error| trips::offered(error, needs.loops_steered_by_data())),
            None => outcome,
        }
    }

    /// One call within a session's step. The interface's inputs take the `arguments`.
    pub fn call(
        &self,
        session: &mut Session,
        arguments: Vec<Value>,
        watch: &mut Watch<'_>,
        state: &mut HostState,
    ) -> Result<Vec<Value>> {
        let Planned { plans, compiler, .. } = &*self.planned;
        let needs = session.conditions.timing_only.then(|| self.needs(session.options()));
        Executor::new(Surroundings { plans, needs, compiler }, session, watch, state)
            .request(plans.entries[0], arguments)
    }

    /// For each of the interface's inputs: whether its value steers control flow or shapes.
    pub fn steering_inputs(&self, options: &Options) -> impl Iterator<Item = bool> {
        let (needs, plans) = (self.needs(options), self.plans());
        let main = &plans.plans[plans.entries[0]].function.body;
        self.planned.interface.inputs.iter().map(move |input| input.find(main).is_ok_and(|it| needs.input(it)))
    }

    fn needs(&self, options: &Options) -> &Needs {
        self.planned.needs.get_or_init(|| Needs::find(self.plans(), &options.trips))
    }

    fn feeds(&self, seed: u64, needs: Option<&Needs>) -> Result<Vec<Value>> {
        let made_up = self.inputs.iter().filter_map(|input| match &input.value {
            InputValue::Seeded(shape) if needs?.input(input.source) => Some((input.name.as_str(), shape)),
            _ => None,
        });
        trips::check_made_up(made_up.collect())?;
        self.inputs.iter().map(|input| input.value(seed, needs)).collect()
    }

    /// Runs the restores, then the inits.
    fn initialize(
        &self,
        executor: &mut Executor<'_, '_>,
        feeds: &[Value],
        declared: Option<Declared<'_>>,
    ) -> Result<()> {
        let (entries, restores) = (&self.plans().entries, self.planned.interface.restores.len());
        for (index, &entry) in entries[..entries.len() - 1].iter().enumerate() {
            // A checkpoint that can't be restored is a fault of the file, not of the run.
            let blames_file = |error: &Error| index < restores && error.kind() != ErrorKind::Stopped;
            let blame = |error: Error| if blames_file(&error) { error.into_invalid() } else { error };
            executor.step(entry, feeds.to_vec(), false).map_err(blame)?;
            declared.as_ref().filter(|_| index < restores).map_or(Ok(()), Declared::check)?;
        }
        Ok(())
    }

    /// Takes all the steps, and gives the last one's outputs.
    fn step(&self, executor: &mut Executor<'_, '_>, feeds: &[Value]) -> Result<Outputs> {
        let step = *self.plans().entries.last().expect("the step is an entry");
        let (steps, mut results) = (executor.session().conditions.steps, Vec::new());
        for done in 1..=steps {
            results = executor.step(step, feeds.to_vec(), done == steps)?;
            executor.count_step();
        }
        let names = self.planned.interface.outputs.iter().map(|output| &output.name);
        names.zip(results).map(|(name, result)| Ok((name.clone(), output(name, result)?))).collect()
    }
}

impl Input {
    fn value(&self, seed: u64, needs: Option<&Needs>) -> Result<Value> {
        let is_needed = needs.is_none_or(|needs| needs.input(self.source));
        Ok(match &self.value {
            InputValue::Fed(tensor) => Value::Tensor(tensor.clone()),
            InputValue::Seeded(shape) if is_needed => feeds::seeded(seed, &self.name, shape.dtype, &shape.dims)?.into(),
            InputValue::Seeded(shape) => Value::Shape(shape.clone()),
            InputValue::Unused => Value::Nothing,
        })
    }
}

fn refuse_python(plans: &Plans) -> Result<()> {
    let Some((_, node)) = plans.tasks().find(|(_, node)| calls_python(node)) else { return Ok(()) };
    bail!("{node} calls a Python function, which a saved graph doesn't hold; simulate it with tpusim.tf.simulate")
}

fn entries(program: &Program, interface: &Interface) -> Result<Vec<Entry>> {
    let graph = &program.graph;
    let find =
        |endpoints: &[Endpoint]| endpoints.iter().map(|endpoint| endpoint.find(graph)).collect::<Result<Vec<_>>>();
    let nodes = |names: &[Name]| names.iter().map(|name| surviving(graph, name)).collect::<Result<Vec<_>>>();
    let step = Entry {
        feeds: find(&interface.inputs)?,
        fetches: find(&interface.outputs)?,
        targets: nodes(&interface.targets)?,
    };
    if step.fetches.is_empty() && step.targets.is_empty() {
        bail!(
            "the graph has no output; name one with {}, or a node to run with {}",
            Setting::Fetches,
            Setting::Targets
        );
    }
    let preparations = nodes(&interface.restores)?.into_iter().chain(nodes(&interface.inits)?);
    let prepare = |node| Entry { feeds: step.feeds.clone(), fetches: Vec::new(), targets: vec![node] };
    let mut entries: Vec<Entry> = preparations.map(prepare).collect();
    entries.push(step);
    Ok(entries)
}

fn seeded_shape(name: &str, dtype: DType, shape: &PartialShape) -> Result<ArrayShape> {
    let Some(dims) = &shape.0 else {
        bail!("the input `{name}` has no shape to fill; add `{}`", Setting::Feed.at(setting::Value::Entry(name)))
    };
    let dims: Vec<usize> = dims.iter().map(|size| size.unwrap_or(feeds::OPEN_DIMENSION)).collect();
    Ok(ArrayShape::new(dtype, &dims))
}

fn output(name: &str, value: Value) -> Result<Payload> {
    match value {
        Value::Tensor(tensor) => Ok(Payload::Data(tensor)),
        Value::Shape(shape) => Ok(Payload::Shape(shape)),
        Value::Nothing => Err(Error::failed(format!("the fetch `{name}` is on a branch that was not taken"))),
        other => bail!("the fetch `{name}` is {}; only tensors can be fetched", other.kind()),
    }
}
