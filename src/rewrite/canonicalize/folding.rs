//! Nodes without effects: those that are constant, that change nothing, or that repeat another.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tpusim_tensor::{DType, Tensor};

use super::block::{Block, Image, SourceNode};
use crate::graph::{Attr, Name, Node, NodeId, Output, Type, marks};
use crate::lower::{SHAPE_NOTES, Shapes};
use crate::ops::{self, Kernel, Value};
use crate::rewrite::edit::constant;
use crate::rewrite::mark_outside::is_automatic;

/// The bridge makes no larger constant, which would swell the program.
const MOST_ELEMENTS_FOLDED: usize = 1 << 18;
/// Larger constants are seldom equal, and slow to compare.
const MOST_ELEMENTS_COMPARED: usize = 1 << 10;

/// The nodes so far, by all but their attributes.
#[derive(Default)]
pub(super) struct Numbering(FxHashMap<NodeKey, Vec<NodeId>>);

#[derive(PartialEq, Eq, Hash)]
struct NodeKey {
    op: Name,
    inputs: SmallVec<[Output; 2]>,
    /// The bridge merges equal nodes before soft placement gives each a region.
    region: Option<Name>,
    value: Option<Arc<Tensor>>,
}

impl Block<'_, '_, '_> {
    /// Adds the node, unless an equal one is there.
    pub(super) fn add_pure(&mut self, mut node: Node) -> NodeId {
        let mut value = None;
        if node.op == "Const" {
            node.attrs.remove(marks::REGION);
            match node.attrs.find("value") {
                Some(Attr::Tensor(tensor)) if tensor.len() <= MOST_ELEMENTS_COMPARED => value = Some(tensor.clone()),
                _ => return self.function.body.add(node),
            }
        }
        let region = node.region().filter(|label| !is_automatic(label)).cloned();
        let key = NodeKey { op: node.op.clone(), inputs: node.inputs.clone(), region, value };
        let (graph, similar) = (&mut self.function.body, self.numbering.0.entry(key).or_default());
        similar.iter().copied().find(|&id| meaningful_attrs(&graph[id]).eq(meaningful_attrs(&node))).unwrap_or_else(
            || {
                similar.push(graph.add(node));
                similar[similar.len() - 1]
            },
        )
    }

    /// What stands for the node if it needs no computing at run time.
    pub(super) fn fold(&mut self, node: &Node, source: SourceNode) -> Option<Image> {
        let shapes = source.round.shapes().filter(|_| node.op != "Const")?;
        if let Some(input) = self.unchanged_input(node, source, shapes) {
            return Some(Image::Values(vec![input]));
        }
        let values = self.evaluate(node, source, shapes)?;
        let constants = values.into_iter().map(|value| constant(node.name().clone(), value).standing_for(node));
        Some(Image::Values(constants.map(|constant| self.add_pure(constant).output(0)).collect()))
    }

    pub(super) fn constant_value(&self, output: Output) -> Option<&Tensor> {
        let node = &self.function.body[output.node];
        node.attrs.get("value").ok().filter(|_| node.op == "Const")
    }

    fn unchanged_input(&self, node: &Node, source: SourceNode, shapes: &Shapes) -> Option<Output> {
        let is_all = |input: usize, wanted: f64| {
            let value = self.constant_value(node.inputs[input]).filter(|value| value.len() <= MOST_ELEMENTS_COMPARED);
            let is_real = |value: &&Tensor| value.dtype().is_integer() || value.dtype().is_float();
            value.filter(is_real).is_some_and(|value| value.to_f64_vec().iter().all(|&element| element == wanted))
        };
        let input = match &*node.op {
            "Cast" if node.attrs.find("SrcT") == node.attrs.find("DstT") => return Some(node.inputs[0]),
            "Transpose" => return self.untransposed(node),
            "Reshape" | "BroadcastTo" | "EnsureShape" => 0,
            "Add" | "AddV2" | "Sub" if is_all(1, 0.0) => 0,
            "Mul" | "Div" | "RealDiv" if is_all(1, 1.0) => 0,
            "Add" | "AddV2" if is_all(0, 0.0) => 1,
            "Mul" if is_all(0, 1.0) => 1,
            _ => return None,
        };
        (shapes.dims(source.node.inputs[input])? == shapes.dims(source.id.output(0))?).then(|| node.inputs[input])
    }

    /// The tensor that a transpose gives back, alone or together with the one that it reads.
    fn untransposed(&self, node: &Node) -> Option<Output> {
        let order = |node: &Node| Some(self.constant_value(node.inputs[1])?.to_i64_vec());
        let (own, inner) = (order(node)?, &self.function.body[node.inputs[0].node]);
        if own.iter().copied().eq(0..own.len() as i64) {
            return Some(node.inputs[0]);
        }
        let first = (inner.op == "Transpose").then(|| order(inner))??;
        let both = own.iter().map(|&axis| first.get(usize::try_from(axis).ok()?).copied());
        both.eq((0..first.len() as i64).map(Some)).then(|| inner.inputs[0])
    }

    fn evaluate(&self, node: &Node, source: SourceNode, shapes: &Shapes) -> Option<Vec<Tensor>> {
        // A device draws other numbers than the host, and a collective's result depends on the other replicas.
        if node.op.contains("Random") || node.op.starts_with("Xla") || ops::is_collective(&node.op) {
            return None;
        }
        let is_known =
            |at: usize| self.function.body[node.inputs[at].node].op == "Const" || !ops::reads_value(node, at);
        if !(0..node.inputs.len()).all(is_known) {
            return None;
        }
        let types = node.output_types(self.context.functions).ok()?;
        let is_small = |slot: usize| {
            let dims = shapes.dims(source.id.output(slot));
            matches!(types[slot], Type::Tensor(_))
                && dims.is_some_and(|it| it.iter().product::<usize>() <= MOST_ELEMENTS_FOLDED)
        };
        if !(0..types.len()).all(is_small) {
            return None;
        }
        let input = |(&new, &old): (&Output, &Output)| match (self.constant_value(new), shapes.argument(old)) {
            (Some(value), _) => Some(Value::Tensor(value.clone())),
            (None, Some(crate::lower::Argument::Tensor(shape))) => Some(Value::Shape(shape)),
            _ => None,
        };
        let mut inputs: Vec<Value> = node.inputs.iter().zip(&source.node.inputs).map(input).collect::<Option<_>>()?;
        let outputs = Kernel::prepare(node).ok()?.run(node, &mut inputs, None).ok()?;
        let is_text = |value: &Tensor| value.dtype() == DType::String;
        let values: Vec<Tensor> = outputs.iter().map(|output| output.tensor().ok().cloned()).collect::<Option<_>>()?;
        // Text that the device is to read stays where it is, to be refused by its own name.
        (!values.iter().any(is_text) || node.region().is_some() || self.setting.is_on_host).then_some(values)
    }
}

fn meaningful_attrs(node: &Node) -> impl Iterator<Item = (&Name, &Attr)> {
    let is_note = |name: &str| SHAPE_NOTES.contains(&name) || [marks::COLOCATION, marks::REGION].contains(&name);
    node.attrs.iter().filter(move |(name, _)| !is_note(name))
}
