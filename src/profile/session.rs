//! The reports of a session that has a caller, and so can be timed again only from its log.

use super::advice::advise;
use crate::report::Facts;
use crate::study::{CriticalPath, Study};
use crate::{Report, Session};

impl Session {
    /// Where the time has gone so far. A step that is under way counts as a whole one.
    pub fn report(&self) -> Report {
        self.study(|study| study.report(true))
    }

    /// From now on it follows the critical path, for [`profile`](Session::profile).
    pub fn follow_critical_path(&mut self) {
        self.machine.observe(vec![Box::<CriticalPath>::default()]);
    }

    /// Ends the step, and reports with the gains that changes would bring, and with the critical path if it has been
    /// followed. If it is stopped meanwhile, the report says so.
    pub fn profile(&mut self) -> Report {
        self.end_step();
        let (path, mut report) = (self.machine.take_observer::<CriticalPath>(), self.report());
        if report.untimed.is_none() {
            report.critical_path = path.map(|path| path.parts(&report)).unwrap_or_default();
            self.study(|study| advise(study, None, &mut report)).ok();
        }
        report
    }

    fn study<T>(&self, work: impl FnOnce(&Study<'_>) -> T) -> T {
        let (log, setup, programs) = (&self.log, &self.setup, || self.launched.values().map(|it| &it.0));
        let mut facts = Facts {
            notes: setup.notes(),
            warnings: programs().flat_map(|it| &it.warnings).map(|warning| warning.message.clone()).collect(),
            untimed: programs().find_map(|it| it.untimed.as_deref()),
            ..Facts::default()
        };
        self.called_routines().for_each(|called| facts.merge(called.routine.facts()));
        work(&Study { session: self, facts, again: &|conditions| log.replay(setup, conditions) })
    }
}
