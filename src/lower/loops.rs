//! `While`.
//!
//! A loop is built once if what it carries has the same form after a trip as before. Otherwise, as for a list whose
//! elements get their shape at the first write, the initial state is widened and the loop is built again.

use tpusim_hlo::Shape;

use super::tokens::{self, Token};
use super::tracer::Tracer;
use crate::error::bail;
use crate::graph::{FunctionRef, Node};
use crate::ops::{Item, TapeBlock, Val};
use crate::{Error, Result};

/// How often a loop may be built. Each time settles the form of at least one more value.
const MAX_ATTEMPTS: usize = 50;

struct LoweredLoop<'n> {
    node: &'n Node,
    condition: &'n FunctionRef,
    body: &'n FunctionRef,
    /// How many of the slots are the node's inputs. The contents of the cells follow.
    args: usize,
    /// What each slot starts as.
    init: Vec<Item>,
    /// The slots that are not carried: invariants, which stay constant if they are, and faults.
    is_fixed: Vec<bool>,
    /// The first outcome of a condition that changes a cell. As HLO's conditions cannot, such a one is evaluated
    /// before the loop and at the end of the body, and its outcome is carried.
    first_test: Option<Item>,
}

/// One attempt at building a loop.
struct Trip<'a> {
    carried: Vec<Item>,
    carried_token: Val<'a>,
    carried_test: Val<'a>,
    condition: TapeBlock,
    condition_changes_cells: bool,
    body: TapeBlock,
    next: Vec<Item>,
    next_token: Token,
    next_test: Option<Item>,
}

impl<'a> Tracer<'a> {
    pub fn while_loop(
        &mut self,
        node: &Node,
        condition: &FunctionRef,
        body: &FunctionRef,
        inputs: &[Item],
        mut token: Token,
    ) -> Result<(Vec<Item>, Token)> {
        let invariants = self.bodies.get(body)?;
        let init: Vec<Item> = inputs.iter().chain(self.trace.cells.borrow().iter()).cloned().collect();
        let is_fixed = (0..init.len()).map(|slot| slot < inputs.len() && invariants.is_invariant(slot)).collect();
        let mut state = LoweredLoop { node, condition, body, args: inputs.len(), init, is_fixed, first_test: None };
        let mut fatal = self.faults.fatal.len();
        for _ in 0..MAX_ATTEMPTS {
            let trip = self.trip(&state)?;
            if trip.condition_changes_cells {
                self.faults.fatal.truncate(fatal);
                token = self.rotate(&mut state, token)?;
                fatal = self.faults.fatal.len();
            } else if self.widen(&mut state, &trip.next) || self.spread_faults(&mut state, &trip.next) {
                self.faults.fatal.truncate(fatal);
            } else {
                return self.finish(state, trip, token);
            }
        }
        bail!("what it carries takes a new form on each trip, and a TPU needs it to keep one")
    }

    fn trip(&mut self, state: &LoweredLoop) -> Result<Trip<'a>> {
        let builder = self.builder;
        let scope = builder.open();
        let placeholders = |(item, &is_fixed): (&Item, &bool)| {
            if is_fixed { item.clone() } else { item.map(builder, &mut |leaf| builder.placeholder(leaf.shape())) }
        };
        let carried: Vec<Item> = state.init.iter().zip(&state.is_fixed).map(placeholders).collect();
        let carried_token = builder.placeholder(Shape::Token);
        let carried_test = builder.placeholder(builder.truth(true).shape());
        let (args, cells) = carried.split_at(state.args);
        let outer_cells = self.trace.cells.replace(cells.to_vec());

        let token = Some(carried_token.id());
        let (mut condition, tested) = self.block(|tracer| match state.first_test {
            Some(_) => Ok((vec![carried_test.into()], token)),
            None => tracer.test(state, args, token),
        });
        let (mut body, stepped) = self.block(|tracer| tracer.step(state, args, token));
        self.trace.cells.replace(outer_cells);
        let ((tested, _), (mut next, next_token)) = (tested?, stepped?);

