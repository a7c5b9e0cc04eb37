//! Functions of real elements. Those of `f32` have no branches or calls, so that loops over them vectorize; each is
//! within 3 units in the last place.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LOG2_E};

use num_traits::Float;

/// ln 2 in two parts, of which the first times any exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
/// Adding this rounds to a whole number, which then stands in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// NaN wins, and 0 is above -0.
#[inline(always)]
pub(crate) fn maximum<T: Float>(a: T, b: T) -> T {
    if a.is_nan() | (a > b) | ((a == b) & b.is_sign_negative()) { a } else { b }
}

#[inline(always)]
pub(crate) fn minimum<T: Float>(a: T, b: T) -> T {
    if a.is_nan() | (a < b) | ((a == b) & a.is_sign_negative()) { a } else { b }
}

/// Zeros and NaN are their own signs.
#[inline(always)]
pub(crate) fn sign<T: Float>(x: T) -> T {
    if x.is_zero() { x } else { x.signum() }
}

/// The lowest 32 bits of `x` without its fraction. Unlike `as`, this is done in vectors.
#[inline(always)]
pub(crate) fn whole_part_bits(x: f64) -> u32 {
    /// Adding it moves a whole number into the lowest bits.
    const SHIFT: f64 = (3_u64 << 51) as f64;
    (x.trunc() + SHIFT).to_bits() as u32
}

/// Exactly `x % y`, or else NaN. Below the limit, `f64` rounds no quotient up to a whole number, and holds each product.
#[inline(always)]
pub(crate) fn ordinary_remainder(x: f32, y: f32) -> f32 {
    const LIMIT: f64 = (1 << 27) as f64;
    let times = (f64::from(x) / f64::from(y)).trunc();
    if times.abs() < LIMIT { ((f64::from(x) - times * f64::from(y)) as f32).copysign(x) } else { f32::NAN }
}

/// Lowest power first.
#[inline(always)]
fn polynomial<T: Float, const N: usize>(x: T, coefficients: [T; N]) -> T {
    let mut total = coefficients[N - 1];
    for i in (0..N - 1).rev() {
        total = total.mul_add(x, coefficients[i]);
    }
    total
}

/// `(n, p)` such that eˣ = 2ⁿ (1 + p).
#[inline(always)]
fn exp_parts(x: f32) -> (i32, f32) {
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x));
    let series = polynomial(r, [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0]);
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, series.mul_add(r * r, r))
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) << 23) as u32)
}

/// A result below the normal numbers is 0, as in XLA: computing with such numbers is very slow.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    const LOWEST: f32 = -87.336_54;
    let (n, p) = exp_parts(x.clamp(LOWEST, 89.0));
    let value = (1.0 + p) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1));
    if x < LOWEST { 0.0 } else { value }
}

#[inline(always)]
pub(crate) fn expm1(x: f32) -> f32 {
    let (n, p) = exp_parts(x.clamp(-20.0, 89.0));
    let (first, second) = (n >> 1, n.wrapping_sub(n >> 1));
    let scaled = p.mul_add(power_of_two(first), power_of_two(first) - power_of_two(second.wrapping_neg()));
    (scaled * power_of_two(second)).copysign(x)
}

