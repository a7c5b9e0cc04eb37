//! Benchmarks: of a job or a session, of a job on many machines, and of the host link alone.

mod advice;
mod capture;
pub(crate) mod link;
mod session;
pub(crate) mod sweep;

use crate::run::{Job, Observers, Simulation};
use crate::session::{Conditions, Listener, Setup};
use crate::study::CriticalPath;
use crate::{Error, ErrorKind, Options, Report, Result, Session, Settings};

pub(crate) fn bench_conditions(setup: &Setup) -> Conditions {
    Conditions { is_rehearsal: true, most_sends_kept: 0, ..setup.conditions() }
}

impl Session {
    /// One for a benchmark: with jitter, without values, and with no callback called. Its caller should take as many
    /// steps as its [`options`](Session::options) then say.
    pub fn for_bench(settings: &Settings) -> Result<Session> {
        let setup = Setup::new(&Options { timing_only: true, ..settings.for_bench().options })?;
        Ok(Session::under(&setup, bench_conditions(&setup)))
    }
}

/// Runs a job, and adds the critical path and the advice to its report.
pub(crate) fn profile(
    job: &Job,
    conditions: Conditions,
    mut observers: Observers,
    listener: &mut dyn Listener,
) -> (Simulation, Report) {
    observers.push(Box::<CriticalPath>::default());
    let (mut simulation, mut report) = job.run(conditions, observers, listener);
    let path = simulation.session.machine.take_observer::<CriticalPath>();
    report.critical_path = path.map(|path| path.parts(&report)).unwrap_or_default();
    if simulation.outcome.is_ok()
        && let Err(stop) = job.study(&simulation.session, |study| advice::advise(study, Some(job), &mut report))
    {
        simulation.outcome = Err(stop);
    }
    (simulation, report)
}

/// The results that are there, and the stop that kept the others from coming. Any other fault spoils them all.
fn finished<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<(Vec<T>, Option<Error>)> {
    let (mut done, mut stop) = (Vec::new(), None);
    for result in results {
        match result {
            Ok(result) => done.push(result),
            Err(error) if error.kind() == ErrorKind::Stopped => stop = stop.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    Ok((done, stop))
}
