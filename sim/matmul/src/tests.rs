//! Every path against a plain loop. The elements are small whole numbers, so sums are exact in any order.

use super::*;

#[derive(Clone, Copy, Debug)]
enum Layout {
    Rows,
    Columns,
    Spaced,
}

fn matrix(values: &[f32], rows: usize, columns: usize, layout: Layout) -> Matrix<'_> {
    let (row_stride, column_stride) = match layout {
        Layout::Rows => (columns + 3, 1),
        Layout::Columns => (1, rows + 1),
        Layout::Spaced => (2 * columns, 2),
    };
    let values = &values[..(rows - 1) * row_stride + (columns - 1) * column_stride + 1];
    Matrix { values, rows, columns, row_stride, column_stride }
}

fn check(kernel: impl Fn(Product<'_, '_>)) {
    let values = Vec::from_iter((0..200_000_u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 28) as f32 - 8.0));
    let layouts = [Layout::Rows, Layout::Columns, Layout::Spaced];
    let small = (1..=14).map(|rows| [rows, 5, 19]);
    let sizes =
        small.chain([[1, 301, 70], [2, 1, 9], [70, 135, 1], [9, 1, 3], [13, 513, 130], [7, 256, 256], [19, 40, 75]]);
    for (case, [rows, depth, columns]) in sizes.enumerate() {
        for (left, right) in layouts.into_iter().flat_map(|left| layouts.map(|right| (left, right))) {
            let (lhs, rhs) = (matrix(&values, rows, depth, left), matrix(&values[77..], depth, columns, right));
            let accumulate = (case + right as usize).is_multiple_of(2);
            let mut out = vec![1.0; rows * columns];
            kernel(Product { out: &mut Vec::from_iter(out.chunks_mut(columns)), lhs, rhs, accumulate });
            let sum = |at: usize| (0..depth).map(|k| lhs.at(at / columns, k) * rhs.at(k, at % columns)).sum::<f32>();
            let expected = Vec::from_iter((0..out.len()).map(|at| sum(at) + f32::from(accumulate)));
            assert!(out == expected, "{rows}x{depth} in {left:?} by {depth}x{columns} in {right:?}");
        }
    }
}

#[test]
fn with_the_vectors_of_this_cpu() {
    check(|Product { out, lhs, rhs, accumulate }| multiply(out, lhs, rhs, accumulate));
}

#[test]
fn without_vectors() {
    check(|product| pulp::Scalar::new().vectorize(product));
}

/// Portable stand-ins for Arm's vectors and AVX-512's.
#[test]
fn with_vectors_of_other_widths() {
    check(|product| blocked::multiply::<_, 4>(pulp::Scalar128b, product));
    check(|product| blocked::multiply::<_, 4>(pulp::Scalar512b, product));
}
