//! Judges the attributes that the reader keeps as written. Each is modeled elsewhere, or is [inert](inert), or leaves a
//! module [without times](untimed), or is refused.

mod inert;
pub(crate) mod marks;
mod placement;
pub(crate) mod sharding;
mod untimed;

pub(crate) use inert::{Place, is_inert};
use smol_str::SmolStr;
pub use untimed::why_untimed;

use crate::syntax::{Cursor, fields};
use crate::{Error, Instruction, Module, Op, Result, bail};

const FRONTEND: &str = "frontend_attributes";
const DELETE: &str = "which may change what it computes; delete the attribute if it does not";

pub(crate) fn check_header(module: &Module) -> Result<()> {
    const JUDGED_ELSEWHERE: [&str; 3] = [FRONTEND, "entry_computation_layout", "alias_passthrough_params"];
    let is_known = |name: &str| JUDGED_ELSEWHERE.contains(&name) || is_inert(Place::Header, name);
    match module.other_attributes.iter().find(|(name, _)| !is_known(name)) {
        Some((name, _)) => bail!("the header has the unknown attribute `{name}`, {DELETE}"),
        None => frontend_attributes(&module.other_attributes).map(drop),
    }
}

pub(crate) fn check_instruction(module: &Module, instruction: &Instruction) -> Result<()> {
    // A short form, such as `slice-start`, has the attributes of the op that it wraps too.
    let wrapped = match instruction.op {
        Op::AsyncStart(callee) => &module.computations[callee][module.computations[callee].root].op,
        ref op => op,
    };
    instruction.shardings().map_err(|error| Error::new(format!("within `sharding`, {error}")))?;
    let is_known = |name: &str| match name {
        FRONTEND | "sharding" => true,
        "algorithm" => matches!(wrapped, Op::Dot { .. } | Op::RaggedDot { .. } | Op::Convolution { .. }),
        "result_accuracy" => matches!(wrapped, Op::Unary(_)),
        "async_execution_thread" => instruction.op.opcode().starts_with("async-"),
        _ => [&instruction.op, wrapped].iter().any(|op| is_inert(Place::Opcode(op.opcode()), name)),
    };
    match instruction.other_attributes.iter().find(|(name, _)| !is_known(name)) {
        Some((name, _)) => bail!("it has the unknown attribute `{name}`, {DELETE}"),
        None => frontend_attributes(&instruction.other_attributes).map(drop),
    }
}

/// The names and values within `frontend_attributes`, if that is among `attributes`.
fn frontend_attributes(attributes: &[(SmolStr, String)]) -> Result<Vec<(SmolStr, String)>> {
    let mut pairs = Vec::new();
    if let Some((_, text)) = attributes.iter().find(|(name, _)| name == FRONTEND) {
        fields(&mut Cursor::new(text), |name, cursor| cursor.text().map(|value| pairs.push((name.into(), value))))
            .map_err(|error| Error::new(format!("within `{FRONTEND}`, {error}")))?;
    }
    Ok(pairs)
}
