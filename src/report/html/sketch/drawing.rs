//! A sketch as the page's scripts read it. Times are nanoseconds from the step's start, and rows are numbered.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde::ser::SerializeSeq;
use tpusim_machine::{Stretch, Time, Track};

use super::blocks::Block;
use super::hbm::Level;
use super::rows::{Lane, MOST_CORES, Row};
use super::standstill::{Fate, LooseEnd, Standstill, Wait};
use super::{Sketch, Step};
use crate::{Error, ErrorKind};

#[derive(Serialize)]
pub(crate) struct Drawing<'a> {
    duration: f64,
    /// It ran to its end.
    is_whole: bool,
    resolution: f64,
    most_cores: usize,
    texts: Vec<&'a str>,
    /// For each, the numbers of its text and of its program's name.
    labels: Vec<(usize, Option<usize>)>,
    rows: Vec<DrawnRow<'a>>,
    /// Each from a row and a time to another.
    arrows: Vec<[(usize, f64); 2]>,
    arrows_left_out: u64,
    hbm: Option<DrawnHbm<'a>>,
    collectives: Vec<DrawnCollective>,
    waits: Vec<Placed<'a, Wait>>,
    loose_ends: Vec<Placed<'a, LooseEnd>>,
    blamed_keys: Vec<&'a str>,
}

#[derive(Serialize)]
struct DrawnRow<'a> {
    owner: String,
    part: &'static str,
    is_queue: bool,
    blocks: Vec<DrawnBlock<'a>>,
}

struct DrawnBlock<'a> {
    block: &'a Block,
    step_start: Time,
}

#[derive(Serialize)]
struct DrawnHbm<'a> {
    core: usize,
    levels: Vec<DrawnLevel<'a>>,
    /// The level that needs most, and the course of its program.
    fullest: usize,
    course: Vec<DrawnStretch<'a>>,
}

#[derive(Serialize)]
struct DrawnStretch<'a> {
    ops: usize,
    op: &'a str,
    bytes: u64,
    largest: Vec<(&'a str, u64)>,
}

#[derive(Serialize)]
struct DrawnLevel<'a> {
    start: f64,
    end: f64,
    launches: u64,
    label: usize,
    live_bytes: u64,
    needed_bytes: u64,
    families: Vec<(&'a str, u64, u64)>,
}

#[derive(Serialize)]
struct DrawnCollective {
    label: usize,
    count: u64,
    time_ns: f64,
    exposed_ns: f64,
}

/// A part of a standstill, on its core's row.
#[derive(Serialize)]
struct Placed<'a, T> {
    row: usize,
    at: Option<f64>,
    #[serde(flatten)]
    what: &'a T,
}

/// One span is `[start, end, kind, label]`. Several are `[start, end]`, then `[kind, label, total, spans]` for each share.
impl Serialize for DrawnBlock<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Block { start, end, shares } = self.block;
        let (start, end) = ((*start - self.step_start).ns(), (*end - self.step_start).ns());
        if let [only] = &shares[..]
            && only.spans == 1
        {
            return (start, end, only.kind.name(), only.label).serialize(serializer);
        }
        let mut fields = serializer.serialize_seq(None)?;
        fields.serialize_element(&start)?;
        fields.serialize_element(&end)?;
        shares
            .iter()
            .try_for_each(|it| fields.serialize_element(&(it.kind.name(), it.label, it.total.ns(), it.spans)))?;
        fields.end()
    }
}

fn core_row(core: usize) -> Option<Row> {
    Lane::of(Track::Core(core)).map(Lane::row)
}

impl Sketch {
    /// Of the last step. After a stop that is the last whole one, if there is one.
    pub fn drawing(&self, fault: Option<&Error>) -> Drawing<'_> {
        let is_stop = fault.is_some_and(|fault| fault.kind() == ErrorKind::Stopped);
        let step = self.last_whole.as_ref().filter(|_| is_stop).unwrap_or(&self.last);
        let standstill = self.standstill.as_ref().zip(fault).filter(|_| !is_stop);
        let (waits, loose_ends, blamed_keys) = standstill.map(|(it, fault)| it.due_to(fault)).unwrap_or_default();

