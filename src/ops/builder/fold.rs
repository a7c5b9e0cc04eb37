//! Constant folding: at once for small values, and on demand for large ones.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tpusim_hlo::eval;
use tpusim_hlo::{Op, Shape, Value};
use tpusim_tensor::DType;

use super::{Mode, Tape, ValId, strings};
use crate::Result;

/// The most elements that a value may have to count as shape arithmetic.
const SMALL: usize = 64;

type FoldedValues = SmallVec<[Value; 3]>;

/// Whether constant operands make the result constant. A loop of the user's may never end, so only the host runs one.
pub(super) fn is_foldable(op: &Op, mode: Mode) -> bool {
    match op {
        Op::While { .. } | Op::Conditional { .. } => mode == Mode::Eager,
        Op::AfterAll | Op::ReplicaId | Op::PartitionId | Op::Collective(_) => false,
        _ => true,
    }
}

pub(super) fn is_small(shape: &Shape) -> bool {
    shape.as_array().is_some_and(|array| array.elements() <= SMALL)
}

impl Tape {
    /// Scalars and short integer arrays are folded as they arise. Anything else keeps its recipe, so that a fill stays
    /// a broadcast and does not become a huge literal.
    pub(super) fn is_worth_folding(&self, operands: &[ValId], shape: &Shape) -> bool {
        let steers = |dtype: DType| dtype.is_integer() || dtype == DType::Pred;
        let is_at_hand = |&id: &ValId| self.entries[id].recipe.is_none() && is_small(&self.entries[id].shape);
        is_small(shape)
            && shape.as_array().is_some_and(|array| array.elements() <= 1 || steers(array.dtype))
            && operands.iter().all(is_at_hand)
    }

    fn values(&self, operands: &[ValId]) -> FoldedValues {
        operands.iter().map(|&id| self.entries[id].value.clone()).collect()
    }

    /// Applies `op` to operands that have been computed.
    pub(super) fn apply(&mut self, op: &Op, operands: &[ValId], shape: &Shape) -> Result<Value> {
        let values = self.values(operands);
        if let Some(id) = self.given_up.take_if(|id| operands.first() == Some(&*id)) {
            self.entries[id].value = Value::Absent;
        }
        self.evaluate(op, values, shape)
    }

    pub(super) fn evaluate(&self, op: &Op, mut operands: FoldedValues, shape: &Shape) -> Result<Value> {
        if operands.iter().filter_map(Value::as_tensor).any(|tensor| tensor.dtype() == DType::String) {
            return strings::evaluate(&self.computations, op, &operands, shape);
        }
        Ok(eval::evaluate(&self.computations, op, &mut operands, shape, self.numerics)?)
    }

    /// Computes a constant entry, and those behind it that have not been.
    pub(super) fn force(&mut self, wanted: ValId) -> Result<()> {
        let is_pending = |id: ValId| self.entries[id].recipe.is_some() && self.entries[id].value == Value::Absent;
        if !is_pending(wanted) {
            return Ok(());
        }
        for id in self.ancestors([wanted], is_pending) {
            let entry = &self.entries[id];
            if let Some(recipe) = &entry.recipe {
                let values = self.values(&recipe.operands);
                self.entries[id].value = self.evaluate(&recipe.op, values, &entry.shape)?;
            }
        }
        Ok(())
    }

    /// The entries that `roots` depend on, themselves included, as far as `enters` allows; operands first.
    pub(super) fn ancestors(
        &self,
        roots: impl IntoIterator<Item = ValId>,
        mut enters: impl FnMut(ValId) -> bool,
    ) -> Vec<ValId> {
        let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
        let mut stack: Vec<ValId> = roots.into_iter().collect();
        while let Some(id) = stack.pop() {
            if seen.insert(id) && enters(id) {
                found.push(id);
                stack.extend(self.entries[id].recipe.iter().flat_map(|recipe| &recipe.operands));
            }
        }
        found.sort_unstable();
        found
    }
}
