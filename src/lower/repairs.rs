//! Keeps shape inference from failing on a size that a [`World`](crate::ops::World) made up.
//!
//! The worlds show which sizes those are: the ones in which they differ. An op that fails on them is tried with others,
//! since in a program that runs, the true ones fit.

use rustc_hash::FxHashMap;
use tpusim_tensor::Dims;

use crate::graph::Name;
use crate::ops::{Builder, Item};

/// A multiple of every number up to 8, for an op that wants a size to be large or divisible.
const ROOMY: usize = 840;

/// A node, by its function's name and its own.
pub(super) type NodeAddress = (Name, Name);

/// The shapes of the inputs that each node was first given in one world.
pub(super) type FirstShapes = FxHashMap<NodeAddress, Vec<Option<Dims>>>;

/// For each node, the inputs and axes whose sizes are made up.
#[derive(Clone, Default)]
pub(super) struct MadeUp(FxHashMap<NodeAddress, Vec<(usize, usize)>>);

impl MadeUp {
    /// Adds the sizes in which two worlds differ. Says whether any is new.
    pub fn learn(&mut self, one: &FirstShapes, other: &FirstShapes) -> bool {
        let mut is_new = false;
        for (place, inputs) in one {
            let pairs = inputs.iter().zip(other.get(place).into_iter().flatten()).enumerate();
            for (input, (a, b)) in pairs.filter_map(|(input, (a, b))| Some((input, a.as_ref().zip(b.as_ref())?))) {
                for axis in (0..a.len().min(b.len())).filter(|&axis| a[axis] != b[axis]) {
                    let known = self.0.entry(place.clone()).or_default();
                    if !known.contains(&(input, axis)) {
                        known.push((input, axis));
                        is_new = true;
                    }
                }
            }
        }
        is_new
    }

    /// Inputs that a node may be tried with. Those in which a made-up size still differs between the worlds come first,
    /// so that it becomes static only if nothing else fits.
    pub fn alternatives(&self, builder: &Builder, place: &NodeAddress, inputs: &[Item]) -> Vec<Vec<Item>> {
        let shapes = shapes_of(builder, inputs);
        let size = |(input, axis): (usize, usize)| shapes.get(input)?.as_ref()?.get(axis).copied();
        let made_up: Vec<(usize, usize)> = self.0.get(place).into_iter().flatten().copied().collect();
        let own: Vec<usize> = made_up.iter().filter_map(|&at| size(at)).collect();
        if own.is_empty() || own.len() != made_up.len() {
            return Vec::new();
        }
        let all = |size: usize| vec![size; own.len()];
        let like = |input: usize| made_up.iter().map(|&(_, axis)| size((input, axis))).collect::<Option<Vec<_>>>();
        let constants = inputs.iter().filter_map(|input| input.tensor(builder).ok()?.known_if_small());
        let constants = constants.filter(|it| it.dtype().is_integer()).flat_map(|it| it.to_i64_vec());

        let mut choices = vec![own.iter().map(|size| (size + 1).saturating_mul(ROOMY)).collect()];
        choices.extend(own.iter().map(|&size| all(size)));
        choices.extend((0..inputs.len()).filter_map(like));
        choices.extend(shapes.iter().flatten().flatten().map(|&size| all(size)));
        choices.extend(constants.filter_map(|size| size.try_into().ok()).chain([1]).map(all));

        let with_sizes = |sizes: Vec<usize>| {
            let mut inputs = inputs.to_vec();
            for (&(input, axis), size) in made_up.iter().zip(sizes) {
                let old = inputs[input].tensor(builder).ok()?;
                let mut dims = old.dims().ok()?;
                dims[axis] = size;
                inputs[input] = builder.unknown(old.dtype(), &dims).into();
            }
            Some(inputs)
        };
        choices.into_iter().filter_map(with_sizes).collect()
    }
}

pub(super) fn shapes_of(builder: &Builder, inputs: &[Item]) -> Vec<Option<Dims>> {
    inputs.iter().map(|input| input.tensor(builder).ok()?.dims().ok()).collect()
}
