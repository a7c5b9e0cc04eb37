//! How channels are named, and what they carry.

use std::fmt;

use smol_str::SmolStr;
use tpusim_hlo::{ArrayShape, Direction};
use tpusim_tensor::{DType, Tensor};

/// Keeps apart the equal keys of programs that are launched from different places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub site: u32,
    /// The host's number for the program. Its transfers are tallied together, wherever it is launched from.
    pub program: u32,
}

impl Scope {
    /// A core's infeed and outfeed, which all programs share and which outlast a step.
    pub const FEEDS: Scope = Scope { site: u32::MAX, program: u32::MAX };
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ChannelName {
    pub scope: Scope,
    pub core: usize,
    pub key: SmolStr,
    /// Which of the values that travel under the key.
    pub index: usize,
    pub direction: Direction,
}

impl ChannelName {
    /// A core's infeed or outfeed.
    pub fn feed(core: usize, direction: Direction) -> ChannelName {
        ChannelName { scope: Scope::FEEDS, core, key: direction.feed_key().into(), index: 0, direction }
    }
}

/// `` `KEY` ``, with the value's number unless it is the first.
impl fmt::Display for ChannelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.key)?;
        if self.index > 0 { write!(f, " (value {})", self.index) } else { Ok(()) }
    }
}

/// A typed array. A run that computes only times sends shapes without data.
#[derive(Clone, Debug, PartialEq)]
pub enum Payload {
    Data(Tensor),
    Shape(ArrayShape),
}

impl Payload {
    pub fn dtype(&self) -> DType {
        match self {
            Payload::Data(tensor) => tensor.dtype(),
            Payload::Shape(shape) => shape.dtype,
        }
    }

    pub fn dims(&self) -> &[usize] {
        match self {
            Payload::Data(tensor) => tensor.dims(),
            Payload::Shape(shape) => &shape.dims,
        }
    }

    pub fn shape(&self) -> ArrayShape {
        ArrayShape::new(self.dtype(), self.dims())
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        let elements = if let Payload::Data(tensor) = self { tensor.len() } else { self.dims().iter().product() };
        (elements * self.dtype().size()) as u64
    }

    /// The same type and dimensions. Equal bytes are not enough.
    pub fn fits(&self, expected: &ArrayShape) -> bool {
        let within = |(axis, (size, stated)): (usize, (&usize, &usize))| {
            size == stated || (size < stated && axis < 64 && expected.bounded >> axis & 1 == 1)
        };
        self.dtype() == expected.dtype
            && self.dims().len() == expected.rank()
            && self.dims().iter().zip(&expected.dims).enumerate().all(within)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ChannelId(u32);
cranelift_entity::entity_impl!(ChannelId, "channel");
