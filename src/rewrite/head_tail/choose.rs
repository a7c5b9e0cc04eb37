//! Which nodes of a cluster's function are its head, and which its tail.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::graph::{Consumers, Function, Graph, Library, Name, Node, NodeId, NodeSet, Output, Type};
use crate::graph::{marks, topological_order};
use crate::rewrite::canonicalize::{is_canonical, is_known_before_launch};
use crate::rewrite::cluster::Cluster;
use crate::rewrite::edit::{STRING, edge_type, is_text_constant};
use crate::rewrite::summary::{FunctionSummaries, Roots, only_reads_variable};

pub(super) struct HeadAndTail {
    /// In topological order, each with the label of the region that it serves.
    pub head: Vec<(NodeId, Name)>,
    pub tail: Vec<(NodeId, Name)>,
    /// The nodes of the head that the cluster keeps too, if it still reads them.
    pub copied: NodeSet,
    /// The nodes of the tail that write back a shared variable, which only replica 0 does.
    pub unreplicated: NodeSet,
    pub roots: Roots,
}

impl HeadAndTail {
    pub fn choose(
        function: &Function,
        cluster: &Cluster,
        summaries: &FunctionSummaries,
        library: &Library,
    ) -> Result<HeadAndTail> {
        let graph = &function.body;
        let uses = &summaries.get(&cluster.function.name).expect("the cluster's function is summarized").uses;
        let is_shared = |index: usize| cluster.replicas > 1 && cluster.is_shared(index);
        let contended = (0..uses.len()).filter(|&index| uses[index].is_contended() && is_shared(index));
        let chooser = Chooser {
            graph,
            library,
            consumers: Consumers::new(graph),
            order: topological_order(graph)?,
            roots: Roots::new(function, summaries, library),
            copied_by_replicas: contended.map(|index| function.args[index].output(0)).collect(),
            follows_mlir: is_canonical(function),
        };
        let (mut head, copied) = chooser.head();
        let tail = chooser.tail(&head);
        chooser.keep_needed_copies(&mut head, &tail, &copied);
        let listed =
            |labels: &LabelledMembers| chooser.order.iter().filter_map(|&id| Some((id, labels[id].clone()?))).collect();
        let shared: FxHashSet<NodeId> =
            (0..uses.len()).filter(|&it| is_shared(it)).map(|it| function.args[it]).collect();
        let mut unreplicated = NodeSet::new();
        let writes = chooser.order.iter().filter(|&&id| chooser.region_written_back(id).is_some());
        unreplicated.extend(writes.copied().filter(|&id| shared.contains(&graph[id].inputs[0].node)));
        Ok(HeadAndTail { head: listed(&head), tail: listed(&tail), copied, unreplicated, roots: chooser.roots })
    }

    pub fn is_empty(&self) -> bool {
        self.head.is_empty() && self.tail.is_empty()
    }
}

/// The members of a head or a tail, each with its region.
type LabelledMembers = SecondaryMap<NodeId, Option<Name>>;

struct Chooser<'a> {
    graph: &'a Graph,
    library: &'a Library,
    consumers: Consumers,
    order: Vec<NodeId>,
    roots: Roots,
    /// Shared variables of which each replica works on its own copy, which is gone outside the launch.
    copied_by_replicas: FxHashSet<Output>,
    follows_mlir: bool,
}

