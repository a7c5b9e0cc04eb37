//! `tpusim verify`.

use std::path::{Path, PathBuf};

use super::flags::{Flags, kind};
use super::terminal::{self, Console};
use super::{MODEL_HELP, claims, make_room, open_files};
use crate::files::{Files, save_json, write_arrays};
use crate::format::OutputFile;
use crate::run::Job;
use crate::units::parse_count;
use crate::verify::{Difference, VerifyOptions, verify};
use crate::{Error, Model, Options, Result};

/// Execute a model as it is written and after each pass, or two models, and compare
#[derive(clap::Args)]
#[command(
    after_help = "It compares outputs, final variables, tables, summaries and printed lines. The exit status is 1 if they differ.\n\n\
    Examples:\n  tpusim verify model.pb --trials 20 --schedules 10\n  tpusim verify before.pb after.pb --fetch logits"
)]
pub(super) struct Args {
    #[arg(help = MODEL_HELP)]
    model: PathBuf,
    /// A rewrite of MODEL that another tool made
    other: Option<PathBuf>,
    /// How many seeds to try, counting up from --seed [default: 4, or 1 with feeds]
    #[arg(long, value_name = "N", help_heading = "Verification", value_parser = parse_count::<u64>)]
    trials: Option<u64>,
    /// Run each trial in N more legal orders of events, to find races
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Verification", value_parser = parse_count::<u64>)]
    schedules: u64,
    /// The relative difference of floats that counts as rounding [default: 1e-4 for float32]
    #[arg(long, value_name = "X", help_heading = "Verification")]
    tolerance: Option<f64>,
    #[command(flatten)]
    pub flags: Flags<{ kind::RUN }>,
    /// Where to save the inputs that show a difference [default: a new temporary file]
    #[arg(long, value_name = "FILE.npz", help_heading = "Files")]
    save_inputs: Option<PathBuf>,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let settings = &self.flags.0;
        let (model, mut options) = (Model::load_with(&self.model, &settings.options)?, settings.read_feeds()?);
        let other = self.other.as_ref().map(|path| Model::load_with(path, &options)).transpose()?;
        let mut files = open_files(settings, claims(other.iter().chain([&model])))?;
        let (json, inputs) = (files.json.take(), files.destinations.open("--save-inputs", &self.save_inputs)?);
        make_room(&files.destinations);
        let how = VerifyOptions {
            trials: self.trials,
            schedules: self.schedules,
            tolerance: self.tolerance,
            ..Default::default()
        };
        let outcome = verify(&model, other.as_ref(), &options, &how, &mut Console::new(options.steps));

        let difference = outcome.as_ref().ok().and_then(|verification| verification.difference.as_ref());
        if let Some(difference) = difference {
            (options.seed, options.schedule) = (difference.seed, difference.schedule.or(options.schedule));
        }
        let is_stopped = outcome.as_ref().is_ok_and(|verification| verification.stopped);
        let replayed = match files.wants_run() && !is_stopped {
            true => {
                replay(other.as_ref().unwrap_or(&model), self.other.as_ref().unwrap_or(&self.model), &options, files)
            }
            false => Ok(()),
        };
        let verification = outcome?;
        terminal::print(&verification.styled());
        json.map_or(Ok(()), |file| save_json(file, &verification))?;
        verification.check_finished()?;
        verification.inconclusive.map_or(Ok(()), |why| Err(Error::failed(why)))?;
        verification.difference.map_or(replayed, |difference| Err(explain(&difference, inputs.zip(self.save_inputs))))
    }
}

/// The outputs, the trace and the page are those of the rewritten model.
pub(super) fn replay(model: &Model, path: &Path, options: &Options, mut files: Files) -> Result<()> {
    let (name, job) = (path.display().to_string(), Job::unchecked(&model.loaded, options)?);
    files.check(&name, &job)?;
    let mut console = Console::without_effects(options.steps);
    let (mut simulation, report) = job.run(job.setup.conditions(), files.observers(), &mut console);
    files.save_job(&name, &job, &mut simulation, &report)
}

/// Saves the inputs, if it can: the difference is the news either way.
fn explain(difference: &Difference, chosen: Option<(OutputFile, PathBuf)>) -> Error {
    let saved = match chosen {
        Some((file, path)) => file.save(|file| write_arrays(file, &difference.inputs)).map(|()| path),
        None if difference.inputs.is_empty() => return Error::failed(difference.to_string()),
        None => save_temporarily(difference).map_err(|error| Error::invalid(error.to_string())),
    };
    Error::failed(match saved {
        Ok(path) => format!("{difference}\n  its inputs are saved: --feeds {}", path.display()),
        Err(error) => format!("{difference}\n  its inputs could not be saved: {error}; try --save-inputs FILE.npz"),
    })
}

/// The model's folder and the current one may be read-only, or somebody's repository.
fn save_temporarily(difference: &Difference) -> std::io::Result<PathBuf> {
    let mut file = tempfile::Builder::new().prefix("tpusim-inputs-").suffix(".npz").tempfile()?;
    write_arrays(&mut file, &difference.inputs)?;
    Ok(file.keep()?.1)
}
