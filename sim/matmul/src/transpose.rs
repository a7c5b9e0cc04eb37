//! Transposition, eight rows and columns at a time in registers.

use crate::Matrix;

const SIDE: usize = 8;

/// Writes row `i` of `matrix` down column `i` of `target`, whose rows begin `stride` apart. Every bit is kept.
pub fn transpose(matrix: Matrix<'_>, target: &mut [f32], stride: usize) {
    let [rows, columns] = squares(matrix, target, stride);
    for row in 0..matrix.rows {
        for column in if row < rows { columns } else { 0 }..matrix.columns {
            target[column * stride + row] = matrix.at(row, column);
        }
    }
}

/// Does the whole squares, and returns the rows and columns that they cover.
fn squares(matrix: Matrix<'_>, target: &mut [f32], stride: usize) -> [usize; 2] {
    if !matrix.has_dense_rows() {
        return [0, 0];
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new() {
        return simd.vectorize(
            #[inline(always)]
            || {
                for_each_square(
                    matrix,
                    target,
                    stride,
                    #[inline(always)]
                    |square| turn_with_avx(simd, square),
                )
            },
        );
    }
    for_each_square(matrix, target, stride, |square| std::array::from_fn(|i| square.map(|row| row[i])))
}

type Square = [[f32; SIDE]; SIDE];

#[inline(always)]
fn for_each_square(
    matrix: Matrix<'_>,
    target: &mut [f32],
    stride: usize,
    turn: impl Fn(Square) -> Square,
) -> [usize; 2] {
    let [rows, columns] = [matrix.rows, matrix.columns].map(|len| len - len % SIDE);
    // Two squares, one below the other, fill the cache lines of the target.
    for band in (0..rows).step_by(2 * SIDE) {
        for left in (0..columns).step_by(SIDE) {
            for top in (band..rows.min(band + 2 * SIDE)).step_by(SIDE) {
                let mut square = [[0.0; SIDE]; SIDE];
                for (i, row) in square.iter_mut().enumerate() {
                    row.copy_from_slice(&matrix.values[(top + i) * matrix.row_stride + left..][..SIDE]);
                }
                for (i, row) in turn(square).iter().enumerate() {
                    target[(left + i) * stride + top..][..SIDE].copy_from_slice(row);
                }
            }
        }
    }
    [rows, columns]
}

/// Interleaves single elements, then pairs, then halves.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn turn_with_avx(simd: pulp::x86::V3, square: Square) -> Square {
    let (avx, rows): (_, [std::arch::x86_64::__m256; SIDE]) = (simd.avx, pulp::cast(square));
    let (mut singles, mut pairs, mut halves) = (rows, rows, rows);
    for i in [0, 2, 4, 6] {
        singles[i] = avx._mm256_unpacklo_ps(rows[i], rows[i + 1]);
        singles[i + 1] = avx._mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    for (from, to) in [(0, 0), (1, 2), (4, 4), (5, 6)] {
        pairs[to] = avx._mm256_shuffle_ps::<0x44>(singles[from], singles[from + 2]);
        pairs[to + 1] = avx._mm256_shuffle_ps::<0xee>(singles[from], singles[from + 2]);
    }
    for i in 0..4 {
        halves[i] = avx._mm256_permute2f128_ps::<0x20>(pairs[i], pairs[i + 4]);
        halves[i + 4] = avx._mm256_permute2f128_ps::<0x31>(pairs[i], pairs[i + 4]);
    }
    pulp::cast(halves)
}
