//! Says what would shorten a step. It is simulated again as if one trip were free or one wait were gone, and with the
//! changes that `optimize` would make.

use rustc_hash::FxHashMap;
use tpusim_machine::{Tally, TripTally, WhatIf};

use crate::report::{Advice, TripReport, WaitCause, WaitReport};
use crate::run::Job;
use crate::session::Conditions;
use crate::study::{Study, in_parallel};
use crate::units::time;
use crate::{ErrorKind, Report, Result, optimize};

/// Each trip costs one more simulation, so only those that stall longest are tried.
const MOST_TRIPS: usize = 64;
const MOST_WAITS: usize = 8;
/// Each of those takes as many steps as make about this many events.
const EVENTS_EACH: u64 = 50_000;
/// The optimizer's trials are many, so each takes this share of that.
const SHARE_OF_A_TRIAL: u64 = 10;
/// A smaller share of the step is not worth a sentence.
const LEAST_GAIN: f64 = 0.005;

/// A predicate that crosses less often in a step is no loop's worth of them.
const LEAST_PREDICATES: f64 = 4.0;

/// A change to a row of the report.
enum Trial {
    Trip(usize, WhatIf),
    Wait(usize),
}

/// In nanoseconds for one step.
#[derive(Clone, Copy)]
struct Times {
    step: f64,
    /// The slowest core's.
    launch: f64,
}

impl Times {
    fn of(tally: &Tally<'_>) -> Times {
        let launch = tally.cores.iter().map(|core| core.launch).max().unwrap_or_default();
        Times { step: tally.mean_step_ns(), launch: launch.ns() / tally.steps.count().max(1) as f64 }
    }
}

/// Adds the gains and the advice. `job` is the model that the session has run, unless it has had a caller. It fails only
/// if it is stopped, and then has added those found so far.
pub(super) fn advise(study: &Study<'_>, job: Option<&Job>, report: &mut Report) -> Result<()> {
    let advised = simulate_gains(study, job, report);
    report.stopped = advised.is_err();
    advised.map_err(|stop| stop.followed_by(", while simulating gains"))
}

fn simulate_gains(study: &Study<'_>, job: Option<&Job>, report: &mut Report) -> Result<()> {
    let (setup, tally) = (&study.session.setup, study.session.machine.tally());
    let trials = trials(&tally, report);
    if trials.is_empty() && report.launch_work.is_empty() {
        return Ok(());
    }
    let steps = (EVENTS_EACH * report.steps / tally.events.max(1)).clamp(1, report.steps);
    let (again, usual) = (study.again, study.conditions(steps));
    let Some(unchanged) = again(usual.clone()) else { return setup.stop.check() };
    let times_with = |trial: &Trial| {
        let conditions = match trial {
            Trial::Trip(_, what_if) => Conditions { what_if: Some(what_if.clone()), ..usual.clone() },
            Trial::Wait(row) => {
                let wait = &report.waits[*row];
                Conditions { skipped_wait: Some((wait.source.as_str().into(), wait.cause)), ..usual.clone() }
            }
        };
        again(conditions).map(|session| Times::of(&session.machine.tally()))
    };
    let changed = in_parallel(&trials, setup.options.real_threads(), times_with);
    let (before, sample) = (Times::of(&unchanged.machine.tally()), Report::new(&unchanged, &study.facts));
    let is_partial = report.steps == 1 && sample.launches < report.launches;
    if is_partial {
        report
            .notes
            .push(format!("Gains were simulated on the first {} launches, and scaled to all.", sample.launches));
    }
    let jitter = if is_partial { 1.0 } else { jitter_factor(report, &sample) };
    // A gain grows with how often its trip or wait occurs. One that the sample lacks has no figure.
    let scale = |count: u64, sampled: Option<u64>| {
        if is_partial { sampled.map(|it| count as f64 / it as f64) } else { Some(1.0) }
    };
    for (trial, after) in trials.iter().zip(&changed).filter_map(|(trial, after)| Some((trial, (*after)?))) {
        let of_launch = before.launch - after.launch;
        let saved = of_launch + (before.step - after.step - of_launch) * jitter;
        match trial {
            Trial::Trip(row, what_if) => {
                let trip = &report.trips[*row];
                let sampled = sample.trips.iter().find(|it| (&it.program, &it.keys) == (&trip.program, &trip.keys));
                let Some(scale) = scale(trip.count, sampled.map(|it| it.count)) else { continue };
                let each_step = trip.count as f64 / (report.steps * trip.cores as u64) as f64;
                let (name, cure) = (trip.name.clone(), cure_of_predicate(what_if, trip, each_step));
                report.trips[*row].step_if_free_ns = Some(report.step_ns - saved * scale);
                cure.into_iter().for_each(|text| report.suggest("avoid_predicate", name.clone(), &text, saved * scale));
            }
            Trial::Wait(row) => {
                let wait = &mut report.waits[*row];
                let sampled = sample.waits.iter().find(|it| (&it.source, it.cause) == (&wait.source, wait.cause));
                let Some(scale) = scale(wait.count, sampled.map(|it| it.count)) else { continue };
                wait.gain_ns = Some(saved * scale);
                let (source, is_repeated) = (wait.source.clone(), wait.count > report.steps);
                if let Some((kind, text)) = cure_of_wait(wait).filter(|_| is_repeated) {
                    report.suggest(kind, source, &text, saved * scale);
                }
            }
        }
    }
    let advised = advise_on_graphs(study, job, steps.div_ceil(SHARE_OF_A_TRIAL), jitter, report);
    report.advice.sort_by(|a, b| b.gain_ns.total_cmp(&a.gain_ns));
    if changed.iter().any(Option::is_none) { setup.stop.check() } else { advised }
}

