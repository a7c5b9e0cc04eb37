//! Finds a graph's nodes by name. The names stay in the nodes, so that the index of a million is still small.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;

use super::{Name, NodeId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct NameHash(u32);

impl NameHash {
    pub fn of(name: &str) -> NameHash {
        NameHash(FxBuildHasher.hash_one(name) as u32)
    }

    /// The table reads both the highest bits and the lowest.
    fn wide(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

/// A removed node has no name. Its entry stays until a node with the same hash takes it over.
#[derive(Clone, Debug, Default)]
pub(super) struct NameIndex(HashTable<(NameHash, NodeId)>);

impl NameIndex {
    pub fn reserve(&mut self, more: usize) {
        self.0.reserve(more, |(hash, _)| hash.wide());
    }

    pub fn find<'a>(&self, name: &str, name_of: impl Fn(NodeId) -> Option<&'a Name>) -> Option<NodeId> {
        let hash = NameHash::of(name);
        let is_it = |&(other, id): &(NameHash, NodeId)| other == hash && name_of(id).is_some_and(|own| own == name);
        self.0.find(hash.wide(), is_it).map(|&(_, id)| id)
    }

    /// False if another node has the name.
    #[inline]
    pub fn insert<'a>(&mut self, hash: NameHash, id: NodeId, name_of: impl Fn(NodeId) -> Option<&'a Name>) -> bool {
        if self.0.find(hash.wide(), |&(other, rival)| other == hash && name_of(rival) == name_of(id)).is_some() {
            return false;
        }
        let is_left_over = |&(other, former): &(NameHash, NodeId)| other == hash && name_of(former).is_none();
        match self.0.entry(hash.wide(), is_left_over, |(hash, _)| hash.wide()) {
            Entry::Occupied(mut entry) => entry.get_mut().1 = id,
            Entry::Vacant(entry) => _ = entry.insert((hash, id)),
        }
        true
    }
}

/// The name scope that holds all the nodes, else the first and the last.
pub(crate) fn region_name(nodes: &[&str]) -> String {
    let (first, last) = (nodes[0], nodes[nodes.len() - 1]);
    let mut scopes = first.rmatch_indices('/').map(|(at, _)| &first[..=at]);
    match scopes.find(|scope| nodes.iter().all(|node| node.starts_with(scope))) {
        _ if first == last => first.into(),
        Some(scope) => scope.trim_end_matches('/').into(),
        None => format!("{first}..{last}"),
    }
}
