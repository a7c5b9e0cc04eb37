//! The shapes of a region's replies, which are inferred when its cluster is compiled.
//!
//! A region may have shapes within it that depend on data, and still reply with static ones. That needs no second set
//! of rules: the ordinary ones run in a few [`World`]s, which differ in every such size, and what all agree on is static.

use std::cell::{Cell, RefCell};

use tpusim_hlo::ArrayShape;
use tpusim_tensor::{DType, Dims};

use super::Argument;
use super::body::execution_order;
use super::repairs::{FirstShapes, MadeUp};
use super::shapes::{declared, describe, noted_dims};
use super::tracer::Tracer;
use super::transfers::Channels;
use crate::error::bail;
use crate::graph::{FunctionRef, Graph, Library, Node, NodeId, Output, PartialShape, Type, marks};
use crate::ops::{Builder, Extent, Item, Mode, Trace, Val, World};
use crate::{Error, Limits, Result};

/// The shapes of what the host sends back to an `XlaHostCompute`.
pub(super) fn reply_shapes(
    node: &Node,
    library: &Library,
    limits: &Limits,
    channels: &Channels,
) -> Result<Vec<ArrayShape>> {
    let mut dtypes = Vec::new();
    for (index, reply) in node.attrs.get::<Vec<Type>>("Toutputs")?.into_iter().enumerate() {
        match reply {
            Type::Tensor(dtype) | Type::Quantized(dtype) if dtype != DType::String => dtypes.push(dtype),
            other => bail!("reply {index} is a {other}, which cannot cross to the TPU; keep its readers on the host"),
        }
    }
    let listed: Vec<&PartialShape> = node.attrs.optional("shapes")?.unwrap_or_default();
    let stated = |slot: usize| listed.get(slot).and_then(|shape| shape.dims());
    let graph = node.attrs.optional::<&FunctionRef>("shape_inference_graph")?.filter(|graph| !graph.name.is_empty());
    let dims = match ((0..dtypes.len()).map(stated).collect::<Option<Vec<Dims>>>(), graph) {
        (Some(dims), _) => Some(dims),
        (None, Some(graph)) => return InferenceGraph::new(library, limits, graph, channels)?.replies(&dtypes),
        (None, None) => {
            (0..dtypes.len()).map(|slot| noted_dims(node, slot).or_else(|| mlir_result(node, slot))).collect()
        }
    };
    match dims {
        Some(dims) if dims.len() == dtypes.len() => {
            Ok(dtypes.into_iter().zip(dims).map(|(dtype, dims)| ArrayShape::new(dtype, &dims)).collect())
        }
        _ => bail!("it needs a static shape for each of its {} replies, in `shapes`", dtypes.len()),
    }
}

/// `_XlaHostComputeMlir` carries the host's function as text, whose results read `-> (tensor<2x3xf32>, ...) {`.
fn mlir_result(node: &Node, slot: usize) -> Option<Dims> {
    let (_, function) = node.mark("host_mlir_module")?.split_once("@host_func")?;
    let (results, _) = function.split_once("->")?.1.split_once('{')?;
    let (tensor, _) = results.split("tensor<").nth(slot + 1)?.split_once(|c: char| c.is_alphabetic() && c != 'x')?;
    tensor.split_terminator('x').map(|size| size.parse().ok()).collect()
}

/// A shape inference graph, and what the device gives it.
struct InferenceGraph<'r, 'a> {
    library: &'r Library,
    limits: &'r Limits,
    graph: &'r Graph,
    order: Vec<NodeId>,
    replies: &'r [Output],
    channels: &'r Channels<'a>,
    /// Whether an op that needs a constant may have the cluster's arguments compiled in.
    may_consult: bool,
}

/// What a shape inference graph gave in one world.
struct InferenceOutcome<'a> {
    replies: Vec<Result<Dims>>,
    /// The shape of each node's first output, in the order of the walk, if anything depended on the world.
    shapes: Option<Vec<Option<Dims>>>,
    seen: FirstShapes,
    receives_bounded: bool,
    /// The device's values that were taken for constants.
    consulted: Vec<Val<'a>>,
}

