//! `hoist-invariants`: host work that gives the same on each trip of a loop is done once, before it.
//!
//! A loop may make no trip. So work that can fail is hoisted only if the loop surely makes one, or else into a branch
//! on the host that the loop's own condition steers.

use smol_str::format_smolstr;

use crate::graph::{CallKind, NodeId, NodeSet, Output};
use crate::rewrite::economize::editor::{Copier, DEVICE, Editor, RegionLabels, Shop};
use crate::rewrite::economize::holder::{Holder, NewHolder};
use crate::rewrite::economize::{Scope, Site, Words};

pub(super) fn find(scope: &Scope) -> Vec<Site<'_>> {
    let hoists = scope.loops().flat_map(|(id, ..)| [BODY, CONDITION].map(|part| Hoist::plan(scope, id, part)));
    hoists.flatten().map(Hoist::site).collect()
}

const CONDITION: usize = 0;
const BODY: usize = 1;

struct Hoist<'s> {
    scope: &'s Scope,
    id: NodeId,
    /// Which of the loop's functions the nodes leave, and its scope.
    part: usize,
    inner: &'s Scope,
    nodes: Vec<NodeId>,
    is_guarded: bool,
}

impl<'s> Hoist<'s> {
    fn plan(scope: &'s Scope, id: NodeId, part: usize) -> Option<Hoist<'s>> {
        let (inner, condition) = (&scope.inner(id)[part], &scope.inner(id)[CONDITION]);
        let hoist = |nodes: Vec<NodeId>, is_guarded| {
            (!nodes.is_empty()).then_some(Hoist { scope, id, part, inner, nodes, is_guarded })
        };
        let all = invariant_work(scope, id, inner, |_, _| true);
        let may_fail = |nodes: &[NodeId]| nodes.iter().any(|&it| inner.may_fail(it));
        if part == CONDITION || !may_fail(&all) || scope.surely_enters(id) {
            return hoist(all, false);
        }
        let can_guard =
            condition.all_effects().is_repeatable() && condition.and_within().iter().all(|it| it.regions.is_empty());
        let follows_host =
            inner.forwards(|it, set| inner.is_host_work(it) || inner.node(it).sources().any(|it| set.contains(it)));
        let guardable = invariant_work(scope, id, inner, |it, is_on_host| match is_on_host {
            true => can_guard && !inner.takes_contended_variable(it),
            false => !follows_host.contains(it) && !inner.may_fail(it),
        });
        let has_sizes =
            inner.outputs_of(&guardable).iter().all(|&it| !inner.is_host_work(it.node) || inner.dims(it).is_some());
        match may_fail(&guardable) && has_sizes {
            true => hoist(guardable, true),
            false => hoist(invariant_work(scope, id, inner, |it, _| !inner.may_fail(it)), false),
        }
    }

    fn site(self) -> Site<'s> {
        let on_host = Vec::from_iter(self.nodes.iter().copied().filter(|&id| is_costly(self.inner, id)));
        let (title, name) = (self.inner.title(&on_host), self.scope.title(&[self.id]));
        let guard =
            if self.is_guarded { ". It can fail, so put it under a tf.cond on the loop's condition" } else { "" };
        let words = Words {
            nodes: self.inner.names(&on_host),
            what: format!("{title} gives the same on each trip of the loop {name}, and can run once before it"),
            edit: format!("Call it before the loop, and use its result inside{guard}"),
            caveat: None,
        };
        Site::new(self.scope, vec![self.id], words, move |editor, shop| self.edit(editor, shop))
    }

    fn edit(&self, editor: &mut Editor<'s>, shop: &mut Shop) {
        let Hoist { scope, id, inner, .. } = *self;
        let mut copier = Copier::new(&inner.function.body, format_smolstr!("{}/once/", scope.node(id).name()));
        for input in inner.inputs_of(&self.nodes) {
            copier.values.extend(scope.passed_as(id, inner, input).map(|outer| (input, outer)));
        }
        let (start, mut labels) =
            (editor.maker(DEVICE, scope.node(id)).after(scope.node(id).sources()), RegionLabels::default());
        let is_guarded = |it: &NodeId| self.is_guarded && inner.is_host_work(*it);
        let (guarded, open): (Vec<NodeId>, Vec<NodeId>) = self.nodes.iter().copied().partition(is_guarded);
        for it in open {
            let copy = copier.copy_in_kind(editor, it, &mut labels, shop);
            editor.node(copy).controls.extend((!inner.effects(it).is_pure()).then_some(start));
        }
        if self.is_guarded {
            self.guard(&guarded, &mut copier, start, editor, shop);
        }

        let mut holder = Holder::open(editor, scope, id);
        let is_passed = |value: &Output| inner.node(value.node).op != "Const" && inner.bytes(*value).is_some();
        for value in inner.outputs_of(&self.nodes).into_iter().filter(is_passed) {
            let arg = holder.pass(copier.value(value), &inner.form(value))[self.part];
            holder.parts[self.part].read_instead(value, arg);
        }
        for &it in self.nodes.iter().filter(|&&it| is_costly(inner, it)) {
            holder.parts[self.part].wait_instead(it, inner.node(it).controls.iter().copied());
        }
        *editor.node(id) = holder.close(shop);
    }

