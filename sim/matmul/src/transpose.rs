//! Transposition, a square at a time in registers.

use crate::Matrix;
use crate::prefetch::LINE;

/// Writes row `i` of `matrix` down column `i` of `target`, whose rows begin `stride` apart. Every bit is kept.
pub fn transpose(matrix: &Matrix<'_>, target: &mut [f32], stride: usize) {
    let [rows, columns] = squares(matrix, target, stride);
    for row in if columns == matrix.columns { rows } else { 0 }..matrix.rows {
        for column in if row < rows { columns } else { 0 }..matrix.columns {
            target[column * stride + row] = matrix.at(row, column);
        }
    }
}

/// Does the whole squares, and returns the rows and columns that they cover.
fn squares(matrix: &Matrix<'_>, target: &mut [f32], stride: usize) -> [usize; 2] {
    if !matrix.has_dense_rows() {
        return [0, 0];
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V4::try_new().filter(|_| matrix.rows % 16 < 8 && matrix.columns % 16 < 8) {
        return squares_with_vectors(simd, matrix, target, stride, turn_with_avx512);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new() {
        return squares_with_vectors(simd, matrix, target, stride, turn_with_avx);
    }
    for_each_square::<_, 8>((), matrix, target, stride, |(), square| std::array::from_fn(|i| square.map(|row| row[i])))
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn squares_with_vectors<S: pulp::Simd, const SIDE: usize>(
    simd: S,
    matrix: &Matrix<'_>,
    target: &mut [f32],
    stride: usize,
    turn: impl Fn(S, Square<SIDE>) -> Square<SIDE>,
) -> [usize; 2] {
    crate::with_vectors(
        simd,
        #[inline(always)]
        || for_each_square(simd, matrix, target, stride, turn),
    )
}

type Square<const SIDE: usize> = [[f32; SIDE]; SIDE];

#[inline(always)]
fn for_each_square<S: Copy, const SIDE: usize>(
    simd: S,
    &matrix: &Matrix<'_>,
    target: &mut [f32],
    stride: usize,
    turn: impl Fn(S, Square<SIDE>) -> Square<SIDE>,
) -> [usize; 2] {
    // With strides that cannot overflow, the compiler drops half of each row's bounds checks.
    let (Ok(from), Ok(to)) = (u32::try_from(matrix.row_stride), u32::try_from(stride)) else { return [0, 0] };
    let (from, to) = (from as usize, to as usize);
    let [rows, columns] = [matrix.rows, matrix.columns].map(|len| len - len % SIDE);
    // A band of squares fills the cache lines of the target.
    for band in (0..rows).step_by(LINE) {
        for left in (0..columns).step_by(SIDE) {
            for top in (band..rows.min(band + LINE)).step_by(SIDE) {
                let mut square = [[0.0; SIDE]; SIDE];
                let source = &matrix.values[top * from + left..][..(SIDE - 1) * from + SIDE];
                for (i, row) in square.iter_mut().enumerate() {
                    row.copy_from_slice(&source[i * from..i * from + SIDE]);
                }
                let target = &mut target[left * to + top..][..(SIDE - 1) * to + SIDE];
                for (i, row) in turn(simd, square).iter().enumerate() {
                    target[i * to..i * to + SIDE].copy_from_slice(row);
                }
            }
        }
    }
    [rows, columns]
}

/// Interleaves single elements, then pairs, then halves.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn turn_with_avx(simd: pulp::x86::V3, square: Square<8>) -> Square<8> {
    let (avx, rows): (_, [std::arch::x86_64::__m256; 8]) = (simd.avx, pulp::cast(square));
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

/// Interleaves single elements, then pairs, then quarters twice.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn turn_with_avx512(simd: pulp::x86::V4, square: Square<16>) -> Square<16> {
    let (avx, mut rows): (_, [std::arch::x86_64::__m512; 16]) = (simd.avx512f, pulp::cast(square));
    for four in rows.as_chunks_mut::<4>().0 {
        let low = [avx._mm512_unpacklo_ps(four[0], four[1]), avx._mm512_unpacklo_ps(four[2], four[3])];
        let high = [avx._mm512_unpackhi_ps(four[0], four[1]), avx._mm512_unpackhi_ps(four[2], four[3])];
        for (i, [upper, lower]) in [(0, low), (2, high)] {
            four[i] = avx._mm512_shuffle_ps::<0x44>(upper, lower);
            four[i + 1] = avx._mm512_shuffle_ps::<0xee>(upper, lower);
        }
    }
    for (apart, uppers) in [(4, [0, 1, 2, 3, 8, 9, 10, 11]), (8, [0, 1, 2, 3, 4, 5, 6, 7])] {
        for i in uppers {
            let (upper, lower) = (rows[i], rows[i + apart]);
            rows[i] = avx._mm512_shuffle_f32x4::<0x88>(upper, lower);
            rows[i + apart] = avx._mm512_shuffle_f32x4::<0xdd>(upper, lower);
        }
    }
    pulp::cast(rows)
}
