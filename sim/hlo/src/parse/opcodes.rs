//! The table from opcodes to ops.

use tpusim_tensor::spec::{BinaryOp, UnaryOp};

use super::geometry;
use super::op::OpReader;
use crate::suggest::did_you_mean;
use crate::syntax::Cursor;
use crate::{CollectiveKind, Direction, Op, Result};

type Read = fn(&mut OpReader) -> Result<Op>;

/// Every opcode but `parameter`, `constant`, `scan`, the unary and binary ones, and the asynchronous forms of others.
const OPCODES: &[(&str, Read)] = &[
    ("add-dependency", |_| Ok(Op::AddDependency)),
    ("after-all", |_| Ok(Op::AfterAll)),
    ("all-gather", |r| r.all_gather().map(Op::Collective)),
    ("all-gather-done", |_| Ok(Op::CollectiveDone)),
    ("all-gather-start", |r| r.all_gather().map(Op::CollectiveStart)),
    ("all-reduce", |r| r.all_reduce().map(Op::Collective)),
    ("all-reduce-done", |_| Ok(Op::CollectiveDone)),
    ("all-reduce-start", |r| r.all_reduce().map(Op::CollectiveStart)),
    ("all-to-all", |r| r.all_to_all().map(Op::Collective)),
    ("async-done", |r| Ok(r.continuation(Op::AsyncDone))),
    ("async-start", |r| r.callee("calls").map(Op::AsyncStart)),
    ("async-update", |r| Ok(r.continuation(Op::AsyncUpdate))),
    ("batch-norm-grad", |r| Ok(Op::BatchNormGrad { epsilon_bits: r.epsilon()?, feature_index: r.feature()? })),
    ("batch-norm-inference", |r| {
        Ok(Op::BatchNormInference { epsilon_bits: r.epsilon()?, feature_index: r.feature()? })
    }),
    ("batch-norm-training", |r| Ok(Op::BatchNormTraining { epsilon_bits: r.epsilon()?, feature_index: r.feature()? })),
    ("bitcast", |_| Ok(Op::Bitcast)),
    ("bitcast-convert", |_| Ok(Op::BitcastConvert)),
    ("broadcast", |r| Ok(Op::Broadcast { dimensions: r.attributes.dims("dimensions")? })),
    ("call", |r| r.callee("to_apply").map(Op::Call)),
    ("cholesky", |r| Ok(Op::Cholesky { lower: r.attributes.flag("lower")? })),
    ("clamp", |_| Ok(Op::Clamp)),
    ("collective-broadcast", |r| r.broadcast().map(Op::Collective)),
    ("collective-permute", |r| r.collective(CollectiveKind::Permute).map(Op::Collective)),
    ("collective-permute-done", |_| Ok(Op::CollectiveDone)),
    ("collective-permute-start", |r| r.collective(CollectiveKind::Permute).map(Op::CollectiveStart)),
    ("collective-reduce", |r| r.reduce_to_root().map(Op::Collective)),
    ("compare", |r| r.compare()),
    ("concatenate", |r| Ok(Op::Concatenate { dimension: r.attributes.dimension()? })),
    ("conditional", |r| r.conditional()),
    ("convert", |_| Ok(Op::Convert)),
    ("convolution", |r| r.convolution()),
    ("copy", |_| Ok(Op::Copy)),
    ("copy-done", |_| Ok(Op::CopyDone)),
    ("copy-start", |_| Ok(Op::CopyStart)),
    ("custom-call", |r| r.custom_call()),
    ("domain", |r| Ok(r.domain())),
    ("dot", |r| Ok(Op::Dot { dims: r.dot_dims()?, precision: r.precision()? })),
    ("dynamic-reshape", |_| Ok(Op::DynamicReshape)),
    ("dynamic-slice", |r| r.dynamic_slice()),
    ("dynamic-update-slice", |_| Ok(Op::DynamicUpdateSlice)),
    ("fft", |r| r.fft()),
    ("fusion", |r| r.fusion()),
    ("gather", |r| r.gather()),
    ("get-dimension-size", |r| Ok(Op::GetDimensionSize { dimension: r.attributes.dimension()? })),
    ("get-tuple-element", |r| r.integer("index").map(Op::GetTupleElement)),
    ("infeed", |_| Ok(Op::Infeed)),
    ("iota", |r| Ok(Op::Iota { dimension: r.integer("iota_dimension")? })),
    ("map", |r| Ok(Op::Map { apply: r.callee("to_apply")? })),
    ("opt-barrier", |_| Ok(Op::OptBarrier)),
    ("outfeed", |_| Ok(Op::Outfeed)),
    ("pad", |r| Ok(Op::Pad(r.attributes.optional("padding", geometry::padding)?.unwrap_or_default()))),
    ("partition-id", |_| Ok(Op::PartitionId)),
    ("ragged-all-to-all", |r| r.collective(CollectiveKind::RaggedAllToAll).map(Op::Collective)),
    ("ragged-dot", |r| r.ragged_dot()),
    ("recv", |r| r.transfer(Direction::ToDevice).map(Op::Recv)),
    ("recv-done", |r| r.transfer(Direction::ToDevice).map(Op::RecvDone)),
    ("reduce", |r| Ok(Op::Reduce { dimensions: r.attributes.dimensions()?, reducer: r.callee("to_apply")? })),
    ("reduce-precision", |r| {
        let (exponent_bits, mantissa_bits) = (r.integer("exponent_bits")?, r.integer("mantissa_bits")?);
        Ok(Op::ReducePrecision { exponent_bits, mantissa_bits })
    }),
    ("reduce-scatter", |r| r.reduce_scatter().map(Op::Collective)),
    ("reduce-window", |r| Ok(Op::ReduceWindow { window: r.window()?, reducer: r.callee("to_apply")? })),
    ("replica-id", |_| Ok(Op::ReplicaId)),
    ("reshape", |_| Ok(Op::Reshape)),
    ("reverse", |r| Ok(Op::Reverse { dimensions: r.attributes.dimensions()? })),
    ("rng", |r| r.rng()),
    ("rng-bit-generator", |r| r.rng_bit_generator()),
    ("rng-get-and-update-state", |_| Ok(Op::Rng { distribution: None, stream: 0 })),
    ("scatter", |r| r.scatter()),
    ("select", |_| Ok(Op::Select)),
    ("select-and-scatter", |r| {
        Ok(Op::SelectAndScatter { window: r.window()?, select: r.callee("select")?, scatter: r.callee("scatter")? })
    }),
    ("send", |r| r.transfer(Direction::ToHost).map(Op::Send)),
    ("send-done", |r| r.transfer(Direction::ToHost).map(Op::SendDone)),
    ("set-dimension-size", |r| Ok(Op::SetDimensionSize { dimension: r.attributes.dimension()? })),
    ("slice", |r| r.attributes.required("slice", geometry::slice_ranges).map(Op::Slice)),
    ("sort", |r| r.sort()),
    ("stochastic-convert", |_| Ok(Op::StochasticConvert)),
    ("topk", |r| r.top_k()),
    ("transpose", |r| Ok(Op::Transpose { permutation: r.attributes.dims("dimensions")? })),
    ("triangular-solve", |r| r.triangular_solve()),
    ("tuple", |_| Ok(Op::Tuple)),
    ("while", |r| Ok(Op::While { condition: r.callee("condition")?, body: r.callee("body")? })),
];

