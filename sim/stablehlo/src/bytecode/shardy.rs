//! The codes of Shardy's attributes, which stay in their own dialect within portable bytecode.

use std::sync::Arc;

use smol_str::SmolStr;
use tpusim_hlo::Result;

use super::Reader;
use super::cursor::ByteCursor;
use crate::ir::{Attr, AxisRef, DimSharding, Mesh, MeshRef, Sharding};

impl Reader<'_> {
    pub(super) fn shardy_attribute(&mut self, at: &mut ByteCursor) -> Result<Attr> {
        Ok(match at.varint()? {
            // The manual axes.
            0 => self.array(at)?,
            1 => Attr::dict([("name", Attr::String(self.string(at)?)), ("size", Attr::Int(at.signed()?))]),
            2 => {
                let fields = Attr::dict([
                    ("axes", self.array(at)?),
                    ("device_ids", Attr::integers(at.list(ByteCursor::signed)?)),
                ]);
                Attr::Mesh(Mesh::from_fields(&fields).map_err(|error| at.error(error))?)
            }
            3 => Attr::integers([at.signed()?, at.signed()?]),
            4 => {
                let (name, part) = (self.string(at)?, self.optional_attribute(at)?);
                axis(at, name, part)?
            }
            5 => {
                let (axes, is_open, (priority, has_priority)) = (self.axes(at)?, at.byte()? == 0, at.flagged()?);
                Attr::DimSharding(
                    DimSharding { axes, is_open, priority: has_priority.then_some(priority as usize) }.into(),
                )
            }
            code @ (6 | 15) => Attr::Shardings([self.sharding(at, code == 15)?].into()),
            7 | 16 => {
                let each = at.list(|at| match self.attribute(at)? {
                    Attr::Shardings(one) if one.len() == 1 => Ok(one[0].clone()),
                    _ => Err(at.damaged("a sharding is missing")),
                })?;
                Attr::Shardings(each.into())
            }
            code => Attr::Opaque(format!("Shardy's attribute of code {code}").into()),
        })
    }

    fn sharding(&mut self, at: &mut ByteCursor, has_unreduced: bool) -> Result<Arc<Sharding>> {
        let mesh = match self.attribute(at)? {
            Attr::String(name) => MeshRef::Named(name),
            Attr::Mesh(mesh) => MeshRef::Inline(mesh),
            _ => return Err(at.damaged("a sharding has no mesh")),
        };
        let dims = at.list(|at| match self.attribute(at)? {
            Attr::DimSharding(dim) => Ok(dim),
            _ => Err(at.damaged("a dimension's sharding is missing")),
        })?;
        let replicated = self.axes(at)?;
        let unreduced = if has_unreduced { self.axes(at)? } else { Vec::new() };
        Ok(Arc::new(Sharding { mesh, dims, replicated, unreduced }))
    }

    fn axes(&mut self, at: &mut ByteCursor) -> Result<Vec<AxisRef>> {
        at.list(|at| self.attribute(at)?.as_axis().cloned().ok_or_else(|| at.damaged("an axis is missing")))
    }
}

pub(super) fn axis(at: &ByteCursor, name: SmolStr, part: Option<Attr>) -> Result<Attr> {
    let pair = |part: Attr| match part.as_array()? {
        [before, size] => before.as_size().zip(size.as_size()),
        _ => None,
    };
    let part = part.map(|part| pair(part).ok_or_else(|| at.damaged("a part of an axis has no sizes"))).transpose()?;
    Ok(Attr::Axis(Arc::new(AxisRef { name, part })))
}
