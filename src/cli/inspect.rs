//! `tpusim inspect`.

use std::path::PathBuf;

use super::flags::{Flags, kind};
use super::{MODEL_HELP, claims, terminal};
use crate::files::save_json;
use crate::format::{Destinations, is_standard_output};
use crate::units::count;
use crate::{Error, ErrorKind, Model, Result};

/// List a model's inputs, outputs, clusters and channels, and every op that can't run where it is
#[derive(clap::Args)]
#[command(after_help = "It needs no feeds. The exit status is 3 if a channel is certainly miswired.\n\n\
    Example:\n  tpusim inspect saved_model --signature classify")]
pub(super) struct Args {
    #[arg(help = MODEL_HELP)]
    model: PathBuf,
    #[command(flatten)]
    pub flags: Flags<{ kind::MODEL | kind::INTERFACE | kind::LIMITS }>,
    /// Write it as JSON; without FILE, print that in place of the text
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    json: Option<Option<PathBuf>>,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let settings = self.flags.0;
        let model = Model::load_with(&self.model, &settings.options)?;
        let json = self.json.map(|path| path.unwrap_or("-".into()));
        let mut inputs = claims([&model]);
        settings.claim_inputs(&mut inputs);
        let file = Destinations::new(inputs)?.open("--json", &json)?;
        let inspection = model.inspect(&settings.read_feeds()?)?;
        if !json.as_deref().is_some_and(is_standard_output) {
            terminal::print(&inspection.styled());
        }
        file.map_or(Ok(()), |file| save_json(file, &inspection))?;
        match inspection.findings.iter().filter(|finding| finding.is_certain).count() as u64 {
            0 => Ok(()),
            faults => Err(Error::new(ErrorKind::Transfer, format!("the channels have {}", count(faults, "fault")))),
        }
    }
}
