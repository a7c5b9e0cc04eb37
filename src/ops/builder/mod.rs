//! The builder of HLO operations: a tape of values, each either computed or recorded with its recipe.
//!
//! Building never fails on the spot. The first error is kept, later operations give placeholders, and the error
//! surfaces when a shape or a constant is asked for, or when the definition ends.

mod arguments;
mod elements;
mod elementwise;
mod emit;
mod extents;
mod fold;
mod masking;
mod ranges;
mod reduce;
mod reflow;
mod replicas;
mod shaping;
mod strings;
mod val;

use std::cell::RefCell;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tpusim_hlo::build::ModuleBuilder;
use tpusim_hlo::eval::Numerics;
use tpusim_hlo::{ArrayShape, ComputationId, Module, Op, Shape, Value};
use tpusim_tensor::spec::BinaryOp;
use tpusim_tensor::{DType, Tensor};

pub(crate) use self::elementwise::broadcast_dims;
pub(crate) use self::emit::TapeBlock;
pub(crate) use self::extents::{Extent, Extents};
pub(crate) use self::val::{IntoVal, Ints, Val, resolve_axis};
use crate::graph::Name;
use crate::{Error, Result};

/// A [`Val`] without its builder.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ValId(u32);
entity_impl!(ValId, "value");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The host runs an op: whatever can be computed is.
    Eager,
    /// A device program is built: only small values are computed, and others when a shape needs them.
    Lower,
    /// As `Lower`, but only the shapes are wanted, so no control flow is emitted, and host-only ops may take part.
    Infer,
}

struct TapeEntry {
    shape: Shape,
    /// `Absent` unless it has been computed.
    value: Value,
    /// `None` for a literal, a parameter, or a value of which only the shape is known.
    recipe: Option<Box<Recipe>>,
    /// It depends on literals alone, so it can be computed on demand.
    is_constant: bool,
}

struct Recipe {
    op: Op,
    operands: SmallVec<[ValId; 4]>,
    /// The user's node that it stems from.
    origin: Name,
}

#[derive(Default)]
struct Tape {
    entries: PrimaryMap<ValId, TapeEntry>,
    computations: ModuleBuilder,
    reducers: Vec<(BinaryOp, DType, ComputationId)>,
    /// Entries that must run although no result reads them, in the computations that are still open.
    effects: Vec<ValId>,
    /// See [`Val::given_up`].
    given_up: Option<ValId>,
    /// See [`Builder::for_shapes`].
    is_lazy: bool,
    origin: Name,
    numerics: Numerics,
    bounded: FxHashMap<ValId, extents::Bounded>,
    /// The scalars that are the true size of some array.
    sizes: FxHashSet<ValId>,
    /// As far as they have been asked for.
    ranges: FxHashMap<ValId, ranges::Ranges>,
    arguments: arguments::ConsultedArguments,
}

pub(crate) struct Builder {
    mode: Mode,
    tape: RefCell<Tape>,
    error: RefCell<Option<Error>>,
}

impl Builder {
    pub fn new(mode: Mode) -> Builder {
        let tape = Tape { entries: PrimaryMap::with_capacity(6), ..Tape::default() };
        Builder { mode, tape: RefCell::new(tape), error: RefCell::new(None) }
    }

    /// The builder of an op that the host runs. The host has no matrix unit.
    pub fn eager(numerics: Numerics) -> Builder {
        let builder = Builder::new(Mode::Eager);
        builder.tape.borrow_mut().numerics = if numerics == Numerics::Tpu { Numerics::Exact } else { numerics };
        builder
    }

    /// For a host op whose values no one wants. It computes large ones only if a shape needs them.
    pub fn for_shapes() -> Builder {
        let builder = Builder::new(Mode::Eager);
        builder.tape.borrow_mut().is_lazy = true;
        builder
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Names the user's node that the following instructions stem from.
    pub fn set_origin(&self, origin: &Name) {
        self.tape.borrow_mut().origin = origin.clone();
    }

    /// The first error so far.
    pub fn status(&self) -> Result<()> {
        self.error.borrow().clone().map_or(Ok(()), Err)
    }

    /// As [`status`](Self::status), after which building can go on.
    pub fn take_status(&self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    /// Keeps the error if it is the first, and gives a placeholder to go on with.
    pub fn fail(&self, error: Error) -> Val<'_> {
        self.error.borrow_mut().get_or_insert(error);
        self.unknown(DType::F32, &[])
    }

    /// Turns an error into a deferred one.
    pub fn attempt<'a>(&'a self, build: impl FnOnce() -> Result<Val<'a>>) -> Val<'a> {
        build().unwrap_or_else(|error| self.fail(error))
    }

    pub fn val(&self, id: ValId) -> Val<'_> {
        Val { builder: self, id }
    }

