//! Most tests of the passes are files in `tests/graphs/passes`. Those here need a graph that is generated, or more
//! than its listing.

mod brief;
mod large;
mod pipeline;
mod unlisted;

use self::brief::brief;
use super::pipeline::find_passes;
use super::{PassOptions, auto_cluster, run_in_order};
use crate::Result;
use crate::format::{graph_text, parse_graph_text, parse_listing};
use crate::graph::test_files::{check_files, holds, verified};
use crate::graph::{Attr, Graph, Program, listing, verify};

const EXTRACT: &str = "encapsulate,extract-outside";

#[test]
fn each_file_gives_what_it_expects() {
    check_files("passes", |program, command, rest| match command {
        "passes" => rewrite(rest, program).map(|program| brief(&program)),
        "crossing" => rewrite("mark-outside,encapsulate,head-tail,extract-outside", program).map(crossing),
        "auto-cluster" => clustered(program),
        _ => panic!("there is no command `{command}`"),
    });
}

/// What each pass leaves must be well formed, also once it is saved, and it must be seen as changed only if it is.
fn rewrite(passes: &str, mut program: Program) -> Result<Program> {
    let passes = find_passes(&Vec::from_iter(passes.split(',')))?;
    // A test's thread has a small stack.
    let options = PassOptions { limits: crate::Limits::default().max_nesting(100), ..PassOptions::default() };
    let mut before = listing::print(&program);
    run_in_order(&mut program, &passes, &options, |step| {
        let (pass, after) = (step.pass.name, listing::print(step.program));
        assert_eq!(step.is_changed, after != before, "whether {pass} changed:\n{before}");
        let saved = |program: &Program| {
            let reread = parse_graph_text(&graph_text(program)?)?;
            verify(program).and_then(|()| verify(&reread)).and_then(|()| graph_text(&reread))
        };
        let [direct, listed] = [saved(step.program), parse_listing(&after).and_then(|program| saved(&program))]
            .map(|text| text.unwrap_or_else(|error| panic!("after {pass}: {error}\n{after}")));
        assert!(direct == listed, "after {pass}, this listing loses something:\n{after}");
        before = after;
        Ok(())
    })?;
    Ok(program)
}

/// How many values the device's ends send, and how many they receive.
fn crossing(program: Program) -> String {
    let graphs = program.library.values().map(|function| &function.body).chain([&program.graph]);
    let (mut sent, mut received) = (0, 0);
    for (_, node) in
        graphs.flat_map(Graph::iter).filter(|(_, node)| matches!(&*node.op, "XlaHostCompute" | "XlaSendToHost"))
    {
        sent += node.inputs.len();
        received += node.attrs.get::<&[Attr]>("Toutputs").map_or(0, <[Attr]>::len);
    }
    format!("{sent} to the host, {received} to the device")
}

/// The listing once it is clustered for fetching `y` and feeding `x`. The passes must then accept it.
fn clustered(mut program: Program) -> Result<String> {
    auto_cluster(&mut program, &["y"], &["x"])?;
    verify(&program)?;
    let clustered = brief(&program);
    rewrite("mark-outside,encapsulate,extract-outside,replicate,place", program).map(|_| clustered)
}

/// The nodes, after a cluster `c` with a device value `a` of shape `[2]`.
fn in_cluster(nodes: &str) -> Program {
    verified(&format!(
        "x = Placeholder() dtype=f32 shape=<2>
         metadata = TPUReplicateMetadata() C=c num_replicas=1
         a = Neg(x) C=c
         {nodes}"
    ))
}

/// The brief listing after the passes, or their error.
fn outcome(passes: &str, program: Program) -> String {
    rewrite(passes, program).map_or_else(|error| format!("error: {error}"), |program| brief(&program))
}

#[track_caller]
fn assert_holds(text: &str, fact: &str) {
    assert!(holds(text, fact), "`{fact}` is not in:\n{text}");
}
