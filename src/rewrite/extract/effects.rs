//! Orders the host's effects by edges on the host.
//!
//! A direction without values sends nothing, so a path from one region through the device to another orders nothing by
//! itself. This works on the halves as they stand, whoever split them.

use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::format_smolstr;

use super::mirror::host_prefix;
use crate::graph::{Function, FunctionRef, Graph, Library, Name, Node, NodeId, NodeSet, Program};
use crate::graph::{callees_first, marks, order_or_cycle};
use crate::rewrite::cluster::COMPUTATION;
use crate::rewrite::edit::{Functions, OrderedMap};
use crate::rewrite::host_graphs::edit_host_graphs;
use crate::{Result, ops};

pub(super) fn order_host_effects(program: &mut Program) -> Result<()> {
    let mut effects = StatefulNodes::default();
    let is_half = |node: &Node| node.attrs.contains(marks::HAS_TRANSFER);
    edit_host_graphs(program, is_half, |host, functions| {
        order_clusters(host, functions, &mut effects);
        Ok(())
    })
}

fn order_clusters(host: &mut Function, functions: &mut Functions, effects: &mut StatefulNodes) {
    let heads = host.body.iter().filter_map(|(_, node)| match node.mark(marks::COMPILED_CLUSTER) {
        Some(cluster) => Some((cluster, node.attrs.get::<&FunctionRef>("function").ok()?)),
        None => Some((node.cluster().unwrap_or(node.name()), node.attrs.get(COMPUTATION).ok()?)),
    });
    let devices: FxHashMap<Name, Name> = heads.map(|(cluster, it)| (cluster.clone(), it.name.clone())).collect();
    let device_of = |node: &Node| devices.get(node.cluster()?).cloned();
    let mut pending = order_graph(&mut host.body, functions, effects, device_of);
    let mut done = FxHashSet::default();
    while let Some((name, device)) = pending.pop() {
        if done.insert(name.clone()) {
            let mut half = Function::clone(&functions[&name]);
            pending.extend(order_graph(&mut half.body, functions, effects, |_| Some(device.clone())));
            let is_same = |(a, b): ((NodeId, &Node), (NodeId, &Node))| a.1.controls == b.1.controls;
            if !half.body.iter().zip(functions[&name].body.iter()).all(is_same) {
                functions.replace(half);
            }
        }
    }
}

/// Adds the edges to one host graph. Gives the host functions with effects that it runs, each with its device half.
fn order_graph(
    host: &mut Graph,
    library: &Library,
    effects: &mut StatefulNodes,
    device_of: impl Fn(&Node) -> Option<Name>,
) -> Vec<(Name, Name)> {
    let is_effect = effects.within(host, library);
    let Some(order) = is_effect.keys().any(|id| is_effect.contains(id)).then(|| order_or_cycle(host).ok()).flatten()
    else {
        return Vec::new();
    };
    let mut halves = OrderedMap::<_, Vec<NodeId>>::default();
    for id in order.into_iter().filter(|&id| runs_beside_launch(&host[id])) {
        let (node, replica) = (&host[id], host[id].attrs.get::<i64>(marks::REPLICA_ID).ok());
        if let Some(device) = device_of(node) {
            halves.entry((node.cluster(), replica, device)).or_default().push(id);
        }
    }
    let (mut edges, mut inner) = (Vec::new(), Vec::new());
    for ((.., device), nodes) in &halves {
        if let Some(device) = library.get(device).filter(|_| nodes.iter().any(|&id| is_effect.contains(id))) {
            let half = Half::new(host, nodes, &is_effect);
            edges.extend(half.edges(&device.body, library, &mut inner));
        }
    }
    edges.retain(|(from, to)| from != to && !host[*to].controls.contains(from));
    edges.sort_unstable();
    edges.dedup();
    edges.iter().for_each(|&(from, to)| host[to].controls.push(from));
    // Halves that were wired by hand may contradict each other. Their run then shows how.
    if order_or_cycle(host).is_err() {
        edges.iter().for_each(|&(_, to)| _ = host[to].controls.pop());
    }
    inner
}

fn runs_beside_launch(node: &Node) -> bool {
    node.region().is_some() && !node.attrs.contains(marks::HEAD) && !node.attrs.contains(marks::TAIL)
}

/// Knows which nodes change state or read it.
#[derive(Default)]
struct StatefulNodes {
    of_function: FxHashMap<Name, bool>,
}

impl StatefulNodes {
    /// Those among the nodes of regions.
    fn within(&mut self, graph: &Graph, library: &Library) -> NodeSet {
        let members = || graph.iter().filter(|(_, node)| runs_beside_launch(node));
        let called = members().flat_map(|(_, node)| node.functions(library)).map(|function| function.name.clone());
        let unknown = called.filter(|name| !self.of_function.contains_key(name)).collect();
        for name in callees_first(library, unknown, |_| true) {
            let has_any = library[&name].body.iter().any(|(_, node)| self.has(node, library));
            self.of_function.insert(name, has_any);
        }
        let mut found = NodeSet::new();
        found.extend(members().filter(|(_, node)| self.has(node, library)).map(|(id, _)| id));
        found
    }

