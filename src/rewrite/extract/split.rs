//! Splits one call of a function into a device half and a host half.
//!
//! The device half is the function itself, edited. Edits that would hide an edge's type wait until the end.
//! Numbers cross through channels. Strings, handles and variants can't, so each stays on the side that made it, and
//! the host half of control flow takes and returns those of the host.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::format_smolstr;
use tpusim_tensor::{DType, Setting, Tensor, setting};

use super::order::{Predecessors, TransferOrder};
use super::{Extraction, reclaim, relay, shapes, transfers};
use crate::error::bail;
use crate::graph::{Consumers, DeclaredAttr, Function, FunctionRef, Name, Node, NodeId, NodeSet, Output, Type, marks};
use crate::lower::{Argument, Shapes, infer_shapes};
use crate::rewrite::canonicalize::is_first_read;
use crate::rewrite::edit::{Rewiring, STRING, constant, drop_stale_colocation, edge_type};
use crate::rewrite::schedule::{NextUp, schedule};
use crate::rewrite::summary::Roots;
use crate::{Error, Result};

/// Who has a value without a transfer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ValueSide {
    Device,
    Both,
    Host,
}

/// What a function is told of an argument.
#[derive(Clone)]
pub(super) struct SplitArgument {
    pub side: ValueSide,
    pub known: Option<Argument>,
    /// The argument of the cluster's function that it is.
    pub cluster_arg: Option<usize>,
    /// A loop gives it a new value on each trip.
    pub is_carried: bool,
}

pub(super) struct Split {
    pub device: Function,
    /// Its first argument is the program key.
    pub host: Function,
    pub shapes: Shapes,
    pub order: TransferOrder,
    pub rewiring: Rewiring,
    /// Device nodes to swap for others at the end.
    pub replacements: Vec<(NodeId, Node)>,
    /// The host's copy of each region node that has been met.
    pub copies: SecondaryMap<NodeId, Option<NodeId>>,
    /// The host's own version of arguments, string constants and results of mirrored nodes.
    pub twins: FxHashMap<Output, Output>,
    /// Under the MLIR bridge: the host's version of each number that it has been sent.
    pub received: FxHashMap<Output, Output>,
    /// Values of the host that device nodes mention but can't have.
    pub host_only: FxHashSet<Output>,
    /// What stands for a host value in a shape inference graph, in place of its node.
    pub stand_ins: FxHashMap<Output, Node>,
    /// What the host half's sequencer waits for.
    pub sequenced: Vec<NodeId>,
    /// The nodes that the function must finish before it returns.
    pub awaited: FxHashSet<NodeId>,
    pub is_changed: bool,
    operands: Vec<SplitArgument>,
    arg_numbers: FxHashMap<NodeId, usize>,
    roots: Roots,
    /// It follows the MLIR bridge, so the host has its own constants, and the transfers take turns.
    is_thrifty: bool,
    is_outermost: bool,
    last_transfer: Option<NodeId>,
}

impl Split {
    /// Boxed, since nested control flow keeps several on the stack at each level.
    pub fn run(context: &mut Extraction, device: Function, operands: Vec<SplitArgument>) -> Result<Box<Split>> {
        let mut split = Split::new(context, device, operands)?;
        split.walk(context)?;
        Ok(split)
    }

