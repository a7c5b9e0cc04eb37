//! `pack-values`: each value is a message of its own, with a fixed latency, so a region's values travel as one array.
//!
//! A site only marks its region. The values are packed when the draft is closed, so other passes still see them apart.

use tpusim_tensor::{DType, Dims};

use super::lanes::Lanes;
use crate::graph::{Function, NodeId, Output, Type};
use crate::ops;
use crate::rewrite::economize::editor::{DEVICE, Editor, Maker, NodeSide};
use crate::rewrite::economize::{Scope, Site, Words};
use crate::rewrite::edit::OrderedMap;

/// On a node of a draft: its region's values are to be packed.
pub(in crate::rewrite::economize) const PACKED: &str = "_packed";

pub(super) fn find(scope: &Scope) -> Vec<Site<'_>> {
    let sites = scope.regions.values().filter(|nodes| !is_marked(scope, nodes)).filter_map(|nodes| {
        let lanes = Lanes::of(scope, nodes).map(|lanes| [Some(lanes.len()); 2]);
        let [sent, returned] = lanes.unwrap_or_else(|| parcels(scope, nodes).map(|it| it.map(|it| it.items.len())));
        let title = scope.title(nodes);
        let values = match (sent, returned) {
            (None, None) => return None,
            (Some(sent), None) => format!("{sent} values that {title} sends to the host"),
            (None, Some(returned)) => format!("{returned} values that {title} returns to the device"),
            (Some(sent), Some(returned)) => format!("{sent} values that {title} sends and the {returned} that it returns"),
        };
        let words = Words {
            nodes: scope.names(nodes),
            what: format!("The {values} each pay the fixed latency, and can travel as one array"),
            edit: "Join them with tf.stack or tf.concat, after tf.bitcast where their types differ, and split them on the \
                   other side"
                .into(),
            caveat: None,
        };
        Some(Site::new(scope, nodes.clone(), words, move |editor, _| nodes.iter().for_each(|&id| editor.node(id).attrs.set(PACKED, true))))
    });
    sites.collect()
}

fn is_marked(scope: &Scope, nodes: &[NodeId]) -> bool {
    nodes.iter().any(|&id| scope.node(id).attrs.contains(PACKED))
}

/// The function without its marks, and the number of regions in which something was packed.
pub(in crate::rewrite::economize) fn pack_marked(scope: &Scope) -> (Function, usize) {
    let (mut editor, mut packed) = (Editor::of(scope), 0);
    for (label, nodes) in scope.regions.iter().filter(|(_, nodes)| is_marked(scope, nodes)) {
        if let Some(lanes) = Lanes::of(scope, nodes) {
            lanes.fuse(scope, &mut editor);
            packed += 1;
            continue;
        }
        let [sent, returned] = parcels(scope, nodes);
        packed += usize::from(sent.is_some() || returned.is_some());
        let ways = [(sent, [DEVICE, Some(label)], nodes[0]), (returned, [Some(label), DEVICE], nodes[nodes.len() - 1])];
        for (parcel, sides, like) in ways {
            parcel.into_iter().for_each(|parcel| parcel.send(scope, &mut editor, sides, like));
        }
    }
    editor.function.body.iter_mut().for_each(|(_, node)| drop(node.attrs.remove(PACKED)));
    (editor.finish(), packed)
}

struct Packable {
    value: Output,
    dtype: DType,
    dims: Dims,
    /// Those on the other side, each with the number of its input.
    readers: Vec<(NodeId, usize)>,
}

/// The values that travel together in one direction, as elements of one type.
struct Parcel {
    items: Vec<Packable>,
    carrier: DType,
}

/// To the host, and back.
fn parcels(scope: &Scope, nodes: &[NodeId]) -> [Option<Parcel>; 2] {
    let is_sent = |value: Output| {
        (!scope.is_on_host(value.node) || scope.head.contains(value.node) && scope.is_host_work(value.node))
            && !scope.host_has(value)
    };
    let inputs =
        nodes.iter().flat_map(|&id| scope.node(id).inputs.iter().enumerate().map(move |(at, &it)| (id, at, it)));
    let replies = nodes.iter().flat_map(|&id| scope.reads(id)).filter(|&(reader, ..)| !scope.is_on_host(reader));
    // The compiler has to see the values that decide a shape.
    let is_data = |&(reader, at, value): &(NodeId, usize, Output)| {
        !scope.is_constant(value)
            && !ops::find(&scope.node(reader).op).is_some_and(|op| op.needs_value(scope.node(reader), at))
    };
    [
        Parcel::of(scope, inputs.filter(|&(.., value)| is_sent(value)).filter(is_data)),
        Parcel::of(scope, replies.filter(is_data)),
    ]
}

