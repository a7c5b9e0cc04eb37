//! The shape rules of the custom calls whose meaning is public. Any other has the shape that it states.

use tpusim_tensor::DType;

use super::RuleInputs;
use super::linear_algebra::Matrices;
use crate::{Builtin, CustomCall, PallasKernel, Result, Shape, bail};

impl RuleInputs<'_> {
    pub(super) fn custom_call(&self, call: &CustomCall) -> Result<Shape> {
        match call.builtin() {
            Some(Builtin::Annotation) => Ok(self.exactly::<1>()?[0].clone()),
            Some(Builtin::Require) => match self.arrays()? {
                [holds, value] if holds.dtype == DType::Pred && holds.rank() == 0 => Ok(Shape::Array(value.clone())),
                [other, _] => bail!("operand 0 must be pred[], but is {other}"),
            },
            Some(Builtin::Lu) => {
                let [a] = self.arrays()?;
                let matrices = Matrices::of(a)?;
                let pivots = vectors(&matrices, DType::S32, matrices.rows.min(matrices.columns));
                let permutation = vectors(&matrices, DType::S32, matrices.rows);
                Ok(Shape::Tuple(vec![Shape::array(a.dtype, &a.dims), pivots, permutation]))
            }
            Some(Builtin::Qr) => {
                let [a] = self.arrays()?;
                let matrices = Matrices::of(a)?;
                let scales = vectors(&matrices, a.dtype, matrices.rows.min(matrices.columns));
                Ok(Shape::Tuple(vec![Shape::array(a.dtype, &a.dims), scales]))
            }
            Some(Builtin::Eigh) => {
                let [a] = self.arrays()?;
                let matrices = Matrices::square(a)?;
                call.eigh_form()?;
                let values = vectors(&matrices, a.dtype.real(), matrices.rows);
                Ok(Shape::Tuple(vec![Shape::array(a.dtype, &a.dims), values]))
            }
            Some(Builtin::HouseholderProduct) => self.householder_product(),
            Some(Builtin::TopK) => match self.stated_part(0).and_then(|values| values.as_array()?.dims.last()) {
                Some(&k) => self.top_k(k),
                None => bail!("the result must be a tuple of the values and their indices"),
            },
            Some(Builtin::PallasKernel) => self.pallas_kernel(call),
            Some(Builtin::ZeroCrop) => self.zero_crop(),
            _ => self.stated().cloned(),
        }
    }

    fn pallas_kernel(&self, call: &CustomCall) -> Result<Shape> {
        let [interpreter] = call.called[..] else { bail!("it must call one computation, which gives its values") };
        let result = self.call(interpreter, self.operands)?;
        let parts = result.as_tuple().unwrap_or(std::slice::from_ref(result));
        if let Some(other) = self.operands.iter().copied().chain(parts).find(|shape| shape.as_array().is_none()) {
            bail!("a kernel takes and gives arrays, not {other}");
        }
        for (operand, part) in PallasKernel::read(call)?.aliases {
            if !self.operands.get(operand).zip(parts.get(part)).is_some_and(|(from, to)| from.matches(to)) {
                bail!("operand {operand} and result {part} can't share a buffer: both must exist, and have one shape");
            }
        }
        Ok(result.clone())
    }

    fn zero_crop(&self) -> Result<Shape> {
        let ([x], result) = (self.arrays()?, self.stated_array()?);
        if x.rank() != result.rank() || x.dims.iter().zip(&result.dims).any(|(before, after)| before > after) {
            bail!("padding can't make {result} of {x}");
        }
        Ok(Shape::array(x.dtype, &result.dims))
    }

    fn householder_product(&self) -> Result<Shape> {
        let [a, scales] = self.arrays()?;
        let Matrices { batch, rows, columns } = Matrices::of(a)?;
        let fits = |(&count, leading): (&usize, &[usize])| leading == batch && count <= columns && columns <= rows;
        if scales.dtype != a.dtype || !scales.dims.split_last().is_some_and(fits) {
            bail!("the operands must be [..., m, n] and [..., k] with m ≥ n ≥ k, but are {a} and {scales}");
        }
        Ok(Shape::array(a.dtype, &a.dims))
    }
}

/// One vector for each of the matrices.
fn vectors(matrices: &Matrices, dtype: DType, length: usize) -> Shape {
    Shape::array(dtype, &[matrices.batch, &[length]].concat())
}
