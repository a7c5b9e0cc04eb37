//! From a device function to an HLO module, and shape inference, which is the same walk without the module.

mod applied;
mod body;
mod branches;
mod called;
mod faults;
mod loops;
mod repairs;
mod replies;
mod shapes;
mod shardings;
#[cfg(test)]
mod tests;
mod tokens;
mod tracer;
mod transfers;

use rustc_hash::FxHashMap;
use tpusim_hlo::{ArrayShape, Donation, Module};
use tpusim_tensor::{DType, Tensor};

pub(crate) use self::called::function_compiler;
pub(crate) use self::shapes::{SHAPE_NOTES, Shapes, infer_shapes};
pub(crate) use self::shardings::{Spread, check_divisible};
use self::tracer::Tracer;
use self::transfers::Channels;
use crate::graph::{FunctionRef, Library, Name, callees_first};
use crate::ops::{self, Builder, Item, Mode, Trace, Val, ValId};
use crate::{Error, Limits, Result};

/// What is known of an argument when its function is compiled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Argument {
    /// The device never reads one of strings, but the shape of a region's reply may follow from its shape.
    Tensor(ArrayShape),
    Constant(Tensor),
    Variable(ArrayShape),
    /// A resource, such as a table, that the device may hand on but not read.
    Absent,
}

/// What a parameter of the module is to be given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    /// This argument; for a variable, its value.
    Argument(usize),
    /// The value of the variable that [`HostState::stream`](ops::HostState::stream) keeps for this node.
    Stream(Name),
}

/// The module's root is a tuple: the function's results, then the new values of the updated variables, then those of
/// the streams among the parameters.
#[derive(Clone, Debug)]
pub(crate) struct Lowered {
    pub module: Module,
    /// Arguments that are constant, or that the program does not read, have none.
    pub parameters: Vec<Parameter>,
    pub results: usize,
    /// By argument.
    pub updated_variables: Vec<usize>,
    /// The arguments whose values the program is made for, each with the first of the user's nodes to need it.
    pub compiled_in: Vec<(usize, Name)>,
    /// What kept the sizes that those arguments decide from being bounded.
    pub obstacle_to_bounds: Option<Error>,
}

/// A function and all that is known when it is launched.
#[derive(Clone, Copy)]
pub(crate) struct LoweringRequest<'a> {
    pub library: &'a Library,
    pub function: &'a FunctionRef,
    pub args: &'a [Argument],
    /// By argument: its value, for an op that needs a constant.
    pub values: &'a [Option<&'a Tensor>],
    pub replicas: usize,
    pub limits: &'a Limits,
    /// The module is for XLA's partitioner, and states the shardings.
    pub is_divided: bool,
}

/// Sizes that the device computes are bounded, as XLA has them. If some op cannot take that, the function is compiled
/// for the sizes that these very arguments give.
pub(crate) fn lower(request: LoweringRequest) -> Result<Lowered> {
    lower_with(&Builder::new(Mode::Lower), request).or_else(|error| {
        let builder = Builder::new(Mode::Lower);
        builder.compile_sizes_in();
        match lower_with(&builder, request) {
            Ok(lowered) => Ok(Lowered { obstacle_to_bounds: Some(error), ..lowered }),
            Err(_) => Err(error),
        }
    })
}

