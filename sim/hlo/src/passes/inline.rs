//! Replaces each `call`, and each asynchronous pair around a computation, with the callee's instructions.

use cranelift_entity::{EntityRef, EntitySet, PrimaryMap, SecondaryMap};
use tpusim_tensor::Limit;

use super::dead_code::remove_uncalled;
use crate::ir::Names;
use crate::{Computation, ComputationId, InstrId, Instruction, Metadata, Module, Op, Result, bail};

/// The instructions keep their order. Results that a callee packs into a tuple reach their users directly.
pub fn inline_calls(module: &mut Module, limit: Limit) -> Result<bool> {
    let callers = outermost_callers(module);
    if callers.is_empty() {
        return Ok(false);
    }
    check_growth(module, &callers, limit)?;
    let effectful = module.effectful_computations();
    let inlined: Vec<Computation> = callers.iter().map(|&id| Inliner::inline(module, &effectful, id)).collect();
    for (id, computation) in callers.into_iter().zip(inlined) {
        module.computations[id] = computation;
    }
    remove_uncalled(module);
    Ok(true)
}

fn inlined_callee(op: &Op) -> Option<ComputationId> {
    match *op {
        Op::Call(callee) | Op::AsyncStart(callee) => Some(callee),
        _ => None,
    }
}

fn inlined_callees(computation: &Computation) -> impl Iterator<Item = ComputationId> {
    computation.instructions.values().filter_map(|instruction| inlined_callee(&instruction.op))
}

/// The computations that make calls and will remain. Expanding only these keeps a long chain of calls linear.
fn outermost_callers(module: &Module) -> Vec<ComputationId> {
    let mut remains = EntitySet::new();
    remains.insert(module.entry);
    for id in module.reachable_computations().iter() {
        let ops = module.computations[id].instructions.values().map(|instruction| &instruction.op);
        remains.extend(ops.filter(|op| inlined_callee(op).is_none()).flat_map(Op::callees));
    }
    remains.iter().filter(|&id| inlined_callees(&module.computations[id]).next().is_some()).collect()
}

fn check_growth(module: &Module, callers: &[ComputationId], limit: Limit) -> Result<()> {
    let mut sizes: SecondaryMap<ComputationId, usize> = SecondaryMap::new();
    for (id, computation) in &module.computations {
        let callees = inlined_callees(computation).map(|callee| sizes[callee]);
        sizes[id] = callees.fold(computation.instructions.len(), usize::saturating_add);
    }
    let before: usize = module.computations.values().map(|computation| computation.instructions.len()).sum();
    let after = callers.iter().map(|&id| sizes[id]).fold(0, usize::saturating_add);
    let added = after.saturating_sub(before);
    if limit.is_passed_by(added) {
        bail!(
            past = limit,
            "inlining the calls would add at least {added} instructions, over {limit}; put them in a loop"
        );
    }
    Ok(())
}

struct Inliner<'a> {
    effectful: &'a EntitySet<ComputationId>,
    instructions: PrimaryMap<InstrId, Instruction>,
    names: Names,
}

/// A computation that is being copied.
struct InlinedFrame<'a> {
    source: &'a Computation,
    /// What stands for each parameter, unless this is the outermost computation.
    arguments: Option<Vec<InstrId>>,
    /// The control predecessors of the calls that led here.
    after: Vec<InstrId>,
    /// The origin of the nearest call that has one.
    origin: &'a Metadata,
    /// What became of the instructions so far.
    copies: PrimaryMap<InstrId, Copied>,
    first: InstrId,
    /// One of the calls that led here is placed on the host.
    is_on_host: bool,
}

#[derive(Clone, Copy)]
struct Copied {
    value: InstrId,
    /// The new instructions that stand for it, from the first up to before the second.
    span: (InstrId, InstrId),
}

