//! The codes of VHLO's attributes and types. Each becomes what the same thing is in text.

use tpusim_hlo::Result;
use tpusim_tensor::DType;

use super::cursor::ByteCursor;
use super::{NEWEST, Reader};
use crate::ir::{Attr, Type};

impl Reader<'_> {
    pub(super) fn vhlo_attribute(&mut self, at: &mut ByteCursor) -> Result<Attr> {
        let member = |at: &mut ByteCursor, names: &[&str]| at.entry(names).map(|&name| Attr::String(name.into()));
        let integers = |at: &mut ByteCursor| at.list(ByteCursor::signed).map(Attr::integers);
        let float = |at: &mut ByteCursor| at.signed().map(|bits| Attr::Float(f64::from_bits(bits as u64)));
        Ok(match at.varint()? {
            1 => self.array(at)?,
            2 => Attr::Bool(at.varint()? != 0),
            3 => member(at, &["EQ", "NE", "GE", "GT", "LE", "LT"])?,
            4 => member(at, &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"])?,
            5 => Attr::Int(at.varint()? as i64),
            6 => self.dictionary(at)?,
            7 => member(at, &["FFT", "IFFT", "RFFT", "IRFFT"])?,
            8 | 9 => self.number(at)?,
            10 => Attr::dict([
                ("output_tuple_indices", integers(at)?),
                ("operand_index", Attr::Int(at.signed()?)),
                ("operand_tuple_indices", integers(at)?),
            ]),
            11 => member(at, &["DEFAULT", "HIGH", "HIGHEST"])?,
            12 => member(at, &["DEFAULT", "THREE_FRY", "PHILOX"])?,
            13 => member(at, &["INVALID", "UNIFORM", "NORMAL"])?,
            14 => Attr::String(self.string(at)?),
            15 => self.dense(at)?,
            16 => member(at, &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])?,
            17 => Attr::Type(self.value_type(at)?),
            18 => Attr::dict([("bounds", integers(at)?)]),
            19 => member(at, &["DEFAULT", "HIGHEST", "TOLERANCE"])?,
            20 => Attr::dict([
                ("atol", float(at)?),
                ("rtol", float(at)?),
                ("ulps", Attr::Int(at.signed()?)),
                ("mode", self.attribute(at)?),
            ]),
            21 => Attr::integers([at.signed()?, at.signed()?]),
            22 => {
                let name = self.string_attribute(at)?;
                let part = (at.varint()? != 0).then(|| self.attribute(at)).transpose()?;
                super::shardy::axis(at, name, part)?
            }
            23 => Attr::dict([("mesh", self.attribute(at)?), ("axes", self.attribute(at)?)]),
            24 => Attr::dict([("name", self.attribute(at)?), ("size", Attr::Int(at.signed()?))]),
            25 => Attr::dict([
                ("axes", self.attribute(at)?),
                ("device_ids", self.optional_attribute(at)?.unwrap_or_else(|| Attr::integers([]))),
            ]),
            code => Attr::Opaque(format!("VHLO's attribute of code {code}, which is newer than {NEWEST}").into()),
        })
    }

    pub(super) fn vhlo_type(&mut self, at: &mut ByteCursor) -> Result<Type> {
        Ok(match at.varint()? {
            code if let Some(dtype) = element(code) => Type::Element(dtype),
            1 => Type::complex(&self.value_type(at)?),
            8 => {
                let inputs = at.list(|at| self.value_type(at))?.into();
                Type::Function { inputs, results: at.list(|at| self.value_type(at))?.into() }
            }
            code @ (20 | 21) => self.ranked_tensor(at, code == 21)?,
            22 => Type::Token,
            23 => self.tuple(at)?,
            24 | 30 => Type::quantized(),
            25 => self.unranked_tensor(at)?,
            26 => Type::named("!shape.witness"),
            33 => Type::named("none"),
            34 => Type::named("tf32"),
            38 => Type::named("f6E2M3FN"),
            39 => Type::named("f6E3M2FN"),
            41 => Type::named("memref"),
            42 => Type::Future,
            code => Type::Unsupported(format!("VHLO's type of code {code}, which is newer than {NEWEST},").into()),
        })
    }
}

fn element(code: u64) -> Option<DType> {
    Some(match code {
        0 => DType::Pred,
        2 => DType::Bf16,
        3 => DType::F16,
        4 => DType::F32,
        5 => DType::F64,
        6 => DType::F8E4M3Fn,
        7 => DType::F8E5M2,
        // The first is `index`.
        9 | 14 => DType::S64,
        10 => DType::S4,
        11 => DType::S8,
        12 => DType::S16,
        13 => DType::S32,
        15 => DType::U4,
        16 => DType::U8,
        17 => DType::U16,
        18 => DType::U32,
        19 => DType::U64,
        27 => DType::F8E4M3Fnuz,
        28 => DType::F8E5M2Fnuz,
        29 => DType::F8E4M3B11Fnuz,
        31 => DType::S2,
        32 => DType::U2,
        35 => DType::F8E4M3,
        36 => DType::F8E3M4,
        37 => DType::F4E2M1Fn,
        40 => DType::F8E8M0Fnu,
        _ => return None,
    })
}
