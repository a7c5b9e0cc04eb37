//! Walks all that a graph's outputs reach, as the user wrote it, and judges each op where it stands. It needs no pass,
//! so one bad op can't hide the next.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{ClusterInfo, Problem};
use crate::graph::{Graph, Library, Name, Node, NodeId, Program, flood, marks, signature};
use crate::ops;
use crate::rewrite::{needs_host, replicas_and_cores};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RunsOn {
    /// On the host, before the first step.
    Preparation,
    Host,
    Device {
        is_soft: bool,
    },
}

#[derive(Default)]
pub(super) struct Census {
    pub clusters: Vec<ClusterInfo>,
    /// Each with its op and its node.
    pub problems: indexmap::IndexSet<(Problem, String, String)>,
}

struct Walk<'a> {
    library: &'a Library,
    soft_placement: Option<bool>,
    seen: FxHashSet<(&'a Name, RunsOn)>,
    pending: Vec<(&'a Name, RunsOn)>,
    census: Census,
}

impl Census {
    pub fn take(program: &Program, step: &[NodeId], preparations: &[NodeId], soft_placement: Option<bool>) -> Census {
        let (library, (seen, pending, census)) = (&program.library, Default::default());
        let mut walk = Walk { library, soft_placement, seen, pending, census };
        walk.graph(&program.graph, "", step.to_vec(), RunsOn::Host);
        walk.graph(&program.graph, "", preparations.to_vec(), RunsOn::Preparation);
        while let Some((name, place)) = walk.pending.pop() {
            let function = &library[name];
            let stateful = function.body.iter().filter(|(_, node)| node.is_stateful()).map(|(id, _)| id);
            let roots = function.results.iter().chain(&function.control_results).copied().chain(stateful);
            walk.graph(&function.body, &format!(" in {name}"), roots.collect(), place);
        }
        let mut census = walk.census;
        if !census.clusters.is_empty() {
            census.problems.retain(|(problem, ..)| *problem != Problem::HostOnly);
        }
        census
    }
}

/// The node that holds a cluster's attributes, at any stage of the rewrite.
fn is_head(node: &Node) -> bool {
    node.op == marks::METADATA_OP || node.op == "TPUCompile" || marks::is_cluster_call(&node.op)
}

fn cluster_of(node: &Node) -> Option<&Name> {
    node.cluster().or_else(|| node.mark(marks::COMPILED_CLUSTER))
}

impl<'a> Walk<'a> {
    fn graph(&mut self, graph: &'a Graph, suffix: &str, roots: Vec<NodeId>, place: RunsOn) {
        // A cluster that runs at all has all its effects.
        let (mut effects, mut soft) = (FxHashMap::<&Name, Vec<NodeId>>::default(), FxHashSet::default());
        for (id, node) in graph.iter() {
            let Some(cluster) = cluster_of(node) else { continue };
            effects.entry(cluster).or_default().extend((is_head(node) || node.is_stateful()).then_some(id));
            if is_head(node) && self.soft_placement.unwrap_or(node.attrs.get("allow_soft_placement") == Ok(true)) {
                soft.insert(cluster);
            }
        }
        let live = flood(roots, |id| {
            let companions = cluster_of(&graph[id]).and_then(|cluster| effects.remove(cluster));
            graph[id].sources().chain(companions.unwrap_or_default())
        });
        for (_, node) in graph.iter().filter(|&(id, _)| live.contains(id)) {
            let place = match cluster_of(node) {
                _ if node.region().is_some() => RunsOn::Host,
                Some(cluster) if !matches!(place, RunsOn::Device { .. }) => {
                    RunsOn::Device { is_soft: soft.contains(cluster) }
                }
                _ => place,
            };
            self.node(graph, node, suffix, place);
        }
    }

    fn node(&mut self, graph: &Graph, node: &Node, suffix: &str, place: RunsOn) {
        if let (true, Ok((replicas, cores_per_replica))) = (is_head(node), replicas_and_cores(node)) {
            let name = cluster_of(node).unwrap_or(node.name()).to_string();
            self.census.clusters.push(ClusterInfo { name, replicas, cores_per_replica });
        }
        if let Some(problem) = problem(graph, node, self.library, place) {
            self.census.problems.insert((problem, node.op.to_string(), format!("{}{suffix}", node.name())));
        }
        // What a transfer names is only there to infer its shapes.
        for function in node.functions(self.library).filter(|_| !marks::is_device_transfer(&node.op)) {
            if self.seen.insert((&function.name, place)) {
                self.pending.push((&function.name, place));
            }
        }
    }
}

fn problem(graph: &Graph, node: &Node, library: &Library, place: RunsOn) -> Option<Problem> {
    let op = node.op.strip_prefix("Ref").unwrap_or(&node.op);
    let is_wiring = matches!(op, "_Arg" | "_Retval" | "TPUExecute" | marks::INPUT_OP | marks::OUTPUT_OP);
    if is_wiring || is_head(node) || op.starts_with("Placeholder") || node.call_kind(library).is_some() {
        return None;
    }
    let Some(definition) = ops::find(&node.op).or_else(|| ops::find(op)) else {
        return Some(if signature::is_known(&node.op) { Problem::Unsupported } else { Problem::Unknown });
    };
    // A cluster is handed its variables, so their declarations stay outside at no cost.
    let declares_variable = matches!(op, "VarHandleOp" | "VariableV2" | "Variable");
    match place {
        RunsOn::Device { is_soft } => {
            needs_host(graph, node, library).then_some(if is_soft { Problem::MovedToHost } else { Problem::NeedsHost })
        }
        _ if !definition.support.host => Some(Problem::NeedsTpu),
        RunsOn::Host if !declares_variable && needs_host(graph, node, library) => Some(Problem::HostOnly),
        _ => None,
    }
}
