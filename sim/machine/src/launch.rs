//! Launches: a program's way from the host's request to its results.

use std::sync::Arc;

use smallvec::SmallVec;
use tpusim_hlo::Value;
use tpusim_hlo::eval::Seed;

use crate::Moment;
use crate::collective::Meetings;
use crate::{Choices, Program, Scope, Ticket, Time};

/// A request to run one program on each of its replicas and partitions, which come in the order of their numbers.
pub struct Launch {
    pub scope: Scope,
    pub seed: Seed,
    /// When its arguments in HBM are all there.
    pub after: Moment,
    pub members: Vec<Member>,
}

pub struct Member {
    /// Members run different programs only where their batches differ in size.
    pub program: Arc<Program>,
    pub start: Start,
    /// Below [`Module::MAX_CORES`](tpusim_hlo::Module::MAX_CORES). The first runs the program; a transfer may be pinned to another.
    pub cores: SmallVec<[usize; 1]>,
    /// What crosses the host link before the program and after it.
    pub argument_bytes: u64,
    pub result_bytes: u64,
}

/// What a member's program begins with.
pub enum Start {
    /// By parameter.
    Arguments(Vec<Value>),
    /// It computes nothing, and goes the ways that an earlier launch of the program went.
    Again(Arc<Choices>),
}

impl Default for Start {
    fn default() -> Start {
        Start::Arguments(Vec::new())
    }
}

/// What a member's program ends with.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub result: Value,
    pub choices: Choices,
}

/// A launch that has been asked for and has not ended.
pub(crate) struct Underway {
    pub request: Launch,
    pub ticket: Ticket,
    pub requested: Time,
    /// What keeps it from starting: its preparation, and each core on which an earlier launch has not ended.
    pub obstacles: usize,
    /// When it is prepared; later, when its last result so far reaches the host.
    pub latest: Moment,
    pub meetings: Meetings,
    pub running: usize,
    pub outcomes: Vec<Outcome>,
    /// The members that have ended and have results for the host, each with its end.
    pub leaving: Vec<(usize, Moment)>,
}

impl Underway {
    pub fn new(request: Launch, ticket: Ticket, requested: Time, prepared: Moment) -> Underway {
        let meetings = Meetings::new(request.members.iter().map(|member| member.cores[0]));
        let running = request.members.len();
        let (outcomes, leaving) = (vec![Outcome::default(); running], Vec::new());
        Underway { request, ticket, requested, obstacles: 1, latest: prepared, meetings, running, outcomes, leaving }
    }

    /// What is replicated comes out the same on several members, and is then kept once.
    pub fn set_outcome(&mut self, member: usize, mut outcome: Outcome) {
        /// Replicas of one shard lie at most this far apart in most meshes.
        const COMPARED: usize = 16;
        self.outcomes.iter().take(COMPARED).for_each(|other| outcome.result.share_with(&other.result));
        self.outcomes[member] = outcome;
    }

    pub fn cores(&self) -> impl Iterator<Item = usize> {
        self.request.members.iter().flat_map(|member| member.cores.iter().copied())
    }
}
