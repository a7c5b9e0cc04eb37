//! One nest of loops over a box, which computes its terms a few vectors at a time.

use cranelift_codegen::ir::{Block, InstBuilder, Value, condcodes::IntCC, types};
use tpusim_tensor::{DType, Dims};

use super::MOST_FOR_ANY_WORK;
use super::place::Place;
use super::terms::{Term, Terms};
use crate::array::WIDTH;
use crate::memory::Shift;
use crate::{Array, Buffer, Emitter};

pub(super) struct Pass {
    pub terms: Terms,
    pub outputs: Vec<Output>,
}

pub(super) struct Output {
    pub term: usize,
    /// The number of its [`Target`].
    pub target: usize,
    pub place: Place,
}

/// A buffer, from some element on.
pub(super) type Target = (Buffer, Option<Shift>);

/// A loop of the nest. Its index goes up by `step` but never beyond `last`, so the last trip may do some work again.
struct Counter {
    axis: usize,
    step: usize,
    last: usize,
    head: Block,
    index: Value,
}

/// The points of the box that one trip of the nest computes: `len` along `axis`.
struct Strip {
    counters: Vec<Counter>,
    axis: Option<usize>,
    len: usize,
}

impl Pass {
    /// The box, with neighbouring axes made one wherever all loads and stores allow it. The outer is then 1.
    fn merged_dims(&self) -> Dims {
        let loads = self.terms.list.iter().filter_map(|it| if let Term::Load(_, at) = it { Some(at) } else { None });
        let places = Vec::from_iter(loads.chain(self.outputs.iter().map(|output| &output.place)));
        let (whole, mut dims) = (&self.terms.box_dims, self.terms.box_dims.clone());
        for axis in 1..dims.len() {
            if places.iter().all(|place| place.steps[axis - 1] == place.steps[axis] * whole[axis] as isize) {
                (dims[axis - 1], dims[axis]) = (1, dims[axis - 1] * dims[axis]);
            }
        }
        dims
    }
}

impl Emitter<'_> {
    pub(super) fn run_pass(&mut self, pass: Pass, targets: &[Target]) -> Option<()> {
        let (strip, mut arrays) = (self.begin_nest(&pass), Vec::<Array>::new());
        for term in &pass.terms.list {
            arrays.push(match term {
                Term::Load(source, _)
                    if source.buffer.dtype() == DType::Pred && source.buffer.count() > MOST_FOR_ANY_WORK =>
                {
                    return None;
                }
                Term::Load(source, place) => {
                    let (shift, mut places) = self.locate_strip(&strip, place, source.shift)?;
                    places.dedup();
                    let loaded = self.load_shifted(source.buffer, Some(shift), &places)?;
                    self.is_current(source).then(|| loaded.pick((0..places.len()).cycle().take(strip.len)))?
                }
                &Term::Repeated(dtype, lane) => Array { dtype, lanes: vec![lane; strip.len] },
                Term::Applied(op, operands, dtype) => {
                    self.apply(*op, &Vec::from_iter(operands.iter().map(|&it| &arrays[it])), *dtype)?
                }
            });
        }
        for output in &pass.outputs {
            let (buffer, start) = targets[output.target];
            let (shift, places) = self.locate_strip(&strip, &output.place, start)?;
            self.store_shifted(buffer, Some(shift), &places, &arrays[output.term])?;
        }
        strip.counters.iter().rev().for_each(|counter| self.end_counter(counter));
        Some(())
    }

    fn begin_nest(&mut self, pass: &Pass) -> Strip {
        /// A short body is repeated until it has about so many vectors, which outweigh the counting.
        const VECTORS: usize = 48;
        const MOST_REPEATS: usize = 8;
        let dims = pass.merged_dims();
        let longest = (0..dims.len()).max_by_key(|&axis| dims[axis]);
        let along = dims.len().checked_sub(1).filter(|&last| dims[last] >= WIDTH).or(longest);
        let is_dense = along.is_some_and(|axis| pass.outputs.iter().all(|output| output.place.steps[axis] == 1));
        let repeats = if is_dense { (VECTORS / pass.terms.list.len()).clamp(1, MOST_REPEATS) } else { 1 };
        let len = along.map_or(1, |axis| strip_len(dims[axis], repeats));
        let outer = (0..dims.len()).filter(|&axis| Some(axis) != along).map(|axis| (axis, 1));
        let loops = outer.chain(along.map(|axis| (axis, len))).filter(|&(axis, step)| dims[axis] > step);
        let counters = loops.map(|(axis, step)| self.begin_counter(axis, step, dims[axis] - step)).collect();
        Strip { counters, axis: along, len }
    }

    fn begin_counter(&mut self, axis: usize, step: usize, last: usize) -> Counter {
        let (head, zero) = (self.builder.create_block(), self.builder.ins().iconst(types::I64, 0));
        let index = self.builder.append_block_param(head, types::I64);
        self.builder.ins().jump(head, &[zero.into()]);
        self.builder.switch_to_block(head);
        Counter { axis, step, last, head, index }
    }

    fn end_counter(&mut self, &Counter { step, last, head, index, .. }: &Counter) {
        let mut next = self.builder.ins().iadd_imm_u(index, step as i64);
        if !last.is_multiple_of(step) {
            let last = self.builder.ins().iconst(types::I64, last as i64);
            next = self.builder.ins().umin(next, last);
        }
        let goes_on = self.builder.ins().icmp_imm_u(IntCC::UnsignedLessThan, index, last as i64);
        let after = self.builder.create_block();
        self.builder.ins().brif(goes_on, head, &[next.into()], after, &[]);
        self.builder.switch_to_block(after);
    }

    /// The strip's elements, as what the counters add to `start` and as places from there.
    fn locate_strip(&mut self, strip: &Strip, place: &Place, start: Option<Shift>) -> Option<(Shift, Vec<usize>)> {
        let mut shift = start.unwrap_or_else(|| Shift { value: self.builder.ins().iconst(types::I64, 0), most: 0 });
        let mut first = place.first;
        for counter in &strip.counters {
            let step = place.steps[counter.axis];
            let (reach, moved) =
                (step * counter.last as isize, self.builder.ins().imul_imm_s(counter.index, step as i64));
            let forward = self.builder.ins().iadd_imm_s(moved, -reach.min(0) as i64);
            shift =
                Shift { value: self.builder.ins().iadd(shift.value, forward), most: shift.most + reach.unsigned_abs() };
            first += reach.min(0);
        }
        let step = strip.axis.map_or(0, |axis| place.steps[axis]);
        let places = (0..strip.len as isize).map(|index| usize::try_from(first + index * step).ok());
        Some((shift, places.collect::<Option<_>>()?))
    }
}

/// Whole vectors, at most `repeats` of them, so that equal strips cover `len` with little overlap.
fn strip_len(len: usize, repeats: usize) -> usize {
    let vectors = len.div_ceil(WIDTH);
    let strips = vectors.div_ceil(repeats).max(if len.is_multiple_of(WIDTH) { 1 } else { 2 });
    (vectors.div_ceil(strips) * WIDTH).min(len)
}
