//! Runs one stage once, and keeps all that can be seen of the run.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use tpusim_hlo::Module;
use tpusim_hlo::eval::{Nudges, Numerics};
use tpusim_machine::{Noise, Payload, Time};

use super::coverage::Coverage;
use super::effects::{self, PrintedLine};
use super::plain::Interpreter;
use super::stages::Stage;
use super::summaries::Summaries;
use super::values::{Seen, SubjectKind};
use crate::ops::{Effect, HostState, Resource, Value};
use crate::run::{HloJob, Outputs, Workload};
use crate::session::{Conditions, Ended, Listener, RunProgress, Watch};
use crate::{ErrorKind, Result, Tensor};

/// What may differ between two runs of a stage.
#[derive(Clone, Copy, Default)]
pub(super) struct RunSetting {
    pub seed: u64,
    pub schedule: Option<u64>,
    /// It takes no step, so it shows the state that the first step begins with.
    pub only_initializes: bool,
}

#[derive(Default)]
pub(super) struct Observation {
    pub values: Vec<Seen>,
    /// What can't be compared, and why.
    pub unreadable: Vec<(String, &'static str)>,
    pub printed: Vec<PrintedLine>,
    /// What the host of an interpreted module replied.
    pub replies: Vec<(String, Tensor)>,
    /// A measure of the run's length.
    pauses: u64,
    /// With other rounding it has run on for too long, and is not tried so again.
    is_restless: bool,
}

impl Observation {
    fn of_outputs(outputs: Outputs) -> Observation {
        let values = outputs.into_iter().map(|(name, payload)| Seen::new(SubjectKind::Output, &name, payload));
        Observation { values: values.collect(), ..Observation::default() }
    }

    fn add_state(&mut self, state: &HostState) -> Result<()> {
        for (name, handle) in state.named_resources() {
            let variable = |payload| Seen::new(SubjectKind::Variable, &name, payload);
            match &*handle.lock() {
                Resource::Variable(Value::Tensor(tensor)) => self.values.push(variable(Payload::Data(tensor.clone()))),
                Resource::Variable(Value::Shape(shape)) => self.values.push(variable(Payload::Shape(shape.clone()))),
                Resource::Variable(_) => self.unreadable.push((format!("variable `{name}`"), "it holds no tensor")),
                Resource::Table(table) => {
                    let [keys, values] = table.sorted_contents()?;
                    self.values
                        .push(Seen { keys: Some(keys), ..Seen::new(SubjectKind::Table, &name, Payload::Data(values)) });
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn by_subject(&self) -> FxHashMap<&str, &Seen> {
        self.values.iter().map(|seen| (&*seen.subject, seen)).collect()
    }

    /// Takes in a run of the same stage with other rounding.
    fn widen(&mut self, nudged: &Observation) {
        let others = nudged.by_subject();
        for seen in &mut self.values {
            others.get(&*seen.subject).into_iter().for_each(|other| seen.widen(other));
        }
        effects::widen(&mut self.printed, &nudged.printed);
    }
}

/// Runs stages, passing their progress on.
pub(super) struct Observer<'a> {
    pub listener: &'a mut dyn Listener,
    pub began: Instant,
}

struct EffectRecorder<'a> {
    outer: &'a mut dyn Listener,
    coverage: Option<&'a mut Coverage>,
    printed: Vec<PrintedLine>,
    summaries: Summaries,
    pauses: u64,
    most_pauses: u64,
}

impl Listener for EffectRecorder<'_> {
    fn effect(&mut self, effect: Effect) {
        match effect {
            Effect::Printed { replica, text } => self.printed.push(PrintedLine::new(replica, text)),
            Effect::Logged { replica, step, summary } => self.summaries.add(replica, step, &summary),
        }
    }

    fn progress(&mut self, progress: RunProgress) -> ControlFlow<()> {
        self.pauses += 1;
        if self.pauses > self.most_pauses { ControlFlow::Break(()) } else { self.outer.progress(progress) }
    }

    fn follows_tasks(&self) -> bool {
        self.coverage.is_some()
    }

    /// A task ends right after it has had its effects.
    fn task_ended(&mut self, ended: Ended) {
        let unclaimed = self.printed.iter_mut().rev().take_while(|line| line.printer.is_none());
        unclaimed.for_each(|line| line.printer = Some(ended));
        self.coverage.iter_mut().for_each(|coverage| coverage.add(ended));
    }
}

impl Observer<'_> {
    /// With `coverage`, it also notes what ran, and which task printed each line.
    pub fn observe(
        &mut self,
        stage: &Stage,
        setting: RunSetting,
        coverage: Option<&mut Coverage>,
    ) -> Result<Observation> {
        let numerics = stage.job.setup.options.numerics.for_evaluator();
        EffectRecorder::new(self.listener, coverage, u64::MAX).record(stage, setting, numerics, self.began)
    }

