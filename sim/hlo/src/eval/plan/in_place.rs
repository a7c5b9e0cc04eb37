//! Orders the readers of an array before its update, which then needs no copy. XLA's copy insertion does likewise.

use std::collections::BTreeMap;

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};

use super::graph::{Graph, Kind, Node, NodeId};
use super::schedule::Draft;
use crate::Op;

impl Graph<'_> {
    /// Its first operand is what it updates.
    fn is_update(&self, node: &Node<'_>) -> bool {
        let op = &self.instruction(node.site).op;
        matches!((&node.kind, op), (Kind::Evaluate, Op::Scatter { .. } | Op::DynamicUpdateSlice))
    }

    /// Moves the small slices of an array, such as a grid's edges, before its first update. That renumbers the nodes.
    pub(super) fn take_slices_early(&mut self) {
        let (mut first_update, mut moved) = (SecondaryMap::<NodeId, Option<NodeId>>::new(), Vec::new());
        for (id, node) in &self.nodes {
            if self.is_update(node) {
                first_update[node.operands[0]].get_or_insert(id);
            } else if let (Kind::Evaluate, Op::Slice(_)) = (&node.kind, &self.instruction(node.site).op) {
                moved.extend(first_update[node.operands[0]].map(|update| (id, update)));
            }
        }
        if moved.is_empty() {
            return;
        }
        let mut places: PrimaryMap<NodeId, usize> = self.nodes.keys().map(|id| 2 * id.index() + 1).collect();
        moved.into_iter().for_each(|(slice, update)| places[slice] = 2 * update.index());
        let mut nodes = Vec::from_iter(std::mem::take(&mut self.nodes));
        nodes.sort_by_key(|&(id, _)| places[id]);
        let mut new_ids = SecondaryMap::with_default(NodeId::new(0));
        for (id, mut node) in nodes {
            node.operands.iter_mut().for_each(|operand| *operand = new_ids[*operand]);
            new_ids[id] = self.nodes.push(node);
        }
        self.results.iter_mut().for_each(|(_, node)| *node = new_ids[*node]);
    }
}

/// Puts off an update of an array that later steps still read, until its result is wanted. It may then be done in place.
pub(super) fn with_updates_late(graph: &Graph<'_>, drafts: Vec<Draft>) -> Vec<Draft> {
    let mut last_reader: SecondaryMap<NodeId, usize> = SecondaryMap::new();
    for (place, draft) in drafts.iter().enumerate() {
        draft.inputs.iter().for_each(|&input| last_reader[input] = place);
    }
    let (mut ordered, mut put_off) = (Vec::with_capacity(drafts.len()), BTreeMap::new());
    for (place, draft) in drafts.into_iter().enumerate() {
        ordered.extend(draft.inputs.iter().filter_map(|input| put_off.remove(&input.index())));
        if graph.is_update(&graph.nodes[draft.node]) && last_reader[draft.inputs[0]] > place {
            put_off.insert(draft.node.index(), draft);
        } else {
            ordered.push(draft);
        }
    }
    ordered.extend(put_off.into_values());
    ordered
}
