//! The command line: one module a command.

mod baseline;
mod bench;
mod chips;
mod exec;
mod flags;
mod inspect;
mod optimize;
mod rewrite;
mod run;
mod signals;
mod terminal;
mod verify;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
pub use exec::Script;
use tpusim_tensor::setting::with_wording;

use crate::format::{Claims, Destinations};
use crate::settings::as_flag;
use crate::{Error, ErrorKind, Files, Limits, Model, Partitioner, Result, Settings};

const MODEL_HELP: &str =
    "A GraphDef or MetaGraphDef (binary or text), a graph's listing, a SavedModel folder, HLO text, or StableHLO";

/// Runs a TPU program without a TPU: true outputs, explained hangs, and what each trip to the host costs.
#[derive(Parser)]
#[command(name = "tpusim", version, max_term_width = 100, after_help = EXIT_STATUSES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUSES: &str = "\
MODEL is a TensorFlow GraphDef or MetaGraphDef (binary or text), a SavedModel folder, HLO text, or StableHLO.

Exit status:
  0  done
  1  the model failed while running, `verify` or `optimize` found a difference,
     `bench` a regression, or --max-time ran out
  2  the call or the model is invalid or unsupported
  3  the transfers are broken: a deadlock, a value never received, or ends that disagree";

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Exec(exec::Args),
    Verify(verify::Args),
    Optimize(optimize::Args),
    Rewrite(rewrite::Args),
    Bench(bench::Args),
    Inspect(inspect::Args),
    Chips(chips::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  tpusim completions bash > ~/.local/share/bash-completion/completions/tpusim")]
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn settings(&mut self) -> Option<&mut Settings> {
        match self {
            Command::Run(run::Args { flags, .. })
            | Command::Bench(bench::Args { flags, .. })
            | Command::Optimize(optimize::Args { flags, .. })
            | Command::Verify(verify::Args { flags, .. }) => Some(&mut flags.0),
            Command::Rewrite(args) => Some(&mut args.flags.0),
            Command::Inspect(args) => Some(&mut args.flags.0),
            Command::Exec(_) | Command::Chips(_) | Command::Completions { .. } => None,
        }
    }

    fn execute(self) -> Result<()> {
        match self {
            Command::Run(args) => args.execute(),
            Command::Exec(_) => Err(Error::invalid(
                "a script needs Python, and this `tpusim` has none; run `pip install 'tpusim[jax]'` beside the script's \
                 other packages, and then `python -m tpusim exec`",
            )),
            Command::Rewrite(args) => args.execute(),
            Command::Optimize(args) => args.execute(),
            Command::Bench(args) => args.execute(),
            Command::Verify(args) => args.execute(),
            Command::Inspect(args) => args.execute(),
            Command::Chips(args) => args.execute(),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tpusim", &mut script);
                terminal::print(&String::from_utf8_lossy(&script));
                Ok(())
            }
        }
    }
}

/// The files of these models.
fn claims<'a>(models: impl IntoIterator<Item = &'a Model>) -> Claims {
    let mut inputs = Claims::default();
    models.into_iter().for_each(|model| model.claim_files(&mut inputs));
    inputs
}

fn open_files(settings: &Settings, inputs: Claims) -> Result<Files> {
    Files::open(settings, inputs).inspect(|files| make_room(&files.destinations))
}

/// Comes after the files are opened: if one has taken standard output, the text goes to standard error.
fn make_room(destinations: &Destinations) {
    if destinations.takes_standard_output() {
        terminal::leave_standard_output();
    }
}

/// For `tpusim MODEL`.
fn suggest_run(error: &mut clap::Error) {
    if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidSubcommand)
        && Path::new(word).exists()
    {
        let tip = format!("to run that model: tpusim run {word}");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
}

/// In `inspect --json MODEL`, the flag's optional value has swallowed the model.
fn parse(mut words: Vec<OsString>) -> Result<Cli, clap::Error> {
    Cli::try_parse_from(&words).or_else(|error| {
        let lacks_model = error.kind() == clap::error::ErrorKind::MissingRequiredArgument && words[1] == "inspect";
        match words.iter_mut().find(|word| lacks_model && *word == "--json") {
            Some(flag) => *flag = "--json=-".into(),
            None => return Err(error),
        }
        Cli::try_parse_from(words)
    })
}

/// Does what the `tpusim` command does with these words, the first being its name, and returns its exit status.
pub fn command_line(words: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    carry_out(with_wording(as_flag, || parse(words.into_iter().map(Into::into).collect())))
}

/// What became of a command line.
#[derive(Debug)]
pub enum Invocation {
    /// With this exit status.
    Ended(u8),
    /// It is for the caller to run.
    Exec(Box<Script>),
}

/// As [`command_line`], for a caller that can run scripts and has a partitioner.
pub fn command_line_in_python(words: Vec<OsString>, partitioner: Arc<dyn Partitioner>) -> Invocation {
    let mut parsed = match with_wording(as_flag, || parse(words)) {
        Ok(Cli { command: Command::Exec(args) }) => return Invocation::Exec(Box::new(args.into_script())),
        other => other,
    };
    if let Some(settings) = parsed.as_mut().ok().and_then(|cli| cli.command.settings()) {
        settings.options.partitioner = Some(partitioner);
    }
    Invocation::Ended(carry_out(parsed))
}

fn carry_out(parsed: Result<Cli, clap::Error>) -> u8 {
    let status = match parsed {
        Ok(Cli { mut command }) => {
            let _caught = signals::catch();
            let limits = command.settings().map_or_else(Limits::default, |settings| settings.options.limits);
            let outcome = with_wording(as_flag, || limits.enforce(|| command.execute()));
            outcome.map_or_else(|error| fail(&error), |()| 0)
        }
        Err(mut error) => {
            suggest_run(&mut error);
            let printed = error.print();
            if !error.use_stderr() {
                terminal::keep_fault(printed);
            }
            error.exit_code() as u8
        }
    };
    let printing = terminal::finish().map_or_else(|error| fail(&error), |()| 0);
    if status == 0 { printing } else { status }
}

/// Prints the error, and gives its exit status.
fn fail(error: &Error) -> u8 {
    terminal::print_error(error);
    match error.kind() {
        ErrorKind::Stopped if signals::has_come() => signals::EXIT_STATUS,
        ErrorKind::Failed | ErrorKind::Stopped => 1,
        ErrorKind::Invalid => 2,
        ErrorKind::Transfer => 3,
    }
}
