//! The machine as its host sees it. The host asks for things with a ticket, and calls [`Machine::advance`] to learn
//! which of them happens next. No event left while something waits is a deadlock.

mod caller;
mod laps;
mod launching;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use self::caller::Caller;
use self::launching::{LoadedProgram, Stream};
use crate::core::Core;
use crate::fabric::{Event, Fabric};
use crate::launch::Underway;
use crate::table::grown;
use crate::{
    Activity, ChannelId, ChannelName, ChannelState, Chip, CoreTally, Direction, Fault, HostAccount, HostModel,
    Latencies, Moment, Noise, Outcome, Payload, ProgramTally, Ticket, Time, TripTally, Waiter, WhatIf,
};

/// About this many events or loop trips pass between two [`Wake::Pause`]s.
const EFFORT_BETWEEN_PAUSES: i64 = 1 << 14;

#[derive(Debug)]
pub enum Wake {
    WorkDone(Ticket),
    Received {
        ticket: Ticket,
        channel: ChannelId,
        payload: Payload,
    },
    /// A core has posted a receive on a channel that the host [serves](Machine::serve).
    Requested {
        ticket: Ticket,
        channel: ChannelId,
    },
    Finished {
        ticket: Ticket,
        /// By member.
        outcomes: Vec<Outcome>,
    },
    /// Nothing for the host, but a chance to show progress or to stop.
    Pause,
    /// A core is about to begin a trip of a long loop, which may be one of many alike. Laps come in pairs, a trip apart.
    Lap {
        is_second: bool,
    },
}

pub struct Machine {
    fabric: Fabric,
    what_if: Option<WhatIf>,
    /// By ordinal: the running cores, and the launches that each has been asked for.
    cores: Vec<Option<Box<Core>>>,
    streams: Vec<Stream>,
    /// Cores that go on before the next event, so that a pause changes no order.
    runnable: VecDeque<usize>,
    launches: FxHashMap<u32, Underway>,
    launches_begun: u32,
    programs: Vec<LoadedProgram>,
    /// By the address of each, which its tally keeps taken.
    program_numbers: FxHashMap<usize, usize>,
    /// By ordinal: which of `programs` it runs.
    program_of: Vec<usize>,
    trip_ids: FxHashMap<(u32, SmolStr), usize>,
    /// By name: the host's numbers of the programs that have it.
    namesakes: FxHashMap<SmolStr, FxHashMap<u32, usize>>,
    totals: Totals,
    caller: Caller,
    step_start: Time,
    is_in_step: bool,
    effort: i64,
    /// A core has stopped at a lap, of which the host is to hear.
    lap: Option<Wake>,
}

/// What a [`Tally`](crate::Tally) shows, apart from the channels.
#[derive(Default)]
struct Totals {
    steps: Latencies,
    cores: Vec<CoreTally>,
    trips: Vec<TripTally>,
    /// As the machine's `programs`.
    programs: Vec<ProgramTally>,
    host_accounts: Vec<HostAccount>,
}

impl Machine {
    pub fn new(chip: &Chip, noise: Noise, what_if: Option<WhatIf>) -> Machine {
        Machine {
            fabric: Fabric::new(chip, noise),
            what_if,
            cores: Vec::new(),
            streams: Vec::new(),
            runnable: VecDeque::new(),
            launches: FxHashMap::default(),
            launches_begun: 0,
            programs: Vec::new(),
            program_numbers: FxHashMap::default(),
            program_of: Vec::new(),
            trip_ids: FxHashMap::default(),
            namesakes: FxHashMap::default(),
            totals: Totals::default(),
            caller: Caller::new(chip),
            step_start: Time::ZERO,
            is_in_step: false,
            effort: EFFORT_BETWEEN_PAUSES,
            lap: None,
        }
    }

    pub fn now(&self) -> Time {
        self.fabric.engine.now().time
    }

    /// The present, with what led to it.
    pub fn moment(&self) -> Moment {
        self.fabric.engine.now()
    }

    pub fn host(&self) -> &HostModel {
        &self.fabric.host
    }

    pub fn what_if(&self) -> Option<&WhatIf> {
        self.what_if.as_ref()
    }

    /// Tells of real work done on the host, in units of one event, so that pauses keep coming at their pace.
    pub fn spend(&mut self, effort: u32) {
        self.effort -= i64::from(effort);
    }

    /// Which of `count` host nodes that are ready together goes first: 0, unless the run is scrambled.
    pub fn pick(&mut self, count: usize) -> usize {
        self.fabric.dice.pick(count)
    }

    /// The channel of this name, made if it is new. Its core is below [`MAX_CORES`](tpusim_hlo::Module::MAX_CORES).
    pub fn open(&mut self, name: ChannelName) -> ChannelId {
        self.fabric.channels.open(name, self.what_if.as_ref())
    }

    /// Sends to a core. It never blocks.
    pub fn send(&mut self, channel: ChannelId, payload: Payload) {
        self.fabric.send(channel, payload, self.fabric.engine.now());
    }

