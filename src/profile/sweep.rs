//! One model on every combination of some chips and host links.

use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{bench_conditions, finished};
use crate::report::html::{Heading, document};
use crate::report::table::{Table, joined, wrapped};
use crate::report::{FORMAT, Latency, csv};
use crate::run::Job;
use crate::session::Conditions;
use crate::settings::find_chip;
use crate::study::in_parallel;
use crate::suggest::did_you_mean;
use crate::units::{bytes, parse_duration, parse_rate, time};
use crate::{Error, Options, Report, Result};

const NAMES: [&str; 4] = ["chip", "host-latency", "host-bandwidth", "host-threads"];
pub(crate) const MOST_POINTS: usize = 100_000;

/// `NAME=A,B,C`.
#[derive(Clone, Debug)]
pub(crate) struct Axis {
    pub name: String,
    /// As typed, and as understood.
    values: Vec<(String, AxisValue)>,
}

#[derive(Clone, Debug)]
enum AxisValue {
    Chip(String),
    Latency(Duration),
    Bandwidth(f64),
    Threads(usize),
}

impl AxisValue {
    /// Its place along a plot's axis. A chip has none.
    fn number(&self) -> Option<f64> {
        match *self {
            AxisValue::Chip(_) => None,
            AxisValue::Latency(latency) => Some(latency.as_secs_f64()),
            AxisValue::Bandwidth(rate) => Some(rate),
            AxisValue::Threads(threads) => Some(threads as f64),
        }
    }
}

impl FromStr for Axis {
    type Err = String;

    fn from_str(text: &str) -> Result<Axis, String> {
        let (name, values) = text.split_once('=').ok_or("expected NAME=A,B,C, such as host-latency=30us,125us")?;
        let name = name.trim().trim_start_matches('-').replace('_', "-");
        let setting = |value: &str| match name.as_str() {
            "chip" => Ok(AxisValue::Chip(value.into())),
            "host-latency" => parse_duration(value).map(AxisValue::Latency),
            "host-bandwidth" => parse_rate(value).map(AxisValue::Bandwidth),
            "host-threads" => {
                value.parse().map(AxisValue::Threads).map_err(|_| format!("`{value}` is no number of threads"))
            }
            _ => Err(format!("`{name}` is none of {}{}", NAMES.join(", "), did_you_mean(&name, NAMES))),
        };
        let values = values.split(',').map(str::trim).map(|value| Ok((value.into(), setting(value)?)));
        Ok(Axis { values: values.collect::<Result<_, String>>()?, name })
    }
}

impl Axis {
    pub fn points(&self) -> usize {
        self.values.len()
    }

    pub fn chips(&self) -> impl Iterator<Item = &str> {
        self.values.iter().filter(|(_, setting)| matches!(setting, AxisValue::Chip(_))).map(|(typed, _)| typed.as_str())
    }
}

#[derive(Serialize)]
pub(crate) struct Sweep {
    format: u32,
    steps: u64,
    /// Only the points that had finished are there.
    stopped: bool,
    #[serde(skip)]
    axes: Vec<Axis>,
    #[serde(skip)]
    planned: usize,
    sweep: Vec<Point>,
}

#[derive(Serialize)]
struct Point {
    #[serde(serialize_with = "as_map")]
    settings: IndexMap<String, String>,
    chip: String,
    step_ns: f64,
    step_latency_ns: Latency,
    device_busy_ns: f64,
    host_stall_ns: f64,
    peak_hbm_bytes: u64,
    hbm_capacity_bytes: u64,
    /// If not, the chip would refuse the program, and the times are those of a chip with more memory.
    fits_in_hbm: bool,
}

fn as_map<S: serde::Serializer>(settings: &IndexMap<String, String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(settings)
}

/// Hears how many points are done, out of how many, from any thread.
pub(crate) type Overseer<'a> = dyn Fn(u64, u64) + Sync + 'a;

impl Point {
    fn new(settings: IndexMap<String, String>, report: Report) -> Point {
        Point {
            settings,
            chip: report.chip,
            step_ns: report.step_ns,
            step_latency_ns: report.step_latency_ns,
            device_busy_ns: report.device_busy_ns,
            host_stall_ns: report.host_stall_ns,
            peak_hbm_bytes: report.peak_hbm_bytes,
            hbm_capacity_bytes: report.hbm_capacity_bytes,
            fits_in_hbm: report.peak_hbm_bytes <= report.hbm_capacity_bytes,
        }
    }

    fn cells(&self, show: fn(f64) -> String) -> impl Iterator<Item = String> {
        let Latency { p50, p99, .. } = self.step_latency_ns;
        let times = [self.step_ns, p50, p99, self.device_busy_ns, self.host_stall_ns];
        self.settings.values().cloned().chain(times.map(show))
    }
}

