//! The modeled machine: TPU cores, their links and the host's threads, driven by one event engine.
//! It knows nothing of TensorFlow.

mod calendar;
mod channel;
mod chip;
mod choices;
mod collective;
mod compile;
mod core;
mod engine;
mod fabric;
mod fault;
mod launch;
mod machine;
mod noise;
mod observe;
mod program;
mod survey;
mod time;
mod what_if;

pub use channel::{ChannelId, ChannelName, History, Payload, Scope};
pub use chip::{Cabling, Chip, Figure, HostModel, Link};
pub use choices::Choices;
pub use compile::{Compiled, Cost, HostCopy, Memory, Padding, Shift, Transit, Unit, Work, compile};
pub use engine::Moment;
pub use fault::{Awaited, ChannelState, Enclosure, Fault, Position, Waiter};
pub use launch::{Launch, Member, Outcome, Start};
pub use machine::{Machine, Ticket, Wake};
pub use noise::Noise;
pub use observe::{
    Activity, ChannelTally, CoreTally, Flight, HostAccount, HostCopyTally, Latencies, Notice, Observer, OpTally,
    ProgramTally, Span, SpanId, Stages, Tally, Track, TripTally,
};
pub use program::{Executed, Port, Program, Trip, find_trips};
pub use survey::Survey;
pub use time::Time;
pub use tpusim_hlo::Direction;
pub use what_if::WhatIf;
