//! `place`: gives each node outside the clusters a device.

mod device;
mod groups;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smol_str::ToSmolStr;

use self::device::{Device, DeviceKind};
use self::groups::{Colocations, Grouper};
use super::cluster::is_soft;
use super::edit::STRING;
use super::host_graphs::{edit_host_graphs, is_for_device};
use super::mark_outside::needs_host;
use super::{Notes, PassOptions};
use crate::graph::{Consumers, Graph, Library, Name, Node, NodeId, Program, marks};
use crate::{Result, ops};

pub(super) fn run(program: &mut Program, options: &PassOptions) -> Result<Notes> {
    let has_soft_cluster = || {
        let graphs = [&program.graph].into_iter().chain(program.library.values().map(|function| &function.body));
        graphs.flat_map(Graph::iter).any(|(_, node)| is_soft(node, options))
    };
    let mut grouper = Grouper::new(options.soft_placement.unwrap_or_else(has_soft_cluster), options.limits.nesting);
    edit_host_graphs(program, |_| true, |host, library| place(&mut host.body, library, &mut grouper))?;
    Ok(Notes::default())
}

fn place(graph: &mut Graph, library: &Library, grouper: &mut Grouper) -> Result<()> {
    let mut groups = grouper.group(graph, library)?;
    let mut sizes = SecondaryMap::<NodeId, usize>::new();
    for (id, node) in graph.iter().filter(|(_, node)| !is_for_device(node)) {
        sizes[groups.root(id)] += 1;
        let request = groups.request(id);
        if request.kind == Some(DeviceKind::Tpu) && runs_only_on_cpu(graph, node, library) {
            grouper.refuse(|| format!("{node} is bound to {request}, and only a CPU can run it"))?;
            groups.set_request(id, Device { kind: Some(DeviceKind::Cpu), index: None });
        }
    }

    let is_free = |groups: &mut Colocations, id| sizes[groups.root(id)] == 1 && groups.request(id) == Device::default();
    for (id, node) in graph.iter().filter(|(_, node)| matches!(&*node.op, "Shape" | "Size" | "Rank")) {
        if let (true, [input]) = (is_free(&mut groups, id), &node.inputs[..]) {
            let followed = groups.request(input.node);
            groups.set_request(id, followed);
        }
    }
    let consumers = Consumers::new(graph);
    for (id, node) in graph.iter().filter(|(_, node)| node.inputs.is_empty()) {
        let mut wanted =
            Vec::from_iter(consumers.reads(graph, id).map(|(consumer, ..)| groups.request(consumer).first()));
        wanted.dedup();
        if is_free(&mut groups, id) && wanted.len() == 1 && (node.op == "Const" || ops::support(&node.op).device) {
            groups.set_request(id, wanted[0]);
        }
    }

    let mut names = FxHashMap::<Device, Name>::default();
    for id in Vec::from_iter(graph.iter().filter(|(_, node)| !is_for_device(node)).map(|(id, _)| id)) {
        let device = groups.request(id).first();
        let name = names.entry(device).or_insert_with(|| device.to_smolstr());
        if graph[id].device != *name {
            graph[id].device = name.clone();
        }
    }
    Ok(())
}

/// Outside a cluster a TPU holds variables and runs single ops, but has no kernel for text or for the host's end of a
/// channel.
fn runs_only_on_cpu(graph: &Graph, node: &Node, library: &Library) -> bool {
    let reads =
        node.inputs.iter().filter_map(|input| graph[input.node].known_output_type(input.slot as usize, library));
    let has_text = reads.chain(node.output_types(library).unwrap_or_default()).any(|value| value == STRING);
    marks::is_host_transfer(&node.op) || (has_text && !node.op.contains("TPU") && needs_host(graph, node, library))
}
