//! Infers the shapes that text written by hand leaves out, as in `y = negate(x)`.

use cranelift_entity::PrimaryMap;

use super::shape::MAX_TUPLE_DEPTH;
use crate::syntax::Cursor;
use crate::{Computation, ComputationId, InstrId, Op, Result, Shape, bail, infer_shape};

/// How many arrays and tuples inference may handle in a module. Each `tuple(x, x)` doubles their number.
const MAX_PARTS: usize = 1 << 20;

/// A computation's instructions that lack a shape, and their places.
pub(super) type Unshaped<'a> = Vec<(InstrId, Cursor<'a>)>;

type Computations = PrimaryMap<ComputationId, Computation>;

pub(super) fn infer_shapes(
    computations: &mut Computations,
    mut unshaped: Vec<(ComputationId, InstrId, Cursor)>,
) -> Result<()> {
    // Callees and operands have the lower ids.
    unshaped.sort_unstable_by_key(|&(within, id, _)| (within, id));
    let mut parts_left = MAX_PARTS;
    for (within, id, place) in unshaped {
        let shape = infer(computations, &computations[within], id, &mut parts_left);
        computations[within].instructions[id].shape = shape.map_err(|error| place.error(error))?;
    }
    Ok(())
}

fn infer(computations: &Computations, within: &Computation, id: InstrId, parts_left: &mut usize) -> Result<Shape> {
    let op = &within[id].op;
    let operands: Vec<&Shape> = within[id].operands.iter().map(|&operand| &within[operand].shape).collect();
    if !matches!(op, Op::GetTupleElement(_)) {
        operands.iter().try_for_each(|operand| count_parts(operand, 0, parts_left))?;
    }
    // The shape rules know nothing of bounds.
    let has_bounds = |shape: &&Shape| shape.as_array().is_some_and(|array| array.bounded != 0);
    if matches!(op, Op::SetDimensionSize { .. }) || *op != Op::Tuple && operands.iter().any(has_bounds) {
        bail!("with bounded dimensions, the result's shape must be given");
    }
    let shape = infer_shape(computations, op, &operands, None)?;
    count_parts(&shape, 0, parts_left).map(|()| shape)
}

fn count_parts(shape: &Shape, depth: usize, parts_left: &mut usize) -> Result<()> {
    if *parts_left == 0 || depth > MAX_TUPLE_DEPTH {
        bail!("the shapes that are left out are too large to infer; give this one");
    }
    *parts_left -= 1;
    shape.as_tuple().unwrap_or_default().iter().try_for_each(|part| count_parts(part, depth + 1, parts_left))
}
