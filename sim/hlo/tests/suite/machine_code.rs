//! Machine code gives the bits that the interpreter gives.

use std::sync::Arc;

use tpusim_hlo::eval::{CoreState, HotLoop, Numerics, Plan};
use tpusim_hlo::{InstrId, Module, Op, Value};
use tpusim_tensor::spec::{BinaryOp, Comparison, UnaryOp};
use tpusim_tensor::{DType, Tensor};

use crate::evaluation::{module, run_unplanned};
use crate::writer::{Menu, random_program};

const TYPES: &[DType] = &[DType::F32, DType::S32, DType::U32, DType::F64, DType::S64, DType::U64, DType::Pred];

/// The entry's plan, and its results when cold and when warm. The last argument is wanted again afterwards.
fn run_twice(module: &Arc<Module>, arguments: &[Tensor]) -> (Plan, [Value; 2]) {
    let (entry, slot) = (module.entry(), |id: InstrId| id.as_u32() as usize);
    let instructions = Vec::from_iter(entry.instructions.keys().filter(|id| !entry.parameters.contains(id)));
    let live_after = |id| id == entry.root || Some(&id) == entry.parameters.last();
    let plan = Plan::new(module, module.entry, &instructions, live_after, Numerics::Exact).unwrap();
    let run = || {
        let mut slots = vec![Value::Absent; entry.instructions.len()];
        entry.parameters.iter().zip(arguments).for_each(|(&id, x)| slots[slot(id)] = Value::Array(x.clone()));
        plan.run(&mut slots, &CoreState::default()).unwrap();
        if let Some((&id, kept)) = entry.parameters.last().zip(arguments.last()) {
            assert!(slots[slot(id)].as_tensor().is_some_and(|x| x.bytes() == kept.bytes()));
        }
        slots.swap_remove(slot(entry.root))
    };
    let first = run();
    plan.warm_up();
    let results = [first, run()];
    (plan, results)
}

/// Which NaN comes of two is up to a compiler, so all count as one.
pub fn bits(value: &Value) -> Vec<Tensor> {
    let plain =
        |x: &Tensor| Vec::from_iter(x.to_f64_vec().into_iter().map(|it| if it.is_nan() { f64::NAN } else { it }));
    let tensor = |x: Tensor| if x.dtype().is_float() { Tensor::from_f64s(x.dtype(), x.dims(), &plain(&x)) } else { x };
    value.tensors().into_iter().map(tensor).collect()
}

/// Whether all of it was compiled.
#[track_caller]
pub fn agrees(text: &str, arguments: &[Tensor]) -> bool {
    let module = module(text);
    let expected = run_unplanned(&module, arguments.iter().cloned().map(Value::Array).collect(), Numerics::Exact);
    let (plan, [_, actual]) = run_twice(&module, arguments);
    for (index, (actual, expected)) in bits(&actual).iter().zip(bits(&expected.unwrap())).enumerate() {
        assert_eq!(*actual, expected, "result {index} of {text}");
    }
    plan.is_compiled()
}

#[test]
fn random_programs_of_small_arrays() {
    static MENU: Menu = Menu {
        types: &[DType::F32, DType::F32, DType::F32, DType::S32, DType::F64],
        lengths: &[1, 2, 3, 5, 8],
        most_elements: 70,
        has_float_products: true,
    };
    let compiled = (0..40).map(|seed| random_program(seed, &MENU)).filter(|(text, arguments)| agrees(text, arguments));
    assert!(compiled.count() >= 35);
}

/// Every pair of some awkward numbers, as two arrays.
pub fn awkward_pairs(dtype: DType) -> [Tensor; 2] {
    let floats = [0.0, -0.0, 1.0, -2.5, 3e9, -1e19, 1e-40, f64::INFINITY, f64::NAN];
    let least = if dtype.bits() == 64 { i64::MIN } else { i32::MIN.into() };
    let numbers = match dtype.is_float() {
        true => Tensor::from_f64s(dtype, &[9], &floats),
        false => Tensor::from_i64s(dtype, &[9], &[0, 1, -1, 7, 31, 32, 64, least, !least]),
    };
    [0, 1].map(|axis| tpusim_tensor::movement::broadcast(&numbers, &[9, 9], &[axis]).reshaped(&[81]))
}

