//! `tpusim optimize`.

use std::path::PathBuf;

use super::flags::{Flags, kind};
use super::terminal::{self, Console};
use super::{claims, make_room, open_files, rewrite, verify};
use crate::files::save_json;
use crate::optimize::{Destination, Optimization, optimize};
use crate::report::html::{Comparison, Sketch};
use crate::rewrite::economize::ECONOMIES;
use crate::run::Job;
use crate::session::Conditions;
use crate::units::{parse_bytes, parse_count};
use crate::{Model, OptimizeOptions, Options, Result, VerifyOptions};

/// Make a model's host transfers cheaper, verify the result, and write it
#[derive(clap::Args)]
#[command(after_help = help())]
pub(super) struct Args {
    /// A GraphDef or MetaGraphDef (binary or text), a graph's listing, or a SavedModel folder
    model: PathBuf,
    /// Where to write a model of the same kind
    #[arg(short, long, value_name = "FILE|DIR")]
    output: PathBuf,
    /// The HBM in which one loop may gather what it logs; 0 leaves each log on its trip
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_bytes)]
    log_buffer: usize,
    /// How many seeds to verify, counting up from --seed [default: 4, or 1 with feeds]
    #[arg(long, value_name = "N", help_heading = "Verification", value_parser = parse_count::<u64>)]
    trials: Option<u64>,
    /// Run each trial in N more legal orders of events, to find races
    #[arg(long, value_name = "N", default_value_t = 4, help_heading = "Verification", value_parser = parse_count::<u64>)]
    schedules: u64,
    /// The relative difference of floats that counts as rounding; with 0, no op that rounds changes sides
    /// [default: 1e-4 for float32]
    #[arg(long, value_name = "X", help_heading = "Verification")]
    tolerance: Option<f64>,
    #[command(flatten)]
    pub flags: Flags<{ kind::RUN }>,
}

fn help() -> String {
    format!(
        "A change is kept if it shortens the simulated step on these inputs. If the result can't be verified, nothing is \
         written and the exit status is 1.\n\nPasses:\n{}\nExample:\n  tpusim optimize model.pb --feeds inputs.npz -o fast.pb",
        rewrite::listed(ECONOMIES.iter().map(|economy| (economy.pass.name, economy.pass.about)))
    )
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let Args { trials, schedules, tolerance, log_buffer, flags: Flags(settings), .. } = self;
        let (model, options) = (Model::load_with(&self.model, &settings.options)?, settings.read_feeds()?);
        crate::optimize::graph_of(&model)?;
        let mut files = open_files(&settings, claims([&model]))?;
        let (json, destination) =
            (files.json.take(), Destination::open(&model, "-o", &self.output, &options, &mut files.destinations)?);
        make_room(&files.destinations);
        let how = OptimizeOptions {
            verify: VerifyOptions { trials, schedules, tolerance, ..Default::default() },
            log_buffer,
        };
        let mut optimized = optimize(&model, &options, &how, &mut Console::new(options.steps))?;

        optimized.optimization.notes.extend(destination.losses("-o", &model));
        terminal::print(&optimized.optimization.styled());
        json.map_or(Ok(()), |file| save_json(file, &optimized.optimization))?;
        optimized.optimization.check()?;
        optimized.write(destination)?;
        if files.wants_page() {
            files.comparison = Some(comparison(&model, &options, &optimized.optimization)?);
        }
        let options = Options { auto_cluster: false, ..options };
        if files.wants_run() { verify::replay(&optimized.model, &self.output, &options, files) } else { Ok(()) }
    }
}

/// Runs the original once more, so that the page can draw it above the result.
fn comparison(original: &Model, options: &Options, optimization: &Optimization) -> Result<Comparison> {
    let job = Job::prepare(&original.loaded, options)?;
    let conditions = Conditions { is_rehearsal: true, ..job.setup.conditions() };
    let mut console = Console::without_effects(options.steps);
    let (mut simulation, report) = job.run(conditions, vec![Box::<Sketch>::default()], &mut console);
    simulation.outcome?;
    Ok(Comparison {
        optimization: serde_json::to_value(optimization).expect("every key is a string"),
        report,
        sketch: simulation.session.machine.take_observer().unwrap_or_default(),
    })
}
