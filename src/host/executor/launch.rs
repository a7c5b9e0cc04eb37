//! Launching a cluster: gathering its replicas, reading and writing back its variables.

use std::sync::Arc;

use tpusim_hlo::ArrayShape;
use tpusim_machine::{Launch, Member, Moment, Outcome, Scope, Start, Ticket};
use tpusim_tensor::{DType, Tensor};

use super::control::dereference;
use super::transfer::{program_key, scope_of};
use super::{Action, Executor, Progress};
use crate::error::bail;
use crate::host::compiler::Lowering;
use crate::lower::Parameter;
use crate::ops::{Handle, Resource, Value, Values};
use crate::plan::PlannedCluster;
use crate::session::{ArrayInfo, Executable};
use crate::{Error, Result};

/// One place from which a cluster is launched.
pub(super) struct LaunchSite<'a> {
    pub cluster: &'a PlannedCluster,
    /// The execute tasks that are ready, by replica and logical core.
    pub executes: Vec<Option<Ticket>>,
    gathered: usize,
    /// By replica, while it runs.
    replicas: Vec<Replica>,
}

struct Replica {
    lowering: Arc<Lowering>,
    /// Where each value after the results goes; nowhere, for a variable that another replica writes.
    updates: Vec<Option<Handle>>,
}

impl<'a> Executor<'a, '_> {
    pub(super) fn compile(&mut self, ticket: Ticket, cluster: &'a PlannedCluster) -> Result<()> {
        let scope = match *self.progress(ticket) {
            Progress::Compiled(scope) => scope,
            _ => {
                let executes = vec![None; cluster.cores.len()];
                self.launches.push(LaunchSite { cluster, executes, gathered: 0, replicas: Vec::new() });
                let program = self.session.roster.program(self.around.plans, &cluster.function.name);
                Scope { site: self.launches.len() as u32 - 1, program }
            }
        };
        *self.progress(ticket) = Progress::Compiled(scope);
        self.finish(ticket, &mut [Tensor::zeros(DType::String, &[]).into(), program_key(scope)])
    }

    pub(super) fn gather_for_launch(&mut self, ticket: Ticket) -> Result<()> {
        let (plan, task) = self.task(ticket);
        let Action::Execute { replica, logical_core, .. } = task.action else { unreachable!("it is an execute") };
        let scope = self.inputs(ticket).last().map(scope_of).unwrap_or_default();
        let place = self.launches.get_mut(scope.site as usize).and_then(|site| {
            let cores = site.cluster.cores_per_replica;
            let place = replica.checked_mul(cores).filter(|_| logical_core < cores)? + logical_core;
            Some((site.executes.get_mut(place).filter(|place| place.is_none())?, &mut site.gathered))
        });
        let Some((place, gathered)) = place else {
            bail!("{} fits no replica and core of the program whose key it is given", plan.node(task));
        };
        (*place, *gathered) = (Some(ticket), *gathered + 1);
        let site = &self.launches[scope.site as usize];
        if site.gathered == site.executes.len() { self.launch(scope) } else { Ok(()) }
    }

    fn launch(&mut self, scope: Scope) -> Result<()> {
        let cluster = self.launches[scope.site as usize].cluster;
        let mut members = Vec::with_capacity(cluster.replicas());
        for (replica, cores) in cluster.cores.chunks(cluster.cores_per_replica).enumerate() {
            let site = &self.launches[scope.site as usize];
            let ticket = site.executes[replica * cluster.cores_per_replica].expect("all are gathered");
            let mut inputs = self.take_inputs(ticket);
            inputs.pop();
            dereference(&mut inputs)?;

            let (plan, task) = self.task(ticket);
            let input_name = |index: usize| plan.function.body[plan.node(task).inputs[index].node].user_name().clone();
            let compiled = self.around.compiler.compile(cluster, &inputs, &input_name, self.around, self.session);
            let (lowering, executable) = compiled.map_err(|error| blame_uninitialized(error, &inputs))?;
            self.enter_in_ledger(cores[0], &lowering, &executable, if replica == 0 { &inputs } else { &[] })?;
            let (arguments, updates) = self.arguments(ticket, replica, &lowering, inputs);
            members.extend(members_of(&lowering, &executable, arguments, cores));
            self.launches[scope.site as usize].replicas.push(Replica { lowering, updates });
        }
        members.iter().for_each(|member| self.serve_feeds(member));
        // A lowered cluster has no `rng`: its random state is an argument.
        let launch = Launch { scope, seed: Default::default(), after: Moment::default(), members };
        self.session.machine.launch(launch, Ticket(scope.site, 0));
        Ok(())
    }

    /// The variables among the `inputs` stay in the core's HBM from now on, beside any other cluster's program.
    fn enter_in_ledger(
        &mut self,
        core: usize,
        lowering: &Lowering,
        executable: &Executable,
        inputs: &[Value],
    ) -> Result<()> {
        let variables = lowering.parameters.iter().zip(executable.arguments()).filter_map(|(parameter, info)| {
            let Parameter::Argument(index) = *parameter else { return None };
            Some((inputs.get(index)?.handle().ok()?.name(), info.hbm_bytes()))
        });
        self.session.occupy_with_variables(core, executable, variables.collect())
    }

    /// Also gives where each value after the results goes.
    fn arguments(
        &mut self,
        ticket: Ticket,
        replica: usize,
        lowering: &Lowering,
        mut inputs: Values,
    ) -> (Vec<Value>, Vec<Option<Handle>>) {
        let Action::Execute { read_only, .. } = &self.task(ticket).1.action else { unreachable!("it is an execute") };
        let written = |&index: &usize| inputs[index].handle().ok().filter(|_| !read_only.contains(&index)).cloned();
        let mut updates: Vec<_> = lowering.updated_variables.iter().map(written).collect();
        let argument = |parameter: &Parameter| match parameter {
            Parameter::Argument(index) => std::mem::take(&mut inputs[*index]),
            Parameter::Stream(name) => {
                let stream = self.state.stream(name, replica);
                updates.push(Some(stream.clone()));
                Value::Resource(stream)
            }
        };
        (lowering.parameters.iter().map(argument).collect(), updates)
    }

    pub(super) fn finish_launch(&mut self, ticket: Ticket, outcomes: Vec<Outcome>) -> Result<()> {
        let site = &mut self.launches[ticket.0 as usize];
        let executes: Vec<Ticket> = site.executes.iter_mut().filter_map(Option::take).collect();
        let (replicas, cores_per_replica) = (std::mem::take(&mut site.replicas), site.cluster.cores_per_replica);
        site.gathered = 0;
        let mut results = outcomes.into_iter().map(|outcome| outcome.result);
        for (Replica { lowering, updates }, tickets) in replicas.iter().zip(executes.chunks(cores_per_replica)) {
            let mut values = whole_results(lowering, &mut results);
            for (handle, value) in updates.iter().zip(values.drain(lowering.results..)) {
                if let Some(handle) = handle {
                    handle.assign(value);
                }
            }
            self.finish(tickets[0], &mut values)?;
            tickets[1..].iter().try_for_each(|&other| self.finish(other, &mut []))?;
        }
        Ok(())
    }
}

