//! Finds the transfers that one entry of a TensorFlow graph can reach, on the host and in the clusters that it launches.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use tpusim_machine::Direction;

use super::races::{self, Precedence};
use super::{Carried, Side, WiredEnd, WiredSite, Wiring, pairing, predicates};
use crate::graph::{CallKind, Function, Name, Node, NodeId, PartialShape, Type, marks, topological_order, transfer};
use crate::plan::{Action, Plan, PlanId, PlannedCluster, Plans, Transfer};
use crate::{Limits, Result, lower};

/// A function, as one launch reaches it: for sure, or only perhaps.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Visit {
    code: Code,
    scope: Option<usize>,
    is_certain: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Code {
    Host(PlanId),
    Device(Name),
}

struct EndFinder<'a> {
    plans: &'a Plans,
    limits: &'a Limits,
    /// Its place here is a body's number.
    bodies: indexmap::IndexSet<Visit>,
    callers: Vec<Vec<WiredSite>>,
    /// By scope.
    clusters: Vec<&'a PlannedCluster>,
    ends: Vec<WiredEnd>,
    /// The keys whose replies have shapes that no pass of tpusim inferred.
    stated_replies: FxHashSet<Name>,
    /// Some end could not be read, so a partner that seems missing may not be.
    is_incomplete: bool,
}

pub(super) fn check(plans: &Plans, entry: PlanId, limits: &Limits, wiring: &mut Wiring) {
    let (bodies, callers, clusters, ends, stated_replies) = Default::default();
    let mut survey = EndFinder { plans, limits, bodies, callers, clusters, ends, stated_replies, is_incomplete: false };
    survey.reach(Visit { code: Code::Host(entry), scope: None, is_certain: true });
    let mut body = 0;
    while let Some(visit) = survey.bodies.get_index(body).cloned() {
        match &visit.code {
            Code::Host(id) => survey.host_body(body, &plans.plans[*id], &visit),
            Code::Device(name) => {
                survey.device_body(body, &plans.library[name], &visit);
                predicates::check(&plans.library[name], &plans.library, wiring);
            }
        }
        body += 1;
    }
    survey.adopt_hand_wired();
    survey.infer_replies();
    if !survey.is_incomplete {
        pairing::check(&survey.ends, wiring);
    }
    races::check(&survey.ends, &survey.callers, |body| survey.precedence(body), wiring);
    wiring.ends.append(&mut survey.ends);
}

/// Whether a node that runs functions always runs this one of them.
fn always_runs(kind: CallKind, which: usize) -> bool {
    which == 0 && matches!(kind, CallKind::Call | CallKind::While)
}

impl<'a> EndFinder<'a> {
    /// Gives the list of the sites that run it.
    fn reach(&mut self, visit: Visit) -> &mut Vec<WiredSite> {
        let body = self.bodies.insert_full(visit).0;
        self.callers.resize_with(self.bodies.len(), Vec::new);
        &mut self.callers[body]
    }

    fn reach_device(&mut self, function: &Name, scope: Option<usize>, is_certain: bool) -> Option<&mut Vec<WiredSite>> {
        self.is_incomplete |= !self.plans.library.contains_key(function);
        let visit = Visit { code: Code::Device(function.clone()), scope, is_certain };
        self.plans.library.contains_key(function).then(|| self.reach(visit))
    }

    fn host_body(&mut self, body: usize, plan: &'a Plan, visit: &Visit) {
        let is_certain = visit.is_certain && !plan.has_dead_ends;
        let mut scopes = FxHashMap::default();
        for task in &plan.tasks {
            if let Action::Compile(cluster) = &task.action {
                scopes.insert(&cluster.name, self.clusters.len());
                self.reach_device(&cluster.function.name, Some(self.clusters.len()), is_certain);
                self.clusters.push(cluster);
            }
        }
        for task in &plan.tasks {
            let (node, site) = (plan.node(task), WiredSite { body, node: task.node.index() });
            let key_source =
                |input: &crate::graph::Output| plan.function.body[input.node].mark(marks::COMPILED_CLUSTER);
            let cluster = node.inputs.iter().find_map(key_source).or(node.cluster());
            let scope = cluster.and_then(|name| scopes.get(name).copied()).or(visit.scope);
            if let Action::Transfer(transfer) = &task.action {
                self.ends.push(WiredEnd { scope, ..host_end(node, transfer, site, is_certain) });
            }
            for (which, &child) in task.action.children().iter().enumerate() {
                let always = matches!(task.action, Action::Call(kind, _) if always_runs(kind, which));
                self.reach(Visit { code: Code::Host(child), scope, is_certain: is_certain && always }).push(site);
            }
        }
    }

    fn device_body(&mut self, body: usize, function: &Function, visit: &Visit) {
        for (id, node) in function.body.iter() {
            let site = WiredSite { body, node: id.index() };
            self.is_incomplete |= self.add_device_ends(node, site, visit).is_err();
            let Ok(Some(callees)) = node.callees(&self.plans.library) else { continue };
            for (which, callee) in callees.functions.iter().enumerate() {
                let is_certain = visit.is_certain && always_runs(callees.kind, which);
                self.reach_device(&callee.name, visit.scope, is_certain).into_iter().for_each(|all| all.push(site));
            }
        }
    }

