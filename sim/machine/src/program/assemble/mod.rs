//! Turns the computations of a compiled module into one flat list of steps.

mod frame;
mod loops;

use std::sync::Arc;

use std::collections::BTreeMap;

use cranelift_entity::{EntityRef, EntitySet};
use rustc_hash::FxHashMap;
use tpusim_hlo::eval::{Numerics, Plan};
use tpusim_hlo::{Collective, CollectiveKind, ComputationId, InstrId, Instruction, Module, Op, Result, bail};
use tpusim_tensor::Limit;

use self::frame::SlotFrame;
use super::{Block, Code, CollectiveSite, Costs, Needed, Port, Read, Site, Slot, Step, Trip};
use crate::compile::{communicators, ends_overlap};
use crate::{HostCopy, Shift, Time, Unit};

/// It recurses once for each level of loops and branches, up to `nesting`.
pub(super) fn assemble(
    module: &Arc<Module>,
    costs: &Costs,
    host_copies: &[(Site, HostCopy)],
    trips: &[Arc<Trip>],
    needed: &Needed<'_>,
    numerics: Numerics,
    nesting: Limit,
) -> Result<Code> {
    let round_trips = trips.iter().enumerate().filter(|(_, trip)| trip.is_round_trip());
    let trip_ends = round_trips
        .flat_map(|(index, trip)| [trip.sends.last(), trip.replies.last()].map(|port| Some((port?.clone(), index))))
        .flatten()
        .collect();
    let mut assembler = Assembler {
        module,
        costs,
        host_copies,
        needed,
        numerics,
        nesting,
        trip_ends,
        communicators: communicators(module),
        pure: EntitySet::new(),
        ports: FxHashMap::default(),
        code: Code::default(),
    };
    let entry = assembler.frame(module.entry, 0)?;
    assembler.computation(&entry)?;
    assembler.code.parameters = module.entry().parameters.iter().map(|&id| entry.slot(id)).collect();
    assembler.code.result = entry.slot(module.entry().root);
    Ok(assembler.code)
}

struct Assembler<'a> {
    module: &'a Arc<Module>,
    costs: &'a Costs,
    host_copies: &'a [(Site, HostCopy)],
    needed: &'a Needed<'a>,
    numerics: Numerics,
    nesting: Limit,
    /// The last send and the last reply of each round trip.
    trip_ends: FxHashMap<Port, usize>,
    communicators: EntitySet<ComputationId>,
    /// Those that have been found to only compute.
    pure: EntitySet<ComputationId>,
    ports: FxHashMap<Port, usize>,
    code: Code,
}

