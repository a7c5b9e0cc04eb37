//! Runs and loops as machine code: when they are compiled, and how values get in and out.

mod held;
mod long;
mod nest;
mod state;
mod translate;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranelift_entity::EntityRef;
use smallvec::SmallVec;
use tpusim_native::{Code, MOST_ELEMENTS};
use tpusim_tensor::{DType, Dims, Tensor};

use self::held::{Held, Memory};
pub(super) use self::nest::Nest;
use self::translate::translate;
use super::graph::{Graph, Kind, Node};
use crate::eval::Numerics;
use crate::{ComputationId, InstrId, Op, Value};

/// Which of its tensors is the log, if a loop has ways.
pub(super) const LOG: usize = 0;

/// Counts runs until interpreting them has cost about what compiling does.
pub(super) struct Warmth<T = Compiled> {
    /// Roughly the instructions of the CPU that a run would execute.
    pub work: usize,
    runs_to_go: AtomicUsize,
    compiled: OnceLock<Option<T>>,
}

impl<T> Warmth<T> {
    /// `None` if it is plain that the graphs can't become machine code.
    pub fn of(graphs: &[&Graph<'_>]) -> Option<Warmth<T>> {
        Warmth::of_nodes(graphs.iter().flat_map(|&graph| graph.nodes.values().map(move |node| (graph, node))))
    }

    pub fn of_nodes<'g>(all: impl Iterator<Item = (&'g Graph<'g>, &'g Node<'g>)>) -> Option<Warmth<T>> {
        /// What compiling costs at least, and for each instruction, in interpreted nodes.
        const COST: (usize, usize) = (4000, 150);
        const MOST_SIZE: usize = 8000;
        /// The instructions of a node on long arrays, and how many of their vectors take as long as an interpreted node.
        const LONG_NODE: usize = 16;
        const VECTORS_PER_NODE: usize = 256;
        let (mut nodes, mut size, mut in_loops) = (1, 1, 0);
        for (graph, node) in all {
            let len = node.array.map_or(1, |(_, len)| len);
            match (&node.kind, &graph.instruction(node.site).op) {
                _ if matches!(graph.evaluator.numerics, Numerics::Nudged(_)) => return None,
                (Kind::Slot { .. } | Kind::Constant(_) | Kind::View(_) | Kind::Tuple | Kind::Part(_), _) => continue,
                (Kind::Evaluate, Op::DynamicUpdateSlice | Op::Scatter { .. }) => size += 8,
                (Kind::Evaluate, Op::While { .. } | Op::Conditional { .. }) => size += 8,
                (Kind::Elementwise(_) | Kind::Dot { .. } | Kind::Evaluate, _) if len <= MOST_ELEMENTS => {
                    size += len.div_ceil(4)
                }
                _ => {
                    let vectors = long::length(graph, node)? / 4;
                    (size, in_loops) = (size + LONG_NODE, in_loops + vectors);
                    nodes += vectors / VECTORS_PER_NODE;
                }
            }
            if let Kind::Dot { .. } = node.kind {
                in_loops += node.operands.iter().map(|&factor| graph.len(factor)).sum::<usize>();
            }
            nodes += 1;
        }
        let runs_to_go = AtomicUsize::new((COST.0 + COST.1 * size) / nodes);
        (size <= MOST_SIZE).then(|| Warmth { work: size + in_loops, runs_to_go, compiled: OnceLock::new() })
    }

    /// Counts a run.
    #[inline]
    pub fn compiled(&self, compile: impl FnOnce() -> Option<T>) -> Option<&T> {
        match self.runs_to_go.load(Ordering::Relaxed) {
            0 => self.compiled.get_or_init(compile).as_ref(),
            runs => {
                self.runs_to_go.store(runs - 1, Ordering::Relaxed);
                None
            }
        }
    }

    /// Sets how many runs are still to be interpreted.
    pub fn wait(&self, runs: usize) {
        self.runs_to_go.store(runs, Ordering::Relaxed);
    }

    pub fn is_compiled(&self) -> bool {
        matches!(self.compiled.get(), Some(Some(_)))
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.compiled.get(), Some(None))
    }
}

