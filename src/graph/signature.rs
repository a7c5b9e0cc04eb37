//! The arguments, attribute defaults and statefulness of TensorFlow's ops, and from them the types of a node's edges.

use std::sync::{LazyLock, OnceLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Attr, Attrs, Function, Graph, Library, Name, Node, Output, PartialShape, Type};
use crate::error::bail;
use crate::suggest::did_you_mean;
use crate::{Error, Result};

/// The most edges that one argument may stand for, so that a count in a file can't exhaust memory.
const MAX_EDGES: usize = 1 << 20;

/// An op's line of the table, which is parsed when it is first needed.
type TableLine = (&'static str, OnceLock<Box<OpSignature>>);

static TABLE: LazyLock<FxHashMap<&str, TableLine>> = LazyLock::new(|| {
    let lines = include_str!("signatures.txt").lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split_once('|')).map(|(op, facts)| (op, (facts, OnceLock::new()))).collect()
});

#[derive(Debug)]
pub(crate) struct OpSignature {
    pub is_stateful: bool,
    pub inputs: Vec<Arg>,
    pub outputs: Vec<Arg>,
    defaults: Vec<(Name, Attr)>,
}

/// An input or output argument, which stands for one edge or a list of them.
#[derive(Debug)]
pub(crate) struct Arg {
    pub name: &'static str,
    is_reference: bool,
    /// The attribute that says how many times the type repeats.
    repeats: Option<&'static str>,
    types: ArgTypes,
}

#[derive(Clone, Copy, Debug)]
enum ArgTypes {
    Fixed(Type),
    Attr(&'static str),
    ListAttr(&'static str),
}

#[inline]
pub(crate) fn find(op: &str) -> Option<&'static OpSignature> {
    let (facts, parsed) = TABLE.get(op)?;
    Some(parsed.get_or_init(|| Box::new(OpSignature::parse(facts).expect("the table of signatures is well formed"))))
}

pub(crate) fn is_known(op: &str) -> bool {
    TABLE.contains_key(op)
}

/// Gives the node the default of each attribute that it omits.
pub(crate) fn fill_defaults(node: &mut Node) {
    for (name, value) in find(&node.op).map_or(&[][..], |signature| &signature.defaults) {
        if !node.attrs.contains(name) {
            node.attrs.set(name.clone(), value.clone());
        }
    }
}

impl OpSignature {
    fn parse(facts: &'static str) -> Option<OpSignature> {
        let mut columns = facts.split('|').map(str::split_ascii_whitespace);
        let default = |text: &'static str| {
            let (name, value) = text.split_once('=')?;
            Some((Name::new_static(name), parse_literal(value)?))
        };
        Some(OpSignature {
            is_stateful: columns.next()?.next().is_some(),
            inputs: columns.next()?.map(Arg::parse).collect::<Option<_>>()?,
            outputs: columns.next()?.map(Arg::parse).collect::<Option<_>>()?,
            defaults: columns.next()?.map(default).collect::<Option<_>>()?,
        })
    }

    /// Whether `attrs` lacks an attribute that the inputs' types or number would tell.
    pub fn lacks_input_attrs(&self, attrs: &Attrs) -> bool {
        self.inputs.iter().flat_map(Arg::attrs).any(|name| !attrs.contains(name))
    }

    /// Sets the attributes that follow from the inputs, such as `T` and `N`, which people omit when they write by hand.
    pub fn infer_input_attrs(&self, attrs: &mut Attrs, mut types: &[Type]) {
        for (position, arg) in self.inputs.iter().enumerate() {
            let later: usize = self.inputs[position + 1..].iter().map(|later| later.count(attrs).unwrap_or(0)).sum();
            let count = arg.count(attrs).unwrap_or(types.len().saturating_sub(later));
            let Some(own) = types.split_off(..count) else { return };
            let own: Vec<Type> = own.iter().map(|own| own.dereferenced()).collect();
            let element = match arg.types {
                ArgTypes::Fixed(_) => None,
                ArgTypes::Attr(name) => own.first().map(|&first| (name, Attr::from(first))),
                ArgTypes::ListAttr(name) => Some((name, own.into())),
            };
            for (name, value) in element.into_iter().chain(arg.repeats.map(|name| (name, Attr::Int(count as i64)))) {
                if !attrs.contains(name) {
                    attrs.set(name, value);
                }
            }
        }
    }
}

