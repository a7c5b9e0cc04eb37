//! `head-tail`: takes out of a cluster the region nodes that can run before its launch or after it. They need no
//! channel, since their values travel as the launch's arguments and results.

mod choose;
mod relocate;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::format_smolstr;

use self::choose::HeadAndTail;
use super::cluster::{COMPUTATION, Cluster, cluster_calls, expand_padding_map};
use super::edit::{Functions, Rewiring, can_cross, identity};
use super::host_graphs::{drop_if_unused, edit_host_graphs};
use super::summary::FunctionSummaries;
use super::{Notes, PassOptions, canonicalize};
use crate::Result;
use crate::graph::{Function, Library, Name, Node, NodeId, Program, marks};

pub(super) fn run(program: &mut Program, options: &PassOptions) -> Result<Notes> {
    canonicalize::run(program, options)?;
    let mut originals = FxHashSet::default();
    let is_call = |node: &Node| marks::is_cluster_call(&node.op);
    edit_host_graphs(program, is_call, |host, functions| move_all(host, functions, &mut originals))?;
    drop_if_unused(program, &originals);
    Ok(Notes::default())
}

fn move_all(host: &mut Function, functions: &mut Functions, originals: &mut FxHashSet<Name>) -> Result<()> {
    let (mut summaries, mut rewiring) = (FunctionSummaries::default(), Rewiring::default());
    for mut call in cluster_calls(&host.body) {
        expand_padding_map(&mut host.body, call, functions)?;
        let cluster = Cluster::read(&host.body[call], functions)?;
        summaries.add(functions, &cluster.function.name);
        let summary = summaries.get(&cluster.function.name).expect("it has just been added");
        if !summary.holds_region {
            continue;
        }
        let original = functions[&cluster.function.name].clone();
        let mut function = original.clone();
        if !original.declared_attrs.is_empty() {
            function = Arc::new(original.instantiate(&cluster.function.attrs));
        }
        remove_border_identities(&mut function, functions)?;
        let ends = HeadAndTail::choose(&function, &cluster, &summaries, functions)?;
        if !ends.is_empty() || !Arc::ptr_eq(&function, &original) {
            let middle = Arc::make_mut(&mut function);
            let moved = relocate::relocate(&mut host.body, call, &cluster, middle, &ends, functions, &mut rewiring);
            call = moved.map_err(|error| error.within(format_args!("cluster `{}`", cluster.name)))?;
        }
        if !canonicalize::is_canonical(&function) {
            send_inputs_from_device(&mut function);
        }
        if Arc::ptr_eq(&function, &original) {
            continue;
        }

        let mut function = Arc::unwrap_or_clone(function);
        function.name = format_smolstr!("{}_middle", function.name);
        function.declared_attrs.clear();
        function.attrs.remove("_input_shapes");
        originals.insert(cluster.function.name.clone());
        let function = functions.add(function);
        host.body[call].attrs.set(COMPUTATION, function);
    }
    rewiring.apply(host, functions)
}

/// TensorFlow puts an `Identity` on each input and output of a cluster, which would hide its heads and tails.
fn remove_border_identities(function: &mut Arc<Function>, library: &Library) -> Result<()> {
    let is_border = |node: &Node| {
        node.op == "Identity"
            && [marks::INPUT_IDENTITY, marks::OUTPUT_IDENTITY].iter().any(|it| node.attrs.contains(it))
    };
    let graph = &function.body;
    let identities: Vec<NodeId> = graph.iter().filter(|(_, node)| is_border(node)).map(|(id, _)| id).collect();
    if identities.is_empty() {
        return Ok(());
    }
    let (function, mut rewiring) = (Arc::make_mut(function), Rewiring::default());
    for &id in &identities {
        let mut source = function.body[id].inputs[0];
        while is_border(&function.body[source.node]) {
            source = function.body[source.node].inputs[0];
        }
        rewiring.read_instead(id.output(0), function.body.known_type(id.output(0), library), source);
        rewiring.wait_instead(id, Some(source.node).filter(|&source| function.body[source].op != "_Arg"));
    }
    for id in identities {
        let awaited = function.body.remove(id).controls;
        function.control_results.extend(awaited);
    }
    rewiring.apply(function, library)
}

/// The graph bridge has the device send to the remaining regions even the numbers that it has just got from the host.
fn send_inputs_from_device(function: &mut Arc<Function>) {
    let graph = &function.body;
    let number = |id: NodeId| graph[id].attrs.get("T").ok().filter(|&value| graph[id].op == "_Arg" && can_cross(value));
    let mut reads = Vec::new();
    for (id, node) in graph.iter().filter(|(_, node)| node.region().is_some()) {
        reads.extend(node.inputs.iter().enumerate().filter_map(|(at, input)| Some((id, at, number(input.node)?))));
    }
    let mut on_device = FxHashMap::default();
    for (reader, at, value) in reads {
        let graph = &mut Arc::make_mut(function).body;
        let arg = graph[reader].inputs[at];
        graph[reader].inputs[at] = *on_device.entry(arg).or_insert_with(|| {
            let node = identity(format_smolstr!("{}/on_device", graph[arg.node].name()), arg, value);
            graph.add(node.standing_for(&graph[arg.node])).output(0)
        });
    }
}
