//! A `while` whose trips run as machine code, many in one call.

use std::sync::Arc;

use tpusim_native::{MOST_ELEMENTS, MOST_WAYS};
use tpusim_tensor::Tensor;

use super::graph::Graph;
use super::native::{self, Nest, Warmth};
use crate::eval::{CoreState, Evaluator, Numerics};
use crate::{ComputationId, InstrId, Instruction, Module, Op, Value};

pub struct HotLoop {
    module: Arc<Module>,
    numerics: Numerics,
    /// No condition is tested where the trips are given.
    condition: Option<ComputationId>,
    body: ComputationId,
    /// The instructions to compute: of those two, and of the branches and loops within.
    parts: Vec<(ComputationId, Vec<InstrId>)>,
    ways: Vec<Way>,
    warmth: Warmth,
}

/// A branch of a `conditional`; or of a `while`, another trip (0) or its end (1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Way {
    pub computation: ComputationId,
    pub instruction: InstrId,
    pub index: usize,
}

/// What one call of [`HotLoop::hurry`] has done.
#[derive(Default)]
pub struct Hurried {
    pub trips: u64,
    log: Option<Tensor>,
}

impl Hurried {
    /// The numbers of the [ways](HotLoop::ways) that those trips took, in order.
    pub fn ways(&self) -> &[u32] {
        self.log.as_ref().map(Tensor::as_slice::<u32>).map_or(&[], |log| &log[1..log[0] as usize])
    }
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
        let (mut parts, mut ways, mut pending) =
            (Vec::new(), Vec::new(), Vec::from_iter(condition.into_iter().chain([body])));
        while let Some(computation) = pending.pop() {
            let mut computed = Vec::new();
            for (instruction, it) in &module.computations[computation].instructions {
                if matches!(it.op, Op::While { .. } | Op::Conditional { .. }) {
                    ways.extend((0..it.op.callees().len()).map(|index| Way { computation, instruction, index }));
                    pending.extend(it.op.callees());
                    if it.given_trips.is_some() || ways.len() > MOST_WAYS {
                        return None;
                    }
                } else if matches!(it.op, Op::Parameter(_)) || !needed(computation, instruction) {
                    continue;
                } else if is_large_product(it) {
                    return None;
                }
                computed.push(instruction);
            }
            parts.push((computation, computed));
        }
        let evaluator = Evaluator { computations: &module.computations, numerics, core: &CoreState::default() };
        let warmth = Warmth::of(&Vec::from_iter(nest(evaluator, &parts, &ways).graphs.values()))?;
        Some(HotLoop { module: module.clone(), numerics, condition, body, parts, ways, warmth })
    }

    /// About how many instructions of the CPU a trip takes, with one trip of each loop within.
    pub fn work(&self) -> usize {
        self.warmth.work
    }

    /// Of the branches and loops within it.
    pub fn ways(&self) -> &[Way] {
        &self.ways
    }

    /// Lets the next call of [`HotLoop::hurry`] compile it, where many trips are sure to come.
    pub fn warm_up(&self) {
        self.warmth.wait(0);
    }

    /// Is to be called before each test of the condition. Once that has happened often enough, it takes up to `most`
    /// trips. `state` has the elements of the loop's tuple if `is_apart`, and else the one value.
    pub fn hurry(&self, state: &mut [Value], is_apart: bool, most: u64) -> Hurried {
        /// After a trip whose inner loops were too long for the log, so many are left to the caller.
        const REST: usize = 16;
        let compile = || {
            let core = &CoreState::default();
            let evaluator = Evaluator { computations: &self.module.computations, numerics: self.numerics, core };
            native::compile_loop(
                &nest(evaluator, &self.parts, &self.ways),
                (self.condition, self.body),
                state,
                is_apart,
            )
        };
        let Some(compiled) = self.warmth.compiled(compile) else { return Hurried::default() };
        let Some(mut tensors) = compiled.tensors(state) else { return Hurried::default() };
        state.fill(Value::Absent);
        let trips = compiled.run(&mut tensors, most);
        state.iter_mut().zip(compiled.results(&tensors)).for_each(|(slot, value)| *slot = value);
        if trips == 0 && most > 0 && !self.ways.is_empty() {
            self.warmth.wait(REST);
        }
        Hurried { trips, log: (!self.ways.is_empty()).then(|| tensors.swap_remove(native::LOG)) }
    }
}

/// Most loops that can't be compiled have one, and finding it spares building their graphs.
fn is_large_product(instruction: &Instruction) -> bool {
    matches!(instruction.op, Op::Dot { .. } | Op::Convolution { .. })
        && instruction.shape.as_array().is_some_and(|result| result.elements() > MOST_ELEMENTS)
}

fn nest<'a>(evaluator: Evaluator<'a>, parts: &[(ComputationId, Vec<InstrId>)], ways: &'a [Way]) -> Nest<'a> {
    let graph = |(id, instructions): &(ComputationId, Vec<InstrId>)| {
        (*id, Graph::of_run(evaluator, *id, instructions, &|at| at == evaluator.computations[*id].root))
    };
    Nest { graphs: parts.iter().map(graph).collect(), ways }
}
