//! TensorFlow 1's TensorArrays and stacks: lists behind a resource handle.

use tpusim_tensor::DType;

use super::variants::{sum_of, zeros_of};
use super::{AnyList, ElementInfo, Room, concat, create, index_of, make_room, open, split};
use crate::Result;
use crate::error::bail;
use crate::graph::{Name, PartialShape, Type};
use crate::ops::item::GroupKind;
use crate::ops::{CellRef, Context, Handle, Item, OpDef, Resource, Val, Value};

pub(in crate::ops) const OPS: &[OpDef] = &[
    OpDef::effect("StackCloseV2", |_| Ok(())),
    OpDef::general("StackPopV2", pop).stateful(),
    OpDef::general("StackPushV2", push).stateful(),
    OpDef::general("StackV2", new_stack).stateful().constant(&[0]),
    OpDef::effect("TensorArrayCloseV3", |_| Ok(())),
    OpDef::many("TensorArrayConcatV3", concat_array).stateful(),
    OpDef::new("TensorArrayGatherV3", gather).stateful().steered_by(&[1]),
    OpDef::general("TensorArrayGradV3", gradient).stateful(),
    OpDef::general("TensorArrayReadV3", read).stateful().steered_by(&[1]),
    OpDef::new("TensorArrayScatterV3", scatter).stateful().steered_by(&[1]),
    OpDef::new("TensorArraySizeV3", |cx| with_list(cx, |list, _| Ok(list.length()))).stateful(),
    OpDef::new("TensorArraySplitV3", split_array).stateful().constant(&[2]),
    OpDef::general("TensorArrayV3", new_array).stateful().constant(&[0]),
    OpDef::new("TensorArrayWriteV3", write).stateful().steered_by(&[1]),
];

#[derive(Debug)]
pub(crate) struct HostArray {
    list: Value,
    writes: Writes,
    /// By `source`.
    gradients: Vec<(Name, Handle)>,
}

/// What a write does besides storing its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Writes {
    Plain,
    /// `dynamic_size`, which only the host allows.
    Grow,
    /// A gradient sums what is written to each element.
    Add,
}

fn new_resource(cx: Context, list: Item, writes: Writes) -> Result<Item> {
    Ok(match cx.trace {
        Some(trace) => Item::Cell(trace.add_cell(Item::tuple([list]))),
        None => {
            let array = HostArray { list: list.to_value(cx.builder)?, writes, gradients: Vec::new() };
            Item::Handle(Handle::anonymous(cx.node.user_name(), Resource::Array(array)))
        }
    })
}

/// Applies `action` to the list behind input 0.
fn with_list<'a, T>(cx: Context<'a>, action: impl FnOnce(&mut AnyList<'a>, Writes) -> Result<T>) -> Result<T> {
    let builder = cx.builder;
    match cx.item(0)? {
        Item::Handle(handle) => {
            let Resource::Array(array) = &mut *handle.lock() else { bail!("`{}` is not a TensorArray", handle.name()) };
            let mut list = open(builder, &Item::from_value(builder, std::mem::take(&mut array.list))?)?;
            let result = action(&mut list, array.writes);
            array.list = list.into_item().to_value(builder)?;
            result
        }
        Item::Cell(cell) => {
            let Item::Group(GroupKind::Tuple, parts) = cx.trace()?.cell(*cell) else { bail!("expected a TensorArray") };
            let mut parts = parts.to_vec();
            parts.resize(parts.len().max(cell.part + 1), Item::Blank);
            if matches!(parts[cell.part], Item::Blank) {
                parts[cell.part] = zeros_of(builder, &parts[0])?;
            }
            let mut list = open(builder, &parts[cell.part])?;
            let result = action(&mut list, if cell.part == 0 { Writes::Plain } else { Writes::Add })?;
            builder.status()?;
            parts[cell.part] = list.into_item();
            cx.trace()?.set_cell(*cell, Item::tuple(parts));
            Ok(result)
        }
        other => bail!("expected a TensorArray, not {}", other.kind()),
    }
}

/// The flow, a scalar whose only job is to order the ops on an array.
fn flow(cx: Context) -> Val {
    cx.input(cx.input_count().saturating_sub(1))
}

fn element(cx: Context, dtype: &str) -> Result<ElementInfo> {
    let shape = cx.node.attrs.optional::<&PartialShape>("element_shape")?.cloned().unwrap_or_default();
    Ok(ElementInfo { dtype: cx.attr(dtype)?, shape })
}

fn like(value: Val, dims: &[usize]) -> ElementInfo {
    ElementInfo { dtype: Type::Tensor(value.dtype()), shape: PartialShape::known(dims) }
}

