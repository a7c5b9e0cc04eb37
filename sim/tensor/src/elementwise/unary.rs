//! The loops of operations on one operand.

use half::f16;
use num_complex::{Complex, Complex64};

use super::kernel::{Inputs, Kernel, Loop, each, redo_nans, vectorized, zip1};
use super::{complex, math};
use crate::DType;
use crate::spec::UnaryOp::{self, *};

/// The loop of `op` on the wide form of `dtype`, if it is defined there.
#[inline]
pub(crate) fn kernel(op: UnaryOp, dtype: DType) -> Option<Kernel> {
    let run: Loop = match (dtype.wide(), op) {
        (DType::Pred, Not) => each!(|x: u8| x ^ 1),
        (DType::S32, Abs) => each!(|x: i32| x.wrapping_abs()),
        (DType::S32, Sign) => each!(|x: i32| x.signum()),
        (DType::S64, Abs) => each!(|x: i64| x.wrapping_abs()),
        (DType::S64, Sign) => each!(|x: i64| x.signum()),
        (DType::S32 | DType::U32, _) => bits32(op)?,
        (DType::S64 | DType::U64, _) => bits64(op)?,
        (DType::F32, Exp) => each!(wide |x: f32| math::exp(x)),
        (DType::F32, Log) => each!(wide |x: f32| math::log(x)),
        (DType::F32, Expm1) => each!(wide |x: f32| math::expm1(x)),
        (DType::F32, Log1p) => each!(wide |x: f32| math::log1p(x)),
        (DType::F32, Tanh) => each!(wide |x: f32| math::tanh(x)),
        (DType::F32, Erf) => each!(wide |x: f32| math::erf(x)),
        (DType::F32, Logistic) => each!(wide |x: f32| math::logistic(x)),
        (DType::F32, Sin) => |out, inputs, _| vectorized!(wave::<0>(out, inputs, |x, _| x.sin())),
        (DType::F32, Cos) => |out, inputs, _| vectorized!(wave::<1>(out, inputs, |x, _| x.cos())),
        (DType::F32, _) => float32(op)?,
        (DType::F64, Exp) => each!(|x: f64| x.exp()),
        (DType::F64, Log) => each!(|x: f64| x.ln()),
        (DType::F64, Expm1) => each!(|x: f64| x.exp_m1()),
        (DType::F64, Log1p) => each!(|x: f64| x.ln_1p()),
        (DType::F64, Tanh) => each!(|x: f64| x.tanh()),
        (DType::F64, Erf) => each!(|x: f64| libm::erf(x)),
        (DType::F64, Logistic) => each!(|x: f64| 1.0 / (1.0 + (-x).exp())),
        (DType::F64, _) => float64(op)?,
        // The squares can't overflow in `f64`, which spares the slow `hypot`.
        (DType::C64, Abs) => {
            each!(wide |z: Complex<f32>| (f64::from(z.re).powi(2) + f64::from(z.im).powi(2)).sqrt() as f32)
        }
        (DType::C64, _) => complex64(op)?,
        (DType::C128, _) => complex128(op)?,
        _ => return None,
    };
    Some(Kernel::new(run, dtype))
}

#[inline(always)]
#[expect(clippy::redundant_closure, reason = "only a closure can be made to inline")]
fn wave<const QUARTERS: u32>(out: &mut [u8], inputs: &Inputs<'_>, of_huge_angle: fn(f32, f32) -> f32) {
    zip1(
        out,
        inputs,
        #[inline(always)]
        |x| math::advanced_sine::<QUARTERS>(x),
    );
    redo_nans(out, [inputs[0]; 2], of_huge_angle);
}

macro_rules! bit_loops {
    ($name:ident, $U:ty) => {
        fn $name(op: UnaryOp) -> Option<Loop> {
            Some(match op {
                Abs | Real => each!(|x: $U| x),
                Sign => each!(|x: $U| <$U>::from(x != 0)),
                Negate => each!(|x: $U| x.wrapping_neg()),
                Not => each!(|x: $U| !x),
                Popcnt => each!(|x: $U; p| (x << p.spare_bits).count_ones() as $U),
                Clz => each!(|x: $U; p| (x << p.spare_bits).leading_zeros().min(p.dtype.bits() as u32) as $U),
                _ => return None,
            })
        }
    };
}
bit_loops!(bits32, u32);
bit_loops!(bits64, u64);

