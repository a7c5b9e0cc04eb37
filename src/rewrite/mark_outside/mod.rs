//! `mark-outside`: under soft placement, makes a region of each op that a TPU can't run.

mod calls;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::format_smolstr;
use tpusim_tensor::setting::{Setting, Value};

use super::cluster::is_soft;
use super::edit::{Functions, STRING};
use super::functionalize::is_dataflow_control;
use super::host_graphs::{device_functions, edit_host_graphs};
use super::{Bridge, Moved, Notes, PassOptions};
use crate::error::bail;
use crate::graph::{Consumers, Function, Graph, Library, Name, Node, NodeId, Output, Program, Type};
use crate::graph::{callees_first, flood, functions_of, marks};
use crate::{Result, ops};

/// The labels of the regions that this pass makes start so.
const AUTOMATIC: &str = "auto";

pub(super) fn run(program: &mut Program, options: &PassOptions) -> Result<Notes> {
    let mut marker = Marker::default();
    marker.mark_all(program, options)?;
    if let (Some(Bridge::Graph), Some(Moved { node, op, .. })) = (options.bridge, marker.moved.first()) {
        bail!(
            "soft placement has to move `{node}` ({op}) to the host, which only the MLIR bridge does. \
             Use {}, or put the op in a region with tf.tpu.outside_compilation",
            Setting::Bridge.at(Value::Choice("mlir"))
        );
    }

    // TensorFlow chooses one bridge for all of a graph's clusters.
    let (mut remarks, mut is_all_soft, mut has_any) = (Vec::new(), true, false);
    let follows_mlir = |node: &Node| !marker.moved.is_empty() || Bridge::of(node, options) == Bridge::Mlir;
    let is_due = |node: &Node| is_head(node) && follows_mlir(node);
    edit_host_graphs(program, is_due, |host, _| {
        for id in Vec::from_iter(host.body.iter().filter(|(_, node)| is_due(node)).map(|(id, _)| id)) {
            let head = &host.body[id];
            (has_any, is_all_soft) = (true, is_all_soft && is_soft(head, options));
            if head.op == marks::METADATA_OP || !marker.moved.is_empty() {
                Bridge::Mlir.record(&mut host.body, id);
            }
        }
        Ok(())
    })?;
    let mut opened = Vec::new();
    if has_any {
        opened = calls::unmark_calls(program, is_all_soft)?;
        marker.follows_mlir = true;
        marker.mark_all(program, options)?;
    }
    if let [first, ..] = &opened[..] {
        let others = if opened.len() > 1 { format!(" and {} more", opened.len() - 1) } else { String::new() };
        remarks.push(format!(
            "The MLIR bridge inlines the call `{first}`{others} and loses the mark of its region, so those ops run on \
             the TPU. To keep them on the host, put tf.tpu.outside_compilation inside the function."
        ));
    }
    drop_marks_within(program, marker.on_host);
    Ok(Notes { moved_to_host: marker.moved, remarks })
}

fn is_head(node: &Node) -> bool {
    node.op == marks::METADATA_OP || marks::is_cluster_call(&node.op)
}

/// Whether this pass made the region.
pub(super) fn is_automatic(label: &str) -> bool {
    label.strip_prefix(AUTOMATIC).is_some_and(|number| number.parse::<usize>().is_ok())
}

/// Ops that steer or hand on values, which run wherever those values are. A string constant needs no region either:
/// the host copies it.
fn stays(node: &Node, library: &Library) -> bool {
    let op = &*node.op;
    is_dataflow_control(node)
        || matches!(op, "_Arg" | "_Retval" | marks::METADATA_OP | marks::INPUT_OP | marks::OUTPUT_OP)
        || matches!(op, "Const" | "Identity" | "NoOp" | "Assert")
        || marks::is_device_transfer(op)
        || node.call_kind(library).is_some()
}

/// Whether a TPU can't run the node itself, whatever its functions hold.
pub(crate) fn needs_host(graph: &Graph, node: &Node, library: &Library) -> bool {
    let is_string = |input: &Output| graph[input.node].known_output_type(input.slot as usize, library) == Some(STRING);
    let gives_string = || node.output_types(library).is_ok_and(|types| types.contains(&STRING));
    !stays(node, library) && (!ops::runs_on_tpu(&node.op) || node.inputs.iter().any(is_string) || gives_string())
}

/// What to move out of one graph.
#[derive(Default)]
struct Moves {
    nodes: Vec<NodeId>,
    /// A variant of the host is an argument or a result, so whatever calls the function goes to the host whole.
    moves_caller: bool,
}

#[derive(Default)]
struct Marker {
    moved: Vec<Moved>,
    /// The functions that regions run.
    on_host: Vec<Name>,
    /// That bridge also moves some ops for which a TPU has a kernel.
    follows_mlir: bool,
}

