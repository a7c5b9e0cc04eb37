//! `parallel-concat`: replaces `ParallelConcat` with a buffer and an update in place for each row.

use smol_str::format_smolstr;

use super::host_graphs::{edit_host_graphs, is_for_device};
use super::{Notes, PassOptions};
use crate::Result;
use crate::graph::{Graph, Node, NodeId, PartialShape, Program, Type, marks};

pub(super) fn run(program: &mut Program, _: &PassOptions) -> Result<Notes> {
    // A device has no buffer to share, and lowers the op as it is.
    let is_concat = |node: &Node| node.op == "ParallelConcat" && !is_for_device(node);
    edit_host_graphs(program, is_concat, |function, _| {
        let graph = &mut function.body;
        let concats: Vec<_> = graph.iter().filter(|(_, node)| is_concat(node)).map(|(id, _)| id).collect();
        let mut counter = 0..;
        concats.into_iter().try_for_each(|id| replace(graph, id, &mut counter))
    })?;
    Ok(Notes::default())
}

fn replace(graph: &mut Graph, id: NodeId, counter: &mut impl Iterator<Item = usize>) -> Result<()> {
    let concat = graph[id].clone();
    let element: Type = concat.attrs.get("T").map_err(|error| error.within(&concat))?;
    let shape: &PartialShape = concat.attrs.get("shape").map_err(|error| error.within(&concat))?;
    let mut part = |op: &str| {
        let name = format_smolstr!("{}/Internal/_{}", concat.name(), counter.next().unwrap_or_default());
        let mut part = Node::new(name, op).standing_for(&concat);
        part.device = concat.device.clone();
        part.with_attrs_of(&concat, marks::MEMBERSHIP).with_attrs_of(&concat, &[marks::COLOCATION])
    };

    let start = part("_ParallelConcatStart").with_attr("dtype", element).with_attr("shape", shape.clone());
    let start = graph.add(start.with_controls(concat.controls.iter().copied())).output(0);
    let updates = concat.inputs.iter().zip(0_i64..).map(|(&row, slot)| {
        graph
            .add(part("_ParallelConcatUpdate").with_inputs([start, row]).with_attr("T", element).with_attr("loc", slot))
    });
    graph[id].controls = updates.collect();
    graph[id].become_identity(start, element);
    graph[id] = std::mem::take(&mut graph[id]).with_attrs_of(&concat, &[marks::COLOCATION]);
    Ok(())
}