#[inline(always)]
pub(crate) fn tanh(x: f32) -> f32 {
    let (n, p) = exp_parts(2.0 * x.abs().clamp(0.0, 10.0));
    let exp_minus_one = p.mul_add(power_of_two(n), power_of_two(n) - 1.0);
    (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
}

#[inline(always)]
pub(crate) fn logistic(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// With x = 2ⁿ (1 + f) and s = f / (2 + f), ln(1 + f) = 2 atanh s, whose series is short.
#[inline(always)]
pub(crate) fn log(x: f32) -> f32 {
    let (normal, lift) = if x < f32::MIN_POSITIVE { (x * 8_388_608.0, 23) } else { (x, 0) };
    let n = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = f32::from_bits(normal.to_bits().wrapping_sub((n << 23) as u32)) - 1.0;
    let (s, n) = (f / (2.0 + f), (n - lift) as f32);
    let rest = s * s * polynomial(s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let value = n.mul_add(LN_2_HIGH, f + s.mul_add(rest - f, n * LN_2_LOW));
    let special = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x < 0.0 {
        f32::NAN
    } else {
        x
    };
    if (x > 0.0) & (x < f32::INFINITY) { value } else { special }
}

/// The logarithm of the rounded sum, corrected by what the rounding lost.
#[inline(always)]
pub(crate) fn log1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    let lost = if (sum > 0.0) & (sum < f32::INFINITY) { (x - (sum - 1.0)) / sum } else { 0.0 };
    (log(sum) + lost).copysign(x)
}

#[inline(always)]
pub(crate) fn erf(x: f32) -> f32 {
    /// A least-squares fit of erf(x) / x - 1 in x², up to 1.
    const NEAR: [f32; 7] =
        [0.128_379_17, -0.376_126_26, 0.112_835_97, -0.026_854_329, 0.005_189_312, -0.000_801_885_5, 7.882_497e-5];
    /// Of ln erfc(x) in x - 1, from 1 to 4, beyond which erf rounds to 1.
    const FAR: [f32; 8] = [
        -1.849_605_6,
        -2.638_967_5,
        -0.843_108_4,
        -0.041_556_09,
        0.010_028_538,
        -0.001_991_371,
        0.000_278_634_54,
        -1.958_567_4e-5,
    ];
    let size = x.abs().clamp(0.0, 4.0);
    let near = polynomial(size * size, NEAR).mul_add(size, size);
    let far = 1.0 - exp(polynomial(size - 1.0, FAR));
    (if size < 1.0 { near } else { far }).copysign(x)
}

/// The sine of x plus so many quarter turns, or NaN if x is so large that π would be needed to more places.
#[inline(always)]
pub(crate) fn advanced_sine<const QUARTERS: u32>(x: f32) -> f32 {
    const LARGEST: f32 = 100_000.0;
    /// What [`FRAC_PI_2`] lacks, in two parts. The last addend is what the `f64` lacks.
    const LACK: f64 = std::f64::consts::FRAC_PI_2 - FRAC_PI_2 as f64 + 6.123_233_995_736_766e-17;
    const MIDDLE: f32 = LACK as f32;
    const LOW: f32 = (LACK - MIDDLE as f64) as f32;
    let shifted = x.abs().mul_add(FRAC_2_PI, ROUNDER);
    let (n, quarters) = (shifted - ROUNDER, shifted.to_bits().wrapping_add(QUARTERS));
    let r = n.mul_add(-LOW, n.mul_add(-MIDDLE, n.mul_add(-FRAC_PI_2, x.abs())));
    let (square, fourth) = (r * r, (r * r) * (r * r));
    // Pairs of terms wait less for each other than a chain does, which counts in a loop of small arrays.
    let series = |[a, b, c, d]: [f32; 4]| square.mul_add(d, c).mul_add(fourth, square.mul_add(b, a));
    let sine = series([-1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0]).mul_add(r * square, r);
    let cosine = series([1.0 / 24.0, -1.0 / 720.0, 1.0 / 40_320.0, -1.0 / 3_628_800.0])
        .mul_add(fourth, square.mul_add(-0.5, 1.0));
    let sign = (quarters << 30 ^ if QUARTERS == 0 { x.to_bits() } else { 0 }) & 1 << 31;
    let unfit = if x.abs() < LARGEST { 0 } else { f32::NAN.to_bits() };
    f32::from_bits(if quarters & 1 == 0 { sine } else { cosine }.to_bits() ^ sign | unfit)
}

/// xʸ by way of `f64`, so that exact powers come out exact. NaN unless x and the result are positive normal numbers.
#[inline(always)]
pub(crate) fn ordinary_power(x: f32, y: f32) -> f32 {
    use std::f64::consts::{LN_2, LOG2_E};
    const WIDE_ROUNDER: f64 = 6_755_399_441_055_744.0;
    let n = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let m = f64::from(f32::from_bits(x.to_bits().wrapping_sub((n << 23) as u32)));
    let s = (m - 1.0) / (m + 1.0);
    let log = s * polynomial(s * s, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0]);
    let exponent = f64::from(y) * log.mul_add(LOG2_E, f64::from(n));
    let shifted = exponent + WIDE_ROUNDER;
    let r = (exponent - (shifted - WIDE_ROUNDER)) * LN_2;
    let series = [1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0, 1.0 / 40_320.0];
    let value = f64::from_bits(polynomial(r, series).to_bits().wrapping_add(shifted.to_bits() << 52)) as f32;
    let is_ordinary = (f32::MIN_POSITIVE..f32::INFINITY).contains(&x) & ((exponent as f32).abs() < 126.0);
    if is_ordinary { value } else { f32::NAN }
}

/// Rounds to nearest even within `mantissa_bits`, then flushes what `exponent_bits` can't hold to zero or infinity.
/// `own` is the same two widths for the type whose `bits` these are.
pub(crate) fn reduce_precision(bits: u64, own: (u32, u32), (exponent_bits, mantissa_bits): (u32, u32)) -> u64 {
    let (own_exponent, own_mantissa) = own;
    let sign = bits & 1 << (own_exponent + own_mantissa);
    let infinity = ((1 << own_exponent) - 1) << own_mantissa;
    let mut magnitude = bits ^ sign;
    if magnitude > infinity {
        return bits;
    }
    if mantissa_bits < own_mantissa {
        let dropped = own_mantissa - mantissa_bits;
        magnitude = (magnitude + (1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped << dropped;
    }
    if exponent_bits < own_exponent {
        let exponent = (magnitude >> own_mantissa) as i64 - ((1 << (own_exponent - 1)) - 1);
        let reach = (1 << exponent_bits.saturating_sub(1)) - 1;
        magnitude = if exponent > reach {
            infinity
        } else if exponent <= -reach {
            0
        } else {
            magnitude
        };
    }
    sign | magnitude
}

/// A negative power is a fraction, cut to a whole number.
pub(crate) fn signed_power(base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 { 0 } else { wrapping_power(base as u64, exponent as u64) as i64 }
}

pub(crate) fn wrapping_power(mut base: u64, mut exponent: u64) -> u64 {
    let mut result: u64 = 1;
    while exponent > 0 {
        if exponent & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        (base, exponent) = (base.wrapping_mul(base), exponent >> 1);
    }
    result
}
