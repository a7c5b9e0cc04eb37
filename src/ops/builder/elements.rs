//! What is known of single elements of short integer vectors, such as `[batch, i, 8]`, before the program runs.

use rustc_hash::FxHashMap;
use tpusim_hlo::{ArrayShape, Builtin, Op, Shape};
use tpusim_tensor::spec::{BinaryOp, UnaryOp};
use tpusim_tensor::{DType, Tensor};

use super::ranges::Range;
use super::{Tape, Val, ValId, fold};
use crate::Result;

/// How many operations that only move it an element is traced back through.
const MOVES: usize = 32;
/// How many levels of arithmetic it is traced back through.
const LEVELS: usize = 8;

/// An array, and a position in it.
type ElementAt = (ValId, usize);

/// A sum of multiples of elements. The key `None` stands for 1.
type LinearSum = FxHashMap<Option<ElementAt>, i64>;

impl Val<'_> {
    /// Each element that is known, although others may not be.
    pub fn known_elements(self) -> Result<Vec<Option<i64>>> {
        if let Some(tensor) = self.known()? {
            return Ok(tensor.to_i64_vec().into_iter().map(Some).collect());
        }
        let count = self.elements()?;
        let mut tape = self.builder.tape.borrow_mut();
        Ok((0..count).map(|index| tape.settled_element((self.id, index))).collect())
    }

    /// For a scalar that was only moved here, as a size is through a shape, the `s32` scalar that it came from.
    pub(super) fn unmoved(self) -> Self {
        let tape = self.builder.tape.borrow();
        let moves = std::iter::successors(Some((self.id, 0)), |&element| tape.moved_from(element)).take(MOVES);
        let scalars = moves.filter(|&(id, _)| tape.entries[id].shape == Shape::array(DType::S32, &[]));
        scalars.last().map_or(self, |(id, _)| Val { id, ..self })
    }

    /// By how much element `index` exceeds that of `other`, if the unknowns cancel, as in `(i + 1) * 4` and `i * 4`.
    pub fn known_difference(self, other: Val, index: usize) -> Option<i64> {
        let (tape, mut terms) = (self.builder.tape.borrow(), LinearSum::default());
        tape.add_terms((self.id, index), 1, LEVELS, &mut terms);
        tape.add_terms((other.id, index), -1, LEVELS, &mut terms);
        let constant = terms.remove(&None).unwrap_or(0);
        terms.values().all(|&factor| factor == 0).then_some(constant)
    }
}

impl Tape {
    /// A slice that takes only known elements from a partly known vector is itself known.
    pub(super) fn known_part(&mut self, op: &Op, operands: &[ValId], shape: &Shape) -> Option<Tensor> {
        let (Op::Slice(ranges), Some(array)) = (op, short_integers(shape)) else { return None };
        let [range] = ranges[..] else { return None };
        let indices = (range.start..range.limit).step_by(range.stride);
        let values: Option<Vec<i64>> = indices.map(|index| self.settled_element((operands[0], index))).collect();
        Some(Tensor::from_i64s(array.dtype, &array.dims, &values?))
    }

    /// The range of an element, in which the unknowns of a sum cancel, as in `n + (8 - n)`.
    pub(super) fn range_of_sum(&mut self, element: ElementAt) -> Range {
        let mut terms = LinearSum::default();
        self.add_terms(element, 1, LEVELS, &mut terms);
        let mut sum = Range::point(0.0);
        for (term, factor) in terms {
            let own = term.map_or(Range::point(1.0), |term| self.element_range(term));
            let term = own.binary(BinaryOp::Multiply, Range::point(factor as f64), DType::S64);
            sum = sum.binary(BinaryOp::Add, term, DType::S64);
        }
        sum.meet(self.element_range(element))
    }

    /// An element that is known, or that arithmetic on a partly bounded shape leaves only one value for.
    fn settled_element(&mut self, element: ElementAt) -> Option<i64> {
        let may_settle = !self.sizes.is_empty() && short_integers(&self.entries[element.0].shape).is_some();
        self.known_element(element).or_else(|| may_settle.then(|| self.range_of_sum(element).only())?)
    }

