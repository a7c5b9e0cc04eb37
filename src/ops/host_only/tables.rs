//! Lookup tables, static and mutable.

use indexmap::IndexMap;
use tpusim_tensor::{DType, Dims, Setting, Tensor};

use super::cells::{cell, cells, checked_len, from_cells};
use super::common::{any_size, outputs, shapes, string_vector};
use super::strings::parse_numbers;
use crate::Result;
use crate::error::bail;
use crate::graph::PartialShape;
use crate::ops::{Context, HostCall, OpDef, Resource, Val, Value, Values};

pub(in crate::ops) const OPS: &[OpDef] = &[
    OpDef::host("AnonymousHashTable", create).stateful(),
    OpDef::host("AnonymousMutableDenseHashTable", create).steered_by(&[0, 1]).stateful(),
    OpDef::host("AnonymousMutableHashTable", create).stateful(),
    OpDef::host("AnonymousMutableHashTableOfTensors", create).stateful(),
    OpDef::host("HashTable", create).stateful(),
    OpDef::host("HashTableV2", create).stateful(),
    OpDef::host("InitializeTable", import).stateful(),
    OpDef::host("InitializeTableFromTextFile", import_text).stateful(),
    OpDef::host("InitializeTableFromTextFileV2", import_text).stateful(),
    OpDef::host("InitializeTableV2", import).stateful(),
    OpDef::host("LookupTableExportV2", export).shapes(export_shape).stateful(),
    OpDef::host("LookupTableFind", find).shapes(find_shape).stateful(),
    OpDef::host("LookupTableFindV2", find).shapes(find_shape).stateful(),
    OpDef::host("LookupTableImportV2", import).stateful(),
    OpDef::host("LookupTableInsertV2", insert).stateful(),
    OpDef::host("LookupTableRemoveV2", remove).stateful(),
    OpDef::host("LookupTableSize", size).shapes(|cx| shapes(cx, &[(DType::S64, &[])])).stateful(),
    OpDef::host("LookupTableSizeV2", size).shapes(|cx| shapes(cx, &[(DType::S64, &[])])).stateful(),
    OpDef::host("MutableDenseHashTableV2", create).steered_by(&[0, 1]).stateful(),
    OpDef::host("MutableHashTableOfTensorsV2", create).stateful(),
    OpDef::host("MutableHashTableV2", create).stateful(),
];

type Cell = Box<[u8]>;

#[derive(Debug)]
pub(crate) struct LookupTable {
    key_type: DType,
    value_type: DType,
    value_dims: Dims,
    is_mutable: bool,
    is_initialized: bool,
    /// The keys that mark the free places of a dense table, which its checkpoint holds too.
    reserved: Vec<Cell>,
    /// In the order of insertion, so that exporting is repeatable.
    entries: IndexMap<Cell, Vec<Cell>>,
}

impl LookupTable {
    fn width(&self) -> usize {
        self.value_dims.iter().product()
    }

    /// The keys and their values, in an order that depends on the keys alone.
    pub fn sorted_contents(&self) -> Result<[Tensor; 2]> {
        self.contents(std::collections::BTreeMap::from_iter(&self.entries).iter().map(|(&key, &value)| (key, value)))
    }

