//! What the caller asked for, without any value. From it the same work is timed again under other conditions.

use std::sync::Arc;

use smallvec::SmallVec;
use tpusim_hlo::ArrayShape;
use tpusim_machine::{Choices, Direction, Noise, Start};

use super::buffer::Ready;
use super::{Conditions, Executable, Session, Setup, Watch};
use crate::Result;
use crate::graph::Name;

/// In entries, with each run of a launch's choices as one. The log keeps the session's beginning.
const MOST_SIZE: usize = 1 << 17;
/// A long step is timed again only as far as this many of the machine's events.
const MOST_EVENTS: u64 = 500_000;

/// The place of an entry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestId(u32);

#[derive(Default)]
pub(crate) struct Log {
    entries: Vec<Logged>,
    size: usize,
    whole_steps: u64,
    is_closed: bool,
}

enum Logged {
    Launch {
        executable: Executable,
        cores: Arc<[usize]>,
        after: SmallVec<[RequestId; 4]>,
        /// By member, or one for all.
        choices: SmallVec<[Arc<Choices>; 1]>,
    },
    Copy {
        core: usize,
        array: ArrayShape,
        way: Way,
        after: Option<RequestId>,
    },
    Wait {
        on: Option<RequestId>,
        site: Name,
    },
    /// A routine's call or the framework's own work, which knows how to be timed again.
    Work(Box<Again>),
    EndOfStep,
}

type Again = dyn Fn(&mut Session) -> Result<()> + Send + Sync;

#[derive(Clone, Copy)]
pub(super) enum Way {
    OverHostLink(Direction),
    BetweenChips,
}

impl Log {
    /// It takes nothing more.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn is_open(&self) -> bool {
        !self.is_closed
    }

    pub fn work(&mut self, size: usize, again: impl Fn(&mut Session) -> Result<()> + Send + Sync + 'static) {
        self.push(size.max(1), || Logged::Work(Box::new(again)));
    }

    fn push(&mut self, size: usize, entry: impl FnOnce() -> Logged) -> Option<RequestId> {
        self.size = self.size.saturating_add(size);
        self.is_closed |= self.size > MOST_SIZE;
        (!self.is_closed).then(|| {
            self.entries.push(entry());
            RequestId(self.entries.len() as u32 - 1)
        })
    }

    pub(super) fn launch(
        &mut self,
        executable: &Executable,
        cores: &[usize],
        after: &[Ready],
        mut choices: Vec<Choices>,
    ) -> Option<RequestId> {
        if choices.iter().all(|own| *own == choices[0]) {
            choices.truncate(1);
        }
        self.is_closed |= !choices.iter().all(Choices::is_whole);
        let mut after: SmallVec<[RequestId; 4]> = after.iter().filter_map(|ready| ready.request).collect();
        after.sort_unstable();
        after.dedup();
        let size = 1 + (cores.len() + after.len()) / 16 + choices.iter().map(Choices::size).sum::<usize>();
        let choices = choices.into_iter().map(Arc::new).collect();
        self.push(size, || Logged::Launch { executable: executable.clone(), cores: cores.into(), after, choices })
    }

    pub(super) fn copy(
        &mut self,
        core: usize,
        array: &ArrayShape,
        way: Way,
        after: Option<RequestId>,
    ) -> Option<RequestId> {
        self.push(1, || Logged::Copy { core, array: array.clone(), way, after })
    }

    pub(super) fn wait(&mut self, on: Option<RequestId>, site: &str) {
        self.push(1, || Logged::Wait { on, site: site.into() });
    }

    pub(super) fn end_step(&mut self) {
        self.whole_steps += u64::from(self.push(1, || Logged::EndOfStep).is_some());
    }

    pub fn whole_steps(&self) -> u64 {
        self.whole_steps
    }

    /// A session that has done the same without noise, for the conditions' steps or as far as the log reaches. Nothing
    /// if it is stopped, or the log is empty.
    pub fn replay(&self, setup: &Arc<Setup>, conditions: Conditions) -> Option<Session> {
        setup.stop.check().ok().filter(|()| !self.entries.is_empty())?;
        let conditions = Conditions { noise: Noise::None, is_rehearsal: true, timing_only: true, ..conditions };
        let mut session = Session::under(setup, conditions);
        session.log.close();
        session.guarded(|session| self.replay_in(session)).ok().map(|()| session)
    }

    fn replay_in(&self, session: &mut Session) -> Result<()> {
        let (mut ends, mut stop) = (Vec::<Ready>::new(), session.setup.stop.clone());
        let mut watch = Watch::new(&mut stop, session);
        let steps = session.conditions.steps.min(self.whole_steps.max(1));
        for entry in &self.entries {
            let end_of = |request: &RequestId| ends[request.0 as usize];
            let mut end = Ready::default();
            match entry {
                Logged::Launch { executable, cores, after, choices } => {
                    let starts = choices.iter().cycle().take(cores.len()).map(|own| Start::Again(own.clone()));
                    let after: Vec<Ready> = after.iter().map(end_of).collect();
                    end = session.run_program(executable, cores, starts.collect(), &after, &mut Silent, &mut watch)?.1;
                }
                Logged::Copy { core, array, way, after } => {
                    end = session.move_array(*core, array, *way, after.as_ref().map(end_of).unwrap_or_default());
                }
                Logged::Wait { on, site } => session.wait_for(on.as_ref().map(end_of).unwrap_or_default(), site),
                Logged::Work(again) => again(session)?,
                Logged::EndOfStep => session.end_step(),
            }
            ends.push(end);
            if session.steps_done == steps || steps == 1 && session.machine.events() > MOST_EVENTS {
                break;
            }
        }
        session.end_step();
        Ok(())
    }
}

/// It answers every receive, without values.
struct Silent;

impl super::Peer for Silent {
    fn reply(&mut self, _: super::Crossing<'_>) -> Result<super::Reply> {
        Ok(super::Reply::Unknown)
    }
}
