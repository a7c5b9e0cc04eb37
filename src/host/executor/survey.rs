//! The executor's walk of a [`Survey`], by which a run skips the timing of trips that repeat.

use tpusim_machine::{Payload, Survey};

use super::{Executor, Progress};
use crate::host::Needs;
use crate::ops::Value;

impl Executor<'_, '_> {
    pub(super) fn survey_frames(&mut self, survey: &mut Survey) -> Option<()> {
        let is_watched = self.is_followed || self.session.setup.options.measure_host_time;
        let has_outside_help = self.foreign.is_some() || !self.infeeds.is_empty();
        if self.around.needs.is_some_and(Needs::gives_trips) || is_watched || has_outside_help {
            return None;
        }
        [self.side_effects, self.frames.len(), self.ready.len()].into_iter().for_each(|fact| survey.fact(fact));
        for frame in &mut self.frames {
            let (pending, dead) = (frame.pending.iter().map(|&it| it as usize), frame.dead.iter().map(|&it| it.into()));
            pending.chain(dead).for_each(|fact| survey.fact(fact));
            frame.slots.iter().try_for_each(|value| survey_value(value, survey))?;
            for progress in &mut frame.progress {
                match progress {
                    Progress::None | Progress::Compiled(_) => {}
                    Progress::Working(_) | Progress::Computed(_) => return None,
                    Progress::Calling(calls) => {
                        survey.fact(2 * calls.latest + usize::from(calls.is_running));
                        survey.count(&mut calls.trips);
                    }
                    Progress::Transferring(ends) => {
                        [ends.bound_to.1, ends.missing].into_iter().for_each(|fact| survey.fact(fact));
                        ends.received.iter().try_for_each(|value| survey_value(value, survey))?;
                    }
                }
            }
        }
        Some(())
    }
}

fn survey_value(value: &Value, survey: &mut Survey) -> Option<()> {
    survey.fact(usize::from(matches!(value, Value::Nothing)));
    match value {
        Value::Nothing => {}
        Value::Tensor(tensor) => survey.payload(Payload::Data(tensor.clone())),
        Value::Shape(shape) => survey.payload(Payload::Shape(shape.clone())),
        // Whatever uses one of these counts as a side effect.
        Value::Resource(_) | Value::List(_) => {}
        Value::Ref(_) | Value::Optional(_) => return None,
    }
    Some(())
}
