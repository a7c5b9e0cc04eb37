//! `encapsulate`: moves each cluster into a function, which one `_TPUReplicate` node calls.

mod frames;
mod inputs;
mod members;

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use self::inputs::ClusterInput;
pub(super) use self::members::{Members, find_clusters};
use super::cluster::{COMPUTATION, Cluster, cluster_calls, replicas_and_cores};
use super::edit::{Functions, OrderedSet, Rewiring, drop_stale_colocation, edge_type, edge_types};
use super::host_graphs::edit_host_graphs;
use super::{Notes, PassOptions};
use crate::error::bail;
use crate::graph::marks::{INPUT_OP, METADATA_OP, OUTPUT_OP};
use crate::graph::{
    Attrs, AttrsMemo, Function, Graph, Library, Node, NodeId, NodeSet, Output, Program, Type, marks, order_or_cycle,
};
use crate::{Error, Result};

pub(super) fn run(program: &mut Program, options: &PassOptions) -> Result<Notes> {
    let is_loose = |node: &Node| node.op == METADATA_OP || (node.cluster().is_some() && node.region().is_none());
    let is_wanted = |node: &Node| is_loose(node) && !marks::is_cluster_call(&node.op);
    edit_host_graphs(program, is_wanted, |host, functions| encapsulate_all(host, functions, options))?;
    Ok(Notes::default())
}

/// The edges that cross a cluster's border.
#[derive(Default)]
struct ClusterBorder {
    inputs: OrderedSet<Output>,
    outputs: OrderedSet<Output>,
    /// The `TPUReplicatedOutput` nodes.
    markers: Vec<NodeId>,
    /// What the cluster waits for.
    controls: OrderedSet<NodeId>,
    /// The members that something outside waits for.
    awaited: OrderedSet<NodeId>,
}

/// A cluster and its border, with the types that can be read only while its nodes are still in the graph.
struct Encapsulation {
    members: Members,
    border: ClusterBorder,
    inputs: Vec<ClusterInput>,
    results: Vec<Type>,
    replicas: usize,
    cores: usize,
}

fn encapsulate_all(host: &mut Function, functions: &mut Functions, options: &PassOptions) -> Result<()> {
    let mut clusters = find_clusters(&mut host.body)?;
    members::order_for_bridge(&host.body, &mut clusters, options);
    let borders = find_borders(host, &clusters)?;
    frames::check(&host.body, &clusters, &borders)?;
    let constants = inputs::guaranteed_constants(&host.body)?;
    let plan = |(members, border): (Members, ClusterBorder)| {
        let name = members.name.clone();
        Encapsulation::new(&host.body, functions, members, border, &constants)
            .map_err(|error| error.within(format_args!("cluster `{name}`")))
    };
    let plans = clusters.into_iter().zip(borders).map(plan).collect::<Result<Vec<_>>>()?;

    let mut rewiring = Rewiring::default();
    let names: FxHashMap<NodeId, _> = (plans.iter().flat_map(|plan| &plan.inputs))
        .map(|input| (input.source.node, host.body[input.source.node].name().clone()))
        .collect();
    let mut new_ids = SecondaryMap::new();
    for plan in &plans {
        let mut function = Function::named(format_smolstr!("{}_computation", plan.members.name));
        let arg =
            |input: &ClusterInput| function.add_arg(format_smolstr!("{}_arg", names[&input.source.node]), input.value);
        let args = plan.inputs.iter().map(|input| input.source).zip(plan.inputs.iter().map(arg)).collect();
        plan.move_members(&mut host.body, &mut function, &args, &mut new_ids);
        let call = plan.call(&host.body.remove(plan.members.metadata)).with_attr(COMPUTATION, functions.add(function));
        let call = host.body.add(call);
        plan.redirect_consumers(&mut host.body, call, functions, &mut rewiring);
    }
    rewiring.apply(host, functions)?;
    remove_replicated_inputs(host, functions)?;
    drop_stale_colocation(&mut host.body);
    for call in cluster_calls(&host.body) {
        Cluster::read(&host.body[call], functions)?;
    }
    order_or_cycle(&host.body).map(drop).map_err(|cycle| describe_cycle(&host.body, &cycle))
}

