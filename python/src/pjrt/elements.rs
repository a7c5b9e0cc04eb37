//! Element types, and arrays as they lie in the host's memory.

use std::ffi::c_int;

use tpusim::Array;

use super::abi::Items;
use super::errors::{ErrorCode, Failure, Outcome};

/// By PJRT's number: HLO's name, and the bytes that an element takes on the host.
#[rustfmt::skip]
const TYPES: [(&str, usize); 30] = [
    ("", 0), ("pred", 1), ("s8", 1), ("s16", 2), ("s32", 4), ("s64", 8), ("u8", 1), ("u16", 2), ("u32", 4), ("u64", 8),
    ("f16", 2), ("f32", 4), ("f64", 8), ("bf16", 2), ("c64", 8), ("c128", 16), ("f8e5m2", 1), ("f8e4m3fn", 1),
    ("f8e4m3b11fnuz", 1), ("f8e5m2fnuz", 1), ("f8e4m3fnuz", 1), ("s4", 1), ("u4", 1), ("token", 0), ("s2", 1), ("u2", 1),
    ("f8e4m3", 1), ("f8e3m4", 1), ("f8e8m0fnu", 1), ("f4e2m1fn", 1),
];

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Element(c_int);

impl Element {
    pub const TOKEN: Element = Element(23);

    pub fn named(name: &str) -> Outcome<Element> {
        let number = TYPES.iter().position(|&(own, _)| own == name).map(|number| Element(number as c_int));
        number
            .ok_or_else(|| Failure::new(ErrorCode::Unimplemented, format!("tpusim's plug-in has no buffers of {name}")))
    }

    /// HLO's name, and the size.
    pub fn describe(self) -> Outcome<(&'static str, usize)> {
        let known = TYPES.get(self.0 as usize).copied().filter(|&(name, _)| !name.is_empty());
        known.ok_or_else(|| Failure::new(ErrorCode::Unimplemented, format!("tpusim has no element type {}", self.0)))
    }
}

/// The dense row-major bytes of an array whose `strides` are in bytes, and may be zero or negative.
pub fn gathered(first: &Items<u8>, dims: &[usize], strides: &[i64], size: usize) -> Vec<u8> {
    fn gather(from: &Items<u8>, dims: &[usize], strides: &[i64], run: usize, into: &mut Vec<u8>) {
        let Some((&length, inner)) = dims.split_first() else { return into.extend_from_slice(from.get(run)) };
        (0..length as i64)
            .for_each(|at| gather(&from.offset((at * strides[0]) as isize), inner, &strides[1..], run, into));
    }
    let (outer, run) = dense_tail(dims, strides, size);
    let mut bytes = Vec::with_capacity(dims.iter().product::<usize>() * size);
    gather(first, &dims[..outer], strides, run, &mut bytes);
    bytes
}

/// How many axes come before those that lie densely, and the bytes that the latter take.
pub fn dense_tail(dims: &[usize], strides: &[i64], size: usize) -> (usize, usize) {
    let (mut outer, mut run) = (dims.len(), size);
    while outer > 0 && (dims[outer - 1] <= 1 || strides.get(outer - 1).is_none_or(|&stride| stride == run as i64)) {
        outer -= 1;
        run *= dims[outer];
    }
    (outer, run)
}

/// An array's bytes with its axes in another order, minor to major.
pub fn reordered(array: &Array, order: &[i64], size: usize) -> Vec<u8> {
    let axes = order.iter().rev().map(|&axis| axis as usize);
    let stride = |axis: usize| (array.shape()[axis + 1..].iter().product::<usize>() * size) as i64;
    let (dims, strides): (Vec<usize>, Vec<i64>) = axes.map(|axis| (array.shape()[axis], stride(axis))).unzip();
    gathered(&Items::of(array.bytes()), &dims, &strides, size)
}
