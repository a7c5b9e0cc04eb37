//! What a value has become: an instruction, or a constant that each computation which uses it gets a copy of.

use cranelift_entity::entity_impl;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tpusim_hlo::build::ComputationBuilder;
use tpusim_hlo::{ArrayShape, InstrId, Op, Result, Shape, bail, infer_shape};
use tpusim_tensor::{DType, Tensor, movement};

use super::Translator;
use crate::ir::{Elements, Operation, Type, ValueId};

/// The most elements of an array that may be sizes: a pair for each dimension.
const SMALL: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ConstantId(u32);
entity_impl!(ConstantId, "constant");

pub(super) struct Constant {
    shape: Shape,
    elements: Elements,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Val {
    /// In the present computation.
    Instruction(InstrId),
    Constant(ConstantId),
}

pub(super) type Vals = SmallVec<[Val; 4]>;

#[derive(Default)]
pub(super) struct BodyFrame {
    pub body: ComputationBuilder,
    copies: FxHashMap<ConstantId, InstrId>,
    originals: FxHashMap<InstrId, ConstantId>,
}

impl BodyFrame {
    pub fn new(body: ComputationBuilder) -> BodyFrame {
        BodyFrame { body, ..BodyFrame::default() }
    }

    /// An instruction, or the constant that it is the copy of.
    pub fn val(&self, id: InstrId) -> Val {
        self.originals.get(&id).map_or(Val::Instruction(id), |&constant| Val::Constant(constant))
    }
}

pub(super) fn may_be_sizes(shape: &Shape) -> bool {
    shape.as_array().is_some_and(|it| {
        (it.dtype.is_integer() || it.dtype == DType::Pred) && it.elements() <= SMALL && it.bounded == 0
    })
}

impl Translator<'_, '_> {
    pub(super) fn value(&self, id: ValueId) -> Result<Val> {
        match self.values[id] {
            Some((constant @ Val::Constant(_), _)) => Ok(constant),
            Some((val, within)) if within == self.frame.body.number() => Ok(val),
            _ => bail!("of the values outside it, the region of a reduction or the like may use only constants"),
        }
    }

    pub(super) fn operands(&self, op: &Operation) -> Result<Vals> {
        op.operands.iter().map(|&id| self.value(id)).collect()
    }

    pub(super) fn bind(&mut self, id: ValueId, val: Val) {
        self.values[id] = Some((val, self.frame.body.number()));
    }

    /// Each must have the type that the program gives it.
    pub(super) fn bind_all(&mut self, ids: impl Iterator<Item = ValueId>, vals: &[Val], role: &str) -> Result<()> {
        for (index, (id, &val)) in ids.zip(vals).enumerate() {
            self.check_type(&self.program.types[id], val, role, index)?;
            self.bind(id, val);
        }
        Ok(())
    }

    pub(super) fn check_type(&self, stated: &Type, val: Val, role: &str, index: usize) -> Result<()> {
        if !stated.admits(self.shape(val)) {
            stated.shape()?;
            bail!("{role} {index} is given as {stated}, but is {}", self.shape(val));
        }
        Ok(())
    }

    pub(super) fn shape(&self, val: Val) -> &Shape {
        match val {
            Val::Instruction(id) => &self.frame.body[id].shape,
            Val::Constant(id) => &self.constants[id].shape,
        }
    }

    pub(super) fn shapes(&self, vals: &[Val]) -> Vec<Shape> {
        vals.iter().map(|&val| self.shape(val).clone()).collect()
    }

    pub(super) fn array(&self, val: Val) -> Result<ArrayShape> {
        match self.shape(val) {
            Shape::Array(array) => Ok(array.clone()),
            other => bail!("it takes a tensor where it is given {other}"),
        }
    }

    pub(super) fn constant(&mut self, tensor: Tensor) -> Val {
        self.constant_of(ArrayShape::of(&tensor), Elements::All(tensor))
    }

    pub(super) fn constant_of(&mut self, shape: ArrayShape, elements: Elements) -> Val {
        let elements = match elements {
            Elements::All(tensor) if let Some(scalar) = repeated(&tensor) => Elements::Splat(scalar),
            other => other,
        };
        Val::Constant(self.constants.push(Constant { shape: Shape::Array(shape), elements }))
    }

    /// Its value, if it is a constant that may be sizes.
    pub(super) fn known(&self, val: Val) -> Option<Tensor> {
        let Val::Constant(id) = val else { return None };
        let Constant { shape, elements } = &self.constants[id];
        match elements {
            _ if !may_be_sizes(shape) => None,
            Elements::All(tensor) => Some(tensor.clone()),
            Elements::Splat(scalar) => Some(movement::fill(scalar, &shape.as_array()?.dims)),
            Elements::Elided => None,
        }
    }

