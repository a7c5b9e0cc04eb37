//! What the page of one run holds beyond its report.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use tpusim_machine::Chip;

use super::sketch::Drawing;
use super::{Heading, Sketch, document};
use crate::report::Report;
use crate::{Error, ErrorKind};

/// More rows than these would slow the page, and the JSON report has them.
const MOST_CHANNELS: usize = 2048;

pub(crate) struct RunPage<'a> {
    pub report: &'a Report,
    pub fault: Option<&'a Error>,
    pub sketch: &'a Sketch,
    pub chip: &'a Chip,
    /// By key: the user's names of the host nodes of its region.
    pub regions: BTreeMap<&'a str, Vec<&'a str>>,
    pub comparison: Option<&'a Comparison>,
}

/// The run of a model before it was optimized.
pub(crate) struct Comparison {
    /// As `optimize --json` has it.
    pub optimization: serde_json::Value,
    pub report: Report,
    pub sketch: Sketch,
}

#[derive(Serialize)]
struct Content<'a> {
    #[serde(flatten)]
    run: Pictured<'a>,
    fault: Option<Fault>,
    regions: &'a BTreeMap<&'a str, Vec<&'a str>>,
    roofs: Roofs,
    optimization: Option<&'a serde_json::Value>,
    original: Option<Pictured<'a>>,
}

#[derive(Serialize)]
struct Pictured<'a> {
    report: Cow<'a, Report>,
    channels_left_out: usize,
    timeline: Drawing<'a>,
}

#[derive(Serialize)]
struct Fault {
    text: String,
    /// The run was sound as far as it came.
    is_stop: bool,
}

/// Of one device, in a second.
#[derive(Serialize)]
struct Roofs {
    flops: f64,
    hbm_bytes: f64,
}

impl<'a> Pictured<'a> {
    fn new(report: &'a Report, sketch: &'a Sketch, fault: Option<&Error>) -> Pictured<'a> {
        let (mut report, channels_left_out) =
            (Cow::Borrowed(report), report.channels.len().saturating_sub(MOST_CHANNELS));
        if channels_left_out > 0 {
            report.to_mut().channels.truncate(MOST_CHANNELS);
        }
        Pictured { report, channels_left_out, timeline: sketch.drawing(fault) }
    }
}

impl RunPage<'_> {
    pub fn html(&self, model: &str, heading: &Heading) -> String {
        let content = Content {
            run: Pictured::new(self.report, self.sketch, self.fault),
            fault: self
                .fault
                .map(|error| Fault { text: error.to_string(), is_stop: error.kind() == ErrorKind::Stopped }),
            regions: &self.regions,
            roofs: Roofs { flops: self.chip.peak_flops(), hbm_bytes: self.chip.hbm_read_rate() },
            optimization: self.comparison.map(|it| &it.optimization),
            original: self.comparison.map(|it| Pictured::new(&it.report, &it.sketch, None)),
        };
        document(model, heading, &content)
    }
}
