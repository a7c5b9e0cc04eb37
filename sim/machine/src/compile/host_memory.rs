//! The costs of using the host from within a program: copies to and from its memory, and work on its threads.

use tpusim_hlo::{Computation, ComputationId, Direction, InstrId, Module, Op};

use super::{Cost, Unit, Work, array};
use crate::site::Site;
use crate::{Chip, HostModel, Time};

/// What a transcendental function costs the host.
const TRANSCENDENTAL_FLOPS: f64 = 10.0;

/// A `copy-start` over the host link. The core goes on until it reaches the `copy-done`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostCopy {
    pub direction: Direction,
    /// With the padding.
    pub bytes: u64,
    /// The devices of a chip all make the copy at once, and share their link.
    pub sharers: usize,
    pub dma_latency: Time,
    /// The core moves offloaded arrays by itself. Work on the host needs the runtime, as a callback does.
    pub needs_runtime: bool,
}

impl HostCopy {
    /// In the order of their instructions.
    pub(super) fn all(module: &Module, chip: &Chip) -> Vec<(Site, HostCopy)> {
        let within = |(id, computation): (ComputationId, &Computation)| {
            let copy = |start| HostCopy::at(computation, start, chip, sharers(module, chip));
            let site = |instruction| Site { computation: id, instruction };
            Vec::from_iter(computation.instructions.keys().filter_map(|start| Some((site(start), copy(start)?))))
        };
        module.computations.iter().flat_map(within).collect()
    }

    pub(super) fn at(computation: &Computation, start: InstrId, chip: &Chip, sharers: usize) -> Option<HostCopy> {
        let instruction = &computation[start];
        Some(HostCopy {
            direction: direction(computation, start).filter(|_| instruction.op == Op::CopyStart)?,
            bytes: chip.padded_bytes(array(&instruction.shape)?),
            sharers,
            dma_latency: Time::from_secs(chip.memories.dma_latency),
            needs_runtime: instruction.computes_on_host(),
        })
    }

    pub(crate) fn latency(&self, host: &HostModel) -> Time {
        if self.needs_runtime { host.link(self.direction).latency } else { self.dma_latency }
    }

    pub(crate) fn on_wire(&self, host: &HostModel) -> Time {
        Time::from_secs(self.bytes as f64 * self.sharers as f64 / host.link(self.direction).bytes_per_second)
    }
}

/// How many of the module's cores are on one chip.
pub(super) fn sharers(module: &Module, chip: &Chip) -> usize {
    module.cores().min(chip.devices_per_chip())
}

/// For the `copy-done` of a copy over the host link.
pub(super) fn awaited(computation: &Computation, id: InstrId) -> Option<Direction> {
    direction(computation, id).filter(|_| computation[id].op == Op::CopyDone)
}

/// For either half of such a copy.
fn direction(computation: &Computation, id: InstrId) -> Option<Direction> {
    let start =
        if computation[id].op == Op::CopyDone { &computation[computation[id].operands[0]] } else { &computation[id] };
    if start.op != Op::CopyStart {
        return None;
    }
    match (array(&computation[start.operands[0]].shape)?.is_on_host(), array(&start.shape)?.is_on_host()) {
        (false, true) => Some(Direction::ToHost),
        (true, false) => Some(Direction::ToDevice),
        _ => None,
    }
}

/// One kernel on the host, whose threads the program's cores share.
pub(super) fn cost_on_host(chip: &Chip, cores: usize, work: Work) -> Cost {
    let host = &chip.host;
    let threads = host.threads as f64 / cores.min(chip.devices_per_host()) as f64;
    let arithmetic = (work.flops + TRANSCENDENTAL_FLOPS * work.transcendentals) / host.flops_per_second;
    let cost = Cost::new(arithmetic.max(work.bytes_accessed / host.bytes_per_second) / threads, Unit::Host);
    Cost { time: host.op_dispatch + cost.time, ..cost }
}

/// What the times of a program that uses the host rest on.
pub(super) fn notes(copies: &[(Site, HostCopy)]) -> Vec<String> {
    let is_for_work = |(_, copy): &(Site, HostCopy)| copy.needs_runtime;
    let offloading = "Copies to and from the host's memory take the host link's rates. How far the compiler overlaps \
        them with other work is assumed.";
    let working = "Work that is placed on the host takes the speed of its threads and the link's latency, as the chip \
        file has them. They are assumed unless you have measured your own.";
    let notes = [(offloading, !copies.iter().all(is_for_work)), (working, copies.iter().any(is_for_work))];
    notes.into_iter().filter(|&(_, applies)| applies).map(|(note, _)| note.into()).collect()
}
