//! Optimizes a routine for the arguments of one call.

use std::sync::Arc;

use crate::lower::Argument;
use crate::ops::Value;
use crate::optimize::{Change, Effort, Found, Stopwatch, search, usual_terms};
use crate::rewrite::economize::Usage;
use crate::session::{Conditions, Setup};
use crate::units::time;
use crate::verify::agree_but_for_rounding;
use crate::{ErrorKind, Result, Routine, Session};

/// What is known of a call's arguments: all that an optimized routine is made for.
pub(super) fn forms(arguments: &[Value]) -> Vec<Option<Argument>> {
    let form = |argument: &Value| match argument {
        Value::Resource(_) if argument.is_opaque() => None,
        Value::Resource(handle) => handle.read().ok()?.array_shape().map(Argument::Variable),
        tensor => tensor.array_shape().map(Argument::Tensor),
    };
    arguments.iter().map(form).collect()
}

/// How a session runs its routines.
#[derive(Clone, Copy)]
struct Usual<'a> {
    setup: &'a Arc<Setup>,
    conditions: &'a Conditions,
}

impl Session {
    /// The changes that would shorten one call of a routine.
    pub(crate) fn advice_on(&self, routine: &Routine, arguments: &[Value]) -> Result<Vec<Change>> {
        let usual = Usual { setup: &self.setup, conditions: &self.conditions };
        self.options().limits.enforce(|| routine.search(usual, arguments, Effort::Brief)).map(|found| found.changes)
    }

    /// The routine to call in its place with arguments of these forms. Its notes say what was changed, or why nothing was.
    pub(super) fn optimized(&self, routine: &Routine, arguments: &[Value]) -> Result<Routine> {
        let usual = Usual { setup: &self.setup, conditions: &self.conditions };
        self.options().limits.enforce(|| routine.optimized(usual, arguments))
    }
}

impl Routine {
    fn search(&self, usual: Usual<'_>, arguments: &[Value], effort: Effort) -> Result<Found> {
        // The session's own `max_time` counts.
        let job = self.job().under(usual.setup);
        let rehearse =
            |job: &_, conditions| Ok(self.with_job(Clone::clone(job), Vec::new()).rehearse(conditions, arguments)?.0);
        let usage = Usage { has_fixed_shapes: true, ..job.usage_with(forms(arguments).into_iter()) };
        let stopwatch = Stopwatch::new(&job, usual.conditions.clone(), &rehearse);
        search(&stopwatch, &usage, usual_terms(&job), effort)
    }

    fn optimized(&self, usual: Usual<'_>, arguments: &[Value]) -> Result<Routine> {
        let unchanged = |notes| Ok(self.with_job(self.job().clone(), notes));
        let Found { program, changes, mut remarks, .. } = match self.search(usual, arguments, Effort::Full) {
            Err(error) if error.kind() == ErrorKind::Stopped => return Err(error),
            Err(error) => {
                return unchanged(vec![format!(
                    "A cluster was not optimized, since it can't be timed by itself: {error}"
                )]);
            }
            Ok(found) => found,
        };
        let Some(program) = program else { return unchanged(remarks) };
        let job = self.job().with_program(program)?;
        let check = match self.agrees_with(&self.with_job(job.clone(), Vec::new()), usual, arguments) {
            Some(true) => "On its first call it gave the results and variables that the original gives",
            Some(false) => {
                return unchanged(vec!["A cluster was not optimized, since that changed its results.".into()]);
            }
            None => "It was not verified, since its values can't be computed apart from the script",
        };
        remarks.extend(changes.iter().map(|change| self.note_on(change)));
        remarks.push(format!("A cluster was optimized. {check}."));
        Ok(self.with_job(job, remarks))
    }

    /// Nothing if the original has no values without its caller.
    fn agrees_with(&self, other: &Routine, usual: Usual<'_>, arguments: &[Value]) -> Option<bool> {
        let conditions = Conditions { is_rehearsal: true, ..usual.conditions.clone() };
        let values = |routine: &Routine| {
            let (_, values) = routine.rehearse(conditions.clone(), arguments).ok()?;
            values.iter().map(|value| value.tensor().ok().cloned()).collect::<Option<Vec<_>>>()
        };
        let expected = values(self).filter(|_| !conditions.timing_only)?;
        Some(
            values(other).is_some_and(|found| {
                expected.iter().zip(&found).all(|(one, other)| agree_but_for_rounding(one, other))
            }),
        )
    }

    fn note_on(&self, change: &Change) -> String {
        let place = change.nodes.iter().find_map(|node| self.source_of(node)).map(|line| format!(" at {line}"));
        let caveats: String = change.caveats.iter().map(|caveat| format!(" {caveat}.")).collect();
        let Change { text, edit, gain_ns, .. } = change;
        format!(
            "Optimized{}: {text}: {} less a call. In the source: {edit}.{caveats}",
            place.unwrap_or_default(),
            time(*gain_ns)
        )
    }
}
