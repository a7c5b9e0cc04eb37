//! Elementwise operations at XLA's edges, the accuracy of the vectorized functions, and fused programs.

use tpusim_tensor::elementwise::{self, Builder, Op, binary, unary};
use tpusim_tensor::parallel::Pool;
use tpusim_tensor::spec::{BinaryOp, Comparison, FloatOrder, UnaryOp};
use tpusim_tensor::{Complex64, DType, Tensor, bf16, movement};

use crate::support::{Draw, assert_elements};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

/// Compares as text, in which NaN is NaN and 0 is not -0.
#[track_caller]
fn assert_floats(actual: &Tensor, expected: &[f64]) {
    assert_eq!(format!("{:?}", actual.to_f64_vec()), format!("{expected:?}"), "in {}", actual.dtype());
}

#[test]
fn vectorized_functions_are_within_three_units_in_the_last_place() {
    type Exact = fn(f64) -> f64;
    let functions: [(UnaryOp, Exact); 9] = [
        (UnaryOp::Sin, f64::sin),
        (UnaryOp::Cos, f64::cos),
        (UnaryOp::Expm1, f64::exp_m1),
        (UnaryOp::Log1p, f64::ln_1p),
        (UnaryOp::Exp, f64::exp),
        (UnaryOp::Log, f64::ln),
        (UnaryOp::Tanh, f64::tanh),
        (UnaryOp::Erf, libm::erf),
        (UnaryOp::Logistic, |x| 1.0 / (1.0 + (-x).exp())),
    ];
    let sweep = (0..=u32::MAX).step_by(65_521).map(f32::from_bits);
    let xs: Vec<f32> = sweep.chain([-0.0, -1.0, 1.0, 88.72, 88.73, -87.3, f32::INFINITY, f32::NEG_INFINITY]).collect();
    for (op, exact) in functions {
        for (&x, &y) in xs.iter().zip(unary(op, &Tensor::from_slice(&[xs.len()], &xs)).unwrap().as_slice::<f32>()) {
            let expected = exact(x.into()) as f32;
            let flushed = y == 0.0 && expected.is_subnormal();
            let close = y.to_bits().abs_diff(expected.to_bits()) <= 3;
            assert!(close || flushed || y.is_nan() && expected.is_nan(), "{op:?}({x:e}) is {expected:e}, not {y:e}");
        }
    }
}

#[test]
fn sines_are_right_near_their_zeros_and_peaks() {
    let angles = Vec::from_iter((0..70_000).map(|quarters| (f64::from(quarters) * std::f64::consts::FRAC_PI_2) as f32));
    for (op, exact) in [(UnaryOp::Sin, f64::sin as fn(f64) -> f64), (UnaryOp::Cos, f64::cos)] {
        for (&x, &y) in
            angles.iter().zip(unary(op, &Tensor::from_slice(&[angles.len()], &angles)).unwrap().as_slice::<f32>())
        {
            assert!(
                y.abs() <= 1.0 && y.to_bits().abs_diff((exact(x.into()) as f32).to_bits()) <= 3,
                "{op:?}({x:e}) is {y:e}"
            );
        }
    }
}

#[test]
fn powers_are_within_one_unit_and_exact_where_they_can_be() {
    let bases = Vec::from_iter((0..=u32::MAX).step_by(1_000_003).map(f32::from_bits).filter(|x| !x.is_nan()).chain([
        0.0,
        -0.0,
        1.0,
        f32::INFINITY,
        f32::NAN,
    ]));
    for exponent in [0.0, 1.0, 2.0, -3.0, 0.5, -1.5, 0.013, 41.7, 1e9, f32::INFINITY, f32::NAN] {
        let powers =
            binary(BinaryOp::Power, &Tensor::from_slice(&[bases.len()], &bases), &Tensor::scalar(exponent)).unwrap();
        for (&base, &power) in bases.iter().zip(powers.as_slice::<f32>()) {
            let expected = f64::from(base).powf(exponent.into()) as f32;
            assert!(
                power.to_bits().abs_diff(expected.to_bits()) <= 1 || power.is_nan() && expected.is_nan(),
                "{base:e} to {exponent}"
            );
        }
    }
    let [bases, exponents] =
        [[10.0_f32, 3.0, 2.0, 49.0], [7.0, 15.0, -20.0, 0.5]].map(|it| Tensor::from_slice(&[4], &it));
    assert_floats(&binary(BinaryOp::Power, &bases, &exponents).unwrap(), &[1e7, 14_348_907.0, 1.0 / 1_048_576.0, 7.0]);
}

