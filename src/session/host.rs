//! The one loop between the machine and whoever plays its host.

use tpusim_machine::{Machine, Survey, Wake};

use super::Watch;
use crate::Result;
use crate::diagnose::{self, HostSide};

/// A graph's executor, or the responder that serves a recording or a framework's callbacks.
pub(crate) trait Host<'w>: HostSide {
    fn machine(&self) -> &Machine;

    fn machine_and_watch(&mut self) -> (&mut Machine, &mut Watch<'w>);

    /// Starts all that needs no more time to pass.
    fn start_ready(&mut self) -> Result<()> {
        Ok(())
    }

    /// Something that it asked for has happened. Never a pause or a lap.
    fn wake(&mut self, wake: Wake) -> Result<()>;

    fn is_done(&self) -> bool;

    /// Walks over all its state that a loop's trip can touch. `None` if it can't tell that trips repeat.
    fn survey(&mut self, _survey: &mut Survey) -> Option<()> {
        None
    }

    /// As [`Machine::skip_laps`].
    fn skip_laps(&mut self) -> u64 {
        self.machine_and_watch().0.skip_laps(None)
    }
}

/// Runs until nothing is left to happen. If the host is not done by then, that is a deadlock.
pub(crate) fn serve<'w>(host: &mut impl Host<'w>) -> Result<()> {
    let mut first_lap = None;
    loop {
        host.start_ready()?;
        let (machine, watch) = host.machine_and_watch();
        match machine.advance() {
            Ok(Some(Wake::Pause)) => watch.pause(machine)?,
            Ok(Some(Wake::Lap { is_second: false })) => first_lap = walk(host, Survey::default()),
            Ok(Some(Wake::Lap { is_second: true })) => skip_repeats(host, first_lap.take()),
            Ok(Some(wake)) => host.wake(wake)?,
            Ok(None) if host.is_done() => return Ok(()),
            Ok(None) => return Err(diagnose::deadlock(host.machine(), host)),
            Err(fault) => return Err(diagnose::fault(*fault, host)),
        }
    }
}

fn walk<'w>(host: &mut impl Host<'w>, mut survey: Survey) -> Option<Survey> {
    host.machine_and_watch().0.survey(&mut survey)?;
    host.survey(&mut survey).map(|()| survey)
}

fn skip_repeats<'w>(host: &mut impl Host<'w>, first_lap: Option<Survey>) {
    if let Some(earlier) = first_lap
        && let Some(now) = walk(host, Survey::default()).filter(|now| now.repeats(&earlier))
    {
        let trips = host.skip_laps();
        walk(host, now.extended(&earlier, trips));
    }
}
