//! Reads the marks that are meant for XLA's partitioner, and the meshes that Shardy names.

use crate::syntax::{Cursor, Mesh, fields, mesh};
use crate::{Instruction, Module, Op, Result};

/// A custom call that is meant for the partitioner.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    /// Where whole arrays become one core's blocks, or the reverse: the edge of a `shard_map` or a `pmap`.
    Border,
    /// A wish for where a value should be, which leaves it as it is.
    Hint,
}

impl Mark {
    pub(crate) fn of(instruction: &Instruction) -> Option<Mark> {
        let Op::CustomCall(call) = &instruction.op else { return None };
        match call.target.as_str() {
            "xla.sdy.GlobalToLocalShape" | "xla.sdy.LocalToGlobalShape" => Some(Mark::Border),
            "SPMDFullToShardShape" | "SPMDShardToFullShape" => Some(Mark::Border),
            "Sharding" | "xla.sdy.FuncResultSharding" if instruction.operands.len() == 1 => Some(Mark::Hint),
            _ => None,
        }
    }
}

/// Whether the module still holds the borders of a `shard_map` or a `pmap`.
pub(crate) fn has_manual_regions(module: &Module) -> bool {
    let mut instructions = module.computations.values().flat_map(|computation| computation.instructions.values());
    instructions.any(|instruction| Mark::of(instruction) == Some(Mark::Border))
}

/// The names of the axes, among the meshes of a module's header, that have more than one core.
pub(crate) fn dividing_axes(module: &Module) -> Vec<String> {
    let axes = meshes(module).unwrap_or_default().into_iter().flat_map(|mesh| mesh.names.into_iter().zip(mesh.axes));
    axes.filter(|(_, axis)| axis.size > 1).map(|(name, _)| name).collect()
}

/// Those in a module's header.
pub(super) fn meshes(module: &Module) -> Result<Vec<Mesh>> {
    let mut meshes = Vec::new();
    let header = module.other_attributes.iter().find(|(name, _)| name == "frontend_attributes");
    fields(&mut Cursor::new(header.map_or("{}", |(_, value)| value)), |name, cursor| match name {
        "xla.sdy.meshes" => fields(cursor, |_, cursor| {
            cursor.expect("#sdy.mesh<")?;
            meshes.push(mesh(cursor)?);
            // The order of its devices, or the one device of a callback.
            if cursor.eat(", device_ids=") { cursor.skip_value() } else { cursor.expect(">") }
        }),
        _ => cursor.skip_value(),
    })?;
    Ok(meshes)
}
