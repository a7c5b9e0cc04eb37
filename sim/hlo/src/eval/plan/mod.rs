//! A straight run of instructions, prepared once and run many times.
//!
//! [`graph`] dissolves fusions and tuples, computes what is constant, and turns broadcasts, transposes, slices and
//! reshapes into views. [`fusion`] joins elementwise operations into single loops, which read those views directly as
//! products do. [`schedule`] gives every value that is left a place and a last use. A run that comes up often becomes
//! machine code if its arrays fit the cache, and so does a whole [`HotLoop`]. Of another run, the [`prelude`] may.

mod bulk;
mod fusion;
mod gathers;
mod graph;
mod hot_loop;
mod in_place;
mod native;
mod prelude;
mod repeats;
mod schedule;
mod steps;
mod window_update;

use std::sync::Arc;

use cranelift_entity::EntityRef;
pub use hot_loop::{HotLoop, Hurried, Way};
use rustc_hash::FxHashSet;

use self::graph::{Graph, Kind};
use self::native::Warmth;
use self::prelude::Prelude;
use self::steps::Steps;
use super::{CoreState, Evaluator, Numerics};
use crate::{ComputationId, InstrId, Module, Result, Value};

pub struct Plan {
    module: Arc<Module>,
    numerics: Numerics,
    steps: Steps,
    /// Only where machine code could take the place of some steps.
    candidate: Option<Box<Candidate>>,
}

/// An instruction of the module.
type Site = (ComputationId, InstrId);

struct Candidate {
    computation: ComputationId,
    instructions: Vec<InstrId>,
    /// Among the run's instructions and their operands.
    live_after: FxHashSet<InstrId>,
    /// The slots that the run reads for the last time.
    spent: Vec<usize>,
    results: Vec<usize>,
    whole: Option<Warmth>,
    prelude: Option<Warmth<Prelude>>,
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
        let (whole, prelude) = (Warmth::of(&[&graph]), Prelude::warmth(&graph));
        let candidate = (steps.steps.len() > FEW_STEPS && (whole.is_some() || prelude.is_some())).then(|| {
            let slots = Vec::from_iter(graph.nodes.values().filter_map(|node| match node.kind {
                Kind::Slot { instruction, .. } => Some(instruction),
                _ => None,
            }));
            Box::new(Candidate {
                computation,
                instructions: instructions.to_vec(),
                live_after: slots.iter().chain(instructions).copied().filter(|&id| live_after(id)).collect(),
                spent: slots.into_iter().filter(|&id| !live_after(id)).map(InstrId::index).collect(),
                results: graph.results.iter().map(|(id, _)| id.index()).collect(),
                whole,
                prelude,
            })
        });
        Ok(Plan { module: module.clone(), numerics, steps, candidate })
    }

    /// Reads operands from `slots`, which is indexed by [`InstrId`], and leaves there what is live afterwards. Any
    /// other value that the run reads may be taken.
    pub fn run(&self, slots: &mut [Value], core: &CoreState) -> Result<()> {
        let evaluator = Evaluator { computations: &self.module.computations, numerics: self.numerics, core };
        let as_code = self.candidate.as_ref().and_then(|candidate| candidate.run(slots, evaluator));
        as_code.unwrap_or_else(|| self.steps.run(slots, evaluator))
    }

    /// Lets the next run compile it, or else its prelude.
    pub fn warm_up(&self) {
        let Some(candidate) = &self.candidate else { return };
        candidate.whole.iter().for_each(|warmth| warmth.wait(0));
        candidate.prelude.iter().for_each(|warmth| warmth.wait(0));
    }

    /// Whether all of it has become machine code.
    pub fn is_compiled(&self) -> bool {
        self.candidate.iter().flat_map(|candidate| &candidate.whole).any(Warmth::is_compiled)
    }

    pub fn has_compiled_prelude(&self) -> bool {
        self.candidate.iter().flat_map(|candidate| &candidate.prelude).any(Warmth::is_compiled)
    }
}

impl Candidate {
    /// `None` if there is no code for these operands, or not yet.
    fn run(&self, slots: &mut [Value], evaluator: Evaluator<'_>) -> Option<Result<()>> {
        let graph =
            || Graph::of_run(evaluator, self.computation, &self.instructions, &|id| self.live_after.contains(&id));
        let whole = self.whole.as_ref();
        if let Some(compiled) = whole.and_then(|warmth| warmth.compiled(|| native::compile_run(&graph(), slots))) {
            let mut tensors = compiled.tensors(slots)?;
            self.spent.iter().for_each(|&slot| slots[slot] = Value::Absent);
            compiled.run(&mut tensors, 0);
            self.results.iter().zip(compiled.results(&tensors)).for_each(|(&slot, value)| slots[slot] = value);
            return Some(Ok(()));
        }
        let prelude = self.prelude.as_ref().filter(|_| whole.is_none_or(Warmth::has_failed))?;
        prelude.compiled(|| Prelude::compile(graph(), slots))?.run(slots, evaluator)
    }
}
