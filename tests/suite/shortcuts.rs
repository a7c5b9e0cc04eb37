//! Trips that run as machine code, or are skipped because they repeat, change no value and no figure.
//!
//! A trace wants every span, so with one no time is skipped.

use tpusim::{Array, Model, Options, Report};

use crate::support::Scratch;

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
