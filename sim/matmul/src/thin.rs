//! Products with a vector or two, which read the other operand once, as it lies in memory.

use pulp::Simd;

use crate::{Matrix, Product};

/// A loop over a row of up to this many elements spends most of its time starting and ending.
const NARROW: usize = 64;

#[inline(always)]
pub(crate) fn multiply<S: Simd>(simd: S, product: Product<'_, '_, '_>) {
    let Product { out, lhs, rhs, accumulate, .. } = product;
    let few_rows = lhs.rows <= rhs.columns;
    let (vectors, matrix) = if few_rows { (lhs, rhs) } else { (rhs.transposed(), lhs.transposed()) };
    let (mut room, mut sums) = (Vec::new(), vec![0.0; matrix.columns]);
    let vectors = vectors.with_dense_rows(&mut room);
    for index in 0..vectors.rows {
        vector_times_matrix(simd, vectors.row(index), matrix, &mut sums);
        let store = |(out, &sum): (&mut f32, &f32)| *out = if accumulate { *out + sum } else { sum };
        if few_rows {
            out[index].iter_mut().zip(&sums).for_each(store);
        } else {
            out.iter_mut().map(|row| &mut row[index]).zip(&sums).for_each(store);
        }
    }
}

#[inline(always)]
fn vector_times_matrix<S: Simd>(simd: S, vector: &[f32], matrix: Matrix<'_>, sums: &mut [f32]) {
    let columns = matrix.transposed();
    if columns.has_dense_rows() && matrix.rows > 1 {
        match (vector, columns.row_stride) {
            (&[a, b], 2) => return short_dots([a, b], columns.values, sums),
            (&[a, b, c], 3) => return short_dots([a, b, c], columns.values, sums),
            (&[a, b, c, d], 4) => return short_dots([a, b, c, d], columns.values, sums),
            _ => {}
        }
        // Each quarter is read from end to end, which the CPU foresees. It would not foresee four neighbours.
        let (quarter, tail) = (sums.len() / 4, tail_of(simd, vector));
        let from = |column: usize| &columns.values[column * columns.row_stride..];
        for first in 0..quarter {
            let [a, b, c, d] = [first, first + quarter, first + 2 * quarter, first + 3 * quarter];
            [sums[a], sums[b], sums[c], sums[d]] = four_dots(simd, vector, tail, [from(a), from(b), from(c), from(d)]);
        }
        for (column, sum) in sums.iter_mut().enumerate().skip(4 * quarter) {
            *sum = dot(simd, vector, columns.row(column));
        }
        return;
    }
    sums.fill(0.0);
    if matrix.has_dense_rows() && matrix.columns <= NARROW {
        return add_narrow_rows(simd, vector, matrix, sums);
    }
    // Memory delivers several rows at once faster than one after the other.
    let grouped = if matrix.has_dense_rows() { vector.as_chunks::<4>().0 } else { &[] };
    for (group, factors) in grouped.iter().enumerate() {
        let [a, b, c, d] = [0, 1, 2, 3].map(|offset| matrix.row(4 * group + offset));
        for ((((sum, a), b), c), d) in sums.iter_mut().zip(a).zip(b).zip(c).zip(d) {
            *sum += (factors[0] * a + factors[1] * b) + (factors[2] * c + factors[3] * d);
        }
    }
    for (k, factor) in vector.iter().enumerate().skip(4 * grouped.len()) {
        sums.iter_mut().enumerate().for_each(|(column, sum)| *sum += factor * matrix.at(k, column));
    }
}

/// With `DEPTH` known, the compiler shuffles several of the `rows` into one vector for each factor.
#[inline(always)]
fn short_dots<const DEPTH: usize>(factors: [f32; DEPTH], rows: &[f32], sums: &mut [f32]) {
    for (sum, row) in sums.iter_mut().zip(rows.as_chunks::<DEPTH>().0) {
        *sum = (0..DEPTH).fold(0.0, |total, k| total + factors[k] * row[k]);
    }
}

