//! What a framework does between its launches, which the session only times: its own ops, and its input pipelines.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tpusim_machine::{HostModel, Time};

use super::{Session, WaitCause};

/// No pipeline runs further ahead than this many elements.
const MOST_AHEAD: usize = 1024;

/// Some ops on the host.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HostWork {
    /// Each costs the chip's `op_dispatch_us`.
    pub ops: f64,
    /// Each costs the chip's `callback_us`.
    pub python_calls: f64,
    /// That they read.
    pub bytes: f64,
    /// That they compute.
    pub flops: f64,
    /// How many threads they can keep busy.
    pub threads: f64,
}

impl HostWork {
    fn time(&self, host: &HostModel) -> Time {
        let fixed_ns = self.ops * host.op_dispatch.ns() + self.python_calls * host.callback.ns();
        let seconds = (self.bytes / host.bytes_per_second).max(self.flops / host.flops_per_second);
        Time::from_ns((fixed_ns + seconds * 1e9) / self.threads.clamp(1.0, host.threads as f64))
    }
}

/// A source of input, which makes one element after another while its buffer has room.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Pipeline {
    /// Tells it from the session's others.
    pub id: u64,
    /// The work for one element.
    pub stages: Vec<HostWork>,
    /// How many elements it makes before they are asked for.
    pub ahead: usize,
    /// The `file:line` that made it.
    pub source: String,
}

#[derive(Default)]
pub(super) struct Pipelines(FxHashMap<u64, PipelineProgress>);

struct PipelineProgress {
    /// When its latest element was there.
    made: Time,
    /// When each of the latest was taken, which made room for another.
    taken: VecDeque<Time>,
}

impl Session {
    /// The caller runs these ops, so many times over. The report says what that costs at `site`.
    pub fn work(&mut self, work: &HostWork, times: u64, site: &str) {
        if !self.skips(site, WaitCause::HostOps) {
            self.spend(work.time(self.machine.host()).scaled(times as f64), site, WaitCause::HostOps);
        }
        let (work, site) = (work.clone(), site.to_string());
        self.log.work(1, move |session| {
            session.work(&work, times, &site);
            Ok(())
        });
    }

    /// The caller takes so many elements, and waits for those that are not yet there.
    pub fn take_input(&mut self, pipeline: &Arc<Pipeline>, count: u64) {
        self.enter_step();
        if !self.skips(&pipeline.source, WaitCause::Input) {
            let each: Time = pipeline.stages.iter().map(|stage| stage.time(self.machine.host())).sum();
            let asked = self.machine.callers_time();
            let progress =
                self.pipelines.0.entry(pipeline.id).or_insert(PipelineProgress { made: asked, taken: [].into() });
            let mut now = asked;
            for _ in 0..count {
                let is_full = progress.taken.len() >= pipeline.ahead.min(MOST_AHEAD);
                let room = if is_full { progress.taken.pop_front().unwrap_or(now) } else { Time::ZERO };
                progress.made = progress.made.max(room) + each;
                now = now.max(progress.made);
                progress.taken.extend((pipeline.ahead > 0).then_some(now));
            }
            self.spend(now - asked, &pipeline.source, WaitCause::Input);
        }
        let pipeline = pipeline.clone();
        self.log.work(1, move |session| {
            session.take_input(&pipeline, count);
            Ok(())
        });
    }

    fn spend(&mut self, time: Time, site: &str, cause: WaitCause) {
        self.enter_step();
        let start = self.machine.callers_time();
        self.machine.keep_caller_busy(time, cause.words());
        self.waits.note(site, cause, start..start + time, &mut self.machine);
    }
}
