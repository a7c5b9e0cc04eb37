//! Recorded events as an XSpace: a plane for each core, each host and the runtime.

use std::collections::BTreeMap;

use prost::Message;
use tpusim_machine::{Chip, Time};

use super::messages::{Stat, StatValue, XEvent, XLine, XPlane, XSpace, XStat};
use super::symbols::{Symbol, Symbols};
use super::{HOST_NAME, MODULES, OPS, STEPS};
use crate::graph::Name;
use crate::report::tracks::Group;

/// What XProf takes a PJRT call for, among the kinds of work that one thread hands to another.
const PJRT_CALL: i64 = 14;

#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub symbol: Symbol,
    pub start: Time,
    pub end: Time,
    pub tie: Tie,
}

/// What else an event belongs to.
#[derive(Clone, Copy)]
pub(super) enum Tie {
    None,
    /// An arrow's number, at one of its ends.
    Arrow {
        number: u32,
        is_sender: bool,
        bytes: u64,
    },
    /// The framework's own event for the call that launched it.
    Call(u64),
}

pub(super) type MarksByLine = BTreeMap<Name, Vec<Mark>>;

pub(super) fn encode(
    groups: BTreeMap<Group, MarksByLine>,
    symbols: &Symbols,
    chip: &Chip,
    warnings: Vec<String>,
) -> Vec<u8> {
    let origin =
        groups.values().flat_map(MarksByLine::values).flatten().map(|mark| mark.start).min().unwrap_or_default();
    let planes = groups.into_iter().map(|(group, lines)| {
        let mut plane = empty_plane(group, chip);
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|(name, _)| {
            [STEPS, MODULES, OPS].iter().position(|first| first == name).unwrap_or(usize::MAX)
        });
        for (id, (name, mut marks)) in (1..).zip(lines) {
            marks.sort_by_key(|mark| mark.start);
            for mark in &marks {
                plane.event_metadata.entry(mark.symbol.into()).or_insert_with(|| symbols.metadata(mark.symbol));
            }
            let events = marks.iter().map(|mark| event(mark, origin)).collect();
            plane.lines.push(XLine { id, name: name.into(), events });
        }
        plane.encode_to_vec()
    });
    XSpace { planes: planes.collect(), warnings, host_names: vec![HOST_NAME.into()] }.encode_to_vec()
}

/// The modeled hosts are custom devices, since the host's plane holds a script's real threads, on another clock.
fn empty_plane(group: Group, chip: &Chip) -> XPlane {
    let custom = |id| (id, format!("/device:CUSTOM:simulated {group}"), Vec::new());
    let (id, name, stats) = match group {
        Group::Core(core) => (core, format!("/device:TPU:{core}"), capabilities(chip)),
        Group::Runtime => custom(0),
        Group::Host(host) => custom(host + 1),
    };
    XPlane { id: id as i64, name, stats, stat_metadata: Stat::metadata(), ..XPlane::default() }
}

fn capabilities(chip: &Chip) -> Vec<XStat> {
    vec![
        Stat::DeviceKind.text(chip.device_kind()),
        Stat::PeakTeraflops.of(StatValue::Float(chip.peak_flops() / 1e12)),
        Stat::PeakHbmGigabytes.of(StatValue::Float(chip.peak_hbm_rate() / 1e9)),
    ]
}

fn event(mark: &Mark, origin: Time) -> XEvent {
    let stats = match mark.tie {
        Tie::None => Vec::new(),
        Tie::Arrow { number, is_sender, bytes } => {
            // The two lowest bits say whether the arrow comes in or goes out.
            let flow = u64::from(number) << 2 | if is_sender { 2 } else { 1 };
            vec![Stat::Flow.count(flow), Stat::Bytes.count(bytes)]
        }
        Tie::Call(id) => vec![Stat::CallKind.of(StatValue::Integer(PJRT_CALL)), Stat::Call.count(id)],
    };
    let ps = |time: Time| i64::try_from(time.ps()).unwrap_or(i64::MAX);
    XEvent {
        metadata: mark.symbol.into(),
        offset_ps: Some(ps(mark.start - origin)),
        duration_ps: ps(mark.end - mark.start),
        stats,
    }
}
