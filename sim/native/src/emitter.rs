//! Writes one function: its values as scalars and vectors.

use cranelift_codegen::ir::{Block, Endianness, InstBuilder, MemFlagsData, Type, Value, condcodes::IntCC, types};
use cranelift_frontend::FunctionBuilder;
use tpusim_tensor::DType;

use crate::array::{Array, Lane, WIDTH, scalar_type, vector_type};
use crate::buffer::Buffers;
use crate::calls::Call;
use crate::control::Log;

pub struct Emitter<'a> {
    pub(crate) builder: FunctionBuilder<'a>,
    /// The function's parameters.
    pub(crate) addresses: Value,
    pub(crate) exchange: Value,
    pub(crate) callees: Value,
    pub(crate) most_trips: Value,
    /// The function's result, if it has a loop.
    pub(crate) trips: Option<Value>,
    /// What follows its outermost loop, once that has begun.
    pub(crate) way_out: Option<Block>,
    pub(crate) log: Option<Log>,
    pub(crate) buffers: Buffers,
    pub(crate) calls: Vec<Call>,
}

impl Emitter<'_> {
    /// How many instructions have been written. Compiling takes time in proportion.
    pub fn size(&self) -> usize {
        self.builder.func.dfg.num_insts()
    }

    /// The array as vectors if that suits it, else as scalars.
    pub(crate) fn values(&mut self, array: &Array) -> Vec<Value> {
        match Array::suits_vectors(array.dtype, array.count()) {
            true => array.lanes.chunks(WIDTH).map(|lanes| self.vector(array.dtype, lanes)).collect(),
            false => array.lanes.iter().map(|&lane| self.scalar(array.dtype, lane)).collect(),
        }
    }

    pub(crate) fn scalar(&mut self, dtype: DType, lane: Lane) -> Value {
        let ins = self.builder.ins();
        match (lane, dtype) {
            (Lane::Scalar(value), _) => value,
            (Lane::Constant(bits), DType::F32) => ins.f32const(f32::from_bits(bits as u32)),
            (Lane::Constant(bits), DType::F64) => ins.f64const(f64::from_bits(bits)),
            (Lane::Constant(bits), _) => ins.iconst(scalar_type(dtype).expect("arrays have such types"), bits as i64),
            (Lane::Within(vector, index), DType::Pred) => {
                let mask = ins.extractlane(vector, index);
                self.builder.ins().icmp_imm_u(IntCC::NotEqual, mask, 0)
            }
            (Lane::Within(vector, index), _) => ins.extractlane(vector, index),
        }
    }

    /// Up to [`WIDTH`] lanes as a vector, by the cheapest means. What stands in the lanes beyond them is not said.
    pub(crate) fn vector(&mut self, dtype: DType, lanes: &[Lane]) -> Value {
        let ty = vector_type(dtype).expect("only such types are packed");
        let full: [Lane; WIDTH] = std::array::from_fn(|i| lanes[i.min(lanes.len() - 1)]);
        let constant = |lane: &Lane| match *lane {
            Lane::Constant(bits) if dtype == DType::Pred => Some((bits as u32).wrapping_neg().to_le_bytes()),
            Lane::Constant(bits) => Some((bits as u32).to_le_bytes()),
            _ => None,
        };
        if let Some(words) = full.iter().map(constant).collect::<Option<Vec<_>>>() {
            let handle = self.builder.func.dfg.constants.insert(words.concat().into());
            return self.builder.ins().vconst(ty, handle);
        }
        if let Some(vector) = self.shuffled(ty, lanes) {
            return vector;
        }
        let element = |this: &mut Self, lane: Lane| {
            let value = this.scalar(dtype, lane);
            if dtype == DType::Pred { this.builder.ins().bmask(types::I32, value) } else { value }
        };
        let first = element(self, lanes[0]);
        let mut vector = self.builder.ins().splat(ty, first);
        for (index, &lane) in lanes.iter().enumerate().filter(|&(_, &lane)| lane != lanes[0]) {
            let value = element(self, lane);
            vector = self.builder.ins().insertlane(vector, value, index as u8);
        }
        vector
    }

    /// The lanes as a vector, if they all lie in one or two others.
    fn shuffled(&mut self, ty: Type, lanes: &[Lane]) -> Option<Value> {
        let place = |lane: &Lane| if let Lane::Within(vector, index) = *lane { Some((vector, index)) } else { None };
        let mut places: Vec<(Value, u8)> = lanes.iter().map(place).collect::<Option<_>>()?;
        let first = places[0].0;
        if places.iter().zip(0..).all(|(&place, index)| place == (first, index)) {
            return Some(first);
        }
        let second = places.iter().map(|place| place.0).find(|&vector| vector != first).unwrap_or(first);
        places.resize(WIDTH, places[places.len() - 1]);
        let mut bytes = Vec::new();
        for (vector, index) in places {
            let start = 16 * [first, second].iter().position(|&it| it == vector)? as u8 + 4 * index;
            bytes.extend(start..start + 4);
        }
        let [first, second] = [first, second].map(|vector| self.reinterpret(types::I8X16, vector));
        let mask = self.builder.func.dfg.immediates.push(bytes.into());
        let mixed = self.builder.ins().shuffle(first, second, mask);
        Some(self.reinterpret(ty, mixed))
    }

    pub(crate) fn reinterpret(&mut self, ty: Type, value: Value) -> Value {
        if self.type_of(value) == ty {
            return value;
        }
        self.builder.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    pub(crate) fn type_of(&self, value: Value) -> Type {
        self.builder.func.dfg.value_type(value)
    }
}
