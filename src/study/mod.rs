//! What is learnt by timing a session's work again: the plausible range of its step. And its critical path.

mod critical_path;
mod parallel;
mod range;

pub(crate) use critical_path::CriticalPath;
pub(crate) use parallel::in_parallel;

use crate::Report;
use crate::report::Facts;
use crate::session::{Conditions, Session};

pub(crate) struct Study<'a> {
    pub session: &'a Session,
    pub facts: Facts<'a>,
    /// The same work without noise and without its caller; nothing if that can't be simulated, or is stopped.
    pub again: &'a (dyn Fn(Conditions) -> Option<Session> + Sync),
}

impl Study<'_> {
    /// Only a run that `is_whole` has a range.
    pub fn report(&self, is_whole: bool) -> Report {
        let mut report = Report::new(self.session, &self.facts);
        report.notes.extend(range::own_latency_note(self.session, &report));
        if is_whole && self.session.options().schedule.is_none() && report.untimed.is_none() {
            report.step_range = range::plausible_step(self, &report);
        }
        report
    }

    /// The session's conditions, for so many steps.
    pub fn conditions(&self, steps: u64) -> Conditions {
        Conditions { steps, ..self.session.conditions.clone() }
    }
}
