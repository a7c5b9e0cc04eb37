//! Checks that what `--timing-only` must compute is at hand, and is not so large as to defeat its purpose.

use tpusim_tensor::Limit;
use tpusim_tensor::setting::{Setting, Value};

use crate::analysis::{Needed, Reason, Site};
use crate::findings::Findings;
use crate::runnable::PRINT_CONSTANTS;
use crate::{ArrayShape, Builtin, CallKind, Error, Instruction, Module, Op, Result, Shape, bail};

/// A module whose call graph is flat, and what it must compute. Without that, one call that steers would make every
/// call of its function do so.
pub struct Steering<'a> {
    pub module: &'a Module,
    pub needed: &'a Needed,
}

impl Steering<'_> {
    /// `limit` is for each array that is computed, and for all the arguments that would be made up together.
    pub fn check(&self, are_arguments_made_up: bool, limit: Limit) -> Result<()> {
        if are_arguments_made_up {
            self.check_arguments(limit)?;
        }
        if let Some((site, error)) = self.first_too_large(limit) {
            bail!(past = limit, "{error}. {}", self.what_steers(self.needed.reason_for(site)));
        }
        let mut findings = Findings::default();
        for (site, instruction) in self.computed().filter(|(_, instruction)| instruction.op == Op::ElidedConstant) {
            let steers = self.what_steers(self.needed.reason_for(site));
            let message = format_args!("its values were elided as {{...}}. {PRINT_CONSTANTS}. {steers}");
            findings.add(&self.module.computations[site.0], instruction, message);
        }
        findings.into_result()
    }

    /// The sizes alone, for a module that was lowered: its loops go by other names, and the host may steer more.
    pub fn check_sizes(&self, limit: Limit) -> Result<()> {
        self.first_too_large(limit).map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Callers first, since only those know what they steer.
    fn computed(&self) -> impl Iterator<Item = (Site, &Instruction)> {
        let all = self.module.computations.iter().rev().flat_map(|(id, computation)| {
            computation.instructions.iter().map(move |(at, instruction)| ((id, at), instruction))
        });
        all.filter(|&((id, at), _)| self.needed.contains(id, at))
    }

    fn first_too_large(&self, limit: Limit) -> Option<(Site, Error)> {
        self.computed().filter(|(_, instruction)| makes_arrays(&instruction.op)).find_map(|(site, instruction)| {
            let large = instruction.shape.arrays().into_iter().find(|array| limit.is_passed_by(array.bytes()))?;
            Some((site, Error::past(limit, format!("{} makes {large}, which is over {limit}", instruction.describe()))))
        })
    }

    fn check_arguments(&self, limit: Limit) -> Result<()> {
        let arrays = self.module.entry().parameter_shapes().flat_map(Shape::arrays).enumerate();
        let needed = arrays.zip(self.needed.parameter_leaves()).filter(|&(_, is_needed)| is_needed);
        let needed: Vec<(usize, &ArrayShape)> = needed.map(|(array, _)| array).collect();
        let bytes = needed.iter().map(|(_, array)| array.bytes()).fold(0, usize::saturating_add);
        match needed.iter().max_by_key(|(_, array)| array.bytes()) {
            Some(&(number, largest)) if limit.is_passed_by(bytes.saturating_mul(self.module.cores())) => {
                bail!(
                    past = limit,
                    "the inputs that would have to be made up are over {limit}; the largest is `arg{number}`, of \
                     {largest}. {}",
                    self.what_argument_steers(number)
                )
            }
            _ => Ok(()),
        }
    }

    /// Why a run for times alone needs the array of this number among the arguments, as a sentence.
    pub fn what_argument_steers(&self, number: usize) -> String {
        self.what_steers(self.needed.reason_for_parameter(number))
    }

    fn what_steers(&self, reason: Reason) -> String {
        let Some((computation, at)) = reason else { return "It steers control flow, so its values are needed".into() };
        let steered = &self.module.computations[computation][at];
        let cure = Setting::Trips.at(Value::Entry(&steered.name));
        format!("It steers the loop {}: `{cure}` gives the trips instead", steered.describe())
    }
}

/// Otherwise it hands on arrays that exist, and of a tuple only those that are needed.
fn makes_arrays(op: &Op) -> bool {
    use Op::*;
    let hands_on = matches!(op, Parameter(_) | Constant(_) | Tuple | GetTupleElement(_) | OptBarrier | AddDependency)
        || matches!(op, Copy | CopyStart | CopyDone | Send(_) | Outfeed | SetDimensionSize { .. });
    !(hands_on || op.call_kind() == CallKind::Sequential || op.builtin() == Some(Builtin::Annotation))
}
