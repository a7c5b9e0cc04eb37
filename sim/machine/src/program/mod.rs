//! A compiled module resolved, once, to what a core executes: steps, slots and ports. All its replicas share it.

mod alike;
mod assemble;
mod executed;
mod op_tally;
mod step;
mod trip;

use std::sync::Arc;

pub use executed::Executed;
pub use op_tally::OpTally;
use smol_str::SmolStr;
pub(crate) use step::{Block, CollectiveSite, InnerWay, PlainLoop, Read, Slot, Step};
use tpusim_hlo::eval::Numerics;
use tpusim_hlo::{ComputationId, InstrId, Instruction, Module, Result};
use tpusim_tensor::Limit;
pub use trip::{Port, Trip, find_trips};

use crate::compile::Costs;
pub(crate) use crate::site::Site;
use crate::{Compiled, Cost, HostCopy, Memory, Padding, Time, Work};

type Needed<'a> = dyn Fn(ComputationId, InstrId) -> bool + 'a;

pub struct Program {
    pub(crate) module: Arc<Module>,
    pub(crate) numerics: Numerics,
    costs: Costs,
    memory: Memory,
    padding: Option<Padding>,
    work: Work,
    pub(crate) host_copies: Vec<(Site, HostCopy)>,
    notes: Vec<String>,
    donated: Vec<usize>,
    /// See [`Compiled::head_start`].
    pub(crate) head_start: Time,
    trips: Vec<Arc<Trip>>,
    pub(crate) code: Code,
    /// Cores that begin with equal arguments do the same things at the same times.
    pub(crate) is_alike_everywhere: bool,
}

#[derive(Default)]
pub(crate) struct Code {
    pub steps: Vec<Step>,
    pub slots: usize,
    pub branches: usize,
    pub parameters: Vec<Option<Slot>>,
    pub result: Option<Slot>,
    pub ports: Vec<Port>,
    /// Outer ones first.
    pub blocks: Vec<Block>,
    pub collectives: Vec<CollectiveSite>,
    /// Some collective starts in the trip before its own.
    pub starts_early: bool,
}

impl Program {
    /// `needed` says which instructions' values to compute. It must include whatever steers control flow.
    pub fn new(compiled: Compiled, numerics: Numerics, needed: &Needed<'_>, nesting: Limit) -> Result<Program> {
        let module = Arc::new(compiled.module);
        let trips = find_trips(&module);
        let code =
            assemble::assemble(&module, &compiled.costs, &compiled.host_copies, &trips, needed, numerics, nesting)?;
        Ok(Program {
            is_alike_everywhere: alike::is_alike_everywhere(&module, &code, needed),
            module,
            numerics,
            costs: compiled.costs,
            memory: compiled.memory,
            padding: compiled.padding,
            work: compiled.work,
            host_copies: compiled.host_copies,
            notes: compiled.notes,
            donated: compiled.donated,
            head_start: compiled.head_start,
            trips,
            code,
        })
    }

    pub fn name(&self) -> &SmolStr {
        &self.module.name
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// See [`Compiled::padding`].
    pub fn padding(&self) -> Option<&Padding> {
        self.padding.as_ref()
    }

    /// See [`Compiled::work`].
    pub fn work(&self) -> Work {
        self.work
    }

    /// See [`Compiled::notes`].
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// See [`Compiled::donated`].
    pub fn donated(&self) -> &[usize] {
        &self.donated
    }

    pub fn trips(&self) -> &[Arc<Trip>] {
        &self.trips
    }

    pub(crate) fn instruction(&self, site: Site) -> &Instruction {
        &self.module.computations[site.computation][site.instruction]
    }

    pub(crate) fn cost(&self, site: Site) -> Cost {
        self.costs[site.computation][site.instruction]
    }

    /// The instructions that ran, given how often each step did. Those that another's fusion covers are left out.
    pub(crate) fn ops<'a>(&'a self, executions: &'a [u64]) -> impl Iterator<Item = OpTally> + 'a {
        let ran = self.code.steps.iter().zip(executions).filter(|&(_, &count)| count > 0);
        ran.flat_map(move |(step, &count)| {
            let sites = match step {
                Step::Compute { sites, .. } => sites.as_slice(),
                Step::Send { site, .. } | Step::Receive { site, .. } => std::slice::from_ref(site),
                Step::JoinCollective { collective, .. } => {
                    std::slice::from_ref(&self.code.collectives[*collective].site)
                }
                _ => &[],
            };
            let key = match step {
                Step::Send { port, .. } | Step::Receive { port, .. } => self.code.ports[*port].key(),
                _ => "",
            };
            sites.iter().map(move |&site| {
                let (instruction, cost) = (self.instruction(site), self.cost(site));
                OpTally {
                    name: instruction.name.clone(),
                    opcode: instruction.op.opcode(),
                    source: instruction.metadata.clone(),
                    bound: cost.bound,
                    key: key.into(),
                    count,
                    time: cost.time * count,
                    flops: cost.flops * count as f64,
                    bytes_accessed: cost.bytes_accessed * count as f64,
                }
            })
        })
    }
}
