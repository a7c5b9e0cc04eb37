//! Refuses an edge that leaves a cluster from within one of its Switch/Merge loops.

use cranelift_entity::SecondaryMap;

use super::ClusterBorder;
use super::members::Members;
use crate::Result;
use crate::error::bail;
use crate::graph::marks::OUTPUT_OP;
use crate::graph::{Graph, Node, NodeId, is_enter, is_exit, topological_order};

/// A value of a loop within a cluster exists on each trip, so it can't be one of the cluster's results.
pub(super) fn check(graph: &Graph, clusters: &[Members], borders: &[ClusterBorder]) -> Result<()> {
    let has_loop = |cluster: &Members| cluster.nodes.iter().any(|&id| is_enter(&graph[id]));
    if !clusters.iter().any(has_loop) {
        return Ok(());
    }
    let depths = loop_depths(graph)?;
    for (cluster, border) in clusters.iter().zip(borders) {
        let is_inside = |id: &NodeId| depths[*id] > 0;
        let Some(source) = border.outputs.iter().map(|output| output.node).find(is_inside) else { continue };
        let is_outside = |node: &&Node| node.cluster() != graph[source].cluster() || node.op == OUTPUT_OP;
        let mut readers = graph.iter().map(|(_, node)| node).filter(is_outside);
        let reader = readers.find(|node| node.inputs.iter().any(|input| input.node == source));
        bail!(
            "{} is outside cluster `{}`, but reads {}, which is inside a loop of that cluster. Return the value from \
             the loop, or put the reader in a region inside it",
            reader.map_or_else(|| "a node".into(), ToString::to_string),
            cluster.name,
            graph[source]
        );
    }
    Ok(())
}

/// How many loops of its own cluster a node's results are inside.
fn loop_depths(graph: &Graph) -> Result<SecondaryMap<NodeId, u32>> {
    let mut depths = SecondaryMap::<NodeId, u32>::new();
    for id in topological_order(graph)?.into_iter().filter(|&id| graph[id].cluster().is_some()) {
        let node = &graph[id];
        let around = node.sources().map(|source| depths[source]).max().unwrap_or(0);
        depths[id] = (around + u32::from(is_enter(node))).saturating_sub(is_exit(node).into());
    }
    Ok(depths)
}
