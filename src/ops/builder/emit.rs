//! From the tape to computations. Only what a computation's results and effects need is emitted, and values from
//! outside a loop or a branch are passed in without being asked for.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::format_smolstr;
use tpusim_hlo::build::ComputationBuilder;
use tpusim_hlo::{ComputationId, InstrId, Module, Op, Value};
use tpusim_tensor::DType;

use super::{Builder, Mode, Tape, Val, ValId, fold};
use crate::Result;
use crate::error::bail;

/// The point on the tape at which a computation begins.
#[derive(Clone, Copy)]
pub(crate) struct TapeScope {
    start: ValId,
    effects: usize,
}

/// A finished stretch of the tape: a loop's condition or body, or a branch.
pub(crate) struct TapeBlock {
    start: ValId,
    results: Vec<ValId>,
    effects: Vec<ValId>,
}

impl TapeBlock {
    /// For results that became known only after the block was closed. They may be newer than the block.
    pub fn set_results(&mut self, results: &[Val]) {
        self.results = ids(results);
    }

    /// Makes the placeholders of a loop, which come before its blocks, the block's own.
    pub fn start_at(&mut self, scope: TapeScope) {
        self.start = scope.start;
    }

    pub fn has_effects(&self) -> bool {
        !self.effects.is_empty()
    }

    fn roots(&self) -> impl Iterator<Item = ValId> {
        self.results.iter().chain(&self.effects).copied()
    }
}

