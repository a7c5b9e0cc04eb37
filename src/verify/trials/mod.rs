//! Runs every stage on each seed, then in other orders of events, until something differs.

mod two_runs;

use std::time::Instant;

use rustc_hash::FxHashSet;
use tpusim_tensor::setting;

use super::compare::{self, ComparisonFindings};
use super::coverage::Coverage;
use super::ledger::TrialLedger;
use super::observe::{Observation, Observer, RunSetting};
use super::stages::{Lineup, Stage};
use super::tolerance::Tolerance;
use super::{Difference, StageReport, Verification, VerifyOptions, effects};
use crate::report::FORMAT;
use crate::run::Workload;
use crate::session::Listener;
use crate::{Error, ErrorKind, Options, Result};

const SEEDED_TRIALS: u64 = 4;
/// Before a stage is blamed, the reference is run in so many other orders, to see what varies in the model itself.
const PROBES: u64 = 16;

struct Trials<'a> {
    lineup: &'a Lineup,
    observer: Observer<'a>,
    tolerance: Tolerance,
    how: &'a VerifyOptions,
    coverage: Coverage,
    ledger: TrialLedger,
    verification: Verification,
    /// Each seed with which the model itself fails.
    failures: Vec<(u64, Error)>,
    /// In this trial, once they are needed: the subjects that depend on the order of events in the reference too.
    unstable: Option<FxHashSet<String>>,
    /// See [`ComparisonFindings::excused`].
    excused: ComparisonFindings,
}

/// A stage's run, and how to repeat it.
struct StageRun<'a> {
    stage: &'a Stage,
    setting: RunSetting,
    seen: Observation,
}

/// A verification that is stopped has its finished trials.
pub(super) fn run(
    lineup: &Lineup,
    options: &Options,
    how: &VerifyOptions,
    tolerance: Tolerance,
    listener: &mut dyn Listener,
) -> Result<Verification> {
    let stage = |stage: &Stage| StageReport { name: stage.name.clone(), method: stage.method };
    let job = &lineup.last().job;
    let verification = Verification {
        format: FORMAT,
        stages: lineup.stages.iter().map(stage).collect(),
        idle_passes: lineup.idle_passes.clone(),
        schedules: how.schedules,
        notes: [job.notes(), lineup.notes.clone()].concat(),
        warnings: job.warnings().iter().map(|warning| warning.message.clone()).collect(),
        ..Verification::default()
    };
    let observer = Observer { listener, began: Instant::now() };
    let (coverage, ledger, failures, unstable, excused) = Default::default();
    let mut trials =
        Trials { lineup, observer, tolerance, how, coverage, ledger, verification, failures, unstable, excused };
    let count = how.trials.unwrap_or(if options.feeds.is_some() || options.timing_only { 1 } else { SEEDED_TRIALS });
    for number in 0..count {
        match trials.try_seed(options.seed.wrapping_add(number)) {
            Err(error) if error.kind() == ErrorKind::Stopped => {
                trials.verification.stopped = true;
                trials.verification.stop = Some(error.within(format!("trial {} of {count}", number + 1)));
            }
            difference => trials.verification.difference = difference?,
        }
        if !trials.verification.agrees() {
            break;
        }
    }
    trials.conclude()
}

/// Sets apart what a model does on some inputs from what ends the whole verification.
fn outcome<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Stopped) => Err(error),
        result => Ok(result),
    }
}

/// The words for a trial's seed.
fn seeded(seed: u64) -> String {
    setting::Setting::Seed.at(setting::Value::Number(seed))
}

