//! Reads the tree of ops.

use std::mem::take;
use std::ops::Range;

use tpusim_hlo::Result;

use super::cursor::ByteCursor;
use super::properties::Properties;
use super::{Reader, since};
use crate::ir::{Attr, Attributes, Operation, Place, Region, Type, ValueId, Values};
use crate::nesting::with_stack;

/// The parts that an op has.
mod has {
    pub const ATTRIBUTES: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_ORDERS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

const ONE_BLOCK: &str = "in StableHLO a region has one block";

impl Reader<'_> {
    /// `free` has the numbers that are reserved for the block's values.
    pub(super) fn block(&mut self, at: &mut ByteCursor, free: &mut Range<usize>) -> Result<Region> {
        let (mut region, (count, has_arguments)) = (Region::default(), at.flagged()?);
        if has_arguments {
            region.arguments = at.list(|at| {
                let (index, has_location) = at.flagged_if(self.format >= since::OPTIONAL_LOCATIONS, true)?;
                let kind = self.type_numbered(at, index)?;
                Ok((self.define(at, kind, free)?, has_location.then(|| self.location(at)).transpose()?))
            })?;
            if self.format >= since::USE_ORDERS && at.byte()? != 0 {
                skip_use_orders(at, region.arguments.len())?;
            }
        }
        for _ in 0..at.plausible(count)? {
            region.operations.push(self.operation(at, free)?);
        }
        Ok(region)
    }

    fn operation(&mut self, at: &mut ByteCursor, free: &mut Range<usize>) -> Result<Operation> {
        let place = Place::Offset(at.offset());
        let (known, parts, location) = (at.entry(&self.op_names)?.clone(), at.byte()?, self.location(at)?);
        let has = |part: u8| parts & part != 0;
        let mut attributes = if has(has::ATTRIBUTES) { self.named_attributes(at)? } else { Attributes::new() };
        if has(has::PROPERTIES) {
            let mut stored = *at.entry(&self.properties)?;
            self.properties(&mut stored, &known.properties, &mut attributes)?;
        }
        let types = if has(has::RESULTS) { at.list(|at| self.value_type(at))? } else { Vec::new() };
        let operands =
            if has(has::OPERANDS) { (0..at.count()?).map(|_| self.operand(at)).collect() } else { Ok(Values::new()) }?;
        if has(has::SUCCESSORS) {
            return Err(at.error(ONE_BLOCK));
        }
        if has(has::USE_ORDERS) {
            skip_use_orders(at, types.len())?;
        }
        let regions = if has(has::REGIONS) { self.regions(at)? } else { Vec::new() };
        let results = types.into_iter().map(|kind| self.define(at, kind, free)).collect::<Result<_>>()?;
        Ok(Operation { name: known.name, operands, results, attributes, regions, location: Some(location), place })
    }

    fn named_attributes(&mut self, at: &mut ByteCursor) -> Result<Attributes> {
        let Attr::Dict(named) = self.attribute(at)? else { return Err(at.damaged("an op's attributes have no names")) };
        let left = self.attributes_left.checked_sub(named.len());
        self.attributes_left =
            left.ok_or_else(|| at.damaged("the ops have far more attributes than the file has bytes"))?;
        Ok(named.to_vec())
    }

    fn properties(&mut self, at: &mut ByteCursor, properties: &Properties, attributes: &mut Attributes) -> Result<()> {
        match properties {
            Properties::Required(names) => {
                for &name in names.iter() {
                    attributes.push((name.into(), self.attribute(at)?));
                }
            }
            Properties::Optional(names) => {
                for &name in *names {
                    attributes.extend(self.optional_attribute(at)?.map(|value| (name.into(), value)));
                }
            }
            Properties::Dictionary => attributes.extend(self.named_attributes(at)?),
            Properties::Unknown => {}
        }
        if !at.is_empty() {
            attributes.push(("properties".into(), Attr::Opaque("more than are known".into())));
        }
        Ok(())
    }

    /// Those that see no value from outside count their own from 0, and may lie in a section of their own.
    fn regions(&mut self, at: &mut ByteCursor) -> Result<Vec<Region>> {
        let (count, is_isolated) = at.flagged()?;
        let mut section = (is_isolated && self.format >= since::NESTED_SECTIONS).then(|| at.section()).transpose()?;
        let at = section.as_mut().map_or(at, |(_, content)| content);
        let entered = self.nesting.enter().map_err(|error| at.error(error))?;
        let outer = is_isolated.then(|| take(&mut self.numbered));
        let regions = with_stack(|| (0..at.plausible(count)?).map(|_| self.region(at)).collect::<Result<_>>())?;
        if let Some(outer) = outer {
            self.numbered = outer;
        }
        self.nesting.leave(entered);
        Ok(regions)
    }

    fn region(&mut self, at: &mut ByteCursor) -> Result<Region> {
        match at.varint()? {
            0 => return Ok(Region::default()),
            1 => {}
            _ => return Err(at.error(ONE_BLOCK)),
        }
        let first = self.numbered.len();
        let mut free = first..first + at.count()?;
        self.numbered.resize(free.end, None);
        let region = self.block(at, &mut free)?;
        self.numbered.truncate(first);
        if free.is_empty() { Ok(region) } else { Err(at.damaged("a region has fewer values than it says")) }
    }

    fn define(&mut self, at: &ByteCursor, kind: Type, free: &mut Range<usize>) -> Result<ValueId> {
        let number = free.next().ok_or_else(|| at.damaged("a region has more values than it says"))?;
        Ok(*self.numbered[number].insert(self.types.push(kind)))
    }

    fn operand(&self, at: &mut ByteCursor) -> Result<ValueId> {
        at.entry(&self.numbered)?.ok_or_else(|| at.damaged("a value is used before it is defined"))
    }
}

/// They only restore the order in which MLIR lists a value's uses.
fn skip_use_orders(at: &mut ByteCursor, values: usize) -> Result<()> {
    let are_several = values > 1;
    for _ in 0..if are_several { at.count()? } else { 1 } {
        if are_several {
            at.varint()?;
        }
        let (count, _) = at.flagged()?;
        (0..count).try_for_each(|_| at.varint().map(drop))?;
    }
    Ok(())
}
