//! The host half of an HLO program. It hands its peer what the program sends, spends a callback's time on each trip, and
//! asks the peer for each reply once all that the trip has sent so far has been dealt with.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tpusim_hlo::ArrayShape;
use tpusim_machine::{
    ChannelId, ChannelName, Direction, Machine, Moment, Outcome, Payload, Port, Scope, Ticket, Time, Trip, Wake,
};

use super::{Crossing, Executable, Host, Peer, Reply, Watch};
use crate::diagnose::{HostSide, HostWait, Partner};
use crate::{Array, Result};

pub(super) struct Responder<'a, 'w> {
    machine: &'a mut Machine,
    watch: &'a mut Watch<'w>,
    executable: &'a Executable,
    scope: Scope,
    cores: &'a [usize],
    peer: &'a mut dyn Peer,
    /// By member, then by trip: a ticket holds the two.
    services: Vec<Service>,
    ends: FxHashMap<ChannelId, ServedPort<'a>>,
    /// The services whose next reply the peer did not have yet.
    starved: Vec<Ticket>,
    /// Each member's outcome, and when the last was there.
    pub finished: Option<(Vec<Outcome>, Moment)>,
}

/// One core's side of one trip.
#[derive(Default)]
struct Service {
    sends: Vec<ChannelId>,
    /// The receives that wait for an answer.
    requests: VecDeque<ChannelId>,
    calls_under_way: usize,
    /// How many calls have had all their operands, and how many operands each later one has.
    calls: usize,
    operands: VecDeque<usize>,
}

impl Service {
    /// Notes an operand of the call with this number. A call runs when its last is there, whichever that is.
    fn completes(&mut self, call: usize) -> bool {
        let ahead = call - self.calls;
        if ahead == self.operands.len() {
            self.operands.push_back(0);
        }
        self.operands[ahead] += 1;
        let is_complete = self.operands.pop_front_if(|arrived| *arrived == self.sends.len()).is_some();
        self.calls += usize::from(is_complete);
        is_complete
    }
}

#[derive(Clone, Copy)]
struct ServedPort<'a> {
    port: &'a Port,
    member: usize,
    is_needed: bool,
    /// How many arrays the core has sent on it.
    count: usize,
}

impl<'a> ServedPort<'a> {
    fn crossing(&self, shape: &'a ArrayShape) -> Crossing<'a> {
        Crossing { name: &self.port.name.whole, member: self.member, shape, is_needed: self.is_needed }
    }
}

impl<'a, 'w> Responder<'a, 'w> {
    pub fn new(
        machine: &'a mut Machine,
        watch: &'a mut Watch<'w>,
        executable: &'a Executable,
        scope: Scope,
        cores: &'a [usize],
        peer: &'a mut dyn Peer,
    ) -> Self {
        let (services, ends, starved) = (Vec::new(), FxHashMap::default(), Vec::new());
        let mut responder =
            Responder { machine, watch, executable, scope, cores, peer, services, ends, starved, finished: None };
        for member in 0..cores.len() as u32 {
            for (index, trip) in (0..).zip(executable.0.program.trips()) {
                responder.open(trip, Ticket(member, index));
            }
        }
        responder
    }

    fn open(&mut self, trip: &'a Trip, ticket: Ticket) {
        let (compiled, member, mut service) = (&self.executable.0, ticket.0 as usize, Service::default());
        let ports = trip.sends.iter().chain(&trip.replies);
        for port in ports.filter(|port| port.is_made_by(compiled.program.module(), member)) {
            let channel = self.machine.open(port.channel(self.scope, self.cores[member]));
            let is_needed = compiled.needed.as_ref().is_none_or(|needed| {
                if port.is_feed { needed.needs_infeed() } else { needed.received_keys().contains(&port.name.whole) }
            });
            self.ends.insert(channel, ServedPort { port, member, is_needed, count: 0 });
            self.machine.serve(channel, ticket);
            service.sends.extend((port.direction == Direction::ToHost).then_some(channel));
        }
        self.services.push(service);
    }

    fn trip(&self, ticket: Ticket) -> &'a Trip {
        &self.executable.0.program.trips()[ticket.1 as usize]
    }

    fn place(&self, ticket: Ticket) -> usize {
        ticket.0 as usize * self.executable.0.program.trips().len() + ticket.1 as usize
    }

    fn service(&mut self, ticket: Ticket) -> &mut Service {
        let place = self.place(ticket);
        &mut self.services[place]
    }

