//! The unit of elementwise work: one loop over a block of wide elements, chosen once and called through a pointer.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::DType;

/// The operands' bytes; unused ones are empty. Each has as many elements as the output, except that all but one of
/// several may be a single element, which stands for all.
pub type Inputs<'a> = [&'a [u8]; 3];

pub(crate) type Loop = fn(&mut [u8], &Inputs<'_>, Params);

/// What a loop knows besides its operands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Params {
    /// The true type, of which the loop sees the wide form.
    pub dtype: DType,
    /// How many bits an integer's wide form has more than the integer.
    pub spare_bits: u32,
    pub exponent_bits: u8,
    pub mantissa_bits: u8,
}

impl Params {
    #[inline(always)]
    pub(crate) fn precision(self) -> (u32, u32) {
        (self.exponent_bits.into(), self.mantissa_bits.into())
    }
}

/// One operation's loop on one type.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub(crate) run: Loop,
    pub(crate) params: Params,
}

impl Kernel {
    #[inline]
    pub(crate) fn new(run: Loop, dtype: DType) -> Kernel {
        let spare_bits = 32u32.saturating_sub(dtype.bits() as u32);
        Kernel { run, params: Params { dtype, spare_bits, exponent_bits: 0, mantissa_bits: 0 } }
    }

    #[inline]
    pub fn apply(&self, out: &mut [u8], inputs: &Inputs<'_>) {
        (self.run)(out, inputs, self.params);
    }
}

#[inline(always)]
pub(crate) fn zip1<A: Pod, R: Pod>(out: &mut [u8], inputs: &Inputs<'_>, f: impl Fn(A) -> R) {
    for (out, &a) in cast_slice_mut(out).iter_mut().zip(cast_slice(inputs[0])) {
        *out = f(a);
    }
}

#[inline(always)]
pub(crate) fn zip2<A: Pod, R: Pod>(out: &mut [u8], inputs: &Inputs<'_>, f: impl Fn(A, A) -> R) {
    let out: &mut [R] = cast_slice_mut(out);
    match (cast_slice(inputs[0]), cast_slice(inputs[1])) {
        (a, &[b]) => {
            for (out, &a) in out.iter_mut().zip(a) {
                *out = f(a, b);
            }
        }
        (&[a], b) => {
            for (out, &b) in out.iter_mut().zip(b) {
                *out = f(a, b);
            }
        }
        (a, b) => {
            for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                *out = f(a, b);
            }
        }
    }
}

/// As [`zip2`] in less code, for operations that are rare or slow.
#[inline(always)]
pub(crate) fn zip2_plainly<A: Pod, R: Pod>(out: &mut [u8], inputs: &Inputs<'_>, f: impl Fn(A, A) -> R) {
    let (a, b): (&[A], &[A]) = (cast_slice(inputs[0]), cast_slice(inputs[1]));
    let out: &mut [R] = cast_slice_mut(out);
    // A single element is spread over a few, so that one loop serves every case.
    const FEW: usize = 32;
    let spread = |x: &[A]| (x.len() < out.len()).then(|| [x[0]; FEW]);
    let (few_a, few_b) = (spread(a), spread(b));
    let piece = if few_a.is_some() || few_b.is_some() { FEW } else { usize::MAX };
    for (index, out) in out.chunks_mut(piece).enumerate() {
        let a = if let Some(few) = &few_a { few } else { &a[index * piece..] };
        let b = if let Some(few) = &few_b { few } else { &b[index * piece..] };
        for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
            *out = f(a, b);
        }
    }
}

/// For a fast function that gives NaN wherever it doesn't apply: computes those elements again by `slow`, which gets the
/// first and the last operand.
#[inline(always)]
pub(crate) fn redo_nans(out: &mut [u8], [first, last]: [&[u8]; 2], slow: fn(f32, f32) -> f32) {
    #[cold]
    fn redo(out: &mut [f32], a: &[f32], b: &[f32], slow: fn(f32, f32) -> f32) {
        for (i, out) in out.iter_mut().enumerate().filter(|(_, out)| out.is_nan()) {
            *out = slow(a[i.min(a.len() - 1)], b[i.min(b.len() - 1)]);
        }
    }
    let (out, mut has_nan): (&mut [f32], _) = (cast_slice_mut(out), false);
    for x in out.iter() {
        has_nan |= x.is_nan();
    }
    if has_nan {
        redo(out, cast_slice(first), cast_slice(last), slow);
    }
}

/// The bound makes the closure a plain `FnOnce`. Any other is called through a shim, which a long body is not inlined
/// into, and so would be compiled for the oldest vectors alone.
#[inline(always)]
pub(crate) fn with_widest_vectors<R>(body: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(body)
}

/// Compiles `$body` once for each vector width, and runs the widest that this CPU has.
macro_rules! vectorized {
    ($body:expr) => {
        $crate::elementwise::kernel::with_widest_vectors(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorized;

/// A [`Loop`] from a function of one or two elements, which may name the [`Params`] after a `;`. With `wide`, the
/// loop is [`vectorized`]: that is kept for the common types, as it triples the code.
macro_rules! each {
    (wide $($rest:tt)*) => {
        (|out, inputs, _params| $crate::elementwise::kernel::vectorized!(each!(@body zip2 out inputs _params $($rest)*)))
            as $crate::elementwise::kernel::Loop
    };
    (@body $zip2:ident $out:ident $inputs:ident $params:ident |$a:ident: $type:ty $(; $named:ident)?| $value:expr) => {{
        $(let $named = $params;)?
        $crate::elementwise::kernel::zip1($out, $inputs, #[inline(always)] |$a: $type| $value)
    }};
    (@body $zip2:ident $out:ident $inputs:ident $params:ident
        |$a:ident, $b:ident: $type:ty $(; $named:ident)?| $value:expr) => {{
        $(let $named = $params;)?
        $crate::elementwise::kernel::$zip2($out, $inputs, #[inline(always)] |$a: $type, $b: $type| $value)
    }};
    ($($rest:tt)*) => {
        (|out, inputs, _params| each!(@body zip2_plainly out inputs _params $($rest)*))
            as $crate::elementwise::kernel::Loop
    };
}
pub(crate) use each;
