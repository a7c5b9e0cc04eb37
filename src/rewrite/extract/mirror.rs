//! Mirrors on the host an If, a Case, a While or a call that holds regions. The device tells the host which way it
//! went.

use smol_str::format_smolstr;

use super::split::{Split, SplitArgument, ValueSide};
use super::transfers::{self, HostEnd};
use super::{Extraction, shapes, thrift};
use crate::Result;
use crate::error::bail;
use crate::graph::{Attr, CallKind, Callees, FunctionRef, Name, Node, NodeId, Output, Type, marks};
use crate::rewrite::edit::{STRING, can_cross, edge_type, edge_types, set_signature, without_value};

/// A device node and the halves of its functions.
struct Mirrored {
    id: NodeId,
    node: Node,
    callees: Callees,
    halves: Vec<Split>,
    /// The types of the functions' arguments, and of the node's results.
    arg_types: Vec<Type>,
    result_types: Vec<Type>,
    /// For each argument and each result, whether the device half loses it.
    is_arg_dropped: Vec<bool>,
    is_result_dropped: Vec<bool>,
    /// The results that the host half computes.
    host_results: Vec<usize>,
}

/// How the name of a mirror starts.
pub(super) fn host_prefix(kind: CallKind) -> &'static str {
    match kind {
        CallKind::If => "oc_if",
        CallKind::Case => "oc_case",
        CallKind::While => "oc_while",
        CallKind::Call => "oc_call",
    }
}

impl Mirrored {
    fn name(&self, prefix: &str) -> Name {
        format_smolstr!("{prefix}_{}", self.node.name())
    }

    /// The name of the host's node, which is also the label of the region that it makes.
    fn host_name(&self) -> Name {
        self.name(host_prefix(self.callees.kind))
    }

    fn host_function_name(&self, index: usize) -> Name {
        match self.callees.kind {
            CallKind::If => self.name(["oc_then_branch_host_if", "oc_else_branch_host_if"][index]),
            CallKind::Case => self.name(&format!("oc_branch_{index}_host_case")),
            CallKind::While => self.name(["oc_cond_host_while", "oc_body_host_while"][index]),
            CallKind::Call => self.name("oc_func_call_host"),
        }
    }

    fn operand(&self, arg: usize) -> Output {
        self.node.inputs[self.callees.kind.first_argument() + arg]
    }

    /// The host's receive and the device's send of a value that steers this node.
    fn steering_ends(&self, context: &mut Extraction, half: &Split, value: Output) -> Result<(Node, Node)> {
        let (key, name) = match self.callees.kind {
            CallKind::While => ("oc_while_pred", "oc_while_cond"),
            CallKind::Case => ("oc_case_index", "oc_case_index"),
            _ => ("oc_if_pred", "oc_if_pred"),
        };
        if half.host_only.contains(&value) {
            return Err(half.cannot_reach_device(context, value, &self.node));
        }
        let (key, name) = (context.keys.take(self.name(key), |_| false), self.name(name));
        let value_type = edge_type(&half.device.body, value, context.functions)?;
        let send =
            transfers::send_to_host(format_smolstr!("send_{name}"), &key, value, value_type).standing_for(&self.node);
        let (cluster, region, program_key) = (&context.cluster.name, &self.host_name(), half.program_key());
        let end = HostEnd { cluster, region, key: &key, core: 0, program_key, origins: &send.origins };
        let receive = end.receive(format_smolstr!("recv_{name}"), vec![value_type]);
        Ok((shapes::with_noted_shapes(receive, &[value], &half.shapes), send))
    }
}

impl Split {
    pub fn needs_mirror(&self, context: &Extraction, id: NodeId) -> bool {
        let (node, library) = (&self.device.body[id], &**context.functions);
        let makes_string = || {
            let forwarded = context.summaries.forwarded(node, library);
            let types = node.output_types(library).unwrap_or_default();
            let strings = types.iter().filter(|&&value| value == STRING).count();
            strings > forwarded.iter().filter(|&&(slot, _)| types.get(slot) == Some(&STRING)).count()
        };
        let reads_host = || node.inputs.iter().any(|input| self.host_only.contains(input));
        context.summaries.holds_region(node, library)
            || (node.call_kind(library).is_some() && (reads_host() || makes_string()))
    }

