//! Turns an expression of elementwise operations into the steps and registers of a [`Program`].

use smallvec::{SmallVec, smallvec};

use super::kernel::Kernel;
use super::program::{Access, Input, Operand, Place, Program, Step};
use super::{Op, binary, convert, pick};
use crate::spec::BinaryOp;
use crate::{DType, Result, Stream, Tensor, View};

/// A value of the expression. It is held in the wide form of its type, rounded to that type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    node: usize,
    dtype: DType,
    /// The node that has it as it is stored, if it comes straight from an input.
    stored: Option<usize>,
}

enum Source {
    Input(usize),
    Computed(Kernel, SmallVec<[usize; 3]>),
}

struct Node {
    source: Source,
    /// The bytes of one element.
    size: usize,
    is_uniform: bool,
}

impl Node {
    fn operands(&self) -> &[usize] {
        if let Source::Computed(_, operands) = &self.source { operands } else { &[] }
    }

    fn at(&self, place: Place) -> Operand {
        Operand { place, size: self.size, is_uniform: self.is_uniform }
    }
}

#[derive(Default)]
pub struct Builder {
    nodes: Vec<Node>,
    inputs: Vec<Input>,
    tensors: usize,
}

impl Builder {
    /// The next tensor that [`Program::run`] is given, read whole or through a view. Only the order of a view's
    /// elements counts, not its dimensions.
    pub fn input(&mut self, dtype: DType, view: Option<&View>) -> Term {
        let access = match view.filter(|view| !view.is_empty()) {
            None => Access::Contiguous(0),
            Some(view) if view.merged().iter().all(|run| run.1 == 0) => Access::Uniform(view.offset),
            Some(view) if view.is_contiguous() => Access::Contiguous(view.offset),
            Some(view) => return self.streamed(dtype, Stream::Viewed { tensor: 0, view: view.clone() }, 1),
        };
        self.load(dtype, access, 1)
    }

    /// An input that is made of the next few tensors.
    pub fn streamed(&mut self, dtype: DType, stream: Stream, tensors: usize) -> Term {
        self.load(dtype, Access::Streamed { stream: Box::new(stream), register: 0 }, tensors)
    }

    /// Those of the next tensor's first `len` elements that the `s32` or `u32` `indices` name. One beyond is moved back in.
    pub fn picked(&mut self, dtype: DType, len: usize, indices: Term) -> Term {
        // To the program, the table is one large element that stands for all.
        let table = self.add_input(len * dtype.size(), Access::Uniform(0), 1);
        let stored = self.push(pick::kernel(dtype, indices.dtype), &[table, indices.node], dtype);
        self.widened(stored, dtype)
    }

    /// One element, repeated.
    pub fn constant(&mut self, element: &Tensor) -> Term {
        self.load(element.dtype(), Access::Constant(element.clone()), 0)
    }

    fn load(&mut self, dtype: DType, access: Access, tensors: usize) -> Term {
        let stored = self.add_input(dtype.size(), access, tensors);
        self.widened(stored, dtype)
    }

    fn add_input(&mut self, size: usize, access: Access, tensors: usize) -> usize {
        let is_uniform = matches!(access, Access::Constant(_) | Access::Uniform(_));
        self.nodes.push(Node { source: Source::Input(self.inputs.len()), size, is_uniform });
        self.inputs.push(Input { size, tensor: self.tensors, access });
        self.tensors += tensors;
        self.nodes.len() - 1
    }

    fn widened(&mut self, stored: usize, dtype: DType) -> Term {
        Term { node: self.then(stored, convert::widen(dtype), dtype.wide()), dtype, stored: Some(stored) }
    }

    fn push(&mut self, kernel: Kernel, operands: &[usize], dtype: DType) -> usize {
        let is_uniform = operands.iter().all(|&operand| self.nodes[operand].is_uniform);
        let source = Source::Computed(kernel, SmallVec::from_slice(operands));
        self.nodes.push(Node { source, size: dtype.size(), is_uniform });
        self.nodes.len() - 1
    }

    fn then(&mut self, node: usize, kernel: Option<Kernel>, dtype: DType) -> usize {
        kernel.map_or(node, |kernel| self.push(kernel, &[node], dtype))
    }

    /// The result of `op`, as `dtype`.
    pub fn apply(&mut self, op: Op, operands: &[Term], dtype: DType) -> Result<Term> {
        if dtype == DType::String || operands.iter().any(|term| term.dtype == DType::String) {
            return Err(op.undefined_for(DType::String));
        }
        match (op, operands) {
            (Op::Convert, &[x]) => Ok(self.convert(x, dtype)),
            (Op::Bitcast, &[x]) if x.dtype.bits() == dtype.bits() && dtype.bits() >= 32 => Ok(Term { dtype, ..x }),
            (Op::Clamp, &[low, x, high]) => {
                let raised = self.apply(Op::Binary(BinaryOp::Maximum), &[low, x], dtype)?;
                self.apply(Op::Binary(BinaryOp::Minimum), &[raised, high], dtype)
            }
            _ => self.compute(op, operands, dtype),
        }
    }

    fn compute(&mut self, op: Op, operands: &[Term], dtype: DType) -> Result<Term> {
        let (condition, values) = operands.split_at(usize::from(op == Op::Select));
        let widest = values.iter().map(|term| term.dtype).max_by_key(|dtype| dtype.bits()).unwrap_or(dtype);
        let mixed = values.iter().any(|term| term.dtype != widest);
        let common = if mixed || op.yields(widest).bits() < dtype.bits() { widest.wide() } else { widest };
        let kernel = op.kernel(common).ok_or_else(|| op.undefined_for(common))?;
        let mut nodes: SmallVec<[usize; 3]> = condition.iter().map(|term| term.node).collect();
        nodes.extend(values.iter().map(|&term| self.convert(term, common).node));
        let yielded = op.yields(common);
        let node = self.push(kernel, &nodes, yielded.wide());
        let picks_an_operand = matches!(op, Op::Select | Op::Binary(BinaryOp::Maximum | BinaryOp::Minimum));
        let exact = if picks_an_operand { yielded } else { yielded.wide() };
        Ok(self.convert(Term { node, dtype: exact, stored: None }, dtype))
    }

