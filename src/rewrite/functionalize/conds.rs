//! Finds the conditionals that Switch and Merge nodes make, and the branch that each node is in.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Outliner, branches, is_dataflow_control, is_merge, is_switch, tidy};
use crate::Result;
use crate::error::bail;
use crate::graph::{Consumers, Function, Graph, Library, NodeId, Output, topological_order};
use crate::rewrite::edit::edge_type;
use crate::rewrite::schedule::{NextUp, schedule};

/// One side of a conditional.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Branch {
    pub cond: usize,
    /// The output of its Switch nodes that it reads: 1 if the predicate is true.
    pub side: usize,
}

/// All that one predicate steers within one branch of another conditional, or within the function itself.
pub(super) struct Cond {
    pub predicate: Output,
    pub parent: Option<Branch>,
    depth: usize,
    pub switches: Vec<NodeId>,
    /// The nodes of both branches, without those of inner conditionals.
    pub nodes: Vec<NodeId>,
    /// Its Merge nodes, in sets that each can be one `If`. A gradient, say, needs the results of the forward set.
    pub rounds: Vec<Vec<NodeId>>,
}

#[derive(Default)]
pub(super) struct Conds {
    /// A conditional comes after the one that holds it.
    pub all: Vec<Cond>,
    /// The innermost branch that each node runs in.
    pub branch_of: SecondaryMap<NodeId, Option<Branch>>,
    /// The conditional that each Switch opens or Merge closes.
    pub cond_of: SecondaryMap<NodeId, Option<usize>>,
}

/// The function must have no Switch/Merge loop left.
pub(super) fn functionalize(function: &mut Function, outliner: &mut Outliner) -> Result<()> {
    let graph = &mut function.body;
    if !graph.iter().any(|(_, node)| is_dataflow_control(node)) {
        return Ok(());
    }
    let mut conds = Conds::find(graph, outliner.functions)?;
    for step in schedule(graph, &Consumers::new(graph), |id| conds.cond_of[id].filter(|_| is_merge(&graph[id])))? {
        if let NextUp::Group(merges) = step
            && let Some(cond) = conds.cond_of[merges[0]]
        {
            conds.all[cond].rounds.push(merges);
        }
    }
    for cond in (0..conds.all.len()).rev() {
        for id in branches::replace_cond(graph, &conds, cond, outliner)? {
            conds.place(id, conds.all[cond].parent);
        }
    }
    tidy(function);
    Ok(())
}

/// The tensor that steers a Switch, seen through Identity nodes.
pub(super) fn predicate_of(graph: &Graph, switch: NodeId) -> Output {
    let mut predicate = graph[switch].inputs[1];
    while graph[predicate.node].op == "Identity" {
        predicate = graph[predicate.node].inputs[0];
    }
    predicate
}

impl Conds {
    fn find(graph: &mut Graph, library: &Library) -> Result<Conds> {
        let (mut conds, mut by_predicate) = (Conds::default(), FxHashMap::default());
        for id in topological_order(graph)? {
            wait_for_inputs_of_switches(graph, id);
            if graph[id].op == "ControlTrigger" {
                // It fires whichever way a branch goes, and a function finishes its branches' effects anyway.
                graph[id].controls.retain(|control| conds.branch_of[*control].is_none());
                graph[id].become_op("NoOp", []);
            }
            let node = &graph[id];
            if let Some(index) = node.inputs.iter().find(|input| input.slot == 1 && conds.closes(graph, input.node)) {
                bail!("{node} reads the `value_index` of {}, which an If doesn't have", graph[index.node]);
            }
            let branch =
                if is_merge(node) { conds.merge(graph, id, library)? } else { conds.innermost_source(graph, id)? };
            conds.place(id, branch);
            if is_switch(&graph[id]) {
                let (predicate, depth) = (predicate_of(graph, id), conds.depth(branch) + 1);
                let cond = *by_predicate.entry((branch, predicate)).or_insert(conds.all.len());
                if cond == conds.all.len() {
                    conds.all.push(Cond {
                        predicate,
                        parent: branch,
                        depth,
                        switches: vec![],
                        nodes: vec![],
                        rounds: vec![],
                    });
                }
                conds.all[cond].switches.push(id);
                conds.cond_of[id] = Some(cond);
            } else if graph[id].op == "_Retval" && branch.is_some() {
                bail!("{} is a result, but only one branch of a conditional gives it", graph[graph[id].inputs[0].node]);
            }
        }
        Ok(conds)
    }

    fn closes(&self, graph: &Graph, id: NodeId) -> bool {
        self.cond_of[id].is_some() && is_merge(&graph[id])
    }

    fn place(&mut self, id: NodeId, branch: Option<Branch>) {
        self.branch_of[id] = branch;
        if let Some(branch) = branch {
            self.all[branch.cond].nodes.push(id);
        }
    }

    /// The branch in which a tensor has a value.
    pub fn branch_of_output(&self, graph: &Graph, output: Output) -> Option<Branch> {
        match self.cond_of[output.node].filter(|_| is_switch(&graph[output.node])) {
            Some(cond) => Some(Branch { cond, side: output.slot as usize }),
            None => self.branch_of[output.node],
        }
    }

    fn depth(&self, branch: Option<Branch>) -> usize {
        branch.map_or(0, |branch| self.all[branch.cond].depth)
    }

    /// The innermost of the branches of a node's sources, which must hold each other.
    fn innermost_source(&self, graph: &Graph, id: NodeId) -> Result<Option<Branch>> {
        let node = &graph[id];
        let read = node.inputs.iter().map(|&input| self.branch_of_output(graph, input));
        read.chain(node.controls.iter().map(|&control| self.branch_of[control])).try_fold(None, |first, second| {
            let (outer, inner) =
                if self.depth(first) <= self.depth(second) { (first, second) } else { (second, first) };
            let mut enclosing = std::iter::successors(inner, |branch| self.all[branch.cond].parent);
            if outer.is_some_and(|outer| !enclosing.any(|branch| branch == outer)) {
                bail!("{node} depends on two branches of which neither holds the other, so it can't be in an If");
            }
            Ok(inner)
        })
    }

    /// Gives the branch that a Merge's result is in.
    fn merge(&mut self, graph: &mut Graph, id: NodeId, library: &Library) -> Result<Option<Branch>> {
        let inputs = &graph[id].inputs;
        match Vec::from_iter(inputs.iter().map(|&input| self.branch_of_output(graph, input)))[..] {
            [Some(first), Some(second)] if first.cond == second.cond && first.side != second.side => {
                self.cond_of[id] = Some(first.cond);
                Ok(self.all[first.cond].parent)
            }
            // Gradients merge a value with itself where the other branch has none.
            [first, ref others @ ..] if others.iter().all(|&other| other == first) => {
                let (input, value) = (inputs[0], edge_type(graph, inputs[0], library)?);
                graph[id].become_identity(input, value);
                self.innermost_source(graph, id)
            }
            _ => bail!("{} doesn't join the two branches of one conditional, so it can't become an If", graph[id]),
        }
    }
}

/// A Switch won't survive, and to wait for it is to wait for what it reads.
fn wait_for_inputs_of_switches(graph: &mut Graph, id: NodeId) {
    let mut passed = FxHashSet::default();
    while let Some(at) = graph[id].controls.iter().position(|&control| is_switch(&graph[control])) {
        let switch = graph[id].controls.remove(at);
        if passed.insert(switch) {
            let sources = Vec::from_iter(graph[switch].sources());
            graph[id].controls.extend(sources);
        }
    }
}