impl<'r, 'a> InferenceGraph<'r, 'a> {
    fn new(library: &'r Library, limits: &'r Limits, callee: &FunctionRef, channels: &'r Channels<'a>) -> Result<Self> {
        let missing = || Error::invalid(format!("its shape inference graph `{}` is missing", callee.name));
        let graph = &library.get(&callee.name).ok_or_else(missing)?.body;
        let Some((_, send)) = graph.iter().find(|(_, node)| marks::is_host_send(&node.op)) else {
            bail!("its shape inference graph `{}` holds no send", callee.name)
        };
        let replies = &send.inputs[..send.attrs.get::<Vec<Type>>("Tinputs")?.len().min(send.inputs.len())];
        let order = execution_order(graph, library)?;
        Ok(InferenceGraph { library, limits, graph, order, replies, channels, may_consult: false })
    }

    fn replies(self, dtypes: &[DType]) -> Result<Vec<ArrayShape>> {
        if dtypes.len() != self.replies.len() {
            bail!("it has {} replies, but its shape inference graph gives {}", dtypes.len(), self.replies.len());
        }
        self.infer(dtypes)
            .or_else(|error| InferenceGraph { may_consult: true, ..self }.infer(dtypes).map_err(|_| error))
    }

    /// A reply's dimension is bounded if it follows one that the device sends bounded.
    fn infer(&self, dtypes: &[DType]) -> Result<Vec<ArrayShape>> {
        let (outcomes, with_less) = self.explore();
        let reply = |(index, &dtype): (usize, &DType)| Ok(ArrayShape::new(dtype, &self.agreed(&outcomes, index)?));
        let mut shapes: Vec<ArrayShape> = dtypes.iter().enumerate().map(reply).collect::<Result<_>>()?;
        for outcome in with_less {
            for (shape, dims) in shapes.iter_mut().zip(outcome.replies) {
                for (axis, (bound, size)) in shape.dims.iter_mut().zip(dims.unwrap_or_default()).enumerate() {
                    shape.bounded |= u64::from(size != *bound) << axis;
                    *bound = size.max(*bound);
                }
            }
        }
        for value in outcomes.iter().flat_map(|outcome| &outcome.consulted) {
            value.compiled_in()?;
        }
        Ok(shapes)
    }

    /// The outcomes of all worlds where what the device sends is at its bounds, and then those where it is smaller.
    /// Each round may repair the ops that failed in the one before.
    fn explore(&self) -> (Vec<InferenceOutcome<'a>>, Vec<InferenceOutcome<'a>>) {
        let ([greatest, others @ ..], mut made_up) = (World::ALL, MadeUp::default());
        loop {
            let first = self.run(greatest, greatest, &made_up);
            let less = others.iter().filter(|_| first.receives_bounded);
            let with_less: Vec<InferenceOutcome> =
                less.map(|&received| self.run(greatest, received, &made_up)).collect();
            let varied = others.iter().filter(|_| first.shapes.is_some());
            let mut outcomes: Vec<InferenceOutcome> =
                varied.map(|&world| self.run(world, greatest, &made_up)).collect();
            outcomes.insert(0, first);

            let all: Vec<&InferenceOutcome> = outcomes.iter().chain(&with_less).collect();
            let mut may_repair = false;
            if all.iter().any(|outcome| outcome.replies.iter().any(Result::is_err)) {
                for (index, one) in all.iter().enumerate() {
                    all[..index].iter().for_each(|other| may_repair |= made_up.learn(&one.seen, &other.seen));
                }
            }
            if !may_repair {
                return (outcomes, with_less);
            }
        }
    }

    /// The shape of a reply, if the worlds agree on it.
    fn agreed(&self, outcomes: &[InferenceOutcome], index: usize) -> Result<Dims> {
        let found: Vec<&Dims> = outcomes.iter().filter_map(|outcome| outcome.replies[index].as_ref().ok()).collect();
        let is_static = found.len() >= outcomes.len().min(2) && found.iter().all(|dims| *dims == found[0]);
        let source = self.replies[index];
        let node = &self.graph[source.node];
        match (noted_dims(node, source.slot as usize), &outcomes[0].replies[index]) {
            _ if is_static => Ok(found[0].clone()),
            (Some(noted), _) => Ok(noted),
            (None, Err(error)) if found.is_empty() => {
                bail!("the shape of {node}, which crosses to the TPU, is unknown: {error}")
            }
            (None, _) => bail!(
                "{node} cannot cross to the TPU, which needs a static shape: {} makes its shape depend on data; pad it \
                 to a fixed size, and state that size with tf.ensure_shape",
                self.graph[self.first_to_vary(outcomes, source.node)]
            ),
        }
    }

