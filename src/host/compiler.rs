//! Lowers a cluster when it is launched, once for each set of argument shapes and constants, and has the session compile it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use tpusim_hlo::{ArrayShape, Module};
use tpusim_tensor::Tensor;
use tpusim_tensor::limit::tensor_size;

use super::{Needs, Surroundings};
use crate::division::Division;
use crate::graph::{Library, Name};
use crate::lower::{self, Argument, Lowered, LoweringRequest, Parameter};
use crate::model::ModuleSource;
use crate::ops::Value;
use crate::plan::PlannedCluster;
use crate::session::{Executable, Session, Wanted};
use crate::{Options, Result};

/// A cluster's module, and how the arguments and results of a launch map to it.
pub(super) struct Lowering {
    source: ModuleSource,
    module: Module,
    /// If a replica's cores share the work.
    pub division: Option<Division>,
    /// Of the results and the updates, whole.
    pub result_shapes: Vec<ArrayShape>,
    pub parameters: Vec<Parameter>,
    pub results: usize,
    pub updated_variables: Vec<usize>,
}

/// One graph's clusters as they have been lowered so far. That depends on no chip.
#[derive(Default)]
pub(crate) struct Compiler {
    cache: Mutex<LoweredClusters>,
    untimed: OnceLock<String>,
}

#[derive(Default)]
struct LoweredClusters {
    variants: FxHashMap<ClusterKey, Variants>,
    notes: BTreeSet<String>,
}

#[derive(PartialEq, Eq, Hash)]
struct ClusterKey {
    function: Name,
    replicas: usize,
    arguments: Vec<Argument>,
}

/// The modules for one set of shapes.
#[derive(Default)]
struct Variants {
    /// The arguments that any of them has compiled in.
    compiled_in: BTreeSet<usize>,
    by_values: FxHashMap<Vec<(usize, Option<Tensor>)>, Arc<Lowering>>,
}

impl Variants {
    fn values(&self, all: &[Option<&Tensor>]) -> Vec<(usize, Option<Tensor>)> {
        self.compiled_in.iter().map(|&index| (index, all[index].cloned())).collect()
    }
}

impl Compiler {
    /// What the report should say of the programs so far.
    pub fn notes(&self) -> Vec<String> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner).notes.iter().cloned().collect()
    }

    /// Why one of them has no times, if that is so.
    pub fn untimed(&self) -> Option<&str> {
        self.untimed.get().map(String::as_str)
    }

    pub(super) fn compile(
        &self,
        cluster: &PlannedCluster,
        inputs: &[Value],
        input_name: &dyn Fn(usize) -> Name,
        Surroundings { plans, needs, .. }: Surroundings<'_>,
        session: &Session,
    ) -> Result<(Arc<Lowering>, Executable)> {
        let lowering = self.lower(cluster, inputs, input_name, &plans.library, session.options())?;
        let executable = session.compile_source(lowering.source, || {
            let mut module = lowering.division.as_ref().map_or(&lowering.module, |it| &it.module).clone();
            module.name = cluster.name.clone();
            cluster.place(&mut module, lowering.division.is_some());
            needs.into_iter().for_each(|needs| needs.give_trips(&mut module));
            (module, needs.map(|needs| lowering.wanted(&cluster.function.name, needs)))
        })?;
        Ok((lowering, executable))
    }

    fn lower(
        &self,
        cluster: &PlannedCluster,
        inputs: &[Value],
        input_name: &dyn Fn(usize) -> Name,
        library: &Library,
        options: &Options,
    ) -> Result<Arc<Lowering>> {
        let (function, replicas) = (&cluster.function, cluster.replicas());
        let key =
            ClusterKey { function: function.name.clone(), replicas, arguments: inputs.iter().map(argument).collect() };
        let values: Vec<Option<&Tensor>> = inputs.iter().map(|input| input.tensor().ok()).collect();
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache.variants.get(&key).and_then(|all| all.by_values.get(&all.values(&values))) {
            return Ok(known.clone());
        }
        let (args, limits) = (&key.arguments, &options.limits);
        let request = LoweringRequest { library, function, args, values: &values, replicas, limits, is_divided: false };
        let lowered = lower::lower(request)?;
        cache.notes.extend(notes(&lowered, input_name));
        let division = self.divide(cluster, request, options, &mut cache.notes)?;
        let Lowered { module, parameters, results, updated_variables, compiled_in, .. } = lowered;
        let result_shapes = module.entry().result_shape().arrays().into_iter().cloned().collect();
        let lowering = Arc::new(Lowering {
            source: ModuleSource::new(),
            module,
            division,
            result_shapes,
            parameters,
            results,
            updated_variables,
        });
        let variants = cache.variants.entry(key).or_default();
        variants.compiled_in.extend(compiled_in.iter().map(|(index, _)| index));
        variants.by_values.insert(variants.values(&values), lowering.clone());
        Ok(lowering)
    }

    /// Where the partitioner can't divide the work, a replica's first core does all of it, for the values alone.
    fn divide(
        &self,
        cluster: &PlannedCluster,
        request: LoweringRequest,
        options: &Options,
        notes: &mut BTreeSet<String>,
    ) -> Result<Option<Division>> {
        let Some(spread) = cluster.spread(request.library)? else { return Ok(None) };
        let divide = || {
            let module = lower::lower(LoweringRequest { is_divided: true, ..request })?.module;
            lower::check_divisible(&module)?;
            Division::among(cluster.cores_per_replica, &module, options)
        };
        let why_not = match divide() {
            Ok(Some(division)) => {
                notes.extend(spread.note());
                return Ok(Some(division));
            }
            Ok(None) => spread.without_partitioner(),
            Err(error) => format!("{spread}, and that work can't be divided: {error}"),
        };
        self.untimed.get_or_init(|| why_not);
        Ok(None)
    }
}

impl Lowering {
    /// What the host needs of it in a run for times alone.
    fn wanted<'a>(&self, function: &str, needs: &'a Needs) -> Wanted<'a> {
        let results = (0..self.results).map(|result| needs.result(function, result));
        let variables = self.updated_variables.iter().map(|&argument| needs.argument(function, argument));
        let streams = self.parameters.iter().filter(|parameter| matches!(parameter, Parameter::Stream(_)));
        Wanted {
            results: results.chain(variables).chain(streams.map(|_| true)).collect(),
            sends: Box::new(|name| needs.sent(name)),
            check: Box::new(|steering| Ok(steering.check_sizes(tensor_size())?)),
        }
    }
}

fn notes(lowered: &Lowered, input_name: &dyn Fn(usize) -> Name) -> Vec<String> {
    let note = |(index, node): &(usize, Name)| {
        let argument = input_name(*index);
        match &lowered.obstacle_to_bounds {
            None => format!(
                "`{node}` needs a constant, and gets a value that depends on the argument `{argument}`, which was \
                 compiled in. A TPU may refuse that, or compile the cluster again for each value."
            ),
            Some(obstacle) => format!(
                "The argument `{argument}` was compiled in, so times follow the size that it gives `{node}`, and not \
                 that size's bound. A TPU may refuse that, or compile the cluster again for each value. The reason: \
                 {obstacle}"
            ),
        }
    };
    lowered.compiled_in.iter().map(note).collect()
}

/// What the compiler knows of an input without its value.
fn argument(input: &Value) -> Argument {
    match input {
        Value::Resource(handle) => {
            handle.read().ok().and_then(|value| value.array_shape()).map_or(Argument::Absent, Argument::Variable)
        }
        _ => input.array_shape().map_or(Argument::Absent, Argument::Tensor),
    }
}
