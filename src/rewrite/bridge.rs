//! Which of TensorFlow's two TPU bridges a cluster follows.

use super::PassOptions;
use crate::graph::{Graph, Node, NodeId, marks};

/// The part of TensorFlow that partitions a graph for a TPU. The two differ in which values cross to the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Bridge {
    /// The passes on graphs. A region is sent all the numbers that it reads.
    #[default]
    Graph,
    /// The MLIR pipeline. It simplifies a cluster first, and sends no value that the host already has.
    Mlir,
}

const MLIR: &str = "mlir";

impl Bridge {
    pub(crate) fn words(self) -> &'static str {
        match self {
            Bridge::Graph => "graph",
            Bridge::Mlir => "MLIR",
        }
    }

    /// The one that a cluster's metadata, call or compile node says it follows.
    pub(crate) fn recorded(head: &Node) -> Bridge {
        if head.mark(marks::BRIDGE).is_some_and(|name| name == MLIR) { Bridge::Mlir } else { Bridge::Graph }
    }

    pub(super) fn of(head: &Node, options: &PassOptions) -> Bridge {
        options.bridge.unwrap_or_else(|| Bridge::recorded(head))
    }

    /// Lets later passes follow it too, even if the graph is saved in between.
    pub(super) fn record(self, graph: &mut Graph, head: NodeId) {
        match self {
            _ if Bridge::recorded(&graph[head]) == self => {}
            Bridge::Graph => drop(graph[head].attrs.remove(marks::BRIDGE)),
            Bridge::Mlir => graph[head].attrs.set(marks::BRIDGE, MLIR),
        }
    }
}
