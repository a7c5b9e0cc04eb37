//! Makes a report of a run's tally.

use rustc_hash::{FxHashMap, FxHashSet};
use tpusim_hlo::{Metadata, ValueName};
use tpusim_machine::{ChannelTally, Latencies, OpTally, Program, ProgramTally, Time, TripTally};

use super::{
    Buffer, ChannelReport, Direction, FORMAT, Facts, GraphFacts, Latency, LaunchWork, OpReport, Report, Stages,
    TripKind, TripReport,
};
use crate::graph::region_name;
use crate::session::Session;
use crate::units;

/// A trip, with its first value and the graph that makes it.
type Made<'a> = (TripReport, &'a ValueName, Option<&'a GraphFacts<'a>>);

/// By program and key.
type ChannelsByKey<'a> = FxHashMap<(u32, &'a str), Vec<&'a ChannelTally>>;

impl Report {
    pub(crate) fn new<'a>(session: &'a Session, facts: &Facts<'_>) -> Report {
        let (tally, chip) = (session.machine.tally(), &session.conditions.chip);
        let steps = tally.steps.count().max(1);
        let per_step = |time: Time| time.ns() / steps as f64;
        let slowest =
            tally.cores.iter().rev().max_by_key(|core| core.busy + core.host_stall).copied().unwrap_or_default();
        let memory = session.ledger.books().peak.clone();
        let mut used: Vec<&ChannelTally> =
            tally.channels.iter().filter(|channel| channel.latency.count() > 0).collect();
        let mut by_key = ChannelsByKey::default();
        used.iter().for_each(|&channel| by_key.entry((channel.program, &channel.key)).or_default().push(channel));
        let keys = tally.trips.iter().flat_map(|it| it.trip.keys().map(|key| (it.program, key)));
        let order: FxHashMap<(u32, &str), usize> = keys.zip(0..).collect();
        used.sort_by_key(|it| (order.get(&(it.program, &*it.key)).copied(), it.direction, it.core));
        let programs: FxHashMap<u32, &str> = tally.trips.iter().map(|it| (it.program, &*it.program_name)).collect();

        let made = |trip: &'a TripTally| {
            let report = trip_report(trip, &by_key, steps, tally.steps.total())?;
            Some((report, trip.trip.name(), facts.graph_of(session, trip.program)))
        };
        let mut trips: Vec<Made> = tally.trips.iter().filter_map(made).collect();
        name_trips(&mut trips);
        let of_graph = |graph| super::launch_work::rows(graph, session, steps);
        let launch_work: Vec<_> = facts.graphs.iter().map(of_graph).collect();
        let soft = |(graph, work): (_, &Vec<_>)| soft_placement_note(graph, &trips, work);
        let soft_notes: Vec<String> = facts.graphs.iter().zip(&launch_work).filter_map(soft).collect();
        let mut report = Report {
            format: FORMAT,
            chip: chip.name.to_string(),
            bridge: facts.bridge(),
            launch_work: launch_work.into_iter().flatten().map(|(_, work)| work).collect(),
            cores: tally.cores.iter().filter(|core| core.launches > 0).count(),
            steps,
            step_ns: per_step(tally.steps.total()),
            launch_ns: per_step(slowest.launch),
            device_busy_ns: per_step(slowest.busy),
            collective_exposed_ns: per_step(slowest.exposed),
            collective_hidden_ns: per_step(slowest.collectives - slowest.exposed),
            host_stall_ns: per_step(slowest.host_stall),
            peer_stall_ns: per_step(slowest.peer_stall),
            step_latency_ns: Latency::of(&tally.steps),
            peak_hbm_bytes: memory.peak_bytes,
            hbm_capacity_bytes: chip.hbm_bytes_per_device(),
            largest_buffers: memory
                .largest
                .iter()
                .map(|(name, bytes)| Buffer { name: name.to_string(), bytes: *bytes })
                .collect(),
            trips: trips.into_iter().map(|(trip, ..)| trip).collect(),
            channels: used.iter().map(|channel| channel_report(channel, &programs, steps)).collect(),
            ops: tally.programs.iter().flat_map(|it| it.ops().map(move |op| op_report(&op, it, steps))).collect(),
            host_copies: super::host_copies::rows(tally.programs, steps),
            launches: tally.programs.iter().map(|program| program.launches).sum(),
            programs: super::programs::rows(tally.programs, steps, chip),
            waits: super::waits::rows(&session.waits, steps),
            notes: [facts.notes.clone(), soft_notes].concat(),
            warnings: facts.warnings.clone(),
            ..Report::default()
        };
        if let Some(reason) = facts.untimed {
            return report.without_times(reason);
        }
        let launched = tally.programs.iter().filter(|tally| tally.launches > 0).map(|tally| &*tally.program);
        report.add_padded_peak(launched.clone());
        report.notes.extend(indexmap::IndexSet::<_>::from_iter(launched.flat_map(Program::notes)).into_iter().cloned());
        report.warnings.extend(report.memory_warning());
        report
    }

    fn memory_warning(&self) -> Option<String> {
        let buffers =
            self.largest_buffers.iter().take(5).map(|it| format!("`{}` ({})", it.name, units::bytes(it.bytes)));
        (self.peak_hbm_bytes > self.hbm_capacity_bytes).then(|| {
            format!(
                "The program does not fit in HBM: it needs {}, and a {} device has {}. Its largest buffers are {}.",
                units::bytes(self.peak_hbm_bytes),
                self.chip,
                units::bytes(self.hbm_capacity_bytes),
                buffers.collect::<Vec<_>>().join(", "),
            )
        })
    }
}

