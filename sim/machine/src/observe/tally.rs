//! Totals over the steps of a run.

use std::borrow::Cow;
use std::sync::Arc;

use smol_str::SmolStr;

use tpusim_hlo::Metadata;

use crate::{Direction, Latencies, OpTally, Program, Time, Trip};

/// A view of a machine's totals so far.
pub struct Tally<'a> {
    /// A step that is under way counts as a whole one.
    pub steps: Cow<'a, Latencies>,
    /// By ordinal.
    pub cores: &'a [CoreTally],
    pub channels: &'a [ChannelTally],
    pub trips: &'a [TripTally],
    /// In the order of their first launches.
    pub programs: &'a [ProgramTally],
    pub events: u64,
    /// By the host's own numbers for them.
    pub host_accounts: &'a [HostAccount],
    /// The furthest that anything has come.
    pub end: Time,
}

impl Tally<'_> {
    pub fn mean_step_ns(&self) -> f64 {
        self.steps.total().ns() / self.steps.count().max(1) as f64
    }

    /// Whether the clock, or some sum of its times, has saturated. Its figures are then wrong.
    pub fn overflows(&self) -> bool {
        let latencies: Time = self.channels.iter().map(|channel| channel.latency.total()).sum();
        let stalls: Time = self.channels.iter().map(|channel| channel.stall).sum();
        let others = self.trips.iter().map(|trip| trip.latency.total());
        let others = others.chain(self.cores.iter().map(|core| core.launch));
        others.chain([self.end, latencies, stalls]).any(|total| total == Time::MAX)
    }
}

/// A part of the host's work that the host wants counted apart.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostAccount {
    pub ops: u64,
    pub time: Time,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CoreTally {
    pub launches: u64,
    /// How long it stood idle while the runtime started its programs and moved their arguments and results.
    pub launch: Time,
    /// Instructions, and the `exposed` part of collectives.
    pub busy: Time,
    /// What its collectives would take one after another, and how long they have really held it up.
    pub collectives: Time,
    pub exposed: Time,
    pub host_stall: Time,
    /// Waiting for other cores to reach a collective.
    pub peer_stall: Time,
}

impl CoreTally {
    pub(crate) fn expose(&mut self, time: Time) {
        self.busy += time;
        self.exposed += time;
    }

    /// Adds the running that lies between two tallies of a core.
    pub(crate) fn add_run(&mut self, before: &CoreTally, after: &CoreTally) {
        self.busy += after.busy - before.busy;
        self.collectives += after.collectives - before.collectives;
        self.exposed += after.exposed - before.exposed;
        self.host_stall += after.host_stall - before.host_stall;
        self.peer_stall += after.peer_stall - before.peer_stall;
    }
}

/// The launches of one program, as their first cores saw them.
#[derive(Clone)]
pub struct ProgramTally {
    pub program: Arc<Program>,
    /// With a number, if an earlier program has the same.
    pub name: SmolStr,
    pub launches: u64,
    /// The most that one launch had.
    pub cores: usize,
    /// Its time on the core. The figures of launches are left at zero.
    pub on_core: CoreTally,
    /// By step of the program.
    pub(crate) executions: Vec<u64>,
    /// By copy of the program.
    pub(crate) copies: Vec<CopyTimes>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct CopyTimes {
    pub count: u64,
    pub time: Time,
    pub stall: Time,
}

/// All executions of one [`HostCopy`](crate::HostCopy).
#[derive(Clone, Debug)]
pub struct HostCopyTally {
    pub name: SmolStr,
    pub source: Metadata,
    pub direction: Direction,
    pub count: u64,
    pub bytes: u64,
    /// On the link.
    pub time: Time,
    pub stall: Time,
}

impl ProgramTally {
    pub(crate) fn new(program: Arc<Program>, name: SmolStr) -> ProgramTally {
        let executions = vec![0; program.code.steps.len()];
        ProgramTally {
            copies: vec![CopyTimes::default(); program.host_copies.len()],
            program,
            name,
            launches: 0,
            cores: 0,
            on_core: CoreTally::default(),
            executions,
        }
    }

    /// The instructions that ran. Those that another's fusion covers are left out.
    pub fn ops(&self) -> impl Iterator<Item = OpTally> {
        self.program.ops(&self.executions)
    }

    /// The copies to and from the host's memory that were made.
    pub fn host_copies(&self) -> impl Iterator<Item = HostCopyTally> {
        let made = self.program.host_copies.iter().zip(&self.copies).filter(|(_, times)| times.count > 0);
        made.map(|((site, copy), &CopyTimes { count, time, stall })| {
            let start = self.program.instruction(*site);
            let (name, source, bytes) = (start.name.clone(), start.metadata.clone(), copy.bytes.saturating_mul(count));
            HostCopyTally { name, source, direction: copy.direction, count, bytes, time, stall }
        })
    }
}

/// The transfers of one program, key, core and direction. Values that one op sends together count as one transfer, which
/// takes as long as the last of them.
#[derive(Clone, Debug)]
pub struct ChannelTally {
    /// As in [`Scope`](crate::Scope).
    pub program: u32,
    pub key: SmolStr,
    pub core: usize,
    pub direction: Direction,
    /// In each transfer.
    pub values: usize,
    /// Values, not transfers.
    pub arrivals: u64,
    pub bytes: u64,
    pub latency: Latencies,
    /// These add up to the total latency.
    pub stages: Stages,
    /// How long any of its transfers was under way, and when the latest arrived.
    pub under_way: Time,
    pub last_arrival: Time,
    /// How long the core stood still for it.
    pub stall: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stages {
    pub queue: Time,
    pub fixed: Time,
    pub wire: Time,
    pub convert: Time,
}

impl std::ops::AddAssign for Stages {
    fn add_assign(&mut self, other: Stages) {
        self.queue += other.queue;
        self.fixed += other.fixed;
        self.wire += other.wire;
        self.convert += other.convert;
    }
}

/// One trip to the host, over all the cores that make it.
#[derive(Clone, Debug)]
pub struct TripTally {
    /// That of its channels.
    pub program: u32,
    /// Empty for a feed, which all programs share.
    pub program_name: SmolStr,
    pub trip: Arc<Trip>,
    /// From the last send, which queues behind the others, to the arrival of the last reply; empty unless it is a round trip.
    pub latency: Latencies,
}