/// How a computation takes its inputs.
enum InputPassing<'a> {
    Separate(&'a [ValId]),
    Tuple(&'a [ValId]),
}

fn ids(values: &[Val]) -> Vec<ValId> {
    values.iter().map(|value| value.id).collect()
}

impl Builder {
    pub fn open(&self) -> TapeScope {
        let tape = self.tape.borrow();
        TapeScope { start: tape.entries.next_key(), effects: tape.effects.len() }
    }

    pub fn close(&self, scope: TapeScope, results: &[Val]) -> TapeBlock {
        TapeBlock {
            start: scope.start,
            results: ids(results),
            effects: self.tape.borrow_mut().effects.split_off(scope.effects),
        }
    }

    /// A computation on scalars, such as a reducer or a comparator. It may use constants from outside.
    pub fn computation<'a>(
        &'a self,
        name: &str,
        dtypes: &[DType],
        body: impl FnOnce(&[Val<'a>]) -> Val<'a>,
    ) -> Result<ComputationId> {
        let scope = self.open();
        let parameters: Vec<Val> = dtypes.iter().map(|&dtype| self.unknown(dtype, &[])).collect();
        let block = self.close(scope, &[body(&parameters)]);
        self.status()?;
        self.tape.borrow_mut().emit(name, InputPassing::Separate(&ids(&parameters)), &block, false)
    }

    pub fn while_loop<'a, const N: usize>(
        &'a self,
        init: [Val<'a>; N],
        condition: impl FnOnce([Val<'a>; N]) -> Val<'a>,
        body: impl FnOnce([Val<'a>; N]) -> Result<[Val<'a>; N]>,
    ) -> Result<[Val<'a>; N]> {
        let scope = self.open();
        let carried = init.map(|value| self.placeholder(value.shape()));
        let condition = self.close(scope, &[condition(carried)]);
        let body = self.close(scope, &body(carried)?);
        let results = self.finish_loop(&init, &carried, &condition, body)?;
        Ok(std::array::from_fn(|index| results[index]))
    }

    /// Emits a loop whose blocks read the placeholders `carried`, which start as `init`; gives their final values.
    /// What the body hands back as it came is carried only if it is read, and afterwards is `init` itself.
    pub fn finish_loop<'a>(
        &'a self,
        init: &[Val<'a>],
        carried: &[Val<'a>],
        condition: &TapeBlock,
        mut body: TapeBlock,
    ) -> Result<Vec<Val<'a>>> {
        self.status()?;
        let (changed, unchanged): (Vec<usize>, Vec<usize>) =
            (0..carried.len()).partition(|&slot| body.results[slot] != carried[slot].id);
        let mut finals = init.to_vec();
        if self.mode == Mode::Infer {
            changed.iter().for_each(|&slot| finals[slot] = carried[slot]);
            return Ok(finals);
        }
        body.results = changed.iter().map(|&slot| body.results[slot]).collect();

        let mut tape = self.tape.borrow_mut();
        let read = tape.reached(&[condition, &body]);
        let kept = changed.iter().chain(unchanged.iter().filter(|&&slot| read.contains(&carried[slot].id)));
        let captured = tape.captures(&[condition, &body]).into_iter().map(|id| (id, self.val(id)));
        let (inputs, operands): (Vec<ValId>, Vec<Val>) =
            kept.map(|&slot| (carried[slot].id, init[slot])).chain(captured).unzip();
        body.results.extend(&inputs[changed.len()..]);
        let op = Op::While {
            condition: tape.emit("condition", InputPassing::Tuple(&inputs), condition, false)?,
            body: tape.emit("body", InputPassing::Tuple(&inputs), &body, true)?,
        };
        drop(tape);

        let result = self.record(op, &[self.tuple(&operands)], None)?;
        self.keep_if_effectful(result, [condition, &body]);
        changed.iter().enumerate().for_each(|(part, &slot)| finals[slot] = result.part(part));
        Ok(finals)
    }

    /// Emits a conditional. A `pred` selector picks branch 0 when true, an `s32` one the branch of its value.
    pub fn finish_branches<'a>(&'a self, selector: Val<'a>, blocks: &[TapeBlock]) -> Result<Vec<Val<'a>>> {
        self.status()?;
        let results = blocks.first().map_or(&[][..], |block| &block.results);
        if self.mode == Mode::Infer {
            return Ok(results.iter().map(|&result| self.placeholder(self.val(result).shape())).collect());
        }
        let (mut operands, mut branches) = (vec![selector], Vec::new());
        for block in blocks {
            let captured = self.tape.borrow().captures(&[block]);
            branches.push(self.tape.borrow_mut().emit("branch", InputPassing::Tuple(&captured), block, true)?);
            operands.push(self.tuple(&captured.iter().map(|&id| self.val(id)).collect::<Vec<_>>()));
        }
        let result = self.record(Op::Conditional { branches }, &operands, None)?;
        self.keep_if_effectful(result, blocks);
        let parts = result.parts(results.len());
        for (slot, part) in parts.iter().enumerate().filter(|_| self.has_bounds()) {
            let choices: Vec<ValId> = blocks.iter().map(|block| block.results[slot]).collect();
            self.tape.borrow_mut().note_choice(part.id, &choices);
        }
        Ok(parts)
    }

    /// Makes the whole tape a module, whose root is the tuple of `results`. Parameters that nothing reads are left out.
    pub fn finish_module<T>(&self, name: &str, parameters: &mut Vec<(T, Val)>, results: &[Val]) -> Result<Module> {
        self.status()?;
        let block = self.close(TapeScope { start: ValId::new(0), effects: 0 }, results);
        let mut tape = self.tape.borrow_mut();
        let read = tape.reached(&[&block]);
        parameters.retain(|(_, parameter)| read.contains(&parameter.id));
        let inputs: Vec<ValId> = parameters.iter().map(|(_, parameter)| parameter.id).collect();
        let entry = tape.emit("main", InputPassing::Separate(&inputs), &block, true)?;
        Ok(std::mem::take(&mut tape.computations).finish(name, entry))
    }

    fn keep_if_effectful<'b>(&self, result: Val, blocks: impl IntoIterator<Item = &'b TapeBlock>) {
        if blocks.into_iter().any(TapeBlock::has_effects) {
            self.keep(result);
        }
    }
}

impl Tape {
    /// The blocks' own values that their results and effects need.
    fn reached(&self, blocks: &[&TapeBlock]) -> FxHashSet<ValId> {
        blocks.iter().flat_map(|block| self.ancestors(block.roots(), |id| id >= block.start)).collect()
    }

    /// The values from before the blocks that they read, except those that are cheaper to make again than to pass.
    fn captures(&self, blocks: &[&TapeBlock]) -> Vec<ValId> {
        let mut captured = FxHashSet::default();
        for block in blocks {
            self.ancestors(block.roots(), |id| {
                let is_inside = id >= block.start || self.is_cheap_constant(id);
                if !is_inside {
                    captured.insert(id);
                }
                is_inside
            });
        }
        let mut captured: Vec<ValId> = captured.into_iter().collect();
        captured.sort_unstable();
        captured
    }

    fn is_cheap_constant(&self, id: ValId) -> bool {
        let entry = &self.entries[id];
        entry.is_constant
            && entry.recipe.as_ref().map_or(fold::is_small(&entry.shape), |recipe| match recipe.op {
                Op::Broadcast { .. } => self.entries[recipe.operands[0]].recipe.is_none(),
                _ => recipe.operands.is_empty(),
            })
    }

    fn emit(
        &mut self,
        name: &str,
        inputs: InputPassing,
        block: &TapeBlock,
        returns_tuple: bool,
    ) -> Result<ComputationId> {
        let body = self.computations.begin();
        let mut out = Emitter { tape: self, body, emitted: FxHashMap::default() };
        out.bind(inputs);
        for id in self.ancestors(block.roots(), |id| !out.emitted.contains_key(&id)) {
            out.entry(id)?;
        }
        let results: Vec<InstrId> = block.results.iter().map(|id| out.emitted[id]).collect();
        let mut body = out.body;
        let root = if returns_tuple { body.tuple(&results) } else { results[0] };
        let name = format_smolstr!("{name}.{}", body.number());
        Ok(self.computations.define(body.finish(name, root)))
    }
}

struct Emitter<'a> {
    tape: &'a Tape,
    body: ComputationBuilder,
    emitted: FxHashMap<ValId, InstrId>,
}

impl Emitter<'_> {
    fn bind(&mut self, inputs: InputPassing) {
        let (InputPassing::Separate(ids) | InputPassing::Tuple(ids)) = inputs;
        let shapes = ids.iter().map(|&id| self.tape.entries[id].shape.clone());
        let bound = match inputs {
            InputPassing::Separate(_) => shapes.map(|shape| self.body.parameter(shape)).collect(),
            InputPassing::Tuple(_) => self.body.unpacked_parameter(shapes.collect()),
        };
        self.emitted.extend(ids.iter().copied().zip(bound));
    }

    fn entry(&mut self, id: ValId) -> Result<()> {
        let entry = &self.tape.entries[id];
        let instruction = match &entry.recipe {
            Some(recipe) => {
                let operands: Vec<InstrId> = recipe.operands.iter().map(|operand| self.emitted[operand]).collect();
                let instruction = self.body.add(recipe.op.clone(), &operands, entry.shape.clone());
                self.body[instruction].metadata.op_name = recipe.origin.clone();
                instruction
            }
            None => self.literal(&entry.value)?,
        };
        self.emitted.insert(id, instruction);
        Ok(())
    }

    fn literal(&mut self, value: &Value) -> Result<InstrId> {
        match value {
            Value::Array(tensor) => Ok(self.body.constant(tensor.clone())),
            Value::Tuple(parts) => {
                let parts: Vec<InstrId> = parts.iter().map(|part| self.literal(part)).collect::<Result<_>>()?;
                Ok(self.body.tuple(&parts))
            }
            Value::Absent | Value::Sizes(_) => bail!("a computation reads a value that it is not given"),
        }
    }
}
