//! What the TPU compiler makes of a module, as far as it moves time and memory.
//!
//! The instructions change their order, and gain the copies to and from the host's memory. The rest is worked out in
//! side tables, one computation at a time: `simplify`, `fusion`, `kernels`, `overlap`, `buffers`, `residency`, and then
//! `timeline` for the costs and `memory` for the peak.

mod agenda;
mod buffers;
mod collective;
mod donation;
mod fusion;
mod host_memory;
mod kernels;
mod load;
mod memory;
mod overlap;
mod padding;
mod pallas;
mod pipeline;
mod product;
mod residency;
mod scatter;
mod schedule;
mod simplify;
mod tables;
mod timeline;
mod work;

use cranelift_entity::PrimaryMap;
use tpusim_hlo::{ArrayShape, ComputationId, InstrId, Instruction, Module, Result, Shape, passes};
use tpusim_tensor::Limit;

pub use self::collective::Transit;
pub use self::host_memory::HostCopy;
pub use self::memory::{Memory, Stretch};
pub use self::padding::Padding;
pub(crate) use self::schedule::{communicators, ends_overlap};
use self::tables::Tables;
pub use self::work::Work;
use crate::site::Site;
use crate::{Chip, Time};

pub(crate) type Costs = PrimaryMap<ComputationId, PrimaryMap<InstrId, Cost>>;

/// A module that is ready for the cores: its instructions stand in the order in which they run.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub module: Module,
    /// `costs[computation][instruction]`. A fusion's time is on its dot or convolution, else on its root;
    /// control flow costs only its own overhead.
    pub costs: Costs,
    pub memory: Memory,
    /// What the compiler's choice of layout may add to that.
    pub padding: Option<Padding>,
    /// With one trip of each loop, and the most that any branch of a conditional does.
    pub work: Work,
    /// In the order of the module's text.
    pub(crate) host_copies: Vec<(Site, HostCopy)>,
    /// Sentences for a report, on what its times rest on.
    pub notes: Vec<String>,
    /// The arrays of the arguments whose buffers results take over, numbered across all parameters.
    pub donated: Vec<usize>,
    /// The part of the costs that runs while the launch is still under way: the preload of an argument.
    pub head_start: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub time: Time,
    pub bound: Unit,
    /// As in [`Work`], for all that its time covers.
    pub flops: f64,
    pub bytes_accessed: f64,
    /// Only a collective has one.
    pub transit: Transit,
    /// Only the start of a collective or of a host copy has one.
    pub shift: Option<Shift>,
    /// The bytes that a kernel streams, with padding. What was fetched ahead or stays on the chip is left out.
    pub hbm_read: f64,
    pub hbm_written: f64,
}

/// The neighbouring trip of its loop in which a transfer is under way too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    /// It starts once that of the trip before has arrived.
    TripBefore,
    /// The core waits for it only at the same place of the next trip, or when the loop ends.
    TripAfter,
}

impl Cost {
    fn new(seconds: f64, bound: Unit) -> Cost {
        Cost { time: Time::from_secs(seconds), bound, ..Cost::default() }
    }
}

/// The part of a chip that decides how long an instruction takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    #[default]
    None,
    Matrix,
    Vector,
    Hbm,
    Links,
    Overhead,
    /// The host's threads, for which the core waits.
    Host,
}

/// The parts of HBM that overlap may take. As in XLA, a program that doesn't fit is scheduled again with less.
const HBM_FOR_OVERLAP: [f64; 3] = [1.0 / 8.0, 1.0 / 32.0, 0.0];

/// Flattens, schedules and times a verified module. The values that it computes stay the same.
pub fn compile(mut module: Module, chip: &Chip, copies: Limit) -> Result<Compiled> {
    let sparse_cores = sparse_core_note(&module);
    passes::inline_calls(&mut module, copies)?;
    passes::flatten_call_graph(&mut module, copies)?;
    pallas::name_after_kernels(&mut module);
    if !module.is_scheduled {
        schedule::overlap_waits(&mut module);
        passes::insert_host_copies(&mut module);
    }
    let (hbm, [most, lesser @ ..]) = (chip.hbm_bytes_per_device(), HBM_FOR_OVERLAP);
    let with_share = |share: f64| Tables::of(&module, chip, (hbm as f64 * share) as u64);
    let mut tables = with_share(most)?;
    for share in lesser {
        if tables.memory.peak_bytes > hbm && !tables.orders.is_empty() {
            tables = with_share(share)?;
        }
    }
    let Tables { mut costs, orders, memory, work, donated, head_start } = tables;
    for (id, order) in orders {
        module.computations[id].reorder(&order);
        costs[id] = order.iter().map(|&instruction| costs[id][instruction]).collect();
    }
    let host_copies = HostCopy::all(&module, chip);
    let notes =
        [collective::notes(&costs), host_memory::notes(&host_copies), pallas::notes(&module), sparse_cores].concat();
    let padding = padding::worst(&module, chip);
    Ok(Compiled { module, costs, memory, padding, work, host_copies, notes, donated, head_start })
}

fn sparse_core_note(module: &Module) -> Vec<String> {
    let is_handed_over = |it: &Instruction| it.other_attribute("async_execution_thread") == Some("\"sparsecore\"");
    let note = "Copies on a SparseCore are assumed to take as long as on the TensorCore, and to overlap nothing.";
    Vec::from_iter(module.reachable_instructions().any(is_handed_over).then(|| note.into()))
}

/// The array, or the first one of a tuple.
fn array(shape: &Shape) -> Option<&ArrayShape> {
    match shape {
        Shape::Array(array) => Some(array),
        Shape::Tuple(parts) => parts.first().and_then(array),
        Shape::Token => None,
    }
}

fn elements(shape: &Shape) -> f64 {
    array(shape).map_or(0.0, |array| array.dims.iter().map(|&size| size as f64).product())
}

#[cfg(test)]
mod tests;
