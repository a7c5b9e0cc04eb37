//! The walk over a graph that builds each node from its definition, with calls inlined.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tpusim_tensor::{DType, Setting, setting};

use super::Argument;
use super::body::{Bodies, check_nesting};
use super::faults::Faults;
use super::repairs::{self, FirstShapes, MadeUp};
use super::shardings::Placements;
use super::tokens::{Token, Tokens};
use super::transfers::{self, Channels};
use crate::error::bail;
use crate::graph::{CallKind, Callees, FunctionRef, Graph, Library, Name, Node, NodeId, Output, signature};
use crate::ops::{self, Builder, Context, FaultId, Item, Kernel, Mode, OpDef, Trace, Value};
use crate::{Error, Limits, Result};

pub(super) struct Tracer<'a> {
    pub builder: &'a Builder,
    pub library: &'a Library,
    pub limits: &'a Limits,
    pub bodies: Bodies<'a>,
    pub trace: Trace,
    pub faults: Faults,
    pub tokens: Tokens,
    /// Only a program that is being lowered has them.
    pub channels: Option<Channels<'a>>,
    /// The cell of each node that draws random numbers.
    pub streams: FxHashMap<Name, Item>,
    /// Only a program that is to be divided among cores has them.
    pub placements: Option<Placements>,
    /// Only the worlds of shape inference have these.
    pub made_up: MadeUp,
    pub seen: FirstShapes,
    /// The functions that are being walked, outermost first.
    open: Vec<Name>,
    built: usize,
}

/// What a node gave.
#[derive(Clone, Default)]
struct Built {
    outputs: SmallVec<[Item; 1]>,
    /// Stands for any output that is missing.
    fault: Option<FaultId>,
    token: Token,
}

/// The outputs of all nodes of a graph.
pub(super) struct Walked(SecondaryMap<NodeId, Built>);

impl Walked {
    #[inline]
    pub fn item(&self, output: Output) -> Item {
        let built = &self.0[output.node];
        built
            .outputs
            .get(output.slot as usize)
            .cloned()
            .unwrap_or_else(|| built.fault.map_or(Item::Absent, Item::Fault))
    }
}

/// Says what an argument, a placeholder or a receive gives.
pub(super) type Supplier<'s> = dyn Fn(&Tracer, NodeId, &Node) -> Option<Vec<Item>> + 's;

