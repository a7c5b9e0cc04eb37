//! The editor that the passes share: new nodes with their origins, redirected edges, and fresh names.

use std::hash::Hash;
use std::ops::Deref;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;
use smol_str::format_smolstr;
use tpusim_tensor::{DType, Tensor};

use crate::graph::{Attr, CallKind, Function, FunctionRef, Graph, Library, Name, Node, NodeId, Output, Type};
use crate::graph::{listing, marks, signature};
use crate::lower::Argument;
use crate::{Error, Result};

pub(super) type OrderedSet<T> = IndexSet<T, FxBuildHasher>;
pub(super) type OrderedMap<K, V> = IndexMap<K, V, FxBuildHasher>;

pub(super) const STRING: Type = Type::Tensor(DType::String);

pub(super) fn is_text_constant(node: &Node) -> bool {
    node.op == "Const" && node.attrs.get("dtype") == Ok(STRING)
}

/// Whether a value of this type can go through a channel.
pub(super) fn can_cross(value: Type) -> bool {
    !matches!(value, STRING | Type::Resource | Type::Variant)
}

/// The type that an edge carries. What an unknown op gives is guessed: it matters only if a run reaches the op, and
/// then the op is the error.
pub(super) fn edge_type(graph: &Graph, output: Output, library: &Library) -> Result<Type> {
    let source = &graph[output.node];
    match source.output_type(output.slot as usize, library) {
        Err(_) if !signature::is_known(&source.op) && !library.contains_key(&source.op) => {
            Ok(source.attrs.get("T").or_else(|_| source.attrs.get("dtype")).unwrap_or(Type::Tensor(DType::F32)))
        }
        found => found.map(Type::dereferenced),
    }
}

pub(super) fn edge_types(graph: &Graph, outputs: &[Output], library: &Library) -> Result<Vec<Type>> {
    outputs.iter().map(|&output| edge_type(graph, output, library)).collect()
}

pub(super) fn identity(name: impl Into<Name>, input: Output, value: Type) -> Node {
    Node::new(name, "Identity").with_inputs([input]).with_attr("T", value)
}

pub(super) fn constant(name: impl Into<Name>, value: Tensor) -> Node {
    Node::new(name, "Const").with_attr("dtype", Type::Tensor(value.dtype())).with_attr("value", value)
}

/// The same knowledge without the value.
pub(super) fn without_value(known: Argument) -> Argument {
    match known {
        Argument::Constant(value) => Argument::Tensor(tpusim_hlo::ArrayShape::new(value.dtype(), value.dims())),
        other => other,
    }
}

/// Makes the node run these functions. A call becomes a direct one.
pub(super) fn set_signature(
    node: &mut Node,
    kind: CallKind,
    args: Vec<Type>,
    results: Vec<Type>,
    functions: Vec<FunctionRef>,
) {
    let function = |index: usize| Attr::from(functions[index].clone());
    let types = |args: Vec<Type>| [("Tin", args.into()), ("Tout", results.into())];
    let attrs = match kind {
        CallKind::If => [[("then_branch", function(0)), ("else_branch", function(1))], types(args)].concat(),
        CallKind::Case => [&[("branches", functions.into())][..], &types(args)].concat(),
        CallKind::While => vec![("cond", function(0)), ("body", function(1)), ("T", args.into())],
        CallKind::Call => {
            (node.op, node.attrs) = (functions[0].name.clone(), functions[0].attrs.clone());
            Vec::new()
        }
    };
    attrs.into_iter().for_each(|(name, value)| node.attrs.set(name, value));
}

impl Node {
    /// Records the user's nodes that this one is made for.
    pub(super) fn standing_for(mut self, other: &Node) -> Node {
        self.origins = if other.origins.is_empty() { vec![other.name().clone()] } else { other.origins.clone() };
        self
    }

    /// A copy under another name, which stands for this node.
    pub(super) fn renamed(&self, name: Name) -> Node {
        let mut copy = Node::new(name, self.op.clone()).standing_for(self);
        (copy.inputs, copy.controls) = (self.inputs.clone(), self.controls.clone());
        (copy.attrs, copy.device) = (self.attrs.clone(), self.device.clone());
        copy
    }

