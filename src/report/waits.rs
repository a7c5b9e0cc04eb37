//! The places at which a session's caller waits, and so leaves the device idle.

use serde::{Deserialize, Serialize};

use super::Report;
use super::table::Table;
use super::text::costliest;
use crate::graph::Name;
use crate::session::{WaitCause, WaitTally, Waits};
use crate::units::time;

/// The caller's waits at one place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct WaitReport {
    /// As the caller named it: for a script, `file:line`.
    pub source: String,
    /// What it waits for.
    pub cause: WaitCause,
    /// In the whole run.
    pub count: u64,
    /// How long in a step no launch is under way because of them, with the start of the launch after each.
    pub idle_ns: f64,
    /// With advice: how much shorter a step is without them, found by simulating again.
    pub gain_ns: Option<f64>,
}

/// Those that leave the device idle, the costliest first.
pub(super) fn rows(waits: &Waits, steps: u64) -> Vec<WaitReport> {
    let row = |((site, cause), tally): (&(Name, WaitCause), &WaitTally)| WaitReport {
        source: site.to_string(),
        cause: *cause,
        count: tally.count,
        idle_ns: tally.idle.ns() / steps as f64,
        gain_ns: None,
    };
    let mut rows: Vec<WaitReport> = waits.sites.iter().map(row).filter(|row| row.idle_ns > 0.0).collect();
    rows.sort_by(|a, b| b.idle_ns.total_cmp(&a.idle_ns));
    rows
}

impl WaitReport {
    /// Its file and line without the folders.
    pub(crate) fn label(&self) -> &str {
        self.source.rsplit(['/', '\\']).next().unwrap_or_default()
    }
}

impl Report {
    pub(super) fn waits_section(&self) -> String {
        let mut table = Table::new(&["the host waits at", "for", ">times", ">device idle", ">gain without"]);
        let (rows, omitted) = costliest(self.waits.iter().collect(), |wait| wait.idle_ns);
        for wait in rows {
            let gain = wait.gain_ns.map_or_else(|| "-".into(), time);
            table.row([wait.label(), wait.cause.words(), &wait.count.to_string(), &time(wait.idle_ns), &gain]);
        }
        table.section("Where the device waits for the host to ask", &omitted)
    }
}
