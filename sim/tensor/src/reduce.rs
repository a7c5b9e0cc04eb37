//! Reductions over whole axes.

use smallvec::SmallVec;

use crate::combine::{Combiner, Loops, read_all};
use crate::elementwise::kernel::vectorized;
use crate::elementwise::{Bound, Program};
use crate::movement::{concatenate, fill};
use crate::spec::BinaryOp;
use crate::{DType, Dims, Result, Tensor, View, elementwise, parallel};

/// Long reductions go in pieces, whose totals are reduced in turn: that bounds the error and gives threads work.
const PIECE_ELEMENTS: usize = 4096;
pub const PIECE_ROWS: usize = 64;
const TASK_ELEMENTS: usize = 32 << 10;
/// Up to here a general reducer sees the elements one after the other, as on XLA's CPU backend.
pub const SEQUENTIAL_ROWS: usize = 32;

/// Reduces `axes` of every input. Narrow types accumulate in their wide form and round once.
pub fn reduce(inputs: &[Tensor], inits: &[Tensor], axes: &[usize], combiner: Combiner<'_>) -> Result<Vec<Tensor>> {
    let whole = inputs[0].whole();
    let kept = whole.other_axes(&[axes]);
    let dims: Dims = kept.iter().map(|&axis| whole.dims[axis]).collect();
    match combiner {
        _ if whole.is_empty() => Ok(inits.iter().map(|init| fill(init, &dims)).collect()),
        Combiner::Binary(op) => {
            let wide = inputs[0].convert(inputs[0].dtype().wide());
            fold_axes(Terms::Stored(wide), whole.dims(), axes, op, &inits[0]).map(|total| vec![total])
        }
        _ => {
            let mut order = whole.other_axes(&[&kept]);
            order.extend(kept);
            let columns: usize = dims.iter().product();
            let as_rows = |x: &Tensor| x.read(&whole.select_axes(&order)).reshaped(&[x.len() / columns, columns]);
            let totals = reduce_rows(inputs.iter().map(as_rows).collect(), inits, combiner)?;
            Ok(totals.into_iter().map(|total| total.reshaped(&dims)).collect())
        }
    }
}

/// As [`reduce`], of an input of `dims` that `program` yields in its wide form. It is not empty, and is never stored whole.
pub fn reduce_yield(
    (program, tensors): (&Program, &[&Tensor]),
    dims: &[usize],
    init: &Tensor,
    axes: &[usize],
    op: BinaryOp,
) -> Result<Tensor> {
    if axes.iter().all(|&axis| dims[axis] == 1) {
        return fold_axes(Terms::Stored(program.run_single(tensors, dims)?), dims, axes, op, init);
    }
    let bound = program.bind(tensors, dims.iter().product())?;
    fold_axes(Terms::Yielded(Box::new(bound)), dims, axes, op, init)
}

/// The stretches of neighbouring reduced axes, in the order in which they are folded: each from `[outer, rows, inner]` to
/// `[outer, 1, inner]`.
pub fn stretches(dims: &[usize], axes: &[usize]) -> impl Iterator<Item = [usize; 3]> + use<> {
    let (mut stretches, mut rows, mut inner) = (SmallVec::<[_; 2]>::new(), 1, 1);
    for (axis, &size) in dims.iter().enumerate().rev() {
        if axes.contains(&axis) {
            rows *= size;
        } else if size > 1 {
            stretches.push([dims[..=axis].iter().product(), rows, inner]);
            (rows, inner) = (1, inner * size);
        }
    }
    stretches.push([1, rows, inner]);
    stretches.into_iter().filter(|&[_, rows, _]| rows > 1)
}

/// Folds one of the [`stretches`] on this thread, for a caller that has only bytes.
pub struct PlainFold {
    loops: Loops,
    inner: usize,
    row_bytes: usize,
}

impl PlainFold {
    /// `None` unless the type is its own wide form, and `op` is defined for it.
    pub fn new(op: BinaryOp, dtype: DType, inner: usize) -> Option<PlainFold> {
        let loops = Loops::of(op, dtype).ok().filter(|_| dtype.wide() == dtype)?;
        Some(PlainFold { loops, inner, row_bytes: inner * dtype.size() })
    }

    pub fn run(&self, totals: &mut [u8], terms: &[u8]) {
        let (rows, piece) = (terms.len() / totals.len(), piece_rows(self.inner));
        if rows <= piece {
            return (self.loops.fold)(totals, terms, rows, self.inner);
        }
        let bytes = rows.div_ceil(piece) * self.row_bytes;
        let mut words = SmallVec::<[u64; 8]>::from_elem(0, bytes.div_ceil(8));
        let subtotals = &mut bytemuck::cast_slice_mut(&mut words)[..bytes];
        for (total, matrix) in totals.chunks_mut(self.row_bytes).zip(terms.chunks(rows * self.row_bytes)) {
            let pieces = subtotals.chunks_mut(self.row_bytes).zip(matrix.chunks(piece * self.row_bytes));
            pieces.for_each(|(subtotal, piece)| self.run(subtotal, piece));
            self.run(total, subtotals);
        }
    }
}

fn piece_rows(inner: usize) -> usize {
    if inner == 1 { PIECE_ELEMENTS } else { PIECE_ROWS }
}

