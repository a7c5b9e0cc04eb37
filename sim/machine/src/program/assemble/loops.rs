//! The steps of a `while`.
//!
//! Nearly every loop takes a tuple apart as each trip begins, and builds one as it ends. Such a state stays apart, a slot
//! for each element, and an element that a trip only hands on costs nothing.

use rustc_hash::FxHashSet;
use tpusim_hlo::eval::{HotLoop, Way};
use tpusim_hlo::{Computation, ComputationId, InstrId, Op, Result, Shape};

use super::Assembler;
use super::frame::{SlotFrame, TO_THE_END};
use crate::program::{InnerWay, PlainLoop, Read, Site, Slot, Step};

/// The steps that carry a loop's state from one place to the next.
#[derive(Default)]
struct Handovers {
    into_loop: Vec<Step>,
    into_condition: Vec<Step>,
    out_of_condition: Vec<Step>,
    into_body: Vec<Step>,
    out_of_body: Vec<Step>,
    out_of_loop: Vec<Step>,
}

impl<'a> Assembler<'a> {
    pub(super) fn repeat(
        &mut self,
        frame: &SlotFrame<'a>,
        at: InstrId,
        condition: ComputationId,
        body: ComputationId,
    ) -> Result<()> {
        let (mut condition, mut body) = (self.frame(condition, frame.depth + 1)?, self.frame(body, frame.depth + 1)?);
        let (state, ends) = (self.code.slots, (frame.operand(at, 0), frame.slot(at)));
        let is_apart = stays_apart(condition.computation, body.computation);
        let handovers = if is_apart {
            self.code.slots += next_state(body.computation).len();
            Handovers::of_elements(state, ends, &mut condition, &mut body)
        } else {
            self.code.slots += 1;
            Handovers::of_whole(state, ends, &condition, &body)
        };
        let state = state..self.code.slots;

        let block = self.open_block(frame.site(at), None);
        self.code.steps.extend(handovers.into_loop);
        let test = self.emit(Step::EnterLoop { block }) + 1;
        let given_trips = frame.computation[at].given_trips;
        let only_computes = self.only_computes(condition.id) && self.only_computes(body.id);
        let only_talks = given_trips.is_none() && only_talks(condition.computation) && only_talks(body.computation);
        let shortcut = (only_computes || only_talks).then(|| self.emit(Step::Jump(test + 1)));
        self.code.steps.extend(handovers.into_condition);
        self.computation(&condition)?;
        self.code.steps.extend(handovers.out_of_condition);
        let decision = self.emit(Step::Jump(0));
        self.code.steps.extend(handovers.into_body);
        let first_collective = self.code.collectives.len();
        self.computation(&body)?;
        self.code.steps.extend(handovers.out_of_body);
        let end = self.emit(Step::Repeat { block, test }) + 1;
        self.settle(body.id, first_collective);
        self.code.steps.extend(handovers.out_of_loop);

        self.code.blocks[block].steps.end = end;
        if let Some(shortcut) = shortcut {
            let needed = |id, at| {
                let instruction = &self.module.computations[id][at];
                instruction.shape != Shape::Token && (self.needed)(id, at) && takes_fixed_time(&instruction.op)
            };
            let (tested, trip) = (given_trips.is_none().then_some(condition.id), shortcut + 1..end);
            let is_alone =
                keeps_its_values(&condition, Some(condition.computation.root)) && keeps_its_values(&body, None);
            let values = is_alone.then(|| HotLoop::new(self.module, tested, body.id, needed, self.numerics)).flatten();
            let ways = values.iter().flat_map(HotLoop::ways).map(|way| inner_way(&self.code.steps[trip.clone()], way));
            let (ways, is_straight) = (ways.collect(), self.code.blocks.len() == block + 1);
            let plain = Box::new(PlainLoop { block, trip, decision, state, is_apart, is_straight, values, ways });
            self.code.steps[shortcut] = if only_computes { Step::Hurry(plain) } else { Step::Lap(plain) };
        }
        match given_trips {
            Some(trips) => self.code.steps[decision] = Step::LeaveAfter { block, trips, end },
            None => self.decide(decision, frame.site(at), condition.root(), vec![decision + 1, end]),
        }
        Ok(())
    }

