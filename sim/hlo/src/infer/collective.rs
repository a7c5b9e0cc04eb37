//! The shape rules of collectives. How many cores a group has depends on the module, so the verifier checks that.

use tpusim_tensor::DType;

use super::RuleInputs;
use super::checks::{Types, one_or_tuple, same_dims, size_of_axis};
use crate::{ArrayShape, Collective, CollectiveKind, Result, Shape, bail};

impl RuleInputs<'_> {
    /// `stated` is the shape that the finished collective is said to have.
    pub(super) fn collective(&self, collective: &Collective, stated: Option<&Shape>) -> Result<Shape> {
        if collective.kind == CollectiveKind::RaggedAllToAll {
            return self.ragged_all_to_all();
        }
        let mut inputs = self.at_least(1)?;
        if collective.kind.has_dynamic_root()
            && !inputs.pop().is_some_and(|roots| {
                roots.dtype == DType::S32 && roots.dims[..] == [inputs.len()] && !inputs.is_empty()
            })
        {
            bail!("the last operand must be a vector of s32, with a root for each of the others");
        }
        let stated_parts = stated.map(Shape::arrays).unwrap_or_default();
        let mut parts = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            if let CollectiveKind::AllReduce { reducer }
            | CollectiveKind::ReduceScatter { reducer, .. }
            | CollectiveKind::Reduce { reducer, .. } = collective.kind
            {
                self.reducer(reducer, &[input])?;
            }
            let stated = stated_parts.get(index).copied();
            let mut part = collective_part(collective, input, stated)?;
            if let Some(stated) = stated
                && collective.kind != CollectiveKind::Permute
                && self.compatible(stated.dtype, part.dtype)
            {
                part.dtype = stated.dtype;
            }
            parts.push(Shape::Array(part));
        }
        if collective.kind == (CollectiveKind::AllToAll { dimension: None }) {
            same_dims(&inputs)?;
            inputs.iter().try_for_each(|input| RuleInputs { stated: None, ..*self }.same_type(inputs[0], input))?;
            return Ok(Shape::Tuple(parts));
        }
        Ok(one_or_tuple(parts))
    }

    fn ragged_all_to_all(&self) -> Result<Shape> {
        let [input, output, tables @ ..] = self.arrays::<6>()?;
        if input.dtype != output.dtype || input.rank() == 0 || input.dims.get(1..) != output.dims.get(1..) {
            bail!("{input} and {output} must have rows of one shape");
        }
        same_dims(&tables)?;
        tables.iter().try_for_each(|table| Types::Integer.check(table))?;
        if tables[0].rank() != 1 {
            bail!("the offsets and sizes must be vectors, but are {}", tables[0]);
        }
        Ok(Shape::array(output.dtype, &output.dims))
    }

    pub(super) fn collective_start(&self, collective: &Collective) -> Result<Shape> {
        if let CollectiveKind::AllReduce { .. } = collective.kind {
            return self.collective(collective, self.stated);
        }
        let sources = one_or_tuple(self.operands.iter().copied().cloned().collect());
        Ok(self.with_contexts(sources, self.collective(collective, self.stated_part(1))?))
    }

    /// A started all-reduce has its result's shape; the others hold their result in second place.
    pub(super) fn collective_done(&self) -> Result<Shape> {
        let [started] = self.exactly()?;
        if started.matches(self.stated()?) { Ok(started.clone()) } else { self.get_tuple_element(1) }
    }
}

/// What becomes of one operand.
fn collective_part(collective: &Collective, input: &ArrayShape, stated: Option<&ArrayShape>) -> Result<ArrayShape> {
    let mut result = ArrayShape::new(input.dtype, &input.dims);
    let (dimension, gathers) = match collective.kind {
        CollectiveKind::AllGather { dimension } => (dimension, true),
        CollectiveKind::ReduceScatter { dimension, .. } => (dimension, false),
        CollectiveKind::AllToAll { dimension: Some(dimension) } => {
            return size_of_axis(input, dimension).map(|_| result);
        }
        _ => return Ok(result),
    };
    let before = size_of_axis(input, dimension)?;
    let after = match (stated, collective.groups.first()) {
        (Some(stated), _) => size_of_axis(stated, dimension)?,
        (None, Some(group)) if gathers => before.saturating_mul(group.len()),
        (None, Some(group)) if !group.is_empty() => before / group.len(),
        (None, _) => bail!("the result's shape must be given"),
    };
    let (piece, whole) = if gathers { (before, after) } else { (after, before) };
    if !whole.is_multiple_of(piece) {
        bail!("in dimension {dimension}, pieces of size {piece} don't make up a whole of size {whole}");
    }
    result.dims[dimension] = after;
    Ok(result)
}
