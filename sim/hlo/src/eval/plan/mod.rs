//! A straight run of instructions, prepared once and run many times.
//!
//! [`graph`] dissolves fusions and tuples, computes what is constant, and turns broadcasts, transposes, slices and
//! reshapes into views. [`fusion`] joins elementwise operations into single loops, which read those views directly as
//! products do. [`schedule`] gives every value that is left a place and a last use. A run that comes up often becomes
//! machine code if its arrays fit the cache, and so does a whole [`HotLoop`].

mod bulk;
mod fusion;
mod gathers;
mod graph;
mod hot_loop;
mod native;
mod repeats;
mod schedule;
mod steps;

use std::sync::Arc;

use cranelift_entity::EntityRef;
pub use hot_loop::{HotLoop, Hurried, Way};
use rustc_hash::FxHashSet;

use self::graph::{Graph, Kind};
use self::native::{Compiled, Warmth};
use self::steps::Steps;
use super::{CoreState, Evaluator, Numerics};
use crate::{ComputationId, InstrId, Module, Result, Value};

pub struct Plan {
    module: Arc<Module>,
    numerics: Numerics,
    steps: Steps,
    /// Only where machine code could take the place of the steps.
    candidate: Option<Box<Candidate>>,
}

/// An instruction of the module.
type Site = (ComputationId, InstrId);

struct Candidate {
    computation: ComputationId,
    instructions: Vec<InstrId>,
    live_after: FxHashSet<InstrId>,
    /// The slots that the run reads for the last time.
    spent: Vec<usize>,
    results: Vec<usize>,
    warmth: Warmth,
}

impl Plan {
    /// Prepares `instructions`, which are pure and in an order that they can run in. `live_after` says which values,
    /// from the run or from before it, are still needed when it ends.
    pub fn new(
        module: &Arc<Module>,
        computation: ComputationId,
        instructions: &[InstrId],
        live_after: impl Fn(InstrId) -> bool,
        numerics: Numerics,
    ) -> Result<Plan> {
        /// Up to here the steps take no longer than a call of machine code.
        const FEW_STEPS: usize = 2;
        let evaluator = Evaluator { computations: &module.computations, numerics, core: &CoreState::default() };
        let graph = Graph::of_run(evaluator, computation, instructions, &live_after);
        let steps = schedule::schedule(&graph)?;
        let candidate = Warmth::of(&[&graph]).filter(|_| steps.steps.len() > FEW_STEPS).map(|warmth| {
            let slots = graph.nodes.values().filter_map(|node| match node.kind {
                Kind::Slot { instruction, .. } => Some(instruction),
                _ => None,
            });
            Box::new(Candidate {
                computation,
                instructions: instructions.to_vec(),
                live_after: instructions.iter().copied().filter(|&id| live_after(id)).collect(),
                spent: slots.filter(|&id| !live_after(id)).map(InstrId::index).collect(),
                results: graph.results.iter().map(|(id, _)| id.index()).collect(),
                warmth,
            })
        });
        Ok(Plan { module: module.clone(), numerics, steps, candidate })
    }

    /// Reads operands from `slots`, which is indexed by [`InstrId`], and leaves there what is live afterwards. Any
    /// other value that the run reads may be taken.
    pub fn run(&self, slots: &mut [Value], core: &CoreState) -> Result<()> {
        let evaluator = Evaluator { computations: &self.module.computations, numerics: self.numerics, core };
        if let Some(candidate) = &self.candidate
            && let Some(compiled) = candidate.warmth.compiled(|| candidate.compile(evaluator, slots))
            && let Some(mut tensors) = compiled.tensors(slots)
        {
            candidate.spent.iter().for_each(|&slot| slots[slot] = Value::Absent);
            compiled.run(&mut tensors, 0);
            candidate.results.iter().zip(compiled.results(&tensors)).for_each(|(&slot, value)| slots[slot] = value);
            return Ok(());
        }
        self.steps.run(slots, evaluator)
    }

    /// Lets the next run compile it, if it can be.
    pub fn warm_up(&self) {
        self.candidate.iter().for_each(|candidate| candidate.warmth.wait(0));
    }

    /// Whether it has become machine code.
    pub fn is_compiled(&self) -> bool {
        self.candidate.as_ref().is_some_and(|candidate| candidate.warmth.is_compiled())
    }
}

impl Candidate {
    fn compile(&self, evaluator: Evaluator<'_>, slots: &[Value]) -> Option<Compiled> {
        let graph = Graph::of_run(evaluator, self.computation, &self.instructions, &|id| self.live_after.contains(&id));
        native::compile_run(&graph, slots)
    }
}
