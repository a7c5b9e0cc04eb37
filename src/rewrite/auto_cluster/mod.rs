//! `--auto-cluster`: puts what a TPU can run of a plain model into one cluster.

mod fitness;
mod inline;
mod select;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use self::fitness::{Fit, Fitness, Judge};
use self::select::Candidates;
use super::cluster::SOFT_PLACEMENT;
use super::edit::Functions;
use super::functionalize::{self, is_dataflow_control};
use crate::Result;
use crate::graph::{Consumers, Function, Graph, Node, NodeId, NodeSet, Program};
use crate::graph::{callees_first, flood, marks, topological_order};

const CLUSTER: &str = "auto_cluster";

/// Marks a cluster of one replica with soft placement, of what the `wanted` nodes need once the `fed` ones are given.
/// A model that has a cluster of its own, or nothing for a TPU to do, stays as it is.
pub(crate) fn auto_cluster(program: &mut Program, wanted: &[&str], fed: &[&str]) -> Result<()> {
    let ends = FedAndWanted { wanted, fed };
    if has_cluster(program, &ends.needed(&program.graph)) {
        return Ok(());
    }
    let mut changed = program.clone();
    crate::ops::call_module::allow_any_platform(&mut changed);
    let judge = Judge::new(&changed.graph, &changed.library);
    let needed = ends.needed(&changed.graph);
    let nodes = changed.graph.iter().map(|(id, _)| id).filter(|&id| needed.contains(id)).collect();
    inline::inline_mixed_calls(&mut changed.graph, &changed.library, &judge, nodes)?;
    let mut changed = with_functional_control_flow(changed, &ends);

    let needed = ends.needed(&changed.graph);
    let members = candidates(&changed, &needed)?.select();
    if !members.is_empty() {
        serve_other_steps(&mut changed.graph, &members, &needed);
        mark(&mut changed.graph, &members);
        *program = changed;
    }
    Ok(())
}

struct FedAndWanted<'a> {
    wanted: &'a [&'a str],
    fed: &'a [&'a str],
}

fn find_all<'a>(graph: &'a Graph, names: &'a [&str]) -> impl Iterator<Item = NodeId> {
    names.iter().filter_map(|name| graph.find(name))
}

impl FedAndWanted<'_> {
    /// The nodes that a run computes: not the fed ones, nor what only they read.
    fn needed(&self, graph: &Graph) -> NodeSet {
        let mut fed = NodeSet::new();
        fed.extend(find_all(graph, self.fed));
        let is_computed = |id: &NodeId| !fed.contains(*id);
        flood(find_all(graph, self.wanted).filter(is_computed), |id| graph[id].sources().filter(is_computed))
    }

    fn count_in(&self, graph: &Graph) -> usize {
        find_all(graph, self.wanted).chain(find_all(graph, self.fed)).count()
    }
}

fn has_cluster(program: &Program, needed: &NodeSet) -> bool {
    let library = &program.library;
    let nodes = || program.graph.iter().filter(|&(id, _)| needed.contains(id)).map(|(_, node)| node);
    let roots = nodes().flat_map(|node| node.functions(library)).map(|function| function.name.clone()).collect();
    let functions = callees_first(library, roots, |_| true);
    let called = functions.iter().flat_map(|name| library[name].body.iter().map(|(_, node)| node));
    nodes()
        .chain(called)
        .any(|node| node.cluster().is_some() || marks::is_cluster_call(&node.op) || node.op == "TPUExecute")
}

/// A cluster takes a Switch/Merge construct whole or not at all, so they become single nodes where that can be done.
fn with_functional_control_flow(program: Program, ends: &FedAndWanted) -> Program {
    let has = |is_wanted: fn(&Node) -> bool| program.graph.iter().any(|(_, node)| is_wanted(node));
    if !has(is_dataflow_control) || has(|node| is_dataflow_control(node) && node.op.starts_with("Ref")) {
        return program;
    }
    let mut changed = program.clone();
    let mut main = Function { body: changed.graph, ..Function::default() };
    let converted = functionalize::convert(&mut main, &mut Functions::new(&mut changed.library), &mut 0);
    changed.graph = main.body;
    if converted.is_ok() && ends.count_in(&changed.graph) == ends.count_in(&program.graph) { changed } else { program }
}

fn candidates<'a>(program: &'a Program, needed: &NodeSet) -> Result<Candidates<'a>> {
    let Program { graph, library, .. } = program;
    let (judge, consumers) = (Judge::new(graph, library), Consumers::new(graph));
    let steering = graph.iter().filter(|(_, node)| is_dataflow_control(node)).map(|(id, _)| id);
    let steered = flood(steering, |id| consumers.nodes(id));
    let mut order = topological_order(graph)?;
    order.retain(|&id| needed.contains(id));
    let mut fitness = SecondaryMap::new();
    for &id in &order {
        let found = judge.of_node(graph, &graph[id], library);
        fitness[id] = Some(if steered.contains(id) { Fitness { fit: Fit::Barrier, ..found } } else { found });
    }
    Ok(Candidates { graph, library, consumers, order, fitness })
}

/// Initializers and other signatures must not launch the cluster, so they get copies of the members that they read.
fn serve_other_steps(graph: &mut Graph, members: &NodeSet, needed: &NodeSet) {
    let others = Vec::from_iter(graph.iter().map(|(id, _)| id).filter(|&id| !needed.contains(id)));
    let downstream = {
        let consumers = Consumers::new(graph);
        flood(members.keys().filter(|&id| members.contains(id)), |id| {
            consumers.nodes(id).filter(|&id| needed.contains(id))
        })
    };
    let shared = flood(others.iter().copied(), |id| graph[id].sources().filter(|&source| downstream.contains(source)));
    let shared = Vec::from_iter(shared.keys().filter(|&id| shared.contains(id) && downstream.contains(id)));
    let copies: FxHashMap<NodeId, NodeId> = (shared.into_iter())
        .map(|id| (id, graph.add(graph[id].renamed(format_smolstr!("{}/on_host", graph[id].name())))))
        .collect();
    for &id in others.iter().chain(copies.values()) {
        let node = &mut graph[id];
        for source in node.inputs.iter_mut().map(|input| &mut input.node).chain(&mut node.controls) {
            *source = *copies.get(source).unwrap_or(source);
        }
    }
}

fn mark(graph: &mut Graph, members: &NodeSet) {
    for (_, node) in graph.iter_mut().filter(|&(id, _)| members.contains(id)) {
        node.attrs.set(marks::CLUSTER, CLUSTER);
    }
    let metadata =
        Node::new(format_smolstr!("{CLUSTER}/metadata"), marks::METADATA_OP).with_attr(marks::CLUSTER, CLUSTER);
    graph.add(metadata.with_attr("num_replicas", 1_i64).with_attr(SOFT_PLACEMENT, true).with_defaults());
}
