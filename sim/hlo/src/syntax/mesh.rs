//! Reads a mesh of cores, and its axes.

use super::{Cursor, parenthesized};
use crate::Result;
use crate::mesh::{MAX_CORES, MeshAxis};

pub(crate) struct Mesh {
    pub(crate) names: Vec<String>,
    pub(crate) axes: Vec<MeshAxis>,
}

/// `['a'=4,'b'=2]`.
pub(crate) fn mesh(cursor: &mut Cursor) -> Result<Mesh> {
    let (start, mut names) = (cursor.here(), Vec::new());
    let sizes = cursor.list("[]", |cursor| {
        names.push(cursor.string()?);
        cursor.expect("=")?;
        cursor.integer()
    })?;
    Ok(Mesh { names, axes: grid(&sizes, start)? })
}

impl Mesh {
    pub(crate) fn cores(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// Reads `'a'`, or `'a':(p)s` for the middle factor when the axis is split as p × s × the rest.
    pub(crate) fn axis(&self, cursor: &mut Cursor) -> Result<MeshAxis> {
        let (start, name) = (cursor.here(), cursor.string()?);
        let Some(whole) = self.names.iter().position(|known| *known == name).map(|index| self.axes[index]) else {
            return Err(start.error(format_args!("the mesh has no axis '{name}'")));
        };
        if !cursor.eat(":") {
            return Ok(whole);
        }
        let (before, size): (usize, usize) = (parenthesized(cursor)?, cursor.integer()?);
        match before.checked_mul(size).filter(|&outer| whole.size.is_multiple_of(outer)) {
            Some(outer) => Ok(MeshAxis { size, stride: whole.size / outer * whole.stride }),
            None => Err(start.error(format_args!("{before} × {size} does not divide the axis's size, {}", whole.size))),
        }
    }
}

pub(crate) fn grid(sizes: &[usize], place: Cursor) -> Result<Vec<MeshAxis>> {
    const MAX_AXES: usize = 64;
    let cores = sizes.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    if !(1..=MAX_CORES).contains(&cores) || sizes.len() > MAX_AXES {
        let limits = format_args!("from 1 to {} cores, on at most {MAX_AXES} axes", MAX_CORES);
        return Err(place.error(format_args!("there must be {limits}")));
    }
    Ok(MeshAxis::row_major(sizes))
}
