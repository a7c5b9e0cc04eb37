//! Shape inference graphs, which tell the device what it will receive once it knows what it sends.

use rustc_hash::{FxHashMap, FxHashSet};

use super::split::SplitArgument;
use crate::graph::{Function, Graph, Name, Node, NodeId, Output, PartialShape, Type, marks};
use crate::lower::{Argument, SHAPE_NOTES, Shapes};
use crate::rewrite::edit::constant;

pub(super) fn placeholder(source: &Node, value: Type, dims: Option<&[usize]>) -> Node {
    let shape = dims.map(PartialShape::known).unwrap_or_default();
    let node = Node::new(source.name().clone(), "Placeholder").standing_for(source);
    node.with_attr("dtype", value).with_attr("shape", shape)
}

/// Notes on a receive what is known of the values that it is sent.
pub(super) fn with_noted_shapes(receive: Node, values: &[Output], shapes: &Shapes) -> Node {
    let known = |&value: &Output| shapes.dims(value).map(|dims| PartialShape::known(&dims)).unwrap_or_default();
    match values.iter().any(|&value| shapes.dims(value).is_some()) {
        true => receive.with_attr(SHAPE_NOTES[0], Vec::from_iter(values.iter().map(known))),
        false => receive,
    }
}

/// A placeholder for an argument. If that comes from outside the cluster, its shape is known at the launch.
pub(super) fn stand_in(arg: &Node, value: Type, operand: &SplitArgument) -> Node {
    let node = match operand.known.clone() {
        Some(Argument::Constant(value)) => return constant(arg.name().clone(), value).standing_for(arg),
        Some(Argument::Tensor(shape)) => placeholder(arg, value, Some(&shape.dims)),
        _ => placeholder(arg, value, None),
    };
    match operand.cluster_arg {
        Some(index) => node.with_attr(marks::CLUSTER_ARG, index as i64),
        None => node,
    }
}

/// A copy of the send and all that it reads, without control edges.
pub(super) fn shape_graph(name: Name, host: &Graph, send: NodeId, stand_ins: &FxHashMap<Output, Node>) -> Function {
    let (mut nodes, mut seen) = (vec![send], FxHashSet::default());
    let mut visited = 0;
    while let Some(&id) = nodes.get(visited) {
        let copied = host[id].inputs.iter().filter(|input| !stand_ins.contains_key(input));
        nodes.extend(copied.map(|input| input.node).filter(|&source| seen.insert(source)));
        visited += 1;
    }
    // The host half is built in topological order.
    nodes.sort_unstable();

    let mut function = Function::named(name);
    let (mut copies, mut placeholders) = (FxHashMap::default(), FxHashMap::default());
    for id in nodes {
        let mut node = host[id].clone();
        node.controls.clear();
        for input in &mut node.inputs {
            *input = match stand_ins.get(input) {
                Some(stand_in) => {
                    placeholders.entry(*input).or_insert_with(|| function.body.add(stand_in.clone())).output(0)
                }
                None => Output { node: copies[&input.node], ..*input },
            };
        }
        node.attrs.remove(marks::COLOCATION);
        if marks::is_host_transfer(&node.op) {
            node.attrs.set(marks::DEVICE_ORDINAL, 0_i64);
        }
        copies.insert(id, function.body.add(node));
    }
    function
}
