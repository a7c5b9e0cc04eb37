//! The loops of operations on two operands, and of `select`.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::{Complex, Complex32, Complex64};

use super::kernel::{Inputs, Kernel, Loop, each, redo_nans, vectorized, zip2};
use super::unary::in_c128;
use super::{complex, math};
use crate::DType;
use crate::spec::BinaryOp::{self, *};
use crate::spec::{Comparison, FloatOrder};
use crate::strided::copy_near;

/// The loop of `op` on the wide form of `dtype`, if it is defined there.
#[inline]
#[expect(clippy::redundant_closure, reason = "only a closure can be made to inline")]
pub(crate) fn kernel(op: BinaryOp, dtype: DType) -> Option<Kernel> {
    let run: Loop = match (dtype.wide(), op) {
        (DType::F32, Power) => |out: &mut [u8], inputs: &Inputs<'_>, _| {
            vectorized!({
                zip2(
                    out,
                    inputs,
                    #[inline(always)]
                    |x, y| math::ordinary_power(x, y),
                );
                redo_nans(out, [inputs[0], inputs[1]], f32::powf);
            })
        },
        (DType::F32, Remainder) => |out: &mut [u8], inputs: &Inputs<'_>, _| {
            vectorized!({
                zip2(
                    out,
                    inputs,
                    #[inline(always)]
                    |x, y| math::ordinary_remainder(x, y),
                );
                redo_nans(out, [inputs[0], inputs[1]], |x, y| x % y);
            })
        },
        (DType::F32, Divide) => |out: &mut [u8], &[a, b, _]: &Inputs<'_>, params| match exact_reciprocal(b) {
            Some(factor) => each!(wide |a, b: f32| a * b)(out, &[a, cast_slice(&[factor]), &[]], params),
            None => each!(wide |a, b: f32| a / b)(out, &[a, b, &[]], params),
        },
        (DType::F32, _) => float32(op)?,
        (DType::F64, _) => float64(op)?,
        (DType::Pred, And | Minimum | Multiply) => each!(wide |a, b: u8| a & b),
        (DType::Pred, Or | Maximum | Add) => each!(wide |a, b: u8| a | b),
        (DType::Pred, Xor) => each!(wide |a, b: u8| a ^ b),
        (DType::S32 | DType::U32, ShiftRightLogical) if dtype.bits() == 32 => {
            each!(wide |a, b: u32| if b > 31 { 0 } else { a >> b })
        }
        (DType::S32, _) => bits32(op).or_else(|| signed32(op))?,
        (DType::U32, _) => bits32(op).or_else(|| unsigned32(op))?,
        (DType::S64, _) => bits64(op).or_else(|| signed64(op))?,
        (DType::U64, _) => bits64(op).or_else(|| unsigned64(op))?,
        (DType::C64, _) => complex64(op)?,
        (DType::C128, _) => complex128(op)?,
        _ => return None,
    };
    Some(Kernel::new(run, dtype))
}

/// Of a single `f32` that is a power of two. Multiplying by it gives the quotient's bits, several times as fast.
fn exact_reciprocal(divisor: &[u8]) -> Option<f32> {
    const FRACTION: u32 = (1 << (f32::MANTISSA_DIGITS - 1)) - 1;
    let &[divisor] = cast_slice::<u8, f32>(divisor) else { return None };
    Some(divisor.recip()).filter(|factor| divisor.to_bits() & FRACTION == 0 && factor.is_normal())
}

macro_rules! float_loops {
    ($name:ident, $F:ty) => {
        fn $name(op: BinaryOp) -> Option<Loop> {
            Some(match op {
                Add => each!(wide |a, b: $F| a + b),
                Subtract => each!(wide |a, b: $F| a - b),
                Multiply => each!(wide |a, b: $F| a * b),
                Divide => each!(wide |a, b: $F| a / b),
                Maximum => each!(wide |a, b: $F| math::maximum(a, b)),
                Minimum => each!(wide |a, b: $F| math::minimum(a, b)),
                Remainder => each!(|a, b: $F| a % b),
                Power => each!(|a, b: $F| a.powf(b)),
                Atan2 => each!(|a, b: $F| a.atan2(b)),
                BinaryOp::Complex => each!(|a, b: $F| [a, b]),
                _ => return None,
            })
        }
    };
}
float_loops!(float32, f32);
float_loops!(float64, f64);

