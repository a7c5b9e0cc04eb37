//! Starts a launch's programs on their cores once those are free, and runs them.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::{Machine, Ticket, Wake};
use crate::core::{Core, Stop, Surroundings};
use crate::fabric::{Event, Fabric};
use crate::launch::Underway;
use crate::table::grown;
use crate::{
    Activity, ChannelId, Direction, Fault, Latencies, Launch, Member, Moment, Notice, Port, Program, ProgramTally,
    Scope, Start, Time, Track, TripTally,
};

/// A program that has been launched before.
pub(super) struct LoadedProgram {
    trip_ids: Vec<usize>,
    /// By scope, member and core.
    channels: FxHashMap<(Scope, usize, usize), PortChannels>,
}

/// The channel of each of a member's ports.
type PortChannels = Arc<[Option<ChannelId>]>;

/// One core's launches, which run in the order in which they were asked for.
#[derive(Default)]
pub(super) struct Stream {
    /// The first holds the core.
    launches: VecDeque<u32>,
    pub idle_since: Moment,
}

impl Stream {
    pub fn give_up(&mut self, now: Moment) {
        *self = Stream { launches: VecDeque::new(), idle_since: now };
    }
}

impl Machine {
    /// Dispatch takes a thread of the first core's host, and goes on while the cores run earlier launches.
    pub fn launch(&mut self, request: Launch, ticket: Ticket) {
        let now = self.fabric.engine.now();
        let mut ready = self.prepare(&request).or_later(request.after);
        request.members.iter().for_each(|member| grown(&mut self.totals.cores, member.cores[0]).launches += 1);
        self.launches_begun = self.launches_begun.wrapping_add(1);
        let (id, mut launch) = (self.launches_begun, Underway::new(request, ticket, now.time, ready));
        let mut busy_cores = 0;
        for core in launch.cores() {
            let stream = grown(&mut self.streams, core);
            ready = ready.or_later(stream.idle_since);
            if stream.launches.back() != Some(&id) {
                busy_cores += usize::from(!stream.launches.is_empty());
                stream.launches.push_back(id);
            }
        }
        launch.obstacles += busy_cores;
        self.fabric.engine.post(ready, Event::LaunchReady { launch: id });
        self.launches.insert(id, launch);
    }

    /// How long a core has stood idle for the starts of its launches.
    pub fn launch_time(&self, core: usize) -> Time {
        self.totals.cores.get(core).map_or(Time::ZERO, |tally| tally.launch)
    }

    /// Dispatches a launch and moves its arguments. Gives the end of that.
    fn prepare(&mut self, request: &Launch) -> Moment {
        let (fabric, first) = (&mut self.fabric, &request.members[0]);
        let head_start = request.members.iter().map(|member| member.program.head_start).min().unwrap_or_default();
        let dispatch = fabric.dice.host(fabric.host.launch) - head_start;
        let (now, name) = (fabric.engine.now(), first.program.name());
        let turn = fabric.dispatch(first.cores[0], now.time, dispatch);
        let begun = fabric.timeline.queue(now, turn, Track::Launch, name);

        let from = begun.time + dispatch;
        let uploads =
            request.members.iter().map(|member| Bulk { core: member.cores[0], bytes: member.argument_bytes, from });
        let uploads: Vec<Bulk> = uploads.filter(|upload| upload.bytes > 0).collect();
        let longest = move_in_bulk(fabric, &uploads, Direction::ToDevice).into_iter().max().unwrap_or_default();
        fabric.timeline.pass(begun, dispatch + longest, Track::Launch, Activity::Launch, name)
    }

    /// Starts the launch if that was the last.
    pub(super) fn clear_obstacle(&mut self, id: u32) {
        let mut launch = self.launches.remove(&id).expect("it is under way");
        launch.obstacles -= 1;
        if launch.obstacles == 0 {
            self.start(id, &mut launch);
        }
        self.launches.insert(id, launch);
    }

    /// Hands the launch's cores to those that wait for them.
    pub(super) fn end_launch(&mut self, id: u32) -> Underway {
        let (done, now) = (self.launches.remove(&id).expect("a launch ends once"), self.moment());
        for core in done.cores() {
            let stream = &mut self.streams[core];
            if stream.launches.pop_front_if(|first| *first == id).is_some() {
                stream.idle_since = now;
                if let Some(&next) = stream.launches.front() {
                    self.clear_obstacle(next);
                }
            }
        }
        done
    }

