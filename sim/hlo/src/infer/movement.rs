//! The shape rules of ops that rearrange elements without computing on them.

use tpusim_tensor::spec::{Padding, SliceRange};
use tpusim_tensor::{DType, Dims};

use super::RuleInputs;
use super::checks::{Types, has_dims, one_per_axis, other_axes, padded_size, size_of_axis, sizes};
use crate::{ArrayShape, Result, Shape, bail};

impl RuleInputs<'_> {
    pub(super) fn broadcast(&self, dimensions: &[usize]) -> Result<Shape> {
        let ([x], result) = (self.arrays()?, self.stated_array()?);
        one_per_axis("dimensions", dimensions.len(), x)?;
        other_axes("the dimensions", result.rank(), &[dimensions])?;
        for (axis, (&size, &target)) in x.dims.iter().zip(dimensions).enumerate() {
            if size != 1 && size != result.dims[target] {
                bail!("dimension {axis} of {x} can't become dimension {target} of {result}");
            }
        }
        Ok(self.result(x.dtype, &result.dims))
    }

    pub(super) fn reshape(&self) -> Result<Shape> {
        let ([x], result) = (self.arrays()?, self.stated_array()?);
        if x.elements() != result.elements() {
            bail!("{x} has {} elements, but {result} has {}", x.elements(), result.elements());
        }
        Ok(self.result(x.dtype, &result.dims))
    }

    pub(super) fn dynamic_reshape(&self) -> Result<Shape> {
        let operands = self.at_least(1)?;
        one_per_axis("sizes", operands.len() - 1, self.stated_array()?)?;
        operands[1..].iter().try_for_each(|size| check_size(size))?;
        RuleInputs { operands: &self.operands[..1], ..*self }.reshape()
    }

    pub(super) fn bitcast(&self) -> Result<Shape> {
        let ([x], result) = (self.arrays()?, self.stated_array()?);
        let agree_in = |count: fn(&ArrayShape) -> usize| {
            count(x) as u128 * x.dtype.bits() as u128 == count(result) as u128 * result.dtype.bits() as u128
        };
        if !agree_in(ArrayShape::elements) && !agree_in(ArrayShape::tiled_elements) {
            bail!("{x} and {result} differ in size");
        }
        Ok(Shape::array(result.dtype, &result.dims))
    }

    pub(super) fn copy(&self) -> Result<Shape> {
        match self.exactly()? {
            [Shape::Array(x)] => Ok(self.result(x.dtype, &x.dims)),
            [other] => Ok(other.clone()),
        }
    }

    pub(super) fn transpose(&self, permutation: &[usize]) -> Result<Shape> {
        let [x] = self.arrays()?;
        one_per_axis("dimensions", permutation.len(), x)?;
        other_axes("the dimensions", x.rank(), &[permutation])?;
        Ok(self.result(x.dtype, &sizes(x, permutation)))
    }

    pub(super) fn reverse(&self, dimensions: &[usize]) -> Result<Shape> {
        let [x] = self.arrays()?;
        other_axes("the dimensions", x.rank(), &[dimensions])?;
        Ok(self.result(x.dtype, &x.dims))
    }

    pub(super) fn slice(&self, ranges: &[SliceRange]) -> Result<Shape> {
        let [x] = self.arrays()?;
        one_per_axis("ranges", ranges.len(), x)?;
        let mut dims = Dims::new();
        for (axis, &SliceRange { start, limit, stride }) in ranges.iter().enumerate() {
            if start > limit || limit > x.dims[axis] || !(1..=ArrayShape::MAX_ELEMENTS).contains(&stride) {
                bail!("[{start}:{limit}:{stride}] is no range within dimension {axis} of {x}");
            }
            dims.push((limit - start).div_ceil(stride));
        }
        Ok(self.result(x.dtype, &dims))
    }

    pub(super) fn dynamic_slice(&self) -> Result<Shape> {
        let (operands, result) = (self.at_least(1)?, self.stated_array()?);
        check_block(operands[0], result, &operands[1..])?;
        Ok(self.result(operands[0].dtype, &result.dims))
    }

    pub(super) fn dynamic_update_slice(&self) -> Result<Shape> {
        let operands = self.at_least(2)?;
        let (x, update) = (operands[0], operands[1]);
        self.same_type(x, update)?;
        check_block(x, update, &operands[2..])?;
        Ok(self.result(x.dtype, &x.dims))
    }

    pub(super) fn concatenate(&self, dimension: usize) -> Result<Shape> {
        let pieces = self.at_least(1)?;
        let first = pieces[0];
        size_of_axis(first, dimension)?;
        let mut dims = first.dims.clone();
        for piece in &pieces[1..] {
            self.same_type(first, piece)?;
            let agrees = |axis| axis == dimension || piece.dims[axis] == first.dims[axis];
            if piece.rank() != first.rank() || !(0..first.rank()).all(agrees) {
                bail!("{first} and {piece} may differ only in dimension {dimension}");
            }
            dims[dimension] = dims[dimension].saturating_add(piece.dims[dimension]);
        }
        Ok(self.result(first.dtype, &dims))
    }

    pub(super) fn pad(&self, padding: &[Padding]) -> Result<Shape> {
        let [x, fill] = self.arrays()?;
        self.same_type(x, fill)?;
        has_dims("the padding value", fill, &[])?;
        one_per_axis("paddings", padding.len(), x)?;
        let mut dims = Dims::new();
        for (axis, &Padding { low, high, interior }) in padding.iter().enumerate() {
            match usize::try_from(padded_size(x.dims[axis], low, high, interior)?) {
                Ok(size) => dims.push(size),
                Err(_) => bail!("the padding {low}_{high}_{interior} cuts more than dimension {axis} of {x} holds"),
            }
        }
        Ok(self.result(x.dtype, &dims))
    }

    pub(super) fn get_dimension_size(&self, dimension: usize) -> Result<Shape> {
        let [x] = self.arrays()?;
        if i32::try_from(size_of_axis(x, dimension)?).is_err() {
            bail!("the size of dimension {dimension} of {x} does not fit in an s32");
        }
        Ok(Shape::array(DType::S32, &[]))
    }

    pub(super) fn set_dimension_size(&self, dimension: usize) -> Result<Shape> {
        let [x, size] = self.arrays()?;
        size_of_axis(x, dimension)?;
        check_size(size)?;
        Ok(Shape::array(x.dtype, &x.dims))
    }
}

fn check_size(size: &ArrayShape) -> Result<()> {
    if size.dtype != DType::S32 || size.rank() != 0 {
        bail!("the size must be s32[], but is {size}");
    }
    Ok(())
}

/// Checks that `block` fits within `whole`, at a place given by one scalar for each dimension, or by one vector.
fn check_block(whole: &ArrayShape, block: &ArrayShape, starts: &[&ArrayShape]) -> Result<()> {
    if block.rank() != whole.rank() || block.dims.iter().zip(&whole.dims).any(|(block, whole)| block > whole) {
        bail!("the slice {block} does not fit within {whole}");
    }
    if let [vector] = starts
        && let [count] = vector.dims[..]
    {
        return Types::Integer.check(vector).and_then(|()| one_per_axis("start indices", count, whole));
    }
    one_per_axis("start indices", starts.len(), whole)?;
    starts.iter().try_for_each(|start| Types::Integer.check(start).and_then(|()| has_dims("a start index", start, &[])))
}
