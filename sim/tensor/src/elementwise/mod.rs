//! Operations that compute each element from the operands' elements at the same place: one at a time with [`apply`],
//! or many in one pass over memory as a [`Program`].

mod binary;
mod builder;
mod complex;
pub(crate) mod convert;
pub(crate) mod kernel;
pub(crate) mod math;
mod pick;
mod program;
mod unary;

pub use builder::{Builder, Term};
pub use kernel::Kernel;
pub(crate) use program::Bound;
pub use program::Program;
use smallvec::SmallVec;

use self::kernel::Inputs;
use crate::spec::{BinaryOp, Comparison, FloatOrder, UnaryOp};
use crate::{DType, Error, Result, Tensor};

/// Up to this many elements, a single loop is not worth sharing among threads.
const DIRECT_ELEMENTS: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare {
        direction: Comparison,
        order: FloatOrder,
    },
    /// Of a condition, the value where it holds, and the value elsewhere.
    Select,
    /// Of the lower limit, the value and the upper limit.
    Clamp,
    Convert,
    /// Between types of the same width that are their own wide forms.
    Bitcast,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
}

impl Op {
    /// The one loop that computes the op on the wide form of `dtype`, if there is such a loop.
    #[inline]
    fn kernel(self, dtype: DType) -> Option<Kernel> {
        match self {
            Op::Unary(op) => unary::kernel(op, dtype),
            Op::Binary(op) => binary::kernel(op, dtype),
            Op::Compare { direction, order } => binary::compare(direction, order, dtype),
            Op::Select => Some(binary::select(dtype.wide())),
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                unary::reduce_precision(dtype, exponent_bits, mantissa_bits)
            }
            Op::Clamp | Op::Convert | Op::Bitcast => None,
        }
    }

    /// The type that this loop yields.
    #[inline]
    fn yields(self, dtype: DType) -> DType {
        match self {
            Op::Compare { .. } | Op::Unary(UnaryOp::IsFinite) => DType::Pred,
            Op::Unary(UnaryOp::Abs | UnaryOp::Real | UnaryOp::Imag) => dtype.real(),
            Op::Binary(BinaryOp::Complex) if dtype == DType::F64 => DType::C128,
            Op::Binary(BinaryOp::Complex) => DType::C64,
            _ => dtype,
        }
    }

    fn undefined_for(self, dtype: DType) -> Error {
        let name = match self {
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Compare { direction, .. } => direction.name(),
            Op::Select => "select",
            Op::Clamp => "clamp",
            Op::Convert => "convert",
            Op::Bitcast => "bitcast-convert",
            Op::ReducePrecision { .. } => "reduce-precision",
        };
        Error::undefined(name, dtype)
    }
}

impl Kernel {
    /// The loop of `op` from `source` to `dtype`, if there is one and `source` is its own wide form.
    #[inline]
    pub fn of(op: Op, source: DType, dtype: DType) -> Option<Kernel> {
        op.kernel(source).filter(|_| source.wide() == source && op.yields(source) == dtype)
    }

    /// Whether the loop of `op`, which this is, computes a function of eight elements in the time of one.
    pub fn is_vectorized(&self, op: Op) -> bool {
        use UnaryOp::{Cos, Erf, Exp, Expm1, Log, Log1p, Logistic, Sin, Tanh};
        let is_own = matches!(op, Op::Unary(Cos | Erf | Exp | Expm1 | Log | Log1p | Logistic | Sin | Tanh));
        self.params.dtype == DType::F32 && (is_own || op == Op::Binary(BinaryOp::Power))
    }
}

/// The result of `op` as `dtype`. The operands have the same dimensions, or are scalars. Their precisions may differ:
/// the op then computes in the widest.
#[inline]
pub fn apply(op: Op, operands: &[&Tensor], dtype: DType) -> Result<Tensor> {
    let Some(kernel) = direct_kernel(op, operands, dtype) else { return apply_as_program(op, operands, dtype) };
    let mut inputs: Inputs<'_> = [&[]; 3];
    inputs.iter_mut().zip(operands).for_each(|(input, operand)| *input = operand.bytes());
    let mut out = Tensor::blank(dtype, largest(operands).dims());
    kernel.apply(out.bytes_mut(), &inputs);
    Ok(out)
}

