//! Compiling arguments in. An argument always stays a parameter, so no work on it is folded away; its value is only
//! consulted, by an op that cannot do without a constant.

use rustc_hash::FxHashMap;
use tpusim_hlo::{CustomCall, Op, Value};
use tpusim_tensor::Tensor;

use super::{Builder, Mode, Tape, Val, ValId, fold};
use crate::Result;
use crate::graph::Name;

#[derive(Default)]
pub(super) struct ConsultedArguments {
    /// The number and the value of each parameter that may be compiled in.
    offered: FxHashMap<ValId, (usize, Tensor)>,
    /// The numbers of those that were, each with the first of the user's nodes to need it.
    consulted: Vec<(usize, Name)>,
    /// What has been computed from them.
    values: FxHashMap<ValId, Value>,
    /// Even a size that could be bounded is compiled in.
    decide_sizes: bool,
}

impl Builder {
    /// Lets an op that needs a constant know that `parameter`, which is argument `number`, is `value`.
    pub fn offer(&self, parameter: Val, number: usize, value: Tensor) {
        self.tape.borrow_mut().arguments.offered.insert(parameter.id, (number, value));
    }

    /// The arguments that the program is right for only at the values offered, each with a node that needs it.
    pub fn consulted(&self) -> Vec<(usize, Name)> {
        self.tape.borrow().arguments.consulted.clone()
    }

    /// From now on, a size is bounded only if the arguments do not decide it.
    pub fn compile_sizes_in(&self) {
        self.tape.borrow_mut().arguments.decide_sizes = true;
    }

    pub fn compiles_sizes_in(&self) -> bool {
        self.tape.borrow().arguments.decide_sizes
    }

    /// Whether any size has been bounded.
    pub fn has_bounds(&self) -> bool {
        !self.tape.borrow().sizes.is_empty()
    }
}

impl Val<'_> {
    /// Its value, if the arguments decide it. That compiles them in.
    pub fn compiled_in(self) -> Result<Option<Tensor>> {
        let Some((value, steps)) = self.builder.tape.borrow_mut().given_arguments(self.id)? else { return Ok(None) };
        let mut tape = self.builder.tape.borrow_mut();
        let is_work = steps.iter().any(|&id| !fold::is_small(&tape.entries[id].shape));
        let Tape { arguments: ConsultedArguments { offered, consulted, .. }, origin, .. } = &mut *tape;
        for (number, _) in steps.iter().filter_map(|id| offered.get(id)) {
            if consulted.iter().all(|(known, _)| known != number) {
                consulted.push((*number, origin.clone()));
            }
        }
        drop(tape);
        // What is more than shape arithmetic still runs, though the program has no more use for it.
        if is_work && self.builder.mode == Mode::Lower {
            let kept = Op::CustomCall(Box::new(CustomCall { has_side_effect: true, ..CustomCall::require("") }));
            self.builder.keep(self.builder.op_as(kept, &[self.builder.truth(true), self], &self.shape()));
        }
        Ok(Some(value))
    }

    /// As [`known_elements`](Self::known_elements), with what the arguments decide where sizes are compiled in.
    pub fn elements_compiled_in(self) -> Result<Vec<Option<i64>>> {
        let is_open = self.builder.compiles_sizes_in() && self.known()?.is_none();
        match if is_open { self.compiled_in()? } else { None } {
            Some(all) => Ok(all.to_i64_vec().into_iter().map(Some).collect()),
            None => self.known_elements(),
        }
    }

    /// What [`compiled_in`](Self::compiled_in) would give.
    pub fn if_compiled_in(self) -> Option<Tensor> {
        Some(self.builder.tape.borrow_mut().given_arguments(self.id).ok()??.0)
    }
}

impl Tape {
    /// An entry's value, and the entries behind it that are not constant. The size of a bounded array never counts as
    /// decided, since that array would not fit those that have the size for a constant.
    fn given_arguments(&mut self, wanted: ValId) -> Result<Option<(Tensor, Vec<ValId>)>> {
        if self.arguments.offered.is_empty() {
            return Ok(None);
        }
        let steps = self.ancestors([wanted], |id| !self.entries[id].is_constant);
        let is_decided = |id: &ValId| match &self.entries[*id].recipe {
            _ if self.sizes.contains(id) => false,
            Some(recipe) => self.is_pure(&recipe.op),
            None => self.arguments.offered.contains_key(id),
        };
        if !steps.iter().all(is_decided) {
            return Ok(None);
        }
        for &id in &steps {
            if !self.arguments.values.contains_key(&id) {
                let value = self.step(id)?;
                self.arguments.values.insert(id, value);
            }
        }
        Ok(self.value_given_arguments(wanted)?.as_tensor().cloned().map(|value| (value, steps)))
    }

    /// Whether it can be evaluated at once, and is sure to end.
    fn is_pure(&self, op: &Op) -> bool {
        let is_pure_within = |&branch| self.computations[branch].instructions.values().all(|it| self.is_pure(&it.op));
        match op {
            Op::Conditional { branches } => branches.iter().all(is_pure_within),
            _ => op.is_self_contained() && fold::is_foldable(op, Mode::Lower),
        }
    }

    fn step(&mut self, id: ValId) -> Result<Value> {
        let Some(recipe) = &self.entries[id].recipe else {
            return Ok(Value::Array(self.arguments.offered[&id].1.clone()));
        };
        let (op, operands) = (recipe.op.clone(), recipe.operands.clone());
        let values = operands.into_iter().map(|operand| self.value_given_arguments(operand)).collect::<Result<_>>()?;
        self.evaluate(&op, values, &self.entries[id].shape)
    }

    fn value_given_arguments(&mut self, id: ValId) -> Result<Value> {
        if let Some(value) = self.arguments.values.get(&id) {
            return Ok(value.clone());
        }
        self.force(id)?;
        Ok(self.entries[id].value.clone())
    }
}