/// A graph that the optimizer can't time has no such advice.
fn advise_on_graphs(study: &Study<'_>, job: Option<&Job>, steps: u64, jitter: f64, report: &mut Report) -> Result<()> {
    let (session, all_steps) = (study.session, report.steps as f64);
    let of_job = job.filter(|job| job.has_source()).map(|job| (optimize::advice(job, study.conditions(steps)), 1.0));
    let of_routines = session.called_routines().filter_map(|called| {
        let sample = called.sample.as_ref().filter(|_| !session.options().optimize)?;
        Some((session.advice_on(&called.routine, sample), called.calls as f64 / all_steps))
    });
    let known = report.advice.len();
    for (changes, each_step) in of_job.into_iter().chain(of_routines) {
        for change in
            changes.or_else(|error| if error.kind() == ErrorKind::Stopped { Err(error) } else { Ok(Vec::new()) })?
        {
            let about = trip_of(study, report, &change.nodes);
            report.suggest(&change.kind, about, &change.text, change.gain_ns * each_step * jitter);
        }
    }
    if report.advice.len() > known + 1 {
        report
            .notes
            .push("The changes to the graph were simulated one on top of another, so their gains add up.".into());
    }
    Ok(())
}

/// The first trip whose region has one of these nodes, or else the first node.
fn trip_of(study: &Study<'_>, report: &Report, nodes: &[String]) -> String {
    let nodes = indexmap::IndexSet::<&str>::from_iter(nodes.iter().map(String::as_str));
    let has_one = |trip: &&TripReport| {
        let regions = study.facts.graphs.iter().filter_map(|graph| graph.regions.get(trip.keys[0].as_str()));
        regions.flatten().any(|node| nodes.contains(node))
    };
    let trip = report.trips.iter().find(has_one).map(|trip| trip.name.as_str());
    trip.or(nodes.first().copied()).unwrap_or_default().into()
}

fn trials(tally: &Tally<'_>, report: &mut Report) -> Vec<Trial> {
    let by_key: FxHashMap<(&str, &str), &TripTally> =
        tally.trips.iter().map(|it| ((&*it.program_name, &*it.trip.name().key), it)).collect();
    let mut rows: Vec<usize> = (0..report.trips.len()).collect();
    rows.sort_by(|&a, &b| report.trips[b].stall_ns.total_cmp(&report.trips[a].stall_ns));
    if rows.len() > MOST_TRIPS {
        report.notes.push(format!("Gains were simulated for the {MOST_TRIPS} trips that stall longest."));
    }
    let of_trips = rows.into_iter().take(MOST_TRIPS).map(|row| {
        let tally = by_key[&(report.trips[row].program.as_str(), report.trips[row].keys[0].as_str())];
        Trial::Trip(row, WhatIf::new(tally))
    });
    of_trips.chain((0..report.waits.len().min(MOST_WAITS)).map(Trial::Wait)).collect()
}

impl Report {
    fn suggest(&mut self, kind: &str, about: String, text: &str, gain_ns: f64) {
        if gain_ns >= LEAST_GAIN * self.step_ns {
            let text = format!("{text}: {} less a step ({:.0}%).", time(gain_ns), 100.0 * gain_ns / self.step_ns);
            self.advice.push(Advice { kind: kind.into(), trip: about, text, gain_ns });
        }
    }
}

/// Gains are simulated without jitter, which would drown the small ones. A trip that goes takes its jitter along, so
/// they are scaled by how much jitter lengthens the part of a step that is neither launch nor compute.
fn jitter_factor(report: &Report, unchanged: &Report) -> f64 {
    let [with, without] = [report, unchanged].map(|it| it.step_ns - it.launch_ns - it.device_busy_ns);
    if with.min(without) >= 1.0 { with / without } else { 1.0 }
}

/// The host follows a loop or a branch that holds a region, so it is told of each trip, whatever the region then does.
fn cure_of_predicate(what_if: &WhatIf, trip: &TripReport, each_step: f64) -> Option<String> {
    (what_if.trip.name().is_predicate && each_step >= LEAST_PREDICATES).then(|| {
        format!(
            "`{}` crosses on every trip of its loop, {each_step:.0} times a step, even when no region runs; put the \
             region after an inner loop that has none, or return its values from the loop",
            trip.name
        )
    })
}

fn cure_of_wait(wait: &WaitReport) -> Option<(&'static str, String)> {
    let at = wait.label();
    match wait.cause {
        WaitCause::Results => {
            Some(("drop_wait", format!("The host waits for the device at {at}; read those results later, or together")))
        }
        WaitCause::Input => Some((
            "faster_input",
            format!("The device waits for the input that is read at {at}; map it in parallel, prefetch it or cache it"),
        )),
        WaitCause::HostOps => None,
    }
}
