//! Machine code gives the bits that the interpreter gives.

use std::sync::Arc;

use tpusim_hlo::eval::{CoreState, HotLoop, Numerics, Plan};
use tpusim_hlo::{InstrId, Module, Op, Value};
use tpusim_tensor::spec::{BinaryOp, Comparison, UnaryOp};
use tpusim_tensor::{DType, Tensor};

use crate::evaluation::{module, run_unplanned};
use crate::writer::{Menu, random_program};

const TYPES: &[DType] = &[DType::F32, DType::S32, DType::U32, DType::F64, DType::S64, DType::U64, DType::Pred];

/// `None` if the entry can't become machine code.
fn run_compiled(module: &Arc<Module>, arguments: &[Tensor]) -> Option<Value> {
    let (entry, slot) = (module.entry(), |id: InstrId| id.as_u32() as usize);
    let instructions = Vec::from_iter(entry.instructions.keys().filter(|id| !entry.parameters.contains(id)));
    let plan = Plan::new(module, module.entry, &instructions, |id| id == entry.root, Numerics::Exact).unwrap();
    plan.warm_up();
    let mut slots = vec![Value::Absent; entry.instructions.len()];
    entry.parameters.iter().zip(arguments).for_each(|(&id, x)| slots[slot(id)] = Value::Array(x.clone()));
    plan.run(&mut slots, &CoreState::default()).unwrap();
    plan.is_compiled().then(|| slots.swap_remove(slot(entry.root)))
}

/// Which NaN comes of two is up to a compiler, so all count as one.
fn bits(value: &Value) -> Vec<Tensor> {
    let plain =
        |x: &Tensor| Vec::from_iter(x.to_f64_vec().into_iter().map(|it| if it.is_nan() { f64::NAN } else { it }));
    let tensor = |x: Tensor| if x.dtype().is_float() { Tensor::from_f64s(x.dtype(), x.dims(), &plain(&x)) } else { x };
    value.tensors().into_iter().map(tensor).collect()
}

/// Whether it was compiled.
#[track_caller]
fn agrees(text: &str, arguments: &[Tensor]) -> bool {
    let module = module(text);
    let expected = run_unplanned(&module, arguments.iter().cloned().map(Value::Array).collect(), Numerics::Exact);
    let Some(actual) = run_compiled(&module, arguments) else { return false };
    for (index, (actual, expected)) in bits(&actual).iter().zip(bits(&expected.unwrap())).enumerate() {
        assert_eq!(*actual, expected, "result {index} of {text}");
    }
    true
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
fn awkward_pairs(dtype: DType) -> [Tensor; 2] {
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
    let trips = (0..4).map(|_| hot.hurry(&mut state, true, 40)).collect();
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
