//! What running a node does besides giving its results. Every pass asks here whether it may move, repeat or drop one.
//!
//! Two handles that a function is given are two resources. A [draft](super::Draft) makes that true.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{CallKind, Function, Library, Name, Node, NodeId, Output, Type};
use crate::ops;
use crate::rewrite::summary::{FunctionSummaries, Roots, only_reads_variable};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum State {
    /// The terminal, the clock and the files.
    World,
    /// The resource that the function's argument of this number stands for. So the effects of a holder's functions can
    /// be compared with one another, and not with those of the nodes around it.
    Handle(usize),
    /// A resource that can't be told from the others.
    AnyResource,
    /// TensorFlow 1's arrays and stacks, which last for one step.
    Scratch,
    /// The other replicas, which a collective meets.
    Peers,
}

#[derive(Clone, Default)]
struct States(FxHashSet<State>);

impl States {
    fn meets(&self, other: &States) -> bool {
        let (few, many) = if self.0.len() <= other.0.len() { (&self.0, &other.0) } else { (&other.0, &self.0) };
        few.iter().any(|state| match state {
            State::Handle(_) => many.contains(state) || many.contains(&State::AnyResource),
            State::AnyResource => many.iter().any(|it| matches!(it, State::Handle(_) | State::AnyResource)),
            _ => many.contains(state),
        })
    }
}

#[derive(Clone, Default)]
pub(super) struct Effects {
    reads: States,
    writes: States,
    /// It takes numbers from a random stream, which each copy of the node would start anew.
    pub draws: bool,
    /// It is there to fail.
    pub checks: bool,
    /// Some of this happens in a region.
    pub on_host: bool,
}

impl Effects {
    /// Its results follow from its inputs alone.
    pub fn is_pure(&self) -> bool {
        self.is_repeatable() && self.reads.0.is_empty()
    }

    /// It leaves no trace, so it may run more often or less.
    pub fn is_repeatable(&self) -> bool {
        self.writes.0.is_empty() && !self.draws && !self.checks
    }

    /// It gives the same results at any time, as long as only `others` happen.
    pub fn is_steady_amid(&self, others: &Effects) -> bool {
        self.is_repeatable() && !self.reads.meets(&others.writes)
    }

    /// Whether the order of the two can show in what either reads or leaves.
    pub fn conflicts_with(&self, other: &Effects) -> bool {
        self.writes.meets(&other.writes) || self.writes.meets(&other.reads) || self.reads.meets(&other.writes)
    }

    pub fn add(&mut self, other: &Effects) {
        self.add_mapped(other, |state| state);
    }

    fn add_mapped(&mut self, other: &Effects, map: impl Fn(State) -> State) {
        self.reads.0.extend(other.reads.0.iter().copied().map(&map));
        self.writes.0.extend(other.writes.0.iter().copied().map(&map));
        self.draws |= other.draws;
        self.checks |= other.checks;
        self.on_host |= other.on_host;
    }

    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Effects>) -> Effects {
        let mut total = Effects::default();
        all.into_iter().for_each(|effects| total.add(effects));
        total
    }
}

/// Of one function's nodes.
pub(super) struct NodeEffects {
    pub of: SecondaryMap<NodeId, Effects>,
    pub total: Effects,
    pub roots: Roots,
}

/// Knows the functions that it has studied, which must not change afterwards.
pub(super) struct Analysis {
    pub summaries: FunctionSummaries,
    of_function: FxHashMap<Name, Effects>,
}

impl Analysis {
    pub fn new() -> Analysis {
        Analysis { summaries: FunctionSummaries::following_numbers(), of_function: FxHashMap::default() }
    }

    /// Studies a function and all that it calls.
    pub fn study(&mut self, function: &Name, library: &Library) -> &Effects {
        for name in self.summaries.add(library, function) {
            let total = self.of_nodes(&library[&name], library).total;
            self.of_function.insert(name, total);
        }
        &self.of_function[function]
    }

