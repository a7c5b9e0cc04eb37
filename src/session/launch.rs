//! Launching a compiled program on buffers.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tpusim_hlo::eval::Seed;
use tpusim_hlo::steering::Steering;
use tpusim_hlo::{ArrayShape, Value};
use tpusim_machine::{Launch, Member, Moment, Payload, Scope, Start, Ticket, Time};

use super::buffer::{Ready, check_core};
use super::responder::Responder;
use super::{ArrayInfo, Buffer, Callbacks, Executable, Lease, Peer, Place, Session, Watch, past_the_clock, serve};
use crate::error::bail;
use crate::limits::with_stack_for;
use crate::units::count;
use crate::wiring::with_warnings;
use crate::{Caller, Result, Tensor};

impl Session {
    /// Runs a program on these cores, which take its replicas and partitions in order. Each has its own `arguments`, and
    /// gets its own results. A [donated](Executable::donated) buffer that has no clone left is updated in place.
    pub fn launch(
        &mut self,
        executable: &Executable,
        cores: &[usize],
        arguments: Vec<Vec<Buffer>>,
        peer: &mut dyn Peer,
    ) -> Result<Vec<Vec<Buffer>>> {
        check_launch(executable, cores, &arguments)?;
        for (&core, own) in cores.iter().zip(&arguments) {
            let named = own.iter().zip(executable.arguments()).filter(|(buffer, _)| buffer.session == self.id);
            let leases =
                named.filter_map(|(buffer, info)| buffer.lease.as_deref().inspect(|it| it.rename_once(&info.name)));
            let leases: Vec<&Lease> = leases.collect();
            if core == cores[0] {
                self.ledger.books().announce(core, executable.0.program.memory(), &leases, &mut self.machine);
            }
            self.occupy(core, executable.0.program.memory(), &leases, || format!("`{}`", executable.name()))?;
        }
        let after: Vec<Ready> = arguments.iter().flatten().map(|buffer| self.ready(buffer)).collect();
        let untrue = untrue_results(executable, &arguments);
        let starts = arguments.into_iter().map(|own| start_with(executable, own)).collect();
        let mut stop = self.setup.stop.clone();
        let mut watch = Watch::new(&mut stop, self);
        let run = |session: &mut Session| session.run_program(executable, cores, starts, &after, peer, &mut watch);
        let (results, ready) = with_stack_for(executable.0.depth, || self.guarded(run))
            .map_err(|error| with_warnings(error, &executable.0.warnings))?;
        Ok(cores
            .iter()
            .zip(results)
            .map(|(&core, result)| self.results(executable, core, result, &untrue, ready))
            .collect())
    }

    /// As [`launch`](Session::launch), with the [callbacks](Caller::callbacks) of `caller` as the host.
    pub fn launch_calling(
        &mut self,
        executable: &Executable,
        cores: &[usize],
        arguments: Vec<Vec<Buffer>>,
        caller: &dyn Caller,
    ) -> Result<Vec<Vec<Buffer>>> {
        let mut callbacks = Callbacks::new(Some(caller), executable, self.conditions.is_rehearsal)?;
        self.launch(executable, cores, arguments, &mut callbacks)
    }

    /// A launch on the first cores, whose parameters and results are plain values. A model's steps need no buffers, and
    /// on a pod they would be millions.
    pub(crate) fn launch_on_values(
        &mut self,
        executable: &Executable,
        parameters: Vec<Vec<Value>>,
        peer: &mut dyn Peer,
        watch: &mut Watch<'_>,
    ) -> Result<Vec<Value>> {
        let cores = Vec::from_iter(0..executable.cores());
        self.ledger.books().run(0, executable.0.program.memory(), &[]);
        let starts = parameters.into_iter().map(Start::Arguments).collect();
        Ok(self.run_program(executable, &cores, starts, &[], peer, watch)?.0)
    }

    /// Gives each member's result.
    pub(super) fn run_program(
        &mut self,
        executable: &Executable,
        cores: &[usize],
        starts: Vec<Start>,
        after: &[Ready],
        peer: &mut dyn Peer,
        watch: &mut Watch<'_>,
    ) -> Result<(Vec<Value>, Ready)> {
        self.begin_call();
        self.launched.entry(Arc::as_ptr(&executable.0).addr()).or_insert_with(|| executable.clone());
        let (program, number) = (&executable.0.program, self.roster.program(&*executable.0, &Default::default()));
        let scope = Scope { site: number, program: number };
        let member = |(&core, start): (&usize, Start)| Member {
            program: program.clone(),
            start,
            cores: [core].into(),
            argument_bytes: 0,
            result_bytes: 0,
        };
        let launch = Launch {
            scope,
            seed: Seed { run: self.conditions.seed, step: self.streams.add_steps(1) },
            after: after.iter().map(|ready| ready.moment).fold(Moment::default(), Moment::or_later),
            members: cores.iter().zip(starts).map(member).collect(),
        };
        let (asked, exposed_before) = (self.machine.now(), self.machine.launch_time(cores[0]));
        self.machine.launch(launch, Ticket::default());

        let mut responder = Responder::new(&mut self.machine, watch, executable, scope, cores, peer);
        serve(&mut responder)?;
        let (outcomes, end) = responder.finished.expect("it is done");
        let moment = self.machine.end_request(end);
        if self.machine.latest() == Time::MAX {
            return Err(past_the_clock(self.steps_done));
        }
        let exposed = self.machine.launch_time(cores[0]) - exposed_before;
        self.waits.launched(asked..end.time, exposed, &mut self.machine);
        let (results, choices) = outcomes.into_iter().map(|outcome| (outcome.result, outcome.choices)).unzip();
        Ok((results, Ready { moment, request: self.log.launch(executable, cores, after, choices) }))
    }

