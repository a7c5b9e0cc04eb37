//! Reads the attributes of the ops that have several, or share them.

use tpusim_tensor::DType;
use tpusim_tensor::spec::{
    Comparison, Convolution, Distribution, DotDims, FftKind, FloatOrder, GatherDims, Precision, RngAlgorithm,
    ScatterDims, Transpose, TriangularSolve, WindowDim,
};

use super::attributes::{Attributes, one_dimension};
use super::computation::Context;
use super::{geometry, groups, literal};
use crate::syntax::Cursor;
use crate::{
    Collective, CollectiveKind, ComputationId, CustomCall, Direction, Op, Result, Shape, Sharding, Transfer, ValueName,
};

pub(super) struct OpReader<'r, 'a> {
    pub(super) attributes: &'r mut Attributes<'a>,
    pub(super) context: &'r mut Context<'a>,
    pub(super) shape: &'r Shape,
}

impl OpReader<'_, '_> {
    pub(super) fn integer<T: std::str::FromStr>(&mut self, name: &'static str) -> Result<T> {
        self.attributes.required(name, Cursor::integer)
    }

    pub(super) fn callee(&mut self, name: &'static str) -> Result<ComputationId> {
        self.attributes.required(name, |cursor| self.context.computations.mention(cursor))
    }

    fn callees(&mut self, name: &'static str) -> Result<Option<Vec<ComputationId>>> {
        self.attributes.optional(name, |cursor| cursor.list("{}", |cursor| self.context.computations.mention(cursor)))
    }

    /// Older text repeats the computation of the start.
    pub(super) fn continuation(&mut self, op: Op) -> Op {
        self.attributes.take("calls");
        op
    }

    pub(super) fn compare(&mut self) -> Result<Op> {
        let direction = |cursor: &mut Cursor| cursor.choice("EQ, NE, LT, LE, GT or GE", Comparison::from_name);
        let direction = self.attributes.required("direction", direction)?;
        let order = |cursor: &mut Cursor| cursor.choice("PARTIAL, WEAK or TOTAL", FloatOrder::from_name);
        let order = match self.attributes.optional("order", order)? {
            None => self.attributes.optional("type", order_of_type)?.unwrap_or(FloatOrder::Partial),
            Some(order) => self.attributes.refuse("type", "give `order` alone").map(|()| order)?,
        };
        Ok(Op::Compare { direction, order })
    }

    /// A border between shardings, across which values pass unchanged.
    pub(super) fn domain(&mut self) -> Op {
        self.attributes.take("domain");
        Op::OptBarrier
    }

    pub(super) fn conditional(&mut self) -> Result<Op> {
        let branches = match self.callees("branch_computations")? {
            Some(branches) => branches,
            None => vec![self.callee("true_computation")?, self.callee("false_computation")?],
        };
        Ok(Op::Conditional { branches })
    }

    pub(super) fn fusion(&mut self) -> Result<Op> {
        let kind = self.attributes.required("kind", |cursor| cursor.word("a kind such as `kLoop`"))?;
        Ok(Op::Fusion { kind: kind.into(), calls: self.callee("calls")? })
    }

    pub(super) fn custom_call(&mut self) -> Result<Op> {
        let mut called = self.callees("called_computations")?.unwrap_or_default();
        called.extend(self.attributes.optional("to_apply", |cursor| self.context.computations.mention(cursor))?);
        Ok(Op::CustomCall(Box::new(CustomCall {
            target: self.attributes.required("custom_call_target", Cursor::string)?.into(),
            called,
            config: self.attributes.take("backend_config").map(|value| value.rest().into()).unwrap_or_default(),
            has_side_effect: self.attributes.flag("custom_call_has_side_effect")?,
        })))
    }

    /// The IR keeps the sizes in the shape alone.
    pub(super) fn dynamic_slice(&mut self) -> Result<Op> {
        self.attributes.required("dynamic_slice_sizes", |cursor| {
            let (start, sizes) = (cursor.here(), cursor.integers("{}")?);
            match self.shape {
                Shape::Array(result) if result.dims == sizes => Ok(Op::DynamicSlice),
                other => Err(start.error(format_args!("these are not the sizes of the result, {other}"))),
            }
        })
    }

    pub(super) fn gather(&mut self) -> Result<Op> {
        Ok(Op::Gather(Box::new(GatherDims {
            offset_dims: self.attributes.dims("offset_dims")?,
            collapsed_slice_dims: self.attributes.dims("collapsed_slice_dims")?,
            start_index_map: self.attributes.dims("start_index_map")?,
            operand_batching_dims: self.attributes.dims("operand_batching_dims")?,
            start_indices_batching_dims: self.attributes.dims("start_indices_batching_dims")?,
            index_vector_dim: self.integer("index_vector_dim")?,
            slice_sizes: self.attributes.dims("slice_sizes")?,
        })))
    }

