//! The steps of a plan, and their interpreter.

use std::mem::take;

use smallvec::SmallVec;
use tpusim_tensor::combine::{Combiner, WindowUpdate};
use tpusim_tensor::elementwise::Program;
use tpusim_tensor::product::{self, Factor, PlainDot};
use tpusim_tensor::spec::{BinaryOp, DotDims};
use tpusim_tensor::{DType, Dims, Tensor, View, reduce};

use super::Site;
use crate::eval::control::blame;
use crate::eval::{Evaluator, part};
use crate::{Error, Result, Value};

/// This many live on the stack, so that a small loop's trip allocates nothing for them.
const FEW_TEMPORARIES: usize = 2;

#[derive(Default)]
pub(super) struct Steps {
    pub steps: Vec<Step>,
    pub constants: Vec<Value>,
    pub temporaries: usize,
}

pub(super) struct Step {
    pub action: Action,
    pub inputs: SmallVec<[Input; 4]>,
    pub output: Location,
    /// Only [`Action::Several`] has any.
    pub further_outputs: Vec<Location>,
    pub site: Site,
}

pub(super) enum Action {
    /// Hands its one input on; with none, it empties the output.
    Move,
    Tuple,
    Part(usize),
    /// Any instruction, as it stands.
    Evaluate,
    Array(Kernel),
    Several(Box<SeveralResults>),
    Update(Box<Update>),
}

/// Work on arrays whose sizes are known in advance.
pub(super) enum Kernel {
    Read(View),
    Loop(Box<Program>, Dims),
    Dot(Box<([View; 2], DotDims)>, DType),
    PlainDot(Box<PlainDot>),
    Reduce(Box<Reduction>),
    ArgExtreme { largest: bool },
}

/// A loop with more than one result.
pub(super) struct SeveralResults {
    pub program: Program,
    pub input_types: Vec<DType>,
    /// Each one's dimensions, and the inputs that it follows from.
    pub results: Vec<(Dims, Vec<usize>)>,
}

/// Its first input is what it updates. The others are the program's.
pub(super) struct Update {
    pub program: Program,
    pub update: WindowUpdate,
}

/// Its last input is the initial value.
pub(super) struct Reduction {
    /// Yields the elements from the other inputs. Without it they are the first input.
    pub program: Option<Program>,
    pub dims: Dims,
    pub axes: Dims,
    pub op: BinaryOp,
}

#[derive(Clone, Copy)]
pub(super) struct Input {
    pub location: Location,
    /// Nothing reads it afterwards.
    pub is_last: bool,
    /// The number of elements that a [`Kernel`] was prepared for.
    pub len: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Location {
    Slot(usize),
    Temporary(usize),
    Constant(usize),
}

impl Steps {
    pub fn run(&self, slots: &mut [Value], evaluator: Evaluator<'_>) -> Result<()> {
        if self.temporaries <= FEW_TEMPORARIES {
            self.run_with(slots, &mut [const { Value::Absent }; FEW_TEMPORARIES], evaluator)
        } else {
            self.run_with(slots, &mut vec![Value::Absent; self.temporaries], evaluator)
        }
    }

    /// The `given` values are the first temporaries.
    pub fn run_given(&self, mut given: Vec<Value>, slots: &mut [Value], evaluator: Evaluator<'_>) -> Result<()> {
        given.resize(self.temporaries, Value::Absent);
        self.run_with(slots, &mut given, evaluator)
    }

