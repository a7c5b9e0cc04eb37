//! The tables of attributes and types. An entry is decoded when it is first named, by the rules of its dialect.

use smol_str::{SmolStr, format_smolstr};
use tpusim_hlo::Result;
use tpusim_tensor::{DType, Tensor};

use super::Reader;
use super::cursor::ByteCursor;
use crate::ir::{Attr, Dense, LocationId, Type};
use crate::nesting::with_stack;
use crate::text;

#[derive(Clone, Copy)]
enum Encoding {
    Builtin,
    Vhlo,
    Shardy,
    /// The dialect has no encoding for it.
    Text,
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    encoding: Encoding,
    data: ByteCursor<'a>,
}

pub(super) struct Table<'a, T> {
    entries: Vec<Entry<'a>>,
    /// With their heights.
    decoded: Vec<Option<(T, usize)>>,
}

impl<'a, T: Clone> Table<'a, T> {
    pub fn new(entries: Vec<Entry<'a>>) -> Self {
        Table { decoded: vec![None; entries.len()], entries }
    }
}

/// Those of the attributes, and those of the types. `sizes` lists them in runs of one dialect.
pub(super) fn entries<'a>(
    mut sizes: ByteCursor,
    mut data: ByteCursor<'a>,
    dialects: &[SmolStr],
) -> Result<(Vec<Entry<'a>>, Vec<Entry<'a>>)> {
    let (attributes, types, mut all) = (sizes.count()?, sizes.count()?, Vec::new());
    while !sizes.is_empty() {
        let own = match sizes.entry(dialects)?.as_str() {
            "builtin" => Encoding::Builtin,
            "vhlo" => Encoding::Vhlo,
            "sdy" => Encoding::Shardy,
            _ => Encoding::Unknown,
        };
        all.extend(sizes.list(|it| {
            let (size, is_encoded) = it.flagged()?;
            Ok(Entry {
                encoding: if is_encoded { own } else { Encoding::Text },
                data: data.part(data.plausible(size)?)?,
            })
        })?);
    }
    if all.len() != attributes + types {
        return Err(sizes.damaged("the attributes and types are miscounted"));
    }
    let types = all.split_off(attributes);
    Ok((all, types))
}

impl<'a> Reader<'a> {
    /// The attribute whose number comes next.
    pub(super) fn attribute(&mut self, at: &mut ByteCursor) -> Result<Attr> {
        at.varint().and_then(|index| self.attribute_numbered(at, index))
    }

    pub(super) fn optional_attribute(&mut self, at: &mut ByteCursor) -> Result<Option<Attr>> {
        let (index, is_there) = at.flagged()?;
        is_there.then(|| self.attribute_numbered(at, index)).transpose()
    }

    fn attribute_numbered(&mut self, at: &ByteCursor, index: u64) -> Result<Attr> {
        let decode = |reader: &mut Self, Entry { encoding, mut data }| match encoding {
            Encoding::Builtin => reader.builtin_attribute(&mut data),
            Encoding::Vhlo => reader.vhlo_attribute(&mut data),
            Encoding::Shardy => reader.shardy_attribute(&mut data),
            Encoding::Text => text::attribute(&data.terminated_text()?).map_err(|error| data.error(error)),
            Encoding::Unknown => Ok(Attr::Opaque("an attribute of another dialect".into())),
        };
        self.decoded(|reader| &mut reader.attribute_table, at, index, decode)
    }

    pub(super) fn value_type(&mut self, at: &mut ByteCursor) -> Result<Type> {
        at.varint().and_then(|index| self.type_numbered(at, index))
    }

    pub(super) fn type_numbered(&mut self, at: &ByteCursor, index: u64) -> Result<Type> {
        let decode = |reader: &mut Self, Entry { encoding, mut data }| match encoding {
            Encoding::Builtin => reader.builtin_type(&mut data),
            Encoding::Vhlo => reader.vhlo_type(&mut data),
            Encoding::Text => text::value_type(&data.terminated_text()?).map_err(|error| data.error(error)),
            Encoding::Shardy | Encoding::Unknown => Ok(Type::Unsupported("a type of another dialect".into())),
        };
        self.decoded(|reader| &mut reader.type_table, at, index, decode)
    }

    pub(super) fn location(&mut self, at: &mut ByteCursor) -> Result<LocationId> {
        let decode = |reader: &mut Self, Entry { encoding, mut data }| {
            let location = match encoding {
                Encoding::Builtin => reader.builtin_location(&mut data)?,
                _ => crate::ir::Location::Unknown,
            };
            Ok(reader.locations.0.push(location))
        };
        at.varint().and_then(|index| self.decoded(|reader| &mut reader.location_table, at, index, decode))
    }