impl Chooser<'_> {
    /// Also gives the members that are as cheap to have twice as to pass on.
    fn head(&self) -> (LabelledMembers, NodeSet) {
        let (mut head, mut copied, casts) = (LabelledMembers::new(), NodeSet::new(), self.casts_for_the_host());
        for &id in &self.order {
            let node = &self.graph[id];
            if !node.sources().all(|source| self.graph[source].op == "_Arg" || head[source].is_some()) {
                continue;
            }
            let is_free = is_text_constant(node) || self.follows_mlir && is_known_before_launch(self.graph, node);
            // The launch would find what a write that follows such a read has left.
            let is_read_by_launch =
                |&other: &NodeId| copied.contains(other) && self.graph[other].op == "ReadVariableOp";
            if is_free || node.op == "Const" && node.region().is_some() {
                copied.insert(id);
                head[id] = Some(node.region().cloned().unwrap_or_default());
            } else if self.may_be_head(id) && !node.controls.iter().any(is_read_by_launch) {
                head[id] = node.region().or_else(|| casts.get(&id).copied()).cloned();
            }
        }
        (head, copied)
    }

    fn may_be_head(&self, id: NodeId) -> bool {
        // A launch takes no text or list for the device. Left in the cluster, such a value is explained later.
        let is_stranded = |(reader, _, output): (NodeId, usize, Output)| {
            let reader = &self.graph[reader];
            let value = edge_type(self.graph, output, self.library);
            matches!(value, Ok(STRING | Type::Variant)) && reader.region().is_none() && reader.op != "_Retval"
        };
        let node = &self.graph[id];
        !self.consumers.reads(self.graph, id).any(is_stranded)
            && (only_reads_variable(&node.op) || !self.uses_replica_copy(node))
    }

    fn uses_replica_copy(&self, node: &Node) -> bool {
        node.inputs.iter().any(|&input| self.copied_by_replicas.contains(&self.roots.of(input)))
    }

    /// The MLIR bridge adds to the head a cast that only regions read. Each comes with the label of one of those.
    fn casts_for_the_host(&self) -> FxHashMap<NodeId, &Name> {
        let mut casts = FxHashMap::default();
        let is_of_variable = |node: &Node| node.sources().any(|source| self.graph[source].op == "ReadVariableOp");
        for &id in self.order.iter().rev().filter(|_| self.follows_mlir) {
            if self.graph[id].op == "Cast" && !is_of_variable(&self.graph[id]) {
                let label = |reader: NodeId| self.graph[reader].region().or_else(|| casts.get(&reader).copied());
                let labels: Option<Vec<&Name>> = self.consumers.nodes(id).map(label).collect();
                casts.extend(labels.and_then(|labels| Some((id, *labels.first()?))));
            }
        }
        casts
    }

    fn tail(&self, head: &LabelledMembers) -> LabelledMembers {
        let mut tail = LabelledMembers::new();
        for &id in self.order.iter().rev().filter(|&&id| head[id].is_none()) {
            let node = &self.graph[id];
            if let Some(region) = self.region_written_back(id) {
                tail[id] = Some(region.clone());
            } else if self.consumers.nodes(id).all(|next| self.graph[next].op == "_Retval" || tail[next].is_some())
                && node.inputs.iter().all(|&input| self.can_leave(input))
                && !self.uses_replica_copy(node)
                && !marks::is_host_transfer(&node.op)
            {
                tail[id] = node.region().cloned();
            }
        }
        tail
    }

    /// The MLIR bridge writes variables after the launch, so a last value that a region makes need not reach the device.
    fn region_written_back(&self, id: NodeId) -> Option<&Name> {
        let node = &self.graph[id];
        let is_last_write = self.follows_mlir
            && node.op == "AssignVariableOp"
            && node.region().is_none()
            && self.graph[node.inputs[0].node].op == "_Arg"
            && self.consumers.nodes(id).next().is_none();
        is_last_write.then(|| self.graph[node.inputs[1].node].region())?
    }

    /// Whether the host can have a value after the launch.
    fn can_leave(&self, output: Output) -> bool {
        let source = &self.graph[self.roots.of(output).node];
        let is_tensor = matches!(edge_type(self.graph, output, self.library), Ok(Type::Tensor(_)));
        is_tensor || source.op == "_Arg" || source.region().is_some()
    }

    /// Leaves in the head only the copies that another node which moves reads or follows, and gives them its region.
    fn keep_needed_copies(&self, head: &mut LabelledMembers, tail: &LabelledMembers, copied: &NodeSet) {
        for &id in self.order.iter().rev().filter(|&&id| copied.contains(id)) {
            let mut moving = self.consumers.nodes(id).filter_map(|next| head[next].as_ref().or(tail[next].as_ref()));
            head[id] = moving.next().cloned();
        }
    }
}
