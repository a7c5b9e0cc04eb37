//! The `TensorList` ops, whose lists are values.

use tpusim_tensor::DType;

use super::{AnyList, ElementInfo, Room, concat, create, index_of, known_length, make_room, open, split};
use crate::Result;
use crate::error::bail;
use crate::graph::PartialShape;
use crate::ops::{Context, Item, OpDef, Val};

pub(in crate::ops) const OPS: &[OpDef] = &[
    OpDef::general("EmptyTensorList", empty).constant(&[0, 1]),
    OpDef::many("TensorListConcat", concat_list).host_only(),
    OpDef::many("TensorListConcatV2", concat_list).constant(&[1]).steered_by(&[2]),
    OpDef::new("TensorListElementShape", element_shape).shape_only(&[0]),
    OpDef::general("TensorListFromTensor", from_tensor).constant(&[1]).bounded(),
    OpDef::new("TensorListGather", |cx| list(cx)?.gather(cx.input(1), &element(cx, 2)?))
        .constant(&[2])
        .steered_by(&[1])
        .bounded(),
    OpDef::general("TensorListGetItem", |cx| Ok(vec![list(cx)?.get(cx.input(1), &element(cx, 2)?)?]))
        .constant(&[2])
        .steered_by(&[1]),
    OpDef::new("TensorListLength", |cx| Ok(list(cx)?.length())).shape_only(&[0]),
    OpDef::general("TensorListPopBack", pop_back).constant(&[1]),
    OpDef::general("TensorListPushBack", |cx| changed(list(cx)?, |list| list.push(cx.item(1)?))).bounded(),
    OpDef::general("TensorListReserve", reserve).constant(&[0, 1]),
    OpDef::general("TensorListResize", |cx| changed(list(cx)?, |list| list.resize(cx.size(1)?)))
        .constant(&[1])
        .host_only(),
    OpDef::general("TensorListScatter", scatter).constant(&[1, 2]).host_only(),
    OpDef::general("TensorListScatterIntoExistingList", |cx| scatter_into(list(cx)?, cx.input(2), cx.input(1)))
        .steered_by(&[2])
        .bounded(),
    OpDef::general("TensorListScatterV2", scatter).constant(&[2, 3]).steered_by(&[1]).host_only(),
    OpDef::general("TensorListSetItem", set_item).steered_by(&[1]).bounded(),
    OpDef::general("TensorListSplit", split_list).constant(&[1, 2]),
    OpDef::new("TensorListStack", stack).constant(&[1]),
];

fn list(cx: Context) -> Result<AnyList> {
    open(cx.builder, cx.item(0)?)
}

fn changed<'a>(mut list: AnyList<'a>, change: impl FnOnce(&mut AnyList<'a>) -> Result<()>) -> Result<Vec<Item>> {
    change(&mut list)?;
    Ok(vec![list.into_item()])
}

/// The input `shape` holds -1 for a size that is not known, or is the scalar -1 for a rank that is not. It is only a
/// hint, so what cannot be computed of it counts as not known too.
fn element(cx: Context, shape: usize) -> Result<ElementInfo> {
    let sizes = match cx.item(shape)?.tensor(cx.builder) {
        Ok(sizes) if sizes.rank()? == 1 && sizes.dtype().is_integer() => Some(sizes.elements_compiled_in()?),
        _ => None,
    };
    let sizes = sizes.map(|sizes| sizes.into_iter().map(|size| size?.try_into().ok()).collect());
    Ok(ElementInfo { dtype: cx.attr("element_dtype")?, shape: PartialShape(sizes) })
}

fn empty(cx: Context) -> Result<Vec<Item>> {
    let bound = match cx.bounded_extent(cx.input(1).reshape(&[]))? {
        Some(most) => Some(most.bound),
        None => usize::try_from(cx.int(1)?).ok(),
    };
    Ok(vec![create(cx, &element(cx, 0)?, Room::Empty(bound))?.into_item()])
}

fn reserve(cx: Context) -> Result<Vec<Item>> {
    Ok(vec![create(cx, &element(cx, 0)?, cx.count(1)?.into())?.into_item()])
}

fn element_shape(cx: Context) -> Result<Val> {
    let dtype = cx.attr("shape_type")?;
    Ok(match list(cx)?.element_shape().0 {
        Some(sizes) => {
            cx.builder.vector(dtype, &sizes.iter().map(|size| size.map_or(-1, |size| size as i64)).collect::<Vec<_>>())
        }
        None => cx.builder.scalar(dtype, -1),
    })
}

fn from_tensor(cx: Context) -> Result<Vec<Item>> {
    let rows = cx.input(0);
    let count = rows.extents()?[rows.axis(0)?];
    let list = create(cx, &element(cx, 1)?, count.into())?;
    scatter_into(list, cx.builder.iota(DType::S32, &[count.bound], 0), rows)
}

fn scatter(cx: Context) -> Result<Vec<Item>> {
    let stated = if cx.input_count() > 3 { usize::try_from(cx.int(3)?).ok() } else { None };
    scatter_into(create(cx, &element(cx, 2)?, Room::Reserved(stated.unwrap_or(0)))?, cx.input(1), cx.input(0))
}

fn scatter_into<'a>(list: AnyList<'a>, indices: Val<'a>, rows: Val<'a>) -> Result<Vec<Item>> {
    changed(list, |list| {
        make_room(&mut **list, indices)?;
        list.scatter(indices, rows)
    })
}

fn set_item(cx: Context) -> Result<Vec<Item>> {
    changed(list(cx)?, |list| {
        let mut index = cx.input(1);
        if cx.attr_or("resize_if_index_out_of_bounds", false)? {
            make_room(&mut **list, index)?;
            if cx.on_device() && index.known()?.is_none() {
                let complaint = "a TensorArray cannot grow on a TPU; give it its full size";
                index = index.provided(index.reshape(&[]).lt(list.length()), complaint);
            }
        }
        list.set(index, cx.item(2)?)
    })
}

fn pop_back(cx: Context) -> Result<Vec<Item>> {
    let mut list = list(cx)?;
    let item = list.pop(&element(cx, 1)?)?;
    Ok(vec![list.into_item(), item])
}

fn stack(cx: Context) -> Result<Val> {
    let list = list(cx)?;
    let stacked = list.stack(&element(cx, 1)?)?;
    match (usize::try_from(cx.attr_or("num_elements", -1_i64)?), known_length(&*list)?) {
        (Ok(stated), Some(length)) if stated != length => bail!("expected a list of {stated} elements, not {length}"),
        (Ok(stated), None) => Ok(stacked.slice_axis(0, 0..stated)),
        _ => Ok(stacked),
    }
}

fn concat_list(cx: Context) -> Result<Vec<Val>> {
    let element = match cx.node.attrs.optional::<&PartialShape>("element_shape")? {
        Some(shape) => ElementInfo { dtype: cx.attr("element_dtype")?, shape: shape.clone() },
        None => element(cx, 1)?,
    };
    let leading = if cx.input_count() > 2 { cx.input(2).known_elements()? } else { Vec::new() };
    concat(cx, &*list(cx)?, &element, &leading)
}

fn split_list(cx: Context) -> Result<Vec<Item>> {
    let pieces = split(cx.input(0), &cx.sizes(2)?)?;
    changed(create(cx, &element(cx, 1)?, Room::Reserved(pieces.len()))?, |list| {
        pieces.iter().enumerate().try_for_each(|(index, &piece)| list.set(index_of(cx.builder, index), &piece.into()))
    })
}
