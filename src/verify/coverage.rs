//! Which regions, branches and loop bodies the trials have run.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;
use tpusim_hlo::{ComputationId, InstrId, Module, Op};

use super::stages::Stage;
use crate::diagnose::branch_name;
use crate::graph::CallKind;
use crate::plan::{Action, PlanId, Plans};
use crate::run::Workload;
use crate::session::Ended;

#[derive(Default)]
pub(super) struct Coverage {
    /// Each task that ended, with the way that it went.
    tasks: FxHashSet<(PlanId, u32, usize)>,
    /// Each instruction that ran a computation, with which.
    pub computations: FxHashSet<((ComputationId, InstrId), usize)>,
}

impl Coverage {
    pub fn add(&mut self, ended: Ended) {
        self.tasks.insert((ended.plan, ended.task, ended.way));
    }

    pub fn merge(&mut self, other: Coverage) {
        self.tasks.extend(other.tasks);
        self.computations.extend(other.computations);
    }

    /// A branch within one that was not reached goes without saying.
    pub fn unreached(&self, stage: &Stage) -> Vec<String> {
        match (&stage.module, &stage.job.work) {
            (Some(module), _) => self.unreached_in_module(module),
            (None, Workload::Graph(job)) => self.unreached_in_graph(job.plans()),
            (None, Workload::Hlo(_)) => Vec::new(),
        }
    }

    fn unreached_in_module(&self, module: &Module) -> Vec<String> {
        let entered = std::collections::BTreeSet::from_iter(self.computations.iter().map(|&(site, _)| site));
        let missed = entered.into_iter().flat_map(|site| {
            let (within, holder) = (&module.computations[site.0], &module.computations[site.0][site.1]);
            let ways = (0..holder.op.callees().len()).filter(move |&way| !self.computations.contains(&(site, way)));
            ways.map(move |way| match holder.op {
                Op::While { .. } => format!("the body of {}", holder.describe()),
                _ => {
                    let selector = within[holder.operands[0]].shape.as_array();
                    let on_predicate = selector.is_some_and(|selector| selector.dtype == crate::DType::Pred);
                    format!("{} of {}", branch_name(way, on_predicate), holder.describe())
                }
            })
        });
        missed.collect()
    }

    /// A function may have several plans, and a region several nodes, so they are gathered by their descriptions.
    fn unreached_in_graph(&self, plans: &Plans) -> Vec<String> {
        let mut is_reached = IndexMap::<String, bool>::new();
        for (id, plan) in &plans.plans {
            let is_named = !plan.function.name.is_empty() && !plan.function.name.contains(' ');
            let within = if is_named { format!(" in `{}`", plan.function.name) } else { String::new() };
            for (index, task) in (0..).zip(&plan.tasks) {
                let (node, went) = (plan.node(task), |way| self.tasks.contains(&(id, index, way)));
                let name = node.user_name();
                let ways: Vec<(usize, String)> = match &task.action {
                    Action::Call(CallKind::While, _) => vec![(1, format!("the body of `{name}`"))],
                    Action::Call(kind @ (CallKind::If | CallKind::Case), branches) => {
                        let branch = |way| (way, format!("{} of `{name}`", branch_name(way, *kind == CallKind::If)));
                        (0..branches.len()).map(branch).collect()
                    }
                    Action::Switch { .. } => {
                        let predicate = plan.function.body[node.inputs[1].node].user_name();
                        let side = |way: usize| (way, format!("the side where `{predicate}` is {}", way == 1));
                        vec![side(0), side(1)]
                    }
                    _ => Vec::new(),
                };
                let has_run = went(0) || ways.iter().any(|&(way, _)| went(way));
                let branches = ways.into_iter().filter(|_| has_run).map(|(way, what)| (what, went(way)));
                let region = node.region().map(|label| (format!("region `{label}`"), has_run));
                for (what, has_run) in branches.chain(region) {
                    *is_reached.entry(what + &within).or_default() |= has_run;
                }
            }
        }
        is_reached.into_iter().filter(|(_, is_reached)| !is_reached).map(|(what, _)| what).collect()
    }
}
