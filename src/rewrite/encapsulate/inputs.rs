//! The tensors that enter a cluster, in the order in which its call takes them.

use crate::Result;
use crate::error::bail;
use crate::graph::{Graph, Library, Node, NodeSet, Output, Type, topological_order};
use crate::rewrite::edit::edge_type;

use crate::graph::marks::INPUT_OP;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum InputKind {
    PerReplica,
    /// One handle that stands for a variable in each replica.
    Packed,
    Broadcast,
    Variable,
    GuaranteedConstant,
}

/// An argument of the cluster's function.
pub(super) struct ClusterInput {
    kind: InputKind,
    /// What the cluster's nodes read.
    pub source: Output,
    pub value: Type,
    /// What the call takes for it: a tensor for each replica, or one for all.
    operands: Vec<Output>,
}

/// The nodes that are a `GuaranteeConst`, or depend on nothing else.
pub(super) fn guaranteed_constants(graph: &Graph) -> Result<NodeSet> {
    let mut constants = NodeSet::new();
    if graph.iter().any(|(_, node)| node.op == "GuaranteeConst") {
        for id in topological_order(graph)? {
            let node = &graph[id];
            let follows = !node.inputs.is_empty() && node.inputs.iter().all(|input| constants.contains(input.node));
            if node.op == "GuaranteeConst" || (follows && !node.is_stateful()) {
                constants.insert(id);
            }
        }
    }
    Ok(constants)
}

pub(super) fn sorted_inputs(
    graph: &Graph,
    library: &Library,
    sources: impl IntoIterator<Item = Output>,
    replicas: usize,
    constants: &NodeSet,
) -> Result<Vec<ClusterInput>> {
    let classify = |source: Output| {
        let (node, value) = (&graph[source.node], edge_type(graph, source, library)?);
        let (kind, operands) = match value {
            _ if node.op == INPUT_OP => replicated(node, value, replicas)?,
            Type::Resource => (InputKind::Variable, vec![source]),
            _ if constants.contains(source.node) => (InputKind::GuaranteedConstant, vec![source]),
            _ => (InputKind::Broadcast, vec![source]),
        };
        Ok(ClusterInput { kind, source, value, operands })
    };
    let mut inputs = sources.into_iter().map(classify).collect::<Result<Vec<_>>>()?;
    inputs.sort_by_cached_key(|input| {
        let node = &graph[input.source.node];
        // A padding map counts inputs by their `index`, which older graphs set.
        let index = node.attrs.get::<usize>("index").ok().filter(|_| node.op == INPUT_OP).unwrap_or(usize::MAX);
        (input.kind, input.value == Type::Resource, index, node.name().clone(), input.source.slot)
    });
    Ok(inputs)
}

fn replicated(node: &Node, value: Type, replicas: usize) -> Result<(InputKind, Vec<Output>)> {
    match (&node.inputs[..], node.attrs.get("is_packed") == Ok(true)) {
        (&[handle], true) if value == Type::Resource => Ok((InputKind::Packed, vec![handle])),
        (&[shared], true) => Ok((InputKind::PerReplica, vec![shared; replicas])),
        (operands, true) => bail!("{node} is packed, so it takes one operand and not {}", operands.len()),
        (operands, false) if operands.len() == replicas => Ok((InputKind::PerReplica, operands.to_vec())),
        (operands, false) => bail!("{node} has operands for {} replicas, and there are {replicas}", operands.len()),
    }
}

/// Gives the cluster's call its operands and the attributes that describe them.
pub(super) fn with_operands(call: Node, inputs: &[ClusterInput], replicas: usize) -> Node {
    let (own, shared) = inputs.split_at(inputs.partition_point(|input| input.kind == InputKind::PerReplica));
    let operands = (0..replicas)
        .flat_map(|replica| own.iter().map(move |input| input.operands[replica]))
        .chain(shared.iter().map(|input| input.operands[0]));
    let types = |kind| inputs.iter().filter(|input| input.kind == kind).map(|input| input.value).collect::<Vec<_>>();
    call.with_inputs(operands)
        .with_attr("Tinputs", [types(InputKind::PerReplica).repeat(replicas), types(InputKind::Packed)].concat())
        .with_attr("num_distributed_variables", types(InputKind::Packed).len() as i64)
        .with_attr("Tbroadcast_inputs", types(InputKind::Broadcast))
        .with_attr("NumVariables", types(InputKind::Variable).len() as i64)
        .with_attr("Tguaranteed_constants", types(InputKind::GuaranteedConstant))
}
