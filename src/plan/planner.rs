//! Makes the plans of a program. All that can't run is found here, before anything does.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::Arc;

use cranelift_entity::PrimaryMap;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::layout::{TaskDraft, lay_out};
use super::prune::Pruner;
use super::sorted::Sorted;
use super::{Action, Entry, ForeignOps, LaunchEnd, Plan, PlanId, Plans};
use crate::Result;
use crate::error::bail;
use crate::graph::{Attr, Findings, FrameId, Function, FunctionRef, Library, Name, Node, signature};
use crate::ops::{self, Kernel};

/// Only attributes that wrap themselves at each call can reach it.
const MAX_PLANS: usize = 1 << 22;

impl Plans {
    /// `main` holds the main graph as its body. With `framework_ops`, the caller runs those and any that tpusim lacks.
    pub fn new(
        main: &Arc<Function>,
        library: &Library,
        entries: &[Entry],
        foreign: Option<Arc<dyn ForeignOps>>,
        framework_ops: Option<&[String]>,
    ) -> Result<Plans> {
        let mut planner = Planner {
            library,
            pruner: Pruner::new(library),
            plans: PrimaryMap::new(),
            instances: FxHashMap::default(),
            placeholders: FxHashMap::default(),
            unplanned: VecDeque::new(),
            findings: Findings::default(),
            foreign: foreign.as_deref(),
            framework_ops,
            launch_ends: IndexSet::new(),
        };
        let entries = entries.iter().map(|entry| planner.reserve(main.clone(), Some(entry.clone()))).collect();
        while let Some((id, function, entry)) = planner.unplanned.pop_front() {
            let entry = entry.unwrap_or_else(|| planner.pruner.call_of(&function));
            planner.findings.enter(Some(&function.name).filter(|name| !name.is_empty()));
            planner.plan_graph(id, &function, &entry)?;
        }
        planner.findings.into_result()?;
        let plans = planner.plans.into_iter().map(|(_, plan)| plan.expect("every reserved plan is made")).collect();
        let launch_ends = Vec::from_iter(planner.launch_ends);
        Ok(Plans {
            plans,
            entries,
            library: library.clone(),
            launch_ends,
            foreign,
            has_framework: framework_ops.is_some(),
        })
    }
}

struct Planner<'a> {
    library: &'a Library,
    pruner: Pruner<'a>,
    plans: PrimaryMap<PlanId, Option<Plan>>,
    /// By function, and the values of its attribute placeholders.
    instances: FxHashMap<(Name, String), PlanId>,
    foreign: Option<&'a dyn ForeignOps>,
    framework_ops: Option<&'a [String]>,
    placeholders: FxHashMap<Name, Vec<Name>>,
    unplanned: VecDeque<(PlanId, Arc<Function>, Option<Entry>)>,
    findings: Findings,
    launch_ends: IndexSet<LaunchEnd>,
}

impl Planner<'_> {
    fn reserve(&mut self, function: Arc<Function>, entry: Option<Entry>) -> PlanId {
        let id = self.plans.push(None);
        self.unplanned.push_back((id, function, entry));
        id
    }

    fn instance(&mut self, caller: &Node, callee: &FunctionRef) -> Result<PlanId> {
        let function = caller.callee(&callee.name, self.library)?;
        function.check_annotations()?;
        let placeholders = self.placeholders.entry(callee.name.clone()).or_insert_with(|| placeholders(function));
        let mut values = String::new();
        for name in placeholders.iter() {
            write!(values, "{:?};", callee.attrs.find(name)).expect("writing to a string can't fail");
        }
        let key = (callee.name.clone(), values);
        if let Some(&id) = self.instances.get(&key) {
            return Ok(id);
        }
        if self.plans.len() > MAX_PLANS || key.1.len() > MAX_PLANS {
            bail!("{caller}: `{}` is called with ever new attributes, without end", callee.name);
        }
        let function = if key.1.is_empty() { function.clone() } else { Arc::new(function.instantiate(&callee.attrs)) };
        let id = self.reserve(function, None);
        self.instances.insert(key, id);
        Ok(id)
    }

    fn action(&mut self, node: &Node) -> Result<Action> {
        node.check_annotations()?;
        match node.callees(self.library)? {
            Some(callees) if callees.functions.is_empty() => bail!("{node} has no branch to take"),
            Some(callees) => {
                let plans = callees.functions.iter().map(|callee| self.instance(node, callee));
                Ok(Action::Call(callees.kind, plans.collect::<Result<_>>()?))
            }
            None if self.foreign.is_some_and(|foreign| foreign.claims(node)) => Ok(Action::Foreign),
            None => match self.framework_ops {
                Some(listed) if listed.iter().any(|op| node.op == *op) => Ok(Action::Kernel(Kernel::of_framework())),
                Some(_) if is_lacking(node) => Ok(Action::Kernel(Kernel::of_framework())),
                _ => Action::of(node),
            },
        }
    }

    fn plan_graph(&mut self, id: PlanId, function: &Arc<Function>, entry: &Entry) -> Result<()> {
        let graph = &function.body;
        let sorted = Sorted::new(graph, self.pruner.live(graph, entry), entry)?;
        let mut pending = vec![(id, FrameId::ROOT)];
        while let Some((id, frame)) = pending.pop() {
            let own = &sorted.loops[frame];
            let mut drafts = Vec::with_capacity(own.nodes.len());
            for &node in &own.nodes {
                let action = self.action(&graph[node]).unwrap_or_else(|error| {
                    self.findings.add(|| error.to_string());
                    Action::ControlTrigger
                });
                let launch_end = LaunchEnd::of(&graph[node]).map(|end| self.launch_ends.insert_full(end).0 as u32);
                drafts.push(TaskDraft { launch_end, ..sorted.draft(node, action, sorted.sources(node, frame)) });
            }
            for &inner in &own.inner {
                let (plan, nodes) = (self.plans.push(None), &sorted.loops[inner]);
                let sources = nodes.enters.iter().flat_map(|&enter| sorted.sources(enter, frame)).collect();
                let constants = nodes.enters.iter().map(|&enter| graph[enter].attrs.get("is_constant") == Ok(true));
                let action = Action::Loop { plan, exits: nodes.exits.len(), constants: constants.collect() };
                drafts.push(sorted.draft(nodes.enters[0], action, sources));
                pending.push((plan, inner));
            }
            let results = sorted.results(frame, entry)?;
            self.plans[id] = Some(lay_out(function.clone(), drafts, &results, frame != FrameId::ROOT));
        }
        Ok(())
    }
}

fn is_lacking(node: &Node) -> bool {
    ops::find(&node.op).is_none() && signature::is_known(&node.op) && Action::of(node).is_err()
}

/// The attribute placeholders that a function's body uses.
fn placeholders(function: &Function) -> Vec<Name> {
    let mut pending: Vec<&Attr> =
        function.body.iter().flat_map(|(_, node)| node.attrs.iter()).map(|(_, attr)| attr).collect();
    let mut names = Vec::new();
    while let Some(attr) = pending.pop() {
        match attr {
            Attr::Placeholder(name) if !names.contains(name) => names.push(name.clone()),
            Attr::Function(function) => pending.extend(function.attrs.iter().map(|(_, attr)| attr)),
            Attr::List(items) => pending.extend(items),
            _ => {}
        }
    }
    names
}