impl<'a> Inliner<'a> {
    fn inline(module: &'a Module, effectful: &'a EntitySet<ComputationId>, id: ComputationId) -> Computation {
        let (source, unknown) = (&module.computations[id], Metadata::default());
        let own = source.instructions.values().filter(|instruction| inlined_callee(&instruction.op).is_none());
        let names = own.map(|instruction| &instruction.name).collect();
        let mut inliner = Inliner { effectful, instructions: PrimaryMap::new(), names };
        let (mut frame, mut callers) = (inliner.frame(source, None, Vec::new(), &unknown), Vec::new());
        loop {
            if let Some(instruction) = frame.source.instructions.get(frame.copies.next_key()) {
                match inlined_callee(&instruction.op) {
                    Some(callee) => {
                        let inner = inliner.enter(&frame, instruction, &module.computations[callee]);
                        callers.push(std::mem::replace(&mut frame, inner));
                    }
                    None => inliner.copy(&mut frame, instruction),
                }
            } else if let Some(caller) = callers.pop() {
                let done = std::mem::replace(&mut frame, caller);
                let span = (done.first, inliner.instructions.next_key());
                frame.copies.push(Copied { value: done.copies[done.source.root].value, span });
            } else {
                return Computation {
                    name: source.name.clone(),
                    instructions: inliner.instructions,
                    parameters: source.parameters.iter().map(|&id| frame.copies[id].value).collect(),
                    root: frame.copies[source.root].value,
                };
            }
        }
    }

    fn frame<'f>(
        &self,
        source: &'f Computation,
        arguments: Option<Vec<InstrId>>,
        after: Vec<InstrId>,
        origin: &'f Metadata,
    ) -> InlinedFrame<'f> {
        let first = self.instructions.next_key();
        InlinedFrame { source, arguments, after, origin, copies: PrimaryMap::new(), first, is_on_host: false }
    }

    fn enter<'f>(&self, caller: &InlinedFrame<'f>, call: &'f Instruction, callee: &'f Computation) -> InlinedFrame<'f> {
        let arguments = call.operands.iter().map(|&operand| caller.copies[operand].value).collect();
        let frame = self.frame(callee, Some(arguments), self.predecessors(caller, call), caller.origin_of(call));
        InlinedFrame { is_on_host: caller.is_on_host || call.computes_on_host(), ..frame }
    }

    fn copy(&mut self, frame: &mut InlinedFrame, instruction: &Instruction) {
        let first = self.instructions.next_key();
        let value = self.existing_value(frame, instruction).unwrap_or_else(|| {
            let mut copy = instruction.clone();
            copy.operands.iter_mut().for_each(|operand| *operand = frame.copies[*operand].value);
            copy.control_predecessors = self.predecessors(frame, instruction);
            if frame.arguments.is_some() {
                copy.name = self.names.fresh(&copy.name);
                copy.metadata = frame.origin_of(instruction).clone();
            }
            if frame.is_on_host {
                copy.move_computation_to_host();
            }
            self.instructions.push(copy)
        });
        let span = match instruction.op {
            Op::AsyncUpdate | Op::AsyncDone => frame.copies[instruction.operands[0]].span,
            _ => (first, self.instructions.next_key()),
        };
        frame.copies.push(Copied { value, span });
    }

    /// The value of an instruction that only passes one on.
    fn existing_value(&self, frame: &InlinedFrame, instruction: &Instruction) -> Option<InstrId> {
        let operand = || frame.copies[instruction.operands[0]].value;
        match instruction.op {
            Op::Parameter(number) => frame.arguments.as_ref().map(|arguments| arguments[number]),
            Op::AsyncUpdate | Op::AsyncDone => Some(operand()),
            Op::GetTupleElement(index) if instruction.control_predecessors.is_empty() => {
                let tuple = &self.instructions[operand()];
                (tuple.op == Op::Tuple).then(|| tuple.operands[index])
            }
            _ => None,
        }
    }

    /// To come after a call is to come after its result and all its effects.
    fn predecessors(&self, frame: &InlinedFrame, instruction: &Instruction) -> Vec<InstrId> {
        let mut predecessors = frame.after.clone();
        for &predecessor in &instruction.control_predecessors {
            let Copied { value, span: (first, end) } = frame.copies[predecessor];
            let span = (first.index()..end.index()).map(InstrId::new);
            predecessors.extend(span.filter(|&id| id != value && self.instructions[id].op.has_effect(self.effectful)));
            predecessors.push(value);
        }
        predecessors
    }
}

impl<'a> InlinedFrame<'a> {
    fn origin_of(&self, instruction: &'a Instruction) -> &'a Metadata {
        if instruction.metadata == Metadata::default() { self.origin } else { &instruction.metadata }
    }
}
