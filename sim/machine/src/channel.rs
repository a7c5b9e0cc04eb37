//! Channels: the only place where a running core and the host meet. Each is first in, first out.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use smol_str::SmolStr;
use tpusim_hlo::ArrayShape;

use crate::Moment;
use crate::{
    ChannelId, ChannelName, ChannelTally, Direction, History, Latencies, Payload, Stages, Ticket, Time, Track, WhatIf,
};

pub(crate) struct Message {
    pub payload: Payload,
    /// What crosses the link: a bounded array does so with its padding.
    pub bytes: u64,
    pub sent: Time,
    pub arrived: Moment,
    pub stages: Stages,
    pub host_track: Track,
}

pub(crate) struct Channel {
    pub name: ChannelName,
    /// Oldest first: those that have arrived, those on their second leg, those on their first.
    pub messages: VecDeque<Message>,
    pub arrived: usize,
    pub past_first_leg: usize,
    /// When the latest message ends each leg. No later one may end it sooner.
    pub leg_ends: [Time; 2],
    pub history: History,
    /// Host receives in the order in which they came.
    pub waiting_hosts: VecDeque<Ticket>,
    /// The core that stands still until more arrives.
    pub waiting_core: Option<usize>,
    /// The host wants to hear of each value that comes, or of each receive that a core posts.
    pub served_by: Option<Ticket>,
    /// The shape that the running program gives its values, if that is bounded.
    pub bounded: Option<ArrayShape>,
    /// The run pretends that its values take no time.
    pub is_free: bool,
    pub tally: usize,
}

#[derive(Default)]
pub(crate) struct Channels {
    channels: PrimaryMap<ChannelId, Channel>,
    ids: FxHashMap<ChannelName, ChannelId>,
    pub tallies: Vec<ChannelTally>,
    tally_of: FxHashMap<(u32, SmolStr, usize, Direction), usize>,
}

impl Channels {
    pub fn open(&mut self, name: ChannelName, what_if: Option<&WhatIf>) -> ChannelId {
        if let Some(&id) = self.ids.get(&name) {
            return id;
        }
        let tally = self.tally_for(&name);
        self.ids.insert(name.clone(), self.channels.next_key());
        self.channels.push(Channel {
            is_free: what_if.is_some_and(|what_if| what_if.frees(&name)),
            name,
            messages: VecDeque::new(),
            arrived: 0,
            past_first_leg: 0,
            leg_ends: [Time::ZERO; 2],
            history: History::default(),
            waiting_hosts: VecDeque::new(),
            waiting_core: None,
            served_by: None,
            bounded: None,
            tally,
        })
    }

    fn tally_for(&mut self, name: &ChannelName) -> usize {
        let next = self.tallies.len();
        let program = name.scope.program;
        let at = *self.tally_of.entry((program, name.key.clone(), name.core, name.direction)).or_insert(next);
        if at == next {
            self.tallies.push(ChannelTally {
                program,
                key: name.key.clone(),
                core: name.core,
                direction: name.direction,
                values: 0,
                arrivals: 0,
                bytes: 0,
                latency: Latencies::default(),
                stages: Stages::default(),
                under_way: Time::ZERO,
                last_arrival: Time::ZERO,
                stall: Time::ZERO,
            });
        }
        self.tallies[at].values = self.tallies[at].values.max(name.index.saturating_add(1));
        at
    }

    /// Marks the oldest message under way as arrived, and counts it.
    pub fn arrive(&mut self, id: ChannelId, now: Moment) {
        let channel = &mut self.channels[id];
        let message = &mut channel.messages[channel.arrived];
        channel.arrived += 1;
        message.arrived = now;
        let tally = &mut self.tallies[channel.tally];
        tally.bytes += message.bytes;
        tally.arrivals += 1;
        if tally.values == 1 || tally.arrivals.is_multiple_of(tally.values as u64) {
            let (latency, stages) = (now.time - message.sent, message.stages);
            tally.latency.record(latency);
            tally.under_way += now.time - message.sent.max(tally.last_arrival);
            tally.last_arrival = now.time;
            tally.stages += Stages { queue: latency - stages.fixed - stages.wire - stages.convert, ..stages };
        }
    }

    pub fn blame_stall(&mut self, id: ChannelId, stall: Time) {
        self.tallies[self.channels[id].tally].stall += stall;
    }

    pub fn begin_step(&mut self) {
        for channel in self.channels.values_mut() {
            channel.history = History { sent: channel.messages.len() as u64, ..History::default() };
        }
    }

    /// Drops what is under way, and forgets who waits.
    pub fn empty(&mut self) {
        for channel in self.channels.values_mut() {
            channel.messages.clear();
            channel.waiting_hosts.clear();
            (channel.arrived, channel.past_first_leg, channel.waiting_core) = (0, 0, None);
        }
    }

    /// The arrival of each message that nobody has taken.
    pub fn moments(&self) -> impl Iterator<Item = Moment> {
        self.channels.values().flat_map(|channel| &channel.messages).map(|message| message.arrived)
    }

    pub fn ids(&self) -> impl Iterator<Item = ChannelId> + use<> {
        self.channels.keys()
    }
}

impl Index<ChannelId> for Channels {
    type Output = Channel;

    fn index(&self, id: ChannelId) -> &Channel {
        &self.channels[id]
    }
}

impl IndexMut<ChannelId> for Channels {
    fn index_mut(&mut self, id: ChannelId) -> &mut Channel {
        &mut self.channels[id]
    }
}
