//! TensorFlow's checkpoints: an index, and the tensors' bytes in one or more shards. Every checksum is verified.

mod slice;
pub(super) mod table;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use tpusim_hlo::ArrayShape;
use tpusim_tensor::{DType, Dims, Tensor};

use self::slice::SliceBounds;
use super::elements::{declared_shape, normalized};
use super::input::{file_in_model, io_error, read_all};
use super::proto::schema::{BundleEntryProto, BundleHeaderProto};
use super::proto::{Bytes, Message};
use crate::error::bail;
use crate::graph::Type;
use crate::{Error, Result};

/// How an index file ends.
pub(super) const INDEX_MAGIC: &[u8] = &0xdb47_7524_8b80_fb57_u64.to_le_bytes();

/// Checksums are stored rotated and offset, so that data which holds checksums is checked well.
pub(super) fn masked(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

pub(crate) struct Checkpoint<'a> {
    folder: Option<&'a Path>,
    prefix: &'a str,
    shards: i32,
    entries: FxHashMap<Vec<u8>, Bytes>,
}

impl<'a> Checkpoint<'a> {
    /// `prefix` is the files' common name, relative to the model's folder.
    pub fn open(folder: Option<&'a Path>, prefix: &'a str) -> Result<Checkpoint<'a>> {
        let path = file_in_model(folder, &format!("{prefix}.index"))?;
        let checkpoint = fs::read(&path).map_err(io_error).and_then(|index| {
            let entries = table::read_table(&index.into()).map(FxHashMap::from_iter);
            let Some((header, entries)) = entries.and_then(|mut entries| Some((entries.remove(&[][..])?, entries)))
            else {
                bail!("the checkpoint's index is truncated or damaged, or its checksum is wrong")
            };
            let header = BundleHeaderProto::from_binary(header)?;
            if header.endianness != 0 {
                bail!("a big-endian machine wrote the checkpoint; save it again on a little-endian one");
            }
            Ok(Checkpoint { folder, prefix, shards: header.num_shards, entries })
        });
        checkpoint.map_err(|error| error.within(path.display()))
    }

    /// Fails if a file that holds a tensor is missing or too short. It reads none of them.
    pub fn check_shards(&self) -> Result<()> {
        let mut ends = BTreeMap::new();
        for encoded in self.entries.values() {
            let entry = BundleEntryProto::from_binary(encoded.clone())?;
            let end: &mut u64 = ends.entry(entry.shard_id).or_default();
            *end = entry.offset.saturating_add(entry.size).max(*end);
        }
        for (shard, end) in ends {
            let path = self.shard_file(shard)?;
            if path.metadata().map_err(io_error)?.len() < end {
                bail!("{} ends before its tensors do; it may be truncated", path.display());
            }
        }
        Ok(())
    }

    fn shard_file(&self, shard: i32) -> Result<PathBuf> {
        file_in_model(self.folder, &format!("{}.data-{shard:05}-of-{:05}", self.prefix, self.shards))
    }

    /// A tensor, or the part of it that `slice` describes as `RestoreV2` does.
    pub fn read(&self, name: &[u8], slice: &str) -> Result<Tensor> {
        self.read_slice(name, slice).map_err(|error| in_tensor(error, name))
    }

    /// The shape of what [`read`](Self::read) would give, from the index alone.
    pub fn shape(&self, name: &[u8], slice: &str) -> Result<ArrayShape> {
        let shape = self
            .entry(name)
            .and_then(|(_, dtype, dims)| Ok(ArrayShape::new(dtype, &slice::sizes(&region(slice, &dims)?))));
        shape.map_err(|error| in_tensor(error, name))
    }

    fn read_slice(&self, name: &[u8], spec: &str) -> Result<Tensor> {
        let (entry, dtype, dims) = self.entry(name)?;
        let (whole, wanted) = (region("", &dims)?, region(spec, &dims)?);
        Tensor::checked_bytes(dtype, &slice::sizes(&wanted))?;
        if entry.slices.is_empty() {
            return if wanted == whole {
                self.read_stored(name)
            } else {
                self.assemble(dtype, &wanted, vec![(name.into(), whole)])
            };
        }
        let pieces = entry.slices.iter().map(|piece| Some((piece.key(name), piece.region(&dims)?)));
        let Some(pieces) = pieces.collect() else { bail!("one of its slices lies outside it") };
        self.assemble(dtype, &wanted, pieces)
    }

    /// Fills a region from the stored pieces that overlap it.
    fn assemble(&self, dtype: DType, wanted: &SliceBounds, pieces: Vec<(Vec<u8>, SliceBounds)>) -> Result<Tensor> {
        let dims = slice::sizes(wanted);
        let mut parts = Vec::new();
        for (key, region) in pieces {
            let Some(part) = slice::overlap(&region, wanted) else { continue };
            let piece = self.read_stored(&key)?;
            if piece.dtype() != dtype || piece.dims() != slice::sizes(&region) {
                bail!("one of its slices has another type or shape than the index says");
            }
            parts.push((part, piece, region));
        }
        let count: usize = dims.iter().product();
        if parts.iter().map(|(part, ..)| slice::sizes(part).iter().product::<usize>()).sum::<usize>() != count {
            bail!("its slices don't cover it exactly");
        }
        if dtype == DType::String {
            let mut strings = vec![Vec::new(); count];
            parts.iter().for_each(|(part, piece, region)| {
                slice::copy(part, 1, (piece.strings(), region), (&mut strings, wanted))
            });
            return Ok(Tensor::from_strings(&dims, strings));
        }
        let mut tensor = Tensor::zeros(dtype, &dims);
        for (part, piece, region) in parts {
            slice::copy(&part, dtype.size(), (piece.bytes(), &region), (tensor.bytes_mut(), wanted));
        }
        Ok(tensor)
    }

    fn entry(&self, key: &[u8]) -> Result<(BundleEntryProto, DType, Dims)> {
        let Some(encoded) = self.entries.get(key) else { bail!("it is not in {}.index", self.prefix) };
        let entry = BundleEntryProto::from_binary(encoded.clone())?;
        let Type::Tensor(dtype) = entry.dtype.stored() else {
            bail!("tpusim can't restore values of type {}", entry.dtype)
        };
        let dims = declared_shape(dtype, entry.shape.sizes())?.dims;
        Ok((entry, dtype, dims))
    }

    fn read_stored(&self, key: &[u8]) -> Result<Tensor> {
        let (entry, dtype, dims) = self.entry(key)?;
        Tensor::checked_bytes(dtype, &dims)?;
        let path = self.shard_file(entry.shard_id)?;
        read_shard(&path, &entry, dtype, &dims).map_err(|error| error.within(path.display()))
    }
}

