//! Which nodes run.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Entry;
use crate::graph::transfer::{End, Side};
use crate::graph::{Consumers, Function, Graph, Library, Name, Node, NodeId, NodeSet, Output, callees_first, marks};
use crate::ops;

/// Knows which nodes matter although nothing reads them.
pub(super) struct Pruner<'a> {
    library: &'a Library,
    with_effects: FxHashSet<Name>,
}

impl<'a> Pruner<'a> {
    pub fn new(library: &'a Library) -> Pruner<'a> {
        let mut pruner = Pruner { library, with_effects: FxHashSet::default() };
        for name in callees_first(library, library.keys().cloned().collect(), |_| true) {
            if library[&name].body.iter().any(|(_, node)| pruner.has_effects(node)) {
                pruner.with_effects.insert(name);
            }
        }
        pruner
    }

    fn has_effects(&self, node: &Node) -> bool {
        let only_reads = matches!(
            &*node.op,
            "ReadVariableOp" | "ReadVariableXlaSplitND" | "VarHandleOp" | "ResourceGather" | "VariableShape"
        );
        End::of(node).iter().any(|end| end.is_feed || end.side == Side::Host)
            || node.op == "TPUExecute"
            || marks::is_cluster_call(&node.op)
            || ops::find(&node.op).is_some_and(|op| op.is_stateful && !op.is_random && !only_reads)
            || node.functions(self.library).any(|function| self.with_effects.contains(&function.name))
                && node.call_kind(self.library).is_some()
    }

    /// A call gives the results, and has every effect of the body.
    pub fn call_of(&self, function: &Function) -> Entry {
        let body = &function.body;
        let effects = body.iter().filter(|(_, node)| self.has_effects(node)).map(|(id, _)| id);
        let awaited = function.results.iter().flat_map(|&result| body[result].controls.iter().copied());
        Entry {
            feeds: function.args.iter().map(|arg| arg.output(0)).collect(),
            fetches: function.results.iter().map(|&result| body[result].inputs[0]).collect(),
            targets: effects.chain(awaited).chain(function.control_results.iter().copied()).collect(),
        }
    }

    /// What the fetches and targets depend on, short of the feeds. Launching a cluster brings in all its replicas, all
    /// that holds its key, and the effects of its regions.
    pub fn live(&self, graph: &Graph, entry: &Entry) -> NodeSet {
        let fed: FxHashSet<Output> = entry.feeds.iter().copied().collect();
        let is_input = |id: NodeId| graph[id].sources().next().is_none() && fed.contains(&id.output(0));
        let mut companions = None;
        let mut live = NodeSet::new();
        let mut pending: Vec<NodeId> = entry.targets.iter().copied().filter(|&id| !is_input(id)).collect();
        pending.extend(entry.fetches.iter().filter(|fetch| !fed.contains(fetch)).map(|fetch| fetch.node));
        while let Some(id) = pending.pop() {
            if !live.insert(id) {
                continue;
            }
            let node = &graph[id];
            pending.extend(node.inputs.iter().filter(|input| !fed.contains(input)).map(|input| input.node));
            pending.extend(node.controls.iter().copied().filter(|&control| !is_input(control)));
            if let Some(cluster) = node.mark(marks::COMPILED_CLUSTER) {
                let (consumers, effects) =
                    companions.get_or_insert_with(|| (Consumers::new(graph), self.effects(graph)));
                pending.extend(effects.remove(cluster).unwrap_or_default());
                pending.extend(key_holders(graph, consumers, id.output(1)));
            }
        }
        live
    }

    /// The nodes with effects, by cluster.
    fn effects<'g>(&self, graph: &'g Graph) -> FxHashMap<&'g Name, Vec<NodeId>> {
        let mut by_cluster = FxHashMap::<_, Vec<_>>::default();
        for (id, node) in graph.iter() {
            if let Some(cluster) = node.cluster().filter(|_| self.has_effects(node)) {
                by_cluster.entry(cluster).or_default().push(id);
            }
        }
        by_cluster
    }
}

fn key_holders(graph: &Graph, consumers: &Consumers, key: Output) -> Vec<NodeId> {
    let (mut holders, mut seen, mut carriers) = (Vec::new(), NodeSet::new(), vec![key]);
    while let Some(carrier) = carriers.pop() {
        for (reader, ..) in consumers.reads(graph, carrier.node).filter(|&(_, _, read)| read == carrier) {
            match &*graph[reader].op {
                _ if !seen.insert(reader) => {}
                "Identity" | "Enter" | "Merge" | "Switch" => carriers.extend([reader.output(0), reader.output(1)]),
                _ => holders.push(reader),
            }
        }
    }
    holders
}