    pub(super) fn with_controls(mut self, controls: impl IntoIterator<Item = NodeId>) -> Node {
        self.controls.extend(controls);
        remove_repeats(&mut self.controls);
        self
    }

    /// Copies those of the named attributes that the other node has.
    pub(super) fn with_attrs_of(mut self, other: &Node, names: &[&'static str]) -> Node {
        for &name in names {
            if let Some(attr) = other.attrs.find(name) {
                self.attrs.set(Name::new_static(name), attr.clone());
            }
        }
        self
    }

    pub(super) fn with_defaults(mut self) -> Node {
        signature::fill_defaults(&mut self);
        self
    }

    /// Makes it another op in place, so that its consumers need not change. It keeps its marks and control inputs.
    pub(super) fn become_op(&mut self, op: &'static str, inputs: impl IntoIterator<Item = Output>) {
        let marked = Node::default().with_attrs_of(self, marks::MEMBERSHIP);
        (self.op, self.inputs, self.attrs) = (Name::new_static(op), inputs.into_iter().collect(), marked.attrs);
    }

    /// An `IdentityN`, or a `NoOp` if there is nothing to hand on.
    pub(super) fn become_identities(&mut self, inputs: impl IntoIterator<Item = Output>, types: Vec<Type>) {
        self.become_op(if types.is_empty() { "NoOp" } else { "IdentityN" }, inputs);
        if !types.is_empty() {
            self.attrs.set("T", types);
        }
    }

    pub(super) fn become_identity(&mut self, input: Output, value: Type) {
        self.become_op("Identity", [input]);
        self.attrs.set("T", value);
    }
}

impl Function {
    pub(super) fn named(name: impl Into<Name>) -> Function {
        Function { name: name.into(), ..Function::default() }
    }

    pub(super) fn add_arg(&mut self, name: impl Into<Name>, value: Type) -> Output {
        let id = self.body.add(Node::new(name, "_Arg").with_attr("T", value));
        self.args.push(id);
        id.output(0)
    }

    pub(super) fn add_result(&mut self, input: Output, value: Type) {
        let name = listing::result_name(self.results.len());
        self.results.push(self.body.add(Node::new(name, "_Retval").with_inputs([input]).with_attr("T", value)));
    }

    /// What result number `index` returns.
    pub(super) fn returned(&self, index: usize) -> Output {
        self.body[self.results[index]].inputs[0]
    }
}

/// Keeps the first of equal items.
pub(super) fn remove_repeats<T: Copy + Eq + Hash, const N: usize>(items: &mut SmallVec<[T; N]>) {
    if items.len() > 1 {
        let mut seen = FxHashSet::default();
        items.retain(|item| seen.insert(*item));
    }
}

/// Edges to redirect, gathered while a pass works and applied in one sweep. Targets are not redirected again.
#[derive(Default)]
pub(super) struct Rewiring {
    /// The target of each old edge, and the type that the old one had.
    data: FxHashMap<Output, (Output, Option<Type>)>,
    control: FxHashMap<NodeId, SmallVec<[NodeId; 2]>>,
}

impl Rewiring {
    /// `value` is the type of `old`, if that is known. Its node may be gone by the time of the sweep.
    pub fn read_instead(&mut self, old: Output, value: Option<Type>, new: Output) {
        self.data.insert(old, (new, value));
    }

    /// Whatever waits for `old`, the function's end included, will wait for all of `new`.
    pub fn wait_instead(&mut self, old: NodeId, new: impl IntoIterator<Item = NodeId>) {
        self.control.insert(old, new.into_iter().collect());
    }

    /// Fails, and changes nothing, if a node would read another type than before.
    pub fn apply(&self, function: &mut Function, library: &Library) -> Result<()> {
        if self.data.is_empty() && self.control.is_empty() {
            return Ok(());
        }
        self.check_types(&function.body, library)?;
        for (id, node) in function.body.iter_mut() {
            for input in &mut node.inputs {
                *input = self.data.get(input).map_or(*input, |&(new, _)| new);
            }
            if node.controls.iter().any(|source| self.control.contains_key(source)) {
                node.controls = self.redirect(&node.controls);
                node.controls.retain(|source| *source != id);
            }
        }
        function.control_results = self.redirect(&function.control_results).into_vec();
        Ok(())
    }

