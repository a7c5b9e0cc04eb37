//! `isolate-calls`: puts an `Identity` on each data edge of a call that returns a resource, so that the placer can
//! give each argument and result a device of its own.

use smol_str::format_smolstr;

use super::edit::{edge_type, identity};
use super::host_graphs::edit_host_graphs;
use super::{Notes, PassOptions};
use crate::Result;
use crate::graph::signature::Definition;
use crate::graph::{Consumers, FunctionRef, Graph, Library, Name, Node, NodeId, Output, Program, Type, marks};

pub(super) fn run(program: &mut Program, _: &PassOptions) -> Result<Notes> {
    edit_host_graphs(program, is_partitioned_call, |host, library| {
        let graph = &mut host.body;
        let mut calls = Vec::new();
        for (id, node) in graph.iter() {
            calls.extend(inspected_function(node, library)?.map(|_| id));
        }
        let consumers = Consumers::new(graph);
        calls.into_iter().try_for_each(|call| isolate(graph, &consumers, call, library))
    })?;
    Ok(Notes::default())
}

fn is_partitioned_call(node: &Node) -> bool {
    matches!(&*node.op, "PartitionedCall" | "StatefulPartitionedCall")
}

/// The function of a call that returns a resource: where that lives shows only inside it.
pub(super) fn inspected_function<'a>(node: &'a Node, library: &Library) -> Result<Option<&'a FunctionRef>> {
    if !is_partitioned_call(node) {
        return Ok(None);
    }
    let called: &FunctionRef = node.attrs.get("f").map_err(|error| error.within(node))?;
    let function = node.callee(&called.name, library)?;
    let is_resource = |slot| Definition::Function(function).output_type(&called.attrs, slot) == Ok(Type::Resource);
    Ok((0..function.results.len()).any(is_resource).then_some(called))
}

fn isolate(graph: &mut Graph, consumers: &Consumers, call: NodeId, library: &Library) -> Result<()> {
    let original = graph[call].clone();
    let insert = |graph: &mut Graph, name: Name, source: Output| -> Result<Output> {
        let node = identity(name, source, edge_type(graph, source, library)?);
        Ok(graph.add(node.standing_for(&original).with_attrs_of(&original, marks::MEMBERSHIP)).output(0))
    };
    for (input, &source) in original.inputs.iter().enumerate() {
        let name = format_smolstr!("{}_{}", graph[source.node].name(), original.name());
        graph[call].inputs[input] = insert(graph, name, source)?;
    }

    let mut is_read = vec![false; original.output_types(library)?.len()];
    for edge in consumers.of(call) {
        let Some((mut consumer, mut input)) = edge.input.map(|input| (edge.node, input as usize)) else { continue };
        // An earlier call has put an Identity of its own on the edge.
        if graph[consumer].inputs[input].node != call {
            (consumer, input) = (graph[consumer].inputs[input].node, 0);
        }
        let (name, source) =
            (format_smolstr!("{}_{}", original.name(), graph[consumer].name()), graph[consumer].inputs[input]);
        graph[consumer].inputs[input] = insert(graph, name, source)?;
        is_read[source.slot as usize] = true;
    }
    for slot in (0..is_read.len()).filter(|&slot| !is_read[slot]) {
        insert(graph, original.name().clone(), call.output(slot))?;
    }
    Ok(())
}
