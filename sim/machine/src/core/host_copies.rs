//! A core's copies to and from the host's memory, which run beside its other work.

use super::{Core, Flow, Surroundings, WAIT};
use crate::calendar::Calendar;
use crate::{Activity, Moment, Track};

/// By direction.
#[derive(Default)]
pub(super) struct CopyQueues {
    /// A core's requests pay their latency one after another.
    requests: [Calendar; 2],
    /// Its share of the wire, if another core of its chip books the wire for both.
    shares: [Calendar; 2],
}

impl Core {
    pub(super) fn start_copy(&mut self, number: usize, around: &mut Surroundings<'_>) -> Flow {
        let ((site, copy), fabric) = (&self.program.host_copies[number], &mut *around.fabric);
        if self.waits_for_engine(fabric) {
            return WAIT;
        }
        let (name, way) = (&self.program.instruction(*site).name, copy.direction as usize);
        let (latency, on_wire) = (copy.latency(&fabric.host), copy.on_wire(&fabric.host));
        let from = self.copies[number].start(self.program.cost(*site).shift, self.clock);

        let (track, asked) =
            (Track::Dma(self.ordinal, copy.direction), self.copy_queues.requests[way].take(from.time, latency));
        let turn = fabric.timeline.queue(from, asked - latency, track, name);
        let asked = fabric.timeline.pass(turn, latency, track, Activity::Fixed, name);
        let through = match self.ordinal.is_multiple_of(copy.sharers) {
            true => fabric.wire(self.ordinal, copy.direction).take(asked.time, on_wire),
            false => self.copy_queues.shares[way].take(asked.time, on_wire),
        };
        let track = Track::Wire(self.ordinal, copy.direction);
        let turn = fabric.timeline.queue(asked, through - on_wire, track, name);
        self.copy_ends[number] = fabric.timeline.pass(turn, on_wire, track, Activity::Wire, name);
        if let Some(times) = around.copies.get_mut(number) {
            times.count += 1;
            times.time += latency + on_wire;
        }
        Flow::Next
    }

    pub(super) fn await_copy(&mut self, number: usize, around: &mut Surroundings<'_>) {
        let shift = self.program.cost(self.program.host_copies[number].0).shift;
        let until = self.copies[number].due(shift, self.copy_ends[number], self.clock);
        self.stall_for_copy(number, until, around);
    }

    pub(super) fn stall_for_copy(&mut self, number: usize, until: Moment, around: &mut Surroundings<'_>) {
        let (stall, executed) = (until.time - self.clock.time, self.at(self.program.host_copies[number].0));
        around.fabric.timeline.execute(self.clock, stall, Activity::Stall, executed, None);
        around.tally.host_stall += stall;
        if let Some(times) = around.copies.get_mut(number) {
            times.stall += stall;
        }
        self.clock = self.clock.or_later(until);
    }
}