fn soft_placement_note(graph: &GraphFacts<'_>, trips: &[Made], launch_work: &[(&str, LaunchWork)]) -> Option<String> {
    const SHOWN: usize = 6;
    let moved = graph.moved_to_host;
    let regions: FxHashSet<&str> = moved.iter().map(|moved| moved.region.as_str()).collect();
    let nodes = FxHashSet::from_iter(moved.iter().map(|moved| moved.node.as_str()));
    let of_moved = |(trip, _, owner): &&Made| {
        let mut members = trip.keys.iter().filter_map(|key| graph.regions.get(key.as_str())).flatten();
        owner.is_some_and(|owner| std::ptr::eq(owner.plans, graph.plans)) && members.any(|node| nodes.contains(node))
    };
    let stall: f64 = trips.iter().filter(of_moved).map(|(trip, ..)| trip.stall_ns).sum();
    let beside: f64 = launch_work.iter().filter(|it| regions.contains(it.0)).map(|(_, work)| work.time_ns).sum();
    let names: Vec<String> = moved.iter().take(SHOWN).map(|moved| format!("`{}` ({})", moved.node, moved.op)).collect();
    let more = if moved.len() > SHOWN { format!(" and {} more", moved.len() - SHOWN) } else { String::new() };
    (!moved.is_empty()).then(|| {
        let (names, stall) = (names.join(", "), units::time(stall));
        let beside = match beside > 0.0 {
            true => format!(", and the host works {} before and after the launch", units::time(beside)),
            false => String::new(),
        };
        format!("Soft placement moved {names}{more} to the host. A core waits {stall} a step for that{beside}.")
    })
}

impl Latency {
    pub(crate) fn of(latencies: &Latencies) -> Latency {
        let [p50, p90, p99, p999] = latencies.quantiles([0.5, 0.9, 0.99, 0.999]).map(Time::ns);
        let mean = latencies.total().ns() / latencies.count().max(1) as f64;
        Latency { mean, p50, p90, p99, p999, max: latencies.max().ns() }
    }
}

impl Stages {
    fn mean(total: tpusim_machine::Stages, count: u64) -> Stages {
        let [queue, fixed, wire, convert] =
            [total.queue, total.fixed, total.wire, total.convert].map(|time| time.ns() / count as f64);
        Stages { queue, fixed, wire, convert, host_work: 0.0 }
    }
}

fn channel_report(channel: &ChannelTally, programs: &FxHashMap<u32, &str>, steps: u64) -> ChannelReport {
    ChannelReport {
        program: programs.get(&channel.program).copied().unwrap_or_default().into(),
        key: channel.key.to_string(),
        core: channel.core,
        direction: Direction::of(channel.direction),
        count: channel.latency.count(),
        values: channel.values,
        bytes: channel.bytes,
        latency_ns: Latency::of(&channel.latency),
        stages_ns: Stages::mean(channel.stages, channel.latency.count()),
        stall_ns: channel.stall.ns() / steps as f64,
    }
}

