//! The report for a terminal.

use std::fmt::{self, Write};

use indexmap::IndexMap;
use tpusim_tensor::Setting;

use super::table::{Table, heading, joined, wrapped};
use super::{ChannelReport, Direction, Report, TripKind, TripReport};
use crate::units::{bytes, count, time};

/// Longer tables keep the rows that cost most; the JSON has them all.
const MOST_ROWS: usize = 16;
const BAR_WIDTH: f64 = 30.0;

/// Without styles.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let styled =
            if self.critical_path.is_empty() || self.script.is_some() { self.styled() } else { self.styled_profile() };
        write!(f, "{}", anstream::adapter::strip_str(&styled))
    }
}

impl Report {
    pub(crate) fn styled(&self) -> String {
        if let Some(reason) = &self.untimed {
            let step = format!("{}\n{}\n", heading("Step: not timed"), wrapped("  ", &format!("{reason}.")));
            return joined([step, self.remarks_section()]);
        }
        let advice = if self.script.is_some() { self.advice_section() } else { String::new() };
        joined([
            self.step_section(),
            self.programs_section(),
            advice,
            self.waits_section(),
            self.trips_section(),
            self.launch_work_section(),
            self.channels_section(),
            self.host_copies_section(),
            self.remarks_section(),
        ])
    }

    pub(crate) fn step_section(&self) -> String {
        let place = match self.cores {
            0 => "the host".into(),
            cores => format!("{} of {}", count(cores as u64, "core"), self.chip),
        };
        let steps = if self.steps > 1 { format!(", the mean of {} steps", self.steps) } else { String::new() };
        let stopped = if self.stopped { ", until the run was stopped" } else { "" };
        let subject = self.script.as_deref().unwrap_or("Step");
        let mut text = heading(&format!("{subject}: {} on {place}{steps}{stopped}", time(self.step_ns))) + "\n";
        if self.cores == 0 {
            return text;
        }
        let on_core = self.launch_ns + self.device_busy_ns + self.host_stall_ns + self.peer_stall_ns;
        let parts = [
            ("launch", self.launch_ns, true),
            ("compute", self.device_busy_ns - self.collective_exposed_ns, true),
            ("exposed collectives", self.collective_exposed_ns, self.collective_hidden_ns > 0.0),
            ("waiting for the host", self.host_stall_ns, true),
            ("waiting for other cores", self.peer_stall_ns, false),
            (if self.script.is_some() { "idle" } else { "before and after" }, self.step_ns - on_core, false),
        ];
        let mut table = Table::new(&["", ">", ">", ""]);
        for (name, part, _) in parts.into_iter().filter(|&(_, part, always)| always || part >= 1.0) {
            table.row([name.into()].into_iter().chain(self.share_of_step(part)));
        }
        text += &table.to_string();
        if self.collective_hidden_ns >= 1.0 {
            writeln!(text, "  {} of collectives are hidden behind other work", time(self.collective_hidden_ns)).ok();
        }
        writeln!(text, "  peak HBM {} of {}", bytes(self.peak_hbm_bytes), bytes(self.hbm_capacity_bytes)).ok();
        text.extend(self.bridge.map(|bridge| format!("  partitioned as by TensorFlow's {} bridge\n", bridge.words())));
        text
    }

    /// A time, its percentage and its bar.
    pub(super) fn share_of_step(&self, nanoseconds: f64) -> [String; 3] {
        let share = (nanoseconds / self.step_ns.max(f64::MIN_POSITIVE)).min(1.0);
        [time(nanoseconds), format!("{:.0}%", share * 100.0), "█".repeat((share * BAR_WIDTH).round() as usize)]
    }

    fn trips_section(&self) -> String {
        let mut table = Table::new(&["name", "kind", ">count", ">each", ">host work", ">stall/step", ">hidden/step"]);
        let (trips, omitted) = costliest(self.trips.iter().collect(), |trip| trip.stall_ns);
        for trip in &trips {
            let work = if trip.kind == TripKind::RoundTrip { time(trip.stages_ns.host_work) } else { "-".into() };
            let (each, stall, hidden) = (time(trip.latency_ns.mean), time(trip.stall_ns), time(trip.hidden_ns));
            table.row([&trip.label(), trip.kind.words(), &trip.count.to_string(), &each, &work, &stall, &hidden]);
        }
        table.section("Trips to the host", &omitted)
    }

