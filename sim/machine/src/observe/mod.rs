//! What a run shows of itself: a stream of spans for whoever asks, and totals in constant memory.

mod latencies;
mod notice;
mod span;
mod tally;

pub use latencies::Latencies;
pub use notice::{Aftermath, Notice};
pub(crate) use span::Timeline;
pub use span::{Activity, Flight, Observer, Span, Track};
pub(crate) use tally::CopyTimes;
pub use tally::{ChannelTally, CoreTally, HostAccount, HostCopyTally, ProgramTally, Stages, Tally, TripTally};
