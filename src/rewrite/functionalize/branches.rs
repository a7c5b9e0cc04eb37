//! Builds the `If` nodes of one conditional whose inner conditionals are already done.
//!
//! Each node of a branch runs once, in the first `If` that needs it. If a later one reads it too, the first hands it
//! on as a further result, for which the other branch returns a `FakeParam`.

use rustc_hash::FxHashMap;
use smol_str::format_smolstr;
use tpusim_tensor::DType;

use super::conds::Conds;
use super::{Outliner, ancestors, is_switch};
use crate::Result;
use crate::graph::{Function, Graph, Library, Node, NodeId, Output, PartialShape, Type, marks};
use crate::rewrite::edit::{OrderedMap, OrderedSet, edge_type};

/// One `If` in the making.
struct PendingIf {
    id: NodeId,
    /// The false branch, then the true one.
    branches: [Function; 2],
    operands: OrderedMap<Output, Type>,
    controls: OrderedSet<NodeId>,
    result_types: Vec<Type>,
}

struct BranchMaker<'a> {
    graph: &'a mut Graph,
    library: &'a Library,
    conds: &'a Conds,
    cond: usize,
    rounds: Vec<PendingIf>,
    /// For each node of the branches that an `If` has taken: that round, and its copy there.
    copies: FxHashMap<NodeId, (usize, NodeId)>,
    handed_on: FxHashMap<Output, Output>,
}

/// Replaces the Switch nodes and the branches with `If` nodes, which it gives. Each Merge becomes an Identity.
pub(super) fn replace_cond(
    graph: &mut Graph,
    conds: &Conds,
    cond: usize,
    outliner: &mut Outliner,
) -> Result<Vec<NodeId>> {
    let found = &conds.all[cond];
    let members = Vec::from_iter(found.nodes.iter().copied().filter(|&id| graph.get(id).is_some()));
    let (copies, handed_on) = Default::default();
    let mut builder =
        BranchMaker { graph, library: outliner.functions, conds, cond, rounds: Vec::new(), copies, handed_on };
    for merges in &found.rounds {
        builder.add_round(merges, &[])?;
    }
    let is_left = |id: &NodeId| builder.graph[*id].is_stateful() && !builder.copies.contains_key(id);
    let effects = Vec::from_iter(members.iter().copied().filter(is_left));
    if !effects.is_empty() {
        builder.add_round(&[], &effects)?;
    }

    let mut ifs = Vec::new();
    for PendingIf { id, branches: [otherwise, then], operands, controls, result_types } in builder.rounds {
        let (operands, operand_types): (Vec<Output>, Vec<Type>) = operands.into_iter().unzip();
        let mut node = std::mem::take(&mut graph[id])
            .with_inputs([found.predicate].into_iter().chain(operands))
            .with_controls(controls)
            .with_attr("Tin", operand_types)
            .with_attr("Tout", result_types);
        outliner.attach(&mut node, [("then_branch", then), ("else_branch", otherwise)]);
        graph[id] = node;
        ifs.push(id);
    }
    for &id in members.iter().chain(&found.switches) {
        graph.remove(id);
    }
    Ok(ifs)
}