    pub fn mirror(&mut self, context: &mut Extraction, id: NodeId) -> Result<()> {
        let mut mirrored = self.split_callees(context, id)?;
        let mut predecessors = self.predecessors(id);
        self.send_loop_state_ahead(context, &mirrored)?;
        let mut selector = None;
        match mirrored.callees.kind {
            CallKind::If | CallKind::Case if let Some(held) = self.selector_on_host(context, &mirrored) => {
                selector = Some(held);
            }
            CallKind::If | CallKind::Case => {
                let (receive, send) = mirrored.steering_ends(context, self, mirrored.node.inputs[0])?;
                selector = Some(self.add_host_transfer(receive).output(0));
                self.note_received(context, &mirrored.node.inputs[..1], selector.map(|it| it.node));
                let send = self.add_device_transfer(send, predecessors);
                self.order.set_transfer(send, send);
                predecessors = self.order.after([], [send]);
            }
            CallKind::While => send_loop_condition(context, &mut mirrored)?,
            CallKind::Call => {}
        }
        self.add_host_node(context, &mut mirrored, selector)?;

        let kept = (0..mirrored.result_types.len()).filter(|&slot| !mirrored.is_result_dropped[slot]);
        for (new, old) in kept.enumerate() {
            self.rewiring.read_instead(id.output(old), Some(mirrored.result_types[old]), id.output(new));
        }
        let node = device_node(context, mirrored)?;
        let mut node = transfers::with_tokens(node, &self.device.body, &self.tokens(predecessors));
        transfers::record_name(&mut node);
        self.replacements.push((id, node));
        self.note_transfer(id);
        self.order.set_transfer(id, id);
        Ok(())
    }

    /// The graph bridge sends a predicate even if the host made it.
    fn selector_on_host(&mut self, context: &Extraction, mirrored: &Mirrored) -> Option<Output> {
        context.device_uses.as_ref().and_then(|_| self.held_by_host(context, mirrored.node.inputs[0]))
    }

    fn send_loop_state_ahead(&mut self, context: &mut Extraction, mirrored: &Mirrored) -> Result<()> {
        let is_read = |&arg: &usize| mirrored.halves.iter().any(|half| half.reads_arg_on_host(arg));
        let read = (0..mirrored.arg_types.len()).filter(is_read).map(|arg| mirrored.operand(arg));
        let state =
            Vec::from_iter(read.filter(|&it| self.is_number(context, it) && self.side(it) == ValueSide::Device));
        if state.is_empty() { Ok(()) } else { self.send_ahead(context, &state, &mirrored.node) }
    }

    fn split_callees(&mut self, context: &mut Extraction, id: NodeId) -> Result<Mirrored> {
        let node = self.device.body[id].clone();
        let Some(callees) = node.callees(context.functions)? else {
            bail!("{node} runs a function that holds a region, which only If, Case, While and calls can do");
        };
        let (first, is_loop) = (callees.kind.first_argument(), callees.kind == CallKind::While);
        let inputs = node.inputs.get(first..).unwrap_or_default();
        let arg_types = edge_types(&self.device.body, inputs, context.functions)?;
        let result_types = node.output_types(context.functions)?.into_vec();
        let mut forwards = vec![None; result_types.len()];
        for (slot, input) in context.summaries.forwarded(&node, context.functions) {
            forwards[slot] = Some(input - first);
        }
        if is_loop && context.device_uses.is_some() {
            let is_invariant =
                |&slot: &usize| thrift::is_invariant(&callees.functions[1].name, slot, context.functions);
            (0..forwards.len()).filter(is_invariant).for_each(|slot| forwards[slot] = Some(slot));
        }
        let is_carried = |arg: usize| is_loop && forwards[arg].is_none();
        let operand = |arg: usize| self.operand(context, inputs[arg], arg_types[arg], is_carried(arg));
        let operands: Vec<SplitArgument> = (0..inputs.len()).map(operand).collect();
        let is_arg_dropped: Vec<bool> = operands.iter().map(|operand| operand.side == ValueSide::Host).collect();

        let mut halves = Vec::new();
        for (index, function) in callees.functions.iter().enumerate() {
            let results = if is_loop && index == 0 { 1 } else { result_types.len() };
            halves.push(*context.split_callee(&node, function, operands.clone(), results)?);
        }
        let is_made_on_host = |slot: usize| match forwards[slot] {
            Some(_) => false,
            None if is_loop => is_arg_dropped[slot],
            None => {
                result_types[slot] == STRING
                    || halves.iter().any(|half| half.side(half.device.returned(slot)) == ValueSide::Host)
            }
        };
        let is_dropped = |slot: usize| is_made_on_host(slot) || forwards[slot].is_some_and(|arg| is_arg_dropped[arg]);
        let host_results = (0..result_types.len()).filter(|&slot| is_made_on_host(slot)).collect();
        let is_result_dropped: Vec<bool> = (0..result_types.len()).map(is_dropped).collect();
        self.host_only
            .extend((0..result_types.len()).filter(|&slot| is_result_dropped[slot]).map(|slot| id.output(slot)));
        Ok(Mirrored {
            id,
            node,
            callees,
            halves,
            arg_types,
            result_types,
            is_arg_dropped,
            is_result_dropped,
            host_results,
        })
    }

