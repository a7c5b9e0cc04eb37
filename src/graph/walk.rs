//! Walks over a graph's edges: order, reachability and consumers.

use std::mem;

use cranelift_entity::{EntityRef, EntitySet};

use super::{Graph, Node, NodeId, Output};
use crate::{Error, Result};

pub(crate) type NodeSet = EntitySet<NodeId>;

impl Node {
    /// The nodes that it reads, then those that it waits for.
    #[inline]
    pub fn sources(&self) -> impl Iterator<Item = NodeId> {
        self.inputs.iter().map(|input| input.node).chain(self.controls.iter().copied())
    }

    #[inline]
    fn source(&self, index: usize) -> Option<NodeId> {
        match self.inputs.get(index) {
            Some(input) => Some(input.node),
            None => self.controls.get(index - self.inputs.len()).copied(),
        }
    }
}

/// Whether the edge closes a Switch/Merge loop.
#[inline]
pub(crate) fn is_back_edge(source: &Node, consumer: &Node) -> bool {
    matches!(&*consumer.op, "Merge" | "RefMerge") && matches!(&*source.op, "NextIteration" | "RefNextIteration")
}

/// Every node after its sources, and otherwise in the graph's order. A loop's back edges don't count; any other
/// cycle is an error.
pub(crate) fn topological_order(graph: &Graph) -> Result<Vec<NodeId>> {
    order_or_cycle(graph).map_err(|cycle| {
        const SHOWN: usize = 8;
        let mut names: Vec<_> = cycle.iter().take(SHOWN).map(|&id| graph[id].to_string()).collect();
        names.push(if cycle.len() > SHOWN { "...".into() } else { format!("`{}`", graph[cycle[0]].name()) });
        Error::invalid(format!("the graph has a cycle: {}", names.join(" -> ")))
    })
}

/// As [`topological_order`], but gives the nodes of a cycle, each feeding the next.
pub(crate) fn order_or_cycle(graph: &Graph) -> Result<Vec<NodeId>, Vec<NodeId>> {
    let mut order = Vec::with_capacity(graph.len());
    let (mut seen, mut done) = (graph.table::<bool>(), graph.table::<bool>());
    let mut path: Vec<(NodeId, usize)> = Vec::new();
    for (root, _) in graph.iter() {
        if !mem::replace(&mut seen[root], true) {
            path.push((root, 0));
        }
        while let Some((id, next)) = path.last_mut() {
            let node = &graph[*id];
            let Some(source) = node.source(*next) else {
                done[*id] = true;
                order.push(*id);
                path.pop();
                continue;
            };
            *next += 1;
            if done[source] || is_back_edge(&graph[source], node) {
                continue;
            }
            if mem::replace(&mut seen[source], true) {
                let between = path.iter().rev().map(|&(id, _)| id).take_while(|&id| id != source);
                return Err([source].into_iter().chain(between).collect());
            }
            path.push((source, 0));
        }
    }
    Ok(order)
}

/// The roots and all that they depend on, by data or control.
pub(crate) fn reachable(graph: &Graph, roots: impl IntoIterator<Item = NodeId>) -> NodeSet {
    flood(roots, |id| graph[id].sources())
}

/// The roots and all that `neighbors` leads to from them.
pub(crate) fn flood<I: IntoIterator<Item = NodeId>>(
    roots: impl IntoIterator<Item = NodeId>,
    mut neighbors: impl FnMut(NodeId) -> I,
) -> NodeSet {
    let mut seen = NodeSet::new();
    let mut pending: Vec<_> = roots.into_iter().filter(|&root| seen.insert(root)).collect();
    while let Some(id) = pending.pop() {
        pending.extend(neighbors(id).into_iter().filter(|&next| seen.insert(next)));
    }
    seen
}

/// An edge, seen from its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Use {
    pub node: NodeId,
    /// Which of the consumer's inputs it is; none for a control edge.
    pub input: Option<u32>,
}

/// Who reads or waits for each node, as of the moment when the table was made.
pub(crate) struct Consumers {
    starts: Vec<usize>,
    uses: Vec<Use>,
}

impl Consumers {
    pub fn new(graph: &Graph) -> Consumers {
        let mut starts = vec![0; graph.id_bound() + 1];
        graph.iter().for_each(|(_, node)| node.sources().for_each(|source| starts[source.index() + 1] += 1));
        for index in 1..starts.len() {
            starts[index] += starts[index - 1];
        }
        let mut uses = vec![Use { node: NodeId::new(0), input: None }; starts[graph.id_bound()]];
        let mut next = starts.clone();
        for (id, node) in graph.iter() {
            for (index, source) in node.sources().enumerate() {
                uses[next[source.index()]] =
                    Use { node: id, input: (index < node.inputs.len()).then_some(index as u32) };
                next[source.index()] += 1;
            }
        }
        Consumers { starts, uses }
    }

    /// In the graph's order, and a consumer's inputs by slot. Empty for a node that is newer than the table.
    #[inline]
    pub fn of(&self, id: NodeId) -> &[Use] {
        self.starts.get(id.index() + 1).map_or(&[], |&end| &self.uses[self.starts[id.index()]..end])
    }

    /// The nodes that read or wait for a node, once for each edge.
    #[inline]
    pub fn nodes(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.of(id).iter().map(|edge| edge.node)
    }

    /// The data edges out of a node: the consumer, which of its inputs it is, and the output that it reads.
    pub fn reads(&self, graph: &Graph, id: NodeId) -> impl Iterator<Item = (NodeId, usize, Output)> {
        self.of(id).iter().filter_map(|edge| {
            let input = edge.input? as usize;
            Some((edge.node, input, graph[edge.node].inputs[input]))
        })
    }
}
