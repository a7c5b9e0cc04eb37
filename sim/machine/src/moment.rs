//! Instants that know their causes.

use std::num::NonZeroU64;

use crate::Time;

/// Spans are numbered in the order in which they are observed, which is not the order of their times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpanId(pub(crate) NonZeroU64);

impl SpanId {
    /// How many spans came before it.
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// An instant, with the span whose end made it so late. The critical path is a walk along these.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub time: Time,
    pub(crate) cause: Option<SpanId>,
}

impl Moment {
    /// The later of the two; this one on a tie.
    #[must_use]
    pub fn or_later(self, other: Moment) -> Moment {
        if other.time > self.time { other } else { self }
    }
}