    pub fn constant(&self, tensor: Tensor) -> Val<'_> {
        self.literal(Shape::Array(ArrayShape::of(&tensor)), Value::Array(tensor))
    }

    /// An array of which only the type and the dimensions are known.
    pub fn unknown(&self, dtype: DType, dims: &[usize]) -> Val<'_> {
        self.placeholder(Shape::array(dtype, dims))
    }

    /// A value that comes from elsewhere: the parameter of a computation that is being built.
    pub fn placeholder(&self, shape: Shape) -> Val<'_> {
        self.push(TapeEntry { shape, value: Value::Absent, recipe: None, is_constant: false })
    }

    /// Any HLO operation whose shape follows from its operands.
    pub fn op<'a>(&'a self, op: Op, operands: &[Val<'a>]) -> Val<'a> {
        self.attempt(|| self.record(op, operands, None))
    }

    /// Any HLO operation, with what only its result says: a reshape's dimensions, a conversion's type.
    pub fn op_as<'a>(&'a self, op: Op, operands: &[Val<'a>], stated: &Shape) -> Val<'a> {
        self.attempt(|| self.record(op, operands, Some(stated)))
    }

    /// Takes in a module's computations, and gives its entry.
    pub fn import(&self, module: &Module) -> ComputationId {
        self.tape.borrow_mut().computations.import(module)
    }

    pub fn tuple<'a>(&'a self, parts: &[Val<'a>]) -> Val<'a> {
        self.op(Op::Tuple, parts)
    }

    /// Has `effect` run even if no result depends on it.
    pub fn keep(&self, effect: Val) {
        self.tape.borrow_mut().effects.push(effect.id);
    }

    fn literal(&self, shape: Shape, value: Value) -> Val<'_> {
        self.push(TapeEntry { shape, value, recipe: None, is_constant: true })
    }

    fn push(&self, entry: TapeEntry) -> Val<'_> {
        Val { builder: self, id: self.tape.borrow_mut().entries.push(entry) }
    }

    fn record<'a>(&'a self, op: Op, operands: &[Val<'a>], stated: Option<&Shape>) -> Result<Val<'a>> {
        self.status()?;
        if operands.iter().any(|operand| operand.is_bounded()) {
            return self.record_bounded(op, operands, stated);
        }
        let operands: SmallVec<[ValId; 4]> = operands.iter().map(|operand| operand.id).collect();
        let entry = self.tape.borrow_mut().entry_for(op, operands, stated, self.mode)?;
        Ok(self.push(entry))
    }
}

impl Tape {
    fn infer_shape(&self, op: &Op, operands: &[ValId], stated: Option<&Shape>) -> Result<Shape> {
        let shapes: SmallVec<[&Shape; 4]> = operands.iter().map(|&id| &self.entries[id].shape).collect();
        if shapes.iter().copied().any(strings::holds_strings) {
            return strings::infer_shape(&self.computations, op, &shapes, stated);
        }
        Ok(tpusim_hlo::infer_shape(&self.computations, op, &shapes, stated)?)
    }

    fn entry_for(
        &mut self,
        op: Op,
        operands: SmallVec<[ValId; 4]>,
        stated: Option<&Shape>,
        mode: Mode,
    ) -> Result<TapeEntry> {
        let shape = self.infer_shape(&op, &operands, stated)?;
        let is_constant = fold::is_foldable(&op, mode) && operands.iter().all(|&id| self.entries[id].is_constant);
        if is_constant && (mode == Mode::Eager && !self.is_lazy || self.is_worth_folding(&operands, &shape)) {
            let value = self.apply(&op, &operands, &shape)?;
            return Ok(TapeEntry { shape, value, recipe: None, is_constant });
        }
        if let Some(tensor) = self.known_part(&op, &operands, &shape) {
            return Ok(TapeEntry { shape, value: Value::Array(tensor), recipe: None, is_constant: true });
        }
        let recipe = Some(Box::new(Recipe { op, operands, origin: self.origin.clone() }));
        Ok(TapeEntry { shape, value: Value::Absent, recipe, is_constant })
    }
}
