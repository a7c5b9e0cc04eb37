//! Trips that run as machine code, or are skipped because they repeat, change no value and no figure.
//!
//! A trace wants every span, so with one no time is skipped.

use tpusim::{Array, Model, Options, Report};

use crate::support::{Ended, Scratch};

/// The device counts to `trips`. `BODY` makes `next` of `x`, and may read the counter `i`.
const LOOP: &str = "
trips = Const() value=s32<>(TRIPS)
zero = Const() value=s32<>(0) C=c
start = Const() value=f32<4>(1,2,3,4) C=c
meta = TPUReplicateMetadata() num_replicas=1 C=c
limit = TPUReplicatedInput(trips) N=1 T=s32
loop = While(zero, limit, start) T=[s32,s32,f32] cond=@more body=@trip C=c
out = TPUReplicatedOutput(loop:2) num_replicas=1 T=f32

fn more(i: s32, limit: s32, x: f32) -> (go: pred)
  go = Less(i, limit)

fn trip(i: s32, limit: s32, x: f32) -> (j: s32, limit: s32, next: f32)
  one = Const() value=s32<>(1)
  j = AddV2(i, one)
  BODY
";

const ROUND_TRIP: &str = "half = Tanh(x) R=0\n  next = AddV2(half, x)";

fn scratch_with(body: &str, trips: u32) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("m.listing", &LOOP.replace("BODY", body).replace("TRIPS", &trips.to_string()));
    scratch
}

fn timed(body: &str, trips: u32, flags: &str) -> Report {
    scratch_with(body, trips).report(&format!("run m.listing --fetch out --timing-only --max-time 60s {flags}"))
}

#[test]
fn skipping_changes_no_figure() {
    let bodies = [
        ROUND_TRIP,
        "a = Tanh(x) R=0\n  b = Sin(x) R=1\n  next = AddV2(a, b)",
        "text = StringFormat(x) T=[f32] template=\"%s\" R=0\n  log = PrintV2(text) R=0\n  next = Tanh(x, ^log)",
        "place = Cast(i) SrcT=s32 DstT=f32 R=0\n  next = AddV2(place, x)",
        "next = Tanh(x)",
    ];
    for body in bodies {
        assert_eq!(timed(body, 3000, "--steps 2"), timed(body, 3000, "--steps 2 --trace t.pftrace"), "{body}");
    }
}

#[test]
fn round_trips_with_values_give_what_plain_arithmetic_does_in_the_same_time() {
    let body = "place = Cast(i) SrcT=s32 DstT=f32\n  root = Sqrt(x) R=0\n  moved = AddV2(root, place) R=0\n  \
                again = Sqrt(x) R=1\n  next = AddV2(moved, again)";
    let (scratch, line) = (scratch_with(body, 5000), "run m.listing --fetch out --steps 2");
    assert_eq!(scratch.report(line), scratch.report(&format!("{line} --trace t.pftrace")));
    let expected = [1.0_f32, 2.0, 3.0, 4.0].map(|x| (0..5000).fold(x, |x, i| x.sqrt() + i as f32 + x.sqrt()));
    let run = Model::from_bytes(scratch.read("m.listing")).unwrap().run(&Options::default()).unwrap();
    assert_eq!(run.outputs[0].1, Array::new(&[4], &expected).unwrap());
}

#[test]
fn a_host_op_fails_on_its_own_trip() {
    let body = "thousand = Const() value=s32<>(1000)\n  index = FloorDiv(i, thousand)\n  axis = Const() value=s32<> R=0\n  \
                picked = GatherV2(x, index, axis) R=0\n  next = Maximum(x, picked)";
    let scratch = scratch_with(body, 5000);
    let [skipping, traced] = ["", "--trace t.pftrace"].map(|flags| scratch.run(&format!("run m.listing {flags}")));
    let error = |ended: Ended| ended.expect(1, &["after 4000 trips"]).said.split_once("error:").unwrap().1.to_string();
    assert_eq!(error(skipping), error(traced));
}

#[test]
fn each_branch_of_a_compiled_loop_is_counted_as_often_as_it_is_taken() {
    let body = "seven = Const() value=s32<>(7)\n  rest = FloorMod(i, seven)\n  is_due = Less(rest, one)\n  \
                next = If(is_due, x) then_branch=@rarely else_branch=@often Tout=[f32]\n\
                fn rarely(x: f32) -> (root: f32)\n  root = Sqrt(x)\n\
                fn often(x: f32) -> (twice: f32)\n  twice = AddV2(x, x)";
    let scratch = scratch_with(body, 21_000);
    let reports =
        ["", "--timing-only", "--trace t.pftrace"].map(|flags| scratch.report(&format!("run m.listing {flags}")));
    for report in &reports {
        let count = |name| report.ops.iter().find(|op| op.origin.contains(name)).map(|op| op.count);
        assert_eq!([count("root"), count("twice")], [Some(3000), Some(18_000)]);
        assert_eq!(report.step_ns, reports[2].step_ns);
    }
}

/// Simulated one by one, so many trips would take hours.
#[test]
fn a_billion_round_trips_take_as_long_as_each_times_their_number() {
    let [few, more, many] = [100, 200, 1_000_000_100].map(|trips| timed(ROUND_TRIP, trips, "").step_ns);
    let expected = few + (more - few) * 1e7;
    assert!((many - expected).abs() < 1.0 + expected * 1e-9, "{many} against {expected}");
}

#[test]
fn a_compiled_loop_computes_what_plain_arithmetic_does() {
    let body = "quarter = Const() value=f32<>(0.25)\n  root = Sqrt(x)\n  place = Cast(i) SrcT=s32 DstT=f32\n  \
                part = Mul(place, quarter)\n  next = AddV2(root, part)";
    let model = Model::from_bytes(LOOP.replace("BODY", body).replace("TRIPS", "50000")).unwrap();
    let expected = [1.0_f32, 2.0, 3.0, 4.0].map(|x| (0..50_000).fold(x, |x, i| x.sqrt() + i as f32 * 0.25));
    assert_eq!(model.run(&Options::default()).unwrap().outputs[0].1, Array::new(&[4], &expected).unwrap());
}