    fn check_types(&self, graph: &Graph, library: &Library) -> Result<()> {
        let misfit = |&(new, value): &(Output, Option<Type>)| {
            let (before, after) = (value?.dereferenced(), graph.known_type(new, library)?);
            (before != after).then(|| (&graph[new.node], before, after))
        };
        if self.data.values().all(|swap| misfit(swap).is_none()) {
            return Ok(());
        }
        for (_, reader) in graph.iter() {
            if let Some((source, before, after)) = reader.inputs.iter().find_map(|old| misfit(self.data.get(old)?)) {
                let message = format!("{reader} reads {before}, and was to read {source} instead, which gives {after}");
                return Err(Error::bad_edit(message));
            }
        }
        Ok(())
    }

    fn redirect(&self, sources: &[NodeId]) -> SmallVec<[NodeId; 2]> {
        let targets = |source| self.control.get(source).map_or(std::slice::from_ref(source), SmallVec::as_slice);
        let mut redirected = sources.iter().flat_map(targets).copied().collect();
        remove_repeats(&mut redirected);
        redirected
    }
}

/// The names of the nodes that a node is to share a device with.
pub(super) fn colocated_names(node: &Node) -> impl Iterator<Item = &str> {
    let entries = node.attrs.optional::<Vec<&str>>(marks::COLOCATION).ok().flatten();
    entries.into_iter().flatten().filter_map(|entry| entry.strip_prefix("loc:@"))
}

/// Forgets colocation with nodes that have left the graph, which TensorFlow would refuse.
pub(super) fn drop_stale_colocation(graph: &mut Graph) {
    let is_present = |name: &str| graph.find(name).is_some();
    let stale = graph.iter().filter(|(_, node)| !colocated_names(node).all(is_present));
    let kept = |node| colocated_names(node).filter(|name| is_present(name)).map(|name| format_smolstr!("loc:@{name}"));
    let repaired: Vec<(NodeId, Vec<Name>)> = stale.map(|(id, node)| (id, kept(node).collect())).collect();
    for (id, entries) in repaired {
        if entries.is_empty() {
            graph[id].attrs.remove(marks::COLOCATION);
        } else {
            graph[id].attrs.set(marks::COLOCATION, Attr::from(entries));
        }
    }
}

/// Hands out names. One that is taken gets `_0`, else `_1`, and so on.
#[derive(Default)]
pub(super) struct FreshNames(FxHashMap<Name, usize>);

impl FreshNames {
    pub fn take(&mut self, wanted: Name, is_taken_elsewhere: impl Fn(&str) -> bool) -> Name {
        let mut name = wanted.clone();
        while self.0.contains_key(&name) || is_taken_elsewhere(&name) {
            let suffix = self.0.entry(wanted.clone()).or_default();
            name = format_smolstr!("{wanted}_{suffix}");
            *suffix += 1;
        }
        self.0.insert(name.clone(), 0);
        name
    }
}

/// The library, while a pass adds to it.
pub(super) struct Functions<'a> {
    library: &'a mut Library,
    names: FreshNames,
}

impl<'a> Functions<'a> {
    pub fn new(library: &'a mut Library) -> Functions<'a> {
        Functions { library, names: FreshNames::default() }
    }

    /// Adds a function, under a fresh name if its own is taken.
    pub fn add(&mut self, mut function: Function) -> FunctionRef {
        function.name = self.names.take(function.name, |name| self.library.contains_key(name));
        let added = FunctionRef::new(function.name.clone());
        self.replace(function);
        added
    }

    pub fn replace(&mut self, function: Function) {
        self.library.insert(function.name.clone(), Arc::new(function));
    }

    /// Panics if there is no such function.
    pub fn edit(&mut self, name: &str) -> &mut Function {
        Arc::make_mut(&mut self.library[name])
    }
}

impl Deref for Functions<'_> {
    type Target = Library;

    fn deref(&self) -> &Library {
        self.library
    }
}
