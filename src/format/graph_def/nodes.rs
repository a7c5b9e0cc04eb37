//! NodeDef, to and from a [`Node`], apart from its edges. Attributes that many nodes have are converted once.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::OUTPUT_NAMES;
use super::attr::{read_attrs, write_attrs};
use crate::Result;
use crate::format::proto::Encoded;
use crate::format::proto::schema::{AttrEntry, NodeDebugInfo, NodeDef};
use crate::graph::{Attrs, AttrsMemo, Name, Node, signature};

/// Longer attributes are constants, which seldom repeat.
const LONGEST_SHARED: usize = 512;

/// Gives nodes whose op and attributes are spelled alike the same copy of the attributes.
#[derive(Default)]
pub(super) struct AttrReader {
    known: FxHashMap<Box<[u8]>, Attrs>,
    spelling: Vec<u8>,
}

impl AttrReader {
    /// Sets the node's attributes, with the defaults of those that `entries` omits.
    pub fn read(&mut self, node: &mut Node, entries: Vec<Encoded<AttrEntry>>) -> Result<()> {
        let is_shared = entries.iter().map(|entry| entry.bytes().len()).sum::<usize>() <= LONGEST_SHARED;
        if is_shared {
            self.spelling.clear();
            for part in entries.iter().map(Encoded::bytes).chain([node.op.as_bytes()]) {
                self.spelling.extend((part.len() as u32).to_le_bytes());
                self.spelling.extend(part);
            }
            if let Some(attrs) = self.known.get(&self.spelling[..]) {
                node.attrs = attrs.clone();
                return Ok(());
            }
        }
        node.attrs = read_attrs(entries.into_iter().map(Encoded::decode).collect::<Result<_>>()?)?;
        signature::fill_defaults(node);
        if is_shared {
            self.known.insert(self.spelling[..].into(), node.attrs.clone());
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct NodeWriter {
    /// Each is a NodeDef of nothing but attributes.
    attrs: AttrsMemo<Result<Rc<Encoded<NodeDef>>>>,
}

impl NodeWriter {
    pub fn write(&mut self, node: &Node, input: Vec<Name>) -> Result<Encoded<NodeDef>> {
        let attrs = self.attrs.get_or_make(&node.attrs, || {
            let entries = write_attrs(node.attrs.iter().filter(|(name, _)| *name != OUTPUT_NAMES))?;
            Ok(Rc::new(Encoded::of(&NodeDef { attr: entries.iter().map(Encoded::of).collect(), ..NodeDef::default() })))
        });
        let (name, op, device) = (node.name().clone(), node.op.clone(), node.device.clone());
        let head = NodeDef { name, op, input, device, ..NodeDef::default() };
        let debug_info = || Box::new(NodeDebugInfo { original_node_names: node.origins.clone() });
        let tail =
            NodeDef { experimental_debug_info: (!node.origins.is_empty()).then(debug_info), ..NodeDef::default() };
        Ok(attrs.map_err(|error| error.within(node))?.between(&head, &tail))
    }
}
