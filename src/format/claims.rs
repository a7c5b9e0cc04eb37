//! The files that one call reads and writes. No output may be an input or another output, by whatever path.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::input::parent;
use crate::Result;
use crate::error::bail;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

#[derive(Clone, Default)]
pub(crate) struct Claims(Vec<Claim>);

#[derive(Clone)]
struct Claim {
    /// Such as `the model` or `--json`.
    role: String,
    typed: PathBuf,
    place: RealPath,
    is_input: bool,
    /// Of a folder, only the files whose names begin so. If empty, all of it.
    prefix: &'static str,
}

/// Where a path leads.
#[derive(Clone)]
struct RealPath {
    real: PathBuf,
    /// Hard links share it. A file that doesn't exist yet has none.
    identity: Option<(u64, u64)>,
}

impl RealPath {
    fn of(path: &Path) -> RealPath {
        RealPath { real: resolved(path), identity: path.metadata().ok().as_ref().and_then(identity) }
    }

    fn is(&self, other: &RealPath) -> bool {
        self.real == other.real || self.identity.is_some() && self.identity == other.identity
    }
}

impl Claim {
    fn overlaps(&self, other: &Claim) -> bool {
        self.place.is(&other.place) && self.prefix.is_empty() && other.prefix.is_empty()
            || self.holds(other)
            || other.holds(self)
    }

    fn holds(&self, other: &Claim) -> bool {
        let name = other.place.real.file_name().unwrap_or_default().to_string_lossy();
        other.place.real.starts_with(&self.place.real) && name.starts_with(self.prefix)
    }
}

impl Claims {
    /// A file, or a folder with all that is in it. Inputs are claimed before outputs.
    pub fn read(&mut self, role: &str, path: &Path) {
        self.0.push(Claim {
            role: role.into(),
            typed: path.into(),
            place: RealPath::of(path),
            is_input: true,
            prefix: "",
        });
    }

    pub fn write(&mut self, role: &str, path: &Path) -> Result<()> {
        self.write_under(role, path, "")
    }

    /// For the files anywhere in a folder whose names begin with `prefix`.
    pub fn write_under(&mut self, role: &str, path: &Path, prefix: &'static str) -> Result<()> {
        let claim = self.unopposed(role, path, prefix)?;
        self.0.push(claim);
        Ok(())
    }

    /// Whether [`Claims::write`] would succeed.
    pub fn check(&self, role: &str, path: &Path) -> Result<()> {
        self.unopposed(role, path, "").map(drop)
    }

    fn unopposed(&self, role: &str, path: &Path, prefix: &'static str) -> Result<Claim> {
        let claim = Claim { role: role.into(), typed: path.into(), place: RealPath::of(path), is_input: false, prefix };
        let is_shared = path.metadata().is_ok_and(|it| takes_any_number(&it));
        let Some(other) = self.0.iter().find(|other| !is_shared && other.overlaps(&claim)) else { return Ok(claim) };
        let (path, other_role, other_path) = (path.display(), &other.role, other.typed.display());
        match other.is_input {
            true => bail!("{role} {path}: can't write over an input, {other_role} {other_path}; choose another path"),
            false => bail!(
                "{path} is named for two outputs, {role} and {other_role} {other_path}; give each a file of its own"
            ),
        }
    }
}

pub(crate) fn is_same_file(one: &Path, other: &Path) -> bool {
    RealPath::of(one).is(&RealPath::of(other))
}

/// The path without links and `..`. Its file need not exist, nor the file that a link names.
pub(super) fn resolved(path: &Path) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let target = |link: &PathBuf| Some(parent(link).join(link.read_link().ok()?));
    let last = std::iter::successors(Some(path.to_owned()), target).take(MOST_LINKS).last().unwrap_or_default();
    let existing = last.ancestors().skip(1).find_map(|folder| {
        let real = if folder.as_os_str().is_empty() { Path::new(".") } else { folder }.canonicalize().ok()?;
        Some(real.join(last.strip_prefix(folder).ok()?))
    });
    existing.unwrap_or(last)
}

cfg_select! {
    unix => {
        use std::os::unix::fs::{FileTypeExt, MetadataExt};

        fn identity(file: &Metadata) -> Option<(u64, u64)> {
            Some((file.dev(), file.ino()))
        }

        /// `/dev/null` or a terminal: what is written there replaces nothing, and is never read back.
        fn takes_any_number(file: &Metadata) -> bool {
            file.file_type().is_char_device() || file.file_type().is_socket()
        }
    }
    _ => {
        fn identity(_: &Metadata) -> Option<(u64, u64)> {
            None
        }

        fn takes_any_number(file: &Metadata) -> bool {
            !file.is_file() && !file.is_dir()
        }
    }
}
