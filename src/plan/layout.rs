//! Lays tasks and their dependencies out as the dense tables of a [`Plan`].

use std::sync::Arc;

use super::{Action, Edge, Plan, Task};
use crate::graph::{Function, Name, NodeId};

/// Where a task's input, or a plan's result, comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InputSource {
    Argument(u32),
    Output {
        task: u32,
        slot: u32,
    },
    /// Only an order.
    After {
        task: u32,
    },
}

pub(super) struct TaskDraft {
    pub node: NodeId,
    pub action: Action,
    /// Its inputs in order, among the tasks that it merely follows.
    pub sources: Vec<InputSource>,
    pub replica: Option<(usize, usize)>,
    pub region_key: Option<Name>,
    pub launch_end: Option<u32>,
}

pub(super) fn lay_out(function: Arc<Function>, drafts: Vec<TaskDraft>, results: &[InputSource], is_loop: bool) -> Plan {
    // Edges by their origin: the arguments first, then each task.
    let mut outgoing = vec![Vec::new(); drafts.len() + 1];
    let mut slots = 0;
    let mut connect = |sources: &[InputSource], task: Option<u32>| {
        let first = slots;
        for &source in sources {
            let (origin, from) = match source {
                InputSource::Argument(number) => (0, Some(number)),
                InputSource::Output { task, slot } => (task as usize + 1, Some(slot)),
                InputSource::After { task } => (task as usize + 1, None),
            };
            outgoing[origin].push(Edge { from, slot: slots as u32, task, last: false });
            slots += usize::from(from.is_some());
        }
        first..slots
    };
    let inputs: Vec<_> = (0..).zip(&drafts).map(|(task, draft)| connect(&draft.sources, Some(task))).collect();
    let results = connect(results, None);

    let mut edges = Vec::new();
    let mut ranges = outgoing.into_iter().map(|mut own| {
        own.sort_by_key(|edge| edge.from);
        own.chunk_by_mut(|a, b| a.from == b.from).filter_map(<[Edge]>::last_mut).for_each(|edge| edge.last = true);
        edges.extend_from_slice(&own);
        edges.len() - own.len()..edges.len()
    });
    let argument_edges = ranges.next().unwrap_or_default();
    let fan_in: Vec<u32> = drafts.iter().map(|draft| draft.sources.len() as u32).collect();
    let roots = (0..).zip(&fan_in).filter(|&(_, &count)| count == 0).map(|(task, _)| task).collect();
    let has_dead_ends = is_loop || drafts.iter().any(|draft| matches!(draft.action, Action::Switch { .. }));
    let tasks = drafts.into_iter().zip(inputs).zip(ranges).map(|((draft, inputs), edges)| {
        let TaskDraft { node, action, replica, region_key, launch_end, .. } = draft;
        Task { node, action, inputs, edges, replica, region_key, launch_end }
    });
    let tasks = tasks.collect();
    Plan { function, tasks, edges, argument_edges, fan_in, roots, results, has_dead_ends }
}
