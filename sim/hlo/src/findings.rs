//! Gathers what is wrong with many instructions into one error.

use std::fmt::Display;

use crate::{Computation, Instruction, Result, bail};

#[derive(Default)]
pub(crate) struct Findings {
    shown: Vec<String>,
    count: usize,
}

impl Findings {
    const MOST_SHOWN: usize = 40;

    pub(crate) fn add(&mut self, computation: &Computation, instruction: &Instruction, message: impl Display) {
        self.count += 1;
        if self.count <= Self::MOST_SHOWN {
            self.shown.push(format!("{} in `{}`: {message}", instruction.describe(), computation.name));
        }
    }

    pub(crate) fn into_result(mut self) -> Result<()> {
        if self.count > Self::MOST_SHOWN {
            self.shown.push(format!("and {} more", self.count - Self::MOST_SHOWN));
        }
        match self.count {
            0 => Ok(()),
            1 => bail!("{}", self.shown[0]),
            count => bail!("{count} problems:\n  {}", self.shown.join("\n  ")),
        }
    }
}
