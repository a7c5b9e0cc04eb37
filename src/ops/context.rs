//! What an op's definition is given: its inputs, its attributes, and the variables behind its handles.

use std::cell::{Cell, RefCell};

use indexmap::IndexSet;
use smallvec::SmallVec;
use tpusim_hlo::ComputationId;
use tpusim_tensor::{DType, Dims, Tensor};

use super::builder::{Ints, resolve_axis};
use super::call_module::FunctionCompiler;
use super::{Builder, CellRef, Extent, Extents, Item, Mode, Val, Value};
use crate::error::bail;
use crate::graph::{FromAttr, Name, Node};
use crate::{Error, Result};

/// What ops read and write while a program is built.
#[derive(Default)]
pub(crate) struct Trace {
    /// The present contents of variables, TensorArrays, stacks and random streams.
    pub cells: RefCell<Vec<Item>>,
    pub replicas: usize,
    /// Which of the worlds of shape inference this is. Without one, a size that depends on data is an error.
    pub world: Option<World>,
    /// Whether the outcome depends on the world.
    pub has_guessed: Cell<bool>,
    /// The gradients that a TensorArray can have: of which part of its cell, and for which `source`.
    pub(super) gradient_sources: RefCell<IndexSet<(usize, Name)>>,
}

impl Trace {
    pub fn new(replicas: usize, world: Option<World>) -> Trace {
        Trace { replicas, world, ..Trace::default() }
    }

    pub fn add_cell(&self, contents: Item) -> CellRef {
        let mut cells = self.cells.borrow_mut();
        cells.push(contents);
        CellRef { index: cells.len() - 1, part: 0 }
    }

    pub fn cell(&self, cell: CellRef) -> Item {
        self.cells.borrow().get(cell.index).cloned().unwrap_or(Item::Absent)
    }

    pub fn set_cell(&self, cell: CellRef, contents: Item) {
        if let Some(place) = self.cells.borrow_mut().get_mut(cell.index) {
            *place = contents;
        }
    }

    /// The world, for one whose answer will depend on it.
    pub fn guess(&self) -> Option<World> {
        self.has_guessed.set(true);
        self.world
    }
}

/// One way to choose what depends on data. A shape that comes out the same in all worlds does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct World(usize);

impl World {
    pub const ALL: [World; 4] = [World(0), World(1), World(2), World(3)];

    pub fn size(self, at_most: usize) -> usize {
        [at_most, at_most.saturating_sub(1), at_most.min(1), at_most.min(2)][self.0]
    }

    /// Operands differ from each other too, lest the distance between two be the same in all worlds.
    fn operand(self, input: usize) -> usize {
        [2 * (input + 1), input + 1, 1, 2][self.0]
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub builder: &'a Builder,
    pub node: &'a Node,
    pub items: &'a [Item],
    /// The node's random stream, if it draws from one.
    pub stream: Option<&'a Item>,
    /// Absent while the host runs an op.
    pub trace: Option<&'a Trace>,
    /// The functions that the op applies, in the order of its entry in the registry.
    pub computations: &'a [ComputationId],
    /// For an op that compiles functions itself. Constant folding has none.
    pub compiler: Option<FunctionCompiler<'a>>,
}

impl<'a> Context<'a> {
    pub fn new(builder: &'a Builder, node: &'a Node, items: &'a [Item]) -> Context<'a> {
        Context { builder, node, items, stream: None, trace: None, computations: &[], compiler: None }
    }

    /// Where TensorFlow's CPU kernel and XLA differ, as on an index that is out of range, this says which to follow.
    pub fn on_device(self) -> bool {
        self.builder.mode() == Mode::Lower
    }

    pub fn input_count(self) -> usize {
        self.items.len()
    }

    pub fn item(self, input: usize) -> Result<&'a Item> {
        self.items.get(input).ok_or_else(|| Error::invalid(format!("input {input} is missing")))
    }

    pub fn input(self, input: usize) -> Val<'a> {
        self.builder.attempt(|| self.item(input)?.tensor(self.builder))
    }

    /// The first `N` inputs: `let [x, y] = cx.inputs()`.
    pub fn inputs<const N: usize>(self) -> [Val<'a>; N] {
        std::array::from_fn(|input| self.input(input))
    }

