//! Host ops that somebody else runs. Such an op may stay pending until a later one lets it finish.

use tpusim_hlo::eval::Numerics;
use tpusim_machine::Ticket;

use super::PlanId;
use crate::Result;
use crate::graph::Node;
use crate::ops::Values;

pub(crate) trait ForeignOps: Send + Sync {
    /// Whether it runs this node, in place of the executor.
    fn claims(&self, node: &Node) -> bool;

    fn begin_run(&self) -> Box<dyn ForeignRun>;
}

/// What the foreign ops remember during one run.
pub(crate) trait ForeignRun {
    /// Gives the tasks that end now. The call's own stays pending if it is not among them.
    fn start(&mut self, call: ForeignCall<'_>) -> Result<Vec<Finished>>;
}

/// A task and its outputs.
pub(crate) type Finished = (Ticket, Values);

pub(crate) struct ForeignCall<'a> {
    pub inputs: Values,
    /// The op's own task, then the calls and loops around it from the inside out.
    pub path: Vec<Enclosing<'a>>,
    pub numerics: Numerics,
}

#[derive(Clone, Copy)]
pub(crate) struct Enclosing<'a> {
    /// Its frame, which is of one call site, and its task in the plan.
    pub ticket: Ticket,
    pub plan: PlanId,
    pub node: &'a Node,
}
