//! How reductions and scatters merge new elements into those that they have.

mod loops;
mod window;

use std::ops::Range;

pub use loops::LANES;
pub(crate) use loops::Loops;
pub use window::WindowUpdate;

use crate::spec::BinaryOp;
use crate::strided::{self, Origin, RunLoop, Walk};
use crate::{DType, Result, Tensor, View, parallel};

/// A scalar function applied to whole tensors of equal dimensions, element by element.
pub type Mapped<'a> = &'a (dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Sync);

#[derive(Clone, Copy)]
pub enum Combiner<'a> {
    /// The new element replaces the old one.
    Assign,
    /// One operation for which [`Combiner::has_loops`] holds.
    Binary(BinaryOp),
    /// From the accumulated elements, then the new ones, to the next accumulated elements.
    General(Mapped<'a>),
}

impl Combiner<'_> {
    /// Whether `op` has reduction loops of its own.
    pub fn has_loops(op: BinaryOp, dtype: DType) -> bool {
        Loops::of(op, dtype.wide()).is_ok()
    }

    /// Combines whole tensors, element by element.
    pub fn apply(self, mut old: Vec<Tensor>, new: Vec<Tensor>) -> Result<Vec<Tensor>> {
        match self {
            Combiner::Assign => Ok(new),
            Combiner::Binary(op) => Ok(vec![crate::elementwise::binary(op, &old[0], &new[0])?]),
            Combiner::General(function) => {
                old.extend(new);
                function(&old)
            }
        }
    }

    /// The loop that merges runs of elements as they are stored, if there is one.
    fn run_loop(self, dtype: DType) -> Option<RunLoop> {
        match self {
            Combiner::Assign => Some(strided::copier(dtype.size())),
            Combiner::Binary(op) if dtype == dtype.wide() => Loops::of(op, dtype).ok().map(|loops| loops.merge),
            _ => None,
        }
    }

    /// For each origin in turn, merges the elements of `sources` under `from` into those of `targets` under `to`.
    /// An origin is the offset of both views.
    pub(crate) fn merge(
        self,
        (targets, to): (&mut [Tensor], &View),
        (sources, from): (&[Tensor], &View),
        origins: &dyn Origins,
    ) -> Result<()> {
        if let Some(each) = self.run_loop(targets[0].dtype()).filter(|_| targets.len() == 1) {
            if origins.count() == 1 {
                merge_in_bands([to, from], each, &mut targets[0], sources[0].bytes(), origins);
            } else {
                merge_on_threads(&Walk::new(to, from), each, &mut targets[0], sources[0].bytes(), origins);
            }
            return Ok(());
        }
        let (mut to, mut from, dense) = (to.clone(), from.clone(), View::dense(to.dims()));
        let mut all = Vec::new();
        origins.visit(0..origins.count(), &mut |some| all.append(some));
        for origin in all {
            (to.offset, from.offset) = origin;
            let merged = self.apply(read_all(targets, &to), read_all(sources, &from))?;
            targets.iter_mut().zip(&merged).for_each(|(target, part)| target.write(&to, part, &dense));
        }
        Ok(())
    }
}

/// A list of origins, which may be too long to be worth storing.
pub(crate) trait Origins: Sync {
    fn count(&self) -> usize;

    /// Hands over those with these numbers, some at a time. A few may be left out.
    fn visit(&self, numbers: Range<usize>, visit: &mut dyn FnMut(&mut Vec<Origin>));

    /// Whether each is a multiple of `len` in the target.
    fn start_rows_of(&self, _len: usize) -> bool {
        false
    }
}

impl Origins for Vec<Origin> {
    fn count(&self) -> usize {
        self.len()
    }

    fn visit(&self, numbers: Range<usize>, visit: &mut dyn FnMut(&mut Vec<Origin>)) {
        visit(&mut self[numbers].to_vec());
    }
}

/// For a single window, which may be as large as a stencil's interior.
fn merge_in_bands([to, from]: [&View; 2], each: RunLoop, target: &mut Tensor, source: &[u8], origins: &dyn Origins) {
    let (size, target) = (target.dtype().size(), target.bytes_mut());
    origins.visit(0..1, &mut |some| {
        let Some(&(to_offset, from_offset)) = some.first() else { return };
        let views = [&View { offset: to_offset, ..to.clone() }, &View { offset: from_offset, ..from.clone() }];
        strided::in_bands(target, views, size, &|band, [to, from]| {
            Walk::new(to, from).apply(each, band, source, &[(to.offset, from.offset)]);
        });
    });
}

/// Where whole rows are merged, each thread takes the origins in its own part of the target. Every element still meets
/// its updates in their order, so here the work may be cut by the number of threads.
fn merge_on_threads(walk: &Walk, each: RunLoop, target: &mut Tensor, source: &[u8], origins: &dyn Origins) {
    const LEAST_ROW: usize = 8;
    let (size, len) = (target.dtype().size(), target.len());
    let is_worth_it = |&row: &usize| row >= LEAST_ROW && origins.count() * row * size > 4 * strided::TASK_BYTES;
    let row = walk.dense_len().filter(is_worth_it).filter(|&row| origins.start_rows_of(row));
    let share = row.map_or(len.max(1), |row| len.div_ceil(parallel::threads()).next_multiple_of(row));
    parallel::for_each(target.bytes_mut().chunks_mut(share * size).enumerate(), |(task, part)| {
        origins.visit(0..origins.count(), &mut |some| {
            if share < len {
                keep_those_within(some, task * share, share);
            }
            walk.apply(each, part, source, some);
        });
    });
}

/// Keeps the origins in `len` elements of the target from `start`, and counts from there. A branch would be mispredicted.
fn keep_those_within(origins: &mut Vec<Origin>, start: usize, len: usize) {
    let mut kept = 0;
    for index in 0..origins.len() {
        origins[kept] = (origins[index].0.wrapping_sub(start), origins[index].1);
        kept += usize::from(origins[kept].0 < len);
    }
    origins.truncate(kept);
}

pub(crate) fn read_all(tensors: &[Tensor], view: &View) -> Vec<Tensor> {
    tensors.iter().map(|tensor| tensor.read(view)).collect()
}
