//! Orders a graph so that the nodes of each group come together, and cuts a group only where a cycle demands it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::hash::Hash;
use std::mem;

use cranelift_entity::SecondaryMap;

use super::edit::OrderedMap;
use crate::Result;
use crate::graph::{Consumers, Graph, NodeId, topological_order};

pub(super) enum NextUp {
    Single(NodeId),
    /// A group or a part of one, in topological order. No path leads out of it and back.
    Group(Vec<NodeId>),
}

#[derive(Default)]
struct ScheduledGroup {
    /// How many of its nodes are not ready yet.
    waiting: usize,
    /// Its nodes that are ready, and held back for the others.
    held: Vec<NodeId>,
    /// For each edge that leaves the held nodes for the outside, its consumer.
    blocked: Vec<NodeId>,
}

/// Each step follows all that it depends on. The graph must have no Switch/Merge loop.
pub(super) fn schedule<K: Eq + Hash>(
    graph: &Graph,
    consumers: &Consumers,
    key_of: impl Fn(NodeId) -> Option<K>,
) -> Result<Vec<NextUp>> {
    let mut groups = OrderedMap::<K, ScheduledGroup>::default();
    let mut group_of = graph.table::<Option<u32>>();
    let mut ready = ReadyNodes::new(graph);
    for (id, key) in graph.iter().filter_map(|(id, _)| Some((id, key_of(id)?))) {
        let entry = groups.entry(key);
        group_of[id] = Some(entry.index() as u32);
        entry.or_default().waiting += 1;
    }

    let (mut steps, mut done) = (Vec::new(), 0);
    let mut blocking = VecDeque::new();
    loop {
        let due = match ready.pop().map(|id| (id, group_of[id])) {
            Some((id, None)) => {
                done += 1;
                steps.push(NextUp::Single(id));
                consumers.nodes(id).for_each(|consumer| ready.release(consumer));
                continue;
            }
            Some((id, Some(index))) => {
                let group = &mut groups[index as usize];
                group.waiting -= 1;
                group.held.push(id);
                for consumer in consumers.nodes(id) {
                    if group_of[consumer] == Some(index) {
                        ready.release(consumer);
                    } else {
                        blocking.extend(group.blocked.is_empty().then_some(index));
                        group.blocked.push(consumer);
                    }
                }
                if group.waiting > 0 {
                    continue;
                }
                group
            }
            // Nothing can go on, so a group waits for its own results: let go what it holds.
            None => match blocking.pop_front().map(|index| &mut groups[index as usize]) {
                Some(group) if group.blocked.is_empty() => continue,
                Some(group) => group,
                None => break,
            },
        };
        done += due.held.len();
        steps.push(NextUp::Group(mem::take(&mut due.held)));
        due.blocked.drain(..).for_each(|consumer| ready.release(consumer));
    }
    if done < graph.len() {
        topological_order(graph)?;
    }
    Ok(steps)
}

/// The nodes whose sources are all done, oldest first.
struct ReadyNodes {
    missing: SecondaryMap<NodeId, usize>,
    queue: BinaryHeap<Reverse<NodeId>>,
}

impl ReadyNodes {
    fn new(graph: &Graph) -> ReadyNodes {
        let mut ready = ReadyNodes { missing: graph.table(), queue: BinaryHeap::new() };
        for (id, node) in graph.iter() {
            ready.missing[id] = node.sources().count() + 1;
            ready.release(id);
        }
        ready
    }

    fn release(&mut self, id: NodeId) {
        self.missing[id] -= 1;
        if self.missing[id] == 0 {
            self.queue.push(Reverse(id));
        }
    }

    fn pop(&mut self) -> Option<NodeId> {
        self.queue.pop().map(|Reverse(id)| id)
    }
}
