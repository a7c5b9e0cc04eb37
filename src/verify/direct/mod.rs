//! Readies a graph whose clusters are still whole for the host's executor, which then interprets them.
//!
//! The passes are judged against this, so it shares no code with them. It is given only graphs that they accept.

mod device_ops;
mod outline;
mod replicas;
mod variables;

use std::sync::Arc;

use rustc_hash::FxHashSet;

pub(super) use self::device_ops::DeviceOps;
use crate::format::tpu::{PaddedDimension, Topology};
use crate::graph::{Function, Graph, Library, Name, Node, NodeId, Output, Program, Type};
use crate::graph::{callees_first, functions_of, marks};
use crate::{Error, Result, Tensor};

/// How a graph can be executed as it stands.
pub(super) enum Execution {
    /// This is its equivalent for the executor.
    Whole(Box<Program>),
    /// Its clusters have a host half, but are not yet launched by any node: it needs more passes.
    Split,
    /// It has no cluster, or launches them all.
    Launchable,
}

pub(super) fn form_of(program: &Program) -> Result<Execution> {
    let is_plain = |node: &Node| node.cluster().is_none() && !is_head(node) && node.op != "TPUCompile";
    let library = &program.library;
    let reached =
        |follow: &dyn Fn(&Node) -> bool| callees_first(library, functions_of(&program.graph, library, follow), follow);
    let graphs = |names: &[Name]| names.iter().map(|name| &library[name].body).chain([&program.graph]).collect();
    let (hosts, everything) = (reached(&is_plain), reached(&|_| true));
    let (host_graphs, all_graphs): (Vec<&Graph>, Vec<&Graph>) = (graphs(&hosts), graphs(&everything));
    if !host_graphs.iter().any(|graph| holds(graph, is_head)) {
        return Ok(Execution::Launchable);
    }
    let is_wired = |node: &Node| {
        marks::is_host_transfer(&node.op) || marks::is_device_transfer(&node.op) || node.op == "TPUCompile"
    };
    if all_graphs.iter().any(|graph| holds(graph, is_wired)) || host_graphs.iter().any(|graph| has_host_half(graph)) {
        return Ok(Execution::Split);
    }

    let mut program = program.clone();
    for name in hosts.iter().filter(|&name| holds(&library[name].body, is_head)) {
        let mut function = Function::clone(&library[name]);
        ready(&mut function, &mut program.library)?;
        program.library.insert(name.clone(), Arc::new(function));
    }
    let mut main = Function { body: std::mem::take(&mut program.graph), ..Function::default() };
    ready(&mut main, &mut program.library)?;
    Ok(Execution::Whole(Box::new(Program { graph: main.body, ..program })))
}

fn is_head(node: &Node) -> bool {
    node.op == marks::METADATA_OP || marks::is_cluster_call(&node.op)
}

fn holds(graph: &Graph, wanted: impl Fn(&Node) -> bool) -> bool {
    graph.iter().any(|(_, node)| wanted(node))
}

/// Whether it has nodes of a cluster whose other nodes have left for a function. Its head and tail need no channel.
fn has_host_half(graph: &Graph) -> bool {
    let metadata = graph.iter().filter(|(_, node)| node.op == marks::METADATA_OP);
    let loose: FxHashSet<&Name> = metadata.filter_map(|(_, node)| node.cluster()).collect();
    let is_plain = |node: &Node| node.attrs.contains(marks::HEAD) || node.attrs.contains(marks::TAIL);
    holds(graph, |node| {
        node.region().is_some() && !is_plain(node) && node.cluster().is_some_and(|cluster| !loose.contains(cluster))
    })
}

/// A cluster's call, and what each replica passes to its function.
struct ClusterCall {
    node: NodeId,
    arguments: Vec<Vec<Output>>,
}

fn ready(host: &mut Function, library: &mut Library) -> Result<()> {
    let encapsulated = host.body.iter().filter(|(_, node)| marks::is_cluster_call(&node.op));
    let encapsulated: Vec<NodeId> = encapsulated.map(|(id, _)| id).collect();
    let mut calls = outline::outline(host, library)?;
    for node in encapsulated {
        calls.push(ClusterCall { node, arguments: arguments_of(&host.body[node])? });
    }
    // Asking how the compilation went doesn't launch anything.
    host.body.iter_mut().filter(|(_, node)| node.op == "TPUCompilationResult").for_each(|(_, it)| it.controls.clear());
    calls.into_iter().try_for_each(|call| expand(&mut host.body, library, call))
}

/// The inputs of an encapsulated cluster are each replica's own in turn, then those that all share.
fn arguments_of(call: &Node) -> Result<Vec<Vec<Output>>> {
    let replicas = call.attrs.get::<usize>("num_replicas")?;
    let packed = call.attrs.optional("num_distributed_variables")?.unwrap_or(0);
    let each = call.attrs.get::<Vec<Type>>("Tinputs")?.len().saturating_sub(packed) / replicas;
    let (own, shared) = call.inputs.split_at(each * replicas);
    Ok((0..replicas).map(|replica| [&own[replica * each..][..each], shared].concat()).collect())
}

fn expand(graph: &mut Graph, library: &Library, ClusterCall { node, mut arguments }: ClusterCall) -> Result<()> {
    let call = graph[node].clone();
    for entry in call.attrs.optional::<Vec<&[u8]>>("padding_map")?.unwrap_or_default() {
        let padded = PaddedDimension::decode(entry)?;
        arguments.iter_mut().for_each(|own| cut_padding(graph, &call, &padded, own));
    }
    replicas::spell_out(graph, library, node, &arguments, &first_cores(&call, arguments.len())?)
}

fn cut_padding(graph: &mut Graph, call: &Node, padded: &PaddedDimension, arguments: &mut [Output]) {
    let (Some(&value), Some(&size)) = (arguments.get(padded.argument), arguments.get(padded.size_argument)) else {
        return;
    };
    let mut axis = Node::new(format!("{}/axis", call.name()), "Const").with_attr("value", Tensor::scalar(padded.axis));
    // This puts it in the same loop as the rest.
    axis.controls.push(size.node);
    let inputs = [value, graph.add(axis).output(0), size];
    let cut = Node::new(format!("{}/true_size", call.name()), "XlaSetDynamicDimensionSize").with_inputs(inputs);
    arguments[padded.argument] = graph.add(cut).output(0);
}

/// The ordinal by which the host's feed ops know each replica.
fn first_cores(call: &Node, replicas: usize) -> Result<Vec<i64>> {
    let assignment = call.attrs.optional::<Vec<i64>>("device_assignment")?.unwrap_or_default();
    if assignment.is_empty() {
        let shape = call.attrs.optional::<Vec<usize>>("computation_shape")?.filter(|shape| !shape.is_empty());
        let stated = call.attrs.optional("num_cores_per_replica")?.unwrap_or(1);
        return Ok((0..).step_by(shape.map_or(stated, |shape| shape.iter().product())).take(replicas).collect());
    }
    let Topology { rank, coordinates, .. } = Topology::decode(call.attrs.get("topology")?)?;
    let ordinals: rustc_hash::FxHashMap<&[i64], i64> = coordinates.chunks(rank).zip(0..).collect();
    let firsts = assignment.chunks(assignment.len() / replicas).map(|own| ordinals.get(&own[..rank]).copied());
    firsts.collect::<Option<_>>().ok_or_else(|| Error::invalid(format!("{call} is assigned a core that is not there")))
}
