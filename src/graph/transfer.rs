//! The one reading of the ops that send or receive: which end of which channel each is.

use smallvec::{SmallVec, smallvec};
use tpusim_hlo::Direction::{self, ToDevice, ToHost};
use tpusim_hlo::ValueName;

use super::{FromAttr, Name, Node, PartialShape, Type, marks};
use crate::{DType, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Device,
    Host,
}

/// One direction of an op that sends or receives. Its values are the node's first inputs, or its outputs.
pub(crate) struct End<'a> {
    node: &'a Node,
    pub side: Side,
    pub direction: Direction,
    pub key: Name,
    /// The number, under the key, of its first value.
    pub first: usize,
    /// An infeed or outfeed, whose values all share one channel.
    pub is_feed: bool,
    values: TypesAttribute,
}

/// The attribute that states the types.
#[derive(Clone, Copy)]
enum TypesAttribute {
    One(&'static str),
    Listed(&'static str),
}

/// Where an op has its key.
enum KeySource {
    Feed,
    /// In this attribute if it is set, else in `key`.
    Shared(&'static str),
    /// `key` is the whole name of its one value.
    OfValue,
}

impl<'a> End<'a> {
    /// None for most ops. Of two, the send comes first.
    pub fn of(node: &'a Node) -> SmallVec<[End<'a>; 2]> {
        use KeySource::{Feed, OfValue, Shared};
        use Side::{Device, Host};
        use TypesAttribute::{Listed, One};
        let end = |side, direction, key, values| End::new(node, side, direction, key, values);
        smallvec![match &*node.op {
            "XlaHostCompute" | "_XlaHostComputeMlir" => {
                let send = end(Device, ToHost, Shared("send_key"), Listed("Tinputs"));
                return smallvec![send, end(Device, ToDevice, Shared("recv_key"), Listed("Toutputs"))];
            }
            "XlaSendToHost" => end(Device, ToHost, OfValue, One("Tinput")),
            "XlaRecvFromHost" => end(Device, ToDevice, OfValue, One("Toutput")),
            "OutfeedEnqueue" => end(Device, ToHost, Feed, One("dtype")),
            "OutfeedEnqueueTuple" => end(Device, ToHost, Feed, Listed("dtypes")),
            "InfeedDequeue" => end(Device, ToDevice, Feed, One("dtype")),
            "InfeedDequeueTuple" => end(Device, ToDevice, Feed, Listed("dtypes")),
            "_XlaRecvAtHost" | "_XlaRecvAtHostV2" => end(Host, ToHost, Shared("key"), Listed("Toutputs")),
            "_XlaSendFromHost" | "_XlaSendFromHostV2" => end(Host, ToDevice, Shared("key"), Listed("Tinputs")),
            "InfeedEnqueue" | "InfeedEnqueueV2" => end(Host, ToDevice, Feed, One("dtype")),
            "InfeedEnqueueTuple" | "InfeedEnqueueTupleV2" => end(Host, ToDevice, Feed, Listed("dtypes")),
            "OutfeedDequeue" | "OutfeedDequeueV2" => end(Host, ToHost, Feed, One("dtype")),
            "OutfeedDequeueTuple" | "OutfeedDequeueTupleV2" => end(Host, ToHost, Feed, Listed("dtypes")),
            _ => return SmallVec::new(),
        }]
    }

    fn new(node: &'a Node, side: Side, direction: Direction, key: KeySource, values: TypesAttribute) -> End<'a> {
        let stated = |own| node.mark(own).or(node.mark("key")).cloned().unwrap_or_default();
        let (is_feed, (key, first)) = match key {
            KeySource::Feed => (true, (direction.feed_key().into(), 0)),
            KeySource::Shared(own) => (false, (stated(own), 0)),
            KeySource::OfValue => {
                let name = ValueName::parse(&stated("key"), direction);
                (false, (name.key, name.index))
            }
        };
        End { node, side, direction, key, first, is_feed, values }
    }

    pub fn is_send(&self) -> bool {
        (self.side == Side::Device) == (self.direction == ToHost)
    }

    /// Whether it lists its values, even if there is one. A feed's then travel as a tuple.
    pub fn is_list(&self) -> bool {
        matches!(self.values, TypesAttribute::Listed(_))
    }

    pub fn value_name(&self, number: usize) -> ValueName {
        ValueName::numbered(&self.key, self.direction, self.first + number)
    }

    pub fn types(&self) -> Result<Vec<Type>> {
        self.stated_types()
    }

    /// Fails unless all its values are tensors.
    pub fn dtypes(&self) -> Result<Vec<DType>> {
        self.stated_types()
    }

    fn stated_types<T: FromAttr<'a>>(&self) -> Result<Vec<T>> {
        match self.values {
            TypesAttribute::One(attr) => Ok(vec![self.node.attrs.get(attr)?]),
            TypesAttribute::Listed(attr) => self.node.attrs.get(attr),
        }
    }

    /// What a receive states of its values' shapes, which may be nothing.
    pub fn shapes(&self) -> Vec<&'a PartialShape> {
        match self.values {
            _ if self.is_send() => Vec::new(),
            TypesAttribute::One(_) => Vec::from_iter(self.node.attrs.get("shape").ok()),
            TypesAttribute::Listed(_) => self.node.attrs.get("shapes").unwrap_or_default(),
        }
    }

    /// For a device's end: its core within the replica.
    pub fn logical_core(&self) -> Result<usize> {
        Ok(self.node.attrs.optional("tpu_core")?.unwrap_or(0))
    }

    /// Whether it is a host's end whose last input names the core.
    pub fn takes_ordinal(&self) -> bool {
        self.node.op.ends_with("V2")
    }

    /// For a host's end: the core at the other end, unless it [takes that as an input](End::takes_ordinal).
    pub fn ordinal(&self) -> Result<Option<i64>> {
        if self.takes_ordinal() {
            return Ok(None);
        }
        let placed_on = || self.node.device.rsplit_once("TPU:").and_then(|(_, core)| core.parse().ok());
        Ok(Some(match self.node.attrs.get(marks::DEVICE_ORDINAL)? {
            -1 if self.is_feed => placed_on().unwrap_or(0),
            ordinal => ordinal,
        }))
    }
}
