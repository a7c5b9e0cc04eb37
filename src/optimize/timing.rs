//! Times the forms of a model, and says which of two is the better.

use tpusim_machine::{Noise, Time};

use super::Step;
use crate::graph::Program;
use crate::run::Job;
use crate::session::{Conditions, Session};
use crate::{Report, Result};

/// A smaller gain is within what the order of events may do.
const LEAST_GAIN_NS: f64 = 1000.0;

/// Does a job's work once more, with no effect on the world.
pub(crate) type Rehearse<'a> = &'a dyn Fn(&Job, Conditions) -> Result<Session>;

pub(crate) struct Stopwatch<'a> {
    /// The model as it came.
    pub job: &'a Job,
    conditions: Conditions,
    rehearse: Rehearse<'a>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(job: &'a Job, conditions: Conditions, rehearse: Rehearse<'a>) -> Stopwatch<'a> {
        let timing_only = !job.setup.options.measure_host_time;
        let conditions =
            Conditions { noise: Noise::None, timing_only, is_rehearsal: true, most_sends_kept: 0, ..conditions };
        Stopwatch { job, conditions, rehearse }
    }

    /// The original's step, and the events that simulating it takes.
    pub fn original(&self) -> Result<(Step, u64)> {
        let (step, session) = self.nominal(self.job)?;
        Ok((Step { range_ns: self.range(self.job)?, ..step }, session.machine.events()))
    }

    /// The program's step, if it is shorter than `best` at every latency and fits in HBM.
    pub fn improvement(&self, program: &Program, best: &Step) -> Result<Option<Step>> {
        let job = self.job.with_program(program.clone())?.checked()?;
        let (step, _) = self.nominal(&job)?;
        job.check_timed()?;
        let room = self.conditions.chip.hbm_bytes_per_device().max(best.peak_hbm_bytes);
        if step.step_ns > best.step_ns - LEAST_GAIN_NS || step.peak_hbm_bytes > room {
            return Ok(None);
        }
        let range_ns = self.range(&job)?;
        let mut ends = range_ns.into_iter().flatten().zip(best.range_ns.into_iter().flatten());
        Ok(ends.all(|(own, best)| own < best).then_some(Step { range_ns, ..step }))
    }

    fn nominal(&self, job: &Job) -> Result<(Step, Session)> {
        let session = (self.rehearse)(job, self.conditions.clone())?;
        let Report { step_ns, peak_hbm_bytes, .. } = Report::new(&session, &job.facts());
        Ok((Step { step_ns, range_ns: None, peak_hbm_bytes }, session))
    }

    fn range(&self, job: &Job) -> Result<Option<[f64; 2]>> {
        let at = |latency: Time| {
            let mut conditions = self.conditions.clone();
            (conditions.chip.host.to_host.latency, conditions.chip.host.to_device.latency) = (latency, latency);
            (self.rehearse)(job, conditions).map(|session| session.machine.tally().mean_step_ns())
        };
        let range = self.conditions.chip.host.latency_range.filter(|_| job.setup.options.host_latency.is_none());
        range.map(|(least, most)| Ok([at(least)?, at(most)?])).transpose()
    }
}