#[test]
fn every_elementwise_op_on_awkward_numbers() {
    for &dtype in TYPES {
        let head = format!("a = {dtype}[81] parameter(0)  b = {dtype}[81] parameter(1)");
        let unary = UnaryOp::ALL.iter().map(|op| format!("{}(a)", op.name()));
        let binary =
            BinaryOp::ALL.iter().filter(|&&op| op != BinaryOp::Complex).map(|op| format!("{}(a, b)", op.name()));
        let compare = Comparison::ALL.iter().map(|way| format!("compare(a, b), direction={}", way.name()));
        let convert = TYPES.iter().map(|to| format!("{to}[81] convert(a)"));
        let is_defined = |op: &String| {
            let Ok(module) = tpusim_hlo::parse(&format!("HloModule m\nENTRY main {{ {head}  ROOT c = {op} }}")) else {
                return false;
            };
            let arguments = awkward_pairs(dtype).map(Value::Array).into();
            tpusim_hlo::verify(&module).is_ok() && run_unplanned(&module, arguments, Numerics::Exact).is_ok()
        };
        let ops = Vec::from_iter(unary.chain(binary).chain(compare).chain(convert).filter(is_defined));
        assert!(ops.len() > 15, "{ops:?}");
        for some in ops.chunks(16) {
            let lines = Vec::from_iter(some.iter().enumerate().map(|(index, op)| format!("r{index} = {op}\n")));
            let results = Vec::from_iter((0..some.len()).map(|index| format!("r{index}"))).join(", ");
            let more =
                "less = compare(a, b), direction=LT  least = select(less, a, b)  back = reverse(least), dimensions={0}";
            let text = format!("ENTRY main {{ {head}\n{}{more}  ROOT all = tuple({results}, back) }}", lines.concat());
            assert!(agrees(&text, &awkward_pairs(dtype)), "{text}");
        }
    }
}

#[test]
fn extremes_with_a_constant_keep_nans_and_the_signs_of_zeros() {
    for bound in ["0", "-0", "1", "-inf", "nan"] {
        let text = format!(
            "ENTRY main {{
                a = f32[81] parameter(0)  c = f32[81] broadcast(f32[] constant({bound})), dimensions={{}}
                back = reverse(negate(a)), dimensions={{0}}
                ROOT all = tuple(maximum(a, c), maximum(c, a), minimum(back, c), minimum(c, back))
            }}"
        );
        assert!(agrees(&text, &awkward_pairs(DType::F32)[..1]), "{text}");
    }
}