    fn contents<'a>(&self, entries: impl Iterator<Item = (&'a Cell, &'a Vec<Cell>)> + Clone) -> Result<[Tensor; 2]> {
        let (count, values) = ([self.entries.len()], entries.clone().flat_map(|(_, value)| value));
        Ok([
            from_cells(self.key_type, &count, entries.map(|(key, _)| &key[..]))?,
            from_cells(self.value_type, &[&count, &self.value_dims[..]].concat(), values.map(|value| &value[..]))?,
        ])
    }

    fn check_types(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let given = (keys.dtype(), values.dtype());
        if given != (self.key_type, self.value_type) {
            bail!("the table maps {} to {}, not {} to {}", self.key_type, self.value_type, given.0, given.1);
        }
        Ok(())
    }

    fn insert(&mut self, keys: &Tensor, values: &Tensor) -> Result<()> {
        self.check_types(keys, values)?;
        let width = self.width();
        if keys.len().checked_mul(width) != Some(values.len()) {
            bail!("keys of shape {:?} don't go with values of shape {:?}", keys.dims(), values.dims());
        }
        for (index, key) in
            cells(keys, 0..keys.len()).enumerate().filter(|(_, key)| !self.reserved.iter().any(|own| **own == **key))
        {
            let value: Vec<Cell> = cells(values, index * width..(index + 1) * width).map(Cell::from).collect();
            if !self.is_mutable && self.entries.get(key).is_some_and(|older| *older != value) {
                bail!("the table is given two different values for {:?}", from_cells(self.key_type, &[], [key])?);
            }
            self.entries.insert(key.into(), value);
        }
        Ok(())
    }

    /// A static table may be initialized again, but only with what it holds.
    fn import(&mut self, keys: &Tensor, values: &Tensor) -> Result<()> {
        if self.is_mutable {
            self.entries.clear();
        }
        let before = self.entries.len();
        self.insert(keys, values)?;
        if !self.is_mutable && self.is_initialized && self.entries.len() != before {
            bail!("the table is already initialized, with other keys");
        }
        self.is_initialized = true;
        Ok(())
    }
}

fn create(call: &mut HostCall) -> Result<Values> {
    let node = call.node;
    let handle = if node.op.starts_with("Anonymous") {
        call.host()?.unshared_resource(node.user_name())
    } else {
        call.named_resource()?
    };
    if matches!(*handle.lock(), Resource::Empty) {
        let value_dims =
            node.attrs.optional::<&PartialShape>("value_shape")?.map_or(Some(Dims::new()), PartialShape::dims);
        let Some(value_dims) = value_dims else { bail!("`value_shape` should be fully known") };
        let value_type = call.attr("value_dtype")?;
        checked_len(value_type, &value_dims)?;
        let reserved = |input| match call.tensor(input)? {
            key if key.len() == 1 => Ok(cell(key, 0).into()),
            _ => bail!("tpusim supports only tables whose keys are scalars"),
        };
        let is_mutable = node.op.contains("Mutable");
        *handle.lock() = Resource::Table(Box::new(LookupTable {
            key_type: call.attr("key_dtype")?,
            value_type,
            value_dims,
            is_mutable,
            is_initialized: is_mutable,
            reserved: (0..call.inputs.len()).map(reserved).collect::<Result<_>>()?,
            entries: IndexMap::new(),
        }));
    }
    Ok([Value::Resource(handle)].into())
}

/// Runs `action` on the table that is the first input.
fn with_table(call: &HostCall, action: impl FnOnce(&mut LookupTable) -> Result<Vec<Tensor>>) -> Result<Values> {
    let handle = call.handle(0)?;
    match &mut *handle.lock() {
        Resource::Table(table) => outputs(action(table)?),
        _ => bail!("`{}` is not a table", handle.name()),
    }
}

fn change(call: &HostCall, action: impl FnOnce(&mut LookupTable) -> Result<()>) -> Result<Values> {
    with_table(call, |table| action(table).map(|()| Vec::new()))
}

fn import(call: &mut HostCall) -> Result<Values> {
    change(call, |table| table.import(call.tensor(1)?, call.tensor(2)?))
}

fn mutate(call: &HostCall, action: impl FnOnce(&mut LookupTable) -> Result<()>) -> Result<Values> {
    change(call, |table| if table.is_mutable { action(table) } else { bail!("a static table can't be changed") })
}

fn insert(call: &mut HostCall) -> Result<Values> {
    mutate(call, |table| table.insert(call.tensor(1)?, call.tensor(2)?))
}

