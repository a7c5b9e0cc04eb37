//! The folder in which XProf and TensorBoard look for profiles.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use tpusim_tensor::Setting;

use crate::error::bail;
use crate::format::{Destinations, OutputFile, is_standard_output, make_folder};
use crate::report::xprof::HOST_NAME;
use crate::{Error, Result};

const RUN_PREFIX: &str = "tpusim_";

/// Each profile gets a new run in it. XProf keeps what it has worked out beside a profile, and would show that for a
/// later one of the same name.
pub(super) struct ProfileFolder(PathBuf);

impl ProfileFolder {
    pub fn open(log_folder: &Path, destinations: &mut Destinations) -> Result<ProfileFolder> {
        let (role, runs) = (Setting::Xprof.to_string(), log_folder.join("plugins/profile"));
        if is_standard_output(log_folder) {
            bail!("{role} takes a folder, and can't write to standard output");
        }
        destinations.claims.write(&role, &runs)?;
        make_folder(&role, &runs)?;
        Ok(ProfileFolder(runs))
    }

    pub fn add(self, xspace: &[u8]) -> Result<()> {
        let run =
            self.new_run().map_err(|error| Error::invalid(format!("can't write in {}: {error}", self.0.display())))?;
        let file = OutputFile::create(run.join(format!("{HOST_NAME}.xplane.pb")));
        file.and_then(|file| file.save(|file| file.write_all(xspace))).inspect_err(|_| drop(std::fs::remove_dir(&run)))
    }

    /// Its name comes after all earlier ones, since XProf opens the last. Making it claims it from other processes.
    fn new_run(&self) -> std::io::Result<PathBuf> {
        let number_of = |name: &str| name.strip_prefix(RUN_PREFIX)?.parse::<u32>().ok();
        let taken = self.0.read_dir()?.filter_map(|entry| number_of(entry.ok()?.file_name().to_str()?));
        let mut number = u64::from(taken.max().unwrap_or(0));
        loop {
            number += 1;
            let run = self.0.join(format!("{RUN_PREFIX}{number:04}"));
            match std::fs::create_dir(&run) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.map(|()| run),
            }
        }
    }
}