    /// An entry that holds itself runs into the limit on nesting.
    fn decoded<T: Clone>(
        &mut self,
        table: impl Fn(&mut Self) -> &mut Table<'a, T>,
        at: &ByteCursor,
        index: u64,
        decode: impl FnOnce(&mut Self, Entry<'a>) -> Result<T>,
    ) -> Result<T> {
        let entry = *at.pick(&table(self).entries, index)?;
        if let Some((known, height)) = table(self).decoded[index as usize].clone() {
            return self.nesting.reuse(height).map(|()| known).map_err(|error| at.error(error));
        }
        let entered = self.nesting.enter().map_err(|error| at.error(error))?;
        let decoded = with_stack(|| decode(self, entry))?;
        let height = self.nesting.leave(entered);
        table(self).decoded[index as usize] = Some((decoded.clone(), height));
        Ok(decoded)
    }
}

/// The encodings that the dialects share.
impl Reader<'_> {
    pub(super) fn string(&self, at: &mut ByteCursor) -> Result<SmolStr> {
        at.entry(&self.strings).cloned()
    }

    pub(super) fn string_attribute(&mut self, at: &mut ByteCursor) -> Result<SmolStr> {
        self.attribute(at)?.as_string().cloned().ok_or_else(|| at.damaged("a name is not a string"))
    }

    pub(super) fn array(&mut self, at: &mut ByteCursor) -> Result<Attr> {
        Ok(Attr::Array(at.list(|at| self.attribute(at))?.into()))
    }

    pub(super) fn dictionary(&mut self, at: &mut ByteCursor) -> Result<Attr> {
        Ok(Attr::Dict(at.list(|at| Ok((self.string_attribute(at)?, self.attribute(at)?)))?.into()))
    }

    /// A type, then the bits of an integer or a float.
    pub(super) fn number(&mut self, at: &mut ByteCursor) -> Result<Attr> {
        let dtype = match self.value_type(at)? {
            Type::Element(dtype) if !dtype.is_complex() => dtype,
            other => return Ok(Attr::Opaque(format_smolstr!("a number of {other}"))),
        };
        let bits = if dtype.bits() <= 8 { at.byte()?.into() } else { at.signed()? };
        let spare = if dtype.is_signed() { 64 - dtype.bits() } else { 0 };
        Ok(match dtype {
            DType::Pred => Attr::Bool(bits != 0),
            _ if dtype.is_integer() => Attr::Int(bits << spare >> spare),
            _ => Attr::Float(Tensor::from_bytes(dtype, &[], &bits.to_le_bytes()[..dtype.size()]).to_f64_vec()[0]),
        })
    }

    /// A type, then the data.
    pub(super) fn dense(&mut self, at: &mut ByteCursor) -> Result<Attr> {
        match self.value_type(at)? {
            Type::Unsupported(name) => Ok(Attr::Opaque(name)),
            Type::Tensor(tensor) if let Some(shape) = tensor.shape().filter(|shape| shape.bounded == 0) => {
                Ok(Attr::Dense(Dense::from_bytes(shape, at.blob()?).map_err(|error| at.damaged(error))?.into()))
            }
            _ => Err(at.damaged("a constant has no fixed shape")),
        }
    }

    /// With `has_encoding`, the bounds come before the sizes and the element's type.
    pub(super) fn ranked_tensor(&mut self, at: &mut ByteCursor, has_encoding: bool) -> Result<Type> {
        let bounds =
            if has_encoding { self.attribute(at)?.field("bounds").and_then(Attr::as_ints) } else { Some(Vec::new()) };
        let Some(bounds) = bounds else { return Ok(Type::encoded()) };
        let sizes = at.list(ByteCursor::signed)?;
        Type::tensor(&self.value_type(at)?, Some(&sizes), &bounds).map_err(|error| at.error(error))
    }

    pub(super) fn unranked_tensor(&mut self, at: &mut ByteCursor) -> Result<Type> {
        Type::tensor(&self.value_type(at)?, None, &[]).map_err(|error| at.error(error))
    }

    pub(super) fn tuple(&mut self, at: &mut ByteCursor) -> Result<Type> {
        Type::tuple(at.list(|at| self.value_type(at))?).map_err(|error| at.error(error))
    }
}