    fn known_element(&self, element: ElementAt) -> Option<i64> {
        let (id, index) = self.source(element);
        short_integers(&self.entries[id].shape)?;
        self.entries[id].value.as_tensor()?.to_i64_vec().get(index).copied()
    }

    /// Where an element was computed.
    fn source(&self, element: ElementAt) -> ElementAt {
        std::iter::successors(Some(element), |&element| self.moved_from(element)).take(MOVES).last().unwrap_or(element)
    }

    fn moved_from(&self, (id, index): ElementAt) -> Option<ElementAt> {
        let entry = &self.entries[id];
        let (array, recipe) = (short_integers(&entry.shape)?, entry.recipe.as_ref()?);
        let first = *recipe.operands.first().filter(|_| entry.value.as_tensor().is_none())?;
        if index >= array.elements() {
            return None;
        }
        let operand = |id: ValId| short_integers(&self.entries[id].shape);
        match &recipe.op {
            Op::Reshape => Some((first, index)),
            Op::Convert if matches!(array.dtype, DType::S32 | DType::S64) => operand(first).map(|_| (first, index)),
            Op::Broadcast { .. } if operand(first)?.elements() == 1 => Some((first, 0)),
            Op::Slice(ranges) => {
                let from = operand(first)?;
                let position = |axis: usize| index / inner(array, axis) % array.dims[axis];
                let offset =
                    |axis: usize| (ranges[axis].start + position(axis) * ranges[axis].stride) * inner(from, axis);
                Some((first, (0..array.rank()).map(offset).sum()))
            }
            &Op::Concatenate { dimension } => {
                let run = |array: &ArrayShape| array.dims[dimension] * inner(array, dimension);
                let (row, mut offset) = (index / run(array), index % run(array));
                for &part in &recipe.operands {
                    let run = run(operand(part)?);
                    let Some(beyond) = offset.checked_sub(run) else { return Some((part, row * run + offset)) };
                    offset = beyond;
                }
                None
            }
            _ => None,
        }
    }

    /// Adds `factor` times an element to a sum.
    fn add_terms(&self, element: ElementAt, factor: i64, levels: usize, terms: &mut LinearSum) {
        let element = self.source(element);
        let known = self.known_element(element);
        if let Some(parts) = self.linear_parts(element).filter(|_| known.is_none() && levels > 0) {
            for (part, own) in parts {
                self.add_terms(part, factor.wrapping_mul(own), levels - 1, terms);
            }
        } else {
            let sum = terms.entry(known.is_none().then_some(element)).or_default();
            *sum = sum.wrapping_add(factor.wrapping_mul(known.unwrap_or(1)));
        }
    }

    /// The elements that this one is a sum of multiples of, each with its factor.
    fn linear_parts(&self, (id, index): ElementAt) -> Option<Vec<(ElementAt, i64)>> {
        let recipe = self.entries[id].recipe.as_ref()?;
        let operand = |position: usize| (recipe.operands[position], index);
        let scaled = |by: usize| Some(vec![(operand(1 - by), self.known_element(operand(by))?)]);
        match recipe.op {
            Op::Unary(UnaryOp::Negate) => Some(vec![(operand(0), -1)]),
            Op::Binary(BinaryOp::Add) => Some(vec![(operand(0), 1), (operand(1), 1)]),
            Op::Binary(BinaryOp::Subtract) => Some(vec![(operand(0), 1), (operand(1), -1)]),
            Op::Binary(BinaryOp::Multiply) => scaled(0).or_else(|| scaled(1)),
            _ if recipe.op.builtin() == Some(Builtin::Require) => Some(vec![(operand(1), 1)]),
            _ => None,
        }
    }
}

/// How many elements lie between two that are neighbours along `axis`.
fn inner(array: &ArrayShape, axis: usize) -> usize {
    array.dims[axis + 1..].iter().product()
}

fn short_integers(shape: &Shape) -> Option<&ArrayShape> {
    shape.as_array().filter(|array| array.dtype.is_integer() && fold::is_small(shape))
}