    fn results(
        &self,
        executable: &Executable,
        core: usize,
        result: Value,
        untrue: &[usize],
        ready: Ready,
    ) -> Vec<Buffer> {
        let mut values = result.arrays_of(executable.0.program.module().entry().result_shape());
        untrue.iter().for_each(|&number| values[number] = Value::Absent);
        let buffer = |(value, info): (Value, &ArrayInfo)| {
            let shape = value.as_tensor().map_or_else(|| info.shape.clone(), ArrayShape::of);
            let place = if info.is_on_host { Place::Host(core) } else { Place::Hbm(core) };
            let lease =
                (!info.is_on_host).then(|| Arc::new(self.ledger.lease(core, info.hbm_bytes, info.name.clone())));
            Buffer { shape, value, place, session: self.id, ready, lease }
        };
        values.into_iter().zip(executable.results()).map(buffer).collect()
    }
}

/// Where small results are computed, zeros stand in for the arguments that nobody has. These results are not to be
/// trusted then.
fn untrue_results(executable: &Executable, arguments: &[Vec<Buffer>]) -> Vec<usize> {
    let is_known = |&argument: &usize| arguments.iter().all(|own| own[argument].value.as_tensor().is_some());
    let results = executable.0.small.iter().enumerate();
    results
        .filter(|(_, sources)| !sources.as_ref().is_some_and(|all| all.iter().all(is_known)))
        .map(|(at, _)| at)
        .collect()
}

fn start_with(executable: &Executable, mut arguments: Vec<Buffer>) -> Start {
    for &source in executable.0.small.iter().flatten().flatten() {
        if let Buffer { shape, value: value @ Value::Absent, .. } = &mut arguments[source] {
            *value = Value::Array(Tensor::zeros(shape.dtype, &shape.dims));
        }
    }
    let mut leaves = arguments.into_iter().map(|buffer| buffer.value);
    let shapes = executable.0.program.module().entry().parameter_shapes();
    Start::Arguments(shapes.map(|shape| Value::from_leaves(shape, &mut leaves)).collect())
}

pub(super) fn check_cores(name: &str, wanted: usize, cores: &[usize]) -> Result<()> {
    cores.iter().try_for_each(|&core| check_core(core))?;
    let distinct = if cores.len() > 1 { FxHashSet::from_iter(cores).len() } else { cores.len() };
    if [distinct, cores.len()] != [wanted; 2] {
        bail!("`{name}` runs on {}; give as many different ones", count(wanted as u64, "core"));
    }
    Ok(())
}

fn check_launch(executable: &Executable, cores: &[usize], arguments: &[Vec<Buffer>]) -> Result<()> {
    let (name, wanted) = (executable.name(), executable.arguments());
    check_cores(name, executable.cores(), cores)?;
    if arguments.len() != cores.len() {
        bail!("`{name}` runs on {}; give a list of arguments for each", count(cores.len() as u64, "core"));
    }
    for (&core, own) in cores.iter().zip(arguments) {
        if own.len() != wanted.len() {
            bail!("`{name}` takes {}, and core {core} is given {}", count(wanted.len() as u64, "array"), own.len());
        }
        for (number, (buffer, info)) in own.iter().zip(wanted).enumerate() {
            let argument = || format!("the argument `{}` of `{name}`", info.name);
            if !Payload::Shape(buffer.shape.clone()).fits(&info.shape) {
                bail!("{} is {}, but the program takes {}", argument(), buffer.shape, info.shape);
            } else if buffer.place.core() != core {
                bail!("{} belongs to core {}; copy it to core {core}", argument(), buffer.place.core());
            } else if buffer.value.as_tensor().is_none() && executable.0.is_required[number] {
                let module = executable.0.program.module();
                let why =
                    executable.0.needed.as_ref().map(|needed| Steering { module, needed }.what_argument_steers(number));
                bail!("{} has no values. {}", argument(), why.as_deref().unwrap_or("They are needed to compute with"));
            }
        }
    }
    Ok(())
}
