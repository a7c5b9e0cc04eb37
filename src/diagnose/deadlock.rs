//! Follows a deadlock from one wait to the next, until the chain ends or closes.

use rustc_hash::FxHashMap;
use tpusim_machine::{Awaited, ChannelId, Direction, Machine, Waiter};

use super::wording::{place, some_of};
use super::{Blocker, HostSide, HostWait, Partner};
use crate::Error;
use crate::graph::Name;
use crate::units::count;

#[derive(Clone)]
enum Party {
    Core(usize),
    Host(HostWait),
}

struct WaitChain<'a> {
    machine: &'a Machine,
    host: &'a dyn HostSide,
    waiters: FxHashMap<usize, Waiter>,
    /// Each waiting party in turn, with what it waits for and why that doesn't come.
    links: Vec<String>,
    cores: Vec<usize>,
    channels: Vec<ChannelId>,
    cause: Option<String>,
    /// The keys of the predicates that the chain blames.
    predicates: Vec<Name>,
}

pub(crate) fn deadlock(machine: &Machine, host: &dyn HostSide) -> Error {
    let (waiters, host_waits) = (machine.waiters(), host.waits());
    // A core in a collective only waits for another core, so one that waits for the host makes the better start.
    let first_core = waiters.iter().min_by_key(|waiter| matches!(waiter.awaited, Awaited::Collective { .. }));
    let mut next =
        first_core.map(|waiter| Party::Core(waiter.at.core)).or(host_waits.first().cloned().map(Party::Host));
    let by_core = waiters.iter().map(|waiter| (waiter.at.core, waiter.clone())).collect();
    let mut chain = WaitChain {
        machine,
        host,
        waiters: by_core,
        links: Vec::new(),
        cores: Vec::new(),
        channels: Vec::new(),
        cause: None,
        predicates: Vec::new(),
    };
    while let Some(party) = next {
        next = chain.follow(party);
    }
    let replies = waiters.iter().filter_map(|it| if let Awaited::Reply(id) = it.awaited { Some(id) } else { None });
    let unread = machine.channels().filter(|it| it.queued > 0).map(|it| it.id);
    let stuck = replies.chain(host_waits.iter().map(|wait| wait.channel)).chain(unread);
    let keys = stuck.map(|id| &machine.channel(id).name.key).chain(&chain.predicates);
    Error::transfer(keys, chain.message(&waiters, &host_waits))
}

