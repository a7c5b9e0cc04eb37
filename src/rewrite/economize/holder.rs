//! Edits and makes the nodes that hold functions: branches, loops and calls.

use cranelift_entity::SecondaryMap;
use tpusim_tensor::Dims;

use super::Scope;
use super::editor::{Copier, DEVICE, Editor, NodeSide, RegionLabels, Shop};
use super::effects::Effects;
use crate::graph::{Attr, CallKind, Function, FunctionRef, Name, Node, NodeId, Output, PartialShape, Type};
use crate::lower::SHAPE_NOTES;
use crate::rewrite::edit::set_signature;

/// The attributes that list something for each result.
const RESULT_SHAPES: [&str; 2] = ["output_shapes", SHAPE_NOTES[0]];
/// Notes for Python's gradients and control edges, which count a node's inputs or outputs.
const COUNTING_NOTES: [&str; 3] = ["_read_only_resource_inputs", "_num_original_outputs", SHAPE_NOTES[1]];

/// The type of a value, and its dimensions if they are known.
#[derive(Clone, PartialEq)]
pub(super) struct ValueForm(pub Type, pub Option<Dims>);

impl ValueForm {
    fn shape(&self) -> Attr {
        self.1.as_ref().map(|dims| PartialShape::known(dims)).unwrap_or_default().into()
    }
}

impl Function {
    pub(super) fn add_arg_like(&mut self, form: &ValueForm) -> Output {
        let arg = self.add_arg("value", form.0);
        if form.1.is_some() {
            self.body[arg.node].attrs.set(SHAPE_NOTES[0], vec![form.shape()]);
        }
        arg
    }

    fn types_of(&self, ends: &[NodeId]) -> Vec<Type> {
        ends.iter().map(|&id| self.body[id].attrs.get("T").unwrap_or_default()).collect()
    }
}

/// Makes a branch or a loop run these functions, with their types. `shapes` edits each list of its results' shapes.
pub(super) fn refit(node: &mut Node, kind: CallKind, functions: &[Function], shapes: impl Fn(&mut Vec<Attr>)) {
    let last = functions.last().expect("a holder has a function");
    let called = functions.iter().map(|function| FunctionRef::new(function.name.clone())).collect();
    set_signature(node, kind, last.types_of(&last.args), last.types_of(&last.results), called);
    for name in RESULT_SHAPES {
        if let Some(Attr::List(mut listed)) = node.attrs.find(name).cloned() {
            shapes(&mut listed);
            listed.truncate(if listed.len() == last.results.len() { listed.len() } else { 0 });
            match listed.is_empty() && name.starts_with('_') {
                true => drop(node.attrs.remove(name)),
                false => node.attrs.set(name, listed),
            }
        }
    }
    COUNTING_NOTES.iter().for_each(|name| drop(node.attrs.remove(name)));
}

/// A branch or a loop whose functions are being edited. Its inputs and results only grow, so its readers stay right.
pub(super) struct Holder<'s> {
    pub node: Node,
    kind: CallKind,
    pub parts: Vec<Editor<'s>>,
    new_shapes: Vec<Attr>,
}

