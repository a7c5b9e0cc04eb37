//! What the passes know of a draft: for each function that holds a region, its order, shapes, effects and regions.

mod counted;
mod ends;
mod sets;

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tpusim_tensor::{DType, Dims, Tensor};

pub(super) use self::counted::Trips;
pub(super) use self::sets::DisjointSets;
use super::Terms;
use super::effects::{Analysis, Effects, NodeEffects, of_anything};
use super::holder::{Callee, ValueForm};
use crate::graph::{
    CallKind, Consumers, Function, Library, Name, Node, NodeId, NodeSet, Output, Type, region_name, topological_order,
};
use crate::lower::{Argument, Shapes, infer_shapes};
use crate::rewrite::Bridge;
use crate::rewrite::edit::{OrderedMap, can_cross, edge_type, without_value};
use crate::{Limits, Result};

/// The functions of all clusters.
pub(crate) struct Survey(pub(super) Vec<Scope>);

impl Survey {
    /// Each comes after those within it.
    pub(super) fn scopes(&self) -> Vec<&Scope> {
        self.0.iter().flat_map(Scope::and_within).collect()
    }
}

/// What is known of a function's arguments.
#[derive(Clone, Default)]
pub(super) struct KnownArguments {
    /// It holds whatever the model is fed.
    pub certain: Vec<Option<Argument>>,
    /// It holds for the inputs at hand, if those tell more.
    pub sampled: Option<Vec<Option<Argument>>>,
}

pub(super) struct Surveyor {
    pub library: Rc<Library>,
    pub analysis: Analysis,
    pub terms: Terms,
    pub limits: Limits,
}

/// A cluster's own function, or one that the device runs within it.
pub(super) struct Scope {
    pub function: Arc<Function>,
    pub library: Rc<Library>,
    pub terms: Terms,
    pub bridge: Bridge,
    pub is_outermost: bool,
    /// Sources first.
    pub order: Vec<NodeId>,
    pub consumers: Consumers,
    /// By label, in order: the nodes that use a channel. Constants, heads and tails are left out.
    pub regions: OrderedMap<Name, Vec<NodeId>>,
    pub head: NodeSet,
    pub tail: NodeSet,
    limits: Limits,
    effects: NodeEffects,
    /// The nodes whose results depend on some state.
    stateful: NodeSet,
    certain: Shapes,
    sampled: Option<Shapes>,
    /// Of each device node that holds a region: all its functions.
    inner: OrderedMap<NodeId, Vec<Scope>>,
    /// Of each loop among those: the slots that it hands on unchanged.
    unchanged: FxHashMap<NodeId, FxHashSet<usize>>,
    arg_numbers: FxHashMap<NodeId, usize>,
    /// For each argument, whether it is a variable that a core works on and the regions use too.
    contended: Vec<bool>,
}

/// Where a function runs.
struct Place {
    bridge: Bridge,
    is_outermost: bool,
    contended: Vec<bool>,
}

impl Surveyor {
    pub fn cluster(&mut self, name: &Name, args: &KnownArguments, bridge: Bridge) -> Result<Scope> {
        self.analysis.study(name, &self.library);
        let uses = self.analysis.summaries.get(name).into_iter().flat_map(|summary| &summary.uses);
        let contended = uses.map(|variable| variable.is_contended()).collect();
        self.scope(name, args, Place { bridge, is_outermost: true, contended })
    }

    fn scope(&mut self, name: &Name, args: &KnownArguments, place: Place) -> Result<Scope> {
        let Place { bridge, is_outermost, contended } = place;
        let (function, library) = (self.library[name].clone(), self.library.clone());
        let (graph, effects) = (&function.body, self.analysis.within(&function, &library));
        let arg_numbers: FxHashMap<NodeId, usize> = function.args.iter().copied().zip(0..).collect();
        let infer = |known: &Vec<Option<Argument>>| {
            infer_shapes(graph, &library, &self.limits, |id| known.get(*arg_numbers.get(&id)?)?.clone())
        };
        let (order, mut stateful) = (topological_order(graph)?, NodeSet::new());
        for &id in &order {
            if !effects.of[id].is_pure() || graph[id].inputs.iter().any(|input| stateful.contains(input.node)) {
                stateful.insert(id);
            }
        }
        let (regions, head, tail, inner, unchanged) = Default::default();
        let (certain, sampled) = (infer(&args.certain), args.sampled.as_ref().map(infer));
        let (consumers, terms, limits) = (Consumers::new(graph), self.terms, self.limits);
        #[rustfmt::skip]
        let mut scope = Scope {
            function, library, terms, bridge, is_outermost, order, consumers, regions, head, tail, limits, effects,
            stateful, certain, sampled, inner, unchanged, arg_numbers, contended,
        };
        scope.find_ends_and_regions();
        for id in scope.order.clone() {
            self.descend(&mut scope, id)?;
        }
        Ok(scope)
    }

