//! `x.at[1:-1].add(…)`: a loop whose elements go straight into a fixed window of an array, and are never stored whole.

use rustc_hash::FxHashSet;
use tpusim_tensor::combine::WindowUpdate;
use tpusim_tensor::indexing::Windows;

use super::graph::{Graph, Kind, NodeId, static_array};
use crate::eval::scalar::recognize_combiner;
use crate::{Op, Value};

/// The operand of a scatter that holds its updates.
pub(super) const UPDATES: usize = 2;

impl Graph<'_> {
    /// If the node is a scatter of one large window at a known place, and a loop computes that from other arrays.
    pub(super) fn window_update(&self, id: NodeId) -> Option<WindowUpdate> {
        let (node, scatter) = (&self.nodes[id], self.instruction(self.nodes[id].site));
        let (Kind::Evaluate, Op::Scatter { dims, combine }, &[target, indices, updates]) =
            (&node.kind, &scatter.op, &node.operands[..])
        else {
            return None;
        };
        let (Kind::Constant(Value::Array(indices)), Kind::Elementwise(_)) =
            (&self.nodes[indices].kind, &self.nodes[updates].kind)
        else {
            return None;
        };
        let shape_of = |place: usize| static_array(&self.instruction((node.site.0, scatter.operands[place])).shape);
        let (whole, part) = (shape_of(0)?, shape_of(UPDATES)?);
        let has_one_type = whole.dtype == part.dtype && node.array?.0 == whole.dtype;
        let window = Windows::of_scatter(&whole.dims, indices.dims(), &part.dims, dims).only_window(indices)?;
        let combiner = recognize_combiner(&self.evaluator.computations[*combine], whole.dtype)?;
        WindowUpdate::new(window, combiner, whole.dtype).filter(|_| has_one_type && !self.loop_reads(updates, target))
    }

    /// Whether the elementwise work behind `last` reads `array`, which would then be copied before it is updated.
    fn loop_reads(&self, last: NodeId, array: NodeId) -> bool {
        const MOST_VISITS: usize = 256;
        let (mut seen, mut pending) = (FxHashSet::default(), vec![last]);
        while let Some(id) = pending.pop() {
            if id == array || seen.len() > MOST_VISITS {
                return true;
            }
            if seen.insert(id) && matches!(self.nodes[id].kind, Kind::Elementwise(_) | Kind::Stream(_) | Kind::View(_))
            {
                pending.extend(&self.nodes[id].operands);
            }
        }
        false
    }
}