impl<'a> Tracer<'a> {
    pub fn new(builder: &'a Builder, library: &'a Library, trace: Trace, limits: &'a Limits) -> Tracer<'a> {
        Tracer {
            builder,
            library,
            limits,
            bodies: Bodies::new(library, limits.nesting),
            trace,
            faults: Faults::default(),
            tokens: Tokens::default(),
            channels: None,
            streams: FxHashMap::default(),
            placements: None,
            made_up: MadeUp::default(),
            seen: FirstShapes::default(),
            open: Vec::new(),
            built: 0,
        }
    }

    /// Whether instructions are wanted, and not only shapes.
    pub fn is_lowering(&self) -> bool {
        self.builder.mode() == Mode::Lower
    }

    pub fn argument(&self, argument: &Argument) -> Item {
        match argument {
            Argument::Tensor(shape) => self.admitted(self.builder.unknown(shape.dtype, &shape.dims).into()),
            Argument::Constant(tensor) => self.admitted(self.builder.constant(tensor.clone()).into()),
            Argument::Variable(shape) => match self.argument(&Argument::Tensor(shape.clone())) {
                Item::Absent => Item::Absent,
                value => Item::Cell(self.trace.add_cell(value)),
            },
            Argument::Absent => Item::Absent,
        }
    }

    /// Builds a function's body in place. Gives its results, and a token that follows all its transfers.
    pub fn call(&mut self, callee: &FunctionRef, args: &[Item], token: Token) -> Result<(Vec<Item>, Token)> {
        check_nesting(&self.open, &callee.name, self.limits.nesting)?;
        let body = self.bodies.get(callee)?;
        let function = &body.function;
        if args.len() != function.args.len() {
            bail!(
                "the function `{}` takes {} arguments, but is given {}",
                callee.name,
                function.args.len(),
                args.len()
            );
        }
        self.built += body.order.len();
        // Inlining can double the nodes with each level of calls.
        let (nodes, limit) = (self.built.max(body.size), self.limits.copies);
        if limit.is_passed_by(nodes) {
            bail!(
                past = limit,
                "inlining the calls of `{}` would make at least {nodes} nodes, over {limit}",
                callee.name
            );
        }
        self.open.push(callee.name.clone());
        let argument = |_: &Tracer, id, _: &Node| Some(vec![args[*body.arg_index.get(&id)?].clone()]);
        let (walked, token) = self.walk(&function.body, &body.order, token, &argument);
        self.open.pop();
        self.insist_on(&function.body, &function.control_results, &walked);
        let result = |index| body.result_source(index).map_or(Item::Absent, |source| self.read(walked.item(source)));
        Ok(((0..function.results.len()).map(result).collect(), token))
    }

    pub fn walk(&mut self, graph: &Graph, order: &[NodeId], start: Token, source: &Supplier) -> (Walked, Token) {
        let (mut walked, mut end) = (Walked(graph.table()), start);
        for &id in order {
            let node = &graph[id];
            self.insist_on(graph, &node.controls, &walked);
            let mut token =
                node.sources().fold(None, |all, from| self.tokens.join(self.builder, all, walked.0[from].token));
            let inputs: SmallVec<[Item; 4]> = node.inputs.iter().map(|&input| walked.item(input)).collect();
            let outputs = match source(self, id, node) {
                Some(outputs) => Ok(outputs),
                None => {
                    let mut after = token.or(start);
                    let outputs = self.placed(node, |tracer| tracer.node(node, &inputs, &mut after));
                    if after != token.or(start) {
                        (token, end) = (after, self.tokens.join(self.builder, end, after));
                    }
                    outputs
                }
            };
            walked.0[id] = match outputs {
                Ok(outputs) => Built { outputs: outputs.into(), fault: None, token },
                Err(fault) => Built { outputs: self.settle(node, &inputs, fault).into(), fault: Some(fault), token },
            };
        }
        (walked, end)
    }

    /// An op with state that the device lacks cannot be left out if something waits for it, even if nothing reads it.
    fn insist_on(&mut self, graph: &Graph, awaited: &[NodeId], walked: &Walked) {
        let is_lacking = |id: &&NodeId| graph[**id].is_stateful() && !ops::support(&graph[**id].op).device;
        let failed = awaited.iter().filter(|&&id| walked.0[id].fault.is_some()).filter(is_lacking);
        self.faults.fatal.extend(failed.filter_map(|&id| walked.0[id].fault));
    }

    fn node(&mut self, node: &Node, inputs: &[Item], token: &mut Token) -> Result<Vec<Item>, FaultId> {
        self.builder.set_origin(node.user_name());
        let (built, is_effect) = match (node.callees(self.library), ops::find(&node.op)) {
            (Err(error), _) => return Err(self.fatal(error, inputs)),
            (Ok(Some(callees)), _) => (self.structure(node, &callees, inputs, token), node.is_stateful()),
            _ if self.is_lowering() && transfers::is_transfer(node) => (self.transfer(node, inputs, token), true),
            (_, Some(op)) if op.support.device || !self.is_lowering() => {
                (self.op_or_repaired(op, node, inputs), op.is_update())
            }
            (_, Some(op)) => {
                return self.fold(op, node, inputs).ok_or_else(|| self.refuse(node, host_only(node), inputs));
            }
            _ if node.op == "_Retval" => return Ok(Vec::new()),
            (_, None) => return Err(self.refuse(node, ops::unsupported(node), inputs)),
        };
        self.builder.take_status().and(built).map_err(|error| {
            let fault = self.faults.blame(|| error.within(node), &self.with_contents(inputs));
            self.faults.fatal.extend(is_effect.then_some(fault));
            // A write to a TensorArray or a stack may be what failed, and its readers need not read its output.
            if let Some(&Item::Cell(cell)) = inputs.first()
                && matches!(self.trace.cell(cell), Item::Group(..))
            {
                self.trace.set_cell(cell, Item::Fault(fault));
            }
            fault
        })
    }

    fn structure(&mut self, node: &Node, callees: &Callees, inputs: &[Item], token: &mut Token) -> Result<Vec<Item>> {
        let inputs: Vec<Item> = inputs.iter().map(|input| self.read(input.clone())).collect();
        let (outputs, after) = match (callees.kind, &callees.functions[..]) {
            (CallKind::Call, [callee]) if node.op == "TPUPartitionedCall" => {
                self.call(callee, &inputs[..inputs.len().saturating_sub(1)], *token)?
            }
            (CallKind::Call, [callee]) => self.call(callee, &inputs, *token)?,
            (CallKind::While, [condition, body]) => self.while_loop(node, condition, body, &inputs, *token)?,
            _ => self.branches(node, callees, &inputs, *token)?,
        };
        *token = after;
        Ok(outputs)
    }

    fn op_or_repaired(&mut self, op: &OpDef, node: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
        if self.trace.world.is_none() || !self.trace.has_guessed.get() {
            return self.op(op, node, inputs);
        }
        let (builder, place) = (self.builder, (self.open.last().cloned().unwrap_or_default(), node.name().clone()));
        self.seen.entry(place.clone()).or_insert_with(|| repairs::shapes_of(builder, inputs));
        self.op(op, node, inputs).or_else(|error| {
            let alternatives = self.made_up.alternatives(builder, &place, inputs);
            alternatives.iter().find_map(|inputs| self.op(op, node, inputs).ok()).ok_or(error)
        })
    }

    fn op(&mut self, op: &OpDef, node: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
        if let Some(folded) = (!op.support.device).then(|| self.fold(op, node, inputs)).flatten() {
            return Ok(folded);
        }
        if op.is_structural() && signature::find(op.name).is_some_and(|signature| !signature.outputs.is_empty()) {
            bail!("its shape is not stated in full");
        }
        // TensorFlow folds what is constant on the host, whatever its type.
        if self.is_lowering()
            && let Err(error) = ops::check_types(node)
            && !inputs.iter().all(|input| input.tensor(self.builder).is_ok_and(|it| matches!(it.known(), Ok(Some(_)))))
        {
            return Err(error);
        }
        let computations = &self.applied_functions(op, node)?;
        let read = |(input, item): (usize, &Item)| match item {
            Item::Ref(_) if !op.takes_reference(node, input) => self.read(item.clone()),
            _ => item.clone(),
        };
        let items: SmallVec<[Item; 4]> = inputs.iter().enumerate().map(read).collect();
        let stream = op.is_random.then(|| self.streams.get(node.user_name())).flatten();
        let compiler = Some(super::function_compiler(self.library, self.limits));
        let cx = Context {
            stream,
            trace: Some(&self.trace),
            computations,
            compiler,
            ..Context::new(self.builder, node, &items)
        };
        let mut outputs = op.build(cx)?;
        outputs.extend(items.first().filter(|first| op.is_update() && matches!(first, Item::Ref(_))).cloned());
        Ok(outputs.into_iter().map(|output| self.admitted(output)).collect())
    }

    /// Runs a pure host-only op now, if its inputs are all constant.
    fn fold(&self, op: &OpDef, node: &Node, inputs: &[Item]) -> Option<Vec<Item>> {
        if op.is_stateful || op.is_structural() {
            return None;
        }
        let known = |input: &Item| {
            let val = input.tensor(self.builder).ok()?;
            if self.is_lowering() { val.known().ok()? } else { val.known_if_small() }.map(Value::Tensor)
        };
        let mut values: Vec<Value> = inputs.iter().map(known).collect::<Option<_>>()?;
        let outputs = Kernel::prepare(node).ok()?.run(node, &mut values, None).ok()?;
        let constant = |output: &Value| Some(self.builder.constant(output.tensor().ok()?.clone()));
        let is_admitted = |item: &Item| !matches!(item, Item::Absent);
        outputs.iter().map(|output| Some(self.admitted(constant(output)?.into())).filter(is_admitted)).collect()
    }

    /// The fault of an op that cannot be built whatever its inputs. If it has an effect, it cannot be left out either.
    fn refuse(&mut self, node: &Node, error: Error, inputs: &[Item]) -> FaultId {
        let has_effect = ops::find(&node.op).is_some_and(OpDef::is_update)
            || signature::find(&node.op).is_some_and(|signature| signature.outputs.is_empty());
        if has_effect { self.fatal(error, inputs) } else { self.faults.add(error, inputs) }
    }

    fn fatal(&mut self, error: Error, inputs: &[Item]) -> FaultId {
        let fault = self.faults.add(error, inputs);
        self.faults.fatal.push(fault);
        fault
    }

    /// The inputs, with the contents of each resource in its place.
    fn with_contents(&self, inputs: &[Item]) -> Vec<Item> {
        let contents = |input: &Item| match input {
            Item::Cell(cell) | Item::Ref(cell) => self.trace.cell(*cell),
            other => other.clone(),
        };
        inputs.iter().map(contents).collect()
    }

    /// The present value of a reference; any other item as it is.
    fn read(&self, item: Item) -> Item {
        if let Item::Ref(cell) = item { self.trace.cell(cell) } else { item }
    }

    /// No string reaches the device.
    fn admitted(&self, item: Item) -> Item {
        match item {
            Item::Tensor(id) if self.is_lowering() && self.builder.val(id).dtype() == DType::String => Item::Absent,
            other => other,
        }
    }
}

fn host_only(node: &Node) -> Error {
    let cure = match &*node.op {
        "Switch" | "Merge" | "Enter" | "Exit" | "NextIteration" => {
            "add the pass `functionalize`, which makes it If or While"
        }
        "Placeholder" | "VarHandleOp" | "VariableV2" => "create it outside the cluster, and pass it in",
        _ => &format!(
            "wrap it in tf.compat.v1.tpu.outside_compilation, or let {} move it to the host",
            Setting::SoftPlacement.at(setting::Value::On)
        ),
    };
    Error::invalid(format!("{node} cannot run on a TPU; {cure}"))
}
