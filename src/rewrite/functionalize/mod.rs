//! `functionalize`: turns the Switch/Merge control flow of each cluster into `While` and `If`.

mod branches;
mod conds;
mod loops;

use rustc_hash::FxHashSet;
use smol_str::format_smolstr;

use super::edit::{Functions, drop_stale_colocation};
use super::host_graphs::functions_of_clusters;
use super::{Notes, PassOptions};
use crate::Result;
use crate::graph::{Function, FunctionRef, Graph, Node, NodeId, Program, callees_first, marks};

pub(super) fn run(program: &mut Program, _: &PassOptions) -> Result<Notes> {
    let roots = functions_of_clusters(program, |node| marks::is_cluster_call(&node.op));
    let names = callees_first(&program.library, roots, |_| true);
    let (mut functions, mut constructs) = (Functions::new(&mut program.library), 0);
    for name in names {
        if functions[&name].body.iter().any(|(_, node)| is_dataflow_control(node)) {
            let mut function = Function::clone(&functions[&name]);
            convert(&mut function, &mut functions, &mut constructs)?;
            functions.replace(function);
        }
    }
    Ok(Notes::default())
}

/// Converts one graph. `constructs` counts the new nodes, and numbers their functions.
pub(super) fn convert(function: &mut Function, functions: &mut Functions, constructs: &mut usize) -> Result<()> {
    let mut outliner = Outliner { functions, constructs };
    loops::functionalize(function, &mut outliner)?;
    conds::functionalize(function, &mut outliner)
}

/// Whether the node is part of a Switch/Merge construct.
pub(super) fn is_dataflow_control(node: &Node) -> bool {
    let op = node.op.strip_prefix("Ref").unwrap_or(&node.op);
    matches!(op, "Switch" | "Merge" | "Enter" | "Exit" | "NextIteration" | "LoopCond" | "ControlTrigger")
}

fn is_switch(node: &Node) -> bool {
    matches!(&*node.op, "Switch" | "RefSwitch")
}

fn is_merge(node: &Node) -> bool {
    matches!(&*node.op, "Merge" | "RefMerge")
}

/// Adds the functions of each new `While` and `If` to the library.
struct Outliner<'a, 'library> {
    functions: &'a mut Functions<'library>,
    constructs: &'a mut usize,
}

impl Outliner<'_, '_> {
    /// Gives the node its two functions, each with the name of its attribute. A node that is in a region takes them
    /// to the host whole.
    fn attach(&mut self, node: &mut Node, parts: [(&str, Function); 2]) {
        for (attr, mut function) in parts {
            function.name = format_smolstr!("_functionalize_{attr}_{}", self.constructs);
            if node.region().is_some() {
                function.body.iter_mut().for_each(|(_, node)| drop(node.attrs.remove(marks::REGION)));
            }
            drop_stale_colocation(&mut function.body);
            let added: FunctionRef = self.functions.add(function);
            node.attrs.set(attr, added);
        }
        *self.constructs += 1;
    }
}

/// The roots and all that they depend on, as far as `claim` accepts them, in the graph's order.
fn ancestors(graph: &Graph, roots: impl IntoIterator<Item = NodeId>, claim: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
    let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
    let mut pending = Vec::from_iter(roots);
    while let Some(id) = pending.pop() {
        if claim(id) && seen.insert(id) {
            found.push(id);
            pending.extend(graph[id].sources());
        }
    }
    found.sort_unstable();
    found
}

/// Forgets the nodes that have moved into a `While` or an `If`, which runs those that have effects.
fn tidy(function: &mut Function) {
    function.control_results.retain(|&id| function.body.get(id).is_some());
    drop_stale_colocation(&mut function.body);
}