    fn start(&mut self, id: u32, launch: &mut Underway) {
        let (start, cores) = (self.fabric.engine.now(), launch.request.members.len());
        if self.can_fold(&launch.request.members) {
            launch.meetings.fold();
        }
        for (index, member) in launch.request.members.iter_mut().enumerate() {
            let (ordinal, loaded) = (member.cores[0], self.load(&member.program, launch.request.scope));
            let idle_since = launch.requested.max(self.streams[ordinal].idle_since.time);
            self.totals.cores[ordinal].launch += start.time - idle_since;
            let tally = &mut self.totals.programs[loaded];
            (tally.launches, tally.cores) = (tally.launches + u64::from(index == 0), tally.cores.max(cores));
            if index > 0 && launch.meetings.is_folded() {
                continue;
            }
            let begins =
                Notice::ProgramBegins { name: &tally.name, core: ordinal, is_first: index == 0, at: start.time };
            self.fabric.timeline.notify(&begins);

            let channels = self.bind(loaded, launch.request.scope, index, member);
            for (port, channel) in member.program.code.ports.iter().zip(channels.iter()) {
                let only = port.arrays.first().filter(|array| port.arrays.len() == 1 && array.bounded != 0);
                channel.iter().for_each(|&channel| self.fabric.channels[channel].bounded = only.cloned());
            }
            let (program, begins_with) = (member.program.clone(), std::mem::take(&mut member.start));
            let mut core = Core::new(ordinal, (id, index), program, channels, begins_with, launch.request.seed, start);
            core.before = self.totals.cores[ordinal];
            *grown(&mut self.cores, ordinal) = Some(Box::new(core));
            *grown(&mut self.program_of, ordinal) = loaded;
            self.fabric.engine.post(start, Event::Resume { core: ordinal });
        }
    }

    /// Whether all members do the same at the same times, so that the first can be simulated for all.
    fn can_fold(&self, members: &[Member]) -> bool {
        let [first, others @ ..] = members else { return false };
        let (program, fabric) = (&first.program, &self.fabric);
        let is_like_first = |other: &Member| {
            Arc::ptr_eq(&other.program, program)
                && match (&first.start, &other.start) {
                    (Start::Again(ours), Start::Again(theirs)) => ours == theirs,
                    (Start::Arguments(ours), Start::Arguments(theirs)) => {
                        let mut read = (0..).zip(&program.code.parameters).filter(|(_, slot)| slot.is_some());
                        read.all(|(number, _): (usize, _)| ours.get(number) == theirs.get(number))
                    }
                    _ => false,
                }
        };
        // Other traffic on the host link would hold up only some cores' copies.
        let has_even_links = program.host_copies.is_empty() || !fabric.has_moved_buffers;
        let is_watched = fabric.timeline.observers.iter().any(|observer| observer.needs_every_core());
        !others.is_empty()
            && program.is_alike_everywhere
            && has_even_links
            && !is_watched
            && !fabric.dice.scrambles()
            && others.iter().all(is_like_first)
    }

    fn load(&mut self, program: &Arc<Program>, scope: Scope) -> usize {
        let next = self.programs.len();
        let number = *self.program_numbers.entry(Arc::as_ptr(program).addr()).or_insert(next);
        if number != next {
            return number;
        }
        let namesakes = self.namesakes.entry(program.name().clone()).or_default();
        let count = namesakes.len() + 1;
        let name = match *namesakes.entry(scope.program).or_insert(count) {
            1 => program.name().clone(),
            count => format_smolstr!("{} ({count})", program.name()),
        };
        let trip_ids = program.trips().iter().map(|trip| {
            let (scope, name) = if trip.is_feed() { (Scope::FEEDS, "") } else { (scope, &*name) };
            *self.trip_ids.entry((scope.program, trip.name().key.clone())).or_insert_with(|| {
                let (trip, latency) = (trip.clone(), Latencies::default());
                self.totals.trips.push(TripTally { program: scope.program, program_name: name.into(), trip, latency });
                self.totals.trips.len() - 1
            })
        });
        let trip_ids = trip_ids.collect();
        self.programs.push(LoadedProgram { trip_ids, channels: FxHashMap::default() });
        self.totals.programs.push(ProgramTally::new(program.clone(), name));
        number
    }

    fn bind(&mut self, loaded: usize, scope: Scope, index: usize, member: &Member) -> PortChannels {
        let open = |port: &Port| {
            let core = port.device.and_then(|device| member.cores.get(device)).unwrap_or(&member.cores[0]);
            let is_own = port.is_made_by(member.program.module(), index);
            is_own.then(|| self.fabric.channels.open(port.channel(scope, *core), self.what_if.as_ref()))
        };
        let known = self.programs[loaded].channels.entry((scope, index, member.cores[0]));
        known.or_insert_with(|| member.program.code.ports.iter().map(open).collect()).clone()
    }