fn without_cluster_marks(mut attrs: Attrs) -> Attrs {
    for mark in [marks::CLUSTER, marks::REPLICATION_INFO, marks::COMPILE_DEVICE_TYPE] {
        attrs.remove(mark);
    }
    attrs
}

fn find_borders(host: &Function, clusters: &[Members]) -> Result<Vec<ClusterBorder>> {
    let mut cluster_of = SecondaryMap::<NodeId, Option<u32>>::new();
    for (cluster, index) in clusters.iter().zip(0..) {
        cluster.nodes.iter().chain([&cluster.metadata]).for_each(|&id| cluster_of[id] = Some(index));
    }
    let cluster_of = |id: NodeId| cluster_of[id].map(|index| index as usize);
    let mut borders: Vec<ClusterBorder> = clusters.iter().map(|_| ClusterBorder::default()).collect();
    let graph = &host.body;
    for (id, node) in graph.iter() {
        let own = cluster_of(id);
        for &input in node.inputs.iter().filter(|input| cluster_of(input.node) != own) {
            if let Some(own) = own {
                borders[own].inputs.insert(input);
            }
            if let Some(source) = cluster_of(input.node) {
                borders[source].outputs.insert(input);
                if node.op == OUTPUT_OP {
                    borders[source].markers.push(id);
                } else if graph[clusters[source].metadata].attrs.get("num_replicas") != Ok(1_i64) {
                    bail!(
                        "{node} reads {}, which has a value in each replica, without a {OUTPUT_OP}",
                        graph[input.node]
                    );
                }
            }
        }
        for &control in node.controls.iter().filter(|&&control| cluster_of(control) != own) {
            if let Some(own) = own {
                borders[own].controls.insert(control);
            }
            if let Some(source) = cluster_of(control) {
                borders[source].awaited.insert(control);
            }
        }
    }
    for &id in &host.control_results {
        if let Some(source) = cluster_of(id) {
            borders[source].awaited.insert(id);
        }
    }
    Ok(borders)
}

impl Encapsulation {
    fn new(
        graph: &Graph,
        library: &Library,
        members: Members,
        mut border: ClusterBorder,
        constants: &NodeSet,
    ) -> Result<Encapsulation> {
        let (replicas, cores) = replicas_and_cores(&graph[members.metadata])?;
        let inputs = inputs::sorted_inputs(graph, library, border.inputs.iter().copied(), replicas, constants)?;
        let results = edge_types(graph, &Vec::from_iter(border.outputs.iter().copied()), library)?;
        for marker in border.markers.iter().map(|&id| &graph[id]) {
            let count: usize = marker.attrs.get("num_replicas").map_err(|error| error.within(marker))?;
            if count != replicas {
                bail!("{marker} has results for {count} replicas, and there are {replicas}");
            }
        }
        let markers = border.inputs.iter().map(|input| &graph[input.node]).filter(|node| node.op == INPUT_OP);
        border.controls.extend(markers.flat_map(|marker| marker.controls.iter().copied()));
        Ok(Encapsulation { members, border, inputs, results, replicas, cores })
    }

