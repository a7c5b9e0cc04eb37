//! What a report says beyond its session's totals.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::plan::Plans;
use crate::rewrite::Moved;
use crate::{Bridge, Session};

#[derive(Default)]
pub(crate) struct Facts<'a> {
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// Why there are values but no times.
    pub untimed: Option<&'a str>,
    pub graphs: Vec<GraphFacts<'a>>,
}

/// Of a model's graph, or of one routine.
pub(crate) struct GraphFacts<'a> {
    pub plans: &'a Plans,
    pub moved_to_host: &'a [Moved],
    /// By key: the user's names of the ops in its region.
    pub regions: BTreeMap<&'a str, Vec<&'a str>>,
    /// By node: the `file:line` that made it.
    pub sources: Option<&'a FxHashMap<String, String>>,
}

impl<'a> GraphFacts<'a> {
    pub fn new(plans: &'a Plans, moved_to_host: &'a [Moved]) -> GraphFacts<'a> {
        GraphFacts { plans, moved_to_host, regions: plans.regions(), sources: None }
    }

    /// Of the first of these nodes that has one.
    pub fn source(&self, nodes: &[&str]) -> Option<String> {
        nodes.iter().find_map(|&node| self.sources?.get(node)).cloned()
    }
}

impl<'a> Facts<'a> {
    /// Adds those of another part of the session, without saying anything twice.
    pub fn merge(&mut self, other: Facts<'a>) {
        for (own, more) in [(&mut self.notes, other.notes), (&mut self.warnings, other.warnings)] {
            let news = Vec::from_iter(more.into_iter().filter(|sentence| !own.contains(sentence)));
            own.extend(news);
        }
        self.untimed = self.untimed.or(other.untimed);
        self.graphs.extend(other.graphs);
    }

    /// The graph that has this program among its clusters.
    pub fn graph_of(&self, session: &Session, program: u32) -> Option<&GraphFacts<'a>> {
        self.graphs.iter().find(|graph| session.roster.owns(graph.plans, program))
    }

    /// Nothing if no cluster of a graph is launched.
    pub fn bridge(&self) -> Option<Bridge> {
        let clusters = self.graphs.iter().flat_map(|graph| graph.plans.clusters());
        clusters.map(|cluster| cluster.bridge).max_by_key(|&bridge| bridge == Bridge::Mlir)
    }
}
