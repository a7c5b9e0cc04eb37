//! What the MLIR bridge sends. It goes op by op in the program's order, and spares most values that the host has.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Extraction;
use super::split::{Split, ValueSide};
use crate::Result;
use crate::graph::{CallKind, Consumers, Function, Library, Name, Node, NodeId, Output, Type, callees_first};
use crate::rewrite::canonicalize::is_first_read;
use crate::rewrite::edit::{can_cross, edge_type};
use crate::rewrite::schedule::{NextUp, schedule};
use crate::rewrite::summary::FunctionSummaries;

/// For each function of a canonical cluster: how the device uses each argument.
pub(super) struct DeviceUses(FxHashMap<Name, Vec<DeviceUse>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum DeviceUse {
    None,
    /// It is only returned, in its own place, as a loop's body does with what doesn't change.
    HandedBack,
    Read,
}

impl DeviceUses {
    pub fn new(cluster: &Name, summaries: &FunctionSummaries, library: &Library) -> DeviceUses {
        let mut uses = DeviceUses(FxHashMap::default());
        for name in callees_first(library, vec![cluster.clone()], |node| summaries.holds_region(node, library)) {
            let own = uses.within(&library[&name], summaries, library);
            uses.0.insert(name, own);
        }
        uses
    }

    fn within(&self, function: &Function, summaries: &FunctionSummaries, library: &Library) -> Vec<DeviceUse> {
        let numbers: FxHashMap<NodeId, usize> = function.args.iter().copied().zip(0..).collect();
        let mut uses = vec![DeviceUse::None; function.args.len()];
        for (id, node) in function.body.iter() {
            for (at, arg) in node.inputs.iter().enumerate().filter_map(|(at, it)| Some((at, *numbers.get(&it.node)?))) {
                if function.results.get(arg) == Some(&id) {
                    uses[arg] = uses[arg].max(DeviceUse::HandedBack);
                } else if self.reads(node, at, summaries, library) {
                    uses[arg] = DeviceUse::Read;
                }
            }
        }
        uses
    }

    /// Whether the device needs the value of a node's input.
    pub fn reads(&self, node: &Node, input: usize, summaries: &FunctionSummaries, library: &Library) -> bool {
        if node.region().is_some() {
            return false;
        }
        let kind = node.call_kind(library).filter(|_| summaries.holds_region(node, library));
        let Some(arg) = kind.and_then(|kind| input.checked_sub(kind.first_argument())) else { return true };
        let use_in = |function: &Name| self.0.get(function).and_then(|uses| uses.get(arg)).copied();
        match node.callees(library).ok().flatten().map(|callees| callees.functions).unwrap_or_default()[..] {
            [ref condition, ref body] if kind == Some(CallKind::While) => {
                use_in(&condition.name) != Some(DeviceUse::None) || use_in(&body.name) != Some(DeviceUse::HandedBack)
            }
            ref branches => branches.iter().any(|branch| use_in(&branch.name) != Some(DeviceUse::None)),
        }
    }
}

/// Neighbouring ops that share an `XlaHostCompute`. The bridge gives each op its own, so at most one of them is sent
/// values and at most one replies. Only ops that pass on values of unknown shape share their messages.
#[derive(Default)]
struct SharedTransfer {
    nodes: Vec<NodeId>,
    members: FxHashSet<NodeId>,
    received: FxHashSet<Output>,
    replies: bool,
}

impl Split {
    pub fn walk_in_program_order(&mut self, context: &mut Extraction, consumers: &Consumers) -> Result<()> {
        let mut run = SharedTransfer::default();
        for step in schedule(&self.device.body, consumers, |_| None::<()>)? {
            let NextUp::Single(id) = step else { unreachable!("nothing is grouped") };
            let node = &self.device.body[id];
            if node.region().is_some() {
                if !self.can_join(context, consumers, id, &run) {
                    self.extract_run(context, consumers, &mut run)?;
                }
                run.received.extend(Vec::from_iter(self.to_receive(context, id, &run.members)));
                run.replies |= self.replies(context, consumers, id);
                run.members.insert(id);
                run.nodes.push(id);
                continue;
            }
            if context.summaries.holds_region(node, context.functions)
                || node.sources().any(|it| run.members.contains(&it))
            {
                self.extract_run(context, consumers, &mut run)?;
            }
            self.place_on_device(context, id)?;
        }
        self.extract_run(context, consumers, &mut run)
    }

    fn extract_run(&mut self, context: &mut Extraction, consumers: &Consumers, run: &mut SharedTransfer) -> Result<()> {
        let nodes = std::mem::take(run).nodes;
        if nodes.is_empty() { Ok(()) } else { self.extract_region(context, consumers, &nodes) }
    }

    fn can_join(&self, context: &Extraction, consumers: &Consumers, id: NodeId, run: &SharedTransfer) -> bool {
        let (graph, Some(&first)) = (&self.device.body, run.nodes.first()) else { return true };
        let core_of = |id: NodeId| graph[id].region().and_then(|label| context.cluster.host_cores.get(label));
        let from_run = || graph[id].inputs.iter().copied().filter(|input| run.members.contains(&input.node));
        let is_related = graph[id].region() == graph[first].region() || from_run().next().is_some();
        if !is_related || core_of(id) != core_of(first) {
            return false;
        }
        let mut numbers = from_run().filter(|&input| self.is_number(context, input)).peekable();
        if numbers.peek().is_some() && self.has_unsized_output(context, id) || from_run().any(|it| self.is_unsized(it))
        {
            return from_run().any(|input| self.is_unsized(input));
        }
        let is_sent_again =
            |input: &Output| self.has_unsized_output(context, id) || self.is_captured(context, id, *input);
        let sends =
            self.to_receive(context, id, &run.members).any(|it| !run.received.contains(&it) || is_sent_again(&it));
        let is_after_message = !run.received.is_empty() || run.replies;
        !(sends && is_after_message || run.replies && self.replies(context, consumers, id))
    }

    fn replies(&self, context: &Extraction, consumers: &Consumers, id: NodeId) -> bool {
        let mut reads = consumers.reads(&self.device.body, id);
        reads.any(|(reader, input, output)| {
            self.is_number(context, output) && self.goes_to_device(context, reader, input)
        })
    }

    /// Whether a number that a region makes is sent to the device for this reader, which is of another run.
    pub fn goes_to_device(&self, context: &Extraction, reader: NodeId, input: usize) -> bool {
        let (node, Some(uses)) = (&self.device.body[reader], &context.device_uses) else {
            return self.device.body[reader].region().is_none();
        };
        let is_sized = !self.is_unsized(node.inputs[input]);
        match node.region() {
            // The bridge takes the operands of such an op from the device, wherever they come from.
            Some(_) => is_sized && self.has_unsized_output(context, reader),
            None if node.op == "_Retval" => context.is_nested(),
            None => !is_sized || uses.reads(node, input, context.summaries, context.functions),
        }
    }

    /// The numbers that the device must send for a node of a region. `members` share its transfers.
    pub fn to_receive(
        &self,
        context: &Extraction,
        id: NodeId,
        members: &FxHashSet<NodeId>,
    ) -> impl Iterator<Item = Output> {
        let (graph, is_thrifty) = (&self.device.body, context.device_uses.is_some());
        let is_unsized = is_thrifty && self.has_unsized_output(context, id);
        let inputs = graph[id].inputs.iter().copied().filter(|input| !members.contains(&input.node));
        inputs.filter(|&input| self.is_number(context, input)).filter(move |&input| match self.side(input) {
            _ if graph[input.node].region().is_some() => is_unsized && !self.is_unsized(input),
            ValueSide::Device => {
                is_unsized || !self.received.contains_key(&input) || self.is_captured(context, id, input)
            }
            ValueSide::Both | ValueSide::Host => false,
        })
    }

    /// The bridge sends such a value for each branch or loop of a region that uses it, even if the host has had it.
    fn is_captured(&self, context: &Extraction, id: NodeId, input: Output) -> bool {
        let node = &self.device.body[id];
        let Ok(Some(callees)) = node.callees(context.functions) else { return false };
        let slots = node.inputs.iter().enumerate().skip(callees.kind.first_argument());
        let mut slots = slots.filter(|&(_, &own)| own == input).map(|(slot, _)| slot);
        slots.any(|slot| {
            callees.kind != CallKind::While || is_invariant(&callees.functions[1].name, slot, context.functions)
        })
    }

    /// Whether the value is part of the state of the loop that this function belongs to. The bridge sends that ahead of
    /// an inner branch or loop, and other values from within.
    pub fn is_loop_state(&self, context: &Extraction, value: Output) -> bool {
        let graph = &self.device.body;
        context.device_uses.is_some()
            && context.is_nested()
            && (self.operand_of(value).is_some_and(|operand| operand.is_carried)
                || is_first_read(graph, &graph[value.node]))
    }

    pub fn is_number(&self, context: &Extraction, output: Output) -> bool {
        edge_type(&self.device.body, output, context.functions).is_ok_and(can_cross)
    }

    pub fn is_unsized(&self, output: Output) -> bool {
        self.shapes.dims(output).is_none()
    }

    fn has_unsized_output(&self, context: &Extraction, id: NodeId) -> bool {
        let types = self.device.body[id].output_types(context.functions).unwrap_or_default();
        (0..types.len()).any(|slot| matches!(types[slot], Type::Tensor(_)) && self.is_unsized(id.output(slot)))
    }
}

/// Of the body of a canonical loop.
pub(super) fn is_invariant(body: &Name, slot: usize, library: &Library) -> bool {
    library.get(body).is_some_and(|body| {
        slot < body.results.len() && body.args.get(slot).is_some_and(|arg| body.returned(slot) == arg.output(0))
    })
}
