//! What cores and host share, and queue for: DMA engines, each chip's link to its host, and the host's threads.
//!
//! A transfer has two legs. On the link it pays a fixed cost, during which its core's other requests in that direction
//! wait, then the wire, which the cores of a chip share. On the host a thread converts its layout. To the host the link
//! comes first; to the device, last.

mod survey;

use std::collections::VecDeque;

use tpusim_hlo::ArrayShape;

use crate::Moment;
use crate::calendar::Calendar;
use crate::channel::{Channels, Message};
use crate::chip::tiles_are_row_major;
use crate::engine::Engine;
use crate::noise::Dice;
use crate::observe::Timeline;
use crate::table::grown;
use crate::{
    Activity, ChannelId, Chip, Direction, Flight, HostModel, Link, Noise, Payload, Stages, Ticket, Time, Track,
};

/// The runtime converts an array in pieces of this size, each on a thread of its own.
const CONVERSION_PIECE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    HostWorkDone(Ticket),
    FirstLegDone(ChannelId),
    Arrived(ChannelId),
    Requested(Ticket, ChannelId),
    Resume { core: usize },
    LaunchReady { launch: u32 },
    LaunchDone { launch: u32 },
    Met { launch: u32, collective: u32, group: u32 },
}

pub(crate) struct Fabric {
    pub engine: Engine<Event>,
    pub timeline: Timeline,
    pub dice: Dice,
    pub channels: Channels,
    pub host: HostModel,
    /// Some argument, result or buffer has crossed a host link.
    pub has_moved_buffers: bool,
    cores_per_chip: usize,
    cores_per_host: usize,
    /// When each is next free: by core or by chip, then by direction.
    dma_free: Vec<[Time; 2]>,
    wires: Vec<[Wire; 2]>,
    /// By core and direction: when its latest transfer ends each leg.
    leg_ends: Vec<[[Time; 2]; 2]>,
    /// By host, then by thread.
    threads: Vec<Vec<Thread>>,
    /// By core: when each of its latest sends leaves the DMA queue.
    queued_sends: Vec<VecDeque<Time>>,
    /// The number and the time of the caller's latest request. What that sets off starts no earlier.
    request: (u64, Time),
}

/// When a resource is next free for what one request of the caller's sets off, which is granted in order.
#[derive(Clone, Copy, Default)]
struct Turn {
    request: u64,
    free: Time,
}

impl Turn {
    fn free_for(self, request: u64) -> Time {
        if self.request == request { self.free } else { Time::ZERO }
    }
}

#[derive(Default)]
struct Wire {
    calendar: Calendar,
    transfers: Turn,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    work: Turn,
    /// The end of its latest dispatch. The other work of an earlier request is taken to leave it free.
    dispatched: Time,
}

impl Fabric {
    pub fn new(chip: &Chip, noise: Noise) -> Fabric {
        Fabric {
            engine: Engine::new(),
            timeline: Timeline::default(),
            dice: Dice::new(noise, &chip.host),
            channels: Channels::default(),
            host: chip.host.clone(),
            has_moved_buffers: false,
            cores_per_chip: chip.devices_per_chip(),
            cores_per_host: chip.devices_per_host(),
            dma_free: Vec::new(),
            wires: Vec::new(),
            leg_ends: Vec::new(),
            threads: Vec::new(),
            queued_sends: Vec::new(),
            request: (0, Time::ZERO),
        }
    }

    /// What follows is set off by a request at this moment, which may lie before the end of the last one's work.
    pub fn begin_request(&mut self, at: Moment) {
        self.engine.resume_at(at);
        self.request = (self.request.0 + 1, at.time);
    }

    pub fn chip_of(&self, core: usize) -> usize {
        core / self.cores_per_chip
    }

    pub fn host_of(&self, core: usize) -> usize {
        core / self.cores_per_host
    }

    /// When a core's DMA queue has room for another send.
    pub fn room_to_send(&mut self, core: usize) -> Time {
        let queued = grown(&mut self.queued_sends, core);
        if queued.len() < self.host.queue_depth { Time::ZERO } else { queued[queued.len() - self.host.queue_depth] }
    }

    /// Puts a value on a channel, at the engine's present time.
    pub fn send(&mut self, id: ChannelId, payload: Payload, now: Moment) {
        let channel = &mut self.channels[id];
        channel.history.sent += 1;
        channel.history.last_sent = Some(now.time);
        let stages = Stages::default();
        channel.messages.push_back(Message {
            bytes: channel.bounded.as_ref().map_or_else(|| payload.bytes(), |shape| shape.bytes() as u64),
            payload,
            sent: now.time,
            arrived: now,
            stages,
            host_track: Track::Launch,
        });
        let position = channel.messages.len() - 1;
        let end = self.leg(id, position, 0, now);
        self.engine.post(end, Event::FirstLegDone(id));
    }

