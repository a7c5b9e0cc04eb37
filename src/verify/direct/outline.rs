//! Makes a function of the nodes that are marked as one cluster, so that it can be run once for each replica.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::ClusterCall;
use crate::Result;
use crate::graph::{Consumers, Function, FunctionRef, Graph, Library, Name, Node, NodeId, Output, Type, marks};

/// For each node of a cluster, the metadata node that heads it.
type Heads = FxHashMap<NodeId, NodeId>;

#[derive(Default)]
struct OutlinedCluster {
    members: Vec<NodeId>,
    results: IndexSet<Output>,
}

/// Each metadata node becomes its cluster's call.
pub(super) fn outline(host: &mut Function, library: &mut Library) -> Result<Vec<ClusterCall>> {
    let heads = find_heads(&host.body);
    let mut clusters = IndexMap::<NodeId, OutlinedCluster>::new();
    for (id, node) in host.body.iter() {
        if let Some(&head) = heads.get(&id) {
            clusters.entry(head).or_default().members.extend((id != head).then_some(id));
        }
        for &input in &node.inputs {
            if let Some(head) = heads.get(&input.node).filter(|&head| Some(head) != heads.get(&id)) {
                clusters.entry(*head).or_default().results.insert(input);
            }
        }
    }
    for (id, node) in host.body.iter_mut() {
        read_the_calls(node, heads.get(&id), &heads, &clusters)?;
    }
    host.control_results.iter_mut().for_each(|id| *id = heads.get(id).copied().unwrap_or(*id));

    let calls = clusters.iter().map(|(&head, cluster)| make_call(&mut host.body, library, head, cluster));
    let calls = calls.collect::<Result<Vec<ClusterCall>>>()?;
    for (_, marker) in host.body.iter_mut().filter(|(_, node)| is_marker(node)) {
        marker.op = "IdentityN".into();
    }
    Ok(calls)
}

fn is_marker(node: &Node) -> bool {
    matches!(&*node.op, marks::INPUT_OP | marks::OUTPUT_OP)
}

/// Clusters that share a name are told apart by what their nodes are tied to: first by data, then by any edge.
fn find_heads(graph: &Graph) -> Heads {
    let name_of = |id: NodeId| {
        let node = &graph[id];
        node.cluster().filter(|_| !is_marker(node) && !marks::is_cluster_call(&node.op))
    };
    let (mut heads, mut by_name) = (Heads::default(), FxHashMap::<&Name, NodeId>::default());
    let mut found = Vec::new();
    let consumers = Consumers::new(graph);
    for (id, node) in graph.iter().filter(|(_, node)| node.op == marks::METADATA_OP) {
        by_name.extend(node.cluster().map(|name| (name, id)));
        let pivots = node.controls.iter().copied().filter(|&source| graph[source].attrs.contains(marks::PIVOT));
        // Each metadata node heads a cluster of its own, even if it shares a pivot.
        let followers = pivots.chain([id]).flat_map(|leader| consumers.nodes(leader));
        let followers = followers.filter(|&follower| graph[follower].op != marks::METADATA_OP);
        for member in followers.chain([id]).filter(|&member| name_of(member) == name_of(id)) {
            found.extend(heads.insert(member, id).is_none().then_some(member));
        }
    }
    for follows_controls in [false, true] {
        let mut next = 0;
        while let Some(&id) = found.get(next) {
            let readers = consumers.of(id).iter().filter(|edge| follows_controls || edge.input.is_some());
            let sources = graph[id].sources().take(if follows_controls { usize::MAX } else { graph[id].inputs.len() });
            for neighbor in readers.map(|edge| edge.node).chain(sources) {
                if name_of(neighbor) == name_of(id) && !heads.contains_key(&neighbor) {
                    heads.insert(neighbor, heads[&id]);
                    found.push(neighbor);
                }
            }
            next += 1;
        }
    }
    for (id, head) in graph.iter().filter_map(|(id, _)| Some((id, *by_name.get(name_of(id)?)?))) {
        heads.entry(id).or_insert(head);
    }
    heads
}

