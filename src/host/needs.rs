//! The values that `--timing-only` must compute: a backward slice from all that steers control flow or shapes, through
//! calls, loops, launches, channels and variables. It doesn't tell one call of a function from another.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tpusim_hlo::{Direction, Module, Op, ValueName};

use crate::graph::transfer::End;
use crate::graph::{CallKind, Consumers, Function, FunctionRef, Library, Name, Node, NodeId, NodeSet, Output, Type};
use crate::ops;
use crate::plan::{Action, PlanId, Plans, Task};

pub(crate) struct Needs {
    tasks: SecondaryMap<PlanId, Vec<bool>>,
    units: FxHashMap<Name, usize>,
    demands: FxHashSet<Demand>,
    /// By plan: its function's unit.
    plan_units: SecondaryMap<PlanId, Option<usize>>,
    /// By the user's name for a loop.
    trips: FxHashMap<Name, u64>,
    steered_by_data: Vec<Name>,
}

/// A unit is the main graph or a function. A demand for a resource is one for what it holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Demand {
    Value(usize, Output),
    Argument(usize, usize),
    Result(usize, usize),
    /// By key, direction and the value's number.
    Message(Name, Direction, usize),
    SharedResource(Name),
}

impl Needs {
    /// A loop whose `trips` are given needs no values.
    pub fn find(plans: &Plans, trips: &[(String, u64)]) -> Needs {
        let trips: FxHashMap<Name, u64> = trips.iter().map(|(name, count)| (name.into(), *count)).collect();
        let mut slicer = Slicer::new(&plans.library);
        let main = &plans.plans[plans.entries[0]].function;
        for plan in plans.plans.values().filter(|plan| plan.function.name.is_empty()) {
            plan.tasks.iter().for_each(|task| _ = slicer.live.insert(task.node));
        }
        slicer.unit(main);
        let mut next = 0;
        while let Some(&Unit { function, .. }) = slicer.units.get(next) {
            for (id, node) in function.body.iter() {
                if slicer.may_run(next, id) {
                    slicer.survey(next, id, node);
                }
            }
            next += 1;
        }
        for plan in plans.plans.values() {
            let is_frameworks = |task: &&Task| matches!(task.action, Action::Kernel(it) if it.is_of_framework());
            for task in plan.tasks.iter().filter(is_frameworks) {
                let (node, unit) = (plan.node(task), slicer.ids.get(&plan.function.name).copied());
                // Only running it tells the shapes of its results.
                if let (None, None, Some(unit)) = (ops::find(&node.op), ops::noted_outputs(node), unit) {
                    slicer.compute(unit, task.node);
                }
            }
        }
        slicer.satisfy_pending();
        let mut steered_by_data = Vec::new();
        for (name, predicate) in std::mem::take(&mut slicer.loops) {
            let sources = slicer.data_sources;
            if !trips.contains_key(name) {
                slicer.demand(predicate);
                slicer.satisfy_pending();
            }
            steered_by_data.extend((slicer.data_sources > sources).then(|| name.clone()));
        }

        let (mut tasks, mut plan_units) = (SecondaryMap::new(), SecondaryMap::new());
        for (id, plan) in plans.plans.iter() {
            plan_units[id] = slicer.ids.get(&plan.function.name).copied();
            let computed = plan_units[id].map(|unit| &slicer.units[unit].computed);
            let is_computed = |task: &Task| {
                !matches!(task.action, Action::Kernel(_) | Action::LargeConstant)
                    || computed.is_none_or(|computed| computed.contains(task.node))
            };
            tasks[id] = plan.tasks.iter().map(is_computed).collect();
        }
        Needs { tasks, units: slicer.ids, demands: slicer.demands, plan_units, trips, steered_by_data }
    }

    /// The loops without which fewer inputs, variables or large tensors would be needed.
    pub fn loops_steered_by_data(&self) -> &[Name] {
        &self.steered_by_data
    }

    /// For a `While` or a `LoopCond`. The host's mirror of a device's loop has that loop's name.
    pub(super) fn given_trips(&self, node: &Node) -> Option<u64> {
        self.trips.get(node.user_name()).copied()
    }

    pub(super) fn gives_trips(&self) -> bool {
        !self.trips.is_empty()
    }

    /// Marks the loops of a lowered cluster.
    pub(super) fn give_trips(&self, module: &mut Module) {
        let instructions =
            module.computations.values_mut().flat_map(|computation| computation.instructions.values_mut());
        for instruction in instructions.filter(|instruction| matches!(instruction.op, Op::While { .. })) {
            instruction.given_trips = self.trips.get(&instruction.metadata.op_name).copied();
        }
    }

    pub(super) fn output(&self, plan: PlanId, output: Output) -> bool {
        self.plan_units[plan].is_none_or(|unit| self.demands.contains(&Demand::Value(unit, output)))
    }

    pub(super) fn task(&self, plan: PlanId, task: u32) -> bool {
        self.tasks[plan][task as usize]
    }

