//! `tpusim rewrite`.

use std::path::{Path, PathBuf};

use super::flags::{Flags, kind};
use super::{MODEL_HELP, claims, make_room, terminal};
use crate::export::{Export, FileForm, ModelStage};
use crate::format::{Destinations, is_standard_output, make_folder};
use crate::passes::FLATTEN;
use crate::report::table::{printable, wrapped};
use crate::rewrite::{PASSES, pipeline};
use crate::{Model, Result};

/// Apply the rewrite passes, and write the result
#[derive(clap::Args)]
#[command(after_help = help())]
pub(super) struct Args {
    #[arg(help = MODEL_HELP)]
    model: PathBuf,
    /// Where to write; the ending picks the format: .pbtxt, .pb, .listing (a line for each node), .dot (a drawing), or
    /// .hlo for HLO. A folder gets a SavedModel again, with its weights and signatures
    #[arg(short, long, value_name = "FILE|DIR")]
    output: PathBuf,
    /// Only these passes, in this order [default: all]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    passes: Option<Vec<String>>,
    /// Also save the model after each pass, in this folder
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
    #[command(flatten)]
    pub flags: Flags<{ kind::MODEL | kind::LIMITS }>,
}

fn help() -> String {
    let passes = PASSES
        .iter()
        .map(|pass| (pass.name, pass.about))
        .chain([(FLATTEN, "on HLO: give each call site its own computation")]);
    format!(
        "Passes, in the pipeline's order:\n{}\n--passes also takes those that `tpusim optimize --help` lists.\n\n\
         Example:\n  tpusim rewrite model.pb -o partition.dot",
        listed(passes)
    )
}

/// Passes by their names, for a command's help.
pub(super) fn listed<'a>(passes: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    passes.map(|(name, about)| wrapped(&format!("  {name:20}"), about) + "\n").collect()
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let mut model = Model::load_with(&self.model, &self.flags.0.options)?;
        let passes: Option<Vec<&str>> =
            self.passes.as_ref().map(|names| names.iter().map(|name| name.trim()).collect());
        let mut destinations = Destinations::new(claims([&model]))?;
        let export = self.open_output(&model, &mut destinations)?;
        make_room(&destinations);
        let options = self.flags.0.options.rewriting();
        if let Some(folder) = &self.dump {
            let names = match (model.stage()?, &passes) {
                (ModelStage::Hlo(_), _) => vec![FLATTEN],
                (_, Some(names)) => names.clone(),
                (_, None) => pipeline(&options)?.iter().map(|pass| pass.name).collect(),
            };
            for (done, pass) in (1..).zip(names) {
                destinations.claims.check("--dump", &dump_path(folder, done, pass, model.stage()?))?;
            }
            make_folder("--dump", folder)?;
        }

        let mut done = 0;
        let notes = model.apply(passes.as_deref(), &options, |pass, stage| {
            done += 1;
            let Some(folder) = &self.dump else { return Ok(()) };
            stage.save(FileForm::Text, destinations.open_for_model("--dump", &dump_path(folder, done, pass, stage))?)
        })?;
        let losses = model.losses("-o", &export);
        model.export(export)?;
        // The process is about to end, and freeing a large graph node by node takes a tenth of its time.
        std::mem::forget(model);
        for moved in notes.moved_to_host {
            terminal::print(
                &(printable(&format!("note: soft placement moved `{}` ({}) to the host", moved.node, moved.op)) + "\n"),
            );
        }
        for note in notes.remarks.iter().chain(&losses) {
            terminal::print(&(wrapped("note: ", note) + "\n"));
        }
        Ok(())
    }

    fn open_output(&self, model: &Model, destinations: &mut Destinations) -> Result<Export> {
        let path = &self.output;
        if !is_standard_output(path)
            && let Some(folder) = model.open_folder("-o", path, &mut destinations.claims)?
        {
            return Ok(folder);
        }
        Ok(Export::File(destinations.open_for_model("-o", path)?, model.file_form(path)?))
    }
}

fn dump_path(folder: &Path, number: usize, pass: &str, stage: ModelStage<'_>) -> PathBuf {
    folder.join(format!("{number}-{pass}.{}", if matches!(stage, ModelStage::Hlo(_)) { "hlo" } else { "pbtxt" }))
}
