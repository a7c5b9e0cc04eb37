//! The shape rules of the products that run on the matrix unit.

use tpusim_tensor::spec::{Convolution, DotDims};
use tpusim_tensor::{DType, Dims};

use super::RuleInputs;
use super::checks::{Types, one_per_axis, other_axes, size_of_axis, sizes};
use super::window::window_places;
use crate::{ArrayShape, Result, Shape, bail};

impl RuleInputs<'_> {
    pub(super) fn dot(&self, dims: &DotDims) -> Result<Shape> {
        let [lhs, rhs] = self.arrays()?;
        Ok(Shape::array(self.product_type(lhs, rhs)?, &dot_dims(lhs, rhs, dims, &[])?))
    }

    pub(super) fn ragged_dot(&self, dims: &DotDims, lhs_ragged: &[usize], rhs_group: &[usize]) -> Result<Shape> {
        let [lhs, rhs, group_sizes] = self.arrays()?;
        let mut result = dot_dims(lhs, rhs, dims, rhs_group)?;
        let &[ragged] = lhs_ragged else { bail!("lhs_ragged_dims {lhs_ragged:?} must name one dimension") };
        size_of_axis(lhs, ragged)?;
        Types::Integer.check(group_sizes)?;
        let Some((&groups, leading)) = group_sizes.dims.split_last() else {
            bail!("the group sizes must have a dimension, but are {group_sizes}");
        };
        let (is_batch, is_contracted) = (dims.lhs_batch.contains(&ragged), dims.lhs_contracting.contains(&ragged));
        let wanted_groups = if is_batch || is_contracted { &[][..] } else { &[groups] };
        if *sizes(rhs, rhs_group) != *wanted_groups {
            bail!("rhs_group_dims {rhs_group:?} of {rhs} must have the sizes {wanted_groups:?}");
        }
        // The group sizes may vary along the batch, and along the dimensions of the ragged one's kind before it.
        let free = other_axes("the dimensions", lhs.rank(), &[&dims.lhs_batch, &dims.lhs_contracting])?;
        let peers = if is_contracted { &dims.lhs_contracting } else { &free };
        let outer: Dims = dims.lhs_batch.iter().chain(peers).copied().take_while(|&axis| axis != ragged).collect();
        if !leading.is_empty() && *leading != *sizes(lhs, &outer) {
            bail!("the group sizes {group_sizes} must be a vector, or start with the sizes {:?}", sizes(lhs, &outer));
        }
        if is_contracted {
            result.insert(0, groups);
        }
        Ok(Shape::array(self.product_type(lhs, rhs)?, &result))
    }

    pub(super) fn convolution(&self, conv: &Convolution) -> Result<Shape> {
        let [input, kernel] = self.arrays()?;
        let Convolution { window, dims, feature_groups, batch_groups } = conv;
        let roles = [
            ([dims.input_batch, dims.input_feature], &dims.input_spatial),
            ([dims.kernel_input_feature, dims.kernel_output_feature], &dims.kernel_spatial),
            ([dims.output_batch, dims.output_feature], &dims.output_spatial),
        ];
        for (named, spatial) in roles {
            one_per_axis("dimension labels", spatial.len() + 2, input)?;
            one_per_axis("dimension labels", spatial.len() + 2, kernel)?;
            other_axes("the dimension labels", input.rank(), &[&named, spatial])?;
        }
        let (batch, features) = (input.dims[dims.input_batch], input.dims[dims.input_feature]);
        let (taken, given) = (kernel.dims[dims.kernel_input_feature], kernel.dims[dims.kernel_output_feature]);
        if *feature_groups.min(batch_groups) != 1 {
            bail!(
                "of feature_group_count={feature_groups} and batch_group_count={batch_groups}, the smaller must be 1"
            );
        }
        if taken.checked_mul(*feature_groups) != Some(features) {
            bail!("{input} has {features} features, but the kernel {kernel} takes {feature_groups} × {taken}");
        }
        let groups = feature_groups * batch_groups;
        if groups > ArrayShape::MAX_ELEMENTS || !given.is_multiple_of(groups) {
            bail!("the {given} output features of the kernel {kernel} don't divide into {groups} groups");
        }
        if !batch.is_multiple_of(*batch_groups) {
            bail!("the batch of {batch} in {input} doesn't divide into {batch_groups} groups");
        }
        let window_sizes: Dims = window.iter().map(|dim| dim.size).collect();
        if window_sizes != sizes(kernel, &dims.kernel_spatial) {
            bail!("the window has the sizes {window_sizes:?}, unlike the spatial dimensions of the kernel {kernel}");
        }
        let mut result = Dims::from_elem(0, input.rank());
        result[dims.output_batch] = batch / batch_groups;
        result[dims.output_feature] = given;
        let places = window_places(&sizes(input, &dims.input_spatial), window)?;
        dims.output_spatial.iter().zip(places).for_each(|(&axis, size)| result[axis] = size);
        Ok(Shape::array(self.product_type(input, kernel)?, &result))
    }

    /// A product may state any type to accumulate in, and its operands may then differ.
    fn product_type(&self, lhs: &ArrayShape, rhs: &ArrayShape) -> Result<DType> {
        let result = match self.stated {
            Some(_) => self.stated_array()?,
            None => self.same_type(lhs, rhs).map(|()| lhs)?,
        };
        [lhs, rhs, result].into_iter().try_for_each(|array| Types::NumberOrPred.check(array))?;
        if lhs.dtype.is_complex() || rhs.dtype.is_complex() {
            Types::Complex.check(result)?;
        }
        Ok(result.dtype)
    }
}

/// The batch, then what is left of each side.
fn dot_dims(lhs: &ArrayShape, rhs: &ArrayShape, dims: &DotDims, rhs_group: &[usize]) -> Result<Dims> {
    let DotDims { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dims;
    let lhs_free = other_axes("the lhs dimensions", lhs.rank(), &[lhs_batch, lhs_contracting])?;
    let rhs_free = other_axes("the rhs dimensions", rhs.rank(), &[rhs_batch, rhs_contracting, rhs_group])?;
    for (kind, left, right) in [("batch", lhs_batch, rhs_batch), ("contracting", lhs_contracting, rhs_contracting)] {
        if sizes(lhs, left) != sizes(rhs, right) {
            bail!("the {kind} dimensions {left:?} of {lhs} and {right:?} of {rhs} differ in size");
        }
    }
    Ok([sizes(lhs, lhs_batch), sizes(lhs, &lhs_free), sizes(rhs, &rhs_free)].into_iter().flatten().collect())
}
