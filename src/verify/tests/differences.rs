//! What `verify` says of models and passes that are right or wrong in a known way.

use super::{fetching, graph, module, saved};
use crate::graph::Program;
use crate::rewrite::{Notes, PASSES, Pass};
use crate::verify::stages::Lineup;
use crate::verify::tolerance::Tolerance;
use crate::verify::{Difference, Method, trials};
use crate::{Array, Model, Options, Result, Verification, VerifyOptions};

const TWO_REPLICAS: &str = "p = Placeholder() dtype=f32 shape=<2,2>
    q = Placeholder() dtype=f32 shape=<2,2>
    metadata = TPUReplicateMetadata() C=c num_replicas=2
    own = TPUReplicatedInput(p, q)
    a = Neg(own) C=c
    b = Sub(a, p) C=c R=0
    d = Neg(b) C=c
    out = TPUReplicatedOutput(d) num_replicas=2
    y = Identity(out:1)";

fn verified(model: &Model, other: Option<&Model>, options: &Options, schedules: u64) -> Verification {
    model.verify(other, options, &VerifyOptions { schedules, ..VerifyOptions::default() }).unwrap()
}

fn difference(before: &str, after: &str, options: &Options) -> Difference {
    verified(&graph(before), Some(&graph(after)), options, 0).difference.expect("they differ")
}

#[test]
fn a_sound_rewrite_agrees_at_each_stage() {
    insta::assert_snapshot!(verified(&graph(TWO_REPLICAS), None, &fetching(&["y"]), 2));
}

#[test]
fn an_automatic_cluster_is_a_stage_of_its_own() {
    let options = Options { auto_cluster: true, ..fetching(&["y"]) };
    let plain = verified(&graph("x = Placeholder() dtype=f32 shape=<2,2>\ny = MatMul(x, x)"), None, &options, 1);
    assert!(plain.agrees() && plain.stages[1].name == "auto-cluster" && plain.stages.len() > 3, "{plain}");
    let clustered = verified(&graph(TWO_REPLICAS), None, &options, 0);
    assert!(clustered.agrees() && clustered.idle_passes[0] == "auto-cluster", "{clustered}");
}

#[test]
fn two_clusters_may_share_a_name_and_a_pivot() {
    let model = graph(
        "x = Placeholder() dtype=f32 shape=<>
         pivot = NoOp() _pivot_for_cluster=c
         one = TPUReplicateMetadata(^pivot) C=c num_replicas=1
         other = TPUReplicateMetadata(^pivot) C=c num_replicas=1
         a = Neg(x, ^one) C=c
         y = Identity(a)",
    );
    assert!(verified(&model, None, &fetching(&["y"]), 0).agrees());
}

fn swap_subtractions(program: &mut Program, _: &crate::rewrite::PassOptions) -> Result<Notes> {
    let functions = program.library.values_mut().map(|function| &mut std::sync::Arc::make_mut(function).body);
    for graph in functions.chain([&mut program.graph]) {
        graph.iter_mut().filter(|(_, node)| node.op == "Sub").for_each(|(_, node)| node.inputs.swap(0, 1));
    }
    Ok(Notes::default())
}

#[test]
fn a_faulty_pass_is_named_wherever_it_stands() {
    let (model, options) = (graph(TWO_REPLICAS), fetching(&["y"]));
    for at in 0..=PASSES.len() {
        let mut passes = Vec::from_iter(PASSES);
        passes.insert(at, &Pass { name: "faulty", about: "", run: swap_subtractions });
        let lineup = Lineup::with_passes(saved(&model), &options, &passes).unwrap();
        let difference =
            trials::run(&lineup, &options, &VerifyOptions::default(), Tolerance::new(None, &model.loaded), &mut ())
                .unwrap()
                .difference
                .unwrap();
        assert_eq!(difference.stage, "faulty", "as pass {at}");
    }
}