/// Nothing for a trip that was never made.
fn trip_report(tally: &TripTally, by_key: &ChannelsByKey, steps: u64, whole_run: Time) -> Option<TripReport> {
    let trip = &tally.trip;
    let keys: indexmap::IndexSet<&str> = trip.keys().collect();
    let channels: Vec<&ChannelTally> =
        keys.iter().filter_map(|&key| by_key.get(&(tally.program, key))).flatten().copied().collect();
    // Each way, the last value's journey is the whole trip's: it queues behind the others.
    let is_last =
        |channel: &&&ChannelTally| trip.ports(channel.direction).last().is_some_and(|port| port.key() == channel.key);
    let (mut stages, mut one_way) = (tpusim_machine::Stages::default(), Latencies::default());
    for channel in channels.iter().filter(is_last) {
        stages += channel.stages;
        one_way.merge(&channel.latency);
    }
    let latencies = if tally.latency.count() > 0 { &tally.latency } else { &one_way };
    let (count, latency_ns) = (Some(latencies.count()).filter(|&count| count > 0)?, Latency::of(latencies));
    let host_work = (latencies.total() - one_way.total()).ns() / count as f64;
    let cores = channels.iter().map(|channel| channel.core).collect::<FxHashSet<_>>().len();
    let stall: Time = channels.iter().map(|channel| channel.stall).sum();
    // Transfers that wait in one queue are under way at the same time, which counts once.
    let under_way = match trip.is_round_trip() {
        true => latencies.total(),
        false => channels.iter().filter(is_last).map(|channel| channel.under_way).sum(),
    };
    let per_core_and_step = |time: Time| time.ns() / (steps * cores as u64) as f64;
    Some(TripReport {
        name: if trip.source.op_name.is_empty() { keys[0] } else { &trip.source.op_name }.into(),
        source: source(&trip.source),
        kind: match (trip.sends.is_empty(), trip.replies.is_empty()) {
            (false, false) => TripKind::RoundTrip,
            (false, true) => TripKind::ToHost,
            (true, _) => TripKind::ToDevice,
        },
        program: tally.program_name.to_string(),
        keys: keys.iter().map(ToString::to_string).collect(),
        count,
        cores,
        latency_ns,
        stages_ns: Stages { host_work, ..Stages::mean(stages, count) },
        stall_ns: per_core_and_step(stall),
        step_if_free_ns: None,
        hidden_ns: per_core_and_step(under_way.min(whole_run * cores as u64) - stall),
    })
}

/// A region is named after its nodes, and a predicate after what it steers. No two trips share a name.
fn name_trips(trips: &mut [Made]) {
    let (mut uses, mut key_uses) = (FxHashMap::<String, usize>::default(), FxHashMap::<&str, usize>::default());
    for (trip, first, graph) in trips.iter_mut() {
        let nodes = graph.and_then(|graph| graph.regions.get(first.key.as_str()));
        if let Some(source) = graph.and_then(|graph| graph.source(nodes.unwrap_or(&vec![&*trip.name]))) {
            trip.source = source;
        }
        if trip.kind == TripKind::ToHost && first.is_predicate && trip.name != first.key {
            trip.name = format!("{} (predicate)", trip.name);
        } else if let Some(nodes) = nodes {
            trip.name = region_name(nodes);
        }
        *uses.entry(trip.name.clone()).or_default() += 1;
        *key_uses.entry(&first.key).or_default() += 1;
    }
    for (trip, first, _) in trips.iter_mut().filter(|(trip, ..)| uses[&trip.name] > 1) {
        trip.name = match key_uses[first.key.as_str()] {
            1 => format!("{} [{}]", trip.name, first.label),
            _ => format!("{} [{} of {}]", trip.name, first.label, trip.program),
        };
    }
}

fn op_report(op: &OpTally, program: &ProgramTally, steps: u64) -> OpReport {
    OpReport {
        name: op.name.to_string(),
        program: program.name.to_string(),
        opcode: op.opcode.into(),
        origin: op.source.op_name.to_string(),
        source: source(&op.source),
        bound: op.bound.name().into(),
        key: op.key.to_string(),
        count: op.count,
        time_ns: op.time.ns() / steps as f64,
        flops: op.flops / steps as f64,
        bytes_accessed: op.bytes_accessed / steps as f64,
    }
}

pub(super) fn source(metadata: &Metadata) -> String {
    if metadata.source_file.is_empty() {
        String::new()
    } else {
        format!("{}:{}", metadata.source_file, metadata.source_line)
    }
}