/// One for a replica, or one for each of its cores if its program is divided. Variables live in HBM; the other arguments
/// and the results cross the link.
fn members_of(lowering: &Lowering, executable: &Executable, arguments: Vec<Value>, cores: &[usize]) -> Vec<Member> {
    let bytes = |info: &ArrayInfo| info.shape.bytes() as u64;
    let crossing = arguments.iter().zip(executable.arguments()).filter(|(value, _)| value.dims().is_some());
    let argument_bytes = crossing.map(|(_, info)| bytes(info)).sum();
    let result_bytes = executable.results().iter().take(lowering.results).map(bytes).sum();
    let member = |cores: &[usize], arguments: Vec<Option<Tensor>>| {
        let arguments = arguments.into_iter().map(|it| it.map(tpusim_hlo::Value::Array).unwrap_or_default());
        let (program, start) = (executable.0.program.clone(), Start::Arguments(arguments.collect()));
        Member { program, start, cores: cores.into(), argument_bytes, result_bytes }
    };
    let tensor = |value: Value| {
        let value = if let Value::Resource(handle) = value { handle.read().ok()? } else { value };
        if let Value::Tensor(tensor) = value { Some(tensor) } else { None }
    };
    let wholes: Vec<Option<Tensor>> = arguments.into_iter().map(tensor).collect();
    let Some(division) = &lowering.division else { return vec![member(cores, wholes)] };
    let blocks = |core| {
        let block = |(number, whole): (usize, &Option<Tensor>)| Some(division.block(number, core, whole.as_ref()?));
        wholes.iter().enumerate().map(block).collect()
    };
    (0..cores.len()).map(|core| member(&cores[core..=core], blocks(core))).collect()
}

/// Takes the results of one replica's members.
fn whole_results(lowering: &Lowering, results: &mut impl Iterator<Item = tpusim_hlo::Value>) -> Values {
    let shapes = lowering.result_shapes.iter().enumerate();
    let Some(division) = &lowering.division else {
        let result = results.next();
        let parts = if let Some(tpusim_hlo::Value::Tuple(parts)) = &result { &parts[..] } else { &[] };
        return shapes.map(|(index, shape)| host_value(parts.get(index), shape)).collect();
    };
    let (cores, root) = (division.module.num_partitions, division.module.entry().result_shape());
    let by_core: Vec<_> = results.take(cores).map(|result| result.arrays_of(root)).collect();
    let whole = |(index, shape): (usize, &ArrayShape)| match by_core
        .iter()
        .map(|own| own[index].as_tensor())
        .collect::<Option<Vec<_>>>()
    {
        Some(blocks) => division.join(index, &blocks, &shape.dims).into(),
        None => host_value(None, shape),
    };
    shapes.map(whole).collect()
}

/// A variable that was never initialized has no shape, which is the likely reason why its cluster can't be compiled.
fn blame_uninitialized(error: Error, inputs: &[Value]) -> Error {
    let mut handles = inputs.iter().filter_map(|input| input.handle().ok());
    let empty = handles.find(|handle| matches!(*handle.lock(), Resource::Empty));
    match empty.and_then(|handle| handle.read().err()) {
        Some(cause) => error.within(format_args!("{cause}\n  so its cluster can't be compiled")).into_failure(),
        None => error,
    }
}

fn host_value(value: Option<&tpusim_hlo::Value>, shape: &ArrayShape) -> Value {
    match value {
        Some(tpusim_hlo::Value::Array(tensor)) => Value::Tensor(tensor.clone()),
        Some(tpusim_hlo::Value::Sizes(sizes)) => Value::Shape(ArrayShape::new(shape.dtype, sizes)),
        _ => Value::Shape(ArrayShape::new(shape.dtype, &shape.dims)),
    }
}
