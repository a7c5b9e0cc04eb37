//! The host link by itself: a program that sends an array and waits for it to come back.

use serde::Serialize;
use tpusim_machine::Time;

use super::{bench_conditions, finished};
use crate::format::Loaded;
use crate::report::table::{Table, heading, wrapped};
use crate::report::{FORMAT, Latency, Stages, csv};
use crate::run::Job;
use crate::session::Stop;
use crate::units::{bytes, time};
use crate::{Error, Options, Report, Result};

const SIZES: [u64; 9] = [4, 1 << 10, 16 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 256 << 20, 1 << 30];

#[derive(Serialize)]
pub(crate) struct LinkProfile {
    format: u32,
    chip: String,
    /// Only the sizes that had finished are there.
    stopped: bool,
    #[serde(skip)]
    has_own_latency: bool,
    link: Vec<Echo>,
}

#[derive(Serialize)]
struct Echo {
    bytes: u64,
    round_trip_ns: Latency,
    stages_ns: Stages,
    /// Of one value by itself, its fixed cost and layout conversion included.
    to_host_bytes_per_second: f64,
    to_device_bytes_per_second: f64,
}

impl LinkProfile {
    /// If it is stopped, that comes with the sizes so far.
    pub fn run(options: &Options) -> Result<(LinkProfile, Option<Error>)> {
        let (chip, stop) = (options.load_chip()?, Stop::new(options));
        let has_own_latency = chip.host.has_own_latency || options.host_latency.is_some();
        let (link, stop) = finished(SIZES.iter().map(|&size| echo(size, options, &stop)))?;
        Ok((LinkProfile { format: FORMAT, chip: chip.name, stopped: stop.is_some(), has_own_latency, link }, stop))
    }

    pub fn styled(&self) -> String {
        let mut table = Table::new(&[">size", ">p50", ">p90", ">p99", ">max", ">to host", ">to device"]);
        for echo in &self.link {
            let Latency { p50, p90, p99, max, .. } = echo.round_trip_ns;
            let rates = [echo.to_host_bytes_per_second, echo.to_device_bytes_per_second].map(rate);
            table.row([bytes(echo.bytes)].into_iter().chain([p50, p90, p99, max].map(time)).chain(rates));
        }
        let title = heading(&format!("Round trips to the host of {}, with no work on the host", self.chip));
        let note = match self.has_own_latency {
            true => "These rest on the latency that you gave.",
            false => "No measurement of a whole round trip is published; these are built from measured parts.",
        };
        format!("{title}\n{table}\n{}\n", wrapped("note: ", note))
    }

    pub fn csv(&self) -> String {
        let row = |echo: &Echo| {
            let Latency { p50, p90, p99, max, .. } = echo.round_trip_ns;
            let figures =
                [echo.bytes as f64, p50, p90, p99, max, echo.to_host_bytes_per_second, echo.to_device_bytes_per_second];
            figures.map(|figure| figure.to_string()).to_vec()
        };
        let headings =
            ["bytes", "p50_ns", "p90_ns", "p99_ns", "max_ns", "to_host_bytes_per_second", "to_device_bytes_per_second"];
        csv::text(&headings, self.link.iter().map(row))
    }
}

fn rate(bytes_per_second: f64) -> String {
    let units = [(1e9, "GB/s"), (1e6, "MB/s")];
    let (scale, unit) = units.into_iter().find(|&(scale, _)| bytes_per_second >= scale).unwrap_or((1e3, "kB/s"));
    format!("{:.1} {unit}", bytes_per_second / scale)
}

fn echo(size: u64, options: &Options, stop: &Stop) -> Result<Echo> {
    stop.check()?;
    let array = format!("f32[{}]", size / 4);
    let module = tpusim_hlo::parse(&format!(
        "HloModule echo
         ENTRY main {{
           value = {array} parameter(0)
           start = token[] after-all()
           send = ({array}, u32[], token[]) send(value, start), channel_id=1, is_host_transfer=true
           sent = token[] send-done(send), channel_id=1, is_host_transfer=true
           recv = ({array}, u32[], token[]) recv(sent), channel_id=2, is_host_transfer=true
           ROOT reply = ({array}, token[]) recv-done(recv), channel_id=2, is_host_transfer=true
         }}"
    ))?;
    let mut job = Job::prepare(&Loaded::Hlo(module), options)?;
    job.setup = job.setup.stopped_by(stop.clone(), job.setup.options.clone());
    let mut conditions = bench_conditions(&job.setup);
    conditions.chip.host.callback = Time::ZERO;
    let simulation = job.simulate(conditions, Vec::new(), &mut stop.clone());
    let report = simulation.outcome.map(|_| Report::new(&simulation.session, &job.facts()))?;
    let [to_host, to_device] = [0, 1].map(|channel| size as f64 * 1e9 / report.channels[channel].latency_ns.p50);
    Ok(Echo {
        bytes: size,
        round_trip_ns: report.trips[0].latency_ns,
        stages_ns: report.trips[0].stages_ns,
        to_host_bytes_per_second: to_host,
        to_device_bytes_per_second: to_device,
    })
}
