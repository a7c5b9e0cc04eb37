//! A verification for a terminal.

use std::fmt;

use tpusim_tensor::setting::{Setting, Value};

use super::{Difference, Method, Verification};
use crate::diagnose::abridged;
use crate::report::table::{Table, heading, wrapped};
use crate::units::count;

const MOST_LISTED: usize = 12;

/// Without styles.
impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", anstream::adapter::strip_str(&self.styled()))?;
        self.inconclusive.iter().try_for_each(|why| writeln!(f, "\n{why}"))?;
        self.difference.iter().try_for_each(|difference| writeln!(f, "\n{difference}"))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Difference { stage, subject, expected, found, seed, .. } = self;
        match self.schedule {
            Some(_) => write!(f, "a race: {subject} depends on the order of events")?,
            None => write!(f, "{subject} differs, first in: {stage}")?,
        }
        if let Some(index) = self.index.as_ref().filter(|index| !index.is_empty()) {
            write!(f, "\n  in {}, the first at {index:?}", count(self.differing as u64, "element"))?;
        }
        write!(f, "\n  expected {expected}\n  found {found}")?;
        let seed = Setting::Seed.at(Value::Number(*seed));
        match self.schedule.map(|schedule| Setting::Schedule.at(Value::Number(schedule))) {
            Some(schedule) => write!(f, "\n  `{}` replays it with {seed} {schedule}", Setting::Run),
            None => write!(f, "\n  the trial had {seed}"),
        }
    }
}

impl Verification {
    /// All but the difference.
    pub(crate) fn styled(&self) -> String {
        let sections = [self.stages_section(), self.findings(&[])];
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }

    /// All but the stages and the difference, after these notes.
    pub(crate) fn findings(&self, notes: &[String]) -> String {
        let notes = notes.iter().chain(self.notes.iter().filter(|note| !notes.contains(note)));
        let notes = notes.map(|note| wrapped("note: ", note));
        let remarks = notes.chain(self.warnings.iter().map(|warning| wrapped("warning: ", warning)));
        let remarks = remarks.map(|line| line + "\n").collect();
        let unreached = self.list("Not reached by any trial, so not verified", &self.unreached);
        let uncompared = self.list("Not compared", &self.uncompared);
        let sections = [unreached, uncompared, remarks, self.verdict()];
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }

    fn stages_section(&self) -> String {
        let faulty = self.difference.as_ref().and_then(|difference| {
            let at = self.stages.iter().position(|stage| stage.name == difference.stage)?;
            Some((at, if difference.schedule.is_some() { "has a race" } else { "differs" }))
        });
        let mut table = Table::new(&["", "", ""]);
        for (number, stage) in self.stages.iter().enumerate() {
            let verdict = match faulty {
                Some((at, fault)) if at == number => fault,
                Some((at, _)) if at < number => "not judged",
                _ if number == 0 => "the reference",
                _ if self.trials == 0 || self.inconclusive.is_some() => "not judged",
                _ => "agrees",
            };
            let method = if stage.method == Method::Interpreted { "interpreted" } else { "simulated" };
            table.row([&stage.name, method, verdict]);
        }
        let idle = match &self.idle_passes[..] {
            [] => String::new(),
            passes => wrapped("  nothing to do for ", &passes.join(", ")) + "\n",
        };
        format!("{}\n{table}{idle}", heading("Stages"))
    }

    fn list(&self, title: &str, entries: &[String]) -> String {
        if entries.is_empty() || self.difference.is_some() {
            return String::new();
        }
        let hint = format!("; {} has them all", Setting::WholeAnswer);
        let lines = abridged(entries.iter().cloned(), MOST_LISTED, &hint);
        let lines: String = lines.map(|line| wrapped("  ", &line) + "\n").collect();
        format!("{}\n{lines}", heading(title))
    }

    fn verdict(&self) -> String {
        if self.difference.is_some() || self.inconclusive.is_some() {
            return String::new();
        } else if self.trials == 0 {
            return "Stopped before any trial was finished.\n".into();
        }
        let compared = [
            (self.outputs, "output"),
            (self.variables, "variable"),
            (self.tables, "table"),
            (self.printed_lines, "printed line"),
            (self.summaries, "summary value"),
        ];
        let present = compared.into_iter().filter(|&(number, noun)| number > 0 || noun == "output");
        let compared = Vec::from_iter(present.map(|(number, noun)| count(number as u64, noun))).join(", ");
        let orders = match self.schedules {
            0 => String::new(),
            schedules => format!(", each in {}", count(schedules, "more order")),
        };
        let start = if self.stopped { "Stopped early. Until then, no" } else { "No" };
        let trials = count(self.trials, "trial");
        wrapped("", &format!("{start} difference beyond rounding in {trials}{orders}: {compared}.")) + "\n"
    }
}
