//! Dot products and convolutions.

use tpusim_tensor::parallel::Pool;
use tpusim_tensor::product::{self, Factor};
use tpusim_tensor::spec::{ConvDims, Convolution, DotDims, Precision, WindowDim};
use tpusim_tensor::{DType, Dims, Tensor};

use crate::support::{
    Array, Draw, assert_elements, for_seeds, indices, others, placed, select, under_window, window_count,
};

fn dot(lhs: &Tensor, rhs: &Tensor, dims: &DotDims, dtype: DType) -> Tensor {
    product::dot(Factor { tensor: lhs, view: &lhs.whole() }, Factor { tensor: rhs, view: &rhs.whole() }, dims, dtype)
}

fn matrix_dims() -> DotDims {
    DotDims { lhs_contracting: Dims::from_slice(&[1]), rhs_contracting: Dims::from_slice(&[0]), ..DotDims::default() }
}

#[test]
fn dot_matches_its_definition() {
    for_seeds(400, |draw| {
        let (dtype, batch, mut summed) = (draw.dtype(), draw.dims(0..=2), draw.dims(0..=2));
        if batch.is_empty() && summed.len() < 2 {
            summed.push(draw.size(1..=150));
        }
        let (shared, operand_type) = (batch.len() + summed.len(), if draw.flip() { dtype } else { DType::S8 });
        let [(lhs, left), (rhs, right)] = [(); 2].map(|()| {
            let sizes = [&batch[..], &summed, &draw.dims(0..=2)].concat();
            let mut axes = draw.permutation(sizes.len());
            axes[shared..].sort();
            (draw.tensor(operand_type, &placed(&sizes, &axes)), axes)
        });
        let dims = DotDims {
            lhs_batch: left[..batch.len()].into(),
            rhs_batch: right[..batch.len()].into(),
            lhs_contracting: left[batch.len()..shared].into(),
            rhs_contracting: right[batch.len()..shared].into(),
        };
        let rows = select(lhs.dims(), &left[shared..]);
        let out_dims = [&batch[..], &rows, &select(rhs.dims(), &right[shared..])].concat();
        let (a, b, terms) = (Array::of(&lhs), Array::of(&rhs), indices(&summed));
        assert_elements(&dot(&lhs, &rhs, &dims, dtype), dtype, &out_dims, |index| {
            let (outer, free) = index.split_at(batch.len());
            let at = |k: &[usize], free: &[usize], axes: &[usize]| placed(&[outer, k, free].concat(), axes);
            let (row, column) = free.split_at(rows.len());
            terms.iter().map(|k| a.at(&at(k, row, &left)) * b.at(&at(k, column, &right))).sum()
        });
    });
}

#[test]
fn a_product_of_many_tiles_is_right_and_the_same_at_any_thread_count() {
    let draw = &mut Draw::new(0);
    // Tiles of few rows are joined, by the thread count. The last column is a tile of its own.
    for (rows, depth, columns, lies_by_columns) in
        [(400, 70, 420, false), (40, 270, 2049, false), (20, 530, 2049, true)]
    {
        let rhs_dims = if lies_by_columns { [columns, depth] } else { [depth, columns] };
        let (lhs, rhs) = (draw.floats(DType::F32, &[rows, depth]), draw.floats(DType::F32, &rhs_dims));
        let dims = DotDims { rhs_contracting: Dims::from_slice(&[lies_by_columns.into()]), ..matrix_dims() };
        let serial = dot(&lhs, &rhs, &dims, DType::F32);
        for threads in [2, 3, 16] {
            assert!(Pool::new(threads).enter(|| dot(&lhs, &rhs, &dims, DType::F32)) == serial);
        }
        let (a, b) = (lhs.to_f64_vec(), rhs.to_f64_vec());
        let b = |k, column| if lies_by_columns { b[column * depth + k] } else { b[k * columns + column] };
        for (place, actual) in serial.to_f64_vec().into_iter().enumerate().step_by(97) {
            let expected: f64 = (0..depth).map(|k| a[place / columns * depth + k] * b(k, place % columns)).sum();
            assert!((actual - expected).abs() < depth as f64 / 7e6, "{actual} is not {expected} at {place}");
        }
    }
}

#[test]
fn the_matrix_unit_keeps_as_many_pieces_as_the_precision_asks() {
    let (high, low, lost) = (1.0, 2f64.powi(-9), 2f64.powi(-20));
    let x = Tensor::from_f64s(DType::F32, &[1, 1], &[high + low + lost]);
    let square = |precision| {
        let multiply = |a: &Tensor, b: &Tensor, dtype| Ok(dot(a, b, &matrix_dims(), dtype));
        product::on_matrix_unit([&x, &x], precision, DType::F64, multiply).unwrap().to_f64_vec()[0]
    };
    assert_eq!(square([Precision::Default; 2]), high);
    assert_eq!(square([Precision::High; 2]), high + 2.0 * low);
    assert_eq!(square([Precision::Default, Precision::Highest]), high + low + lost);
}