impl WaitChain<'_> {
    /// The chain, then the waits and the queued values that are not part of it.
    fn message(&self, waiters: &[Waiter], host_waits: &[HostWait]) -> String {
        let elapsed = self.machine.now() - self.machine.step_start();
        let mut message = format!("deadlock {elapsed} into the step; a TPU would hang here");
        for (number, link) in (1..).zip(&self.links) {
            message += &format!("\n  {number}. {}", link.replace('\n', "\n     "));
        }
        if self.links.is_empty() {
            message += "\n  host nodes wait for each other: a loop's result leads back into the loop, or a replica can't start";
        }
        let other_cores = waiters.iter().filter(|waiter| !self.cores.contains(&waiter.at.core));
        let other_hosts = host_waits.iter().filter(|wait| !self.channels.contains(&wait.channel));
        let others = other_cores.map(|it| self.wait_of(it)).chain(other_hosts.map(|it| self.host_wait(it))).collect();
        let unread = self.machine.channels().filter(|it| it.queued > 0 && !self.channels.contains(&it.id));
        let histories =
            self.channels.iter().copied().chain(unread.map(|it| it.id)).map(|id| self.history(id)).collect();
        for (heading, lines) in [("also waiting", some_of(others)), ("last transfers", some_of(histories))] {
            if !lines.is_empty() {
                message += &format!("\n  {heading}:{lines}");
            }
        }
        if let Some(cause) = &self.cause {
            message += &format!("\nlikely cause: {cause}");
        }
        message
    }

    /// Adds the party's link, and gives the party that it waits for.
    fn follow(&mut self, party: Party) -> Option<Party> {
        let is_known = match &party {
            Party::Core(core) => self.cores.contains(core),
            Party::Host(wait) => self.channels.contains(&wait.channel),
        };
        if is_known {
            self.links.last_mut()?.push_str(", which closes the cycle");
            self.cause = Some("the two halves order these transfers differently, so each waits for the other".into());
            return None;
        }
        let (wait, (obstacle, next)) = match party {
            Party::Host(wait) => (self.host_wait(&wait), self.why_no_request(wait.channel)),
            Party::Core(core) => {
                self.cores.push(core);
                let waiter = self.waiters.get(&core)?.clone();
                let obstacle = match &waiter.awaited {
                    Awaited::Reply(channel) => self.why_no_reply(*channel),
                    Awaited::Collective { absent } => self.why_absent(absent),
                };
                (self.wait_of(&waiter), obstacle)
            }
        };
        self.links.push(format!("{wait}\n{obstacle}"));
        next
    }

    fn why_no_reply(&mut self, id: ChannelId) -> (String, Option<Party>) {
        self.channels.push(id);
        let name = self.machine.channel(id).name;
        let partner = self.host.partner(name);
        let (fate, cause) = partner.explain(name);
        self.cause = cause;
        self.predicates.extend(partner.told_on());
        match partner {
            Partner::Blocked { on: Some(Blocker::Receive(wait)), .. } => {
                (format!("{fate} until {} has come", self.machine.channel(wait.channel).name), Some(Party::Host(wait)))
            }
            Partner::Blocked { on: Some(Blocker::Launch { cluster, core }), .. } => {
                let next = self.waiters.contains_key(&core).then_some(Party::Core(core));
                (format!("{fate} until `{cluster}` has ended on core {core}"), next)
            }
            _ => (fate, None),
        }
    }

    fn why_no_request(&mut self, id: ChannelId) -> (String, Option<Party>) {
        self.channels.push(id);
        let channel = self.machine.channel(id);
        let (core, sent) = (channel.name.core, channel.history.sent);
        if self.waiters.contains_key(&core) {
            return (format!("core {core} may send it, but is itself waiting"), Some(Party::Core(core)));
        }
        let (obstacle, cause) = match (self.machine.has_run(core), sent) {
            (false, _) => (
                format!("no program has been launched on core {core}"),
                "the receive's `device_ordinal` is wrong, or the launch itself waits for this receive",
            ),
            (true, 0) => (
                format!("core {core} has finished without sending on it"),
                "the device's end is missing, has another key, or lies on a branch that only the host took",
            ),
            (true, _) => (
                format!("core {core} has finished, having sent {} on it", count(sent, "value")),
                "the host receives more often than the device sends: a loop makes more trips on the host",
            ),
        };
        self.cause = Some(cause.into());
        (obstacle, None)
    }

    fn why_absent(&mut self, absent: &[usize]) -> (String, Option<Party>) {
        let Some(&core) = absent.first() else { return (String::new(), None) };
        let others = if absent.len() > 1 { format!(", like {} more,", absent.len() - 1) } else { String::new() };
        self.cause = Some("the cores took different branches, or made different numbers of trips".into());
        match self.waiters.get(&core).map(|waiter| &waiter.awaited) {
            Some(Awaited::Reply(_)) => (format!("core {core}{others} has not got there"), Some(Party::Core(core))),
            Some(Awaited::Collective { .. }) => {
                self.cores.push(core);
                let there = place(&self.waiters[&core].at);
                (format!("core {core}{others} is in another collective: {}", there.trim_end_matches(',')), None)
            }
            None => (format!("core {core}{others} has finished without joining"), None),
        }
    }

    fn wait_of(&self, waiter: &Waiter) -> String {
        match &waiter.awaited {
            Awaited::Reply(channel) => {
                format!("{} waits for {}", place(&waiter.at), self.machine.channel(*channel).name)
            }
            Awaited::Collective { absent } => {
                format!("{} waits for {} to join", place(&waiter.at), count(absent.len() as u64, "core"))
            }
        }
    }

    fn host_wait(&self, wait: &HostWait) -> String {
        let name = self.machine.channel(wait.channel).name;
        format!("{} waits for {name} from core {}", wait.who, name.core)
    }

    fn history(&self, id: ChannelId) -> String {
        let channel = self.machine.channel(id);
        let (name, history) = (channel.name, channel.history);
        let way = if name.direction == Direction::ToHost { "from" } else { "to" };
        let when = |time: Option<_>| time.map(|time| format!(" (last at {})", time - self.machine.step_start()));
        let (sent, taken) = (when(history.last_sent).unwrap_or_default(), when(history.last_taken).unwrap_or_default());
        format!("{name} {way} core {}: {} sent{sent}, {} received{taken}", name.core, history.sent, history.taken)
    }
}
