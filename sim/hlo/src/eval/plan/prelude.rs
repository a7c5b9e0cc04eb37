//! Machine code for the small work of a run that can't be compiled whole, as far as that needs nothing of the rest.
//! A sampler's trip splits its key in hundreds of scalar operations, before it touches a large array.

use cranelift_entity::{EntitySet, PrimaryMap};
use tpusim_native::Array;

use super::graph::{Graph, Kind, Node, NodeId};
use super::native::{self, Compiled, Warmth};
use super::schedule::schedule;
use super::steps::Steps;
use crate::eval::{Evaluator, Numerics};
use crate::{Op, Result, Value};

/// On longer arrays the interpreter's loops are about as fast, and the code would be long.
const MOST_ELEMENTS: usize = 64;
/// Fewer are not worth a call of machine code.
const LEAST_NODES: usize = 32;

pub(super) struct Prelude {
    code: Compiled,
    /// They are given the code's results.
    rest: Steps,
}

impl Prelude {
    /// `None` unless the graph has enough for a prelude.
    pub fn warmth(graph: &Graph<'_>) -> Option<Warmth<Prelude>> {
        let early = early_nodes(graph);
        let work = Vec::from_iter(graph.nodes.iter().filter(|&(id, node)| early.contains(id) && is_work(node)));
        let is_worth_it = work.len() >= LEAST_NODES && !matches!(graph.evaluator.numerics, Numerics::Nudged(_));
        is_worth_it.then(|| Warmth::of_nodes(work.iter().map(|&(_, node)| (graph, node))))?
    }

    /// The code is for operands of the form that `slots` now has.
    pub fn compile(mut graph: Graph<'_>, slots: &[Value]) -> Option<Prelude> {
        let handed_on = handed_on(&graph, &early_nodes(&graph));
        let own_results = handed_on.iter().map(|&id| (graph.nodes[id].site.1, id)).collect();
        let results = std::mem::replace(&mut graph.results, own_results);
        let code = native::compile_run(&graph, slots)?;
        graph.results = results;
        for (place, &id) in handed_on.iter().enumerate() {
            graph.nodes[id].kind = Kind::Given(place);
            graph.nodes[id].operands.clear();
        }
        Some(Prelude { code, rest: schedule(&graph).ok()? })
    }

    /// As [`Plan::run`](super::Plan::run). `None` if the operands have another form, and nothing was done.
    pub fn run(&self, slots: &mut [Value], evaluator: Evaluator<'_>) -> Option<Result<()>> {
        let mut tensors = self.code.tensors(slots)?;
        self.code.run(&mut tensors, 0);
        let given = self.code.results(&tensors).collect();
        // The rest may update an operand in place.
        drop(tensors);
        Some(self.rest.run_given(given, slots, evaluator))
    }
}

fn is_work(node: &Node<'_>) -> bool {
    matches!(node.kind, Kind::Elementwise(_) | Kind::Evaluate)
}

/// The nodes that the prelude can have: what is there from the start, and small work on that.
fn early_nodes(graph: &Graph<'_>) -> EntitySet<NodeId> {
    let is_small =
        |id| graph.nodes[id].array.is_some_and(|(dtype, len)| len <= MOST_ELEMENTS && Array::can_hold(dtype, len));
    let mut early = EntitySet::new();
    for (id, node) in &graph.nodes {
        let suits = match (&node.kind, &graph.instruction(node.site).op) {
            (Kind::Slot { .. } | Kind::Constant(Value::Array(_)) | Kind::Part(_), _) => true,
            (Kind::View(_), _) | (Kind::Evaluate, Op::Slice(_) | Op::DynamicSlice) => is_small(id),
            (Kind::Elementwise(_), _) | (Kind::Evaluate, Op::Concatenate { .. }) => {
                is_small(id) && node.operands.iter().all(|&operand| is_small(operand))
            }
            _ => false,
        };
        if suits && node.operands.iter().all(|&operand| early.contains(operand)) {
            early.insert(id);
        }
    }
    early
}

/// The early work that later nodes read, directly or through a view, or that is a result of the run.
fn handed_on(graph: &Graph<'_>, early: &EntitySet<NodeId>) -> Vec<NodeId> {
    let mut is_read: PrimaryMap<NodeId, bool> = graph.nodes.keys().map(|_| false).collect();
    let later = graph.nodes.iter().filter(|&(id, _)| !early.contains(id)).flat_map(|(_, node)| &node.operands);
    later.chain(graph.results.iter().map(|(_, node)| node)).for_each(|&id| is_read[graph.viewed(id).0] = true);
    graph.nodes.keys().filter(|&id| is_read[id] && early.contains(id) && is_work(&graph.nodes[id])).collect()
}