impl<'a> Trials<'a> {
    fn observe(
        &mut self,
        stage: &'a Stage,
        setting: RunSetting,
        coverage: Option<&mut Coverage>,
    ) -> Result<Result<StageRun<'a>>> {
        outcome(self.observer.observe(stage, setting, coverage).map(|seen| StageRun { stage, setting, seen }))
    }

    fn try_seed(&mut self, seed: u64) -> Result<Option<Difference>> {
        let (reference, setting) = (self.lineup.reference(), RunSetting { seed, ..RunSetting::default() });
        let mut at_last = self.observe(self.lineup.last(), setting, None)?;
        let mut coverage = Coverage::default();
        let mut expected = match self.observe(reference, setting, Some(&mut coverage))? {
            Ok(expected) => expected,
            Err(own) => {
                self.failures.push((seed, at_last.err().unwrap_or(own.within("interpreted as it is written"))));
                return Ok(None);
            }
        };
        self.unstable = None;
        let difference = self.first_difference(&mut expected, &mut at_last)?;
        self.coverage.merge(coverage);
        self.count(&expected.seen, at_last.as_ref().ok().map(|run| &run.seen));
        let Some(difference) = difference else { return Ok(None) };
        let mut inputs = match &reference.job.work {
            Workload::Graph(job) => job.inputs(seed)?,
            Workload::Hlo(job) => job.inputs(seed)?,
        };
        inputs.extend(expected.seen.replies);
        Ok(Some(Difference { seed, inputs: crate::Array::named(inputs), ..difference }))
    }

    fn count(&mut self, expected: &Observation, found: Option<&Observation>) {
        const RACE: &str = "it depends on the order of events";
        self.verification.trials += 1;
        let Some(found) = found else { return };
        let is_unstable = |subject: &str| self.unstable.as_ref().is_some_and(|unstable| unstable.contains(subject));
        for pair in compare::pair_up(&expected.values, &found.values) {
            match pair {
                [Some(seen), _] if is_unstable(&seen.subject) => self.ledger.skip(&seen.subject, RACE),
                [Some(seen), Some(_)] => self.ledger.add(seen),
                [Some(seen), None] => self.ledger.skip(&seen.subject, "only the first has it"),
                [None, Some(seen)] => self.ledger.skip(&seen.subject, "only the second has it"),
                [None, None] => {}
            }
        }
        for (subject, why) in expected.unreadable.iter().chain(&found.unreadable).chain(&self.lineup.left_out) {
            self.ledger.skip(subject, why);
        }
        let mut lines = 0;
        for subject in expected.printed.iter().map(|line| effects::subject(line.replica)) {
            if is_unstable(&subject) { self.ledger.skip(&subject, RACE) } else { lines += 1 }
        }
        self.verification.printed_lines = self.verification.printed_lines.max(lines);
    }

    fn first_difference(
        &mut self,
        expected: &mut StageRun<'a>,
        at_last: &mut Result<StageRun<'a>>,
    ) -> Result<Option<Difference>> {
        let lineup = self.lineup;
        for stage in lineup.stages.iter().take(lineup.stages.len() - 1).skip(1) {
            let mut found = self.observe(stage, expected.setting, None)?;
            if let Some(difference) = self.judge(stage, expected, &mut found)? {
                return Ok(Some(difference));
            }
        }
        match (self.judge(lineup.last(), expected, at_last)?, at_last) {
            (None, Ok(usual)) => self.first_race(expected, usual),
            (difference, _) => Ok(difference),
        }
    }

    fn judge(
        &mut self,
        stage: &Stage,
        expected: &mut StageRun<'a>,
        found: &mut Result<StageRun<'a>>,
    ) -> Result<Option<Difference>> {
        let mut differences = match found {
            Ok(found) => [self.beyond_rounding(expected, found)?, self.lone_changes(expected, found)?].concat(),
            Err(error) if error.kind() == ErrorKind::Transfer => {
                let place = if self.lineup.has_two_models { "in" } else { "after" };
                return Err(error.clone().within(format!(
                    "{place} {}, with {}",
                    stage.name,
                    seeded(expected.setting.seed)
                )));
            }
            Err(error) => vec![failure(error)],
        };
        self.drop_unstable(&mut differences, expected)?;
        Ok(differences.into_iter().next().map(|difference| Difference { stage: stage.name.clone(), ..difference }))
    }

    fn drop_unstable(&mut self, differences: &mut Vec<Difference>, expected: &mut StageRun<'a>) -> Result<()> {
        if !differences.is_empty() && self.unstable.is_none() {
            self.unstable = Some(self.probe(expected)?);
        }
        differences.retain(|it| self.unstable.as_ref().is_none_or(|unstable| !unstable.contains(&it.subject)));
        Ok(())
    }

    fn probe(&mut self, expected: &mut StageRun<'a>) -> Result<FxHashSet<String>> {
        let (reference, mut unstable) = (expected.stage, FxHashSet::default());
        for schedule in (1..=PROBES).filter(|_| reference.module.is_none()) {
            let setting = RunSetting { schedule: Some(schedule), ..expected.setting };
            let Ok(found) = self.observe(reference, setting, None)? else { continue };
            for Difference { subject, .. } in self.compare(&expected.seen, &found.seen).differences {
                let warning = format!(
                    "Even in the reference, {subject} depends on the order of events, so it can't be compared. Order \
                     the ops that it depends on with control edges."
                );
                let warnings = &mut self.verification.warnings;
                if unstable.insert(subject) && !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        Ok(unstable)
    }

    /// An order may differ from the usual one in its values, or from the reference in the order of its lines.
    fn first_race(&mut self, expected: &mut StageRun<'a>, usual: &mut StageRun<'a>) -> Result<Option<Difference>> {
        for schedule in (1..=self.how.schedules).map(Some) {
            let mut differences = match self.observe(usual.stage, RunSetting { schedule, ..usual.setting }, None)? {
                Ok(mut found) => match self.beyond_rounding(usual, &mut found)? {
                    none if none.is_empty() => self.beyond_rounding(expected, &mut found)?,
                    some => some,
                },
                Err(error) => vec![failure(&error)],
            };
            if self.how.excuses_own_races {
                self.drop_unstable(&mut differences, expected)?;
            }
            if let Some(difference) = differences.into_iter().next() {
                return Ok(Some(Difference { stage: usual.stage.name.clone(), schedule, ..difference }));
            }
        }
        Ok(None)
    }

    fn conclude(mut self) -> Result<Verification> {
        if let Some((seed, error)) = self.failures.first() {
            if self.verification.trials == 0 && !self.verification.stopped {
                return Err(error.clone());
            }
            let (count, error) = (self.failures.len() as u64, error.to_string());
            self.verification.warnings.push(format!(
                "The model itself failed in {}, where nothing could be compared. With {}: {}",
                crate::units::count(count, "trial"),
                seeded(*seed),
                error.lines().next().unwrap_or_default(),
            ));
        }
        self.verification.notes.extend(self.excused.excused.map(|(distance, subject)| {
            format!(
                "Some numbers differ by more than the tolerance, but other rounding moves them as far. The largest \
                 such difference is {distance:.2e}, in {subject}."
            )
        }));
        if self.verification.trials > 0 {
            self.verification.unreached = self.coverage.unreached(self.lineup.reference());
        }
        self.ledger.settle(&mut self.verification);
        Ok(self.verification)
    }
}

fn failure(error: &Error) -> Difference {
    Difference::new("the run".into(), "success", format!("an error: {error}"))
}
