//! Loads and stores. Each is shown to lie within its buffer as it is written, so no index can lead the code astray.

use cranelift_codegen::ir::{InstBuilder, MemFlagsData, StackSlot, StackSlotData, StackSlotKind, Value, types};
use tpusim_tensor::DType;

use crate::array::{Array, Lane, WIDTH, scalar_type, vector_type};
use crate::calls::Exchange;
use crate::code::Demand;
use crate::{Emitter, MOST_ELEMENTS};

/// Elements in memory.
#[derive(Clone, Copy)]
pub struct Buffer {
    home: Home,
    dtype: DType,
    len: usize,
}

#[derive(Clone, Copy)]
enum Home {
    /// By its place among those that the code is run on.
    Tensor(usize),
    Stack(StackSlot),
    /// One of the rows of the [`Exchange`].
    Exchange(usize),
}

/// A number of elements that is known only when the code runs, and is at most `most`.
#[derive(Clone, Copy)]
pub(crate) struct Shift {
    pub value: Value,
    pub most: usize,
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

    pub(crate) fn of_exchange(row: usize, dtype: DType) -> Buffer {
        assert!(row < Exchange::ROWS);
        Buffer { home: Home::Exchange(row), dtype, len: MOST_ELEMENTS }
    }
}

impl Emitter<'_> {
    /// The next of the tensors that the code is run on.
    pub fn tensor(&mut self, dtype: DType, len: usize) -> Buffer {
        self.demands.push(Demand { dtype, len, is_written: false });
        Buffer { home: Home::Tensor(self.demands.len() - 1), dtype, len }
    }

    /// A copy in memory, where it can be indexed.
    pub fn spill(&mut self, array: &Array) -> Option<Buffer> {
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, (array.count() * array.dtype.size()) as u32, 4);
        let home = Home::Stack(self.builder.create_sized_stack_slot(data));
        let buffer = Buffer { home, dtype: array.dtype, len: array.count() };
        self.store_all(buffer, array).map(|()| buffer)
    }

    pub fn load(&mut self, buffer: Buffer, places: impl ExactSizeIterator<Item = usize>) -> Option<Array> {
        let places = Array::can_hold(buffer.dtype, places.len()).then(|| Vec::from_iter(places))?;
        self.load_shifted(buffer, None, &places)
    }

    /// Writes the buffer's first elements.
    pub fn store_all(&mut self, buffer: Buffer, array: &Array) -> Option<()> {
        self.store_shifted(buffer, None, &Vec::from_iter(0..array.count()), array)
    }

    pub(crate) fn load_shifted(&mut self, buffer: Buffer, shift: Option<Shift>, places: &[usize]) -> Option<Array> {
        let (address, dtype) = (self.address(buffer, shift, places)?, buffer.dtype);
        let mut lanes = Vec::new();
        for group in places.chunks(WIDTH) {
            match whole_vector(dtype, group) {
                Some(ty) => {
                    let vector = self.builder.ins().load(ty, UNALIGNED, address, offset(dtype, group[0])?);
                    lanes.extend((0..WIDTH as u8).map(|index| Lane::Within(vector, index)));
                }
                None => {
                    for &place in group {
                        let value =
                            self.builder.ins().load(scalar_type(dtype)?, UNALIGNED, address, offset(dtype, place)?);
                        lanes.push(Lane::Scalar(value));
                    }
                }
            }
        }
        Some(Array { dtype, lanes })
    }

    pub(crate) fn store_shifted(
        &mut self,
        buffer: Buffer,
        shift: Option<Shift>,
        places: &[usize],
        array: &Array,
    ) -> Option<()> {
        let dtype = Some(buffer.dtype).filter(|&dtype| dtype == array.dtype && places.len() == array.count())?;
        let address = self.address(buffer, shift, places)?;
        if let Home::Tensor(index) = buffer.home {
            self.demands[index].is_written = true;
        }
        for (group, lanes) in places.chunks(WIDTH).zip(array.lanes.chunks(WIDTH)) {
            let values = match whole_vector(dtype, group) {
                Some(_) => vec![self.vector(dtype, lanes)],
                None => lanes.iter().map(|&lane| self.scalar(dtype, lane)).collect(),
            };
            for (value, &place) in values.into_iter().zip(group) {
                self.builder.ins().store(UNALIGNED, value, address, offset(dtype, place)?);
            }
        }
        Some(())
    }

    /// Of the buffer's element `shift`, if each of `places` from there lies within it.
    fn address(&mut self, buffer: Buffer, shift: Option<Shift>, places: &[usize]) -> Option<Value> {
        let last = places.iter().max()?.checked_add(shift.map_or(0, |shift| shift.most))?;
        if last >= buffer.len || scalar_type(buffer.dtype).is_none() {
            return None;
        }
        let start = match buffer.home {
            Home::Tensor(index) => {
                let flags = MemFlagsData::trusted().with_readonly().with_can_move();
                self.builder.ins().load(types::I64, flags, self.buffers, i32::try_from(8 * index).ok()?)
            }
            Home::Stack(slot) => self.builder.ins().stack_addr(types::I64, slot, 0),
            Home::Exchange(row) => self.builder.ins().iadd_imm_u(self.exchange, (row * Exchange::ROW_BYTES) as i64),
        };
        let Some(shift) = shift else { return Some(start) };
        let bytes = self.builder.ins().imul_imm_u(shift.value, buffer.dtype.size() as i64);
        Some(self.builder.ins().iadd(start, bytes))
    }
}

const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();

fn offset(dtype: DType, place: usize) -> Option<i32> {
    i32::try_from(place * dtype.size()).ok()
}

/// The type of the vector that covers just these places, if one does.
fn whole_vector(dtype: DType, places: &[usize]) -> Option<types::Type> {
    vector_type(dtype).filter(|_| dtype != DType::Pred && places.iter().copied().eq(places[0]..places[0] + WIDTH))
}
