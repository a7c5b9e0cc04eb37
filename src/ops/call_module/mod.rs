//! `XlaCallModule`: a StableHLO module in an attribute, as jax2tf and Keras write it. It is translated for its inputs'
//! shapes, and becomes one call.

mod cache;
mod functions;
mod platform;

use std::sync::Arc;

use tpusim_hlo::build::ModuleBuilder;
use tpusim_hlo::{ArrayShape, InstrId, Module, Op, Shape};
use tpusim_stablehlo::{Program, Request};

pub(crate) use self::functions::FunctionCompiler;
use self::functions::ListedFunctions;
pub(crate) use self::platform::allow_any_platform;
use super::{Context, Mode, OpDef, Val};
use crate::error::bail;
use crate::format::stablehlo;
use crate::graph::FunctionRef;
use crate::{Limits, Result};

pub(crate) const OP: &str = "XlaCallModule";
const DISABLED_CHECKS: &str = "disabled_checks";

pub(super) const OPS: &[OpDef] = &[OpDef::many(OP, call_module).product()];

/// All that a translation depends on, besides the module and the functions that it calls.
#[derive(Clone, PartialEq)]
struct ModuleCall {
    arguments: Vec<ArrayShape>,
    platform_index: Option<usize>,
    checks_shapes: bool,
}

fn call_module(cx: Context<'_>) -> Result<Vec<Val<'_>>> {
    if !cx.attr_or::<Vec<&str>>("dim_args_spec", Vec::new())?.is_empty() {
        bail!("it has a `dim_args_spec`, which TensorFlow has given up; convert the function again");
    }
    let inputs = cx.input_list(0..cx.input_count());
    let call = ModuleCall {
        arguments: inputs.iter().map(|input| input.array_shape()).collect::<Result<_>>()?,
        platform_index: platform::index(cx)?,
        // Shape inference tries sizes that no run has.
        checks_shapes: cx.builder.mode() != Mode::Infer && !is_disabled(cx, "shape_assertions")?,
    };
    let functions: Vec<&FunctionRef> = cx.attr_or("function_list", Vec::new())?;
    let module = match functions.is_empty() {
        true => cache::get_or_translate(cx.node, &call, || translate(cx, &call, &[]))?,
        false => Arc::new(translate(cx, &call, &functions)?),
    };
    let (given, stated) = (module.entry().result_shape().arrays(), cx.attr::<Vec<crate::DType>>("Tout")?);
    if !given.iter().map(|array| array.dtype).eq(stated) {
        bail!("its module gives {}, which is not what `Tout` says", module.entry().result_shape());
    }
    Ok(cx.builder.op(Op::Call(cx.builder.import(&module)), &inputs).parts(given.len()))
}

fn is_disabled(cx: Context, check: &str) -> Result<bool> {
    Ok(cx.attr_or::<Vec<&str>>(DISABLED_CHECKS, Vec::new())?.contains(&check))
}

/// A verified module whose entry takes the arrays, and gives a tuple of arrays.
fn translate(cx: Context, call: &ModuleCall, functions: &[&FunctionRef]) -> Result<Module> {
    let ModuleCall { arguments, platform_index, checks_shapes } = call.clone();
    let limits = cx.compiler.map_or_else(Limits::default, |around| *around.limits);
    let mut functions = ListedFunctions { listed: functions, around: cx.compiler };
    let mut checked = || -> Result<Module> {
        let foreign = Some(&mut functions as _);
        let request =
            Request { arguments: &arguments, platform_index, checks_shapes, foreign, ..stablehlo::request(&limits) };
        let module = Program::from_bytecode(cx.attr("module")?)?.translate(request)?;
        tpusim_hlo::verify(&module)?;
        if module.cores() > 1 || tpusim_hlo::cores_awaited(&module).is_some() {
            bail!(
                "it is divided among cores, which is not simulated within a graph; convert the function without shardings, or run what `jax.export` saves"
            );
        }
        if let Some(transfer) = module.reachable_instructions().find(|it| it.op.communicates()) {
            bail!("{} needs a host or other cores, which a module within a graph does not have", transfer.describe());
        }
        if let Some(reason) = tpusim_hlo::why_untimed(&module) {
            bail!("{reason}");
        }
        // The size of an array is judged when it is made, which a run for times alone never does.
        tpusim_hlo::check_runnable(&module, true)?;
        Ok(without_tokens(&module))
    };
    checked().map_err(|error| error.within("in its module"))
}

/// The graph's edges order what the module's tokens would.
fn without_tokens(module: &Module) -> Module {
    let mut builder = ModuleBuilder::default();
    let (inner, mut body) = (builder.import(module), builder.begin());
    let argument = |shape: &Shape| match shape {
        Shape::Token => body.add(Op::AfterAll, &[], Shape::Token),
        _ => body.parameter(shape.clone()),
    };
    let arguments: Vec<InstrId> = module.entry().parameter_shapes().map(argument).collect();
    let call = body.add(Op::Call(inner), &arguments, module.entry().result_shape().clone());
    let mut results = if body[call].shape.as_tuple().is_some() { body.parts(call) } else { vec![call] };
    results.retain(|&result| body[result].shape != Shape::Token);
    let root = body.tuple(&results);
    let entry = builder.define(body.finish(module.name.clone(), root));
    builder.finish(&module.name, entry)
}
