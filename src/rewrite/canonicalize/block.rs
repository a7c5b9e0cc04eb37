//! Builds a function anew, node by node in the program's order, simplifying each as it comes.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::format_smolstr;

use super::behavior::Behavior;
use super::folding::Numbering;
use super::variables::Variables;
use super::{CanonicalArgument, CanonicalContext};
use crate::Result;
use crate::error::bail;
use crate::graph::{Consumers, Function, FunctionRef, Node, NodeId, Output, Type, marks};
use crate::lower::Shapes;
use crate::rewrite::edit::{drop_stale_colocation, edge_type};
use crate::rewrite::import_order::import_order;
use crate::rewrite::schedule::{NextUp, schedule};

#[derive(Clone, Copy)]
pub(super) enum Round<'a> {
    /// Nothing is known of shapes yet.
    Opening,
    Folding(&'a Shapes),
    /// The last, which also rebuilds the functions of control flow.
    Descending(&'a Shapes),
}

impl<'a> Round<'a> {
    pub fn shapes(self) -> Option<&'a Shapes> {
        match self {
            Round::Opening => None,
            Round::Folding(shapes) | Round::Descending(shapes) => Some(shapes),
        }
    }
}

/// Where a function runs.
#[derive(Clone, Copy)]
pub(super) struct FunctionSetting {
    /// A node of a region runs it.
    pub is_on_host: bool,
}

/// A node of the function that is being read.
#[derive(Clone, Copy)]
pub(super) struct SourceNode<'a> {
    pub id: NodeId,
    pub node: &'a Node,
    pub round: Round<'a>,
}

/// What stands for a node's outputs in the new function.
#[derive(Clone)]
pub(super) enum Image {
    Node(NodeId),
    Values(Vec<Output>),
}

impl Default for Image {
    fn default() -> Image {
        Image::Values(Vec::new())
    }
}

impl Image {
    pub fn output(&self, slot: usize) -> Output {
        match self {
            Image::Node(id) => id.output(slot),
            Image::Values(values) => values[slot],
        }
    }
}

pub(super) struct Block<'a, 'b, 'library> {
    pub context: &'a mut CanonicalContext<'b, 'library>,
    /// Its nodes are in the program's order, and have no control edges until it is finished.
    pub function: Function,
    pub setting: FunctionSetting,
    pub variables: Variables,
    pub numbering: Numbering,
    /// A function has been opened or made, so that another round may find more.
    pub is_restructured: bool,
}

impl<'a, 'b, 'library> Block<'a, 'b, 'library> {
    pub fn new(context: &'a mut CanonicalContext<'b, 'library>, setting: FunctionSetting) -> Self {
        let (function, variables, numbering) = Default::default();
        Block { context, function, setting, variables, numbering, is_restructured: false }
    }

    /// Also says whether anything was simplified.
    pub fn rebuild(
        context: &'a mut CanonicalContext<'b, 'library>,
        old: &Function,
        operands: &[CanonicalArgument],
        setting: FunctionSetting,
        round: Round,
    ) -> Result<(Function, bool)> {
        let mut block = Block::new(context, setting);
        let args = block.add_args(old.args.iter().map(|&arg| old.body[arg].clone()), operands);
        let same_predicate = |id: NodeId| {
            let node = &old.body[id];
            let is_device_branch = matches!(&*node.op, "If" | "StatelessIf") && node.region().is_none();
            (is_device_branch && !setting.is_on_host && round.shapes().is_some()).then(|| node.inputs[0])
        };
        let steps = schedule(&old.body, &Consumers::new(&old.body), same_predicate)?;
        let results = block.copy(old, &args, steps, round, None)?;
        for (&result, value) in old.results.iter().zip(results) {
            block.function.add_result(value, old.body[result].attrs.get("T")?);
        }
        let is_restructured = block.is_restructured;
        let mut function = block.finish();
        (function.name, function.attrs) = (old.name.clone(), old.attrs.clone());
        let is_changed = is_restructured || function.body.len() < old.body.len();
        Ok((function, is_changed))
    }

    pub fn add_args(&mut self, nodes: impl Iterator<Item = Node>, operands: &[CanonicalArgument]) -> Vec<Output> {
        self.function.args = nodes.map(|node| self.function.body.add(node)).collect();
        let args = Vec::from_iter(self.function.args.iter().map(|arg| arg.output(0)));
        for (&arg, operand) in args.iter().zip(operands) {
            self.function.body[arg.node].controls.clear();
            if operand.is_lifted {
                self.variables.lift(arg, operand.contents.map(|value| args[value]));
            }
        }
        args
    }

    /// Adds the nodes of a function that `caller` runs, and gives its results. They are named after the caller, if
    /// they come to stand beside its neighbours.
    pub fn inline(
        &mut self,
        caller: &Node,
        callee: &FunctionRef,
        args: &[Output],
        renames: bool,
    ) -> Result<Vec<Output>> {
        let function = caller.callee(&callee.name, self.context.functions)?.instantiate(&callee.attrs);
        if function.args.len() != args.len() {
            bail!("function `{}` takes {} arguments, and gets {}", function.name, function.args.len(), args.len());
        }
        self.is_restructured = true;
        let steps = import_order(&function.body).into_iter().map(NextUp::Single).collect();
        self.context.enter(caller, &callee.name)?;
        let results = self.copy(&function, args, steps, Round::Opening, renames.then_some(caller));
        self.context.leave();
        results
    }