    /// The next value from a core if it is there; otherwise it comes later, as a [`Wake::Received`].
    pub fn receive(&mut self, channel: ChannelId, ticket: Ticket) -> Option<Payload> {
        if self.fabric.channels[channel].arrived == 0 {
            self.fabric.channels[channel].waiting_hosts.push_back(ticket);
            return None;
        }
        Some(self.fabric.take(channel, self.now()).payload)
    }

    /// From now on each value from the core is a [`Wake::Received`], or each receive of the core's a [`Wake::Requested`].
    pub fn serve(&mut self, channel: ChannelId, ticket: Ticket) {
        self.fabric.channels[channel].served_by = Some(ticket);
    }

    /// Occupies a thread of `core`'s host for a fixed cost, which jitters, and a variable one. Gives their sum.
    pub fn work(&mut self, core: usize, fixed: Time, variable: Time, label: &str, ticket: Ticket) -> Time {
        let duration = self.fabric.dice.host(fixed) + variable;
        let (end, _) = self.fabric.occupy_thread(core, self.fabric.engine.now(), duration, Activity::HostOp, label);
        self.fabric.engine.post(end, Event::HostWorkDone(ticket));
        duration
    }

    /// Counts one op's work towards one of the tally's `host_accounts`.
    pub fn charge(&mut self, account: usize, duration: Time) {
        let account = grown(&mut self.totals.host_accounts, account);
        (account.ops, account.time) = (account.ops + 1, account.time + duration);
    }

    /// Runs until something concerns the host, or nothing is left to happen.
    pub fn advance(&mut self) -> Result<Option<Wake>, Box<Fault>> {
        loop {
            if self.lap.is_some() {
                return Ok(self.lap.take());
            }
            if self.effort < 0 {
                self.effort = EFFORT_BETWEEN_PAUSES;
                self.relieve_observers();
                return Ok(Some(Wake::Pause));
            }
            self.effort -= 1;
            if let Some(core) = self.runnable.pop_front() {
                self.resume(core)?;
                continue;
            }
            let Some(event) = self.fabric.engine.pop() else { return Ok(None) };
            match event {
                Event::HostWorkDone(ticket) => return Ok(Some(Wake::WorkDone(ticket))),
                Event::Requested(ticket, channel) => return Ok(Some(Wake::Requested { ticket, channel })),
                Event::FirstLegDone(channel) => self.fabric.start_second_leg(channel),
                Event::Arrived(channel) => {
                    self.fabric.channels.arrive(channel, self.fabric.engine.now());
                    let state = &mut self.fabric.channels[channel];
                    let server = state.served_by.filter(|_| state.name.direction == Direction::ToHost);
                    if let Some(ticket) = server.or_else(|| state.waiting_hosts.pop_front()) {
                        let payload = self.fabric.take(channel, self.now()).payload;
                        return Ok(Some(Wake::Received { ticket, channel, payload }));
                    }
                    if let Some(core) = self.fabric.channels[channel].waiting_core.take() {
                        self.resume(core)?;
                    }
                }
                Event::Resume { core } => self.resume(core)?,
                Event::Met { launch, collective, group } => self.release(launch, collective as usize, group),
                Event::LaunchReady { launch } => self.clear_obstacle(launch),
                Event::LaunchDone { launch } => {
                    let done = self.end_launch(launch);
                    return Ok(Some(Wake::Finished { ticket: done.ticket, outcomes: done.outcomes }));
                }
            }
        }
    }

    /// Gives up all that is under way, after a fault. The machine can then take other launches.
    pub fn abort(&mut self) {
        self.notify_of_abort();
        self.caller.horizon = self.latest_moment();
        self.fabric.engine.clear();
        self.fabric.channels.empty();
        for launch in std::mem::take(&mut self.launches).into_values() {
            launch.cores().for_each(|core| self.streams[core].give_up(self.caller.horizon));
        }
        self.cores.clear();
        self.runnable.clear();
    }

    /// The cores that stand still.
    pub fn waiters(&self) -> Vec<Waiter> {
        self.cores.iter().flatten().filter_map(|core| core.waiter(&self.launches[&core.launch].meetings)).collect()
    }

    pub fn is_running(&self, core: usize) -> bool {
        self.cores.get(core).is_some_and(Option::is_some)
    }

    pub fn has_run(&self, core: usize) -> bool {
        self.totals.cores.get(core).is_some_and(|tally| tally.launches > 0)
    }

    pub fn channel(&self, id: ChannelId) -> ChannelState<'_> {
        let channel = &self.fabric.channels[id];
        let oldest = channel.messages.front().map(|message| &message.payload);
        let is_awaited = channel.waiting_core.is_some() || !channel.waiting_hosts.is_empty();
        let (name, history, queued) = (&channel.name, channel.history, channel.messages.len());
        ChannelState { id, name, history, queued, oldest, is_awaited }
    }

    pub fn channels(&self) -> impl Iterator<Item = ChannelState<'_>> {
        self.fabric.channels.ids().map(|id| self.channel(id))
    }
}
