//! Reads StableHLO's portable bytecode: MLIR's container, in its formats 0 to 6, around the versioned dialect VHLO and
//! Shardy's. An error gives the offset.

mod builtin;
mod cursor;
mod operations;
mod properties;
mod shardy;
mod tables;
mod vhlo;

use cranelift_entity::PrimaryMap;
use smol_str::SmolStr;
use tpusim_hlo::{Result, bail};

use self::cursor::ByteCursor;
use self::properties::OpName;
use self::tables::Table;
use crate::ir::{Attr, LocationId, Locations, Program, Type, ValueId};
use crate::nesting::Nesting;

const MAGIC: &[u8] = b"ML\xefR";
/// The newest StableHLO whose ops, attributes and types are all known.
pub(crate) const NEWEST: &str = "1.20";

/// The format in which each feature of the container came.
mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const NESTED_SECTIONS: u64 = 2;
    pub const USE_ORDERS: u64 = 3;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
    pub const UNKNOWN: u64 = 7;
}

#[derive(Clone, Copy)]
enum Section {
    Strings = 0,
    Dialects = 1,
    Entries = 2,
    EntrySizes = 3,
    Operations = 4,
    Properties = 8,
}

struct Reader<'a> {
    format: u64,
    strings: Vec<SmolStr>,
    op_names: Vec<OpName>,
    properties: Vec<ByteCursor<'a>>,
    attribute_table: Table<'a, Attr>,
    location_table: Table<'a, LocationId>,
    type_table: Table<'a, Type>,
    nesting: Nesting,
    /// The values that an op can name, by number. A region reserves its numbers before it defines them.
    numbered: Vec<Option<ValueId>>,
    /// How many more attributes ops may have. A few bytes can give an op any number of them.
    attributes_left: usize,
    types: PrimaryMap<ValueId, Type>,
    locations: Locations,
}

pub fn is_bytecode(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

impl Program {
    pub fn from_bytecode(bytes: &[u8]) -> Result<Program> {
        let mut file = ByteCursor::new(bytes);
        if file.bytes(MAGIC.len())? != MAGIC {
            bail!("this is not MLIR's bytecode");
        }
        let (format, producer) = (file.varint()?, file.terminated_text()?);
        if format >= since::UNKNOWN {
            bail!(
                "`{producer}` wrote MLIR's format {format}, which is too new; serialize for StableHLO {NEWEST} or older"
            );
        }
        let mut sections = [None; Section::Properties as usize + 1];
        while !file.is_empty() {
            let (start, (id, section)) = (file, file.section()?);
            if sections.get_mut(usize::from(id)).is_none_or(|place| place.replace(section).is_some()) {
                return Err(start.damaged(format_args!("section {id} is unknown, or comes twice")));
            }
        }
        let section = |which: Section| sections[which as usize].ok_or_else(|| file.damaged("a section is missing"));

        let strings = strings(section(Section::Strings)?)?;
        let (dialects, op_names) = dialects(section(Section::Dialects)?, &strings, format)?;
        if dialects.iter().any(|dialect| matches!(dialect.as_str(), "stablehlo" | "mhlo" | "func")) {
            bail!(
                "this MLIR bytecode is not portable, so only the build that wrote it can read it; save the module as \
                 text, or with `stablehlo.serialize_portable_artifact`"
            );
        }
        let (attributes, types) =
            tables::entries(section(Section::EntrySizes)?, section(Section::Entries)?, &dialects)?;
        let properties = match sections[Section::Properties as usize] {
            Some(mut section) if !section.is_empty() => section.list(|it| it.count().and_then(|size| it.part(size)))?,
            _ => Vec::new(),
        };
        let mut reader = Reader {
            format,
            strings,
            op_names,
            properties,
            location_table: Table::new(attributes.clone()),
            attribute_table: Table::new(attributes),
            type_table: Table::new(types),
            nesting: Nesting::default(),
            numbered: Vec::new(),
            attributes_left: bytes.len().saturating_mul(16),
            types: PrimaryMap::new(),
            locations: Locations::default(),
        };
        let top = reader.block(&mut section(Section::Operations)?, &mut (0..0))?;
        Program::new(top.operations, reader.types, reader.locations)
    }
}

/// The sizes come first, last to first. Each string ends in a zero byte.
fn strings(mut section: ByteCursor) -> Result<Vec<SmolStr>> {
    let sizes = section.list(ByteCursor::count)?;
    let string = |&size: &usize| {
        let bytes = section.bytes(size)?;
        Ok(String::from_utf8_lossy(&bytes[..size.saturating_sub(1)]).into())
    };
    sizes.iter().rev().map(string).collect()
}

/// The names of the dialects, and of the ops.
fn dialects(mut section: ByteCursor, strings: &[SmolStr], format: u64) -> Result<(Vec<SmolStr>, Vec<OpName>)> {
    let dialects = section.list(|it| {
        let (name, has_version) = it.flagged_if(format >= since::DIALECT_VERSIONS, false)?;
        if has_version {
            it.section()?;
        }
        it.pick(strings, name).cloned()
    })?;
    if format >= since::OPTIONAL_LOCATIONS {
        section.varint()?;
    }
    let mut op_names = Vec::new();
    while !section.is_empty() {
        let dialect = section.entry(&dialects)?;
        op_names.extend(section.list(|it| {
            let (name, is_registered) = it.flagged_if(format >= since::PROPERTIES, true)?;
            Ok(OpName::new(dialect, it.pick(strings, name)?, is_registered))
        })?);
    }
    Ok((dialects, op_names))
}
