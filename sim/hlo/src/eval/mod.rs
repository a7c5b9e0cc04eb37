//! The evaluator: the values of pure instructions, one at a time or as a planned run.
//!
//! It expects verified code. An array with bounded dimensions is held at its true size, so no padding can reach a
//! result. Whatever is computed from an absent array is absent too.

mod bitcast;
mod bounded;
mod collective;
mod combining;
mod control;
mod core_state;
mod custom_call;
mod nudges;
mod plan;
mod primitive;
mod scalar;

pub use collective::collective;
pub use core_state::{CoreState, Seed};
use cranelift_entity::PrimaryMap;
pub use nudges::Nudges;
pub use plan::{HotLoop, Hurried, Plan, Way};
use tpusim_tensor::{DType, Tensor};

use crate::{ArrayShape, Computation, ComputationId, Op, Result, Shape, Value};

type Computations = PrimaryMap<ComputationId, Computation>;

/// How results are rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Numerics {
    /// As a CPU computes.
    #[default]
    Exact,
    /// As the matrix unit does: float32 operands are cut to bfloat16 pieces, by their `operand_precision`.
    Tpu,
    /// As a CPU computes, and then moved at random by what rounding may cost.
    Nudged(Nudges),
}

/// What an instruction's value depends on besides its operands.
#[derive(Clone, Copy)]
struct Evaluator<'a> {
    computations: &'a Computations,
    numerics: Numerics,
    core: &'a CoreState,
}

/// The value of one pure instruction, whose shape is `shape`. It may take `operands`, to update them in place.
#[inline]
pub fn evaluate(
    computations: &Computations,
    op: &Op,
    operands: &mut [Value],
    shape: &Shape,
    numerics: Numerics,
) -> Result<Value> {
    Evaluator { computations, numerics, core: &CoreState::default() }.apply(op, operands, shape)
}

/// A value of `shape` with every bit zero.
pub fn zeros(shape: &Shape) -> Value {
    match shape {
        Shape::Array(array) => Value::Array(Tensor::zeros(array.dtype, &array.dims)),
        Shape::Tuple(parts) => Value::Tuple(parts.iter().map(zeros).collect()),
        Shape::Token => Value::Absent,
    }
}

/// Refuses a shape with an array that is too large to make.
fn check_fits(shape: &Shape) -> Result<()> {
    match shape {
        Shape::Array(array) => Ok(Tensor::checked_bytes(array.dtype, &array.dims).map(drop)?),
        Shape::Tuple(parts) => parts.iter().try_for_each(check_fits),
        Shape::Token => Ok(()),
    }
}

/// The tensors as the arrays of `shape`, in its types.
fn pack(tensors: impl IntoIterator<Item = Tensor>, shape: &Shape) -> Value {
    let mut tensors = tensors.into_iter();
    let mut typed =
        |array: &ArrayShape| tensors.next().map_or(Value::Absent, |x| Value::Array(as_type(x, array.dtype)));
    match shape {
        Shape::Array(array) => typed(array),
        _ => Value::from_leaves(shape, &mut shape.arrays().into_iter().map(typed)),
    }
}

/// Compiled code mixes `f32` and `bf16` without saying `convert`.
#[inline]
fn as_type(tensor: Tensor, dtype: DType) -> Tensor {
    if tensor.dtype() == dtype { tensor } else { tensor.convert(dtype) }
}

/// Element `index` of a tuple.
fn part(tuple: &Value, index: usize) -> Value {
    match tuple {
        Value::Tuple(parts) => parts.get(index).cloned().unwrap_or_default(),
        _ => Value::Absent,
    }
}
