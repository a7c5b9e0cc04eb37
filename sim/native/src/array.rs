//! An array while it is compiled: where each of its elements is to be found.

use cranelift_codegen::ir::{Type, Value, types};
use tpusim_tensor::{DType, Tensor, View};

use crate::MOST_ELEMENTS;

/// The lanes of a vector.
pub(crate) const WIDTH: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lane {
    /// Its bits.
    Constant(u64),
    Scalar(Value),
    Within(Value, u8),
}

#[derive(Clone)]
pub struct Array {
    pub(crate) dtype: DType,
    pub(crate) lanes: Vec<Lane>,
}

/// A `pred` is 0 or 1 by itself, and a mask in a vector.
pub(crate) fn scalar_type(dtype: DType) -> Option<Type> {
    Some(match dtype {
        DType::Pred => types::I8,
        DType::S32 | DType::U32 => types::I32,
        DType::S64 | DType::U64 => types::I64,
        DType::F32 => types::F32,
        DType::F64 => types::F64,
        _ => return None,
    })
}

pub(crate) fn vector_type(dtype: DType) -> Option<Type> {
    match dtype {
        DType::Pred | DType::S32 | DType::U32 => Some(types::I32X4),
        DType::F32 => Some(types::F32X4),
        _ => None,
    }
}

impl Array {
    /// Whether so many elements of the type can be one.
    pub fn can_hold(dtype: DType, len: usize) -> bool {
        scalar_type(dtype).is_some() && (1..=MOST_ELEMENTS).contains(&len)
    }

    pub fn constant(tensor: &Tensor) -> Option<Array> {
        let dtype = Some(tensor.dtype()).filter(|&dtype| Array::can_hold(dtype, tensor.len()))?;
        let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Some(Array { dtype, lanes: tensor.bytes().chunks(dtype.size()).map(|it| Lane::Constant(bits(it))).collect() })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn count(&self) -> usize {
        self.lanes.len()
    }

    /// The elements at these places.
    pub fn pick(&self, places: impl IntoIterator<Item = usize>) -> Array {
        Array { dtype: self.dtype, lanes: places.into_iter().map(|place| self.lanes[place]).collect() }
    }

    pub fn viewed(&self, view: &View) -> Array {
        self.pick(view.offsets())
    }

    /// The elements of all parts, one part after the other, if they have one type.
    pub fn chain(parts: &[Array]) -> Option<Array> {
        let dtype = parts.first().map(Array::dtype).filter(|&dtype| parts.iter().all(|part| part.dtype == dtype))?;
        Some(Array { dtype, lanes: parts.iter().flat_map(|part| part.lanes.iter().copied()).collect() })
    }

    /// One number, `len` times.
    pub(crate) fn filled(dtype: DType, len: usize, number: i64) -> Option<Array> {
        Some(Array::constant(&Tensor::from_i64s(dtype, &[], &[number]))?.pick(std::iter::repeat_n(0, len)))
    }

    /// Fewer elements are as fast one by one, and need no packing.
    pub(crate) fn suits_vectors(dtype: DType, len: usize) -> bool {
        vector_type(dtype).is_some() && len >= 3
    }

    /// From one value for each element, or one for each [`WIDTH`] of them.
    pub(crate) fn of_values(dtype: DType, len: usize, values: &[Value]) -> Array {
        let lane = |i: usize| match values.len() == len {
            true => Lane::Scalar(values[i]),
            false => Lane::Within(values[i / WIDTH], (i % WIDTH) as u8),
        };
        Array { dtype, lanes: (0..len).map(lane).collect() }
    }
}