    /// For a function that need not be in the library.
    pub fn within(&mut self, function: &Function, library: &Library) -> NodeEffects {
        for callee in function.body.iter().flat_map(|(_, node)| node.functions(library)) {
            self.study(&callee.name, library);
        }
        self.of_nodes(function, library)
    }

    fn of_nodes(&self, function: &Function, library: &Library) -> NodeEffects {
        let (graph, roots) = (&function.body, Roots::new(function, &self.summaries, library));
        let numbers: FxHashMap<NodeId, usize> = function.args.iter().copied().zip(0..).collect();
        let state_of = |input| numbers.get(&roots.of(input).node).map_or(State::AnyResource, |&it| State::Handle(it));
        let (mut of, mut total) = (SecondaryMap::new(), Effects::default());
        for (id, node) in graph.iter() {
            let mut own = match node.call_kind(library) {
                Some(kind) => self.of_control_flow(node, kind, library, state_of),
                None => {
                    let is_handle = |input: &Output| graph.known_type(*input, library) == Some(Type::Resource);
                    of_op(node, node.inputs.iter().copied().filter(is_handle).map(state_of).collect())
                }
            };
            let is_reference = |input: &Output| {
                matches!(graph[input.node].known_output_type(input.slot as usize, library), Some(Type::Ref(_)))
            };
            own.writes.0.extend(node.inputs.iter().any(is_reference).then_some(State::AnyResource));
            if !own.is_pure() {
                own.on_host |= node.region().is_some();
                total.add(&own);
                of[id] = own;
            }
        }
        NodeEffects { of, total, roots }
    }

    fn of_control_flow(
        &self,
        node: &Node,
        kind: CallKind,
        library: &Library,
        state_of: impl Fn(Output) -> State,
    ) -> Effects {
        let mut effects = Effects::default();
        let unchanged = FxHashSet::from_iter(self.summaries.forwarded(node, library).into_iter().map(|it| it.1));
        for function in node.functions(library) {
            let Some(inner) = self.of_function.get(&function.name) else { return of_anything() };
            let passed = |at: usize| node.inputs.get(at).filter(|_| kind != CallKind::While || unchanged.contains(&at));
            effects.add_mapped(inner, |state| match state {
                State::Handle(arg) => {
                    passed(arg + kind.first_argument()).map_or(State::AnyResource, |&it| state_of(it))
                }
                other => other,
            });
        }
        effects
    }
}

pub(super) fn of_anything() -> Effects {
    Effects { writes: States(FxHashSet::from_iter([State::World, State::AnyResource])), ..Effects::default() }
}

/// Of an op that runs no function, and is given these resources.
fn of_op(node: &Node, resources: FxHashSet<State>) -> Effects {
    let writing = |state| Effects { writes: States(FxHashSet::from_iter([state])), ..Effects::default() };
    let only_reads =
        |op| only_reads_variable(op) || matches!(op, "LookupTableFindV2" | "LookupTableSizeV2" | "LookupTableExportV2");
    match &*node.op {
        "_Arg" | "_Retval" | "Identity" | "IdentityN" => Effects::default(),
        "Assert" | "CheckNumerics" | "CheckNumericsV2" => Effects { checks: true, ..Effects::default() },
        "Print" | "PrintV2" | "Timestamp" => writing(State::World),
        op if ops::is_collective(op) => writing(State::Peers),
        op if op.starts_with("TensorArray") || op.starts_with("Stack") => writing(State::Scratch),
        op if only_reads(op) => Effects { reads: States(resources), ..Effects::default() },
        _ if ops::calls_python(node) => of_anything(),
        _ if !resources.is_empty() => Effects { writes: States(resources), ..Effects::default() },
        op if ops::find(op).is_some_and(|op| op.is_random) => Effects { draws: true, ..Effects::default() },
        op if node.is_stateful() || ops::find(op).is_some_and(|op| op.is_stateful) => of_anything(),
        _ => Effects::default(),
    }
}
