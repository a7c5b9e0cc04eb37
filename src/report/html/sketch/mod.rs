//! The last step's timeline, in a size that a page can draw however long the step is.

mod arrows;
mod blocks;
mod drawing;
mod hbm;
mod rows;
mod standstill;

use std::collections::BTreeMap;

pub(super) use drawing::Drawing;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use tpusim_machine::{Activity, Direction, Flight, Notice, Observer, Span, SpanId, Time, Track};

use self::arrows::{Arrow, Arrows};
use self::blocks::{Blocks, Kind};
use self::hbm::HbmHistory;
use self::rows::{Lane, MOST_CORES};
use self::standstill::Standstill;
use crate::graph::Name;

#[derive(Default)]
pub(crate) struct Sketch {
    labels: Labels,
    /// By core: the program that it runs.
    running: BTreeMap<usize, Running>,
    /// The host's work counts towards the program that began last.
    latest_program: Option<usize>,
    current: Step,
    last: Step,
    /// If the last step was given up: the one before it.
    last_whole: Option<Step>,
    /// As the latest fault has left the machine. A script may catch a fault, so the next launch clears it.
    standstill: Option<Standstill>,
}

#[derive(Default)]
struct Step {
    start: Time,
    end: Time,
    is_given_up: bool,
    blocks: Blocks,
    arrows: Arrows,
    hbm: HbmHistory,
    /// By label, as the first core of each launch saw them.
    collectives: IndexMap<usize, CollectiveTimes>,
}

#[derive(Clone, Copy, Default)]
struct CollectiveTimes {
    count: u64,
    on_links: Time,
    /// The core computed nothing because of it.
    exposed: Time,
}

#[derive(Clone, Copy)]
struct Running {
    program: usize,
    since: Time,
    is_first: bool,
}

/// Programs may share the names of their instructions and channels, so a label is a text within a program.
#[derive(Default)]
struct Labels {
    texts: IndexSet<Name, FxBuildHasher>,
    /// Both are numbers of texts: the label's own, and its program's name.
    pairs: IndexSet<(usize, Option<usize>), FxBuildHasher>,
}

impl Labels {
    fn text(&mut self, text: &str) -> usize {
        self.texts.get_index_of(text).unwrap_or_else(|| self.texts.insert_full(text.into()).0)
    }

    fn label(&mut self, text: &str, program: Option<usize>) -> usize {
        let text = self.text(text);
        self.pairs.insert_full((text, program)).0
    }
}

impl Observer for Sketch {
    fn span(&mut self, span: &Span<'_>) {
        let Some(lane) = Lane::of(span.track) else { return };
        let running = lane.core().and_then(|core| self.running.get(&core)).copied();
        let label = self.labels.label(span.label, running.map(|it| it.program).or(self.latest_program));
        let row = if span.activity == Activity::Queue { lane.queue() } else { lane.row() };
        self.current.blocks.add(row, span.start..span.end, Kind::Activity(span.activity.name()), label);

        if matches!(span.activity, Activity::Collective | Activity::PeerWait) && running.is_some_and(|it| it.is_first) {
            let (times, duration) = (self.current.collectives.entry(label).or_default(), span.end - span.start);
            match span.track {
                Track::Links(_) => (times.count, times.on_links) = (times.count + 1, times.on_links + duration),
                _ => times.exposed += duration,
            }
        }
    }

    fn flight(&mut self, flight: &Flight<'_>) {
        let Some((core, host)) = Lane::of(Track::Core(flight.channel.core)).zip(Lane::of(flight.host_track)) else {
            return;
        };
        let (from, to) = if flight.channel.direction == Direction::ToHost { (core, host) } else { (host, core) };
        self.current.arrows.add(Arrow { from: (from.row(), flight.sent), to: (to.row(), flight.taken) });
    }

    fn notice(&mut self, notice: &Notice<'_>) {
        match *notice {
            Notice::ProgramBegins { name, core, is_first, at } if core < MOST_CORES => {
                let program = self.labels.text(name);
                self.running.insert(core, Running { program, since: at, is_first });
                (self.latest_program, self.standstill) = (Some(program), None);
            }
            Notice::ProgramEnds { core, at } => self.end_program(core, at),
            Notice::Idle { site, ref during } if !during.is_empty() => {
                let label = self.labels.label(site, None);
                self.current.blocks.add(Lane::Idle.row(), during.clone(), Kind::Idle, label);
            }
            Notice::Hbm { core, live_bytes, buffers, needed_bytes, course } if core < MOST_CORES => {
                self.standstill = None;
                self.current.hbm.expect(core, live_bytes, buffers, needed_bytes, course.clone());
            }
            Notice::Aborting(aftermath) => {
                self.standstill = Some(Standstill::of(aftermath));
                self.current.is_given_up = aftermath.is_in_step;
                for core in Vec::from_iter(self.running.keys().copied()) {
                    self.end_program(core, aftermath.tally.end);
                }
            }
            _ => {}
        }
    }

    fn step(&mut self, start: Time, end: Time, _: Option<SpanId>) {
        let ended = Step { start, end, ..std::mem::take(&mut self.current) };
        let before = std::mem::replace(&mut self.last, ended);
        self.last_whole = (self.last.is_given_up && !before.is_given_up && before.end > before.start).then_some(before);
    }
}

impl Sketch {
    fn end_program(&mut self, core: usize, at: Time) {
        let Some(Running { program, since, is_first }) = self.running.remove(&core) else { return };
        let (during, label) = (since..at, self.labels.pairs.insert_full((program, Some(program))).0);
        self.current.hbm.settle(core, during.clone(), is_first.then_some(label));
        if is_first {
            self.current.blocks.add(Lane::Programs(core).row(), during, Kind::Program, label);
        }
    }
}
