//! Turns each frame of Enter, Merge, Switch, NextIteration and Exit into a `While`, innermost first.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Outliner, ancestors, conds, is_merge, is_switch, tidy};
use crate::error::bail;
use crate::graph::{
    FrameId, Frames, Function, Graph, Node, NodeId, Output, Type, is_back_edge, is_enter, is_exit, marks,
};
use crate::rewrite::edit::{OrderedMap, edge_type};
use crate::{Error, Result};

pub(super) fn functionalize(function: &mut Function, outliner: &mut Outliner) -> Result<()> {
    let mut frames = Frames::find(&function.body)?.frames;
    for id in frames.keys().rev().filter(|&id| id != FrameId::ROOT) {
        let frame = std::mem::take(&mut frames[id]);
        let outer_nodes = replace_loop(&mut function.body, &frame.nodes, outliner)
            .map_err(|error| error.within(format_args!("loop `{}` can't become a While", frame.name)))?;
        frames[frame.parent].nodes.extend(outer_nodes);
    }
    tidy(function);
    Ok(())
}

struct LoopVariable {
    enter: NodeId,
    value: Type,
    /// The `NextIteration`, unless it is the same on every trip.
    next: Option<NodeId>,
}

struct SwitchLoop {
    condition: NodeId,
    /// By the node that the loop reads them from: a `Merge`, or a constant `Enter`.
    variables: OrderedMap<NodeId, LoopVariable>,
    switches: FxHashSet<NodeId>,
    /// Each `Exit`, with the number of its variable.
    exits: Vec<(NodeId, usize)>,
}

/// Gives the nodes that now stand for the loop in the frame around it.
fn replace_loop(graph: &mut Graph, nodes: &[NodeId], outliner: &mut Outliner) -> Result<Vec<NodeId>> {
    let found = SwitchLoop::find(graph, nodes, outliner)?;
    found.simplify(graph, nodes, outliner)?;
    let parts = found.outline(graph, nodes, outliner)?;

    let (condition, enters) =
        (&graph[found.condition], found.variables.values().map(|variable| &graph[variable.enter]));
    let mut node = Node::new(condition.name().clone(), "While")
        .standing_for(condition)
        .with_inputs(enters.clone().map(|enter| enter.inputs[0]))
        .with_controls(enters.clone().flat_map(|enter| enter.controls.iter().copied()))
        .with_attr("T", Vec::from_iter(found.variables.values().map(|variable| variable.value)))
        .with_attrs_of(condition, &[marks::REGION]);
    if let Some(enter) = enters.clone().next() {
        node = node.with_attrs_of(enter, &["parallel_iterations"]);
    }
    outliner.attach(&mut node, parts);
    for &id in nodes {
        if !is_exit(&graph[id]) {
            graph.remove(id);
        }
    }
    let id = graph.add(node.with_defaults());
    for &(exit, variable) in &found.exits {
        graph[exit].become_identity(id.output(variable), found.variables[variable].value);
        graph[exit].controls.clear();
    }
    Ok(found.exits.iter().map(|&(exit, _)| exit).chain([id]).collect())
}

impl SwitchLoop {
    fn find(graph: &Graph, nodes: &[NodeId], outliner: &Outliner) -> Result<SwitchLoop> {
        let all = |is_wanted: fn(&Node) -> bool| nodes.iter().copied().filter(move |&id| is_wanted(&graph[id]));
        let [condition] = Vec::from_iter(all(|node| node.op == "LoopCond"))[..] else {
            bail!("it needs exactly one LoopCond")
        };
        let mut variables = OrderedMap::default();
        let mut add = |read: NodeId, enter: NodeId, next| {
            variables.insert(
                read,
                LoopVariable { enter, value: edge_type(graph, enter.output(0), outliner.functions)?, next },
            );
            Ok::<_, Error>(())
        };
        for id in all(is_merge) {
            let merge = &graph[id];
            let (back, forward): (Vec<_>, _) =
                merge.inputs.iter().map(|input| input.node).partition(|&source| is_back_edge(&graph[source], merge));
            match (&back[..], &forward[..]) {
                ([], _) => {}
                (&[next], &[enter]) if is_enter(&graph[enter]) => add(id, enter, Some(next))?,
                _ => bail!("{merge} should read one Enter and one NextIteration"),
            }
        }
        for id in all(|node| is_enter(node) && node.attrs.get("is_constant") == Ok(true)) {
            add(id, id, None)?;
        }

        let switches: FxHashSet<_> =
            all(is_switch).filter(|&id| conds::predicate_of(graph, id).node == condition).collect();
        let exit = |id: NodeId| {
            let source = graph[id].inputs[0];
            let is_false_side = source.slot == 0 && switches.contains(&source.node);
            match is_false_side.then(|| variables.get_index_of(&graph[source.node].inputs[0].node)).flatten() {
                Some(variable) => Ok((id, variable)),
                None => bail!("{} should read output 0 of the Switch of a loop variable", graph[id]),
            }
        };
        let exits = all(is_exit).map(exit).collect::<Result<_>>()?;
        Ok(SwitchLoop { condition, variables, switches, exits })
    }

