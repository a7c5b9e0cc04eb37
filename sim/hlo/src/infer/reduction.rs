//! The shape rules of reductions and sorts.

use smallvec::SmallVec;
use tpusim_tensor::DType;
use tpusim_tensor::spec::WindowDim;

use super::RuleInputs;
use super::checks::{Arrays, Types, has_dims, other_axes, same_dims, size_of_axis, sizes};
use super::window::window_places;
use crate::{ComputationId, Result, Shape, bail};

impl RuleInputs<'_> {
    pub(super) fn reduce(&self, dimensions: &[usize], reducer: ComputationId) -> Result<Shape> {
        let inputs = self.reduced_inputs(reducer)?;
        let kept = other_axes("the dimensions", inputs[0].rank(), &[dimensions])?;
        Ok(self.results(&inputs, &sizes(inputs[0], &kept)))
    }

    pub(super) fn reduce_window(&self, window: &[WindowDim], reducer: ComputationId) -> Result<Shape> {
        let inputs = self.reduced_inputs(reducer)?;
        Ok(self.results(&inputs, &window_places(&inputs[0].dims, window)?))
    }

    /// The first half of the operands; the second half are their initial values.
    fn reduced_inputs(&self, reducer: ComputationId) -> Result<Arrays<'_>> {
        let mut operands = self.at_least(2)?;
        let count = operands.len() / 2;
        let (inputs, initial) = operands.split_at(count);
        if initial.len() != count {
            bail!("the operands must be N arrays and N initial values, but there are {}", operands.len());
        }
        same_dims(inputs)?;
        for (input, initial) in inputs.iter().zip(initial) {
            self.same_type(input, initial)?;
            has_dims("an initial value", initial, &[])?;
        }
        self.reducer(reducer, inputs)?;
        operands.truncate(count);
        Ok(operands)
    }

    pub(super) fn select_and_scatter(
        &self,
        window: &[WindowDim],
        select: ComputationId,
        scatter: ComputationId,
    ) -> Result<Shape> {
        let [x, source, initial] = self.arrays()?;
        self.same_type(x, source)?;
        self.same_type(x, initial)?;
        has_dims("the initial value", initial, &[])?;
        has_dims("the source", source, &window_places(&x.dims, window)?)?;
        self.scalar_function(select, &[x.dtype; 2], &[DType::Pred])?;
        self.reducer(scatter, &[source])?;
        Ok(self.result(x.dtype, &x.dims))
    }

    pub(super) fn sort(&self, dimension: usize, less: ComputationId) -> Result<Shape> {
        let inputs = self.at_least(1)?;
        same_dims(&inputs)?;
        size_of_axis(inputs[0], dimension)?;
        let takes: SmallVec<[DType; 8]> = inputs.iter().flat_map(|input| [input.dtype; 2]).collect();
        self.scalar_function(less, &takes, &[DType::Pred])?;
        Ok(self.results(&inputs, &inputs[0].dims))
    }

    pub(super) fn top_k(&self, k: usize) -> Result<Shape> {
        let [x] = self.arrays()?;
        Types::Ordered.check(x)?;
        let mut dims = x.dims.clone();
        match dims.last_mut() {
            Some(last) if k <= *last => *last = k,
            _ => bail!("k is {k}, but {x} has no last dimension of that many elements"),
        }
        Ok(Shape::Tuple(vec![self.result(x.dtype, &dims), Shape::array(DType::S32, &dims)]))
    }
}
