//! A bounded array as an [`Item`]: the padded array, and the size of each bounded dimension. All of those are leaves,
//! so branches, loops and lists carry the sizes as they carry any array.
//!
//! In a list's buffer, each leaf has one more dimension in front. So a bounded axis is counted from the end.

use tpusim_tensor::DType;
use tpusim_tensor::spec::BinaryOp;

use super::item::GroupKind;
use super::{Builder, Extent, Item, Val};
use crate::Result;
use crate::error::bail;

/// An array's leaves, with a size or nothing for each axis, the last one first.
struct Leaves<'a> {
    padded: Val<'a>,
    sizes: Vec<Option<Val<'a>>>,
}

impl<'a> Leaves<'a> {
    fn of(builder: &'a Builder, item: &Item) -> Result<Leaves<'a>> {
        let (padded, axes, mut given) = match item {
            Item::Group(GroupKind::Bounded(axes), parts) => (parts[0].tensor(builder)?, &axes[..], parts[1..].iter()),
            _ => (item.tensor(builder)?, &[][..], [].iter()),
        };
        let mut size = |axis| axes.contains(&axis).then(|| given.next()?.tensor(builder).ok())?;
        Ok(Leaves { padded, sizes: (0..padded.rank()?).map(&mut size).collect() })
    }

    fn with_zero_padding(&self) -> Result<Val<'a>> {
        let (dims, mut array) = (self.padded.dims()?, self.padded);
        for (axis, size) in (0..dims.len()).rev().zip(&self.sizes).filter_map(|(axis, size)| Some((axis, (*size)?))) {
            let size = size.broadcast_in_dim(&dims, &Vec::from_iter(0..size.rank()?));
            array = array.builder().iota(DType::S32, &dims, axis).lt(size).select(array, 0);
        }
        Ok(array)
    }

    fn into_item(self) -> Item {
        let axes: std::rc::Rc<[usize]> = (0..self.sizes.len()).filter(|&axis| self.sizes[axis].is_some()).collect();
        let leaves =
            [self.padded].into_iter().chain(self.sizes.into_iter().flatten()).map(|leaf| Item::Tensor(leaf.id()));
        if axes.is_empty() {
            Item::Tensor(self.padded.id())
        } else {
            Item::Group(GroupKind::Bounded(axes), leaves.collect())
        }
    }
}

pub(super) fn to_item(array: Val) -> Item {
    let sizes = array.extents().unwrap_or_default().iter().rev().map(|extent| extent.size).collect();
    Leaves { padded: array.padded(), sizes }.into_item()
}

/// The elements of a buffer that is read as one array have the same sizes, but for those that were never written.
pub(super) fn to_array<'a>(builder: &'a Builder, item: &Item) -> Result<Val<'a>> {
    let Leaves { padded, sizes } = Leaves::of(builder, item)?;
    let mut extents = padded.extents()?;
    for (extent, size) in extents.iter_mut().rev().zip(sizes) {
        if let Some(size) = size {
            let greatest = size.reduce(BinaryOp::Maximum, &Vec::from_iter(0..size.rank()?));
            *extent = Extent::trusted(greatest, extent.bound);
        }
    }
    Ok(padded.with_extents(&extents))
}

/// An array as the buffer of a list of its rows. Its first dimension counts as fixed.
pub(super) fn to_buffer(rows: Val) -> Result<Item> {
    let extents = rows.extents()?;
    let Some((count, row)) = extents.split_first() else { bail!("a scalar has no rows") };
    let sizes = row.iter().rev().map(|extent| Some(extent.size?.broadcast_to(&[count.bound]))).collect();
    Ok(Leaves { padded: rows.padded(), sizes }.into_item())
}

/// As [`Item::widened`], for two arrays. An axis becomes bounded if it is so in either, or if they differ in it.
pub(super) fn widened(builder: &Builder, own: &Item, other: &Item) -> Result<Option<Item>> {
    let (mut own, other) = (Leaves::of(builder, own)?, Leaves::of(builder, other)?);
    let (mut dims, other_dims) = (own.padded.dims()?, other.padded.dims()?);
    if dims.len() != other_dims.len() || own.padded.dtype() != other.padded.dtype() {
        bail!("is {} in one place and {} in another", own.padded.shape(), other.padded.shape());
    }
    let any_size = own.sizes.iter().chain(&other.sizes).flatten().next();
    let (elements, mut is_changed) = (any_size.map_or(Ok(Default::default()), |size| size.dims())?, false);
    for (axis, (bound, &other_bound)) in dims.iter_mut().rev().zip(other_dims.iter().rev()).enumerate() {
        if own.sizes[axis].is_none() && (other.sizes[axis].is_some() || *bound != other_bound) {
            own.sizes[axis] = Some(builder.scalar(DType::S32, *bound).broadcast_to(&elements));
            is_changed = true;
        }
        is_changed |= other_bound > *bound;
        *bound = other_bound.max(*bound);
    }
    own.padded = own.padded.resized(&dims);
    Ok(is_changed.then(|| own.into_item()))
}

/// The sum of two buffers or arrays. An element that was never written has no size, and counts as zeros of any.
pub(super) fn sum(builder: &Builder, a: &Item, b: &Item) -> Result<Item> {
    let [a, b] = [(a, b), (b, a)].map(|(own, other)| Leaves::of(builder, &own.fitted(builder, other)?));
    let (a, b) = (a?, b?);
    let sizes = a.sizes.iter().zip(&b.sizes).map(|(&a, &b)| Some(a?.max(b?))).collect();
    Ok(Leaves { padded: a.with_zero_padding()? + b.with_zero_padding()?, sizes }.into_item())
}