    pub fn start_second_leg(&mut self, id: ChannelId) {
        let position = self.channels[id].past_first_leg;
        self.channels[id].past_first_leg += 1;
        let end = self.leg(id, position, 1, self.engine.now());
        self.engine.post(end, Event::Arrived(id));
    }

    /// Takes the oldest message that has arrived.
    pub fn take(&mut self, id: ChannelId, now: Time) -> Message {
        let channel = &mut self.channels[id];
        let message = channel.messages.pop_front().expect("a message has arrived");
        channel.arrived -= 1;
        channel.past_first_leg -= 1;
        let taken = now.max(message.arrived.time);
        channel.history.taken += 1;
        channel.history.last_taken = Some(taken);
        for observer in &mut self.timeline.observers {
            let Message { sent, arrived, host_track, bytes, .. } = message;
            observer.flight(&Flight { channel: &channel.name, bytes, host_track, sent, arrived: arrived.time, taken });
        }
        message
    }

    fn leg(&mut self, id: ChannelId, position: usize, leg: usize, from: Moment) -> Moment {
        let channel = &self.channels[id];
        let (core, direction) = (channel.name.core, channel.name.direction);
        let end = match (channel.is_free, direction, leg) {
            (true, ..) => from,
            (_, Direction::ToHost, 0) | (_, Direction::ToDevice, 1) => self.cross_link(id, position, from),
            _ => self.convert(id, position, from),
        };
        // A core's transfers in one direction keep their order. Only each channel's order is promised, though.
        let channel = &mut self.channels[id];
        let latest = match channel.is_free || self.dice.scrambles() {
            true => &mut channel.leg_ends[leg],
            false => &mut grown(&mut self.leg_ends, core)[direction as usize][leg],
        };
        let end = self.timeline.queue(end, *latest, Track::Dma(core, direction), &channel.name.key);
        *latest = end.time;
        end
    }

    fn cross_link(&mut self, id: ChannelId, position: usize, from: Moment) -> Moment {
        let link = self.host.link(self.channels[id].name.direction);
        let (latency, rate) = (link.latency, link.bytes_per_second);
        let channel = &mut self.channels[id];
        let (core, direction, key) = (channel.name.core, channel.name.direction, channel.name.key.as_str());
        let message = &mut channel.messages[position];
        message.stages.fixed = self.dice.host(latency);
        message.stages.wire = Time::from_secs(message.bytes as f64 / rate);

        let track = Track::Dma(core, direction);
        let dma_free = &mut grown(&mut self.dma_free, core)[direction as usize];
        let wire = &mut grown(&mut self.wires, core / self.cores_per_chip)[direction as usize];
        let mut at = self.timeline.queue(from, *dma_free, track, key);
        at = self.timeline.pass(at, message.stages.fixed, track, Activity::Fixed, key);
        *dma_free = at.time;
        let track = Track::Wire(core, direction);
        wire.calendar.forget_before(self.request.1);
        let end = wire.calendar.take(at.time.max(wire.transfers.free_for(self.request.0)), message.stages.wire);
        at = self.timeline.queue(at, end - message.stages.wire, track, key);
        at = self.timeline.pass(at, message.stages.wire, track, Activity::Wire, key);
        wire.transfers = Turn { request: self.request.0, free: at.time };

        if direction == Direction::ToHost {
            let queued = grown(&mut self.queued_sends, core);
            while queued.front().is_some_and(|&end| end <= from.time) {
                queued.pop_front();
            }
            queued.push_back(at.time);
        }
        at
    }

    fn convert(&mut self, id: ChannelId, position: usize, from: Moment) -> Moment {
        let channel = &self.channels[id];
        let (core, link) = (channel.name.core, self.host.link(channel.name.direction));
        let fixed = link.convert_fixed;
        let Message { payload, bytes, .. } = &channel.messages[position];
        let dims = channel.bounded.as_ref().map_or(payload.dims(), |shape| &shape.dims);
        let rearranged = if tiles_are_row_major(payload.dtype(), dims) { 0 } else { *bytes };
        let (pieces, each) = if rearranged == 0 { (1, Time::ZERO) } else { self.conversion(rearranged, link) };
        let duration = self.dice.host(fixed) + each;
        let key = self.timeline.is_observed().then(|| self.channels[id].name.key.clone());
        let key = key.as_deref().unwrap_or_default();
        let (mut end, host_track) = self.occupy_thread(core, from, duration, Activity::Convert, key);
        for _ in 1..pieces {
            end = end.or_later(self.occupy_thread(core, from, duration, Activity::Convert, key).0);
        }
        let message = &mut self.channels[id].messages[position];
        (message.stages.convert, message.host_track) = (duration, host_track);
        end
    }

