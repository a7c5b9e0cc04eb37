//! Hardware as data: what a chip file says about a TPU and its host.

mod device;
mod file;
mod host;
mod names;
mod slice;
mod tiling;

use std::fs::File;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

pub(crate) use device::{Compute, Memories, Network, Split, Torus};
pub use file::Figure;
use file::Sheet;
pub use host::{HostModel, Link};
use rustc_hash::FxBuildHasher;
pub use slice::Cabling;
pub(crate) use slice::{Axis, Grid};
pub(crate) use tiling::{TiledAxes, tiles_are_row_major};
use tpusim_hlo::{Error, Result, bail};

/// A TPU generation. A *device* is what runs one replica: a core, or both cores of a megacore chip.
#[derive(Clone, Debug, PartialEq)]
pub struct Chip {
    pub name: String,
    pub host: HostModel,
    pub cabling: Cabling,
    pub(crate) split: Split,
    pub(crate) compute: Compute,
    pub(crate) memories: Memories,
    pub(crate) torus: Torus,
    pub(crate) network: Network,
    chips_per_host: usize,
    base: Option<&'static str>,
    figures: Arc<[Figure]>,
    fingerprint: u64,
}

impl Chip {
    pub const DEFAULT: &str = "v6e";

    /// By its own name or one of JAX's and Cloud's, in any letter case.
    pub fn builtin(name: &str) -> Result<Chip> {
        Chip::read(&Sheet::builtin(name)?)
    }

    pub fn builtin_names() -> impl Iterator<Item = &'static str> {
        file::BUILTIN.iter().map(|&(name, _)| name)
    }

    pub fn from_file(path: impl AsRef<Path>) -> Result<Chip> {
        let path = path.as_ref();
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        read_text(path)
            .and_then(|text| Chip::from_toml(&text, &name))
            .map_err(|error| Error::new(format!("chip file {}: {error}", path.display())))
    }

    /// Reads the text of a chip file. `name` is the chip's name unless the text gives one.
    pub fn from_toml(text: &str, name: &str) -> Result<Chip> {
        Chip::read(&Sheet::custom(text, name)?)
    }

    fn read(sheet: &Sheet) -> Result<Chip> {
        let (split, figures, mut hasher) = (Split::read(sheet)?, sheet.figures(), DefaultHasher::new());
        figures.iter().for_each(|figure| (&figure.key, &figure.value).hash(&mut hasher));
        Ok(Chip {
            name: sheet.name.clone(),
            host: HostModel::read(sheet)?,
            cabling: Cabling::default(),
            base: sheet.base,
            split,
            compute: Compute::read(sheet, split)?,
            memories: Memories::read(sheet, split)?,
            torus: Torus::read(sheet)?,
            network: Network::read(sheet, split)?,
            chips_per_host: sheet.count("host.chips", 1..=1 << 20)?,
            figures: figures.into(),
            fingerprint: hasher.finish(),
        })
    }

    /// Every figure with its source, sorted by key.
    pub fn figures(&self) -> &[Figure] {
        &self.figures
    }

    /// Tells chips apart in caches of programs. A name won't do: two files may share one.
    pub fn fingerprint(&self) -> u64 {
        let HostModel { to_host, to_device, threads, .. } = &self.host;
        let rates = [to_host, to_device].map(|link| link.bytes_per_second.to_bits());
        FxBuildHasher.hash_one((self.fingerprint, self.cabling, rates, threads))
    }

    /// One device's nominal bfloat16 FLOPs a second, which no program sustains.
    pub fn peak_flops(&self) -> f64 {
        2.0 * self.compute.peak_matrix_rate
    }

    /// The bytes a second that one device sustains in reading its HBM.
    pub fn hbm_read_rate(&self) -> f64 {
        self.memories.read_rate
    }

    pub fn hbm_bytes_per_device(&self) -> u64 {
        self.memories.hbm_bytes
    }

    /// One device's bytes a second, by the data sheet.
    pub fn peak_hbm_rate(&self) -> f64 {
        self.memories.nominal_rate
    }

    /// Devices of one chip share its link to the host.
    pub fn devices_per_chip(&self) -> usize {
        self.split.devices_per_chip
    }

    /// Two on a megacore chip.
    pub fn cores_per_device(&self) -> usize {
        self.split.cores_per_device
    }

    /// Of a slice of such chips.
    pub fn torus_dimensions(&self) -> usize {
        self.torus.dimensions
    }

    /// JAX's name for the built-in chip that it is or extends; else for v6e.
    pub fn device_kind(&self) -> &'static str {
        names::device_kind(self.base.unwrap_or_default())
    }

    pub fn devices_per_host(&self) -> usize {
        self.split.devices_per_chip * self.chips_per_host
    }
}

/// A byte-order mark may say that it is UTF-16, as PowerShell writes it.
fn read_text(path: &Path) -> Result<String> {
    const MAX_BYTES: u64 = 1 << 20;
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::new(error.to_string()))? as u64 > MAX_BYTES {
        bail!("it is over 1 MiB, and so can't be a chip's description");
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

#[cfg(test)]
mod mutation;
#[cfg(test)]
mod tests;