#[test]
fn integers_wrap_and_never_trap() {
    use BinaryOp::*;
    use DType::{S4, S8, S32, S64, U8, U16};
    let cases = [
        (Divide, S32, 7, 0, -1),
        (Divide, U8, 7, 0, 255),
        (Divide, S8, -128, -1, -128),
        (Divide, S64, i64::MIN, -1, i64::MIN),
        (Remainder, S32, -7, 0, -7),
        (Remainder, S32, i32::MIN.into(), -1, 0),
        (Add, S4, 7, 1, -8),
        (ShiftLeft, S8, 1, 8, 0),
        (ShiftLeft, S32, 1, -1, 0),
        (ShiftRightLogical, S8, -128, 7, 1),
        (ShiftRightArithmetic, U8, 128, 200, 255),
        (ShiftRightArithmetic, S64, -5, 64, -1),
        (MulHi, U16, 65535, 65535, 65534),
        (MulHi, S64, -1, 1, -1),
        (Power, S32, 3, 4, 81),
        (Power, S32, 2, -1, 0),
    ];
    for (op, dtype, a, b, expected) in cases {
        let [a, b] = [a, b].map(|x| Tensor::from_i64s(dtype, &[], &[x]));
        assert_eq!(binary(op, &a, &b).unwrap().to_i64_vec(), [expected], "{op:?} of {a:?} and {b:?}");
    }
    let bytes = Tensor::from_slice(&[3], &[0i8, 1, -1]);
    assert_eq!(unary(UnaryOp::Clz, &bytes).unwrap().to_i64_vec(), [8, 7, 0]);
    assert_eq!(unary(UnaryOp::Popcnt, &bytes).unwrap().to_i64_vec(), [0, 1, 8]);
}

#[test]
fn nan_and_signed_zeros_order_as_in_xla() {
    let [a, b] = [[NAN, 1.0, -0.0, 0.0], [1.0, NAN, 0.0, -0.0]].map(|it| Tensor::from_f64s(DType::F32, &[4], &it));
    assert_floats(&binary(BinaryOp::Maximum, &a, &b).unwrap(), &[NAN, NAN, 0.0, 0.0]);
    assert_floats(&binary(BinaryOp::Minimum, &a, &b).unwrap(), &[NAN, NAN, -0.0, -0.0]);
    let less = |order| elementwise::apply(Op::Compare { direction: Comparison::Lt, order }, &[&a, &b], DType::Pred);
    assert_eq!(less(FloatOrder::Partial).unwrap().to_i64_vec(), [0; 4]);
    assert_eq!(less(FloatOrder::Total).unwrap().to_i64_vec(), [0, 1, 1, 0]);
}

/// The floats' expected values are those of `ml_dtypes`.
#[test]
fn conversions_round_overflow_and_saturate() {
    let x = Tensor::from_f64s(DType::F32, &[7], &[-0.0, 0.003, 1.1875, -17.0, 465.0, INFINITY, NAN]);
    assert_floats(&x.convert(DType::F8E4M3Fn), &[-0.0, 0.00390625, 1.25, -16.0, NAN, NAN, NAN]);
    assert_floats(&x.convert(DType::F8E5M2), &[-0.0, 0.0029296875, 1.25, -16.0, 448.0, INFINITY, NAN]);
    assert_floats(&x.convert(DType::F8E4M3Fnuz), &[0.0, 0.0029296875, 1.25, -16.0, NAN, NAN, NAN]);
    assert_floats(&x.convert(DType::F4E2M1Fn), &[-0.0, 0.0, 1.0, -6.0, 6.0, 6.0, -0.0]);
    assert_floats(&x.convert(DType::F8E8M0Fnu), &[NAN, 0.00390625, 1.0, NAN, 512.0, NAN, NAN]);
    assert_eq!(x.convert(DType::S4).to_i64_vec(), [0, 0, 1, -8, 7, 7, 0]);
    assert_eq!(x.convert(DType::U8).to_i64_vec(), [0, 0, 1, 0, 255, 255, 0]);
    let reduced = elementwise::apply(Op::ReducePrecision { exponent_bits: 4, mantissa_bits: 3 }, &[&x], DType::F32);
    assert_floats(&reduced.unwrap(), &[-0.0, 0.0, 1.25, -16.0, INFINITY, INFINITY, NAN]);
    let just_over_a_tie = Tensor::scalar(1.0 + 2f64.powi(-11) + 2f64.powi(-40));
    assert_floats(&just_over_a_tie.convert(DType::F16), &[1.0 + 2f64.powi(-10)]);
}