fn in_tensor(error: Error, name: &[u8]) -> Error {
    error.within(format!("checkpoint tensor `{}`", name.escape_ascii()))
}

/// The part of a tensor that `RestoreV2` asks for; an empty `spec` is all of it.
fn region(spec: &str, dims: &[usize]) -> Result<SliceBounds> {
    if spec.is_empty() {
        return Ok(dims.iter().map(|&size| 0..size).collect());
    }
    slice::parse_region(spec, dims)
        .ok_or_else(|| Error::invalid(format!("it has shape {dims:?}, of which `{spec}` is not a slice")))
}

fn read_shard(path: &Path, entry: &BundleEntryProto, dtype: DType, dims: &[usize]) -> Result<Tensor> {
    let mut file = File::open(path).map_err(io_error)?;
    let len = file.metadata().map_err(io_error)?.len();
    if entry.offset.checked_add(entry.size).is_none_or(|end| end > len) {
        bail!("the file ends before the tensor does; it may be truncated");
    }
    file.seek(SeekFrom::Start(entry.offset)).map_err(io_error)?;
    let read = if dtype == DType::String {
        decode_strings(&read_all(file.take(entry.size), entry.size)?, dims)
    } else if entry.size == (dims.iter().product::<usize>() * dtype.size()) as u64 {
        let mut tensor = Tensor::blank(dtype, dims);
        file.read_exact(tensor.bytes_mut()).map_err(io_error)?;
        let crc = crc32c::crc32c(tensor.bytes());
        Some((normalized(tensor), crc))
    } else {
        None
    };
    match read {
        Some((tensor, crc)) if masked(crc) == entry.crc32c.0 => Ok(tensor),
        _ => bail!("the checksum is wrong, so the file is damaged"),
    }
}

/// The lengths as varints, four bytes of their checksum, then the strings. The tensor's checksum counts each length
/// as four bytes.
fn decode_strings(mut bytes: &[u8], dims: &[usize]) -> Option<(Tensor, u32)> {
    let length = |_| u32::try_from(prost::encoding::decode_varint(&mut bytes).ok()?).ok();
    let lengths: Vec<u32> = (0..dims.iter().product::<usize>()).map(length).collect::<Option<_>>()?;
    let crc = crc32c::crc32c_append(crc32c::crc32c(bytemuck::cast_slice(&lengths)), bytes);
    bytes.split_off(..4)?;
    let strings = lengths.into_iter().map(|len| bytes.split_off(..len as usize).map(<[u8]>::to_vec));
    Some((Tensor::from_strings(dims, strings.collect::<Option<_>>()?), crc))
}
