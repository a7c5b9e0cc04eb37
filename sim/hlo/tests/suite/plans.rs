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

fn counted(dtype: DType, dims: &[usize], number: impl Fn(i64) -> i64) -> Tensor {
    Tensor::from_i64s(dtype, dims, &Vec::from_iter((0..).map(number).take(dims.iter().product())))
}

#[test]
fn a_gather_clamps_each_of_several_indices_by_itself() {
    let text = "ENTRY main {
        table = TABLE[5,7,3] parameter(0)  i = INDEX[40,30,1] parameter(1)  j = INDEX[40,30,1] parameter(2)
        given = INDEX[2,1200] parameter(3)
        pairs = INDEX[40,30,2] concatenate(add(i, i), j), dimensions={2}
        rows = TABLE[40,30,3] gather(table, pairs), offset_dims={2}, collapsed_slice_dims={0,1}, start_index_map={1,0},
            index_vector_dim=2, slice_sizes={1,1,3}
        elements = TABLE[1200] gather(table, given), offset_dims={}, collapsed_slice_dims={0,1,2}, start_index_map={0,2},
            index_vector_dim=0, slice_sizes={1,1,1}
        tall = TABLE[1200,2,3] gather(table, given), offset_dims={1,2}, collapsed_slice_dims={0}, start_index_map={0,1},
            index_vector_dim=0, slice_sizes={1,2,3}
        ROOT all = tuple(rows, elements, add(elements, elements), tall)
    }";
    for (table, index) in [(DType::F32, DType::S32), (DType::Bf16, DType::U32), (DType::S64, DType::S32)] {
        let indices = |dims: &[usize], period: i64| counted(index, dims, |i| i * i % period - 2);
        let arguments = [
            counted(table, &[5, 7, 3], |i| i),
            indices(&[40, 30, 1], 7),
            indices(&[40, 30, 1], 11),
            indices(&[2, 1200], 13),
        ];
        let text = text.replace("TABLE", &table.to_string()).replace("INDEX", &index.to_string());
        assert_planning_changes_nothing(&text, &arguments);
    }
}

#[test]
fn a_gather_along_an_axis_stays_in_its_own_row() {
    let text = "ENTRY main {
        table = f32[20,9] parameter(0)  at = s32[20,60,1] parameter(1)
        ROOT picked = f32[20,60] gather(table, at), offset_dims={}, collapsed_slice_dims={1}, start_index_map={1},
            operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=2, slice_sizes={1,1}
    }";
    let arguments = [counted(DType::F32, &[20, 9], |i| i), counted(DType::S32, &[20, 60, 1], |i| i % 12 - 1)];
    let expected = counted(DType::F32, &[20, 60], |i| i / 60 * 9 + (i % 12 - 1).clamp(0, 8));
    assert_eq!(assert_planning_changes_nothing(text, &arguments), Value::Array(expected));
}

#[test]
fn arrays_are_interleaved_and_taken_apart() {
    let text = "ENTRY main {
        x = f32[3,20,16] parameter(0)  zero = f32[] constant(0)
        even = f32[3,40,16] pad(x, zero), padding=0_0x0_1_1x0_0
        odd = f32[3,40,16] pad(negate(x), zero), padding=0_0x1_0_1x0_0
        framed = f32[5,60,16] pad(x, f32[] constant(7)), padding=1_1x1_1_2x0_0
        second = f32[3,20,8] slice(x), slice={[0:3], [0:20], [1:16:2]}
        third = f32[3,20,1] slice(x), slice={[0:3], [0:20], [15:16]}
        ROOT all = tuple(add(even, odd), framed, negate(second), third)
    }";
    assert_planning_changes_nothing(text, &[counted(DType::F32, &[3, 20, 16], |i| i)]);
}