fn lower_with(builder: &Builder, request: LoweringRequest) -> Result<Lowered> {
    let LoweringRequest { library, function, args, values, replicas, limits, is_divided } = request;
    let mut tracer = Tracer::new(builder, library, Trace::new(replicas, None), limits);
    tracer.placements = is_divided.then(Default::default);
    let mut inputs = Vec::new();
    for (index, argument) in args.iter().enumerate() {
        inputs.push(FunctionInput::new(&tracer, Parameter::Argument(index), argument));
    }
    for (index, (input, value)) in inputs.iter().zip(values).enumerate() {
        if let (Some(parameter), Some(value)) = (input.value, *value) {
            builder.offer(parameter, index, value.clone());
        }
    }
    let items: Vec<Item> = inputs.iter().map(|input| input.item.clone()).collect();
    for node in random_nodes(library, function) {
        let state = Argument::Variable(ArrayShape::new(DType::U64, &[2]));
        let stream = FunctionInput::new(&tracer, Parameter::Stream(node.clone()), &state);
        tracer.streams.insert(node, stream.item.clone());
        inputs.push(stream);
    }

    tracer.channels = Some(Channels::new(args, inputs.iter().map(|input| input.value).collect()));

    let (mut outputs, _) = tracer.call(function, &items, None)?;
    let results = outputs.len();
    let (updated, new_values): (Vec<&FunctionInput>, Vec<Item>) =
        inputs.iter().filter_map(|input| Some((input, input.new_value(&tracer)?))).unzip();
    outputs.extend(new_values);
    tracer.faults.check(&outputs)?;

    let roots = outputs.iter().enumerate().map(|(index, output)| result_of(builder, library, function, index, output));
    let roots: Vec<Val> = roots.map(|root| root.map(Val::exported)).collect::<Result<_>>()?;
    let mut parameters = inputs.iter().filter_map(|input| Some((input.parameter.clone(), input.value?))).collect();
    let mut module = builder.finish_module(&function.name, &mut parameters, &roots)?;
    module.replica_count = replicas;
    module.donations = donations(&updated, &roots, &parameters);
    tpusim_hlo::passes::remove_dead_code(&mut module);
    tracer.placements.iter().for_each(|placements| placements.apply(&mut module));

    let argument_of =
        |input: &&FunctionInput| if let Parameter::Argument(index) = input.parameter { Some(index) } else { None };
    let updated_variables = updated.iter().filter_map(argument_of).collect();
    let parameters = parameters.into_iter().map(|(parameter, _)| parameter).collect();
    Ok(Lowered {
        module,
        parameters,
        results,
        updated_variables,
        compiled_in: builder.consulted(),
        obstacle_to_bounds: None,
    })
}

/// An argument or a random stream, as the function finds it.
struct FunctionInput<'a> {
    parameter: Parameter,
    item: Item,
    /// What a parameter would supply: the tensor, or the variable's first value.
    value: Option<Val<'a>>,
}

impl<'a> FunctionInput<'a> {
    fn new(tracer: &Tracer<'a>, parameter: Parameter, argument: &Argument) -> FunctionInput<'a> {
        let item = tracer.argument(argument);
        let value = match (argument, &item) {
            (Argument::Constant(_), _) => None,
            (_, Item::Cell(cell)) => tracer.trace.cell(*cell).tensor(tracer.builder).ok(),
            (_, item) => item.tensor(tracer.builder).ok(),
        };
        FunctionInput { parameter, item, value }
    }

    /// What a variable holds now, if it has been written.
    fn new_value(&self, tracer: &Tracer<'a>) -> Option<Item> {
        let Item::Cell(cell) = self.item else { return None };
        Some(tracer.trace.cell(cell)).filter(|contents| contents.tensor(tracer.builder).ok() != self.value)
    }
}

/// The last of `roots`, the new values of `updated`, may take the place of the old.
fn donations(updated: &[&FunctionInput], roots: &[Val], parameters: &[(Parameter, Val)]) -> Vec<Donation> {
    let numbers: FxHashMap<ValId, usize> = parameters.iter().map(|(_, value)| value.id()).zip(0..).collect();
    let alias = |(input, output): (&&FunctionInput, usize)| {
        let old = input.value.filter(|old| old.shape() == roots[output].shape())?;
        Some(Donation { parameter: *numbers.get(&old.id())?, leaf: 0, result: Some(output), is_required: false })
    };
    updated.iter().zip(roots.len() - updated.len()..).filter_map(alias).collect()
}

/// The user's names of the nodes that draw random numbers, each once.
fn random_nodes(library: &Library, function: &FunctionRef) -> Vec<Name> {
    let functions = callees_first(library, vec![function.name.clone()], |node| node.call_kind(library).is_some());
    let nodes = functions.iter().flat_map(|name| library[name].body.iter()).map(|(_, node)| node);
    let random = nodes.filter(|node| ops::find(&node.op).is_some_and(|op| op.is_random));
    let mut names: Vec<Name> = random.map(|node| node.user_name().clone()).collect();
    names.sort_unstable();
    names.dedup();
    names
}

fn result_of<'a>(
    builder: &'a Builder,
    library: &Library,
    function: &FunctionRef,
    index: usize,
    output: &Item,
) -> Result<Val<'a>> {
    output.tensor(builder).map_err(|error| {
        let function = &library[&function.name];
        let source = function.results.get(index).and_then(|&result| function.body[result].inputs.first());
        let name = source.map_or_else(|| "a variable".into(), |source| function.body[source.node].to_string());
        error.within(format_args!("{name} cannot leave the TPU")).into_invalid()
    })
}
