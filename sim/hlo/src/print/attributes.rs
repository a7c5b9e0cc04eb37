//! Writes the attributes that an op holds.

use std::fmt::{Display, Formatter, Result};

use cranelift_entity::PrimaryMap;
use smol_str::SmolStr;
use tpusim_tensor::DType;
use tpusim_tensor::spec::{
    Convolution, DotDims, FloatOrder, GatherDims, Padding, Precision, ScatterDims, SliceRange, WindowDim,
};

use super::{commas, joined};
use crate::quoted;
use crate::{Collective, CollectiveKind, Computation, ComputationId, CustomCall, Instruction, Op, Transfer};

pub(super) struct AttributeWriter<'a, 'f> {
    pub(super) f: &'a mut Formatter<'f>,
    pub(super) instruction: &'a Instruction,
    pub(super) computation: &'a Computation,
    pub(super) callees: &'a PrimaryMap<ComputationId, SmolStr>,
}

impl AttributeWriter<'_, '_> {
    pub(super) fn write(&mut self) -> Result {
        self.values()?;
        match &self.instruction.op {
            Op::Conditional { branches } if !self.has_predicate() => self.callee_list("branch_computations", branches),
            Op::CustomCall(call) => self.callee_list("called_computations", &call.called),
            op => {
                let names: &[&str] = match op {
                    Op::While { .. } => &["condition", "body"],
                    Op::Conditional { .. } => &["true_computation", "false_computation"],
                    Op::SelectAndScatter { .. } => &["select", "scatter"],
                    Op::Fusion { .. } | Op::AsyncStart(_) => &["calls"],
                    _ => &["to_apply"],
                };
                names.iter().zip(op.callees()).try_for_each(|(name, callee)| self.put(name, &self.callees[callee]))
            }
        }
    }

