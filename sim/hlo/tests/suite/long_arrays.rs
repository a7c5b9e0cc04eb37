//! Machine code for arrays that are too long for registers gives the bits that the interpreter gives.

use tpusim_hlo::eval::{HotLoop, Numerics};
use tpusim_hlo::{Op, Value};
use tpusim_tensor::{DType, Tensor, movement};

use crate::evaluation::{module, run_unplanned};
use crate::machine_code::{agrees, awkward_pairs, bits};
use crate::writer::{Menu, random_program};

#[test]
fn random_programs_of_long_arrays() {
    static MENU: Menu = Menu {
        types: &[DType::F32, DType::F32, DType::S32],
        lengths: &[1, 3, 7, 16, 33, 70],
        most_elements: 3000,
        has_float_products: false,
    };
    let compiled = (0..60).map(|seed| random_program(seed, &MENU)).filter(|(text, arguments)| agrees(text, arguments));
    assert!(compiled.count() >= 36);
}

#[test]
fn sums_are_cut_into_the_pieces_that_the_kernel_takes() {
    let x = Tensor::from_f64s(DType::F32, &[16_200], &Vec::from_iter((0..16_200).map(|i| f64::from(i).sin())));
    let cases = [("3,5400", "1", "3"), ("5400,3", "0", "3"), ("2,81,100", "1", "2,100"), ("54,3,100", "0,2", "3")];
    for (dims, axes, kept) in cases {
        let text = format!(
            "sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }}
            ENTRY main {{
                x = f32[16200] parameter(0)  terms = f32[{dims}] reshape(multiply(x, x))
                totals = f32[{kept}] reduce(terms, f32[] constant(1)), dimensions={{{axes}}}, to_apply=sum
                ROOT all = tuple(negate(totals), terms)
            }}"
        );
        assert!(agrees(&text, std::slice::from_ref(&x)), "{text}");
    }
}

#[test]
fn elementwise_ops_with_instructions_and_without_on_awkward_numbers() {
    let ops = [
        (DType::F32, "tuple(maximum(a, b), sine(add(a, b)), power(a, b), s32[405] convert(a), floor(b), less, picked)"),
        (DType::S32, "tuple(divide(a, b), shift-left(a, b), f32[405] convert(a), clamp(a, b, abs(a)), less, picked)"),
        (DType::Pred, "tuple(xor(a, b), not(a), f32[405] convert(b), less, picked)"),
    ];
    for (dtype, results) in ops {
        let text = format!(
            "ENTRY main {{
                a = {dtype}[405] parameter(0)  b = {dtype}[405] parameter(1)
                less = compare(a, b), direction=LT  back = reverse(less), dimensions={{0}}  picked = select(back, a, b)
                ROOT all = {results}
            }}"
        );
        assert!(agrees(&text, &awkward_pairs(dtype).map(|x| movement::concatenate(&vec![x; 5], 0))), "{text}");
    }
}