fn parse_literal(text: &str) -> Option<Attr> {
    if let Some(quoted) = text.strip_prefix('"') {
        return Some(quoted.strip_suffix('"')?.replace(r"\n", "\n").replace(r"\t", "\t").as_str().into());
    }
    if let Some(items) = text.strip_prefix('[') {
        return items
            .strip_suffix(']')?
            .split_terminator(',')
            .map(parse_literal)
            .collect::<Option<_>>()
            .map(Attr::List);
    }
    match text {
        "true" | "false" => Some((text == "true").into()),
        "any_shape" => Some(PartialShape(None).into()),
        "scalar_shape" => Some(PartialShape::known(&[]).into()),
        _ if text.starts_with("DT_") => Type::from_enum_name(text).map(Attr::Type),
        _ => text.parse().map(Attr::Int).or_else(|_| text.parse().map(Attr::Float)).ok(),
    }
}

impl Arg {
    fn parse(text: &'static str) -> Option<Arg> {
        let (name, text) = text.split_once(':')?;
        let plain = text.trim_start_matches('&');
        let (repeats, types) = plain.split_once('*').map_or((None, plain), |(count, types)| (Some(count), types));
        let types = match types.strip_suffix("...") {
            Some(list) => ArgTypes::ListAttr(list),
            None => Type::from_enum_name(types).map_or(ArgTypes::Attr(types), ArgTypes::Fixed),
        };
        Some(Arg { name, is_reference: plain != text, repeats, types })
    }

    fn attrs(&self) -> impl Iterator<Item = &'static str> {
        let types = match self.types {
            ArgTypes::Fixed(_) => None,
            ArgTypes::Attr(name) | ArgTypes::ListAttr(name) => Some(name),
        };
        self.repeats.into_iter().chain(types)
    }

    /// Whether its types are known only once the function that holds the node is called.
    #[inline]
    pub fn has_placeholder(&self, attrs: &Attrs) -> bool {
        self.attrs().any(|name| matches!(attrs.find(name), Some(Attr::Placeholder(_))))
    }

    /// How many edges it stands for in a node with these attributes.
    #[inline]
    pub fn count(&self, attrs: &Attrs) -> Result<usize> {
        match (self.repeats, self.types) {
            (Some(name), _) => match attrs.get(name)? {
                count @ ..=MAX_EDGES => Ok(count),
                count => bail!("attribute `{name}` is {count}, and the limit is {MAX_EDGES}"),
            },
            (None, ArgTypes::ListAttr(name)) => Ok(attrs.get::<&[Attr]>(name)?.len()),
            (None, _) => Ok(1),
        }
    }

    pub fn edge_types(&self, attrs: &Attrs) -> Result<Vec<Type>> {
        (0..self.count(attrs)?).map(|index| self.edge_type(attrs, index)).collect()
    }

    /// The type of its edge number `index`.
    #[inline]
    pub fn edge_type(&self, attrs: &Attrs, index: usize) -> Result<Type> {
        let plain = match self.types {
            ArgTypes::Fixed(fixed) => fixed,
            ArgTypes::Attr(name) => attrs.get(name)?,
            ArgTypes::ListAttr(name) => match attrs.get::<&[Attr]>(name)?.get(index) {
                Some(&Attr::Type(listed)) => listed,
                _ => bail!("attribute `{name}` should be a list of types"),
            },
        };
        Ok(if self.is_reference { plain.reference() } else { plain })
    }
}

/// The argument that edge number `slot` belongs to, and the edge's index in it.
fn locate<'a>(args: &'a [Arg], attrs: &Attrs, mut slot: usize) -> Result<Option<(&'a Arg, usize)>> {
    for arg in args {
        match slot.checked_sub(arg.count(attrs)?) {
            Some(rest) => slot = rest,
            None => return Ok(Some((arg, slot))),
        }
    }
    Ok(None)
}

