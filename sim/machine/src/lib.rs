//! The modeled machine: TPU cores, their links and the host's threads, driven by one event engine.
//! It knows nothing of TensorFlow.

mod calendar;
mod channel;
mod channel_name;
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
mod moment;
mod noise;
mod observe;
mod program;
mod site;
mod survey;
mod table;
mod ticket;
mod time;
mod what_if;

pub use channel_name::{ChannelId, ChannelName, Payload, Scope};
pub use chip::{Cabling, Chip, Figure, HostModel, Link};
pub use choices::Choices;
pub use compile::{Compiled, Cost, HostCopy, Memory, Padding, Shift, Stretch, Transit, Unit, Work, compile};
pub use core::StandIn;
pub use fault::{Awaited, ChannelState, Enclosure, Fault, History, Position, Waiter};
pub use launch::{Launch, Member, Outcome, Start};
pub use machine::{Machine, Wake};
pub use moment::{Moment, SpanId};
pub use noise::Noise;
pub use observe::{
    Activity, Aftermath, ChannelTally, CoreTally, Flight, HostAccount, HostCopyTally, Latencies, Notice, Observer,
    ProgramTally, Span, Stages, Tally, Track, TripTally,
};
pub use program::{Executed, OpTally, Port, Program, Trip, find_trips};
pub use survey::Survey;
pub use ticket::Ticket;
pub use time::Time;
pub use tpusim_hlo::Direction;
pub use what_if::WhatIf;
