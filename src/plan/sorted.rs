//! Sorts a graph's live nodes into its Switch/Merge loops, each of which is one task of the frame that holds it.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::layout::{InputSource, TaskDraft};
use super::{Action, Entry, LaunchEnd, PlannedCluster};
use crate::Result;
use crate::error::bail;
use crate::graph::{FrameId, Frames, Graph, Name, NodeId, NodeSet, Output, is_back_edge, is_enter, is_exit, marks};

pub(super) struct Sorted<'g> {
    graph: &'g Graph,
    frames: Frames,
    pub loops: SecondaryMap<FrameId, LoopNodes>,
    /// A node's task in its own frame.
    task_of: SecondaryMap<NodeId, u32>,
    /// For an `Enter`, `Exit` or `NextIteration`: its number among those of its loop.
    number_of: SecondaryMap<NodeId, u32>,
    fed: FxHashMap<Output, u32>,
    live: NodeSet,
    clusters: FxHashMap<&'g Name, PlannedCluster>,
    region_keys: FxHashMap<(Option<&'g Name>, &'g Name), &'g Name>,
}

#[derive(Clone, Default)]
pub(super) struct LoopNodes {
    pub nodes: Vec<NodeId>,
    pub enters: Vec<NodeId>,
    pub exits: Vec<NodeId>,
    carried: Vec<NodeId>,
    pub inner: Vec<FrameId>,
    /// Its task in the frame that holds it.
    task: u32,
}

impl<'g> Sorted<'g> {
    pub fn new(graph: &'g Graph, live: NodeSet, entry: &Entry) -> Result<Sorted<'g>> {
        let mut sorted = Sorted {
            graph,
            frames: Frames::find(graph)?,
            loops: SecondaryMap::new(),
            task_of: SecondaryMap::new(),
            number_of: SecondaryMap::new(),
            fed: entry.feeds.iter().copied().zip(0..).collect(),
            live,
            clusters: FxHashMap::default(),
            region_keys: FxHashMap::default(),
        };
        for (frame, members) in sorted.frames.frames.iter() {
            let mut own = LoopNodes::default();
            for &id in members.nodes.iter().filter(|&&id| sorted.live.contains(id)) {
                let node = &graph[id];
                sorted.task_of[id] = own.nodes.len() as u32;
                own.nodes.push(id);
                let kind = match node {
                    _ if is_enter(node) => &mut own.enters,
                    _ if is_exit(node) => &mut own.exits,
                    _ if node.op.ends_with("NextIteration") => &mut own.carried,
                    _ => {
                        if let Some(name) = node.mark(marks::COMPILED_CLUSTER) {
                            sorted.clusters.insert(name, PlannedCluster::of(node).map_err(|error| error.within(node))?);
                        }
                        if let (Some(region), Some(key)) = (node.region(), node.mark("key")) {
                            sorted.region_keys.insert((node.cluster(), region), key);
                        }
                        continue;
                    }
                };
                sorted.number_of[id] = kind.len() as u32;
                kind.push(id);
            }
            if !own.enters.is_empty() {
                let outer = &mut sorted.loops[members.parent];
                own.task = (outer.nodes.len() + outer.inner.len()) as u32;
                outer.inner.push(frame);
            }
            sorted.loops[frame] = own;
        }
        if let Some(feed) = entry.feeds.iter().find(|feed| sorted.frames.of_results(graph, feed.node) != FrameId::ROOT)
        {
            bail!("{} is inside a loop, so it can't be fed", graph[feed.node]);
        }
        Ok(sorted)
    }

    pub fn draft(&self, id: NodeId, action: Action, sources: Vec<InputSource>) -> TaskDraft {
        let node = &self.graph[id];
        let cluster = node.cluster().and_then(|name| self.clusters.get(name));
        let replica = node.attrs.get::<usize>(marks::REPLICA_ID).ok().map(|replica| {
            let core = cluster.and_then(|cluster| cluster.cores.get(replica.checked_mul(cluster.cores_per_replica)?));
            (replica, core.copied().unwrap_or(0))
        });
        let region_key = node.region().and_then(|region| self.region_keys.get(&(node.cluster(), region)));
        let region_key = region_key.filter(|_| LaunchEnd::of(node).is_none()).map(|&key| key.clone());
        TaskDraft { node: id, action, sources, replica, region_key, launch_end: None }
    }

    /// What a node waits for, as seen from `frame`. An `Enter` is seen from both sides.
    pub fn sources(&self, id: NodeId, frame: FrameId) -> Vec<InputSource> {
        let (node, own) = (&self.graph[id], &self.loops[frame]);
        if is_enter(node) && self.frames.of(id) == frame {
            return vec![InputSource::Argument(self.number_of[id])];
        }
        let inputs = node.inputs.iter().map(|&input| {
            if is_back_edge(&self.graph[input.node], node) {
                return InputSource::Argument(own.enters.len() as u32 + self.number_of[input.node]);
            }
            self.source(input)
        });
        let controls = node.controls.iter().filter(|&&control| self.live.contains(control));
        inputs.chain(controls.map(|&control| InputSource::After { task: self.producer(control.output(0)).0 })).collect()
    }

    fn source(&self, output: Output) -> InputSource {
        let (task, slot) = self.producer(output);
        self.fed.get(&output).map_or(InputSource::Output { task, slot }, |&number| InputSource::Argument(number))
    }

    /// What leaves a loop comes from the loop's task.
    fn producer(&self, output: Output) -> (u32, u32) {
        if is_exit(&self.graph[output.node]) {
            return (self.loops[self.frames.of(output.node)].task, self.number_of[output.node]);
        }
        (self.task_of[output.node], output.slot)
    }

    pub fn results(&self, frame: FrameId, entry: &Entry) -> Result<Vec<InputSource>> {
        if frame != FrameId::ROOT {
            let ends = self.loops[frame].exits.iter().chain(&self.loops[frame].carried);
            return Ok(ends.map(|&end| InputSource::Output { task: self.task_of[end], slot: 0 }).collect());
        }
        let source = |&fetch: &Output| match self.frames.of_results(self.graph, fetch.node) {
            FrameId::ROOT => Ok(self.source(fetch)),
            _ => bail!(
                "{} is inside a loop, so it can't be fetched; fetch one of the loop's exits",
                self.graph[fetch.node]
            ),
        };
        entry.fetches.iter().map(source).collect()
    }
}
