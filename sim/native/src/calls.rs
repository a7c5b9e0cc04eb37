//! Calls from the code to the kernels, for what it has no instructions of its own.

use std::ops::Range;

use bytemuck::Zeroable;
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, types};
use smallvec::SmallVec;
use tpusim_tensor::elementwise::Kernel;
use tpusim_tensor::product::PlainDot;
use tpusim_tensor::reduce::PlainFold;

use crate::{Buffer, Emitter, MOST_ELEMENTS};

/// Where the code and the kernels meet. It begins with a row for a small result, and one for each small operand. The
/// temporaries of long arrays follow.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Exchange([[u8; 4096]; 512]);

impl Exchange {
    pub const ROW_BYTES: usize = 8 * MOST_ELEMENTS;
    pub const FIRST_TEMPORARY: usize = 4 * Exchange::ROW_BYTES;
}

pub(crate) struct Call {
    work: Work,
    /// Bytes of the exchange, none of which is an input's.
    out: Range<usize>,
    inputs: SmallVec<[Input; 3]>,
}

enum Work {
    Elementwise(Kernel),
    Product(PlainDot),
    Fold(PlainFold),
}

enum Input {
    Exchanged(Range<usize>),
    Tensor(usize),
}

impl Call {
    pub fn elementwise(kernel: Kernel, out: Buffer, inputs: &[Buffer]) -> Option<Call> {
        Call::new(Work::Elementwise(kernel), out, inputs)
    }

    pub fn product(dot: PlainDot, out: Buffer, factors: [Buffer; 2]) -> Option<Call> {
        Call::new(Work::Product(dot), out, &factors)
    }

    pub fn fold(fold: PlainFold, totals: Buffer, terms: Buffer) -> Option<Call> {
        Call::new(Work::Fold(fold), totals, &[terms])
    }

    fn new(work: Work, out: Buffer, inputs: &[Buffer]) -> Option<Call> {
        let input = |it: &Buffer| it.in_exchange().map(Input::Exchanged).or_else(|| it.as_tensor().map(Input::Tensor));
        Some(Call { work, out: out.in_exchange()?, inputs: inputs.iter().map(input).collect::<Option<_>>()? })
    }

    /// Those that it reads in place. The code must not write them.
    pub fn tensors(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().filter_map(|input| if let Input::Tensor(index) = *input { Some(index) } else { None })
    }
}

pub(crate) struct Callees<'a> {
    pub calls: &'a [Call],
    /// The bytes of those that the code does not write.
    pub tensors: SmallVec<[&'a [u8]; 16]>,
}

extern "C" fn answer(callees: &Callees<'_>, number: usize, exchange: &mut Exchange) {
    let Call { work, out: place, inputs } = &callees.calls[number];
    let (below, rest) = exchange.0.as_flattened_mut().split_at_mut(place.start);
    let (out, above) = rest.split_at_mut(place.len());
    let input = |index: usize| match inputs.get(index) {
        Some(Input::Exchanged(bytes)) if bytes.start < place.start => &below[bytes.clone()],
        Some(Input::Exchanged(bytes)) => &above[bytes.start - place.end..bytes.end - place.end],
        Some(&Input::Tensor(tensor)) => callees.tensors[tensor],
        None => &[],
    };
    match work {
        Work::Elementwise(kernel) => kernel.apply(out, &[input(0), input(1), input(2)]),
        Work::Product(dot) => dot.run(out, [input(0), input(1)]),
        Work::Fold(fold) => fold.run(out, input(0)),
    }
}

impl Emitter<'_> {
    pub(crate) fn call(&mut self, call: Call) {
        let mut signature = Signature::new(self.builder.func.signature.call_conv);
        signature.params.extend([AbiParam::new(types::I64); 3]);
        let signature = self.builder.import_signature(signature);
        let function = self.builder.ins().iconst(types::I64, (answer as *const ()).expose_provenance() as i64);
        let number = self.builder.ins().iconst(types::I64, self.calls.len() as i64);
        self.builder.ins().call_indirect(signature, function, &[self.callees, number, self.exchange]);
        self.calls.push(call);
    }
}