    pub(super) fn scatter(&mut self) -> Result<Op> {
        let dims = ScatterDims {
            update_window_dims: self.attributes.dims("update_window_dims")?,
            inserted_window_dims: self.attributes.dims("inserted_window_dims")?,
            scatter_dims_to_operand_dims: self.attributes.dims("scatter_dims_to_operand_dims")?,
            input_batching_dims: self.attributes.dims("input_batching_dims")?,
            scatter_indices_batching_dims: self.attributes.dims("scatter_indices_batching_dims")?,
            index_vector_dim: self.integer("index_vector_dim")?,
        };
        Ok(Op::Scatter { dims: Box::new(dims), combine: self.callee("to_apply")? })
    }

    pub(super) fn sort(&mut self) -> Result<Op> {
        let (dimension, stable) = (self.attributes.dimension()?, self.attributes.flag("is_stable")?);
        Ok(Op::Sort { dimension, stable, less: self.callee("to_apply")? })
    }

    pub(super) fn top_k(&mut self) -> Result<Op> {
        let largest = self.attributes.optional("largest", Cursor::boolean)?.unwrap_or(true);
        Ok(Op::TopK { k: self.integer("k")?, largest })
    }

    pub(super) fn window(&mut self) -> Result<Vec<WindowDim>> {
        Ok(self.attributes.optional("window", geometry::window)?.unwrap_or_default())
    }

    pub(super) fn dot_dims(&mut self) -> Result<Box<DotDims>> {
        Ok(Box::new(DotDims {
            lhs_batch: self.attributes.dims("lhs_batch_dims")?,
            rhs_batch: self.attributes.dims("rhs_batch_dims")?,
            lhs_contracting: self.attributes.dims("lhs_contracting_dims")?,
            rhs_contracting: self.attributes.dims("rhs_contracting_dims")?,
        }))
    }

    pub(super) fn ragged_dot(&mut self) -> Result<Op> {
        Ok(Op::RaggedDot {
            dims: self.dot_dims()?,
            lhs_ragged: self.attributes.dims("lhs_ragged_dims")?,
            rhs_group: self.attributes.dims("rhs_group_dims")?,
            precision: self.precision()?,
        })
    }

    pub(super) fn convolution(&mut self) -> Result<Op> {
        let conv = Convolution {
            window: self.window()?,
            dims: self.attributes.required("dim_labels", geometry::dim_labels)?,
            feature_groups: self.attributes.optional("feature_group_count", Cursor::integer)?.unwrap_or(1),
            batch_groups: self.attributes.optional("batch_group_count", Cursor::integer)?.unwrap_or(1),
        };
        Ok(Op::Convolution { conv: Box::new(conv), precision: self.precision()? })
    }

    /// An `algorithm` takes the place of `operand_precision`, and stands for the precision with as many passes.
    pub(super) fn precision(&mut self) -> Result<[Precision; 2]> {
        self.attributes.refuse("sparsity_config", "give the operands in full")?;
        self.attributes.refuse("block_scaling_config", "scale the operands first")?;
        let stated = self.attributes.optional("operand_precision", |cursor| {
            let start = cursor.here();
            let each = cursor
                .list("{}", |cursor| cursor.choice("default, high or highest", any_case(Precision::from_name)))?;
            each.first_chunk().copied().ok_or_else(|| start.error("each operand needs a precision"))
        })?;
        let algorithm =
            |mut it: Cursor| it.choice("an algorithm such as dot_bf16_bf16_f32", any_case(algorithm_precision));
        let implied = self.attributes.look("algorithm").map(algorithm).transpose()?.flatten();
        Ok(implied.map(|precision| [precision; 2]).or(stated).unwrap_or([Precision::Default; 2]))
    }

    pub(super) fn epsilon(&mut self) -> Result<u32> {
        let (epsilon, _) = self.attributes.required("epsilon", |cursor| literal::float(cursor, DType::F32))?;
        Ok((epsilon as f32).to_bits())
    }

    pub(super) fn feature(&mut self) -> Result<usize> {
        self.integer("feature_index")
    }

    pub(super) fn triangular_solve(&mut self) -> Result<Op> {
        let transpose = |cursor: &mut Cursor| cursor.choice("NO_TRANSPOSE, TRANSPOSE or ADJOINT", Transpose::from_name);
        Ok(Op::TriangularSolve(TriangularSolve {
            left_side: self.attributes.flag("left_side")?,
            lower: self.attributes.flag("lower")?,
            unit_diagonal: self.attributes.flag("unit_diagonal")?,
            transpose_a: self.attributes.optional("transpose_a", transpose)?.unwrap_or(Transpose::None),
        }))
    }

    pub(super) fn fft(&mut self) -> Result<Op> {
        let kind = |cursor: &mut Cursor| cursor.choice("FFT, IFFT, RFFT or IRFFT", FftKind::from_name);
        Ok(Op::Fft { kind: self.attributes.required("fft_type", kind)?, lengths: self.attributes.dims("fft_length")? })
    }

    pub(super) fn rng(&mut self) -> Result<Op> {
        let named = |cursor: &mut Cursor| cursor.choice("rng_uniform or rng_normal", any_case(Distribution::from_name));
        Ok(Op::Rng { distribution: Some(self.attributes.required("distribution", named)?), stream: 0 })
    }

