//! Finds out that a loop's trip has repeated the one before it exactly, and then skips many like it.
//!
//! Machine and host walk over all their state that a trip can touch. Two walks, a trip apart, show whether that state is
//! the same but for the time and the tallies. If so every further trip adds as much again, which a third walk does.

use std::vec::IntoIter;

use crate::{Payload, Time};

pub struct Survey(Mode);

enum Mode {
    Noting(Notes),
    /// What to add to each count and each instant.
    Adding(IntoIter<u64>, IntoIter<u64>),
}

#[derive(Default)]
struct Notes {
    facts: Vec<u64>,
    payloads: Vec<Payload>,
    counts: Vec<u64>,
    /// The first is the present.
    instants: Vec<u64>,
}

impl Default for Survey {
    fn default() -> Survey {
        Survey(Mode::Noting(Notes::default()))
    }
}

impl Survey {
    /// Something that must stay as it is. The length of a list is one, where its items are surveyed.
    pub fn fact(&mut self, fact: usize) {
        if let Mode::Noting(notes) = &mut self.0 {
            notes.facts.push(fact as u64);
        }
    }

    /// A value that must stay as it is.
    pub fn payload(&mut self, payload: Payload) {
        if let Mode::Noting(notes) = &mut self.0 {
            notes.payloads.push(payload);
        }
    }

    /// A tally, on which nothing depends.
    pub fn count(&mut self, count: &mut u64) {
        match &mut self.0 {
            Mode::Noting(notes) => notes.counts.push(*count),
            Mode::Adding(counts, _) => *count = count.saturating_add(counts.next().expect("the walks are alike")),
        }
    }

    pub(crate) fn total(&mut self, time: &mut Time) {
        let mut picoseconds = time.ps();
        self.count(&mut picoseconds);
        *time = Time::from_ps(picoseconds);
    }

    pub(crate) fn instant(&mut self, time: &mut Time) {
        match &mut self.0 {
            Mode::Noting(notes) => notes.instants.push(time.ps()),
            Mode::Adding(_, instants) => *time += Time::from_ps(instants.next().expect("the walks are alike")),
        }
    }

    /// Whether each instant has either moved on as the present has, or has been left behind by all those.
    pub fn repeats(&self, earlier: &Survey) -> bool {
        let (Mode::Noting(now), Mode::Noting(then)) = (&self.0, &earlier.0) else { return false };
        let sizes = |notes: &Notes| (notes.counts.len(), notes.instants.len());
        if now.facts != then.facts || now.payloads != then.payloads || sizes(now) != sizes(then) {
            return false;
        }
        let (period, pairs) = (now.instants[0] - then.instants[0], || then.instants.iter().zip(&now.instants));
        let oldest_moving = pairs().filter(|(then, now)| then != now).map(|(&then, _)| then).min().unwrap_or(0);
        pairs().all(|(&then, &now)| then.checked_add(period) == Some(now) || then == now && now <= oldest_moving)
            && then.counts.iter().zip(&now.counts).all(|(then, now)| then <= now)
    }

    /// The walk that adds `trips` more trips like the one since `earlier`, which this one [repeats](Survey::repeats).
    pub fn extended(&self, earlier: &Survey, trips: u64) -> Survey {
        let (Mode::Noting(now), Mode::Noting(then)) = (&self.0, &earlier.0) else { unreachable!("both are notes") };
        let gains = |now: &[u64], then: &[u64]| {
            Vec::from_iter(now.iter().zip(then).map(|(now, then)| (now - then).saturating_mul(trips))).into_iter()
        };
        Survey(Mode::Adding(gains(&now.counts, &then.counts), gains(&now.instants, &then.instants)))
    }
}