    /// `is_carried` says that a loop gives the argument a new value on each trip.
    fn operand(&self, context: &Extraction, input: Output, value: Type, is_carried: bool) -> SplitArgument {
        // A reply's shape may follow from that of a number, which must then be known without a transfer.
        let is_traceable = !self.is_unsized(input) || self.cluster_arg(input).is_some();
        let side = match self.side(input) {
            _ if can_cross(value) && (context.device_uses.is_none() || is_carried || !is_traceable) => {
                ValueSide::Device
            }
            _ if can_cross(value) && self.is_loop_state(context, input) => ValueSide::Both,
            _ if is_carried && value == STRING => ValueSide::Host,
            ValueSide::Both if is_carried => ValueSide::Device,
            side => side,
        };
        let known = self.shapes.argument(input);
        match is_carried {
            true => SplitArgument { side, known: known.map(without_value), cluster_arg: None, is_carried },
            false => SplitArgument { side, known, cluster_arg: self.cluster_arg(input), is_carried },
        }
    }

    fn add_host_node(
        &mut self,
        context: &mut Extraction,
        mirrored: &mut Mirrored,
        selector: Option<Output>,
    ) -> Result<()> {
        let kind = mirrored.callees.kind;
        let (passed, functions) = host_functions(context, mirrored)?;
        let op = mirrored.node.op.trim_start_matches("Stateless");
        let mut node = Node::new(mirrored.host_name(), op).with_inputs(selector).with_inputs([self.program_key()]);
        for &arg in &passed {
            node.inputs.push(self.require_on_host(context, mirrored.operand(arg), &mirrored.node)?);
        }
        let arg_types: Vec<Type> =
            [STRING].into_iter().chain(passed.iter().map(|&arg| mirrored.arg_types[arg])).collect();
        let result_types: Vec<Type> = mirrored.host_results.iter().map(|&slot| mirrored.result_types[slot]).collect();
        match kind {
            CallKind::If => node = node.with_attrs_of(&mirrored.node, &["Tcond"]),
            CallKind::While => node.attrs.set("parallel_iterations", 1_i64),
            CallKind::Case | CallKind::Call => {}
        }
        set_signature(&mut node, kind, arg_types, result_types, functions);
        let node = transfers::on_host(node, &context.cluster.name, &mirrored.host_name());
        let host = self
            .add_host_transfer(node.with_attr(marks::HAS_TRANSFER, true).standing_for(&mirrored.node).with_defaults());

        for (position, &slot) in mirrored.host_results.iter().enumerate() {
            let position =
                if kind == CallKind::While { 1 + passed.partition_point(|&arg| arg < slot) } else { position };
            let (output, twin) = (mirrored.id.output(slot), host.output(position));
            self.twins.insert(output, twin);
            self.stand_ins.insert(
                twin,
                shapes::placeholder(&mirrored.node, mirrored.result_types[slot], self.shapes.dims(output).as_deref()),
            );
        }
        Ok(())
    }
}