    fn add_device_ends(&mut self, node: &Node, site: WiredSite, visit: &Visit) -> Result<()> {
        for end in transfer::End::of(node).into_iter().filter(|end| end.side == Side::Device) {
            let values = carried(end.types()?, end.shapes());
            let cluster = self.clusters[visit.scope.unwrap_or_default()];
            let cores = cluster.cores.iter().skip(end.logical_core()?).step_by(cluster.cores_per_replica);
            if node.origins.is_empty() && values.iter().any(|value| value.shape.dims().is_some()) {
                self.stated_replies.insert(end.key.clone());
            }
            self.ends.push(WiredEnd {
                side: Side::Device,
                direction: end.direction,
                key: end.key,
                first: end.first,
                values,
                cores: cores.copied().collect(),
                who: node.to_string(),
                is_certain: visit.is_certain,
                is_feed: end.is_feed,
                scope: visit.scope,
                site,
            });
        }
        Ok(())
    }

    /// A host node that doesn't say which cluster it serves belongs to the one that has its key.
    fn adopt_hand_wired(&mut self) {
        let mut owners = FxHashMap::<Name, FxHashSet<Option<usize>>>::default();
        for end in self.ends.iter().filter(|end| end.side == Side::Device) {
            owners.entry(end.key.clone()).or_default().insert(end.scope);
        }
        for end in self.ends.iter_mut().filter(|end| end.scope.is_none() && !end.is_feed) {
            let Some(scopes) = owners.get(&end.key) else { continue };
            end.scope = scopes.iter().copied().min().flatten();
            self.is_incomplete |= scopes.len() > 1;
        }
    }

    /// Works out the shapes that the host sends, as far as they don't depend on what it receives.
    fn infer_replies(&mut self) {
        let mut inferred = FxHashMap::default();
        let is_reply =
            |end: &&mut WiredEnd| end.side == Side::Host && end.direction == Direction::ToDevice && !end.is_feed;
        for end in self.ends.iter_mut().filter(is_reply).filter(|end| self.stated_replies.contains(&end.key)) {
            let Code::Host(plan) = self.bodies[end.site.body].code else { continue };
            let graph = &self.plans.plans[plan].function.body;
            let shapes = inferred
                .entry(plan)
                .or_insert_with(|| lower::infer_shapes(graph, &self.plans.library, self.limits, |_| None));
            for (value, &input) in end.values.iter_mut().zip(&graph[NodeId::new(end.site.node)].inputs) {
                value.shape = shapes.dims(input).map(|dims| PartialShape::known(&dims)).unwrap_or_default();
            }
        }
    }

    /// Nothing for a graph with Switch and Merge, where two nodes without an order may exclude each other.
    fn precedence(&self, body: usize) -> Option<Precedence> {
        let graph = match &self.bodies[body].code {
            Code::Host(id) => &Some(&self.plans.plans[*id]).filter(|plan| !plan.has_dead_ends)?.function.body,
            Code::Device(name) => &self.plans.library[name].body,
        };
        let mut ordered = graph.clone();
        for (id, node) in graph.iter() {
            let tokens: Vec<&str> = node.attrs.get(marks::TOKEN_INPUTS).unwrap_or_default();
            ordered[id].controls.extend(tokens.into_iter().filter_map(|name| graph.find(name)));
        }
        let (mut place, mut sources) = (vec![0; graph.id_bound()], vec![Vec::new(); graph.id_bound()]);
        for (at, id) in topological_order(&ordered).ok()?.into_iter().enumerate() {
            (place[id.index()], sources[id.index()]) = (at, ordered[id].sources().map(EntityRef::index).collect());
        }
        Some(Precedence { place, sources })
    }
}

fn host_end(node: &Node, transfer: &Transfer, site: WiredSite, is_certain: bool) -> WiredEnd {
    let noted = lower::SHAPE_NOTES.iter().find_map(|note| node.attrs.get(note).ok());
    let is_receive = marks::is_host_receive(&node.op);
    let shapes = noted.filter(|_| is_receive).unwrap_or_else(|| transfer.shapes.iter().collect());
    WiredEnd {
        side: Side::Host,
        direction: transfer.direction,
        key: transfer.key(),
        first: 0,
        values: carried(transfer.types.iter().copied().map(Type::Tensor).collect(), shapes),
        cores: Arc::from_iter(transfer.core),
        who: node.to_string(),
        is_certain,
        is_feed: transfer.key.is_none(),
        scope: None,
        site,
    }
}

fn carried(types: Vec<Type>, shapes: Vec<&PartialShape>) -> Vec<Carried> {
    let shapes = shapes.into_iter().cloned().chain(std::iter::repeat_with(PartialShape::default));
    types.into_iter().zip(shapes).map(|(value_type, shape)| Carried { value_type, shape }).collect()
}
