//! How two runs differ, which further runs may be needed to tell: with other rounding, or of the initializers alone.

use super::{StageRun, Trials};
use crate::Result;
use crate::run::Workload;
use crate::verify::compare::{self, ComparisonFindings};
use crate::verify::observe::{Observation, RunSetting};
use crate::verify::values::{Seen, SubjectKind};
use crate::verify::{Difference, effects};

/// Two runs that differ are repeated with other rounding until so many rounds in a row have explained nothing more.
const IDLE_ROUNDS: u32 = 8;
const MOST_ROUNDS: u32 = 32;

impl<'a> Trials<'a> {
    /// The differences that are left once both runs' sensitivity to rounding has been measured, as far as is needed.
    pub(super) fn beyond_rounding(
        &mut self,
        expected: &mut StageRun<'a>,
        found: &mut StageRun<'a>,
    ) -> Result<Vec<Difference>> {
        let unexplained =
            |findings: &ComparisonFindings| findings.differences.iter().map(|it| it.differing.max(1)).sum::<usize>();
        let (mut findings, mut idle, tolerance) = (self.compare(&expected.seen, &found.seen), 0, self.tolerance);
        for nudges in (0..MOST_ROUNDS).map_while(|round| tolerance.nudges(round)) {
            if findings.differences.is_empty() || idle == IDLE_ROUNDS {
                break;
            }
            for StageRun { stage, setting, seen } in [&mut *expected, &mut *found] {
                self.observer.measure(stage, *setting, nudges, seen)?;
            }
            let before = std::mem::replace(&mut findings, self.compare(&expected.seen, &found.seen));
            idle = if unexplained(&findings) < unexplained(&before) { 0 } else { idle + 1 };
        }
        if let (Some((distance, subject)), []) = (&findings.excused, &findings.differences[..]) {
            self.excused.excuse(*distance, subject);
        }
        Ok(findings.differences)
    }

    pub(super) fn compare(&self, expected: &Observation, found: &Observation) -> ComparisonFindings {
        let mut findings = ComparisonFindings::default();
        for pair in compare::pair_up(&expected.values, &found.values) {
            if self.lone_state(pair).is_none() {
                findings.compare(pair, self.tolerance);
            }
        }
        if let Workload::Graph(job) = &self.lineup.reference().job.work {
            effects::compare(&expected.printed, &found.printed, job.plans(), self.tolerance, &mut findings);
        }
        findings
    }

    /// A variable or table without a partner, where it needs none.
    fn lone_state<'s>(&self, pair: compare::Pair<'s>) -> Option<&'s Seen> {
        let ([Some(seen), None] | [None, Some(seen)]) = pair else { return None };
        let may_be_alone = self.lineup.has_two_models || self.lineup.reference().job.setup.options.timing_only;
        (may_be_alone && matches!(seen.kind, SubjectKind::Variable | SubjectKind::Table)).then_some(seen)
    }

    /// State that only one of two models has must not change, since nothing in the other stands for that effect.
    pub(super) fn lone_changes(&mut self, expected: &StageRun<'a>, found: &StageRun<'a>) -> Result<Vec<Difference>> {
        let pairs = compare::pair_up(&expected.seen.values, &found.seen.values);
        let mut changed = [Vec::new(), Vec::new()];
        for (side, run) in [expected, found].into_iter().enumerate() {
            let own = pairs.iter().filter(|pair| pair[side].is_some());
            let mut lone = Vec::from_iter(own.filter_map(|&pair| self.lone_state(pair)));
            if lone.is_empty() || run.stage.job.setup.options.timing_only {
                continue;
            }
            let at_first =
                self.observer.observe(run.stage, RunSetting { only_initializes: true, ..run.setting }, None)?;
            let at_first = at_first.by_subject();
            lone.retain(|seen| at_first.get(&*seen.subject).is_none_or(|before| !before.is_same_as(seen)));
            changed[side] = lone;
        }
        let [one, other] = changed.each_ref().map(|lone| match &lone[..] {
            [] => "no change without a partner in the other model".into(),
            _ => {
                let subjects = crate::diagnose::abridged(lone.iter().map(|seen| seen.subject.clone()), 4, "");
                format!("a change to {}, which the other model lacks", Vec::from_iter(subjects).join(", "))
            }
        });
        Ok(changed.iter().flatten().map(|seen| Difference::new(seen.subject.clone(), &one, &other)).collect())
    }
}
