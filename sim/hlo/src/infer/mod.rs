//! The shape rule of every op: the one guard in front of the kernels, shared by the verifier and by builders.

mod checks;
mod collective;
mod control;
mod custom_call;
mod elementwise;
mod indexing;
mod linear_algebra;
mod movement;
mod product;
mod reduction;
mod window;

use cranelift_entity::PrimaryMap;
use tpusim_tensor::DType;

use crate::{Computation, ComputationId, Op, Result, Shape};

/// The shape of `op`'s result, or what is wrong with its operands and attributes.
///
/// `stated` is the result's shape as the program gives it. It supplies what nothing else says (a reshape's dimensions,
/// a conversion's or a product's type), and it lets `f32` and `bf16` mix, as they do in compiled text. The caller
/// compares the two. Layouts and bounds play no part.
pub fn infer_shape(
    computations: &PrimaryMap<ComputationId, Computation>,
    op: &Op,
    operands: &[&Shape],
    stated: Option<&Shape>,
) -> Result<Shape> {
    let shape = RuleInputs { computations, operands, stated }.infer(op)?;
    shape.check_size()?;
    Ok(shape)
}

/// What a rule knows besides its op's attributes.
struct RuleInputs<'a> {
    computations: &'a PrimaryMap<ComputationId, Computation>,
    operands: &'a [&'a Shape],
    stated: Option<&'a Shape>,
}

impl RuleInputs<'_> {
    fn infer(&self, op: &Op) -> Result<Shape> {
        match op {
            Op::Parameter(_) | Op::ElidedConstant => self.source(self.stated()?.clone()),
            Op::Constant(tensor) => self.source(Shape::array(tensor.dtype(), tensor.dims())),
            Op::ReplicaId | Op::PartitionId => self.source(Shape::array(DType::U32, &[])),
            Op::Iota { dimension } => self.iota(*dimension),

            Op::Unary(op) => self.unary(*op),
            Op::Binary(op) => self.binary(*op),
            Op::Compare { .. } => self.compare(),
            Op::Select => self.select(),
            Op::Clamp => self.clamp(),
            Op::Convert => self.convert(),
            Op::BitcastConvert => self.bitcast_convert(),
            Op::StochasticConvert => self.stochastic_convert(),
            Op::ReducePrecision { exponent_bits, .. } => self.reduce_precision(*exponent_bits),
            Op::Map { apply } => self.map(*apply),

            Op::Broadcast { dimensions } => self.broadcast(dimensions),
            Op::Reshape => self.reshape(),
            Op::DynamicReshape => self.dynamic_reshape(),
            Op::Bitcast => self.bitcast(),
            Op::Copy => self.copy(),
            Op::Transpose { permutation } => self.transpose(permutation),
            Op::Reverse { dimensions } => self.reverse(dimensions),
            Op::Slice(ranges) => self.slice(ranges),
            Op::DynamicSlice => self.dynamic_slice(),
            Op::DynamicUpdateSlice => self.dynamic_update_slice(),
            Op::Concatenate { dimension } => self.concatenate(*dimension),
            Op::Pad(padding) => self.pad(padding),
            Op::Gather(dims) => self.gather(dims),
            Op::Scatter { dims, combine } => self.scatter(dims, *combine),
            Op::GetDimensionSize { dimension } => self.get_dimension_size(*dimension),
            Op::SetDimensionSize { dimension } => self.set_dimension_size(*dimension),

            Op::Reduce { dimensions, reducer } => self.reduce(dimensions, *reducer),
            Op::ReduceWindow { window, reducer } => self.reduce_window(window, *reducer),
            Op::SelectAndScatter { window, select, scatter } => self.select_and_scatter(window, *select, *scatter),
            Op::Sort { dimension, less, .. } => self.sort(*dimension, *less),
            Op::TopK { k, .. } => self.top_k(*k),

            Op::Dot { dims, .. } => self.dot(dims),
            Op::RaggedDot { dims, lhs_ragged, rhs_group, .. } => self.ragged_dot(dims, lhs_ragged, rhs_group),
            Op::Convolution { conv, .. } => self.convolution(conv),
            Op::BatchNormTraining { feature_index, .. } => self.batch_norm_training(*feature_index),
            Op::BatchNormInference { feature_index, .. } => self.batch_norm_inference(*feature_index),
            Op::BatchNormGrad { feature_index, .. } => self.batch_norm_grad(*feature_index),
            Op::Cholesky { .. } => self.cholesky(),
            Op::TriangularSolve(options) => self.triangular_solve(options.left_side),
            Op::Fft { kind, lengths } => self.fft(*kind, lengths),
            Op::RngBitGenerator(algorithm) => self.rng_bit_generator(*algorithm),
            Op::Rng { distribution, .. } => self.rng(*distribution),
            Op::CustomCall(call) => self.custom_call(call),

            Op::Tuple => Ok(self.operand_tuple()),
            Op::GetTupleElement(index) => self.get_tuple_element(*index),
            Op::OptBarrier => Ok(self.exactly::<1>()?[0].clone()),
            Op::AddDependency => Ok(self.value_and_token()?.clone()),
            Op::Fusion { calls: callee, .. } | Op::Call(callee) => self.call(*callee, self.operands).cloned(),
            Op::While { condition, body } => self.while_loop(*condition, *body),
            Op::Conditional { branches } => self.conditional(branches),
            Op::CopyStart => self.copy_start(),
            Op::CopyDone => self.get_tuple_element(0),
            Op::AsyncStart(callee) => self.async_start(*callee),
            Op::AsyncUpdate => Ok(self.exactly::<1>()?[0].clone()),
            Op::AsyncDone => self.get_tuple_element(1),

            Op::AfterAll => self.after_all(),
            Op::Send(_) => self.send(),
            Op::Recv(_) => self.recv(),
            Op::SendDone(_) => self.in_flight().map(|_| Shape::Token),
            Op::RecvDone(_) => Ok(Shape::Tuple(vec![self.in_flight()?.clone(), Shape::Token])),
            Op::Infeed => Ok(Shape::Tuple(vec![self.received()?.clone(), Shape::Token])),
            Op::Outfeed => self.value_and_token().map(|_| Shape::Token),

            Op::Collective(collective) => self.collective(collective, self.stated),
            Op::CollectiveStart(collective) => self.collective_start(collective),
            Op::CollectiveDone => self.collective_done(),
        }
    }

    /// The rule of an op without operands.
    fn source(&self, shape: Shape) -> Result<Shape> {
        self.exactly::<0>().map(|_| shape)
    }
}