    /// `world` chooses the sizes that depend on data within the region, and `received` those that the device computes.
    fn run(&self, world: World, received: World, made_up: &MadeUp) -> InferenceOutcome<'a> {
        let (builder, channels) = (Builder::new(Mode::Infer), self.channels);
        builder.compile_sizes_in();
        let mut tracer = Tracer::new(&builder, self.library, Trace::new(0, Some(world)), self.limits);
        tracer.made_up = made_up.clone();
        let (offered, receives_bounded) = (RefCell::new(Vec::new()), Cell::new(false));
        let arrive = |tracer: &Tracer, value: Val<'a>| {
            let extents = value.extents().ok()?;
            let size = |extent: &Extent| if extent.is_fixed() { extent.bound } else { received.size(extent.bound) };
            if value.is_bounded() {
                receives_bounded.set(true);
                tracer.trace.guess();
                return Some(builder.unknown(value.dtype(), &extents.iter().map(size).collect::<Dims>()).into());
            }
            let item = tracer.argument(&value.settled().map(Argument::Constant).or_else(|| describe(value).ok())?);
            if let Some(known) = (self.may_consult && value.is_small()).then(|| value.if_compiled_in()).flatten() {
                builder.offer(item.tensor(&builder).ok()?, offered.borrow().len(), known);
                offered.borrow_mut().push(value);
            }
            Some(item)
        };
        let source = |tracer: &Tracer, _, node: &Node| {
            if marks::is_host_receive(&node.op) {
                return channels.sent.get(node.mark("key")?)?.iter().map(|&sent| arrive(tracer, sent)).collect();
            }
            let position = (node.op == "Placeholder").then(|| node.attrs.get::<usize>(marks::CLUSTER_ARG).ok())?;
            Some(vec![match position.and_then(|at| channels.args.get(at).zip(channels.parameters.get(at))) {
                Some((Argument::Tensor(_), &Some(parameter))) => arrive(tracer, parameter)?,
                Some((given, _)) if *given != Argument::Absent => tracer.argument(given),
                _ => tracer.argument(&declared(node)?),
            }])
        };
        let (walked, _) = tracer.walk(self.graph, &self.order, None, &source);
        let dims = |output: Output| match walked.item(output) {
            Item::Fault(fault) => Err(tracer.faults.errors([fault])[0].clone()),
            item => item.tensor(&builder)?.dims(),
        };
        let first_dims = |&id: &NodeId| walked.item(id.output(0)).tensor(&builder).ok()?.dims().ok();
        let replies = self.replies.iter().map(|&reply| dims(reply)).collect();
        InferenceOutcome {
            replies,
            shapes: tracer.trace.has_guessed.get().then(|| self.order.iter().map(first_dims).collect()),
            seen: std::mem::take(&mut tracer.seen),
            receives_bounded: receives_bounded.get(),
            consulted: builder.consulted().iter().map(|&(number, _)| offered.borrow()[number]).collect(),
        }
    }

    /// The earliest node behind `last` from which on the worlds disagree.
    fn first_to_vary(&self, outcomes: &[InferenceOutcome], last: NodeId) -> NodeId {
        let behind = crate::graph::reachable(self.graph, [last]);
        let shapes: Vec<&Vec<Option<Dims>>> = outcomes.iter().filter_map(|outcome| outcome.shapes.as_ref()).collect();
        let varies = |position: usize| shapes.iter().any(|world| world[position] != shapes[0][position]);
        let mut varying =
            self.order.iter().enumerate().filter(|&(position, &id)| behind.contains(id) && varies(position));
        varying.next().map_or(last, |(_, &id)| id)
    }
}
