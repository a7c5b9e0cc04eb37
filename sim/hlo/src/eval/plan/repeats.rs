//! Work that a program asks for twice. JAX traces each `sin(x)` of the source anew, and leaves it to XLA to notice.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tpusim_tensor::spec::{BinaryOp, UnaryOp};
use tpusim_tensor::{DType, Dims, View, elementwise};

use super::graph::{Graph, Kind, Node, NodeId};
use crate::Value;

/// What a node does to its operands.
#[derive(PartialEq, Eq, Hash)]
enum Work<'a> {
    Scalar(&'a [u8]),
    View(&'a View),
    Elementwise(elementwise::Op),
}

/// Nodes that agree in it have the same value. It names each operand by the first node of that value.
type Recipe<'a> = (Work<'a>, SmallVec<[NodeId; 3]>, Option<(DType, usize)>, Dims);

impl Graph<'_> {
    /// Lets the readers of equal scalars, and of equal slow operations, all read the first. Other operations are done
    /// again faster than they are stored, and a loop notices by itself those that it has twice.
    pub(super) fn share_repeats(&mut self) {
        let firsts = self.first_equals();
        let shared = |(id, node)| if is_worth_sharing(node) { firsts[id] } else { id };
        let replacements: PrimaryMap<NodeId, NodeId> = self.nodes.iter().map(shared).collect();
        let operands = self.nodes.values_mut().flat_map(|node| &mut node.operands);
        operands.chain(self.results.iter_mut().map(|(_, node)| node)).for_each(|id| *id = replacements[*id]);
    }

    fn first_equals(&self) -> PrimaryMap<NodeId, NodeId> {
        let (mut firsts, mut known) = (PrimaryMap::new(), FxHashMap::<Recipe<'_>, NodeId>::default());
        for (id, node) in &self.nodes {
            let recipe = work_of(node).map(|work| {
                let dims = match &node.kind {
                    Kind::Constant(Value::Array(scalar)) => scalar.dims().into(),
                    _ => self.dims_of(node),
                };
                (work, node.operands.iter().map(|&operand| firsts[operand]).collect(), node.array, dims)
            });
            firsts.push(recipe.map_or(id, |recipe| *known.entry(recipe).or_insert(id)));
        }
        firsts
    }
}

fn work_of<'a>(node: &'a Node<'_>) -> Option<Work<'a>> {
    match &node.kind {
        Kind::Constant(Value::Array(x)) if x.len() == 1 && x.dtype() != DType::String => Some(Work::Scalar(x.bytes())),
        Kind::View(view) => Some(Work::View(view)),
        Kind::Elementwise(op) => Some(Work::Elementwise(*op)),
        _ => None,
    }
}

fn is_worth_sharing(node: &Node<'_>) -> bool {
    use UnaryOp::{Abs, Ceil, Floor, Imag, IsFinite, Negate, Not, Real, Sign};
    match node.kind {
        Kind::Constant(_) => true,
        Kind::Elementwise(elementwise::Op::Unary(op)) => {
            !matches!(op, Abs | Ceil | Floor | Imag | IsFinite | Negate | Not | Real | Sign)
        }
        Kind::Elementwise(elementwise::Op::Binary(op)) => matches!(op, BinaryOp::Power | BinaryOp::Atan2),
        _ => false,
    }
}
