//! Checks a module, and reports all that is wrong with it at once:
//!
//! - operands come before their users, callees before their callers, and parameters are listed by number;
//! - a donated buffer goes to one result, which it fits;
//! - each instruction has the shape that its op's rule gives;
//! - a collective's groups fit the module's cores, and its shapes fit its groups;
//! - each start of a transfer or of an asynchronous op has one end, of its own kind;
//! - a computation that is applied within one instruction does not communicate, and is not nested too deeply.

mod collectives;
mod donations;
mod embedding;
mod pairs;

use smallvec::SmallVec;

use crate::annotations::marks::has_manual_regions;
use crate::findings::Findings;
use crate::{Computation, ComputationId, InstrId, Instruction, Module, Op, Result, Shape, bail, infer_shape};

pub fn verify(module: &Module) -> Result<()> {
    let (replicas, partitions) = (module.replica_count, module.num_partitions);
    if !(1..=Module::MAX_CORES).contains(&replicas.saturating_mul(partitions)) {
        bail!(
            "replica_count={replicas} and num_partitions={partitions} must make from 1 to {} cores",
            Module::MAX_CORES
        );
    }
    // The other checks follow ids, and rely on these.
    module.computations.keys().try_for_each(|id| check_order(module, id))?;

    donations::check(module)?;

    // Until it is partitioned, a module does not say how many cores it has.
    let knows_cores = !has_manual_regions(module);
    let mut findings = Findings::default();
    for computation in module.computations.values() {
        for instruction in computation.instructions.values() {
            let checked = check_shape(module, computation, instruction)
                .and_then(|()| if knows_cores { collectives::check(module, computation, instruction) } else { Ok(()) });
            if let Err(error) = checked {
                findings.add(computation, instruction, error);
            }
        }
        pairs::check(computation, &mut findings);
    }
    embedding::check(module, &mut findings);
    findings.into_result()
}

fn check_order(module: &Module, id: ComputationId) -> Result<()> {
    let computation = &module.computations[id];
    let mut parameters = 0;
    for (place, instruction) in &computation.instructions {
        let is_listed = |number: usize| computation.parameters.get(number) == Some(&place);
        let fault = match instruction.op {
            _ if instruction.inputs().any(|input: InstrId| input >= place) => "comes before one of its inputs",
            _ if instruction.op.callees().iter().any(|&callee| callee >= id) => "comes before its callee",
            Op::Parameter(number) if !is_listed(number) => "is not in the list of parameters",
            _ => {
                parameters += usize::from(matches!(instruction.op, Op::Parameter(_)));
                continue;
            }
        };
        bail!("in `{}`, {} {fault}", computation.name, instruction.describe());
    }
    if parameters != computation.parameters.len() || !computation.instructions.is_valid(computation.root) {
        bail!("`{}` lacks its root or one of its parameters", computation.name);
    }
    Ok(())
}

fn check_shape(module: &Module, computation: &Computation, instruction: &Instruction) -> Result<()> {
    let Instruction { op, operands, shape: stated, .. } = instruction;
    let operands: SmallVec<[&Shape; 4]> = operands.iter().map(|&operand| &computation[operand].shape).collect();
    let inferred = infer_shape(&module.computations, op, &operands, Some(stated))?;
    if !inferred.matches(stated) {
        bail!("its shape is given as {stated}, but its operands and attributes make it {inferred}");
    }
    Ok(())
}
