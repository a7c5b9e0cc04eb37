//! Small functions, lowered and then run or printed. Expected values are worked out by hand.
//!
//! Most tests are files in `tests/graphs/lowering`. Those here need a function that is generated, or several runs.

mod bounds;
mod large;
mod shapes;
mod state;
mod transfers;

use cranelift_entity::SecondaryMap;
use tpusim_hlo::eval::{Numerics, evaluate};
use tpusim_hlo::{ArrayShape, Op};
use tpusim_tensor::Tensor;

use super::{Argument, Lowered, LoweringRequest, Parameter, lower};
use crate::Result;
use crate::graph::listing::value_text;
use crate::graph::test_files::{check_files, verified};
use crate::graph::{FunctionRef, Library, NodeId};
use crate::ops::{Handle, HostState, Kernel, Resource, Value, Values};

#[test]
fn each_file_gives_what_it_expects() {
    check_files("lowering", |program, command, args| {
        let (library, state) = (&program.library, &mut HostState::default());
        match command {
            "host" => on_host(library, args, state).map(tensors_text),
            "device" => on_device(library, args, state).map(tensors_text),
            "both" => {
                let results = on_host(library, args, state)?;
                assert_eq!(on_device(library, args, &mut HostState::default())?, results, "device and host differ");
                Ok(tensors_text(results))
            }
            "launch" => launched(library, args).map(|(lowered, _)| description(&lowered)),
            "lower" => lowered(library, args).map(|lowered| description(&lowered)),
            "hlo" => lowered(library, args).map(|lowered| hlo_text(&lowered)),
            "order" => lowered(library, args).map(|lowered| transfers::order(&lowered)),
            _ => panic!("there is no command `{command}`"),
        }
    });
}

fn library(listing: &str) -> Library {
    verified(listing).library
}

/// As a listing writes it: `f32<2>(0.5,1)`.
fn tensor(text: &str) -> Tensor {
    let graph = verified(&format!("k = Const() value={text}")).graph;
    graph[graph.find("k").unwrap()].attrs.get::<&Tensor>("value").unwrap().clone()
}

fn tensors(texts: &str) -> Vec<Tensor> {
    texts.split_whitespace().map(tensor).collect()
}

fn tensors_text(tensors: Vec<Tensor>) -> String {
    Vec::from_iter(tensors.into_iter().map(|tensor| value_text(&tensor.into()))).join(" ")
}

/// In front of an argument that is a variable.
const VARIABLE: &str = "var:";

/// `f32<2>`, `var:f32<2>`, `absent`, or a constant such as `s32<>(3)`.
fn argument(text: &str) -> Argument {
    match text.strip_prefix(VARIABLE) {
        Some(variable) => Argument::Variable(ArrayShape::of(&tensor(variable))),
        None if text == "absent" => Argument::Absent,
        None if text.contains('(') => Argument::Constant(tensor(text)),
        None => Argument::Tensor(ArrayShape::of(&tensor(text))),
    }
}

fn lower_main(library: &Library, args: &[Argument], values: &[Option<&Tensor>]) -> Result<Lowered> {
    let (function, limits) = (&FunctionRef::new("main"), &limits());
    let lowered = lower(LoweringRequest { library, function, args, values, replicas: 2, limits, is_divided: false })?;
    tpusim_hlo::verify(&lowered.module).unwrap();
    Ok(lowered)
}

/// Lowers `main` as a launch does, for arguments such as `f32<>(1) var:f32<>(1)`. Gives their values too.
fn launched(library: &Library, args: &str) -> Result<(Lowered, Vec<Tensor>)> {
    let values = tensors(&args.replace(VARIABLE, ""));
    let (mut described, mut offered) = (Vec::new(), Vec::new());
    for (text, value) in args.split_whitespace().zip(&values) {
        let is_variable = text.starts_with(VARIABLE);
        described.push(if is_variable { argument(text) } else { Argument::Tensor(ArrayShape::of(value)) });
        offered.push((!is_variable).then_some(value));
    }
    Ok((lower_main(library, &described, &offered)?, values))
}

