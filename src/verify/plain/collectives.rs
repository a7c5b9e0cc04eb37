//! Where the interpreted cores meet.

use rustc_hash::FxHashSet;
use tpusim_hlo::{Collective, CollectiveKind, Op, Value, eval};

use super::{InstructionAt, Interpreter};
use crate::{Error, ErrorKind, Result};

impl Interpreter<'_> {
    /// Completes each group whose members have all come. Fails if there is none.
    pub(super) fn complete_collectives(&mut self) -> Result<()> {
        let cores = self.stacks.len();
        let waits: Vec<_> = (0..cores).map(|core| self.next(core)).collect();
        let (mut sites, mut has_moved) = (FxHashSet::default(), false);
        for &(site, instruction) in waits.iter().flatten().filter(|(site, _)| sites.insert(*site)) {
            let (Op::Collective(collective) | Op::CollectiveStart(collective)) = &instruction.op else { continue };
            let has_come = |core: &usize| waits[*core].is_some_and(|(own, _)| own == site);
            for (core, value) in self.outcomes(site, collective, &has_come)? {
                self.complete(core, value);
                has_moved = true;
            }
        }
        let stuck = || Error::new(ErrorKind::Transfer, "the cores wait in different collectives");
        has_moved.then_some(()).ok_or_else(stuck)
    }

    /// A core that is in no group, or that a permute sends nothing, gets zeros.
    fn outcomes(
        &mut self,
        site: InstructionAt,
        collective: &Collective,
        has_come: &dyn Fn(&usize) -> bool,
    ) -> Result<Vec<(usize, Value)>> {
        let (module, cores) = (self.module, 0..self.stacks.len());
        let instruction = &module.computations[site.0][site.1];
        let shape = match (&instruction.op, collective.kind, instruction.shape.as_tuple()) {
            (Op::Collective(_), ..) | (_, CollectiveKind::AllReduce { .. }, _) | (.., None) => &instruction.shape,
            (.., Some(parts)) => &parts[1],
        };
        let is_permute = collective.kind == CollectiveKind::Permute;
        if is_permute && !cores.clone().all(|core| has_come(&core)) {
            return Ok(Vec::new());
        }
        let mut values: Vec<_> = cores.map(|core| has_come(&core).then(|| eval::zeros(shape))).collect();
        for group in collective.core_groups(module.replica_count, module.num_partitions)? {
            if is_permute {
                values[group[1]] = Some(Value::one_or_tuple(&self.operands(group[0], instruction)));
            } else if group.iter().all(has_come) {
                let operands = group.iter().map(|&core| self.operands(core, instruction)).collect();
                let results = eval::collective(&module.computations, collective, operands, shape, self.numerics)?;
                group.iter().zip(results).for_each(|(&core, result)| values[core] = Some(result));
            } else {
                group.iter().for_each(|&core| values[core] = None);
            }
        }
        Ok(values.into_iter().enumerate().filter_map(|(core, value)| Some((core, value?))).collect())
    }
}
