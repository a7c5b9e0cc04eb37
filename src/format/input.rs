//! Opening the files that a user names: plain, gzipped or piped.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::{Component, Path, PathBuf};

use flate2::read::MultiGzDecoder;

use super::foreign::{LFS_ADVICE, LFS_POINTER};
use crate::error::bail;
use crate::suggest::did_you_mean;
use crate::{Error, Limits, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct ReadOptions {
    pub limits: Limits,
    /// `--tags`: which of a SavedModel's graphs to take. Empty leaves the choice to tpusim.
    pub tags: Vec<String>,
}

impl ReadOptions {
    pub(super) fn check_decompressed(&self, bytes: u64) -> Result<()> {
        if self.limits.decompressed.is_passed_by(usize::try_from(bytes).unwrap_or(usize::MAX)) {
            bail!(past = self.limits.decompressed, "what it unpacks to is over {}", self.limits.decompressed);
        }
        Ok(())
    }
}

pub(super) trait Seekable: Read + Seek {}

impl<T: Read + Seek> Seekable for T {}

pub(super) fn io_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::invalid("the file ends too soon; it may be truncated"),
        _ => Error::invalid(error.to_string()),
    }
}

/// The content of a file, decompressed if need be, and its size.
pub(super) fn open(path: &Path, options: &ReadOptions) -> Result<(Box<dyn Seekable>, u64)> {
    let file = File::open(path).map_err(|error| open_error(path, error))?;
    let metadata = file.metadata().map_err(io_error)?;
    let (mut source, size): (Box<dyn Seekable>, _) = if metadata.is_file() {
        (Box::new(BufReader::new(file)), metadata.len())
    } else if metadata.is_dir() {
        bail!("this is a folder, and a file is needed")
    } else {
        let mut bytes = Vec::new();
        file.take(options.limits.decompressed.most as u64 + 1).read_to_end(&mut bytes).map_err(io_error)?;
        let size = bytes.len() as u64;
        options.check_decompressed(size)?;
        (Box::new(Cursor::new(bytes)), size)
    };
    if !starts_with(&mut source, b"\x1f\x8b")? {
        return Ok((source, size));
    }
    // Counting first refuses a file that is too large without the memory for it.
    let damaged = |error| io_error(error).within("its gzip compression is damaged");
    let mut counted = MultiGzDecoder::new(&mut source).take(options.limits.decompressed.most as u64 + 1);
    let size = io::copy(&mut counted, &mut io::sink()).map_err(damaged)?;
    options.check_decompressed(size)?;
    source.rewind().map_err(io_error)?;
    Ok((Box::new(Cursor::new(read_all(MultiGzDecoder::new(source), size)?)), size))
}

pub(super) fn read_all(mut source: impl Read, size: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(size as usize)
        .map_err(|_| Error::invalid(format!("its {size} bytes don't fit in memory")))?;
    source.read_to_end(&mut bytes).map_err(io_error)?;
    Ok(bytes)
}

/// Leaves the source at its start.
pub(super) fn starts_with(source: &mut dyn Seekable, magic: &[u8]) -> Result<bool> {
    let mut start = Vec::new();
    source.take(magic.len() as u64).read_to_end(&mut start).and_then(|_| source.rewind()).map_err(io_error)?;
    Ok(start == magic)
}

pub(super) fn refuse_lfs_pointer(source: &mut dyn Seekable) -> Result<()> {
    if starts_with(source, LFS_POINTER)? {
        bail!("{LFS_ADVICE}");
    }
    Ok(())
}

fn open_error(path: &Path, error: io::Error) -> Error {
    if error.kind() != io::ErrorKind::NotFound {
        return io_error(error);
    }
    let entries = parent(path).read_dir().into_iter().flatten().flatten();
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let typed = path.file_name().unwrap_or_default().to_string_lossy();
    Error::invalid(format!("no such file or folder{}", did_you_mean(&typed, names.iter().map(String::as_str))))
}

/// The folder that holds `path`.
pub(super) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file that a model names, if it lies in the model's own folder. Neither `..` nor a link may lead out of it.
pub(crate) fn file_in_model(folder: Option<&Path>, name: &str) -> Result<PathBuf> {
    let is_relative = Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let Some(folder) = folder.filter(|_| is_relative) else {
        bail!("tpusim reads only files inside a SavedModel's folder, and `{name}` is not one; export it as an asset")
    };
    let path = folder.join(name);
    let real = |path: &Path| path.canonicalize().map_err(|error| open_error(path, error).within(path.display()));
    let target = real(&path)?;
    if !target.starts_with(real(folder)?) {
        bail!("{} is a link that leads outside the model's folder; copy the model with `cp -rL`", path.display());
    }
    if !target.is_file() {
        bail!("{} is not a file", path.display());
    }
    let file = File::open(&path).map_err(io_error);
    file.and_then(|mut file| refuse_lfs_pointer(&mut file)).map_err(|error| error.within(path.display()))?;
    Ok(path)
}
