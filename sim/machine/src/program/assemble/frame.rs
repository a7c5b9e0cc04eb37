//! Where one computation's values lie, and until when they are read.

use std::ops::Range;

use cranelift_entity::{EntityRef, SecondaryMap};
use tpusim_hlo::{Computation, ComputationId, InstrId, Shape};

use super::is_local;
use crate::program::{Read, Site, Slot};

/// In [`SlotFrame::last_reader`]: the value outlives the computation.
pub(super) const TO_THE_END: usize = usize::MAX;

pub(super) struct SlotFrame<'a> {
    pub id: ComputationId,
    pub computation: &'a Computation,
    base: Slot,
    pub depth: usize,
    pub computed: SecondaryMap<InstrId, bool>,
    /// It only packs or unpacks a loop's state, which the loop's own moves do in its place.
    pub is_moved: SecondaryMap<InstrId, bool>,
    /// 0 where nothing reads it.
    pub last_reader: SecondaryMap<InstrId, usize>,
}

impl<'a> SlotFrame<'a> {
    pub fn new(
        id: ComputationId,
        computation: &'a Computation,
        base: Slot,
        depth: usize,
        is_needed: impl Fn(InstrId) -> bool,
    ) -> SlotFrame<'a> {
        let (mut computed, is_moved, last_reader): (SecondaryMap<_, _>, _, _) = Default::default();
        for (at, instruction) in computation.instructions.iter() {
            computed[at] = instruction.shape != Shape::Token && is_needed(at);
        }
        let mut frame = SlotFrame { id, computation, base, depth, computed, is_moved, last_reader };
        frame.find_last_readers();
        frame
    }

    pub fn find_last_readers(&mut self) {
        self.last_reader.clear();
        for (at, instruction) in self.computation.instructions.iter() {
            if self.computed[at] && !self.is_moved[at] || !is_local(&instruction.op) {
                instruction.operands.iter().for_each(|&operand| self.last_reader[operand] = at.index());
            }
        }
        self.last_reader[self.computation.root] = TO_THE_END;
    }

    pub fn slots(&self) -> Range<Slot> {
        let is_empty = self.computed.values().all(|&computed| !computed);
        self.base..self.base + if is_empty { 0 } else { self.computation.instructions.len() }
    }

    pub fn site(&self, instruction: InstrId) -> Site {
        Site { computation: self.id, instruction }
    }

    pub fn slot(&self, id: InstrId) -> Option<Slot> {
        self.computed[id].then_some(self.base + id.index())
    }

    pub fn parameter(&self) -> Option<Slot> {
        self.slot(*self.computation.parameters.first()?)
    }

    pub fn root(&self) -> Option<Read> {
        Some(Read { slot: self.slot(self.computation.root)?, last: true })
    }

    pub fn operand(&self, reader: InstrId, position: usize) -> Option<Read> {
        let operands = &self.computation[reader].operands;
        let operand = operands[position];
        let last = self.last_reader[operand] <= reader.index() && !operands[position + 1..].contains(&operand);
        Some(Read { slot: self.slot(operand)?, last })
    }
}
