//! The host's half of a loop as a plain function from what it is sent to what it replies. It serves the trips whose
//! timing is skipped, and leaves the executor's frames as they are.
//!
//! It exists only for a loop of pure ops that carries nothing from one trip to the next.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tpusim_hlo::eval::Numerics;
use tpusim_machine::{ChannelId, Direction, StandIn};
use tpusim_tensor::{DType, Tensor};

use super::kernels::effort;
use super::prepared::PreparedOp;
use super::{DONE, Executor, Frame, Progress};
use crate::graph::{CallKind, Node};
use crate::ops::{Kernel, KernelRequest, Value, Values};
use crate::plan::{Action, Edge};

/// A value is computed when it is asked for, so a chain of ops is depth of stack.
const MOST_TASKS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Fixed(usize),
    Received(usize),
    Output { op: usize, slot: usize },
}

struct PureOp<'a> {
    kernel: Kernel,
    node: &'a Node,
    inputs: Vec<Source>,
    /// The inputs with which it takes the time that it did in the surveyed trip.
    prepared: PreparedOp,
}

#[derive(Default)]
struct Trip<'a> {
    fixed: Vec<Value>,
    receives: Vec<ChannelId>,
    ops: Vec<PureOp<'a>>,
    replies: Vec<(ChannelId, Source)>,
}

pub(super) struct PureLoop<'a> {
    trip: Trip<'a>,
    goes_on: Source,
    numerics: Numerics,
    progress: TripProgress,
}

struct TripProgress {
    received: Vec<Value>,
    outputs: Vec<Option<Values>>,
    replied: Vec<bool>,
}

impl<'a> Executor<'a, '_> {
    /// For the loop that waits for the core which stands at a lap, if all of its last trip is over.
    pub(super) fn stand_in(&self) -> Option<PureLoop<'a>> {
        let waiting = self.session.machine.awaiting_lap().filter(|_| self.around.needs.is_none())?;
        let condition = &self.frames[waiting.0 as usize];
        let holder = condition.caller?;
        let (outer, task) = (&self.frames[holder.0 as usize], self.task(holder).1);
        let (Action::Call(CallKind::While, _), Progress::Calling(calls)) =
            (&task.action, &outer.progress[holder.1 as usize])
        else {
            return None;
        };
        let body = &self.frames[calls.frames.get(1).copied().flatten().filter(|_| calls.latest == 0)? as usize];

        let mut trip = Trip { fixed: outer.slots[task.inputs.clone()].to_vec(), ..Trip::default() };
        let state = Vec::from_iter((0..trip.fixed.len()).map(Source::Fixed));
        let goes_on = *trip.follow(condition, &state)?.first()?;
        if trip.follow(body, &state)? != state || !has_heard_nothing(condition) || !self.has_to_itself(&trip) {
            return None;
        }
        let progress = TripProgress {
            received: vec![Value::Nothing; trip.receives.len()],
            outputs: vec![None; trip.ops.len()],
            replied: vec![false; trip.replies.len()],
        };
        Some(PureLoop { trip, goes_on, numerics: self.session.conditions.numerics, progress })
    }

    /// Whether its channels are empty, and each has one task at the host's end.
    fn has_to_itself(&self, trip: &Trip<'_>) -> bool {
        let own = FxHashSet::from_iter(trip.receives.iter().chain(trip.replies.iter().map(|(channel, _)| channel)));
        let ends = self.frames.iter().flat_map(|frame| &frame.progress).flat_map(|progress| match progress {
            Progress::Transferring(ends) => &ends.channels[..],
            _ => &[],
        });
        ends.filter(|channel| own.contains(channel)).count() == own.len()
            && own.iter().all(|&&channel| self.session.machine.channel(channel).queued == 0)
    }
}

fn has_heard_nothing(frame: &Frame<'_>) -> bool {
    frame.progress.iter().zip(&frame.pending).all(|(progress, &pending)| match progress {
        Progress::Transferring(ends) => pending != DONE && ends.received.iter().all(|it| matches!(it, Value::Nothing)),
        _ => true,
    })
}

impl<'a> Trip<'a> {
    /// Adds the tasks of a frame, and gives its results.
    fn follow(&mut self, frame: &Frame<'a>, arguments: &[Source]) -> Option<Vec<Source>> {
        let plan = Some(frame.plan).filter(|plan| plan.tasks.len() <= MOST_TASKS && !plan.has_dead_ends)?;
        let (mut slots, mut pending, mut ready) =
            (vec![None; plan.results.end], plan.fan_in.clone(), plan.roots.clone());
        let (mut edges, mut outputs) = (plan.argument_edges.clone(), arguments.to_vec());
        loop {
            for &Edge { from, slot, task, .. } in &plan.edges[edges] {
                if let Some(from) = from {
                    slots[slot as usize] = Some(*outputs.get(from as usize)?);
                }
                if let Some(task) = task {
                    pending[task as usize] -= 1;
                    ready.extend((pending[task as usize] == 0).then_some(task));
                }
            }
            let Some(task) = ready.pop().map(|task| task as usize) else {
                return slots[plan.results.clone()].iter().copied().collect();
            };
            let inputs = slots[plan.tasks[task].inputs.clone()].iter().copied().collect::<Option<_>>()?;
            (edges, outputs) = (plan.tasks[task].edges.clone(), self.add(frame, task, inputs)?);
        }
    }

