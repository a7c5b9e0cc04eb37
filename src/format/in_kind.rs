//! Puts a changed program in the place of the GraphDef that it was read from. What has not changed keeps its bytes, and
//! with them the fields that tpusim doesn't know.

use std::path::Path;

use prost::bytes::Bytes;
use rustc_hash::FxHashMap;

use super::graph_def::read_program;
use super::load::{as_text, has_ops};
use super::proto::schema::MetaGraphDef;
use super::proto::{Message, Syntax, binary_fields, payload};
use super::{ReadOptions, graph_bytes, graph_text, input};
use crate::Result;
use crate::graph::Program;
use crate::graph::listing::looks_like_listing;

const GRAPH_DEF: (u32, &str) = (2, "graph_def");

/// A kind of message within a GraphDef.
struct MessageKind {
    /// The numbers that lead from it to its name.
    name: &'static [u32],
    /// The fields that tpusim writes, or that would be stale if it changed.
    written: &'static [u32],
    /// The fields that hold named messages.
    parts: &'static [(u32, &'static MessageKind)],
}

const NODE: MessageKind = MessageKind { name: &[1], written: &[1, 2, 3, 4, 5, 6, 7], parts: &[] };
const FUNCTION: MessageKind = MessageKind { name: &[1, 1], written: &[1, 3, 4, 5, 6, 7, 8], parts: &[(3, &NODE)] };
const LIBRARY: MessageKind = MessageKind { name: &[], written: &[1, 2, 3], parts: &[(1, &FUNCTION)] };
const GRAPH: MessageKind = MessageKind { name: &[], written: &[1, 2, 4], parts: &[(1, &NODE), (2, &LIBRARY)] };

/// The MetaGraphDef with this program for its graph.
pub(super) fn in_meta_graph(meta: &[u8], syntax: Syntax, program: &Program) -> Result<Vec<u8>> {
    // A message may come in several pieces. The first gets the whole program.
    let mut older = Vec::new();
    syntax.edit(meta, GRAPH_DEF, |_, piece| {
        older.extend(piece);
        Ok(Vec::new())
    })?;
    let mut graph = in_graph(&older, syntax, program)?;
    syntax.edit(meta, GRAPH_DEF, |_, _| Ok(std::mem::take(&mut graph)))
}

fn in_graph(older: &[u8], syntax: Syntax, program: &Program) -> Result<Vec<u8>> {
    if syntax == Syntax::Text {
        let (known, text) = (graph_text(&read_program(Message::from_text(older)?)?)?, graph_text(program)?);
        return Ok(if text == known { older.into() } else { format!("\n{text}").into() });
    }
    let known = graph_bytes(&read_program(Message::from_binary(Bytes::copy_from_slice(older))?)?)?;
    merged(&GRAPH, older, &known, &graph_bytes(program)?)
}

/// `known` is `older` as tpusim writes it.
fn merged(kind: &MessageKind, older: &[u8], known: &[u8], newer: &[u8]) -> Result<Vec<u8>> {
    if newer == known {
        return Ok(older.into());
    }
    let mut message = newer.to_vec();
    for &(number, part) in kind.parts {
        let (older, known) = (by_name(older, number, part)?, by_name(known, number, part)?);
        message = Syntax::Binary.edit(&message, (number, ""), |_, newer| {
            let name = name_of(newer, part)?;
            older
                .get(name)
                .zip(known.get(name))
                .map_or(Ok(newer.into()), |(older, known)| merged(part, older, known, newer))
        })?;
    }
    let unknown = binary_fields(older)?.into_iter().filter(|(number, _)| !kind.written.contains(number));
    message.extend(unknown.flat_map(|(_, field)| field));
    Ok(message)
}

/// Pieces of one name are joined, as a reader of protobuf would.
fn by_name<'a>(message: &'a [u8], number: u32, kind: &MessageKind) -> Result<FxHashMap<&'a [u8], Vec<u8>>> {
    let mut parts = FxHashMap::<_, Vec<u8>>::default();
    for (_, field) in binary_fields(message)?.into_iter().filter(|&(own, _)| own == number) {
        let part = payload(field)?;
        parts.entry(name_of(part, kind)?).or_default().extend(part);
    }
    Ok(parts)
}

fn name_of<'a>(message: &'a [u8], kind: &MessageKind) -> Result<&'a [u8]> {
    let step = |message: &'a [u8], number: &u32| {
        binary_fields(message)?
            .into_iter()
            .rfind(|(own, _)| own == number)
            .map_or(Ok(&[][..]), |(_, field)| payload(field))
    };
    if kind.name.is_empty() { Ok(&[]) } else { kind.name.iter().try_fold(message, step) }
}

/// A file that holds a GraphDef or a MetaGraphDef.
pub(crate) struct GraphFile {
    content: Bytes,
    syntax: Syntax,
    is_meta_graph: bool,
}

impl GraphFile {
    /// Nothing for a listing, or for a pipe, which can't be read again.
    pub fn read(path: &Path, options: &ReadOptions) -> Result<Option<GraphFile>> {
        if !path.is_file() {
            return Ok(None);
        }
        let (source, size) = input::open(path, options)?;
        let bytes = Bytes::from(input::read_all(source, size)?);
        let (content, syntax) = as_text(&bytes).map_or((bytes, Syntax::Binary), |text| (text, Syntax::Text));
        let meta: Result<MetaGraphDef> = match syntax {
            Syntax::Text if looks_like_listing(&String::from_utf8_lossy(&content)) => return Ok(None),
            Syntax::Text => Message::from_text(&content),
            Syntax::Binary => Message::from_binary(content.clone()),
        };
        Ok(Some(GraphFile { is_meta_graph: meta.is_ok_and(|meta| has_ops(&meta)), content, syntax }))
    }

    pub fn is_text(&self) -> bool {
        self.syntax == Syntax::Text
    }

    /// Its content with this program; without one, as it is.
    pub fn with_program(&self, program: Option<&Program>) -> Result<Vec<u8>> {
        match program {
            None => Ok(self.content.to_vec()),
            Some(program) if self.is_meta_graph => in_meta_graph(&self.content, self.syntax, program),
            Some(program) => in_graph(&self.content, self.syntax, program),
        }
    }
}