/// The condition sends each of its results, and the host's condition returns what it receives.
fn send_loop_condition(context: &mut Extraction, mirrored: &mut Mirrored) -> Result<()> {
    let result = mirrored.halves[0].device.returned(0);
    let (receive, send) = mirrored.steering_ends(context, &mirrored.halves[0], result)?;
    let condition = &mut mirrored.halves[0];
    let predecessors = condition.order.after([result.node], []);
    condition.add_device_transfer(send, predecessors);
    let receive = condition.add_host_transfer(receive).output(0);
    condition.host.add_result(receive, edge_type(&condition.host.body, receive, context.functions)?);
    Ok(())
}

/// Adds the host halves to the library. They take the program key and then the arguments that are given with them.
fn host_functions(context: &mut Extraction, mirrored: &mut Mirrored) -> Result<(Vec<usize>, Vec<FunctionRef>)> {
    let is_loop = mirrored.callees.kind == CallKind::While;
    let mut is_carried = vec![false; mirrored.arg_types.len()];
    for half in &mut mirrored.halves[usize::from(is_loop)..] {
        for &slot in &mirrored.host_results {
            let result = half.require_on_host(context, half.device.returned(slot), &mirrored.node)?;
            if is_loop {
                is_carried[slot] = true;
            } else {
                half.host.add_result(result, mirrored.result_types[slot]);
            }
        }
    }
    let is_passed = |&arg: &usize| is_carried[arg] || mirrored.halves.iter().any(|half| half.reads_arg_on_host(arg));
    let passed: Vec<usize> = (0..is_carried.len()).filter(is_passed).collect();
    if let [_, body] = &mut mirrored.halves[..]
        && is_loop
    {
        body.host.add_result(body.program_key(), STRING);
        for &arg in &passed {
            let next = if is_carried[arg] { body.device.returned(arg) } else { body.device.args[arg].output(0) };
            let next = body.require_on_host(context, next, &mirrored.node)?;
            body.host.add_result(next, mirrored.arg_types[arg]);
        }
    }

    let attrs = transfers::ordinal_attrs(&context.cores, |name| Attr::Placeholder(name.clone()));
    let mut functions = Vec::new();
    for index in 0..mirrored.halves.len() {
        let name = mirrored.host_function_name(index);
        let function = mirrored.halves[index].finish_host(context, name, &passed);
        functions.push(FunctionRef { attrs: attrs.clone(), ..context.functions.add(function) });
    }
    Ok((passed, functions))
}

/// The node as it stays on the device: it runs the device halves, without what only the host has.
fn device_node(context: &mut Extraction, mirrored: Mirrored) -> Result<Node> {
    let Mirrored { mut node, callees, halves, is_arg_dropped, is_result_dropped, .. } = mirrored;
    let mut functions = Vec::new();
    for (index, (half, original)) in halves.into_iter().zip(callees.functions).enumerate() {
        let is_condition = callees.kind == CallKind::While && index == 0;
        let changed = half.finish_device(context, |slot| !is_condition && is_result_dropped[slot], &node)?;
        functions.push(changed.unwrap_or(original));
    }
    let selector = &[false][..callees.kind.first_argument()];
    node.inputs = without(node.inputs.to_vec(), &[selector, &is_arg_dropped].concat()).into();
    for per_result in ["output_shapes", "_output_shapes"] {
        if let Some(Attr::List(shapes)) = node.attrs.remove(per_result) {
            node.attrs.set(per_result, Attr::List(without(shapes, &is_result_dropped)));
        }
    }
    let (args, results) =
        (without(mirrored.arg_types, &is_arg_dropped), without(mirrored.result_types, &is_result_dropped));
    set_signature(&mut node, callees.kind, args, results, functions);
    Ok(node)
}

fn without<T>(items: Vec<T>, is_dropped: &[bool]) -> Vec<T> {
    items.into_iter().zip(is_dropped).filter(|&(_, &is_dropped)| !is_dropped).map(|(item, _)| item).collect()
}
