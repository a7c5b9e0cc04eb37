//! Reads shapes and their layouts.

use tpusim_tensor::{DType, Dims};

use crate::annotations::{Place, is_inert};
use crate::suggest::did_you_mean;
use crate::syntax::Cursor;
use crate::syntax::parenthesized;
use crate::{ArrayShape, Layout, Result, Shape};

pub(super) const MAX_TUPLE_DEPTH: usize = 64;
const MAX_RANK: usize = 64;
const MAX_TILE_ELEMENTS: usize = 1 << 20;

pub(super) fn shape(cursor: &mut Cursor) -> Result<Shape> {
    nested_shape(cursor, 0)
}

pub(super) fn optional_shape(cursor: &mut Cursor) -> Result<Option<Shape>> {
    if cursor.here().rest().starts_with("b(") {
        return Err(cursor.error("a pinned buffer is not supported: use a plain array, without `pin` and `unpin`"));
    }
    is_at_shape(*cursor).then(|| shape(cursor)).transpose()
}

/// Whether a shape comes next, rather than a name.
fn is_at_shape(mut cursor: Cursor) -> bool {
    let is_tuple = cursor.peek() == Some(b'(');
    cursor.run(|byte| byte.is_ascii_alphanumeric());
    is_tuple || cursor.peek() == Some(b'[')
}

fn nested_shape(cursor: &mut Cursor, depth: usize) -> Result<Shape> {
    let start = cursor.here();
    if cursor.peek() == Some(b'(') {
        if depth == MAX_TUPLE_DEPTH {
            return Err(start.error(format_args!("tuples may be nested at most {MAX_TUPLE_DEPTH} deep")));
        }
        return cursor.list("()", |cursor| nested_shape(cursor, depth + 1)).map(Shape::Tuple);
    }
    if !is_at_shape(start) {
        return Err(start.expected("a shape such as `f32[2,3]`"));
    }
    let name = cursor.word("an element type")?;
    if name == "token" {
        return cursor.expect("[]").map(|()| Shape::Token);
    }
    let Some(dtype) = DType::from_name(name).filter(|&dtype| dtype != DType::String) else {
        let numbers = DType::ALL.iter().filter(|&&dtype| dtype != DType::String).map(|dtype| dtype.name());
        return Err(start.error(format_args!("`{name}` is not an element type{}", did_you_mean(name, numbers))));
    };
    let mut array = ArrayShape::new(dtype, &[]);
    cursor.each("[]", |cursor| dimension(cursor, &mut array))?;
    if is_at_layout(*cursor) {
        array.layout = Some(Box::new(layout(cursor, array.rank())?));
    }
    let shape = Shape::Array(array);
    shape.check_size().map_err(|error| start.error(error))?;
    Ok(shape)
}

fn dimension(cursor: &mut Cursor, array: &mut ArrayShape) -> Result<()> {
    if cursor.peek() == Some(b'?') {
        return Err(cursor.error("a TPU program has no dimension of unknown size; lower it for concrete shapes"));
    }
    if array.rank() == MAX_RANK {
        return Err(cursor.error(format_args!("an array may have at most {MAX_RANK} dimensions")));
    }
    array.bounded |= u64::from(cursor.eat("<=")) << array.rank();
    array.dims.push(cursor.integer()?);
    Ok(())
}

/// A brace after a shape may also open the body of a computation.
fn is_at_layout(mut cursor: Cursor) -> bool {
    cursor.rest().starts_with("{}") || cursor.eat("{") && matches!(cursor.peek(), Some(b'0'..=b'9' | b':'))
}

fn layout(cursor: &mut Cursor, rank: usize) -> Result<Layout> {
    let start = cursor.here();
    let mut layout = Layout::default();
    cursor.expect("{")?;
    if cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
        layout.minor_to_major = cursor.joined(",", Cursor::integer)?.into();
    }
    // `{:S(5)}` leaves the order to the compiler.
    if layout.minor_to_major.is_empty() && cursor.peek() == Some(b':') {
        layout.minor_to_major = (0..rank).rev().collect();
    }
    if layout.minor_to_major.len() != rank || !(0..rank).all(|axis| layout.minor_to_major.contains(&axis)) {
        return Err(start.error(format_args!("the layout must name each of the {rank} dimensions once")));
    }
    if cursor.eat(":") {
        while cursor.peek() != Some(b'}') {
            layout_property(cursor, &mut layout)?;
        }
    }
    cursor.expect("}")?;
    Ok(layout)
}

fn layout_property(cursor: &mut Cursor, layout: &mut Layout) -> Result<()> {
    let start = cursor.here();
    match cursor.run(|byte| byte.is_ascii_uppercase() || byte == b'#' || byte == b'*') {
        "" => return Err(start.expected("`}`, or a property of the layout such as `T(8,128)`")),
        "T" => {
            while cursor.peek() == Some(b'(') {
                layout.tiles.push(cursor.integers("()")?);
            }
            let sizes: Dims = layout.tiles.iter().flatten().copied().collect();
            let elements = sizes.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
            if !(1..=MAX_TILE_ELEMENTS).contains(&elements) || sizes.len() > MAX_RANK {
                return Err(start.error(format_args!("tiles must have from 1 to {MAX_TILE_ELEMENTS} elements")));
            }
        }
        "E" => layout.element_bits = parenthesized::<u8>(cursor)?.into(),
        "S" => layout.memory_space = parenthesized(cursor)?,
        "L" => layout.tail_alignment = parenthesized::<u32>(cursor)? as usize,
        "M" => layout.prefix_bytes = parenthesized::<u32>(cursor)? as usize,
        "D" => {
            cursor.each("()", |cursor| cursor.choice("`D`, since arrays are dense", |it| (it == "D").then_some(())))?
        }
        name if is_inert(Place::Layout, name) => {
            while cursor.eat("(") {
                cursor.skip_through(")")?;
            }
        }
        name => return Err(start.error(format_args!("a layout with `{name}` is not supported: give the plain array"))),
    }
    Ok(())
}
