//! A modeled TPU core. It runs ahead on a clock of its own until it needs something from outside.

mod collectives;
mod exchange;
mod host_copies;
mod hurry;
mod laps;
mod shifts;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tpusim_hlo::eval::{CoreState, Seed};
use tpusim_hlo::{ArrayShape, Error, Value};
use tpusim_tensor::DType;

pub use self::exchange::StandIn;
use self::host_copies::CopyQueues;
use self::laps::Laps;
use self::shifts::LastTrip;
use crate::Moment;
use crate::choices::Follower;
use crate::collective::Meetings;
use crate::fabric::{Event, Fabric};
use crate::observe::CopyTimes;
use crate::program::{Executed, Read, Site, Slot, Step};
use crate::{
    Activity, Awaited, ChannelId, Choices, CoreTally, Enclosure, Fault, Outcome, Payload, Position, Program, Start,
    Time, Track, TripTally, Waiter,
};

pub(crate) struct Core {
    pub ordinal: usize,
    pub launch: u32,
    /// Its number within the launch.
    pub member: usize,
    pub program: Arc<Program>,
    /// By port; nothing for one that is another core's.
    channels: Arc<[Option<ChannelId>]>,
    pub clock: Moment,
    next: usize,
    slots: Vec<Value>,
    state: CoreState,
    /// By block.
    loop_trips: Vec<u64>,
    laps: Laps,
    /// By trip: when each round trip under way began.
    departures: Vec<VecDeque<Time>>,
    /// By host copy.
    copy_ends: Vec<Moment>,
    copies: Vec<LastTrip>,
    copy_queues: CopyQueues,
    collectives: Vec<LastTrip>,
    choices: Choices,
    /// With this it computes nothing.
    follower: Option<Follower>,
    /// The core's tally before this launch.
    pub before: CoreTally,
}

/// All that a core touches besides its own state.
pub(crate) struct Surroundings<'a> {
    pub fabric: &'a mut Fabric,
    pub meetings: &'a mut Meetings,
    pub tally: &'a mut CoreTally,
    pub trips: &'a mut [TripTally],
    /// For each trip of the program, its place in `trips`.
    pub trip_ids: &'a [usize],
    /// By step; empty unless this core's instructions are counted.
    pub executions: &'a mut [u64],
    /// By host copy; empty likewise.
    pub copies: &'a mut [CopyTimes],
    /// What may still be done before the caller gets a chance to stop the run.
    pub effort: &'a mut i64,
}

enum Flow {
    Next,
    Goto(usize),
    /// The step is tried again when the core is resumed.
    Stop(Stop),
}

pub(crate) enum Stop {
    /// An event will resume it.
    Waiting,
    /// It has used up the effort, and could go on at once.
    Paused,
    /// As [`Wake::Lap`](crate::Wake::Lap). It could go on at once.
    Lap {
        is_second: bool,
    },
    Finished,
}

const WAIT: Flow = Flow::Stop(Stop::Waiting);

type Stepped = Result<Flow, Box<Fault>>;

impl Core {
    pub fn new(
        ordinal: usize,
        (launch, member): (u32, usize),
        program: Arc<Program>,
        channels: Arc<[Option<ChannelId>]>,
        start: Start,
        seed: Seed,
        clock: Moment,
    ) -> Core {
        let (arguments, follower) = match start {
            Start::Arguments(arguments) => (arguments, None),
            Start::Again(choices) => (Vec::new(), Some(Follower::new(choices))),
        };
        let mut slots = vec![Value::Absent; program.code.slots];
        for (slot, argument) in program.code.parameters.iter().zip(arguments) {
            if let Some(slot) = *slot {
                slots[slot] = argument;
            }
        }
        let (loop_trips, departures) =
            (vec![0; program.code.blocks.len()], vec![VecDeque::new(); program.trips().len()]);
        let state = CoreState::new(&program.module, member, seed);
        Core {
            copy_ends: vec![Moment::default(); program.host_copies.len()],
            copies: vec![LastTrip::default(); program.host_copies.len()],
            copy_queues: CopyQueues::default(),
            collectives: vec![LastTrip::default(); program.code.collectives.len()],
            ordinal,
            launch,
            member,
            program,
            channels,
            clock,
            next: 0,
            slots,
            state,
            loop_trips,
            laps: Laps::default(),
            departures,
            choices: Choices::default(),
            follower,
            before: CoreTally::default(),
        }
    }

