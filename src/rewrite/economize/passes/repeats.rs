//! `ask-once`: numbers the values of a function, and lets a region's readers take an equal value that an earlier node made.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tpusim_tensor::Tensor;

use crate::graph::{Name, Node, NodeId, Output};
use crate::rewrite::economize::{Scope, Site, Words};
use crate::rewrite::edit::OrderedMap;

/// Larger constants are weights, which are not compared.
const MOST_CONSTANT_BYTES: usize = 1 << 20;

pub(super) fn find(scope: &Scope) -> Vec<Site<'_>> {
    let firsts = first_equals(scope);
    let mut by_region = OrderedMap::<_, Vec<(NodeId, NodeId)>>::default();
    for &id in scope.order.iter().filter(|&&id| scope.is_host_work(id) && !scope.is_at_an_end(id)) {
        by_region.entry(scope.node(id).region()).or_default().extend(firsts[id].map(|first| (id, first)));
    }
    let is_answer = |&(id, _): &(NodeId, NodeId)| {
        scope.reads(id).any(|(reader, _, value)| {
            scope.dtype(value).is_some() && (firsts[reader].is_none() || !scope.is_on_host(reader))
        })
    };
    by_region.into_values().filter(|pairs| pairs.iter().any(is_answer)).map(|pairs| site(scope, pairs)).collect()
}

/// For each node that repeats an earlier one on the same side: the first of them.
fn first_equals(scope: &Scope) -> SecondaryMap<NodeId, Option<NodeId>> {
    let (mut firsts, mut seen) =
        (SecondaryMap::<NodeId, Option<NodeId>>::new(), FxHashMap::<RepeatKey, Vec<NodeId>>::default());
    for &id in &scope.order {
        let node = scope.node(id);
        if matches!(&*node.op, "_Arg" | "_Retval" | "NoOp") || !scope.effects(id).is_steady_amid(scope.all_effects()) {
            continue;
        }
        let numbered = |&input: &Output| {
            let root = scope.root(input);
            Output { node: firsts[root.node].unwrap_or(root.node), ..root }
        };
        let value = match node.op == "Const" {
            true if scope.bytes(id.output(0)).is_some_and(|bytes| bytes > MOST_CONSTANT_BYTES) => continue,
            true => scope.constant(id.output(0)),
            false => None,
        };
        let key = RepeatKey {
            op: &node.op,
            is_host_work: scope.is_host_work(id),
            inputs: node.inputs.iter().map(numbered).collect(),
            value,
        };
        let alike = seen.entry(key).or_default();
        firsts[id] = alike.iter().copied().find(|&other| has_same_attrs(node, scope.node(other)));
        alike.extend(firsts[id].is_none().then_some(id));
    }
    firsts
}

#[derive(PartialEq, Eq, Hash)]
struct RepeatKey<'a> {
    op: &'a Name,
    is_host_work: bool,
    inputs: Vec<Output>,
    value: Option<Tensor>,
}

/// Marks and notes, whose names begin with `_`, don't count.
pub(super) fn has_same_attrs(one: &Node, other: &Node) -> bool {
    let [one, other] = [one, other].map(|node| node.attrs.iter().filter(|(name, _)| !name.starts_with('_')));
    one.eq(other)
}

fn site(scope: &Scope, pairs: Vec<(NodeId, NodeId)>) -> Site<'_> {
    let (repeats, firsts): (Vec<NodeId>, Vec<NodeId>) = pairs.iter().copied().unzip();
    let words = Words {
        nodes: scope.names(&repeats),
        what: format!("{} asks the host what {} has already asked", scope.title(&repeats), scope.title(&firsts)),
        edit: "Keep the first answer in a Python variable, and use it again".into(),
        caveat: None,
    };
    Site::new(scope, repeats, words, move |editor, _| {
        for &(id, first) in &pairs {
            // Text stays within its region, and is made again if that still needs it.
            for value in scope.outputs(id).filter(|&value| scope.dtype(value).is_some()) {
                editor.read_instead(value, Output { node: first, ..value });
            }
            editor.wait_instead(id, scope.node(id).controls.iter().copied().chain([first]));
        }
    })
}