    /// Gives the task's outputs.
    fn add(&mut self, frame: &Frame<'a>, number: usize, inputs: Vec<Source>) -> Option<Vec<Source>> {
        let (plan, task) = (frame.plan, &frame.plan.tasks[number]);
        match (&task.action, &frame.progress[number]) {
            (Action::Forward { .. }, _) => Some(inputs),
            (Action::Constant(value), _) => {
                self.fixed.push(value.clone());
                Some(vec![Source::Fixed(self.fixed.len() - 1)])
            }
            (&Action::Kernel(kernel), _) if !kernel.is_stateful() && !kernel.is_random() => {
                let (op, node) = (self.ops.len(), Some(plan.node(task)).filter(|node| !node.attrs.may_refer())?);
                let prepared = PreparedOp::clone(frame.prepared.get(number)?.as_ref()?);
                self.ops.push(PureOp { kernel, node, inputs, prepared });
                let count =
                    plan.edges[task.edges.clone()].iter().filter_map(|edge| edge.from).max().map_or(0, |last| last + 1);
                Some((0..count as usize).map(|slot| Source::Output { op, slot }).collect())
            }
            (Action::Transfer(transfer), Progress::Transferring(ends)) => {
                let sent = if transfer.direction == Direction::ToDevice { ends.channels.len() } else { 0 };
                // The key and the ordinal choose the channels.
                inputs[sent..].iter().all(|input| matches!(input, Source::Fixed(_))).then_some(())?;
                self.replies.extend(ends.channels.iter().copied().zip(inputs).take(sent));
                let first = self.receives.len();
                self.receives.extend(&ends.channels[sent..]);
                Some((first..self.receives.len()).map(Source::Received).collect())
            }
            _ => None,
        }
    }

    fn value(&self, source: Source, progress: &mut TripProgress, numerics: Numerics) -> Option<Value> {
        match source {
            Source::Fixed(index) => Some(self.fixed[index].clone()),
            Source::Received(index) => Some(progress.received[index].clone()),
            Source::Output { op, slot } => self.outputs(op, progress, numerics)?.get(slot).cloned(),
        }
    }

    fn outputs<'p>(&self, op: usize, progress: &'p mut TripProgress, numerics: Numerics) -> Option<&'p Values> {
        if progress.outputs[op].is_none() {
            let (PureOp { kernel, node, inputs, prepared }, mut values) =
                (&self.ops[op], SmallVec::<[Value; 2]>::new());
            for &input in inputs {
                values.push(self.value(input, progress, numerics)?);
            }
            prepared.holds_for(&values).then_some(())?;
            progress.outputs[op] = kernel.run_with(KernelRequest::for_all(numerics), node, &mut values, None).ok();
        }
        progress.outputs[op].as_ref()
    }
}

impl StandIn for PureLoop<'_> {
    fn effort(&self) -> i64 {
        self.trip.ops.iter().map(|op| 1 + i64::from(effort(op.prepared.work))).sum()
    }

    fn begin_trip(&mut self) {
        self.progress.received.fill_with(Value::default);
        self.progress.outputs.fill_with(Option::default);
        self.progress.replied.fill(false);
    }

    fn take(&mut self, channel: ChannelId, value: Tensor) -> Option<()> {
        let place = &mut self.progress.received[self.trip.receives.iter().position(|&it| it == channel)?];
        matches!(std::mem::replace(place, value.into()), Value::Nothing).then_some(())
    }

    fn reply(&mut self, channel: ChannelId) -> Option<Tensor> {
        let index = self.trip.replies.iter().position(|reply| reply.0 == channel)?;
        match self.trip.value(self.trip.replies[index].1, &mut self.progress, self.numerics)? {
            Value::Tensor(reply) if !std::mem::replace(&mut self.progress.replied[index], true) => Some(reply),
            _ => None,
        }
    }

    fn end_trip(&mut self) -> Option<()> {
        let PureLoop { trip, goes_on, numerics, progress } = self;
        // An op that nothing reads may still fail.
        (0..trip.ops.len()).try_for_each(|op| trip.outputs(op, progress, *numerics).map(drop))?;
        let Value::Tensor(goes_on) = trip.value(*goes_on, progress, *numerics)? else { return None };
        let is_whole =
            progress.replied.iter().all(|&it| it) && !progress.received.iter().any(|it| matches!(it, Value::Nothing));
        (is_whole && goes_on.dtype() == DType::Pred && goes_on.bytes() == [1]).then_some(())
    }
}
