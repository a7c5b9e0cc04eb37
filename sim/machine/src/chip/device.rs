//! The parts of one device that the cost model knows, in seconds and bytes.

use tpusim_hlo::Result;

use super::file::Sheet;

const MIB: f64 = 1024.0 * 1024.0;

/// How a chip's cores are shared out among its devices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Split {
    pub devices_per_chip: usize,
    pub cores_per_device: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Compute {
    pub cycle: f64,
    /// Starting one kernel.
    pub kernel_overhead: f64,
    /// The side of a matrix unit.
    pub matrix_size: usize,
    /// Nominal bfloat16 multiply-adds a second.
    pub peak_matrix_rate: f64,
    /// Sustained bfloat16 multiply-adds a second, over all of the device's matrix units.
    pub matrix_rate: f64,
    /// Loading a block of weights takes as long as streaming this many rows through it.
    pub least_rows: f64,
    /// Simple operations that take one element of a product from the matrix unit, round it and store it.
    pub result_ops: f64,
    pub int8_speedup: f64,
    pub fp8_speedup: f64,
    pub f16_speedup: f64,
    /// Simple operations on one element a second, over all lanes.
    pub vector_rate: f64,
    /// No unit reads float16: each element is converted with this many simple operations.
    pub f16_conversion_ops: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Memories {
    pub hbm_bytes: u64,
    /// The data sheet's bytes a second.
    pub nominal_rate: f64,
    /// Sustained bytes a second.
    pub read_rate: f64,
    pub write_rate: f64,
    pub dma_latency: f64,
    /// The VMEM that a kernel has for the blocks that it streams.
    pub window_bytes: f64,
    /// What one more block costs.
    pub window_overhead: f64,
    /// For this share of the time in which a product reads blocks again, it stands still if other work is fused to it.
    pub reread_stall: f64,
    /// The on-chip memory that holds values between kernels.
    pub resident_bytes: u64,
    pub resident_rate: f64,
    /// False for a megacore without shared memory: the halves of a product meet only in HBM.
    pub keeps_products: bool,
    /// A program begins by copying one operand of its first product to the chip.
    pub preloads_operand: bool,
    pub smallest_tile_bytes: u64,
}

/// The links between chips.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Torus {
    pub dimensions: usize,
    /// Sustained bytes a second, for one link in one direction.
    pub link_rate: f64,
    pub startup: f64,
    pub hop: f64,
    /// An axis closes into a ring at this length.
    pub ring_chips: usize,
}

/// The data-centre network between slices.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Network {
    /// One device's share, in bytes a second in one direction.
    pub device_rate: f64,
    pub latency: f64,
}

impl Split {
    pub(super) fn read(sheet: &Sheet) -> Result<Split> {
        let cores = sheet.count("core.count", 1..=64)?;
        let cores_per_device = if sheet.flag("core.megacore")? { cores } else { 1 };
        Ok(Split { devices_per_chip: cores / cores_per_device, cores_per_device })
    }
}

impl Compute {
    pub(super) fn read(sheet: &Sheet, split: Split) -> Result<Compute> {
        const VECTOR_LANES: usize = 8 * 128;
        let clock = sheet.giga("core.clock_ghz")?;
        let core_cycles = clock * split.cores_per_device as f64;
        let matrix_size = sheet.count("matrix.size", 1..=1 << 16)?;
        let macs_per_cell = sheet.count("matrix.units", 1..=1024)? * sheet.count("matrix.macs_per_cell", 1..=1024)?;
        let peak = core_cycles * (matrix_size as f64).powi(2) * macs_per_cell as f64;
        let speedup = |key| sheet.number(key, 0.001..=1000.0);
        Ok(Compute {
            cycle: 1.0 / clock,
            kernel_overhead: sheet.number("core.kernel_cycles", 0.0..=1e9)? / clock,
            matrix_size,
            peak_matrix_rate: peak,
            matrix_rate: peak * sheet.fraction("matrix.efficiency")?,
            least_rows: sheet.number("matrix.least_rows", 1.0..=1e6)?,
            result_ops: sheet.number("matrix.result_ops", 0.0..=1e6)?,
            int8_speedup: speedup("matrix.int8_speedup")?,
            fp8_speedup: speedup("matrix.fp8_speedup")?,
            f16_speedup: speedup("matrix.f16_speedup")?,
            vector_rate: core_cycles * (VECTOR_LANES * sheet.count("vector.alus", 1..=1024)?) as f64,
            f16_conversion_ops: sheet.number("vector.f16_conversion_ops", 0.0..=1e6)?,
        })
    }
}

impl Memories {
    pub(super) fn read(sheet: &Sheet, split: Split) -> Result<Memories> {
        let share = 1.0 / split.devices_per_chip as f64;
        let nominal_rate = sheet.giga("memory.hbm_gb_per_s")? * share;
        Ok(Memories {
            hbm_bytes: (sheet.number("memory.hbm_gib", 1e-6..=1e9)? * share * 1024.0 * MIB) as u64,
            nominal_rate,
            read_rate: nominal_rate * sheet.fraction("memory.read_efficiency")?,
            write_rate: nominal_rate * sheet.fraction("memory.write_efficiency")?,
            dma_latency: sheet.seconds("memory.dma_latency_us")?,
            window_bytes: sheet.number("memory.window_mib", 0.01..=1e9)? * MIB,
            window_overhead: sheet.seconds("memory.window_us")?,
            reread_stall: sheet.number("memory.reread_stall", 0.0..=1.0)?,
            resident_bytes: (sheet.number("memory.resident_mib", 0.0..=1e9)? * MIB) as u64,
            resident_rate: sheet.giga("memory.resident_gb_per_s")?,
            keeps_products: sheet.flag("memory.resident_is_shared")? || split.cores_per_device == 1,
            preloads_operand: sheet.flag("memory.preloads_operand")?,
            smallest_tile_bytes: sheet.count("memory.smallest_tile_bytes", 512..=4096)? as u64,
        })
    }
}

impl Torus {
    pub(super) fn read(sheet: &Sheet) -> Result<Torus> {
        Ok(Torus {
            dimensions: sheet.count("ici.dimensions", 1..=3)?,
            link_rate: sheet.giga("ici.gb_per_s")? * sheet.fraction("ici.efficiency")?,
            startup: sheet.seconds("ici.startup_us")?,
            hop: sheet.seconds("ici.hop_us")?,
            ring_chips: sheet.count("ici.ring_chips", 3..=1 << 20)?,
        })
    }
}

impl Network {
    pub(super) fn read(sheet: &Sheet, split: Split) -> Result<Network> {
        Ok(Network {
            device_rate: sheet.giga("dcn.gb_per_s")? / split.devices_per_chip as f64,
            latency: sheet.seconds("dcn.latency_us")?,
        })
    }
}
