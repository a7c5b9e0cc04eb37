//! A list in a device program: a buffer of fixed capacity, shaped at the first write, and a length.
//!
//! The elements may be lists or optionals themselves. Then each of their arrays has a buffer.

use std::rc::Rc;

use tpusim_tensor::Dims;
use tpusim_tensor::spec::{GatherDims, Padding, ScatterDims};

use super::{ElementInfo, List, Room, index_of, known_ints, known_length};
use crate::Result;
use crate::error::bail;
use crate::graph::PartialShape;
use crate::ops::item::{GroupKind, ListKind};
use crate::ops::{Builder, Context, Item, Val, padded};

/// For shape inference, the most elements that a list without a bound is imagined to have.
const IMAGINED_CAPACITY: usize = 8;

pub(super) struct ListBuffer<'a> {
    builder: &'a Builder,
    kind: ListKind,
    length: Val<'a>,
    /// Blank until the first write, unless their shape was declared.
    elements: Item,
}

impl<'a> ListBuffer<'a> {
    pub fn new(cx: Context<'a>, element: &ElementInfo, room: Room<'a>) -> ListBuffer<'a> {
        let imagined = || cx.size_from_data(IMAGINED_CAPACITY).unwrap_or(0);
        let (length, capacity) = match room {
            Room::UpTo(capacity, _) => (capacity, capacity),
            // What starts without elements and is then written grows, which only the host allows.
            Room::Reserved(0) => (imagined(), imagined()),
            Room::Reserved(length) => (length, length),
            Room::Empty(Some(capacity)) => (0, capacity),
            Room::Empty(None) => (0, imagined()),
        };
        let is_full = matches!(room, Room::Reserved(_));
        let (length, is_bounded) = match room {
            Room::UpTo(_, size) => (size, true),
            _ => (index_of(cx.builder, length), false),
        };
        let kind = ListKind { capacity, is_full, is_bounded, element_shape: element.shape.clone() };
        ListBuffer { builder: cx.builder, kind, length, elements: Item::Blank }.with_declared_elements(element)
    }

    pub fn open(builder: &'a Builder, item: &Item) -> Option<ListBuffer<'a>> {
        let Item::Group(GroupKind::List(kind), parts) = item else { return None };
        Some(ListBuffer {
            builder,
            kind: (**kind).clone(),
            length: parts[0].tensor(builder).ok()?,
            elements: parts[1].clone(),
        })
    }

    fn with_declared_elements(mut self, element: &ElementInfo) -> ListBuffer<'a> {
        self.elements = self.written(element).unwrap_or(Item::Blank);
        self
    }

    /// The elements, as zeros if none has been written.
    fn written(&self, element: &ElementInfo) -> Result<Item> {
        match self.elements {
            Item::Blank => Ok(self.zeros_for(&element.unwritten(self.builder, &self.kind.element_shape)?)),
            _ => Ok(self.elements.clone()),
        }
    }

    /// Buffers for elements like `item`.
    fn zeros_for(&self, item: &Item) -> Item {
        zero_rows(self.builder, self.kind.capacity, item)
    }

    /// The form of one element, without its value.
    fn element_form(&self) -> Item {
        row_form(self.builder, &self.elements)
    }

    /// Gives the buffers a form that `item` fits.
    fn admit(&mut self, item: &Item) -> Result<()> {
        item.check_storable()?;
        let form =
            self.element_form().fitted(self.builder, item).map_err(|error| error.within("an element of the list"))?;
        self.elements = self.elements.fitted(self.builder, &self.zeros_for(&form))?;
        Ok(())
    }

    fn check_room(&self) -> Result<()> {
        if self.kind.capacity == 0 {
            bail!(
                "the list has no fixed size, which a TPU needs; give the TensorArray a size, or the loop \
                 `maximum_iterations`"
            );
        }
        Ok(())
    }

    /// The corner of element `index` in a buffer of rank `rank`.
    fn corner(index: Val<'a>, rank: usize) -> Vec<Val<'a>> {
        let mut corner = vec![index.scalar_like(0); rank];
        corner[0] = index.reshape(&[]);
        corner
    }

    fn names_all(&self, indices: Val) -> Result<bool> {
        Ok(known_ints(indices)?.is_some_and(|indices| indices.into_iter().eq(0..self.kind.capacity as i64)))
    }
}

