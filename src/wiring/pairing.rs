//! Compares the device's ends of each channel with the host's.
//!
//! A key may be used several times over, even with different types. So an end is faulted only if no end on the other
//! side could be its partner.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tpusim_machine::Direction;

use super::{Carried, FindingKind, MOST_SHOWN, Side, WiredEnd, Wiring};
use crate::graph::Name;
use crate::suggest::did_you_mean;
use crate::units::count;

/// All that one side does on a channel.
#[derive(Default)]
struct Offers<'a> {
    first_end: Option<&'a WiredEnd>,
    /// By the value's number: each distinct thing that is carried, with an end that carries it.
    values: FxHashMap<usize, IndexMap<&'a Carried, &'a WiredEnd>>,
    cores: FxHashSet<usize>,
    has_open_core: bool,
}

type Channel<'a> = (Option<usize>, Direction, &'a Name);

pub(super) fn check(ends: &[WiredEnd], wiring: &mut Wiring) {
    let mut sides = FxHashMap::<(Channel, Side), Offers>::default();
    let keyed = || ends.iter().filter(|end| !end.is_feed);
    keyed().for_each(|end| sides.entry((channel(end), end.side)).or_default().add(end));
    let carrying = || keyed().filter(|end| !end.values.is_empty());
    let lonely: Vec<&WiredEnd> =
        carrying().filter(|end| !sides.contains_key(&(channel(end), end.side.other()))).collect();
    for (number, end) in lonely.iter().enumerate() {
        let others = if number < MOST_SHOWN { &lonely[..] } else { &[] };
        report(wiring, end, FindingKind::NoPartner, || no_partner(end, others));
    }
    for end in carrying() {
        let Some(across) = sides.get(&(channel(end), end.side.other())) else { continue };
        if let Some((kind, message)) = across.disagreement(end) {
            report(wiring, end, kind, || message);
        }
        if let Some(message) = across.wrong_core(end, &sides[&(channel(end), end.side)]) {
            report(wiring, end, FindingKind::Ordinal, || message);
        }
    }
}

fn channel(end: &WiredEnd) -> Channel<'_> {
    (end.scope, end.direction, &end.key)
}

fn report(wiring: &mut Wiring, end: &WiredEnd, kind: FindingKind, what: impl FnOnce() -> String) {
    let proviso = if end.is_certain { "" } else { ". That is in a branch or loop body which may not run" };
    wiring.add(end, kind, end.is_certain, || format!("`{}`: {}{proviso}", end.key, what()));
}

/// A misspelled key leaves an end on each side without a partner.
fn no_partner(end: &WiredEnd, lonely: &[&WiredEnd]) -> String {
    let candidates = lonely.iter().filter(|other| other.side != end.side && other.direction == end.direction);
    let hint = did_you_mean(&end.key, candidates.map(|other| other.key.as_str()));
    let other = end.side.other();
    let (other_name, other_verb) = (other.name(), other.verb(end.direction));
    format!("{} {} on this key, but nothing on the {other_name} {other_verb} on it{hint}", end.subject(), end.verb())
}

impl<'a> Offers<'a> {
    fn add(&mut self, end: &'a WiredEnd) {
        self.first_end.get_or_insert(end);
        for (index, value) in end.numbered() {
            self.values.entry(index).or_default().entry(value).or_insert(end);
        }
        self.cores.extend(end.cores.iter());
        self.has_open_core |= end.cores.is_empty();
    }

    /// The first value of an end of the other side that nothing here matches.
    fn disagreement(&self, end: &WiredEnd) -> Option<(FindingKind, String)> {
        end.numbered().find_map(|(index, own)| {
            let Some(offered) = self.values.get(&index) else {
                let (own, offered) = (count(index.max(end.values.len() - 1) as u64 + 1, "value"), self.values.len());
                return Some((FindingKind::Count, contrast(end, own, self.first_end?, offered)));
            };
            let of_its_type =
                || offered.iter().filter(|(other, _)| other.value_type.stored() == own.value_type.stored());
            if of_its_type().any(|(other, _)| other.may_have_shape_of(own)) {
                return None;
            }
            let (kind, (other, partner)) = match of_its_type().next() {
                Some(nearest) => (FindingKind::Shape, nearest),
                None => (FindingKind::Type, offered.first()?),
            };
            Some((kind, contrast(end, format!("{own} as value {index}"), partner, other)))
        })
    }

    /// `own` is the side of `end`. A host end on a stray core explains a core without one, so only it is reported.
    fn wrong_core(&self, end: &WiredEnd, own: &Offers) -> Option<String> {
        let core = end.cores.iter().find(|core| !self.has_open_core && !self.cores.contains(core))?;
        let partner = self.first_end?;
        if end.side == Side::Host {
            let cores: Vec<String> = partner.cores.iter().take(MOST_SHOWN).map(usize::to_string).collect();
            let (host, device, cores) = (end.subject(), partner.subject(), cores.join(", "));
            return Some(format!("{host} has `device_ordinal` {core}, but {device} runs on core {cores}"));
        }
        self.cores.is_subset(&own.cores).then(|| {
            let (device, host) = (end.subject(), partner.subject());
            format!("{device} runs on core {core} too, but {host} serves another, and no host node has that ordinal")
        })
    }
}

fn contrast(end: &WiredEnd, own: String, partner: &WiredEnd, other: impl std::fmt::Display) -> String {
    format!("{} {} {own}, but {} {} {other}", end.subject(), end.verb(), partner.subject(), partner.verb())
}

impl WiredEnd {
    pub fn numbered(&self) -> impl Iterator<Item = (usize, &Carried)> {
        self.values.iter().enumerate().map(|(index, value)| (self.first.saturating_add(index), value))
    }
}

impl Carried {
    fn may_have_shape_of(&self, other: &Carried) -> bool {
        self.shape.dims().is_none_or(|dims| other.shape.admits(&dims))
    }
}
