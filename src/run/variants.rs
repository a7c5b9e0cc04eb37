//! A job for another form of the same graph, on the same inputs. `optimize` and the advice time such forms.

use std::path::PathBuf;
use std::sync::Arc;

use super::{GraphJob, Interface, Job, Workload, graph};
use crate::format::SavedGraph;
use crate::graph::Program;
use crate::lower::Argument;
use crate::rewrite::economize::Usage;
use crate::session::{Conditions, Session, Setup};
use crate::{Options, Result, trips};

/// A graph before any pass.
pub(super) struct OriginalGraph {
    program: Program,
    interface: Interface,
    folder: Option<PathBuf>,
}

impl Job {
    /// Keeps the graph if it has a region, or is to get a cluster.
    pub(super) fn with_source(self, saved: &SavedGraph, interface: impl FnOnce() -> Result<Interface>) -> Result<Job> {
        let has_region =
            self.plans().is_some_and(|plans| !plans.regions().is_empty() || !plans.launch_end_ops().is_empty());
        if !has_region && !self.setup.options.auto_cluster {
            return Ok(self);
        }
        let source =
            OriginalGraph { program: saved.program.clone(), interface: interface()?, folder: saved.folder.clone() };
        Ok(Job { source: Some(Arc::new(source)), ..self })
    }

    /// The same job, for a session with this setup.
    pub fn under(&self, setup: &Arc<Setup>) -> Job {
        Job { setup: setup.clone(), ..self.clone() }
    }

    pub fn has_source(&self) -> bool {
        self.source.is_some()
    }

    /// The marked graph that the passes were given.
    pub fn source_program(&self) -> Result<Option<Program>> {
        let Some(source) = &self.source else { return Ok(None) };
        let mut program = source.program.clone();
        if self.setup.options.auto_cluster {
            source.interface.auto_cluster(&mut program)?;
        }
        Ok(Some(program))
    }

    pub fn usage(&self) -> Usage {
        let Workload::Graph(graph) = &self.work else { return Usage::default() };
        self.usage_with(graph.input_shapes().map(|shape| shape.map(Argument::Tensor)))
    }

    /// With what is known of each of the interface's inputs.
    pub fn usage_with(&self, inputs: impl Iterator<Item = Option<Argument>>) -> Usage {
        let Some(OriginalGraph { interface, .. }) = self.source.as_deref() else { return Usage::default() };
        let run = [&interface.targets, &interface.restores, &interface.inits].into_iter().flatten();
        let named = interface.outputs.iter().map(|output| &output.node).chain(run).cloned().collect();
        Usage {
            fed: interface.inputs.iter().map(|input| input.node.clone()).zip(inputs).collect(),
            named,
            ..Usage::default()
        }
    }

    /// For a changed [source](Job::source_program).
    pub fn with_program(&self, mut program: Program) -> Result<Job> {
        let (Some(source), Workload::Graph(own)) = (&self.source, &self.work) else {
            unreachable!("it has had a source")
        };
        let options = Options { auto_cluster: false, feeds: None, ..Options::clone(&self.setup.options) };
        trips::name_in_graph(&mut program, &options.trips)?;
        let (program, interface, passes) =
            graph::partition_for(program, source.interface.clone(), &options, Some(&self.setup.stop))?;
        let graph = GraphJob::new(program, &interface, source.folder.clone(), None)?.fed_like(own)?;
        Ok(Job { passes: Arc::new(passes), ..Job::new(Workload::Graph(graph), self.setup.clone()) })
    }

    /// The session after all its steps, to which nobody has listened.
    pub fn rehearsed(&self, conditions: Conditions) -> Result<Session> {
        let simulation = self.simulate(conditions, Vec::new(), &mut self.setup.stop.clone());
        simulation.outcome.map(|_| simulation.session)
    }
}