    fn new(context: &Extraction, mut device: Function, operands: Vec<SplitArgument>) -> Result<Box<Split>> {
        if device.args.len() != operands.len() {
            bail!("function `{}` takes {} arguments, and gets {}", device.name, device.args.len(), operands.len());
        }
        let args = || device.args.iter().map(|id| id.output(0)).zip(&operands);
        let with_side = |side| args().filter(move |(_, operand)| operand.side == side).map(|(arg, _)| arg);
        let is_handle = |arg: &Output| device.body[arg.node].attrs.get("T") == Ok(Type::Resource);
        let (variables, host_only) =
            (with_side(ValueSide::Device).filter(is_handle).collect(), with_side(ValueSide::Host).collect());
        reclaim::reclaim_constants(&mut device.body);
        let roots = Roots::new(&device, context.summaries, context.functions);
        reclaim::reclaim_variable_ops(&mut device.body, &roots, &variables);

        let arg_numbers: FxHashMap<_, _> = device.args.iter().copied().zip(0..).collect();
        let known = |id| operands[*arg_numbers.get(&id)?].known.clone();
        let mut shapes = infer_shapes(&device.body, context.functions, &context.limits, known);
        if context.device_uses.is_none() && relay::add_relays(&mut device.body, &shapes, context.functions)? {
            shapes = infer_shapes(&device.body, context.functions, &context.limits, known);
        }
        let mut host = Function::default();
        let key = host.add_arg("program_key", STRING);
        Ok(Box::new(Split {
            awaited: device.control_results.iter().copied().collect(),
            stand_ins: FxHashMap::from_iter([(key, transfers::key_placeholder(&context.cluster.name))]),
            order: TransferOrder::default(),
            rewiring: Rewiring::default(),
            replacements: Vec::new(),
            copies: SecondaryMap::new(),
            twins: FxHashMap::default(),
            sequenced: Vec::new(),
            is_changed: false,
            device,
            host,
            shapes,
            host_only,
            operands,
            arg_numbers,
            roots,
            received: FxHashMap::default(),
            is_thrifty: context.device_uses.is_some(),
            is_outermost: !context.is_nested(),
            last_transfer: None,
        }))
    }

    fn walk(&mut self, context: &mut Extraction) -> Result<()> {
        let consumers = Consumers::new(&self.device.body);
        if self.is_thrifty {
            return self.walk_in_program_order(context, &consumers);
        }
        for step in schedule(&self.device.body, &consumers, |id| self.device.body[id].region())? {
            match step {
                NextUp::Group(nodes) => self.extract_region(context, &consumers, &nodes)?,
                NextUp::Single(id) => self.place_on_device(context, id)?,
            }
        }
        Ok(())
    }

    pub fn place_on_device(&mut self, context: &mut Extraction, id: NodeId) -> Result<()> {
        if self.needs_mirror(context, id) { self.mirror(context, id) } else { self.keep_on_device(context, id) }
    }

    fn keep_on_device(&mut self, context: &Extraction, id: NodeId) -> Result<()> {
        let predecessors = self.predecessors(id);
        self.order.set(id, predecessors);
        let node = &self.device.body[id];
        let Some(&missing) = node.inputs.iter().find(|input| self.host_only.contains(input)) else { return Ok(()) };
        let mut replacement = node.clone();
        match &*node.op {
            // The function's caller decides which half returns it.
            "_Retval" => return Ok(()),
            "Identity" => {
                self.host_only.insert(id.output(0));
                replacement.become_op("NoOp", []);
            }
            // A TPU ignores assertions, so any text will do.
            "Assert" => {
                let text = constant(format_smolstr!("{}/text", node.name()), Tensor::zeros(DType::String, &[]));
                let text = self.device.body.add(text).output(0);
                let missing = replacement.inputs.iter_mut().filter(|input| self.host_only.contains(*input));
                missing.for_each(|input| *input = text);
            }
            _ => return Err(self.cannot_reach_device(context, missing, node)),
        }
        self.replacements.push((id, replacement));
        Ok(())
    }

    /// The transfers that a device node follows.
    pub fn predecessors(&mut self, id: NodeId) -> Predecessors {
        let node = &self.device.body[id];
        let read_on_host = node.inputs.iter().filter(|input| self.host_only.contains(input)).map(|input| input.node);
        self.order.after(node.inputs.iter().map(|input| input.node), read_on_host.chain(node.controls.iter().copied()))
    }

    /// The tokens of a transfer, or of control flow that holds one.
    pub fn tokens(&self, predecessors: Predecessors) -> Vec<NodeId> {
        match self.last_transfer {
            Some(last) if self.is_thrifty => vec![last],
            _ => self.order.tokens(predecessors),
        }
    }

    /// Notes a transfer, or control flow that holds one, which the device half may not finish without.
    pub fn note_transfer(&mut self, id: NodeId) {
        self.device.control_results.push(id);
        self.last_transfer = Some(id);
        self.is_changed = true;
    }

    pub fn operand_of(&self, arg: Output) -> Option<&SplitArgument> {
        self.arg_numbers.get(&arg.node).map(|&number| &self.operands[number])
    }

    pub fn program_key(&self) -> Output {
        self.host.args[0].output(0)
    }