    pub(super) fn rng_bit_generator(&mut self) -> Result<Op> {
        const ALGORITHMS: &str = "rng_default, rng_philox or rng_three_fry";
        let algorithm = |cursor: &mut Cursor| cursor.choice(ALGORITHMS, any_case(RngAlgorithm::from_name));
        self.attributes.required("algorithm", algorithm).map(Op::RngBitGenerator)
    }

    pub(super) fn transfer(&mut self, direction: Direction) -> Result<Transfer> {
        let channel_id: u64 = self.attributes.optional("channel_id", Cursor::integer)?.unwrap_or(0);
        let mut key = channel_id.to_string();
        if let Some(mut frontend) = self.attributes.look("frontend_attributes") {
            crate::syntax::fields(&mut frontend, |name, cursor| match name {
                Transfer::KEY_ATTRIBUTE => cursor.string().map(|value| key = value),
                _ => cursor.skip_value(),
            })?;
        }
        let shardings = self.attributes.look("sharding").map(Sharding::parse).transpose()?.unwrap_or_default();
        let device = Sharding::pinned(&shardings);
        Ok(Transfer {
            channel_id,
            is_host_transfer: self.attributes.flag("is_host_transfer")?,
            name: ValueName::parse(&key, direction).into(),
            device,
        })
    }

    pub(super) fn all_reduce(&mut self) -> Result<Box<Collective>> {
        let reducer = self.callee("to_apply")?;
        self.collective(CollectiveKind::AllReduce { reducer })
    }

    pub(super) fn reduce_scatter(&mut self) -> Result<Box<Collective>> {
        let (dimension, reducer) = (self.attributes.dimension()?, self.callee("to_apply")?);
        self.collective(CollectiveKind::ReduceScatter { dimension, reducer })
    }

    pub(super) fn all_gather(&mut self) -> Result<Box<Collective>> {
        let dimension = self.attributes.dimension()?;
        self.collective(CollectiveKind::AllGather { dimension })
    }

    pub(super) fn all_to_all(&mut self) -> Result<Box<Collective>> {
        let dimension = self.attributes.optional("dimensions", one_dimension)?;
        self.collective(CollectiveKind::AllToAll { dimension })
    }

    pub(super) fn broadcast(&mut self) -> Result<Box<Collective>> {
        let has_dynamic_root = self.attributes.flag("has_dynamic_root")?;
        self.collective(CollectiveKind::Broadcast { has_dynamic_root })
    }

    pub(super) fn reduce_to_root(&mut self) -> Result<Box<Collective>> {
        let (reducer, has_dynamic_root) = (self.callee("to_apply")?, self.attributes.flag("has_dynamic_root")?);
        self.collective(CollectiveKind::Reduce { reducer, has_dynamic_root })
    }

    pub(super) fn collective(&mut self, kind: CollectiveKind) -> Result<Box<Collective>> {
        self.attributes.refuse("slice_sizes", "use `dynamic-slice` before it and `dynamic-update-slice` after it")?;
        let read = |cursor: &mut Cursor| groups::groups(cursor, &mut self.context.group_bytes);
        let groups = match kind {
            CollectiveKind::Permute => self.attributes.required("source_target_pairs", read)?,
            _ => self.attributes.optional("replica_groups", read)?.unwrap_or_default(),
        };
        let channel_id = self.attributes.optional("channel_id", Cursor::integer)?;
        let use_global_device_ids = self.attributes.flag("use_global_device_ids")?;
        Ok(Box::new(Collective { kind, groups, channel_id, use_global_device_ids }))
    }
}

fn any_case<T>(from_name: fn(&str) -> Option<T>) -> impl Fn(&str) -> Option<T> {
    move |word| from_name(&word.to_ascii_lowercase())
}

/// The precision that a product's algorithm stands for, if it is known and stands for one.
pub fn algorithm_precision(name: &str) -> Option<Option<Precision>> {
    if name == "unset" {
        return Some(None);
    }
    Some(Some(match name.strip_prefix("dot_")? {
        "bf16_bf16_f32" | "bf16_bf16_bf16" => Precision::Bf16,
        "bf16_bf16_f32_x3" | "tf32_tf32_f32" => Precision::High,
        "bf16_bf16_f32_x6" | "bf16_bf16_f32_x9" | "tf32_tf32_f32_x3" | "f32_f32_f32" | "f64_f64_f64" => {
            Precision::Highest
        }
        // The operands come in these types already.
        "f16_f16_f16" | "f16_f16_f32" | "any_f8_any_f8_f32" | "any_f8_any_f8_f32_fast_accum" => Precision::Default,
        _ => return None,
    }))
}

/// Older text names the order of a comparison together with the kind of its operands.
fn order_of_type(cursor: &mut Cursor) -> Result<FloatOrder> {
    cursor.choice("FLOAT, TOTALORDER, SIGNED or UNSIGNED", |word| match word {
        "TOTALORDER" => Some(FloatOrder::Total),
        "FLOAT" | "SIGNED" | "UNSIGNED" => Some(FloatOrder::Partial),
        _ => None,
    })
}
