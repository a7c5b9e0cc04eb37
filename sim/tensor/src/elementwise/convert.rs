//! Loops that change an element's type: between a narrow type and its wide form, and among the wide types.

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use num_complex::{Complex, Complex32, Complex64};
use num_traits::{AsPrimitive, Zero};

use super::kernel::{Kernel, Loop, each};
use super::math::whole_part_bits;
use crate::DType;
use crate::minifloat::Format;

/// From storage to the wide form, where they differ.
pub(crate) fn widen(dtype: DType) -> Option<Kernel> {
    let run: Loop = match dtype {
        _ if dtype.wide() == dtype => return None,
        DType::S2 | DType::S4 | DType::S8 => each!(wide |x: i8| i32::from(x)),
        DType::U2 | DType::U4 | DType::U8 => each!(wide |x: u8| u32::from(x)),
        DType::S16 => each!(wide |x: i16| i32::from(x)),
        DType::U16 => each!(wide |x: u16| u32::from(x)),
        DType::Bf16 => each!(wide |x: u16| u32::from(x) << 16),
        DType::F16 => |out, inputs, _| cast_slice::<u8, f16>(inputs[0]).convert_to_f32_slice(cast_slice_mut(out)),
        _ => each!(|x: u8; p| Format::of(p.dtype).decode(x)),
    };
    Some(Kernel::new(run, dtype))
}

/// From the wide form to storage, where they differ. Floats round and integers wrap.
pub(crate) fn narrow(dtype: DType) -> Option<Kernel> {
    let run: Loop = match dtype {
        _ if dtype.wide() == dtype => return None,
        DType::S2 | DType::S4 => each!(|x: i32; p| wrap_signed(x, p.spare_bits) as i8),
        DType::U2 | DType::U4 => each!(|x: u32; p| wrap_unsigned(x, p.spare_bits) as u8),
        DType::S8 | DType::U8 => each!(wide |x: u32| x as u8),
        DType::S16 | DType::U16 => each!(wide |x: u32| x as u16),
        DType::Bf16 => each!(wide |x: f32| (round_to_bf16(x).to_bits() >> 16) as u16),
        DType::F16 => |out, inputs, _| cast_slice_mut::<u8, f16>(out).convert_from_f32_slice(cast_slice(inputs[0])),
        _ => each!(|x: f32; p| Format::of(p.dtype).encode(x)),
    };
    Some(Kernel::new(run, dtype))
}

/// [`narrow`] then [`widen`] in one loop: what follows each operation on a narrow type.
pub(crate) fn round(dtype: DType) -> Option<Kernel> {
    let run: Loop = match dtype {
        _ if dtype.wide() == dtype => return None,
        _ if dtype.is_signed() => each!(wide |x: i32; p| wrap_signed(x, p.spare_bits)),
        _ if dtype.is_unsigned() => each!(wide |x: u32; p| wrap_unsigned(x, p.spare_bits)),
        DType::Bf16 => each!(wide |x: f32| round_to_bf16(x)),
        DType::F16 => |out, inputs, _| round_to_f16(cast_slice_mut(out), cast_slice(inputs[0])),
        _ => each!(|x: f32; p| Format::of(p.dtype).decode(Format::of(p.dtype).encode(x))),
    };
    Some(Kernel::new(run, dtype))
}

#[inline(always)]
fn wrap_signed(x: i32, spare_bits: u32) -> i32 {
    x << spare_bits >> spare_bits
}

#[inline(always)]
fn wrap_unsigned(x: u32, spare_bits: u32) -> u32 {
    x & u32::MAX >> spare_bits
}

/// Whole slices let `half` use the CPU's own conversions.
fn round_to_f16(out: &mut [f32], values: &[f32]) {
    let mut buffer = [f16::ZERO; 128];
    for (out, values) in out.chunks_mut(buffer.len()).zip(values.chunks(buffer.len())) {
        let halves = &mut buffer[..values.len()];
        halves.convert_from_f32_slice(values);
        halves.convert_to_f32_slice(out);
    }
}

/// As [`bf16::from_f32`], without branches.
#[inline(always)]
pub(crate) fn round_to_bf16(x: f32) -> f32 {
    let bits = x.to_bits();
    let quiet = u32::from(bf16::NAN.to_bits()) << 16;
    let rounded = if x.is_nan() { bits | quiet } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    f32::from_bits(rounded & 0xffff_0000)
}

/// Keeps in the last bit that something was lost, so that a second rounding ends where a single one would.
fn round_to_odd(x: f64) -> f32 {
    let nearest = x as f32;
    if !nearest.is_finite() || f64::from(nearest) == x {
        return nearest;
    }
    f32::from_bits((nearest.to_bits() - u32::from(f64::from(nearest).abs() > x.abs())) | 1)
}