pub(super) struct Compiled {
    code: Code,
    /// For each tensor of the code.
    origins: Vec<Origin>,
    /// The given values that were absent when it was compiled.
    absent: Vec<Path>,
    outcomes: Vec<Outcome>,
}

/// An index into the given values, and then into each tuple on the way.
type Path = SmallVec<[usize; 2]>;

enum Origin {
    Given(Path, DType, usize),
    Constant(Tensor),
    Blank(DType, Dims),
}

enum Outcome {
    Absent,
    Tensor(usize, Dims),
    Tuple(Vec<Outcome>),
}

impl Compiled {
    /// What the code runs on, unless `given` differs in form from what it was compiled for.
    #[inline]
    pub fn tensors(&self, given: &[Value]) -> Option<SmallVec<[Tensor; 8]>> {
        let at = |path: &Path| {
            path[1..].iter().try_fold(&given[path[0]], |value, &index| match value {
                Value::Tuple(parts) => parts.get(index),
                _ => None,
            })
        };
        self.absent.iter().try_for_each(|path| matches!(at(path), Some(Value::Absent)).then_some(()))?;
        let mut tensors = SmallVec::with_capacity(self.origins.len());
        for origin in &self.origins {
            tensors.push(match origin {
                Origin::Given(path, dtype, len) => {
                    at(path)?.as_tensor().filter(|it| it.dtype() == *dtype && it.len() == *len)?.clone()
                }
                Origin::Constant(tensor) => tensor.clone(),
                Origin::Blank(dtype, dims) => Tensor::blank(*dtype, dims),
            });
        }
        Some(tensors)
    }

    pub fn run(&self, tensors: &mut [Tensor], most_trips: u64) -> u64 {
        self.code.run(tensors, most_trips)
    }

    pub fn results(&self, tensors: &[Tensor]) -> impl Iterator<Item = Value> {
        self.outcomes.iter().map(|outcome| outcome.value(tensors))
    }
}

impl Outcome {
    fn value(&self, tensors: &[Tensor]) -> Value {
        match self {
            Outcome::Absent => Value::Absent,
            Outcome::Tensor(index, dims) => Value::Array(tensors[*index].clone().reshaped(dims)),
            Outcome::Tuple(parts) => Value::Tuple(parts.iter().map(|part| part.value(tensors)).collect()),
        }
    }
}

/// The results are those of the graph. The code is for operands of the form that `slots` now has.
pub(super) fn compile_run(graph: &Graph<'_>, slots: &[Value]) -> Option<Compiled> {
    let (code, (memory, outcomes)) = Code::compile(|emitter| {
        let mut memory = Memory::default();
        let mut slot = |emitter: &mut _, memory: &mut Memory, id: InstrId| {
            memory.take_in(emitter, &slots[id.index()], Path::from_slice(&[id.index()]))
        };
        let results = translate(graph, &Nest::default(), emitter, &mut memory, &mut slot)?;
        let outcomes = memory.hand_out(emitter, &results)?;
        Some((memory, outcomes))
    })?;
    Some(memory.compiled(code, outcomes))
}

/// The results take the places of `state`.
pub(super) fn compile_loop(
    nest: &Nest<'_>,
    parts: (Option<ComputationId>, ComputationId),
    state: &[Value],
    is_apart: bool,
) -> Option<Compiled> {
    let (code, (memory, outcomes)) = Code::compile(|emitter| {
        let mut memory = Memory::default();
        if !nest.ways.is_empty() {
            memory.keep_log(emitter);
        }
        let given =
            state.iter().enumerate().map(|(index, value)| memory.take_in(emitter, value, Path::from_slice(&[index])));
        let given = Held::Tuple(given.collect::<Option<_>>()?);
        let last = nest.repeat(parts, &if is_apart { given } else { given.part(0)? }, emitter, &mut memory)?;
        let outcomes = match memory.hand_out(emitter, &[last])?.pop()? {
            Outcome::Tuple(elements) if is_apart => elements,
            whole => vec![whole],
        };
        Some((memory, outcomes))
    })?;
    Some(memory.compiled(code, outcomes))
}
