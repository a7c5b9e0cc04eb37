//! Reads the attributes with a small syntax of their own: windows, dimension labels, paddings and slices.

use tpusim_tensor::Dims;
use tpusim_tensor::spec::{ConvDims, Padding, SliceRange, WindowDim};

use crate::Result;
use crate::syntax::Cursor;

/// `{size=3x3 stride=2x2 pad=0_1x0_1 lhs_dilate=1x1 rhs_dilate=1x1 rhs_reversal=0x1}`.
pub(super) fn window(cursor: &mut Cursor) -> Result<Vec<WindowDim>> {
    const FIELDS: &str = "`size`, `stride`, `pad`, `lhs_dilate`, `rhs_dilate`, `rhs_reversal` or `}`";
    let (opening, mut window, mut given) = (cursor.here(), Vec::new(), Vec::new());
    cursor.expect("{")?;
    while !cursor.eat("}") {
        let (start, read) = (cursor.here(), cursor.choice(FIELDS, window_field)?);
        let name = start.up_to(cursor).rest();
        if given.contains(&name) {
            return Err(start.error(format_args!("`{name}` is given twice")));
        }
        given.push(name);
        cursor.expect("=")?;
        let (is_first, mut count) = (window.is_empty(), 0);
        while count == 0 || cursor.eat("x") {
            if is_first {
                window.push(WindowDim::default());
            }
            read(cursor, window.get_mut(count).unwrap_or(&mut WindowDim::default()))?;
            count += 1;
        }
        if count != window.len() {
            return Err(start.error(format_args!("the window has {} dimensions, not {count}", window.len())));
        }
    }
    if !given.is_empty() && !given.contains(&"size") {
        return Err(opening.error("the window needs a `size`"));
    }
    Ok(window)
}

type ReadField = fn(&mut Cursor, &mut WindowDim) -> Result<()>;

fn window_field(name: &str) -> Option<ReadField> {
    Some(match name {
        "size" => |cursor, dim| cursor.integer().map(|size| dim.size = size),
        "stride" => |cursor, dim| cursor.integer().map(|stride| dim.stride = stride),
        "pad" => |cursor, dim| edges(cursor).map(|edges| (dim.pad_low, dim.pad_high) = edges),
        "lhs_dilate" => |cursor, dim| cursor.integer().map(|factor| dim.base_dilation = factor),
        "rhs_dilate" => |cursor, dim| cursor.integer().map(|factor| dim.window_dilation = factor),
        "rhs_reversal" => |cursor, dim| cursor.integer().map(|flag: u8| dim.reversed = flag == 1),
        _ => return None,
    })
}

fn edges(cursor: &mut Cursor) -> Result<(i64, i64)> {
    let low = cursor.integer()?;
    cursor.expect("_")?;
    Ok((low, cursor.integer()?))
}

/// `0_1x-1_2_3`: for each dimension the two edges, and perhaps the interior.
pub(super) fn padding(cursor: &mut Cursor) -> Result<Vec<Padding>> {
    cursor.joined("x", |cursor| {
        let (low, high) = edges(cursor)?;
        Ok(Padding { low, high, interior: if cursor.eat("_") { cursor.integer()? } else { 0 } })
    })
}

/// `{[0:4], [1:9:2]}`.
pub(super) fn slice_ranges(cursor: &mut Cursor) -> Result<Vec<SliceRange>> {
    cursor.list("{}", |cursor| {
        let place = cursor.here();
        cursor.expect("[")?;
        let range = match cursor.joined(":", Cursor::integer)?[..] {
            [start, limit] => SliceRange { start, limit, stride: 1 },
            [start, limit, stride] => SliceRange { start, limit, stride },
            _ => return Err(place.error("a range is [start:limit] or [start:limit:stride]")),
        };
        cursor.expect("]").map(|()| range)
    })
}

/// `b01f_01io->b01f`.
pub(super) fn dim_labels(cursor: &mut Cursor) -> Result<ConvDims> {
    let (input_batch, input_feature, input_spatial) = labels(cursor, 'b', 'f')?;
    cursor.expect("_")?;
    let (kernel_input_feature, kernel_output_feature, kernel_spatial) = labels(cursor, 'i', 'o')?;
    cursor.expect("->")?;
    let (output_batch, output_feature, output_spatial) = labels(cursor, 'b', 'f')?;
    Ok(ConvDims {
        input_batch,
        input_feature,
        input_spatial,
        kernel_input_feature,
        kernel_output_feature,
        kernel_spatial,
        output_batch,
        output_feature,
        output_spatial,
    })
}

/// Where the two letters stand, and where each digit does.
fn labels(cursor: &mut Cursor, first: char, second: char) -> Result<(usize, usize, Dims)> {
    let (start, labels) = (cursor.here(), cursor.run(|byte| byte.is_ascii_alphanumeric()));
    let digit = |number: usize| labels.find(char::from_digit(number as u32, 10)?);
    let spatial = (0..labels.len().saturating_sub(2)).map(digit).collect();
    match (labels.find(first), labels.find(second), spatial) {
        (Some(first), Some(second), Some(spatial)) => Ok((first, second, spatial)),
        _ => Err(start.error(format_args!("the labels must be `{first}`, `{second}` and digits from 0, once each"))),
    }
}
