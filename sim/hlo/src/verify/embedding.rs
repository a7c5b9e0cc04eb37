//! Checks the computations that are applied within one instruction, such as reducers and fusions.

use cranelift_entity::SecondaryMap;

use crate::findings::Findings;
use crate::{CallKind, ComputationId, Instruction, Module};

/// The evaluator recurses into embedded computations. Compilers nest them two or three deep.
const MAX_DEPTH: usize = 32;

pub(super) fn check(module: &Module, findings: &mut Findings) {
    // For each computation, the longest chain of calls to it from an embedding instruction, and that instruction.
    let mut embedded: SecondaryMap<ComputationId, Option<(usize, &Instruction)>> = SecondaryMap::new();
    for (id, computation) in module.computations.iter().rev() {
        let context = embedded[id];
        for instruction in computation.instructions.values() {
            let (depth, outermost) = context.unwrap_or((0, instruction));
            if context.is_some() && instruction.op.communicates() {
                let message = format_args!("a transfer or a collective can't run within {}", outermost.describe());
                findings.add(computation, instruction, message);
            }
            if context.is_none() && instruction.op.call_kind() == CallKind::Sequential {
                continue;
            }
            for callee in instruction.op.callees() {
                if depth == MAX_DEPTH {
                    let message = format_args!("calls within {} nest over {MAX_DEPTH} deep", outermost.describe());
                    findings.add(computation, instruction, message);
                }
                if embedded[callee].is_none_or(|(known, _)| known <= depth) {
                    embedded[callee] = Some((depth + 1, outermost));
                }
            }
        }
    }
}