    /// All but the computations.
    fn values(&mut self) -> Result {
        match &self.instruction.op {
            Op::Iota { dimension } => self.put("iota_dimension", dimension),
            Op::Compare { direction, order } => {
                self.put("direction", direction.name())?;
                match order {
                    FloatOrder::Partial => Ok(()),
                    FloatOrder::Weak => self.put("order", order.name()),
                    // The spelling that every version of XLA reads.
                    FloatOrder::Total => self.put("type", "TOTALORDER"),
                }
            }
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                self.put("exponent_bits", exponent_bits)?;
                self.put("mantissa_bits", mantissa_bits)
            }
            Op::Broadcast { dimensions }
            | Op::Transpose { permutation: dimensions }
            | Op::Reverse { dimensions }
            | Op::Reduce { dimensions, .. } => self.dims("dimensions", dimensions),
            Op::Concatenate { dimension } | Op::GetDimensionSize { dimension } | Op::SetDimensionSize { dimension } => {
                self.dims("dimensions", &[*dimension])
            }
            Op::Slice(ranges) => self.put("slice", format_args!("{{{}}}", joined(ranges, ", ", slice_range))),
            Op::DynamicSlice => {
                self.dims("dynamic_slice_sizes", self.instruction.shape.as_array().map_or(&[], |array| &array.dims))
            }
            Op::Pad(paddings) => self.put_if(!paddings.is_empty(), "padding", joined(paddings, "x", padding)),
            Op::Gather(dims) => self.gather(dims),
            Op::Scatter { dims, .. } => self.scatter(dims),
            Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => self.window(window),
            Op::Sort { dimension, stable, .. } => {
                self.dims("dimensions", &[*dimension])?;
                self.flag("is_stable", *stable)
            }
            Op::TopK { k, largest } => self.put("k", k).and_then(|()| self.put("largest", largest)),
            Op::Dot { dims, precision } => self.dot(dims).and_then(|()| self.precision(precision)),
            Op::RaggedDot { dims, lhs_ragged, rhs_group, precision } => {
                self.dot(dims)?;
                self.dims("lhs_ragged_dims", lhs_ragged)?;
                self.dims_if_any("rhs_group_dims", rhs_group)?;
                self.precision(precision)
            }
            Op::Convolution { conv, precision } => self.convolution(conv).and_then(|()| self.precision(precision)),
            Op::BatchNormTraining { epsilon_bits, feature_index }
            | Op::BatchNormInference { epsilon_bits, feature_index }
            | Op::BatchNormGrad { epsilon_bits, feature_index } => {
                self.put("epsilon", f32::from_bits(*epsilon_bits))?;
                self.put("feature_index", feature_index)
            }
            Op::Cholesky { lower } => self.flag("lower", *lower),
            Op::TriangularSolve(options) => {
                self.flag("left_side", options.left_side)?;
                self.flag("lower", options.lower)?;
                self.flag("unit_diagonal", options.unit_diagonal)?;
                self.put("transpose_a", options.transpose_a.name())
            }
            Op::Fft { kind, lengths } => {
                self.put("fft_type", kind.name()).and_then(|()| self.dims("fft_length", lengths))
            }
            Op::RngBitGenerator(algorithm) => self.put("algorithm", algorithm.name()),
            Op::Rng { distribution: Some(distribution), .. } => self.put("distribution", distribution.name()),
            Op::CustomCall(call) => self.custom_call(call),
            Op::GetTupleElement(index) => self.put("index", index),
            Op::Fusion { kind, .. } => self.put("kind", kind),
            Op::Send(transfer) | Op::Recv(transfer) => self.channel(transfer).and_then(|()| self.route(transfer)),
            Op::SendDone(transfer) | Op::RecvDone(transfer) => self.channel(transfer),
            Op::Collective(collective) | Op::CollectiveStart(collective) => self.collective(collective),
            _ => Ok(()),
        }
    }

    fn put(&mut self, name: &str, value: impl Display) -> Result {
        write!(self.f, ", {name}={value}")
    }

    fn put_if(&mut self, is_wanted: bool, name: &str, value: impl Display) -> Result {
        if is_wanted { self.put(name, value) } else { Ok(()) }
    }

    fn flag(&mut self, name: &str, is_set: bool) -> Result {
        self.put_if(is_set, name, true)
    }

    fn dims(&mut self, name: &str, dims: &[usize]) -> Result {
        self.put(name, format_args!("{{{}}}", commas(dims)))
    }

    fn dims_if_any(&mut self, name: &str, dims: &[usize]) -> Result {
        if dims.is_empty() { Ok(()) } else { self.dims(name, dims) }
    }

    fn callee_list(&mut self, name: &str, ids: &[ComputationId]) -> Result {
        let callees = self.callees;
        let list = joined(ids, ", ", |f, &id| callees[id].fmt(f));
        self.put_if(!ids.is_empty(), name, format_args!("{{{list}}}"))
    }

    fn has_predicate(&self) -> bool {
        let selector = self.instruction.operands.first().and_then(|&id| self.computation[id].shape.as_array());
        selector.is_some_and(|selector| selector.dtype == DType::Pred)
    }

    /// Whether the attribute is not among those kept as written.
    fn lacks(&self, name: &str) -> bool {
        self.instruction.other_attribute(name).is_none()
    }

    fn gather(&mut self, dims: &GatherDims) -> Result {
        self.dims("offset_dims", &dims.offset_dims)?;
        self.dims("collapsed_slice_dims", &dims.collapsed_slice_dims)?;
        self.dims("start_index_map", &dims.start_index_map)?;
        self.dims_if_any("operand_batching_dims", &dims.operand_batching_dims)?;
        self.dims_if_any("start_indices_batching_dims", &dims.start_indices_batching_dims)?;
        self.put("index_vector_dim", dims.index_vector_dim)?;
        self.dims("slice_sizes", &dims.slice_sizes)
    }

    fn scatter(&mut self, dims: &ScatterDims) -> Result {
        self.dims("update_window_dims", &dims.update_window_dims)?;
        self.dims("inserted_window_dims", &dims.inserted_window_dims)?;
        self.dims("scatter_dims_to_operand_dims", &dims.scatter_dims_to_operand_dims)?;
        self.dims_if_any("input_batching_dims", &dims.input_batching_dims)?;
        self.dims_if_any("scatter_indices_batching_dims", &dims.scatter_indices_batching_dims)?;
        self.put("index_vector_dim", dims.index_vector_dim)
    }

    fn window(&mut self, window: &[WindowDim]) -> Result {
        type Spell = fn(&WindowDim) -> String;
        let fields: [(&str, Spell); 5] = [
            ("stride", |dim| dim.stride.to_string()),
            ("pad", |dim| format!("{}_{}", dim.pad_low, dim.pad_high)),
            ("lhs_dilate", |dim| dim.base_dilation.to_string()),
            ("rhs_dilate", |dim| dim.window_dilation.to_string()),
            ("rhs_reversal", |dim| u8::from(dim.reversed).to_string()),
        ];
        if window.is_empty() {
            return Ok(());
        }
        write!(self.f, ", window={{size={}", joined(window, "x", |f, dim| dim.size.fmt(f)))?;
        for (name, value) in fields {
            if window.iter().any(|dim| value(dim) != value(&WindowDim::default())) {
                write!(self.f, " {name}={}", joined(window, "x", |f, dim| value(dim).fmt(f)))?;
            }
        }
        self.f.write_str("}")
    }

    fn dot(&mut self, dims: &DotDims) -> Result {
        self.dims_if_any("lhs_batch_dims", &dims.lhs_batch)?;
        self.dims("lhs_contracting_dims", &dims.lhs_contracting)?;
        self.dims_if_any("rhs_batch_dims", &dims.rhs_batch)?;
        self.dims("rhs_contracting_dims", &dims.rhs_contracting)
    }

    fn convolution(&mut self, conv: &Convolution) -> Result {
        let dims = &conv.dims;
        let input = labels([(dims.input_batch, 'b'), (dims.input_feature, 'f')], &dims.input_spatial);
        let kernel =
            labels([(dims.kernel_input_feature, 'i'), (dims.kernel_output_feature, 'o')], &dims.kernel_spatial);
        let output = labels([(dims.output_batch, 'b'), (dims.output_feature, 'f')], &dims.output_spatial);
        self.window(&conv.window)?;
        self.put("dim_labels", format_args!("{input}_{kernel}->{output}"))?;
        self.put_if(conv.feature_groups != 1, "feature_group_count", conv.feature_groups)?;
        self.put_if(conv.batch_groups != 1, "batch_group_count", conv.batch_groups)
    }

    fn precision(&mut self, precision: &[Precision; 2]) -> Result {
        let is_wanted = *precision != [Precision::Default; 2] && self.lacks("algorithm");
        self.put_if(is_wanted, "operand_precision", format_args!("{{{},{}}}", precision[0].name(), precision[1].name()))
    }

    fn custom_call(&mut self, call: &CustomCall) -> Result {
        self.put("custom_call_target", quoted(&call.target))?;
        self.flag("custom_call_has_side_effect", call.has_side_effect)?;
        self.put_if(!call.config.is_empty(), "backend_config", &call.config)
    }

    fn channel(&mut self, transfer: &Transfer) -> Result {
        self.put("channel_id", transfer.channel_id)?;
        self.flag("is_host_transfer", transfer.is_host_transfer)
    }

    /// The key and the device, unless the attributes that they were read from are still there.
    fn route(&mut self, transfer: &Transfer) -> Result {
        if let Some(device) = transfer.device {
            self.put_if(self.lacks("sharding"), "sharding", format_args!("{{maximal device={device}}}"))?;
        }
        let is_wanted = transfer.name.whole != transfer.channel_id.to_string() && self.lacks("frontend_attributes");
        let key = format_args!("{{{}={}}}", Transfer::KEY_ATTRIBUTE, quoted(&transfer.name.whole));
        self.put_if(is_wanted, "frontend_attributes", key)
    }

    fn collective(&mut self, collective: &Collective) -> Result {
        use CollectiveKind::*;
        collective.channel_id.iter().try_for_each(|id| self.put("channel_id", id))?;
        let name = if collective.kind == Permute { "source_target_pairs" } else { "replica_groups" };
        let groups = joined(&collective.groups, ",", |f, group| write!(f, "{{{}}}", commas(group)));
        self.put(name, format_args!("{{{groups}}}"))?;
        self.flag("use_global_device_ids", collective.use_global_device_ids)?;
        match collective.kind {
            ReduceScatter { dimension, .. } | AllGather { dimension } | AllToAll { dimension: Some(dimension) } => {
                self.dims("dimensions", &[dimension])
            }
            AllReduce { .. } | AllToAll { dimension: None } | RaggedAllToAll | Permute => Ok(()),
            Broadcast { has_dynamic_root } | Reduce { has_dynamic_root, .. } => {
                self.flag("has_dynamic_root", has_dynamic_root)
            }
        }
    }
}

fn slice_range(f: &mut Formatter, &SliceRange { start, limit, stride }: &SliceRange) -> Result {
    if stride == 1 { write!(f, "[{start}:{limit}]") } else { write!(f, "[{start}:{limit}:{stride}]") }
}

fn padding(f: &mut Formatter, &Padding { low, high, interior }: &Padding) -> Result {
    if interior == 0 { write!(f, "{low}_{high}") } else { write!(f, "{low}_{high}_{interior}") }
}

/// Each dimension's letter or digit, in the order of the dimensions.
fn labels(letters: [(usize, char); 2], spatial: &[usize]) -> String {
    let mut labels: Vec<(usize, char)> = spatial.iter().copied().zip('0'..).chain(letters).collect();
    labels.sort_unstable();
    labels.into_iter().map(|(_, label)| label).collect()
}