    fn convert(&mut self, x: Term, dtype: DType) -> Term {
        if x.dtype == dtype {
            return x;
        }
        let cast = self.then(x.node, convert::cast(x.dtype, dtype), dtype.wide());
        Term { node: self.then(cast, convert::round(dtype), dtype.wide()), dtype, stored: None }
    }

    /// The program that stores `results`.
    pub fn finish(mut self, results: &[Term]) -> Program {
        if let ([Term { stored: Some(_), dtype, .. }], [Input { access: Access::Streamed { stream, .. }, .. }]) =
            (results, &self.inputs[..])
            && stream.period().is_none()
        {
            return Program::new(self.inputs, Vec::new(), smallvec![*dtype], 0, 1);
        }
        self.read_long_lines_in_place();
        let mut is_read = vec![false; self.nodes.len()];
        self.nodes.iter().flat_map(Node::operands).for_each(|&operand| is_read[operand] = true);
        let mut stores = Vec::new();
        for result in results {
            let narrowed =
                result.stored.unwrap_or_else(|| self.then(result.node, convert::narrow(result.dtype), result.dtype));
            let is_shared =
                is_read.get(narrowed) == Some(&true) || results.iter().filter(|it| it.node == narrowed).count() > 1;
            let is_input = matches!(self.nodes[narrowed].source, Source::Input(_));
            let needs_copy = is_shared || is_input || self.nodes[narrowed].is_uniform;
            let store = self.then(narrowed, needs_copy.then(|| binary::copy(result.dtype)), result.dtype);
            self.nodes[store].is_uniform = false;
            stores.push(store);
        }
        let (mut places, mut last_use) = (vec![None; self.nodes.len()], vec![None; self.nodes.len()]);
        stores.iter().enumerate().for_each(|(index, &store)| places[store] = Some(Place::Tensor(index)));
        for (user, node) in self.nodes.iter().enumerate().rev() {
            if places[user].is_some() || last_use[user].is_some() {
                node.operands().iter().for_each(|&operand| _ = last_use[operand].get_or_insert(user));
            }
        }
        let (steps, registers) = self.assign_registers(places, &last_use);
        let may_take_register = |node: &&Node| !(node.is_uniform && matches!(node.source, Source::Input(_)));
        let widest = self.nodes.iter().filter(may_take_register).map(|node| node.size).max().unwrap_or(1);
        Program::new(self.inputs, steps, results.iter().map(|term| term.dtype).collect(), registers, widest)
    }

    /// That spares a stencil the copies of its shifted slices, but cuts every step's blocks short.
    fn read_long_lines_in_place(&mut self) {
        /// Copying so many elements takes about as long as starting and ending a step.
        const ELEMENTS_PER_STEP: usize = 128;
        let long_lines = |input: &Input| {
            let Access::Streamed { stream, .. } = &input.access else { return None };
            let Stream::Viewed { view, .. } = &**stream else { return None };
            let (len, stride) = *view.merged().last()?;
            (stride == 1 && len >= ELEMENTS_PER_STEP && stream.period() == Some(view.len()))
                .then(|| (len, view.clone()))
        };
        let spared: usize = self.inputs.iter().filter_map(long_lines).map(|(len, _)| len).sum();
        if spared >= ELEMENTS_PER_STEP * (self.nodes.len() - self.inputs.len()) {
            for input in &mut self.inputs {
                if let Some((_, view)) = long_lines(input) {
                    input.access = Access::Lines(Box::new(view));
                }
            }
        }
    }

    /// A register serves again once its value has been read for the last time, so few stay in the cache.
    fn assign_registers(&mut self, mut places: Vec<Option<Place>>, last_use: &[Option<usize>]) -> (Vec<Step>, usize) {
        let (mut steps, mut free, mut registers) = (Vec::new(), Vec::new(), 0);
        for (index, node) in self.nodes.iter().enumerate() {
            let (kernel, operands) = match &node.source {
                // A streamed input keeps its register for good, since it may be loaded only once.
                Source::Input(input) => {
                    places[index] = Some(match &mut self.inputs[*input].access {
                        Access::Streamed { register, .. } => {
                            (*register, registers) = (registers, registers + 1);
                            Place::Register(*register)
                        }
                        _ => Place::Tensor(*input),
                    });
                    continue;
                }
                Source::Computed(..) if places[index].is_none() && last_use[index].is_none() => continue,
                Source::Computed(kernel, operands) => (*kernel, operands),
            };
            let out = *places[index].get_or_insert_with(|| {
                Place::Register(free.pop().unwrap_or_else(|| {
                    registers += 1;
                    registers - 1
                }))
            });
            let inputs = operands.iter().filter_map(|&it| Some(self.nodes[it].at(places[it]?))).collect();
            steps.push(Step { kernel, inputs, out: node.at(out) });
            for &operand in operands.iter().filter(|&&operand| last_use[operand] == Some(index)) {
                if let (Some(Place::Register(register)), Source::Computed(..)) =
                    (places[operand].take(), &self.nodes[operand].source)
                {
                    free.push(register);
                }
            }
        }
        (steps, registers)
    }
}
