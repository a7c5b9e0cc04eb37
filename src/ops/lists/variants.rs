//! Optionals, and the zeros and sums that gradients take of lists and optionals.

use crate::Result;
use crate::error::bail;
use crate::graph::{PartialShape, Type};
use crate::ops::item::GroupKind;
use crate::ops::{Builder, Context, Item, Mode, OpDef, Val, Value, padded};

pub(in crate::ops) const OPS: &[OpDef] = &OpDef::all_bounded([
    OpDef::general("OptionalFromValue", from_value),
    OpDef::general("OptionalGetValue", get_value),
    OpDef::new("OptionalHasValue", |cx| Ok(optional(cx)?.0)),
    OpDef::general("OptionalNone", |cx| Ok(vec![Item::optional(cx.builder.truth(false), Item::Blank)])),
]);

fn optional<'a>(cx: Context<'a>) -> Result<(Val<'a>, &'a Item)> {
    match cx.item(0)? {
        Item::Group(GroupKind::Optional, parts) => Ok((parts[0].tensor(cx.builder)?, &parts[1])),
        other => bail!("expected an optional, not {}", other.kind()),
    }
}

fn from_value(cx: Context) -> Result<Vec<Item>> {
    cx.items.iter().try_for_each(Item::check_storable)?;
    Ok(vec![Item::optional(cx.builder.truth(true), Item::tuple(cx.items))])
}

fn get_value(cx: Context) -> Result<Vec<Item>> {
    match optional(cx)?.1 {
        Item::Group(_, components) => Ok(components.to_vec()),
        _ if cx.builder.mode() == Mode::Eager => bail!("the optional has no value"),
        // Only a branch that is not taken can ask, but it is compiled all the same.
        _ => {
            let (types, shapes): (Vec<Type>, Vec<&PartialShape>) =
                (cx.attr("output_types")?, cx.attr("output_shapes")?);
            let stand_in = |(&dtype, shape): (&Type, &PartialShape)| match (dtype, shape.dims()) {
                (Type::Tensor(dtype), Some(dims)) => cx.builder.zeros(dtype, &dims).into(),
                _ => Item::Blank,
            };
            Ok(types.iter().zip(shapes).map(stand_in).collect())
        }
    }
}

/// `ZerosLike` of a variant.
pub(in crate::ops) fn zeros_like(cx: Context) -> Result<Vec<Item>> {
    Ok(vec![zeros_of(cx.builder, cx.item(0)?)?])
}

/// `AddN` of variants.
pub(in crate::ops) fn add_n(cx: Context) -> Result<Vec<Item>> {
    Ok(vec![cx.items.iter().try_fold(Item::Blank, |sum, item| sum_of(cx.builder, &sum, item))?])
}

/// Lengths, and whether an optional has a value, stay as they are.
pub(super) fn zeros_of(builder: &Builder, item: &Item) -> Result<Item> {
    match item {
        Item::Tensor(id) => Ok(builder.val(*id).zeros_like().into()),
        Item::Group(GroupKind::Bounded(_), parts) => {
            Ok(item.with_leaves(builder, &mut [parts[0].tensor(builder)?.zeros_like()].into_iter()))
        }
        Item::Group(kind, parts) => {
            let part = |(index, part): (usize, &Item)| {
                if is_header(kind, index) { Ok(part.clone()) } else { zeros_of(builder, part) }
            };
            Ok(Item::Group(kind.clone(), parts.iter().enumerate().map(part).collect::<Result<_>>()?))
        }
        Item::HostList(list) => {
            let Value::List(list) = &*list.borrow() else { bail!("expected a list") };
            let zeros =
                |element: &Value| zeros_of(builder, &Item::from_value(builder, element.clone())?)?.to_value(builder);
            Ok(list.with_elements(list.elements.iter().map(zeros).collect::<Result<_>>()?))
        }
        Item::Blank => Ok(Item::Blank),
        other => bail!("there are no zeros like {}", other.kind()),
    }
}

pub(super) fn sum_of(builder: &Builder, a: &Item, b: &Item) -> Result<Item> {
    match (a, b) {
        (Item::Blank, other) | (other, Item::Blank) if other.fault().is_none() => Ok(other.clone()),
        (Item::Tensor(a), Item::Tensor(b)) => Ok((builder.val(*a) + builder.val(*b)).into()),
        _ if a.is_bounded() || b.is_bounded() => padded::sum(builder, a, b),
        (Item::Group(kind, a), Item::Group(_, b)) if a.len() == b.len() => {
            let part = |(index, (a, b)): (usize, (&Item, &Item))| match is_header(kind, index) {
                true => Ok(a.tensor(builder)?.max(b.tensor(builder)?).into()),
                false => sum_of(builder, a, b),
            };
            Ok(Item::Group(kind.clone(), a.iter().zip(b.iter()).enumerate().map(part).collect::<Result<_>>()?))
        }
        (Item::HostList(a), Item::HostList(b)) => {
            let (Value::List(a), Value::List(b)) = (&*a.borrow(), &*b.borrow()) else { bail!("expected lists") };
            if a.elements.len() != b.elements.len() {
                bail!("cannot add lists of {} and {} elements", a.elements.len(), b.elements.len());
            }
            let item = |element: &Value| Item::from_value(builder, element.clone());
            let sum = |(a, b)| sum_of(builder, &item(a)?, &item(b)?)?.to_value(builder);
            Ok(a.with_elements(a.elements.iter().zip(&b.elements).map(sum).collect::<Result<_>>()?))
        }
        _ => bail!("cannot add {} and {}", a.kind(), b.kind()),
    }
}

/// Whether a part describes its group, as a length does, and is not among its contents.
fn is_header(kind: &GroupKind, part: usize) -> bool {
    part == 0 && *kind != GroupKind::Tuple
}