impl<'a> Assembler<'a> {
    fn frame(&mut self, id: ComputationId, depth: usize) -> Result<SlotFrame<'a>> {
        let computation = &self.module.computations[id];
        if self.nesting.is_passed_by(depth) {
            bail!(
                past = self.nesting,
                "loops and branches nest {depth} deep at `{}`, over {}",
                computation.name,
                self.nesting
            );
        }
        let frame = SlotFrame::new(id, computation, self.code.slots, depth, |at| (self.needed)(id, at));
        self.code.slots += frame.slots().len();
        Ok(frame)
    }

    fn emit(&mut self, step: Step) -> usize {
        self.code.steps.push(step);
        self.code.steps.len() - 1
    }

    fn emit_move(&mut self, from: Option<Read>, to: Option<Slot>) {
        if let (Some(from), Some(to)) = (from, to) {
            self.emit(Step::Move(vec![(from, to)]));
        }
    }

    fn computation(&mut self, frame: &SlotFrame<'a>) -> Result<()> {
        let mut run = Vec::new();
        let mut started = FxHashMap::default();
        // The plain collectives that are under way. The core goes on until something needs one.
        let mut open = BTreeMap::new();
        for (at, instruction) in frame.computation.instructions.iter() {
            let due = match self.module.is_scheduled || ends_overlap(&instruction.op, &self.communicators) {
                true => std::mem::take(&mut open),
                false => instruction.inputs().filter_map(|input| open.remove_entry(&input)).collect(),
            };
            self.await_all(frame, &mut run, due)?;
            match &instruction.op {
                Op::Parameter(_) | Op::SendDone(_) => continue,
                _ if let Some(step) = self.half_of_copy(frame, at) => {
                    self.compute(frame, &std::mem::replace(&mut run, vec![at]))?;
                    self.emit(step);
                    continue;
                }
                op if is_local(op) => {
                    run.push(at);
                    continue;
                }
                // Its own overhead is paid with the instructions before it.
                Op::While { .. } | Op::Conditional { .. } => run.push(at),
                _ => {}
            }
            self.compute(frame, &std::mem::take(&mut run))?;
            match &instruction.op {
                Op::While { condition, body } => self.repeat(frame, at, *condition, *body)?,
                Op::Conditional { branches } => self.branch(frame, at, branches)?,
                Op::Collective(collective) => {
                    open.insert(at, self.join(frame, at, collective)?);
                }
                Op::CollectiveStart(collective) => {
                    started.insert(at, self.join(frame, at, collective)?);
                }
                Op::CollectiveDone => {
                    let Some(&collective) = started.get(&instruction.operands[0]) else {
                        bail!("{}: its operand is not the start of a collective", instruction.describe());
                    };
                    self.code.collectives[collective].result = frame.site(at);
                    self.emit(Step::AwaitCollective { collective, to: frame.slot(at) });
                }
                _ => self.transfer(frame, at)?,
            }
        }
        self.compute(frame, &std::mem::take(&mut run))?;
        self.await_all(frame, &mut run, open)
    }

    fn await_all(
        &mut self,
        frame: &SlotFrame<'a>,
        run: &mut Vec<InstrId>,
        due: BTreeMap<InstrId, usize>,
    ) -> Result<()> {
        for (at, collective) in due {
            self.compute(frame, &std::mem::take(run))?;
            self.emit(Step::AwaitCollective { collective, to: frame.slot(at) });
        }
        Ok(())
    }

    fn half_of_copy(&self, frame: &SlotFrame<'a>, at: InstrId) -> Option<Step> {
        let number = |start| self.host_copies.binary_search_by_key(&frame.site(start), |&(site, _)| site);
        match frame.computation[at].op {
            Op::CopyStart => number(at).ok().map(Step::StartCopy),
            Op::CopyDone => number(frame.computation[at].operands[0]).ok().map(Step::AwaitCopy),
            _ => None,
        }
    }

    fn compute(&mut self, frame: &SlotFrame<'a>, run: &[InstrId]) -> Result<()> {
        let costs = &self.costs[frame.id];
        let timed = run.iter().filter(|&&id| costs[id].time > Time::ZERO);
        let sites: Vec<Site> = timed.map(|&id| frame.site(id)).collect();
        let is_evaluated =
            |&id: &InstrId| frame.computed[id] && !frame.is_moved[id] && is_local(&frame.computation[id].op);
        let computed: Vec<InstrId> = run.iter().copied().filter(is_evaluated).collect();
        let plan = computed.last().map(|last| -> Result<_> {
            let live_after = |id: InstrId| frame.last_reader[id] > last.index();
            let plan = Plan::new(self.module, frame.id, &computed, live_after, self.numerics)?;
            Ok((plan, frame.slots()))
        });
        if plan.is_some() || !sites.is_empty() {
            let time = run.iter().map(|&id| costs[id].time).sum();
            let on_host =
                run.iter().map(|&id| costs[id]).filter(|cost| cost.bound == Unit::Host).map(|it| it.time).sum();
            let effort = computed.iter().map(|&id| effort(&frame.computation[id])).sum();
            self.emit(Step::Compute { sites, time, on_host, plan: plan.transpose()?, effort });
        }
        Ok(())
    }

    fn branch(&mut self, frame: &SlotFrame<'a>, at: InstrId, branches: &[ComputationId]) -> Result<()> {
        let decision = self.emit(Step::Jump(0));
        let (mut targets, mut exits) = (Vec::new(), Vec::new());
        for (index, &branch) in branches.iter().enumerate() {
            let branch = self.frame(branch, frame.depth + 1)?;
            let block = self.open_block(frame.site(at), Some(index));
            targets.push(self.code.steps.len());
            // Only one branch runs, so it may take an operand that the others share.
            let last = frame.last_reader[frame.computation[at].operands[index + 1]] <= at.index();
            self.emit_move(frame.operand(at, index + 1).map(|read| Read { last, ..read }), branch.parameter());
            self.computation(&branch)?;
            self.emit_move(branch.root(), frame.slot(at));
            exits.push(self.emit(Step::Jump(0)));
            self.code.blocks[block].steps.end = self.code.steps.len();
        }
        for exit in exits {
            self.code.steps[exit] = Step::Jump(self.code.steps.len());
        }
        self.decide(decision, frame.site(at), frame.operand(at, 0), targets);
        Ok(())
    }

    fn open_block(&mut self, site: Site, branch: Option<usize>) -> usize {
        let start = self.code.steps.len();
        self.code.blocks.push(Block { site, branch, steps: start..start });
        self.code.blocks.len() - 1
    }

    fn decide(&mut self, step: usize, site: Site, selector: Option<Read>, targets: Vec<usize>) {
        let selector = selector.expect("what steers control flow is always computed");
        self.code.steps[step] = Step::Branch { site, number: self.code.branches, selector, targets };
        self.code.branches += 1;
    }

    fn transfer(&mut self, frame: &SlotFrame<'a>, at: InstrId) -> Result<()> {
        let instruction = &frame.computation[at];
        let opener = if matches!(instruction.op, Op::RecvDone(_)) { instruction.operands[0] } else { at };
        let Some(port) = Port::of(frame.computation, opener) else {
            bail!("{}: a modeled core can't run it here", instruction.describe());
        };
        let (site, trip) = (frame.site(at), self.trip_ends.get(&port).copied());
        let port = *self.ports.entry(port).or_insert_with_key(|port| {
            self.code.ports.push(port.clone());
            self.code.ports.len() - 1
        });
        if matches!(instruction.op, Op::Recv(_) | Op::Infeed) {
            self.emit(Step::PostReceive { port });
        }
        match instruction.op {
            Op::Recv(_) => return Ok(()),
            Op::Send(_) | Op::Outfeed => {
                self.emit(Step::Send { site, port, value: frame.operand(at, 0), begins_trip: trip })
            }
            _ => self.emit(Step::Receive { site, port, to: frame.slot(at), ends_trip: trip }),
        };
        Ok(())
    }

    fn join(&mut self, frame: &SlotFrame<'a>, at: InstrId, collective: &Collective) -> Result<usize> {
        let (instruction, cores) = (&frame.computation[at], self.module.cores());
        let mut groups = collective.core_groups(self.module.replica_count, self.module.num_partitions)?;
        let mut sources = Vec::new();
        if collective.kind == CollectiveKind::Permute {
            sources = vec![None; cores];
            groups.iter().for_each(|pair| sources[pair[1]] = Some(pair[0] as u32));
            groups = vec![(0..cores).collect()];
        }
        let mut membership = vec![None; cores];
        for (group, members) in groups.iter().enumerate() {
            for (position, &core) in members.iter().enumerate() {
                membership[core] = Some((group as u32, position as u32));
            }
        }
        let (site, cost) = (frame.site(at), self.costs[frame.id][at]);
        self.code.starts_early |= cost.shift == Some(Shift::TripBefore);
        self.code.collectives.push(CollectiveSite { site, result: site, cost, groups, membership, sources });

        let reads = || (0..instruction.operands.len()).map(|position| frame.operand(at, position)).collect();
        let collective = self.code.collectives.len() - 1;
        self.emit(Step::JoinCollective { collective, operands: frame.computed[at].then(reads).flatten() });
        Ok(collective)
    }
}

/// Whether it needs no step of its own. A core doesn't wait for the end of a send.
fn is_local(op: &Op) -> bool {
    op.is_self_contained() || matches!(op, Op::SendDone(_))
}

/// Roughly what evaluating an instruction takes, in units of one event. It paces the pauses and nothing else.
fn effort(instruction: &Instruction) -> i64 {
    const ELEMENTS_PER_EVENT: usize = 64;
    let elements: usize = match instruction.op {
        Op::Tuple | Op::GetTupleElement(_) | Op::Constant(_) => 0,
        _ => instruction.shape.arrays().iter().map(|array| array.elements()).sum(),
    };
    let is_product = matches!(instruction.op, Op::Dot { .. } | Op::Convolution { .. });
    (if is_product { elements } else { elements / ELEMENTS_PER_EVENT }).min(1 << 32) as i64
}
