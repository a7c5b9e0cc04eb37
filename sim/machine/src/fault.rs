//! What can go wrong on a core, and the evidence that the machine gives when nothing moves any more.

use smol_str::SmolStr;
use tpusim_hlo::{ArrayShape, Metadata};

use crate::{ChannelId, ChannelName, Payload, Time};

#[derive(Clone, Debug)]
pub enum Fault {
    /// A reply is not what the core's receive states.
    WrongReply {
        at: Position,
        channel: ChannelName,
        sent: ArrayShape,
        expected: ArrayShape,
    },
    /// Cores that run programs compiled for different shapes meet in a collective on which they disagree.
    UnequalCollective {
        at: Position,
        other_core: usize,
    },
    Evaluation {
        core: usize,
        error: tpusim_hlo::Error,
    },
}

/// Where a core stands in its program.
#[derive(Clone, Debug)]
pub struct Position {
    pub core: usize,
    pub instruction: SmolStr,
    pub opcode: &'static str,
    pub source: Metadata,
    /// Outermost first.
    pub within: Vec<Enclosure>,
}

/// A loop or a branch around a [`Position`], by the user's name for it if it has one.
#[derive(Clone, Debug)]
pub enum Enclosure {
    /// Trips count from 0.
    Loop {
        name: SmolStr,
        trip: u64,
    },
    Branch {
        name: SmolStr,
        index: usize,
        on_predicate: bool,
    },
}

/// A core that can't go on.
#[derive(Clone, Debug)]
pub struct Waiter {
    pub at: Position,
    pub awaited: Awaited,
    pub since: Time,
}

#[derive(Clone, Debug)]
pub enum Awaited {
    Reply(ChannelId),
    /// These cores have not joined.
    Collective {
        absent: Vec<usize>,
    },
}

/// A channel as it stands.
#[derive(Clone, Copy, Debug)]
pub struct ChannelState<'a> {
    pub id: ChannelId,
    pub name: &'a ChannelName,
    pub history: History,
    pub queued: usize,
    pub oldest: Option<&'a Payload>,
    /// Its receiver stands still for it.
    pub is_awaited: bool,
}

/// What has passed a channel in this step: the evidence when something hangs.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    pub sent: u64,
    pub taken: u64,
    pub last_sent: Option<Time>,
    pub last_taken: Option<Time>,
}
