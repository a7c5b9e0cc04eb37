//! Sorts the marked nodes of a graph into clusters.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use crate::Result;
use crate::error::bail;
use crate::graph::marks::{INPUT_OP, METADATA_OP, OUTPUT_OP};
use crate::graph::{Consumers, Graph, Name, Node, NodeId, marks, topological_order};
use crate::rewrite::edit::{FreshNames, OrderedMap};
use crate::rewrite::import_order::import_order;
use crate::rewrite::{Bridge, PassOptions};

pub(in crate::rewrite) struct Members {
    pub name: Name,
    pub metadata: NodeId,
    /// In the graph's order, without the three marker ops.
    pub nodes: Vec<NodeId>,
}

fn is_member(node: &Node) -> bool {
    !matches!(&*node.op, METADATA_OP | INPUT_OP | OUTPUT_OP) && !marks::is_cluster_call(&node.op)
}

/// TensorFlow forgets to mark the `ControlTrigger` that orders a loop's pushes for its gradient.
fn adopt_triggers(graph: &mut Graph) {
    let triggers = graph.iter().filter(|(_, node)| node.op == "ControlTrigger" && node.cluster().is_none());
    let adopted = triggers.filter_map(|(id, node)| Some((id, graph[*node.controls.first()?].cluster()?.clone())));
    for (id, cluster) in Vec::from_iter(adopted) {
        graph[id].attrs.set(marks::CLUSTER, cluster);
    }
}

/// TensorFlow joins a variable's pieces while it traces the cluster, so the join waits for the cluster that it feeds.
fn free_partitioned_inputs(graph: &mut Graph) {
    let is_join = |node: &Node| node.op.starts_with("TPUPartitionedInput") && !node.controls.is_empty();
    for id in Vec::from_iter(graph.iter().filter(|(_, node)| is_join(node)).map(|(id, _)| id)) {
        let is_outside = |&it: &NodeId| graph[it].cluster().is_none() && !graph[it].attrs.contains(marks::PIVOT);
        graph[id].controls = graph[id].controls.iter().copied().filter(is_outside).collect();
    }
}

pub(in crate::rewrite) fn find_clusters(graph: &mut Graph) -> Result<Vec<Members>> {
    adopt_triggers(graph);
    free_partitioned_inputs(graph);
    let mut marked = OrderedMap::<Name, (Vec<NodeId>, Vec<NodeId>)>::default();
    for (id, node) in graph.iter() {
        match node.cluster() {
            Some(name) if node.op == METADATA_OP => marked.entry(name.clone()).or_default().0.push(id),
            Some(name) if matches!(&*node.op, "_Arg" | "_Retval") => {
                bail!("{node} is an end of its graph, so it can't be in cluster `{name}`; remove its mark")
            }
            Some(name) if is_member(node) => marked.entry(name.clone()).or_default().1.push(id),
            None if node.op == METADATA_OP => bail!("{node} lacks the `{}` that names its cluster", marks::CLUSTER),
            _ => {}
        }
    }

    let shares_a_name = marked.values().any(|(metadata, _)| metadata.len() > 1);
    let owners = if shares_a_name { nearest_metadata(graph)? } else { SecondaryMap::new() };
    let (mut clusters, mut names) = (OrderedMap::<NodeId, Members>::default(), FreshNames::default());
    for (name, (metadata, nodes)) in &marked {
        match metadata[..] {
            // What `extract-outside` has put on the host keeps its marks.
            [] => {
                if let Some(&stray) = nodes.iter().find(|&&id| graph[id].region().is_none()) {
                    bail!("{} is in cluster `{name}`, which has no {METADATA_OP} node", graph[stray]);
                }
            }
            [metadata] => {
                drop(clusters.insert(metadata, Members { name: name.clone(), metadata, nodes: nodes.clone() }))
            }
            _ => {
                for (&metadata, number) in metadata.iter().zip(1..) {
                    let name = names.take(format_smolstr!("{name}_{number}"), |name| marked.contains_key(name));
                    clusters.insert(metadata, Members { name, metadata, nodes: Vec::new() });
                }
                for &id in nodes {
                    let Some(owner) = owners[id] else {
                        bail!("several clusters are named `{name}`, and no edge ties {} to one of them", graph[id]);
                    };
                    clusters[&owner].nodes.push(id);
                }
            }
        }
    }
    for (id, owner) in owners.iter() {
        if let Some(cluster) = owner.and_then(|owner| clusters.get(&owner)) {
            rename_cluster(&mut graph[id], &cluster.name);
        }
    }
    Ok(clusters.into_values().collect())
}

/// The MLIR bridge takes the order of a cluster's effects from the whole graph around it, which the function loses.
pub(super) fn order_for_bridge(graph: &Graph, clusters: &mut [Members], options: &PassOptions) {
    let mut places = None;
    for cluster in clusters.iter_mut().filter(|it| Bridge::of(&graph[it.metadata], options) == Bridge::Mlir) {
        let places: &FxHashMap<NodeId, usize> =
            places.get_or_insert_with(|| import_order(graph).into_iter().zip(0..).collect());
        cluster.nodes.sort_by_key(|id| places.get(id));
    }
}

fn rename_cluster(node: &mut Node, name: &Name) {
    for mark in [marks::COMPILATION_STATUS, marks::PIVOT] {
        if node.attrs.contains(mark) {
            node.attrs.set(mark, name.clone());
        }
    }
}

/// For each node that names a cluster, the metadata node that it hangs from.
///
/// Control edges may tie copies of a cluster to each other, so they count only where nothing else tells.
fn nearest_metadata(graph: &Graph) -> Result<SecondaryMap<NodeId, Option<NodeId>>> {
    let name_of = |id: NodeId| {
        let node = &graph[id];
        node.cluster().or_else(|| node.mark(marks::COMPILATION_STATUS)).or_else(|| node.mark(marks::PIVOT))
    };
    let is_head = |id: NodeId| graph[id].op == METADATA_OP || graph[id].attrs.contains(marks::PIVOT);
    let mut owners = SecondaryMap::new();
    for (id, node) in graph.iter().filter(|(_, node)| node.op == METADATA_OP) {
        for head in node.controls.iter().copied().filter(|&source| is_head(source)).chain([id]) {
            owners[head] = Some(id);
        }
    }

    let mut adopt = |id: NodeId, neighbors: &mut dyn Iterator<Item = NodeId>| {
        if owners[id].is_none() && name_of(id).is_some() {
            owners[id] = neighbors.filter(|&neighbor| name_of(neighbor) == name_of(id)).find_map(|kin| owners[kin]);
        }
    };
    let (order, consumers) = (topological_order(graph)?, Consumers::new(graph));
    for &id in &order {
        let heads = graph[id].controls.iter().copied().filter(|&source| is_head(source));
        adopt(id, &mut heads.chain(graph[id].inputs.iter().map(|input| input.node)));
    }
    for &id in order.iter().rev() {
        adopt(id, &mut consumers.reads(graph, id).map(|(consumer, ..)| consumer));
    }
    for &id in &order {
        adopt(id, &mut graph[id].sources());
    }
    Ok(owners)
}