#[test]
fn only_work_that_is_the_same_is_shared() {
    let text = "ENTRY main {
        x = f32[300] parameter(0)
        hundredth = f32[300] broadcast(f32[] constant(0.01)), dimensions={}
        again = f32[300] broadcast(f32[] constant(0.01)), dimensions={}
        other = f32[300] broadcast(f32[] constant(0.02)), dimensions={}
        zero = f32[300] broadcast(f32[] constant(0)), dimensions={}
        negative_zero = f32[300] broadcast(f32[] constant(-0)), dimensions={}
        a = exponential(multiply(x, hundredth))  b = exponential(multiply(x, again))  c = exponential(multiply(x, other))
        d = divide(x, zero)  e = divide(x, negative_zero)
        ROOT all = tuple(a, b, add(a, c), add(b, c), d, e, f32[] constant(1), f32[1] constant({1}))
    }";
    assert_planning_changes_nothing(text, &[counted(DType::F32, &[300], |i| i + 1)]);
}

#[test]
fn a_large_window_is_updated_band_by_band_and_its_old_elements_are_still_read() {
    let text = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
    ENTRY main {
        grid = f32[400,300] parameter(0)  patch = f32[397,295] parameter(1)
        x = negate(grid)
        added = f32[400,300] scatter(x, s32[2] constant({3, 2}), patch), update_window_dims={0,1}, inserted_window_dims={},
            scatter_dims_to_operand_dims={0,1}, index_vector_dim=0, to_apply=sum
        set = f32[400,300] dynamic-update-slice(x, patch, s32[] constant(3), s32[] constant(2))
        corner = f32[2,2] slice(x), slice={[3:5], [2:4]}
        ROOT all = tuple(added, set, corner)
    }";
    let arguments = [counted(DType::F32, &[400, 300], |i| i), counted(DType::F32, &[397, 295], |i| 3 * i + 1)];
    let results = assert_planning_changes_nothing(text, &arguments).tensors();
    let patch =
        |i: i64| (i / 300 >= 3 && (2..297).contains(&(i % 300))).then(|| 3 * ((i / 300 - 3) * 295 + i % 300 - 2) + 1);
    assert!(results[0].to_i64_vec() == Vec::from_iter((0..120_000).map(|i| patch(i).unwrap_or(0) - i)));
    assert!(results[1].to_i64_vec() == Vec::from_iter((0..120_000).map(|i| patch(i).unwrap_or(-i))));
    assert_eq!(results[2].to_i64_vec(), [-902, -903, -1202, -1203]);
}

#[test]
fn short_rows_are_picked_and_summed_by_segment() {
    let text = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
    ENTRY main {
        table = f32[10,WIDTH] parameter(0)  at = s32[700,1] parameter(1)
        rows = f32[700,WIDTH] gather(table, at), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
            index_vector_dim=1, slice_sizes={1,WIDTH}
        ROOT sums = f32[10,WIDTH] scatter(table, at, negate(rows)), update_window_dims={1}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
    }";
    for width in [2, 3, 4, 8, 16, 17, 48] {
        let arguments = [counted(DType::F32, &[10, width], |i| i + 1), counted(DType::S32, &[700, 1], |i| 3 * i % 10)];
        let sums = assert_planning_changes_nothing(&text.replace("WIDTH", &width.to_string()), &arguments);
        assert_eq!(sums, Value::Array(counted(DType::F32, &[10, width], |i| -69 * (i + 1))));
    }
}

#[test]
fn long_lines_are_read_in_place_beside_every_other_kind_of_input() {
    let text = "ENTRY main {
        x = TYPE[ROWS,1301] parameter(0)  row = TYPE[1100] parameter(1)  whole = TYPE[INNER,1100] parameter(2)
        left = TYPE[INNER,1100] slice(x), slice={[1:ROWS], [0:1100]}
        right = TYPE[INNER,1100] slice(x), slice={[0:INNER], [201:1301]}
        upturned = TYPE[INNER,1100] reverse(right), dimensions={0}
        rows = TYPE[INNER,1100] broadcast(row), dimensions={1}
        ROOT both = tuple(add(subtract(left, upturned), add(rows, whole)), subtract(left, right))
    }";
    for (dtype, rows) in [(DType::F32, 3), (DType::Bf16, 9), (DType::S32, 150)] {
        let arguments =
            [&[rows, 1301][..], &[1100], &[rows - 1, 1100]].map(|dims| counted(dtype, dims, |i| i * i % 61));
        let text = text.replace("ROWS", &rows.to_string()).replace("INNER", &(rows - 1).to_string());
        assert_planning_changes_nothing(&text.replace("TYPE", &dtype.to_string()), &arguments);
    }
}