#[test]
fn every_small_float_survives_a_trip_through_f32() {
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_float() && dtype.size() == 1) {
        let codes: Vec<u8> = (0..=u8::MAX).take(1 << dtype.bits()).collect();
        let wide = Tensor::from_bytes(dtype, &[codes.len()], &codes).convert(DType::F32);
        for ((code, back), value) in codes.iter().zip(wide.convert(dtype).bytes()).zip(wide.as_slice::<f32>()) {
            assert!(code == back || value.is_nan(), "{dtype} {code:#x} is {value}, which becomes {back:#x}");
        }
    }
}

#[test]
fn a_fused_chain_rounds_after_each_operation() {
    let (a, b) = (Draw::new(0).floats(DType::Bf16, &[100]), Draw::new(1).floats(DType::Bf16, &[100]));
    let mut builder = Builder::default();
    let (x, y) = (builder.input(DType::Bf16, None), builder.input(DType::Bf16, None));
    let product = builder.apply(Op::Binary(BinaryOp::Multiply), &[x, y], DType::Bf16).unwrap();
    let sum = builder.apply(Op::Binary(BinaryOp::Add), &[product, x], DType::Bf16).unwrap();
    let expected: Vec<bf16> = a.as_slice::<bf16>().iter().zip(b.as_slice::<bf16>()).map(|(a, b)| a * b + a).collect();
    assert_eq!(builder.finish(&[sum]).run_single(&[&a, &b], &[100]).unwrap().as_slice::<bf16>(), expected);
}

#[test]
fn views_are_read_across_blocks_and_tasks() {
    let dims = [701, 3, 131];
    let [rows, columns] = [701, 131].map(|len| movement::iota(DType::S32, &[len], 0));
    let mut builder = Builder::default();
    let row = builder.input(DType::S32, Some(&rows.whole().reverse(&[0]).broadcast(&dims, &[0])));
    let column = builder.input(DType::S32, Some(&columns.whole().broadcast(&dims, &[2])));
    let product = builder.apply(Op::Binary(BinaryOp::Multiply), &[row, column], DType::S32).unwrap();
    let sum = builder.apply(Op::Binary(BinaryOp::Add), &[product, row], DType::S32).unwrap();
    let results = Pool::new(3).enter(|| builder.finish(&[sum, row]).run(&[&rows, &columns], &dims)).unwrap();
    assert_elements(&results[0], DType::S32, &dims, |i| ((700 - i[0]) * (i[2] + 1)) as i64);
    assert_eq!(results[1].as_slice::<i32>().iter().step_by(3 * 131).sum::<i32>(), 700 * 701 / 2);
}

#[test]
fn short_lines_of_every_length_are_read_whole() {
    for len in 2..=260 {
        let (dims, line) = ([3, 9, len], movement::iota(DType::S32, &[len], 0));
        let rows = movement::iota(DType::S32, &dims, 1);
        let mut builder = Builder::default();
        let column = builder.input(DType::S32, Some(&line.whole().broadcast(&dims, &[2])));
        let row = builder.input(DType::S32, Some(&rows.whole().reverse(&[1])));
        let product = builder.apply(Op::Binary(BinaryOp::Multiply), &[row, column], DType::S32).unwrap();
        let results = builder.finish(&[product]).run(&[&line, &rows], &dims).unwrap();
        assert_elements(&results[0], DType::S32, &dims, |i| ((8 - i[1]) * i[2]) as i64);
    }
}

#[test]
fn an_undefined_operation_is_an_error() {
    assert_eq!(unary(UnaryOp::Exp, &Tensor::scalar(1)).unwrap_err().message, "`exponential` is not defined for s32");
}

/// The expected values here and below are those of XLA's CPU backend (JAX 0.10.2).
#[test]
fn narrow_floats_round_as_in_xla() {
    assert_floats(&Tensor::scalar(1.003_906_26_f64).convert(DType::Bf16), &[1.0]);
    let subnormals = Tensor::from_f64s(DType::F16, &[2], &[1e-5, 6e-8]);
    let reduce = Op::ReducePrecision { exponent_bits: 5, mantissa_bits: 2 };
    assert_floats(&elementwise::apply(reduce, &[&subnormals], DType::F16).unwrap(), &[2_f64.powi(-16), 0.0]);
}

