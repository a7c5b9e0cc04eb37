//! A benchmark's report for a terminal.

use super::table::{Table, heading, joined, wrapped};
use super::text::{cores, costliest, worst};
use super::{ChannelReport, Latency, PathPart, Report, Stages, TripKind};
use crate::units::{count, time};

const PATH_PARTS_SHOWN: usize = 8;
const ADVICE_SHOWN: usize = 5;

impl Report {
    pub(crate) fn styled_profile(&self) -> String {
        joined([
            self.step_section(),
            self.advice_section(),
            self.path_section(),
            self.waits_section(),
            self.cost_section(),
            self.launch_work_section(),
            self.host_copies_section(),
            self.stages_section(),
            self.percentiles_section(),
            self.remarks_section(),
        ])
    }

    pub(super) fn advice_section(&self) -> String {
        let lines: String =
            self.advice.iter().take(ADVICE_SHOWN).map(|advice| wrapped("  - ", &advice.text) + "\n").collect();
        if lines.is_empty() { lines } else { format!("{}\n{lines}", heading("Advice, with simulated gains")) }
    }

    fn path_section(&self) -> String {
        let (shown, rest) = self.critical_path.split_at(self.critical_path.len().min(PATH_PARTS_SHOWN));
        let mut table = Table::new(&["", ">", ">", ""]);
        for part in shown {
            table.row([part.words()].into_iter().chain(self.share_of_step(part.time_ns)));
        }
        if !rest.is_empty() {
            let time_ns = rest.iter().map(|part| part.time_ns).sum();
            table.row([count(rest.len() as u64, "smaller part")].into_iter().chain(self.share_of_step(time_ns)));
        }
        table.section("Critical path", "")
    }

    fn cost_section(&self) -> String {
        let (trips, omitted) = costliest(self.trips.iter().collect(), |trip| trip.stall_ns);
        let mut table = Table::new(&["name", "kind", ">a step", ">stalls", ">hidden", ">step if free"]);
        for trip in &trips {
            let each_step = trip.count as f64 / (self.steps * trip.cores as u64) as f64;
            table.row([
                trip.label(),
                trip.kind.words().into(),
                format!("{}×", (each_step * 100.0).round() / 100.0),
                time(trip.stall_ns),
                time(trip.hidden_ns),
                trip.step_if_free_ns.map_or_else(|| "-".into(), time),
            ]);
        }
        table.section("What each trip costs a step", &omitted)
    }

    fn stages_section(&self) -> String {
        let (trips, _) = costliest(self.trips.iter().collect(), |trip| trip.stall_ns);
        let mut table = Table::new(&["name", ">mean", ">queue", ">fixed", ">wire", ">convert", ">host work"]);
        for trip in &trips {
            let Stages { queue, fixed, wire, convert, host_work } = trip.stages_ns;
            let work = if trip.kind == TripKind::RoundTrip { time(host_work) } else { "-".into() };
            let times = [trip.latency_ns.mean, queue, fixed, wire, convert].map(time);
            table.row([trip.label()].into_iter().chain(times).chain([work]));
        }
        table.section("What one trip is made of", "")
    }

    fn percentiles_section(&self) -> String {
        let mut table = Table::new(&["", "", ">p50", ">p90", ">p99", ">p99.9", ">max"]);
        let mut row = |name: &str, kind: String, percentiles: [f64; 5]| {
            table.row([name.into(), kind].into_iter().chain(percentiles.map(time)));
        };
        row("step", String::new(), self.step_latency_ns.percentiles());
        let round_trips = self.trips.iter().filter(|trip| trip.kind == TripKind::RoundTrip).collect();
        for trip in costliest(round_trips, |trip| trip.stall_ns).0 {
            row(&trip.label(), trip.kind.words().into(), trip.latency_ns.percentiles());
        }
        let (groups, omitted) = self.channel_rows();
        for group in groups {
            let rank = |at: usize| worst(&group, |channel: &ChannelReport| channel.latency_ns.percentiles()[at]);
            row(
                &self.channel_label(group[0]),
                format!("{}, {}", group[0].direction.words(), cores(&group)),
                std::array::from_fn(rank),
            );
        }
        table.section("Latencies, with each channel's cores", &omitted)
    }
}

impl Latency {
    fn percentiles(&self) -> [f64; 5] {
        [self.p50, self.p90, self.p99, self.p999, self.max]
    }
}

impl PathPart {
    fn words(&self) -> String {
        let what = match self.kind.as_str() {
            "launch" => return "launch".into(),
            "caller" => return "the host's requests".into(),
            "compute" => return format!("compute, bound by {}", self.name),
            "queue" => "queueing",
            "fixed" => "fixed latency",
            "convert" => "layout conversion",
            "host_work" => "host work",
            other => other,
        };
        format!("{what} of {}", self.name)
    }
}