/// Each trip reads a row of `xs`, and writes a row of `ys`. It then reads that row of `READ`.
const SCAN: &str = "
    test { s = STATE parameter(0)  ROOT go = compare(s#0, s32[] constant(90)), direction=LT }
    trip {
        s = STATE parameter(0)
        zero = s32[] constant(0)
        x = f32[1,5] dynamic-slice(s#2, s#0, zero), dynamic_slice_sizes={1,5}
        h = sine(add(s#1, x))
        ys = dynamic-update-slice(s#3, h, s#0, zero)
        old = f32[1,5] dynamic-slice(READ, s#0, zero), dynamic_slice_sizes={1,5}
        ROOT next = STATE tuple(add(s#0, s32[] constant(1)), add(h, old), s#2, ys)
    }
    ENTRY main {
        xs = f32[100,5] parameter(0)
        h = f32[1,5] slice(xs), slice={[0:1], [0:5]}
        ROOT end = STATE while(STATE tuple(s32[] constant(0), h, xs, xs)), condition=test, body=trip
    }";

/// The trips of each call that takes up to 40, the state after them, and the interpreter's result.
fn hurried_scan(read: &str) -> (Vec<u64>, Value, Value) {
    let module = module(&SCAN.replace("STATE", "(s32[], f32[1,5], f32[100,5], f32[100,5])").replace("READ", read));
    let xs = Tensor::from_slice(&[100, 5], &Vec::from_iter((0..500).map(|i| i as f32)));
    let Op::While { condition, body } = module.entry()[module.entry().root].op else { panic!("the root is a loop") };
    let hot = HotLoop::new(&module, Some(condition), body, |_, _| true, Numerics::Exact).unwrap();
    hot.warm_up();
    let first_row = tpusim_tensor::movement::slice_axis(&xs, 0, 0, 1);
    let mut state = [Tensor::scalar(0), first_row, xs.clone(), xs.clone()].map(Value::Array);
    let trips = (0..4).map(|_| hot.hurry(&mut state, true, 40).trips).collect();
    (trips, Value::Tuple(state.into()), run_unplanned(&module, vec![Value::Array(xs)], Numerics::Exact).unwrap())
}

#[test]
fn a_loop_goes_on_where_it_paused_and_writes_only_its_own_copy() {
    let (trips, state, expected) = hurried_scan("ys");
    assert_eq!((trips, state), (vec![40, 40, 10, 0], expected));
}

#[test]
fn a_loop_that_reads_what_it_has_overwritten_is_left_to_the_interpreter() {
    assert_eq!(hurried_scan("s#3").0, [0; 4]);
}

#[test]
fn a_product_with_a_large_matrix_is_the_kernels() {
    let wave = |dims: &[usize]| {
        Tensor::from_f64s(
            DType::F32,
            dims,
            &Vec::from_iter((0..dims.iter().product()).map(|i: usize| (i as f64).sin())),
        )
    };
    let products = [
        "f32[3,40] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "f32[40,3] dot(w, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
        "f32[3,40] dot(x, turned), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "f32[3,30] dot(x, part), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    ];
    for product in products {
        let text = format!(
            "ENTRY main {{
                w = f32[40,40] parameter(0)  given = f32[3,40] parameter(1)  x = sine(given)
                turned = f32[40,40] transpose(w), dimensions={{1,0}}  part = f32[40,30] slice(w), slice={{[0:40], [7:37]}}
                y = {product}  ROOT all = tuple(tanh(y), x)
            }}"
        );
        let (plan, [interpreted, compiled]) = run_twice(&module(&text), &[wave(&[40, 40]), wave(&[3, 40])]);
        assert!(plan.is_compiled() && compiled == interpreted, "{text}");
    }
}

/// Each trip counts down from `LENGTH` in a loop of its own, and then takes one of three branches, of which one writes.
const NEST: &str = "
    left { s = (s32[], s32[]) parameter(0)  ROOT go = compare(s#0, s32[] constant(0)), direction=GT }
    down { s = (s32[], s32[]) parameter(0)  ROOT next = tuple(subtract(s#0, s32[] constant(1)), add(s#1, s#0)) }
    keep { ROOT s = (s32[], s32[300]) parameter(0) }
    halve { s = (s32[], s32[300]) parameter(0)  ROOT next = tuple(divide(s#0, s32[] constant(2)), s#1) }
    write {
        s = (s32[], s32[300]) parameter(0)
        one = s32[1] reshape(s#0)
        ROOT next = tuple(s#0, dynamic-update-slice(s#1, one, remainder(s#0, s32[] constant(300))))
    }
    test { s = STATE parameter(0)  ROOT go = compare(s#0, s32[] constant(7)), direction=LT }
    trip {
        s = STATE parameter(0)
        inner = (s32[], s32[]) while(tuple(LENGTH, s#1)), condition=left, body=down
        both = tuple(inner#1, s#2)
        way = subtract(s#0, s32[] constant(1))
        after = (s32[], s32[300]) conditional(way, both, both, both), branch_computations={write, halve, keep}
        ROOT next = STATE tuple(add(s#0, s32[] constant(1)), after#0, after#1)
    }
    ENTRY main {
        rows = s32[300] parameter(0)
        ROOT end = STATE while(STATE tuple(s32[] constant(0), s32[] constant(5), rows)), condition=test, body=trip
    }";

/// After one call: its trips, the indices of the ways that they took, and the state. Last, the module.
fn hurried_nest(length: &str) -> (u64, Vec<usize>, [Value; 3], Arc<Module>) {
    let module = module(&NEST.replace("STATE", "(s32[], s32[], s32[300])").replace("LENGTH", length));
    let Op::While { condition, body } = module.entry()[module.entry().root].op else { panic!("the root is a loop") };
    let hot = HotLoop::new(&module, Some(condition), body, |_, _| true, Numerics::Exact).unwrap();
    hot.warm_up();
    let mut state = [Tensor::scalar(0), Tensor::scalar(5), Tensor::zeros(DType::S32, &[300])].map(Value::Array);
    let hurried = hot.hurry(&mut state, true, 100);
    (hurried.trips, hurried.ways().iter().map(|&way| hot.ways()[way as usize].index).collect(), state, module)
}

#[test]
fn a_loop_logs_the_ways_of_the_branches_and_loops_within() {
    let (trips, ways, state, module) = hurried_nest("s#0");
    let rows = Value::Array(Tensor::zeros(DType::S32, &[300]));
    let expected = run_unplanned(&module, vec![rows], Numerics::Exact).unwrap();
    let of_trip = |trip: usize| [vec![0; trip], vec![1, trip.wrapping_sub(1).min(2)]].concat();
    assert_eq!((trips, ways, Value::Tuple(state.into())), (7, (0..7).flat_map(of_trip).collect(), expected));
}

#[test]
fn a_trip_whose_inner_loop_overfills_the_log_is_given_up_whole() {
    let (trips, ways, state, _) = hurried_nest("multiply(s#0, s32[] constant(100000))");
    let untouched = [Tensor::scalar(1), Tensor::scalar(5), Tensor::zeros(DType::S32, &[300])].map(Value::Array);
    assert_eq!((trips, ways, state), (1, vec![1, 2], untouched));
}

#[test]
fn the_small_start_of_a_large_run_is_compiled_by_itself() {
    let rounds =
        String::from_iter((0..40).map(|n| format!("k{} = xor(multiply(k{n}, k{n}), add(k{n}, key))\n", n + 1)));
    let module = module(&format!(
        "ENTRY main {{
            key = u32[2] parameter(0)  grid = u32[300,300] parameter(1)
            pair = u32[1,2] dynamic-slice(grid, u32[] constant(5), u32[] constant(7)), dynamic_slice_sizes={{1,2}}
            k0 = u32[2] reshape(pair)
            {rounds}
            first = u32[1] slice(k40), slice={{[0:1]}}
            spread = u32[300,300] broadcast(u32[] reshape(first)), dimensions={{}}
            marked = dynamic-update-slice(grid, u32[1,2] reshape(k20), u32[] constant(5), u32[] constant(7))
            ROOT all = tuple(add(marked, spread), k40, k40, u32[2,1] reshape(k3), key)
        }}"
    ));
    let grid = Tensor::from_slice(&[300, 300], &Vec::from_iter(0..90_000_u32));
    let arguments = [Tensor::from_slice(&[2], &[12_345_u32, 678]), grid];
    let expected = run_unplanned(&module, arguments.clone().map(Value::Array).into(), Numerics::Exact).unwrap();
    let (plan, results) = run_twice(&module, &arguments);
    assert!(plan.has_compiled_prelude() && !plan.is_compiled());
    assert!(results == [expected.clone(), expected]);
}

#[test]
fn a_gather_may_have_more_indices_than_fit_the_registers() {
    let text = "ENTRY main {
        table = f32[30,30] parameter(0)  tour = s32[200,1] parameter(1)
        pairs = s32[200,2] concatenate(tour, negate(tour)), dimensions={1}
        legs = f32[200] gather(table, pairs), offset_dims={}, collapsed_slice_dims={0,1}, start_index_map={0,1},
            index_vector_dim=1, slice_sizes={1,1}
        ROOT doubled = add(legs, legs)
    }";
    let table = Tensor::from_i64s(DType::F32, &[30, 30], &Vec::from_iter(0..900));
    assert!(agrees(text, &[table, Tensor::from_i64s(DType::S32, &[200, 1], &Vec::from_iter(-100..100))]));
}