/// Whether its bits fit an integer that both sides can widen.
fn fits_a_word(dtype: DType) -> bool {
    use DType::*;
    matches!(dtype, Pred | S8 | S16 | S32 | S64 | U8 | U16 | U32 | U64 | F16 | Bf16 | F32)
}

/// The type that holds the same bits and that a cast keeps.
fn as_integer(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::Bf16 => DType::S16,
        DType::F32 | DType::U32 => DType::S32,
        DType::U64 => DType::S64,
        other => other,
    }
}

impl Parcel {
    /// Nothing unless two values are small, and of shapes that no input changes.
    fn of(scope: &Scope, reads: impl Iterator<Item = (NodeId, usize, Output)>) -> Option<Parcel> {
        let mut readers = OrderedMap::<Output, Vec<_>>::default();
        reads.for_each(|(reader, at, value)| readers.entry(value).or_default().push((reader, at)));
        let item = |(value, readers)| {
            let is_small = (1..=scope.terms.small_bytes()).contains(&scope.bytes(value)?);
            Some(Packable { value, dtype: scope.dtype(value)?, dims: scope.dims(value).filter(|_| is_small)?, readers })
        };
        let mut items = Vec::from_iter(readers.into_iter().filter_map(item));
        if items.iter().any(|item| item.dtype != items[0].dtype) {
            items.retain(|item| fits_a_word(item.dtype));
        }
        let carrier = match items.get(1)?.dtype {
            shared if items.iter().all(|item| item.dtype == shared) => shared,
            _ if items.iter().any(|item| item.dtype.size() == 8) => DType::S64,
            _ => DType::S32,
        };
        Some(Parcel { items, carrier })
    }

    fn send(&self, scope: &Scope, editor: &mut Editor<'_>, [from, to]: [NodeSide<'_>; 2], like: NodeId) {
        let joined = self.join(&mut editor.maker(from, scope.node(like)));
        let values = self.split(&mut editor.maker(to, scope.node(like)), joined);
        for (item, value) in self.items.iter().zip(values) {
            item.readers.iter().for_each(|&(reader, at)| editor.node(reader).inputs[at] = value);
        }
    }

    /// Then they are stacked, which takes fewer ops.
    fn has_one_shape(&self) -> bool {
        self.items.iter().all(|item| item.dims == self.items[0].dims)
    }

    fn join(&self, maker: &mut Maker<'_>) -> Output {
        let mut parts = Vec::from_iter(self.items.iter().map(|item| convert(maker, item.value, self.steps(item))));
        if self.has_one_shape() {
            return maker.op("Pack", &parts);
        }
        for (part, item) in parts.iter_mut().zip(&self.items).filter(|(_, item)| item.dims.len() != 1) {
            *part = maker.reshape(*part, &[item.dims.iter().product()]);
        }
        parts.push(maker.int(0));
        maker.op("ConcatV2", &parts)
    }

    fn split(&self, maker: &mut Maker<'_>, joined: Output) -> Vec<Output> {
        let parts = match self.has_one_shape() {
            true => maker.unpack(joined, self.items.len()),
            false => {
                let sizes = Vec::from_iter(self.items.iter().map(|item| item.dims.iter().product()));
                let inputs = [joined, maker.ints(&sizes), maker.int(0)];
                let split = maker.node("SplitV", &inputs, &[("num_split", (sizes.len() as i64).into())]);
                let shaped = |(slot, item): (usize, &Packable)| match item.dims.len() {
                    1 => split.output(slot),
                    _ => maker.reshape(split.output(slot), &item.dims),
                };
                self.items.iter().enumerate().map(shaped).collect()
            }
        };
        let restored = |(part, item): (Output, &Packable)| {
            let [own, integer, carrier] = self.steps(item);
            convert(maker, part, [carrier, integer, own])
        };
        parts.into_iter().zip(&self.items).map(restored).collect()
    }

    /// The types on an item's way into the parcel.
    fn steps(&self, item: &Packable) -> [DType; 3] {
        [item.dtype, if item.dtype == self.carrier { item.dtype } else { as_integer(item.dtype) }, self.carrier]
    }
}

/// Between types of one width it keeps the bits, and otherwise the integer.
fn convert(maker: &mut Maker<'_>, mut value: Output, types: [DType; 3]) -> Output {
    for pair in types.windows(2).filter(|pair| pair[0] != pair[1]) {
        let (op, attr) = if pair[0].size() == pair[1].size() { ("Bitcast", "type") } else { ("Cast", "DstT") };
        value = maker.node(op, &[value], &[(attr, Type::Tensor(pair[1]).into())]).output(0);
    }
    value
}