/// What is the same with and without a sign. A shift by the width or more, or by a negative amount, shifts all out.
macro_rules! bit_loops {
    ($name:ident, $U:ty, $S:ty) => {
        fn $name(op: BinaryOp) -> Option<Loop> {
            const TOP: $U = <$U>::BITS as $U - 1;
            Some(match op {
                Add => each!(wide |a, b: $U| a.wrapping_add(b)),
                Subtract => each!(wide |a, b: $U| a.wrapping_sub(b)),
                Multiply => each!(wide |a, b: $U| a.wrapping_mul(b)),
                And => each!(wide |a, b: $U| a & b),
                Or => each!(wide |a, b: $U| a | b),
                Xor => each!(wide |a, b: $U| a ^ b),
                ShiftLeft => each!(wide |a, b: $U| if b > TOP { 0 } else { a << b }),
                ShiftRightLogical => {
                    each!(wide |a, b: $U; p| if b > TOP { 0 } else { a << p.spare_bits >> p.spare_bits >> b })
                }
                ShiftRightArithmetic => {
                    each!(|a, b: $U; p| (a << p.spare_bits) as $S >> p.spare_bits >> b.min(TOP))
                }
                _ => return None,
            })
        }
    };
}
bit_loops!(bits32, u32, i32);
bit_loops!(bits64, u64, i64);

/// Division by zero gives all ones, and leaves the dividend as the remainder.
macro_rules! integer_loops {
    ($name:ident, $T:ty, $Double:ty, $power:path, $quotient:expr $(, $wide:ident)?) => {
        fn $name(op: BinaryOp) -> Option<Loop> {
            Some(match op {
                Divide => each!($($wide)? |a, b: $T| if b == 0 { !0 } else { $quotient(a, b) }),
                Remainder => each!($($wide)? |a, b: $T| if b == 0 { a } else { a.wrapping_sub(b.wrapping_mul($quotient(a, b))) }),
                Maximum => each!(wide |a, b: $T| a.max(b)),
                Minimum => each!(wide |a, b: $T| a.min(b)),
                MulHi => each!(|a, b: $T; p| ((<$Double>::from(a) * <$Double>::from(b)) >> p.dtype.bits()) as $T),
                Power => each!(|a, b: $T| $power(a.into(), b.into()) as $T),
                _ => return None,
            })
        }
    };
}
integer_loops!(signed32, i32, i64, math::signed_power, |a, b| quotient(a, b) as i32, wide);
integer_loops!(signed64, i64, i128, math::signed_power, i64::wrapping_div);
integer_loops!(unsigned32, u32, u64, math::wrapping_power, quotient, wide);
integer_loops!(unsigned64, u64, u128, math::wrapping_power, u64::wrapping_div);

/// The bits of a quotient of 32-bit integers. Vectors divide only floats, and a loop that has one divisor does so once.
/// The added half keeps the product further from a whole number than `f64` rounds.
#[inline(always)]
fn quotient<T: Into<f64>>(a: T, b: T) -> u32 {
    let a = a.into();
    math::whole_part_bits((a + 0.5_f64.copysign(a)) * b.into().recip())
}

macro_rules! complex_loops {
    ($name:ident, $F:ty) => {
        fn $name(op: BinaryOp) -> Option<Loop> {
            Some(match op {
                Add => each!(|a, b: Complex<$F>| a + b),
                Subtract => each!(|a, b: Complex<$F>| a - b),
                Multiply => each!(wide |a, b: Complex<$F>| a * b),
                Maximum => each!(|a, b: Complex<$F>| if (a.re, a.im) >= (b.re, b.im) { a } else { b }),
                Minimum => each!(|a, b: Complex<$F>| if (a.re, a.im) <= (b.re, b.im) { a } else { b }),
                Divide => in_c128!($F, |a, b| complex::divide(a, b)),
                Power => in_c128!($F, |a, b| complex::power(a, b)),
                Atan2 => in_c128!($F, |a, b| ((b + a * Complex64::I) / (a * a + b * b).sqrt()).ln() * -Complex64::I),
                _ => return None,
            })
        }
    };
}
complex_loops!(complex64, f32);
complex_loops!(complex128, f64);

