//! What a run tells its caller while it goes on, and how the caller stops it.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tpusim_machine::{Machine, Time};
use tpusim_tensor::Setting;

use super::Session;
use super::stop::time_is_up;
use crate::ops::Effect;
use crate::plan::PlanId;
use crate::{Caller, Error, ErrorKind, Options, Result};

/// Hears from a run while it goes on.
pub(crate) trait Listener {
    fn effect(&mut self, _effect: Effect) {}

    /// Called many times a second. Breaking stops the run.
    fn progress(&mut self, _progress: RunProgress) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    /// Whether it wants to hear of each host task that ends, which costs time.
    fn follows_tasks(&self) -> bool {
        false
    }

    fn task_ended(&mut self, _ended: Ended) {}
}

impl Listener for () {}

/// A host task that has run.
#[derive(Clone, Copy)]
pub(crate) struct Ended {
    /// One for each call site and replica.
    pub frame: u32,
    pub plan: PlanId,
    pub task: u32,
    /// The branch that it took or the output that it switched to; for a `While`, 1 if its body ran; otherwise 0.
    pub way: usize,
}

/// The listener of the library's calls, which passes on to [`Options::caller`].
pub(crate) struct Relay<'a> {
    caller: Option<&'a dyn Caller>,
    pub printed: Option<Vec<String>>,
}

impl Relay<'_> {
    pub fn new(options: &Options) -> Relay<'_> {
        Relay::to(options.caller.as_deref(), true)
    }

    pub fn to(caller: Option<&dyn Caller>, prints: bool) -> Relay<'_> {
        Relay { caller, printed: prints.then(Vec::new) }
    }

    /// It drops what the host prints.
    pub fn quiet(options: &Options) -> Relay<'_> {
        Relay::to(options.caller.as_deref(), false)
    }
}

impl Listener for Relay<'_> {
    fn effect(&mut self, effect: Effect) {
        if let (Some(printed), Some(text)) = (&mut self.printed, effect.printed()) {
            self.caller.inspect(|caller| caller.print(&text));
            printed.push(text);
        }
    }

    fn progress(&mut self, _: RunProgress) -> ControlFlow<()> {
        if self.caller.is_some_and(Caller::should_stop) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RunProgress {
    pub steps_done: u64,
    pub simulated: Time,
}

pub(crate) struct Watch<'o> {
    pub listener: &'o mut dyn Listener,
    pub steps_done: u64,
    /// When the job began, and how long it may take.
    pub max_time: Option<(Instant, Duration)>,
    /// A limit on the work that is the same on every computer.
    pub pauses_left: Option<u32>,
}

impl<'o> Watch<'o> {
    pub fn new(listener: &'o mut dyn Listener, session: &Session) -> Watch<'o> {
        let (max_time, pauses_left) = (session.setup.stop.max_time, session.conditions.patience);
        Watch { listener, steps_done: session.steps_done, max_time, pauses_left }
    }

    pub fn effect(&mut self, effect: Effect) {
        self.listener.effect(effect);
    }

    pub fn pause(&mut self, machine: &Machine) -> Result<()> {
        match machine.latest() {
            Time::MAX => Err(past_the_clock(self.steps_done)),
            simulated => self.pause_at(simulated),
        }
    }

    pub fn pause_at(&mut self, simulated: Time) -> Result<()> {
        let stopped =
            |why: String| Err(Error::new(ErrorKind::Stopped, format!("{why}, in step {}", self.steps_done + 1)));
        if let Some(why) = time_is_up(self.max_time) {
            return stopped(why);
        }
        let progress = RunProgress { steps_done: self.steps_done, simulated };
        if self.pauses_left == Some(0) || self.listener.progress(progress).is_break() {
            return stopped("interrupted".into());
        }
        self.pauses_left = self.pauses_left.map(|left| left - 1);
        Ok(())
    }
}

pub(crate) fn past_the_clock(steps_done: u64) -> Error {
    let cure = if steps_done > 1 {
        &format!("lower {}", Setting::Steps)
    } else {
        "simulate fewer trips of its loops, or a faster link"
    };
    Error::invalid(format!(
        "the run's simulated times add up to over 213 days, which is all that the clock holds; {cure}"
    ))
}