    pub fn input(&self, output: Output) -> bool {
        self.demands.contains(&Demand::Value(0, output))
    }

    pub(super) fn result(&self, function: &str, index: usize) -> bool {
        self.units.get(function).is_some_and(|&unit| self.demands.contains(&Demand::Result(unit, index)))
    }

    pub(super) fn argument(&self, function: &str, index: usize) -> bool {
        self.units.get(function).is_some_and(|&unit| self.demands.contains(&Demand::Argument(unit, index)))
    }

    /// Whether the host needs the value that the device sends under this name.
    pub(super) fn sent(&self, name: &str) -> bool {
        let ValueName { key, index, .. } = ValueName::parse(name, Direction::ToHost);
        self.demands.contains(&Demand::Message(key, Direction::ToHost, index))
    }
}

/// A counted loop needs none of these.
fn is_data_source(node: &Node) -> bool {
    node.op.starts_with("Placeholder")
        || matches!(&*node.op, "Fill" | "BroadcastTo" | "Tile" | "ZerosLike" | "OnesLike")
        || node.op.contains("Random")
        || node.is_stateful() && node.op != "_Arg"
        || node.large_constant().is_some()
}

struct Unit<'a> {
    function: &'a Function,
    consumers: Consumers,
    computed: NodeSet,
}

struct Slicer<'a> {
    library: &'a Library,
    /// What runs of the main graph.
    live: NodeSet,
    units: Vec<Unit<'a>>,
    ids: FxHashMap<Name, usize>,
    /// What each demand implies, beyond the inputs of the op that meets it.
    implied: FxHashMap<Demand, Vec<Demand>>,
    demands: FxHashSet<Demand>,
    pending: Vec<Demand>,
    /// The nodes whose outputs `implied` accounts for.
    linked: FxHashSet<(usize, NodeId)>,
    /// Each loop's name and predicate. They are demanded last, which shows what each adds.
    loops: Vec<(&'a Name, Demand)>,
    /// How many of the computed nodes are [sources of data](is_data_source).
    data_sources: usize,
}