#[test]
fn ragged_groups_cut_rows_or_the_sum() {
    let (lhs, sizes) = (Tensor::from_slice(&[4, 1], &[1, 2, 3, 4]), Tensor::from_slice(&[3], &[2, 0, 1]));
    let experts = Tensor::from_slice(&[3, 1, 1], &[10, 100, 1000]);
    let by_rows = DotDims { rhs_contracting: Dims::from_slice(&[1]), ..matrix_dims() };
    let out = product::ragged_dot([&lhs, &experts, &sizes], &by_rows, (0, Some(0)), DType::S32, &[4, 1]).unwrap();
    assert_eq!(out.to_i64_vec(), [10, 20, 3000, 0]);
    let by_sum = DotDims { lhs_contracting: Dims::from_slice(&[0]), ..matrix_dims() };
    let out = product::ragged_dot([&lhs, &lhs, &sizes], &by_sum, (0, None), DType::S32, &[3, 1, 1]).unwrap();
    assert_eq!(out.to_i64_vec(), [5, 0, 9]);
}

/// A convolution's sizes. The batch and the features are those of one group.
struct Problem {
    window: Vec<WindowDim>,
    lens: Dims,
    batch: usize,
    features: [usize; 2],
    feature_groups: usize,
    batch_groups: usize,
}

impl Problem {
    /// Checks it with the axes of its three arrays in a random order.
    fn check(self, draw: &mut Draw, dtype: DType) {
        let Problem { window, lens, batch, features: [inputs, outputs], feature_groups, batch_groups } = self;
        let [x_axes, k_axes, out_axes] = [(); 3].map(|()| draw.permutation(lens.len() + 2));
        let all = |first: usize, second: usize, spatial: &[usize]| [&[first, second], spatial].concat();
        let (taps, groups): (Dims, _) = (window.iter().map(|dim| dim.size).collect(), feature_groups * batch_groups);
        let input = draw.tensor(dtype, &placed(&all(batch * batch_groups, inputs * feature_groups, &lens), &x_axes));
        let kernel = draw.tensor(dtype, &placed(&all(inputs, outputs * groups, &taps), &k_axes));
        let dims = ConvDims {
            input_batch: x_axes[0],
            input_feature: x_axes[1],
            input_spatial: x_axes[2..].into(),
            kernel_input_feature: k_axes[0],
            kernel_output_feature: k_axes[1],
            kernel_spatial: k_axes[2..].into(),
            output_batch: out_axes[0],
            output_feature: out_axes[1],
            output_spatial: out_axes[2..].into(),
        };
        let conv = Convolution { window: window.clone(), dims, feature_groups, batch_groups };
        let counts: Dims = window.iter().zip(&lens).map(|(dim, &len)| window_count(dim, len)).collect();
        let (x, k, every_tap) = (Array::of(&input), Array::of(&kernel), indices(&taps));
        let actual = product::convolution(&input, &kernel, &conv, dtype).unwrap();
        assert_elements(&actual, dtype, &placed(&all(batch, outputs * groups, &counts), &out_axes), |index| {
            let index = select(index, &out_axes);
            let group = index[1] / outputs;
            let (image, first_input) = (group % batch_groups * batch + index[0], group % feature_groups * inputs);
            let mut total = 0;
            for tap in &every_tap {
                let Some(pixel) = under_window(&window, &lens, &index[2..], tap) else { continue };
                let turned = |(dim, &tap): (&WindowDim, &usize)| if dim.reversed { dim.size - 1 - tap } else { tap };
                let tap: Dims = window.iter().zip(tap).map(turned).collect();
                for i in 0..inputs {
                    let value = x.at(&placed(&all(image, first_input + i, &pixel), &x_axes));
                    total += value * k.at(&placed(&all(i, index[1], &tap), &k_axes));
                }
            }
            total
        });
    }
}

#[test]
fn convolution_matches_its_definition() {
    for_seeds(500, |draw| {
        let (lens, dtype) = (draw.dims(0..=2), draw.dtype());
        let window = lens.iter().map(|_| WindowDim { reversed: draw.flip(), ..draw.window() }).collect();
        let (feature_groups, batch_groups) = draw.pick(&[(1, 1), (1, 1), (2, 1), (3, 1), (1, 2)]);
        let (batch, features) = (draw.size(1..=2), [draw.size(1..=3), draw.size(1..=2)]);
        Problem { window, lens, batch, features, feature_groups, batch_groups }.check(draw, dtype);
    });
}

#[test]
fn a_long_patch_is_multiplied_in_pieces() {
    let window = vec![WindowDim { size: 5, pad_low: 2, ..WindowDim::default() }];
    Problem { window, lens: Dims::from_slice(&[6]), batch: 1, features: [400, 2], feature_groups: 2, batch_groups: 1 }
        .check(&mut Draw::new(0), DType::F32);
}

/// The TPU compiler's form of a batched product. If holes were multiplied, the infinity would spread as NaN.
#[test]
fn a_batch_written_as_a_dilated_window_keeps_its_members_apart() {
    let spatial = others(3, &[0, 1]);
    let dims = ConvDims {
        input_feature: 1,
        kernel_output_feature: 1,
        output_feature: 1,
        input_spatial: spatial.clone(),
        kernel_spatial: spatial.clone(),
        output_spatial: spatial,
        ..ConvDims::default()
    };
    let window = vec![WindowDim { size: 3, stride: 2, base_dilation: 3, ..WindowDim::default() }];
    let conv = Convolution { window, dims, feature_groups: 1, batch_groups: 1 };
    let [input, kernel] = [[1., 2., 3.], [f32::INFINITY, 10., 100.]].map(|it| Tensor::from_slice(&[1, 1, 3], &it));
    assert_eq!(
        product::convolution(&input, &kernel, &conv, DType::F32).unwrap().to_f64_vec(),
        [f64::INFINITY, 20., 300.]
    );
}
