//! `move-border` and `join-chains`: draw the border between the device and the host anew, as a cheapest cut.
//!
//! Each op that either side can run is free to choose. It pays for its work on the host, and each value pays once for
//! crossing, however many read it. So one cut reduces before sending, broadcasts after receiving, dissolves a region
//! that a TPU can compute, and joins regions that have only cheap work between them.

use cranelift_entity::SecondaryMap;

use super::cut::{FORBIDDEN, Network, SINK, SOURCE, Vertex};
use crate::graph::{Name, NodeId, NodeSet, Output};
use crate::rewrite::economize::editor::{DEVICE, Editor, Shop};
use crate::rewrite::economize::portable::Fidelity;
use crate::rewrite::economize::survey::DisjointSets;
use crate::rewrite::economize::{Scope, Site, Words};
use crate::rewrite::edit::OrderedMap;
use crate::units::{bytes, count};

/// What packing one more value costs, in host ops. A change that saves less than one of these isn't worth its words.
const PACKED_VALUE: f64 = 4.0;
const LEAST_SAVING: f64 = 2.5;

/// Prices a value at what it costs once it is packed, so it spares none that packing would carry more cheaply.
pub(super) fn find(scope: &Scope) -> Vec<Site<'_>> {
    sites(scope, scope.terms.message.min(PACKED_VALUE * scope.terms.host_op))
}

/// Prices a value at a whole message.
pub(super) fn find_boldly(scope: &Scope) -> Vec<Site<'_>> {
    sites(scope, scope.terms.message)
}

/// What one value costs, in nanoseconds, if a reader is on the other side from its maker.
struct CrossingPrice {
    /// Nothing if it comes from the device wherever its maker is.
    maker: Option<NodeId>,
    readers: Vec<NodeId>,
    to_host: u64,
    to_device: u64,
    bytes: usize,
}

impl CrossingPrice {
    fn price(&self, is_on_host: impl Fn(NodeId) -> bool) -> Option<u64> {
        let from_host = self.maker.is_some_and(&is_on_host);
        let crosses = self.readers.iter().any(|&reader| is_on_host(reader) != from_host);
        crosses.then_some(if from_host { self.to_device } else { self.to_host })
    }

    fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.maker.into_iter().chain(self.readers.iter().copied())
    }
}

fn sites(scope: &Scope, message: f64) -> Vec<Site<'_>> {
    if !scope.order.iter().any(|&id| scope.is_host_work(id)) {
        return Vec::new();
    }
    let free = scope.forwards(|id, _| scope.portability(id).is_some());
    let mut readers = OrderedMap::<Output, Vec<NodeId>>::default();
    for &id in &scope.order {
        scope.node(id).inputs.iter().for_each(|&input| readers.entry(input).or_default().push(id));
    }
    let matters = |crossing: &CrossingPrice| crossing.nodes().any(|id| free.contains(id));
    let crossings = Vec::from_iter(
        readers.iter().flat_map(|(&value, readers)| crossings_of(scope, value, readers, message)).filter(matters),
    );
    let moved = cheapest_moves(scope, &free, &crossings);

    let mut groups = DisjointSets::default();
    for crossing in &crossings {
        let movers = Vec::from_iter(crossing.nodes().filter(|&id| moved.contains(id)));
        movers.windows(2).for_each(|pair| groups.join(pair[0], pair[1]));
    }
    let mut affected = SecondaryMap::<NodeId, Vec<&CrossingPrice>>::new();
    for crossing in &crossings {
        crossing
            .nodes()
            .find(|&id| moved.contains(id))
            .into_iter()
            .for_each(|id| affected[groups.leader(id)].push(crossing));
    }
    let parts = groups.split(scope.listed(&moved)).into_iter();
    parts.filter_map(|(leader, nodes)| site(scope, nodes, &affected[leader], &moved)).collect()
}

/// A head's results and a tail's inputs travel with the launch, so they pay only for their bytes.
fn crossings_of(scope: &Scope, value: Output, readers: &[NodeId], message: f64) -> Vec<CrossingPrice> {
    let Some(size) = scope.bytes(value).filter(|_| !scope.is_constant(value)) else { return Vec::new() };
    let (up, down) =
        ((size as f64 * scope.terms.byte_to_device) as u64, (size as f64 * scope.terms.byte_to_host) as u64);
    let (maker, message) = (value.node, message as u64);
    let readers = |chosen: &dyn Fn(NodeId) -> bool| readers.iter().copied().filter(|&id| chosen(id)).collect();
    let crossing =
        |maker, readers, to_host, to_device| CrossingPrice { maker, readers, to_host, to_device, bytes: size };
    let is_result = |id| scope.is_outermost && scope.node(id).op == "_Retval";
    let is_between = |id| !scope.is_at_an_end(id) && !is_result(id);
    let is_input = scope.is_outermost && scope.node(maker).op == "_Arg";
    if is_input || scope.head.contains(maker) {
        let resent = if scope.host_has(value) { 0 } else { message + down };
        let stays_head = if is_input { 0 } else { FORBIDDEN };
        let mut all = vec![crossing(None, readers(&is_between), resent, 0)];
        if !is_input {
            all.push(crossing(Some(maker), readers(&|id| scope.head.contains(id)), stays_head, up));
            all.push(crossing(Some(maker), readers(&|id| !scope.head.contains(id)), 0, up));
        }
        return all;
    }
    let stays_tail = if scope.tail.contains(maker) { FORBIDDEN } else { message + up };
    vec![
        crossing(Some(maker), readers(&is_between), message + down, message + up),
        crossing(Some(maker), readers(&|id| scope.tail.contains(id)), down, stays_tail),
    ]
}

