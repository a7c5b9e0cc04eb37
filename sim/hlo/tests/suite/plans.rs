//! Programs give the same bits whether they are planned, in runs of any length, or evaluated one by one.

use tpusim_hlo::Value;
use tpusim_hlo::eval::Numerics;
use tpusim_tensor::parallel::Pool;
use tpusim_tensor::{DType, Tensor};

use crate::evaluation::{module, run_planned, run_unplanned};
use crate::writer::{Menu, random_program};

const TYPES: &[DType] = &[DType::F32, DType::F32, DType::Bf16, DType::S32, DType::S8, DType::F64];

#[track_caller]
fn assert_planning_changes_nothing(text: &str, arguments: &[Tensor]) -> Value {
    let (module, arguments) = (module(text), || arguments.iter().cloned().map(Value::Array).collect());
    let expected = run_unplanned(&module, arguments(), Numerics::Exact).unwrap();
    for run_length in [5, usize::MAX] {
        let actual = Pool::new(3).enter(|| run_planned(&module, arguments(), run_length, Numerics::Exact)).unwrap();
        assert!(actual == expected, "in runs of {run_length}:\n{text}");
    }
    expected
}

#[test]
fn planning_changes_no_bit() {
    static MENU: Menu = Menu { types: TYPES, lengths: &[1, 4, 6, 35], most_elements: 5000, has_float_products: false };
    for (text, arguments) in (0..150).map(|seed| random_program(seed, &MENU)) {
        assert_planning_changes_nothing(&text, &arguments);
    }
}

#[test]
fn nor_does_sharing_the_work_among_threads() {
    static MENU: Menu = Menu {
        types: &[DType::F32, DType::Bf16],
        lengths: &[130, 331],
        most_elements: 250_000,
        has_float_products: false,
    };
    for (text, arguments) in (0..6).map(|seed| random_program(seed, &MENU)) {
        assert_planning_changes_nothing(&text, &arguments);
    }
}

#[test]
fn a_result_that_shares_a_loop_with_an_absent_value_is_still_computed() {
    let module = module(
        "ENTRY main {
            count = f32[] parameter(0)
            loss = f32[] parameter(1)
            next = add(count, f32[] constant(1))
            ROOT both = tuple(next, divide(loss, next))
        }",
    );
    let arguments = vec![Value::Array(Tensor::scalar(2.0_f32)), Value::Absent];
    let results = run_planned(&module, arguments, usize::MAX, Numerics::Exact).unwrap();
    assert_eq!(results.leaves(), [Value::Array(Tensor::scalar(3.0_f32)), Value::Absent]);
}

#[test]
fn a_product_that_is_only_read_transposed_is_the_same() {
    let text = "ENTRY main {
        a = f32[2,20,7] parameter(0)
        b = f32[2,7,5,6] parameter(1)
        c = f32[2,20,5,6] dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}
        ROOT d = f32[2,5,6,20] transpose(c), dimensions={0,2,3,1}
    }";
    let whole_numbers = |dims: &[usize]| {
        Tensor::from_i64s(DType::F32, dims, &Vec::from_iter((0..).map(|i| i * i % 11).take(dims.iter().product())))
    };
    assert_planning_changes_nothing(text, &[whole_numbers(&[2, 20, 7]), whole_numbers(&[2, 7, 5, 6])]);
}

#[test]
fn rolls_and_paddings_are_the_same_stored_or_not() {
    let text = "ENTRY main {
        x = f32[50,41] parameter(0)
        last = f32[50,2] slice(x), slice={[0:50], [39:41]}
        rest = f32[50,39] slice(x), slice={[0:50], [0:39]}
        right = f32[50,41] concatenate(last, rest), dimensions={1}
        first = f32[1,41] slice(x), slice={[0:1], [0:41]}
        below = f32[49,41] slice(x), slice={[1:50], [0:41]}
        up = f32[50,41] concatenate(below, first), dimensions={0}
        framed = f32[53,44] pad(right, f32[] constant(-1)), padding=1_2x2_1
        ROOT all = tuple(add(up, x), framed)
    }";
    let x = Tensor::from_i64s(DType::F32, &[50, 41], &Vec::from_iter(0..50 * 41));
    assert_planning_changes_nothing(text, &[x]);
}

/// The reducer is JAX's, and the expected indices are those that NumPy gives.
#[test]
fn argmax_takes_the_first_nan_and_else_the_first_of_equals() {
    let text = "pick {
        a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)
        beats = compare(a, b), direction=BEATS
        nan = compare(a, a), direction=NE
        equal = compare(a, b), direction=EQ
        earlier = compare(i, j), direction=LT
        wins = or(beats, nan)
        ROOT t = (f32[], s32[]) tuple(select(wins, a, b), select(or(wins, and(equal, earlier)), i, j))
    }
    ENTRY main {
        x = f32[4,100] parameter(0)
        numbers = s32[100] iota(), iota_dimension=0
        indices = s32[4,100] broadcast(numbers), dimensions={1}
        both = (f32[4], s32[4]) reduce(x, indices, f32[] constant(START), s32[] constant(0)), dimensions={1}, to_apply=pick
        ROOT index = s32[4] get-tuple-element(both), index=1
    }";
    let mut x = [[0.0; 100], [-1.0; 100], [f32::NEG_INFINITY; 100], [2.0; 100]];
    (x[0][0], x[1][40], x[1][77], x[1][90]) = (-0.0, 5.0, 5.0, -7.0);
    (x[3][10], x[3][50], x[3][60]) = (f32::INFINITY, -f32::NAN, f32::NAN);
    for (beats, start, expected) in [("GT", "-inf", [0, 40, 0, 50]), ("LT", "inf", [0, 90, 0, 50])] {
        let text = text.replace("BEATS", beats).replace("START", start);
        let indices = assert_planning_changes_nothing(&text, &[Tensor::from_slice(&[4, 100], x.as_flattened())]);
        assert_eq!(indices.tensors()[0].to_i64_vec(), expected);
    }
}

#[test]
fn a_gather_clamps_each_kind_of_index_and_a_scatter_drops_it() {
    let wanted = Vec::from_iter((0..300).map(|i| [2, -1, 4, i32::MIN.into(), 0][i % 5]));
    let table = Tensor::from_slice(&[4], &[1.0_f32, 2.0, 3.0, 4.0]);
    for (dtype, picked) in [(DType::S32, [3.0_f32, 1.0, 4.0, 1.0, 1.0]), (DType::U32, [3.0, 4.0, 4.0, 4.0, 1.0])] {
        let text = format!(
            "sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }}
            ENTRY main {{
                table = f32[4] parameter(0)  at = {dtype}[300,1] parameter(1)
                picked = f32[300] gather(table, at), offset_dims={{}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
                    index_vector_dim=1, slice_sizes={{1}}
                sums = f32[4] scatter(table, at, picked), update_window_dims={{}}, inserted_window_dims={{0}},
                    scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=sum
                ROOT both = tuple(picked, sums)
            }}"
        );
        let indices = Tensor::from_i64s(dtype, &[300, 1], &wanted);
        let results = assert_planning_changes_nothing(&text, &[table.clone(), indices]).tensors();
        assert_eq!(results[0].as_slice::<f32>(), picked.repeat(60));
        assert_eq!(results[1].as_slice::<f32>(), [61.0, 2.0, 183.0, 4.0]);
    }
}