/// The loop that can run on the operands as they are stored. Most small operations have one, and skip all set-up.
#[inline]
fn direct_kernel(op: Op, operands: &[&Tensor], dtype: DType) -> Option<Kernel> {
    let (source, result) = (operands.last()?.dtype(), largest(operands));
    let fits = |x: &&Tensor| x.rank() == 0 || x.len() == result.len() && x.rank() == result.rank();
    let alike =
        operands[usize::from(op == Op::Select)..].iter().all(|x| x.dtype() == source) && operands.iter().all(fits);
    match op {
        _ if !alike || !(1..=DIRECT_ELEMENTS).contains(&result.len()) || source == DType::String => None,
        Op::Convert if source.wide() == dtype => convert::widen(source),
        Op::Convert if dtype.wide() == source => convert::narrow(dtype),
        Op::Select if source == dtype => Some(binary::select(dtype)),
        _ if source.wide() != source => None,
        Op::Convert if dtype.wide() == dtype && dtype != DType::String => convert::cast(source, dtype),
        _ => Kernel::of(op, source, dtype),
    }
}

#[inline]
fn largest<'a>(operands: &[&'a Tensor]) -> &'a Tensor {
    operands.iter().find(|x| x.rank() > 0).unwrap_or(&operands[0])
}

fn apply_as_program(op: Op, operands: &[&Tensor], dtype: DType) -> Result<Tensor> {
    let dims = largest(operands).dims();
    let mut builder = Builder::default();
    let input = |x: &&Tensor| {
        let repeated = (x.rank() < dims.len()).then(|| x.whole().broadcast(dims, &[]));
        builder.input(x.dtype(), repeated.as_ref())
    };
    let terms: SmallVec<[Term; 3]> = operands.iter().map(input).collect();
    let result = builder.apply(op, &terms, dtype)?;
    builder.finish(&[result]).run_single(operands, dims)
}

pub fn unary(op: UnaryOp, x: &Tensor) -> Result<Tensor> {
    apply(Op::Unary(op), &[x], Op::Unary(op).yields(x.dtype()))
}

pub fn binary(op: BinaryOp, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    apply(Op::Binary(op), &[a, b], Op::Binary(op).yields(a.dtype()))
}

/// A short cut for small operands of the most common types, of one shape unless one is a scalar.
pub fn small_binary(op: BinaryOp, a: &Tensor, b: &Tensor) -> Option<Tensor> {
    const MOST_ELEMENTS: usize = 1024;
    let (dtype, (larger, smaller)) = (a.dtype(), if a.rank() == 0 { (b, a) } else { (a, b) });
    if !matches!(dtype, DType::F32 | DType::S32 | DType::S64) || b.dtype() != dtype || larger.len() > MOST_ELEMENTS {
        return None;
    }
    if larger.is_empty() || smaller.rank() > 0 && a.dims() != b.dims() {
        return None;
    }
    let (kernel, mut out) = (Op::Binary(op).kernel(dtype)?, Tensor::blank(Op::Binary(op).yields(dtype), larger.dims()));
    kernel.apply(out.bytes_mut(), &[a.bytes(), b.bytes(), &[]]);
    Some(out)
}

impl Tensor {
    /// The elements as another type, by XLA's rules: integers wrap, floats round to nearest even, and a float saturates
    /// at an integer type's ends. Strings are no numbers: to or from them, the tensor comes back as it is.
    pub fn convert(&self, dtype: DType) -> Tensor {
        if self.dtype() == dtype {
            return self.clone();
        }
        apply(Op::Convert, &[self], dtype).unwrap_or_else(|_| self.clone())
    }
}