impl<'s> Holder<'s> {
    pub fn open(editor: &mut Editor<'s>, scope: &'s Scope, id: NodeId) -> Holder<'s> {
        let kind = scope.call_kind(id).expect("it holds functions");
        let parts = scope.inner(id).iter().map(Editor::of).collect();
        Holder { node: editor.node(id).clone(), kind, parts, new_shapes: Vec::new() }
    }

    /// Gives the argument that the value is in each function. A loop's body hands it on unchanged.
    pub fn pass(&mut self, value: Output, form: &ValueForm) -> Vec<Output> {
        self.node.inputs.push(value);
        let args = Vec::from_iter(self.parts.iter_mut().map(|part| part.function.add_arg_like(form)));
        if self.kind == CallKind::While {
            self.parts[1].function.add_result(args[1], form.0);
            self.new_shapes.push(form.shape());
        }
        args
    }

    /// A new part of a loop's state. `next` gets its value in the body, and gives that of the next trip.
    pub fn carry(
        &mut self,
        first: Output,
        form: &ValueForm,
        next: impl FnOnce(&mut Editor<'s>, Output) -> Output,
    ) -> CarriedSlot {
        let (slot, args) = (self.node.inputs.len(), self.pass(first, form));
        let (next, body) = (next(&mut self.parts[1], args[1]), &mut self.parts[1].function);
        body.body[body.results[slot]].inputs[0] = next;
        CarriedSlot { slot, in_condition: args[0], in_body: args[1] }
    }

    /// A new result of a branch, which each function gives by its number. Gives its slot.
    pub fn give(&mut self, form: &ValueForm, mut value: impl FnMut(usize, &mut Editor<'s>) -> Output) -> usize {
        for (number, part) in self.parts.iter_mut().enumerate() {
            let value = value(number, part);
            part.function.add_result(value, form.0);
        }
        self.new_shapes.push(form.shape());
        self.parts[0].function.results.len() - 1
    }

    pub fn close(mut self, shop: &mut Shop) -> Node {
        let functions = Vec::from_iter(self.parts.into_iter().map(Editor::finish));
        refit(&mut self.node, self.kind, &functions, |shapes| shapes.extend(self.new_shapes.iter().cloned()));
        shop.functions.extend(functions);
        self.node
    }
}

pub(super) struct CarriedSlot {
    pub slot: usize,
    pub in_condition: Output,
    pub in_body: Output,
}

impl<'a> Editor<'a> {
    /// For a new function that takes arguments of these forms.
    pub fn begin(&self, stem: &str, forms: &[ValueForm], shop: &mut Shop) -> (Editor<'a>, Vec<Output>) {
        let mut function = Function::named(shop.function_name(stem));
        let args = forms.iter().map(|form| function.add_arg_like(form)).collect();
        (Editor::new(function, self.library), args)
    }

    pub fn give(&mut self, value: Output) {
        let value_type = self.type_of(value);
        self.function.add_result(value, value_type);
    }

    /// A new `If`, `Case` or `While`, whose results have these forms.
    pub fn hold(&mut self, side: NodeSide<'_>, like: &Node, new: NewHolder<'_>, shop: &mut Shop) -> NodeId {
        let op = match new.kind {
            CallKind::If => "If",
            CallKind::Case => "Case",
            CallKind::While | CallKind::Call => "While",
        };
        let shapes = Attr::List(new.results.iter().map(ValueForm::shape).collect());
        let id = self.maker(side, like).node(op, &new.inputs, &[(RESULT_SHAPES[0], shapes)]);
        refit(self.node(id), new.kind, &new.functions, |_| {});
        shop.functions.extend(new.functions);
        self.touched.push(id);
        id
    }

    /// Copies a function's nodes in. Its effects follow `start`. Gives its results, and a node that follows its effects.
    pub fn inline(
        &mut self,
        callee: &Callee<'_>,
        args: &[Output],
        start: NodeId,
        shop: &mut Shop,
    ) -> (Vec<Output>, NodeId) {
        let Callee { function, order, effects, .. } = *callee;
        let (mut copier, mut labels) = (Copier::new(&function.body, callee.prefix.clone()), RegionLabels::default());
        copier.values.extend(function.args.iter().map(|arg| arg.output(0)).zip(args.iter().copied()));
        let (mut awaited, mut ends) = (vec![start], function.control_results.clone());
        for &id in order.iter().filter(|&&id| function.body[id].op != "_Arg") {
            if function.body[id].op == "_Retval" {
                ends.extend(&function.body[id].controls);
                continue;
            }
            let copy = copier.copy_in_kind(self, id, &mut labels, shop);
            if !effects[id].is_pure() {
                self.node(copy).controls.push(start);
                awaited.push(copy);
            }
        }
        awaited.extend(ends.iter().filter_map(|id| copier.nodes.get(id)));
        let like = self.node(start).clone();
        let results = (0..function.results.len()).map(|index| copier.value(function.returned(index))).collect();
        (results, self.maker(DEVICE, &like).after(awaited))
    }

    /// Takes out a holder whose work has been copied in. Its readers still follow all its effects.
    pub fn dissolve(&mut self, id: NodeId, results: Vec<Output>, done: NodeId) {
        let like = self.node(id).clone();
        for (slot, result) in results.into_iter().enumerate() {
            let handed_on = self.maker(DEVICE, &like).op("Identity", &[result]);
            self.node(handed_on.node).controls.push(done);
            self.read_instead(id.output(slot), handed_on);
        }
        self.remove(id, [done]);
    }
}

pub(super) struct NewHolder<'a> {
    pub kind: CallKind,
    /// A branch's selector comes first.
    pub inputs: Vec<Output>,
    pub functions: Vec<Function>,
    pub results: &'a [ValueForm],
}

/// A function to inline.
pub(super) struct Callee<'a> {
    pub function: &'a Function,
    pub order: &'a [NodeId],
    pub effects: &'a SecondaryMap<NodeId, Effects>,
    /// Goes before the names of the copies.
    pub prefix: Name,
}