impl Marker {
    fn mark_all(&mut self, program: &mut Program, options: &PassOptions) -> Result<()> {
        let is_soft_head = |node: &Node| is_head(node) && is_soft(node, options);
        edit_host_graphs(program, is_soft_head, |host, functions| {
            let heads = host.body.iter().filter(|(_, node)| node.op == marks::METADATA_OP && is_soft_head(node));
            let soft: FxHashSet<Name> = heads.filter_map(|(_, node)| node.cluster().cloned()).collect();
            let is_member = |node: &Node| node.cluster().is_some_and(|cluster| soft.contains(cluster));
            self.mark_clusters(host, functions, is_member, is_soft_head);
            Ok(())
        })
    }

    fn mark_clusters(
        &mut self,
        host: &mut Function,
        functions: &mut Functions,
        is_member: impl Fn(&Node) -> bool,
        is_soft_call: impl Fn(&Node) -> bool,
    ) {
        let is_on_device = |node: &Node| node.region().is_none() && !marks::is_device_transfer(&node.op);
        let is_root = |node: &Node| (is_member(node) || is_soft_call(node)) && is_on_device(node);
        let mut plans = FxHashMap::default();
        for name in callees_first(functions, functions_of(&host.body, functions, is_root), is_on_device) {
            let plan = plan(&functions[&name].body, functions, &plans, self.follows_mlir, |_| true);
            plans.insert(name, plan);
        }
        let outermost = plan(&host.body, functions, &plans, self.follows_mlir, &is_member);
        self.mark(&mut host.body, &outermost.nodes);
        self.on_host.extend(functions_of(&host.body, functions, |node| is_member(node) && node.region().is_some()));

        let mut pending = functions_of(&host.body, functions, is_root);
        pending.reverse();
        while let Some(name) = pending.pop() {
            let Some(plan) = plans.remove(&name) else { continue };
            if !plan.nodes.is_empty() {
                self.mark(&mut functions.edit(&name).body, &plan.nodes);
            }
            self.on_host.extend(functions_of(&functions[&name].body, functions, |node| node.region().is_some()));
            pending.extend(functions_of(&functions[&name].body, functions, is_on_device).into_iter().rev());
        }
    }

    fn mark(&mut self, graph: &mut Graph, nodes: &[NodeId]) {
        for &id in nodes {
            let (node, region) = (&mut graph[id], format_smolstr!("{AUTOMATIC}{}", self.moved.len()));
            node.attrs.set(marks::REGION, region.clone());
            self.moved.push(Moved { node: node.user_name().clone(), op: node.op.clone(), region });
        }
    }
}

fn plan(
    graph: &Graph,
    library: &Library,
    callees: &FxHashMap<Name, Moves>,
    follows_mlir: bool,
    is_member: impl Fn(&Node) -> bool,
) -> Moves {
    let callee_moves = |node: &Node| {
        node.functions(library).any(|callee| callees.get(&callee.name).is_some_and(|plan| plan.moves_caller))
    };
    let is_unknown_to_bridge =
        |node: &Node| follows_mlir && !stays(node, library) && ops::is_moved_despite_kernel(&node.op);
    let is_seed = |node: &Node| {
        node.region().is_some() || needs_host(graph, node, library) || is_unknown_to_bridge(node) || callee_moves(node)
    };
    let seeds = Vec::from_iter(graph.iter().filter(|(_, node)| is_member(node) && is_seed(node)).map(|(id, _)| id));
    if seeds.is_empty() {
        return Moves::default();
    }

    // A variant can't cross, so its producer and its consumers follow each other.
    let consumers = Consumers::new(graph);
    let is_variant =
        |edge: Output| graph[edge.node].known_output_type(edge.slot as usize, library) == Some(Type::Variant);
    let on_host = flood(seeds, |id| {
        let producers = graph[id].inputs.iter().filter(|&&input| is_variant(input)).map(|input| input.node);
        let readers =
            consumers.reads(graph, id).filter(|&(_, _, output)| is_variant(output)).map(|(reader, ..)| reader);
        producers.chain(readers).filter(|&neighbor| is_member(&graph[neighbor]))
    });
    let found = || graph.iter().filter(|&(id, node)| on_host.contains(id) && node.region().is_none());
    Moves {
        nodes: found()
            .filter(|(_, node)| !stays(node, library) || node.call_kind(library).is_some())
            .map(|(id, _)| id)
            .collect(),
        moves_caller: found().any(|(_, node)| matches!(&*node.op, "_Arg" | "_Retval")),
    }
}

/// Marks mean nothing inside an op that is itself on the host. They stay only where a device runs the function too.
fn drop_marks_within(program: &mut Program, on_host: Vec<Name>) {
    if on_host.is_empty() {
        return;
    }
    let on_device: FxHashSet<Name> = device_functions(program).into_iter().collect();
    let mut functions = Functions::new(&mut program.library);
    for name in callees_first(&functions, on_host, |_| true) {
        if !on_device.contains(&name) && functions[&name].body.iter().any(|(_, node)| node.region().is_some()) {
            functions.edit(&name).body.iter_mut().for_each(|(_, node)| drop(node.attrs.remove(marks::REGION)));
        }
    }
}
