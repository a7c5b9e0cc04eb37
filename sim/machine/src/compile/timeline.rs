//! Walks the steps of a computation in order, and gives each its time.
//!
//! While a kernel leaves HBM idle, operands of later kernels are fetched ahead, as far as the chip has room for them.

use cranelift_entity::PrimaryMap;
use tpusim_hlo::{Builtin, Computation, InstrId, Op, Result};
use tpusim_tensor::DType;

use super::buffers::{BufferId, Buffers, Role, Scheduled};
use super::collective::Slice;
use super::load::Load;
use super::pipeline::{Timing, Traffic};
use super::residency::{Place, Places};
use super::simplify::Simplified;
use super::{Cost, Unit, Work, host_memory, pallas};
use crate::{Chip, Time};

pub(super) struct KernelTimeline<'a, 'b> {
    pub chip: &'a Chip,
    pub computation: &'a Computation,
    pub graph: &'b Simplified<'a>,
    pub buffers: &'b Buffers<'a>,
    pub places: &'b Places,
    /// The real compiler has placed every copy, so none is added.
    pub is_final: bool,
    pub is_entry: bool,
    pub cores: usize,
}

/// What is read from HBM before the kernel that needs it, in bytes.
struct Fetcher {
    /// What could have been fetched so far without delaying anything.
    ahead: f64,
    preload: Option<(usize, BufferId)>,
    preloaded: f64,
}

impl Fetcher {
    /// How much of `bytes` is on the chip in time.
    fn take(&mut self, bytes: f64) -> f64 {
        let taken = bytes.min(self.ahead);
        self.ahead -= taken;
        taken
    }
}

