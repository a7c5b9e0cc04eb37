//! Which nodes share a loop, and which are stored.
//!
//! A loop runs where its last node, the root, stood. A node joins the first loop that reads it, if all else that reads it
//! comes later; it is then one more result of that loop.

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;
use tpusim_tensor::{Stream, View};

use super::graph::{Graph, Kind, NodeId};
use super::window_update::UPDATES;

/// A loop keeps all its inputs alive until it runs.
const MOST_COMPUTED_INPUTS: usize = 24;
/// This bounds the registers of a loop.
const MOST_MEMBERS: usize = 512;

pub(super) struct Fusion {
    /// The nodes that have a step of their own.
    pub has_step: SecondaryMap<NodeId, bool>,
    /// By root.
    pub loops: FxHashMap<NodeId, FusedLoop>,
}

#[derive(Default)]
pub(super) struct FusedLoop {
    /// Last first. A reduction or an update of a window is not among them.
    pub members: Vec<NodeId>,
    /// Those besides the root that are stored.
    pub further_results: Vec<NodeId>,
    computed_inputs: usize,
}

#[derive(Clone, Copy, Default)]
struct Readers {
    /// Of the loops that read it element by element.
    first_loop: Option<NodeId>,
    has_more_loops: bool,
    /// When it is first needed whole.
    first_other: Option<usize>,
}

impl Readers {
    fn add_loop(&mut self, root: NodeId) {
        self.has_more_loops |= self.first_loop.is_some_and(|first| first != root);
        self.first_loop = Some(self.first_loop.filter(|first| first.index() < root.index()).unwrap_or(root));
    }

    fn add_other(&mut self, position: usize) {
        self.first_other = Some(self.first_other.map_or(position, |first| first.min(position)));
    }

    fn is_shared(&self) -> bool {
        self.has_more_loops || self.first_other.is_some()
    }
}

pub(super) fn fuse(graph: &Graph<'_>) -> Fusion {
    let mut fusion = Fusion { has_step: SecondaryMap::new(), loops: FxHashMap::default() };
    let mut readers: SecondaryMap<NodeId, Readers> = SecondaryMap::new();
    graph.results.iter().for_each(|&(_, node)| readers[node].add_other(usize::MAX));
    for (id, node) in graph.nodes.iter().rev() {
        if readers[id].first_loop.is_none() && !readers[id].is_shared() && !matches!(node.kind, Kind::Draw) {
            continue;
        }
        let root = fusion.place(graph, id, readers[id]);
        let is_window_update = graph.window_update(id).is_some();
        if is_window_update {
            fusion.loops.insert(id, FusedLoop::default());
        }
        for (position, &operand) in node.operands.iter().enumerate() {
            match node.kind {
                Kind::Dot { .. } => readers[graph.viewed(operand).0].add_other(root.index()),
                _ if reads_in_order(&node.kind, position) || is_window_update && position == UPDATES => {
                    match strided(graph, operand) {
                        (source, None) => readers[source].add_loop(root),
                        (source, Some(_)) => readers[source].add_other(root.index()),
                    }
                }
                _ => readers[operand].add_other(root.index()),
            }
        }
    }
    fusion
}

/// Whether a node's loop takes one element of that operand at each step.
fn reads_in_order(kind: &Kind<'_>, position: usize) -> bool {
    matches!(
        (kind, position),
        (Kind::Elementwise(_), _) | (Kind::Reduce { .. }, 0) | (Kind::Stream(Stream::Picked { row_len: 1, .. }), 1)
    )
}

impl Fusion {
    /// Gives the node whose step computes `id`.
    fn place(&mut self, graph: &Graph<'_>, id: NodeId, readers: Readers) -> NodeId {
        let kind = &graph.nodes[id].kind;
        if let Some(root) = readers.first_loop
            && let Some(host) = self.loops.get_mut(&root)
        {
            let has_room = host.members.len() < MOST_MEMBERS && host.computed_inputs < MOST_COMPUTED_INPUTS;
            let may_store = matches!(graph.nodes[root].kind, Kind::Elementwise(_))
                && readers.first_other.is_none_or(|first| root.index() < first);
            let may_join = match kind {
                Kind::Stream(Stream::Picked { .. }) => !graph.is_small_part(graph.len(id), graph.nodes[id].operands[0]),
                _ => matches!(kind, Kind::Elementwise(_) | Kind::Stream(_)),
            };
            if may_join && has_room && (may_store || !readers.is_shared()) {
                host.members.push(id);
                host.further_results.extend(readers.is_shared().then_some(id));
                return root;
            }
            host.computed_inputs +=
                usize::from(!matches!(kind, Kind::Slot { .. } | Kind::Given(_) | Kind::Constant(_)));
        }
        self.has_step[id] = true;
        match kind {
            Kind::Elementwise(_) | Kind::Stream(_) => self.loops.entry(id).or_default().members.push(id),
            Kind::Reduce { .. } => _ = self.loops.entry(id).or_default(),
            _ => {}
        }
        id
    }
}

/// How a loop reads `id`. A mere reshape counts as no view, and a large transposition is stored first, tile by tile.
pub(super) fn strided<'a>(graph: &'a Graph<'_>, id: NodeId) -> (NodeId, Option<&'a View>) {
    const FITS_THE_CACHE: usize = 1024;
    match graph.viewed(id) {
        (_, Some(view)) if view.len() > FITS_THE_CACHE && view.is_transposed() => (id, None),
        (source, view) => (source, view.filter(|view| !view.is_whole(graph.len(source)))),
    }
}