    pub fn resume(&mut self, program: &Arc<Program>, around: &mut Surroundings<'_>) -> Result<Stop, Box<Fault>> {
        while let Some(step) = program.code.steps.get(self.next) {
            let next = match self.execute(step, around)? {
                Flow::Next => self.next + 1,
                Flow::Goto(target) => target,
                Flow::Stop(stop) => return Ok(stop),
            };
            if let Some(count) = around.executions.get_mut(self.next) {
                *count += 1;
            }
            self.next = next;
        }
        Ok(Stop::Finished)
    }

    pub fn take_outcome(&mut self) -> Outcome {
        let result = self.program.code.result.map_or(Value::Absent, |slot| self.read(Read { slot, last: true }));
        Outcome { result, choices: std::mem::take(&mut self.choices) }
    }

    #[inline]
    fn execute(&mut self, step: &Step, around: &mut Surroundings<'_>) -> Stepped {
        match step {
            Step::Compute { sites, time, on_host, .. } if self.follower.is_some() => {
                self.compute(sites, *time, *on_host, around)
            }
            Step::Compute { sites, time, on_host, plan, effort } => {
                *around.effort -= effort;
                if let Some((plan, slots)) = plan {
                    plan.run(&mut self.slots[slots.clone()], &self.state).map_err(|error| self.failure(error))?;
                }
                self.compute(sites, *time, *on_host, around);
            }
            Step::Move(pairs) => self.move_all(pairs),
            Step::Unpack { from, to } => self.unpack(*from, to.clone()),
            Step::Pack { from, to } => self.pack(from.clone(), *to),
            Step::Clear(slot) => self.slots[*slot] = Value::Absent,
            Step::Jump(target) => return Ok(Flow::Goto(*target)),
            Step::Branch { site, number, selector, targets } => return self.branch(*site, *number, *selector, targets),
            Step::EnterLoop { block } => (self.loop_trips[*block], self.laps) = (0, Laps::default()),
            Step::Lap(plain) => return Ok(self.lap(plain, around)),
            Step::Hurry(plain) => self.hurry(plain, around),
            Step::LeaveAfter { block, trips, end } if self.loop_trips[*block] == *trips => return Ok(Flow::Goto(*end)),
            Step::LeaveAfter { .. } => {}
            Step::Repeat { .. } if *around.effort < 0 => return Ok(Flow::Stop(Stop::Paused)),
            Step::Repeat { block, test } => {
                self.loop_trips[*block] += 1;
                *around.effort -= 1;
                return Ok(Flow::Goto(*test));
            }
            Step::Send { port, value, begins_trip, site } => {
                return Ok(self.send(*site, *port, *value, *begins_trip, around));
            }
            Step::PostReceive { port } => {
                if let Some(channel) = self.channels[*port]
                    && let Some(ticket) = around.fabric.channels[channel].served_by
                {
                    around.fabric.engine.post(self.clock, Event::Requested(ticket, channel));
                }
            }
            Step::Receive { site, port, to, ends_trip } => return self.receive(*site, *port, *to, *ends_trip, around),
            Step::StartCopy(number) => return Ok(self.start_copy(*number, around)),
            Step::AwaitCopy(number) => self.await_copy(*number, around),
            Step::JoinCollective { collective, operands } => {
                return self.join(*collective, operands.as_deref(), around);
            }
            Step::AwaitCollective { collective, to } => return Ok(self.await_collective(*collective, *to, around)),
            Step::Settle { collectives, copies } => self.settle(collectives, copies, around),
        }
        Ok(Flow::Next)
    }

    #[inline]
    fn read(&mut self, read: Read) -> Value {
        let slot = &mut self.slots[read.slot];
        if read.last { std::mem::take(slot) } else { slot.clone() }
    }

    #[inline]
    fn move_all(&mut self, pairs: &[(Read, Slot)]) {
        pairs.iter().for_each(|&(from, to)| self.slots[to] = self.read(from));
    }

    fn unpack(&mut self, from: Read, to: Range<Slot>) {
        match self.read(from) {
            Value::Tuple(elements) => self.slots[to].clone_from_slice(&elements),
            _ => self.slots[to].fill(Value::Absent),
        }
    }