fn new_array(cx: Context) -> Result<Vec<Item>> {
    let list = create(cx, &element(cx, "dtype")?, Room::Reserved(cx.size(0)?))?.into_item();
    let writes = if cx.attr_or("dynamic_size", false)? { Writes::Grow } else { Writes::Plain };
    if writes == Writes::Grow && cx.on_device() {
        bail!("a TensorArray cannot grow on a TPU; give it its full size, and `dynamic_size=False`");
    }
    Ok(vec![new_resource(cx, list, writes)?, cx.builder.scalar(DType::F32, 0).into()])
}

fn gradient(cx: Context) -> Result<Vec<Item>> {
    let source: &str = cx.attr("source")?;
    let gradient = match cx.item(0)? {
        Item::Handle(handle) => {
            let Resource::Array(array) = &mut *handle.lock() else { bail!("`{}` is not a TensorArray", handle.name()) };
            if let Some((_, known)) = array.gradients.iter().find(|(own, _)| own == source) {
                Item::Handle(known.clone())
            } else {
                let zeros = zeros_of(cx.builder, &Item::from_value(cx.builder, array.list.clone())?)?;
                let gradient = new_resource(cx, zeros, Writes::Add)?;
                array.gradients.push((source.into(), gradient.to_value(cx.builder)?.handle()?.clone()));
                gradient
            }
        }
        // Gradients live in their array's cell, so one that a loop's body asks for outlasts the trip.
        Item::Cell(cell) => {
            let (number, _) = cx.trace()?.gradient_sources.borrow_mut().insert_full((cell.part, source.into()));
            Item::Cell(CellRef { part: number + 1, ..*cell })
        }
        other => bail!("expected a TensorArray, not {}", other.kind()),
    };
    Ok(vec![gradient, flow(cx).into()])
}

fn read(cx: Context) -> Result<Vec<Item>> {
    with_list(cx, |list, _| Ok(vec![list.get(cx.input(1), &element(cx, "dtype")?)?]))
}

fn gather(cx: Context) -> Result<Val> {
    with_list(cx, |list, _| list.gather(cx.input(1), &element(cx, "dtype")?))
}

fn concat_array(cx: Context) -> Result<Vec<Val>> {
    let rest = cx.attr::<&PartialShape>("element_shape_except0")?.0.as_ref();
    let shape = PartialShape(rest.map(|rest| [None].iter().chain(rest).copied().collect()));
    with_list(cx, |list, _| concat(cx, &**list, &ElementInfo { dtype: cx.attr("dtype")?, shape }, &[]))
}

fn store<'a>(list: &mut AnyList<'a>, writes: Writes, index: Val<'a>, value: Val<'a>) -> Result<()> {
    let mut item = Item::from(value);
    match writes {
        Writes::Plain => {}
        Writes::Grow => make_room(&mut **list, index)?,
        Writes::Add => item = sum_of(value.builder(), &list.get(index, &like(value, &value.dims()?))?, &item)?,
    }
    list.set(index, &item)
}

fn write(cx: Context) -> Result<Val> {
    with_list(cx, |list, writes| store(list, writes, cx.input(1), cx.input(2)))?;
    Ok(flow(cx))
}

fn scatter(cx: Context) -> Result<Val> {
    let [indices, mut rows] = [cx.input(1), cx.input(2)];
    with_list(cx, |list, writes| {
        match writes {
            Writes::Plain => {}
            Writes::Grow => make_room(&mut **list, indices)?,
            Writes::Add => rows = rows + list.gather(indices, &like(rows, &rows.dims()?[rows.axis(0)? + 1..]))?,
        }
        list.scatter(indices, rows)
    })?;
    Ok(flow(cx))
}

fn split_array(cx: Context) -> Result<Val> {
    let mut pieces = split(cx.input(1), &cx.sizes(2)?)?.into_iter().enumerate();
    with_list(cx, |list, writes| {
        pieces.try_for_each(|(at, piece)| store(list, writes, index_of(cx.builder, at), piece))
    })?;
    Ok(flow(cx))
}

fn new_stack(cx: Context) -> Result<Vec<Item>> {
    let list = create(cx, &element(cx, "elem_type")?, Room::Empty(usize::try_from(cx.int(0)?).ok()))?;
    Ok(vec![new_resource(cx, list.into_item(), Writes::Plain)?])
}

fn push(cx: Context) -> Result<Vec<Item>> {
    with_list(cx, |list, _| list.push(cx.item(1)?))?;
    Ok(vec![cx.item(1)?.clone()])
}

fn pop(cx: Context) -> Result<Vec<Item>> {
    with_list(cx, |list, _| Ok(vec![list.pop(&element(cx, "elem_type")?)?]))
}
