//! What the pipeline and the editor do about a pass that is at fault.

use std::sync::Arc;

use super::verified;
use crate::Result;
use crate::graph::{Function, Graph, Output, Program};
use crate::rewrite::edit::Rewiring;
use crate::rewrite::host_graphs::edit_host_graphs;
use crate::rewrite::{Notes, Pass, PassOptions, run_in_order};

const GRAPH: &str = "x = Placeholder() dtype=f32
    n = Size(x)
    y = outer(x)
    z = Neg(x)
    fn outer(v: f32) -> (call: f32)
      call = PartitionedCall(v) Tout=[f32] f=@inner
    fn inner(v: f32) -> (w: f32)
      n = Size(v)
      w = Neg(v)";

/// Whether the pass changed [`GRAPH`], or its error.
fn outcome(run: fn(&mut Program, &PassOptions) -> Result<Notes>) -> Result<bool, String> {
    let (pass, mut is_changed) = (Pass { name: "faulty", about: "", run }, false);
    let ran = run_in_order(&mut verified(GRAPH), &[&pass], &PassOptions::default(), |step| {
        is_changed = step.is_changed;
        Ok(())
    });
    ran.map(|_| is_changed).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_blamed(run: fn(&mut Program, &PassOptions) -> Result<Notes>, fault: &str) {
    assert_eq!(outcome(run), Err(format!("pass `faulty` broke the graph: {fault}")));
}

fn output(graph: &Graph, name: &str) -> Output {
    graph.find(name).unwrap().output(0)
}

fn make_read(graph: &mut Graph, reader: &str, source: &str) -> Result<Notes> {
    let (reader, source) = (output(graph, reader).node, output(graph, source));
    graph[reader].inputs[0] = source;
    Ok(Notes::default())
}

fn inner(program: &mut Program) -> &mut Function {
    Arc::make_mut(&mut program.library["inner"])
}

#[test]
fn a_pass_that_only_moves_an_edge_is_verified() {
    assert_blamed(
        |program, _| make_read(&mut program.graph, "z", "n"),
        "`z` (Neg) takes f32 as input 0 (`x`), and `n` (Size) gives s32",
    );
    assert_blamed(
        |program, _| make_read(&mut inner(program).body, "w", "n"),
        "in function `inner`, `w` (Neg) takes f32 as input 0 (`x`), and `n` (Size) gives s32",
    );
}

#[test]
fn the_callers_of_a_function_that_changes_or_goes_are_verified() {
    assert_blamed(
        |program, _| {
            inner(program).results.clear();
            Ok(Notes::default())
        },
        "in function `outer`, `call` (PartitionedCall) runs the function `inner`, which returns 0 values, not 1",
    );
    assert_blamed(
        |program, _| {
            program.library.shift_remove("inner");
            Ok(Notes::default())
        },
        "in function `outer`, `call` (PartitionedCall): its `f` is the function `inner`, which is missing",
    );
}

#[test]
fn looking_is_no_change_and_a_moved_edge_is_one() {
    assert_eq!(
        outcome(|program, _| edit_host_graphs(program, |_| true, |_, _| Ok(())).map(|()| Notes::default())),
        Ok(false)
    );
    assert_eq!(outcome(|program, _| make_read(&mut program.graph, "z", "y")), Ok(true));
}

#[test]
fn the_editor_refuses_an_edge_of_another_type() {
    fn swap_w_for_n(program: &mut Program, _: &PassOptions) -> Result<Notes> {
        let (mut function, mut rewiring) = (inner(program).clone(), Rewiring::default());
        let (old, new) = (output(&function.body, "w"), output(&function.body, "n"));
        rewiring.read_instead(old, function.body.known_type(old, &program.library), new);
        // The edited copy is dropped, so the verifier would never see it.
        rewiring.apply(&mut function, &program.library).map(|()| Notes::default())
    }
    assert_blamed(swap_w_for_n, "`result_0` (_Retval) reads f32, and was to read `n` (Size) instead, which gives s32");
}
