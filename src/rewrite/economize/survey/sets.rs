//! Sets of a scope's nodes that could move together.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::Scope;
use crate::graph::{NodeId, NodeSet, Output, flood};
use crate::rewrite::edit::{OrderedMap, OrderedSet};

impl Scope {
    /// The nodes that `admits`, given the set so far, which is asked sources first.
    pub fn forwards(&self, admits: impl Fn(NodeId, &NodeSet) -> bool) -> NodeSet {
        collect(self.order.iter().copied(), admits)
    }

    /// Likewise, consumers first.
    pub fn backwards(&self, admits: impl Fn(NodeId, &NodeSet) -> bool) -> NodeSet {
        collect(self.order.iter().rev().copied(), admits)
    }

    pub fn listed(&self, set: &NodeSet) -> Vec<NodeId> {
        self.order.iter().copied().filter(|&id| set.contains(id)).collect()
    }

    /// The roots, and all within the set that they read.
    pub fn with_inputs(&self, roots: impl IntoIterator<Item = NodeId>, set: &NodeSet) -> NodeSet {
        flood(roots, |id| self.node(id).inputs.iter().map(|input| input.node).filter(|&it| set.contains(it)))
    }

    /// Shrinks a set that is to run ahead of the other nodes, until they get only numbers of known size from its host
    /// work. What follows a node that is dropped is dropped too.
    pub fn hand_over_only_numbers(&self, set: &mut NodeSet) {
        let mut pending = self.listed(set);
        while let Some(id) = pending.pop() {
            let is_stranded = |(reader, _, value)| !set.contains(reader) && self.bytes(value).is_none();
            if set.contains(id) && self.is_host_work(id) && self.reads(id).any(is_stranded) {
                let mut dropped = vec![id];
                while let Some(id) = dropped.pop() {
                    if set.contains(id) {
                        set.remove(id);
                        dropped.extend(self.consumers.nodes(id));
                        pending.extend(self.node(id).sources());
                    }
                }
            }
        }
    }

    /// What the nodes read of the others, each once.
    pub fn inputs_of(&self, nodes: &[NodeId]) -> Vec<Output> {
        let members = FxHashSet::from_iter(nodes);
        let inputs = nodes.iter().flat_map(|&id| &self.node(id).inputs).filter(|input| !members.contains(&input.node));
        Vec::from_iter(OrderedSet::from_iter(inputs.copied()))
    }

    /// What the others read of the nodes, each once.
    pub fn outputs_of(&self, nodes: &[NodeId]) -> Vec<Output> {
        let members = FxHashSet::from_iter(nodes);
        let reads = nodes.iter().flat_map(|&id| self.reads(id)).filter(|(reader, ..)| !members.contains(reader));
        Vec::from_iter(OrderedSet::from_iter(reads.map(|(.., value)| value)))
    }

    /// The parts of the set that edges hold together, each in order.
    pub fn components(&self, set: &NodeSet) -> Vec<Vec<NodeId>> {
        let (mut groups, listed) = (DisjointSets::default(), self.listed(set));
        for &id in &listed {
            self.node(id).sources().filter(|&source| set.contains(source)).for_each(|source| groups.join(id, source));
        }
        groups.split(listed).into_values().collect()
    }
}

fn collect(order: impl Iterator<Item = NodeId>, admits: impl Fn(NodeId, &NodeSet) -> bool) -> NodeSet {
    let mut set = NodeSet::new();
    for id in order {
        if admits(id, &set) {
            set.insert(id);
        }
    }
    set
}

/// Disjoint sets of nodes.
#[derive(Default)]
pub struct DisjointSets(SecondaryMap<NodeId, Option<NodeId>>);

impl DisjointSets {
    pub fn leader(&mut self, mut id: NodeId) -> NodeId {
        while let Some(parent) = self.0[id] {
            self.0[id] = self.0[parent].or(Some(parent));
            id = parent;
        }
        id
    }

    pub fn join(&mut self, one: NodeId, other: NodeId) {
        let (one, other) = (self.leader(one), self.leader(other));
        if one != other {
            self.0[one.max(other)] = Some(one.min(other));
        }
    }

    /// By leader.
    pub fn split(&mut self, nodes: impl IntoIterator<Item = NodeId>) -> OrderedMap<NodeId, Vec<NodeId>> {
        let mut parts = OrderedMap::<_, Vec<_>>::default();
        nodes.into_iter().for_each(|id| parts.entry(self.leader(id)).or_default().push(id));
        parts
    }
}
