//! Gather and scatter, which are drawn as one problem: windows of an operand, laid out in an array of their own.

use tpusim_tensor::combine::Combiner;
use tpusim_tensor::spec::{BinaryOp, GatherDims, ScatterDims};
use tpusim_tensor::{DType, Dims, Tensor, elementwise, indexing};

use crate::support::{Array, Combine, Draw, assert_elements, for_seeds, indices, others, placed, select};

struct Problem {
    operand: Tensor,
    starts: Tensor,
    dims: GatherDims,
    windows_dims: Dims,
}

impl Problem {
    fn draw(draw: &mut Draw) -> Problem {
        let sizes: Dims = (0..draw.size(0..=4)).map(|_| draw.size(1..=4)).collect();
        let mut dims = GatherDims::default();
        for (axis, &size) in sizes.iter().enumerate() {
            let role = draw.size(0..=3);
            dims.slice_sizes.push(if role < 2 { 1 } else { draw.size(1..=size) });
            match role {
                0 => dims.operand_batching_dims.push(axis),
                1 => dims.collapsed_slice_dims.push(axis),
                _ => {}
            }
        }
        let indexed =
            draw.permutation(sizes.len()).into_iter().filter(|axis| !dims.operand_batching_dims.contains(axis));
        dims.start_index_map = indexed.take(draw.size(0..=3)).collect();
        let batch = [&select(&sizes, &dims.operand_batching_dims)[..], &draw.dims(0..=2)].concat();
        let batch_axes = draw.permutation(batch.len());
        let (batch, vector_axis) = (placed(&batch, &batch_axes), draw.size(0..=batch.len()));
        let mut index_dims = batch.clone();
        if vector_axis < batch.len() || dims.start_index_map.len() != 1 || draw.flip() {
            index_dims.insert(vector_axis, dims.start_index_map.len());
        }
        dims.index_vector_dim = vector_axis;
        let shifted = batch_axes.iter().map(|&axis| axis + usize::from(axis >= vector_axis));
        dims.start_indices_batching_dims = shifted.take(dims.operand_batching_dims.len()).collect();
        let window = select(&dims.slice_sizes, &window_axes(&dims));
        dims.offset_dims = draw.subset(batch.len() + window.len(), window.len());
        let places = [&dims.offset_dims[..], &others(batch.len() + window.len(), &dims.offset_dims)].concat();
        let (dtype, index_type) = (draw.dtype(), draw.pick(&[DType::S32, DType::S8, DType::U32, DType::S64]));
        Problem {
            operand: draw.tensor(dtype, &sizes),
            starts: draw.integers(index_type, &index_dims, -1..=3),
            windows_dims: placed(&[&window[..], &batch].concat(), &places),
            dims,
        }
    }

    /// The operand's index for an element of the windows, and whether its window had to be moved to fit.
    fn source(&self, starts: &Array, index: &[usize]) -> (Dims, bool) {
        let (dims, sizes) = (&self.dims, self.operand.dims());
        let mut vector = select(index, &others(index.len(), &dims.offset_dims));
        vector.insert(dims.index_vector_dim, 0);
        let (mut source, mut moved) = (Dims::from_elem(0, sizes.len()), false);
        for (component, &axis) in dims.start_index_map.iter().enumerate() {
            vector[dims.index_vector_dim] = component;
            let wanted = starts.at(&vector);
            source[axis] = wanted.clamp(0, (sizes[axis] - dims.slice_sizes[axis]) as i64) as usize;
            moved |= source[axis] as i64 != wanted;
        }
        dims.operand_batching_dims
            .iter()
            .zip(&dims.start_indices_batching_dims)
            .for_each(|(&a, &b)| source[a] = vector[b]);
        window_axes(dims).iter().zip(&dims.offset_dims).for_each(|(&a, &b)| source[a] += index[b]);
        (source, moved)
    }

