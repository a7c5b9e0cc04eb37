//! Products and reductions, summed in the order of the kernels.

use tpusim_tensor::combine::LANES;
use tpusim_tensor::elementwise::Op;
use tpusim_tensor::product::{PlainDot, TINY_WORK};
use tpusim_tensor::reduce::{PIECE_ROWS, PlainFold, stretches};
use tpusim_tensor::spec::{BinaryOp, DotDims};
use tpusim_tensor::{Dims, View};

use crate::calls::Call;
use crate::long::MOST_FOR_ANY_WORK;
use crate::{Array, Buffer, Emitter, Long};

/// What an operand of a product is a view of.
pub enum Factor {
    Small(Array),
    /// A temporary, or a tensor that the code never writes.
    Stored(Buffer),
}

impl Emitter<'_> {
    /// A product that the kernel computes, on this thread.
    pub fn dot_by_kernel(&mut self, dot: PlainDot, factors: [Factor; 2]) -> Option<Array> {
        let len = Some(dot.dims().iter().product()).filter(|&len| Array::can_hold(dot.dtype(), len))?;
        let mut place = |side: usize| {
            let buffer = match &factors[side] {
                Factor::Small(array) => {
                    let row = Buffer::exchange_row(side + 1, array.dtype, array.count());
                    self.store_all(row, array).map(|()| row)?
                }
                Factor::Stored(buffer) => *buffer,
            };
            // A kernel that panics, or is stopped, can't unwind through the code.
            (buffer.dtype() == dot.dtype() && dot.extent(side) <= buffer.count() && dot.is_one_task()).then_some(buffer)
        };
        let (factors, result) = ([place(0)?, place(1)?], Buffer::exchange_row(0, dot.dtype(), len));
        self.call(Call::product(dot, result, factors)?);
        self.load(result, 0..len)
    }

    /// Only a product so small that the kernel adds one term after the other.
    pub fn dot(&mut self, [lhs, rhs]: [(&Array, &[usize]); 2], dims: &DotDims) -> Option<Array> {
        let (a, [batch, rows, depth]) = as_matrices(lhs, &dims.lhs_batch, &dims.lhs_contracting);
        let (b, [_, columns, _]) = as_matrices(rhs, &dims.rhs_batch, &dims.rhs_contracting);
        let len = batch * rows * columns;
        if rows * columns * depth > TINY_WORK || !Array::can_hold(a.dtype, len) || a.dtype.bits() < 32 {
            return None;
        }
        let mut total = Array::filled(a.dtype, len, 0)?;
        for k in 0..depth {
            let left = a.pick((0..len).map(|at| at / columns * depth + k));
            let right = b.pick((0..len).map(|at| (at / (rows * columns) * columns + at % columns) * depth + k));
            let term = self.combine(BinaryOp::Multiply, &left, &right)?;
            total = self.combine(BinaryOp::Add, &total, &term)?;
        }
        Some(total)
    }

    pub fn reduce(
        &mut self,
        (x, dims): (&Array, &[usize]),
        init: &Array,
        axes: &[usize],
        op: BinaryOp,
    ) -> Option<Array> {
        let fold = |x: Array, [_, rows, inner]: [usize; 3]| self.fold_middle(&x, rows, inner, op);
        let total = stretches(dims, axes).try_fold(x.clone(), fold)?;
        self.combine(op, &init.pick(std::iter::repeat_n(0, total.count())), &total)
    }

    /// The kernel's totals, which have yet to take in the initial value.
    pub fn fold_long(&mut self, (x, dims): (&Long, &[usize]), axes: &[usize], op: BinaryOp) -> Option<Buffer> {
        (x.count() <= MOST_FOR_ANY_WORK).then_some(())?;
        let mut terms = self.store(std::slice::from_ref(x))?[0];
        for [outer, _, inner] in stretches(dims, axes) {
            let totals = self.temporary(x.dtype(), outer * inner)?;
            self.call(Call::fold(PlainFold::new(op, x.dtype(), inner)?, totals, terms)?);
            terms = totals;
        }
        Some(terms)
    }

    /// From `[_, rows, inner]` to `[_, 1, inner]`.
    fn fold_middle(&mut self, x: &Array, rows: usize, inner: usize, op: BinaryOp) -> Option<Array> {
        let outer = x.count() / (rows * inner);
        // Of each matrix of `x`, which has `len` elements: `count` of them from `start`.
        let part = |x: &Array, len: usize, start: usize, count: usize| {
            x.pick((0..outer).flat_map(|matrix| matrix * len + start..matrix * len + start + count))
        };
        if inner > 1 && rows > PIECE_ROWS {
            return None;
        }
        let width = if inner == 1 && rows >= LANES { LANES } else { inner };
        let (len, mut total) = (rows * inner, part(x, rows * inner, 0, width));
        for row in 1..len / width {
            total = self.combine(op, &total, &part(x, len, row * width, width))?;
        }
        while let lanes = total.count() / outer
            && lanes > inner
        {
            total = self.combine(op, &part(&total, lanes, 0, lanes / 2), &part(&total, lanes, lanes / 2, lanes / 2))?;
        }
        (len / width * width..len).try_fold(total, |total, place| self.combine(op, &total, &part(x, len, place, 1)))
    }

    fn combine(&mut self, op: BinaryOp, a: &Array, b: &Array) -> Option<Array> {
        self.apply(Op::Binary(op), &[a, b], a.dtype)
    }
}

/// An operand as `[batch, free, contracted]`, and those three sizes.
fn as_matrices((x, dims): (&Array, &[usize]), batch: &[usize], contracting: &[usize]) -> (Array, [usize; 3]) {
    let free: Dims = (0..dims.len()).filter(|axis| !batch.contains(axis) && !contracting.contains(axis)).collect();
    let groups = [batch, &free, contracting];
    let sizes = groups.map(|axes| axes.iter().map(|&axis| dims[axis]).product());
    (x.viewed(&View::dense(dims).select_axes(&groups.concat())), sizes)
}
