//! `tpusim chips`.

use tpusim_machine::Chip;

use super::terminal;
use crate::Result;
use crate::format::{Claims, Destinations};
use crate::report::table::{heading, wrapped};
use crate::settings::{chip_file, find_chip};

/// Show the chip descriptions, and the source of each figure
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tpusim chips v5e my-chip.toml")]
pub(super) struct Args {
    /// Built-in chips or chip files [default: every built-in chip]
    #[arg(value_name = "NAME|FILE.toml")]
    chips: Vec<String>,
}

impl Args {
    pub fn execute(mut self) -> Result<()> {
        if self.chips.is_empty() {
            self.chips = Chip::builtin_names().map(String::from).collect();
        }
        let mut inputs = Claims::default();
        self.chips.iter().filter_map(|name| chip_file(name)).for_each(|path| inputs.read("the chip file", path));
        Destinations::new(inputs)?;
        let sheets = self.chips.iter().map(|name| find_chip(name).map(|chip| sheet(&chip)));
        terminal::print(&sheets.collect::<Result<Vec<_>>>()?.join("\n"));
        Ok(())
    }
}

fn sheet(chip: &Chip) -> String {
    let width = chip.figures().iter().map(|figure| figure.key.len()).max().unwrap_or(0);
    let line = |figure: &tpusim_machine::Figure| {
        wrapped(&format!("  {:width$} {:>8}  ", figure.key, figure.value.to_string()), &figure.source) + "\n"
    };
    format!("{}\n{}", heading(&chip.name), chip.figures().iter().map(line).collect::<String>())
}
