//! The variables that lie in HBM because a cluster has taken them. A cluster's first replica stands for all.

use rustc_hash::FxHashMap;

use super::{Executable, Lease, Session};
use crate::Result;
use crate::graph::Name;

/// By name, then by core.
#[derive(Default)]
pub(crate) struct Residents(FxHashMap<Name, FxHashMap<usize, Lease>>);

impl Residents {
    pub fn release(&mut self, variable: &str) {
        self.0.remove(variable);
    }
}

impl Session {
    /// Enters a program in a core's books. Its `variables`, each with its bytes, stay there.
    pub(crate) fn occupy_with_variables(
        &mut self,
        core: usize,
        program: &Executable,
        variables: Vec<(&Name, u64)>,
    ) -> Result<()> {
        for &(name, bytes) in &variables {
            let by_core = self.residents.0.entry(name.clone()).or_default();
            if by_core.get(&core).is_none_or(|lease| lease.bytes() != bytes) {
                by_core.insert(core, self.ledger.lease(core, bytes, name.clone()));
            }
        }
        let leases = Vec::from_iter(variables.iter().map(|&(name, _)| &self.residents.0[name][&core]));
        self.ledger.books().announce(core, program.0.program.memory(), &leases, &mut self.machine);
        self.occupy(core, program.0.program.memory(), &leases, || format!("`{}`", program.name()))
    }
}
