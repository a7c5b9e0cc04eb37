//! Calls from the code to the kernels, for what it has no instructions of its own.

use bytemuck::{cast_slice, cast_slice_mut};
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, types};
use smallvec::SmallVec;
use tpusim_tensor::elementwise::Kernel;
use tpusim_tensor::product::PlainDot;

use crate::{Emitter, MOST_ELEMENTS};

/// Where the code and a kernel meet: a row for the result, and one for each operand.
#[repr(C, align(64))]
pub(crate) struct Exchange([[u64; MOST_ELEMENTS]; Exchange::ROWS]);

impl Exchange {
    pub const ROWS: usize = 4;
    pub const ROW_BYTES: usize = size_of::<Exchange>() / Exchange::ROWS;
}

impl Default for Exchange {
    fn default() -> Exchange {
        Exchange([[0; MOST_ELEMENTS]; Exchange::ROWS])
    }
}

pub(crate) enum Call {
    /// With how much of each row counts.
    Elementwise { kernel: Kernel, bytes: [usize; Exchange::ROWS] },
    /// With the tensor of each factor that is not in its row.
    Product { dot: PlainDot, tensors: [Option<usize>; 2] },
}

impl Call {
    /// Those that it reads in place. The code must not write them.
    pub fn tensors(&self) -> impl Iterator<Item = usize> {
        if let Call::Product { tensors, .. } = self { *tensors } else { [None; 2] }.into_iter().flatten()
    }
}

pub(crate) struct Callees<'a> {
    pub calls: &'a [Call],
    /// The bytes of those that the code does not write.
    pub tensors: SmallVec<[&'a [u8]; 16]>,
}

extern "C" fn answer(callees: &Callees<'_>, number: usize, Exchange([out, rows @ ..]): &mut Exchange) {
    let (out, row) = (cast_slice_mut(out), |index: usize| cast_slice(&rows[index]));
    match &callees.calls[number] {
        Call::Elementwise { kernel, bytes } => {
            kernel.apply(&mut out[..bytes[0]], &[0, 1, 2].map(|index| &row(index)[..bytes[index + 1]]));
        }
        Call::Product { dot, tensors } => {
            dot.run(out, [0, 1].map(|side| tensors[side].map_or(row(side), |tensor| callees.tensors[tensor])));
        }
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