    /// Widens the spreads of what is `usual` by a run with other rounding. That run may fail, or go on far longer, as in
    /// a loop that never converges; it then tells nothing.
    pub fn measure(
        &mut self,
        stage: &Stage,
        setting: RunSetting,
        nudges: Nudges,
        usual: &mut Observation,
    ) -> Result<()> {
        if usual.is_restless {
            return Ok(());
        }
        let mut recorder = EffectRecorder::new(self.listener, None, 4 * usual.pauses + 2);
        match recorder.record(stage, setting, Numerics::Nudged(nudges), self.began) {
            Ok(nudged) => usual.widen(&nudged),
            Err(_) if recorder.pauses > recorder.most_pauses => usual.is_restless = true,
            Err(error) if error.kind() == ErrorKind::Stopped => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }
}

impl<'a> EffectRecorder<'a> {
    fn new(outer: &'a mut dyn Listener, coverage: Option<&'a mut Coverage>, most_pauses: u64) -> EffectRecorder<'a> {
        EffectRecorder { outer, coverage, printed: Vec::new(), summaries: Summaries::default(), pauses: 0, most_pauses }
    }

    fn record(
        &mut self,
        stage: &Stage,
        setting: RunSetting,
        numerics: Numerics,
        began: Instant,
    ) -> Result<Observation> {
        // A short run never pauses by itself, and there may be any number of them.
        self.watch(stage, began).pause_at(Time::ZERO)?;
        let observation = match (&stage.module, &stage.job.work) {
            (Some(module), Workload::Hlo(job)) => {
                self.interpret(stage, (module, job), setting.seed, numerics, began)?
            }
            _ => self.simulate(stage, setting, numerics)?,
        };
        Ok(Observation { pauses: self.pauses, ..observation })
    }

    fn watch(&mut self, stage: &Stage, began: Instant) -> Watch<'_> {
        let max_time = stage.job.setup.options.max_time.map(|limit| (began, limit));
        Watch { listener: self, steps_done: 0, max_time, pauses_left: None }
    }

    fn simulate(&mut self, stage: &Stage, setting: RunSetting, numerics: Numerics) -> Result<Observation> {
        let usual = stage.job.setup.conditions();
        let noise = setting.schedule.map_or(usual.noise, |seed| Noise::Scramble { seed });
        let steps = if setting.only_initializes { 0 } else { usual.steps };
        let conditions = Conditions { seed: setting.seed, noise, numerics, steps, ..usual };
        let simulation = stage.job.simulate(conditions, Vec::new(), self);
        let mut observation = Observation::of_outputs(simulation.outcome?);
        observation.add_state(&simulation.state)?;
        observation.values.append(&mut self.summaries.values);
        observation.printed = std::mem::take(&mut self.printed);
        Ok(observation)
    }

    fn interpret(
        &mut self,
        stage: &Stage,
        (module, job): (&Arc<Module>, &HloJob),
        seed: u64,
        numerics: Numerics,
        began: Instant,
    ) -> Result<Observation> {
        let options = &stage.job.setup.options;
        let mut watch = self.watch(stage, began);
        let mut interpreter = Interpreter::new(module, job, seed, numerics);
        let mut results = Vec::new();
        let arguments: Vec<Option<Tensor>> = job.inputs(seed)?.into_iter().map(|(_, array)| Some(array)).collect();
        for _ in 0..options.steps {
            let step = || interpreter.step(job.by_core(&arguments), &mut || watch.pause_at(Time::ZERO));
            results = stage.job.setup.compute(step)?;
            watch.steps_done += 1;
        }
        self.coverage.iter_mut().for_each(|coverage| coverage.computations.extend(&interpreter.taken));
        let mut outputs = job.results(&results, false)?;
        outputs.extend(interpreter.host.sent);
        outputs.retain(|(name, _)| options.fetches.is_empty() || options.fetches.contains(name));
        Ok(Observation { replies: interpreter.host.replies, ..Observation::of_outputs(outputs) })
    }
}
