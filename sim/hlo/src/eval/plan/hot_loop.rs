//! A `while` on small arrays whose trips run as machine code, many in one call.

use std::sync::Arc;

use super::graph::Graph;
use super::native::{self, Warmth};
use crate::eval::{CoreState, Evaluator, Numerics};
use crate::{ComputationId, InstrId, Module, Op, Value};

pub struct HotLoop {
    module: Arc<Module>,
    numerics: Numerics,
    /// The instructions to compute: of the body, and of the condition unless the trips are given.
    parts: Vec<(ComputationId, Vec<InstrId>)>,
    warmth: Warmth,
}

impl HotLoop {
    /// `None` unless the loop could become machine code. Only what is `needed` is computed, and that must be pure.
    pub fn new(
        module: &Arc<Module>,
        condition: Option<ComputationId>,
        body: ComputationId,
        needed: impl Fn(ComputationId, InstrId) -> bool,
        numerics: Numerics,
    ) -> Option<HotLoop> {
        let part = |id: ComputationId| {
            let computed =
                module.computations[id].instructions.iter().filter(|(_, it)| !matches!(it.op, Op::Parameter(_)));
            (id, computed.map(|(at, _)| at).filter(|&at| needed(id, at)).collect())
        };
        let parts = Vec::from_iter([Some(body), condition].into_iter().flatten().map(part));
        let evaluator = Evaluator { computations: &module.computations, numerics, core: &CoreState::default() };
        let warmth = Warmth::of(&Vec::from_iter(&graphs(evaluator, &parts)))?;
        Some(HotLoop { module: module.clone(), numerics, parts, warmth })
    }

    /// About how many instructions of the CPU a trip takes.
    pub fn size(&self) -> usize {
        self.warmth.size
    }

    /// Lets the next call of [`HotLoop::hurry`] compile it, where many trips are sure to come.
    pub fn warm_up(&self) {
        self.warmth.warm_up();
    }

    /// Is to be called before each test of the condition. Once that has happened often enough, it takes up to `most`
    /// trips, and says how many. `state` has the elements of the loop's tuple if `is_apart`, and else the one value.
    pub fn hurry(&self, state: &mut [Value], is_apart: bool, most: u64) -> u64 {
        let compile = || {
            let core = &CoreState::default();
            let evaluator = Evaluator { computations: &self.module.computations, numerics: self.numerics, core };
            let graphs = graphs(evaluator, &self.parts);
            native::compile_loop(graphs.get(1), &graphs[0], state, is_apart)
        };
        let Some(compiled) = self.warmth.compiled(compile) else { return 0 };
        let Some(mut tensors) = compiled.tensors(state) else { return 0 };
        state.fill(Value::Absent);
        let trips = compiled.run(&mut tensors, most);
        state.iter_mut().zip(compiled.results(&tensors)).for_each(|(slot, value)| *slot = value);
        trips
    }
}

fn graphs<'a>(evaluator: Evaluator<'a>, parts: &[(ComputationId, Vec<InstrId>)]) -> Vec<Graph<'a>> {
    let graph = |(id, instructions): &(ComputationId, Vec<InstrId>)| {
        Graph::of_run(evaluator, *id, instructions, &|at| at == evaluator.computations[*id].root)
    };
    parts.iter().map(graph).collect()
}
