//! A loop as machine code, with the branches and the loops within it.

use rustc_hash::FxHashMap;
use tpusim_native::{Array, Emitter, Loop};

use super::held::{Held, Memory};
use super::translate::translate;
use crate::eval::plan::graph::Graph;
use crate::eval::plan::{Site, Way};
use crate::{ComputationId, InstrId, Op};

/// Empty for a straight run.
#[derive(Default)]
pub(in crate::eval::plan) struct Nest<'a> {
    /// Each has its computation's root as its one result, if that is needed.
    pub graphs: FxHashMap<ComputationId, Graph<'a>>,
    /// The log has their numbers.
    pub ways: &'a [Way],
}

impl Nest<'_> {
    /// The trips of the outermost loop, which are given if it has no condition. Gives the state after them.
    pub(super) fn repeat(
        &self,
        (condition, body): (Option<ComputationId>, ComputationId),
        first: &Held,
        emitter: &mut Emitter<'_>,
        memory: &mut Memory,
    ) -> Option<Held> {
        let (written, state) = self.begin_loop(condition, first, emitter, memory)?;
        let next = self.call(body, state, emitter, memory)?;
        let next = memory.write_back(emitter, first, next)?;
        end_loop(written, first, &next, emitter, memory)
    }

    /// A `while` or a `conditional` within it.
    pub(super) fn steer(
        &self,
        site: Site,
        op: &Op,
        operands: &[&Held],
        emitter: &mut Emitter<'_>,
        memory: &mut Memory,
    ) -> Option<Held> {
        let first_way = self.ways.iter().position(|way| (way.computation, way.instruction) == site)?;
        // What a branch stored would be there only when it is taken.
        emitter.store(&Vec::from_iter(operands.iter().flat_map(|operand| operand.longs())))?;
        match op {
            Op::Conditional { branches } => self.branch(branches, first_way, operands, emitter, memory),
            &Op::While { condition, body } => {
                let (written, state) = self.begin_loop(Some(condition), operands[0], emitter, memory)?;
                emitter.note(first_way)?;
                let next = self.call(body, state, emitter, memory)?;
                let last = end_loop(written, operands[0], &next, emitter, memory)?;
                emitter.note(first_way + 1)?;
                // A trip that is given up must leave no trace.
                memory.is_untouched().then_some(last)
            }
            _ => None,
        }
    }

    /// Up to its body, whose argument it also gives.
    fn begin_loop(
        &self,
        condition: Option<ComputationId>,
        first: &Held,
        emitter: &mut Emitter<'_>,
        memory: &mut Memory,
    ) -> Option<(Loop, Held)> {
        let arrays = memory.small_arrays(emitter, first, first)?;
        let written = emitter.begin_loop(&arrays)?;
        let state = memory.with_small(first, &mut written.state.iter())?;
        if let Some(condition) = condition {
            let holds = self.call(condition, state.clone(), emitter, memory)?;
            let holds = memory.array(emitter, &holds).filter(|_| memory.is_untouched())?;
            emitter.test(&written, &holds)?;
        }
        Some((written, state))
    }

    fn branch(
        &self,
        branches: &[ComputationId],
        first_way: usize,
        operands: &[&Held],
        emitter: &mut Emitter<'_>,
        memory: &mut Memory,
    ) -> Option<Held> {
        let selector: Array = memory.array(emitter, operands[0])?;
        let (mut fork, before) = (emitter.fork(&selector, branches.len())?, memory.updates());
        let (mut form, mut after) = (None, before.clone());
        for (index, &branch) in branches.iter().enumerate() {
            emitter.begin_way(&fork, index);
            emitter.note(first_way + index)?;
            memory.set_updates(&before);
            let result = self.call(branch, operands[index + 1].clone(), emitter, memory)?;
            let arrays = memory.small_arrays(emitter, form.get_or_insert(result.clone()), &result)?;
            emitter.end_way(&mut fork, &arrays)?;
            after.iter_mut().zip(memory.updates()).for_each(|(most, own)| *most = own.max(*most));
        }
        memory.set_updates(&after);
        memory.with_small(&form?, &mut emitter.join(fork)?.iter())
    }

    fn call(&self, id: ComputationId, argument: Held, emitter: &mut Emitter<'_>, memory: &mut Memory) -> Option<Held> {
        let graph = &self.graphs[&id];
        if graph.is_parameter(graph.evaluator.computations[id].root) {
            return Some(argument);
        }
        let mut slot = |_: &mut _, _: &mut Memory, id: InstrId| {
            Some(if graph.is_parameter(id) { argument.clone() } else { Held::Absent })
        };
        Some(translate(graph, self, emitter, memory, &mut slot)?.pop().unwrap_or(Held::Absent))
    }
}

fn end_loop(written: Loop, first: &Held, next: &Held, emitter: &mut Emitter<'_>, memory: &Memory) -> Option<Held> {
    let next = memory.small_arrays(emitter, first, next)?;
    memory.with_small(first, &mut emitter.end_loop(written, &next)?.iter())
}