impl BranchMaker<'_> {
    /// The side of this conditional that a node is on.
    fn side_of(&self, id: NodeId) -> Option<usize> {
        self.conds.branch_of[id].filter(|branch| branch.cond == self.cond).map(|branch| branch.side)
    }

    /// Adds an `If` that gives the values of the Merge nodes, and has the effects.
    fn add_round(&mut self, merges: &[NodeId], effects: &[NodeId]) -> Result<()> {
        let roots = merges.iter().flat_map(|&id| self.graph[id].sources()).chain(effects.iter().copied());
        let nodes = ancestors(self.graph, roots, |id| self.side_of(id).is_some() && !self.copies.contains_key(&id));
        let id = self.add_if_node(merges, &nodes);
        let (branches, operands, controls, result_types) = Default::default();
        self.rounds.push(PendingIf { id, branches, operands, controls, result_types });
        let round = self.rounds.len() - 1;

        let sides = Vec::from_iter(nodes.iter().filter_map(|&id| Some((id, self.side_of(id)?))));
        for &(id, side) in &sides {
            let branch = &mut self.rounds[round].branches[side];
            let copy = branch.body.add(self.graph[id].clone());
            branch.control_results.extend(self.graph[id].is_stateful().then_some(copy));
            self.copies.insert(id, (round, copy));
        }
        for &(id, side) in &sides {
            let (inputs, controls) = (self.graph[id].inputs.clone(), self.graph[id].controls.clone());
            let inputs = inputs.into_iter().map(|input| self.read(side, input)).collect::<Result<_>>()?;
            let controls = controls.into_iter().filter_map(|control| self.wait_for(control)).collect();
            let copy = &mut self.rounds[round].branches[side].body[self.copies[&id].1];
            (copy.inputs, copy.controls) = (inputs, controls);
        }
        merges.iter().try_for_each(|&merge| self.replace_merge(merge))
    }

    /// The `If` is in a region if all that it replaces is.
    fn add_if_node(&mut self, merges: &[NodeId], nodes: &[NodeId]) -> NodeId {
        let replaced = || merges.iter().chain(nodes).map(|&id| &self.graph[id]);
        let first = replaced().next().expect("a round has a Merge or an effect");
        let mut node = Node::new(format_smolstr!("{}_if", first.name()), "If").standing_for(first);
        if replaced().all(|node| node.region().is_some()) {
            node = node.with_attrs_of(first, &[marks::REGION]);
        }
        self.graph.add(node.with_attr("Tcond", Type::Tensor(DType::Pred)).with_defaults())
    }

    fn current(&mut self) -> &mut PendingIf {
        self.rounds.last_mut().expect("a round has begun")
    }

    fn replace_merge(&mut self, id: NodeId) -> Result<()> {
        let value = edge_type(self.graph, id.output(0), self.library)?;
        for input in self.graph[id].inputs.clone() {
            let side = self.conds.branch_of_output(self.graph, input).expect("a Merge reads both branches").side;
            let result = self.read(side, input)?;
            self.current().branches[side].add_result(result, value);
        }
        for control in std::mem::take(&mut self.graph[id].controls) {
            self.wait_for(control);
        }
        let result = self.current().add_result(value);
        self.graph[id].become_identity(result, value);
        Ok(())
    }

    /// A tensor of the graph, as the current round's branch has it.
    fn read(&mut self, side: usize, mut output: Output) -> Result<Output> {
        let value = edge_type(self.graph, output, self.library)?;
        while let Some(&(round, copy)) = self.copies.get(&output.node) {
            if round + 1 == self.rounds.len() {
                return Ok(Output { node: copy, ..output });
            }
            self.wait_for(output.node);
            // A constant must stay one, and a handle can't be faked.
            let mut node = self.graph[output.node].clone();
            match &*node.op {
                "Identity" => output = node.inputs[0],
                "Const" => {
                    node.controls.clear();
                    return Ok(self.current().branches[side].body.add(node).output(0));
                }
                _ => output = self.hand_on(round, side, output, value),
            }
        }
        if self.conds.cond_of[output.node] == Some(self.cond) && is_switch(&self.graph[output.node]) {
            let switch = &self.graph[output.node];
            let delayed_predicate = Some(switch.inputs[1].node).filter(|&id| !self.graph[id].controls.is_empty());
            let controls = Vec::from_iter(switch.controls.iter().copied().chain(delayed_predicate));
            output = switch.inputs[0];
            self.current().controls.extend(controls);
        }
        Ok(self.operand(side, output, value))
    }

    fn operand(&mut self, side: usize, output: Output, value: Type) -> Output {
        let name = format_smolstr!("{}_arg", self.graph[output.node].name());
        let round = self.current();
        let (index, earlier) = round.operands.insert_full(output, value);
        for branch in round.branches.iter_mut().filter(|_| earlier.is_none()) {
            branch.add_arg(name.clone(), value);
        }
        round.branches[side].args[index].output(0)
    }

    /// Makes a tensor of an earlier round's branch a result of its `If`.
    fn hand_on(&mut self, round: usize, side: usize, output: Output, value: Type) -> Output {
        if let Some(&result) = self.handed_on.get(&output) {
            return result;
        }
        let source = &self.graph[output.node];
        let fake = Node::new(format_smolstr!("{}_fake", source.name()), "FakeParam").standing_for(source);
        let fake = fake.with_attr("dtype", value).with_attr("shape", PartialShape::default());
        let round = &mut self.rounds[round];
        let fake = round.branches[1 - side].body.add(fake).output(0);
        round.branches[1 - side].add_result(fake, value);
        round.branches[side].add_result(Output { node: self.copies[&output.node].1, ..output }, value);
        *self.handed_on.entry(output).or_insert(round.add_result(value))
    }

    /// The copy to wait for within the current round; for anything else, the whole `If` waits.
    fn wait_for(&mut self, control: NodeId) -> Option<NodeId> {
        let outside = match self.copies.get(&control) {
            Some(&(round, copy)) if round + 1 == self.rounds.len() => return Some(copy),
            Some(&(round, _)) => self.rounds[round].id,
            None => control,
        };
        self.current().controls.insert(outside);
        None
    }
}

impl PendingIf {
    fn add_result(&mut self, value: Type) -> Output {
        self.result_types.push(value);
        self.id.output(self.result_types.len() - 1)
    }
}