macro_rules! float_loops {
    ($name:ident, $F:ty $(, $wide:ident)?) => {
        fn $name(op: UnaryOp) -> Option<Loop> {
            Some(match op {
                Abs => each!($($wide)? |x: $F| x.abs()),
                Negate => each!($($wide)? |x: $F| -x),
                Sign => each!(|x: $F| math::sign(x)),
                Real => each!(|x: $F| x),
                Imag => each!(|_x: $F| <$F>::default()),
                IsFinite => each!(|x: $F| u8::from(x.is_finite())),
                Ceil => each!($($wide)? |x: $F| x.ceil()),
                Floor => each!($($wide)? |x: $F| x.floor()),
                RoundAwayFromZero => each!(|x: $F| x.round()),
                RoundToEven => each!($($wide)? |x: $F| x.round_ties_even()),
                Sqrt => each!($($wide)? |x: $F| x.sqrt()),
                Rsqrt => each!($($wide)? |x: $F| x.sqrt().recip()),
                Cbrt => each!(|x: $F| x.cbrt()),
                Exp2 => each!(|x: $F| x.exp2()),
                Log2 => each!(|x: $F| x.log2()),
                Sin => each!(|x: $F| x.sin()),
                Cos => each!(|x: $F| x.cos()),
                Tan => each!(|x: $F| x.tan()),
                Asin => each!(|x: $F| x.asin()),
                Acos => each!(|x: $F| x.acos()),
                Sinh => each!(|x: $F| x.sinh()),
                Cosh => each!(|x: $F| x.cosh()),
                Asinh => each!(|x: $F| libm::Libm::<$F>::asinh(x)),
                Acosh => each!(|x: $F| if x < 1.0 { <$F>::NAN } else { libm::Libm::<$F>::acosh(x) }),
                Atanh => each!(|x: $F| libm::Libm::<$F>::atanh(x)),
                _ => return None,
            })
        }
    };
}
float_loops!(float32, f32, wide);
float_loops!(float64, f64);

/// A loop that computes in `c128`, whatever the type's own width.
macro_rules! in_c128 {
    ($F:ty, |$($z:ident),+| $value:expr) => {
        each!(|$($z),+: Complex<$F>| {
            $(let $z = Complex64::new($z.re as f64, $z.im as f64);)+
            let value: Complex64 = $value;
            Complex::new(value.re as $F, value.im as $F)
        })
    };
}
pub(crate) use in_c128;

macro_rules! complex_loops {
    ($name:ident, $F:ty) => {
        fn $name(op: UnaryOp) -> Option<Loop> {
            Some(match op {
                Abs => each!(|z: Complex<$F>| if z.is_nan() { <$F>::NAN } else { z.norm() }),
                Real => each!(|z: Complex<$F>| z.re),
                Imag => each!(|z: Complex<$F>| z.im),
                Negate => each!(|z: Complex<$F>| -z),
                Sign => in_c128!($F, |z| if z == Complex64::ZERO { z } else { z.unscale(z.norm()) }),
                Sqrt => in_c128!($F, |z| z.sqrt()),
                Rsqrt => in_c128!($F, |z| complex::rsqrt(z)),
                Cbrt => in_c128!($F, |z| z.cbrt()),
                Exp => in_c128!($F, |z| z.exp()),
                Exp2 => in_c128!($F, |z| z.exp2()),
                Expm1 => in_c128!($F, |z| complex::expm1(z)),
                Log => in_c128!($F, |z| z.ln()),
                Log1p => in_c128!($F, |z| complex::log1p(z)),
                Log2 => in_c128!($F, |z| z.log2()),
                Logistic => in_c128!($F, |z| complex::divide(Complex64::ONE, (-z).exp() + 1.0)),
                Sin => in_c128!($F, |z| z.sin()),
                Cos => in_c128!($F, |z| z.cos()),
                Tan => in_c128!($F, |z| complex::tan(z)),
                Sinh => in_c128!($F, |z| z.sinh()),
                Cosh => in_c128!($F, |z| z.cosh()),
                Tanh => in_c128!($F, |z| complex::tanh(z)),
                Asin => in_c128!($F, |z| z.asin()),
                Acos => in_c128!($F, |z| z.acos()),
                Asinh => in_c128!($F, |z| z.asinh()),
                Acosh => in_c128!($F, |z| z.acosh()),
                Atanh => in_c128!($F, |z| z.atanh()),
                _ => return None,
            })
        }
    };
}
complex_loops!(complex64, f32);
complex_loops!(complex128, f64);

pub(crate) fn reduce_precision(dtype: DType, exponent_bits: u32, mantissa_bits: u32) -> Option<Kernel> {
    let run = match dtype.wide() {
        _ if dtype == DType::F16 => each!(|x: f32; p| {
            let bits = math::reduce_precision(f16::from_f32(x).to_bits().into(), (5, 10), p.precision());
            f16::from_bits(bits as u16).to_f32()
        }),
        DType::F32 => each!(|x: u32; p| math::reduce_precision(x.into(), (8, 23), p.precision()) as u32),
        DType::F64 => each!(|x: u64; p| math::reduce_precision(x, (11, 52), p.precision())),
        _ => return None,
    };
    // An exponent that is not cut keeps a one-byte type's subnormals, which are normal numbers in its wide form.
    let own_exponent_bits = match dtype {
        DType::F16 | DType::Bf16 | DType::F32 | DType::F64 => 11,
        _ => crate::minifloat::Format::of(dtype).exponent_bits as u32,
    };
    let mut kernel = Kernel::new(run, dtype);
    kernel.params.exponent_bits = if exponent_bits < own_exponent_bits { exponent_bits as u8 } else { u8::MAX };
    kernel.params.mantissa_bits = u8::try_from(mantissa_bits).unwrap_or(u8::MAX);
    Some(kernel)
}
