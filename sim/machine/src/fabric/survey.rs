//! The walk of a [`Survey`] over the fabric. Each structure is taken apart whole, so that no new field is forgotten.

use cranelift_entity::EntityRef;

use super::{Event, Fabric, Thread, Turn, Wire};
use crate::channel::{Channel, Message};
use crate::{ChannelTally, History, Stages, Survey, Ticket};

impl Fabric {
    /// Whether the same state leads to the same, and nobody needs to see it happen.
    pub fn is_predictable(&self) -> bool {
        self.dice.is_quiet() && !self.timeline.is_observed()
    }

    pub fn survey(&mut self, survey: &mut Survey) {
        let Fabric {
            engine,
            channels,
            dma_free,
            wires,
            leg_ends,
            threads,
            queued_sends,
            request,
            timeline: _,
            dice: _,
            host: _,
            has_moved_buffers: _,
            cores_per_chip: _,
            cores_per_host: _,
        } = self;
        engine.survey(survey, Event::facts);
        let sizes =
            [request.0 as usize, dma_free.len(), wires.len(), leg_ends.len(), threads.len(), queued_sends.len()];
        sizes
            .into_iter()
            .chain(threads.iter().map(Vec::len))
            .chain(queued_sends.iter().map(|it| it.len()))
            .for_each(|it| survey.fact(it));
        let ends = dma_free.iter_mut().flatten().chain(leg_ends.iter_mut().flatten().flatten());
        ends.chain(queued_sends.iter_mut().flatten()).for_each(|time| survey.instant(time));
        for Wire { calendar, transfers } in wires.iter_mut().flatten() {
            calendar.survey(survey);
            transfers.survey(survey);
        }
        for Thread { work, dispatched } in threads.iter_mut().flatten() {
            work.survey(survey);
            survey.instant(dispatched);
        }
        survey.fact(channels.ids().count());
        channels.ids().for_each(|id| survey_channel(&mut channels[id], survey));
        channels.tallies.iter_mut().for_each(|tally| survey_tally(tally, survey));
    }
}

impl Turn {
    fn survey(&mut self, survey: &mut Survey) {
        survey.fact(self.request as usize);
        survey.instant(&mut self.free);
    }
}

impl Event {
    fn facts(&self) -> [usize; 4] {
        match *self {
            Event::HostWorkDone(Ticket(frame, task)) => [0, frame as usize, task as usize, 0],
            Event::FirstLegDone(channel) => [1, channel.index(), 0, 0],
            Event::Arrived(channel) => [2, channel.index(), 0, 0],
            Event::Requested(Ticket(frame, task), channel) => [3, frame as usize, task as usize, channel.index()],
            Event::Resume { core } => [4, core, 0, 0],
            Event::LaunchReady { launch } => [5, launch as usize, 0, 0],
            Event::LaunchDone { launch } => [6, launch as usize, 0, 0],
            Event::Met { launch, collective, group } => [7, launch as usize, collective as usize, group as usize],
        }
    }
}

fn survey_channel(channel: &mut Channel, survey: &mut Survey) {
    let Channel {
        messages,
        arrived,
        past_first_leg,
        leg_ends,
        history: History { sent, taken, last_sent, last_taken },
        waiting_hosts,
        waiting_core,
        name: _,
        served_by: _,
        bounded: _,
        is_free: _,
        tally: _,
    } = channel;
    let flags = [waiting_core.is_some(), last_sent.is_some(), last_taken.is_some()].map(usize::from);
    let waiting = waiting_hosts.iter().flat_map(|ticket| [ticket.0 as usize, ticket.1 as usize]);
    let sizes = [messages.len(), *arrived, *past_first_leg, waiting_hosts.len()];
    sizes.into_iter().chain(flags).chain(waiting).for_each(|fact| survey.fact(fact));
    [sent, taken].into_iter().for_each(|count| survey.count(count));
    leg_ends.iter_mut().chain(last_sent).chain(last_taken).for_each(|time| survey.instant(time));
    for Message { payload, sent, arrived, stages, bytes: _, host_track: _ } in messages {
        survey.payload(payload.clone());
        [sent, &mut arrived.time].into_iter().for_each(|time| survey.instant(time));
        [stages.fixed, stages.wire, stages.convert].into_iter().for_each(|time| survey.fact(time.ps() as usize));
    }
}

fn survey_tally(tally: &mut ChannelTally, survey: &mut Survey) {
    let ChannelTally {
        values,
        arrivals,
        bytes,
        latency,
        stages: Stages { queue, fixed, wire, convert },
        under_way,
        last_arrival,
        stall,
        program: _,
        key: _,
        core: _,
        direction: _,
    } = tally;
    survey.fact(*arrivals as usize % *values);
    [arrivals, bytes].into_iter().for_each(|count| survey.count(count));
    latency.survey(survey);
    [queue, fixed, wire, convert, under_way, stall].into_iter().for_each(|time| survey.total(time));
    survey.instant(last_arrival);
}
