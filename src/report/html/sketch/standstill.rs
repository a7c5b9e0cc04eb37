//! Who waits for what when a fault ends a run. No span tells of it: a wait becomes one only once it is over.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::Serialize;
use tpusim_machine::{Aftermath, Awaited, ChannelState, Time, Waiter};

use super::rows::MOST_CORES;
use crate::report::Direction;

const MOST_LOOSE_ENDS: usize = 2048;

pub(super) struct Standstill {
    pub waits: Vec<Wait>,
    pub loose_ends: Vec<LooseEnd>,
    /// Of all channels, so that the page can point out those that a fault is about.
    pub keys: BTreeSet<String>,
}

/// A core that will never go on.
#[derive(Serialize)]
pub(super) struct Wait {
    pub core: usize,
    #[serde(skip)]
    pub since: Time,
    instruction: String,
    origin: String,
    /// Of the reply that it awaits. Without one it is in a collective.
    key: Option<String>,
    /// The first few of the cores that have not joined its collective, and how many they are.
    absent: Vec<usize>,
    absent_count: usize,
}

/// A channel whose ends have not met.
#[derive(Serialize)]
pub(super) struct LooseEnd {
    key: String,
    /// Programs may share a key. It is empty for a feed, as in the report.
    program: String,
    pub core: usize,
    direction: Direction,
    pub fate: Fate,
    /// In this step.
    sent: u64,
    taken: u64,
    #[serde(skip)]
    pub last_sent: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fate {
    /// A core waits for it.
    NeverAnswered,
    /// The host waits for it.
    NeverSent,
    NeverReceived,
    /// It came, but is not what the core's receive states.
    Refused,
}

impl Standstill {
    pub fn of(aftermath: &Aftermath<'_>) -> Standstill {
        let waiters = Vec::from_iter(aftermath.waiters.iter().filter(|waiter| waiter.at.core < MOST_CORES));
        let is_at_receive = |channel: &ChannelState<'_>| {
            waiters.iter().any(|waiter| matches!(waiter.awaited, Awaited::Reply(id) if id == channel.id))
        };
        let programs = aftermath.tally.trips.iter().map(|it| (it.program, it.program_name.as_str())).collect();
        let channels = || aftermath.channels.iter().filter(|channel| channel.name.core < MOST_CORES);
        // The values that travel under one key share their fate.
        let mut seen = BTreeSet::new();
        let loose_ends = channels()
            .filter_map(|channel| LooseEnd::of(channel, is_at_receive(channel), &programs))
            .filter(|end| seen.insert((end.key.clone(), end.core, end.direction == Direction::ToHost)));
        Standstill {
            loose_ends: loose_ends.take(MOST_LOOSE_ENDS).collect(),
            waits: waiters.iter().map(|waiter| Wait::of(waiter, aftermath)).collect(),
            keys: channels().map(|channel| channel.name.key.to_string()).collect(),
        }
    }
}

impl Wait {
    fn of(waiter: &Waiter, aftermath: &Aftermath<'_>) -> Wait {
        const ABSENT_NAMED: usize = 4;
        let (key, absent) = match &waiter.awaited {
            Awaited::Reply(channel) => (Some(aftermath.channel(*channel).name.key.to_string()), &[][..]),
            Awaited::Collective { absent } => (None, &absent[..]),
        };
        Wait {
            core: waiter.at.core,
            since: waiter.since,
            instruction: waiter.at.instruction.to_string(),
            origin: waiter.at.source.op_name.to_string(),
            key,
            absent: absent.iter().copied().take(ABSENT_NAMED).collect(),
            absent_count: absent.len(),
        }
    }
}

impl LooseEnd {
    fn of(channel: &ChannelState<'_>, is_at_receive: bool, programs: &FxHashMap<u32, &str>) -> Option<LooseEnd> {
        let (direction, history) = (Direction::of(channel.name.direction), channel.history);
        let fate = match (channel.is_awaited, direction) {
            (true, Direction::ToDevice) => Fate::NeverAnswered,
            (false, Direction::ToDevice) if is_at_receive => Fate::Refused,
            _ if channel.queued > 0 => Fate::NeverReceived,
            (true, Direction::ToHost) => Fate::NeverSent,
            (false, _) => return None,
        };
        let (key, core) = (channel.name.key.to_string(), channel.name.core);
        Some(LooseEnd {
            key,
            program: programs.get(&channel.name.scope.program).copied().unwrap_or_default().into(),
            core,
            direction,
            fate,
            sent: history.sent,
            taken: history.taken,
            last_sent: history.last_sent,
        })
    }
}
