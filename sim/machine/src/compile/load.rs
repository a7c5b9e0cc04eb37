//! The arithmetic of each instruction, apart from the memory that it touches.

use std::ops::AddAssign;

use cranelift_entity::SecondaryMap;
use tpusim_hlo::{Builtin, CallKind, Computation, ComputationId, InstrId, Instruction, Module, Op};
use tpusim_tensor::DType;
use tpusim_tensor::spec::{BinaryOp, UnaryOp, WindowDim};

use super::work::{self, Work};
use super::{array, elements, product};
use crate::Chip;

/// Moving an element across lanes, in simple operations.
pub(super) const SHUFFLE_OPS: f64 = 2.0;
/// The transcendental unit has an instruction for `exp` and its like.
pub(super) const TRANSCENDENTAL_OPS: f64 = 2.0;
/// Making 32 random bits.
const RANDOM_OPS: f64 = 60.0;
/// Finding one slice of a gather, in cycles. A scatter also waits for the slice, and writes it back.
const GATHER_CYCLES: f64 = 10.0;
const SCATTER_CYCLES: f64 = 40.0;
/// One column of a factorization, which must finish before the next begins.
const COLUMN_CYCLES: f64 = 500.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Load {
    pub matrix_seconds: f64,
    /// The elements that products give. Taking each from the matrix unit is vector work too.
    pub product_results: f64,
    /// Simple operations on single elements.
    pub vector_ops: f64,
    /// Steps that follow one another, however many lanes there are.
    pub serial_cycles: f64,
    /// What a product reads beyond each operand once.
    pub reread_bytes: f64,
    /// The same arithmetic as XLA counts it.
    pub counts: Work,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Load) {
        self.matrix_seconds += other.matrix_seconds;
        self.product_results += other.product_results;
        self.vector_ops += other.vector_ops;
        self.serial_cycles += other.serial_cycles;
        self.reread_bytes += other.reread_bytes;
        self.counts += other.counts;
    }
}

/// What a reducer or the body of a fusion comes to.
#[derive(Clone, Default)]
struct Embedded {
    work: Load,
    /// By parameter number.
    read_shares: Vec<f64>,
    update: Option<Update>,
}

/// A result that is one of the operands, changed in place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Update {
    pub operand: usize,
    /// The share of it that is written.
    pub share: f64,
}

pub(super) struct Meter<'a> {
    chip: &'a Chip,
    embedded: SecondaryMap<ComputationId, Embedded>,
}

