//! Takes each computation of a module through the stages, callees first.

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use tpusim_hlo::{CallKind, Computation, ComputationId, InstrId, Instruction, Module, Op, Result};

use super::agenda::{self, Item};
use super::buffers::{Buffers, Finder, Role, Scheduled};
use super::collective::Slice;
use super::donation::Donations;
use super::load::Meter;
use super::memory::{self, Assignment};
use super::overlap::{self, Shifted, Surveyor};
use super::simplify::Simplified;
use super::timeline::KernelTimeline;
use super::{Cost, Costs, Memory, Work, communicators, host_memory, kernels, pallas, residency, schedule};
use crate::{Chip, Time};

/// What is worked out for a module, by its instructions as they stand.
pub(super) struct Tables {
    pub costs: Costs,
    /// For the computations whose transfers overlap other work.
    pub orders: Vec<(ComputationId, Vec<InstrId>)>,
    pub memory: Memory,
    pub work: Work,
    pub donated: Vec<usize>,
    pub head_start: Time,
}

impl Tables {
    /// Each computation may spend `spare_bytes` of HBM on overlap.
    pub fn of(module: &Module, chip: &Chip, spare_bytes: u64) -> Result<Tables> {
        Compiler::new(module, chip, spare_bytes)?.all()
    }
}

/// The entry, and the loops and branches that it leads to.
fn sequential_computations(module: &Module) -> EntitySet<ComputationId> {
    let mut runs = EntitySet::new();
    runs.insert(module.entry);
    for (id, computation) in module.computations.iter().rev() {
        if runs.contains(id) {
            let calls = computation.instructions.values().filter(|call| call.op.call_kind() == CallKind::Sequential);
            runs.extend(calls.flat_map(|call| call.op.callees()));
        }
    }
    runs
}

/// What passes from the callees, which are compiled first, to their callers.
struct Compiler<'a> {
    module: &'a Module,
    chip: &'a Chip,
    meter: Meter<'a>,
    slice: Slice<'a>,
    donations: Donations,
    talkers: EntitySet<ComputationId>,
    communicators: EntitySet<ComputationId>,
    loop_bodies: EntitySet<ComputationId>,
    spare_bytes: u64,
    unchanged: SecondaryMap<ComputationId, Vec<bool>>,
    needs: SecondaryMap<ComputationId, Memory>,
    work: SecondaryMap<ComputationId, Work>,
    /// Of one run, without any waiting.
    times: SecondaryMap<ComputationId, Time>,
    orders: Vec<(ComputationId, Vec<InstrId>)>,
    constants: Memory,
    head_start: Time,
}