impl<'a> KernelTimeline<'a, '_> {
    /// Each instruction's cost, and how much of them is the preload of an argument.
    pub fn costs(&self, slice: &mut Slice<'a>) -> Result<(PrimaryMap<InstrId, Cost>, Time)> {
        let mut costs: PrimaryMap<InstrId, Cost> =
            self.computation.instructions.keys().map(|_| Cost::default()).collect();
        let mut fetcher = Fetcher { ahead: 0.0, preload: self.preload(), preloaded: 0.0 };
        for ((now, step), room) in self.buffers.steps.iter().enumerate().zip(self.free_room()) {
            fetcher.ahead = fetcher.ahead.min(room);
            let cost = match (&self.computation[step.id].op, step.work) {
                (Op::Slice(_), _) if self.is_fetched_slice(step) => Cost::default(),
                (_, Some(work)) if !self.is_final && self.writes_to_host(step) => self.on_host(step, work),
                (op, _) if let Some(kernel) = op.pallas_kernel() => {
                    pallas::cost(self.chip, &kernel, step.writes.iter().map(|&write| self.bytes(write)).sum())
                }
                // The core times these as it runs.
                _ if host_memory::awaited(self.computation, step.id).is_some() => Cost::default(),
                (_, Some(work)) => {
                    let (on_device, on_link) = (self.kernel(now, step, work, &mut fetcher), self.host_link(step));
                    if on_link.time > on_device.time { on_link } else { on_device }
                }
                (op, _) if op.builtin() == Some(Builtin::ConcatBitcast) => self.background_copy(step, &mut fetcher),
                (Op::CopyDone, _) => self.background_copy(step, &mut fetcher),
                (Op::Collective(collective) | Op::CollectiveStart(collective), _) => {
                    slice.cost(self.graph, step.id, collective)?
                }
                (Op::While { .. } | Op::Conditional { .. }, _) => {
                    Cost::new(self.chip.compute.kernel_overhead, Unit::Overhead)
                }
                _ => Cost::default(),
            };
            let total = &mut costs[step.id];
            *total = Cost { time: total.time + cost.time, ..if total.time > cost.time { *total } else { cost } };
        }
        Ok((costs, Time::from_secs(fetcher.preloaded / self.chip.memories.read_rate)))
    }

    /// The step of the program's first dot, and the largest argument that it reads and the chip has room for.
    fn preload(&self) -> Option<(usize, BufferId)> {
        let (all, memories) = (&self.buffers.all, &self.chip.memories);
        if !self.is_entry || self.is_final || !memories.preloads_operand {
            return None;
        }
        let is_dot = |step: &Scheduled| {
            matches!(self.computation[step.id].op, Op::Dot { .. })
                && step.work.is_some_and(|work| work.matrix_seconds > 0.0)
        };
        let now = self.buffers.steps.iter().position(is_dot)?;
        let fits = |id: &BufferId| all[*id].role == Role::Parameter && all[*id].bytes <= memories.resident_bytes;
        let reads = self.buffers.steps[now].reads.iter().map(|&(id, _)| id);
        Some((now, reads.filter(fits).max_by_key(|&id| all[id].bytes)?))
    }

    /// For each step, the on-chip bytes that no resident buffer takes.
    fn free_room(&self) -> impl Iterator<Item = f64> {
        let mut change = vec![0.0; self.buffers.steps.len() + 1];
        for (id, buffer) in self.buffers.all.iter().filter(|(_, buffer)| buffer.first < self.buffers.steps.len()) {
            if self.places[id] == Place::Chip && !self.is_final {
                change[buffer.first] += buffer.bytes as f64;
                change[buffer.last + 1] -= buffer.bytes as f64;
            }
        }
        let capacity = if self.is_final { f64::INFINITY } else { self.chip.memories.resident_bytes as f64 };
        change.into_iter().scan(capacity, |room, taken| {
            *room -= taken;
            Some(room.max(0.0))
        })
    }

    fn bytes(&self, (buffer, share): (BufferId, f64)) -> f64 {
        self.buffers.all[buffer].bytes as f64 * share
    }

    fn kernel(&self, now: usize, step: &Scheduled, mut work: Load, fetcher: &mut Fetcher) -> Cost {
        let mut traffic = self.reads(now, step, fetcher);
        if traffic.preloaded == 0.0 && traffic.hbm_read > 0.0 {
            // Blocks are read again only as far as both operands come from HBM.
            let again = work.reread_bytes * (traffic.hbm_read / (traffic.hbm_read + traffic.on_chip)).powi(2);
            traffic.hbm_read += again;
            traffic.reread_when_fused = again * (work.vector_ops / work.product_results.max(1.0)).min(1.0);
        }
        for &(id, share) in &step.writes {
            let target = if self.places[id] == Place::Chip { &mut traffic.on_chip } else { &mut traffic.hbm_written };
            *target += self.bytes((id, share));
        }
        // The vector unit loads and stores each register's worth, padding too. A product has counted its own.
        let moves = if work.matrix_seconds > 0.0 { 0.0 } else { 1.0 };
        for &(id, share) in step.reads.iter().chain(&step.writes) {
            let dtype = self.buffers.all[id].shape.dtype;
            let per_element = if dtype == DType::F16 { self.chip.compute.f16_conversion_ops } else { moves };
            work.vector_ops += per_element * self.bytes((id, share)) / dtype.size().max(1) as f64;
        }
        let timing = Timing::of(self.chip, &work, &traffic);
        // The gaps in the stream of a kernel that HBM bounds are too short for another.
        if timing.cost().bound != Unit::Hbm {
            fetcher.ahead += (timing.total - timing.hbm) * self.chip.memories.read_rate;
        }
        fetcher.preloaded += traffic.preloaded;
        Cost { hbm_read: traffic.hbm_read + traffic.preloaded, hbm_written: traffic.hbm_written, ..timing.cost() }
    }

    fn reads(&self, now: usize, step: &Scheduled, fetcher: &mut Fetcher) -> Traffic {
        let mut traffic = Traffic::default();
        for &(id, share) in &step.reads {
            let (buffer, bytes) = (&self.buffers.all[id], self.bytes((id, share)));
            let on_chip = match self.places[id] {
                Place::Chip => bytes,
                Place::Cached if buffer.first < now => bytes,
                _ if !self.is_final && (buffer.role != Role::Made || buffer.first + 1 < now) => fetcher.take(bytes),
                _ => 0.0,
            };
            traffic.on_chip += on_chip;
            let source =
                if fetcher.preload == Some((now, id)) { &mut traffic.preloaded } else { &mut traffic.hbm_read };
            *source += bytes - on_chip;
        }
        traffic
    }

    /// The compiler fetches a large operand in asynchronous slices, and waits where it joins them.
    fn is_fetched_slice(&self, step: &Scheduled) -> bool {
        let is_joined = |&(id, _): &(BufferId, f64)| self.places[id] == Place::Chip && self.buffers.all[id].is_exposed;
        self.is_final && step.writes.iter().all(is_joined)
    }

    fn writes_to_host(&self, step: &Scheduled) -> bool {
        step.writes.iter().any(|&(id, _)| self.places[id] == Place::Host)
    }

    /// Cutting and joining slices there is free: the copies read and write them in place.
    fn on_host(&self, step: &Scheduled, load: Load) -> Cost {
        if !self.computation[step.id].computes_on_host() {
            return Cost::default();
        }
        let work = Work { bytes_accessed: self.buffers.bytes_accessed(step), ..load.counts };
        host_memory::cost_on_host(self.chip, self.cores, work)
    }

    /// What a step of compiled text reads from the host's memory, or writes there, crosses the host link.
    fn host_link(&self, step: &Scheduled) -> Cost {
        let on_host = |touched: &[(BufferId, f64)]| -> f64 {
            touched.iter().filter(|&&(id, _)| self.places[id] == Place::Host).map(|&part| self.bytes(part)).sum()
        };
        let host = &self.chip.host;
        let seconds = on_host(&step.reads) / host.to_device.bytes_per_second
            + on_host(&step.writes) / host.to_host.bytes_per_second;
        Cost::new(seconds, Unit::Links)
    }

    /// The core waits for what idle time has not covered.
    fn background_copy(&self, step: &Scheduled, fetcher: &mut Fetcher) -> Cost {
        if step.reads.iter().chain(&step.writes).any(|&(id, _)| self.places[id] == Place::Host) {
            return self.host_link(step);
        }
        let bytes: f64 = step.writes.iter().map(|&write| self.bytes(write)).sum();
        let seconds = (bytes - fetcher.take(bytes)) / self.chip.memories.read_rate;
        Cost::new(seconds, if seconds > 0.0 { Unit::Hbm } else { Unit::None })
    }
}
