//! Reads the values of a constant. Memory grows with the text, never with the shape that it claims.

use tpusim_tensor::{Complex64, DType, Tensor};

use crate::ir::nan;
use crate::syntax::Cursor;
use crate::{ArrayShape, Result};

pub(super) fn literal(cursor: &mut Cursor, shape: &ArrayShape) -> Result<Tensor> {
    let (dtype, dims) = (shape.dtype, shape.dims.as_slice());
    if dtype.is_float() {
        let (start, mut values, mut payloads) = (cursor.here(), Vec::new(), Vec::new());
        elements(cursor, dims, &mut |cursor| {
            let (value, payload) = float(cursor, dtype)?;
            payloads.extend(payload.map(|payload| (values.len(), payload)));
            values.push(value);
            Ok(())
        })?;
        let mut tensor = Tensor::from_f64s(dtype, dims, &values);
        if dtype != dtype.wide()
            && let Some((value, _)) =
                values.iter().zip(tensor.to_f64_vec()).find(|(value, held)| value.is_finite() && !held.is_finite())
        {
            return Err(start.error(format_args!("{value} does not fit in {dtype}")));
        }
        payloads.into_iter().for_each(|(index, payload)| nan::set_payload(&mut tensor, index, payload));
        Ok(tensor)
    } else if dtype.is_complex() {
        let mut values = Vec::new();
        elements(cursor, dims, &mut |cursor| complex(cursor, dtype).map(|value| values.push(value)))?;
        Ok(Tensor::from_slice(dims, &values).convert(dtype))
    } else {
        let mut values = Vec::new();
        elements(cursor, dims, &mut |cursor| integer(cursor, dtype).map(|value| values.push(value)))?;
        Ok(Tensor::from_i64s(dtype, dims, &values))
    }
}

/// Walks one level of braces for each of `dims`. As in XLA, the commas may be left out.
fn elements(cursor: &mut Cursor, dims: &[usize], element: &mut dyn FnMut(&mut Cursor) -> Result<()>) -> Result<()> {
    let Some((&size, inner)) = dims.split_first() else { return element(cursor) };
    let (start, mut count) = (cursor.here(), 0);
    cursor.expect("{")?;
    while !cursor.eat("}") {
        elements(cursor, inner, element)?;
        cursor.eat(",");
        count += 1;
    }
    if count != size {
        return Err(start.error(format_args!("the shape calls for {size} entries in these braces, not {count}")));
    }
    Ok(())
}

/// The value, and the payload if it is a NaN that has one.
pub(super) fn float(cursor: &mut Cursor, dtype: DType) -> Result<(f64, Option<u64>)> {
    let start = cursor.here();
    let text = cursor.run(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+'));
    // By way of f64, a few f32 values would be rounded twice.
    let value = if dtype == DType::F32 { text.parse::<f32>().map(f64::from) } else { text.parse() };
    let value = value.map_err(|_| start.expected("a number"))?;
    if value.is_infinite() && text.ends_with(|last: char| last.is_ascii_digit()) {
        return Err(start.error(format_args!("this number does not fit in {dtype}")));
    }
    if !(value.is_nan() && cursor.eat("(0x")) {
        return Ok((value, None));
    }
    let payload = cursor.choice("a payload in hexadecimal", |digits| u64::from_str_radix(digits, 16).ok())?;
    cursor.expect(")").map(|()| (value, Some(payload)))
}

fn complex(cursor: &mut Cursor, dtype: DType) -> Result<Complex64> {
    let start = cursor.here();
    match cursor.list("()", |cursor| float(cursor, dtype.real()))?[..] {
        [(real, _), (imaginary, _)] => Ok(Complex64::new(real, imaginary)),
        _ => Err(start.error("a complex number has two parts")),
    }
}

/// A `u64` comes back as its bits.
fn integer(cursor: &mut Cursor, dtype: DType) -> Result<i64> {
    let start = cursor.here();
    let range = match dtype {
        DType::Pred if matches!(cursor.peek(), Some(b't' | b'f')) => return cursor.boolean().map(i64::from),
        DType::Pred => return cursor.integer().map(|value: i64| i64::from(value != 0)),
        _ if dtype.is_signed() => -1 << (dtype.bits() - 1)..1 << (dtype.bits() - 1),
        _ => 0..1 << dtype.bits(),
    };
    let value: i128 = cursor.integer()?;
    if !range.contains(&value) {
        return Err(start.error(format_args!("{value} does not fit in {dtype}")));
    }
    Ok(value as i64)
}