/// From the wide form of `from` to that of `to`, not yet rounded; `None` where the bits stay as they are.
/// Floats saturate at an integer type's ends, and NaN becomes 0.
pub(crate) fn cast(from: DType, to: DType) -> Option<Kernel> {
    let (source, target) = (from.wide(), to.wide());
    let run = match source {
        _ if source == target => return None,
        _ if source.is_integer() && target.is_integer() && source.bits() == target.bits() => return None,
        // XLA and TensorFlow reach bfloat16 by way of float32, and so round twice.
        DType::F64 if to.is_float() && to != target && to != DType::Bf16 => each!(|x: f64| round_to_odd(x)),
        DType::Pred if target == DType::F32 => each!(wide |x: u8| f32::from(x)),
        DType::Pred if matches!(target, DType::U32 | DType::S32) => each!(wide |x: u8| u32::from(x)),
        DType::S32 if target == DType::F32 => each!(wide |x: i32| x as f32),
        DType::F32 if to == DType::S32 => each!(wide |x: f32| {
            if x.is_nan() { 0 } else { whole_part_bits(f64::from(x).clamp(i32::MIN.into(), i32::MAX.into())) }
        }),
        DType::U64 | DType::S64 if matches!(target, DType::U32 | DType::S32) => each!(wide |x: u64| x as u32),
        DType::Pred => cast_real::<u8>(to),
        DType::S32 => cast_real::<i32>(to),
        DType::U32 => cast_real::<u32>(to),
        DType::S64 => cast_real::<i64>(to),
        DType::U64 => cast_real::<u64>(to),
        DType::F32 if to.is_integer() && to != target => each!(|x: f32; p| saturate(x as i32, p.dtype)),
        DType::F64 if to.is_integer() && to != target => each!(|x: f64; p| saturate(x as i32, p.dtype)),
        DType::F32 => cast_real::<f32>(to),
        DType::F64 => cast_real::<f64>(to),
        DType::C64 => cast_complex::<f32>(to),
        _ => cast_complex::<f64>(to),
    };
    Some(Kernel::new(run, to))
}

#[inline(always)]
fn saturate(x: i32, dtype: DType) -> i32 {
    let count = 1 << dtype.bits();
    if dtype.is_signed() { x.clamp(-count / 2, count / 2 - 1) } else { x.clamp(0, count - 1) }
}

trait Real:
    bytemuck::Pod
    + Zero
    + AsPrimitive<i32>
    + AsPrimitive<u32>
    + AsPrimitive<i64>
    + AsPrimitive<u64>
    + AsPrimitive<f32>
    + AsPrimitive<f64>
{
}
impl Real for u8 {}
impl Real for i32 {}
impl Real for u32 {}
impl Real for i64 {}
impl Real for u64 {}
impl Real for f32 {}
impl Real for f64 {}

fn cast_real<T: Real>(to: DType) -> Loop {
    match to.wide() {
        DType::Pred => each!(|x: T| u8::from(!x.is_zero())),
        DType::S32 => each!(|x: T| AsPrimitive::<i32>::as_(x)),
        DType::U32 => each!(|x: T| AsPrimitive::<u32>::as_(x)),
        DType::S64 => each!(|x: T| AsPrimitive::<i64>::as_(x)),
        DType::U64 => each!(|x: T| AsPrimitive::<u64>::as_(x)),
        DType::F32 => each!(|x: T| AsPrimitive::<f32>::as_(x)),
        DType::F64 => each!(|x: T| AsPrimitive::<f64>::as_(x)),
        DType::C64 => each!(|x: T| Complex32::new(x.as_(), 0.0)),
        _ => each!(|x: T| Complex64::new(x.as_(), 0.0)),
    }
}

/// A real type takes the real part.
fn cast_complex<T: Real>(to: DType) -> Loop {
    match to.wide() {
        DType::Pred => each!(|x: Complex<T>| u8::from(!(x.re.is_zero() && x.im.is_zero()))),
        DType::S32 | DType::U32 if to != to.wide() => each!(|x: Complex<T>; p| saturate(x.re.as_(), p.dtype)),
        DType::S32 => each!(|x: Complex<T>| AsPrimitive::<i32>::as_(x.re)),
        DType::U32 => each!(|x: Complex<T>| AsPrimitive::<u32>::as_(x.re)),
        DType::S64 => each!(|x: Complex<T>| AsPrimitive::<i64>::as_(x.re)),
        DType::U64 => each!(|x: Complex<T>| AsPrimitive::<u64>::as_(x.re)),
        DType::F32 => each!(|x: Complex<T>| AsPrimitive::<f32>::as_(x.re)),
        DType::F64 => each!(|x: Complex<T>| AsPrimitive::<f64>::as_(x.re)),
        DType::C64 => each!(|x: Complex<T>| Complex32::new(x.re.as_(), x.im.as_())),
        _ => each!(|x: Complex<T>| Complex64::new(x.re.as_(), x.im.as_())),
    }
}