    /// How many threads share the conversion of an array, and how long each takes.
    fn conversion(&self, bytes: u64, link: &Link) -> (u64, Time) {
        let pieces = bytes.div_ceil(CONVERSION_PIECE_BYTES).clamp(1, self.host.threads as u64);
        (pieces, Time::from_secs(bytes as f64 / pieces as f64 / link.convert_bytes_per_second))
    }

    /// The time to move a launch's arguments or results, whose fixed costs are part of the launch's own.
    pub fn bulk_transfer(&self, bytes: u64, direction: Direction) -> Time {
        let link = self.host.link(direction);
        Time::from_secs(bytes as f64 / link.bytes_per_second) + self.conversion(bytes, link).1
    }

    /// Takes the wire for a [`bulk_transfer`](Fabric::bulk_transfer) that starts at `from`. Gives how long other
    /// transfers hold it up.
    pub fn bulk_delay(&mut self, core: usize, bytes: u64, direction: Direction, from: Time) -> Time {
        let conversion = self.conversion(bytes, self.host.link(direction)).1;
        let from = if direction == Direction::ToDevice { from + conversion } else { from };
        let (on_wire, end) = self.take_wire(core, bytes, direction, from);
        end - from - on_wire
    }

    /// Gives the time that the bytes take, and when they are through.
    fn take_wire(&mut self, core: usize, bytes: u64, direction: Direction, from: Time) -> (Time, Time) {
        let on_wire = Time::from_secs(bytes as f64 / self.host.link(direction).bytes_per_second);
        self.has_moved_buffers = true;
        (on_wire, self.wire(core, direction).take(from, on_wire))
    }

    pub fn wire(&mut self, core: usize, direction: Direction) -> &mut Calendar {
        let calendar = &mut grown(&mut self.wires, core / self.cores_per_chip)[direction as usize].calendar;
        calendar.forget_before(self.request.1);
        calendar
    }

    /// Moves an array between a core's HBM and its host's memory, as a channel would. Gives the end.
    pub fn copy(&mut self, core: usize, array: &ArrayShape, direction: Direction, from: Moment, label: &str) -> Moment {
        let (link, bytes) = (*self.host.link(direction), array.bytes() as u64);
        let rearranged = if tiles_are_row_major(array.dtype, &array.dims) { 0 } else { bytes };
        let conversion = self.dice.host(link.convert_fixed) + self.conversion(rearranged, &link).1;
        let mut at = from;
        if direction == Direction::ToDevice {
            at = self.occupy_thread(core, at, conversion, Activity::Convert, label).0;
        }
        let fixed = self.dice.host(link.latency);
        at = self.timeline.pass(at, fixed, Track::Dma(core, direction), Activity::Fixed, label);
        at = self.cross_wire(core, bytes, direction, at, label);
        if direction == Direction::ToHost {
            at = self.occupy_thread(core, at, conversion, Activity::Convert, label).0;
        }
        at
    }

    /// Gives when the bytes are through.
    fn cross_wire(&mut self, core: usize, bytes: u64, direction: Direction, from: Moment, label: &str) -> Moment {
        let (on_wire, end) = self.take_wire(core, bytes, direction, from.time);
        let at = self.timeline.queue(from, end - on_wire, Track::Wire(core, direction), label);
        self.timeline.pass(at, on_wire, Track::Wire(core, direction), Activity::Wire, label)
    }

    /// Runs something on the first thread of `core`'s host to be free.
    pub fn occupy_thread(
        &mut self,
        core: usize,
        from: Moment,
        duration: Time,
        activity: Activity,
        label: &str,
    ) -> (Moment, Track) {
        let (start, host, thread) = self.reserve_thread(core, from.time, duration);
        let track = Track::HostThread { host, thread };
        let start = self.timeline.queue(from, start, track, label);
        (self.timeline.pass(start, duration, track, activity, label), track)
    }

    /// Takes a thread to start a launch, and gives when its turn comes.
    pub fn dispatch(&mut self, core: usize, from: Time, duration: Time) -> Time {
        let (start, host, thread) = self.reserve_thread(core, from, duration);
        self.threads[host][thread].dispatched = start + duration;
        start
    }

    /// Gives when the turn comes, the host and the thread.
    fn reserve_thread(&mut self, core: usize, from: Time, duration: Time) -> (Time, usize, usize) {
        let (host, request) = (self.host_of(core), self.request.0);
        let free = |thread: &Thread| thread.work.free_for(request).max(thread.dispatched);
        let threads = grown(&mut self.threads, host);
        let number = threads.iter().position(|thread| free(thread) <= from).unwrap_or_else(|| {
            let soonest = (0..threads.len()).min_by_key(|&number| free(&threads[number]));
            soonest.filter(|_| threads.len() >= self.host.threads).unwrap_or(threads.len())
        });
        let thread = grown(threads, number);
        let start = from.max(free(thread));
        thread.work = Turn { request, free: start + duration };
        (start, host, number)
    }
}
