//! Sums of products: `dot`, its ragged form and convolution, all through one matrix multiplication.

mod convolution;
mod dot;
mod matmul;
mod patches;
mod ragged;
mod tiny;

pub use convolution::convolution;
pub use dot::{Factor, PlainDot, dot};
pub use matmul::TINY_WORK;
pub use ragged::ragged_dot;

use crate::elementwise::convert::round_to_bf16;
use crate::spec::{BinaryOp, Precision};
use crate::{DType, Result, Tensor, elementwise};

/// The type in which a product is summed, before it rounds once to `result`.
fn accumulator(lhs: DType, rhs: DType, result: DType) -> DType {
    let types = [lhs, rhs, result];
    let complex = types.iter().any(|dtype| dtype.is_complex());
    let double = types.iter().any(|dtype| dtype.real() == DType::F64);
    match (complex, double) {
        (true, true) => DType::C128,
        (true, false) => DType::C64,
        (false, true) => DType::F64,
        _ if types.iter().any(|dtype| dtype.is_float()) => DType::F32,
        _ if result.bits() == 64 => DType::S64,
        _ => DType::S32,
    }
}

/// Computes a product as a TPU's matrix unit does, which multiplies `bf16` and sums in `f32`. An operand counts as
/// its nearest `bf16` at the default precision, and as the sum of two at the high one, where the product of both
/// operands' second pieces is left out. At the highest it is exact. `multiply` gets the operands and its result's type.
pub fn on_matrix_unit(
    [lhs, rhs]: [&Tensor; 2],
    precision: [Precision; 2],
    dtype: DType,
    multiply: impl Fn(&Tensor, &Tensor, DType) -> Result<Tensor>,
) -> Result<Tensor> {
    let is_cut = |x: &Tensor| matches!(x.dtype(), DType::F16 | DType::F32 | DType::C64);
    let pieces = |x: &Tensor, keep: fn(f32, f32) -> f32| {
        let mut out = x.convert(x.dtype().wide());
        for element in bytemuck::cast_slice_mut::<u8, f32>(out.bytes_mut()) {
            let high = round_to_bf16(*element);
            *element = keep(high, if high.is_finite() { round_to_bf16(*element - high) } else { 0.0 });
        }
        out
    };
    let seen = |x: &Tensor, precision: Precision| match precision {
        Precision::Default | Precision::Bf16 if is_cut(x) => pieces(x, |high, _| high),
        Precision::High if is_cut(x) => pieces(x, |high, low| high + low),
        _ => x.clone(),
    };
    let (a, b) = (seen(lhs, precision[0]), seen(rhs, precision[1]));
    if precision != [Precision::High; 2] || !is_cut(lhs) || !is_cut(rhs) {
        return multiply(&a, &b, dtype);
    }
    let left_out = multiply(&pieces(lhs, |_, low| low), &pieces(rhs, |_, low| low), dtype.wide())?;
    Ok(elementwise::binary(BinaryOp::Subtract, &multiply(&a, &b, dtype.wide())?, &left_out)?.convert(dtype))
}