/// What the node costs on the host beyond what it costs on the device, in nanoseconds.
fn host_work(scope: &Scope, id: NodeId) -> u64 {
    let read: usize = scope.node(id).inputs.iter().filter_map(|&input| scope.bytes(input)).sum();
    let written: usize = scope.outputs(id).filter_map(|output| scope.bytes(output)).sum();
    (scope.terms.host_op + read.max(written) as f64 * scope.terms.host_byte) as u64
}

/// The source's side of the cut is the device.
fn cheapest_moves(scope: &Scope, free: &NodeSet, crossings: &[CrossingPrice]) -> NodeSet {
    let (mut network, mut vertices) = (Network::new(), SecondaryMap::<NodeId, Vertex>::new());
    for &id in &scope.order {
        vertices[id] = match free.contains(id) {
            true => network.add_vertex(),
            false if scope.is_on_host(id) => SINK,
            false => SOURCE,
        };
        if free.contains(id) {
            network.add_edge(SOURCE, vertices[id], host_work(scope, id).max(1));
        }
    }
    for crossing in crossings {
        let (maker, sent, returned) =
            (crossing.maker.map_or(SOURCE, |id| vertices[id]), network.add_vertex(), network.add_vertex());
        network.add_edge(maker, sent, crossing.to_host);
        network.add_edge(returned, maker, crossing.to_device);
        for &reader in &crossing.readers {
            network.add_edge(sent, vertices[reader], FORBIDDEN);
            network.add_edge(vertices[reader], returned, FORBIDDEN);
        }
    }
    let is_on_device = network.cut();
    scope.forwards(|id, _| is_on_device[vertices[id]] == scope.is_on_host(id))
}

/// The values that cross, and their bytes.
#[derive(Default)]
struct Traffic {
    price: u64,
    values: u64,
    bytes: u64,
}

fn traffic(
    scope: &Scope,
    nodes: &[NodeId],
    crossings: &[&CrossingPrice],
    is_on_host: impl Fn(NodeId) -> bool,
) -> Traffic {
    let work = nodes.iter().filter(|&&id| is_on_host(id)).map(|&id| host_work(scope, id));
    let mut traffic = Traffic { price: work.sum(), ..Traffic::default() };
    for (crossing, price) in
        crossings.iter().filter_map(|it| Some((it, it.price(&is_on_host).filter(|&price| price > 0)?)))
    {
        traffic.price = traffic.price.saturating_add(price);
        traffic.values += 1;
        traffic.bytes += crossing.bytes as u64;
    }
    traffic
}

fn site<'s>(scope: &'s Scope, nodes: Vec<NodeId>, crossings: &[&CrossingPrice], moved: &NodeSet) -> Option<Site<'s>> {
    let before = traffic(scope, &nodes, crossings, |id| scope.is_on_host(id));
    let after = traffic(scope, &nodes, crossings, |id| scope.is_on_host(id) != moved.contains(id));
    if (before.price.saturating_sub(after.price) as f64) < LEAST_SAVING * scope.terms.host_op {
        return None;
    }
    let around = Vec::from_iter(crossings.iter().flat_map(|crossing| crossing.nodes()));
    let on_host = Vec::from_iter(around.iter().copied().filter(|&id| scope.is_on_host(id) && !moved.contains(id)));
    let label: Option<Name> = around.iter().find_map(|&id| scope.node(id).region()).cloned();
    let (words, moving) = (words(scope, &nodes, &on_host, [before, after]), nodes.clone());
    let edit = move |editor: &mut Editor<'s>, shop: &mut Shop| {
        let label = label.clone().unwrap_or_else(|| shop.label());
        for &id in &moving {
            editor.place(scope, id, if scope.is_on_host(id) { DEVICE } else { Some(&label) });
        }
        // A constant is no crossing, so its readers have to be looked for.
        for (reader, ..) in moving.iter().flat_map(|&id| scope.reads(id)).filter(|it| scope.is_constant(it.2)) {
            editor.own_constants(scope, reader);
        }
        editor.touched.extend(&on_host);
    };
    Some(Site::new(scope, nodes, words, edit))
}

fn words(scope: &Scope, nodes: &[NodeId], neighbors: &[NodeId], [before, after]: [Traffic; 2]) -> Words {
    let (to_device, to_host): (Vec<NodeId>, Vec<NodeId>) = nodes.iter().partition(|&&id| scope.is_on_host(id));
    let [moves, edits]: [Vec<String>; 2] = [["can run on the TPU", "can run on the host"], ["out of", "into"]]
        .map(|phrases| [&to_device, &to_host].into_iter().zip(phrases).filter(|(nodes, _)| !nodes.is_empty()))
        .map(|sides| sides.map(|(nodes, phrase)| format!("{} {phrase}", scope.title(nodes))).collect());
    let amount = |it: &Traffic| format!("{} of {}", count(it.values, "value"), bytes(it.bytes));
    let outcome = match after.values {
        _ if (before.values, before.bytes) == (after.values, after.bytes) => "which is quicker".into(),
        0 => format!("which spares the transfer of {}", amount(&before)),
        _ => format!("so that {} will cross in place of {}", amount(&after), amount(&before)),
    };
    Words {
        nodes: scope.names(&[nodes, neighbors].concat()),
        what: format!("{}, {outcome}", moves.join(" and ")),
        edit: format!("Move {} outside_compilation", edits.join(" and ")),
        caveat: rounding(scope, nodes),
    }
}

/// The caveat of nodes that change sides.
pub(super) fn rounding(scope: &Scope, nodes: &[NodeId]) -> Option<String> {
    let rounded = Vec::from_iter(nodes.iter().copied().filter(|&id| scope.portability(id) == Some(Fidelity::Rounds)));
    (!rounded.is_empty())
        .then(|| format!("The other side may round {} differently in the last places", scope.title(&rounded)))
}
