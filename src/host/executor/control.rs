//! Control flow on the host: calls, If, Case and While, and Switch/Merge graphs.
//!
//! A task that runs a frame is started again each time that frame ends, so nesting never becomes depth of stack.

use smallvec::SmallVec;
use tpusim_machine::Ticket;
use tpusim_tensor::{DType, Tensor};

use super::{Executor, Frame, Progress, take_all};
use crate::error::bail;
use crate::graph::{CallKind, Node};
use crate::ops::{Value, Values};
use crate::plan::PlanId;
use crate::{Error, Limits, Result};

#[derive(Default)]
pub(super) struct Calls {
    /// By function.
    pub frames: SmallVec<[Option<u32>; 2]>,
    /// The function that ran last, and whether it still does.
    pub latest: usize,
    pub is_running: bool,
    /// How many trips a loop has finished.
    pub trips: u64,
}

impl<'a> Executor<'a, '_> {
    pub(super) fn new_frame(&mut self, id: PlanId, caller: Option<Ticket>) -> Result<u32> {
        let plan = &self.around.plans.plans[id];
        let mut frame = Frame {
            id,
            plan,
            caller,
            depth: 0,
            slots: vec![Value::Nothing; plan.results.end],
            pending: plan.fan_in.clone(),
            dead: vec![false; plan.tasks.len()],
            progress: plan.tasks.iter().map(|_| Progress::None).collect(),
            prepared: Vec::new(),
            has_run: false,
            unfinished: 0,
            replica: None,
            launch_end: None,
            is_free: false,
        };
        if let Some(caller) = caller {
            let (outer, (plan, task)) = (&self.frames[caller.0 as usize], self.task(caller));
            (frame.depth, frame.replica) = (outer.depth + 1, task.replica.or(outer.replica));
            frame.launch_end = task.launch_end.or(outer.launch_end);
            frame.is_free = self.is_free(caller);
            self.called_tasks += frame.plan.tasks.len();
            self.check_limits(frame.depth).map_err(|error| error.within(plan.node(task)))?;
        }
        self.frames.push(frame);
        Ok(self.frames.len() as u32 - 1)
    }

    /// Recursion can go too deep, and with several calls a level it makes too many frames long before that.
    fn check_limits(&self, depth: usize) -> Result<()> {
        let Limits { call_depth, copies, .. } = self.session.setup.options.limits;
        if call_depth.is_passed_by(depth) {
            bail!(past = call_depth, "calls go {depth} deep, over {call_depth}; does the recursion end?");
        } else if copies.is_passed_by(self.called_tasks) {
            bail!(
                past = copies,
                "each call has its own copy of its function, and {} nodes are over {copies}",
                self.called_tasks
            );
        }
        Ok(())
    }

    #[inline]
    fn calls(&mut self, ticket: Ticket) -> &mut Calls {
        let progress = self.progress(ticket);
        if !matches!(progress, Progress::Calling(_)) {
            *progress = Progress::Calling(Box::default());
        }
        let Progress::Calling(calls) = progress else { unreachable!("just made") };
        calls
    }

    fn call(&mut self, ticket: Ticket, which: usize, plan: PlanId, arguments: &mut [Value]) -> Result<()> {
        let calls = self.calls(ticket);
        (calls.latest, calls.is_running) = (which, true);
        if calls.frames.len() <= which {
            calls.frames.resize(which + 1, None);
        }
        let frame = match calls.frames[which] {
            Some(frame) => frame,
            None => self.new_frame(plan, Some(ticket))?,
        };
        self.calls(ticket).frames[which] = Some(frame);
        self.enter(frame, arguments)
    }

    /// If one of the task's functions has just ended: which, and its results.
    fn returned(&mut self, ticket: Ticket) -> Option<(usize, Values)> {
        let calls = self.calls(ticket);
        let (which, frame) = (calls.latest, (*calls.frames.get(calls.latest)?)?);
        std::mem::take(&mut calls.is_running).then(|| {
            let frame = &mut self.frames[frame as usize];
            (which, take_all(&mut frame.slots[frame.plan.results.clone()]))
        })
    }

    pub(super) fn start_call(&mut self, ticket: Ticket, kind: CallKind, plans: &[PlanId]) -> Result<()> {
        let (plan, task) = self.task(ticket);
        let node = plan.node(task);
        let returned = self.returned(ticket);
        if returned.is_none() {
            dereference(self.inputs(ticket))?;
            self.calls(ticket).trips = 0;
        }
        if kind == CallKind::While {
            return self.step_while(ticket, plans, returned);
        }
        if let Some((_, mut results)) = returned {
            return self.finish(ticket, &mut results);
        }
        let selector = self.inputs(ticket).first();
        let which = match kind {
            CallKind::If => usize::from(!is_true(selector, node)?),
            CallKind::Case => branch_index(selector, node)?.min(plans.len() - 1),
            _ => 0,
        };
        let mut arguments = self.take_inputs(ticket);
        self.call(ticket, which, plans[which], &mut arguments[kind.first_argument()..])
    }

    /// The loop's state lives in the task's inputs.
    fn step_while(&mut self, ticket: Ticket, plans: &[PlanId], returned: Option<(usize, Values)>) -> Result<()> {
        let (plan, task) = self.task(ticket);
        match returned {
            Some((0, test))
                if self
                    .goes_on(ticket, plan.node(task))
                    .map_or_else(|| is_true(test.first(), plan.node(task)), Ok)? =>
            {
                let mut state = self.take_inputs(ticket);
                return self.call(ticket, 1, plans[1], &mut state);
            }
            Some((0, _)) => {
                let mut state = self.take_inputs(ticket);
                return self.finish(ticket, &mut state);
            }
            Some((_, next)) => {
                self.inputs(ticket).iter_mut().zip(next).for_each(|(state, next)| *state = next);
                self.count_trip(ticket)?;
            }
            None => {}
        }
        match self.inputs(ticket) {
            // The loop that mirrors a device's has only the program key.
            [only] => {
                let mut state = [only.clone()];
                self.call(ticket, 0, plans[0], &mut state)
            }
            state => {
                let mut state = state.to_vec();
                self.call(ticket, 0, plans[0], &mut state)
            }
        }
    }

    /// Whether the loop that the task runs has another trip, if its trips are given. `node` names the loop.
    fn goes_on(&mut self, ticket: Ticket, node: &Node) -> Option<bool> {
        let given = self.around.needs?.given_trips(node)?;
        Some(self.calls(ticket).trips < given)
    }

    pub(super) fn test_loop(&mut self, ticket: Ticket) -> Result<()> {
        let (plan, task) = self.task(ticket);
        match self.frames[ticket.0 as usize].caller.and_then(|caller| self.goes_on(caller, plan.node(task))) {
            Some(goes_on) => self.finish(ticket, &mut [Tensor::from_i64s(DType::Pred, &[], &[goes_on.into()]).into()]),
            None => self.forward(ticket, false),
        }
    }

    /// A loop of ops that cost nothing has no events, so it makes its own pauses.
    fn count_trip(&mut self, ticket: Ticket) -> Result<()> {
        const TRIPS_BETWEEN_PAUSES: u64 = 1 << 14;
        let calls = self.calls(ticket);
        calls.trips += 1;
        if calls.trips.is_multiple_of(TRIPS_BETWEEN_PAUSES) { self.watch.pause(&self.session.machine) } else { Ok(()) }
    }

    pub(super) fn start_loop(&mut self, ticket: Ticket, plan: PlanId, exits: usize, constants: &[bool]) -> Result<()> {
        let Some((_, mut results)) = self.returned(ticket) else {
            self.calls(ticket).trips = 0;
            let mut entering: Values = self.inputs(ticket).iter().cloned().collect();
            return self.call(ticket, 0, plan, &mut entering);
        };
        if results[exits..].iter().all(|carried| matches!(carried, Value::Nothing)) {
            self.inputs(ticket).fill(Value::Nothing);
            return self.finish(ticket, &mut results[..exits]);
        }
        self.count_trip(ticket)?;
        let kept = |(input, &is_constant): (&Value, &bool)| if is_constant { input.clone() } else { Value::Nothing };
        let mut arguments: Values = self.inputs(ticket).iter().zip(constants).map(kept).collect();
        arguments.extend(results.drain(exits..));
        self.call(ticket, 0, plan, &mut arguments)
    }

    fn inputs_to_hand_on(&mut self, ticket: Ticket, keeps_references: bool) -> Result<Values> {
        let mut inputs = self.take_inputs(ticket);
        if !keeps_references {
            dereference(&mut inputs)?;
        }
        Ok(inputs)
    }

    pub(super) fn forward(&mut self, ticket: Ticket, keeps_references: bool) -> Result<()> {
        let mut inputs = self.inputs_to_hand_on(ticket, keeps_references)?;
        self.finish(ticket, &mut inputs)
    }

    pub(super) fn switch(&mut self, ticket: Ticket, keeps_references: bool) -> Result<()> {
        let (plan, task) = self.task(ticket);
        let mut inputs = self.inputs_to_hand_on(ticket, keeps_references)?;
        let predicate = std::mem::take(&mut inputs[1]).dereferenced()?;
        if is_true(Some(&predicate), plan.node(task))? {
            inputs.swap(0, 1);
        }
        self.finish(ticket, &mut inputs)
    }

    pub(super) fn merge(&mut self, ticket: Ticket, keeps_references: bool) -> Result<()> {
        let inputs = self.inputs_to_hand_on(ticket, keeps_references)?;
        let live = (0..).zip(inputs).find(|(_, input)| !matches!(input, Value::Nothing));
        let (index, value): (i32, _) = live.unwrap_or_default();
        self.finish(ticket, &mut [value, Tensor::scalar(index).into()])
    }
}

