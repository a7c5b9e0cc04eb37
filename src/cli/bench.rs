//! `tpusim bench`.

use std::path::PathBuf;

use super::baseline::{Baseline, parse_percentage};
use super::flags::{self, Flags, kind};
use super::terminal::{self, Console};
use super::{MODEL_HELP, claims, make_room, open_files, signals};
use crate::error::bail;
use crate::files::{has_report, save_json, save_text};
use crate::format::{Claims, OutputFile, is_same_file};
use crate::profile::link::LinkProfile;
use crate::profile::sweep::{Axis, MOST_POINTS, Sweep};
use crate::profile::{bench_conditions, profile};
use crate::report::table::wrapped;
use crate::run::Job;
use crate::settings::chip_file;
use crate::{Model, Result};

const EXAMPLES: &str = "\
Examples:
  tpusim bench model.pb --html report.html
  tpusim bench model.pb --sweep chip=v4,v5e,v6e --sweep host-latency=30us,200us --html sweep.html
  tpusim bench model.pb --baseline old.json --max-regression 5%
  tpusim bench --link --chip v4";

/// Simulate many steps (1000 by default) with jitter: percentiles, the critical path, and advice
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[arg(help = MODEL_HELP, required_unless_present = "link")]
    model: Option<PathBuf>,
    #[command(flatten)]
    pub flags: Flags<{ kind::RUN }>,
    /// Write the channels, the sweep or the link's figures as a table
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    csv: Option<PathBuf>,
    /// Try each value of chip, host-latency, host-bandwidth or host-threads; repeatable, for every combination
    #[arg(long, value_name = "NAME=A,B,C", conflicts_with_all = ["out", "trace", "xprof", "baseline"], help_heading = "Benchmark")]
    sweep: Vec<Axis>,
    /// Without a model: the host link's round trips and throughput by size
    #[arg(long, conflicts_with_all = ["model", "sweep", "out", "trace", "xprof", "html", "baseline"], conflicts_with_all = flags::ids(kind::MODEL | kind::INTERFACE), help_heading = "Benchmark")]
    link: bool,
    /// Exit 1 if the mean step is slower than in this report, by more than --max-regression
    #[arg(long, value_name = "OLD.json", help_heading = "Benchmark")]
    baseline: Option<PathBuf>,
    /// How much slower than the baseline the step may be
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = parse_percentage, requires = "baseline", help_heading = "Benchmark")]
    max_regression: f64,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        self.check_sweep()?;
        let settings = self.flags.0.for_bench();
        let model = self.model.as_ref().map(|path| Model::load_with(path, &settings.options)).transpose()?;
        let options = settings.read_feeds()?;
        let baseline = self.baseline.as_ref().map(|path| Baseline::read(path, self.max_regression)).transpose()?;
        let mut files = open_files(&settings, self.inputs(model.as_ref()))?;
        let csv = files.destinations.open("--csv", &self.csv)?;
        make_room(&files.destinations);
        let Some((name, model)) = self.model.as_ref().map(|path| path.display().to_string()).zip(model) else {
            signals::await_them();
            let (link, stop) = LinkProfile::run(&options)?;
            return publish(&link.styled(), files.json, &link, csv, &link.csv()).and(stop.map_or(Ok(()), Err));
        };
        let job = Job::unchecked(&model.loaded, &options)?;
        files.check(&name, &job)?;
        if !self.sweep.is_empty() {
            let (sweep, stop) = terminal::with_bar(|overseer| Sweep::run(&job, &self.sweep, overseer))?;
            let page = files.take_page();
            publish(&sweep.styled(), files.json, &sweep, csv, &sweep.csv())?;
            page.map(|(file, heading)| save_text(file, &sweep.html(&name, &heading))).transpose()?;
            return stop.map_or(Ok(()), Err);
        }

        let mut console = Console::without_effects(options.steps);
        let (mut simulation, report) = profile(&job, bench_conditions(&job.setup), files.observers(), &mut console);
        drop(console);
        if has_report(simulation.outcome.as_ref().err()) {
            terminal::print(&report.styled_profile());
            csv.map(|file| save_text(file, &report.csv())).transpose()?;
        }
        let verdict = baseline.map(|baseline| baseline.judge(&report)).transpose();
        if self.updates_baseline() && (report.stopped || verdict.is_err()) {
            files.json = None;
        }
        files.save_job(&name, &job, &mut simulation, &report)?;
        if let Some(verdict) = verdict? {
            terminal::print(&(wrapped("no regression: ", &verdict) + "\n"));
        }
        Ok(())
    }

    fn check_sweep(&self) -> Result<()> {
        let mut points = 1;
        for (number, axis) in self.sweep.iter().enumerate() {
            points *= axis.points();
            if self.sweep[..number].iter().any(|earlier| earlier.name == axis.name) {
                bail!("--sweep {} is given twice; list all its values in one", axis.name);
            } else if points > MOST_POINTS {
                bail!("the --sweep flags make more than {MOST_POINTS} combinations, which is the limit");
            }
        }
        Ok(())
    }

    fn inputs(&self, model: Option<&Model>) -> Claims {
        let mut inputs = claims(model);
        self.sweep.iter().flat_map(Axis::chips).filter_map(chip_file).for_each(|path| inputs.read("--sweep", path));
        self.baseline.iter().filter(|_| !self.updates_baseline()).for_each(|path| inputs.read("--baseline", path));
        inputs
    }

    /// The report is to become the next baseline, if it passes.
    fn updates_baseline(&self) -> bool {
        self.baseline.as_ref().zip(self.flags.0.json.as_ref()).is_some_and(|(old, new)| is_same_file(old, new))
    }
}

fn publish(
    text: &str,
    json: Option<OutputFile>,
    value: &impl serde::Serialize,
    csv: Option<OutputFile>,
    rows: &str,
) -> Result<()> {
    terminal::print(text);
    json.map(|file| save_json(file, value)).transpose()?;
    csv.map_or(Ok(()), |file| save_text(file, rows))
}
