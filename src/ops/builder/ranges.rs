//! The least and the greatest that a value can be, before the program runs. That gives a computed size its bound.

use smallvec::{SmallVec, smallvec};
use tpusim_hlo::eval::{self, Numerics};
use tpusim_hlo::{Builtin, ComputationId, Op, Shape, Value};
use tpusim_tensor::spec::{BinaryOp, Comparison, UnaryOp};
use tpusim_tensor::{DType, Tensor};

use super::{Tape, Val, ValId, fold};

/// Both ends are included. An end that only a wide type's own limit would give is infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Range {
    pub low: f64,
    pub high: f64,
}

/// One for each element of a small array, or one for all.
pub(super) type Ranges = SmallVec<[Range; 1]>;

/// An element's range, from those of the operands at its place.
type RangeRule<'r> = dyn Fn(&dyn Fn(usize) -> Range) -> Range + 'r;

const ANY: Range = Range { low: f64::NEG_INFINITY, high: f64::INFINITY };

impl Range {
    pub(super) fn point(value: f64) -> Range {
        Range { low: value, high: value }
    }

    pub fn only(self) -> Option<i64> {
        (self.low == self.high).then_some(self.low as i64)
    }

    pub(super) fn hull(self, other: Range) -> Range {
        Range { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub(super) fn meet(self, other: Range) -> Range {
        Range { low: self.low.max(other.low), high: self.high.min(other.high) }
    }

    /// For a function that never falls.
    fn map(self, function: impl Fn(f64) -> f64) -> Range {
        Range { low: function(self.low), high: function(self.high) }
    }

    /// For a function whose extremes lie at the ends of its operands. Zero times infinity counts as zero.
    fn corners(self, other: Range, function: impl Fn(f64, f64) -> f64) -> Range {
        let pairs = [(self.low, other.low), (self.low, other.high), (self.high, other.low), (self.high, other.high)];
        let results = pairs.map(|(x, y)| function(x, y)).map(|result| if result.is_nan() { 0.0 } else { result });
        results.map(Range::point).into_iter().reduce(Range::hull).unwrap_or(ANY)
    }

    pub(super) fn binary(self, op: BinaryOp, other: Range, dtype: DType) -> Range {
        let points = self.only().zip(other.only());
        match op {
            BinaryOp::Add => Range { low: self.low + other.low, high: self.high + other.high },
            BinaryOp::Subtract => Range { low: self.low - other.high, high: self.high - other.low },
            BinaryOp::Multiply => self.corners(other, |x, y| x * y),
            BinaryOp::Divide if other.low > 0.0 || other.high < 0.0 => self.corners(other, |x, y| x / y),
            // Where the divisor may be zero, a quotient of integers may be -1.
            BinaryOp::Divide if dtype.is_signed() && self.low >= 0.0 && other.low >= 0.0 => Range { low: -1.0, ..self },
            BinaryOp::Remainder if dtype.is_integer() && other.low > 0.0 => match points {
                Some((x, y)) => Range::point((x % y) as f64),
                None => self.hull(Range::point(0.0)).meet(Range { low: 1.0 - other.high, high: other.high - 1.0 }),
            },
            BinaryOp::Maximum => self.corners(other, f64::max),
            BinaryOp::Minimum => self.corners(other, f64::min),
            BinaryOp::And if dtype == DType::Pred => self.corners(other, f64::min),
            BinaryOp::Or if dtype == DType::Pred => self.corners(other, f64::max),
            BinaryOp::Xor if let Some((x, y)) = points => Range::point((x ^ y) as f64),
            _ => ANY,
        }
    }

    fn unary(self, op: UnaryOp, dtype: DType) -> Range {
        match op {
            UnaryOp::Negate => Range { low: -self.high, high: -self.low },
            UnaryOp::Abs => Range { low: self.low.max(-self.high).max(0.0), high: self.high.max(-self.low) },
            UnaryOp::Not if dtype == DType::Pred => Range { low: 1.0 - self.high, high: 1.0 - self.low },
            UnaryOp::Ceil => self.map(f64::ceil),
            UnaryOp::Floor => self.map(f64::floor),
            UnaryOp::RoundToEven => self.map(f64::round_ties_even),
            UnaryOp::Sign => Range { low: -1.0, high: 1.0 },
            _ => ANY,
        }
    }

    fn compare(self, direction: Comparison, other: Range) -> Range {
        let (is_same, is_apart) = (self == other && self.only().is_some(), self.meet(other).is_empty());
        let (always, never) = match direction {
            Comparison::Eq => (is_same, is_apart),
            Comparison::Ne => (is_apart, is_same),
            Comparison::Lt => (self.high < other.low, self.low >= other.high),
            Comparison::Le => (self.high <= other.low, self.low > other.high),
            Comparison::Gt => return other.compare(Comparison::Lt, self),
            Comparison::Ge => return other.compare(Comparison::Le, self),
        };
        Range { low: f64::from(always), high: f64::from(!never) }
    }

    fn is_empty(self) -> bool {
        self.low > self.high
    }

    /// Rounded to a type. An integer that may wrap around may be anything.
    fn of_type(self, dtype: DType) -> Range {
        if self.low.is_nan() || self.high.is_nan() || self.low == f64::INFINITY || self.high == f64::NEG_INFINITY {
            return ANY.of_type(dtype);
        }
        let count = 2_f64.powi(dtype.bits().min(53) as i32);
        let low = if dtype.is_signed() { -count / 2.0 } else { 0.0 };
        let (whole, own) = (Range { low, high: low + count - 1.0 }, self.map(f64::trunc));
        let fits = |end: f64| (whole.low..=whole.high).contains(&end) || end.is_infinite() && dtype.bits() >= 32;
        match dtype {
            DType::F64 => self,
            DType::F32 => self.map(|end| f64::from(end as f32)),
            DType::Pred if self.low >= 0.0 && self.high <= 1.0 => self,
            DType::Pred => Range { low: 0.0, high: 1.0 },
            // Small whole numbers, such as those of a mask, are exact in narrow floats too.
            DType::F16 | DType::Bf16 if own == self && own.low >= -256.0 && own.high <= 256.0 => self,
            _ if !dtype.is_integer() => ANY,
            _ if fits(own.low) && fits(own.high) && (own.low >= 0.0 || dtype.is_signed()) => own,
            _ if dtype.bits() < 32 => whole,
            _ => Range { low: if dtype.is_signed() { ANY.low } else { 0.0 }, ..ANY },
        }
    }
}

impl Val<'_> {
    /// What element `index` of an array of integers can be.
    pub fn range(self, index: usize) -> Range {
        let element = (self.padded().id, index);
        self.builder.tape.borrow_mut().range_of_sum(element)
    }

    /// Its value, if it is a short array of integers for each of which its arithmetic leaves only one.
    pub fn settled(self) -> Option<Tensor> {
        let count = self.builder.tape.borrow().small_integers(self.id).filter(|_| !self.is_bounded())?;
        let values: Vec<i64> = (0..count).map(|index| self.range(index).only()).collect::<Option<_>>()?;
        Some(Tensor::from_i64s(self.dtype(), &self.dims().ok()?, &values))
    }

    /// What any of its elements can be.
    pub fn overall_range(self) -> Range {
        let id = self.padded().id;
        overall(self.builder.tape.borrow_mut().ranges(id))
    }
}

fn overall(ranges: &[Range]) -> Range {
    ranges.iter().copied().reduce(Range::hull).unwrap_or(Range::point(0.0))
}

fn at(ranges: &[Range], index: usize) -> Range {
    ranges.get(index).copied().unwrap_or_else(|| overall(ranges))
}

impl Tape {
    pub(super) fn note_size(&mut self, id: ValId, bound: usize) {
        let range = self.element_range((id, 0)).meet(Range { low: 0.0, high: bound as f64 });
        self.ranges.insert(id, smallvec![range]);
        self.sizes.insert(id);
    }

