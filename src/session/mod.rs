//! The session: one machine with its clock, threads, compiled programs and buffers, for as long as its user lives.
//!
//! A launch is simulated to its end before the call returns, so its values, callbacks and faults come at once. In
//! simulated time the caller only asks for it and goes on, until it waits for a buffer.

mod buffer;
mod callbacks;
mod executable;
mod host;
mod host_work;
mod launch;
mod ledger;
mod log;
mod peer;
mod residents;
mod responder;
mod roster;
mod setup;
mod stop;
#[cfg(test)]
mod tests;
mod threads;
mod waits;
mod watch;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use buffer::{Buffer, Place};
pub(crate) use callbacks::{Callbacks, steering_operands};
pub(crate) use executable::Wanted;
pub use executable::{ArrayInfo, Executable};
pub(crate) use host::{Host, serve};
use host_work::Pipelines;
pub use host_work::{HostWork, Pipeline};
use indexmap::IndexMap;
pub use ledger::HbmUse;
pub(crate) use ledger::{Lease, Ledger};
pub(crate) use log::Log;
pub use peer::{Crossing, Peer, Reply};
use residents::Residents;
pub(crate) use roster::Roster;
pub(crate) use setup::{Conditions, Setup};
pub(crate) use stop::Stop;
pub(crate) use threads::{WorkId, Workers};
use tpusim_machine::{Machine, Time};
pub use waits::WaitCause;
pub(crate) use waits::{WaitTally, Waits};
pub(crate) use watch::{Ended, Listener, Relay, RunProgress, Watch, past_the_clock};

use crate::{Options, RandomStreams, Result};

/// A simulated slice of TPUs that compiles, uploads, launches, downloads and reports at any time. A buffer is freed
/// when it is dropped.
///
/// ```
/// use tpusim::{Array, Model, Options, Place, Session};
///
/// let double = Model::from_bytes("HloModule double ENTRY e { x = f32[] parameter(0) ROOT y = f32[] add(x, x) }")?;
/// let mut session = Session::new(&Options::default())?;
/// let double = session.compile(&double)?;
/// let mut value = session.upload(Array::scalar(1_f32), Place::Hbm(0))?;
/// for _ in 0..10 {
///     value = session.launch(&double, &[0], vec![vec![value]], &mut ())?.remove(0).remove(0);
/// }
/// assert_eq!(session.download(&value, "the end"), Some(Array::scalar(1024_f32)));
/// assert_eq!(session.report().launches, 10);
/// # Ok::<(), tpusim::Error>(())
/// ```
pub struct Session {
    /// A buffer's time and room count only in the session that made it.
    id: u64,
    pub(crate) setup: Arc<Setup>,
    pub(crate) conditions: Conditions,
    pub(crate) machine: Machine,
    pub(crate) ledger: Ledger,
    pub(crate) streams: RandomStreams,
    pub(crate) log: Log,
    pub(crate) waits: Waits,
    pub(crate) roster: Roster,
    pub(crate) residents: Residents,
    pipelines: Pipelines,
    /// An array that is replicated is sent to one core after the other.
    last_upload: tpusim_tensor::LastSeen,
    /// The HLO programs that it has launched, by their addresses.
    pub(crate) launched: IndexMap<usize, Executable>,
    /// Likewise what routines, which are built on sessions, keep of their calls.
    pub(crate) called: IndexMap<usize, Box<dyn Any + Send + Sync>>,
    steps_done: u64,
    refuses_overflow: bool,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("chip", &self.conditions.chip.name).finish_non_exhaustive()
    }
}

impl Session {
    /// Of the options it takes those that are not about one model's inputs and outputs.
    pub fn new(options: &Options) -> Result<Session> {
        let setup = Setup::new(options)?;
        Ok(Session::under(&setup, setup.conditions()))
    }

    /// Another at time zero, with no buffers. It shares the threads and the compiled programs, and has its own
    /// `max_time`.
    pub fn fresh(&self) -> Session {
        let setup = self.setup.restarted(self.setup.options.clone());
        Session { refuses_overflow: self.refuses_overflow, ..Session::under(&setup, self.conditions.clone()) }
    }

    pub(crate) fn under(setup: &Arc<Setup>, conditions: Conditions) -> Session {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let draws_on = !conditions.is_rehearsal && !conditions.timing_only;
        Session {
            id: SESSIONS.fetch_add(1, Ordering::Relaxed),
            setup: setup.clone(),
            machine: Machine::new(&conditions.chip, conditions.noise, conditions.what_if.clone()),
            conditions,
            ledger: Ledger::default(),
            streams: setup.options.streams.clone().filter(|_| draws_on).unwrap_or_default(),
            log: Log::default(),
            waits: Waits::default(),
            roster: Roster::default(),
            residents: Residents::default(),
            pipelines: Pipelines::default(),
            last_upload: Default::default(),
            launched: IndexMap::new(),
            called: IndexMap::new(),
            steps_done: 0,
            refuses_overflow: false,
        }
    }

    /// The options that it was made with.
    pub fn options(&self) -> &Options {
        &self.setup.options
    }

    /// From now on, what does not fit in HBM is an error, as on a TPU. Otherwise the report warns of it.
    pub fn refuse_overflow(&mut self) {
        self.refuses_overflow = true;
    }

    /// With `timing_only`, the programs that it compiles from now on also compute the results that take only small
    /// arrays. A counter or a key can then steer a later launch.
    pub fn compute_small_results(&mut self) {
        self.conditions.computes_small = true;
    }

    /// Waits for all work, and ends a step. The next request begins another. A report's times are means over the steps.
    pub fn end_step(&mut self) {
        if self.machine.is_in_step() {
            self.machine.end_step_at_latest();
            self.log.end_step();
            self.steps_done += 1;
        }
    }

    fn enter_step(&mut self) {
        if !self.machine.is_in_step() {
            self.machine.begin_step();
        }
    }

    pub(crate) fn begin_call(&mut self) {
        self.enter_step();
        self.machine.begin_call();
    }

    /// The caller waits for all that its latest request has started.
    pub(crate) fn await_call(&mut self) -> Result<()> {
        let end = self.machine.end_request(self.machine.moment());
        self.machine.wait_until(end);
        self.waits.launched(end.time..end.time, Time::ZERO, &mut self.machine);
        if end.time == Time::MAX { Err(past_the_clock(self.steps_done)) } else { Ok(()) }
    }

    /// Whether the run asks what it would gain without this wait.
    fn skips(&self, site: &str, cause: WaitCause) -> bool {
        self.conditions.skipped_wait.as_ref().is_some_and(|skipped| skipped.0 == site && skipped.1 == cause)
    }

    /// Runs `work` with the session's threads serving its kernels. After a fault the machine is idle again.
    pub(crate) fn guarded<T>(&mut self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let outcome = self.setup.clone().compute(|| work(self));
        if outcome.is_err() {
            self.machine.abort();
            self.log.close();
        }
        outcome
    }
}
