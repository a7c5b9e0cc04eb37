//! The stream of spans, from which traces and the critical path are folded.

use std::any::Any;
use std::num::NonZeroU64;

use crate::Moment;
use crate::program::Executed;
use crate::{ChannelName, Direction, Notice, SpanId, Time, Unit};

/// Where something happens. Only spans of `Launch`, and those that are a `Queue`, overlap on one track.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Track {
    Launch,
    Core(usize),
    /// A core's requests to the runtime, which pay the fixed cost.
    Dma(usize, Direction),
    /// A core's bytes on its chip's link to the host.
    Wire(usize, Direction),
    /// A core's links to other chips.
    Links(usize),
    HostThread {
        host: usize,
        thread: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The runtime starts a program, or moves its arguments or results.
    Launch,
    /// The program that uses the TPU asks the runtime for something.
    Caller,
    /// An instruction, with the unit that bounds it.
    Compute(Unit),
    Collective,
    /// A core waits for the host. Never on the critical path: what it waits for is.
    Stall,
    /// A core waits for a collective. Never on the critical path either.
    PeerWait,
    /// A transfer, launch or host op waits for its turn.
    Queue,
    Fixed,
    Wire,
    Convert,
    HostOp,
}

impl Activity {
    /// The name by which reports know it.
    pub fn name(self) -> &'static str {
        match self {
            Activity::Launch => "launch",
            Activity::Caller => "caller",
            Activity::Compute(_) => "compute",
            Activity::Collective => "collective",
            Activity::Stall => "stall",
            Activity::PeerWait => "peer_wait",
            Activity::Queue => "queue",
            Activity::Fixed => "fixed",
            Activity::Wire => "wire",
            Activity::Convert => "convert",
            Activity::HostOp => "host_work",
        }
    }
}

impl Unit {
    /// The name by which reports know it.
    pub fn name(self) -> &'static str {
        match self {
            Unit::None => "none",
            Unit::Matrix => "matrix",
            Unit::Vector => "vector",
            Unit::Hbm => "hbm",
            Unit::Links => "links",
            Unit::Overhead => "overhead",
            Unit::Host => "host",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub id: SpanId,
    pub track: Track,
    pub activity: Activity,
    /// The instruction, host node or program; for a stall and a transfer's stages, the channel's key.
    pub label: &'a str,
    /// On a core's own track: what it executes, or stands still at.
    pub executed: Option<Executed<'a>>,
    pub start: Time,
    pub end: Time,
    /// The span that ended at `start` and so let this one begin; none at the start of a step.
    pub after: Option<SpanId>,
}

/// One value's way along a channel, observed when it is taken.
#[derive(Clone, Copy, Debug)]
pub struct Flight<'a> {
    pub channel: &'a ChannelName,
    pub bytes: u64,
    /// The host thread that converted its layout: the host's end of the arrow.
    pub host_track: Track,
    pub sent: Time,
    pub arrived: Time,
    pub taken: Time,
}

pub trait Observer: Any + Send {
    fn span(&mut self, span: &Span<'_>);

    fn flight(&mut self, _flight: &Flight<'_>) {}

    fn notice(&mut self, _notice: &Notice<'_>) {}

    /// Otherwise one core's spans may stand for those of all that do the same.
    fn needs_every_core(&self) -> bool {
        true
    }

    /// Whether it would now like to hear [`Observer::only_these_go_on`].
    fn is_full(&self) -> bool {
        false
    }

    /// No span to come will be `after` any earlier one but these.
    fn only_these_go_on(&mut self, _spans: &[SpanId]) {}

    /// A step has ended; `last` is the end of its critical path.
    fn step(&mut self, _start: Time, _end: Time, _last: Option<SpanId>) {}
}

/// Hands spans to the observers. With none it only adds times.
#[derive(Default)]
pub(crate) struct Timeline {
    pub observers: Vec<Box<dyn Observer>>,
    recorded: u64,
}

impl Timeline {
    pub fn is_observed(&self) -> bool {
        !self.observers.is_empty()
    }

    #[inline]
    pub fn notify(&mut self, notice: &Notice<'_>) {
        self.observers.iter_mut().for_each(|observer| observer.notice(notice));
    }

    /// The moment at which an activity that starts at `from` ends.
    #[inline]
    pub fn pass(&mut self, from: Moment, duration: Time, track: Track, activity: Activity, label: &str) -> Moment {
        let time = from.time + duration;
        if self.is_observed() && time > from.time {
            return Moment { time, cause: Some(self.record(from, time, track, activity, label, None)) };
        }
        Moment { time, cause: from.cause }
    }

    /// As [`Timeline::pass`], on a core's own track. The label is the instruction's name, unless a channel's `key` is given.
    #[inline]
    pub fn execute(
        &mut self,
        from: Moment,
        duration: Time,
        activity: Activity,
        executed: Executed<'_>,
        key: Option<&str>,
    ) -> Moment {
        let time = from.time + duration;
        if self.is_observed() && time > from.time {
            let (track, label) = (Track::Core(executed.core), key.unwrap_or(&executed.instruction().name));
            return Moment { time, cause: Some(self.record(from, time, track, activity, label, Some(executed))) };
        }
        Moment { time, cause: from.cause }
    }

    /// Waits in a queue until `free`, unless that is already past.
    #[inline]
    pub fn queue(&mut self, from: Moment, free: Time, track: Track, label: &str) -> Moment {
        self.pass(from, free - from.time, track, Activity::Queue, label)
    }

    #[cold]
    fn record(
        &mut self,
        from: Moment,
        end: Time,
        track: Track,
        activity: Activity,
        label: &str,
        executed: Option<Executed<'_>>,
    ) -> SpanId {
        let id = SpanId(NonZeroU64::MIN.saturating_add(self.recorded));
        self.recorded += 1;
        let span = Span { id, track, activity, label, executed, start: from.time, end, after: from.cause };
        self.observers.iter_mut().for_each(|observer| observer.span(&span));
        id
    }
}