macro_rules! comparisons {
    ($direction:ident, $T:ty, |$x:ident| $key:expr $(, $wide:ident)?) => {{
        #[inline(always)]
        fn key($x: $T) -> impl PartialOrd {
            $key
        }
        match $direction {
            Comparison::Eq => each!($($wide)? |a, b: $T| u8::from(key(a) == key(b))),
            Comparison::Ne => each!($($wide)? |a, b: $T| u8::from(key(a) != key(b))),
            Comparison::Lt => each!($($wide)? |a, b: $T| u8::from(key(a) < key(b))),
            Comparison::Le => each!($($wide)? |a, b: $T| u8::from(key(a) <= key(b))),
            Comparison::Gt => each!($($wide)? |a, b: $T| u8::from(key(a) > key(b))),
            Comparison::Ge => each!($($wide)? |a, b: $T| u8::from(key(a) >= key(b))),
        }
    }};
}

/// In the total order, a float's bits compare as an integer once a negative number's are turned around.
/// Complex numbers compare by their real parts first.
pub(crate) fn compare(direction: Comparison, order: FloatOrder, dtype: DType) -> Option<Kernel> {
    let run = match dtype.wide() {
        DType::F32 if order == FloatOrder::Total => comparisons!(direction, i32, |x| x ^ (x >> 31 & i32::MAX), wide),
        DType::F64 if order == FloatOrder::Total => comparisons!(direction, i64, |x| x ^ (x >> 63 & i64::MAX)),
        DType::F32 if order == FloatOrder::Weak => comparisons!(direction, f32, |x| weak_key(x.into())),
        DType::F64 if order == FloatOrder::Weak => comparisons!(direction, f64, |x| weak_key(x)),
        DType::F32 => comparisons!(direction, f32, |x| x, wide),
        DType::F64 => comparisons!(direction, f64, |x| x),
        DType::Pred => comparisons!(direction, u8, |x| x),
        DType::S32 => comparisons!(direction, i32, |x| x, wide),
        DType::U32 => comparisons!(direction, u32, |x| x, wide),
        DType::S64 => comparisons!(direction, i64, |x| x),
        DType::U64 => comparisons!(direction, u64, |x| x),
        DType::C64 => comparisons!(direction, Complex32, |z| (z.re, z.im)),
        DType::C128 => comparisons!(direction, Complex64, |z| (z.re, z.im)),
        _ => return None,
    };
    Some(Kernel::new(run, dtype))
}

fn weak_key(x: f64) -> (bool, f64) {
    if x.is_nan() { (true, 0.0) } else { (false, x) }
}

/// Selects among elements as they are stored for `dtype`.
pub(crate) fn select(dtype: DType) -> Kernel {
    #[inline(always)]
    fn choose<T: Pod>(out: &mut [u8], &[conditions, yes, no]: &Inputs<'_>) {
        if let &[condition] = conditions {
            return spread(out, if condition != 0 { yes } else { no });
        }
        let places = cast_slice_mut::<u8, T>(out).iter_mut().zip(conditions);
        macro_rules! from {
            ($yes:expr, $no:expr) => {
                for ((out, &condition), (yes, no)) in places.zip($yes.zip($no)) {
                    *out = std::hint::select_unpredictable(condition != 0, yes, no);
                }
            };
        }
        let repeated = |x: T| (0..conditions.len()).map(move |_| x);
        match (cast_slice::<u8, T>(yes), cast_slice::<u8, T>(no)) {
            (&[yes], &[no]) => from!(repeated(yes), repeated(no)),
            (&[yes], no) => from!(repeated(yes), no.iter().copied()),
            (yes, &[no]) => from!(yes.iter().copied(), repeated(no)),
            (yes, no) => from!(yes.iter().copied(), no.iter().copied()),
        }
    }
    let run: Loop = match dtype.size() {
        1 => |out, inputs, _| choose::<u8>(out, inputs),
        2 => |out, inputs, _| choose::<u16>(out, inputs),
        4 => |out, inputs, _| vectorized!(choose::<u32>(out, inputs)),
        8 => |out, inputs, _| vectorized!(choose::<u64>(out, inputs)),
        _ => |out, inputs, _| choose::<[u64; 2]>(out, inputs),
    };
    Kernel::new(run, dtype)
}

/// Copies its operand, or repeats it if it is one element.
pub(crate) fn copy(dtype: DType) -> Kernel {
    Kernel::new(|out, inputs, _| spread(out, inputs[0]), dtype)
}

fn spread(out: &mut [u8], elements: &[u8]) {
    copy_near(&mut out[..elements.len()], elements);
    let mut done = elements.len();
    while done < out.len() {
        let more = done.min(out.len() - done);
        out.copy_within(..more, done);
        done += more;
    }
}
