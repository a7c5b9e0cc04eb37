//! Generated graphs, on which a careless pass would take too long, too much memory or too much stack.

use super::{EXTRACT, assert_holds, holds, in_cluster, outcome, verified};
use crate::rewrite::{PassOptions, run_passes};

/// Every call here wants the same names, so a pass that searched or listed the names for each would not finish soon.
#[test]
fn isolation_names_thousands_of_edges_from_one_table() {
    const EDGES: usize = 5000;
    let mut program = verified(&format!(
        "v = VarHandleOp() dtype=f32 shape=<>
         f = PartitionedCall(v) Tout=[resource] f=@keep
         y = IdentityN({})
         fn keep(h: resource) -> (h: resource)",
        ["f"; EDGES].join(",")
    ));
    run_passes(&mut program, Some(&["isolate-calls"]), &PassOptions::default(), |_, _| Ok(())).unwrap();
    assert_eq!(program.graph.len(), 3 + 1 + EDGES);
    assert!(program.graph.find(&format!("f_y_{}", EDGES - 2)).is_some());
}

#[test]
fn copies_of_functions_are_counted_before_they_are_made() {
    let level = |depth: usize| {
        format!("fn f{depth}(v: f32) -> (second: f32)\nfirst = f{0}(v)\nsecond = f{0}(first)\n", depth + 1)
    };
    let functions = String::from_iter((0..40).map(level));
    let graph = in_cluster(&format!("call = f0(a) C=c\n{functions}fn f40(v: f32) -> (b: f32)\nb = Sin(v) R=0"));
    assert_holds(&outcome(EXTRACT, graph), "error: .. cluster `c` would grow by at least");
}

#[test]
fn nesting_has_a_limit() {
    let nested = |levels: usize| {
        let level = |depth: usize| format!("fn f{depth}(v: f32) -> (call: f32)\ncall = f{}(v)\n", depth + 1);
        let functions = String::from_iter((1..levels).map(level));
        in_cluster(&format!("call = f1(a) C=c\n{functions}fn f{levels}(v: f32) -> (b: f32)\nb = Sin(v) R=0"))
    };
    assert_holds(&outcome(EXTRACT, nested(100)), "fn f100_oc(");
    assert_holds(&outcome(EXTRACT, nested(101)), "error: .. nest 101 deep around a region");
}

#[test]
fn waiting_for_a_switch_follows_each_earlier_switch_once() {
    let switches = (0..60).map(|level| format!("s{} = Switch(s{level}:1, s{level}:1) C=c\n", level + 1));
    let graph = in_cluster(&format!(
        "p = Const() C=c value=pred<>
         s0 = Switch(p, p) C=c
         {}done = NoOp(^s60) C=c",
        String::from_iter(switches)
    ));
    let result = outcome("encapsulate,functionalize", graph);
    assert_holds(&result, "done = NoOp(^p");
    assert!(!holds(&result, "Switch"), "{result}");
}