    /// The one value of all its elements, if it is such a constant.
    pub(super) fn splat(&self, val: Val) -> Option<Tensor> {
        let Val::Constant(id) = val else { return None };
        if let Elements::Splat(scalar) = &self.constants[id].elements { Some(scalar.clone()) } else { None }
    }

    /// The instruction that it is in the present computation.
    pub(super) fn instruction(&mut self, val: Val) -> InstrId {
        let id = match val {
            Val::Instruction(id) => return id,
            Val::Constant(id) => id,
        };
        let (BodyFrame { body, copies, originals }, Constant { shape, elements }) =
            (&mut self.frame, &self.constants[id]);
        *copies.entry(id).or_insert_with(|| {
            let dims = &shape.arrays()[0].dims;
            let copy = match elements {
                Elements::All(tensor) => body.constant(tensor.clone()),
                Elements::Splat(scalar) if dims.iter().all(|&size| size == 1) => {
                    body.constant(scalar.clone().reshaped(dims))
                }
                Elements::Splat(scalar) => body.filled(scalar.clone(), dims),
                Elements::Elided => body.add(Op::ElidedConstant, &[], shape.clone()),
            };
            originals.insert(copy, id);
            copy
        })
    }

    pub(super) fn instructions(&mut self, vals: &[Val]) -> SmallVec<[InstrId; 4]> {
        vals.iter().map(|&val| self.instruction(val)).collect()
    }

    /// Applies an op of HLO. Its shape must be the `stated` one, which may also say what nothing else does.
    pub(super) fn emit(&mut self, op: Op, operands: &[Val], stated: Option<Shape>) -> Result<Val> {
        let shapes: SmallVec<[&Shape; 4]> = operands.iter().map(|&operand| self.shape(operand)).collect();
        let inferred = infer_shape(&self.module, &op, &shapes, stated.as_ref())?;
        let is_bounded = |shape: &&Shape| shape.as_array().is_some_and(|array| array.bounded != 0);
        let shape = match stated {
            Some(stated) if stated.matches(&inferred) => stated,
            Some(stated) => {
                bail!("its result is given as {stated}, but its operands and attributes make it {inferred}")
            }
            // The shape rules know nothing of bounds.
            None if inferred.as_array().is_some() && shapes.iter().any(is_bounded) => {
                bail!("an operand has bounded dimensions, so the type of the result must state its sizes or bounds")
            }
            None => inferred,
        };
        drop(shapes);
        let mut operands = Vals::from(operands);
        if let Some(val) = self.simplified(&op, &mut operands, &shape)? {
            return Ok(val);
        }
        let operands = self.instructions(&operands);
        Ok(Val::Instruction(self.frame.body.add(op, &operands, shape)))
    }

    /// An op whose result is an array of these sizes, and of its first operand's type.
    pub(super) fn emit_sized(&mut self, op: Op, operands: &[Val], dims: &[usize]) -> Result<Val> {
        Type::check_size(dims)?;
        let dtype = self.array(operands[0])?.dtype;
        self.emit(op, operands, Some(Shape::array(dtype, dims)))
    }

    pub(super) fn reshape(&mut self, val: Val, dims: &[usize]) -> Result<Val> {
        if self.array(val)?.dims[..] == *dims { Ok(val) } else { self.emit_sized(Op::Reshape, &[val], dims) }
    }

    pub(super) fn convert(&mut self, val: Val, dtype: DType) -> Result<Val> {
        match self.array(val)? {
            array if array.dtype == dtype => Ok(val),
            array => self.emit(Op::Convert, &[val], Some(Shape::Array(ArrayShape { dtype, layout: None, ..array }))),
        }
    }

    pub(super) fn tuple(&mut self, parts: &[Val]) -> Val {
        let parts = self.instructions(parts);
        Val::Instruction(self.frame.body.tuple(&parts))
    }

    /// As a function gives its results.
    pub(super) fn one_or_tuple(&mut self, parts: &[Val]) -> Val {
        if let [only] = *parts { only } else { self.tuple(parts) }
    }

    pub(super) fn parts(&mut self, tuple: Val) -> Vals {
        let tuple = self.instruction(tuple);
        self.frame.body.parts(tuple).into_iter().map(Val::Instruction).collect()
    }

    /// The reverse of [`Self::one_or_tuple`].
    pub(super) fn spread(&mut self, val: Val, count: usize) -> Vals {
        if count == 1 { Vals::from_elem(val, 1) } else { self.parts(val) }
    }

    pub(super) fn parameter(&mut self, shape: Shape) -> Val {
        Val::Instruction(self.frame.body.parameter(shape))
    }
}

/// The one value of an array that holds no other. XLA makes such a constant a broadcast.
fn repeated(tensor: &Tensor) -> Option<Tensor> {
    let (first, others) = tensor.bytes().split_at_checked(tensor.dtype().size())?;
    let is_repeated = others.chunks(first.len()).all(|other| other == first);
    is_repeated.then(|| Tensor::from_bytes(tensor.dtype(), &[], first))
}