#[inline]
pub(super) fn dereference(values: &mut [Value]) -> Result<()> {
    for value in values.iter_mut().filter(|value| matches!(value, Value::Ref(_))) {
        *value = std::mem::take(value).dereferenced()?;
    }
    Ok(())
}

fn selector<'v>(value: Option<&'v Value>, node: &Node) -> Result<&'v Tensor> {
    let tensor = value.unwrap_or(&Value::Nothing).tensor();
    tensor.map_err(|error| Error::failed(format!("{node} can't decide which way to go: {error}")))
}

/// As TensorFlow has it: a scalar is true unless it is zero or empty, any other tensor unless it has no elements.
fn is_true(value: Option<&Value>, node: &Node) -> Result<bool> {
    let tensor = selector(value, node)?;
    Ok(match tensor.dtype() {
        _ if tensor.rank() > 0 => !tensor.is_empty(),
        DType::Pred => tensor.bytes()[0] != 0,
        DType::String => !tensor.strings()[0].is_empty(),
        _ => tensor.to_bool_vec()[0],
    })
}

/// Out of range, it is greater than any branch's.
fn branch_index(value: Option<&Value>, node: &Node) -> Result<usize> {
    let tensor = selector(value, node)?;
    if tensor.len() != 1 || !tensor.dtype().is_integer() {
        return Err(Error::failed(format!("{node} needs one integer, not {}{:?}", tensor.dtype(), tensor.dims())));
    }
    Ok(usize::try_from(tensor.to_i64_vec()[0]).unwrap_or(usize::MAX))
}