/// The largest or smallest `f32` of each line along the last axis, which is not empty, and its `s32` index. The first
/// NaN wins, and else the first among equals.
pub fn arg_extreme(x: &Tensor, largest: bool) -> [Tensor; 2] {
    let (dims, len) = (&x.dims()[..x.rank() - 1], x.dims()[x.rank() - 1]);
    let (mut values, mut indices) = (Tensor::blank(DType::F32, dims), Tensor::blank(DType::S32, dims));
    let per_task = TASK_ELEMENTS.div_ceil(len);
    let results =
        values.as_mut_slice::<i32>().chunks_mut(per_task).zip(indices.as_mut_slice::<i32>().chunks_mut(per_task));
    parallel::for_each(results.zip(x.as_slice::<i32>().chunks(per_task * len)), |((values, indices), lines)| {
        vectorized!(for ((value, index), line) in values.iter_mut().zip(indices).zip(lines.chunks_exact(len)) {
            let winner = find_winner(line, largest);
            (*value, *index) = (line[winner], winner as i32);
        });
    });
    [values, indices]
}

/// Of the bits of floats. Integers that rise towards the winner can be compared in any order, and so in vectors.
#[inline(always)]
fn find_winner(line: &[i32], largest: bool) -> usize {
    #[inline(always)]
    fn rank(bits: i32, flip: i32) -> i32 {
        let (size, sign) = (bits & i32::MAX, bits >> 31 ^ flip);
        let if_nan = (f32::INFINITY.to_bits() as i32 - size) >> 31;
        ((size ^ sign) - sign).max(if_nan ^ i32::MIN)
    }
    let (flip, mut best, mut left, mut from_end) = (i32::from(largest) - 1, i32::MIN, line.len() as i32, 0);
    for &bits in line {
        best = best.max(rank(bits, flip));
    }
    for &bits in line {
        from_end = from_end.max(left & -i32::from(rank(bits, flip) == best));
        left -= 1;
    }
    line.len() - from_end as usize
}

/// The sum over `axes`.
pub(crate) fn sum(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let zero = Tensor::zeros(x.dtype(), &[]);
    Ok(reduce(std::slice::from_ref(x), &[zero], axes, Combiner::Binary(BinaryOp::Add))?.remove(0))
}

/// What is to be reduced, in its wide form.
enum Terms<'a> {
    Stored(Tensor),
    Yielded(Box<Bound<'a>>),
}

/// Folds each of the [`stretches`], and then takes in `init`.
fn fold_axes(terms: Terms<'_>, dims: &[usize], axes: &[usize], op: BinaryOp, init: &Tensor) -> Result<Tensor> {
    let wide = init.dtype().wide();
    let loops = Loops::of(op, wide)?;
    let fold = |terms, stretch| fold_middle(terms, wide, stretch, loops);
    let Terms::Stored(total) = stretches(dims, axes).fold(terms, fold) else {
        unreachable!("a yielded input has an axis to fold");
    };
    let kept: Dims = View::dense(dims).other_axes(&[axes]).iter().map(|&axis| dims[axis]).collect();
    Ok(elementwise::binary(op, &init.convert(wide), &total.reshaped(&kept))?.convert(init.dtype()))
}

/// From `[outer, rows, inner]` to `[outer, 1, inner]`.
fn fold_middle(mut terms: Terms<'_>, dtype: DType, [outer, mut rows, inner]: [usize; 3], loops: Loops) -> Terms<'_> {
    let (piece, row_bytes) = (piece_rows(inner), inner * dtype.size());
    while rows > 1 {
        let pieces = rows.div_ceil(piece);
        let mut out = Tensor::blank(dtype, &[outer, pieces, inner]);
        let per_task = TASK_ELEMENTS.div_ceil(rows.min(piece) * inner);
        let first_row = |total: usize| total / pieces * rows + total % pieces * piece;
        parallel::for_each(out.bytes_mut().chunks_mut(per_task * row_bytes).enumerate(), |(task, totals)| {
            let first = task * per_task;
            let (start, end) = (first_row(first), first_row(first + totals.len() / row_bytes));
            let mut room;
            let source = match &terms {
                Terms::Stored(x) => &x.bytes()[start * row_bytes..end * row_bytes],
                Terms::Yielded(program) => {
                    room = Tensor::blank(dtype, &[end - start, inner]);
                    program.fill_range(&mut [room.bytes_mut()], start * inner, (end - start) * inner);
                    room.bytes()
                }
            };
            if pieces == 1 {
                return (loops.fold)(totals, source, rows, inner);
            }
            for (number, total) in (first..).zip(totals.chunks_mut(row_bytes)) {
                let (from, to) = (first_row(number) - start, first_row(number + 1) - start);
                (loops.fold)(total, &source[from * row_bytes..to * row_bytes], to - from, inner);
            }
        });
        (terms, rows) = (Terms::Stored(out), pieces);
    }
    terms
}

/// Reduces the rows of matrices with any combiner. Neighbouring rows are paired off while there are many, so that
/// each call of the combiner covers many elements, and their order is kept.
fn reduce_rows(mut matrices: Vec<Tensor>, inits: &[Tensor], combiner: Combiner<'_>) -> Result<Vec<Tensor>> {
    let rows_of = |matrices: &[Tensor], start: usize, step: usize, count: usize| {
        let mut view = View::dense(matrices[0].dims());
        view.restrict(0, start, step, count);
        read_all(matrices, &view)
    };
    while let rows = matrices[0].dims()[0]
        && rows > SEQUENTIAL_ROWS
    {
        let mut paired = combiner.apply(rows_of(&matrices, 0, 2, rows / 2), rows_of(&matrices, 1, 2, rows / 2))?;
        if rows % 2 == 1 {
            let last = rows_of(&matrices, rows - 1, 1, 1);
            paired = paired.into_iter().zip(last).map(|(body, last)| concatenate(&[body, last], 0)).collect();
        }
        matrices = paired;
    }
    let (rows, columns) = (matrices[0].dims()[0], matrices[0].dims()[1]);
    let start = inits.iter().map(|init| fill(init, &[1, columns])).collect();
    (0..rows).try_fold(start, |totals, row| combiner.apply(totals, rows_of(&matrices, row, 1, 1)))
}
