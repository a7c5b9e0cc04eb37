//! What a host op that runs again and again finds out once: its cost, and in a run for times alone its outputs' shapes.

use smallvec::SmallVec;
use tpusim_hlo::ArrayShape;
use tpusim_machine::Time;

use crate::graph::Node;
use crate::ops::{self, Value, Values};

#[derive(Clone)]
pub(super) struct PreparedOp {
    /// The inputs that it holds for: their shapes, and the values of those that steer.
    inputs: SmallVec<[Value; 2]>,
    pub work: Time,
    /// Only where they follow from the above.
    pub outputs: Option<Values>,
}

impl PreparedOp {
    /// Nothing unless all inputs are tensors.
    pub fn new(node: &Node, inputs: &[Value], work: Time) -> Option<PreparedOp> {
        let kept = |(position, input): (usize, &Value)| match input {
            Value::Tensor(tensor) if !ops::steers(node, position) => Some(Value::Shape(ArrayShape::of(tensor))),
            Value::Shape(_) if ops::steers(node, position) => None,
            Value::Tensor(_) | Value::Shape(_) => Some(input.clone()),
            _ => None,
        };
        Some(PreparedOp { inputs: inputs.iter().enumerate().map(kept).collect::<Option<_>>()?, work, outputs: None })
    }

    #[inline]
    pub fn holds_for(&self, inputs: &[Value]) -> bool {
        self.inputs.iter().zip(inputs).all(|pair| match pair {
            (Value::Shape(known), Value::Shape(given)) => known.dtype == given.dtype && known.dims == given.dims,
            (Value::Shape(known), Value::Tensor(given)) => known.dtype == given.dtype() && *known.dims == *given.dims(),
            (Value::Tensor(known), Value::Tensor(given)) => known == given,
            _ => false,
        })
    }
}
