//! Interprets an HLO module as it is written: one instruction at a time and in order, with nothing flattened, inlined,
//! fused or scheduled. The cores take turns, each running until it must wait in a collective.

mod collectives;
mod host;

use std::sync::Arc;

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};
use tpusim_hlo::eval::{CoreState, Numerics, Plan, Seed};
use tpusim_hlo::{ComputationId, Direction, InstrId, Instruction, Module, Op, Value};

use self::host::Host;
use crate::run::HloJob;
use crate::{DType, Error, Result};

const INSTRUCTIONS_BETWEEN_PAUSES: u64 = 1 << 12;

type InstructionAt = (ComputationId, InstrId);

pub(super) struct Interpreter<'a> {
    module: &'a Arc<Module>,
    pub host: Host<'a>,
    /// Of the next step.
    seed: Seed,
    cores: Vec<CoreState>,
    numerics: Numerics,
    plans: FxHashMap<InstructionAt, Plan>,
    /// By computation and value: the last instruction that reads it.
    last_reads: FxHashMap<ComputationId, SecondaryMap<InstrId, usize>>,
    /// By core: the calls under way, outermost first.
    stacks: Vec<Vec<CallFrame>>,
    /// Each instruction that has run one of its computations, with which.
    pub taken: FxHashSet<(InstructionAt, usize)>,
}

struct CallFrame {
    computation: ComputationId,
    next: usize,
    slots: Vec<Value>,
    /// Which of the next instruction's computations is running.
    callee: usize,
}

