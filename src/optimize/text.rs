//! An optimization for a terminal.

use std::fmt;

use super::{Change, Optimization, Step};
use crate::report::table::{heading, joined, wrapped};
use crate::units::{bytes, time};

/// Without styles.
impl fmt::Display for Optimization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", anstream::adapter::strip_str(&self.styled()))
    }
}

impl Optimization {
    pub(crate) fn styled(&self) -> String {
        let findings = match &self.verification {
            Some(verification) => verification.findings(&self.notes),
            None => self.notes.iter().map(|note| wrapped("note: ", note) + "\n").collect(),
        };
        joined([self.summary(), self.changes_section(), findings])
    }

    fn summary(&self) -> String {
        let Optimization { chip, before, after, .. } = self;
        if self.changes.is_empty() {
            let step = heading(&format!("Step: {} on {chip}", time(before.step_ns)));
            return format!("{step}\n  No change to its transfers makes it shorter, so the model stays as it is.\n");
        }
        let (step, factor) = (time(after.step_ns), before.step_ns / after.step_ns);
        let mut text =
            heading(&format!("Step: {step} on {chip}, from {}; {factor:.2} times as fast", time(before.step_ns)))
                + "\n";
        let range = |step: &Step| step.range_ns.map(|[low, high]| format!("{} to {}", time(low), time(high)));
        if let Some((before, after)) = range(before).zip(range(after)) {
            text += &format!("  over the link's plausible latencies {after}, from {before}\n");
        }
        text + &format!("  peak HBM {}, from {}\n", bytes(after.peak_hbm_bytes), bytes(before.peak_hbm_bytes))
    }

    fn changes_section(&self) -> String {
        let entry = |(number, change): (usize, &Change)| {
            let lead = format!("  {number}. ");
            let indent = " ".repeat(lead.len());
            let first =
                wrapped(&lead, &format!("{} ({}): {} less a step.", change.text, change.pass, time(change.gain_ns)));
            let caveats = change.caveats.iter().map(|caveat| format!("Mind: {caveat}."));
            let others = [format!("In the source: {}.", change.edit)].into_iter().chain(caveats);
            others.fold(first + "\n", |all, line| all + &wrapped(&indent, &line) + "\n")
        };
        let entries: String = (1..).zip(&self.changes).map(entry).collect();
        if entries.is_empty() {
            entries
        } else {
            format!("{}\n{entries}", heading("Changes, each on top of those before"))
        }
    }
}
