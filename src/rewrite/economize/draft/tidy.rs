//! Clears away what edits leave behind, and cuts the regions that they have made cyclic.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::graph::{CallKind, Consumers, Function, Library, Node, NodeId, NodeSet, Output, marks, reachable};
use crate::rewrite::economize::editor::{Editor, Shop};
use crate::rewrite::economize::effects::NodeEffects;
use crate::rewrite::economize::survey::DisjointSets;
use crate::rewrite::edit::{can_cross, drop_stale_colocation};
use crate::rewrite::mark_outside::is_automatic;
use crate::rewrite::schedule::{NextUp, schedule};

pub(super) fn tidy(
    function: Function,
    is_outermost: bool,
    effects: &NodeEffects,
    library: &Library,
    shop: &mut Shop,
) -> Result<Function> {
    let mut function = without_identities(function, is_outermost, library);
    let graph = &function.body;
    let must_run = graph.iter().map(|(id, _)| id).filter(|&id| !effects.of[id].is_repeatable());
    let ends = [&function.args, &function.results, &function.control_results].into_iter().flatten().copied();
    let live = reachable(graph, ends.chain(must_run));
    for id in Vec::from_iter(graph.iter().map(|(id, _)| id).filter(|&id| !live.contains(id))) {
        function.body.remove(id);
    }
    drop_stale_colocation(&mut function.body);
    join_automatic_regions(&mut function);
    cut_cyclic_regions(&mut function, shop)?;
    Ok(function)
}

/// One that takes a number across a border stays, since it decides where that is sent.
fn without_identities(function: Function, is_outermost: bool, library: &Library) -> Function {
    let (graph, mut kept) = (&function.body, NodeSet::new());
    kept.extend(function.control_results.iter().copied());
    let is_idle = |node: &Node| {
        let crosses = || node.region().is_some() != graph[node.inputs[0].node].region().is_some();
        let is_plain = node.op == "Identity" && node.controls.is_empty() && node.device.is_empty();
        let is_sharded = [marks::SHARDING, marks::SHARDING_V2].iter().any(|mark| node.attrs.contains(mark));
        let is_on_input =
            is_plain && is_outermost && node.region().is_none() && graph[node.inputs[0].node].op == "_Arg";
        is_plain && !is_sharded && !((is_on_input || crosses()) && node.attrs.get("T").is_ok_and(can_cross))
    };
    let idle = graph.iter().filter(|&(id, node)| !kept.contains(id) && is_idle(node));
    let idle = Vec::from_iter(idle.map(|(id, node)| (id, node.inputs[0])));
    let mut editor = Editor::new(function, library);
    for (id, input) in idle {
        editor.read_instead(id.output(0), input);
        editor.remove(id, [input.node]);
    }
    editor.finish()
}

/// Soft placement makes a region of each op. Those that read one another are one to the user.
fn join_automatic_regions(function: &mut Function) {
    let graph = &mut function.body;
    let is_automatic = |id: NodeId| graph[id].region().is_some_and(|label| is_automatic(label));
    let (nodes, mut groups) =
        (Vec::from_iter(graph.iter().map(|(id, _)| id).filter(|&id| is_automatic(id))), DisjointSets::default());
    for &id in &nodes {
        graph[id].inputs.iter().filter(|input| is_automatic(input.node)).for_each(|input| groups.join(id, input.node));
    }
    for id in nodes {
        let label = graph[groups.leader(id)].region().cloned().unwrap_or_default();
        graph[id].attrs.set(marks::REGION, label);
    }
}

/// TensorFlow's graph bridge refuses a region that feeds itself through the device.
fn cut_cyclic_regions(function: &mut Function, shop: &mut Shop) -> Result<()> {
    let (graph, mut seen) = (&mut function.body, FxHashSet::default());
    for step in schedule(graph, &Consumers::new(graph), |id| graph[id].region())? {
        if let NextUp::Group(nodes) = step
            && !seen.insert(graph[nodes[0]].region().cloned())
        {
            let label = shop.label();
            nodes.into_iter().for_each(|id| graph[id].attrs.set(marks::REGION, label.clone()));
        }
    }
    Ok(())
}