impl<'a> Interpreter<'a> {
    pub fn new(module: &'a Arc<Module>, job: &'a HloJob, seed: u64, numerics: Numerics) -> Interpreter<'a> {
        let (plans, last_reads, stacks, taken) = Default::default();
        let (host, seed, cores) = (Host::new(job, seed), Seed { run: seed, step: 0 }, Vec::new());
        Interpreter { module, host, seed, cores, numerics, plans, last_reads, stacks, taken }
    }

    /// From each core's parameters to its result.
    pub fn step(&mut self, parameters: Vec<Vec<Value>>, pause: &mut dyn FnMut() -> Result<()>) -> Result<Vec<Value>> {
        self.stacks = parameters.into_iter().map(|own| vec![self.frame(self.module.entry, own)]).collect();
        self.cores = (0..self.stacks.len()).map(|core| CoreState::new(self.module, core, self.seed)).collect();
        self.seed.step += 1;
        let mut results = vec![None; self.stacks.len()];
        loop {
            for (core, result) in results.iter_mut().enumerate().filter(|(_, result)| result.is_none()) {
                *result = self.run_core(core, pause)?;
            }
            if results.iter().all(Option::is_some) {
                return Ok(results.into_iter().flatten().collect());
            }
            self.complete_collectives()?;
        }
    }

    fn frame(&self, computation: ComputationId, arguments: Vec<Value>) -> CallFrame {
        let own = &self.module.computations[computation];
        let mut slots = vec![Value::Absent; own.instructions.len()];
        own.parameters.iter().zip(arguments).for_each(|(parameter, argument)| slots[parameter.index()] = argument);
        CallFrame { computation, next: 0, slots, callee: 0 }
    }

    fn top(&mut self, core: usize) -> &mut CallFrame {
        self.stacks[core].last_mut().expect("the core is running")
    }

    /// What a core does next, unless it is at the end of a computation or has finished.
    fn next(&self, core: usize) -> Option<(InstructionAt, &'a Instruction)> {
        let frame = self.stacks[core].last()?;
        let site = (frame.computation, InstrId::new(frame.next));
        Some((site, self.module.computations[site.0].instructions.get(site.1)?))
    }

    fn operands(&mut self, core: usize, instruction: &Instruction) -> Vec<Value> {
        let slots = &self.top(core).slots;
        instruction.operands.iter().map(|operand| slots[operand.index()].clone()).collect()
    }

    fn complete(&mut self, core: usize, value: Value) {
        let frame = self.top(core);
        frame.slots[frame.next] = value;
        frame.next += 1;
    }

    /// Its result, or nothing if it has come to a collective.
    fn run_core(&mut self, core: usize, pause: &mut dyn FnMut() -> Result<()>) -> Result<Option<Value>> {
        for count in 0_u64.. {
            if count.is_multiple_of(INSTRUCTIONS_BETWEEN_PAUSES) {
                pause()?;
            }
            match self.next(core) {
                Some((_, Instruction { op: Op::Collective(_) | Op::CollectiveStart(_), .. })) => break,
                Some((site, instruction)) => self.execute(core, site, instruction)?,
                None => {
                    let mut ended = self.stacks[core].pop().expect("the core is running");
                    let result = ended.slots.swap_remove(self.module.computations[ended.computation].root.index());
                    if self.stacks[core].is_empty() {
                        return Ok(Some(result));
                    }
                    self.resume(core, result)?;
                }
            }
        }
        Ok(None)
    }

    fn execute(&mut self, core: usize, site: InstructionAt, instruction: &Instruction) -> Result<()> {
        let is_control = instruction.op.call_kind() == tpusim_hlo::CallKind::Sequential;
        if let Op::Parameter(_) = instruction.op {
            self.top(core).next += 1;
            return Ok(());
        } else if !is_control && !instruction.op.communicates() {
            return self.evaluate(core, site);
        }
        let mut operands = self.operands(core, instruction);
        let value = match &instruction.op {
            Op::Conditional { branches } => {
                let which = choice(&operands[0], instruction)?.min(branches.len() - 1);
                self.call(core, which, vec![operands.swap_remove(which + 1)]);
                return Ok(());
            }
            _ if is_control => {
                // A loop keeps its state in its own slot.
                self.top(core).slots[site.1.index()] = operands.first().cloned().unwrap_or_default();
                self.call(core, 0, operands);
                return Ok(());
            }
            Op::Send(transfer) | Op::RecvDone(transfer) if !self.module.makes_transfer(core, transfer.device) => {
                tpusim_hlo::eval::zeros(&instruction.shape)
            }
            Op::Send(transfer) => self.host.keep(core, &transfer.name.whole, &operands[0]),
            Op::Outfeed => self.host.keep(core, Direction::ToHost.feed_key(), &operands[0]),
            Op::RecvDone(transfer) => self.host.reply(core, &transfer.name.whole, &instruction.shape)?,
            Op::Infeed => self.host.reply(core, Direction::ToDevice.feed_key(), &instruction.shape)?,
            Op::CollectiveDone => operands.swap_remove(0),
            _ => Value::Absent,
        };
        self.complete(core, value);
        Ok(())
    }

    fn evaluate(&mut self, core: usize, site: InstructionAt) -> Result<()> {
        let (module, computation) = (self.module, &self.module.computations[site.0]);
        if !self.plans.contains_key(&site) {
            let last_reads = self.last_reads.entry(site.0).or_insert_with(|| {
                let mut last = SecondaryMap::new();
                for (id, reader) in &computation.instructions {
                    reader.operands.iter().for_each(|&operand| last[operand] = id.index());
                }
                last
            });
            let is_kept = |id: InstrId| id == computation.root || last_reads[id] > site.1.index();
            self.plans.insert(site, Plan::new(module, site.0, &[site.1], is_kept, self.numerics)?);
        }
        let frame = self.stacks[core].last_mut().expect("the core is running");
        frame.next += 1;
        self.plans[&site]
            .run(&mut frame.slots, &self.cores[core])
            .map_err(|error| Error::from(error).within(format_args!("core {core}")).into_failure())
    }

    fn call(&mut self, core: usize, which: usize, arguments: Vec<Value>) {
        let (site, instruction) = self.next(core).expect("it is the caller");
        self.taken.insert((site, which));
        self.top(core).callee = which;
        let frame = self.frame(instruction.op.callees()[which], arguments);
        self.stacks[core].push(frame);
    }

    /// Goes on with the instruction whose computation has given this result.
    fn resume(&mut self, core: usize, result: Value) -> Result<()> {
        let (site, instruction) = self.next(core).expect("it is the caller");
        let frame = self.top(core);
        let (callee, state) = (frame.callee, &mut frame.slots[site.1.index()]);
        match instruction.op {
            Op::While { .. } if callee == 1 => {
                *state = result.clone();
                self.call(core, 0, vec![result]);
            }
            Op::While { .. } if choice(&result, instruction)? == 0 => {
                let state = std::mem::take(state);
                self.call(core, 1, vec![state]);
            }
            Op::While { .. } => frame.next += 1,
            Op::AsyncStart(_) => self.complete(core, Value::Tuple([Value::Absent, result].into())),
            _ => self.complete(core, result),
        }
        Ok(())
    }
}

/// Which computation a selector picks: the first, for a predicate that is true.
fn choice(selector: &Value, steered: &Instruction) -> Result<usize> {
    let Some(selector) = selector.as_tensor() else {
        return Err(Error::failed(format!("{} is steered by a value that is not there", steered.describe())));
    };
    let value = selector.to_i64_vec()[0];
    Ok(if selector.dtype() == DType::Pred { usize::from(value == 0) } else { value.try_into().unwrap_or(usize::MAX) })
}
