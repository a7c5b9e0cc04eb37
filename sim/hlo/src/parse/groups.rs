//! Reads the three spellings of a collective's groups.

use tpusim_tensor::Dims;

use crate::Result;
use crate::mesh::MeshAxis;
use crate::syntax::{Cursor, grid, mesh};

/// The memory for the groups of a whole module. A few characters can spell out a group of every core.
pub(super) const GROUP_BYTES: usize = 1 << 30;

pub(super) fn groups(cursor: &mut Cursor, bytes_left: &mut usize) -> Result<Vec<Vec<usize>>> {
    let (start, groups) = (cursor.here(), any_spelling(cursor)?);
    let bytes = groups.iter().map(|group| size_of_val(group) + size_of_val(group.as_slice())).sum();
    let too_many = || start.error("the groups of the module's collectives are over the limit of 1 GiB");
    *bytes_left = bytes_left.checked_sub(bytes).ok_or_else(too_many)?;
    Ok(groups)
}

fn any_spelling(cursor: &mut Cursor) -> Result<Vec<Vec<usize>>> {
    match cursor.peek() {
        Some(b'{') => cursor.list("{}", |cursor| cursor.list("{}", Cursor::integer)),
        Some(b'[') => iota_groups(cursor),
        _ if cursor.eat_word("mesh") => mesh_groups(cursor),
        _ => Err(cursor.expected("groups such as `{{0,1},{2,3}}`, `[2,2]<=[4]` or `mesh['x'=2,'y'=2] {'y'}`")),
    }
}

/// The mesh spelling has spaces, and even a comma, outside all brackets.
pub(super) fn skip_mesh_groups(cursor: &mut Cursor) -> Result<()> {
    cursor.skip_value()?;
    if cursor.eat(",") {
        cursor.skip_value()?;
    }
    cursor.skip_value()
}

/// `[2,2]<=[2,2]T(1,0)`: the ids on the right, cut into the rows on the left.
fn iota_groups(cursor: &mut Cursor) -> Result<Vec<Vec<usize>>> {
    let (start, sizes) = (cursor.here(), cursor.integers("[]")?);
    cursor.expect("<=")?;
    let ids = iota(cursor)?;
    match sizes[..] {
        [count, size] if count.checked_mul(size) == Some(ids.len()) => Ok(ids.chunks(size).map(Vec::from).collect()),
        _ => Err(start.error(format_args!("expected [groups,size] with a product of {}", ids.len()))),
    }
}

/// `[2,4]T(1,0)`: a count from 0, reshaped and transposed.
fn iota(cursor: &mut Cursor) -> Result<Vec<usize>> {
    let (start, sizes) = (cursor.here(), cursor.integers("[]")?);
    let axes = grid(&sizes, start)?;
    let order: Dims = if cursor.eat("T") { cursor.integers("()")? } else { (0..axes.len()).collect() };
    if order.len() != axes.len() || !(0..axes.len()).all(|axis| order.contains(&axis)) {
        return Err(start.error("`T(...)` must name each dimension once"));
    }
    Ok(MeshAxis::walk(order.iter().map(|&axis| axes[axis])))
}

/// `['a'=4,'b'=2], device_ids=([2,4]T(1,0)) {'a':(2)2}`: a group runs along the axes, or parts of axes, in the braces.
fn mesh_groups(cursor: &mut Cursor) -> Result<Vec<Vec<usize>>> {
    let (start, mesh) = (cursor.here(), mesh(cursor)?);
    let cores = mesh.cores();
    let ids = if cursor.eat(",") { device_ids(cursor)? } else { (0..cores).collect() };
    if ids.len() != cores {
        return Err(start.error(format_args!("the mesh has {cores} places, but {} device ids", ids.len())));
    }
    let (start, axes) = (cursor.here(), cursor.list("{}", |cursor| mesh.axis(cursor))?);
    if !MeshAxis::are_independent(&axes) {
        return Err(start.error("these axes overlap"));
    }
    Ok(MeshAxis::groups(&axes, cores).iter().map(|group| group.iter().map(|&place| ids[place]).collect()).collect())
}

fn device_ids(cursor: &mut Cursor) -> Result<Vec<usize>> {
    cursor.expect("device_ids=(")?;
    let ids = if cursor.peek() == Some(b'[') { iota(cursor)? } else { cursor.joined(",", Cursor::integer)? };
    cursor.expect(")").map(|()| ids)
}

#[cfg(test)]
#[test]
fn groups_draw_on_the_memory_that_is_left() {
    let mut bytes_left = 1000;
    let mut read = || groups(&mut Cursor::new("[1,100]<=[100]"), &mut bytes_left);
    assert!(read().is_ok() && read().is_err());
}
