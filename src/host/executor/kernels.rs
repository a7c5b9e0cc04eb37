//! Host ops. The modeled duration depends only on the inputs' shapes, so it is known before the kernel has run: a large
//! one goes to a worker thread at once, and the engine waits for it only when simulated time reaches its end.

use std::time::Instant;

use tpusim_hlo::ArrayShape;
use tpusim_machine::{Ticket, Time};

use super::control::dereference;
use super::prepared::PreparedOp;
use super::{Executor, Progress};
use crate::Result;
use crate::graph::Node;
use crate::lower::function_compiler;
use crate::ops::{self, Kernel, KernelRequest, Value, Values};

/// Below this modeled work, running in place is cheaper than handing over to another thread.
const HAND_OVER_FROM: Time = Time::from_ps(20_000_000);

impl Executor<'_, '_> {
    pub(super) fn start_kernel(&mut self, ticket: Ticket, kernel: Kernel) -> Result<()> {
        let (plan, task) = self.task(ticket);
        let (node, kernel) = (plan.node(task), self.kernel_for(ticket, kernel));
        if !kernel.is_stateful() {
            dereference(self.inputs(ticket))?;
        }
        let is_computed = self.is_computed(ticket);
        let (mut fixed, mut variable) = (self.session.machine.host().op_dispatch, self.prepare(ticket, kernel, node));
        if is_computed {
            self.session.machine.spend(effort(variable));
        }
        if self.session.setup.options.measure_host_time {
            let began = Instant::now();
            *self.progress(ticket) = Progress::Computed(self.run_in_place(ticket, kernel));
            variable = Time::from_secs(began.elapsed().as_secs_f64());
        } else if is_computed && variable >= HAND_OVER_FROM && !kernel.is_stateful() && !node.attrs.may_refer() {
            let (function, id, mut inputs) = (plan.function.clone(), task.node, self.take_inputs(ticket));
            let numerics = self.session.conditions.numerics;
            let work = move || kernel.run_with(KernelRequest::for_all(numerics), &function.body[id], &mut inputs, None);
            *self.progress(ticket) = Progress::Working(self.workers.start(work)?);
        }
        if self.is_free(ticket) {
            (fixed, variable) = (Time::ZERO, Time::ZERO);
        }
        let core = self.replica(ticket).map_or(0, |(_, core)| core);
        let duration = self.session.machine.work(core, fixed, variable, node.user_name(), ticket);
        if let Some(end) = task.launch_end.or(self.frames[ticket.0 as usize].launch_end) {
            self.session.machine.charge(self.first_account + end as usize, duration);
        }
        Ok(())
    }

    pub(super) fn finish_kernel(&mut self, ticket: Ticket) -> Result<()> {
        let outputs = match (std::mem::take(self.progress(ticket)), &self.task(ticket).1.action) {
            (Progress::Working(work), _) => self.workers.finish(work),
            (Progress::Computed(outputs), _) => outputs,
            (_, super::Action::Kernel(kernel)) => self.run_in_place(ticket, self.kernel_for(ticket, *kernel)),
            _ => unreachable!("only a kernel occupies a thread"),
        };
        match outputs {
            Ok(mut outputs) => self.finish(ticket, &mut outputs),
            Err(error) => Err(self.failure(ticket, error)),
        }
    }

    /// An op on a resource of the framework's is the framework's to run.
    #[inline]
    fn kernel_for(&self, ticket: Ticket, own: Kernel) -> Kernel {
        let first = || self.frames[ticket.0 as usize].slots[self.task(ticket).1.inputs.clone()].first();
        if self.around.plans.has_framework && first().is_some_and(Value::is_opaque) {
            return Kernel::of_framework();
        }
        own
    }

    /// Gives the op's modeled work, which is found anew only for other inputs than the last time.
    fn prepare(&mut self, ticket: Ticket, kernel: Kernel, node: &Node) -> Time {
        let (frame, inputs) = (&self.frames[ticket.0 as usize], self.task(ticket).1.inputs.clone());
        let (slot, inputs) = (frame.prepared.get(ticket.1 as usize), &frame.slots[inputs]);
        if let Some(Some(prepared)) = slot
            && prepared.holds_for(inputs)
        {
            return prepared.work;
        }
        let work = self.modeled_work(kernel.work(node, inputs));
        if slot.is_some() {
            let prepared = PreparedOp::new(node, inputs, work).map(Box::new);
            self.frames[ticket.0 as usize].prepared[ticket.1 as usize] = prepared;
        }
        work
    }