    pub fn input_list(self, inputs: std::ops::Range<usize>) -> Vec<Val<'a>> {
        inputs.map(|input| self.input(input)).collect()
    }

    pub fn attr<T: FromAttr<'a>>(self, name: &str) -> Result<T> {
        self.node.attrs.get(name)
    }

    /// For an attribute that only some of the ops that share a definition have.
    pub fn attr_or<T: FromAttr<'a>>(self, name: &str, default: T) -> Result<T> {
        Ok(self.node.attrs.optional(name)?.unwrap_or(default))
    }

    /// The value of an input that the op's entry in the registry lists as constant.
    pub fn constant(self, input: usize) -> Result<Tensor> {
        let val = self.input(input);
        if let Some(tensor) = val.known()? {
            return Ok(tensor);
        }
        if let Some(tensor) = val.settled() {
            return Ok(tensor);
        }
        if let Some(tensor) = val.compiled_in()? {
            return Ok(tensor);
        }
        match self.trace.and_then(Trace::guess).map(|world| world.operand(input)) {
            Some(guess) if val.dtype().is_integer() && val.is_small() => {
                let all: Vec<i64> = val.known_elements()?.iter().map(|known| known.unwrap_or(guess as i64)).collect();
                Some(Tensor::from_i64s(val.dtype(), &val.dims()?, &all))
            }
            Some(guess) => val.full_like(guess).known()?,
            None => None,
        }
        .ok_or_else(|| {
            Error::invalid(format!(
                "input {input} decides a shape, so it must be known before the program runs, but it depends on data"
            ))
        })
    }

    /// The length that the integer scalar `size` gives, from 0 to `at_most`. On the device it may be bounded.
    pub fn extent(self, size: Val<'a>, at_most: usize) -> Result<Extent<'a>> {
        if self.builder.compiles_sizes_in() && size.if_compiled_in().is_some() {
            return Extent::up_to(size, at_most);
        }
        self.extent_from_data(size, at_most)
    }

    /// As [`extent`](Self::extent), for a count of elements, which shape inference never takes from the arguments.
    pub fn extent_from_data(self, size: Val<'a>, at_most: usize) -> Result<Extent<'a>> {
        if self.on_device() || size.known()?.is_some() {
            return Extent::up_to(size, at_most);
        }
        self.size_from_data(at_most).map(Extent::fixed)
    }

    /// The length that the integer scalar `size` gives, on the device, if it has a bound of its own.
    pub fn bounded_extent(self, size: Val<'a>) -> Result<Option<Extent<'a>>> {
        if !self.on_device() {
            return Ok(None);
        }
        let bound = size.known()?.map_or(size.range(0).high, |known| known.to_f64_vec()[0]);
        (0.0..=f64::from(i32::MAX)).contains(&bound).then(|| Extent::up_to(size, bound as usize)).transpose()
    }

    /// The lengths that an input lists, in which `None` is -1. One that is not known must have a bound.
    pub fn open_extents(self, input: usize) -> Result<SmallVec<[Option<Extent<'a>>; 4]>> {
        let fixed = |size: i64| match usize::try_from(size) {
            Ok(size) => Ok(Some(Extent::fixed(size))),
            Err(_) if size == -1 => Ok(None),
            Err(_) => bail!("input {input} must not be negative, but holds {size}"),
        };
        let sizes = self.input(input);
        if !self.on_device() || !sizes.dtype().is_integer() || sizes.is_bounded() || sizes.known()?.is_some() {
            return self.ints(input)?.into_iter().map(fixed).collect();
        }
        let sizes = sizes.reshape(&[sizes.elements()?]);
        let extent = |(index, known): (usize, Option<i64>)| {
            let size = sizes.index_axis(0, index);
            if let Some(known) = known {
                return fixed(known);
            }
            if let Some(extent) = self.bounded_extent(size)? {
                return Ok(Some(extent));
            }
            match size.compiled_in()? {
                Some(value) => fixed(value.to_i64_vec()[0]),
                None => bail!(
                    "input {input} decides a shape, but it depends on data and has no bound; give it one with tf.minimum"
                ),
            }
        };
        sizes.known_elements()?.into_iter().enumerate().map(extent).collect()
    }

    /// An input that is a shape, or a count.
    pub fn extents(self, input: usize) -> Result<Extents<'a>> {
        let extents: Option<Extents> = self.open_extents(input)?.into_iter().collect();
        extents.ok_or_else(|| Error::invalid(format!("input {input} must not be negative, but holds -1")))
    }

    pub fn count(self, input: usize) -> Result<Extent<'a>> {
        match self.extents(input)?[..] {
            [count] => Ok(count),
            ref all => bail!("input {input} should be one integer, not {}", all.len()),
        }
    }

    /// The elements of a constant input of integers, of any rank.
    pub fn ints(self, input: usize) -> Result<Ints> {
        let tensor = self.constant(input)?;
        if !tensor.dtype().is_integer() {
            bail!("input {input} should hold integers, not {}", tensor.dtype());
        }
        Ok(tensor.to_i64_vec().into())
    }

    pub fn int(self, input: usize) -> Result<i64> {
        match self.ints(input)?[..] {
            [value] => Ok(value),
            ref values => bail!("input {input} should be one integer, not {}", values.len()),
        }
    }

    /// A constant input that is a count.
    pub fn size(self, input: usize) -> Result<usize> {
        let value = self.int(input)?;
        usize::try_from(value)
            .map_err(|_| Error::invalid(format!("input {input} must not be negative, but is {value}")))
    }

    /// A constant input that is a shape.
    pub fn sizes(self, input: usize) -> Result<Dims> {
        let values = self.ints(input)?;
        let sizes: Option<Dims> = values.iter().map(|&value| usize::try_from(value).ok()).collect();
        sizes.ok_or_else(|| Error::invalid(format!("input {input} must not be negative, but is {values:?}")))
    }

    /// A constant input that is an axis of an array of rank `rank`.
    pub fn axis(self, input: usize, rank: usize) -> Result<usize> {
        resolve_axis(self.int(input)?, rank)
    }

    /// A constant input that lists axes of an array of rank `rank`.
    pub fn axes(self, input: usize, rank: usize) -> Result<Dims> {
        self.ints(input)?.iter().map(|&axis| resolve_axis(axis, rank)).collect()
    }

    /// A check that only the host makes: fails unless all of `condition` holds. XLA compiles no such checks.
    pub fn require(self, condition: impl FnOnce() -> Val<'a>, complaint: impl FnOnce() -> String) -> Result<()> {
        if self.builder.mode() == Mode::Eager && condition().known()?.is_some_and(|holds| holds.bytes().contains(&0)) {
            return Err(Error::failed(complaint()));
        }
        Ok(())
    }

    /// The present value of the variable that an input refers to, by resource handle or by reference.
    pub fn variable(self, input: usize) -> Result<Val<'a>> {
        self.read(self.item(input)?)
    }

    pub fn assign(self, input: usize, value: Val<'a>) -> Result<()> {
        self.write(self.item(input)?, value)
    }

    /// Gives the variables that are the first `N` inputs the values that `change` makes of their present ones. The
    /// host's variables let go of those meanwhile, so that one which is [given up](Val::given_up) is not copied.
    pub fn update<const N: usize>(self, change: impl FnOnce([Val<'a>; N]) -> Result<[Val<'a>; N]>) -> Result<()> {
        let old: [Val; N] = std::array::from_fn(|input| self.builder.attempt(|| self.variable(input)));
        self.builder.status()?;
        let held = || {
            self.items.iter().zip(old).filter_map(|(item, old)| match item {
                Item::Handle(handle) => Some((handle, old.at_hand()?)),
                _ => None,
            })
        };
        held().for_each(|(handle, _)| handle.assign(Value::Nothing));
        let new = change(old).and_then(|new| self.builder.status().map(|()| new));
        let new = new.inspect_err(|_| held().for_each(|(handle, old)| handle.assign(old.into())))?;
        new.into_iter().enumerate().try_for_each(|(input, value)| self.assign(input, value))
    }

    /// The key and the count of the node's stream, both `u64` scalars. The count then goes up by `counts`. The op's
    /// entry in the registry must say that it is random.
    pub fn draw(self, counts: usize) -> Result<(Val<'a>, Val<'a>)> {
        let Some(stream) = self.stream else {
            return Ok((self.builder.unknown(DType::U64, &[]), self.builder.unknown(DType::U64, &[])));
        };
        let state = self.read(stream)?;
        self.write(stream, state + self.builder.vector(DType::U64, &[0, counts]))?;
        Ok((state.index_axis(0, 0), state.index_axis(0, 1)))
    }

    /// For the shape rule of a host-only op: a size that depends on data, and is never more than `at_most`.
    pub fn size_from_data(self, at_most: usize) -> Result<usize> {
        match self.trace.and_then(Trace::guess) {
            Some(world) => Ok(world.size(at_most)),
            None => bail!("the shape of its result depends on values that this run does not compute"),
        }
    }

    /// Whether a size that is usual may stand for one that depends on data. It is checked when the program runs.
    pub fn may_presume_shape(self) -> bool {
        self.builder.compiles_sizes_in() || self.trace.is_some_and(|trace| trace.world.is_some())
    }

    pub(super) fn trace(self) -> Result<&'a Trace> {
        self.trace.ok_or_else(|| Error::invalid("it runs only within a TPU program"))
    }

    fn read(self, resource: &Item) -> Result<Val<'a>> {
        self.contents(resource)?.tensor(self.builder)
    }

    fn write(self, resource: &Item, mut value: Val<'a>) -> Result<()> {
        for (axis, bound) in value.dims()?.into_iter().enumerate() {
            value = value.fixed_at(axis, bound, "a variable cannot hold an array that is smaller than its bound");
        }
        self.set_contents(resource, value.into())
    }

    /// What a variable holds, which need not be a tensor.
    pub(super) fn contents(self, resource: &Item) -> Result<Item> {
        match resource {
            Item::Handle(handle) => Item::from_value(self.builder, handle.read()?),
            Item::Cell(cell) | Item::Ref(cell) => Ok(self.trace()?.cell(*cell)),
            other => bail!("expected a variable, not {}", other.kind()),
        }
    }

    pub(super) fn set_contents(self, resource: &Item, contents: Item) -> Result<()> {
        match resource {
            Item::Handle(handle) => handle.assign(contents.to_value(self.builder)?),
            Item::Cell(cell) | Item::Ref(cell) => self.trace()?.set_cell(*cell, contents),
            other => bail!("expected a variable, not {}", other.kind()),
        }
        Ok(())
    }
}