impl<'a> Meter<'a> {
    pub fn new(module: &Module, chip: &'a Chip) -> Meter<'a> {
        let mut is_embedded: SecondaryMap<ComputationId, bool> = SecondaryMap::new();
        for instruction in module.computations.values().flat_map(|computation| computation.instructions.values()) {
            if instruction.op.call_kind() == CallKind::Embedded {
                instruction.op.callees().into_iter().for_each(|callee| is_embedded[callee] = true);
            }
        }
        let mut meter = Meter { chip, embedded: SecondaryMap::new() };
        for (id, computation) in module.computations.iter().filter(|&(id, _)| is_embedded[id]) {
            meter.embedded[id] = meter.summarize(computation);
        }
        meter
    }

    fn summarize(&self, computation: &Computation) -> Embedded {
        let mut work = Load::default();
        let mut read: SecondaryMap<InstrId, f64> = SecondaryMap::new();
        read[computation.root] = 1.0;
        for (id, instruction) in computation.instructions.iter().rev() {
            work += self.work(computation, id);
            let passed_on = if instruction.op == Op::Bitcast { read[id] } else { 1.0 };
            for (position, &operand) in instruction.operands.iter().enumerate() {
                read[operand] = (read[operand] + passed_on * self.read_share(computation, id, position)).min(1.0);
            }
        }
        let uncast = |mut id: InstrId| {
            while computation[id].op == Op::Bitcast {
                id = computation[id].operands[0];
            }
            id
        };
        let root = uncast(computation.root);
        let update = self.update(computation, root).and_then(|update| {
            let Op::Parameter(operand) = computation[uncast(computation[root].operands[update.operand])].op else {
                return None;
            };
            Some(Update { operand, ..update })
        });
        Embedded { work, read_shares: computation.parameters.iter().map(|&id| read[id]).collect(), update }
    }

    pub fn update(&self, computation: &Computation, id: InstrId) -> Option<Update> {
        let instruction = &computation[id];
        let changes = match instruction.op {
            Op::DynamicUpdateSlice => instruction.operands[1],
            Op::Scatter { .. } if instruction.operands.len() == 3 => instruction.operands[2],
            Op::Fusion { calls, .. } => return self.embedded[calls].update,
            _ => return None,
        };
        Some(Update { operand: 0, share: share(elements(&computation[changes].shape), elements(&instruction.shape)) })
    }

    /// How much of an operand an instruction looks at.
    pub fn read_share(&self, computation: &Computation, id: InstrId, position: usize) -> f64 {
        let instruction = &computation[id];
        match (&instruction.op, position) {
            (Op::Fusion { calls, .. }, _) => self.embedded[*calls].read_shares[position],
            (Op::Slice(_) | Op::DynamicSlice | Op::Gather(_), 0) => {
                share(elements(&instruction.shape), elements(&computation[instruction.operands[0]].shape))
            }
            (Op::Scatter { .. }, 0) => self.update(computation, id).map_or(1.0, |update| update.share),
            (Op::DynamicUpdateSlice | Op::GetDimensionSize { .. }, 0) => 0.0,
            _ => 1.0,
        }
    }

    pub fn work(&self, computation: &Computation, id: InstrId) -> Load {
        let instruction = &computation[id];
        let operand = |position: usize| array(&computation[*instruction.operands.get(position)?].shape);
        let pair = |precision| Some(product::Factors { lhs: operand(0)?, rhs: operand(1)?, precision });
        let work = match &instruction.op {
            Op::Fusion { calls, .. } => Some(self.embedded[*calls].work),
            Op::Dot { dims, precision } => pair(*precision).map(|pair| product::dot(self.chip, &pair, dims, &[])),
            Op::RaggedDot { dims, rhs_group, precision, .. } => {
                pair(*precision).map(|pair| product::dot(self.chip, &pair, dims, rhs_group))
            }
            Op::Convolution { conv, precision } => (pair(*precision).zip(array(&instruction.shape)))
                .map(|(pair, result)| product::convolution(self.chip, &pair, conv, result)),
            _ => Some(Load {
                vector_ops: self.vector_ops(computation, instruction),
                serial_cycles: serial_cycles(computation, instruction),
                ..Load::default()
            }),
        };
        Load { counts: self.counts(computation, id), ..work.unwrap_or_default() }
    }

    pub fn counts(&self, computation: &Computation, id: InstrId) -> Work {
        work::arithmetic(computation, &computation[id], |callee| self.embedded[callee].work.counts)
    }

    fn vector_ops(&self, computation: &Computation, instruction: &Instruction) -> f64 {
        let operand = |position: usize| instruction.operands.get(position).map(|&id| &computation[id].shape);
        let count = |position| operand(position).map_or(0.0, elements);
        let axis = |index: usize| operand(0).and_then(array).and_then(|a| a.dims.get(index)).map_or(1.0, |&n| n as f64);
        let result_axis = |index: usize| array(&instruction.shape).map_or(1.0, |result| result.dims[index] as f64);
        let last_axis = || operand(0).and_then(array).and_then(|a| a.dims.last()).map_or(1.0, |&n| n as f64);
        let applied = |callee: &ComputationId| self.embedded[*callee].work.vector_ops.max(1.0);
        let taps = |window: &[WindowDim]| window.iter().map(|dim| dim.size as f64).product::<f64>();
        let results = elements(&instruction.shape);
        let per_result = results * operand(0).and_then(array).map_or(1.0, |array| width_factor(array.dtype));
        match &instruction.op {
            Op::Unary(op) => per_result * unary_ops(*op),
            Op::Binary(op) => per_result * binary_ops(*op),
            Op::Compare { .. } | Op::Select | Op::Iota { .. } | Op::Pad(_) | Op::Gather(_) => per_result,
            Op::Clamp | Op::BatchNormInference { .. } => 2.0 * per_result,
            Op::ReducePrecision { .. } | Op::StochasticConvert => 4.0 * per_result,
            Op::Transpose { .. } | Op::Reverse { .. } | Op::Copy | Op::Reshape => SHUFFLE_OPS * results,
            Op::Map { apply } => results * applied(apply),
            Op::Reduce { reducer, .. } => count(0) * (applied(reducer) + SHUFFLE_OPS),
            Op::ReduceWindow { window, reducer } => {
                // A long window, as of a running sum, is done as a tree.
                let steps = |size: f64| size.min(8.0 * size.log2().max(1.0));
                let sliding = window.iter().enumerate().filter(|(at, dim)| !covers(dim, axis(*at)));
                let taps: f64 = sliding.map(|(_, dim)| dim.size as f64).product();
                let covered = window.iter().enumerate().filter(|(at, dim)| covers(dim, axis(*at)));
                let windows = covered.fold(results, |count, (at, _)| count / result_axis(at).max(1.0) * axis(at));
                windows * steps(taps) * (applied(reducer) + SHUFFLE_OPS)
            }
            Op::SelectAndScatter { window, select, scatter } => {
                count(1) * taps(window) * (applied(select) + applied(scatter) + 2.0 * SHUFFLE_OPS)
            }
            Op::Scatter { combine, .. } => count(instruction.operands.len() - 1) * applied(combine),
            Op::Sort { dimension, less, .. } => {
                let exchange = instruction.operands.len() as f64 * (1.0 + SHUFFLE_OPS);
                count(0) * sorting_stages(axis(*dimension)) * (applied(less) + exchange)
            }
            op if matches!(op, Op::TopK { .. }) || op.builtin() == Some(Builtin::TopK) => {
                let k = array(&instruction.shape).and_then(|values| values.dims.last()).map_or(1.0, |&k| k as f64);
                count(0) * k.min(sorting_stages(last_axis())) * (2.0 + SHUFFLE_OPS)
            }
            // Each element is compared once, with the best of its window so far.
            Op::CustomCall(call) if call.builtin() == Some(Builtin::PartialReduce) => {
                count(0) * (call.called.first().map_or(1.0, applied) + (instruction.operands.len() / 2) as f64)
            }
            Op::BatchNormTraining { .. } | Op::BatchNormGrad { .. } => 8.0 * count(0),
            Op::Fft { lengths, .. } => {
                let stages: f64 = lengths.iter().map(|&length| (length as f64).max(1.0).log2()).sum();
                results.max(count(0)) * stages * (5.0 + SHUFFLE_OPS)
            }
            Op::RngBitGenerator(_) | Op::Rng { .. } => {
                instruction.shape.arrays().last().map_or(0.0, |bits| bits.bytes() as f64 / 4.0) * RANDOM_OPS
            }
            _ if is_factorization(&instruction.op) => results * last_axis(),
            _ => 0.0,
        }
    }
}

/// Whether the window sees the whole axis from every place. So the compiler writes a reduction and its broadcast.
fn covers(window: &WindowDim, length: f64) -> bool {
    let reach = |padding: i64| window.size as f64 - padding as f64;
    window.size > 1 && window.window_dilation == 1 && reach(window.pad_low.max(window.pad_high)) >= length
}

fn share(part: f64, whole: f64) -> f64 {
    (part / whole.max(1.0)).min(1.0)
}

/// The depth of a bitonic network.
fn sorting_stages(length: f64) -> f64 {
    let levels = length.max(1.0).log2().ceil();
    levels * (levels + 1.0) / 2.0
}

fn is_factorization(op: &Op) -> bool {
    matches!(op, Op::Cholesky { .. } | Op::TriangularSolve(_))
        || matches!(op.builtin(), Some(Builtin::Eigh | Builtin::HouseholderProduct | Builtin::Lu | Builtin::Qr))
}

fn serial_cycles(computation: &Computation, instruction: &Instruction) -> f64 {
    let operand = |position: usize| array(&computation[*instruction.operands.get(position)?].shape);
    let slices = |position, vector_axis: usize| {
        operand(position)
            .map_or(0.0, |ids| ids.elements() as f64 / ids.dims.get(vector_axis).map_or(1, |&n| n.max(1)) as f64)
    };
    match &instruction.op {
        Op::Gather(dims) => GATHER_CYCLES * slices(1, dims.index_vector_dim),
        Op::Scatter { dims, .. } => SCATTER_CYCLES * slices(instruction.operands.len() / 2, dims.index_vector_dim),
        op if is_factorization(op) => COLUMN_CYCLES * operand(0).and_then(|a| a.dims.last()).map_or(0.0, |&n| n as f64),
        _ => 0.0,
    }
}

/// Lanes are 32 bits wide, and wider types are emulated.
fn width_factor(dtype: DType) -> f64 {
    match dtype {
        DType::S64 | DType::U64 | DType::C64 => 4.0,
        DType::F64 => 16.0,
        DType::C128 => 64.0,
        _ => 1.0,
    }
}

fn unary_ops(op: UnaryOp) -> f64 {
    use UnaryOp::*;
    match op {
        Abs | Ceil | Clz | Floor | Imag | IsFinite | Negate | Not | Popcnt | Real | RoundToEven => 1.0,
        Exp | Exp2 | Log | Log2 | Rsqrt | Tanh => TRANSCENDENTAL_OPS,
        Sign | RoundAwayFromZero => 2.0,
        Expm1 | Log1p | Logistic | Sqrt | Cbrt => 8.0,
        Acos | Acosh | Asin | Asinh | Atanh | Cos | Cosh | Erf | Sin | Sinh | Tan => 24.0,
    }
}

fn binary_ops(op: BinaryOp) -> f64 {
    match op {
        BinaryOp::Divide | BinaryOp::MulHi => 8.0,
        BinaryOp::Atan2 | BinaryOp::Power | BinaryOp::Remainder => 24.0,
        _ => 1.0,
    }
}
