//! Graphs resolved for execution: dense tasks, edges and slots, with no name left to look up.

mod action;
mod foreign;
mod layout;
mod planner;
mod prune;
mod sorted;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use action::{Action, PlannedCluster, Transfer, checked_core};
use cranelift_entity::{PrimaryMap, entity_impl};

pub(crate) use self::foreign::{Enclosing, Finished, ForeignCall, ForeignOps, ForeignRun};
use crate::graph::{Function, Library, Name, Node, NodeId, Output, marks};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PlanId(u32);
entity_impl!(PlanId, "plan");

/// What to run of the main graph.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub feeds: Vec<Output>,
    pub fetches: Vec<Output>,
    pub targets: Vec<NodeId>,
}

/// A plan for each entry, and for each function and loop that these can reach.
pub(crate) struct Plans {
    pub plans: PrimaryMap<PlanId, Plan>,
    pub entries: Vec<PlanId>,
    pub library: Library,
    pub launch_ends: Vec<LaunchEnd>,
    pub foreign: Option<Arc<dyn ForeignOps>>,
    /// The run's caller is a framework, which runs some ops and serves the feeds.
    pub has_framework: bool,
}

/// One graph, function or Switch/Merge loop.
pub(crate) struct Plan {
    pub function: Arc<Function>,
    pub tasks: Vec<Task>,
    pub edges: Vec<Edge>,
    /// Where the arguments go: each edge's `from` is an argument's number.
    pub argument_edges: Range<usize>,
    /// By task: how many edges lead to it.
    pub fan_in: Vec<u32>,
    /// The tasks that no edge leads to.
    pub roots: Vec<u32>,
    /// The slots of the results, which follow those of the tasks' inputs.
    pub results: Range<usize>,
    /// It holds a `Switch`, or is a loop: an absent value means a branch not taken.
    pub has_dead_ends: bool,
}

pub(crate) struct Task {
    pub node: NodeId,
    pub action: Action,
    pub inputs: Range<usize>,
    pub edges: Range<usize>,
    /// For a replica's copy of a region: that replica, and its first core.
    pub replica: Option<(usize, usize)>,
    /// The key of its region's transfers.
    pub region_key: Option<Name>,
    /// Which of the `launch_ends` it is part of.
    pub launch_end: Option<u32>,
}

/// The nodes of one region that run before their cluster's launch, or after it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct LaunchEnd {
    pub cluster: Name,
    pub region: Name,
    pub is_tail: bool,
}

impl LaunchEnd {
    fn of(node: &Node) -> Option<LaunchEnd> {
        let is_tail = node.attrs.contains(marks::TAIL);
        (is_tail || node.attrs.contains(marks::HEAD)).then(|| {
            let [cluster, region] = [node.cluster(), node.region()].map(|mark| mark.cloned().unwrap_or_default());
            LaunchEnd { cluster, region, is_tail }
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    /// Which output travels; none on a control edge.
    pub from: Option<u32>,
    /// The slot that it fills.
    pub slot: u32,
    /// Who waits for it; nobody, if it is a result.
    pub task: Option<u32>,
    /// No later edge carries this output, so it is moved and not shared.
    pub last: bool,
}

impl Plan {
    pub fn node(&self, task: &Task) -> &Node {
        &self.function.body[task.node]
    }
}

impl Plans {
    /// Every task of every plan, with its node.
    pub fn tasks(&self) -> impl Iterator<Item = (&Task, &Node)> {
        self.plans.values().flat_map(|plan| plan.tasks.iter().map(move |task| (task, plan.node(task))))
    }

    /// Whether any entry reads the feed of this number.
    pub fn reads_feed(&self, number: usize) -> bool {
        self.entries.iter().map(|&entry| &self.plans[entry]).any(|plan| {
            plan.edges[plan.argument_edges.clone()].binary_search_by_key(&Some(number as u32), |edge| edge.from).is_ok()
        })
    }

    /// By key: the user's names of the ops in its region.
    pub fn regions(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut regions = BTreeMap::<_, Vec<_>>::new();
        for (task, node) in self.work_of_first_replicas() {
            if let Some(key) = &task.region_key {
                regions.entry(key.as_str()).or_default().push(node.user_name().as_str());
            }
        }
        regions
    }

    /// For each head and tail: the user's names of its ops.
    pub fn launch_end_ops(&self) -> Vec<Vec<&str>> {
        let mut ops = vec![Vec::new(); self.launch_ends.len()];
        for (task, node) in self.work_of_first_replicas() {
            task.launch_end.into_iter().for_each(|end| ops[end as usize].push(node.user_name().as_str()));
        }
        ops
    }

    fn work_of_first_replicas(&self) -> impl Iterator<Item = (&Task, &Node)> {
        let is_work = |task: &Task| matches!(task.action, Action::Kernel(_) | Action::Call(..));
        self.tasks().filter(move |(task, _)| is_work(task) && task.replica.is_none_or(|(replica, _)| replica == 0))
    }

    pub fn clusters(&self) -> impl Iterator<Item = &PlannedCluster> {
        self.tasks()
            .filter_map(|(task, _)| if let Action::Compile(cluster) = &task.action { Some(&**cluster) } else { None })
    }
}