fn lowered(library: &Library, args: &str) -> Result<Lowered> {
    lower_main(library, &Vec::from_iter(args.split_whitespace().map(argument)), &[])
}

/// What a launch needs to know of the program, then the program.
fn description(lowered: &Lowered) -> String {
    let Lowered { module, parameters, updated_variables, compiled_in, .. } = lowered;
    let (mut numbers, readers): (Vec<_>, Vec<_>) = compiled_in.iter().cloned().unzip();
    numbers.sort_unstable();
    format!(
        "result: {}\nparameters: {parameters:?}\nupdated variables: {updated_variables:?}\n\
         compiled in: {numbers:?} for [{}]\n{module}",
        module.entry().result_shape(),
        readers.join(", "),
    )
}

/// The module's text without its header and its metadata.
fn hlo_text(lowered: &Lowered) -> String {
    let text = lowered.module.to_string();
    let cut = |line: &str| {
        let ends = [", metadata=", ", is_host_transfer"].map(|noise| line.find(noise).unwrap_or(line.len()));
        line[..ends[0].min(ends[1])].replace('%', "")
    };
    text.lines().skip(1).filter(|line| !line.is_empty()).map(cut).collect::<Vec<_>>().join("\n")
}

/// Runs `main` as a launch does. Gives its results, then the new values of the variables that it updates.
fn on_device(library: &Library, args: &str, host: &mut HostState) -> Result<Vec<Tensor>> {
    let (lowered, values) = launched(library, args)?;
    let mut streams = Vec::new();
    let operand = |parameter: &Parameter| match parameter {
        Parameter::Argument(index) => values[*index].clone(),
        Parameter::Stream(node) => {
            streams.push(host.stream(node, 0));
            host.stream(node, 0).read().unwrap().tensor().unwrap().clone()
        }
    };
    let mut operands: Vec<_> = lowered.parameters.iter().map(operand).map(tpusim_hlo::Value::Array).collect();
    let module = &lowered.module;
    let root = evaluate(
        &module.computations,
        &Op::Call(module.entry),
        &mut operands,
        module.entry().result_shape(),
        Numerics::Exact,
    );
    let tpusim_hlo::Value::Tuple(parts) = root? else { panic!("the root is a tuple") };
    let mut outputs: Vec<Tensor> = parts.iter().map(|part| part.as_tensor().unwrap().clone()).collect();
    let states = outputs.split_off(lowered.results + lowered.updated_variables.len());
    streams.iter().zip(states).for_each(|(stream, state)| stream.assign(state.into()));
    Ok(outputs)
}

/// Runs a `main` without control flow op by op, with the host's kernels.
fn on_host(library: &Library, args: &str, host: &mut HostState) -> Result<Vec<Tensor>> {
    let main = &library["main"];
    let mut outputs: SecondaryMap<NodeId, Values> = SecondaryMap::new();
    for (&id, text) in main.args.iter().zip(args.split_whitespace()) {
        outputs[id].push(match text.strip_prefix(VARIABLE) {
            Some(value) => Value::Resource(Handle::anonymous("v", Resource::Variable(tensor(value).into()))),
            None => tensor(text).into(),
        });
    }
    let mut results = Vec::new();
    for (id, node) in main.body.iter().filter(|(_, node)| node.op != "_Arg") {
        let mut inputs: Vec<Value> = node.inputs.iter().map(|at| outputs[at.node][at.slot as usize].clone()).collect();
        match &*node.op {
            "_Retval" => results.push(inputs.remove(0).dereferenced()?.tensor()?.clone()),
            _ => outputs[id] = Kernel::prepare(node)?.run(node, &mut inputs, Some(host))?,
        }
    }
    Ok(results)
}

/// A test's thread has a small stack.
fn limits() -> crate::Limits {
    crate::Limits::default().max_nesting(100)
}