    /// The tensor that the host has in place of this one, if it has one without a transfer.
    fn host_origin(&self, output: Output) -> Option<Output> {
        let root = if self.copies[output.node].is_some() { output } else { self.roots.of(output) };
        let source = &self.device.body[root.node];
        let is_there = match self.arg_numbers.get(&root.node) {
            Some(&number) => self.operands[number].side != ValueSide::Device,
            None if source.op == "Const" && (self.is_thrifty || source.attrs.get("dtype") == Ok(STRING)) => true,
            None if self.is_read_before_launch(root) => true,
            None => self.copies[root.node].is_some() || self.twins.contains_key(&root),
        };
        is_there.then_some(root)
    }

    /// The MLIR bridge reads a cluster's variables on the host, and passes their values to the launch.
    fn is_read_before_launch(&self, output: Output) -> bool {
        let (graph, read) = (&self.device.body, &self.device.body[output.node]);
        let is_first = self.is_thrifty && self.is_outermost && is_first_read(graph, read);
        is_first && self.side(read.inputs[0]) == ValueSide::Both && !self.is_unsized(output)
    }

    pub fn side(&self, output: Output) -> ValueSide {
        match self.host_origin(output) {
            None => ValueSide::Device,
            Some(_) if self.host_only.contains(&output) => ValueSide::Host,
            Some(_) => ValueSide::Both,
        }
    }

    pub fn cluster_arg(&self, output: Output) -> Option<usize> {
        self.operands[*self.arg_numbers.get(&self.roots.of(output).node)?].cluster_arg
    }

    /// The host half's version of a tensor, if it has one without a transfer.
    pub fn on_host(&mut self, context: &Extraction, output: Output) -> Option<Output> {
        let origin = self.host_origin(output)?;
        if let Some(node) = self.copies[origin.node] {
            return Some(Output { node, ..origin });
        }
        if let Some(&twin) = self.twins.get(&origin) {
            return Some(twin);
        }
        let mut node = self.device.body[origin.node].clone();
        node.controls.clear();
        let twin = match self.arg_numbers.get(&origin.node) {
            Some(&number) => {
                let stand_in = shapes::stand_in(&node, node.attrs.get("T").ok()?, &self.operands[number]);
                let twin = self.host.body.add(node).output(0);
                self.stand_ins.insert(twin, stand_in);
                twin
            }
            None => {
                let (label, mut stand_in) = (node.name().clone(), None);
                if self.is_read_before_launch(origin) {
                    let (value, dims) = (node.attrs.get("dtype").ok()?, self.shapes.dims(origin));
                    stand_in = Some(shapes::placeholder(&node, value, dims.as_deref()));
                    node.inputs[0] = self.on_host(context, node.inputs[0])?;
                    node.attrs.set(marks::HEAD, true);
                }
                let twin = self.host.body.add(transfers::on_host(node, &context.cluster.name, &label)).output(0);
                self.stand_ins.extend(stand_in.map(|stand_in| (twin, stand_in)));
                twin
            }
        };
        self.twins.insert(origin, twin);
        Some(twin)
    }

    /// The host half's version of a tensor, if it needs no further transfer.
    pub fn held_by_host(&mut self, context: &Extraction, output: Output) -> Option<Output> {
        self.on_host(context, output).or_else(|| self.received.get(&output).copied())
    }

    /// The same, for a value that `consumer` needs there and that can't cross.
    pub fn require_on_host(&mut self, context: &Extraction, output: Output, consumer: &Node) -> Result<Output> {
        self.held_by_host(context, output).ok_or_else(|| self.cannot_reach_host(context, output, consumer))
    }

    /// Whether the host half reads the function's argument number `index`.
    pub fn reads_arg_on_host(&self, index: usize) -> bool {
        self.twins.contains_key(&self.device.args[index].output(0))
    }

    pub fn cannot_reach_device(&self, context: &Extraction, value: Output, consumer: &Node) -> Error {
        let (what, source) = self.describe(context, value);
        let soft = Setting::SoftPlacement.at(setting::Value::On);
        let other_cure = if context.is_soft { String::new() } else { format!(", or use {soft}") };
        Error::invalid(format!(
            "{consumer} runs on the TPU and reads a {what} that {source} gives on the host, but only numbers can \
             cross. Put it in the region too{other_cure}"
        ))
    }

