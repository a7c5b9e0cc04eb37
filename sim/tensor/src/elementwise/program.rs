//! Runs a chain of elementwise loops block by block, so that what passes between them stays in the nearest cache.

use std::cell::Cell;

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;

use super::kernel::{Inputs, Kernel};
use crate::stream::{Cursor, Lines, Stream};
use crate::{DType, Error, Result, Tensor, View, parallel};

const BLOCK_ELEMENTS: usize = 1024;
/// Elements times steps: enough to outweigh handing them to another thread.
const TASK_WORK: usize = 96 << 10;
const CACHE_LINE: usize = 64;

thread_local! {
    static REGISTERS: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    /// An input where a step reads it, an output where a step writes it.
    Tensor(usize),
    Register(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    pub place: Place,
    /// The bytes of one element.
    pub size: usize,
    /// One element stands for all.
    pub is_uniform: bool,
}

#[derive(Debug)]
pub(super) struct Step {
    pub kernel: Kernel,
    pub inputs: SmallVec<[Operand; 3]>,
    pub out: Operand,
}

#[derive(Debug)]
pub(super) struct Input {
    /// The bytes of one element.
    pub size: usize,
    /// The first of the given tensors that it reads.
    pub tensor: usize,
    pub access: Access,
}

#[derive(Debug)]
pub(super) enum Access {
    Constant(Tensor),
    /// The element at this offset, repeated.
    Uniform(usize),
    /// Read where it lies, from this offset on.
    Contiguous(usize),
    /// Read where it lies, in blocks that end with the view's lines.
    Lines(Box<View>),
    /// Copied to a register, block by block.
    Streamed {
        stream: Box<Stream>,
        register: usize,
    },
}

/// Elementwise operations, fused. Made by a [`Builder`](super::Builder).
#[derive(Debug)]
pub struct Program {
    inputs: Vec<Input>,
    /// With none, the only input is streamed straight into the only output.
    steps: Vec<Step>,
    outputs: SmallVec<[DType; 2]>,
    registers: usize,
    /// The largest size of an element in any register.
    widest: usize,
    block: usize,
    /// Whether any input is read by lines, so that blocks differ in length.
    has_lines: bool,
}

/// A program with the tensors that stand for its inputs.
pub(crate) struct Bound<'a> {
    program: &'a Program,
    tensors: &'a [&'a Tensor],
    /// By input; empty for one that is streamed or read by lines.
    sources: SmallVec<[&'a [u8]; 8]>,
}

type Outputs<'a> = SmallVec<[&'a mut [u8]; 2]>;

impl Program {
    pub(super) fn new(
        inputs: Vec<Input>,
        steps: Vec<Step>,
        outputs: SmallVec<[DType; 2]>,
        registers: usize,
        widest: usize,
    ) -> Program {
        // A block of whole periods lets a broadcast row be loaded once.
        let periods = inputs.iter().filter_map(|input| match &input.access {
            Access::Streamed { stream, .. } => stream.period().filter(|&period| period <= 2 * BLOCK_ELEMENTS),
            _ => None,
        });
        let period = periods.max().unwrap_or(1);
        let block = period * (BLOCK_ELEMENTS / period).max(1);
        let has_lines = inputs.iter().any(|input| matches!(input.access, Access::Lines(_)));
        Program { inputs, steps, outputs, registers, widest, block, has_lines }
    }

    /// The results, each of `dims`, for the tensors that stand for the builder's inputs.
    pub fn run(&self, tensors: &[&Tensor], dims: &[usize]) -> Result<Vec<Tensor>> {
        let count = dims.iter().product();
        let mut results: Vec<Tensor> = self.outputs.iter().map(|&dtype| Tensor::blank(dtype, dims)).collect();
        self.bind(tensors, count)?.fill(&mut results.iter_mut().map(Tensor::bytes_mut).collect::<Outputs<'_>>(), count);
        Ok(results)
    }

    /// As [`Program::run`], for a program with one result.
    #[inline]
    pub fn run_single(&self, tensors: &[&Tensor], dims: &[usize]) -> Result<Tensor> {
        let mut result = Tensor::blank(self.outputs[0], dims);
        let count = result.len();
        self.bind(tensors, count)?.fill(&mut [result.bytes_mut()], count);
        Ok(result)
    }

    #[inline]
    pub(crate) fn bind<'a>(&'a self, tensors: &'a [&'a Tensor], count: usize) -> Result<Bound<'a>> {
        let mut sources = SmallVec::new();
        for input in &self.inputs {
            let part = |offset: usize, len: usize| {
                tensors.get(input.tensor)?.bytes().get(offset * input.size..(offset + len) * input.size)
            };
            let bytes = match &input.access {
                // A slice of an empty array may start beyond its end.
                _ if count == 0 => Some(&[][..]),
                Access::Constant(element) => Some(element.bytes()),
                Access::Uniform(offset) => part(*offset, 1),
                Access::Contiguous(offset) => part(*offset, count),
                Access::Lines(_) | Access::Streamed { .. } => Some(&[][..]),
            };
            sources.push(bytes.ok_or_else(|| Error::new("the operands of an elementwise operation differ in size"))?);
        }
        Ok(Bound { program: self, tensors, sources })
    }
}

