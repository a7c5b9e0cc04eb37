//! Finds a key that two transfers of one side use with nothing to order them. A channel is one queue, so which value
//! goes where is then left to chance.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{FindingKind, WiredEnd, WiredSite, Wiring};

/// The order that a body's edges impose.
pub(super) struct Precedence {
    /// By node: its place in some order that respects the edges.
    pub place: Vec<usize>,
    /// By node: those that it directly follows.
    pub sources: Vec<Vec<usize>>,
}

impl Precedence {
    /// Looks only at the nodes that lie between the two.
    fn leads(&self, early: usize, late: usize) -> bool {
        let (mut seen, mut pending) = (FxHashSet::default(), vec![late]);
        while let Some(node) = pending.pop() {
            if node == early {
                return true;
            }
            let between = self.sources[node].iter().filter(|&&source| self.place[source] >= self.place[early]);
            pending.extend(between.filter(|&&source| seen.insert(source)));
        }
        false
    }
}

/// `callers` lists the sites that run each body. `precedence` is asked only about a body that uses a key twice, and
/// may decline.
pub(super) fn check<'a>(
    ends: impl IntoIterator<Item = &'a WiredEnd>,
    callers: &[Vec<WiredSite>],
    precedence: impl Fn(usize) -> Option<Precedence>,
    wiring: &mut Wiring,
) {
    let mut queues = IndexMap::<_, Vec<&WiredEnd>>::new();
    for end in ends.into_iter().filter(|end| !end.is_feed && !end.values.is_empty()) {
        let queue = (end.side, end.scope, end.direction, &end.key, end.first, end.cores.first());
        queues.entry(queue).or_default().push(end);
    }
    let mut orders = FxHashMap::default();
    for users in queues.into_values() {
        for (body, holders) in holders(&users, callers).into_iter().filter(|(_, holders)| holders.len() > 1) {
            let Some(order) = orders.entry(body).or_insert_with(|| precedence(body)) else { continue };
            let mut holders = Vec::from_iter(holders);
            holders.sort_by_key(|&(node, _)| order.place[node]);
            if let Some(pair) = holders.windows(2).find(|pair| !order.leads(pair[0].0, pair[1].0)) {
                wiring.add(pair[0].1, FindingKind::Race, false, || describe(pair[0].1, pair[1].1));
            }
        }
    }
}

/// By body: each node that is one of the ends or runs one, with that end.
fn holders<'a>(ends: &[&'a WiredEnd], callers: &[Vec<WiredSite>]) -> IndexMap<usize, IndexMap<usize, &'a WiredEnd>> {
    let mut holders = IndexMap::<usize, IndexMap<usize, &WiredEnd>>::new();
    let mut pending: Vec<(WiredSite, &WiredEnd)> = ends.iter().map(|&end| (end.site, end)).collect();
    while let Some((site, end)) = pending.pop() {
        let own = holders.entry(site.body).or_default();
        if own.is_empty() {
            pending.extend(callers[site.body].iter().map(|&caller| (caller, end)));
        }
        own.entry(site.node).or_insert(end);
    }
    holders
}

fn describe(one: &WiredEnd, other: &WiredEnd) -> String {
    let rivals = if one.who == other.who {
        format!("{} is reached through two calls", one.subject())
    } else {
        format!("{} and {} both use this key", one.subject(), other.who)
    };
    format!("`{}`: {rivals}, and nothing orders the two, so their values may be swapped", one.key)
}
