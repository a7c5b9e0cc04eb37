//! What ends a job before its time: its time limit, Ctrl-C, or the caller.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tpusim_tensor::Setting;

use super::{Listener, RunProgress};
use crate::{Caller, Error, ErrorKind, Options, Result};

/// It holds for all the simulations of a job together, and for each of their kernels.
#[derive(Clone, Debug)]
pub(crate) struct Stop {
    /// When the job began, and how long it may take.
    pub max_time: Option<(Instant, Duration)>,
    caller: Option<Arc<dyn Caller>>,
    is_interrupted: fn() -> bool,
}

impl Stop {
    /// The time limit counts from now.
    pub fn new(options: &Options) -> Stop {
        let max_time = options.max_time.map(|limit| (Instant::now(), limit));
        Stop { max_time, caller: options.caller.clone(), is_interrupted: options.is_interrupted }
    }

    /// An error if it is time to stop.
    pub fn check(&self) -> Result<()> {
        tpusim_tensor::parallel::Stop::reason(self).map_or(Ok(()), |reason| Err(Error::new(ErrorKind::Stopped, reason)))
    }
}

impl tpusim_tensor::parallel::Stop for Stop {
    fn reason(&self) -> Option<String> {
        let is_asked = || (self.is_interrupted)() || self.caller.as_deref().is_some_and(Caller::should_stop);
        time_is_up(self.max_time).or_else(|| is_asked().then(|| "interrupted".into()))
    }
}

/// For a simulation that nobody follows.
impl Listener for Stop {
    fn progress(&mut self, _: RunProgress) -> ControlFlow<()> {
        if self.check().is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

pub(super) fn time_is_up(max_time: Option<(Instant, Duration)>) -> Option<String> {
    let (began, limit) = max_time?;
    (began.elapsed() >= limit).then(|| format!("stopped by {} after {limit:?}", Setting::MaxTime))
}
