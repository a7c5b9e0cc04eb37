//! The checks that the shape rules share: counts of operands, element types, dimension numbers and callees.

use smallvec::{SmallVec, smallvec};
use tpusim_tensor::{DType, Dims};

use super::RuleInputs;
use crate::{ArrayShape, ComputationId, Error, Result, Shape, bail};

pub(super) type Arrays<'a> = SmallVec<[&'a ArrayShape; 4]>;

impl<'a> RuleInputs<'a> {
    pub(super) fn exactly<const N: usize>(&self) -> Result<[&'a Shape; N]> {
        let count = self.operands.len();
        self.operands.try_into().map_err(|_| Error::new(format!("the number of operands must be {N}, but is {count}")))
    }

    pub(super) fn arrays<const N: usize>(&self) -> Result<[&'a ArrayShape; N]> {
        self.exactly::<N>()?;
        let arrays = self.at_least(N)?;
        Ok(std::array::from_fn(|index| arrays[index]))
    }

    /// All operands, which must be arrays.
    pub(super) fn at_least(&self, count: usize) -> Result<Arrays<'a>> {
        if self.operands.len() < count {
            bail!("the number of operands must be at least {count}, but is {}", self.operands.len());
        }
        let mut arrays = Arrays::new();
        for (index, operand) in self.operands.iter().enumerate() {
            match operand {
                Shape::Array(array) => arrays.push(array),
                other => bail!("operand {index} must be an array, but is {other}"),
            }
        }
        Ok(arrays)
    }

    pub(super) fn operand_tuple(&self) -> Shape {
        Shape::Tuple(self.operands.iter().copied().cloned().collect())
    }

    pub(super) fn stated(&self) -> Result<&'a Shape> {
        self.stated.ok_or_else(|| Error::new("the result's shape must be given"))
    }

    pub(super) fn stated_array(&self) -> Result<&'a ArrayShape> {
        let stated = self.stated()?;
        stated.check_size()?;
        stated.as_array().ok_or_else(|| Error::new(format!("the result must be an array, but is {stated}")))
    }

    /// Part `index` of the stated result; an array is its own only part.
    pub(super) fn stated_part(&self, index: usize) -> Option<&'a Shape> {
        match self.stated? {
            Shape::Tuple(parts) => parts.get(index),
            whole => Some(whole),
        }
    }

    /// Whether one type may stand for the other. The TPU compiler drops conversions between `f32` and `bf16`.
    pub(super) fn compatible(&self, a: DType, b: DType) -> bool {
        a == b || self.stated.is_some() && matches!((a, b), (DType::F32, DType::Bf16) | (DType::Bf16, DType::F32))
    }

    pub(super) fn same_type(&self, a: &ArrayShape, b: &ArrayShape) -> Result<()> {
        if !self.compatible(a.dtype, b.dtype) {
            bail!("the element types of {a} and {b} differ");
        }
        Ok(())
    }

    /// An array result, in the stated precision where that may stand for `dtype`.
    pub(super) fn result(&self, dtype: DType, dims: &[usize]) -> Shape {
        self.result_part(0, dtype, dims)
    }

    pub(super) fn result_part(&self, index: usize, dtype: DType, dims: &[usize]) -> Shape {
        let stated = self.stated_part(index).and_then(Shape::as_array).map(|array| array.dtype);
        Shape::array(stated.filter(|&stated| self.compatible(stated, dtype)).unwrap_or(dtype), dims)
    }

    /// The result of an op that gives one array for each of `inputs`, and a tuple if there are several.
    pub(super) fn results(&self, inputs: &[&ArrayShape], dims: &[usize]) -> Shape {
        let part = |(index, input): (usize, &&ArrayShape)| self.result_part(index, input.dtype, dims);
        match inputs {
            [input] => self.result(input.dtype, dims),
            _ => Shape::Tuple(inputs.iter().enumerate().map(part).collect()),
        }
    }

    /// Checks that `callee` maps scalars of the types `takes` to a scalar, or a tuple of them, of the types `gives`.
    pub(super) fn scalar_function(&self, callee: ComputationId, takes: &[DType], gives: &[DType]) -> Result<()> {
        let callee = &self.computations[callee];
        let is_scalar = |shape: &Shape, dtype: &DType| {
            shape.as_array().is_some_and(|array| array.rank() == 0 && self.compatible(array.dtype, *dtype))
        };
        let results = match callee.result_shape() {
            Shape::Tuple(parts) if gives.len() > 1 => parts.as_slice(),
            single => std::slice::from_ref(single),
        };
        let fits = callee.parameters.len() == takes.len()
            && callee.parameter_shapes().zip(takes).all(|(shape, dtype)| is_scalar(shape, dtype))
            && results.len() == gives.len()
            && results.iter().zip(gives).all(|(shape, dtype)| is_scalar(shape, dtype));
        if !fits {
            let scalars = |dtypes: &[DType]| dtypes.iter().map(|&dtype| Shape::array(dtype, &[])).collect();
            let (takes, gives) = (Shape::Tuple(scalars(takes)), one_or_tuple(scalars(gives)));
            bail!("`{}` must be {takes} -> {gives}, but is {}", callee.name, callee.signature());
        }
        Ok(())
    }

    /// Checks that `callee` folds two sets of elements of `inputs` into one.
    pub(super) fn reducer(&self, callee: ComputationId, inputs: &[&ArrayShape]) -> Result<()> {
        let twice: SmallVec<[DType; 8]> = inputs.iter().chain(inputs).map(|input| input.dtype).collect();
        self.scalar_function(callee, &twice, &twice[..inputs.len()])
    }
}