    fn pack(&mut self, from: Range<Slot>, to: Slot) {
        self.slots[to] = Value::Tuple(self.slots[from].iter_mut().map(std::mem::take).collect());
    }

    fn compute(&mut self, sites: &[Site], time: Time, on_host: Time, around: &mut Surroundings<'_>) {
        let end = self.clock.time + around.fabric.dice.device(time - on_host) + on_host;
        around.tally.busy += end - self.clock.time - on_host;
        around.tally.host_stall += on_host;
        if around.fabric.timeline.is_observed() {
            for &site in sites {
                let cost = self.program.cost(site);
                let (time, activity) = (cost.time.min(end - self.clock.time), Activity::Compute(cost.bound));
                self.clock = around.fabric.timeline.execute(self.clock, time, activity, self.at(site), None);
            }
        }
        self.clock.time = end;
    }

    fn branch(&mut self, site: Site, number: usize, selector: Read, targets: &[usize]) -> Stepped {
        if let Some(follower) = &mut self.follower {
            return Ok(Flow::Goto(targets[follower.next(number)]));
        }
        let Value::Array(selector) = self.read(selector) else {
            let steered = self.program.instruction(site).describe();
            return Err(
                self.failure(Error::new(format!("{steered} is steered by a value that this run does not have")))
            );
        };
        let index = match selector.dtype() {
            DType::Pred => usize::from(selector.bytes()[0] == 0),
            _ => usize::try_from(selector.as_slice::<i32>()[0]).unwrap_or(usize::MAX),
        };
        let way = index.min(targets.len() - 1);
        self.choices.note(number, way, 1);
        Ok(Flow::Goto(targets[way]))
    }

