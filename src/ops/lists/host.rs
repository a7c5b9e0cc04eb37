//! A list on the host: a vector of values, whose shapes may differ.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tpusim_tensor::Dims;

use super::{ElementInfo, List, Room, index_of, known_ints};
use crate::Result;
use crate::error::bail;
use crate::graph::{PartialShape, Type};
use crate::ops::{Builder, Item, Val, Value};

/// The most elements that a list may have.
const MAX_LENGTH: usize = 1 << 24;

#[derive(Clone, Debug)]
pub(crate) struct HostList {
    /// `Nothing` where none has been written.
    pub(super) elements: Vec<Value>,
    /// The greatest [`Item::size`] among them.
    pub(in crate::ops) largest_element: usize,
    element_shape: PartialShape,
    max_length: Option<usize>,
}

impl HostList {
    pub(super) fn with_elements(&self, elements: Vec<Value>) -> Item {
        item_of(Arc::new(HostList { elements, element_shape: self.element_shape.clone(), ..*self }))
    }
}

fn item_of(list: Arc<HostList>) -> Item {
    Item::HostList(Rc::new(RefCell::new(Value::List(list))))
}

pub(super) struct Vector<'a> {
    builder: &'a Builder,
    list: Arc<HostList>,
}

impl<'a> Vector<'a> {
    pub fn new(builder: &'a Builder, element: &ElementInfo, room: Room) -> Result<Vector<'a>> {
        let (length, max_length) = match room {
            Room::Reserved(length) | Room::UpTo(length, _) => (length, None),
            Room::Empty(max_length) => (0, max_length),
        };
        let list =
            HostList { elements: Vec::new(), largest_element: 0, element_shape: element.shape.clone(), max_length };
        let mut vector = Vector { builder, list: Arc::new(list) };
        vector.resize(length)?;
        Ok(vector)
    }

    pub fn open(builder: &'a Builder, value: Value) -> Option<Vector<'a>> {
        if let Value::List(list) = value { Some(Vector { builder, list }) } else { None }
    }

    fn elements_mut(&mut self) -> &mut Vec<Value> {
        &mut Arc::make_mut(&mut self.list).elements
    }

    fn positions(&self, indices: Val) -> Result<Vec<usize>> {
        let length = self.list.elements.len();
        let position = |index: i64| match usize::try_from(index) {
            Ok(position) if position < length => Ok(position),
            _ => bail!("index {index} is out of range for a list of {length} elements"),
        };
        let Some(indices) = known_ints(indices)? else { bail!("this run does not compute the index") };
        indices.into_iter().map(position).collect()
    }

    fn read(&self, position: usize, element: &ElementInfo) -> Result<Item> {
        match &self.list.elements[position] {
            Value::Nothing => self.completed(element).unwritten(self.builder, &self.list.element_shape),
            value => Item::from_value(self.builder, value.clone()),
        }
    }

    /// What neither the op nor the list says of the elements' shape, a written one does.
    fn completed(&self, element: &ElementInfo) -> ElementInfo {
        let written = || self.list.elements.iter().find_map(Value::dims).map(Dims::from_slice);
        let dims = element.dims(&self.list.element_shape).or_else(written);
        ElementInfo {
            dtype: element.dtype,
            shape: dims.map_or_else(|| element.shape.clone(), |dims| PartialShape::known(&dims)),
        }
    }

    fn write(&mut self, position: usize, item: &Item) -> Result<()> {
        item.check_storable()?;
        let value = self.admitted(item)?;
        let list = Arc::make_mut(&mut self.list);
        (list.elements[position], list.largest_element) = (value, list.largest_element.max(item.size()));
        Ok(())
    }

    fn admitted(&self, item: &Item) -> Result<Value> {
        let value = item.to_value(self.builder)?;
        match value.dims() {
            Some(dims) if !self.list.element_shape.admits(dims) => {
                bail!("an element of shape {dims:?} does not fit a list of {}", self.list.element_shape)
            }
            _ => Ok(value),
        }
    }

    fn stacked(&self, positions: impl Iterator<Item = usize>, element: &ElementInfo) -> Result<Val<'a>> {
        let element = &self.completed(element);
        let rows = positions.map(|position| self.read(position, element)?.tensor(self.builder));
        let rows: Vec<Val> = rows.collect::<Result<_>>()?;
        match (element.dtype, element.dims(&self.list.element_shape)) {
            _ if !rows.is_empty() => Ok(self.builder.stack(&rows, 0)),
            (Type::Tensor(dtype), Some(dims)) => {
                Ok(self.builder.zeros(dtype, &[0].into_iter().chain(dims).collect::<Dims>()))
            }
            _ => bail!("it stacks no elements, and {} is all that is known of their shape", self.list.element_shape),
        }
    }

    fn position(&self, index: Val) -> Result<usize> {
        Ok(self.positions(index.reshape(&[]))?[0])
    }
}

impl<'a> List<'a> for Vector<'a> {
    fn length(&self) -> Val<'a> {
        index_of(self.builder, self.list.elements.len())
    }

    fn element_shape(&self) -> PartialShape {
        self.list.element_shape.clone()
    }

    fn get(&self, index: Val<'a>, element: &ElementInfo) -> Result<Item> {
        self.read(self.position(index)?, element)
    }

    fn set(&mut self, index: Val<'a>, item: &Item) -> Result<()> {
        self.write(self.position(index)?, item)
    }

    fn push(&mut self, item: &Item) -> Result<()> {
        let length = self.list.elements.len();
        if self.list.max_length.is_some_and(|max_length| length >= max_length) {
            bail!("the list is full: it has room for {length} elements");
        }
        self.resize(length + 1)?;
        self.write(length, item)
    }

    fn pop(&mut self, element: &ElementInfo) -> Result<Item> {
        let Some(last) = self.list.elements.len().checked_sub(1) else { bail!("it pops from an empty list") };
        let item = self.read(last, element)?;
        self.elements_mut().pop();
        Ok(item)
    }

    fn resize(&mut self, length: usize) -> Result<()> {
        if length > MAX_LENGTH {
            bail!("a list of {length} elements is too long; the limit is {MAX_LENGTH}");
        }
        self.elements_mut().resize(length, Value::Nothing);
        Ok(())
    }

    fn stack(&self, element: &ElementInfo) -> Result<Val<'a>> {
        self.stacked(0..self.list.elements.len(), element)
    }

    fn gather(&self, indices: Val<'a>, element: &ElementInfo) -> Result<Val<'a>> {
        self.stacked(self.positions(indices)?.into_iter(), element)
    }

    fn scatter(&mut self, indices: Val<'a>, rows: Val<'a>) -> Result<()> {
        let (positions, count) = (self.positions(indices)?, indices.elements()?);
        if rows.dims()?.first() != Some(&count) {
            bail!("there are {count} indices, but the tensor has shape {:?}", rows.dims()?);
        }
        (0..count).try_for_each(|row| self.write(positions[row], &rows.index_axis(0, row).into()))
    }

    fn into_item(self: Box<Self>) -> Item {
        item_of(self.list)
    }
}
