//! Modules that still wait for XLA's partitioner, which only the caller can have. Their feeds and outputs stay whole.

use tpusim_hlo::{Module, Shape};
use tpusim_tensor::movement::{concatenate, dynamic_slice, dynamic_update_slice};

use crate::error::bail;
use crate::{Error, Options, Result, Tensor};

/// One core's program of a module, and how that module's arrays are divided.
pub(crate) struct Division {
    pub module: Module,
    argument_starts: Vec<Vec<Vec<usize>>>,
    result_starts: Vec<Vec<Vec<usize>>>,
}

impl Division {
    /// Nothing if the module needs no partitioner, or the options have none.
    pub fn of(module: &Module, options: &Options) -> Result<Option<Division>> {
        tpusim_hlo::cores_awaited(module).map_or(Ok(None), |cores| Division::among(cores, module, options))
    }

    /// Nothing if the options have no partitioner.
    pub fn among(cores: usize, module: &Module, options: &Options) -> Result<Option<Division>> {
        let Some(partitioner) = &options.partitioner else { return Ok(None) };
        if options.limits.cores.is_passed_by(cores) {
            bail!(
                past = options.limits.cores,
                "the module is sharded over {cores} cores, over {}",
                options.limits.cores
            );
        }
        let failed = |why| Error::invalid(format!("XLA's partitioner refuses the module: {why}"));
        let Some(parts) = partitioner.partition(&module.to_string(), cores).map_err(failed)? else { return Ok(None) };
        let own = tpusim_hlo::parse(&parts.hlo)?;
        tpusim_hlo::verify(&own)?;
        Ok(Some(Division { module: own, argument_starts: parts.argument_starts, result_starts: parts.result_starts }))
    }

    /// One core's block of an argument.
    pub fn block(&self, number: usize, core: usize, whole: &Tensor) -> Tensor {
        let shapes = self.module.entry().parameter_shapes().flat_map(Shape::arrays);
        let dims = shapes.map(|shape| &shape.dims).nth(number).expect("it has the whole module's arguments");
        if whole.dims() == &dims[..] {
            return whole.clone();
        }
        dynamic_slice(whole, &signed(&self.argument_starts[number][core]), dims)
    }

    /// An argument's blocks, along a leading axis of cores.
    pub fn blocks(&self, number: usize, whole: &Tensor) -> Tensor {
        let blocks = (0..self.argument_starts[number].len()).map(|core| self.block(number, core, whole));
        concatenate(&Vec::from_iter(blocks.map(|it| it.clone().reshaped(&[&[1], it.dims()].concat()))), 0)
    }

    /// Where several cores hold a block, the first one's counts.
    pub fn join(&self, number: usize, blocks: &[&Tensor], dims: &[usize]) -> Tensor {
        if blocks[0].dims() == dims {
            return blocks[0].clone();
        }
        let placed = blocks.iter().zip(&self.result_starts[number]).rev();
        let empty = Tensor::zeros(blocks[0].dtype(), dims);
        placed.fold(empty, |whole, (block, start)| dynamic_update_slice(whole, block, &signed(start)))
    }
}

fn signed(start: &[usize]) -> Vec<i64> {
    start.iter().map(|&index| index as i64).collect()
}