    fn descend(&mut self, scope: &mut Scope, id: NodeId) -> Result<()> {
        let (node, summaries) = (scope.node(id), &self.analysis.summaries);
        let holds_region = node.region().is_none() && summaries.holds_region(node, &self.library);
        let Some(callees) = node.callees(&self.library)?.filter(|_| holds_region) else { return Ok(()) };
        let unchanged = FxHashSet::from_iter(summaries.forwarded(node, &self.library).into_iter().map(|it| it.1));
        let known = |shapes: &Shapes| {
            let argument = |(at, &input): (usize, &Output)| match callees.kind {
                CallKind::While if !unchanged.contains(&at) => shapes.argument(id.output(at)).map(without_value),
                _ if scope.stateful.contains(input.node) => shapes.argument(input).map(without_value),
                _ => shapes.argument(input),
            };
            node.inputs.iter().enumerate().skip(callees.kind.first_argument()).map(argument).collect()
        };
        let args = KnownArguments { certain: known(&scope.certain), sampled: scope.sampled.as_ref().map(known) };
        let passed = &node.inputs[callees.kind.first_argument()..];
        let place = || Place {
            bridge: scope.bridge,
            is_outermost: false,
            contended: passed.iter().map(|&input| scope.is_contended(input)).collect(),
        };
        let inner = callees.functions.iter().map(|callee| self.scope(&callee.name, &args, place()));
        let inner = inner.collect::<Result<_>>()?;
        scope.inner.insert(id, inner);
        scope.unchanged.insert(id, unchanged);
        Ok(())
    }
}

impl Scope {
    /// It and all within it, each after those within that.
    pub fn and_within(&self) -> Vec<&Scope> {
        self.inner.values().flatten().flat_map(Scope::and_within).chain([self]).collect()
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.function.body[id]
    }

    pub fn is_on_host(&self, id: NodeId) -> bool {
        self.node(id).region().is_some()
    }

    /// Whether it is in a region, and is more than a constant.
    pub fn is_host_work(&self, id: NodeId) -> bool {
        self.is_on_host(id) && self.node(id).op != "Const"
    }

    /// Whether it takes a variable that stays on the device. Extraction then gives the op back to the device, which
    /// it can't do from within the host's own control flow.
    pub fn takes_contended_variable(&self, id: NodeId) -> bool {
        self.node(id).inputs.iter().any(|&input| self.is_contended(input))
    }

    fn is_contended(&self, value: Output) -> bool {
        self.arg_number(value).is_some_and(|number| self.contended.get(number) == Some(&true))
    }

    pub fn is_at_an_end(&self, id: NodeId) -> bool {
        self.head.contains(id) || self.tail.contains(id)
    }

    pub fn call_kind(&self, id: NodeId) -> Option<CallKind> {
        self.node(id).call_kind(&self.library)
    }