/// What a node's op names.
pub(crate) enum Definition<'a> {
    Op(&'static OpSignature),
    Function(&'a Function),
}

impl<'a> Definition<'a> {
    #[inline]
    pub fn find(op: &str, library: &'a Library) -> Option<Definition<'a>> {
        find(op).map(Definition::Op).or_else(|| library.get(op).map(|function| Definition::Function(function)))
    }

    fn of(node: &Node, library: &'a Library) -> Result<Definition<'a>> {
        Definition::find(&node.op, library).ok_or_else(|| {
            let hint = did_you_mean(&node.op, TABLE.keys().copied().chain(library.keys().map(Name::as_str)));
            Error::invalid(format!("`{}` is neither a TensorFlow op nor a function of the library{hint}", node.op))
        })
    }

    #[inline]
    pub fn output_count(&self, attrs: &Attrs) -> Result<usize> {
        match self {
            Definition::Op(signature) => signature.outputs.iter().map(|arg| arg.count(attrs)).sum(),
            Definition::Function(function) => Ok(function.results.len()),
        }
    }

    pub fn output_type(&self, attrs: &Attrs, slot: usize) -> Result<Type> {
        let found = match self {
            Definition::Op(signature) => {
                locate(&signature.outputs, attrs, slot)?.map(|(arg, index)| arg.edge_type(attrs, index))
            }
            Definition::Function(function) => {
                function.results.get(slot).map(|&result| bound_type(&function.body[result], attrs))
            }
        };
        found.unwrap_or_else(|| bail!("it has no output {slot}"))
    }
}

/// The type of a function's `_Arg` or `_Retval` in a call with these attributes.
pub(super) fn bound_type(end: &Node, call: &Attrs) -> Result<Type> {
    match end.attrs.find("T") {
        Some(Attr::Placeholder(name)) => call.get(name),
        _ => end.attrs.get("T"),
    }
}

impl Node {
    pub fn output_types(&self, library: &Library) -> Result<SmallVec<[Type; 2]>> {
        let types = Definition::of(self, library).and_then(|definition| {
            (0..definition.output_count(&self.attrs)?).map(|slot| definition.output_type(&self.attrs, slot)).collect()
        });
        types.map_err(|error| error.within(self))
    }

    pub fn output_type(&self, slot: usize, library: &Library) -> Result<Type> {
        let found = Definition::of(self, library).and_then(|definition| definition.output_type(&self.attrs, slot));
        found.map_err(|error| error.within(self))
    }

    /// As [`Node::output_type`], for callers that have no use for the reason, which is slow to word.
    pub fn known_output_type(&self, slot: usize, library: &Library) -> Option<Type> {
        Definition::find(&self.op, library)?.output_type(&self.attrs, slot).ok()
    }

    /// As TensorFlow registers the op. A function called by its name, or an unknown op, is taken to be stateful.
    pub fn is_stateful(&self) -> bool {
        find(&self.op).is_none_or(|signature| signature.is_stateful)
    }
}

impl Graph {
    /// The type of the values that an edge carries, unless its source is gone or doesn't say.
    pub fn known_type(&self, output: Output, library: &Library) -> Option<Type> {
        self.get(output.node)?.known_output_type(output.slot as usize, library).map(Type::dereferenced)
    }
}

#[cfg(test)]
mod tests {
    use tpusim_tensor::DType;

    use super::*;

    const F32: Type = Type::Tensor(DType::F32);

    #[test]
    fn every_line_of_the_table_parses() {
        assert!(TABLE.len() > 1500);
        for (op, (facts, _)) in TABLE.iter() {
            assert!(OpSignature::parse(facts).is_some(), "{op}");
        }
    }

    #[test]
    fn output_types_follow_counts_lists_and_references() {
        let types = |node: Node| node.output_types(&Library::default()).unwrap().to_vec();
        assert_eq!(types(Node::new("a", "Unpack").with_attr("T", F32).with_attr("num", 3)), [F32; 3]);
        assert_eq!(types(Node::new("a", "IdentityN").with_attr("T", vec![F32, Type::Variant])), [F32, Type::Variant]);
        assert_eq!(types(Node::new("a", "VariableV2").with_attr("dtype", F32)), [Type::Ref(DType::F32)]);
    }

    #[test]
    fn defaults_fill_only_what_is_omitted() {
        let mut node = Node::new("a", "Conv2D").with_attr("data_format", "NCHW");
        fill_defaults(&mut node);
        assert_eq!(node.attrs.get("data_format"), Ok("NCHW"));
        assert_eq!(node.attrs.get("dilations"), Ok(vec![1_i64; 4]));
    }

    #[test]
    fn an_unknown_op_gets_a_near_match() {
        let error = Node::new("a", "MatMull").output_types(&Library::default()).unwrap_err();
        assert!(error.to_string().ends_with("did you mean `MatMul`?"), "{error}");
    }
}
