//! What flows along an edge while ops are built, and how two such things merge where control flow joins.

use std::cell::RefCell;
use std::rc::Rc;

use super::builder::ValId;
use super::{Builder, Handle, Val, Value, padded};
use crate::Result;
use crate::error::bail;
use crate::graph::PartialShape;

/// The most parts that an element of a list or an optional may have, at all depths together.
const MAX_PARTS: usize = 256;

#[derive(Clone, Debug)]
pub(crate) enum Item {
    Tensor(ValId),
    /// A list, an optional or a bounded array: on the device, nothing but the arrays at its leaves.
    Group(GroupKind, Rc<[Item]>),
    /// A resource of the program that is being built.
    Cell(CellRef),
    /// A cell that is read when an op wants a tensor.
    Ref(CellRef),
    /// Not yet written. It takes the form of whatever it merges with, and is then all zeros.
    Blank,
    /// A string or a resource of the host, which the device may hand on but not read.
    Absent,
    /// The result of a node that could not be built. That is an error only if something needs it.
    Fault(FaultId),
    /// A resource of the host.
    Handle(Handle),
    /// A list of the host, which the op may take in order to update it in place.
    HostList(Rc<RefCell<Value>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FaultId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CellRef {
    pub index: usize,
    /// The cell of a TensorArray holds the array, then its gradients.
    pub part: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum GroupKind {
    /// Parts that are missing at the end are blank.
    Tuple,
    /// Whether it has a value, then the tuple of its components.
    Optional,
    /// The length, then the elements, each of whose leaves has the capacity as a first dimension.
    List(Rc<ListKind>),
    /// A [`padded`] array, then the sizes of these axes, which count from the end.
    Bounded(Rc<[usize]>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ListKind {
    pub capacity: usize,
    /// The length is the capacity, so it is known even within a loop.
    pub is_full: bool,
    /// It was made with a length that the device computed, for which the capacity is the bound.
    pub is_bounded: bool,
    /// As declared, for as long as the elements are blank.
    pub element_shape: PartialShape,
}

impl From<Val<'_>> for Item {
    fn from(val: Val) -> Item {
        if val.is_bounded() { padded::to_item(val) } else { Item::Tensor(val.id()) }
    }
}

impl Item {
    pub fn tuple(parts: impl Into<Rc<[Item]>>) -> Item {
        Item::Group(GroupKind::Tuple, parts.into())
    }

    pub fn optional(has_value: Val, components: Item) -> Item {
        Item::Group(GroupKind::Optional, [has_value.into(), components].into())
    }

    pub fn from_value(builder: &Builder, value: Value) -> Result<Item> {
        Ok(match value {
            Value::Tensor(tensor) => builder.constant(tensor).into(),
            Value::Shape(shape) => builder.unknown(shape.dtype, &shape.dims).into(),
            Value::Resource(handle) | Value::Ref(handle) => Item::Handle(handle),
            Value::List(_) => Item::HostList(Rc::new(RefCell::new(value))),
            Value::Optional(None) => Item::optional(builder.truth(false), Item::Blank),
            Value::Optional(Some(components)) => {
                let components = components.iter().map(|component| Item::from_value(builder, component.clone()));
                Item::optional(builder.truth(true), Item::tuple(components.collect::<Result<Vec<_>>>()?))
            }
            Value::Nothing => Item::Blank,
        })
    }

    /// What an item of an eager builder is to the host.
    pub fn to_value(&self, builder: &Builder) -> Result<Value> {
        match self {
            Item::Tensor(id) => builder.val(*id).to_value(),
            Item::Handle(handle) => Ok(Value::Resource(handle.clone())),
            Item::HostList(list) => Ok(list.borrow().clone()),
            Item::Group(GroupKind::Optional, parts) => Ok(Value::Optional(match &parts[1] {
                Item::Group(_, components) => {
                    Some(components.iter().map(|c| c.to_value(builder)).collect::<Result<_>>()?)
                }
                _ => None,
            })),
            Item::Blank => Ok(Value::Nothing),
            other => bail!("the host cannot hold {}", other.kind()),
        }
    }

    pub fn tensor<'a>(&self, builder: &'a Builder) -> Result<Val<'a>> {
        match self {
            Item::Tensor(id) => Ok(builder.val(*id)),
            Item::Group(GroupKind::Bounded(_), _) => padded::to_array(builder, self),
            other => bail!("expected a tensor, not {}", other.kind()),
        }
    }

    pub fn is_bounded(&self) -> bool {
        matches!(self, Item::Group(GroupKind::Bounded(_), _))
    }

    pub fn fault(&self) -> Option<FaultId> {
        if let Item::Fault(fault) = self { Some(*fault) } else { None }
    }

    /// What it is, for messages.
    pub fn kind(&self) -> &'static str {
        match self {
            Item::Tensor(_) | Item::Group(GroupKind::Bounded(_), _) => "a tensor",
            Item::Group(GroupKind::Tuple, _) => "a TensorArray",
            Item::Group(GroupKind::Optional, _) => "an optional",
            Item::Group(GroupKind::List(_), _) | Item::HostList(_) => "a list",
            Item::Cell(_) | Item::Ref(_) | Item::Handle(_) => "a resource",
            Item::Blank => "a value that was never computed",
            Item::Absent => "a string, a table or an uninitialized variable, none of which a TPU can read",
            Item::Fault(_) => "the result of an op that failed",
        }
    }

    /// Refuses what a list or an optional cannot hold. That also bounds how deep they nest.
    pub(super) fn check_storable(&self) -> Result<()> {
        if matches!(self, Item::Absent | Item::Cell(_) | Item::Ref(_) | Item::Fault(_)) {
            bail!("it cannot hold {}", self.kind());
        }
        if self.size() > MAX_PARTS {
            bail!("lists and optionals nest too deeply");
        }
        Ok(())
    }

    /// How many parts it has at all depths; of a list of the host, only the largest element counts.
    pub(super) fn size(&self) -> usize {
        match self {
            Item::Group(_, parts) => 1 + parts.iter().map(Item::size).sum::<usize>(),
            Item::HostList(list) => match &*list.borrow() {
                Value::List(list) => 1 + list.largest_element,
                _ => 1,
            },
            _ => 1,
        }
    }

    /// Its arrays, in order.
    pub fn leaves<'a>(&self, builder: &'a Builder) -> Vec<Val<'a>> {
        match self {
            Item::Tensor(id) => vec![builder.val(*id)],
            Item::Group(_, parts) => parts.iter().flat_map(|part| part.leaves(builder)).collect(),
            _ => Vec::new(),
        }
    }

    /// The same form around other arrays.
    pub fn map<'a>(&self, builder: &'a Builder, change: &mut dyn FnMut(Val<'a>) -> Val<'a>) -> Item {
        match self {
            Item::Tensor(id) => change(builder.val(*id)).into(),
            Item::Group(kind, parts) => {
                Item::Group(kind.clone(), parts.iter().map(|part| part.map(builder, change)).collect())
            }
            other => other.clone(),
        }
    }

    /// The same form around `leaves`, of which it takes as many as it has.
    pub fn with_leaves<'a>(&self, builder: &'a Builder, leaves: &mut dyn Iterator<Item = Val<'a>>) -> Item {
        self.map(builder, &mut |own| leaves.next().unwrap_or(own))
    }

    /// This item in a form that `other` fits too: its blanks filled with zeros where `other` has arrays. Gives nothing
    /// if it has that form already.
    pub fn widened(&self, builder: &Builder, other: &Item) -> Result<Option<Item>> {
        match (self, other) {
            (_, Item::Blank) | (Item::Absent, _) => Ok(None),
            (_, Item::Absent) => Ok(Some(Item::Absent)),
            (Item::Blank, _) => Ok(Some(other.map(builder, &mut Val::zeros_like))),
            (Item::Tensor(own), Item::Tensor(other)) => {
                let (own, other) = (builder.val(*own).shape(), builder.val(*other).shape());
                if own == other { Ok(None) } else { bail!("is {own} in one place and {other} in another") }
            }
            _ if self.is_bounded() || other.is_bounded() => padded::widened(builder, self, other),
            (Item::Cell(own), Item::Cell(other)) | (Item::Ref(own), Item::Ref(other)) => {
                if own == other {
                    Ok(None)
                } else {
                    bail!("is one resource here and another there")
                }
            }
            (Item::Group(kind, parts), Item::Group(other_kind, other_parts)) => {
                let merged_kind = kind.merged(other_kind)?;
                let mut is_changed = merged_kind != *kind;
                let mut parts = parts.to_vec();
                parts.resize(parts.len().max(other_parts.len()), Item::Blank);
                for (part, other) in parts.iter_mut().zip(other_parts.iter()) {
                    if let Some(widened) = part.widened(builder, other)? {
                        (*part, is_changed) = (widened, true);
                    }
                }
                Ok(is_changed.then(|| Item::Group(merged_kind, parts.into())))
            }
            _ => bail!("is {} in one place and {} in another", self.kind(), other.kind()),
        }
    }

    /// As [`widened`](Self::widened), for when it does not matter whether anything changed.
    pub fn fitted(&self, builder: &Builder, other: &Item) -> Result<Item> {
        Ok(self.widened(builder, other)?.unwrap_or_else(|| self.clone()))
    }
}

impl GroupKind {
    fn merged(&self, other: &GroupKind) -> Result<GroupKind> {
        match (self, other) {
            (GroupKind::List(own), GroupKind::List(other)) if own.capacity != other.capacity => {
                bail!("is a list with room for {} in one place and for {} in another", own.capacity, other.capacity)
            }
            (GroupKind::List(own), GroupKind::List(other)) => {
                let (is_full, is_bounded) = (own.is_full && other.is_full, own.is_bounded || other.is_bounded);
                Ok(GroupKind::List(Rc::new(ListKind { is_full, is_bounded, ..(**own).clone() })))
            }
            _ if self == other => Ok(self.clone()),
            _ => bail!("is a list in one place and an optional in another"),
        }
    }
}
