//! Calls, branches and loops: opens those whose way is known, and lets the functions of the rest see what their caller
//! knows.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::CanonicalArgument;
use super::behavior::Behavior;
use super::block::{Block, FunctionSetting, Image, Round, SourceNode};
use crate::error::bail;
use crate::graph::{Attr, CallKind, Callees, Consumers, Function, FunctionRef, Node, Output, PartialShape, Type};
use crate::lower::{Argument, SHAPE_NOTES, Shapes};
use crate::rewrite::edit::{OrderedMap, edge_type, edge_types, set_signature, without_value};
use crate::{DType, Result};

/// An argument of the rebuilt functions of a branch or a loop.
struct RebuiltArgument {
    input: Output,
    arg: Node,
    operand: CanonicalArgument,
}

/// How the arguments of a node's functions as they were follow from those of the rebuilt ones.
#[derive(Default)]
struct ArgumentMap {
    parameters: Vec<RebuiltArgument>,
    /// By former argument: a parameter's number, or else a constant.
    bindings: Vec<Result<usize, Node>>,
    /// The slots that a loop changes. They are its first parameters.
    carried: Vec<usize>,
}

impl Block<'_, '_, '_> {
    pub(super) fn add_control_flow(&mut self, node: Node, callees: Callees, source: SourceNode) -> Result<Image> {
        let behavior = self.behavior(&node);
        if behavior.is_recursive {
            return Ok(Image::Node(self.add_opaque(node)));
        }
        let args = &node.inputs[callees.kind.first_argument()..];
        if let Some(only) = self.decided(&node, &callees) {
            return self.inline(&node, &callees.functions[only], args, true).map(Image::Values);
        }

        let summaries = &self.context.behaviors.summaries;
        let forwarded: FxHashMap<usize, usize> =
            summaries.forwarded(&node, self.context.functions).into_iter().collect();
        let concerns_host =
            self.setting.is_on_host || node.region().is_some() || summaries.holds_region(&node, self.context.functions);
        let slots = 0..node.output_types(self.context.functions)?.len();
        let own_slots = Vec::from_iter(slots.clone().filter(|slot| !forwarded.contains_key(slot)));
        let inputs = node.inputs.clone();
        let (id, is_rebuilt) = match source.round {
            Round::Descending(shapes) if concerns_host => {
                let signature = self.signature(&node, &callees, &own_slots, &behavior, source, shapes)?;
                let rebuilt = self.rebuild_functions(node, &callees, &own_slots, &signature)?;
                (self.add_opaque(rebuilt), true)
            }
            _ => (self.add_opaque(node), false),
        };
        let output = |slot: usize| match forwarded.get(&slot) {
            Some(&input) => inputs[input],
            None if is_rebuilt => id.output(own_slots.partition_point(|&own| own < slot)),
            None => id.output(slot),
        };
        Ok(Image::Values(slots.map(output).collect()))
    }

    /// The function that a call or a branch runs, if that is known now.
    fn decided(&self, node: &Node, callees: &Callees) -> Option<usize> {
        let selector = || self.constant_value(node.inputs[0]).filter(|value| value.dims().is_empty());
        match callees.kind {
            CallKind::Call => Some(0),
            CallKind::If => {
                selector().filter(|it| it.dtype() == DType::Pred).map(|it| (it.to_i64_vec()[0] == 0).into())
            }
            CallKind::Case => {
                let (index, last) = (selector()?.to_i64_vec()[0], callees.functions.len().checked_sub(1)?);
                Some(usize::try_from(index).map_or(last, |index| index.min(last)))
            }
            CallKind::While => None,
        }
    }

    fn signature(
        &mut self,
        node: &Node,
        callees: &Callees,
        own_slots: &[usize],
        behavior: &Behavior,
        source: SourceNode,
        shapes: &Shapes,
    ) -> Result<ArgumentMap> {
        let (first, is_loop) = (callees.kind.first_argument(), callees.kind == CallKind::While);
        let former = node.callee(&callees.functions[0].name, self.context.functions)?.clone();
        let is_on_host = self.setting.is_on_host || node.region().is_some();
        let carried = if is_loop { own_slots.to_vec() } else { Vec::new() };
        let parameter = |block: &Self, arg: usize, is_carried: bool| {
            let input = node.inputs[first + arg];
            let value = edge_type(&block.function.body, input, block.context.functions)?;
            let declared = former.args.get(arg).map_or_else(|| Node::new("arg", "_Arg"), |&id| former.body[id].clone());
            // Only on the device does a loop's state keep its shape.
            let known = shapes.argument(source.node.inputs[first + arg]).filter(|_| !(is_carried && is_on_host));
            let operand = CanonicalArgument {
                known: known.map(without_value),
                is_lifted: block.variables.is_lifted(input),
                contents: None,
            };
            Result::Ok(RebuiltArgument { input, arg: declared.with_attr("T", value), operand })
        };

        let mut parameters: Vec<RebuiltArgument> =
            carried.iter().map(|&arg| parameter(self, arg, true)).collect::<Result<_>>()?;
        let (mut bindings, mut captured) = (Vec::new(), FxHashMap::default());
        let mut variables = OrderedMap::<Output, (bool, Option<Type>)>::default();
        for (arg, &input) in node.inputs[first..].iter().enumerate() {
            bindings.push(match (carried.binary_search(&arg), captured.get(&input)) {
                (Ok(number), _) | (_, Some(&number)) => Ok(number),
                _ if self.function.body[input.node].op == "Const" => Err(self.function.body[input.node].clone()),
                _ => {
                    parameters.push(parameter(self, arg, false)?);
                    Ok(*captured.entry(input).or_insert(parameters.len() - 1))
                }
            });
            if self.variables.is_lifted(input) {
                let (used, (is_written, read_as)) =
                    (behavior.handles[first + arg], variables.entry(input).or_default());
                (*is_written, *read_as) = (*is_written || used.is_written, read_as.or(used.read_as));
            }
        }

        for (handle, (is_written, read_as)) in variables {
            let Some(value) = read_as.filter(|_| !(is_loop && is_written)) else { continue };
            let (input, variable) = (self.contents(handle, value, node), captured[&handle]);
            if let Entry::Vacant(place) = captured.entry(input) {
                let known = match &parameters[variable].operand.known {
                    Some(Argument::Variable(shape)) => Some(Argument::Tensor(shape.clone())),
                    _ => None,
                };
                let arg = Node::new(format_smolstr!("{}/value", parameters[variable].arg.name()), "_Arg");
                let (arg, operand) =
                    (arg.with_attr("T", value), CanonicalArgument { known, is_lifted: false, contents: None });
                place.insert(parameters.len());
                parameters.push(RebuiltArgument { input, arg, operand });
            }
            parameters[variable].operand.contents = Some(captured[&input]);
        }
        Ok(ArgumentMap { parameters, bindings, carried })
    }

    /// The node as it runs functions with this signature, which give only its own results.
    fn rebuild_functions(
        &mut self,
        mut node: Node,
        callees: &Callees,
        own_slots: &[usize],
        signature: &ArgumentMap,
    ) -> Result<Node> {
        let is_loop = callees.kind == CallKind::While;
        let mut functions = Vec::new();
        for (index, callee) in callees.functions.iter().enumerate() {
            let slots = if is_loop && index == 0 { &[0] } else { own_slots };
            functions.push(self.rebuild_function(&node, callee, signature, slots, is_loop && index == 1)?);
        }
        let kept = drop_unused_parameters(&mut functions, signature, is_loop);
        let functions = functions.into_iter().map(|function| self.context.functions.add(function)).collect();
        let inputs = Vec::from_iter(kept.into_iter().map(|number| signature.parameters[number].input));
        let former_types = node.output_types(self.context.functions)?;
        let result_types = Vec::from_iter(own_slots.iter().map(|&slot| former_types[slot]));
        let outputs = if is_loop { inputs.len() } else { own_slots.len() };
        for per_result in SHAPE_NOTES.into_iter().chain(["output_shapes"]) {
            if let Some(shapes) = node.attrs.find(per_result).map(Attr::items).filter(|shapes| !shapes.is_empty()) {
                let kept = |at: usize| own_slots.get(at).and_then(|&slot| shapes.get(slot)).cloned();
                let shapes = (0..outputs).map(|at| kept(at).unwrap_or_else(|| PartialShape::default().into()));
                node.attrs.set(per_result, Attr::List(shapes.collect()));
            }
        }
        node.attrs.remove("_read_only_resource_inputs");
        node.inputs.truncate(callees.kind.first_argument());
        let arg_types = edge_types(&self.function.body, &inputs, self.context.functions)?;
        set_signature(&mut node, callees.kind, arg_types, result_types, functions);
        Ok(node.with_inputs(inputs))
    }

    fn rebuild_function(
        &mut self,
        caller: &Node,
        callee: &FunctionRef,
        signature: &ArgumentMap,
        slots: &[usize],
        is_loop_body: bool,
    ) -> Result<Function> {
        let setting = FunctionSetting { is_on_host: self.setting.is_on_host || caller.region().is_some() };
        let mut block = Block::new(self.context, setting);
        let operands = Vec::from_iter(signature.parameters.iter().map(|parameter| parameter.operand.clone()));
        let args = block.add_args(signature.parameters.iter().map(|parameter| parameter.arg.clone()), &operands);
        let bound = signature.bindings.iter().map(|binding| match binding {
            Ok(parameter) => args[*parameter],
            Err(constant) => block.add_pure(constant.clone()).output(0),
        });
        let bound = Vec::from_iter(bound);
        let results = block.inline(caller, callee, &bound, false)?;
        let handed_on = if is_loop_body { &args[signature.carried.len()..] } else { &[] };
        for slot in slots {
            let Some(&result) = results.get(*slot) else {
                bail!("{caller} needs more results of function `{}` than it has", callee.name)
            };
            block.function.add_result(result, edge_type(&block.function.body, result, block.context.functions)?);
        }
        for &arg in handed_on {
            block.function.add_result(arg, block.function.body[arg.node].attrs.get("T")?);
        }

        let function = Function { name: format_smolstr!("{}_canonical", callee.name), ..block.finish() };
        self.context.enter(caller, &function.name)?;
        let function = self.context.simplify(function, &operands, setting);
        self.context.leave();
        function
    }
}

/// What only dead code was given is then dead too. Gives the numbers of the parameters that remain.
fn drop_unused_parameters(functions: &mut [Function], signature: &ArgumentMap, is_loop: bool) -> Vec<usize> {
    let count = signature.parameters.len();
    let mut is_used = Vec::from_iter((0..count).map(|number| number < signature.carried.len()));
    for (index, function) in functions.iter().enumerate() {
        let consumers = Consumers::new(&function.body);
        for (number, &arg) in function.args.iter().enumerate() {
            let handed_back = function.results.get(number).filter(|_| is_loop && index == 1);
            is_used[number] |= consumers.nodes(arg).any(|reader| Some(&reader) != handed_back);
        }
    }
    for (index, Function { body, args, results, .. }) in functions.iter_mut().enumerate() {
        for ends in (is_loop && index == 1).then_some(results).into_iter().chain([args]) {
            let (kept, dropped): (Vec<_>, Vec<_>) = ends.drain(..).enumerate().partition(|&(at, _)| is_used[at]);
            dropped.into_iter().for_each(|(_, id)| _ = body.remove(id));
            ends.extend(kept.into_iter().map(|(_, id)| id));
        }
    }
    (0..count).filter(|&number| is_used[number]).collect()
}
