//! The codes of MLIR's own attributes, locations and types.

use tpusim_hlo::Result;
use tpusim_tensor::DType;

use super::Reader;
use super::cursor::ByteCursor;
use crate::ir::{Attr, Location, Type};

impl Reader<'_> {
    pub(super) fn builtin_attribute(&mut self, at: &mut ByteCursor) -> Result<Attr> {
        Ok(match at.varint()? {
            0 => self.array(at)?,
            1 => self.dictionary(at)?,
            2 | 3 => Attr::String(self.string(at)?),
            4 => Attr::String(self.string_attribute(at)?),
            6 => Attr::Type(self.value_type(at)?),
            7 => Attr::Bool(true),
            8 | 9 => self.number(at)?,
            18 => self.dense(at)?,
            code => Attr::Opaque(format!("MLIR's attribute of code {code}").into()),
        })
    }

    pub(super) fn builtin_location(&mut self, at: &mut ByteCursor) -> Result<Location> {
        let line = |at: &mut ByteCursor| at.varint().map(|line| line.try_into().unwrap_or(0));
        Ok(match at.varint()? {
            // A call site, whose caller is not needed.
            10 => Location::Same(self.location(at)?),
            11 => Location::File { name: self.string_attribute(at)?, line: line(at)? },
            // Several that are fused.
            12 | 13 if at.count()? > 0 => Location::Same(self.location(at)?),
            14 => Location::Named { name: self.string_attribute(at)?, within: Some(self.location(at)?) },
            // A range.
            22 => {
                Location::File { name: self.string_attribute(at)?, line: if at.count()? > 0 { line(at)? } else { 0 } }
            }
            _ => Location::Unknown,
        })
    }

    pub(super) fn builtin_type(&mut self, at: &mut ByteCursor) -> Result<Type> {
        const UNSIGNED: u64 = 2;
        Ok(match at.varint()? {
            0 => {
                let both = at.varint()?;
                let name = format!("{}{}", if both & 3 == UNSIGNED { "ui" } else { "i" }, both >> 2);
                Type::element(&name).unwrap_or_else(|| Type::named(&name))
            }
            1 => Type::Element(DType::S64),
            3 => Type::Element(DType::Bf16),
            4 => Type::Element(DType::F16),
            5 => Type::Element(DType::F32),
            6 => Type::Element(DType::F64),
            9 => Type::complex(&self.value_type(at)?),
            code @ (13 | 14) => self.ranked_tensor(at, code == 14)?,
            15 => self.tuple(at)?,
            18 => self.unranked_tensor(at)?,
            code => Type::Unsupported(format!("MLIR's type of code {code}").into()),
        })
    }
}