    /// Empty unless it is a device node that holds a region.
    pub fn inner(&self, id: NodeId) -> &[Scope] {
        self.inner.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The device's loops that hold a region, each with its condition and its body.
    pub fn loops(&self) -> impl Iterator<Item = (NodeId, &Scope, &Scope)> {
        let loops = self.inner.iter().filter(|&(&id, _)| self.call_kind(id) == Some(CallKind::While));
        loops.map(|(&id, inner)| (id, &inner[0], &inner[1]))
    }

    /// The device's `If` and `Case` nodes that hold a region.
    pub fn branches(&self) -> impl Iterator<Item = (NodeId, &[Scope])> {
        let is_branch = |id| matches!(self.call_kind(id), Some(CallKind::If | CallKind::Case));
        self.inner.iter().filter(move |&(&id, _)| is_branch(id)).map(|(&id, inner)| (id, &inner[..]))
    }

    /// The value of this scope that `value` always is within one of a holder's functions.
    pub fn passed_as(&self, holder: NodeId, inner: &Scope, value: Output) -> Option<Output> {
        let kind = self.call_kind(holder)?;
        let at = inner.arg_number(value)? + kind.first_argument();
        (kind != CallKind::While || self.unchanged[&holder].contains(&at)).then(|| self.node(holder).inputs[at])
    }

    /// Which argument it is, seen through the nodes that only hand it on.
    pub fn arg_number(&self, value: Output) -> Option<usize> {
        self.arg_numbers.get(&self.root(value).node).copied()
    }

    pub fn root(&self, value: Output) -> Output {
        self.effects.roots.of(value)
    }

    pub fn effects(&self, id: NodeId) -> &Effects {
        &self.effects.of[id]
    }

    pub fn all_effects(&self) -> &Effects {
        &self.effects.total
    }

    /// Of all that a holder's functions do, in their own terms.
    pub fn effects_within(&self, holder: NodeId) -> Effects {
        let mut effects = Effects::sum(self.inner(holder).iter().map(Scope::all_effects));
        effects.add(&self.unforeseen(holder));
        effects
    }

    /// A loop that changes its handles from trip to trip may do anything through them.
    pub fn unforeseen(&self, holder: NodeId) -> Effects {
        let is_changing = |(at, &input): (usize, &Output)| {
            self.type_of(input) == Type::Resource && !self.unchanged[&holder].contains(&at)
        };
        let is_loop = self.call_kind(holder) == Some(CallKind::While);
        if is_loop && self.node(holder).inputs.iter().enumerate().any(is_changing) {
            of_anything()
        } else {
            Effects::default()
        }
    }

    pub fn outputs(&self, id: NodeId) -> impl Iterator<Item = Output> + use<> {
        (0..self.node(id).output_types(&self.library).map_or(0, |types| types.len())).map(move |slot| id.output(slot))
    }

    /// The data edges out of a node: the reader, which of its inputs it is, and what it reads.
    pub fn reads(&self, id: NodeId) -> impl Iterator<Item = (NodeId, usize, Output)> {
        self.consumers.reads(&self.function.body, id)
    }

    pub fn type_of(&self, value: Output) -> Type {
        edge_type(&self.function.body, value, &self.library).unwrap_or_default()
    }

    /// Only of numbers.
    pub fn dtype(&self, value: Output) -> Option<DType> {
        match self.type_of(value) {
            own @ Type::Tensor(dtype) if can_cross(own) => Some(dtype),
            _ => None,
        }
    }

    /// Only if they are the same whatever the model is fed.
    pub fn dims(&self, value: Output) -> Option<Dims> {
        self.certain.dims(value)
    }

    /// For the inputs at hand.
    pub fn sampled_dims(&self, value: Output) -> Option<Dims> {
        self.dims(value).or_else(|| self.sampled.as_ref()?.dims(value))
    }

    pub fn form(&self, value: Output) -> ValueForm {
        ValueForm(self.type_of(value), self.dims(value))
    }

    /// For the inputs at hand. A value that has them can cross either way.
    pub fn bytes(&self, value: Output) -> Option<usize> {
        self.sampled_dims(value)?.iter().try_fold(self.dtype(value)?.size(), |bytes, &size| bytes.checked_mul(size))
    }

    /// What a `Const` holds, or a few numbers that follow from constants and shapes.
    pub fn constant(&self, value: Output) -> Option<Tensor> {
        let source = self.node(self.root(value).node);
        match self.certain.argument(value) {
            _ if source.op == "Const" && matches!(self.type_of(value), Type::Tensor(_)) => {
                source.attrs.get::<&Tensor>("value").ok().cloned()
            }
            Some(Argument::Constant(known)) if !self.stateful.contains(value.node) && self.dtype(value).is_some() => {
                Some(known)
            }
            _ => None,
        }
    }

    /// It reads no elements of a `Const`, which may be many.
    pub fn is_constant(&self, value: Output) -> bool {
        self.node(self.root(value).node).op == "Const" && matches!(self.type_of(value), Type::Tensor(_))
            || self.constant(value).is_some()
    }

    /// Whether the bridge spares the transfer of a device value, since the host has had it from the start.
    pub fn host_has(&self, value: Output) -> bool {
        let is_input = self.is_outermost && self.arg_number(value).is_some();
        self.bridge == Bridge::Mlir && (is_input || self.head.contains(value.node))
    }

    /// To inline it.
    pub fn as_callee(&self, prefix: Name) -> Callee<'_> {
        Callee { function: &self.function, order: &self.order, effects: &self.effects.of, prefix }
    }

    /// The user's names of those of the nodes that do some work, each once.
    pub fn names(&self, nodes: &[NodeId]) -> Vec<Name> {
        let is_work = |id: &&NodeId| !matches!(&*self.node(**id).op, "Const" | "Identity" | "NoOp");
        let has_work = nodes.iter().any(|id| is_work(&id));
        let names = nodes.iter().filter(|id| !has_work || is_work(id)).map(|&id| self.node(id).user_name().clone());
        Vec::from_iter(crate::rewrite::edit::OrderedSet::from_iter(names))
    }

    /// What a report would call a region of these nodes, in backticks.
    pub fn title(&self, nodes: &[NodeId]) -> String {
        format!("`{}`", region_name(&Vec::from_iter(self.names(nodes).iter().map(Name::as_str))))
    }
}