    /// `new_ids` is scratch space that is shared between clusters.
    fn move_members(
        &self,
        graph: &mut Graph,
        function: &mut Function,
        args: &FxHashMap<Output, Output>,
        new_ids: &mut SecondaryMap<NodeId, Option<NodeId>>,
    ) {
        for (&id, index) in self.members.nodes.iter().zip(function.body.id_bound()..) {
            new_ids[id] = Some(NodeId::new(index));
        }
        function.body.add_all(self.members.nodes.iter().map(|&id| graph.remove(id)));
        let moved = |old: Output| new_ids[old.node].map_or_else(|| args[&old], |node| Output { node, ..old });
        let mut unmarked = AttrsMemo::default();
        for (_, node) in function.body.iter_mut() {
            node.inputs.iter_mut().for_each(|input| *input = moved(*input));
            node.controls = node.controls.iter().filter_map(|&control| new_ids[control]).collect();
            node.attrs = unmarked.get_or_make(&node.attrs, || without_cluster_marks(node.attrs.clone()));
        }
        for (&output, &value) in self.border.outputs.iter().zip(&self.results) {
            function.add_result(moved(output), value);
        }
        function.control_results = self.border.awaited.iter().filter_map(|&id| new_ids[id]).collect();
        self.members.nodes.iter().for_each(|&id| new_ids[id] = None);
        drop_stale_colocation(&mut function.body);
    }

    fn call(&self, metadata: &Node) -> Node {
        let mut call = Node::new(self.members.name.clone(), "_TPUReplicate");
        call.attrs = metadata.attrs.clone();
        for dropped in ["computation_shape", "_output_shapes", marks::REPLICATION_INFO, marks::COMPILE_DEVICE_TYPE] {
            call.attrs.remove(dropped);
        }
        inputs::with_operands(call, &self.inputs, self.replicas)
            .with_controls(self.border.controls.iter().copied())
            .with_attr(marks::CLUSTER, self.members.name.clone())
            .with_attr("num_cores_per_replica", self.cores as i64)
            .with_attr("output_types", self.results.repeat(self.replicas))
            .with_defaults()
    }

    fn redirect_consumers(&self, graph: &mut Graph, call: NodeId, library: &Library, rewiring: &mut Rewiring) {
        for (index, &output) in self.border.outputs.iter().enumerate() {
            rewiring.read_instead(output, Some(self.results[index]), call.output(index));
        }
        for &id in &self.border.markers {
            let marker = graph.remove(id);
            let index = self.border.outputs.get_index_of(&marker.inputs[0]).expect("a marker reads an output");
            for replica in 0..self.replicas {
                let value = marker.known_output_type(replica, library);
                rewiring.read_instead(id.output(replica), value, call.output(replica * self.results.len() + index));
            }
        }
        for &id in self.border.awaited.iter().chain(&self.border.markers) {
            rewiring.wait_instead(id, [call]);
        }
    }
}

/// Takes out the `TPUReplicatedInput` nodes. One that something outside a cluster reads stays, as an `Identity` if it
/// has one operand.
fn remove_replicated_inputs(host: &mut Function, library: &Library) -> Result<()> {
    let graph = &mut host.body;
    let mut read = NodeSet::new();
    read.extend(graph.iter().flat_map(|(_, node)| node.inputs.iter().map(|input| input.node)));
    let markers: Vec<_> = graph.iter().filter(|(_, node)| node.op == INPUT_OP).map(|(id, _)| id).collect();
    let mut rewiring = Rewiring::default();
    for id in markers {
        if !read.contains(id) {
            rewiring.wait_instead(id, graph.remove(id).inputs.iter().map(|input| input.node));
        } else if let [operand] = graph[id].inputs[..] {
            let value = edge_type(graph, operand, library)?;
            graph[id].become_identity(operand, value);
            graph[id].controls.clear();
        }
    }
    rewiring.apply(host, library)
}

fn describe_cycle(graph: &Graph, cycle: &[NodeId]) -> Error {
    let at = cycle.iter().position(|&id| marks::is_cluster_call(&graph[id].op)).unwrap_or(0);
    let (call, next) = (&graph[cycle[at]], &graph[cycle[(at + 1) % cycle.len()]]);
    Error::invalid(format!(
        "a cycle runs through cluster `{}`: {next} is outside it, and both follows it and feeds it. \
         Put that node in the cluster, or in a region of it",
        call.name()
    ))
}