        // A core that hangs in its first instruction has no block, but needs a row.
        let stuck_cores = waits.iter().map(|wait| wait.core).chain(loose_ends.iter().map(|end| end.core));
        let rows: BTreeSet<Row> = step.blocks.rows.keys().copied().chain(stuck_cores.filter_map(core_row)).collect();
        let numbers: BTreeMap<Row, usize> = rows.iter().copied().zip(0..).collect();
        let row_of_core = |core| numbers.get(&core_row(core)?).copied();
        let point = |(row, time): (Row, Time)| Some((*numbers.get(&row)?, step.at(time)));
        let wait = |what: &'_ Wait| Some((row_of_core(what.core)?, Some(step.at(what.since))));
        let loose_end = |what: &'_ LooseEnd| Some((row_of_core(what.core)?, what.last_sent.map(|time| step.at(time))));
        Drawing {
            duration: step.at(step.end),
            is_whole: !step.is_given_up,
            resolution: step.blocks.resolution.ns(),
            most_cores: MOST_CORES,
            texts: self.labels.texts.iter().map(|text| text.as_str()).collect(),
            labels: self.labels.pairs.iter().copied().collect(),
            rows: rows.iter().map(|&row| step.drawn_row(row)).collect(),
            arrows: step.arrows.iter().filter_map(|arrow| Some([point(arrow.from)?, point(arrow.to)?])).collect(),
            arrows_left_out: step.arrows.left_out,
            hbm: step.drawn_hbm(),
            collectives: step.drawn_collectives(),
            waits: placed(waits, wait),
            loose_ends: placed(loose_ends, loose_end),
            blamed_keys,
        }
    }
}

fn placed<T>(all: Vec<&T>, place: impl Fn(&T) -> Option<(usize, Option<f64>)>) -> Vec<Placed<'_, T>> {
    all.into_iter().filter_map(|what| place(what).map(|(row, at)| Placed { row, at, what })).collect()
}

impl Standstill {
    /// Its waits, loose ends and blamed keys. A failed op strands the cores, but what else is under way then is sound.
    fn due_to(&self, fault: &Error) -> (Vec<&Wait>, Vec<&LooseEnd>, Vec<&str>) {
        let matters = |end: &&LooseEnd| fault.kind() == ErrorKind::Transfer || end.fate == Fate::NeverAnswered;
        let blamed = self.keys.iter().map(String::as_str).filter(|key| fault.is_about_channel(key));
        (self.waits.iter().collect(), self.loose_ends.iter().filter(matters).collect(), blamed.collect())
    }
}

impl Step {
    fn at(&self, time: Time) -> f64 {
        (time - self.start).ns()
    }

    fn drawn_row(&self, row: Row) -> DrawnRow<'_> {
        let ((owner, part), blocks) = (row.names(), self.blocks.rows.get(&row).into_iter().flatten());
        let blocks = blocks.map(|block| DrawnBlock { block, step_start: self.start }).collect();
        DrawnRow { owner, part, is_queue: row.is_queue, blocks }
    }

    fn drawn_hbm(&self) -> Option<DrawnHbm<'_>> {
        let (core, levels) = self.hbm.fullest()?;
        let fullest = (0..levels.len()).max_by_key(|&level| levels[level].holdings.needed_bytes)?;
        let course = levels[fullest].holdings.course.iter().map(|Stretch { ops, fullest, temporaries }| DrawnStretch {
            ops: *ops,
            op: fullest,
            bytes: temporaries.peak_bytes,
            largest: temporaries.largest.iter().map(|(name, bytes)| (name.as_str(), *bytes)).collect(),
        });
        let levels = levels.iter().map(|Level { during, launches, program, holdings }| DrawnLevel {
            start: self.at(during.start),
            end: self.at(during.end),
            launches: *launches,
            label: *program,
            live_bytes: holdings.live_bytes,
            needed_bytes: holdings.needed_bytes,
            families: holdings.families.iter().map(|(name, bytes, count)| (name.as_str(), *bytes, *count)).collect(),
        });
        Some(DrawnHbm { core, levels: levels.collect(), fullest, course: course.collect() })
    }

    fn drawn_collectives(&self) -> Vec<DrawnCollective> {
        let made = self.collectives.iter().filter(|(_, times)| times.count > 0);
        made.map(|(&label, times)| DrawnCollective {
            label,
            count: times.count,
            time_ns: times.on_links.ns(),
            exposed_ns: times.exposed.ns(),
        })
        .collect()
    }
}