pub(super) fn one_or_tuple(parts: Vec<Shape>) -> Shape {
    <[Shape; 1]>::try_from(parts).map_or_else(Shape::Tuple, |[only]| only)
}

/// The element types that an op takes.
#[derive(Clone, Copy)]
pub(super) enum Types {
    Float,
    Inexact,
    Complex,
    Integer,
    Bits,
    Real,
    Number,
    Ordered,
    NumberOrPred,
}

impl Types {
    pub(super) fn check(self, array: &ArrayShape) -> Result<()> {
        let dtype = array.dtype;
        let (integer, float, complex) = (dtype.is_integer(), dtype.is_float(), dtype.is_complex());
        let pred = dtype == DType::Pred;
        let (fits, wanted) = match self {
            Types::Float => (float, "floats"),
            Types::Inexact => (float || complex, "floats or complex numbers"),
            Types::Complex => (complex, "complex numbers"),
            Types::Integer => (integer, "integers"),
            Types::Bits => (integer || pred, "integers or predicates"),
            Types::Real => (integer || float, "integers or floats"),
            Types::Number => (integer || float || complex, "numbers"),
            Types::Ordered => (integer || float || pred, "integers, floats or predicates"),
            Types::NumberOrPred => (integer || float || complex || pred, "numbers or predicates"),
        };
        if !fits {
            bail!("the elements must be {wanted}, but the array is {array}");
        }
        Ok(())
    }
}

pub(super) fn complex_type(parts: &ArrayShape) -> Result<DType> {
    match parts.dtype {
        DType::F32 => Ok(DType::C64),
        DType::F64 => Ok(DType::C128),
        _ => bail!("the parts of complex numbers must be f32 or f64, but the array is {parts}"),
    }
}

/// Checks that all `arrays` have the dimensions of the first.
pub(super) fn same_dims(arrays: &[&ArrayShape]) -> Result<()> {
    match arrays.iter().find(|array| array.dims != arrays[0].dims) {
        Some(other) => bail!("the dimensions of {} and {other} differ", arrays[0]),
        None => Ok(()),
    }
}

pub(super) fn has_dims(what: &str, array: &ArrayShape, dims: &[usize]) -> Result<()> {
    if array.dims.as_slice() != dims {
        bail!("{what} must be {}, but is {array}", ArrayShape::new(array.dtype, dims));
    }
    Ok(())
}

/// The size of dimension `axis`, which must exist.
pub(super) fn size_of_axis(array: &ArrayShape, axis: usize) -> Result<usize> {
    array.dims.get(axis).copied().ok_or_else(|| Error::new(format!("{array} has no dimension {axis}")))
}

/// Checks that a list has an entry for each dimension of `array`.
pub(super) fn one_per_axis(what: &str, count: usize, array: &ArrayShape) -> Result<()> {
    if count != array.rank() {
        bail!("the number of {what} must be {}, the rank of {array}, but is {count}", array.rank());
    }
    Ok(())
}

/// The axes below `rank` that none of `lists` names. The lists must be in range, and name no axis twice.
pub(super) fn other_axes(what: &str, rank: usize, lists: &[&[usize]]) -> Result<Dims> {
    let mut named: SmallVec<[bool; 16]> = smallvec![false; rank];
    for &axis in lists.iter().copied().flatten() {
        match named.get_mut(axis) {
            Some(named @ false) => *named = true,
            Some(true) => bail!("{what} {:?} name dimension {axis} twice", lists.concat()),
            None => bail!("{what} {:?} name dimension {axis}, but the rank is {rank}", lists.concat()),
        }
    }
    Ok((0..rank).filter(|&axis| !named[axis]).collect())
}

pub(super) fn sizes(array: &ArrayShape, axes: &[usize]) -> Dims {
    axes.iter().map(|&axis| array.dims[axis]).collect()
}

/// The size of a dimension once `interior` elements stand between neighbors, and its edges are padded or cut.
pub(super) fn padded_size(size: usize, low: i64, high: i64, interior: usize) -> Result<i64> {
    let dilated = size as u128 + size.saturating_sub(1) as u128 * interior as u128;
    let parts = [dilated, low.unsigned_abs().into(), high.unsigned_abs().into(), interior as u128];
    if parts.iter().any(|&part| part > ArrayShape::MAX_ELEMENTS as u128) {
        bail!("the padding {low}_{high}_{interior} of a dimension of size {size} is too large");
    }
    Ok(dilated as i64 + low + high)
}
