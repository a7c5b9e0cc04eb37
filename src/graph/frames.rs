//! The frames of Switch/Merge loops: which loop each node runs in.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use rustc_hash::FxHashMap;

use super::{Graph, Name, Node, NodeId, is_back_edge, topological_order};
use crate::Result;
use crate::error::bail;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FrameId(u32);
entity_impl!(FrameId, "frame");

impl FrameId {
    /// Outside every loop.
    pub const ROOT: FrameId = FrameId(0);
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LoopFrame {
    /// The `frame_name` of its `Enter` nodes; empty for the root.
    pub name: Name,
    /// The root is its own parent.
    pub parent: FrameId,
    /// Its nodes in topological order, without those of inner loops. They include its `Enter` and `Exit` nodes.
    pub nodes: Vec<NodeId>,
}

#[derive(Clone, Debug)]
pub(crate) struct Frames {
    /// A loop comes after the loop that holds it.
    pub frames: PrimaryMap<FrameId, LoopFrame>,
    of_node: SecondaryMap<NodeId, FrameId>,
}

pub(crate) fn is_enter(node: &Node) -> bool {
    matches!(&*node.op, "Enter" | "RefEnter")
}

pub(crate) fn is_exit(node: &Node) -> bool {
    matches!(&*node.op, "Exit" | "RefExit")
}

impl Frames {
    /// Fails if a node has sources in different frames.
    pub fn find(graph: &Graph) -> Result<Frames> {
        let mut found = Frames { frames: [LoopFrame::default()].into_iter().collect(), of_node: SecondaryMap::new() };
        let mut by_name = FxHashMap::default();
        for id in topological_order(graph)? {
            let node = &graph[id];
            let mut frame = found.of_sources(graph, node)?;
            if is_enter(node) {
                let name: Name = node.attrs.get::<&str>("frame_name").map_err(|error| error.within(node))?.into();
                let inner = || LoopFrame { name: name.clone(), parent: frame, nodes: Vec::new() };
                frame = *by_name.entry((frame, name.clone())).or_insert_with(|| found.frames.push(inner()));
            } else if is_exit(node) && frame == FrameId::ROOT {
                bail!("{node} leaves a loop, but is not in one");
            }
            found.of_node[id] = frame;
            found.frames[frame].nodes.push(id);
        }
        Ok(found)
    }

    /// An `Enter` and an `Exit` are both inside their loop.
    pub fn of(&self, id: NodeId) -> FrameId {
        self.of_node[id]
    }

    /// The frame that a node's consumers take its results in.
    pub fn of_results(&self, graph: &Graph, id: NodeId) -> FrameId {
        if is_exit(&graph[id]) { self.frames[self.of(id)].parent } else { self.of(id) }
    }

    fn of_sources(&self, graph: &Graph, node: &Node) -> Result<FrameId> {
        let mut sources = node.sources().filter(|&source| !is_back_edge(&graph[source], node));
        let Some(first) = sources.next() else { return Ok(FrameId::ROOT) };
        let frame = self.of_results(graph, first);
        if let Some(other) = sources.find(|&source| self.of_results(graph, source) != frame) {
            bail!("{node} follows {} and {}, which are not in the same loop", graph[first], graph[other]);
        }
        Ok(frame)
    }
}
