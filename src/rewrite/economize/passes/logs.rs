//! A function's one-way work: the host nodes that nothing but other such nodes reads or waits for.

use rustc_hash::FxHashSet;

use crate::graph::{Name, NodeId, Output};
use crate::rewrite::economize::editor::{Copier, DEVICE, Editor, NodeSide, Shop};
use crate::rewrite::economize::effects::Effects;
use crate::rewrite::economize::holder::{Holder, NewHolder};
use crate::rewrite::economize::{Scope, Site, Words};

pub(super) struct Logs<'s> {
    pub scope: &'s Scope,
    /// In order.
    pub nodes: Vec<NodeId>,
    pub effects: Effects,
    /// What they read that the function's holder is given, and the same in the holder's scope.
    pub passed: Vec<(Output, Output)>,
    /// What they read that the function computes. All are numbers of fixed shapes.
    pub computed: Vec<Output>,
    constants: Vec<Output>,
}

impl<'s> Logs<'s> {
    /// Of one of a holder's functions, if they can run later than the function. A check can't: it would stop nothing.
    pub fn of(outer: &Scope, holder: NodeId, scope: &'s Scope) -> Option<Logs<'s>> {
        let can_leave = |id| scope.is_host_work(id) && !scope.takes_contended_variable(id);
        let one_way = scope.backwards(|id, set| can_leave(id) && scope.consumers.nodes(id).all(|it| set.contains(it)));
        let nodes = scope.listed(&one_way);
        let effects = Effects::sum(nodes.iter().map(|&id| scope.effects(id)));
        let (mut passed, mut computed, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        for input in scope.inputs_of(&nodes) {
            match outer.passed_as(holder, scope, input) {
                _ if scope.is_constant(input) => constants.push(input),
                Some(value) => passed.push((input, value)),
                None => computed.push(scope.dtype(input).and(scope.dims(input)).map(|_| input)?),
            }
        }
        (!effects.is_repeatable() && !effects.checks).then_some(Logs {
            scope,
            nodes,
            effects,
            passed,
            computed,
            constants,
        })
    }

    pub fn remove_from(&self, editor: &mut Editor<'_>) {
        self.nodes.iter().for_each(|&id| editor.remove(id, []));
    }

    /// Copies them, to read these values for what is `passed` and then `computed`, and to follow `earlier`. Gives the
    /// copies that end them.
    pub fn copy(
        &self,
        to: &mut Editor<'_>,
        side: NodeSide<'_>,
        prefix: Name,
        values: &[Output],
        earlier: &[NodeId],
    ) -> Vec<NodeId> {
        let (scope, mut copier) = (self.scope, Copier::new(&self.scope.function.body, prefix));
        let inputs = self.passed.iter().map(|pair| pair.0).chain(self.computed.iter().copied());
        copier.values.extend(inputs.zip(values.iter().copied()));
        for (&input, value) in self.constants.iter().filter_map(|input| Some((input, scope.constant(*input)?))) {
            copier.values.insert(input, to.maker(side, scope.node(input.node)).constant(value));
        }
        let (mut ordered, mut last) = (FxHashSet::default(), Vec::new());
        for &id in &self.nodes {
            let (copy, follows) = (copier.copy(to, id, side), scope.node(id).sources().any(|it| ordered.contains(&it)));
            if follows || !scope.effects(id).is_pure() {
                to.node(copy).controls.extend(earlier.iter().copied().filter(|_| !follows));
                ordered.insert(id);
                last.extend(scope.consumers.of(id).is_empty().then_some(copy));
            }
        }
        last
    }
}

/// For each conditional of the device that logs: moves the logs into a conditional on the host, which follows it.
pub(super) fn surfaced(scope: &Scope) -> Vec<Site<'_>> {
    let sites = scope.branches().filter_map(|(id, branches)| {
        let logs = Vec::from_iter(branches.iter().map(|branch| Logs::of(scope, id, branch)));
        let has_any = logs.iter().any(Option::is_some);
        has_any.then(|| {
            Site::new(scope, vec![id], Words::default(), move |editor, shop| surface(scope, id, &logs, editor, shop))
        })
    });
    sites.collect()
}

fn surface<'s>(scope: &'s Scope, id: NodeId, logs: &[Option<Logs<'s>>], editor: &mut Editor<'s>, shop: &mut Shop) {
    let (node, mut holder) = (scope.node(id), Holder::open(editor, scope, id));
    let (mut inputs, mut forms, mut ranges) = (vec![node.inputs[0]], Vec::new(), Vec::new());
    for (number, own) in logs.iter().enumerate() {
        let first = forms.len();
        if let Some(own @ Logs { scope: branch, .. }) = own {
            own.remove_from(&mut holder.parts[number]);
            inputs.extend(own.passed.iter().map(|pair| pair.1));
            forms.extend(own.passed.iter().map(|pair| branch.form(pair.0)));
            for &value in &own.computed {
                let given = |part, editor: &mut Editor<'s>| match part == number {
                    true => value,
                    false => editor.maker(DEVICE, branch.node(value.node)).zeros_like(branch, value),
                };
                inputs.push(id.output(holder.give(&branch.form(value), given)));
                forms.push(branch.form(value));
            }
        }
        ranges.push(first..forms.len());
    }
    *editor.node(id) = holder.close(shop);

    let mut functions = Vec::new();
    for (own, range) in logs.iter().zip(ranges) {
        let (mut part, args) = editor.begin("log", &forms, shop);
        let last = own.as_ref().map(|own| own.copy(&mut part, DEVICE, Name::default(), &args[range], &[]));
        part.function.control_results = last.unwrap_or_default();
        functions.push(part.finish());
    }
    let (kind, label) = (scope.call_kind(id).expect("it is a conditional"), shop.label());
    let on_host = editor.hold(Some(&label), node, NewHolder { kind, inputs, functions, results: &[] }, shop);
    let before = Vec::from_iter(editor.node(id).sources().chain([id]));
    editor.node(on_host).controls.extend(before);
    editor.follow_too(scope, id, &[on_host]);
}