#[test]
fn a_pass_that_breaks_the_graph_is_blamed_as_in_a_run() {
    fn drop_an_operand(program: &mut Program, _: &crate::rewrite::PassOptions) -> Result<Notes> {
        let subtraction = program.graph.find("b").unwrap();
        program.graph[subtraction].inputs.pop();
        Ok(Notes::default())
    }
    let passes = [&Pass { name: "faulty", about: "", run: drop_an_operand }];
    let error = Lineup::with_passes(saved(&graph(TWO_REPLICAS)), &fetching(&["y"]), &passes).err().unwrap();
    assert_eq!(error.to_string(), "pass `faulty` broke the graph: `b` (Sub) takes 2 inputs, and has 1");
}

#[test]
fn no_pass_has_anything_to_do_in_a_rewritten_model() {
    let options = Options { bridge: Some(crate::Bridge::Mlir), ..fetching(&["y"]) };
    let rewritten = graph(TWO_REPLICAS).rewrite(None, &options).unwrap();
    assert_eq!(verified(&rewritten, None, &options, 0).idle_passes.len(), PASSES.len());
}

#[test]
fn a_difference_has_its_index_values_and_inputs() {
    let mut options = fetching(&["y"]);
    options.feed("p", Array::new(&[2, 2], &[1.0_f32, 0.0, 2.0, 5.0]).unwrap());
    options.feed("q", Array::new(&[2, 2], &[-1.0_f32, 0.0, 1.0, 1.0]).unwrap());
    let found = difference(TWO_REPLICAS, &TWO_REPLICAS.replace("Sub(a, p)", "Sub(p, a)"), &options);
    assert_eq!((&*found.subject, found.index, found.differing), ("output `y`", Some(vec![1, 0]), 2));
    assert_eq!((&*found.expected, &*found.found), ("3", "-3"));
    assert_eq!(Some(found.inputs), options.feeds);
}

#[test]
fn the_saved_inputs_reproduce_a_seeded_difference() {
    let after = TWO_REPLICAS.replace("Sub(a, p)", "Sub(a, q)");
    let seeded = difference(TWO_REPLICAS, &after, &Options { seed: 9, ..fetching(&["y"]) });
    let fed = difference(TWO_REPLICAS, &after, &Options { feeds: Some(seeded.inputs), ..fetching(&["y"]) });
    assert_eq!((fed.index, fed.expected, fed.found), (seeded.index, seeded.expected, seeded.found));
}

const EFFECTS: &str = r#"x = Placeholder() dtype=f32 shape=<>
    v = VarHandleOp() dtype=f32 shape=<>
    minus = Neg(x)
    write = AssignVariableOp(v, x)
    text = StringFormat(x) template="first%s"
    other_text = StringFormat(x) template="second%s"
    first = PrintV2(text)
    second = PrintV2(other_text, ^first)
    y = Identity(x, ^write, ^first, ^second)"#;

#[test]
fn variables_and_printed_lines_are_compared() {
    let subject = |from, to| difference(EFFECTS, &EFFECTS.replace(from, to), &fetching(&["y"])).subject;
    assert_eq!(subject("(v, x)", "(v, minus)"), "variable `v`");
    assert_eq!(subject("text = StringFormat(x)", "text = StringFormat(minus)"), "what the host printed");
    assert_eq!(subject(", ^second", ""), "what the host printed");
}

#[test]
fn printed_floats_may_differ_by_rounding_and_integers_may_not() {
    let agree = |one: &str, other: &str| {
        let [one, other] = [one, other].map(|text| graph(&EFFECTS.replace("first%s", &format!("{text}%s"))));
        verified(&one, Some(&other), &fetching(&["y"]), 0).agrees()
    };
    assert!(agree("0.25:", "0.250001:") && agree("1.5e+07:", "1.50001e+07:") && agree("2.5...:", "2.50001...:"));
    assert!(!agree("0.25:", "0.26:") && !agree("15000000:", "15000001:"));
}

const SUMMARIES: &str = "x = Placeholder() dtype=f32 shape=<300>
    nearly_x = Placeholder() dtype=f32 shape=<300>
    last_differs = Placeholder() dtype=f32 shape=<300>
    writer = SummaryWriter() shared_name=w
    step = Const() dtype=s64 value=s64<>
    tag = Const() dtype=string value=string<>
    tags = Const() dtype=string value=string<300>
    metadata = TPUReplicateMetadata() C=c num_replicas=1
    a = Neg(x) C=c
    encoded = ScalarSummary(tags, a) C=c R=0
    write = WRITE C=c R=0
    b = Neg(a, ^write) C=c
    y = Identity(x, ^b)";

