//! Holds a benchmark against an earlier report, so that a model which got slower fails its owner's tests.

use std::path::Path;

use crate::error::bail;
use crate::report::FORMAT;
use crate::units::time;
use crate::{Error, Report, Result};

pub(super) struct Baseline {
    report: Report,
    /// A fraction of the baseline's step.
    allowance: f64,
}

impl Baseline {
    pub fn read(path: &Path, allowance: f64) -> Result<Baseline> {
        let read = || {
            let content = std::fs::read(path).map_err(|error| Error::invalid(error.to_string()))?;
            let (text, ..) = encoding_rs::UTF_8.decode(&content);
            let report: Report =
                serde_json::from_str(&text).map_err(|error| Error::invalid(format!("this is no report: {error}")))?;
            if report.format > FORMAT {
                bail!("it has format {}, which a later tpusim wrote; upgrade this one", report.format);
            } else if report.stopped {
                bail!("its run was stopped before the end, so its step time is no baseline; let one finish");
            } else if report.format == 0 || report.step_ns <= 0.0 {
                bail!("it has no step time; write one with `tpusim bench MODEL --json FILE`");
            }
            Ok(Baseline { report, allowance })
        };
        read().map_err(|error| error.within(format!("--baseline {}", path.display())))
    }

    /// The verdict in a sentence; an error if the mean step is slower than is allowed.
    pub fn judge(&self, report: &Report) -> Result<String> {
        let (old, change) = (&self.report, report.step_ns / self.report.step_ns - 1.0);
        let chip = if old.chip == report.chip { String::new() } else { format!(" on {}", old.chip) };
        let verdict = format!(
            "the step takes {}, {:+.1}% against the baseline's {}{chip}; --max-regression allows {}%",
            time(report.step_ns),
            change * 100.0,
            time(old.step_ns),
            (self.allowance * 1e4).round() / 100.0,
        );
        if change <= self.allowance {
            return Ok(verdict);
        }
        let stalled_before =
            |name: &str| old.trips.iter().filter(|trip| trip.name == name).map(|trip| trip.stall_ns).sum::<f64>();
        let trips = report
            .trips
            .iter()
            .map(|trip| (trip.stall_ns - stalled_before(&trip.name), format!("waiting for `{}`", trip.name)));
        let growths = trips.chain([(report.device_busy_ns - old.device_busy_ns, "compute".into())]);
        let most = growths.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|&(growth, _)| growth > 0.0);
        let culprit = most.map(|(growth, what)| format!("\nwhat grew most is {what}, by {}", time(growth)));
        Err(Error::failed(format!("regression: {verdict}{}", culprit.unwrap_or_default())))
    }
}

/// `5%`, as a fraction. A bare number could mean either, so it is refused.
pub(super) fn parse_percentage(text: &str) -> Result<f64, String> {
    let number = if text == "0" { Some(text) } else { text.strip_suffix('%') };
    let percent = number.and_then(|number| number.trim().parse::<f64>().ok()).filter(|percent| *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or_else(|| "expected a percentage with its sign, such as 5%".into())
}
