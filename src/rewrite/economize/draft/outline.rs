//! Copies each cluster that holds a region into a function. The graph around it stays as it is.

use rustc_hash::{FxHashMap, FxHashSet};

use super::inputs::{HostShapes, Usage};
use crate::Result;
use crate::graph::{Consumers, Function, Graph, Library, Name, Node, NodeId, Output, Program, Type};
use crate::graph::{callees_first, marks};
use crate::ops::ANONYMOUS;
use crate::rewrite::economize::editor::Shop;
use crate::rewrite::economize::survey::KnownArguments;
use crate::rewrite::edit::{OrderedMap, OrderedSet, edge_type};
use crate::rewrite::encapsulate::{Members, find_clusters};
use crate::rewrite::host_graphs::edit_host_graphs;
use crate::rewrite::{Bridge, PassOptions};

/// Where a function of the draft belongs. Its ids are those of the host's graph.
pub(super) struct Outline {
    /// The function that holds the cluster; empty for the main graph.
    pub host: Name,
    pub function: Name,
    pub bridge: Bridge,
    pub args: KnownArguments,
    pub metadata: NodeId,
    /// Without the `Identity` nodes that TensorFlow puts on the cluster's border, which stay in the graph.
    pub members: Vec<NodeId>,
    pub border: FunctionBorder,
}

#[derive(Default)]
pub(super) struct FunctionBorder {
    /// By argument, and by result.
    pub inputs: OrderedSet<Output>,
    pub outputs: OrderedSet<Output>,
    /// What members wait for outside. A launch waits for all of it, and so will the metadata.
    pub controls: OrderedSet<NodeId>,
    /// The members that something outside waits for, each with its copy in the function.
    pub awaited: OrderedMap<NodeId, NodeId>,
    /// The `Identity` nodes that stay in the graph.
    pub identities: Vec<NodeId>,
    /// The nodes outside that read the cluster's results or wait for it.
    pub followers: OrderedSet<NodeId>,
}

/// The functions go to the shop. Also gives a sentence on each cluster that has a region and is left alone.
pub(super) fn outline_all(
    program: &mut Program,
    options: &PassOptions,
    usage: &Usage,
    shop: &mut Shop,
) -> Result<(Vec<Outline>, Vec<String>)> {
    let certain = HostShapes::infer(program, usage, &options.limits, usage.has_fixed_shapes);
    let sampled = (!usage.has_fixed_shapes).then(|| HostShapes::infer(program, usage, &options.limits, true));
    let (mut outlines, mut remarks) = (Vec::new(), Vec::new());
    let outline_host = |host: &mut Function, library: &mut crate::rewrite::edit::Functions<'_>| {
        let (graph, consumers) = (&host.body, Consumers::new(&host.body));
        let usage = if host.name.is_empty() { usage } else { &Usage::default() };
        for cluster in find_clusters(&mut graph.clone())? {
            let nodes = all_nodes(graph, &cluster, library);
            if !nodes.iter().any(|node| node.region().is_some()) {
                continue;
            }
            if let Some(why) = obstacle(host, &cluster, &nodes, usage) {
                remarks.push(format!("The cluster `{}` is left as it is, since {why}.", cluster.name));
                continue;
            }
            let members = inner_members(graph, &consumers, &cluster);
            let mut border = FunctionBorder::of(host, &consumers, &cluster, &members, usage);
            let function = border.copy(graph, &members, library, shop.function_name(&cluster.name))?;
            // A padding map makes the inputs' true sizes smaller than their shapes.
            let is_padded =
                graph[cluster.metadata].attrs.get::<Vec<&[u8]>>("padding_map").is_ok_and(|it| !it.is_empty());
            let known = |shapes: &HostShapes| {
                let of = |&input| shapes.of_input(&host.name, graph, usage, input).filter(|_| !is_padded);
                Vec::from_iter(border.inputs.iter().map(of))
            };
            let certain = known(&certain);
            let args = KnownArguments { sampled: sampled.as_ref().map(known).filter(|it| *it != certain), certain };
            let (function, bridge) = (shop.add(function).name, Bridge::of(&graph[cluster.metadata], options));
            let (host, metadata) = (host.name.clone(), cluster.metadata);
            outlines.push(Outline { host, function, bridge, args, metadata, members, border });
        }
        Ok(())
    };
    edit_host_graphs(program, |node| node.op == marks::METADATA_OP, outline_host)?;
    Ok((outlines, remarks))
}

/// Its members, and the nodes of all functions that they run.
fn all_nodes<'a>(graph: &'a Graph, cluster: &Members, library: &'a Library) -> Vec<&'a Node> {
    let members = cluster.nodes.iter().map(|&id| &graph[id]);
    let called = members.clone().flat_map(|node| node.functions(library)).map(|function| function.name.clone());
    let functions = callees_first(library, called.collect(), |_| true);
    members.chain(functions.iter().flat_map(|name| library[name].body.iter()).map(|(_, node)| node)).collect()
}

fn obstacle(host: &Function, cluster: &Members, nodes: &[&Node], usage: &Usage) -> Option<String> {
    let is_wired = |node: &&&Node| marks::is_device_transfer(&node.op) || marks::is_host_transfer(&node.op);
    let is_mapped = |node: &&&Node| node.attrs.get(marks::MAPPED) == Ok(true);
    let has_cores =
        host.body[cluster.metadata].attrs.get::<Vec<&str>>("host_compute_core").is_ok_and(|it| !it.is_empty());
    let mut members = cluster.nodes.iter().map(|&id| &host.body[id]);
    (nodes.iter().find(is_wired).map(|node| format!("{node} is a transfer that is wired by hand")))
        .or_else(|| nodes.iter().find(is_mapped).map(|node| format!("{node} runs once for each shard")))
        .or_else(|| members.find(|node| usage.fed.contains_key(node.name())).map(|node| format!("{node} is fed")))
        .or_else(|| has_cores.then(|| "its `host_compute_core` ties regions to cores".into()))
        .or_else(|| (!host.declared_attrs.is_empty()).then(|| format!("the function `{}` is a template", host.name)))
}

