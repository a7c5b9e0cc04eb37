//! The event queue. It alone advances time: events leave in order of time, then of arrival.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::{Moment, Survey};

pub(crate) struct Engine<E> {
    now: Moment,
    posted: u64,
    pending: BinaryHeap<Entry<E>>,
}

struct Entry<E> {
    at: Moment,
    sequence: u64,
    event: E,
}

impl<E> Engine<E> {
    pub fn new() -> Engine<E> {
        Engine { now: Moment::default(), posted: 0, pending: BinaryHeap::new() }
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn posted(&self) -> u64 {
        self.posted
    }

    pub fn post(&mut self, at: Moment, event: E) {
        debug_assert!(at.time >= self.now.time, "an event can't lie in the past");
        self.posted += 1;
        self.pending.push(Entry { at, sequence: self.posted, event });
    }

    /// Jumps to the next event.
    pub fn pop(&mut self) -> Option<E> {
        let entry = self.pending.pop()?;
        self.now = entry.at;
        Some(entry.event)
    }

    /// Sets the clock, forward or back. Nothing may be pending.
    pub fn resume_at(&mut self, now: Moment) {
        debug_assert!(self.pending.is_empty());
        self.now = now;
    }

    pub fn clear(&mut self) {
        self.pending.clear();
    }

    /// `describe` gives the facts of an event.
    pub fn survey(&mut self, survey: &mut Survey, describe: impl Fn(&E) -> [usize; 4]) {
        survey.instant(&mut self.now.time);
        survey.count(&mut self.posted);
        survey.fact(self.pending.len());
        let mut entries = std::mem::take(&mut self.pending).into_sorted_vec();
        for entry in &mut entries {
            describe(&entry.event).into_iter().for_each(|fact| survey.fact(fact));
            survey.instant(&mut entry.at.time);
        }
        self.pending = entries.into();
    }

    /// The present, and the time of each event.
    pub fn moments(&self) -> impl Iterator<Item = Moment> {
        self.pending.iter().map(|entry| entry.at).chain([self.now])
    }
}

impl<E> Entry<E> {
    fn rank(&self) -> u128 {
        u128::from(self.at.time.ps()) << 64 | u128::from(self.sequence)
    }
}

/// Reversed, since the heap yields its greatest entry.
impl<E> Ord for Entry<E> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank().cmp(&self.rank())
    }
}

impl<E> PartialOrd for Entry<E> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<E> PartialEq for Entry<E> {
    fn eq(&self, other: &Self) -> bool {
        self.sequence == other.sequence
    }
}

impl<E> Eq for Entry<E> {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Time;

    #[test]
    fn events_leave_by_time_then_by_arrival() {
        let mut engine = Engine::new();
        for (picoseconds, name) in [(5, 'c'), (1, 'a'), (5, 'd'), (2, 'b'), (5, 'e')] {
            engine.post(Moment { time: Time::from_ps(picoseconds), cause: None }, name);
        }
        assert_eq!(std::iter::from_fn(|| engine.pop()).collect::<String>(), "abcde");
        assert_eq!(engine.now().time, Time::from_ps(5));
    }
}