/// Keeps a vector of columns in registers while it goes down as many rows as stay in the nearest cache.
#[inline(always)]
fn add_narrow_rows<S: Simd>(simd: S, vector: &[f32], matrix: Matrix<'_>, sums: &mut [f32]) {
    const ROWS: usize = 64;
    for (factors, top) in vector.chunks(ROWS).zip((0..).step_by(ROWS)) {
        for (sums, left) in sums.chunks_mut(S::F32_LANES).zip((0..).step_by(S::F32_LANES)) {
            let (block, mut totals) = (matrix.block([top, left], [ROWS, sums.len()]), [simd.splat_f32s(0.0); 4]);
            let (groups, rest) = factors.as_chunks::<4>();
            for (group, factors) in groups.iter().enumerate() {
                for (offset, total) in totals.iter_mut().enumerate() {
                    let row = load(simd, &block.values[(4 * group + offset) * block.row_stride..]);
                    *total = simd.mul_add_e_f32s(simd.splat_f32s(factors[offset]), row, *total);
                }
            }
            for (&factor, row) in rest.iter().zip(4 * groups.len()..) {
                totals[0] = simd.mul_add_e_f32s(
                    simd.splat_f32s(factor),
                    load(simd, &block.values[row * block.row_stride..]),
                    totals[0],
                );
            }
            let total = simd.add_f32s(simd.add_f32s(totals[0], totals[1]), simd.add_f32s(totals[2], totals[3]));
            simd.partial_store_f32s(sums, simd.add_f32s(simd.partial_load_f32s(sums), total));
        }
    }
}

/// A whole vector, whatever follows the elements that are wanted. Only at an operand's end does it take the slow way.
#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f32]) -> S::f32s {
    match S::as_simd_f32s(values).0.first() {
        Some(&vector) => vector,
        None => simd.partial_load_f32s(values),
    }
}

/// The elements of a vector after its last whole group of lanes, and a mask that is set in as many lanes.
#[inline(always)]
fn tail_of<S: Simd>(simd: S, vector: &[f32]) -> [S::f32s; 2] {
    let rest = S::as_simd_f32s(vector).1;
    [simd.partial_load_f32s(rest), simd.partial_load_f32s(&[f32::from_bits(u32::MAX); 16][..rest.len()])]
}

/// They share each load of `vector`. The `others` may go on beyond its length.
#[inline(always)]
fn four_dots<S: Simd>(simd: S, vector: &[f32], [last, mask]: [S::f32s; 2], others: [&[f32]; 4]) -> [f32; 4] {
    let (whole, rest) = S::as_simd_f32s(vector);
    let (mut sums, mut totals, mut rows) = ([simd.splat_f32s(0.0); 4], [0.0; 4], [whole; 4]);
    for (row, other) in rows.iter_mut().zip(others) {
        *row = &S::as_simd_f32s(other).0[..whole.len()];
    }
    for (index, &factor) in whole.iter().enumerate() {
        for (sum, row) in sums.iter_mut().zip(rows) {
            *sum = simd.mul_add_e_f32s(factor, row[index], *sum);
        }
    }
    if !rest.is_empty() {
        for (sum, other) in sums.iter_mut().zip(others) {
            let tail = simd.and_f32s(mask, load(simd, &other[vector.len() - rest.len()..]));
            *sum = simd.mul_add_e_f32s(last, tail, *sum);
        }
    }
    for (total, sum) in totals.iter_mut().zip(sums) {
        *total = simd.reduce_sum_f32s(sum);
    }
    totals
}

/// Several sums at once hide the time that each addition takes.
#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let (a_groups, _) = S::as_simd_f32s(a).0.as_chunks::<4>();
    let (b_groups, _) = S::as_simd_f32s(b).0.as_chunks::<4>();
    let mut sums = [simd.splat_f32s(0.0); 4];
    for (a, b) in a_groups.iter().zip(b_groups) {
        for ((sum, &a), &b) in sums.iter_mut().zip(a).zip(b) {
            *sum = simd.mul_add_e_f32s(a, b, *sum);
        }
    }
    let total = simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3]));
    let done = size_of_val(a_groups) / size_of::<f32>();
    a[done..].iter().zip(&b[done..]).fold(simd.reduce_sum_f32s(total), |total, (a, b)| total + a * b)
}
