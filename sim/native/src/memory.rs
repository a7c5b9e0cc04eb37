//! Loads and stores. Each is shown to lie within its buffer as it is written, so no index can lead the code astray.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value, types};
use tpusim_tensor::DType;

use crate::array::{Array, Lane, WIDTH, scalar_type, vector_type};
use crate::{Buffer, Emitter};

/// A number of elements that is known only when the code runs, and is at most `most`.
#[derive(Clone, Copy)]
pub(crate) struct Shift {
    pub value: Value,
    pub most: usize,
}

impl Emitter<'_> {
    /// A copy in memory, where it can be indexed.
    pub fn spill(&mut self, array: &Array) -> Option<Buffer> {
        let buffer = self.on_stack(array.dtype, array.count());
        self.store_all(buffer, array).map(|()| buffer)
    }

    pub fn load(&mut self, buffer: Buffer, places: impl ExactSizeIterator<Item = usize>) -> Option<Array> {
        let places = Array::can_hold(buffer.dtype(), places.len()).then(|| Vec::from_iter(places))?;
        self.load_shifted(buffer, None, &places)
    }

    /// Writes the buffer's first elements.
    pub fn store_all(&mut self, buffer: Buffer, array: &Array) -> Option<()> {
        self.store_shifted(buffer, None, &Vec::from_iter(0..array.count()), array)
    }

    pub(crate) fn load_shifted(&mut self, buffer: Buffer, shift: Option<Shift>, places: &[usize]) -> Option<Array> {
        let (address, dtype) = (self.address(buffer, shift, places)?, buffer.dtype());
        let mut lanes = Vec::new();
        for group in places.chunks(WIDTH) {
            if is_one_vector(dtype, group) {
                let vector = self.load_vector(dtype, address, offset(dtype, group[0])?)?;
                lanes.extend((0..WIDTH as u8).map(|index| Lane::Within(vector, index)));
                continue;
            }
            for &place in group {
                let value = self.builder.ins().load(scalar_type(dtype)?, UNALIGNED, address, offset(dtype, place)?);
                lanes.push(Lane::Scalar(value));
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
        let dtype = Some(buffer.dtype()).filter(|&dtype| dtype == array.dtype && places.len() == array.count())?;
        let address = self.address(buffer, shift, places)?;
        self.note_write(buffer);
        for (group, lanes) in places.chunks(WIDTH).zip(array.lanes.chunks(WIDTH)) {
            let values = match is_one_vector(dtype, group) {
                true => vec![self.as_stored(dtype, lanes)],
                false => lanes.iter().map(|&lane| self.scalar(dtype, lane)).collect(),
            };
            for (value, &place) in values.into_iter().zip(group) {
                self.builder.ins().store(UNALIGNED, value, address, offset(dtype, place)?);
            }
        }
        Some(())
    }

    /// A `pred` is a byte in memory, and a mask in a vector.
    fn load_vector(&mut self, dtype: DType, address: Value, offset: i32) -> Option<Value> {
        if dtype != DType::Pred {
            return Some(self.builder.ins().load(vector_type(dtype)?, UNALIGNED, address, offset));
        }
        let word = self.builder.ins().load(types::I32, UNALIGNED, address, offset);
        let words = self.builder.ins().splat(types::I32X4, word);
        let own_bytes = self.vector(DType::U32, &[0, 8, 16, 24].map(|shift| Lane::Constant(1 << shift)));
        let own = self.builder.ins().band(words, own_bytes);
        Some(self.builder.ins().icmp(IntCC::Equal, own, own_bytes))
    }

    fn as_stored(&mut self, dtype: DType, lanes: &[Lane]) -> Value {
        let mut vector = self.vector(dtype, lanes);
        if dtype != DType::Pred {
            return vector;
        }
        for _ in 0..2 {
            vector = self.builder.ins().snarrow(vector, vector);
        }
        let words = self.reinterpret(types::I32X4, vector);
        let word = self.builder.ins().extractlane(words, 0);
        self.builder.ins().band_imm_u(word, 0x0101_0101)
    }

    /// Of the buffer's element `shift`, if each of `places` from there lies within it.
    fn address(&mut self, buffer: Buffer, shift: Option<Shift>, places: &[usize]) -> Option<Value> {
        let last = places.iter().max()?.checked_add(shift.map_or(0, |shift| shift.most))?;
        if last >= buffer.count() || scalar_type(buffer.dtype()).is_none() {
            return None;
        }
        let start = self.start_of(buffer);
        let Some(shift) = shift else { return Some(start) };
        let bytes = self.builder.ins().imul_imm_u(shift.value, buffer.dtype().size() as i64);
        Some(self.builder.ins().iadd(start, bytes))
    }
}

const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();

fn offset(dtype: DType, place: usize) -> Option<i32> {
    i32::try_from(place * dtype.size()).ok()
}

fn is_one_vector(dtype: DType, places: &[usize]) -> bool {
    vector_type(dtype).is_some() && places.iter().copied().eq(places[0]..places[0] + WIDTH)
}
