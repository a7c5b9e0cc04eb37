//! Where the caller waits for the device, and how long the device then stands idle for the caller.

use std::ops::Range;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tpusim_machine::{Machine, Notice, Time};

use crate::graph::Name;

/// What keeps a session's caller from asking for the next launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitCause {
    /// It reads what the device has computed.
    #[default]
    Results,
    /// Its input pipeline has no element ready.
    Input,
    /// It runs ops of its own.
    HostOps,
}

impl WaitCause {
    pub(crate) fn words(self) -> &'static str {
        match self {
            WaitCause::Results => "results",
            WaitCause::Input => "input",
            WaitCause::HostOps => "host ops",
        }
    }
}

#[derive(Default)]
pub(crate) struct Waits {
    pub sites: IndexMap<(Name, WaitCause), WaitTally>,
    /// The end of the last launch to end.
    busy_until: Time,
    /// By site: the idle time since the latest launch. It counts once another follows.
    unsettled: IndexMap<usize, Time>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct WaitTally {
    pub count: u64,
    /// With no launch under way: the rest of the wait, and the start of the next launch.
    pub idle: Time,
}

impl Waits {
    pub(super) fn note(&mut self, site: &str, cause: WaitCause, wait: Range<Time>, machine: &mut Machine) {
        let entry = self.sites.entry((site.into(), cause));
        let number = entry.index();
        entry.or_default().count += 1;
        if !wait.is_empty() && wait.end >= self.busy_until {
            let during = wait.start.max(self.busy_until)..wait.end;
            *self.unsettled.entry(number).or_default() += during.end - during.start;
            machine.notify(&Notice::Idle { site, during });
        }
    }

    /// `exposed` is how long the launch's core stood idle while it was dispatched.
    pub(super) fn launched(&mut self, launch: Range<Time>, exposed: Time, machine: &mut Machine) {
        if let Some((&number, idle)) = self.unsettled.first_mut() {
            *idle += exposed;
            let ((site, _), _) = self.sites.get_index(number).expect("it was noted");
            let start = launch.start.max(self.busy_until);
            machine.notify(&Notice::Idle { site, during: start..start + exposed });
        }
        self.unsettled.drain(..).for_each(|(site, idle)| self.sites[site].idle += idle);
        self.busy_until = self.busy_until.max(launch.end);
    }
}