fn inner_members(graph: &Graph, consumers: &Consumers, cluster: &Members) -> Vec<NodeId> {
    let all = FxHashSet::from_iter(cluster.nodes.iter().copied());
    let is_on_border = |id: NodeId| {
        let is_marked =
            |mark| graph[id].op == "Identity" && graph[id].region().is_none() && graph[id].attrs.contains(mark);
        is_marked(marks::INPUT_IDENTITY) && !graph[id].sources().any(|source| all.contains(&source))
            || is_marked(marks::OUTPUT_IDENTITY) && !consumers.nodes(id).any(|next| all.contains(&next))
    };
    cluster.nodes.iter().copied().filter(|&id| !is_on_border(id)).collect()
}

impl FunctionBorder {
    fn of(
        host: &Function,
        consumers: &Consumers,
        cluster: &Members,
        members: &[NodeId],
        usage: &Usage,
    ) -> FunctionBorder {
        let (graph, mut border) = (&host.body, FunctionBorder::default());
        let (inner, all) = (FxHashSet::from_iter(members), FxHashSet::from_iter(&cluster.nodes));
        let (metadata, results) = (&graph[cluster.metadata], FxHashSet::from_iter(&host.control_results));
        for &id in members {
            let node = &graph[id];
            border.inputs.extend(node.inputs.iter().filter(|input| !inner.contains(&input.node)));
            let is_new =
                |it: &&NodeId| **it != cluster.metadata && !all.contains(it) && !metadata.controls.contains(it);
            border.controls.extend(node.controls.iter().filter(is_new));
            let is_named = usage.named.contains(node.name());
            let has_value = node.known_output_type(0, &Library::default()).is_some();
            border.outputs.extend((is_named && has_value).then(|| id.output(0)));
            let mut is_awaited = results.contains(&id) || is_named && !has_value;
            for edge in consumers.of(id).iter().filter(|edge| !inner.contains(&edge.node)) {
                border.outputs.extend(edge.input.map(|at| graph[edge.node].inputs[at as usize]));
                is_awaited |= edge.input.is_none();
            }
            border.awaited.extend(is_awaited.then_some((id, id)));
        }
        border.identities = cluster.nodes.iter().copied().filter(|id| !inner.contains(id)).collect();
        let mut pending = cluster.nodes.clone();
        while let Some(id) = pending.pop() {
            for next in consumers.nodes(id).filter(|next| !all.contains(next)) {
                match &*graph[next].op {
                    marks::OUTPUT_OP => pending.push(next),
                    // The first of these feeds the cluster, and a control edge would change what the other means.
                    op if op.starts_with("TPUPartitionedInput") || op == "Merge" => {}
                    _ => drop(border.followers.insert(next)),
                }
            }
        }
        border
    }

    fn copy(&mut self, graph: &Graph, members: &[NodeId], library: &Library, name: Name) -> Result<Function> {
        let mut function = Function::named(name);
        let copies: FxHashMap<NodeId, NodeId> =
            members.iter().map(|&id| (id, function.body.add(graph[id].clone()))).collect();
        let (mut args, mut by_resource) = (FxHashMap::default(), FxHashMap::default());
        for &input in &self.inputs {
            let value = edge_type(graph, input, library)?;
            let arg = function.add_arg(format!("{}_arg", graph[input.node].name()), value);
            let first = (value == Type::Resource).then(|| *by_resource.entry(resource_of(graph, input)).or_insert(arg));
            args.insert(input, first.unwrap_or(arg));
        }
        let copy_of = |old: Output| copies.get(&old.node).map_or_else(|| args[&old], |&node| Output { node, ..old });
        for &id in members {
            let node = &mut function.body[copies[&id]];
            node.inputs.iter_mut().for_each(|input| *input = copy_of(*input));
            node.controls = node.controls.iter().filter_map(|source| copies.get(source)).copied().collect();
            CLUSTER_MARKS.iter().for_each(|mark| drop(node.attrs.remove(mark)));
        }
        for &output in &self.outputs {
            function.add_result(copy_of(output), edge_type(graph, output, library)?);
        }
        self.awaited.values_mut().for_each(|id| *id = copies[id]);
        function.control_results = self.awaited.values().copied().collect();
        Ok(function)
    }
}

pub(super) const CLUSTER_MARKS: &[&str] = &[marks::CLUSTER, marks::REPLICATION_INFO, marks::COMPILE_DEVICE_TYPE];

#[derive(PartialEq, Eq, Hash)]
enum ResourceIdentity<'a> {
    /// Its device, container and name.
    Shared(&'a Name, Option<&'a Name>, &'a Name),
    Handle(Output),
}

/// Equal for two handles of one resource, as far as the graph shows.
fn resource_of(graph: &Graph, mut handle: Output) -> ResourceIdentity<'_> {
    while let (&[source], "Identity" | marks::INPUT_OP) = (&graph[handle.node].inputs[..], &*graph[handle.node].op)
        && graph[handle.node].attrs.get("is_packed") != Ok(true)
    {
        handle = source;
    }
    let node = &graph[handle.node];
    let name = node.mark("shared_name").filter(|&name| name != ANONYMOUS);
    name.map_or(ResourceIdentity::Handle(handle), |name| {
        ResourceIdentity::Shared(&node.device, node.mark("container"), name)
    })
}