impl<'a> Slicer<'a> {
    fn new(library: &'a Library) -> Slicer<'a> {
        let (live, units, ids, implied, demands, pending, linked, loops, data_sources) = Default::default();
        Slicer { library, live, units, ids, implied, demands, pending, linked, loops, data_sources }
    }

    fn unit(&mut self, function: &'a Function) -> usize {
        if let Some(&known) = self.ids.get(&function.name) {
            return known;
        }
        let unit = self.units.len();
        self.ids.insert(function.name.clone(), unit);
        self.units.push(Unit { function, consumers: Consumers::new(&function.body), computed: NodeSet::new() });
        for (index, &arg) in function.args.iter().enumerate() {
            self.link(
                Demand::Value(unit, arg.output(0)),
                Demand::Argument(unit, index),
                self.is_resource(unit, arg.output(0)),
            );
        }
        for (index, &result) in function.results.iter().enumerate() {
            let source = function.body[result].inputs[0];
            self.link(Demand::Result(unit, index), Demand::Value(unit, source), self.is_resource(unit, source));
        }
        unit
    }

    fn may_run(&self, unit: usize, id: NodeId) -> bool {
        unit > 0 || self.live.contains(id)
    }

    fn is_resource(&self, unit: usize, output: Output) -> bool {
        let known = self.units[unit].function.body[output.node].known_output_type(output.slot as usize, self.library);
        matches!(known, Some(Type::Resource | Type::Ref(_)))
    }

    fn demand(&mut self, demand: Demand) {
        if self.demands.insert(demand.clone()) {
            self.pending.push(demand);
        }
    }

    /// Two handles of one resource imply each other.
    fn link(&mut self, demand: Demand, source: Demand, both_ways: bool) {
        if both_ways {
            self.implied.entry(source.clone()).or_default().push(demand.clone());
        }
        self.implied.entry(demand).or_default().push(source);
    }

    fn link_to_input(&mut self, demand: Demand, unit: usize, input: Output) {
        self.link(demand, Demand::Value(unit, input), self.is_resource(unit, input));
    }

    /// Notes what a node steers by, and where its outputs come from if it only passes values on.
    fn survey(&mut self, unit: usize, id: NodeId, node: &'a Node) {
        for (_, &input) in node.inputs.iter().enumerate().filter(|&(position, _)| ops::steers(node, position)) {
            self.demand(Demand::Value(unit, input));
        }
        let output = |slot| Demand::Value(unit, id.output(slot));
        if let Some((kind, functions)) = self.callees(unit, node) {
            self.survey_call(unit, id, kind, &functions);
        } else if node.op == "IdentityN" {
            node.inputs.iter().enumerate().for_each(|(slot, &input)| self.link_to_input(output(slot), unit, input));
        } else if let ("LoopCond", &[predicate]) = (&*node.op, &node.inputs[..]) {
            self.loops.push((node.user_name(), Demand::Value(unit, predicate)));
        } else if node.op.ends_with("Switch") {
            self.demand(Demand::Value(unit, node.inputs[1]));
            (0..2).for_each(|slot| self.link_to_input(output(slot), unit, node.inputs[0]));
        } else if !self.survey_transfer(unit, id, node) {
            if node.inputs.is_empty() && node.op != "_Arg" && self.is_resource(unit, id.output(0)) {
                let name = node.mark("shared_name").unwrap_or(node.user_name());
                self.link(output(0), Demand::SharedResource(name.clone()), true);
            }
            return;
        }
        self.linked.insert((unit, id));
    }

    fn callees(&self, unit: usize, node: &Node) -> Option<(CallKind, Vec<FunctionRef>)> {
        if node.op == "TPUExecute" {
            let compile = &self.units[unit].function.body[node.inputs.last()?.node];
            return Some((CallKind::Call, vec![compile.attrs.get::<&FunctionRef>("function").ok()?.clone()]));
        }
        node.callees(self.library).ok()?.map(|callees| (callees.kind, callees.functions))
    }

    fn survey_call(&mut self, unit: usize, id: NodeId, kind: CallKind, functions: &[FunctionRef]) {
        let node = &self.units[unit].function.body[id];
        let inputs = &node.inputs;
        let (selector, arguments) = inputs.split_at(kind.first_argument().min(inputs.len()));
        selector.iter().for_each(|&selector| self.demand(Demand::Value(unit, selector)));
        let callees: Vec<&Function> =
            functions.iter().filter_map(|named| Some(&**self.library.get(&named.name)?)).collect();
        let units: Vec<usize> = callees.iter().map(|callee| self.unit(callee)).collect();
        for (&callee, function) in units.iter().zip(callees) {
            for (index, &argument) in arguments.iter().enumerate() {
                self.link_to_input(Demand::Argument(callee, index), unit, argument);
            }
            if let (CallKind::While, &[condition, body]) = (kind, &units[..]) {
                self.loops.push((node.user_name(), Demand::Result(condition, 0)));
                for (index, &argument) in arguments.iter().enumerate() {
                    let (exit, is_resource) = (Demand::Value(unit, id.output(index)), self.is_resource(unit, argument));
                    self.link(Demand::Argument(callee, index), Demand::Result(body, index), is_resource);
                    self.link(exit, Demand::Argument(body, index), is_resource);
                }
                continue;
            }
            for index in 0..function.results.len() {
                let output = id.output(index);
                self.link(Demand::Value(unit, output), Demand::Result(callee, index), self.is_resource(unit, output));
            }
        }
    }

    /// Whether the node is an end of a channel, on either side.
    fn survey_transfer(&mut self, unit: usize, id: NodeId, node: &Node) -> bool {
        let ends = End::of(node);
        for end in &ends {
            if let Some(&ordinal) = node.inputs.last().filter(|_| end.takes_ordinal()) {
                self.demand(Demand::Value(unit, ordinal));
            }
            // A feed's values share one channel, so they are needed together.
            let message = |number| {
                Demand::Message(end.key.clone(), end.direction, if end.is_feed { 0 } else { end.first + number })
            };
            if end.is_send() {
                for (number, &input) in node.inputs.iter().enumerate() {
                    self.link(message(number), Demand::Value(unit, input), false);
                }
            } else {
                for number in 0..end.types().map_or(0, |types| types.len()) {
                    self.link(Demand::Value(unit, id.output(number)), message(number), false);
                }
            }
        }
        !ends.is_empty()
    }

    fn satisfy_pending(&mut self) {
        while let Some(demand) = self.pending.pop() {
            self.satisfy(demand);
        }
    }

    fn satisfy(&mut self, demand: Demand) {
        for implied in self.implied.remove(&demand).unwrap_or_default() {
            self.demand(implied);
        }
        let Demand::Value(unit, output) = demand else { return };
        self.compute(unit, output.node);
        if self.is_resource(unit, output) {
            // Whatever is handed the resource may write to it, or hand it on. A saver that never runs is handed all.
            let body = &self.units[unit].function.body;
            let readers = self.units[unit].consumers.reads(body, output.node).filter(|&(_, _, read)| read == output);
            for (reader, ..) in readers.filter(|&(reader, ..)| self.may_run(unit, reader)).collect::<Vec<_>>() {
                self.compute(unit, reader);
                if !self.linked.contains(&(unit, reader)) && self.is_resource(unit, reader.output(0)) {
                    self.demand(Demand::Value(unit, reader.output(0)));
                }
            }
        }
    }

    fn compute(&mut self, unit: usize, id: NodeId) {
        if self.units[unit].computed.insert(id) && !self.linked.contains(&(unit, id)) {
            let node = &self.units[unit].function.body[id];
            self.data_sources += usize::from(is_data_source(node));
            for (_, &input) in node.inputs.iter().enumerate().filter(|&(position, _)| ops::reads_value(node, position))
            {
                self.demand(Demand::Value(unit, input));
            }
        }
    }
}