    /// Makes plain nodes of those that only steered the loop, so that the control edges on them survive.
    fn simplify(&self, graph: &mut Graph, nodes: &[NodeId], outliner: &Outliner) -> Result<()> {
        for &id in nodes {
            let node = &graph[id];
            if is_exit(node) {
                continue;
            }
            if node.inputs.iter().any(|input| input.slot == 0 && self.switches.contains(&input.node)) {
                bail!("{node} reads a value that leaves the loop, which only an Exit may do");
            }
            graph[id]
                .inputs
                .iter_mut()
                .filter(|input| self.switches.contains(&input.node))
                .for_each(|input| input.slot = 0);
            let node = &graph[id];
            if self.switches.contains(&id) || matches!(&*node.op, "LoopCond" | "NextIteration" | "RefNextIteration") {
                let (input, value) = (node.inputs[0], edge_type(graph, id.output(0), outliner.functions)?);
                graph[id].become_identity(input, value);
                if id != self.condition {
                    graph[id].attrs.remove(marks::REGION);
                }
            }
        }
        Ok(())
    }

    fn outline(
        &self,
        graph: &Graph,
        nodes: &[NodeId],
        outliner: &mut Outliner,
    ) -> Result<[(&'static str, Function); 2]> {
        let is_inside = |id: NodeId| !self.variables.contains_key(&id) && !is_enter(&graph[id]);
        let cond_nodes = ancestors(graph, [self.condition], is_inside);
        let in_cond = |id: &NodeId| cond_nodes.binary_search(id).is_ok();
        let effects = Vec::from_iter(nodes.iter().copied().filter(|id| graph[*id].is_stateful() && !in_cond(id)));
        let nexts = self.variables.values().filter_map(|variable| variable.next);
        let body_nodes = ancestors(graph, nexts.chain(effects.iter().copied()), is_inside);
        if let Some(&shared) = body_nodes.iter().find(|id| graph[**id].is_stateful() && in_cond(id)) {
            bail!("both its condition and its body need {}, which would then run twice", graph[shared]);
        }

        let predicate = (self.condition, edge_type(graph, self.condition.output(0), outliner.functions)?);
        let next = |(&read, variable): (&NodeId, &LoopVariable)| (variable.next.unwrap_or(read), variable.value);
        let mut cond = self.function(graph, &cond_nodes, [predicate], &[])?;
        let mut body = self.function(graph, &body_nodes, self.variables.iter().map(next), &effects)?;
        conds::functionalize(&mut cond, outliner)?;
        conds::functionalize(&mut body, outliner)?;
        Ok([("cond", cond), ("body", body)])
    }

    /// A function of the loop's variables that holds copies of these nodes.
    fn function(
        &self,
        graph: &Graph,
        nodes: &[NodeId],
        results: impl IntoIterator<Item = (NodeId, Type)>,
        effects: &[NodeId],
    ) -> Result<Function> {
        let mut function = Function::default();
        let mut copies: FxHashMap<NodeId, NodeId> =
            nodes.iter().map(|&id| (id, function.body.add(graph[id].clone()))).collect();
        for (_, node) in function.body.iter_mut() {
            node.controls = node.controls.iter().filter_map(|control| copies.get(control).copied()).collect();
        }
        for (&read, variable) in &self.variables {
            copies.insert(read, function.add_arg(graph[read].name().clone(), variable.value).node);
        }
        for &id in nodes {
            for input in &mut function.body[copies[&id]].inputs {
                match copies.get(&input.node).filter(|_| input.slot == 0 || !self.variables.contains_key(&input.node)) {
                    Some(&node) => *input = Output { node, ..*input },
                    None => bail!("{} reads {}, which is no value of a loop variable", graph[id], graph[input.node]),
                }
            }
        }
        for (id, value) in results {
            function.add_result(copies[&id].output(0), value);
        }
        function.control_results = effects.iter().map(|id| copies[id]).collect();
        Ok(function)
    }
}
