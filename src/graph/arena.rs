//! A graph: an arena of nodes with unique names.

use std::ops::{Index, IndexMut};

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;

use super::names::{NameHash, NameIndex};
use super::{Name, Node, NodeId};

const PAGE_NODES: usize = 256;

/// Nodes keep their ids when others are removed, and are listed in the order in which they were added.
#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    /// Growing moves no node, and the memory of a cluster that moves out serves the function that it moves into.
    pages: Vec<Page>,
    id_bound: usize,
    len: usize,
    index: NameIndex,
    /// For each name that was wanted twice, the next suffix to try.
    suffixes: FxHashMap<Name, usize>,
    /// No node has been added, removed or borrowed mutably since [`Graph::mark_untouched`].
    is_untouched: bool,
}

#[derive(Clone, Debug, Default)]
struct Page {
    /// Emptied once all of a full page are removed.
    nodes: Vec<Option<Node>>,
    removed: usize,
}

impl Graph {
    /// Adds a node. If its name is taken it gets `_0`, else `_1`, and so on.
    pub fn add(&mut self, node: Node) -> NodeId {
        let (hash, id) = self.push(node);
        self.claim_name(hash, id);
        id
    }

    /// As [`Graph::add`] for each node, with ids that count up from [`Graph::id_bound`]. Gives the names that were taken.
    ///
    /// It is quicker for a large graph: with the names entered in a loop of their own, the waits for memory overlap.
    pub fn add_all(&mut self, nodes: impl IntoIterator<Item = Node>) -> Vec<Name> {
        let added = Vec::from_iter(nodes.into_iter().map(|node| self.push(node)));
        self.index.reserve(added.len());
        added.into_iter().filter_map(|(hash, id)| self.claim_name(hash, id)).collect()
    }

    fn push(&mut self, node: Node) -> (NameHash, NodeId) {
        let added = (NameHash::of(&node.name), NodeId::new(self.id_bound));
        if self.id_bound.is_multiple_of(PAGE_NODES) {
            // Most functions are small, so only the first page grows by steps.
            let room = self.id_bound.min(PAGE_NODES);
            self.pages.push(Page { nodes: Vec::with_capacity(room), removed: 0 });
        }
        self.pages[self.id_bound / PAGE_NODES].nodes.push(Some(node));
        self.is_untouched = false;
        self.id_bound += 1;
        self.len += 1;
        added
    }

    /// Enters a new node in the index. If it has to be renamed, gives the name that it wanted.
    #[inline]
    fn claim_name(&mut self, hash: NameHash, id: NodeId) -> Option<Name> {
        let name_of = |id: NodeId| Some(&node_in(&self.pages, id)?.name);
        (!self.index.insert(hash, id, name_of)).then(|| self.rename(id))
    }

    #[cold]
    fn rename(&mut self, id: NodeId) -> Name {
        let wanted = self[id].name.clone();
        let first = self.suffixes.get(&wanted).copied().unwrap_or(0);
        let mut names = (first..).map(|suffix| (suffix, smol_str::format_smolstr!("{wanted}_{suffix}")));
        let (suffix, name) = names.find(|(_, name)| self.find(name).is_none()).expect("suffixes never run out");
        self.suffixes.insert(wanted.clone(), suffix + 1);
        let hash = NameHash::of(&name);
        self[id].name = name;
        self.claim_name(hash, id);
        wanted
    }

    /// Takes a node out. The caller redirects the edges that read it.
    pub fn remove(&mut self, id: NodeId) -> Node {
        let page = &mut self.pages[id.index() / PAGE_NODES];
        let node = page.nodes.get_mut(id.index() % PAGE_NODES).and_then(Option::take).expect("a node is removed once");
        page.removed += 1;
        if page.removed == PAGE_NODES {
            page.nodes = Vec::new();
        }
        self.is_untouched = false;
        self.len -= 1;
        node
    }

    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.index.find(name, |id| Some(&self.get(id)?.name))
    }

    /// The node, unless it was removed.
    #[inline]
    pub fn get(&self, id: NodeId) -> Option<&Node> {
        node_in(&self.pages, id)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// One more than the greatest id: the size of a side table.
    pub fn id_bound(&self) -> usize {
        self.id_bound
    }

    /// A side table that need not grow while it is filled.
    pub fn table<T: Clone + Default>(&self) -> SecondaryMap<NodeId, T> {
        let mut table = SecondaryMap::new();
        table.resize(self.id_bound);
        table
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.pages.iter().enumerate().flat_map(|(number, page)| {
            page.nodes.iter().enumerate().filter_map(move |(at, node)| Some((id_at(number, at), node.as_ref()?)))
        })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (NodeId, &mut Node)> {
        self.is_untouched = false;
        self.pages.iter_mut().enumerate().flat_map(|(number, page)| {
            page.nodes.iter_mut().enumerate().filter_map(move |(at, node)| Some((id_at(number, at), node.as_mut()?)))
        })
    }

    pub(super) fn mark_untouched(&mut self) {
        self.is_untouched = true;
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.is_untouched
    }
}

/// The same nodes under the same ids.
impl PartialEq for Graph {
    fn eq(&self, other: &Graph) -> bool {
        self.len == other.len && self.iter().eq(other.iter())
    }
}

#[inline]
fn id_at(page: usize, at: usize) -> NodeId {
    NodeId::new(page * PAGE_NODES + at)
}

#[inline]
fn node_in(pages: &[Page], id: NodeId) -> Option<&Node> {
    pages.get(id.index() / PAGE_NODES)?.nodes.get(id.index() % PAGE_NODES)?.as_ref()
}

impl Index<NodeId> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        self.get(id).expect("no edge reads a removed node")
    }
}

impl IndexMut<NodeId> for Graph {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        self.is_untouched = false;
        let place = self.pages[id.index() / PAGE_NODES].nodes.get_mut(id.index() % PAGE_NODES);
        place.and_then(Option::as_mut).expect("no edge reads a removed node")
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    fn names(graph: &Graph) -> Vec<&str> {
        graph.iter().map(|(_, node)| node.name().as_str()).collect()
    }

    #[test]
    fn a_taken_name_gets_the_first_free_suffix() {
        let nodes = || ["a", "a_0", "a", "a_1", "a"].map(|name| Node::new(name, "NoOp"));
        let (mut one_by_one, mut at_once) = (Graph::default(), Graph::default());
        nodes().into_iter().for_each(|node| _ = one_by_one.add(node));
        assert_eq!(at_once.add_all(nodes()), ["a", "a_1", "a"]);
        assert_eq!([names(&one_by_one), names(&at_once)], [["a", "a_0", "a_1", "a_1_0", "a_2"]; 2]);
    }

    #[test]
    fn a_graph_agrees_with_a_list_while_nodes_come_and_go() {
        let (mut graph, mut list, mut rng) = (Graph::default(), Vec::new(), rand_pcg::Pcg32::seed_from_u64(1));
        for _ in 0..12 * PAGE_NODES {
            let name = Name::from(format!("n{}", rng.random_range(0..100)));
            let listed = list.iter().position(|(_, other)| *other == name);
            assert_eq!(graph.find(&name), listed.map(|at| list[at].0));
            match listed {
                Some(at) => assert_eq!(*graph.remove(list.remove(at).0).name(), name),
                None => list.push((graph.add(Node::new(name.clone(), "NoOp")), name)),
            }
        }
        assert!(graph.pages[0].nodes.is_empty());
        assert_eq!(Vec::from_iter(graph.iter().map(|(id, node)| (id, node.name().clone()))), list);
        assert_eq!(graph.len(), list.len());
    }
}
