//! `canonicalize`: simplifies a cluster that holds regions as the MLIR bridge does before it decides what crosses.
//!
//! Calls are inlined, constants folded, and equal nodes and branches on one predicate merged. A variable's reads are
//! replaced by what was last written, and its updates go to the device. Control edges remain only between effects.

mod behavior;
mod block;
mod control_flow;
mod folding;
mod merging;
mod ordering;
mod variables;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::format_smolstr;

use self::behavior::Behaviors;
use self::block::{Block, FunctionSetting, Round};
use super::cluster::{COMPUTATION, Cluster, cluster_calls, expand_padding_map};
use super::edit::Functions;
use super::host_graphs::{drop_if_unused, edit_host_graphs};
use super::{Bridge, Notes, PassOptions, functionalize};
use crate::error::bail;
use crate::graph::{Function, Graph, Name, Node, Program, marks};
use crate::lower::{Argument, infer_shapes};
use crate::{Limits, Result};

pub(super) fn run(program: &mut Program, options: &PassOptions) -> Result<Notes> {
    functionalize::run(program, options)?;
    let mut replaced = FxHashSet::default();
    let is_due = |node: &Node| marks::is_cluster_call(&node.op) && Bridge::of(node, options) == Bridge::Mlir;
    edit_host_graphs(program, is_due, |host, functions| {
        let behaviors = Behaviors::new();
        let (limits, replaced) = (options.limits, &mut replaced);
        let mut context = CanonicalContext { functions, behaviors, limits, replaced, depth: 0, inlined: 0 };
        context.canonicalize_clusters(&mut host.body, is_due)
    })?;
    drop_if_unused(program, &replaced);
    Ok(Notes::default())
}

/// Whether the function is a cluster's that follows the MLIR bridge.
pub(super) fn is_canonical(function: &Function) -> bool {
    function.attrs.contains(marks::CANONICAL)
}

/// Whether a node of a canonical cluster's own function is a constant, or a variable as the launch finds it.
pub(super) fn is_known_before_launch(graph: &Graph, node: &Node) -> bool {
    node.op == "Const" || is_first_read(graph, node)
}

/// Whether a node of a canonical function reads a variable as the function finds it.
pub(super) fn is_first_read(graph: &Graph, node: &Node) -> bool {
    node.op == "ReadVariableOp"
        && node.region().is_none()
        && node.controls.is_empty()
        && graph[node.inputs[0].node].op == "_Arg"
}

struct CanonicalContext<'a, 'library> {
    functions: &'a mut Functions<'library>,
    behaviors: Behaviors,
    limits: Limits,
    /// The functions that may now be unused.
    replaced: &'a mut FxHashSet<Name>,
    /// How many functions are open.
    depth: usize,
    /// The nodes that have been copied from functions which had been copied before.
    inlined: usize,
}

impl CanonicalContext<'_, '_> {
    fn canonicalize_clusters(&mut self, host: &mut Graph, is_due: impl Fn(&Node) -> bool) -> Result<()> {
        let mut outside = None;
        for call in Vec::from_iter(cluster_calls(host).into_iter().filter(|&call| is_due(&host[call]))) {
            expand_padding_map(host, call, self.functions)?;
            let cluster = Cluster::read(&host[call], self.functions)?;
            let original = self.functions[&cluster.function.name].clone();
            let behavior = self.behaviors.of(&original.name, self.functions).clone();
            if behavior.is_wired {
                continue;
            }
            Bridge::Mlir.record(host, call);
            if is_canonical(&original) || !self.behaviors.summary(&original.name).holds_region {
                continue;
            }

            let outside = outside.get_or_insert_with(|| infer_shapes(host, self.functions, &self.limits, |_| None));
            // Each replica adds its own to a shared variable on the host, but on the device only one would count.
            let is_shared = |index: usize| cluster.replicas > 1 && cluster.is_shared(index);
            let operand = |(index, used): (usize, &behavior::HandleUse)| CanonicalArgument {
                known: cluster.known_argument(index, outside).map(super::edit::without_value),
                is_lifted: used.can_be_lifted() && !(used.is_written_by_region && is_shared(index)),
                contents: None,
            };
            let operands = Vec::from_iter(behavior.handles.iter().enumerate().map(operand));
            let function = original.instantiate(&cluster.function.attrs);
            let simplified = self.simplify(function, &operands, FunctionSetting { is_on_host: false });
            let mut function = simplified.map_err(|error| error.within(format_args!("cluster `{}`", cluster.name)))?;
            function.attrs.set(marks::CANONICAL, true);
            function.name = format_smolstr!("{}_canonical", original.name);
            self.replaced.insert(original.name.clone());
            host[call].attrs.set(COMPUTATION, self.functions.add(function));
        }
        Ok(())
    }

    /// Rebuilds a function until nothing more follows, and then the functions of its control flow.
    fn simplify(
        &mut self,
        mut function: Function,
        operands: &[CanonicalArgument],
        setting: FunctionSetting,
    ) -> Result<Function> {
        function = Block::rebuild(self, &function, operands, setting, Round::Opening)?.0;
        loop {
            let by_arg: FxHashMap<_, _> = function.args.iter().zip(operands).collect();
            let known = |id| by_arg.get(&id)?.known.clone();
            let shapes = infer_shapes(&function.body, self.functions, &self.limits, known);
            let (next, is_changed) = Block::rebuild(self, &function, operands, setting, Round::Folding(&shapes))?;
            if !is_changed {
                return Ok(Block::rebuild(self, &function, operands, setting, Round::Descending(&shapes))?.0);
            }
            function = next;
        }
    }

    /// Opens a function that a node runs, until [`leave`](Self::leave).
    fn enter(&mut self, caller: &Node, callee: &Name) -> Result<()> {
        let (nesting, copies) = (self.limits.nesting, self.limits.copies);
        if nesting.is_passed_by(self.depth + 1) {
            bail!(past = nesting, "calls and control flow nest {} deep at {caller}, over {nesting}", self.depth + 1);
        }
        if !self.replaced.insert(callee.clone()) {
            self.inlined += self.functions.get(callee).map_or(0, |function| function.body.len());
        }
        if copies.is_passed_by(self.inlined) {
            bail!(
                past = copies,
                "inlining its calls would add over {copies} nodes, at {caller}. Use a loop in place of repeated calls"
            );
        }
        self.depth += 1;
        Ok(())
    }

    fn leave(&mut self) {
        self.depth -= 1;
    }
}

/// What a function is told of an argument.
#[derive(Clone)]
struct CanonicalArgument {
    known: Option<Argument>,
    /// It is a variable whose value the device holds, and whose reads and writes can be followed.
    is_lifted: bool,
    /// For such a variable: the argument that is its value on entry.
    contents: Option<usize>,
}
