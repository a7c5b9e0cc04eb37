//! Reads one line of a listing. The names of its edges are resolved later, since they may come from later lines.

use super::cursor::Cursor;
use super::result_name;
use super::values::ValueReader;
use crate::error::bail;
use crate::graph::{Attr, Attrs, DeclaredAttr, Gradient, Name, Node, marks};
use crate::{Error, Result};

pub(super) enum Line {
    Node(UnlinkedNode),
    /// The nodes that follow are this function's.
    Function(Head),
    Declared(DeclaredAttr),
    Versions(Attrs),
    Gradient(Gradient),
}

/// A node whose edges are still names.
#[derive(Default)]
pub(super) struct UnlinkedNode {
    pub node: Node,
    pub inputs: Vec<(Name, usize)>,
    pub controls: Vec<Name>,
}

pub(super) struct Head {
    pub name: Name,
    pub args: Vec<UnlinkedNode>,
    pub results: Vec<UnlinkedNode>,
    pub control_results: Vec<Name>,
    pub attrs: Attrs,
}

/// Whether its first line begins as a listing's may. Neither protobuf's text nor HLO begins so.
pub(crate) fn looks_like_listing(text: &str) -> bool {
    let Some(mut first) = text.lines().map(Cursor).find(|line| !line.is_done()) else { return false };
    if first.eat_keyword("versions") {
        return first.eat("producer=");
    }
    let is_named = first.eat_keyword("fn") || (first.name().is_ok() && first.eat("="));
    is_named && first.name().is_ok() && first.eat("(")
}

pub(super) fn read_line(mut line: Cursor, values: ValueReader) -> Result<Line> {
    let cursor = &mut line;
    let read = if cursor.eat_keyword("fn") {
        Line::Function(head(cursor, values)?)
    } else if cursor.eat_keyword("declare") {
        Line::Declared(declared_attr(cursor, values)?)
    } else if cursor.eat_keyword("versions") {
        Line::Versions(values.attrs(cursor)?)
    } else if cursor.eat_keyword("gradient") {
        Line::Gradient(gradient(cursor)?)
    } else {
        Line::Node(node(cursor, values)?)
    };
    if line.is_done() { Ok(read) } else { Err(line.expected("an attribute or the end of the line")) }
}

/// `y = Op(x, x:1, ^z) DETAILS`.
fn node(cursor: &mut Cursor, values: ValueReader) -> Result<UnlinkedNode> {
    let name = cursor.name()?;
    cursor.expect("=")?;
    let mut draft = UnlinkedNode { node: Node::new(name, cursor.name()?), ..UnlinkedNode::default() };
    cursor.expect("(")?;
    cursor.list(")", |cursor| {
        match cursor.eat("^") {
            true => draft.controls.push(cursor.name()?),
            false => draft.inputs.push((cursor.name()?, cursor.slot()?)),
        }
        Ok(())
    })?;
    read_details(cursor, values, &mut draft.node).map(|()| draft)
}

/// `key=value on DEVICE for (origin, origin)`, each part of which may be absent.
fn read_details(cursor: &mut Cursor, values: ValueReader, node: &mut Node) -> Result<()> {
    node.attrs = values.attrs(cursor)?;
    if cursor.eat_keyword("on") {
        node.device = String::from_utf8(cursor.text()?).map_err(|_| Error::invalid("a device is not UTF-8"))?.into();
    }
    if cursor.eat_keyword("for") {
        cursor.expect("(")?;
        node.origins = cursor.list(")", Cursor::name)?;
    }
    Ok(())
}

fn controls(cursor: &mut Cursor) -> Result<Vec<Name>> {
    std::iter::from_fn(|| cursor.eat("^").then(|| cursor.name())).collect()
}

/// `name(ARGUMENTS) -> (RESULTS) ^control key=value`.
fn head(cursor: &mut Cursor, values: ValueReader) -> Result<Head> {
    let (name, mut arg_numbers, mut result_numbers) = (cursor.name()?, 0.., 0..);
    cursor.expect("(")?;
    let args = cursor.list(")", |cursor| argument(cursor, values, arg_numbers.next().unwrap_or_default()))?;
    cursor.expect("->")?;
    cursor.expect("(")?;
    let results = cursor.list(")", |cursor| result(cursor, values, result_numbers.next().unwrap_or_default()))?;
    Ok(Head { name, args, results, control_results: controls(cursor)?, attrs: values.attrs(cursor)? })
}

/// `name: type DETAILS`.
fn argument(cursor: &mut Cursor, values: ValueReader, index: usize) -> Result<UnlinkedNode> {
    let (mut node, value) = (Node::new(cursor.name()?, "_Arg"), end_type(cursor, values)?);
    read_details(cursor, values, &mut node)?;
    if let Some(mark) = marks::MEMBERSHIP.iter().find(|mark| node.attrs.contains(mark)) {
        bail!("{node} has the mark `{mark}`, but an argument is wherever its function is");
    }
    Ok(UnlinkedNode { node: node.with_attr("T", value).with_attr("index", index as i64), ..UnlinkedNode::default() })
}

/// `source:1: type as name ^control DETAILS`.
fn result(cursor: &mut Cursor, values: ValueReader, index: usize) -> Result<UnlinkedNode> {
    let (source, value) = ((cursor.name()?, cursor.slot()?), end_type(cursor, values)?);
    let name = if cursor.eat_keyword("as") { cursor.name()? } else { result_name(index) };
    let (mut node, controls) = (Node::new(name, "_Retval"), controls(cursor)?);
    read_details(cursor, values, &mut node)?;
    Ok(UnlinkedNode {
        node: node.with_attr("T", value).with_attr("index", index as i64),
        inputs: vec![source],
        controls,
    })
}

fn end_type(cursor: &mut Cursor, values: ValueReader) -> Result<Attr> {
    cursor.expect(":")?;
    let start = *cursor;
    match values.value(cursor) {
        Ok(value @ (Attr::Type(_) | Attr::Placeholder(_))) => Ok(value),
        _ => Err(start.expected("a type")),
    }
}

/// `name: kind = default`.
fn declared_attr(cursor: &mut Cursor, values: ValueReader) -> Result<DeclaredAttr> {
    let name = cursor.name()?;
    cursor.expect(":")?;
    Ok(DeclaredAttr { name, kind: cursor.name()?, default: cursor.eat("=").then(|| values.value(cursor)).transpose()? })
}

/// `name of fn name`, or `name of op name`.
fn gradient(cursor: &mut Cursor) -> Result<Gradient> {
    let gradient = cursor.name()?;
    cursor.expect("of")?;
    if cursor.eat_keyword("op") {
        return Ok(Gradient::OfOp { op: cursor.name()?, gradient });
    }
    cursor.expect("fn")?;
    Ok(Gradient::OfFunction { function: cursor.name()?, gradient })
}
