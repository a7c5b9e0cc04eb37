//! TensorFlow's graph bridge runs before the launch each host node that needs nothing of the device. Text that is made
//! there can't reach the rest of its region, as when a log that was taken out of a loop has to wait for the loop.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::graph::{Function, Library, NodeId, reachable, topological_order};
use crate::rewrite::edit::{STRING, edge_type, is_text_constant};

/// The nodes that would make such text, each with a device node to follow, for which its region waits anyway.
pub(super) fn delays(function: &Function, library: &Library) -> Result<FxHashMap<NodeId, NodeId>> {
    let graph = &function.body;
    // What the device doesn't wait for runs after the launch, where it gets the head's text directly.
    let on_device = graph.iter().filter(|(_, node)| node.region().is_none() && node.op != "_Retval");
    let before_tail = reachable(graph, on_device.map(|(id, _)| id));
    let mut awaited: SecondaryMap<NodeId, Option<NodeId>> = SecondaryMap::new();
    let (mut early_makers, mut split_regions) = (Vec::new(), FxHashMap::default());
    for id in topological_order(graph)? {
        let node = &graph[id];
        let Some(region) = node.region() else {
            let host_has_it = node.op == "_Arg" || is_text_constant(node);
            awaited[id] = (!host_has_it).then_some(id);
            continue;
        };
        awaited[id] = node.sources().find_map(|source| awaited[source]);
        for &input in &node.inputs {
            let maker = &graph[input.node];
            let is_early = awaited[input.node].is_none() && maker.region() == Some(region) && maker.op != "Const";
            if is_early && matches!(edge_type(graph, input, library), Ok(STRING)) {
                early_makers.push((input.node, region));
                let device_node = awaited[id].filter(|_| before_tail.contains(id));
                split_regions.extend(device_node.map(|device_node| (region, device_node)));
            }
        }
    }
    Ok(early_makers.into_iter().filter_map(|(maker, region)| Some((maker, *split_regions.get(region)?))).collect())
}