impl<'a> Compiler<'a> {
    fn new(module: &'a Module, chip: &'a Chip, spare_bytes: u64) -> Result<Compiler<'a>> {
        let body =
            |instruction: &Instruction| if let Op::While { body, .. } = instruction.op { Some(body) } else { None };
        let mut loop_bodies = EntitySet::new();
        loop_bodies.extend(module.reachable_instructions().filter_map(body));
        Ok(Compiler {
            module,
            chip,
            meter: Meter::new(module, chip),
            slice: Slice::new(module, chip)?,
            donations: Donations::of(module, chip),
            talkers: schedule::talkers(module),
            communicators: communicators(module),
            loop_bodies,
            spare_bytes,
            unchanged: SecondaryMap::new(),
            needs: SecondaryMap::new(),
            work: SecondaryMap::new(),
            times: SecondaryMap::new(),
            orders: Vec::new(),
            constants: Memory::default(),
            head_start: Time::ZERO,
        })
    }

    fn all(mut self) -> Result<Tables> {
        let (module, mut costs) = (self.module, PrimaryMap::new());
        let runs = sequential_computations(module);
        for (id, computation) in &module.computations {
            let free = || computation.instructions.keys().map(|_| Cost::default()).collect();
            costs.push(if runs.contains(id) { self.computation(id)? } else { free() });
        }
        let mut memory = std::mem::take(&mut self.needs[module.entry]);
        memory.include(&self.constants);
        let (work, donated) = (self.work[module.entry], self.donations.numbered(module));
        Ok(Tables { costs, orders: self.orders, memory, work, donated, head_start: self.head_start })
    }

    fn agenda(&mut self, id: ComputationId, graph: &Simplified<'a>) -> Result<(Vec<Item>, Vec<Shifted>)> {
        let (module, computation) = (self.module, graph.computation);
        let kernels = kernels::form(graph, &schedule::epochs(computation, &self.talkers), &self.meter);
        let as_written = agenda::as_written(graph, kernels);
        if module.is_scheduled || !Surveyor::has_transfers(graph) {
            return Ok((as_written, Vec::new()));
        }
        let surveyor = Surveyor {
            chip: self.chip,
            graph,
            meter: &self.meter,
            slice: &mut self.slice,
            time_of_call: &|call| time_of_call(module, computation, call, &self.times),
            communicators: &self.communicators,
            is_loop_body: self.loop_bodies.contains(id),
            keeps_collectives_in_order: module.replica_count > 1,
            sharers: host_memory::sharers(module, self.chip),
        };
        let (items, shifted) = overlap::arrange(surveyor.survey(as_written)?, self.spare_bytes);
        self.orders.push((id, agenda::instruction_order(computation, &items)));
        Ok((items, shifted))
    }

    fn computation(&mut self, id: ComputationId) -> Result<PrimaryMap<InstrId, Cost>> {
        let Compiler { module, chip, .. } = *self;
        let (computation, is_entry, is_final) = (&module.computations[id], id == module.entry, module.is_scheduled);
        let graph = Simplified::new(computation, module);
        let (agenda, shifted) = self.agenda(id, &graph)?;
        let may_overwrite = |number, leaf| !is_entry || self.donations.arguments.contains(&(number, leaf));
        let finder = Finder {
            graph: &graph,
            chip,
            meter: &self.meter,
            unchanged: &self.unchanged,
            may_overwrite: &may_overwrite,
            owns_results: is_entry && !is_final,
        };
        let buffers = &finder.find(agenda);
        let places = &if is_final {
            residency::as_stated(buffers, is_entry)
        } else {
            let is_on_blocks = self.loop_bodies.contains(id) && residency::works_on_blocks(buffers, &chip.memories);
            residency::choose(buffers, &chip.memories, is_entry, is_on_blocks)
        };

        let assignment = Assignment { computation, buffers, places, callees: &self.needs };
        let is_aliased = |leaf| self.donations.results.contains(&leaf);
        self.needs[id] = if is_entry { assignment.program(chip, is_aliased) } else { assignment.temporaries() };
        for constant in
            buffers.all.values().filter(|buffer| buffer.role == Role::Constant && !buffer.shape.is_on_host())
        {
            self.constants.add(&computation[constant.maker].name, constant.bytes);
        }
        self.unchanged[id] = buffers.unchanged_state();
        let timeline = KernelTimeline {
            chip,
            computation,
            graph: &graph,
            buffers,
            places,
            is_final,
            is_entry,
            cores: module.cores(),
        };
        let (mut costs, preload) = timeline.costs(&mut self.slice)?;
        self.head_start += preload;
        for Shifted { start, shift, bytes } in shifted {
            costs[start].shift = Some(shift);
            self.needs[id].add(memory::name_of(&computation[start]), bytes);
        }
        let busy = |(at, cost): (InstrId, &Cost)| match computation[at].op {
            Op::Collective(_) | Op::CollectiveStart(_) => cost.transit.drag,
            _ => cost.time + time_of_call(module, computation, at, &self.times),
        };
        self.times[id] = costs.iter().map(busy).sum();
        for step in &buffers.steps {
            let own = self.own_work(computation, buffers, step);
            costs[step.id].flops += own.flops;
            costs[step.id].bytes_accessed += own.bytes_accessed;
            let all = own + self.work_of_callees(&computation[step.id].op);
            self.work[id] += all;
        }
        Ok(costs)
    }

    fn own_work(&self, computation: &Computation, buffers: &Buffers<'_>, step: &Scheduled) -> Work {
        let counts = match (step.work, &computation[step.id].op) {
            (Some(_), op) if let Some(kernel) = op.pallas_kernel() => return pallas::work(&kernel),
            (Some(load), _) => load.counts,
            (None, op) if op.communicates() => self.meter.counts(computation, step.id),
            (None, _) => return Work::default(),
        };
        Work { bytes_accessed: buffers.bytes_accessed(step), ..counts }
    }

    fn work_of_callees(&self, op: &Op) -> Work {
        match op {
            Op::While { condition, body } => self.work[*condition] + self.work[*body],
            Op::Conditional { branches } => branches.iter().map(|&id| self.work[id]).fold(Work::default(), Work::max),
            _ => Work::default(),
        }
    }
}

/// What a loop or a branch takes at least. A loop whose trips are not known makes one.
fn time_of_call(module: &Module, within: &Computation, id: InstrId, times: &SecondaryMap<ComputationId, Time>) -> Time {
    match &within[id].op {
        Op::While { body, .. } => times[*body] * overlap::trips(module, within, id).unwrap_or(1),
        Op::Conditional { branches } => branches.iter().map(|&branch| times[branch]).min().unwrap_or_default(),
        _ => Time::ZERO,
    }
}
