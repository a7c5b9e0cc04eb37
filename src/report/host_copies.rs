//! The copies that programs make to and from the host's memory: offloaded arrays, and the ends of work on the host.

use serde::{Deserialize, Serialize};
use tpusim_machine::{HostCopyTally, ProgramTally};

use super::fold::source;
use super::table::Table;
use super::text::costliest;
use super::{Direction, Report};
use crate::units::{bytes, time};

/// One such copy, as the first core of each launch saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HostCopyReport {
    /// The user's name for the array or for what moves it, else its instruction's.
    pub name: String,
    /// `file:line`, if the model says.
    pub source: String,
    /// The program that makes it.
    pub program: String,
    /// Which way it goes.
    pub direction: Direction,
    /// In the whole run.
    pub count: u64,
    /// In the whole run, with the padding.
    pub bytes: u64,
    /// For how much of a step it has the link.
    pub time_ns: f64,
    /// How long the core stands still for it in a step, and for the copies that it queues behind.
    pub stall_ns: f64,
}

pub(super) fn rows(programs: &[ProgramTally], steps: u64) -> Vec<HostCopyReport> {
    let row = |program: &ProgramTally, copy: HostCopyTally| HostCopyReport {
        name: if copy.source.op_name.is_empty() { &copy.name } else { &copy.source.op_name }.to_string(),
        source: source(&copy.source),
        program: program.name.to_string(),
        direction: Direction::of(copy.direction),
        count: copy.count,
        bytes: copy.bytes,
        time_ns: copy.time.ns() / steps as f64,
        stall_ns: copy.stall.ns() / steps as f64,
    };
    programs.iter().flat_map(|program| program.host_copies().map(move |copy| row(program, copy))).collect()
}

impl Report {
    pub(super) fn host_copies_section(&self) -> String {
        let mut table = Table::new(&["name", "to", ">count", ">each", ">link/step", ">stall/step"]);
        let (rows, omitted) = costliest(self.host_copies.iter().collect(), |copy| copy.stall_ns);
        for copy in rows {
            let to = if copy.direction == Direction::ToHost { "host" } else { "device" };
            let (count, each) = (copy.count.to_string(), bytes(copy.bytes / copy.count.max(1)));
            table.row([&copy.name, to, &count, &each, &time(copy.time_ns), &time(copy.stall_ns)]);
        }
        table.section("Transfers to and from the host's memory", &omitted)
    }
}
