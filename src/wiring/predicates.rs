//! Checks that what the device tells the host about a branch or a loop is what the device itself acts on.

use tpusim_machine::Direction;

use super::{Finding, FindingKind, Wiring};
use crate::graph::transfer::End;
use crate::graph::{CallKind, Function, Graph, Library, Node, Output};

/// How the nodes are named that send a branch's selector, and a loop's condition.
const BRANCH_SENDS: [&str; 2] = ["send_oc_if_pred_", "send_oc_case_index_"];
const LOOP_SEND: &str = "send_oc_while_cond_";

pub(super) fn check(function: &Function, library: &Library, wiring: &mut Wiring) {
    let graph = &function.body;
    for (_, node) in graph.iter() {
        if let (Some(CallKind::If | CallKind::Case), Some(&read)) = (node.call_kind(library), node.inputs.first()) {
            let send = BRANCH_SENDS.iter().find_map(|prefix| graph.find(&format!("{prefix}{}", node.name())));
            let send = send.map(|id| &graph[id]);
            send.into_iter().for_each(|send| compare(graph, send, read, &format!("{node} branches on"), wiring));
        } else if let (true, &[result]) = (node.name().starts_with(LOOP_SEND), &function.results[..]) {
            let returner = format!("the loop's condition `{}` returns", function.name);
            graph[result].inputs.iter().for_each(|&read| compare(graph, node, read, &returner, wiring));
        }
    }
}

fn compare(graph: &Graph, send: &Node, read: Output, reader: &str, wiring: &mut Wiring) {
    let ends = End::of(send);
    let ([end], &[sent]) = (&ends[..], &send.inputs[..]) else { return };
    if origin(graph, sent) == origin(graph, read) {
        return;
    }
    let (key, sent, read) = (end.key.as_str(), describe(graph, sent), describe(graph, read));
    let message = format!(
        "`{key}`: on the device, {reader} {read}, but {send} tells the host {sent}. Where these differ, the two \
         halves part ways. Send the tensor that the device reads"
    );
    let finding = Finding { key: key.into(), is_certain: false, message };
    wiring.findings.insert((key.into(), Direction::ToHost, FindingKind::Predicate), finding);
}

/// Follows a tensor back through the nodes that only hand it on.
fn origin(graph: &Graph, mut output: Output) -> Output {
    while let Some(&input) = graph[output.node].inputs.get(output.slot as usize)
        && matches!(&*graph[output.node].op, "Identity" | "IdentityN")
    {
        output = input;
    }
    output
}

fn describe(graph: &Graph, output: Output) -> String {
    let (name, maker) = (graph[output.node].name(), origin(graph, output));
    let alias = if maker == output { String::new() } else { format!(" (which is `{}`)", graph[maker.node].name()) };
    format!("`{name}:{}`{alias}", output.slot)
}