/// Seven trips on two grids and their history. `TRIP` makes `next_u`, `next_v` and `next_log` of `u`, `v` and `log`.
const STEPS: &str = "
    sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
    up {
        x = f32[21,30] parameter(0)
        first = f32[1,30] slice(x), slice={[0:1], [0:30]}  rest = f32[20,30] slice(x), slice={[1:21], [0:30]}
        ROOT y = f32[21,30] concatenate(rest, first), dimensions={0}
    }
    right {
        x = f32[21,30] parameter(0)
        last = f32[21,2] slice(x), slice={[0:21], [28:30]}  rest = f32[21,28] slice(x), slice={[0:21], [0:28]}
        ROOT y = f32[21,30] concatenate(last, rest), dimensions={1}
    }
    blur {
        x = f32[21,30] parameter(0)  a = f32[21,30] call(x), to_apply=up  b = f32[21,30] call(x), to_apply=right
        ROOT y = subtract(add(a, b), x)
    }
    total { x = f32[21,30] parameter(0)  ROOT y = f32[] reduce(x, f32[] constant(0)), dimensions={0,1}, to_apply=sum }
    one { x = f32[21,30] parameter(0)  ROOT y = f32[] constant(1) }
    test { s = STATE parameter(0)  ROOT go = compare(s#0, s32[] constant(7)), direction=LT }
    trip {
        s = STATE parameter(0)  zero = s32[] constant(0)
        i = get-tuple-element(s), index=0  u = get-tuple-element(s), index=1
        v = get-tuple-element(s), index=2  log = get-tuple-element(s), index=3
        TRIP
        ROOT next = STATE tuple(add(i, s32[] constant(1)), RESULTS)
    }
    ENTRY main {
        s = STATE parameter(0)
        ROOT end = STATE while(s), condition=test, body=trip
    }";

#[track_caller]
fn assert_trips_agree(trip: &str, results: &str) {
    let text = STEPS.replace("TRIP", trip).replace("RESULTS", results);
    let module = module(&text.replace("STATE", "(s32[], f32[21,30], f32[21,30], f32[40,630])"));
    let wave = |dims: &[usize], pitch: f64| {
        let values = (0..dims.iter().product()).map(|i: usize| (i as f64 * pitch).sin());
        Tensor::from_f64s(DType::F32, dims, &Vec::from_iter(values))
    };
    let mut state =
        [Tensor::scalar(0), wave(&[21, 30], 1.0), wave(&[21, 30], 0.3), wave(&[40, 630], 0.7)].map(Value::Array);
    let expected = run_unplanned(&module, vec![Value::Tuple(state.clone().into())], Numerics::Exact).unwrap();
    let Op::While { condition, body } = module.entry()[module.entry().root].op else { panic!("the root is a loop") };
    let hot = HotLoop::new(&module, Some(condition), body, |_, _| true, Numerics::Exact).unwrap();
    hot.warm_up();
    assert_eq!([3, 2, 4].map(|most| hot.hurry(&mut state, true, most).trips), [3, 2, 2]);
    assert!(bits(&Value::Tuple(state.into())) == bits(&expected));
}

#[test]
fn a_stencil_reads_the_state_that_it_replaces() {
    assert_trips_agree("w = f32[21,30] call(u), to_apply=blur", "subtract(w, v), u, log");
}

#[test]
fn two_arrays_of_the_state_change_places() {
    assert_trips_agree("", "v, u, log");
}

#[test]
fn the_stages_of_a_stencil_are_each_computed_once() {
    let stage = |n: usize| {
        format!(
            "k{n} = f32[21,30] call(q{n}), to_apply=blur  p{0} = add(p{n}, k{n})  q{0} = subtract(p{0}, q{n})\n",
            n + 1
        )
    };
    let stages = String::from_iter((0..12).map(stage));
    assert_trips_agree(&format!("p0 = negate(u)  q0 = negate(v)\n{stages}"), "tanh(p12), sine(q12), log");
}

#[test]
fn a_scan_reads_and_writes_long_rows() {
    let trip = "
        row = f32[1,630] dynamic-slice(log, i, zero), dynamic_slice_sizes={1,630}
        w = add(u, f32[21,30] reshape(row))
        written = dynamic-update-slice(log, f32[1,630] reshape(w), add(i, i), zero)";
    assert_trips_agree(trip, "w, v, written");
}

#[test]
fn an_updated_grid_is_copied_if_it_is_read_afterwards() {
    let trip = "
        inner = f32[19,28] slice(u), slice={[2:21], [0:28]}
        w = dynamic-update-slice(u, negate(inner), i, s32[] constant(1))
        corner = f32[2,2] slice(v), slice={[0:2], [0:2]}
        change = subtract(w, u)";
    assert_trips_agree(trip, "w, add(dynamic-update-slice(change, corner, i, i), change), log");
}

#[test]
fn a_scattered_window_is_dropped_once_it_sticks_out() {
    let trip = "
        part = f32[18,30] slice(v), slice={[1:19], [0:30]}
        w = f32[21,30] scatter(u, s32[1] reshape(i), part), update_window_dims={0,1}, inserted_window_dims={},
            scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=sum";
    assert_trips_agree(trip, "w, negate(v), log");
}

#[test]
fn a_formula_goes_into_a_branch_and_is_read_after_it() {
    let trip = "
        w = add(u, v)  is_early = compare(i, s32[] constant(3)), direction=LT
        scale = f32[] conditional(is_early, w, w), true_computation=total, false_computation=one
        spread = f32[21,30] broadcast(scale), dimensions={}";
    assert_trips_agree(trip, "divide(w, spread), v, log");
}

#[test]
fn the_edges_of_a_grid_are_set_from_the_grid_as_it_was() {
    let trip = "
        top = f32[1,30] slice(u), slice={[1:2], [0:30]}
        first = dynamic-update-slice(u, top, zero, zero)
        side = f32[21,1] slice(u), slice={[0:21], [1:2]}
        second = dynamic-update-slice(first, side, zero, zero)";
    assert_trips_agree(trip, "negate(second), v, log");
}