    pub fn cannot_reach_host(&self, context: &Extraction, value: Output, consumer: &Node) -> Error {
        let (what, source) = self.describe(context, value);
        Error::invalid(format!(
            "{consumer} needs on the host a {what} that {source} gives on the TPU, but only numbers can cross. \
             Keep all uses of that {what} on one side, and pass the numbers that it holds"
        ))
    }

    fn describe(&self, context: &Extraction, value: Output) -> (Type, String) {
        let what = edge_type(&self.device.body, value, context.functions).unwrap_or(Type::Variant);
        let source = &self.device.body[self.roots.of(value).node];
        match &*source.op {
            "_Arg" => (what, format!("argument `{}` of function `{}`", source.name(), self.device.name)),
            _ => (what, source.to_string()),
        }
    }

    pub fn add_device_transfer(&mut self, node: Node, predecessors: Predecessors) -> NodeId {
        let node = transfers::with_tokens(node, &self.device.body, &self.tokens(predecessors));
        let id = self.device.body.add(node);
        transfers::record_name(&mut self.device.body[id]);
        self.note_transfer(id);
        id
    }

    pub fn add_host_transfer(&mut self, node: Node) -> NodeId {
        let id = self.host.body.add(node);
        self.sequenced.push(id);
        id
    }

    /// The host half, which takes the program key and then these arguments of the function.
    pub fn finish_host(&mut self, context: &Extraction, name: Name, args: &[usize]) -> Function {
        for &index in args {
            let arg = self.on_host(context, self.device.args[index].output(0)).expect("the host has what it is passed");
            self.host.args.push(arg.node);
        }
        let mut host = Function { name, ..std::mem::take(&mut self.host) };
        if !self.sequenced.is_empty() {
            let cluster = &context.cluster.name;
            let sequencer = Node::new(format_smolstr!("{cluster}_sequencer"), "NoOp");
            host.body
                .add(sequencer.with_attr(marks::SEQUENCER, cluster.clone()).with_controls(self.sequenced.drain(..)));
        }
        let effects = host.body.iter().filter(|(_, node)| node.is_stateful() && node.region().is_some());
        host.control_results = effects.map(|(id, _)| id).collect();
        let ordinal = |&core| DeclaredAttr { name: transfers::ordinal_attr(core), kind: "int".into(), default: None };
        host.declared_attrs = context.cores.iter().map(ordinal).collect();
        drop_stale_colocation(&mut host.body);
        host
    }

    /// Adds the device half to the library, without the arguments that only the host has and the results that it
    /// returns. Nothing if the function needs no change.
    pub fn finish_device(
        mut self,
        context: &mut Extraction,
        is_result_on_host: impl Fn(usize) -> bool,
        caller: &Node,
    ) -> Result<Option<FunctionRef>> {
        let mut dropped = NodeSet::new();
        for (index, &result) in self.device.results.iter().enumerate() {
            let returned = self.device.returned(index);
            if is_result_on_host(index) {
                dropped.insert(result);
            } else if self.host_only.contains(&returned) {
                let root = self.roots.of(returned);
                if self.side(root) == ValueSide::Host || !self.arg_numbers.contains_key(&root.node) {
                    return Err(self.cannot_reach_device(context, returned, caller));
                }
                self.device.body[result].inputs[0] = root;
            }
        }
        let args = self.device.args.iter().zip(&self.operands);
        dropped.extend(args.filter(|(_, operand)| operand.side == ValueSide::Host).map(|(&arg, _)| arg));
        if !self.is_changed && dropped.is_empty() && self.replacements.is_empty() {
            return Ok(None);
        }

        let mut device = self.device;
        for (id, replacement) in self.replacements {
            device.body[id] = replacement;
        }
        for id in dropped.keys().filter(|&id| dropped.contains(id)) {
            self.rewiring.wait_instead(id, device.body.remove(id).controls);
        }
        for (id, _) in self.copies.iter().filter(|(_, copy)| copy.is_some()) {
            device.body.remove(id);
        }
        device.args.retain(|&id| !dropped.contains(id));
        device.results.retain(|&id| !dropped.contains(id));
        self.rewiring.apply(&mut device, context.functions)?;
        drop_stale_colocation(&mut device.body);
        device.name = format_smolstr!("{}_oc", device.name);
        device.declared_attrs.clear();
        device.attrs.remove("_input_shapes");
        Ok(Some(context.functions.add(device)))
    }
}
