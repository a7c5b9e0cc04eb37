//! Compiles the TensorFlow functions that a StableHLO module calls.

use tpusim_hlo::build::ModuleBuilder;
use tpusim_hlo::{InstrId, Module, Op, Shape};

use super::{Argument, LoweringRequest, Parameter, lower};
use crate::error::bail;
use crate::graph::{FunctionRef, Library};
use crate::ops::call_module::FunctionCompiler;
use crate::{Limits, Result};

pub(crate) fn function_compiler<'a>(library: &'a Library, limits: &'a Limits) -> FunctionCompiler<'a> {
    FunctionCompiler { library, limits, compile }
}

fn compile(function: &FunctionRef, shapes: &[Shape], around: FunctionCompiler<'_>) -> Result<Module> {
    let args: Vec<Argument> =
        shapes.iter().map(|shape| shape.as_array().cloned().map_or(Argument::Absent, Argument::Tensor)).collect();
    let FunctionCompiler { library, limits, .. } = around;
    let lowered =
        lower(LoweringRequest { library, function, args: &args, values: &[], replicas: 1, limits, is_divided: false })?;

    // The lowering leaves out the arguments that the function does not read.
    let mut builder = ModuleBuilder::default();
    let (inner, mut body) = (builder.import(&lowered.module), builder.begin());
    let all: Vec<InstrId> = shapes.iter().map(|shape| body.parameter(shape.clone())).collect();
    let read = |parameter: &Parameter| match parameter {
        Parameter::Argument(index) => Ok(all[*index]),
        Parameter::Stream(node) => bail!("`{node}` draws random numbers, and has no state here; use a stateless op"),
    };
    let read: Vec<InstrId> = lowered.parameters.iter().map(read).collect::<Result<_>>()?;
    let root = body.add(Op::Call(inner), &read, lowered.module.entry().result_shape().clone());
    let entry = builder.define(body.finish(function.name.clone(), root));
    Ok(builder.finish(&function.name, entry))
}
