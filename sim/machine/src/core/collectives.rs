//! A core's part in collectives, which run beside its other work.

use super::{Core, Flow, Stepped, Surroundings, WAIT};
use crate::collective::{Arrival, Joined};
use crate::fabric::Event;
use crate::program::{Read, Slot, Step};
use crate::{Activity, Fault, Moment, Time};

impl Core {
    pub(super) fn join(
        &mut self,
        collective: usize,
        operands: Option<&[Read]>,
        around: &mut Surroundings<'_>,
    ) -> Stepped {
        let operands = operands.filter(|_| self.follower.is_none()).unwrap_or_default();
        let operands = operands.iter().map(|&operand| self.read(operand)).collect();
        let (site, timeline) = (&self.program.code.collectives[collective], &mut around.fabric.timeline);
        let arrival =
            Arrival { now: self.clock, start: self.collectives[collective].start(site.cost.shift, self.clock) };
        let joined = around.meetings.join(self.member, &self.program, collective, operands, arrival, timeline);
        match joined.map_err(|error| self.failure(error))? {
            Joined::Quietly => {}
            Joined::Complete { group, at } => {
                let met = Event::Met { launch: self.launch, collective: collective as u32, group };
                around.fabric.engine.post(at, met);
            }
            Joined::DisagreesWith { core } => {
                return Err(Fault::UnequalCollective { at: self.position(site.site), other_core: core }.into());
            }
        }
        if site.membership[self.member].is_some() {
            let drag = site.cost.transit.drag;
            self.clock =
                around.fabric.timeline.execute(self.clock, drag, Activity::Collective, self.at(site.site), None);
            around.tally.collectives += site.cost.time;
            around.tally.expose(drag);
        }
        Ok(Flow::Next)
    }

    pub(super) fn await_collective(
        &mut self,
        collective: usize,
        to: Option<Slot>,
        around: &mut Surroundings<'_>,
    ) -> Flow {
        let Some(outcome) = around.meetings.take_outcome(self.member, collective) else { return WAIT };
        let shift = self.program.code.collectives[collective].cost.shift;
        let until = self.collectives[collective].due(shift, outcome.end, self.clock);
        self.stall_for_collective(collective, outcome.all_joined, until, around);
        if let Some(to) = to {
            self.slots[to] = outcome.value;
        }
        Flow::Next
    }

    pub(super) fn stall_for_collective(
        &mut self,
        collective: usize,
        all_joined: Time,
        until: Moment,
        around: &mut Surroundings<'_>,
    ) {
        let (waited, for_peers) = (until.time.max(all_joined) - self.clock.time, all_joined - self.clock.time);
        around.tally.peer_stall += for_peers;
        around.tally.expose(waited - for_peers);
        let executed = self.at(self.program.code.collectives[collective].site);
        let end = around.fabric.timeline.execute(self.clock, waited, Activity::PeerWait, executed, None);
        self.clock = if until.time > self.clock.time && until.time == end.time { until } else { end };
    }

    pub fn awaits_collective(&self, index: usize) -> bool {
        matches!(self.program.code.steps[self.next], Step::AwaitCollective { collective, .. } if collective == index)
    }
}