    /// Whether it needs nothing from outside the core, and neither do its branches and loops.
    fn only_computes(&mut self, id: ComputationId) -> bool {
        let (module, mut pending, mut within) = (self.module, vec![id], Vec::new());
        while let Some(id) = pending.pop() {
            if self.pure.contains(id) {
                continue;
            }
            for op in module.computations[id].instructions.values().map(|instruction| &instruction.op) {
                match op {
                    Op::While { .. } | Op::Conditional { .. } => pending.extend(op.callees()),
                    _ if takes_fixed_time(op) => {}
                    _ => return false,
                }
            }
            within.push(id);
        }
        within.into_iter().for_each(|id| _ = self.pure.insert(id));
        true
    }

    fn settle(&mut self, body: ComputationId, first_collective: usize) {
        let is_shifted = |site: Site| site.computation == body && self.costs[body][site.instruction].shift.is_some();
        let (all, copies) = (&self.code.collectives, self.host_copies);
        let collectives = Vec::from_iter((first_collective..all.len()).filter(|&number| is_shifted(all[number].site)));
        let own =
            copies.partition_point(|it| it.0.computation < body)..copies.partition_point(|it| it.0.computation <= body);
        let copies = Vec::from_iter(own.filter(|&number| is_shifted(copies[number].0)));
        if !collectives.is_empty() || !copies.is_empty() {
            self.emit(Step::Settle { collectives, copies });
        }
    }
}

impl Handovers {
    fn of_whole(
        state: Slot,
        (initial, result): (Option<Read>, Option<Slot>),
        condition: &SlotFrame<'_>,
        body: &SlotFrame<'_>,
    ) -> Handovers {
        let step = |from: Option<Read>, to: Option<Slot>| moves(from.zip(to));
        let [shared, taken] = [false, true].map(|last| Some(Read { slot: state, last }));
        // The body can update the state in place only once the condition has let go of it.
        let copy = condition.parameter().filter(|&copy| Some(copy) != condition.root().map(|root| root.slot));
        Handovers {
            into_loop: step(initial, Some(state)),
            into_condition: step(shared, condition.parameter()),
            out_of_condition: copy.into_iter().map(Step::Clear).collect(),
            into_body: step(taken, body.parameter()),
            out_of_body: step(body.root(), Some(state)),
            out_of_loop: step(taken, result),
        }
    }

    fn of_elements(
        state: Slot,
        (initial, result): (Option<Read>, Option<Slot>),
        condition: &mut SlotFrame<'_>,
        body: &mut SlotFrame<'_>,
    ) -> Handovers {
        let (computation, next) = (body.computation, next_state(body.computation));
        let is_invariant = |index: usize| element_of_state(computation, next[index]) == Some(index);
        let changed = Vec::from_iter((0..next.len()).filter(|&index| !is_invariant(index)));
        body.is_moved[computation.root] = true;
        leave_elements_to_moves(condition);
        leave_elements_to_moves(body);
        changed.iter().for_each(|&index| body.last_reader[next[index]] = TO_THE_END);

        let stores = changed.iter().filter_map(|&index| Some((body.slot(next[index])?, state + index)));
        let mut out_of_body = moves(taking_last(stores.collect(), |_| true));
        // What this run doesn't compute must not keep its first value.
        let stale = changed
            .iter()
            .filter(|&&index| body.slot(next[index]).is_none() && !computation[next[index]].shape.arrays().is_empty());
        out_of_body.extend(stale.map(|index| Step::Clear(state + index)));
        let elements = state..state + next.len();
        Handovers {
            into_loop: initial.into_iter().map(|from| Step::Unpack { from, to: elements.clone() }).collect(),
            into_condition: moves(taking_last(loads(condition, state), |_| false)),
            into_body: moves(taking_last(loads(body, state), |slot| !is_invariant(slot - state))),
            out_of_body,
            out_of_loop: result.into_iter().map(|to| Step::Pack { from: elements.clone(), to }).collect(),
            ..Handovers::default()
        }
    }
}