/// Leads each edge that leaves a cluster from its call instead.
fn read_the_calls(
    node: &mut Node,
    own: Option<&NodeId>,
    heads: &Heads,
    clusters: &IndexMap<NodeId, OutlinedCluster>,
) -> Result<()> {
    let foreign = |source: NodeId| heads.get(&source).filter(|&head| Some(head) != own).copied();
    let in_replica = |output: Output, replica: usize| {
        let found = foreign(output.node).map(|head| (head, &clusters[&head].results));
        let slot = |(head, all): (NodeId, &IndexSet<Output>)| {
            Some(head.output(replica * all.len() + all.get_index_of(&output)?))
        };
        found.and_then(slot).unwrap_or(output)
    };
    if node.op == marks::OUTPUT_OP {
        let value = node.inputs[0];
        node.inputs = (0..node.attrs.get("num_replicas")?).map(|replica| in_replica(value, replica)).collect();
    } else {
        node.inputs.iter_mut().for_each(|input| *input = in_replica(*input, 0));
    }
    if node.op == marks::INPUT_OP {
        // It hangs from the metadata of the very cluster that it feeds.
        node.controls.retain(|control| heads.get(control) != Some(control));
    }
    node.controls.iter_mut().for_each(|control| *control = foreign(*control).unwrap_or(*control));
    Ok(())
}

fn make_call(graph: &mut Graph, library: &mut Library, head: NodeId, cluster: &OutlinedCluster) -> Result<ClusterCall> {
    let name = smol_str::format_smolstr!("{} of the cluster #{}", graph[head].name(), library.len());
    let mut function = Function { name: name.clone(), ..Function::default() };
    let moved: FxHashMap<NodeId, NodeId> =
        cluster.members.iter().map(|&id| (id, function.body.add(graph.remove(id)))).collect();

    let sources = function.body.iter().flat_map(|(_, node)| node.inputs.iter().copied());
    let mut sources: IndexSet<Output> = sources.filter(|source| !moved.contains_key(&source.node)).collect();
    sources.sort_by_cached_key(|source| padding_order(&graph[source.node]));
    let mut awaited: IndexSet<NodeId> = graph[head].controls.iter().copied().collect();
    let args = Vec::from_iter(sources.iter().map(|_| function.body.add(Node::new("argument", "_Arg"))));
    let inside = |old: Output| match sources.get_index_of(&old) {
        Some(arg) => args[arg].output(0),
        None => Output { node: moved[&old.node], ..old },
    };
    for (_, node) in function.body.iter_mut() {
        node.inputs.iter_mut().for_each(|input| *input = inside(*input));
        awaited.extend(node.controls.iter().filter(|&&control| control != head && !moved.contains_key(&control)));
        node.controls = node.controls.iter().filter_map(|control| moved.get(control).copied()).collect();
    }
    for &result in &cluster.results {
        function.results.push(function.body.add(Node::new("result", "_Retval").with_inputs([inside(result)])));
    }
    library.insert(name.clone(), Arc::new(Function { args, ..function }));

    let of_replica = |replica: usize, source: Output| match &graph[source.node] {
        marker if marker.op == marks::INPUT_OP && replica < marker.inputs.len() => source.node.output(replica),
        _ => source,
    };
    let replicas = 0..graph[head].attrs.get("num_replicas")?;
    let arguments = replicas.map(|replica| sources.iter().map(|&it| of_replica(replica, it)).collect()).collect();
    let call = &mut graph[head];
    (call.op, call.controls) = ("_TPUReplicate".into(), awaited.into_iter().collect());
    call.attrs.set("computation", FunctionRef::new(name));
    Ok(ClusterCall { node: head, arguments })
}

/// A `padding_map` numbers the replicated tensors, which come first, by their `index` or else their names.
fn padding_order(source: &Node) -> (bool, usize, Name) {
    let is_replicated = source.op == marks::INPUT_OP && source.attrs.get("T") != Ok(Type::Resource);
    (!is_replicated, source.attrs.get("index").unwrap_or(usize::MAX), source.name().clone())
}