#[test]
fn complex_zeros_and_infinities_give_the_values_of_xla() {
    let z = |(re, im)| Tensor::scalar(Complex64::new(re, im));
    let cases = [
        (binary(BinaryOp::Divide, &z((0.0, 0.0)), &z((INFINITY, NAN))), (0.0, 0.0)),
        (binary(BinaryOp::Divide, &z((NAN, INFINITY)), &z((1.0, 1.0))), (INFINITY, INFINITY)),
        (binary(BinaryOp::Power, &z((0.0, 0.0)), &z((1.0, 1.0))), (NAN, NAN)),
        (binary(BinaryOp::Power, &z((1.0, 1.0)), &z((INFINITY, 1.0))), (NAN, NAN)),
        (unary(UnaryOp::Rsqrt, &z((INFINITY, 1.0))), (0.0, 0.0)),
        (unary(UnaryOp::Tanh, &z((NAN, 0.0))), (NAN, 0.0)),
        (unary(UnaryOp::Tanh, &z((1e30, INFINITY))), (NAN, NAN)),
        (unary(UnaryOp::Tan, &z((-INFINITY, INFINITY))), (0.0, 1.0)),
    ];
    for (index, (actual, expected)) in cases.into_iter().enumerate() {
        // Adding 0 drops a zero's sign.
        let actual = actual.unwrap().as_slice::<Complex64>()[0] + Complex64::ZERO;
        assert_eq!(format!("{:?}", (actual.re, actual.im)), format!("{expected:?}"), "case {index}");
    }
}

#[test]
fn remainders_of_floats_are_exact() {
    let sweep = (0..=u32::MAX).step_by(3_999_971).map(f32::from_bits);
    let xs = Vec::from_iter(sweep.chain([-0.0, 1.0, 1.0_f32.next_down(), 3.0, 0.1, 134_217_720.0, f32::INFINITY]));
    for &y in &xs {
        let [left, right] = [xs.clone(), vec![y; xs.len()]].map(|values| Tensor::from_slice(&[xs.len()], &values));
        for (&x, &rest) in xs.iter().zip(binary(BinaryOp::Remainder, &left, &right).unwrap().as_slice::<f32>()) {
            assert!(
                rest.to_bits() == (x % y).to_bits() || rest.is_nan() && (x % y).is_nan(),
                "{x:e} % {y:e}: {rest:e}"
            );
        }
    }
}

#[test]
fn floats_become_integers_as_in_rust() {
    let xs =
        Vec::from_iter((0..=u32::MAX).step_by(65_521).map(f32::from_bits).chain([2_147_483_648.0, -2_147_483_648.0]));
    let integers = Tensor::from_slice(&[xs.len()], &xs).convert(DType::S32);
    assert!(integers.as_slice::<i32>() == Vec::from_iter(xs.iter().map(|&x| x as i32)));
}

#[test]
fn integers_divide_exactly_next_to_multiples() {
    let divisors = [1, -1, 3, 7, -49, 255, 46_341, i32::MAX, i32::MIN].map(i64::from);
    for (dtype, divisor) in [DType::S32, DType::U32].into_iter().flat_map(|dtype| divisors.map(|it| (dtype, it))) {
        let divisor = Tensor::from_i64s(dtype, &[], &[divisor]).to_i64_vec()[0];
        let multiples = (-(1 << 31)..1 << 32).step_by(9_999_991).map(|x: i64| x / divisor * divisor);
        let near = Vec::from_iter(multiples.flat_map(|x| [x - 1, x, x + 1]));
        let [a, b] = [&near, &vec![divisor; near.len()]].map(|values| Tensor::from_i64s(dtype, &[near.len()], values));
        let expected = Vec::from_iter(a.to_i64_vec().iter().map(|a| a / divisor));
        assert!(binary(BinaryOp::Divide, &a, &b).unwrap() == Tensor::from_i64s(dtype, &[near.len()], &expected));
    }
}

#[test]
fn one_divisor_gives_the_bits_that_many_do() {
    let xs = Vec::from_iter((0..=u32::MAX).step_by(3_999_971).map(f32::from_bits).filter(|x| !x.is_nan()));
    let x = Tensor::from_slice(&[xs.len()], &xs);
    for divisor in [1.0, -2.0, 3.0, 0.25, 2_f32.powi(127), f32::MIN_POSITIVE, 0.0, f32::INFINITY] {
        let mut builder = Builder::default();
        let operands = [builder.input(DType::F32, None), builder.constant(&Tensor::scalar(divisor))];
        let quotient = builder.apply(Op::Binary(BinaryOp::Divide), &operands, DType::F32).unwrap();
        let quotients = builder.finish(&[quotient]).run_single(&[&x], x.dims()).unwrap();
        assert_floats(&quotients, &Vec::from_iter(xs.iter().map(|x| f64::from(x / divisor))));
    }
}
