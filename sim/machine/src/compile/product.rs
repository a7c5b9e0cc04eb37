//! Maps dots and convolutions onto the matrix unit.
//!
//! The unit holds a square block of weights and streams rows through it, so the contracted side and the columns are
//! padded to whole blocks. Either operand may play the weights; the compiler takes the cheaper way round.

use tpusim_hlo::{ArrayShape, Op};
use tpusim_tensor::DType;
use tpusim_tensor::spec::{Convolution, DotDims, Precision};

use super::load::{Load, SHUFFLE_OPS};
use crate::Chip;
use crate::chip::TiledAxes;

const SUBLANES: f64 = 8.0;
const LANES: f64 = 128.0;
/// To cut an image into strips, or join them, the compiler makes three copies, each a load, a shuffle and a store.
const CUTTING_OPS: f64 = 3.0 * (2.0 + SHUFFLE_OPS);

pub(super) struct Factors<'a> {
    pub lhs: &'a ArrayShape,
    pub rhs: &'a ArrayShape,
    pub precision: [Precision; 2],
}

/// `groups` are the axes of the right operand that a ragged dot picks one matrix from for each row.
pub(super) fn dot(chip: &Chip, operands: &Factors, dims: &DotDims, groups: &[usize]) -> Load {
    let Factors { lhs, rhs, .. } = operands;
    let (batch, depth, groups) = (size(lhs, &dims.lhs_batch), size(lhs, &dims.lhs_contracting), size(rhs, groups));
    let free = |array: &ArrayShape| array.elements() as f64 / (batch * depth).max(1.0);
    let (rows, columns) = (free(lhs) / groups.max(1.0), free(rhs) / groups.max(1.0));
    let batch = batch * groups;
    if rows.min(columns).min(depth) <= 1.0 {
        // With a side of one, a multiply and a sum on the vector unit are faster.
        return Load { vector_ops: 2.0 * batch * rows * columns * depth, ..Load::default() };
    }
    let plane = f64::min(streamed(chip, rows) * blocks(chip, columns), streamed(chip, columns) * blocks(chip, rows));
    Load {
        matrix_seconds: seconds(chip, operands, batch * plane * blocks(chip, depth)),
        product_results: batch * rows * columns,
        reread_bytes: batch * reread_bytes(chip, lhs.dtype, rows, depth, columns),
        ..Load::default()
    }
}

pub(super) fn convolution(chip: &Chip, operands: &Factors, conv: &Convolution, result: &ArrayShape) -> Load {
    let (dims, side) = (&conv.dims, chip.compute.matrix_size as f64);
    let groups = (conv.feature_groups * conv.batch_groups).max(1) as f64;
    let inputs = size(operands.rhs, &[dims.kernel_input_feature]).max(1.0);
    let outputs = size(result, &[dims.output_feature]) / groups;
    let (batch, places) = (size(result, &[dims.output_batch]), size(result, &dims.output_spatial));

    // Taps that fall in the holes of a dilated input, or always in the padding, are skipped.
    let taps = conv.window.iter().zip(&dims.input_spatial).map(|(window, &axis)| {
        (window.size as f64 / window.base_dilation.max(1) as f64).max(1.0).min(operands.lhs.dims[axis] as f64)
    });
    let (all_taps, row_of_taps) = taps.fold((1.0, 1.0), |(all, _), taps| (all * taps, taps.max(1.0)));
    // Small groups lie along a block's diagonal. Without groups, few features leave room for a row of taps.
    let side_by_side = (side / inputs.max(outputs)).floor().clamp(1.0, groups);
    let taps_at_once = if groups == 1.0 { (side / inputs).floor().max(1.0) } else { 1.0 };
    let passes = all_taps / row_of_taps * (row_of_taps / taps_at_once).ceil() * (groups / side_by_side).ceil();

    let outputs = outputs * side_by_side;
    let seconds_for = |images: f64| {
        let features_in_lanes = streamed(chip, images * places) * blocks(chip, outputs);
        let batch_in_lanes = streamed(chip, outputs) * blocks(chip, padded(batch, LANES) * places);
        seconds(chip, operands, passes * blocks(chip, inputs) * features_in_lanes.min(batch_in_lanes))
    };
    // A window slides over whole tiles. With too few images to fill them, the compiler pads the batch, or cuts the images
    // into strips and joins them again.
    let (mut matrix_seconds, mut vector_ops) = (seconds_for(batch), 0.0);
    if all_taps > 1.0 && batch < SUBLANES {
        let tiled = |array, feature, spatial| SUBLANES * size(array, spatial) * padded(size(array, &[feature]), LANES);
        let ends = [
            tiled(operands.lhs, dims.input_feature, &dims.input_spatial),
            tiled(result, dims.output_feature, &dims.output_spatial),
        ];
        let cutting = CUTTING_OPS * (ends[0] + ends[1]);
        match seconds_for(SUBLANES) < matrix_seconds + cutting / chip.compute.vector_rate {
            true => matrix_seconds = seconds_for(SUBLANES),
            false => vector_ops = cutting,
        }
    }
    let is_plain = all_taps == 1.0 && groups == 1.0 && conv.window.iter().all(|window| window.size == 1);
    let reread = if is_plain { reread_bytes(chip, operands.lhs.dtype, batch * places, inputs, outputs) } else { 0.0 };
    let product_results = result.elements() as f64;
    Load { matrix_seconds, product_results, vector_ops, reread_bytes: reread, ..Load::default() }
}