    /// Notes that `result` is one of `choices`.
    pub(super) fn note_choice(&mut self, result: ValId, choices: &[ValId]) {
        let Some(count) = self.small_integers(result) else { return };
        let mut either = |index| choices.iter().map(|&choice| self.element_range((choice, index))).reduce(Range::hull);
        let ranges = (0..count).filter_map(&mut either).collect();
        self.ranges.insert(result, ranges);
    }

    fn small_integers(&self, id: ValId) -> Option<usize> {
        let shape = &self.entries[id].shape;
        shape.as_array().filter(|array| array.dtype.is_integer() && fold::is_small(shape)).map(|array| array.elements())
    }

    pub(super) fn element_range(&mut self, (id, index): (ValId, usize)) -> Range {
        at(self.ranges(id), index)
    }

    fn ranges(&mut self, wanted: ValId) -> &Ranges {
        for id in self.ancestors([wanted], |id| !self.ranges.contains_key(&id)) {
            let entry = &self.entries[id];
            let mut ranges = self.derive(id).unwrap_or_else(|| smallvec![ANY]);
            if let Some(array) = entry.shape.as_array() {
                ranges.iter_mut().for_each(|range| *range = range.of_type(array.dtype));
            }
            if !fold::is_small(&entry.shape) {
                ranges = smallvec![overall(&ranges)];
            }
            self.ranges.insert(id, ranges);
        }
        &self.ranges[&wanted]
    }

