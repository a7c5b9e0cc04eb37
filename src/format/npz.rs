//! Files of arrays: an `.npy` with one, or an `.npz`, which is a zip archive of them.

use std::io::{self, Read, Write};
use std::path::Path;

use tpusim_tensor::{Setting, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::input::{self, ReadOptions, Seekable, io_error};
use super::npy;
use crate::error::bail;
use crate::{Error, Result};

enum Arrays {
    One(Tensor),
    Named(Vec<(String, Tensor)>),
}

/// An archive that holds just one array will do too.
pub(crate) fn read_npy(path: &Path, options: &ReadOptions) -> Result<Tensor> {
    match read(path, options)? {
        Arrays::One(tensor) => Ok(tensor),
        Arrays::Named(mut arrays) if arrays.len() == 1 => Ok(arrays.remove(0).1),
        Arrays::Named(arrays) => {
            bail!("{} holds {} arrays, not one; give it with {}", path.display(), arrays.len(), Setting::Feeds)
        }
    }
}

pub(crate) fn read_npz(path: &Path, options: &ReadOptions) -> Result<Vec<(String, Tensor)>> {
    match read(path, options)? {
        Arrays::Named(arrays) => Ok(arrays),
        Arrays::One(_) => {
            bail!("{0} holds one array without a name; give it as {1} NAME={0}", path.display(), Setting::Feed)
        }
    }
}

fn read(path: &Path, options: &ReadOptions) -> Result<Arrays> {
    let arrays = input::open(path, options).and_then(|(mut source, size)| {
        input::refuse_lfs_pointer(&mut source)?;
        if input::starts_with(&mut source, b"PK")? {
            read_archive(source, size, options).map(Arrays::Named)
        } else {
            npy::read_array(source, size).map(Arrays::One)
        }
    });
    arrays.map_err(|error| error.within(path.display()))
}

pub(super) fn read_archive(source: impl Seekable, size: u64, options: &ReadOptions) -> Result<Vec<(String, Tensor)>> {
    let damaged = |error| Error::invalid(format!("the archive is damaged or truncated ({error})"));
    let mut archive = ZipArchive::new(source).map_err(damaged)?;
    let (mut arrays, mut unpacked) = (Vec::new(), 0_u64);
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(damaged)?;
        let name = member.name().map_err(damaged)?.into_owned();
        // Archivers add folders, and macOS adds files of its own.
        if member.is_dir() || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store") {
            continue;
        }
        if !matches!(member.compression(), CompressionMethod::Stored | CompressionMethod::Deflated) {
            bail!("`{name}` is compressed, and not with deflate; save the arrays with numpy.savez_compressed");
        }
        let member_size = member.size();
        unpacked = unpacked.saturating_add(member_size);
        if unpacked > size {
            options.check_decompressed(unpacked)?;
        }
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let tensor = npy::read_array(&mut member, member_size).and_then(|tensor| {
            // The checksum is verified at the member's end.
            io::copy(&mut member.take(member_size.saturating_add(1)), &mut io::sink()).map_err(io_error)?;
            Ok(tensor)
        });
        arrays.push((name.to_owned(), tensor.map_err(|error| error.within(format!("array `{name}`")))?));
    }
    Ok(arrays)
}

/// Writes the arrays uncompressed and undated, so that equal arrays give equal files. A name is written once.
pub(crate) fn write_npz<'a>(
    sink: impl Write,
    arrays: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> io::Result<()> {
    let mut archive = ZipWriter::new_stream(sink);
    let mut written = rustc_hash::FxHashSet::default();
    for (name, tensor) in arrays.into_iter().filter(|&(name, _)| written.insert(name)) {
        let at_most = tensor.len() * npy::string_width(tensor).max(tensor.dtype().size()).max(size_of::<f32>());
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(at_most >= 1 << 31);
        archive.start_file(format!("{name}.npy"), options)?;
        npy::write_array(&mut archive, tensor)?;
    }
    archive.finish()?.flush()
}