/// Whether the kernel of `product`, which ends in `last`, can write tiles over these axes of its result.
pub(super) fn can_write(product: &Op, last: &Op, TiledAxes { lanes, sublanes }: TiledAxes) -> bool {
    match (product, last) {
        (Op::Convolution { conv, .. }, Op::Convolution { .. } | Op::Binary(_) | Op::Unary(_) | Op::Convert) => {
            let is_spatial = |axis| conv.dims.output_spatial.contains(&axis);
            !is_spatial(lanes) && !is_spatial(sublanes)
        }
        (Op::Dot { dims, .. }, Op::Transpose { permutation }) => {
            [lanes, sublanes].iter().all(|&axis| permutation.get(axis).is_none_or(|&from| from >= dims.lhs_batch.len()))
        }
        _ => true,
    }
}

/// The axes that a convolution tiles its result over. With fewer images than sublanes, the compiler cuts them up
/// until the tiles are full.
pub(super) fn result_tiles(product: &Op, result: &ArrayShape) -> Option<[usize; 2]> {
    let Op::Convolution { conv, .. } = product else { return None };
    (size(result, &[conv.dims.output_batch]) >= SUBLANES).then_some([conv.dims.output_batch, conv.dims.output_feature])
}

fn size(array: &ArrayShape, axes: &[usize]) -> f64 {
    axes.iter().map(|&axis| array.dims[axis] as f64).product()
}

fn padded(length: f64, unit: f64) -> f64 {
    (length / unit).ceil() * unit
}

fn blocks(chip: &Chip, length: f64) -> f64 {
    padded(length, chip.compute.matrix_size as f64)
}

fn streamed(chip: &Chip, rows: f64) -> f64 {
    padded(rows, SUBLANES).max(chip.compute.least_rows)
}

fn seconds(chip: &Chip, operands: &Factors, macs: f64) -> f64 {
    let compute = &chip.compute;
    let float32_passes = match operands.precision {
        [Precision::Highest, _] | [_, Precision::Highest] => 6.0,
        [Precision::High, _] | [_, Precision::High] => 3.0,
        _ => 1.0,
    };
    let passes = |dtype: DType| match (dtype, dtype.bits()) {
        (DType::Bf16, _) => 1.0,
        (DType::F16, _) => 1.0 / compute.f16_speedup,
        (DType::F32, _) => float32_passes,
        (DType::C64, _) => 3.0 * float32_passes,
        (_, ..=8) if dtype.is_float() => 1.0 / compute.fp8_speedup,
        (_, ..=8) => 1.0 / compute.int8_speedup,
        // Wider types are cut into bytes, and multiplied byte by byte below the diagonal.
        (_, bits) => (bits / 8 * (bits / 8 + 1) / 2) as f64,
    };
    macs * passes(operands.lhs.dtype).max(passes(operands.rhs.dtype)) / compute.matrix_rate
}

/// When neither operand fits in a kernel's VMEM, each is read once for every block of the other.
fn reread_bytes(chip: &Chip, dtype: DType, rows: f64, depth: f64, columns: f64) -> f64 {
    // Two operands and the result, each with one block in use and one in flight.
    const BLOCKS_IN_VMEM: f64 = 6.0;
    let width = dtype.size() as f64;
    let window = chip.memories.window_bytes;
    if rows.min(columns) * depth * width <= window / 2.0 {
        return 0.0;
    }
    let side = (window / BLOCKS_IN_VMEM / width).sqrt();
    let again = |own: f64, other: f64| own * depth * width * (other / side - 1.0).max(0.0);
    again(rows, columns) + again(columns, rows)
}