    fn run_with(&self, slots: &mut [Value], temporaries: &mut [Value], evaluator: Evaluator<'_>) -> Result<()> {
        let mut store = Store { slots, temporaries, constants: &self.constants };
        for step in &self.steps {
            let within = || &evaluator.computations[step.site.0];
            let value = match &step.action {
                Action::Move => step.inputs.first().map(|&input| store.fetch(input)).unwrap_or_default(),
                Action::Tuple => Value::Tuple(step.inputs.iter().map(|&input| store.fetch(input)).collect()),
                Action::Part(index) => part(store.get(step.inputs[0].location), *index),
                Action::Evaluate => {
                    let mut operands: SmallVec<[Value; 4]> = SmallVec::new();
                    step.inputs.iter().for_each(|&input| operands.push(store.fetch(input)));
                    evaluator.instruction(within(), &within()[step.site.1], &mut operands)?
                }
                Action::Array(kernel) => {
                    kernel.run(&step.inputs, &store).map_err(|error| blame(&within()[step.site.1], error))?
                }
                Action::Update(update) => {
                    update.run(&step.inputs, &mut store).map_err(|error| blame(&within()[step.site.1], error))?
                }
                Action::Several(several) => {
                    let values =
                        several.run(&step.inputs, &store).map_err(|error| blame(&within()[step.site.1], error))?;
                    store.release(&step.inputs);
                    let outputs = std::iter::once(&step.output).chain(&step.further_outputs);
                    outputs.zip(values).for_each(|(&location, value)| store.set(location, value));
                    continue;
                }
            };
            if let Action::Part(_) | Action::Array(_) | Action::Update(_) = step.action {
                store.release(&step.inputs);
            }
            store.set(step.output, value);
        }
        Ok(())
    }
}

impl Kernel {
    #[inline]
    fn run(&self, inputs: &[Input], store: &Store<'_>) -> Result<Value> {
        let Some(tensors) = store.tensors(inputs)? else { return Ok(Value::Absent) };
        Ok(Value::Array(match self {
            Kernel::Read(view) => tensors[0].read(view),
            Kernel::Loop(program, dims) => program.run_single(&tensors, dims)?,
            Kernel::Dot(dot, dtype) => {
                let [lhs, rhs] = [0, 1].map(|side| Factor { tensor: tensors[side], view: &dot.0[side] });
                product::dot(lhs, rhs, &dot.1, *dtype)
            }
            Kernel::PlainDot(dot) => {
                let mut result = Tensor::blank(dot.dtype(), dot.dims());
                dot.run(result.bytes_mut(), [tensors[0].bytes(), tensors[1].bytes()]);
                result
            }
            Kernel::Reduce(reduction) => reduction.run(&tensors)?,
            Kernel::ArgExtreme { largest } => {
                return Ok(Value::Tuple(reduce::arg_extreme(tensors[0], *largest).map(Value::Array).into()));
            }
        }))
    }
}

impl SeveralResults {
    /// A result is absent only if one of its own inputs is. Zeros stand in for those.
    fn run(&self, inputs: &[Input], store: &Store<'_>) -> Result<Vec<Value>> {
        let given: SmallVec<[Option<&Tensor>; 8]> = inputs.iter().map(|&it| store.tensor(it)).collect::<Result<_>>()?;
        let is_known = |(_, reads): &(Dims, Vec<usize>)| reads.iter().all(|&input| given[input].is_some());
        if !self.results.iter().any(is_known) {
            return Ok(vec![Value::Absent; self.results.len()]);
        }
        let absent = (0..given.len()).filter(|&input| given[input].is_none());
        let zeros = Vec::from_iter(absent.map(|input| Tensor::zeros(self.input_types[input], &[inputs[input].len])));
        let mut zeros = zeros.iter();
        let tensors: SmallVec<[&Tensor; 8]> =
            given.iter().filter_map(|tensor| tensor.or_else(|| zeros.next())).collect();
        let value = |(x, result): (Tensor, _)| {
            if is_known(result) { Value::Array(x.reshaped(&result.0)) } else { Value::Absent }
        };
        Ok(self.program.run(&tensors, &self.results[0].0)?.into_iter().zip(&self.results).map(value).collect())
    }
}

impl Update {
    fn run(&self, inputs: &[Input], store: &mut Store<'_>) -> Result<Value> {
        let Some(mut target) = store.tensor(inputs[0])?.cloned() else { return Ok(Value::Absent) };
        store.release(&inputs[..1]);
        let Some(tensors) = store.tensors(&inputs[1..])? else { return Ok(Value::Absent) };
        self.update.run(&mut target, &self.program, &tensors)?;
        Ok(Value::Array(target))
    }
}

impl Reduction {
    fn run(&self, tensors: &[&Tensor]) -> Result<Tensor> {
        let (Reduction { dims, axes, op, .. }, init) = (self, tensors[tensors.len() - 1]);
        let Some(program) = &self.program else {
            let x = tensors[0].clone().reshaped(dims);
            return Ok(reduce::reduce(&[x], std::slice::from_ref(init), axes, Combiner::Binary(*op))?.remove(0));
        };
        reduce::reduce_yield((program, tensors), dims, init, axes, *op)
    }
}

struct Store<'a> {
    slots: &'a mut [Value],
    temporaries: &'a mut [Value],
    constants: &'a [Value],
}

impl Store<'_> {
    #[inline]
    fn get(&self, location: Location) -> &Value {
        match location {
            Location::Slot(index) => &self.slots[index],
            Location::Temporary(index) => &self.temporaries[index],
            Location::Constant(index) => &self.constants[index],
        }
    }

    /// `None` if it is absent.
    #[inline(always)]
    fn tensor(&self, input: Input) -> Result<Option<&Tensor>> {
        match self.get(input.location) {
            Value::Array(tensor) if tensor.len() == input.len => Ok(Some(tensor)),
            Value::Array(_) => Err(Error::new("an operand is smaller than its shape, which has no bounds")),
            _ => Ok(None),
        }
    }

    /// `None` if any is absent.
    #[inline(always)]
    fn tensors(&self, inputs: &[Input]) -> Result<Option<SmallVec<[&Tensor; 8]>>> {
        let mut tensors = SmallVec::new();
        for &input in inputs {
            let Some(tensor) = self.tensor(input)? else { return Ok(None) };
            tensors.push(tensor);
        }
        Ok(Some(tensors))
    }

    #[inline(always)]
    fn set(&mut self, location: Location, value: Value) {
        match location {
            Location::Slot(index) => self.slots[index] = value,
            Location::Temporary(index) => self.temporaries[index] = value,
            Location::Constant(_) => {}
        }
    }

    /// Frees the inputs that have been read for the last time.
    #[inline]
    fn release(&mut self, inputs: &[Input]) {
        inputs.iter().filter(|input| input.is_last).for_each(|input| self.set(input.location, Value::Absent));
    }

    #[inline]
    fn fetch(&mut self, input: Input) -> Value {
        match input.location {
            Location::Slot(index) if input.is_last => take(&mut self.slots[index]),
            Location::Temporary(index) if input.is_last => take(&mut self.temporaries[index]),
            location => self.get(location).clone(),
        }
    }
}