#[test]
fn summaries_are_compared_in_full_and_within_rounding() {
    let mut options = fetching(&["y"]);
    for (name, scale, last) in [("x", 1.0, 0.0), ("nearly_x", 1.000_001, 0.0), ("last_differs", 1.0, 1.0)] {
        let values = (0..299_u16).map(|at| f32::from(at).sin() * scale).chain([last]);
        options.feed(name, Array::new(&[300], &Vec::from_iter(values)).unwrap());
    }
    let writes = [
        ("WriteSummary(writer, step, a, tag, tag)", "summary `` of step 0 from replica 0"),
        ("WriteHistogramSummary(writer, step, tag, a)", "summary `` of step 0 from replica 0"),
        ("WriteRawProtoSummary(writer, step, encoded)", "summary `` of step 0 from replica 0 (number 300)"),
    ];
    for (write, subject) in writes {
        let listing = SUMMARIES.replace("WRITE", write);
        let sound = verified(&graph(&listing), None, &options, 1);
        assert!(sound.agrees() && sound.summaries > 0, "{sound}");
        let rounded = graph(&listing.replace("Neg(x)", "Neg(nearly_x)"));
        assert!(verified(&graph(&listing), Some(&rounded), &options, 0).agrees(), "{write}");
        assert_eq!(difference(&listing, &listing.replace("Neg(x)", "Neg(last_differs)"), &options).subject, subject);
    }
}

#[test]
fn the_order_of_lines_counts_only_where_an_edge_promises_it() {
    let reversed = EFFECTS.replace("(other_text, ^first)", "(other_text)").replace("V2(text)", "V2(text, ^second)");
    assert_eq!(difference(EFFECTS, &reversed, &fetching(&["y"])).found, "the other order");
    let unordered = graph(&EFFECTS.replace("(other_text, ^first)", "(other_text)"));
    assert!(verified(&unordered, Some(&graph(&reversed)), &fetching(&["y"]), 4).agrees());
}

#[test]
fn a_race_is_found_and_its_seed_replays_it() {
    let model = graph(
        "x = Placeholder() dtype=f32 shape=<>
         v = VarHandleOp() dtype=f32 shape=<>
         init = AssignVariableOp(v, x)
         change = AssignAddVariableOp(v, x)
         read = ReadVariableOp(v) dtype=f32
         y = Identity(read, ^change)",
    );
    let options = Options { inits: vec!["init".into()], ..fetching(&["y"]) };
    assert!(verified(&model, None, &options, 0).agrees());
    let Difference { seed, schedule, .. } = verified(&model, None, &options, 20).difference.unwrap();
    let outputs = |schedule| model.run(&Options { seed, schedule, ..options.clone() }).unwrap().outputs;
    assert_ne!(outputs(None), outputs(schedule));
}

#[test]
fn what_no_trial_reached_is_listed() {
    let model = graph(
        "x = Placeholder() dtype=f32 shape=<2>
         metadata = TPUReplicateMetadata() C=c num_replicas=1
         never = Const() C=c dtype=pred value=pred<>
         b = If(never, x) C=c Tout=[f32] then_branch=@rare else_branch=@usual
         y = Identity(b)
         fn rare(v: f32) -> (w: f32)
           w = Sin(v) R=0
         fn usual(v: f32) -> (w: f32)
           w = Cos(v) R=0",
    );
    let unreached = verified(&model, None, &fetching(&["y"]), 0).unreached;
    assert_eq!(unreached, ["the then branch of `b`", "region `0` in `rare`"]);
}

