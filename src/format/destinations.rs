//! Opens the paths that a user names for writing. One that won't do is refused before any long run.

use std::path::{Path, PathBuf};

use super::{Claims, OutputFile, holds_model, is_same_file};
use crate::error::bail;
use crate::{Error, Result};

const STANDARD_OUTPUT: &str = "/dev/stdout";
const STREAMS: [(&str, &str); 2] = [("standard output", STANDARD_OUTPUT), ("standard error", "/dev/stderr")];

pub(crate) struct Destinations {
    pub claims: Claims,
    /// The setting that has taken standard output.
    standard_output: Option<String>,
}

pub(crate) fn is_standard_output(path: &Path) -> bool {
    ["-", STANDARD_OUTPUT, "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| path.as_os_str() == *name)
}

/// The standard streams that the shell has redirected to files.
fn redirected() -> impl Iterator<Item = (&'static str, &'static Path)> {
    STREAMS.into_iter().map(|(name, path)| (name, Path::new(path))).filter(|(_, path)| path.is_file())
}

impl Destinations {
    pub fn new(inputs: Claims) -> Result<Destinations> {
        inputs.check("standard output", Path::new(STANDARD_OUTPUT))?;
        Ok(Destinations { claims: inputs, standard_output: None })
    }

    /// Whether a file has taken standard output, so that text must go elsewhere.
    pub fn takes_standard_output(&self) -> bool {
        self.standard_output.is_some()
    }

    /// For anything but a model. It never replaces one: that is how a flag which swallows an argument shows.
    pub fn open(&mut self, role: &str, path: &Option<PathBuf>) -> Result<Option<OutputFile>> {
        let Some(path) = path else { return Ok(None) };
        let file = self.open_for_model(role, path)?;
        if !is_standard_output(path) && holds_model(path) {
            bail!("{role} {}: can't write over a model; give {role} a file of its own", path.display());
        }
        Ok(Some(file))
    }

    pub fn open_for_model(&mut self, role: &str, path: &Path) -> Result<OutputFile> {
        if is_standard_output(path) {
            if let Some(other) = self.standard_output.replace(role.into()) {
                bail!("standard output is named for two outputs, {role} and {other}; give each a file of its own");
            }
            self.claims.write(role, Path::new(STANDARD_OUTPUT))?;
            return Ok(OutputFile::standard_output());
        }
        self.claims.write(role, path)?;
        let file = OutputFile::create(path)?;
        if let Some((stream, _)) = redirected().find(|(_, stream)| file.replaces() && is_same_file(stream, path)) {
            bail!("{} is named for two outputs, {role} and {stream}; give each a file of its own", path.display());
        }
        Ok(file)
    }
}

/// Makes a folder if need be, and tries writing to it.
pub(crate) fn make_folder(role: &str, folder: &Path) -> Result<()> {
    let probe = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    probe.map(drop).map_err(|error| Error::invalid(format!("{role}: can't write in {}: {error}", folder.display())))
}
