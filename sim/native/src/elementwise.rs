//! Elementwise operations: instructions where the result is exact, and a call of the kernel elsewhere.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use tpusim_tensor::DType;
use tpusim_tensor::elementwise::{Kernel, Op};
use tpusim_tensor::spec::{BinaryOp, Comparison, FloatOrder, UnaryOp};

use crate::array::{Array, Lane, WIDTH, scalar_type, vector_type};
use crate::calls::Call;
use crate::{Buffer, Emitter};

impl Emitter<'_> {
    /// The result of `op` as `dtype`, for operands of one length.
    pub fn apply(&mut self, op: Op, operands: &[&Array], dtype: DType) -> Option<Array> {
        let (source, len) = operands.last().map(|last| (last.dtype, last.count()))?;
        let has_one_type = operands[usize::from(op == Op::Select)..].iter().all(|x| x.dtype == source);
        if !has_one_type || operands.iter().any(|x| x.count() != len) || !Array::can_hold(dtype, len) {
            return None;
        }
        match (op, operands) {
            (Op::Convert | Op::Bitcast, [x]) if scalar_type(source) == scalar_type(dtype) => {
                return Some(Array { dtype, lanes: x.lanes.clone() });
            }
            (Op::Convert | Op::Bitcast, _) => {}
            (Op::Clamp, &[low, x, high]) => {
                let raised = self.apply(Op::Binary(BinaryOp::Maximum), &[low, x], dtype)?;
                return self.apply(Op::Binary(BinaryOp::Minimum), &[&raised, high], dtype);
            }
            (Op::Binary(op @ (BinaryOp::Maximum | BinaryOp::Minimum)), &[x, bound] | &[bound, x])
                if source == dtype && is_plain_bound(bound) =>
            {
                let direction = if op == BinaryOp::Maximum { Comparison::Le } else { Comparison::Gt };
                let compare = Op::Compare { direction, order: FloatOrder::Partial };
                let gives_way = self.apply(compare, &[x, bound], DType::Pred)?;
                return self.apply(Op::Select, &[&gives_way, bound, x], dtype);
            }
            // What has no kernel is an error, which the kernels report.
            _ => _ = Kernel::of(op, source, dtype)?,
        }
        if len > 1 && operands.iter().all(|x| x.lanes.iter().all(|&lane| lane == x.lanes[0])) {
            let firsts = Vec::from_iter(operands.iter().map(|x| x.pick([0])));
            return Some(self.apply(op, &Vec::from_iter(&firsts), dtype)?.pick(std::iter::repeat_n(0, len)));
        }
        let values = self.by_vectors(op, operands, dtype).or_else(|| self.by_scalars(op, operands, dtype));
        values.map(|values| Array::of_values(dtype, len, &values)).or_else(|| self.by_kernel(op, operands, dtype))
    }

    /// It finds out by emitting them for constants, which Cranelift drops since nothing reads the result.
    pub(crate) fn has_vector_instructions(&mut self, op: Op, types: &[DType], dtype: DType) -> bool {
        let ones = Vec::from_iter(types.iter().flat_map(|&dtype| Array::filled(dtype, WIDTH, 1)));
        matches!(op, Op::Convert | Op::Bitcast | Op::Clamp)
            || self.by_vectors(op, &Vec::from_iter(&ones), dtype).is_some()
    }

    fn by_vectors(&mut self, op: Op, operands: &[&Array], dtype: DType) -> Option<Vec<Value>> {
        let (source, len) = (operands[operands.len() - 1].dtype, operands[0].count());
        let ty = vector_type(dtype).filter(|_| Array::suits_vectors(source, len))?;
        let group = |first: usize| {
            let lanes = Vec::from_iter(operands.iter().map(|x| &x.lanes[first..len.min(first + WIDTH)]));
            let mut values = Vec::from_iter(lanes.iter().zip(operands).map(|(lanes, x)| self.vector(x.dtype, lanes)));
            if let Op::Binary(BinaryOp::ShiftLeft | BinaryOp::ShiftRightLogical | BinaryOp::ShiftRightArithmetic) = op {
                // A vector is shifted by one amount.
                let amount = Some(lanes[1][0]).filter(|amount| lanes[1].iter().all(|lane| lane == amount))?;
                values[1] = self.scalar(source, amount);
            }
            self.instructions(op, &values, (source, dtype), ty)
        };
        (0..len).step_by(WIDTH).map(group).collect()
    }

    fn by_scalars(&mut self, op: Op, operands: &[&Array], dtype: DType) -> Option<Vec<Value>> {
        let (source, ty) = (operands[operands.len() - 1].dtype, scalar_type(dtype)?);
        let element = |index: usize| {
            let values = Vec::from_iter(operands.iter().map(|x| self.scalar(x.dtype, x.lanes[index])));
            self.instructions(op, &values, (source, dtype), ty)
        };
        (0..operands[0].count()).map(element).collect()
    }

    fn by_kernel(&mut self, op: Op, operands: &[&Array], dtype: DType) -> Option<Array> {
        /// The kernels take this many elements at once, and any that are left over one by one.
        const KERNEL_WIDTH: usize = 8;
        let (source, len) = (operands[operands.len() - 1].dtype, operands[0].count());
        let kernel = Kernel::of(op, source, dtype)?;
        let padded = if len > 1 && kernel.is_vectorized(op) { len.next_multiple_of(KERNEL_WIDTH) } else { len };
        let (out, mut inputs) = (Buffer::exchange_row(0, dtype, padded), Vec::new());
        for (row, x) in (1..).zip(operands) {
            inputs.push(Buffer::exchange_row(row, x.dtype, padded));
            self.store_all(inputs[row - 1], &x.pick((0..padded).map(|index| index.min(len - 1))))?;
        }
        self.call(Call::elementwise(kernel, out, &inputs)?);
        Some(self.load(out, 0..padded)?.pick(0..len))
    }

    /// One scalar or vector of type `ty`, from elements of `source` to elements of `dtype`.
    fn instructions(&mut self, op: Op, values: &[Value], (source, dtype): (DType, DType), ty: Type) -> Option<Value> {
        match (op, values) {
            (Op::Unary(op), &[x]) => self.unary(op, x, source),
            (Op::Binary(op), &[a, b]) if source.is_float() => self.float_binary(op, a, b),
            (Op::Binary(op), &[a, b]) => self.integer_binary(op, a, b, source),
            (Op::Compare { direction, order }, &[a, b]) => self.compare(direction, order, [a, b], source),
            (Op::Select, &[condition, yes, no]) => Some(self.select(condition, yes, no)),
            (Op::Convert, &[x]) => self.convert(x, (source, dtype), ty),
            (Op::Bitcast, &[x]) if source.bits() == dtype.bits() => Some(self.reinterpret(ty, x)),
            _ => None,
        }
    }

    fn unary(&mut self, op: UnaryOp, x: Value, dtype: DType) -> Option<Value> {
        let is_vector = self.type_of(x).is_vector();
        let ins = self.builder.ins();
        Some(match (op, dtype.is_float()) {
            (UnaryOp::Abs, true) => ins.fabs(x),
            (UnaryOp::Negate, true) => ins.fneg(x),
            (UnaryOp::Sqrt, true) => ins.sqrt(x),
            (UnaryOp::Floor, true) => ins.floor(x),
            (UnaryOp::Ceil, true) => ins.ceil(x),
            (UnaryOp::RoundToEven, true) => ins.nearest(x),
            (UnaryOp::Rsqrt, true) => {
                let (root, one) = (ins.sqrt(x), self.number(dtype, 1, x)?);
                self.builder.ins().fdiv(one, root)
            }
            (UnaryOp::Abs, false) if dtype.is_signed() => ins.iabs(x),
            (UnaryOp::Sign, false) if dtype.is_signed() => {
                let [low, high] = [self.number(dtype, -1, x)?, self.number(dtype, 1, x)?];
                let raised = self.builder.ins().smax(x, low);
                self.builder.ins().smin(raised, high)
            }
            (UnaryOp::Negate, false) => ins.ineg(x),
            (UnaryOp::Not, false) if dtype == DType::Pred && !is_vector => ins.bxor_imm_u(x, 1),
            (UnaryOp::Not, false) => ins.bnot(x),
            _ => return None,
        })
    }

    fn float_binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        let ins = self.builder.ins();
        Some(match op {
            BinaryOp::Add => ins.fadd(a, b),
            BinaryOp::Subtract => ins.fsub(a, b),
            BinaryOp::Multiply => ins.fmul(a, b),
            BinaryOp::Divide => ins.fdiv(a, b),
            BinaryOp::Maximum => self.extreme(a, b, FloatCC::GreaterThan, b),
            BinaryOp::Minimum => self.extreme(a, b, FloatCC::LessThan, a),
            _ => return None,
        })
    }

    /// `a` if it is NaN, or `beats` `b`, or is equal to it while `decider` has its sign set. The CPU's own instructions
    /// would give another NaN.
    fn extreme(&mut self, a: Value, b: Value, beats: FloatCC, decider: Value) -> Value {
        let bits = self.reinterpret(self.type_of(decider).as_int(), decider);
        let zero = self.builder.ins().bxor(bits, bits);
        let is_negative = self.builder.ins().icmp(IntCC::SignedLessThan, bits, zero);
        let [is_nan, is_better, is_equal] = [(FloatCC::Unordered, a), (beats, b), (FloatCC::Equal, b)]
            .map(|(how, other)| self.builder.ins().fcmp(how, a, other));
        let wins_tie = self.builder.ins().band(is_equal, is_negative);
        let wins = self.builder.ins().bor(is_nan, is_better);
        let wins = self.builder.ins().bor(wins, wins_tie);
        self.select(wins, a, b)
    }

    fn integer_binary(&mut self, op: BinaryOp, a: Value, b: Value, dtype: DType) -> Option<Value> {
        let is_vector = self.type_of(a).is_vector();
        let ins = self.builder.ins();
        Some(match (op, dtype.is_signed()) {
            (BinaryOp::And, _) => ins.band(a, b),
            (BinaryOp::Or, _) => ins.bor(a, b),
            (BinaryOp::Xor, _) => ins.bxor(a, b),
            _ if dtype == DType::Pred => return None,
            (BinaryOp::Add, _) => ins.iadd(a, b),
            (BinaryOp::Subtract, _) => ins.isub(a, b),
            (BinaryOp::Multiply, _) => ins.imul(a, b),
            (BinaryOp::Maximum, true) => ins.smax(a, b),
            (BinaryOp::Maximum, false) => ins.umax(a, b),
            (BinaryOp::Minimum, true) => ins.smin(a, b),
            (BinaryOp::Minimum, false) => ins.umin(a, b),
            (BinaryOp::ShiftLeft | BinaryOp::ShiftRightLogical | BinaryOp::ShiftRightArithmetic, _) => {
                self.shift(op, a, b, dtype)?
            }
            (BinaryOp::Divide | BinaryOp::Remainder, _) if !is_vector => self.divide(op, a, b, dtype)?,
            _ => return None,
        })
    }

    /// By the width or more, everything is shifted out.
    fn shift(&mut self, op: BinaryOp, x: Value, amount: Value, dtype: DType) -> Option<Value> {
        let (top, zero) = (self.number(dtype, dtype.bits() as i64 - 1, amount)?, self.number(dtype, 0, x)?);
        let is_within = self.builder.ins().icmp(IntCC::UnsignedLessThanOrEqual, amount, top);
        let (shifted, beyond) = match op {
            BinaryOp::ShiftLeft => (self.builder.ins().ishl(x, amount), zero),
            BinaryOp::ShiftRightLogical => (self.builder.ins().ushr(x, amount), zero),
            _ => (self.builder.ins().sshr(x, amount), self.builder.ins().sshr(x, top)),
        };
        Some(self.builder.ins().select(is_within, shifted, beyond))
    }

    /// The CPU would trap on a divisor of 0, and on the least number over -1.
    fn divide(&mut self, op: BinaryOp, a: Value, b: Value, dtype: DType) -> Option<Value> {
        let (one, all_ones) = (self.number(dtype, 1, a)?, self.number(dtype, -1, a)?);
        let is_zero = self.builder.ins().icmp_imm_u(IntCC::Equal, b, 0);
        let (mut dividend, mut divisor) = (a, self.builder.ins().select(is_zero, one, b));
        if dtype.is_signed() {
            let (negates, negated) = (self.builder.ins().icmp(IntCC::Equal, b, all_ones), self.builder.ins().ineg(a));
            dividend = self.builder.ins().select(negates, negated, a);
            divisor = self.builder.ins().select(negates, one, divisor);
        }
        let (usual, by_zero) = match (op, dtype.is_signed()) {
            (BinaryOp::Divide, true) => (self.builder.ins().sdiv(dividend, divisor), all_ones),
            (BinaryOp::Divide, false) => (self.builder.ins().udiv(dividend, divisor), all_ones),
            (_, true) => (self.builder.ins().srem(dividend, divisor), a),
            (_, false) => (self.builder.ins().urem(dividend, divisor), a),
        };
        Some(self.builder.ins().select(is_zero, by_zero, usual))
    }

    fn compare(&mut self, direction: Comparison, order: FloatOrder, [a, b]: [Value; 2], dtype: DType) -> Option<Value> {
        let (float, signed) = match direction {
            Comparison::Eq => (FloatCC::Equal, IntCC::Equal),
            Comparison::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
            Comparison::Lt => (FloatCC::LessThan, IntCC::SignedLessThan),
            Comparison::Le => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
            Comparison::Gt => (FloatCC::GreaterThan, IntCC::SignedGreaterThan),
            Comparison::Ge => (FloatCC::GreaterThanOrEqual, IntCC::SignedGreaterThanOrEqual),
        };
        match dtype.is_float() {
            true => (order == FloatOrder::Partial).then(|| self.builder.ins().fcmp(float, a, b)),
            false => Some(self.builder.ins().icmp(if dtype.is_signed() { signed } else { signed.unsigned() }, a, b)),
        }
    }

    fn select(&mut self, condition: Value, yes: Value, no: Value) -> Value {
        if !self.type_of(condition).is_vector() {
            return self.builder.ins().select(condition, yes, no);
        }
        let mask = self.reinterpret(self.type_of(yes), condition);
        self.builder.ins().bitselect(mask, yes, no)
    }

    fn convert(&mut self, x: Value, (source, dtype): (DType, DType), ty: Type) -> Option<Value> {
        if dtype == DType::Pred {
            let zero = self.number(source, 0, x)?;
            return self.compare(Comparison::Ne, FloatOrder::Partial, [x, zero], source);
        }
        if source == DType::Pred {
            let (one, zero) = (self.number(dtype, 1, x)?, self.number(dtype, 0, x)?);
            return Some(self.select(x, one, zero));
        }
        let (ins, widens) = (self.builder.ins(), dtype.bits() > source.bits());
        Some(match (source.is_float(), dtype.is_float()) {
            (true, true) if widens => ins.fpromote(ty, x),
            (true, true) => ins.fdemote(ty, x),
            (true, false) if dtype.is_signed() => ins.fcvt_to_sint_sat(ty, x),
            (true, false) => ins.fcvt_to_uint_sat(ty, x),
            (false, true) if source.is_signed() => ins.fcvt_from_sint(ty, x),
            (false, true) => ins.fcvt_from_uint(ty, x),
            (false, false) if !widens => ins.ireduce(ty, x),
            (false, false) if source.is_signed() => ins.sextend(ty, x),
            (false, false) => ins.uextend(ty, x),
        })
    }

    /// A constant that is a vector if `like` is one.
    fn number(&mut self, dtype: DType, number: i64, like: Value) -> Option<Value> {
        let lane: Lane = Array::filled(dtype, 1, number)?.lanes[0];
        Some(if self.type_of(like).is_vector() { self.vector(dtype, &[lane]) } else { self.scalar(dtype, lane) })
    }
}

/// Whether it has only `f32` constants that are neither NaN nor -0, so that one comparison finds the greater or the less.
fn is_plain_bound(bound: &Array) -> bool {
    let is_plain = |number: f32| !number.is_nan() && number.to_bits() != (-0.0_f32).to_bits();
    let is_plain_lane = |lane: &Lane| matches!(*lane, Lane::Constant(bits) if is_plain(f32::from_bits(bits as u32)));
    bound.dtype == DType::F32 && bound.lanes.iter().all(is_plain_lane)
}
