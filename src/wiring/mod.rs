//! The static check of the channels: both ends of each are found and compared before anything runs.

mod graph;
mod hlo;
mod pairing;
mod predicates;
mod races;

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tpusim_hlo::Module;
use tpusim_machine::Direction;
use tpusim_tensor::Setting;

use crate::diagnose::abridged;
pub(crate) use crate::graph::transfer::Side;
use crate::graph::{Name, PartialShape, Type};
use crate::plan::Plans;
use crate::{Error, ErrorKind, Limits, Result};

/// A message lists this many findings, and counts the rest.
const MOST_SHOWN: usize = 20;

/// Something wrong, or suspect, about a channel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Finding {
    /// The channel's.
    pub key: String,
    /// Every run would meet it. Otherwise it is a warning.
    pub is_certain: bool,
    /// For the user.
    pub message: String,
}

/// The ends of a program's channels, and what is wrong with them.
#[derive(Default)]
pub(crate) struct Wiring {
    pub ends: Vec<WiredEnd>,
    /// Replicas repeat a fault, so only one of each kind is kept for a channel.
    findings: IndexMap<(Name, Direction, FindingKind), Finding>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FindingKind {
    NoPartner,
    Count,
    Type,
    Shape,
    Ordinal,
    Race,
    Predicate,
}

/// One direction of an op that sends or receives.
pub(crate) struct WiredEnd {
    pub side: Side,
    pub direction: Direction,
    pub key: Name,
    /// The number, under the key, of its first value.
    pub first: usize,
    pub values: Vec<Carried>,
    /// Empty if only a run tells.
    pub cores: Arc<[usize]>,
    /// Its node or instruction, as messages name it.
    pub who: String,
    /// It is in no branch or loop body.
    pub is_certain: bool,
    /// An infeed or outfeed, whose other end may be in another step.
    pub is_feed: bool,
    /// Which launch its key belongs to.
    scope: Option<usize>,
    site: WiredSite,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Carried {
    pub value_type: Type,
    pub shape: PartialShape,
}

/// A node of a function, or an instruction of a computation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct WiredSite {
    body: usize,
    node: usize,
}

impl std::fmt::Display for Carried {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.value_type)?;
        if self.shape.0.is_some() { write!(f, "{}", self.shape) } else { Ok(()) }
    }
}

impl WiredEnd {
    fn verb(&self) -> &'static str {
        self.side.verb(self.direction)
    }

    /// Its side and its node, to start a sentence with.
    fn subject(&self) -> String {
        format!("on the {}, {}", self.side.name(), self.who)
    }
}

impl Side {
    fn other(self) -> Side {
        if self == Side::Host { Side::Device } else { Side::Host }
    }

    fn name(self) -> &'static str {
        if self == Side::Host { "host" } else { "device" }
    }

    fn verb(self, direction: Direction) -> &'static str {
        if (self == Side::Host) == (direction == Direction::ToHost) { "receives" } else { "sends" }
    }
}

impl Wiring {
    pub fn of_graph(plans: &Plans, limits: &Limits) -> Wiring {
        let mut wiring = Wiring::default();
        plans.entries.iter().for_each(|&entry| graph::check(plans, entry, limits, &mut wiring));
        wiring
    }

    /// A module's host is a recording or a callback, so it has only the device's ends.
    pub fn of_module(module: &Module) -> Wiring {
        hlo::check(module)
    }

    /// The certain ones first.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<Finding> = self.findings.values().cloned().collect();
        findings.sort_by_key(|finding| !finding.is_certain);
        findings
    }

    fn add(&mut self, end: &WiredEnd, kind: FindingKind, is_certain: bool, message: impl FnOnce() -> String) {
        let slot = (end.key.clone(), end.direction, kind);
        if self.findings.get(&slot).is_none_or(|known| is_certain && !known.is_certain) {
            self.findings.insert(slot, Finding { key: end.key.to_string(), is_certain, message: message() });
        }
    }
}

/// Fails with all the findings if any is certain.
pub(crate) fn refuse_faults(findings: &[Finding]) -> Result<()> {
    if !findings.iter().any(|finding| finding.is_certain) {
        return Ok(());
    }
    let message = format!("the channels are miswired; on a TPU this would hang or lose a value{}", listed(findings));
    Err(Error::new(ErrorKind::Transfer, message))
}

/// Adds to a fault of the transfers the warnings about the keys that it is about.
pub(crate) fn with_warnings(error: Error, warnings: &[Finding]) -> Error {
    let relevant: Vec<Finding> =
        warnings.iter().filter(|warning| error.is_about_channel(&warning.key)).cloned().collect();
    if relevant.is_empty() { error } else { error.followed_by(format!("\nseen before the run:{}", listed(&relevant))) }
}

fn listed(findings: &[Finding]) -> String {
    let messages = findings.iter().map(|finding| finding.message.clone());
    let hint = format!("; `{}` lists them all", Setting::WholeInspection);
    let lines = abridged(messages, MOST_SHOWN, &hint);
    lines.map(|line| format!("\n  - {line}")).collect()
}
