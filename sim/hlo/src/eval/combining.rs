//! Instructions that apply a scalar computation: reductions, windows, scatters, sorts and `map`.

use tpusim_tensor::combine::Combiner;
use tpusim_tensor::sort::{self, Order};
use tpusim_tensor::{DType, Tensor, indexing, movement, reduce, window};

use super::primitive::take;
use super::scalar::{self, Expression};
use super::{Evaluator, as_type};
use crate::{ComputationId, Op, Result, Shape, Value, bail};

type Tensors = tpusim_tensor::Result<Vec<Tensor>>;

impl Evaluator<'_> {
    pub(super) fn combining(&self, op: &Op, operands: &mut [Tensor], shape: &Shape) -> Result<Vec<Tensor>> {
        let count = operands.len() / 2;
        Ok(match op {
            Op::Reduce { dimensions, reducer } => {
                let (inputs, inits) = operands.split_at_mut(count);
                unify_types(inputs, inits, shape);
                self.with_combiner(*reducer, inputs[0].dtype(), |how| reduce::reduce(inputs, inits, dimensions, how))?
            }
            Op::ReduceWindow { window, reducer } => {
                let (inputs, inits) = operands.split_at_mut(count);
                unify_types(inputs, inits, shape);
                self.with_combiner(*reducer, inputs[0].dtype(), |how| {
                    window::reduce_window(inputs, inits, window, how)
                })?
            }
            Op::Scatter { dims, combine } if let (targets, [indices, updates @ ..]) = operands.split_at_mut(count) => {
                unify_types(targets, updates, shape);
                self.with_combiner(*combine, targets[0].dtype(), |how| {
                    indexing::scatter(targets, indices, updates, dims, how)?;
                    Ok(targets.iter_mut().map(take).collect())
                })?
            }
            Op::SelectAndScatter { window, select, scatter } if let [x, source, init] = operands => {
                unify_types(std::slice::from_mut(source), std::slice::from_mut(init), shape);
                let keeps = self.mapped(*select);
                self.with_combiner(*scatter, source.dtype(), |how| {
                    Ok(vec![window::select_and_scatter([x, source, init], window, &keeps, how)?])
                })?
            }
            Op::Sort { dimension, less, .. } => self.sort(operands, *dimension, *less)?,
            Op::Map { apply } => self.mapped(*apply)(operands)?,
            Op::ElidedConstant => bail!("its values were left out of the text"),
            _ => bail!("`{}` has effects beyond its result, so it can't run inside another instruction", op.opcode()),
        })
    }

    /// Hands `work` the computation as a combiner of `dtype`: one with loops of its own, if it is recognized.
    pub(super) fn with_combiner(
        &self,
        id: ComputationId,
        dtype: DType,
        work: impl FnOnce(Combiner<'_>) -> Tensors,
    ) -> Result<Vec<Tensor>> {
        if let Some(combiner) = scalar::recognize_combiner(&self.computations[id], dtype) {
            return work(combiner);
        }
        let mapped = self.mapped(id);
        let in_types_given = |arguments: &[Tensor]| {
            let results = mapped(arguments)?.into_iter().zip(arguments);
            Ok(results.map(|(result, argument)| as_type(result, argument.dtype())).collect())
        };
        work(Combiner::General(&in_types_given))
    }

    /// Always stable, which every unstable sort may be. Operands beyond those that `less` takes are carried along.
    pub(super) fn sort(&self, operands: &[Tensor], axis: usize, less: ComputationId) -> Result<Vec<Tensor>> {
        let taken = self.computations[less].parameters.len();
        let keys = Expression::of(self.computations, less).and_then(|less| less.sort_keys(&operands[..taken / 2]));
        Ok(match keys {
            Some(keys) => sort::sort(operands, axis, &Order::Keys(keys))?,
            None => sort::sort(operands, axis, &Order::Less(&self.mapped(less)))?,
        })
    }

    /// The scalar computation as a function of whole tensors: one fused loop if it can be, else a call per element.
    fn mapped(&self, id: ComputationId) -> impl Fn(&[Tensor]) -> Tensors + Sync {
        let program = Expression::of(self.computations, id).and_then(|expression| expression.compile());
        move |arguments| {
            let types = self.computations[id].parameter_shapes().filter_map(Shape::as_array);
            let arguments: Vec<Tensor> = arguments.iter().zip(types).map(|(x, shape)| x.convert(shape.dtype)).collect();
            match &program {
                Some(program) => program.run(&arguments.iter().collect::<Vec<_>>(), arguments[0].dims()),
                None => self.call_for_each_element(id, &arguments),
            }
        }
    }

    fn call_for_each_element(&self, id: ComputationId, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        let (dims, count) = (arguments[0].dims(), arguments[0].len());
        let arrays = self.computations[id].result_shape().arrays();
        let mut results: Vec<Tensor> = arrays.iter().map(|array| Tensor::zeros(array.dtype, dims)).collect();
        let lines: Vec<Tensor> = arguments.iter().map(|x| x.clone().reshaped(&[count])).collect();
        for index in 0..count {
            let element = |line: &Tensor| Value::Array(movement::slice_axis(line, 0, index, 1).reshaped(&[]));
            let value = self.call(id, &mut lines.iter().map(element).collect::<Vec<_>>())?;
            for (result, element) in results.iter_mut().zip(value.tensors()) {
                let bytes = element.bytes();
                result.bytes_mut()[index * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        Ok(results)
    }
}

/// Where compiled code mixes precisions, each pair of operands is combined in the widest of theirs and the result's.
fn unify_types(firsts: &mut [Tensor], seconds: &mut [Tensor], shape: &Shape) {
    let results = shape.as_tuple().unwrap_or(std::slice::from_ref(shape)).iter().filter_map(Shape::as_array);
    for ((first, second), result) in firsts.iter_mut().zip(seconds).zip(results) {
        if first.dtype() != result.dtype || second.dtype() != result.dtype {
            (*first, *second) = (first.convert(result.dtype.wide()), second.convert(result.dtype.wide()));
        }
    }
}