    /// An entry's ranges, from those of its operands.
    fn derive(&self, id: ValId) -> Option<Ranges> {
        let entry = &self.entries[id];
        let (array, is_small) = (entry.shape.as_array()?, fold::is_small(&entry.shape));
        let (dtype, count) = (array.dtype, if is_small { array.elements() } else { 1 });
        if let Some(tensor) = entry.value.as_tensor() {
            let is_wanted = dtype.is_integer() || dtype == DType::Pred || dtype.is_float() && is_small;
            return is_wanted.then(|| tensor.to_f64_vec().into_iter().map(Range::point).collect());
        }
        let recipe = entry.recipe.as_ref()?;
        let operand = |position: usize| &self.ranges[&recipe.operands[position]];
        let operand_type = |position: usize| Some(self.entries[recipe.operands[position]].shape.as_array()?.dtype);
        let each =
            |rule: &RangeRule| Some((0..count).map(|index| rule(&|position| at(operand(position), index))).collect());
        match &recipe.op {
            &Op::Iota { dimension } => {
                Some(smallvec![Range { low: 0.0, high: array.dims[dimension].max(1) as f64 - 1.0 }])
            }
            &Op::Unary(op) => each(&|x| x(0).unary(op, dtype)),
            &Op::Binary(op) => each(&|x| x(0).binary(op, x(1), dtype)),
            &Op::Compare { direction, .. } if operand_type(0)?.is_integer() => each(&|x| x(0).compare(direction, x(1))),
            Op::Convert if dtype != DType::Pred => each(&|x| x(0)),
            Op::Clamp => each(&|x| x(1).corners(x(0), f64::max).corners(x(2), f64::min)),
            Op::Select => each(&|x| x(0).only().map_or(x(1).hull(x(2)), |holds| x(if holds == 1 { 1 } else { 2 }))),
            op if op.builtin() == Some(Builtin::Require) => Some(operand(1).clone()),
            Op::Reshape => Some(operand(0).clone()),
            Op::Broadcast { .. } | Op::Transpose { .. } | Op::Reverse { .. } | Op::Slice(_) => self.moved(id, 1),
            Op::Gather(_) | Op::DynamicSlice => self.moved(id, 1),
            Op::Pad(_) | Op::DynamicUpdateSlice => self.moved(id, 2),
            Op::Concatenate { .. } => self.moved(id, recipe.operands.len()),
            Op::Scatter { combine, .. } if self.overwrites(*combine) => {
                Some(smallvec![overall(operand(0)).hull(overall(operand(2)))])
            }
            Op::Reduce { reducer, .. } => {
                let (op, ..) = *self.reducers.iter().find(|known| known.2 == *reducer)?;
                let terms = self.entries[recipe.operands[0]].shape.as_array()?.elements() / array.elements().max(1);
                let (all, init) = (operand(0), overall(operand(1)));
                Some(smallvec![match op {
                    _ if array.elements() == 1 && all.len() == terms => {
                        all.iter().fold(init, |so_far, &next| so_far.binary(op, next, dtype))
                    }
                    BinaryOp::Add => overall(all).binary(BinaryOp::Multiply, Range::point(terms as f64), dtype),
                    BinaryOp::Maximum | BinaryOp::Minimum if terms > 0 => overall(all),
                    _ => ANY,
                }])
            }
            _ => None,
        }
    }

    fn overwrites(&self, combine: ComputationId) -> bool {
        let combine = &self.computations[combine];
        combine.parameters.get(1) == Some(&combine.root)
    }

    /// For an operation that only moves the elements of its first `count` operands: if all is small and the places are
    /// known, it is applied to their ranges' ends.
    fn moved(&self, id: ValId, count: usize) -> Option<Ranges> {
        let entry = &self.entries[id];
        let recipe = entry.recipe.as_ref()?;
        let (data, places) = recipe.operands.split_at(count);
        let ends = |end: fn(Range) -> f64| {
            let as_ends = |id: &ValId| {
                let shape = Some(&self.entries[*id].shape).filter(|shape| fold::is_small(shape))?.as_array()?;
                let ends: Vec<f64> = (0..shape.elements()).map(|index| end(at(&self.ranges[id], index))).collect();
                Some(Value::Array(Tensor::from_slice(&shape.dims, &ends)))
            };
            let known = |id: &ValId| Some(Value::Array(self.entries[*id].value.as_tensor()?.clone()));
            let mut operands: Vec<Value> =
                data.iter().map(as_ends).chain(places.iter().map(known)).collect::<Option<_>>()?;
            let shape = Some(Shape::array(DType::F64, &entry.shape.as_array()?.dims)).filter(fold::is_small)?;
            let moved = eval::evaluate(&self.computations, &recipe.op, &mut operands, &shape, Numerics::Exact).ok()?;
            Some(moved.as_tensor()?.to_f64_vec())
        };
        Some(match ends(|range| range.low).zip(ends(|range| range.high)) {
            Some((lows, highs)) => lows.into_iter().zip(highs).map(|(low, high)| Range { low, high }).collect(),
            None => smallvec![data.iter().map(|id| overall(&self.ranges[id])).reduce(Range::hull)?],
        })
    }
}