    /// Puts the host's nodes into a branch that gives zeros if the loop makes no trip. Nothing then reads those.
    fn guard(&self, nodes: &[NodeId], outer: &mut Copier<'_>, start: NodeId, editor: &mut Editor<'s>, shop: &mut Shop) {
        let Hoist { scope, id, inner, .. } = *self;
        let (node, outputs) = (scope.node(id), inner.outputs_of(nodes));
        let condition = scope.inner(id)[CONDITION].as_callee(format_smolstr!("{}/enters/", node.name()));
        let (enters, _) = editor.inline(&condition, &node.inputs, start, shop);
        let (constants, inputs): (Vec<Output>, Vec<Output>) =
            inner.inputs_of(nodes).into_iter().partition(|it| inner.node(it.node).op == "Const");
        let [forms, results] =
            [&inputs, &outputs].map(|values| Vec::from_iter(values.iter().map(|&it| inner.form(it))));

        let ((mut asked, args), (mut skipped, _)) =
            (editor.begin("once", &forms, shop), editor.begin("never", &forms, shop));
        let mut copier = Copier::new(&inner.function.body, "");
        copier.values.extend(inputs.iter().copied().zip(args));
        constants
            .iter()
            .map(|it| it.node)
            .chain(nodes.iter().copied())
            .for_each(|it| _ = copier.copy(&mut asked, it, DEVICE));
        for &value in &outputs {
            asked.give(copier.value(value));
            let zeros = skipped.maker(DEVICE, inner.node(value.node)).zeros_like(inner, value);
            skipped.give(zeros);
        }
        let inputs = enters.into_iter().chain(inputs.iter().map(|&input| outer.value(input))).collect();
        let new = NewHolder {
            kind: CallKind::If,
            inputs,
            functions: vec![asked.finish(), skipped.finish()],
            results: &results,
        };
        let label = shop.label();
        let guard = editor.hold(Some(&label), inner.node(nodes[nodes.len() - 1]), new, shop);
        editor.node(guard).controls.push(start);
        outer.values.extend(outputs.iter().enumerate().map(|(slot, &value)| (value, guard.output(slot))));
    }
}

/// Whether it makes the device talk to the host.
fn is_costly(scope: &Scope, id: NodeId) -> bool {
    scope.is_host_work(id) || !scope.inner(id).is_empty()
}

/// The host work of a loop's function that is the same on each trip, with all that it reads there. `admits` is also
/// told whether a node is on the host.
fn invariant_work(scope: &Scope, id: NodeId, inner: &Scope, admits: impl Fn(NodeId, bool) -> bool) -> Vec<NodeId> {
    let of_loop = scope.effects_within(id);
    let mut invariant = inner.forwards(|it, set: &NodeSet| {
        let node = inner.node(it);
        let is_fixed = |&input: &Output| set.contains(input.node) || scope.passed_as(id, inner, input).is_some();
        // What it waits for may be what keeps it from failing.
        let is_free = node.controls.iter().all(|&source| set.contains(source)) || !inner.may_fail(it);
        let is_steady = inner.effects(it).is_steady_amid(&of_loop);
        let is_work = !matches!(&*node.op, "_Arg" | "_Retval" | "NoOp");
        node.op == "Const"
            || is_work && is_steady && is_free && node.inputs.iter().all(is_fixed) && admits(it, inner.is_on_host(it))
    });
    inner.hand_over_only_numbers(&mut invariant);
    let costly = inner.listed(&invariant).into_iter().filter(|&it| is_costly(inner, it));
    inner.listed(&inner.with_inputs(costly, &invariant))
}
