//! What an instruction yields at run time.

use std::sync::Arc;

use tpusim_tensor::{Dims, Tensor};

use super::Shape;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    /// A token, or a value that this run does not compute or no longer needs.
    #[default]
    Absent,
    Array(Tensor),
    /// The true sizes of a bounded array whose elements this run does not compute.
    Sizes(Dims),
    Tuple(Arc<[Value]>),
}

impl Value {
    /// A value of `shape` with the next of `leaves` for each array; absent where they run out.
    pub fn from_leaves(shape: &Shape, leaves: &mut impl Iterator<Item = Value>) -> Value {
        match shape {
            Shape::Array(_) => leaves.next().unwrap_or_default(),
            Shape::Tuple(parts) => Value::Tuple(parts.iter().map(|part| Value::from_leaves(part, leaves)).collect()),
            Shape::Token => Value::Absent,
        }
    }

    /// The reverse of [`from_leaves`](Value::from_leaves): a value for each array of its `shape`.
    pub fn arrays_of(self, shape: &Shape) -> Vec<Value> {
        match (self, shape) {
            (Value::Tuple(parts), Shape::Tuple(shapes)) => {
                parts.iter().zip(shapes).flat_map(|(part, shape)| part.clone().arrays_of(shape)).collect()
            }
            (value, Shape::Array(_)) => vec![value],
            _ => vec![Value::Absent; shape.arrays().len()],
        }
    }

    /// The result of an op that passes on each of its operands, such as a permute.
    pub fn one_or_tuple(values: &[Value]) -> Value {
        if let [only] = values { only.clone() } else { Value::Tuple(values.into()) }
    }

    /// The arrays that it holds, in order.
    pub fn tensors(&self) -> Vec<Tensor> {
        match self {
            Value::Absent | Value::Sizes(_) => Vec::new(),
            Value::Array(tensor) => vec![tensor.clone()],
            Value::Tuple(parts) => parts.iter().flat_map(Value::tensors).collect(),
        }
    }

    /// All that it holds but tuples, in order.
    pub fn leaves(&self) -> Vec<Value> {
        if let Value::Tuple(parts) = self { parts.iter().flat_map(Value::leaves).collect() } else { vec![self.clone()] }
    }

    /// Lets each array that equals the one in the same place of `other` share its memory.
    pub fn share_with(&mut self, other: &Value) {
        match (self, other) {
            (Value::Array(ours), Value::Array(theirs)) if ours == theirs => *ours = theirs.clone(),
            (Value::Tuple(ours), Value::Tuple(theirs)) => {
                Arc::make_mut(ours).iter_mut().zip(theirs.iter()).for_each(|(ours, theirs)| ours.share_with(theirs));
            }
            _ => {}
        }
    }

    pub fn as_tensor(&self) -> Option<&Tensor> {
        match self {
            Value::Array(tensor) => Some(tensor),
            _ => None,
        }
    }
}