    /// The cores of one program, key and direction share a row.
    pub(super) fn channel_rows(&self) -> (Vec<Vec<&ChannelReport>>, String) {
        let mut groups = IndexMap::<_, Vec<&ChannelReport>>::new();
        for channel in &self.channels {
            groups.entry((&channel.program, &channel.key, channel.direction)).or_default().push(channel);
        }
        costliest(groups.into_values().collect(), |group| worst(group, |channel| channel.stall_ns))
    }

    /// JAX's keys are bare numbers, which mean nothing without their trip.
    pub(super) fn channel_label(&self, channel: &ChannelReport) -> String {
        let is_own = |trip: &&TripReport| trip.program == channel.program && trip.keys.contains(&channel.key);
        match self
            .trips
            .iter()
            .find(is_own)
            .filter(|trip| channel.key.parse::<u64>().is_ok() && trip.name != trip.keys[0])
        {
            Some(trip) => format!("{} of {}", channel.key, trip.name),
            None => channel.key.clone(),
        }
    }

    fn channels_section(&self) -> String {
        let (groups, omitted) = self.channel_rows();
        let mut table = Table::new(&["key", "core", "direction", ">count", ">bytes", ">p50", ">max"]);
        for group in &groups {
            table.row([
                self.channel_label(group[0]),
                cores(group),
                group[0].direction.words().into(),
                group.iter().map(|channel| channel.count).sum::<u64>().to_string(),
                bytes(group.iter().map(|channel| channel.bytes).sum()),
                time(worst(group, |channel| channel.latency_ns.p50)),
                time(worst(group, |channel| channel.latency_ns.max)),
            ]);
        }
        table.section("Channels", &omitted)
    }

    pub(crate) fn remarks_section(&self) -> String {
        let range = self.step_range.iter().map(|range| {
            let ends = [range.low_latency_ns, range.high_latency_ns, range.low_ns, range.high_ns].map(time);
            let ([least, most, low, high], takes) = (ends, if range.simulated { "takes" } else { "stays within" });
            let lead = match range.from_chip_file {
                true => "With the chip file's",
                false => {
                    "No measurement of a whole round trip is published; this one is built from measured parts. With"
                }
            };
            format!("{lead} {least} to {most} each way, the step {takes} {low} to {high}.")
        });
        let notes = self.notes.iter().cloned().chain(range).map(|note| wrapped("note: ", &note));
        let warnings = self.warnings.iter().map(|warning| wrapped("warning: ", warning));
        notes.chain(warnings).map(|line| line + "\n").collect()
    }
}

/// The rows to show, and a line on those left out.
pub(super) fn costliest<T>(mut rows: Vec<T>, cost: impl Fn(&T) -> f64) -> (Vec<T>, String) {
    if rows.len() <= MOST_ROWS {
        return (rows, String::new());
    }
    rows.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    let omitted =
        format!("  and {} more, which cost no more; {} has them all\n", rows.len() - MOST_ROWS, Setting::WholeAnswer);
    rows.truncate(MOST_ROWS);
    (rows, omitted)
}

pub(super) fn cores(group: &[&ChannelReport]) -> String {
    match *group {
        [only] => only.core.to_string(),
        [first, .., last] if last.core - first.core + 1 == group.len() => format!("{}-{}", first.core, last.core),
        _ => count(group.len() as u64, "core"),
    }
}

pub(super) fn worst(group: &[&ChannelReport], of: impl Fn(&ChannelReport) -> f64) -> f64 {
    group.iter().map(|channel| of(channel)).fold(0.0, f64::max)
}

impl Direction {
    pub(crate) fn of(direction: tpusim_machine::Direction) -> Direction {
        match direction {
            tpusim_machine::Direction::ToHost => Direction::ToHost,
            tpusim_machine::Direction::ToDevice => Direction::ToDevice,
        }
    }

    pub(crate) fn words(self) -> &'static str {
        if self == Direction::ToHost { "to host" } else { "to device" }
    }
}

impl TripKind {
    pub(super) fn words(self) -> &'static str {
        match self {
            TripKind::RoundTrip => "round trip",
            TripKind::ToHost => Direction::ToHost.words(),
            TripKind::ToDevice => Direction::ToDevice.words(),
        }
    }
}

impl TripReport {
    /// Its name, and its file and line without the folders.
    pub fn label(&self) -> String {
        format!("{} {}", self.name, self.source.rsplit(['/', '\\']).next().unwrap_or_default()).trim_end().into()
    }
}
