//! What a test file can't say: graphs that no listing gives, results that are no graphs, and results that must be equal.

use super::{EXTRACT, assert_holds, brief, holds, in_cluster, outcome, rewrite, verified};
use crate::format::{graph_text, parse_graph_text, parse_listing};
use crate::graph::{Program, marks};
use crate::rewrite::{PASSES, PassOptions, run_passes, to_dot};

#[test]
fn the_pipeline_leaves_its_own_output_as_it_is() {
    let all = Vec::from_iter(PASSES.iter().map(|pass| pass.name)).join(",");
    let once = rewrite(&all, in_cluster("b = Sin(a) C=c R=0\nd = Cos(b) C=c\ny = Identity(d)")).unwrap();
    assert_eq!(brief(&once), outcome(&all, once));
}

#[test]
fn a_drawing_joins_the_ends_of_each_channel_and_keeps_names_as_text() {
    let mut program = in_cluster(
        r#""<b>&amp;\"\\l" = Sin(a) C=c R=0
           d = Cos("<b>&amp;\"\\l") C=c
           y = Identity(d)"#,
    );
    run_passes(&mut program, None, &PassOptions::default(), |_, _| Ok(())).unwrap();
    let dot = to_dot(&program);
    assert_eq!(dot.matches("label=\"host_compute_channel_c_0\"").count(), 2);
    for fact in ["subgraph cluster_host", "subgraph cluster_device", r#"[label="<b>&amp;amp;\"\\l\nSin"]"#] {
        assert_holds(&dot, fact);
    }
}

#[test]
fn a_missing_function_is_named_with_its_caller_and_nothing_else() {
    let graph = "call = PartitionedCall() Tout=[resource] f=@nowhere\nfn keep(h: resource) -> (h: resource)";
    let error = outcome("isolate-calls", parse_listing(graph).unwrap());
    assert_eq!(error, "error: `call` (PartitionedCall) calls the function `nowhere`, which is missing");
}

#[test]
fn the_program_key_is_opaque() {
    let replicated = |length: usize| {
        let graph = format!(
            "key = Placeholder() dtype=string shape=<{length}> _host_compute_call_node=c
             receive = _XlaRecvAtHost(key) Toutputs=[] key=k device_ordinal=5
             c = _TPUReplicate() num_replicas=1 computation=@empty Tinputs=[] Tbroadcast_inputs=[] NumVariables=0 \
                 Tguaranteed_constants=[] output_types=[]
             fn empty() -> ()"
        );
        outcome("replicate", verified(&graph))
    };
    let result = replicated(2);
    assert_eq!(result, replicated(3));
    assert_holds(&result, "receive = _XlaRecvAtHost(c/_compile:1) device_ordinal=5");
    assert!(!holds(&result, "Placeholder"), "{result}");
}

#[test]
fn a_mark_on_an_argument_makes_no_region() {
    let mut program = in_cluster("call = callee(a) C=c\nfn callee(v: f32) -> (b: f32)\nb = Sin(v) R=0");
    let callee = std::sync::Arc::make_mut(&mut program.library["callee"]);
    callee.body[callee.args[0]].attrs.set(marks::REGION, "0");
    let saved = parse_graph_text(&graph_text(&program).unwrap()).unwrap();
    assert_holds(&outcome(EXTRACT, saved), "XlaHostCompute(v)");
}

#[test]
fn the_flag_overrides_the_cluster_and_the_notes_name_what_moved() {
    let moved = |mut program: Program, soft_placement| {
        let options = PassOptions { soft_placement, ..PassOptions::default() };
        let notes = run_passes(&mut program, None, &options, |_, _| Ok(())).unwrap();
        Vec::from_iter(notes.moved_to_host.iter().map(|moved| format!("{} {} {}", moved.node, moved.op, moved.region)))
    };
    let strict = in_cluster("text = AsString(a) C=c\nnumber = StringToNumber(text) C=c\nb = Neg(number) C=c");
    let (mut soft, metadata) = (strict.clone(), strict.graph.find("metadata").unwrap());
    soft.graph[metadata].attrs.set("allow_soft_placement", true);
    assert_eq!(moved(strict.clone(), Some(true)), ["text AsString auto0", "number StringToNumber auto1"]);
    assert!(moved(strict, None).is_empty());
    assert!(moved(soft, Some(false)).is_empty());
}
