//! Arrays that are too long for registers. Each is a formula until something needs it in memory, so that a chain of
//! elementwise operations, views and concatenations is one pass.

mod pass;
mod place;
mod storing;
mod terms;

use std::cell::RefCell;
use std::rc::Rc;

use tpusim_tensor::elementwise::{Kernel, Op};
use tpusim_tensor::{DType, Dims, Stream, View};

use crate::array::{Lane, vector_type};
use crate::calls::Call;
use crate::memory::Shift;
use crate::{Array, Buffer, Emitter};

/// A grid of 256 by 256 with a halo. Beyond it the kernels do better, with their wider vectors and their threads.
const MOST_LONG: usize = 264 * 264;
/// Beyond it, only what the code has vector instructions for is worth losing the threads: no kernel is called, no `pred` is
/// loaded, and no rows are picked from memory.
pub(crate) const MOST_FOR_ANY_WORK: usize = 1 << 14;
/// Formulas are walked by recursion.
const MOST_DEPTH: usize = 128;

/// Whoever holds a clone counts as a reader to come, for whom it is worth storing.
#[derive(Clone)]
pub struct Long(Rc<Node>);

struct Node {
    dtype: DType,
    /// The axes of a pass that stores it. Its readers see only the order of the elements.
    dims: Dims,
    depth: usize,
    formula: RefCell<Formula>,
}

enum Formula {
    Stored(Source),
    Repeated(Lane),
    Viewed(Long, View),
    /// So many elements of each part in turn, again and again.
    Joined(Vec<(usize, Long)>),
    Applied(Op, Vec<Long>),
}

/// A buffer as it was after so many writes.
#[derive(Clone, Copy)]
struct Source {
    buffer: Buffer,
    shift: Option<Shift>,
    writes: usize,
}

impl Formula {
    fn operands(&self) -> Vec<Long> {
        match self {
            Formula::Stored(_) | Formula::Repeated(_) => Vec::new(),
            Formula::Viewed(source, _) => vec![source.clone()],
            Formula::Joined(parts) => parts.iter().map(|(_, part)| part.clone()).collect(),
            Formula::Applied(_, operands) => operands.clone(),
        }
    }
}

impl Long {
    /// Whether so many elements of the type can be computed as one.
    pub fn can_hold(dtype: DType, len: usize) -> bool {
        vector_type(dtype).is_some() && (1..=MOST_LONG).contains(&len)
    }

    fn new(dtype: DType, dims: &[usize], formula: Formula) -> Long {
        let depth = formula.operands().iter().map(|operand| operand.depth() + 1).max().unwrap_or(0);
        Long(Rc::new(Node { dtype, dims: dims.into(), depth, formula: RefCell::new(formula) }))
    }

    pub(crate) fn repeated(dtype: DType, dims: &[usize], lane: Lane) -> Long {
        Long::new(dtype, dims, Formula::Repeated(lane))
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn count(&self) -> usize {
        self.0.dims.iter().product()
    }

    fn depth(&self) -> usize {
        if self.source().is_some() { 0 } else { self.0.depth }
    }

    fn source(&self) -> Option<Source> {
        if let Formula::Stored(source) = *self.0.formula.borrow() { Some(source) } else { None }
    }

    fn id(&self) -> *const Node {
        Rc::as_ptr(&self.0)
    }

    pub fn viewed(&self, view: &View) -> Long {
        Long::new(self.dtype(), view.dims(), Formula::Viewed(self.clone(), view.clone()))
    }

    /// The array of `dims` that `stream` makes of `sources`, unless it picks rows.
    pub fn streamed(stream: &Stream, sources: &[Long], dims: &[usize]) -> Option<Long> {
        let parts = match stream {
            Stream::Viewed { tensor, view } => return Some(sources[*tensor].viewed(view)),
            Stream::Joined(parts) => parts,
            Stream::Picked { .. } => return None,
        };
        let rounds = dims.iter().product::<usize>() / parts.iter().map(|part| part.0).sum::<usize>();
        let part = |(len, stream): &(usize, Stream)| Some((*len, Long::streamed(stream, sources, &[rounds, *len])?));
        Some(Long::new(sources[0].dtype(), dims, Formula::Joined(parts.iter().map(part).collect::<Option<_>>()?)))
    }
}

impl Emitter<'_> {
    /// The buffer's elements as they are now. Nothing can be compiled that reads them after the next write.
    pub fn long(&self, buffer: Buffer) -> Long {
        self.long_from(buffer, None)
    }

    pub(crate) fn long_from(&self, buffer: Buffer, shift: Option<Shift>) -> Long {
        let source = Source { buffer, shift, writes: self.writes(buffer) };
        Long::new(buffer.dtype(), &[buffer.count()], Formula::Stored(source))
    }

    pub fn lengthen(&mut self, array: &Array) -> Option<Long> {
        if array.lanes.iter().all(|&lane| lane == array.lanes[0]) {
            return Some(Long::repeated(array.dtype, &[array.count()], array.lanes[0]));
        }
        self.spill(array).map(|buffer| self.long(buffer))
    }

    /// The result of `op` as `dtype`, for operands with as many elements as `dims` has.
    pub fn apply_long(&mut self, op: Op, operands: &[Long], dtype: DType, dims: &[usize]) -> Option<Long> {
        let (source, len) = (operands.last()?.dtype(), dims.iter().product());
        let has_one_type = operands[usize::from(op == Op::Select)..].iter().all(|x| x.dtype() == source);
        let suits = |x: &Long| x.count() == len && Long::can_hold(x.dtype(), len);
        (has_one_type && operands.iter().all(suits) && Long::can_hold(dtype, len)).then_some(())?;
        if !self.has_vector_instructions(op, &Vec::from_iter(operands.iter().map(Long::dtype)), dtype) {
            let kernel = Kernel::of(op, source, dtype).filter(|_| len <= MOST_FOR_ANY_WORK)?;
            let inputs = self.store(operands)?;
            let out = self.temporary(dtype, len)?;
            self.call(Call::elementwise(kernel, out, &inputs)?);
            return Some(self.long(out));
        }
        if operands.iter().any(|operand| operand.depth() >= MOST_DEPTH) {
            self.store(operands)?;
        }
        Some(Long::new(dtype, dims, Formula::Applied(op, operands.to_vec())))
    }
}
