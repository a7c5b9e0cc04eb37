//! What observers may know of the instruction that a core is at.

use tpusim_hlo::{Computation, ComputationId, InstrId, Instruction};

use super::{Program, Site};
use crate::Cost;

#[derive(Clone, Copy)]
pub struct Executed<'a> {
    pub core: usize,
    pub program: &'a Program,
    pub(crate) site: Site,
}

impl<'a> Executed<'a> {
    /// It tells the instructions of one program apart, which their names don't: each computation has its own.
    pub fn id(self) -> (ComputationId, InstrId) {
        (self.site.computation, self.site.instruction)
    }

    pub fn computation(self) -> &'a Computation {
        &self.program.module.computations[self.site.computation]
    }

    pub fn instruction(self) -> &'a Instruction {
        self.program.instruction(self.site)
    }

    pub fn cost(self) -> Cost {
        self.program.cost(self.site)
    }
}