/// Opcodes that XLA has and the IR does not, with what to do instead.
const UNSUPPORTED: &[(&str, &str)] =
    &[("scaled-dot", "scale the operands and use `dot`"), ("shuffle", "use `slice` and `concatenate`")];

pub(super) fn has_reader(opcode: &str) -> bool {
    reader(opcode).is_some()
}

fn reader(opcode: &str) -> Option<Read> {
    OPCODES.binary_search_by_key(&opcode, |(name, _)| name).ok().map(|index| OPCODES[index].1)
}

impl OpReader<'_, '_> {
    pub(super) fn read(&mut self, opcode: &str, place: Cursor) -> Result<Op> {
        if let Some(op) = BinaryOp::from_name(opcode).map(Op::Binary).or(UnaryOp::from_name(opcode).map(Op::Unary)) {
            return Ok(op);
        }
        if let Some(read) = reader(opcode) {
            return read(self);
        }
        if let Some((_, cure)) = UNSUPPORTED.iter().find(|(name, _)| *name == opcode) {
            return Err(place.error(format_args!("`{opcode}` is not supported: {cure}")));
        }
        let known = OPCODES.iter().map(|(name, _)| *name).chain(["parameter", "constant", "scan"]);
        let known =
            known.chain(UnaryOp::ALL.iter().map(|op| op.name())).chain(BinaryOp::ALL.iter().map(|op| op.name()));
        Err(place.error(format_args!("`{opcode}` is not an opcode{}", did_you_mean(opcode, known))))
    }
}

#[cfg(test)]
#[test]
fn the_table_is_sorted_for_its_binary_search() {
    assert!(OPCODES.is_sorted_by_key(|(name, _)| name));
}
