//! NumPy's format for one array.

mod header;

use std::io::{self, Read, Write};

use tpusim_tensor::{DType, Tensor, movement};

use self::header::{Header, NumpyType};
use super::elements::{checked_dims, normalized};
use super::input::io_error;
use crate::error::bail;
use crate::{Error, Result};

/// Reads an array from a source that has at most `size` bytes. Numbers go straight into the tensor.
pub(super) fn read_array(source: impl Read, size: u64) -> Result<Tensor> {
    let mut source = source.take(size);
    let Header { element, is_big_endian, is_fortran_order, sizes } = Header::read(&mut source)?;
    // An element has `width` bytes, and their order applies to each `word` of them.
    let (dtype, width, word) = match element {
        NumpyType::Number(dtype) => (dtype, dtype.size(), dtype.real().size()),
        NumpyType::Bytes(width) => (DType::String, width, 1),
        NumpyType::Text(width) => (DType::String, 4 * width, 4),
    };
    let mut dims = checked_dims(dtype, sizes)?;
    let (count, left) = (dims.iter().product::<usize>(), source.limit());
    let needed = count.saturating_mul(width);
    if needed as u64 > left {
        bail!("an array of {dtype}{dims:?} takes {needed} bytes, and {left} are there; it may be truncated");
    }
    if is_fortran_order {
        dims.reverse();
    }
    let mut stored = match element {
        NumpyType::Number(_) => Tensor::blank(dtype, &dims),
        _ => Tensor::blank(DType::U8, &checked_dims(DType::U8, [needed as i64])?),
    };
    source.read_exact(stored.bytes_mut()).map_err(io_error)?;
    if is_big_endian {
        stored.bytes_mut().chunks_mut(word).for_each(<[u8]>::reverse);
    }
    let cells = (0..count).map(|at| &stored.bytes()[at * width..][..width]);
    let tensor = match element {
        NumpyType::Number(_) => normalized(stored),
        NumpyType::Bytes(_) => Tensor::from_strings(&dims, cells.map(|cell| unpadded(cell.to_vec())).collect()),
        NumpyType::Text(_) => Tensor::from_strings(&dims, cells.map(utf8).collect::<Result<_>>()?),
    };
    Ok(if is_fortran_order { with_axes_reversed(&tensor) } else { tensor })
}

fn unpadded(mut string: Vec<u8>) -> Vec<u8> {
    string.truncate(string.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    string
}

fn utf8(cell: &[u8]) -> Result<Vec<u8>> {
    let text: Option<String> =
        cell.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code))).collect();
    text.map(|text| unpadded(text.into())).ok_or_else(|| Error::invalid("a string is not valid Unicode"))
}

fn with_axes_reversed(tensor: &Tensor) -> Tensor {
    let axes: Vec<_> = (0..tensor.rank()).rev().collect();
    if tensor.dtype() != DType::String {
        return movement::transpose(tensor, &axes);
    }
    let positions: Vec<_> = (0..tensor.len() as u64).collect();
    let moved = movement::transpose(&Tensor::from_slice(tensor.dims(), &positions), &axes);
    Tensor::from_strings(
        moved.dims(),
        moved.as_slice::<u64>().iter().map(|&at| tensor.strings()[at as usize].clone()).collect(),
    )
}

/// Types that NumPy lacks are widened: floats to float32, integers to a byte.
pub(super) fn write_array(sink: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    if tensor.dtype() == DType::String {
        let width = string_width(tensor);
        header::write(sink, &format!("|S{width}"), tensor.dims())?;
        return tensor.strings().iter().try_for_each(|string| {
            sink.write_all(string)?;
            sink.write_all(&vec![0; width - string.len()])
        });
    }
    match header::descr(tensor.dtype()) {
        Some(descr) => header::write(sink, &descr, tensor.dims()).and_then(|()| sink.write_all(tensor.bytes())),
        None if tensor.dtype().is_signed() => write_array(sink, &tensor.convert(DType::S8)),
        None if tensor.dtype().is_unsigned() => write_array(sink, &tensor.convert(DType::U8)),
        None => write_array(sink, &tensor.convert(DType::F32)),
    }
}

pub(super) fn string_width(tensor: &Tensor) -> usize {
    tensor.strings().iter().map(Vec::len).fold(1, usize::max)
}
