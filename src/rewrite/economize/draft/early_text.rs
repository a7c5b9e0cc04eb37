//! TensorFlow's graph bridge runs before the launch each host node that needs nothing of the device. Text that is made
//! there can't reach the rest of its region, as when a log that was taken out of a loop has to wait for the loop.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::graph::{Function, Graph, Library, NodeId, NodeSet, topological_order};
use crate::rewrite::edit::{STRING, edge_type};

/// The nodes that would make such text, each with a device node to follow, for which its region waits anyway.
pub(super) fn delays(function: &Function, library: &Library) -> Result<FxHashMap<NodeId, NodeId>> {
    let graph = &function.body;
    let order = topological_order(graph)?;
    let before_tail = before_tail(graph, &order);
    let mut awaited: SecondaryMap<NodeId, Option<NodeId>> = SecondaryMap::new();
    let (mut early_makers, mut split_regions) = (Vec::new(), FxHashMap::default());
    for id in order {
        let node = &graph[id];
        let Some(region) = node.region() else {
            let host_has_it = node.op == "_Arg" || node.op == "Const" && node.attrs.get("dtype") == Ok(STRING);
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

/// The nodes that the device waits for. Other host nodes run after the launch, where they get the head's text directly.
fn before_tail(graph: &Graph, order: &[NodeId]) -> NodeSet {
    let mut needed = NodeSet::new();
    for &id in order.iter().rev() {
        if needed.contains(id) || graph[id].region().is_none() && graph[id].op != "_Retval" {
            needed.extend(graph[id].sources());
        }
    }
    needed
}