    fn has(&self, node: &Node, library: &Library) -> bool {
        if node.call_kind(library).is_some() {
            return node.functions(library).any(|function| self.of_function.get(&function.name) != Some(&false));
        }
        // Each random node has a stream of its own.
        let is_random = ops::find(&node.op).is_some_and(|op| op.is_random);
        let is_plumbing = marks::is_host_transfer(&node.op) || matches!(&*node.op, "_Arg" | "_Retval");
        node.is_stateful() && !is_random && !is_plumbing
    }
}

/// Host nodes that must have finished. Most nodes share their set with a neighbour.
#[derive(Clone, Default)]
struct Awaited(Rc<[NodeId]>);

impl Awaited {
    fn union<'a>(sets: impl IntoIterator<Item = &'a Awaited>) -> Awaited {
        let mut distinct: Vec<&Awaited> = sets.into_iter().filter(|set| !set.0.is_empty()).collect();
        distinct.dedup_by(|a, b| Rc::ptr_eq(&a.0, &b.0));
        if let [only] = distinct[..] {
            return only.clone();
        }
        let mut members = Vec::from_iter(distinct.iter().flat_map(|set| set.0.iter().copied()));
        members.sort_unstable();
        members.dedup();
        Awaited(members.into())
    }
}

/// One replica's host half of one function.
struct Half<'a> {
    host: &'a Graph,
    /// In topological order.
    nodes: &'a [NodeId],
    is_effect: &'a NodeSet,
    /// By key.
    receives: FxHashMap<&'a str, NodeId>,
    /// By key: those that follow an effect.
    sends: FxHashMap<&'a str, NodeId>,
    /// By label: those with effects.
    mirrors: FxHashMap<&'a str, NodeId>,
}

impl<'a> Half<'a> {
    fn new(host: &'a Graph, nodes: &'a [NodeId], is_effect: &'a NodeSet) -> Half<'a> {
        let (receives, sends, mirrors) = Default::default();
        let mut half = Half { host, nodes, is_effect, receives, sends, mirrors };
        let mut follows_effect = FxHashSet::default();
        for &id in nodes {
            let node = &host[id];
            if is_effect.contains(id) || node.sources().any(|source| follows_effect.contains(&source)) {
                follows_effect.insert(id);
            }
            let (found, name) = match &*node.op {
                op if marks::is_host_receive(op) => (&mut half.receives, node.mark("key")),
                op if marks::is_host_send(op) && follows_effect.contains(&id) => (&mut half.sends, node.mark("key")),
                _ if node.attrs.contains(marks::HAS_TRANSFER) && is_effect.contains(id) => {
                    (&mut half.mirrors, node.region())
                }
                _ => continue,
            };
            found.extend(name.map(|name| (name.as_str(), id)));
        }
        half
    }

    /// From each send or mirror to the next effects that the device puts after it.
    fn edges(&self, device: &Graph, library: &Library, inner: &mut Vec<(Name, Name)>) -> Vec<(NodeId, NodeId)> {
        let (mut on_host, mut edges) = (self.follow_device(device, library, inner), Vec::new());
        for &id in self.nodes {
            let node = &self.host[id];
            let awaited = Awaited::union(node.sources().chain([id]).filter_map(|source| on_host.get(&source)));
            if self.is_effect.contains(id) || node.mark("key").and_then(|key| self.sends.get(&**key)) == Some(&id) {
                edges.extend(awaited.0.iter().map(|&earlier| (earlier, id)));
                on_host.remove(&id);
            } else {
                on_host.insert(id, awaited);
            }
        }
        edges
    }

    /// What the device's order has each receive, send and mirror wait for.
    fn follow_device(
        &self,
        device: &Graph,
        library: &Library,
        inner: &mut Vec<(Name, Name)>,
    ) -> FxHashMap<NodeId, Awaited> {
        let (mut on_device, mut on_host) = (SecondaryMap::<NodeId, Awaited>::new(), FxHashMap::default());
        for id in order_or_cycle(device).unwrap_or_default() {
            let node = &device[id];
            let tokens: Vec<&str> = node.attrs.get(marks::TOKEN_INPUTS).unwrap_or_default();
            let sources = node.sources().chain(tokens.into_iter().filter_map(|name| device.find(name)));
            let before = Awaited::union(sources.map(|source| &on_device[source]));
            let key = |own: &str| node.mark(own).or(node.mark("key")).filter(|_| marks::is_device_transfer(&node.op));
            let receive = key("send_key").and_then(|key| self.receives.get(&**key)).copied();
            let send = key("recv_key").and_then(|key| self.sends.get(&**key)).copied();
            let mirror = self.mirror_of(node, library);
            if let Some(mirror) = mirror {
                inner.extend(callee_names(&self.host[mirror], library).zip(callee_names(node, library)));
            }
            on_host.extend([receive, send, mirror].into_iter().flatten().map(|end| (end, before.clone())));
            on_device[id] = send.or(mirror).map_or(before, |end| Awaited(Rc::new([end])));
        }
        on_host
    }

    fn mirror_of(&self, node: &Node, library: &Library) -> Option<NodeId> {
        let name = node.mark(marks::ORIGINAL_NAME).unwrap_or(node.name());
        self.mirrors.get(&*format_smolstr!("{}_{name}", host_prefix(node.call_kind(library)?))).copied()
    }
}

fn callee_names(node: &Node, library: &Library) -> impl Iterator<Item = Name> {
    let callees = node.callees(library).ok().flatten().into_iter().flat_map(|callees| callees.functions);
    callees.map(|function| function.name).filter(|name| library.contains_key(name))
}
