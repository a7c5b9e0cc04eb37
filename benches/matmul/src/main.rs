//! `cargo run --release -p tpusim-matmul-bench` prints GFLOP/s on one thread, each the best of several rounds.

use std::hint::black_box;
use std::time::Instant;

use pulp::Simd;
use tpusim_matmul::{Matrix, Multiplier, Product};

/// Rows, depth and columns.
const SIZES: [(&str, [usize; 3]); 5] = [
    ("square", [1024, 1024, 1024]),
    ("a layer of GPT-2", [128, 768, 3072]),
    ("a head of attention", [256, 64, 256]),
    ("a step of an LSTM", [16, 256, 512]),
    ("a step of decoding", [1, 512, 2048]),
];
const ROUNDS: usize = 50;
const FLOPS_A_ROUND: usize = 2_000_000_000;

fn main() {
    println!("| product | sizes | tpusim | peak | share | `gemm` |\n| --- | --- | --- | --- | --- | --- |");
    for (name, sizes @ [rows, depth, columns]) in SIZES {
        let (lhs, rhs) = (whole_numbers(rows * depth), whole_numbers(depth * columns));
        let [mut ours, mut theirs] = [(); 2].map(|()| vec![0.0; rows * columns]);
        let flops = 2 * rows * depth * columns;
        let [mut own, mut peer, mut peak] = [0.0_f64; 3];
        // The three take turns, since a machine's speed drifts.
        for _ in 0..ROUNDS {
            own = own.max(rate(flops, || with_tpusim(&mut ours, &lhs, &rhs, sizes)));
            peer = peer.max(rate(flops, || with_gemm(&mut theirs, &lhs, &rhs, sizes)));
            peak = peak.max(rate(FLOPS_A_ROUND, || pulp::Arch::new().dispatch(MultiplyAdds)));
        }
        assert!(ours == theirs, "the two products of {name} differ");
        let share = 100.0 * own / peak;
        println!("| {name} | {rows} × {depth} × {columns} | {own:.0} | {peak:.0} | {share:.0}% | {peer:.0} |");
    }
}

/// Their sums are exact in any order.
fn whole_numbers(count: usize) -> Vec<f32> {
    (0..count).map(|index| (index * index % 7) as f32 - 2.0).collect()
}

fn rate(flops: usize, mut work: impl FnMut()) -> f64 {
    let (repeats, start) = (FLOPS_A_ROUND.div_ceil(flops), Instant::now());
    (0..repeats).for_each(|_| work());
    (repeats * flops) as f64 / start.elapsed().as_secs_f64() / 1e9
}

fn with_tpusim(out: &mut [f32], lhs: &[f32], rhs: &[f32], [rows, depth, columns]: [usize; 3]) {
    let matrix = |values, rows, columns| Matrix { values, rows, columns, row_stride: columns, column_stride: 1 };
    let (lhs, rhs) = (matrix(lhs, rows, depth), matrix(rhs, depth, columns));
    let out = &mut Vec::from_iter(out.chunks_mut(columns));
    Multiplier::default().multiply(Product { out, lhs, rhs, accumulate: false, following: None });
}

#[expect(unsafe_code, reason = "the peer takes raw pointers")]
#[rustfmt::skip]
fn with_gemm(out: &mut [f32], lhs: &[f32], rhs: &[f32], [rows, depth, columns]: [usize; 3]) {
    assert!(out.len() == rows * columns && lhs.len() == rows * depth && rhs.len() == depth * columns);
    // SAFETY: the three row-major matrices have the lengths that are asserted above.
    unsafe {
        gemm::gemm(
            rows, columns, depth,
            out.as_mut_ptr(), 1, columns as isize, false,
            lhs.as_ptr(), 1, depth as isize,
            rhs.as_ptr(), 1, columns as isize,
            0.0, 1.0, false, false, false, gemm::Parallelism::None,
        );
    }
}

/// A round's worth of them, in registers alone.
struct MultiplyAdds;

impl pulp::WithSimd for MultiplyAdds {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        /// Enough independent sums to keep every multiplier busy.
        const SUMS: usize = 12;
        let factor = black_box(simd.splat_f32s(0.5));
        let mut sums = black_box([factor; SUMS]);
        for _ in 0..FLOPS_A_ROUND / (2 * SUMS * S::F32_LANES) {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(*sum, factor, factor);
            }
        }
        black_box(sums);
    }
}