impl Bound<'_> {
    #[inline]
    fn fill(&self, outputs: &mut [&mut [u8]], count: usize) {
        let work = self.program.steps.len() + self.program.inputs.len();
        match &self.program.steps[..] {
            _ if count == 0 => {}
            _ if count * work >= 2 * TASK_WORK => self.share_out(outputs, count, TASK_WORK / work),
            [step] if self.program.registers == 0 && !self.program.has_lines => {
                Block { sources: &self.sources, stride: 0, done: 0, len: count }.run(step, &mut [], outputs);
            }
            _ => self.fill_range(outputs, 0, count),
        }
    }

    fn share_out(&self, outputs: &mut [&mut [u8]], count: usize, least_per_task: usize) {
        /// Long tasks let the memory stream, and with this many no thread waits long for the last.
        const TASKS_FOR_EACH_THREAD: usize = 8;
        let even_share = count.div_ceil(TASKS_FOR_EACH_THREAD * parallel::threads()).min(64 * least_per_task);
        let per_task = least_per_task.max(even_share).next_multiple_of(self.program.block);
        let sizes = self.program.outputs.iter().map(|dtype| per_task * dtype.size());
        let mut pieces: Vec<_> = outputs.iter_mut().zip(sizes).map(|(bytes, size)| bytes.chunks_mut(size)).collect();
        let task = |start| (start, pieces.iter_mut().flat_map(Iterator::next).collect::<Outputs<'_>>());
        parallel::for_each((0..count).step_by(per_task).map(task), |(start, mut outputs)| {
            self.fill_range(&mut outputs, start, per_task.min(count - start));
        });
    }

    /// Fills `outputs`, which begin at element `first`, on this thread.
    pub(crate) fn fill_range(&self, outputs: &mut [&mut [u8]], first: usize, count: usize) {
        let program = self.program;
        if let ([], [Input { access: Access::Streamed { stream, .. }, size, .. }]) = (&*program.steps, &*program.inputs)
        {
            return Cursor::new(stream, self.tensors, first).read(&mut outputs[0][..count * size], *size);
        }
        let stride = (program.block.min(count) * program.widest).next_multiple_of(CACHE_LINE);
        let mut words = REGISTERS.take();
        let needed = (program.registers * stride + CACHE_LINE) / 8;
        if words.len() < needed {
            words.resize(needed, 0);
        }
        let misaligned = words.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let registers = &mut cast_slice_mut(&mut words)[misaligned..];
        let (mut sources, mut changing, mut in_place) =
            (SmallVec::<[_; 8]>::from_slice(&self.sources), Vec::new(), Vec::new());
        for (index, input) in program.inputs.iter().enumerate() {
            match &input.access {
                Access::Constant(_) | Access::Uniform(_) | Access::Contiguous(_) => {}
                Access::Lines(view) => {
                    in_place.push((index, Lines::new(self.tensors[input.tensor].bytes(), view, first)))
                }
                Access::Streamed { stream, register } => {
                    let mut cursor = Cursor::new(stream, &self.tensors[input.tensor..], first);
                    let repeats = || stream.period().is_some_and(|period| program.block.is_multiple_of(period));
                    if !program.has_lines && (count <= program.block || repeats()) {
                        let len = program.block.min(count);
                        cursor.read(&mut registers[register * stride..][..len * input.size], input.size);
                    } else {
                        changing.push((cursor, register * stride, input.size));
                    }
                }
            }
        }
        let mut done = 0;
        while done < count {
            let len = in_place
                .iter()
                .map(|(_, lines)| lines.left_in_line())
                .fold(program.block.min(count - done), usize::min);
            for (cursor, place, size) in &mut changing {
                cursor.read(&mut registers[*place..][..len * *size], *size);
            }
            for (index, lines) in &mut in_place {
                sources[*index] = lines.lend(len, program.inputs[*index].size);
            }
            for (index, input) in program.inputs.iter().enumerate() {
                if let Access::Contiguous(_) = input.access {
                    sources[index] = &self.sources[index][(first + done) * input.size..];
                }
            }
            let block = Block { sources: &sources, stride, done, len };
            for step in &program.steps {
                block.run(step, registers, outputs);
            }
            done += len;
        }
        REGISTERS.set(words);
    }
}

struct Block<'a> {
    /// By input, from where the block begins.
    sources: &'a [&'a [u8]],
    /// The bytes from one register to the next.
    stride: usize,
    /// Where the block begins in the outputs.
    done: usize,
    len: usize,
}

impl Block<'_> {
    #[inline(always)]
    fn run(&self, step: &Step, registers: &mut [u8], outputs: &mut [&mut [u8]]) {
        let (below, out, above): (&[u8], _, &[u8]) = match step.out.place {
            Place::Register(register) => {
                let (below, rest) = registers.split_at_mut(register * self.stride);
                let (out, above) = rest.split_at_mut(self.stride);
                (below, out, above)
            }
            Place::Tensor(index) => (registers, &mut outputs[index][self.done * step.out.size..], &[]),
        };
        let mut inputs: Inputs<'_> = [&[]; 3];
        for (input, operand) in inputs.iter_mut().zip(&step.inputs) {
            let bytes = match operand.place {
                Place::Register(register) if register * self.stride < below.len() => &below[register * self.stride..],
                Place::Register(register) => &above[(register - 1) * self.stride - below.len()..],
                Place::Tensor(index) => self.sources[index],
            };
            *input = &bytes[..self.bytes_of(operand)];
        }
        step.kernel.apply(&mut out[..self.bytes_of(&step.out)], &inputs);
    }

    #[inline(always)]
    fn bytes_of(&self, operand: &Operand) -> usize {
        if operand.is_uniform { operand.size } else { self.len * operand.size }
    }
}