fn remove(call: &mut HostCall) -> Result<Values> {
    let keys = call.tensor(1)?;
    mutate(call, |table| {
        cells(keys, 0..keys.len()).for_each(|key| _ = table.entries.swap_remove(key));
        Ok(())
    })
}

fn size(call: &mut HostCall) -> Result<Values> {
    with_table(call, |table| Ok(vec![Tensor::scalar(table.entries.len() as i64)]))
}

/// The default is one value, or one for each key.
fn find_shape(cx: Context) -> Result<Vec<Val>> {
    let (keys, default) = (cx.input(1).dims()?, cx.input(2).dims()?);
    let is_for_each_key = default.len() > 1 && default.starts_with(&keys);
    shapes(cx, &[(cx.input(2).dtype(), &if is_for_each_key { default.to_vec() } else { [keys, default].concat() })])
}

fn find(call: &mut HostCall) -> Result<Values> {
    let (name, keys, default) = (call.handle(0)?.name(), call.tensor(1)?, call.tensor(2)?);
    with_table(call, |table| {
        if !table.is_initialized {
            bail!("table `{name}` is not initialized; run its initializer first, with {}", Setting::Inits);
        }
        table.check_types(keys, default)?;
        let (dims, width) = ([keys.dims(), &table.value_dims].concat(), table.width());
        if default.len() != width && default.dims() != dims {
            bail!("the default should have shape {:?} or {dims:?}, not {:?}", table.value_dims, default.dims());
        }
        let values = (0..keys.len()).flat_map(|index| {
            let found = table.entries.get(cell(keys, index));
            (0..width).map(move |at| {
                found.map_or_else(|| cell(default, (index * width + at) % default.len()), |value| &value[at])
            })
        });
        Ok(vec![from_cells(table.value_type, &dims, values)?])
    })
}

fn export_shape(cx: Context) -> Result<Vec<Val>> {
    let count = any_size(cx)?;
    shapes(cx, &[(cx.attr("Tkeys")?, &[count]), (cx.attr("Tvalues")?, &[count])])
}

fn export(call: &mut HostCall) -> Result<Values> {
    with_table(call, |table| table.contents(table.entries.iter()).map(Vec::from))
}

/// Keys and values are each a line's number, the whole line, or one of its columns.
fn import_text(call: &mut HostCall) -> Result<Values> {
    const LINE_NUMBER: i64 = -1;
    const WHOLE_LINE: i64 = -2;
    let mut content = super::files::read_model_file(call, 1)?;
    content.retain(|&byte| byte != b'\r');
    let mut lines: Vec<_> =
        content.split_inclusive(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line)).collect();
    let (name, delimiter, offset) = (call.text(1)?, call.attr::<&[u8]>("delimiter")?, call.attr::<i64>("offset")?);
    if let Ok(wanted) = usize::try_from(call.attr::<i64>("vocab_size")?) {
        if lines.len() < wanted {
            bail!("{name} has {} lines, and `vocab_size` is {wanted}", lines.len());
        }
        lines.truncate(wanted);
    }
    let column = |attr: &str, dtype: DType| {
        let index = call.attr(attr)?;
        let field = |(number, line): (usize, &&[u8])| match index {
            _ if line.is_empty() => bail!("line {} of {name} is empty", number + 1),
            LINE_NUMBER => Ok((number as i64).wrapping_add(offset).to_string().into()),
            WHOLE_LINE => Ok(line.to_vec()),
            _ => match line.split(|byte| delimiter.contains(byte)).nth(index as usize) {
                Some(field) => Ok(field.to_vec()),
                None => bail!("line {} of {name} has no column {index}", number + 1),
            },
        };
        let fields: Vec<_> = lines.iter().enumerate().map(field).collect::<Result<_>>()?;
        if dtype == DType::String {
            Ok(string_vector(fields))
        } else {
            parse_numbers(&fields, dtype).map_err(|error| error.within(name))
        }
    };
    change(call, |table| table.import(&column("key_index", table.key_type)?, &column("value_index", table.value_type)?))
}
