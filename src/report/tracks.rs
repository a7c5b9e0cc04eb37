//! The rows in which Perfetto and XProf show a run.

use std::fmt;

use smol_str::format_smolstr;
use tpusim_machine::{Activity, Aftermath, Awaited, Direction, Flight, Time, Track, Waiter};

use crate::graph::Name;

/// The group that holds it, and its name there.
pub(super) type Row = (Group, Name);

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Group {
    Runtime,
    Core(usize),
    Host(usize),
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Group::Runtime => f.write_str("runtime"),
            Group::Core(core) => write!(f, "core {core}"),
            Group::Host(host) => write!(f, "host {host}"),
        }
    }
}

pub(super) fn row(track: Track, activity: Activity) -> Row {
    let way = |direction| super::Direction::of(direction).words();
    match (track, activity) {
        (Track::Launch, _) => (Group::Runtime, "launches".into()),
        (Track::Core(core), Activity::Compute(unit)) => (Group::Core(core), format_smolstr!("unit: {}", unit.name())),
        (Track::Core(core), _) => (Group::Core(core), "waiting".into()),
        (Track::Dma(core, direction), _) => (Group::Core(core), format_smolstr!("DMA {}", way(direction))),
        (Track::Wire(core, direction), _) => (Group::Core(core), format_smolstr!("link {}", way(direction))),
        (Track::Links(core), _) => (Group::Core(core), "links to other chips".into()),
        (Track::HostThread { host, thread }, _) => (Group::Host(host), format_smolstr!("thread {thread}")),
    }
}

/// One end of the arrow that shows a value's way.
pub(super) struct FlightEnd {
    pub row: Row,
    pub is_sender: bool,
    pub verb: &'static str,
    pub at: Time,
}

impl FlightEnd {
    pub fn both(flight: &Flight<'_>) -> [FlightEnd; 2] {
        let (core, host) = (Group::Core(flight.channel.core), row(flight.host_track, Activity::Convert).0);
        let (sender, receiver) =
            if flight.channel.direction == Direction::ToHost { (core, host) } else { (host, core) };
        let row = |group| (group, Name::new_static("sends and receives"));
        [
            FlightEnd { row: row(sender), is_sender: true, verb: "send", at: flight.sent },
            FlightEnd { row: row(receiver), is_sender: false, verb: "receive", at: flight.taken },
        ]
    }
}

/// The wait of a core that a fault has left standing. No span has it, since it never ends.
pub(super) struct Standstill {
    pub row: Row,
    pub name: String,
    pub start: Time,
    pub end: Time,
}

impl Standstill {
    pub fn all(aftermath: &Aftermath<'_>) -> impl Iterator<Item = Standstill> {
        let end = aftermath.tally.end;
        aftermath.waiters.iter().map(move |&Waiter { ref at, ref awaited, since }| {
            let awaited = match awaited {
                Awaited::Reply(channel) => &aftermath.channel(*channel).name.key,
                Awaited::Collective { .. } => &at.instruction,
            };
            let row = row(Track::Core(at.core), Activity::Stall);
            Standstill { row, name: format!("still waits for {awaited}"), start: since, end: end.max(since) }
        })
    }
}