fn takes_fixed_time(op: &Op) -> bool {
    op.is_self_contained() && !matches!(op, Op::CopyStart | Op::CopyDone)
}

/// Whether it is straight, and pure but for transfers to and from the host.
fn only_talks(computation: &Computation) -> bool {
    let is_transfer = |op: &Op| matches!(op, Op::Send(_) | Op::SendDone(_) | Op::Recv(_) | Op::RecvDone(_));
    computation.instructions.values().all(|it| is_transfer(&it.op) || takes_fixed_time(&it.op))
}

/// Whether its transfers carry no value which this run computes, unless that is `predicate`.
fn keeps_its_values(frame: &SlotFrame<'_>, predicate: Option<InstrId>) -> bool {
    frame.computation.instructions.iter().all(|(at, instruction)| match instruction.op {
        Op::Send(_) => !frame.computed[instruction.operands[0]] || Some(instruction.operands[0]) == predicate,
        Op::RecvDone(_) => !frame.computed[at],
        _ => true,
    })
}

fn inner_way(steps: &[Step], way: &Way) -> InnerWay {
    let (wanted, index) = (Site { computation: way.computation, instruction: way.instruction }, way.index);
    let found = steps.iter().find_map(|step| match step {
        Step::Branch { site, number, targets, .. } if *site == wanted => {
            Some(InnerWay { branch: *number, index, target: targets[index] })
        }
        _ => None,
    });
    found.expect("each loop and conditional has its decision")
}

/// Whether the state is never wanted whole within the loop.
fn stays_apart(condition: &Computation, body: &Computation) -> bool {
    let is_only_taken_apart = |computation: &Computation| {
        let (state, mut instructions) = (computation.parameters[0], computation.instructions.values());
        computation.root != state
            && instructions.all(|it| matches!(it.op, Op::GetTupleElement(_)) || !it.operands.contains(&state))
    };
    matches!(body[body.root].op, Op::Tuple)
        && body.instructions.values().all(|instruction| !instruction.operands.contains(&body.root))
        && is_only_taken_apart(condition)
        && is_only_taken_apart(body)
}

fn next_state(body: &Computation) -> &[InstrId] {
    &body[body.root].operands
}

/// Which element of the loop's state an instruction reads out, if it does.
fn element_of_state(computation: &Computation, id: InstrId) -> Option<usize> {
    match computation[id].op {
        Op::GetTupleElement(index) if computation[id].operands[0] == computation.parameters[0] => Some(index),
        _ => None,
    }
}

fn leave_elements_to_moves(frame: &mut SlotFrame<'_>) {
    for id in frame.computation.instructions.keys() {
        frame.is_moved[id] |= element_of_state(frame.computation, id).is_some();
    }
    frame.find_last_readers();
}

/// From the state's slots to those of the elements that something reads.
fn loads(frame: &SlotFrame<'_>, state: Slot) -> Vec<(Slot, Slot)> {
    let read = frame.computation.instructions.keys().filter(|&id| frame.last_reader[id] > 0);
    read.filter_map(|id| Some((state + element_of_state(frame.computation, id)?, frame.slot(id)?))).collect()
}

/// The last move from each slot takes its value, where it may.
fn taking_last(pairs: Vec<(Slot, Slot)>, may_take: impl Fn(Slot) -> bool) -> Vec<(Read, Slot)> {
    let mut later = FxHashSet::default();
    let read = |(slot, to)| (Read { slot, last: later.insert(slot) && may_take(slot) }, to);
    let mut reads = Vec::from_iter(pairs.into_iter().rev().map(read));
    reads.reverse();
    reads
}

fn moves(pairs: impl IntoIterator<Item = (Read, Slot)>) -> Vec<Step> {
    let pairs = Vec::from_iter(pairs);
    if pairs.is_empty() { Vec::new() } else { vec![Step::Move(pairs)] }
}
