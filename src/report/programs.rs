//! The report's row for each compiled program.

use serde::{Deserialize, Serialize};
use tpusim_machine::{Chip, CoreTally, ProgramTally, Time, Unit};

use super::Report;
use super::table::Table;
use super::text::costliest;
use crate::units::time;

/// One compiled program, as the first core of each of its launches saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ProgramReport {
    /// Of its module or cluster, with a number if an earlier program has the same.
    pub name: String,
    /// In the whole run.
    pub launches: u64,
    /// How many run it.
    pub cores: usize,
    /// On the core, in a step. The next three add up to it.
    pub time_ns: f64,
    /// In its instructions.
    pub compute_ns: f64,
    /// Held up by collectives, and waiting for the other cores to reach them.
    pub collective_ns: f64,
    /// Waiting for the host.
    pub host_stall_ns: f64,
    /// Of one core, in a step, without those that it leaves to the host. A multiply-add is two.
    pub flops: f64,
    /// Its FLOPs over those of the chip's nominal bfloat16 peak in its time.
    pub share_of_peak: f64,
    /// With its arguments and results, and without any other buffer.
    pub peak_hbm_bytes: u64,
}

pub(super) fn rows(programs: &[ProgramTally], steps: u64, chip: &Chip) -> Vec<ProgramReport> {
    let per_step = |time: Time| time.ns() / steps as f64;
    let row = |tally: &ProgramTally| {
        let CoreTally { busy, exposed, host_stall, peer_stall, .. } = tally.on_core;
        let time_ns = per_step(busy + host_stall + peer_stall);
        let flops = tally.ops().filter(|op| op.bound != Unit::Host).fold(0.0, |sum, op| sum + op.flops) / steps as f64;
        ProgramReport {
            name: tally.name.to_string(),
            launches: tally.launches,
            cores: tally.cores,
            time_ns,
            compute_ns: per_step(busy - exposed),
            collective_ns: per_step(exposed + peer_stall),
            host_stall_ns: per_step(host_stall),
            flops,
            share_of_peak: if time_ns > 0.0 { flops / (chip.peak_flops() * time_ns * 1e-9) } else { 0.0 },
            peak_hbm_bytes: tally.program.memory().peak_bytes,
        }
    };
    programs.iter().filter(|tally| tally.launches > 0).map(row).collect()
}

impl Report {
    /// Only for a script: a model's step is about its one program, or about the trips of its clusters.
    pub(super) fn programs_section(&self) -> String {
        let mut table =
            Table::new(&["name", ">launches", ">time", ">compute", ">collectives", ">waiting", ">FLOPs", ">of peak"]);
        let (mut rows, omitted) =
            costliest(self.programs.iter().filter(|_| self.script.is_some()).collect(), |it| it.time_ns);
        rows.sort_by(|a, b| b.time_ns.total_cmp(&a.time_ns));
        for row in rows {
            let times = [row.time_ns, row.compute_ns, row.collective_ns, row.host_stall_ns].map(time);
            let flops = if row.flops == 0.0 { "0".into() } else { format!("{:.1e}", row.flops) };
            let work = [flops, format!("{:.0}%", 100.0 * row.share_of_peak)];
            table.row([row.name.clone(), row.launches.to_string()].into_iter().chain(times).chain(work));
        }
        table.section("Programs", &omitted)
    }
}
