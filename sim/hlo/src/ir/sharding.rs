//! Where an array lies, as `sharding={...}` says.

use super::Instruction;
use crate::Result;
use crate::syntax::{Cursor, mesh};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharding {
    /// Each core has its own array of the stated shape: `replicated`, `manual` or `unknown`.
    Whole,
    /// `maximal device=N`.
    OnCore(usize),
    /// `devices=[4,2]<=[8]`, or by the names of a mesh's axes.
    Tiled { cores: usize },
}

impl Sharding {
    /// One for an array, and one for each part of a tuple.
    pub(crate) fn parse(mut cursor: Cursor<'_>) -> Result<Vec<Sharding>> {
        let mut inside = cursor;
        if !(inside.eat("{") && inside.eat("{")) {
            return Ok(vec![Sharding::of_array(&mut cursor)?]);
        }
        cursor.list("{}", Sharding::of_array)
    }

    pub(crate) fn pinned(shardings: &[Sharding]) -> Option<usize> {
        if let [Sharding::OnCore(core), ..] = *shardings { Some(core) } else { None }
    }

    fn of_array(cursor: &mut Cursor<'_>) -> Result<Sharding> {
        let mut inside = *cursor;
        cursor.skip_value()?;
        while inside.eat("{") {}
        let is_mesh_of_one = inside.eat("single_device[device_id=") || inside.eat("maximal_mesh[device_id=");
        Ok(if is_mesh_of_one || inside.eat("maximal") && inside.eat("device=") {
            Sharding::OnCore(inside.integer()?)
        } else if inside.eat("devices=") {
            Sharding::Tiled { cores: inside.integers("[]")?.into_iter().fold(1, usize::saturating_mul) }
        } else if inside.eat("mesh") {
            Sharding::on_mesh(&mut inside)?
        } else {
            Sharding::Whole
        })
    }

    /// `['x'=2], [{'x'}, {}]`. The order of the mesh's devices may come between the two.
    fn on_mesh(cursor: &mut Cursor<'_>) -> Result<Sharding> {
        let cores = mesh(cursor)?.cores();
        if cursor.eat(", device_ids=") {
            cursor.skip_value()?;
        }
        let has_axes = cursor.eat(",") && cursor.peek() == Some(b'[');
        let axes = |cursor: &mut Cursor<'_>| cursor.list("{}", Cursor::skip_value);
        let is_divided = has_axes && cursor.list("[]", axes)?.iter().any(|axes| !axes.is_empty());
        Ok(if is_divided { Sharding::Tiled { cores } } else { Sharding::Whole })
    }
}

impl Instruction {
    /// Empty if it states none.
    pub(crate) fn shardings(&self) -> Result<Vec<Sharding>> {
        self.other_attribute("sharding").map_or(Ok(Vec::new()), |text| Sharding::parse(Cursor::new(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::Sharding::*;
    use super::*;

    #[test]
    fn each_part_of_a_tuple_has_its_own() {
        let parse = |text| Sharding::parse(Cursor::new(text)).unwrap();
        assert_eq!(parse("{devices=[2,1,4]<=[4,2]T(1,0) last_tile_dims={manual}}"), [Tiled { cores: 8 }]);
        assert_eq!(parse("{{maximal device=10}, {replicated}, /*index=2*/{manual}}"), [OnCore(10), Whole, Whole]);
        assert_eq!(parse("{mesh['x'=2], [{'x'}, {}]}"), [Tiled { cores: 2 }]);
        assert_eq!(parse("{mesh['x'=2,'y'=2], device_ids=(0,2,1,3), [{}, {'y','x'}]}"), [Tiled { cores: 4 }]);
        assert_eq!(parse("{{mesh[], [{}]}, {mesh['x'=2], replicated}}"), [Whole, Whole]);
        assert_eq!(parse("{{maximal_mesh[device_id=3]}, {single_device[device_id=2]}}"), [OnCore(3), OnCore(2)]);
    }
}