/// Keeps the items whose flag is set. Without flags it keeps all.
pub(super) fn keep<T>(items: &mut Vec<T>, is_kept: Option<&[bool]>) {
    let mut flags = is_kept.into_iter().flatten();
    items.retain(|_| flags.next() != Some(&false));
}

/// Takes from branches and loops the inputs that they don't use. A TPU can't hold a resource that only a region needed.
#[derive(Default)]
pub(super) struct Slots {
    /// The results of loops that have moved up.
    moved: FxHashMap<Output, Output>,
    /// Those that are gone, each with the input that it was.
    dropped: FxHashMap<Output, Output>,
}

impl Slots {
    /// For a loop, gives which of its results are kept.
    pub fn drop_unused(
        &mut self,
        id: NodeId,
        node: &mut Node,
        kind: CallKind,
        parts: &mut [Function],
    ) -> Option<Vec<bool>> {
        let is_loop = kind == CallKind::While;
        if is_loop {
            hand_back_directly(&mut parts[1]);
        }
        let mut is_used = vec![false; parts[0].args.len()];
        for (number, part) in parts.iter().enumerate() {
            let consumers = Consumers::new(&part.body);
            for (slot, &arg) in part.args.iter().enumerate() {
                let own_result = part.results.get(slot).filter(|_| is_loop && number == 1);
                is_used[slot] |= !consumers.nodes(arg).eq(own_result.copied());
            }
        }
        for (number, part) in parts.iter_mut().enumerate() {
            let results = (is_loop && number == 1).then_some(&mut part.results);
            for ends in results.into_iter().chain([&mut part.args]) {
                ends.iter()
                    .zip(&is_used)
                    .filter(|(_, is_used)| !**is_used)
                    .for_each(|(&end, _)| drop(part.body.remove(end)));
                keep(ends, Some(&is_used));
                ends.iter().for_each(|&end| drop(part.body[end].attrs.remove("index")));
            }
        }
        let mut args = Vec::from_iter(node.inputs.drain(kind.first_argument()..));
        let mut next_slot = 0..;
        for (slot, &input) in args.iter().enumerate().filter(|_| is_loop) {
            match is_used[slot] {
                true => self.moved.insert(id.output(slot), id.output(next_slot.next().unwrap_or_default())),
                false => self.dropped.insert(id.output(slot), input),
            };
        }
        // It still follows what it no longer reads.
        node.controls.extend(args.iter().zip(&is_used).filter(|(_, is_used)| !**is_used).map(|(arg, _)| arg.node));
        keep(&mut args, Some(&is_used));
        node.inputs.extend(args);
        is_loop.then_some(is_used)
    }

    pub fn renumber(&self, function: &mut Function) {
        for (_, node) in function.body.iter_mut().filter(|_| !self.dropped.is_empty()) {
            let controls = if node.op == "_Retval" { &mut Default::default() } else { &mut node.controls };
            for input in &mut node.inputs {
                while let Some(&source) = self.dropped.get(input) {
                    controls.push(input.node);
                    *input = source;
                }
                *input = *self.moved.get(input).unwrap_or(input);
            }
        }
    }
}

/// Takes out the `Identity` by which a loop's body returns an argument in its own place, after its effects.
fn hand_back_directly(body: &mut Function) {
    let consumers = Consumers::new(&body.body);
    for slot in 0..body.results.len() {
        let (arg, returned) = (body.args[slot].output(0), body.returned(slot).node);
        let is_only_that = consumers.of(returned).len() == 1 && !body.control_results.contains(&returned);
        if body.body[returned].op == "Identity" && body.body[returned].inputs[0] == arg && is_only_that {
            body.control_results.extend(body.body.remove(returned).controls);
            body.body[body.results[slot]].inputs[0] = arg;
        }
    }
}