        condition.start_at(scope);
        body.start_at(scope);
        condition.set_results(&tested[0].leaves(builder));
        let condition_changes_cells =
            tested[1..].iter().zip(cells).any(|(a, b)| a.leaves(builder) != b.leaves(builder));
        let next_test = state.first_test.as_ref().map(|_| next.remove(state.args));
        Ok(Trip {
            carried,
            carried_token,
            carried_test,
            condition,
            condition_changes_cells,
            body,
            next,
            next_token,
            next_test,
        })
    }

    /// Builds the condition, and gives its outcome as a `pred`.
    fn test(&mut self, state: &LoweredLoop, args: &[Item], token: Token) -> Result<(Vec<Item>, Token)> {
        let (outcome, token) = self.call(state.condition, args, token)?;
        let [outcome] = &outcome[..] else { bail!("its condition `{}` must have one result", state.condition.name) };
        if let Some(fault) = outcome.fault() {
            self.faults.fatal.push(fault);
            return Ok((vec![self.builder.truth(false).into()], token));
        }
        Ok((vec![self.predicate(outcome)?.into()], token))
    }

    /// Builds the body, and after it the condition if that is rotated.
    fn step(&mut self, state: &LoweredLoop, args: &[Item], token: Token) -> Result<(Vec<Item>, Token)> {
        let (mut next, mut token) = self.call(state.body, args, token)?;
        if next.len() != args.len() {
            bail!("its body `{}` takes {} values, but gives {}", state.body.name, args.len(), next.len());
        }
        if state.first_test.is_some() {
            let outcome;
            (outcome, token) = self.test(state, &next, token)?;
            next.extend(outcome);
        }
        Ok((next, token))
    }

    fn rotate(&mut self, state: &mut LoweredLoop, token: Token) -> Result<Token> {
        let count = self.trace.cells.borrow().len();
        let (mut outcome, token) = self.test(state, &state.init[..state.args], token)?;
        self.trace.cells.borrow_mut().truncate(count);
        state.first_test = outcome.pop();
        state.init.splice(state.args.., self.trace.cells.borrow().iter().cloned());
        Ok(token)
    }

    /// Gives the initial state the form that a trip showed it to need. Says whether that changed anything.
    fn widen(&self, state: &mut LoweredLoop, next: &[Item]) -> bool {
        let mut is_changed = false;
        for ((init, is_fixed), next) in state.init.iter_mut().zip(&mut state.is_fixed).zip(next) {
            if *is_fixed || init.fault().or(next.fault()).is_some() {
                continue;
            }
            let widened = init.widened(self.builder, next).unwrap_or_else(|_| {
                let stand_in = self.of_varying_shape(init, next);
                *is_fixed = stand_in.is_some();
                stand_in
            });
            if let Some(widened) = widened {
                (*init, is_changed) = (widened, true);
            }
        }
        is_changed
    }

    /// A value that a trip fails to give is missing from the start of the next. Says whether there was such a one.
    fn spread_faults(&mut self, state: &mut LoweredLoop, next: &[Item]) -> bool {
        let mut is_changed = false;
        for (slot, next) in next.iter().enumerate() {
            let init = &mut state.init[slot];
            if state.is_fixed[slot] || init.fault().is_some() {
                continue;
            }
            let fault = next.fault().or_else(|| {
                let error = init.widened(self.builder, next).err()?;
                let message = format!("{}: from one trip to the next, value {slot} {error}", state.node);
                Some(self.faults.add(Error::invalid(format!("{message}; a TPU needs it to keep its shape")), &[]))
            });
            if let Some(fault) = fault {
                (*init, is_changed) = (Item::Fault(fault), true);
            }
        }
        is_changed
    }

    fn finish(&mut self, state: LoweredLoop, mut trip: Trip<'a>, token: Token) -> Result<(Vec<Item>, Token)> {
        let builder = self.builder;
        builder.set_origin(state.node.user_name());
        let is_carried = |slot: &usize| !state.is_fixed[*slot] && state.init[*slot].fault().is_none();
        let slots: Vec<usize> = (0..state.init.len()).filter(is_carried).collect();
        let (mut init, mut carried, mut next) = (Vec::new(), Vec::new(), Vec::new());
        for &slot in &slots {
            init.extend(state.init[slot].leaves(builder));
            carried.extend(trip.carried[slot].leaves(builder));
            next.extend(trip.next[slot].fitted(builder, &state.init[slot])?.leaves(builder));
        }
        if let Some((first, again)) = state.first_test.as_ref().zip(trip.next_test) {
            init.push(first.tensor(builder)?);
            carried.push(trip.carried_test);
            next.push(again.tensor(builder)?);
        }
        let has_effects = trip.condition.has_effects() || trip.body.has_effects();
        if has_effects {
            init.push(tokens::operand(builder, token));
            carried.push(trip.carried_token);
            // Even a token that the body leaves alone must come out of the loop, to order what follows it.
            next.push(builder.op(tpusim_hlo::Op::AfterAll, &[tokens::operand(builder, trip.next_token)]));
        }
        trip.body.set_results(&next);

        let mut finals = builder.finish_loop(&init, &carried, &trip.condition, trip.body)?.into_iter();
        let mut outputs = state.init;
        for slot in slots {
            outputs[slot] = outputs[slot].with_leaves(builder, &mut finals);
        }
        self.trace.cells.replace(outputs.split_off(state.args));
        let done = finals.next_back().filter(|_| has_effects);
        Ok((outputs, done.map_or(token, |done| self.tokens.advance(token, done))))
    }
}