impl<'a> List<'a> for ListBuffer<'a> {
    fn length(&self) -> Val<'a> {
        match self.kind {
            ListKind { is_full: true, capacity, .. } => index_of(self.builder, capacity),
            ListKind { is_bounded: true, capacity, .. } => self.length.clamp(0, capacity),
            _ => self.length,
        }
    }

    fn element_shape(&self) -> PartialShape {
        let Ok(extents) = self.elements.tensor(self.builder).and_then(Val::extents) else {
            return self.kind.element_shape.clone();
        };
        PartialShape(Some(extents[1..].iter().map(|extent| extent.is_fixed().then_some(extent.bound)).collect()))
    }

    fn get(&self, index: Val<'a>, element: &ElementInfo) -> Result<Item> {
        self.check_room()?;
        Ok(self.written(element)?.map(self.builder, &mut |buffer| {
            self.builder.attempt(|| {
                let dims = buffer.dims()?;
                Ok(buffer
                    .dynamic_slice(&ListBuffer::corner(index, dims.len()), &prefixed(1, &dims[1..]))
                    .reshape(&dims[1..]))
            })
        }))
    }

    fn set(&mut self, index: Val<'a>, item: &Item) -> Result<()> {
        self.check_room()?;
        self.admit(item)?;
        let builder = self.builder;
        let rows = item.fitted(builder, &self.element_form())?.leaves(builder);
        let update = |(buffer, row): (Val<'a>, Val<'a>)| {
            Ok(buffer.dynamic_update_slice(row.expand_dims(0), &ListBuffer::corner(index, buffer.rank()?)))
        };
        let updated: Vec<Val> =
            self.elements.leaves(builder).into_iter().zip(rows).map(update).collect::<Result<_>>()?;
        self.elements = self.elements.with_leaves(builder, &mut updated.into_iter());
        Ok(())
    }

    fn push(&mut self, item: &Item) -> Result<()> {
        if known_length(self)?.is_some_and(|length| length > 0 && length >= self.kind.capacity) {
            bail!("the list is full: it has room for {} elements", self.kind.capacity);
        }
        self.set(self.length(), item)?;
        (self.length, self.kind.is_full) = (self.length() + 1, false);
        Ok(())
    }

    fn pop(&mut self, element: &ElementInfo) -> Result<Item> {
        (self.length, self.kind.is_full) = (self.length() - 1, false);
        self.get(self.length, element)
    }

    fn resize(&mut self, length: usize) -> Result<()> {
        let growth = Padding { high: length as i64 - self.kind.capacity as i64, ..Padding::default() };
        self.elements = self.elements.map(self.builder, &mut |buffer| {
            let mut padding = vec![Padding::default(); buffer.rank().unwrap_or(1)];
            padding[0] = growth;
            buffer.pad(0, padding)
        });
        (self.length, self.kind.capacity, self.kind.is_full) = (index_of(self.builder, length), length, true);
        Ok(())
    }

    /// If pushes and pops leave the length unknown, this is the whole buffer, as in XLA.
    fn stack(&self, element: &ElementInfo) -> Result<Val<'a>> {
        let buffer = self.written(element)?.tensor(self.builder)?;
        if self.kind.is_bounded {
            return Ok(buffer.with_extent(0, crate::ops::Extent::up_to(self.length, self.kind.capacity)?));
        }
        Ok(known_length(self)?.map_or(buffer, |length| buffer.slice_axis(0, 0..length)))
    }

    fn gather(&self, indices: Val<'a>, element: &ElementInfo) -> Result<Val<'a>> {
        let buffer = self.written(element)?.tensor(self.builder)?;
        if self.names_all(indices)? {
            return Ok(buffer);
        }
        let dims = buffer.dims()?;
        let rows = GatherDims {
            offset_dims: (1..dims.len()).collect(),
            collapsed_slice_dims: [0][..].into(),
            start_index_map: [0][..].into(),
            index_vector_dim: 1,
            slice_sizes: prefixed(1, &dims[1..]),
            ..GatherDims::default()
        };
        Ok(buffer.gather(indices, rows))
    }

    fn scatter(&mut self, indices: Val<'a>, rows: Val<'a>) -> Result<()> {
        let (builder, dims) = (self.builder, rows.dims()?);
        if dims.first() != Some(&indices.elements()?) {
            bail!("there are {} indices, but the tensor has shape {dims:?}", indices.elements()?);
        }
        let rows = padded::to_buffer(rows)?;
        self.admit(&row_form(builder, &rows))?;
        let rows = rows.fitted(builder, &zero_rows(builder, dims[0], &self.element_form()))?;
        if self.names_all(indices)? {
            self.elements = rows;
            return Ok(());
        }
        self.check_room()?;
        let by_row = |rank| ScatterDims {
            update_window_dims: (1..rank).collect(),
            inserted_window_dims: [0][..].into(),
            scatter_dims_to_operand_dims: [0][..].into(),
            index_vector_dim: 1,
            ..ScatterDims::default()
        };
        let pairs = self.elements.leaves(builder).into_iter().zip(rows.leaves(builder));
        let mut updated =
            pairs.map(|(old, new)| old.scatter(indices, new, by_row(new.rank().unwrap_or(1)), |_, new| new));
        self.elements = self.elements.with_leaves(builder, &mut updated);
        Ok(())
    }

    fn into_item(self: Box<Self>) -> Item {
        Item::Group(GroupKind::List(Rc::new(self.kind)), [self.length.into(), self.elements].into())
    }
}

fn row_form(builder: &Builder, buffers: &Item) -> Item {
    buffers.map(builder, &mut |buffer| builder.attempt(|| Ok(builder.unknown(buffer.dtype(), &buffer.dims()?[1..]))))
}

/// Buffers of zeros, for `count` elements like `item`.
fn zero_rows(builder: &Builder, count: usize, item: &Item) -> Item {
    item.map(builder, &mut |leaf| builder.attempt(|| Ok(builder.zeros(leaf.dtype(), &prefixed(count, &leaf.dims()?)))))
}

fn prefixed(first: usize, rest: &[usize]) -> Dims {
    [first].iter().chain(rest).copied().collect()
}