    fn at(&self, site: Site) -> Executed<'_> {
        Executed { core: self.ordinal, program: &self.program, site }
    }

    fn stall(&mut self, site: Site, until: Moment, channel: ChannelId, around: &mut Surroundings<'_>) {
        let stall = until.time - self.clock.time;
        if stall > Time::ZERO {
            let fabric = &mut *around.fabric;
            let key = &fabric.channels[channel].name.key;
            fabric.timeline.execute(self.clock, stall, Activity::Stall, self.at(site), Some(key));
            fabric.channels.blame_stall(channel, stall);
            around.tally.host_stall += stall;
            self.clock = until;
        }
    }

    /// Links are granted in order of time, so the engine must first catch up with this core.
    fn waits_for_engine(&self, fabric: &mut Fabric) -> bool {
        let is_ahead = self.clock.time > fabric.engine.now().time;
        if is_ahead {
            fabric.engine.post(self.clock, Event::Resume { core: self.ordinal });
        }
        is_ahead
    }

    fn send(
        &mut self,
        site: Site,
        port: usize,
        value: Option<Read>,
        trip: Option<usize>,
        around: &mut Surroundings<'_>,
    ) -> Flow {
        let (Some(channel), fabric) = (self.channels[port], &mut *around.fabric) else { return Flow::Next };
        let room = fabric.room_to_send(self.ordinal);
        if room > self.clock.time {
            let track = Track::Dma(self.ordinal, crate::Direction::ToHost);
            let until = fabric.timeline.queue(self.clock, room, track, &fabric.channels[channel].name.key);
            self.stall(site, until, channel, around);
        }
        if self.waits_for_engine(around.fabric) {
            return WAIT;
        }
        if let Some(trip) = trip {
            self.departures[trip].push_back(self.clock.time);
        }
        match value.map(|value| self.read(value)) {
            Some(Value::Array(tensor)) => around.fabric.send(channel, Payload::Data(tensor), self.clock),
            value => {
                let shapes = &self.program.code.ports[port].arrays;
                let leaves = value.map(|value| value.leaves()).filter(|all| all.len() == shapes.len());
                let mut leaves = leaves.into_iter().flatten();
                for shape in shapes {
                    let payload = match leaves.next() {
                        Some(Value::Array(tensor)) => Payload::Data(tensor),
                        Some(Value::Sizes(dims)) => Payload::Shape(ArrayShape::new(shape.dtype, &dims)),
                        _ => Payload::Shape(shape.clone()),
                    };
                    around.fabric.send(channel, payload, self.clock);
                }
            }
        }
        Flow::Next
    }

    fn receive(
        &mut self,
        site: Site,
        port: usize,
        to: Option<Slot>,
        trip: Option<usize>,
        around: &mut Surroundings<'_>,
    ) -> Stepped {
        let Some(id) = self.channels[port] else {
            if let Some(to) = to.filter(|_| self.follower.is_none()) {
                self.slots[to] = tpusim_hlo::eval::zeros(&self.program.instruction(site).shape);
            }
            return Ok(Flow::Next);
        };
        let expected = &self.program.code.ports[port].arrays;
        let channel = &mut around.fabric.channels[id];
        if channel.arrived < expected.len() {
            channel.waiting_core = Some(self.ordinal);
            return Ok(WAIT);
        }
        let (mut arrived, mut values) = (Moment::default(), smallvec::SmallVec::<[Value; 1]>::new());
        for expected in expected {
            let message = around.fabric.take(id, self.clock.time);
            if !message.payload.fits(expected) {
                let (channel, sent) = (around.fabric.channels[id].name.clone(), message.payload.shape());
                return Err(
                    Fault::WrongReply { at: self.position(site), channel, sent, expected: expected.clone() }.into()
                );
            }
            arrived = message.arrived;
            values.push(match message.payload {
                Payload::Data(tensor) => Value::Array(tensor),
                Payload::Shape(shape) if expected.bounded != 0 => Value::Sizes(shape.dims),
                Payload::Shape(_) => Value::Absent,
            });
        }
        if let Some(to) = to {
            self.slots[to] = Value::from_leaves(&self.program.instruction(site).shape, &mut values.into_iter());
        }
        if let Some(trip) = trip
            && let Some(departure) = self.departures[trip].pop_front()
        {
            around.trips[around.trip_ids[trip]].latency.record(arrived.time - departure);
        }
        self.stall(site, arrived, id, around);
        Ok(Flow::Next)
    }

    fn settle(&mut self, collectives: &[usize], copies: &[usize], around: &mut Surroundings<'_>) {
        for &collective in collectives {
            if let Some(end) = self.collectives[collective].0.take() {
                self.stall_for_collective(collective, Time::ZERO, end, around);
            }
        }
        for &number in copies {
            if let Some(end) = self.copies[number].0.take() {
                self.stall_for_copy(number, end, around);
            }
        }
    }

    /// Those that a later span may follow.
    pub fn moments(&self) -> impl Iterator<Item = Moment> {
        let of_last_trip = self.copies.iter().chain(&self.collectives).filter_map(|last| last.0);
        of_last_trip.chain(self.copy_ends.iter().copied()).chain([self.clock])
    }

    pub fn waiter(&self, meetings: &Meetings) -> Option<Waiter> {
        let (site, awaited) = match *self.program.code.steps.get(self.next)? {
            Step::Receive { site, port, .. } => (site, Awaited::Reply(self.channels[port]?)),
            Step::AwaitCollective { collective, .. } => {
                let absent = meetings.absent(self.member, &self.program, collective);
                (self.program.code.collectives[collective].site, Awaited::Collective { absent })
            }
            _ => return None,
        };
        Some(Waiter { at: self.position(site), awaited, since: self.clock.time })
    }

    fn position(&self, site: Site) -> Position {
        let blocks = self.program.code.blocks.iter().zip(&self.loop_trips);
        let within = blocks.filter(|(block, _)| block.steps.contains(&self.next)).map(|(block, &trip)| {
            let holder = self.program.instruction(block.site);
            let known_as = &holder.metadata.op_name;
            let name = if known_as.is_empty() { &holder.name } else { known_as }.clone();
            let Some(index) = block.branch else { return Enclosure::Loop { name, trip } };
            let selector = &self.program.module.computations[block.site.computation][holder.operands[0]].shape;
            Enclosure::Branch {
                name,
                index,
                on_predicate: selector.as_array().is_some_and(|it| it.dtype == DType::Pred),
            }
        });
        let instruction = self.program.instruction(site);
        Position {
            core: self.ordinal,
            instruction: instruction.name.clone(),
            opcode: instruction.op.opcode(),
            source: instruction.metadata.clone(),
            within: within.collect(),
        }
    }

    fn failure(&self, error: Error) -> Box<Fault> {
        Box::new(Fault::Evaluation { core: self.ordinal, error })
    }
}