    fn copy(
        &mut self,
        old: &Function,
        args: &[Output],
        steps: Vec<NextUp>,
        round: Round,
        caller: Option<&Node>,
    ) -> Result<Vec<Output>> {
        let mut images = SecondaryMap::<NodeId, Image>::new();
        old.args.iter().zip(args).for_each(|(&arg, &value)| images[arg] = Image::Values(vec![value]));
        let mut groups = Vec::new();
        for step in steps {
            match step {
                NextUp::Single(id) => groups.push(vec![id]),
                NextUp::Group(members) => groups.extend(self.mergeable_runs(&old.body, members)),
            }
        }
        for members in groups {
            if self.is_worth_merging(&old.body, &members) {
                self.merge_branches(&old.body, &members, &mut images)?;
                continue;
            }
            for id in members.into_iter().filter(|&id| !matches!(&*old.body[id].op, "_Arg" | "_Retval")) {
                let node = &old.body[id];
                let mut copy = caller.map_or_else(|| node.clone(), |caller| adopted(node, caller));
                copy.controls.clear();
                copy.inputs = node.inputs.iter().map(|input| images[input.node].output(input.slot as usize)).collect();
                images[id] = self.add(copy, SourceNode { id, node, round })?;
            }
        }
        let returned = (0..old.results.len()).map(|index| old.returned(index));
        Ok(returned.map(|output| images[output.node].output(output.slot as usize)).collect())
    }

    /// Adds a node whose inputs are of the new function, or finds what makes it needless.
    fn add(&mut self, mut node: Node, source: SourceNode) -> Result<Image> {
        if self.setting.is_on_host {
            node.attrs.remove(marks::REGION);
        }
        // An input's identity is left to `head-tail`, as under the other bridge.
        if matches!(&*node.op, "Identity" | "IdentityN" | "NoOp") && !self.is_input_identity(&node) {
            return Ok(Image::Values(node.inputs.into_vec()));
        }
        if let Some(callees) = node.callees(self.context.functions)? {
            return self.add_control_flow(node, callees, source);
        }
        if let Some(image) = self.add_variable_op(&mut node)? {
            return Ok(image);
        }
        if node.is_stateful() {
            return Ok(Image::Node(self.add_opaque(node)));
        }
        Ok(self.fold(&node, source).unwrap_or_else(|| Image::Node(self.add_pure(node))))
    }

    fn is_input_identity(&self, node: &Node) -> bool {
        node.attrs.contains(marks::INPUT_IDENTITY) && !self.is_handle(node.inputs[0])
    }

    /// Adds a node as it is.
    pub fn add_opaque(&mut self, node: Node) -> NodeId {
        let behavior = self.behavior(&node);
        node.inputs.iter().zip(behavior.handles).for_each(|(&input, used)| self.variables.note(input, used));
        self.function.body.add(node)
    }

    pub fn behavior(&mut self, node: &Node) -> Behavior {
        let CanonicalContext { functions, behaviors, .. } = &mut *self.context;
        node.functions(functions).for_each(|function| _ = behaviors.of(&function.name, functions));
        self.context.behaviors.of_node(node, |input| self.is_handle(input), self.context.functions)
    }

    pub fn is_handle(&self, output: Output) -> bool {
        edge_type(&self.function.body, output, self.context.functions) == Ok(Type::Resource)
    }

    /// Drops what nothing needs, and orders the effects.
    pub fn finish(mut self) -> Function {
        let ids = Vec::from_iter(self.function.body.iter().map(|(id, _)| id));
        let mut behaviors = FxHashMap::default();
        let mut live: FxHashSet<NodeId> = self.function.args.iter().chain(&self.function.results).copied().collect();
        for &id in ids.iter().rev() {
            let node = self.function.body[id].clone();
            let behavior = self.behavior(&node);
            // The bridge takes the name of the op as proof of an effect.
            let seems_needed = matches!(&*node.op, "If" | "While") && node.region().is_none();
            if live.contains(&id) || behavior.must_run() || seems_needed {
                live.extend(node.inputs.iter().map(|input| input.node));
                behaviors.insert(id, behavior);
            } else {
                self.function.body.remove(id);
            }
        }
        let in_order = ids.into_iter().filter_map(|id| Some((id, behaviors.remove(&id)?)));
        super::ordering::order_effects(&mut self.function, in_order, &self.variables);
        drop_stale_colocation(&mut self.function.body);
        self.function
    }
}

/// A node of a function, as it stands in the place of its caller.
fn adopted(node: &Node, caller: &Node) -> Node {
    let mut copy = node.renamed(format_smolstr!("{}/{}", caller.name(), node.name()));
    copy.attrs.remove(marks::COLOCATION);
    if let Some(region) = caller.region() {
        copy.attrs.set(marks::REGION, region.clone());
    }
    copy
}
