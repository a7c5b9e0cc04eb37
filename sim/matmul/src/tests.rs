//! Every path against a plain loop. The elements are small whole numbers, so sums are exact in any order.

use super::*;

#[derive(Clone, Copy, Debug)]
enum Layout {
    Rows,
    Columns,
    Spaced,
    Dense,
}

fn matrix(values: &[f32], rows: usize, columns: usize, layout: Layout) -> Matrix<'_> {
    let (row_stride, column_stride) = match layout {
        Layout::Rows => (columns + 3, 1),
        Layout::Columns => (1, rows + 1),
        Layout::Dense => (columns, 1),
        Layout::Spaced => (2 * columns, 2),
    };
    let values = &values[..(rows - 1) * row_stride + (columns - 1) * column_stride + 1];
    Matrix { values, rows, columns, row_stride, column_stride }
}

fn whole_numbers() -> Vec<f32> {
    Vec::from_iter((0..200_000_u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 28) as f32 - 8.0))
}

fn plain_product(lhs: Matrix<'_>, rhs: Matrix<'_>) -> impl Iterator<Item = f32> {
    let sum = move |row, column| (0..lhs.columns).map(|k| lhs.at(row, k) * rhs.at(k, column)).sum();
    (0..lhs.rows * rhs.columns).map(move |at| sum(at / rhs.columns, at % rhs.columns))
}

fn check(kernel: impl Fn(Product<'_, '_, '_>)) {
    let values = whole_numbers();
    let layouts = [Layout::Rows, Layout::Columns, Layout::Spaced, Layout::Dense];
    let small = (1..=14).map(|rows| [rows, 5, 19]).chain((2..=4).map(|depth| [37, depth, 1])).chain([[1, 135, 25]]);
    let sizes =
        small.chain([[1, 301, 70], [2, 1, 9], [70, 135, 1], [9, 1, 3], [13, 513, 130], [7, 256, 256], [19, 40, 75]]);
    for (case, [rows, depth, columns]) in sizes.enumerate() {
        for (left, right) in layouts.into_iter().flat_map(|left| layouts.map(|right| (left, right))) {
            let (lhs, rhs) = (matrix(&values, rows, depth, left), matrix(&values[77..], depth, columns, right));
            let accumulate = (case + right as usize).is_multiple_of(2);
            let mut out = vec![1.0; rows * columns];
            kernel(Product {
                out: &mut Vec::from_iter(out.chunks_mut(columns)),
                lhs,
                rhs,
                accumulate,
                following: None,
            });
            let expected = Vec::from_iter(plain_product(lhs, rhs).map(|sum| sum + f32::from(accumulate)));
            assert!(out == expected, "{rows}x{depth} in {left:?} by {depth}x{columns} in {right:?}");
        }
    }
}

#[test]
fn with_the_vectors_of_this_cpu() {
    check(|product| Multiplier::default().multiply(product));
}

#[test]
fn without_vectors() {
    check(|product| pulp::Scalar::new().vectorize(Work { product, panels: &mut Panels::default() }));
}

/// Portable stand-ins for Arm's vectors and AVX-512's.
#[test]
fn with_vectors_of_other_widths() {
    check(|product| blocked::multiply::<_, 4>(pulp::Scalar128b, product, &mut Panels::default()));
    check(|product| blocked::multiply::<_, 4>(pulp::Scalar512b, product, &mut Panels::default()));
}

/// Each operand is announced before each other, rightly or not.
#[test]
fn an_announced_operand_changes_no_result() {
    let values = whole_numbers();
    let sizes = [[300, 130], [300, 260], [150, 130], [150, 20], [150, 2]];
    let operands = [0, 77].into_iter().flat_map(|first| sizes.map(|size| (first, size)));
    let operands = operands.flat_map(|(first, [depth, columns])| {
        [Layout::Rows, Layout::Columns].map(|layout| matrix(&values[first..], depth, columns, layout))
    });
    let (operands, mut multiplier) = (Vec::from_iter(operands), Multiplier::default());
    let lhs_for = |rhs: Matrix<'_>| matrix(&values, 3, rhs.rows, Layout::Rows);
    let expected = Vec::from_iter(operands.iter().map(|&rhs| Vec::from_iter(plain_product(lhs_for(rhs), rhs))));
    let mut check = |index: usize, following| {
        let (rhs, mut out) = (operands[index], vec![0.0; expected[index].len()]);
        let rows = &mut Vec::from_iter(out.chunks_mut(rhs.columns));
        multiplier.multiply(Product { out: rows, lhs: lhs_for(rhs), rhs, accumulate: true, following });
        assert!(out == expected[index], "operand {index}");
    };
    for first in 0..operands.len() {
        for (second, &announced) in operands.iter().enumerate() {
            check(first, Some(announced));
            check(second, Some(announced));
        }
    }
}

#[test]
fn a_nan_stays_in_its_own_row_and_column() {
    let (ones, mut values) = ([1.0; 21], [1.0; 21 * 21]);
    values[5 * 21] = f32::NAN;
    for (layout, spoilt) in [([21, 1], 0), ([1, 21], 5)] {
        let rhs = Matrix { values: &values, rows: 21, columns: 21, row_stride: layout[0], column_stride: layout[1] };
        let (lhs, mut out) = (matrix(&ones, 1, 21, Layout::Dense), [0.0; 21]);
        Multiplier::default().multiply(Product { out: &mut [&mut out], lhs, rhs, accumulate: false, following: None });
        assert!(out.iter().enumerate().all(|(at, sum)| if at == spoilt { sum.is_nan() } else { *sum == 21.0 }));
    }
}

#[test]
fn a_transposition_moves_every_element() {
    let values = Vec::from_iter((0..10_000).map(|i| i as f32));
    for (rows, columns) in [(16, 16), (48, 35), (24, 40), (7, 64)] {
        let (source, stride) = (matrix(&values, rows, columns, Layout::Rows), rows + 5);
        let mut target = vec![-1.0; (columns - 1) * stride + rows];
        transpose(&source, &mut target, stride);
        let expected = |at: usize| if at % stride < rows { source.at(at % stride, at / stride) } else { -1.0 };
        assert_eq!(target, Vec::from_iter((0..target.len()).map(expected)), "{rows} by {columns}");
    }
}
