//! Where elements lie while the code runs: in its tensors, on its stack, or in the exchange.

use std::collections::HashMap;
use std::ops::Range;

use cranelift_codegen::ir::{InstBuilder, MemFlagsData, StackSlot, StackSlotData, StackSlotKind, Value, types};
use cranelift_frontend::Variable;
use tpusim_tensor::DType;

use crate::calls::Exchange;
use crate::code::Demand;
use crate::{Emitter, Long};

/// Elements in memory.
#[derive(Clone, Copy)]
pub struct Buffer {
    home: Home,
    dtype: DType,
    len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Home {
    /// By its place among those that the code is run on.
    Tensor(usize),
    Stack(StackSlot),
    /// From this byte of the [`Exchange`] on.
    Exchange(usize),
}

/// What the code has asked of memory so far.
#[derive(Default)]
pub(crate) struct Buffers {
    pub demands: Vec<Demand>,
    /// The tensors that change places, by their numbers.
    pub twins: Vec<[usize; 2]>,
    /// The addresses of the tensors that may be given a twin.
    movable: HashMap<usize, Variable>,
    temporary_bytes: usize,
    writes: HashMap<Home, usize>,
}

impl Buffer {
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn count(&self) -> usize {
        self.len
    }

    /// Its place among those that the code is run on, if it is one of them.
    pub(crate) fn as_tensor(&self) -> Option<usize> {
        if let Home::Tensor(index) = self.home { Some(index) } else { None }
    }

    /// Its bytes there, if it lies in the exchange.
    pub(crate) fn in_exchange(&self) -> Option<Range<usize>> {
        if let Home::Exchange(start) = self.home { Some(start..start + self.len * self.dtype.size()) } else { None }
    }

    pub(crate) fn exchange_row(row: usize, dtype: DType, len: usize) -> Buffer {
        let start = row * Exchange::ROW_BYTES;
        assert!(start < Exchange::FIRST_TEMPORARY && len * dtype.size() <= Exchange::ROW_BYTES);
        Buffer { home: Home::Exchange(start), dtype, len }
    }
}

impl Emitter<'_> {
    /// The next of the tensors that the code is run on.
    pub fn tensor(&mut self, dtype: DType, len: usize) -> Buffer {
        self.buffers.demands.push(Demand { dtype, len, is_written: false });
        Buffer { home: Home::Tensor(self.buffers.demands.len() - 1), dtype, len }
    }

    /// As [`Emitter::tensor`], for one that can be [replaced](Emitter::replace). Only code that follows may use it.
    pub fn replaceable_tensor(&mut self, dtype: DType, len: usize) -> Buffer {
        let (number, variable) = (self.buffers.demands.len(), self.builder.declare_var(types::I64));
        let address = self.builder.ins().load(types::I64, MemFlagsData::trusted(), self.addresses, entry(number));
        self.builder.def_var(variable, address);
        self.buffers.movable.insert(number, variable);
        self.tensor(dtype, len)
    }

    /// Gives the first of each pair of replaceable tensors new elements, which may follow from the old ones: it fills the
    /// second, and lets the two change places. Each belongs to one pair in all the code.
    pub fn replace(&mut self, pairs: &[([Buffer; 2], Long)]) -> Option<()> {
        self.fill(&Vec::from_iter(pairs.iter().map(|([_, new], long)| (*new, long.clone()))))?;
        for &([old, new], _) in pairs {
            let twins = [old.as_tensor()?, new.as_tensor()?];
            let is_free = self.buffers.twins.as_flattened().iter().all(|other| !twins.contains(other));
            (is_free && (old.dtype, old.len) == (new.dtype, new.len)).then_some(())?;
            let variables = [*self.buffers.movable.get(&twins[0])?, *self.buffers.movable.get(&twins[1])?];
            let addresses = variables.map(|variable| self.builder.use_var(variable));
            for (number, address) in twins.into_iter().zip([addresses[1], addresses[0]]) {
                self.builder.def_var(self.buffers.movable[&number], address);
                self.builder.ins().store(MemFlagsData::trusted(), address, self.addresses, entry(number));
            }
            self.note_write(old);
            self.buffers.twins.push(twins);
        }
        Some(())
    }

    /// Room of its own in the exchange, while that has some.
    pub(crate) fn temporary(&mut self, dtype: DType, len: usize) -> Option<Buffer> {
        let start = Exchange::FIRST_TEMPORARY + self.buffers.temporary_bytes;
        let bytes = len.checked_mul(dtype.size())?.next_multiple_of(align_of::<Exchange>());
        self.buffers.temporary_bytes += bytes;
        (start + bytes <= size_of::<Exchange>()).then_some(Buffer { home: Home::Exchange(start), dtype, len })
    }

    /// How many writes to it have been emitted.
    pub(crate) fn writes(&self, buffer: Buffer) -> usize {
        self.buffers.writes.get(&buffer.home).copied().unwrap_or(0)
    }

    pub(crate) fn note_write(&mut self, buffer: Buffer) {
        *self.buffers.writes.entry(buffer.home).or_default() += 1;
        if let Home::Tensor(index) = buffer.home {
            self.buffers.demands[index].is_written = true;
        }
    }

    pub(crate) fn on_stack(&mut self, dtype: DType, len: usize) -> Buffer {
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, (len * dtype.size()) as u32, 4);
        Buffer { home: Home::Stack(self.builder.create_sized_stack_slot(data)), dtype, len }
    }

    /// The address of its first element.
    pub(crate) fn start_of(&mut self, buffer: Buffer) -> Value {
        match buffer.home {
            Home::Tensor(index) if let Some(&variable) = self.buffers.movable.get(&index) => {
                self.builder.use_var(variable)
            }
            Home::Tensor(index) => {
                let flags = MemFlagsData::trusted().with_readonly().with_can_move();
                self.builder.ins().load(types::I64, flags, self.addresses, entry(index))
            }
            Home::Stack(slot) => self.builder.ins().stack_addr(types::I64, slot, 0),
            Home::Exchange(start) => self.builder.ins().iadd_imm_u(self.exchange, start as i64),
        }
    }
}

/// Of a tensor in the table of addresses.
fn entry(number: usize) -> i32 {
    i32::try_from(8 * number).expect("code has far fewer tensors")
}