    fn scatter_dims(&self) -> ScatterDims {
        let dims = self.dims.clone();
        ScatterDims {
            update_window_dims: dims.offset_dims,
            inserted_window_dims: dims.collapsed_slice_dims,
            scatter_dims_to_operand_dims: dims.start_index_map,
            input_batching_dims: dims.operand_batching_dims,
            scatter_indices_batching_dims: dims.start_indices_batching_dims,
            index_vector_dim: dims.index_vector_dim,
        }
    }
}

fn window_axes(dims: &GatherDims) -> Dims {
    others(dims.slice_sizes.len(), &[&dims.collapsed_slice_dims[..], &dims.operand_batching_dims].concat())
}

#[test]
fn gather_matches_its_definition() {
    for_seeds(500, |draw| {
        let problem = Problem::draw(draw);
        let (x, starts) = (Array::of(&problem.operand), Array::of(&problem.starts));
        let gathered = indexing::gather(&problem.operand, &problem.starts, &problem.dims);
        assert_elements(&gathered, problem.operand.dtype(), &problem.windows_dims, |i| {
            x.at(&problem.source(&starts, i).0)
        });
    });
}

#[test]
fn scatter_matches_its_definition() {
    let subtract = |pair: &[Tensor]| Ok(vec![elementwise::binary(BinaryOp::Subtract, &pair[0], &pair[1])?]);
    for_seeds(500, |draw| {
        let problem = Problem::draw(draw);
        let dtype = problem.operand.dtype();
        let updates = draw.tensor(dtype, &problem.windows_dims);
        let (combiner, combine) = draw.pick::<(_, Combine)>(&[
            (Combiner::Assign, |_, new| new),
            (Combiner::Binary(BinaryOp::Add), |old, new| old + new),
            (Combiner::General(&subtract), |old, new| old - new),
        ]);
        let [mut expected, starts, new] = [&problem.operand, &problem.starts, &updates].map(Array::of);
        let mut order = indices(&problem.windows_dims);
        order.sort_by_key(|index| select(index, &others(index.len(), &problem.dims.offset_dims)));
        for index in order {
            if let (target, false) = problem.source(&starts, &index) {
                *expected.at_mut(&target) = combine(expected.at(&target), new.at(&index));
            }
        }
        let mut operands = [problem.operand.clone()];
        indexing::scatter(&mut operands, &problem.starts, &[updates], &problem.scatter_dims(), combiner).unwrap();
        assert_elements(&operands[0], dtype, &expected.dims, |index| expected.at(index));
    });
}

#[test]
fn extremes_by_segment_keep_nan_and_put_zero_above_minus_zero() {
    let ordered = [f32::NEG_INFINITY, -1.5, -0.0, 0.0, 2.0, f32::NAN];
    let pairs = Vec::from_iter((0..ordered.len()).flat_map(|old| (0..ordered.len()).map(move |new| [old, new])));
    let side = |side: usize| Tensor::from_slice(&[36], &Vec::from_iter(pairs.iter().map(|pair| ordered[pair[side]])));
    let (segments, first) = (Tensor::from_slice(&[36, 1], &Vec::from_iter(0..36)), Dims::from_slice(&[0]));
    let dims = ScatterDims {
        inserted_window_dims: first.clone(),
        scatter_dims_to_operand_dims: first,
        index_vector_dim: 1,
        ..ScatterDims::default()
    };
    for op in [BinaryOp::Maximum, BinaryOp::Minimum] {
        let mut extremes = [side(0)];
        indexing::scatter(&mut extremes, &segments, &[side(1)], &dims, Combiner::Binary(op)).unwrap();
        for (&[old, new], actual) in pairs.iter().zip(extremes[0].as_slice::<f32>()) {
            let takes_later = op == BinaryOp::Maximum || ordered[old.max(new)].is_nan();
            let expected = ordered[if takes_later { old.max(new) } else { old.min(new) }];
            assert_eq!(actual.to_bits(), expected.to_bits(), "{op:?} of {} and {}", ordered[old], ordered[new]);
        }
    }
}