    fn prepared(&mut self, ticket: Ticket) -> Option<&mut PreparedOp> {
        self.frames[ticket.0 as usize].prepared.get_mut(ticket.1 as usize)?.as_deref_mut()
    }

    fn run_in_place(&mut self, ticket: Ticket, kernel: Kernel) -> Result<Values> {
        if self.is_computed(ticket) {
            return self.run_kernel(ticket, kernel);
        }
        if let Some(outputs) = self.prepared(ticket).and_then(|prepared| prepared.outputs.clone()) {
            self.inputs(ticket).fill(Value::Nothing);
            return Ok(outputs);
        }
        let (plan, task) = self.task(ticket);
        keep_only_shapes(self.inputs(ticket), plan.node(task));
        let outputs = self.run_kernel(ticket, kernel)?;
        if let Some(prepared) = self.prepared(ticket).filter(|_| !kernel.is_stateful()) {
            prepared.outputs = Some(outputs.clone());
        }
        Ok(outputs)
    }

    fn run_kernel(&mut self, ticket: Ticket, kernel: Kernel) -> Result<Values> {
        let (plan, task) = self.task(ticket);
        let (replica, core) = self.replica(ticket).unzip();
        (self.state.replica, self.state.core) = (replica, core.unwrap_or(0));
        if kernel.is_random() && ops::own_seeds(plan.node(task)).is_some() {
            self.state.site = self.site(ticket);
        }
        let (needs, id) = (self.around.needs, self.frames[ticket.0 as usize].id);
        let wants_output = &|slot| needs.is_none_or(|needs| needs.output(id, task.node.output(slot)));
        let numerics = self.session.conditions.numerics;
        let compiler = Some(function_compiler(&self.around.plans.library, &self.session.setup.options.limits));
        let request = KernelRequest { numerics, wants_values: self.is_computed(ticket), wants_output, compiler };
        let inputs = &mut self.frames[ticket.0 as usize].slots[task.inputs.clone()];
        let has_resource = || inputs.iter().any(|input| !matches!(input, Value::Tensor(_) | Value::Shape(_)));
        self.side_effects += usize::from(kernel.is_stateful() && request.wants_values || has_resource());
        let outputs = kernel.run_with(request, plan.node(task), inputs, Some(self.state));
        inputs.fill(Value::Nothing);
        self.side_effects += self.state.effects.len();
        self.state.effects.drain(..).for_each(|effect| self.watch.effect(effect));
        outputs
    }

    /// The task's node and the calls that lead to it, each with its function.
    fn site(&self, ticket: Ticket) -> String {
        self.way_out(ticket)
            .map(|at| self.task(at))
            .flat_map(|(plan, task)| [&*plan.function.name, "\n", plan.node(task).name(), "\n"])
            .collect()
    }

    /// A roofline for one thread.
    fn modeled_work(&self, work: ops::KernelWork) -> Time {
        let host = self.session.machine.host();
        Time::from_secs((work.bytes / host.bytes_per_second).max(work.flops / host.flops_per_second))
    }

    pub(super) fn replica(&self, ticket: Ticket) -> Option<(usize, usize)> {
        self.task(ticket).1.replica.or(self.frames[ticket.0 as usize].replica)
    }

    pub(super) fn is_free(&self, ticket: Ticket) -> bool {
        self.session.machine.what_if().is_some_and(|what_if| {
            let key = self.task(ticket).1.region_key.as_ref();
            self.frames[ticket.0 as usize].is_free || key.is_some_and(|key| what_if.frees_host_work(key))
        })
    }
}

/// What so much modeled work takes to compute, in events.
pub(super) fn effort(work: Time) -> u32 {
    (work.ns() / 100.0) as u32
}

fn keep_only_shapes(inputs: &mut [Value], node: &Node) {
    for (position, input) in inputs.iter_mut().enumerate() {
        if let Value::Tensor(tensor) = input
            && !ops::steers(node, position)
        {
            *input = Value::Shape(ArrayShape::of(tensor));
        }
    }
}