#[test]
fn a_gather_takes_along_any_axis() {
    let text = "ENTRY main {
        x = f32[6,5,4,3] parameter(0)  at = s32[9,1] parameter(1)  grid = s32[2,7,1] parameter(2)
        middle = f32[6,9,4,3] gather(x, at), offset_dims={0,2,3}, collapsed_slice_dims={1}, start_index_map={1},
            index_vector_dim=1, slice_sizes={6,1,4,3}
        last = f32[6,5,4,9] gather(x, at), offset_dims={0,1,2}, collapsed_slice_dims={3}, start_index_map={3},
            index_vector_dim=1, slice_sizes={6,5,4,1}
        moved = f32[9,6,5,3] gather(x, at), offset_dims={1,2,3}, collapsed_slice_dims={2}, start_index_map={2},
            index_vector_dim=1, slice_sizes={6,5,1,3}
        apart = f32[2,5,7,2,2] gather(x, grid), offset_dims={1,3,4}, collapsed_slice_dims={0}, start_index_map={2},
            index_vector_dim=2, slice_sizes={1,5,2,2}
        whole = f32[6,5,4,3,9] gather(x, at), offset_dims={0,1,2,3}, collapsed_slice_dims={}, start_index_map={0},
            index_vector_dim=1, slice_sizes={6,5,4,3}
        ROOT all = tuple(middle, negate(last), moved, apart, whole)
    }";
    let indices = |dims: &[usize]| counted(DType::S32, dims, |i| i * 5 % 8 - 1);
    assert_planning_changes_nothing(
        text,
        &[counted(DType::F32, &[6, 5, 4, 3], |i| i), indices(&[9, 1]), indices(&[2, 7, 1])],
    );
}

#[test]
fn a_loop_yields_straight_into_a_window_that_fits() {
    let text = "merge { a = TYPE[] parameter(0)  MERGE }
    ENTRY main {
        x = TYPE[500,300] parameter(0)  y = TYPE[500,300] parameter(1)
        above = TYPE[499,298] slice(y), slice={[0:499], [1:299]}
        below = TYPE[499,298] slice(y), slice={[1:500], [2:300]}
        change = subtract(above, below)
        new = TYPE[500,300] scatter(x, s32[2] constant({START, 1}), add(change, above)), update_window_dims={0,1},
            inserted_window_dims={}, scatter_dims_to_operand_dims={0,1}, index_vector_dim=0, to_apply=merge
        ROOT all = tuple(new, ALSO)
    }";
    for (dtype, merge, start, also) in [
        (DType::F32, Some("add"), "1", "y"),
        (DType::F32, Some("add"), "2", "y"),
        (DType::S32, Some("maximum"), "0", "x, change"),
        (DType::Bf16, None, "1", "y"),
        (DType::Bf16, Some("add"), "1", "y"),
    ] {
        let merge = merge.map_or("ROOT b = TYPE[] parameter(1)".into(), |op| {
            format!("b = TYPE[] parameter(1)  ROOT c = {op}(a, b)")
        });
        let text = text.replace("MERGE", &merge).replace("START", start).replace("ALSO", also);
        let arguments = [61, 47].map(|period| counted(dtype, &[500, 300], |i| i * i % period));
        assert_planning_changes_nothing(&text.replace("TYPE", &dtype.to_string()), &arguments);
    }
}
