//! Explains broken transfers: on a TPU each of these is a silent hang, or a silent loss.

mod deadlock;
mod wording;

pub(crate) use deadlock::deadlock;
use tpusim_machine::{Awaited, ChannelId, ChannelName, ChannelState, Direction, Fault, Machine, Scope};
use tpusim_tensor::Setting;
pub(crate) use wording::{abridged, branch_name, in_loop};
use wording::{place, some_of};

use crate::graph::Name;
use crate::units::count;
use crate::{Error, ErrorKind, Result};

/// What a host can say about its ends of the channels.
pub(crate) trait HostSide {
    fn waits(&self) -> Vec<HostWait>;

    /// What became of whoever should send on a channel to the device, or receive on one to the host.
    fn partner(&self, channel: &ChannelName) -> Partner;
}

/// A receive that can't finish.
#[derive(Clone, Debug)]
pub(crate) struct HostWait {
    pub who: String,
    pub channel: ChannelId,
}

/// The host's end of a channel. Each `why` goes on from `who` to make a sentence.
pub(crate) enum Partner {
    Missing {
        hint: String,
    },
    OtherCore {
        who: String,
        core: usize,
    },
    /// It has the key, but not so many values.
    Fewer {
        who: String,
        count: usize,
    },
    /// It may yet run, but waits for something else.
    Blocked {
        who: String,
        on: Option<Blocker>,
    },
    OnOtherBranch {
        who: String,
        why: String,
        branch: Name,
        /// The key on which the device told the host which branch to take.
        told_on: Option<Name>,
    },
    AfterLoop {
        who: String,
        why: String,
    },
    /// It won't run again in this step.
    Spent {
        who: String,
        why: String,
    },
}

pub(crate) enum Blocker {
    Receive(HostWait),
    Launch { cluster: Name, core: usize },
}

impl Partner {
    /// Why it doesn't do its part, and the likely cause if that is the end of the story.
    fn explain(&self, channel: &ChannelName) -> (String, Option<String>) {
        let verb = if channel.direction == Direction::ToHost { "receives" } else { "sends" };
        match self {
            Partner::Missing { hint } if channel.scope == Scope::FEEDS => (
                format!("nothing that this step runs on the host {verb} on {channel}{hint}"),
                Some(format!(
                    "the host's feed op is not among the fetches and targets; add it with {}",
                    Setting::Targets
                )),
            ),
            Partner::Missing { hint } => (
                format!("no host node {verb} on {channel}{hint}"),
                Some("the host's end is missing, or has another key".into()),
            ),
            Partner::OtherCore { who, core } => (
                format!("{who} has that key, but for core {core}"),
                Some(format!("its `device_ordinal` should be {}", channel.core)),
            ),
            Partner::Fewer { who, count: values } => (
                format!("{who} {verb} only {}", count(*values as u64, "value")),
                Some("the two ends list different numbers of values".into()),
            ),
            Partner::Blocked { who, .. } => (format!("{who} {verb} on it, but can't start"), None),
            Partner::OnOtherBranch { who, why, branch, .. } => (
                format!("{who} {verb} on it, but {why}"),
                Some(format!(
                    "the two halves took different branches of `{branch}`: the predicate that is sent to the host is \
                     not the tensor that the device's branch reads"
                )),
            ),
            Partner::AfterLoop { who, why } => (
                format!("{who} {verb} on it, but {why}"),
                Some("the loop makes fewer trips on the host than on the device".into()),
            ),
            Partner::Spent { who, why } => (format!("{who} {why}"), None),
        }
    }

    /// The key of the predicate that has led it astray.
    fn told_on(&self) -> Option<Name> {
        if let Partner::OnOtherBranch { told_on, .. } = self { told_on.clone() } else { None }
    }

    fn who(&self) -> &str {
        match self {
            Partner::Missing { .. } => "the host",
            Partner::OtherCore { who, .. }
            | Partner::Fewer { who, .. }
            | Partner::Blocked { who, .. }
            | Partner::OnOtherBranch { who, .. }
            | Partner::AfterLoop { who, .. }
            | Partner::Spent { who, .. } => who,
        }
    }
}

pub(crate) fn fault(fault: Fault, host: &dyn HostSide) -> Error {
    match fault {
        Fault::WrongReply { at, channel, sent, expected } => {
            let (sender, receiver) = (host.partner(&channel), place(&at));
            let message = format!(
                "the ends of {channel} disagree\n  {} sent {sent}\n  {receiver} expects {expected}\n\
                 a TPU takes only the type and shape that it was compiled for; cast, reshape or pad the reply",
                sender.who()
            );
            Error::transfer([channel.key], message)
        }
        Fault::UnequalCollective { at, other_core } => Error::new(
            ErrorKind::Transfer,
            format!("{} meets core {other_core} in a collective, but their shapes differ; pad to one size", place(&at)),
        ),
        Fault::Evaluation { core, error } => Error::from(error).within(format_args!("core {core}")).into_failure(),
    }
}

/// A host op's own error, with the cores that it leaves waiting as the consequence.
pub(crate) fn host_failure(error: Error, whereabouts: &str, machine: &Machine) -> Error {
    let stranded = machine.waiters().into_iter().filter_map(|waiter| match waiter.awaited {
        Awaited::Reply(channel) => Some(format!("{} waits for {}", place(&waiter.at), machine.channel(channel).name)),
        Awaited::Collective { .. } => None,
    });
    let stranded = some_of(stranded.collect());
    let consequence = if stranded.is_empty() { "" } else { "\n  as a result, on a TPU this would hang:" };
    error.followed_by(format!("\n  at {whereabouts}{consequence}{stranded}"))
}

/// Fails if a step has ended with values that nobody took. Feeds may wait for a later step.
pub(crate) fn check_drained(machine: &Machine, host: &dyn HostSide, is_last_step: bool) -> Result<()> {
    let left = || machine.channels().filter(|it| it.queued > 0 && (is_last_step || it.name.scope != Scope::FEEDS));
    let Some(first) = left().next() else { return Ok(()) };
    let mut message = format!("a value was never received; a TPU drops it without a word\n  {}", unreceived(&first));
    let partner = host.partner(first.name);
    if first.name.direction == Direction::ToHost {
        let (fate, cause) = partner.explain(first.name);
        let cause = cause.unwrap_or_else(|| "the device sends more often than the host receives".into());
        message += &format!("\n  {fate}\nlikely cause: {cause}");
    } else {
        let (sender, taken) = (partner.who(), count(first.history.taken, "value"));
        message += &format!("\n  the sender is {sender}; the program on core {} took {taken}", first.name.core);
    }
    let others = some_of(left().skip(1).map(|channel| unreceived(&channel)).collect());
    Err(Error::transfer(
        left().map(|channel| channel.name.key.clone()).chain(partner.told_on()),
        if others.is_empty() { message } else { format!("{message}\nlikewise:{others}") },
    ))
}

fn unreceived(channel: &ChannelState<'_>) -> String {
    let shape = channel.oldest.map(|payload| payload.shape().to_string()).unwrap_or_default();
    let ChannelState { name, history, queued, .. } = channel;
    format!("{name}, core {}, {}: {queued} of {} sent still queued ({shape})", name.core, name.direction, history.sent)
}