    pub(super) fn resume(&mut self, ordinal: usize) -> Result<(), Box<Fault>> {
        let core = self.cores[ordinal].as_mut().expect("only a running core is resumed");
        let launch = self.launches.get_mut(&core.launch).expect("a running core's launch is under way");
        let loaded = self.program_of[ordinal];
        let ProgramTally { program, executions, copies, .. } = &mut self.totals.programs[loaded];
        let mut around = Surroundings {
            fabric: &mut self.fabric,
            meetings: &mut launch.meetings,
            tally: &mut self.totals.cores[ordinal],
            trips: &mut self.totals.trips,
            trip_ids: &self.programs[loaded].trip_ids,
            executions: if core.member == 0 { executions } else { &mut [] },
            copies: if core.member == 0 { copies } else { &mut [] },
            effort: &mut self.effort,
        };
        match core.resume(program, &mut around)? {
            Stop::Finished => self.end_member(ordinal),
            Stop::Waiting => {}
            Stop::Paused => self.runnable.push_front(ordinal),
            Stop::Lap { is_second } => {
                self.runnable.push_front(ordinal);
                self.lap = Some(Wake::Lap { is_second });
            }
        }
        Ok(())
    }

    fn end_member(&mut self, ordinal: usize) {
        let mut core = self.cores[ordinal].take().expect("it was running");
        let after = self.totals.cores[ordinal];
        self.fabric.timeline.notify(&Notice::ProgramEnds { core: ordinal, at: core.clock.time });
        if core.member == 0 {
            self.totals.programs[self.program_of[ordinal]].on_core.add_run(&core.before, &after);
        }
        let launch = self.launches.get_mut(&core.launch).expect("a running core's launch is under way");
        launch.latest = launch.latest.or_later(core.clock);
        launch.set_outcome(core.member, core.take_outcome());
        let ended = if launch.meetings.is_folded() { 0..launch.running } else { core.member..core.member + 1 };
        launch.running -= ended.len();
        for (index, member) in ended.clone().zip(&launch.request.members[ended]) {
            if index != core.member {
                launch.outcomes[index] = launch.outcomes[core.member].clone();
                self.totals.cores[member.cores[0]].add_run(&core.before, &after);
            }
            launch.leaving.extend((member.result_bytes > 0).then_some((index, core.clock)));
        }
        if launch.running > 0 {
            return;
        }
        let members = &launch.request.members;
        let bulk = |&(member, end): &(usize, Moment)| Bulk {
            core: members[member].cores[0],
            bytes: members[member].result_bytes,
            from: end.time,
        };
        let times = move_in_bulk(&mut self.fabric, &Vec::from_iter(launch.leaving.iter().map(bulk)), Direction::ToHost);
        for ((member, end), time) in launch.leaving.drain(..).zip(times) {
            self.totals.cores[members[member].cores[0]].launch += time;
            let end = self.fabric.timeline.pass(end, time, Track::Launch, Activity::Launch, core.program.name());
            launch.latest = launch.latest.or_later(end);
        }
        self.fabric.engine.post(launch.latest, Event::LaunchDone { launch: core.launch });
    }

    /// Resumes the members of a group that wait for its collective.
    pub(super) fn release(&mut self, id: u32, collective: usize, group: u32) {
        let Some(launch) = self.launches.get(&id) else { return };
        let mut sites =
            launch.request.members.iter().filter_map(|member| member.program.code.collectives.get(collective));
        let members = sites.find_map(|site| site.groups.get(group as usize)).into_iter().flatten();
        let waits = |&core: &usize| self.cores[core].as_ref().is_some_and(|core| core.awaits_collective(collective));
        self.runnable.extend(members.map(|&member| launch.meetings.core(member)).filter(waits));
    }
}

/// One member's arguments or results.
struct Bulk {
    core: usize,
    bytes: u64,
    from: Time,
}

/// How long each takes. Those of one launch on one chip move side by side, so only the last to end takes the wire.
fn move_in_bulk(fabric: &mut Fabric, all: &[Bulk], direction: Direction) -> Vec<Time> {
    let mut times: Vec<Time> = all.iter().map(|bulk| fabric.bulk_transfer(bulk.bytes, direction)).collect();
    let mut order: Vec<usize> = (0..all.len()).collect();
    order.sort_by_key(|&at| (fabric.chip_of(all[at].core), std::cmp::Reverse(all[at].from + times[at])));
    order.dedup_by_key(|at| fabric.chip_of(all[*at].core));
    for last in order {
        times[last] += fabric.bulk_delay(all[last].core, all[last].bytes, direction, all[last].from);
    }
    times
}
