//! Strings on the host. An operation that only moves or compares elements runs on numbers that stand for them, so no
//! op needs a second definition for strings.

use cranelift_entity::PrimaryMap;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use tpusim_hlo::eval::{self, Numerics};
use tpusim_hlo::{Computation, ComputationId, Op, Shape, Value};
use tpusim_tensor::spec::{BinaryOp, Comparison};
use tpusim_tensor::{DType, Tensor};

use super::Val;
use crate::Result;
use crate::error::bail;

type Computations = PrimaryMap<ComputationId, Computation>;

type Vocabulary<'t> = IndexSet<&'t [u8], FxBuildHasher>;

const CODE: DType = DType::U64;

pub(super) fn holds_strings(shape: &Shape) -> bool {
    shape.as_array().is_some_and(|array| array.dtype == DType::String)
}

impl<'a> Val<'a> {
    /// Numbers that are equal just where the elements are, and that can be sorted.
    pub fn sortable(self) -> Result<Val<'a>> {
        if self.dtype() != DType::String {
            return Ok(if self.dtype() == DType::Pred { self.convert(DType::U8) } else { self });
        }
        Ok(match self.known()? {
            Some(tensor) => self.builder.constant(codes_of(&tensor, &mut Vocabulary::default())),
            None => self.builder.unknown(CODE, &self.dims()?),
        })
    }
}

fn codes_of<'t>(tensor: &'t Tensor, words: &mut Vocabulary<'t>) -> Tensor {
    let codes: Vec<u64> = tensor.strings().iter().map(|word| words.insert_full(word).0 as u64).collect();
    Tensor::from_slice(tensor.dims(), &codes)
}

fn retyped(shape: &Shape, from: DType, to: DType) -> Shape {
    match shape {
        Shape::Array(array) if array.dtype == from => Shape::array(to, &array.dims),
        _ => shape.clone(),
    }
}

fn coded(shape: &Shape) -> Shape {
    retyped(shape, DType::String, CODE)
}

/// The combiner of a scatter is typed by its operands too.
fn coded_computations(computations: &Computations) -> Computations {
    let mut computations = computations.clone();
    for instruction in computations.values_mut().flat_map(|computation| computation.instructions.values_mut()) {
        instruction.shape = coded(&instruction.shape);
    }
    computations
}

pub(super) fn infer_shape(
    computations: &Computations,
    op: &Op,
    operands: &[&Shape],
    stated: Option<&Shape>,
) -> Result<Shape> {
    let callees = match op {
        Op::Tuple => return Ok(Shape::Tuple(operands.iter().copied().cloned().collect())),
        Op::Scatter { .. } => coded_computations(computations),
        Op::Binary(BinaryOp::Add)
        | Op::Compare { direction: Comparison::Eq | Comparison::Ne, .. }
        | Op::Select
        | Op::Broadcast { .. }
        | Op::Reshape
        | Op::Transpose { .. }
        | Op::Reverse { .. }
        | Op::Slice(_)
        | Op::DynamicSlice
        | Op::DynamicUpdateSlice
        | Op::Concatenate { .. }
        | Op::Pad(_)
        | Op::Gather(_) => Computations::new(),
        _ => bail!("`{}` does not apply to strings", op.opcode()),
    };
    let operands: Vec<Shape> = operands.iter().copied().map(coded).collect();
    let operands: Vec<&Shape> = operands.iter().collect();
    let shape = tpusim_hlo::infer_shape(&callees, op, &operands, stated.map(coded).as_ref())?;
    Ok(retyped(&shape, CODE, DType::String))
}

pub(super) fn evaluate(computations: &Computations, op: &Op, operands: &[Value], shape: &Shape) -> Result<Value> {
    match (op, operands, shape) {
        (Op::Tuple, ..) => return Ok(Value::Tuple(operands.into())),
        (Op::Reshape, [Value::Array(x)], Shape::Array(to)) => return Ok(Value::Array(x.clone().reshaped(&to.dims))),
        (Op::Binary(BinaryOp::Add), [Value::Array(x), Value::Array(y)], _) => {
            let joined = x.strings().iter().zip(y.strings()).map(|(x, y)| [&x[..], y].concat()).collect();
            return Ok(Value::Array(Tensor::from_strings(x.dims(), joined)));
        }
        _ => {}
    }
    let mut words = Vocabulary::from_iter([&[][..]]);
    let mut codes = Vec::new();
    for operand in operands {
        codes.push(match operand {
            Value::Array(tensor) if tensor.dtype() == DType::String => Value::Array(codes_of(tensor, &mut words)),
            other => other.clone(),
        });
    }
    match eval::evaluate(&coded_computations(computations), op, &mut codes, &coded(shape), Numerics::Exact)? {
        Value::Array(tensor) if holds_strings(shape) => {
            let word_of = |&code: &u64| words.get_index(code as usize).map(|word| word.to_vec());
            let Some(strings) = tensor.as_slice().iter().map(word_of).collect() else {
                bail!("strings can be moved, but not combined")
            };
            Ok(Value::Array(Tensor::from_strings(tensor.dims(), strings)))
        }
        other => Ok(other),
    }
}