    fn accept(&mut self, ticket: Ticket, channel: ChannelId, payload: Payload) -> Result<()> {
        let end = self.ends.get_mut(&channel).expect("every channel has its end");
        let (call, crossing) = (end.count, end.crossing(&end.port.arrays[end.count % end.port.arrays.len()]));
        end.count += 1;
        let value = if let Payload::Data(tensor) = payload { Some(Array(tensor)) } else { None };
        self.peer.accept(Crossing { is_needed: value.is_some(), ..crossing }, value)?;
        if self.service(ticket).completes(call) {
            self.call(ticket);
        }
        let starved: Vec<Ticket> = self.starved.extract_if(.., |starved| starved.0 == ticket.0).collect();
        starved.into_iter().try_for_each(|starved| self.answer(starved))
    }

    /// Spends the time of one callback; a feed has none.
    fn call(&mut self, ticket: Ticket) {
        let trip = self.trip(ticket);
        let what_if = self.machine.what_if().filter(|what_if| what_if.program == self.scope.program);
        let is_freed = what_if.is_some_and(|what_if| trip.keys().any(|key| what_if.frees_host_work(key)));
        let time = if trip.is_feed() || is_freed { Time::ZERO } else { self.machine.host().callback };
        let label = if trip.source.op_name.is_empty() { "callback" } else { &trip.source.op_name };
        self.service(ticket).calls_under_way += 1;
        self.machine.work(self.cores[ticket.0 as usize], time, Time::ZERO, label, ticket);
    }

    fn answer(&mut self, ticket: Ticket) -> Result<()> {
        let service = &self.services[self.place(ticket)];
        // The last operand is the likeliest to be on its way.
        let is_awaited = || service.sends.iter().rev().any(|&send| self.machine.channel(send).queued > 0);
        if service.requests.is_empty() || service.calls_under_way > 0 || is_awaited() {
            return Ok(());
        }
        while let Some(channel) = self.service(ticket).requests.pop_front() {
            let end = self.ends[&channel];
            for (number, expected) in end.port.arrays.iter().enumerate() {
                match self.peer.reply(end.crossing(expected))? {
                    Reply::Value(array) => self.machine.send(channel, Payload::Data(array.0)),
                    Reply::Unknown => self.machine.send(channel, Payload::Shape(expected.clone())),
                    Reply::NotYet if number == 0 => {
                        self.service(ticket).requests.push_front(channel);
                        self.starved.push(ticket);
                        return Ok(());
                    }
                    Reply::NotYet | Reply::Never => {}
                }
            }
        }
        Ok(())
    }
}

impl<'w> Host<'w> for Responder<'_, 'w> {
    fn machine(&self) -> &Machine {
        self.machine
    }

    fn machine_and_watch(&mut self) -> (&mut Machine, &mut Watch<'w>) {
        (self.machine, self.watch)
    }

    fn wake(&mut self, wake: Wake) -> Result<()> {
        match wake {
            Wake::Received { ticket, channel, payload } => {
                self.accept(ticket, channel, payload)?;
                self.answer(ticket)
            }
            Wake::Requested { ticket, channel } => {
                self.service(ticket).requests.push_back(channel);
                let (trip, port) = (self.trip(ticket), self.ends[&channel].port);
                if trip.sends.is_empty() && *port == trip.replies[0] {
                    self.call(ticket);
                }
                self.answer(ticket)
            }
            Wake::WorkDone(ticket) => {
                self.service(ticket).calls_under_way -= 1;
                self.answer(ticket)
            }
            Wake::Finished { outcomes, .. } => {
                self.finished = Some((outcomes, self.machine.moment()));
                Ok(())
            }
            Wake::Pause | Wake::Lap { .. } => Ok(()),
        }
    }

    fn is_done(&self) -> bool {
        self.finished.is_some()
    }
}

impl HostSide for Responder<'_, '_> {
    /// It takes whatever comes, and needs nothing.
    fn waits(&self) -> Vec<HostWait> {
        Vec::new()
    }

    fn partner(&self, channel: &ChannelName) -> Partner {
        let end = self.ends.iter().find(|&(&id, _)| self.machine.channel(id).name == channel);
        let Some(crossing) = end.and_then(|(_, end)| Some(end.crossing(end.port.arrays.first()?))) else {
            return Partner::Missing { hint: String::new() };
        };
        let (who, why) = self.peer.excuse(crossing);
        Partner::Spent { who, why }
    }
}
