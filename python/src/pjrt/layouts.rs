//! Layouts as JAX sees them: row-major, unless it has asked for another. The elements are always kept row-major.

use std::ffi::c_int;
use std::sync::Arc;

use super::abi::{Extending, List, Out, Serialized, Sized, destructor, function, query};
use super::buffers::JaxBuffer;
use super::devices::Counted;
use super::errors::Outcome;
use super::executables::Program;

/// As XLA writes it, such as `{1,0}`.
#[derive(Clone)]
pub struct Layout(pub Arc<str>);

impl Layout {
    pub fn of_order(minor_to_major: impl Iterator<Item = impl ToString>) -> Layout {
        Layout(format!("{{{}}}", Vec::from_iter(minor_to_major.map(|axis| axis.to_string())).join(",")).into())
    }

    pub fn row_major(rank: usize) -> Layout {
        Layout::of_order((0..rank).rev())
    }
}

/// A layout as an argument. Only the order of its axes counts.
#[repr(C)]
pub struct Stated {
    order: Sized<List<i64>>,
    tiles: [usize; 3],
    is_by_strides: c_int,
}

impl Stated {
    /// Minor to major; nothing for the usual one.
    pub fn order(stated: Option<&Sized<Stated>>) -> Option<&[i64]> {
        let order = stated.filter(|stated| stated.fields.is_by_strides == 0)?.fields.order.fields.get();
        Some(order).filter(|order| !order.is_sorted_by(|minor, major| minor > major))
    }
}

#[repr(C)]
pub struct LayoutFunctions([usize; 6]);

impl Extending for LayoutFunctions {
    const KIND: c_int = 4;
}

#[repr(C)]
struct Usual {
    client: usize,
    element: c_int,
    dims: List<i64>,
    layout: Out<Box<Layout>>,
}

impl LayoutFunctions {
    pub fn new() -> LayoutFunctions {
        LayoutFunctions([
            destructor!(Layout),
            query!(Layout, Serialized, |layout| Serialized::of(layout.0.as_bytes())),
            function!(Usual, usual),
            query!(JaxBuffer, Box<Layout>, |buffer| Box::new(buffer.layout())),
            function!(Usual, usual),
            query!(Arc<Program>, Counted<Box<Layout>>, |program| Counted::of(&program.lists.layouts)),
        ])
    }
}

fn usual(call: &mut Usual) -> Outcome {
    call.layout.set(Box::new(Layout::row_major(call.dims.count)));
    Ok(())
}
