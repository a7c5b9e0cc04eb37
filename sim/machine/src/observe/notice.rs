//! What sums up many spans, or explains a gap between them. None of it lies on a critical path.

use std::ops::Range;
use std::sync::Arc;

use cranelift_entity::EntityRef;
use smol_str::SmolStr;

use crate::{ChannelId, ChannelState, Stretch, Tally, Time, Waiter};

pub enum Notice<'a> {
    ProgramBegins {
        /// As in its tally.
        name: &'a str,
        core: usize,
        /// The core is the first of its launch, and so the one that the program's tally is about.
        is_first: bool,
        at: Time,
    },
    ProgramEnds {
        core: usize,
        at: Time,
    },
    /// No launch is under way, because the caller waits at this `site`.
    Idle {
        site: &'a str,
        during: Range<Time>,
    },
    /// What a core's HBM will hold while its next program runs.
    Hbm {
        core: usize,
        /// All buffers that are live before it, and the largest of them by name.
        live_bytes: u64,
        buffers: &'a [(SmolStr, u64)],
        /// With the program's results and temporaries.
        needed_bytes: u64,
        course: &'a Arc<[Stretch]>,
    },
    /// All that is under way is about to be given up.
    Aborting(&'a Aftermath<'a>),
}

/// The machine as a fault has left it.
pub struct Aftermath<'a> {
    pub waiters: Vec<Waiter>,
    /// In the order of their ids.
    pub channels: Vec<ChannelState<'a>>,
    pub tally: Tally<'a>,
    pub is_in_step: bool,
}

impl Aftermath<'_> {
    pub fn channel(&self, id: ChannelId) -> &ChannelState<'_> {
        &self.channels[id.index()]
    }
}
