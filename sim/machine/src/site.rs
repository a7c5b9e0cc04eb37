//! Where an instruction stands in its module.

use tpusim_hlo::{ComputationId, InstrId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Site {
    pub computation: ComputationId,
    pub instruction: InstrId,
}
