//! The small pieces of HLO's text, which the reader, the printer and attributes that are kept as text all need.

mod cursor;
mod mesh;

use std::fmt::{Display, from_fn};

pub(crate) use cursor::Cursor;
pub use cursor::error_in_text;
pub(crate) use mesh::{Mesh, grid, mesh};

use crate::Result;

pub(crate) fn is_name_start(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_'
}

pub(crate) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-')
}

/// `{name=value name=value}`, with or without commas.
pub(crate) fn fields(cursor: &mut Cursor, mut field: impl FnMut(&str, &mut Cursor) -> Result<()>) -> Result<()> {
    cursor.expect("{")?;
    while !cursor.eat("}") {
        let name = cursor.word("a name or `}`")?;
        cursor.expect("=")?;
        field(name, cursor)?;
        cursor.eat(",");
    }
    Ok(())
}

pub(crate) fn parenthesized<T: std::str::FromStr>(cursor: &mut Cursor) -> Result<T> {
    cursor.expect("(")?;
    let value = cursor.integer()?;
    cursor.expect(")").map(|()| value)
}

/// In quotes, with C's escapes.
pub fn quoted(text: &str) -> impl Display {
    from_fn(move |f| {
        f.write_str("\"")?;
        for character in text.chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}")?,
                _ if character.is_ascii_control() => write!(f, "\\{:03o}", u32::from(character))?,
                _ => write!(f, "{character}")?,
            }
        }
        f.write_str("\"")
    })
}