#[test]
fn replicas_meet_in_collectives_and_feeds_when_interpreted() {
    let model = graph(
        "p = Placeholder() dtype=f32 shape=<2>
         q = Placeholder() dtype=f32 shape=<2>
         feed_0 = InfeedEnqueue(p) device_ordinal=0
         feed_1 = InfeedEnqueue(q) device_ordinal=1
         metadata = TPUReplicateMetadata() C=c num_replicas=2
         own = InfeedDequeue(^metadata) C=c dtype=f32 shape=<2>
         everyone = Const(^metadata) C=c dtype=s32 value=s32<0,2>
         sum = CrossReplicaSum(own, everyone) C=c
         others = Sub(sum, own) C=c
         give = OutfeedEnqueue(others) C=c
         taken = OutfeedDequeue() dtype=f32 shape=<2> device_ordinal=0
         dropped = OutfeedDequeue() dtype=f32 shape=<2> device_ordinal=1
         y = Identity(taken, ^give, ^feed_0, ^feed_1, ^dropped)",
    );
    let just_q = graph("q = Placeholder() dtype=f32 shape=<2>\ny = Identity(q)");
    let verification = verified(&model, Some(&just_q), &fetching(&["y"]), 0);
    assert!(verification.agrees() && verification.stages[0].method == Method::Interpreted, "{verification}");
}

const SHARED_CALLEE: &str = "HloModule m
    step {
      v = f32[2] parameter(0)
      ROOT w = f32[2] sine(v)
    }
    ENTRY main {
      x = f32[2] parameter(0)
      once = f32[2] call(x), to_apply=step
      ROOT twice = f32[2] call(once), to_apply=step
    }";

#[test]
fn a_module_is_interpreted_before_and_after_flattening() {
    let (model, options) = (module(SHARED_CALLEE), Options::default());
    let verification = verified(&model, None, &options, 1);
    let stages = Vec::from_iter(verification.stages.iter().map(|stage| stage.name.as_str()));
    assert_eq!((verification.agrees(), stages), (true, vec!["as written", "flatten-call-graph", "compiled"]));
    let other = module(&SHARED_CALLEE.replace("call(once)", "call(x)"));
    assert_eq!(verified(&model, Some(&other), &options, 0).difference.unwrap().subject, "output `out0`");
}

const DRAWS: &str = "x = Placeholder() dtype=f32 shape=<6>
    seed = Placeholder() dtype=s64 shape=<2>
    metadata = TPUReplicateMetadata() C=c num_replicas=1
    size = Shape(x) C=c
    philox = StatelessRandomGetKeyCounterAlg(seed) C=c
    stateless = StatelessRandomNormalV2(size, philox, philox:1, philox:2) C=c dtype=f32
    on_device = RandomShuffle(stateless) C=c seed=1
    on_host = RandomShuffle(on_device) C=c R=0 seed=2
    sum = AddV2(on_host, x) C=c
    y = Identity(sum)";

#[test]
fn random_ops_draw_alike_in_every_form_and_a_hosts_seed_counts() {
    let mut options = Options { steps: 2, ..fetching(&["y"]) };
    options.feed("x", Array::new(&[6], &[0.0_f32; 6]).unwrap());
    options.feed("seed", Array::new(&[2], &[1_i64, 2]).unwrap());
    assert!(verified(&graph(DRAWS), None, &options, 1).agrees());
    assert_eq!(difference(DRAWS, &DRAWS.replace("seed=2", "seed=3"), &options).subject, "output `y`");

    let unplaced = DRAWS.replace("TPUReplicateMetadata() C=c num_replicas=1", "NoOp()").replace(" R=0", "");
    let options = Options { auto_cluster: true, ..options };
    assert!(verified(&graph(&unplaced.replace(" C=c", "")), None, &options, 0).agrees());
}

#[test]
fn each_call_of_a_function_starts_a_seeded_sequence_anew() {
    let model = graph(
        "x = Placeholder() dtype=f32 shape=<9>
         one = StatefulPartitionedCall(x) Tout=[f32] f=@shuffle
         other = StatefulPartitionedCall(x) Tout=[f32] f=@shuffle
         fn shuffle(v: f32) -> (w: f32)
           w = RandomShuffle(v) seed=4",
    );
    let options = Options { streams: Some(Default::default()), ..fetching(&["one", "other"]) };
    let [first, second] = [(); 2].map(|()| model.run(&options).unwrap());
    assert_eq!(first.output("one"), first.output("other"));
    assert_ne!(first.outputs, second.outputs);
    assert_eq!(model.run(&Options { steps: 2, streams: None, ..options }).unwrap().outputs, second.outputs);
}