impl Sweep {
    /// The last axis varies fastest. Every point has the same seed. If the job is stopped, that comes with the sweep.
    pub fn run(job: &Job, axes: &[Axis], overseer: &Overseer<'_>) -> Result<(Sweep, Option<Error>)> {
        let points = grid(&job.setup.options, axes);
        points.iter().try_for_each(|(_, options)| options.check())?;
        let mut chips = FxHashMap::from_iter([(job.setup.options.chip.as_str(), job.setup.chip.clone())]);
        for name in axes.iter().flat_map(Axis::chips) {
            chips.insert(name, find_chip(name)?);
        }
        let done = AtomicU64::new(0);
        let results = in_parallel(&points, job.setup.options.real_threads(), |(settings, options)| {
            // A short simulation never pauses by itself.
            job.setup.stop.check()?;
            let conditions = Conditions {
                chip: options.overriding(chips[options.chip.as_str()].clone()),
                ..bench_conditions(&job.setup)
            };
            let simulation = job.simulate(conditions, Vec::new(), &mut job.setup.stop.clone());
            overseer(done.fetch_add(1, Ordering::Relaxed) + 1, points.len() as u64);
            simulation.outcome.map(|_| Point::new(settings.clone(), Report::new(&simulation.session, &job.facts())))
        });
        let (sweep, stop) = finished(results)?;
        let (steps, axes) = (job.setup.options.steps, axes.to_vec());
        Ok((Sweep { format: FORMAT, steps, stopped: stop.is_some(), axes, planned: points.len(), sweep }, stop))
    }

    fn headings<'a>(&'a self, results: &[&'a str]) -> Vec<&'a str> {
        self.axes.iter().map(|axis| axis.name.as_str()).chain(results.iter().copied()).collect()
    }

    pub fn styled(&self) -> String {
        let mut table = Table::new(&self.headings(&[">step", ">p50", ">p99", ">compute", ">waiting for the host", ""]));
        let mut too_small = IndexSet::new();
        for point in &self.sweep {
            table.row(point.cells(time).chain((!point.fits_in_hbm).then(|| "does not fit".into())));
            too_small.extend((!point.fits_in_hbm).then_some((
                &point.chip,
                point.peak_hbm_bytes,
                point.hbm_capacity_bytes,
            )));
        }
        let warning = |(chip, needed, capacity)| {
            let (needed, capacity) = (bytes(needed), bytes(capacity));
            format!("The program does not fit in HBM: it needs {needed}, and a {chip} device has {capacity}.")
        };
        let warnings: String = too_small.into_iter().map(|it| wrapped("warning: ", &warning(it)) + "\n").collect();
        let mut title = format!("Sweep: {} steps at each point", self.steps);
        if self.stopped {
            title += &format!(", stopped after {} of {} points", self.sweep.len(), self.planned);
        }
        joined([table.section(&title, ""), warnings])
    }

    pub fn html(&self, model: &str, heading: &Heading) -> String {
        let axis = |axis: &Axis| {
            let values = Vec::from_iter(axis.values.iter().map(|(typed, setting)| (typed, setting.number())));
            serde_json::json!({ "name": axis.name, "values": values })
        };
        let axes = Vec::from_iter(self.axes.iter().map(axis));
        document(model, heading, &serde_json::json!({ "sweep": self, "axes": axes, "planned": self.planned }))
    }

    pub fn csv(&self) -> String {
        let results = ["step_ns", "p50_ns", "p99_ns", "device_busy_ns", "host_stall_ns", "fits_in_hbm", "stopped"];
        let row = |point: &Point| {
            let marks = [point.fits_in_hbm, self.stopped].map(|mark| mark.to_string());
            point.cells(|nanoseconds| nanoseconds.to_string()).chain(marks).collect()
        };
        csv::text(&self.headings(&results), self.sweep.iter().map(row))
    }
}

fn grid(base: &Options, axes: &[Axis]) -> Vec<(IndexMap<String, String>, Options)> {
    let mut grid = vec![(IndexMap::new(), Options { feeds: None, ..base.clone() })];
    for axis in axes {
        let combinations = grid.iter().flat_map(|point| axis.values.iter().map(move |value| (point.clone(), value)));
        let set =
            |((mut settings, mut options), (typed, setting)): ((IndexMap<_, _>, Options), &(String, AxisValue))| {
                settings.insert(axis.name.clone(), typed.clone());
                match setting {
                    AxisValue::Chip(chip) => options.chip = chip.clone(),
                    AxisValue::Latency(latency) => options.host_latency = Some(*latency),
                    AxisValue::Bandwidth(rate) => options.host_bandwidth = Some(*rate),
                    AxisValue::Threads(threads) => options.host_threads = Some(*threads),
                }
                (settings, options)
            };
        grid = combinations.map(set).collect();
    }
    grid
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Caller, ErrorKind, Model};

    #[derive(Debug, Default)]
    struct StopsAfterTwo(AtomicU64);

    impl Caller for StopsAfterTwo {
        fn should_stop(&self) -> bool {
            self.0.load(Ordering::Relaxed) >= 2
        }
    }

    #[test]
    fn a_stopped_sweep_has_its_finished_points() {
        let caller = Arc::new(StopsAfterTwo::default());
        let options = Options { threads: Some(1), caller: Some(caller.clone()), ..Options::default() };
        let job = Job::prepare(&Model::load("models/hand-wired/model.pbtxt").unwrap().loaded, &options).unwrap();
        let axes = ["chip=v2,v3,v4".parse().unwrap()];
        let (sweep, stop) = Sweep::run(&job, &axes, &|done, _| caller.0.store(done, Ordering::Relaxed)).unwrap();
        assert_eq!(stop.unwrap().kind(), ErrorKind::Stopped);
        assert!(sweep.stopped && sweep.sweep.iter().map(|point| &point.chip).eq(["v2", "v3"]));
        assert!(sweep.styled().contains("stopped after 2 of 3 points"));
        assert_eq!(sweep.csv().matches(",true,true\n").count(), 2);
    }
}
