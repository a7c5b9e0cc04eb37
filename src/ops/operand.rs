//! What a [`Routine`](crate::Routine) takes and gives, and what the ops that it leaves to the framework do.

use std::any::Any;
use std::sync::Arc;

use tpusim_hlo::ArrayShape;

use super::{Handle, Resource, Value};
use crate::error::bail;
use crate::{Array, DType, Result};

/// A value on an edge of a graph.
#[derive(Clone, Debug)]
pub enum Operand {
    /// A tensor.
    Array(Array),
    /// A tensor of this type and shape, whose elements are not computed.
    Unknown(String, Vec<usize>),
    /// The handle of a variable.
    Variable(Variable),
    /// A table, a writer, an iterator or the like, which only the framework can use.
    Opaque(Opaque),
}

/// Whatever the framework needs to find its resource again. A run for times alone makes empty ones.
pub type Opaque = Option<Arc<dyn Any + Send + Sync>>;

/// A variable of the framework's, while a routine works on it. Its name tells it from the others in HBM.
#[derive(Clone, Debug)]
pub struct Variable(Handle);

impl Variable {
    /// It is not initialized.
    pub fn new(name: &str) -> Variable {
        Variable(Handle::anonymous(name, Resource::Empty))
    }

    /// As it was given.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// Gives it the framework's value.
    pub fn load(&self, value: Operand) -> Result<()> {
        self.0.load(value.into_value()?);
        Ok(())
    }

    /// Takes its value, if that has been written since it was loaded.
    pub fn take_written(&self) -> Result<Option<Operand>> {
        self.0.take_written().map(Operand::of).transpose()
    }
}

impl Operand {
    pub(crate) fn into_value(self) -> Result<Value> {
        Ok(match self {
            Operand::Array(array) => Value::Tensor(array.0),
            Operand::Unknown(dtype, shape) => match DType::from_name(&dtype) {
                Some(dtype) if ArrayShape::is_addressable(&shape) => Value::Shape(ArrayShape::new(dtype, &shape)),
                _ => bail!("there is no array of the type `{dtype}` and the shape {shape:?}"),
            },
            Operand::Variable(variable) => Value::Resource(variable.0),
            Operand::Opaque(opaque) => Value::opaque(opaque),
        })
    }

    pub(crate) fn of(value: Value) -> Result<Operand> {
        Ok(match value {
            Value::Tensor(tensor) => Operand::Array(Array(tensor)),
            Value::Shape(shape) => Operand::Unknown(shape.dtype.name().into(), shape.dims.to_vec()),
            Value::Resource(handle) => match &*handle.clone().lock() {
                Resource::Opaque(opaque) => Operand::Opaque(opaque.clone()),
                Resource::Variable(_) | Resource::Empty => Operand::Variable(Variable(handle)),
                _ => bail!("`{}` was made within tpusim, and can't be handed to TensorFlow", handle.name()),
            },
            other => bail!("{} of tpusim's can't be handed to TensorFlow; stack or unpack it first", other.kind()),
        })
    }
}

/// One execution of a host op that the [`Caller`](crate::Caller) runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FrameworkOp {
    /// As a `NodeDef`, without its edges.
    pub node: Vec<u8>,
    /// In the node's order.
    pub operands: Vec<Operand>,
    /// The first core of the replica whose region it is part of.
    pub core: usize,
}
