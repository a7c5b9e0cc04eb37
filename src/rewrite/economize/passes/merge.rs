//! `merge-regions`: regions that equally many round trips come before can't need each other's answers. They become one,
//! and its values are packed.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::pack::PACKED;
use crate::graph::{Name, NodeId, marks};
use crate::rewrite::economize::{Scope, Site, Words};
use crate::rewrite::edit::OrderedMap;
use crate::rewrite::schedule::{NextUp, schedule};

/// The whole of each level comes first. Should that not pay, its round trips and its one-way regions are tried apart.
pub(super) fn find(scope: &Scope) -> Vec<Site<'_>> {
    if scope.regions.len() < 2 {
        return Vec::new();
    }
    let mut members = FxHashMap::<&Name, Vec<NodeId>>::default();
    for &id in &scope.order {
        scope.node(id).region().into_iter().for_each(|label| members.entry(label).or_default().push(id));
    }
    let awaited = scope
        .backwards(|id, awaited| !scope.is_on_host(id) || scope.consumers.nodes(id).any(|next| awaited.contains(next)));
    let replies = |label: &&Name| scope.regions[*label].iter().any(|&id| awaited.contains(id));
    let levels = Vec::from_iter(levels(scope).into_values());
    let one_way = Vec::from_iter(scope.regions.keys().filter(|label| !replies(label)));
    let round_trips = levels.iter().map(|level| level.iter().copied().filter(replies).collect());
    let choices = Vec::from_iter([one_way.clone()].into_iter().chain(round_trips));
    // One-way regions can wait for a later level, so those of several levels are best sent together.
    let spans_levels = levels.iter().filter(|level| !level.iter().all(replies)).count() > 1;
    let choices = if spans_levels { [choices, levels] } else { [levels, choices] };
    choices
        .concat()
        .into_iter()
        .filter(|labels| labels.len() > 1)
        .map(|labels| site(scope, &labels, &members))
        .collect()
}

/// The labels, by the most round trips on any path before them.
fn levels(scope: &Scope) -> OrderedMap<usize, Vec<&Name>> {
    let label_of = |id| scope.node(id).region().filter(|_| scope.is_host_work(id) && !scope.is_at_an_end(id));
    let (mut level, mut levels) = (SecondaryMap::<NodeId, usize>::new(), OrderedMap::<_, Vec<_>>::default());
    for step in schedule(&scope.function.body, &scope.consumers, label_of).unwrap_or_default() {
        match step {
            NextUp::Single(id) => {
                let after = |source| level[source] + usize::from(label_of(source).is_some());
                level[id] = scope.node(id).sources().map(after).max().unwrap_or(0);
            }
            NextUp::Group(nodes) => {
                let own = nodes.iter().flat_map(|&id| scope.node(id).sources()).map(|it| level[it]).max().unwrap_or(0);
                nodes.iter().for_each(|&id| level[id] = own);
                levels.entry(own).or_default().extend(label_of(nodes[0]));
            }
        }
    }
    levels
}

fn site<'s>(scope: &'s Scope, labels: &[&'s Name], members: &FxHashMap<&Name, Vec<NodeId>>) -> Site<'s> {
    const NAMED: usize = 3;
    let (label, nodes) = (labels[0], Vec::from_iter(labels.iter().flat_map(|label| &members[label]).copied()));
    let mut titles = Vec::from_iter(labels.iter().take(NAMED).map(|&label| scope.title(&scope.regions[label])));
    titles.extend((labels.len() > NAMED).then(|| format!("{} more regions", labels.len() - NAMED)));
    let last = titles.pop().unwrap_or_default();
    let has_effects = nodes.iter().any(|&id| !scope.effects(id).is_repeatable());
    let words = Words {
        nodes: scope.names(&nodes),
        what: format!("{} and {last} don't wait for each other's answers, and can share one trip", titles.join(", ")),
        edit: "Give them to one outside_compilation, with their values in one array".into(),
        caveat: has_effects.then(|| "Their effects keep their order, and wait until all their values are there".into()),
    };
    Site::new(scope, nodes.clone(), words, move |editor, _| {
        for &id in &nodes {
            editor.node(id).attrs.set(marks::REGION, label.clone());
            editor.node(id).attrs.set(PACKED, true);
        }
    })
}
