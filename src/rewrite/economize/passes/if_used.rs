//! `send-if-used`: a conditional on the host is sent all that any branch may read. One on the device sends its
//! predicate, and then only what the taken branch reads.

use rustc_hash::FxHashSet;
use smol_str::format_smolstr;

use super::border::rounding;
use crate::graph::{CallKind, Consumers, Function, NodeId, NodeSet, Output, topological_order};
use crate::rewrite::economize::editor::{Copier, DEVICE, Editor, Shop, set_side};
use crate::rewrite::economize::holder::refit;
use crate::rewrite::economize::{Scope, Site, Words};
use crate::units::bytes;

pub(super) fn find(scope: &Scope) -> Vec<Site<'_>> {
    let is_conditional = |&id: &NodeId| matches!(scope.call_kind(id), Some(CallKind::If | CallKind::Case));
    let on_host = scope.order.iter().copied().filter(|&id| scope.is_on_host(id) && !scope.head.contains(id));
    on_host.filter(is_conditional).filter_map(|id| site(scope, id)).collect()
}

fn site(scope: &Scope, id: NodeId) -> Option<Site<'_>> {
    let (node, callees) = (scope.node(id), scope.node(id).callees(&scope.library).ok()??);
    let branches = callees.functions.iter().map(|it| Some(scope.library.get(&it.name)?.instantiate(&it.attrs)));
    let branches: Vec<Function> = branches.collect::<Option<_>>()?;
    // The MLIR bridge would take a call's mark away.
    let has_call =
        |branch: &Function| branch.body.iter().any(|(_, it)| it.call_kind(&scope.library) == Some(CallKind::Call));
    let can_reach_device = |&value: &Output| {
        let is_handed_down = scope.arg_number(value).is_some() && scope.type_of(value) == crate::graph::Type::Resource;
        is_handed_down || scope.bytes(value).is_some() || scope.is_constant(value)
    };
    let are_numbers = scope.outputs(id).all(|value| scope.bytes(value).is_some());
    if branches.iter().any(has_call) || !are_numbers || !node.inputs.iter().all(can_reach_device) {
        return None;
    }

    let unused = FxHashSet::from_iter(branches.iter().flat_map(unused_args));
    let is_sent = |value: Output| !scope.is_on_host(value.node) && !scope.is_constant(value) && !scope.host_has(value);
    let spared: usize =
        unused.iter().map(|&arg| node.inputs[arg + 1]).filter(|&it| is_sent(it)).filter_map(|it| scope.bytes(it)).sum();
    let predicate = host_work_for(scope, node.inputs[0]).filter(|_| spared > 0)?;
    let words = Words {
        nodes: scope.names(&[id]),
        what: format!(
            "{} is sent {} that only some of its branches read, and the device can choose the branch",
            scope.title(&[id]),
            bytes(spared as u64)
        ),
        edit: "Put the tf.cond around outside_compilation, not inside it".into(),
        caveat: rounding(scope, &predicate),
    };
    Some(Site::new(scope, vec![id], words, move |editor, shop| {
        let selector = on_device(scope, &predicate, node.inputs[0], editor);
        let branches = Vec::from_iter(branches.iter().map(|branch| as_region(scope, id, branch.clone(), editor, shop)));
        editor.place(scope, id, DEVICE);
        editor.node(id).inputs[0] = selector;
        refit(editor.node(id), callees.kind, &branches, |_| {});
        shop.functions.extend(branches);
    }))
}

/// Those that it does no more with than return them.
fn unused_args(branch: &Function) -> Vec<usize> {
    let consumers = Consumers::new(&branch.body);
    let is_unused =
        |&arg: &NodeId| consumers.nodes(arg).all(|it| matches!(&*branch.body[it].op, "Identity" | "_Retval"));
    branch.args.iter().enumerate().filter(|(_, arg)| is_unused(arg)).map(|(number, _)| number).collect()
}

/// The host nodes that compute a value, if the device can run them all.
fn host_work_for(scope: &Scope, value: Output) -> Option<Vec<NodeId>> {
    const MOST_NODES: usize = 32;
    let (mut nodes, mut seen) = (Vec::new(), NodeSet::new());
    let mut pending = vec![(value.node, false)];
    while let Some((id, is_ready)) = pending.pop() {
        if is_ready {
            nodes.push(id);
        } else if scope.is_on_host(id) && seen.insert(id) {
            (scope.node(id).op == "Const" || scope.portability(id).is_some() && pending.len() < MOST_NODES)
                .then_some(())?;
            pending.push((id, true));
            pending.extend(scope.node(id).inputs.iter().map(|input| (input.node, false)));
        }
    }
    Some(nodes)
}

fn on_device(scope: &Scope, nodes: &[NodeId], value: Output, editor: &mut Editor<'_>) -> Output {
    let mut copier = Copier::new(&scope.function.body, "on_device/");
    copier.values.extend(scope.inputs_of(nodes).into_iter().map(|input| (input, input)));
    nodes.iter().for_each(|&id| _ = copier.copy(editor, id, DEVICE));
    if nodes.is_empty() { value } else { copier.value(value) }
}

/// A branch whose work is one region, with its own copies of the constants that it is given.
fn as_region(scope: &Scope, id: NodeId, mut branch: Function, outer: &Editor<'_>, shop: &mut Shop) -> Function {
    let label = shop.label();
    branch.name = format_smolstr!("{}_{label}", branch.name);
    for it in topological_order(&branch.body).unwrap_or_default() {
        let node = &branch.body[it];
        let hands_on = node.op == "Identity" && branch.body[node.inputs[0].node].region().is_none();
        let stays = hands_on || matches!(&*node.op, "_Arg" | "_Retval" | "NoOp");
        set_side(&mut branch.body[it], Some(&label).filter(|_| !stays));
    }
    let mut editor = Editor::new(branch, outer.library);
    for (arg, &input) in editor.function.args.clone().into_iter().zip(&scope.node(id).inputs[1..]) {
        if let Some(value) = scope.constant(input) {
            let own = editor.maker(Some(&label), scope.node(input.node)).constant(value);
            editor.read_instead(arg.output(0), own);
        }
    }
    editor.finish()
}
