//! `replicate`: turns each cluster's call into one compile and an execute for each core, and copies its host nodes
//! for each replica.

mod cores;
mod host;
mod lifted;

use rustc_hash::FxHashMap;
use smol_str::format_smolstr;
use tpusim_tensor::Limit;

use self::host::HostCopies;
use super::cluster::{Cluster, SOFT_PLACEMENT, cluster_calls, expand_padding_map};
use super::edit::{Functions, Rewiring, STRING, drop_stale_colocation, edge_types};
use super::host_graphs::edit_host_graphs;
use super::{Notes, PassOptions};
use crate::Result;
use crate::error::bail;
use crate::graph::{Attrs, Function, FunctionRef, Graph, Library, Name, Node, NodeId, Output, Program, Type};
use crate::graph::{flood, marks, order_or_cycle, topological_order};

pub(super) fn run(program: &mut Program, options: &PassOptions) -> Result<Notes> {
    let is_call = |node: &Node| marks::is_cluster_call(&node.op);
    edit_host_graphs(program, is_call, |host, functions| replicate_all(host, functions, options.limits.copies))?;
    Ok(Notes::default())
}

/// The nodes of a host graph that name one cluster.
#[derive(Default)]
struct Related {
    /// Its host nodes that belong to no replica yet.
    marked: Vec<NodeId>,
    key_placeholders: Vec<NodeId>,
    sequencers: Vec<NodeId>,
    statuses: Vec<NodeId>,
}

fn find_related(graph: &Graph) -> FxHashMap<Name, Related> {
    let mut related = FxHashMap::<Name, Related>::default();
    for (id, node) in graph.iter().filter(|(_, node)| !marks::is_cluster_call(&node.op)) {
        if let Some(cluster) = node.mark(marks::KEY_PLACEHOLDER) {
            related.entry(cluster.clone()).or_default().key_placeholders.push(id);
        } else if let Some(cluster) = node.mark(marks::SEQUENCER) {
            related.entry(cluster.clone()).or_default().sequencers.push(id);
        } else if let Some(cluster) = node.mark(marks::COMPILATION_STATUS) {
            related.entry(cluster.clone()).or_default().statuses.push(id);
        } else if let Some(cluster) = node.cluster().filter(|_| !node.attrs.contains(marks::REPLICA_ID)) {
            related.entry(cluster.clone()).or_default().marked.push(id);
        }
    }
    related
}

fn replicate_all(host: &mut Function, functions: &mut Functions, limit: Limit) -> Result<()> {
    let graph = &mut host.body;
    let mut related = find_related(graph);
    let holders = graph.iter().filter(|(_, node)| node.op == "IdentityN");
    let lifted = holders.filter_map(|(id, node)| Some((node.mark(marks::OC_INPUTS)?.clone(), id))).collect();
    let (mut copies, mut rewiring) = (HostCopies::default(), Rewiring::default());
    let (mut completions, mut key_placeholders, mut copied) = (Vec::new(), Vec::new(), 0);
    for call in cluster_calls(graph) {
        expand_padding_map(graph, call, functions)?;
        let cluster = Cluster::read(&graph[call], functions)?;
        let related = related.remove(&cluster.name).unwrap_or_default();
        // A replica also gets an execute for each of its cores.
        let made = (related.marked.len() + cluster.cores_per_replica).saturating_mul(cluster.replicas - 1);
        copied = made.saturating_add(copied);
        let mut replicate = || {
            if limit.is_passed_by(copied) {
                bail!(
                    past = limit,
                    "with its {} replicas the host would gain {copied} nodes, over {limit}",
                    cluster.replicas
                );
            }
            let ordinals = cores::assign_cores(&graph[call], &cluster)?;
            copies.copy(graph, functions, &cluster, &ordinals, &related.marked, &lifted)?;
            let (function, restored) = lifted::restore_lifted_args(graph, functions, &cluster, &lifted)?;
            let compile = graph.add(compile_node(graph, &graph[call], &cluster, function, ordinals));
            related.use_compile(graph, compile, functions, &mut rewiring);
            add_executes(graph, functions, call, &cluster, &restored, compile)
        };
        let executes = replicate().map_err(|error| error.within(format_args!("cluster `{}`", cluster.name)))?;
        key_placeholders.extend(related.key_placeholders);
        completions.push(complete(graph, call, &cluster, executes, related.sequencers)?);
    }
    copies.connect(host, functions)?;
    rewiring.apply(host, functions)?;
    for id in key_placeholders {
        host.body.remove(id);
    }
    drop_stale_colocation(&mut host.body);
    if order_or_cycle(&host.body).is_err() {
        completions.iter().for_each(|completion| completion.bypass_for_host_work(&mut host.body));
        topological_order(&host.body)?;
    }
    Ok(())
}

