//! The shape rules of ops that work element by element.

use smallvec::SmallVec;
use tpusim_tensor::DType;
use tpusim_tensor::spec::{BinaryOp, Distribution, RngAlgorithm, UnaryOp};

use super::RuleInputs;
use super::checks::{Types, complex_type, has_dims, same_dims, size_of_axis};
use crate::{ArrayShape, ComputationId, Result, Shape, bail};

impl RuleInputs<'_> {
    pub(super) fn iota(&self, dimension: usize) -> Result<Shape> {
        let result = self.stated_array()?;
        Types::NumberOrPred.check(result)?;
        size_of_axis(result, dimension)?;
        self.source(Shape::array(result.dtype, &result.dims))
    }

    pub(super) fn unary(&self, op: UnaryOp) -> Result<Shape> {
        use UnaryOp::*;
        let [x] = self.arrays()?;
        let types = match op {
            Abs | Negate | Sign => Types::Number,
            Clz | Popcnt => Types::Integer,
            Not => Types::Bits,
            Ceil | Erf | Floor | IsFinite | RoundAwayFromZero | RoundToEven => Types::Float,
            Acos | Acosh | Asin | Asinh | Atanh | Cbrt | Cos | Cosh | Exp | Exp2 | Expm1 | Imag | Log | Log1p
            | Log2 | Logistic | Real | Rsqrt | Sin | Sinh | Sqrt | Tan | Tanh => Types::Inexact,
        };
        types.check(x)?;
        let dtype = match op {
            Abs | Imag | Real => x.dtype.real(),
            IsFinite => DType::Pred,
            _ => x.dtype,
        };
        Ok(self.result(dtype, &x.dims))
    }

    pub(super) fn binary(&self, op: BinaryOp) -> Result<Shape> {
        use BinaryOp::*;
        let x = self.matching_pair()?;
        let types = match op {
            Add | Maximum | Minimum | Multiply => Types::NumberOrPred,
            Divide | Power | Subtract => Types::Number,
            Remainder => Types::Real,
            Atan2 => Types::Inexact,
            And | Or | Xor => Types::Bits,
            MulHi | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => Types::Integer,
            Complex => return Ok(Shape::array(complex_type(x)?, &x.dims)),
        };
        types.check(x)?;
        Ok(self.result(x.dtype, &x.dims))
    }

    pub(super) fn compare(&self) -> Result<Shape> {
        let x = self.matching_pair()?;
        Types::NumberOrPred.check(x)?;
        Ok(Shape::array(DType::Pred, &x.dims))
    }

    /// The first of two operands of one shape.
    fn matching_pair(&self) -> Result<&ArrayShape> {
        let [x, y] = self.arrays()?;
        self.same_type(x, y)?;
        same_dims(&[x, y])?;
        Ok(x)
    }

    pub(super) fn select(&self) -> Result<Shape> {
        let [predicate, on_true, on_false] = self.arrays()?;
        if predicate.dtype != DType::Pred {
            bail!("operand 0 must hold predicates, but is {predicate}");
        }
        scalar_or_like(predicate, on_true)?;
        self.same_type(on_true, on_false)?;
        same_dims(&[on_true, on_false])?;
        Ok(self.result(on_true.dtype, &on_true.dims))
    }

    pub(super) fn clamp(&self) -> Result<Shape> {
        let [low, x, high] = self.arrays()?;
        Types::NumberOrPred.check(x)?;
        for bound in [low, high] {
            self.same_type(bound, x)?;
            scalar_or_like(bound, x)?;
        }
        Ok(self.result(x.dtype, &x.dims))
    }

    pub(super) fn convert(&self) -> Result<Shape> {
        let ([x], result) = (self.arrays()?, self.stated_array()?);
        Types::NumberOrPred.check(x)?;
        Types::NumberOrPred.check(result)?;
        Ok(Shape::array(result.dtype, &x.dims))
    }

    /// Between types of different widths, the narrower one has an extra last dimension for the pieces.
    pub(super) fn bitcast_convert(&self) -> Result<Shape> {
        let ([x], result) = (self.arrays()?, self.stated_array()?);
        Types::NumberOrPred.check(x)?;
        Types::NumberOrPred.check(result)?;
        let (from, to) = (x.dtype.bits(), result.dtype.bits());
        let mut dims = x.dims.clone();
        if from > to {
            dims.push(from / to);
        } else if from < to && dims.pop() != Some(to / from) {
            bail!("to become {}, {x} must have a last dimension of size {}", result.dtype, to / from);
        }
        Ok(Shape::array(result.dtype, &dims))
    }

    pub(super) fn stochastic_convert(&self) -> Result<Shape> {
        let ([x, random], result) = (self.arrays()?, self.stated_array()?);
        Types::Float.check(x)?;
        same_dims(&[x, random])?;
        if !random.dtype.is_integer() || random.dtype.is_signed() || random.dtype.bits() != x.dtype.bits() {
            bail!("the random bits must be unsigned integers as wide as the elements of {x}, but are {random}");
        }
        if !(result.dtype.is_integer() && result.dtype.is_signed()) {
            bail!("only rounding to signed integers is supported, but the result is {result}; use `convert`");
        }
        Ok(Shape::array(result.dtype, &x.dims))
    }

    pub(super) fn reduce_precision(&self, exponent_bits: u32) -> Result<Shape> {
        let [x] = self.arrays()?;
        Types::Float.check(x)?;
        if exponent_bits == 0 {
            bail!("exponent_bits must be at least 1");
        }
        Ok(self.result(x.dtype, &x.dims))
    }

    pub(super) fn map(&self, apply: ComputationId) -> Result<Shape> {
        let inputs = self.at_least(1)?;
        same_dims(&inputs)?;
        let takes: SmallVec<[DType; 4]> = inputs.iter().map(|input| input.dtype).collect();
        let gives = self.computations[apply].result_shape().as_array().unwrap_or(inputs[0]).dtype;
        self.scalar_function(apply, &takes, &[gives])?;
        Ok(self.result(gives, &inputs[0].dims))
    }

    pub(super) fn rng(&self, distribution: Option<Distribution>) -> Result<Shape> {
        let Some(distribution) = distribution else { return self.source(Shape::array(DType::U64, &[2])) };
        let (parameter, result) = (self.matching_pair()?, self.stated_array()?);
        has_dims("a parameter of the distribution", parameter, &[])?;
        if distribution == Distribution::Normal { Types::Float } else { Types::Ordered }.check(parameter)?;
        Ok(self.result(parameter.dtype, &result.dims))
    }

    pub(super) fn rng_bit_generator(&self, algorithm: RngAlgorithm) -> Result<Shape> {
        let [state] = self.arrays()?;
        let most_words = if algorithm == RngAlgorithm::ThreeFry { 2 } else { 3 };
        if state.dtype != DType::U64 || !matches!(*state.dims, [words] if (2..=most_words).contains(&words)) {
            bail!("the state must be u64[2], or u64[3] for Philox, but is {state}");
        }
        let Some(Shape::Array(bits)) = self.stated_part(1) else {
            bail!("the result must be a tuple of the new state and an array of bits");
        };
        Types::Real.check(bits)?;
        let (state, bits) = (Shape::array(state.dtype, &state.dims), Shape::array(bits.dtype, &bits.dims));
        // The compiler drops a new state that nothing reads.
        Ok(if self.stated()?.as_tuple().is_some() { Shape::Tuple(vec![state, bits]) } else { bits })
    }
}

fn scalar_or_like(array: &ArrayShape, like: &ArrayShape) -> Result<()> {
    if array.rank() == 0 { Ok(()) } else { same_dims(&[array, like]) }
}
