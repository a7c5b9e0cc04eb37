//! Lists, TensorArrays, stacks and optionals.
//!
//! The host holds a list as a vector of values, and the device as one buffer and a length. Both are a [`List`], and
//! each op is written once against that.

mod arrays;
mod device;
mod host;
mod tensor_lists;
mod variants;

use tpusim_tensor::Dims;

pub(crate) use self::arrays::HostArray;
pub(super) use self::arrays::OPS as ARRAY_OPS;
use self::device::ListBuffer;
pub(crate) use self::host::HostList;
use self::host::Vector;
pub(super) use self::tensor_lists::OPS as LIST_OPS;
pub(super) use self::variants::{OPS as OPTIONAL_OPS, add_n, zeros_like};
use super::{Builder, Context, Item, Mode, Val};
use crate::error::bail;
use crate::graph::{PartialShape, Type};
use crate::{Error, Result};

type AnyList<'a> = Box<dyn List<'a> + 'a>;

trait List<'a> {
    /// An `s32` scalar.
    fn length(&self) -> Val<'a>;
    fn element_shape(&self) -> PartialShape;
    fn get(&self, index: Val<'a>, element: &ElementInfo) -> Result<Item>;
    fn set(&mut self, index: Val<'a>, item: &Item) -> Result<()>;
    fn push(&mut self, item: &Item) -> Result<()>;
    fn pop(&mut self, element: &ElementInfo) -> Result<Item>;
    fn resize(&mut self, length: usize) -> Result<()>;
    /// All elements, along a new first dimension.
    fn stack(&self, element: &ElementInfo) -> Result<Val<'a>>;
    fn gather(&self, indices: Val<'a>, element: &ElementInfo) -> Result<Val<'a>>;
    fn scatter(&mut self, indices: Val<'a>, rows: Val<'a>) -> Result<()>;
    fn into_item(self: Box<Self>) -> Item;
}

/// What an op is told of a list's elements.
struct ElementInfo {
    dtype: Type,
    shape: PartialShape,
}

impl ElementInfo {
    /// The dimensions, from what the op and the list know together.
    fn dims(&self, declared: &PartialShape) -> Option<Dims> {
        match (&self.shape.0, &declared.0) {
            (Some(own), Some(declared)) if own.len() == declared.len() => {
                own.iter().zip(declared).map(|(own, declared)| own.or(*declared)).collect()
            }
            _ => self.shape.dims().or_else(|| declared.dims()),
        }
    }

    /// What an element that was never written reads as.
    fn unwritten(&self, builder: &Builder, declared: &PartialShape) -> Result<Item> {
        match (self.dtype, self.dims(declared)) {
            (Type::Tensor(dtype), Some(dims)) => Ok(builder.zeros(dtype, &dims).into()),
            (Type::Tensor(_), None) => {
                bail!("it reads an element before any is written, and {declared} is all that is known of their shape")
            }
            _ => Ok(Item::Blank),
        }
    }
}

/// How many elements a new list has.
#[derive(Clone, Copy)]
enum Room<'a> {
    /// This many, none of them written.
    Reserved(usize),
    /// At most this many, none of them written, and the `s32` scalar that says how many.
    UpTo(usize, Val<'a>),
    /// None yet, and at most this many.
    Empty(Option<usize>),
}

impl<'a> From<super::Extent<'a>> for Room<'a> {
    fn from(length: super::Extent<'a>) -> Room<'a> {
        length.size.map_or(Room::Reserved(length.bound), |size| Room::UpTo(length.bound, size))
    }
}

fn create<'a>(cx: Context<'a>, element: &ElementInfo, room: Room<'a>) -> Result<AnyList<'a>> {
    Ok(match cx.builder.mode() {
        Mode::Eager => Box::new(Vector::new(cx.builder, element, room)?),
        _ => Box::new(ListBuffer::new(cx, element, room)),
    })
}

/// Takes up a list. One of the host's is taken out of `item`, so that a sole owner is updated in place.
fn open<'a>(builder: &'a Builder, item: &Item) -> Result<AnyList<'a>> {
    let list: Option<AnyList> = match item {
        Item::HostList(list) => Vector::open(builder, list.take()).map(|list| Box::new(list) as _),
        _ => ListBuffer::open(builder, item).map(|list| Box::new(list) as _),
    };
    list.ok_or_else(|| Error::invalid(format!("expected a list, not {}", item.kind())))
}

/// The elements of an integer array, if they are known.
fn known_ints(val: Val) -> Result<Option<Vec<i64>>> {
    if !val.dtype().is_integer() {
        bail!("expected integers, not {}", val.dtype());
    }
    Ok(val.known()?.map(|known| known.to_i64_vec()))
}

fn known_length<'a>(list: &dyn List<'a>) -> Result<Option<usize>> {
    Ok(known_ints(list.length())?.map(|length| length[0].max(0) as usize))
}

/// Lengthens a list so that it has the elements at `indices`, as far as those are known.
fn make_room<'a>(list: &mut dyn List<'a>, indices: Val<'a>) -> Result<()> {
    let last = known_ints(indices)?.and_then(|indices| usize::try_from(*indices.iter().max()?).ok());
    match (last, known_length(list)?) {
        (Some(last), Some(length)) if last >= length => list.resize(last + 1),
        _ => Ok(()),
    }
}

/// The elements joined along their first dimension, and the size of each there. `leading` has that size for those
/// that were never written.
fn concat<'a>(
    cx: Context<'a>,
    list: &dyn List<'a>,
    element: &ElementInfo,
    leading: &[Option<i64>],
) -> Result<Vec<Val<'a>>> {
    let builder = cx.builder;
    let Some(length) = known_length(list)? else { bail!("the list's length must be known before the program runs") };
    let part = |index: usize| {
        let mut shape = if element.shape.0.is_some() { element.shape.clone() } else { list.element_shape() };
        if let Some(first @ None) = shape.0.as_mut().and_then(|sizes| sizes.first_mut()) {
            *first = leading.get(index).and_then(|&size| size?.try_into().ok());
        }
        list.get(index_of(builder, index), &ElementInfo { dtype: element.dtype, shape })?.tensor(builder)
    };
    let parts: Vec<Val> = (0..length).map(part).collect::<Result<_>>()?;
    let sizes: Vec<usize> = parts.iter().map(|part| Ok(part.dims()?[part.axis(0)?])).collect::<Result<_>>()?;
    let joined = match (element.dtype, &element.shape.0) {
        (Type::Tensor(dtype), Some(dims)) if parts.is_empty() => {
            let rest = dims.iter().skip(1).map(|size| size.unwrap_or(0));
            builder.zeros(dtype, &[0].into_iter().chain(rest).collect::<Dims>())
        }
        _ => builder.concat(&parts, 0),
    };
    Ok(vec![joined, builder.vector(tpusim_tensor::DType::S64, &sizes)])
}

/// The pieces of `whole` along its first dimension.
fn split<'a>(whole: Val<'a>, lengths: &[usize]) -> Result<Vec<Val<'a>>> {
    let (size, total) = (whole.dims()?[whole.axis(0)?], lengths.iter().fold(0, |sum: usize, &n| sum.saturating_add(n)));
    if total != size {
        bail!("the lengths add up to {total}, but the tensor has {size} rows");
    }
    let ends = lengths.iter().scan(0, |start, &length| Some(std::mem::replace(start, *start + length)..*start));
    Ok(ends.map(|rows| whole.slice_axis(0, rows)).collect())
}

fn index_of(builder: &Builder, index: usize) -> Val<'_> {
    builder.scalar(tpusim_tensor::DType::S32, index)
}