fn compile_node(graph: &Graph, call: &Node, cluster: &Cluster, function: FunctionRef, ordinals: Vec<i64>) -> Node {
    Node::new(format_smolstr!("{}/_compile", cluster.name), "TPUCompile")
        .standing_for(call)
        .with_controls(call.controls.iter().copied().filter(|&id| !graph[id].attrs.contains(marks::SEQUENCER)))
        .with_attr("function", function)
        .with_attrs_of(call, &[SOFT_PLACEMENT, marks::BRIDGE, "topology"])
        .with_attr("metadata", "")
        .with_attr("num_computations", 1_i64)
        .with_attr("NumDynamicShapes", 0_i64)
        .with_attr("Tguaranteed_constants", Vec::<Type>::new())
        .with_attr("num_replicas", cluster.replicas as i64)
        .with_attr("num_cores_per_replica", cluster.cores_per_replica as i64)
        .with_attr(marks::COMPILED_CLUSTER, cluster.name.clone())
        .with_attr(marks::CORES, ordinals)
}

impl Related {
    fn use_compile(&self, graph: &mut Graph, compile: NodeId, library: &Library, rewiring: &mut Rewiring) {
        for &id in &self.key_placeholders {
            rewiring.read_instead(id.output(0), graph.known_type(id.output(0), library), compile.output(1));
            rewiring.wait_instead(id, [compile]);
        }
        for &id in &self.statuses {
            graph[id].become_identity(compile.output(0), STRING);
            graph[id].controls.clear();
        }
    }
}

/// Gives the executes, replica by replica. Logical core 0 takes the arguments and gives the results.
fn add_executes(
    graph: &mut Graph,
    library: &Library,
    call: NodeId,
    cluster: &Cluster,
    restored: &[Vec<Output>],
    compile: NodeId,
) -> Result<Vec<NodeId>> {
    let function = &library[&cluster.function.name];
    let arguments = |replica: usize| -> Vec<Output> {
        let own = (0..function.args.len()).map(|index| cluster.argument(replica, index));
        own.chain(restored.iter().map(|values| values[replica])).collect()
    };
    let first = arguments(0);
    let arg_types = edge_types(graph, &first, library)?;
    let result_types = graph[call].attrs.get::<Vec<Type>>("output_types")?[..function.results.len()].to_vec();
    let ordinals: Vec<i64> = graph[compile].attrs.get(marks::CORES)?;
    let mut executes = Vec::new();
    for (replica, core) in
        (0..cluster.replicas).flat_map(|replica| (0..cluster.cores_per_replica).map(move |core| (replica, core)))
    {
        let (args, results) = if core == 0 { (arguments(replica), &result_types[..]) } else { (Vec::new(), &[][..]) };
        let is_shared =
            |&index: &usize| replica > 0 && arg_types[index] == Type::Resource && args[index] == first[index];
        let mut execute = Node::new(format_smolstr!("{}/_execute_{replica}_{core}", cluster.name), "TPUExecute")
            .standing_for(&graph[call])
            .with_attr("Targs", arg_types[..args.len()].to_vec())
            .with_attr("Tresults", results.to_vec())
            .with_attr(marks::REPLICA, replica as i64)
            .with_attr(marks::LOGICAL_CORE, core as i64)
            .with_attr(
                marks::READ_ONLY_ARGS,
                Vec::from_iter((0..args.len()).filter(is_shared).map(|index| index as i64)),
            );
        execute.device = format_smolstr!("/device:TPU:{}", ordinals[executes.len()]);
        executes.push(graph.add(execute.with_inputs(args).with_inputs([compile.output(1)])));
    }
    Ok(executes)
}

/// The node that has a cluster's name and outputs, once its cores and its host work have all finished.
struct Completion {
    node: NodeId,
    executes: Vec<NodeId>,
    sequencers: Vec<NodeId>,
}

fn complete(
    graph: &mut Graph,
    call: NodeId,
    cluster: &Cluster,
    executes: Vec<NodeId>,
    sequencers: Vec<NodeId>,
) -> Result<Completion> {
    let node = &mut graph[call];
    let types: Vec<Type> = node.attrs.get("output_types")?;
    let results = types.len() / cluster.replicas;
    let first_cores = executes.iter().step_by(cluster.cores_per_replica);
    node.attrs = Attrs::default();
    node.become_identities(first_cores.flat_map(|execute| (0..results).map(|slot| execute.output(slot))), types);
    node.controls = executes.iter().chain(&sequencers).copied().collect();
    Ok(Completion { node: call, executes, sequencers })
}

impl Completion {
    /// Host work that the sequencer waits for can't wait for the sequencer, so it follows the cores alone.
    fn bypass_for_host_work(&self, graph: &mut Graph) {
        let upstream =
            flood(self.sequencers.iter().copied(), |id| graph[id].sources().filter(|&source| source != self.node));
        let results = graph[self.node].inputs.clone();
        for (_, node) in graph.iter_mut().filter(|&(id, _)| upstream.contains(id)) {
            for input in node.inputs.iter_mut().filter(|input| input.node == self.node) {
                *input = results[input.slot as usize];
            }
            if let Some(at) = node.controls.iter().position(|&control| control == self.node) {
                node.controls.remove(at);
                node.controls.extend_from_slice(&self.executes);
            }
        }
    }
}
