//! The functions that a node runs, and walks over the graph of calls.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Attr, Attrs, Function, FunctionRef, Graph, Library, Name, Node};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallKind {
    /// Input 0 picks the first function if it is true, else the second.
    If,
    /// Input 0 is the index of a function; out of range means the last.
    Case,
    /// The condition, then the body.
    While,
    /// A partitioned call, or a node whose op is a function.
    Call,
}

impl CallKind {
    /// The first input that is an argument of the functions.
    pub fn first_argument(self) -> usize {
        usize::from(matches!(self, CallKind::If | CallKind::Case))
    }
}

/// What a control-flow node or a call runs.
#[derive(Clone, Debug)]
pub(crate) struct Callees {
    pub kind: CallKind,
    pub functions: Vec<FunctionRef>,
}

impl Node {
    #[inline]
    pub fn call_kind(&self, library: &Library) -> Option<CallKind> {
        match &*self.op {
            "If" | "StatelessIf" => Some(CallKind::If),
            "Case" | "StatelessCase" => Some(CallKind::Case),
            "While" | "StatelessWhile" => Some(CallKind::While),
            "PartitionedCall" | "StatefulPartitionedCall" | "TPUPartitionedCall" => Some(CallKind::Call),
            op => library.contains_key(op).then_some(CallKind::Call),
        }
    }

    /// Nothing, unless the node is an If, a Case, a While or a call.
    pub fn callees(&self, library: &Library) -> Result<Option<Callees>> {
        let Some(kind) = self.call_kind(library) else { return Ok(None) };
        let named = |names: &[&str]| names.iter().map(|name| self.attrs.get::<&FunctionRef>(name).cloned()).collect();
        let functions = match kind {
            CallKind::If => named(&["then_branch", "else_branch"]),
            CallKind::While => named(&["cond", "body"]),
            CallKind::Case => {
                self.attrs.get::<Vec<&FunctionRef>>("branches").map(|all| all.into_iter().cloned().collect())
            }
            CallKind::Call if library.contains_key(&self.op) => {
                Ok(vec![FunctionRef { name: self.op.clone(), attrs: self.attrs.clone() }])
            }
            CallKind::Call => named(&["f"]),
        };
        Ok(Some(Callees { kind, functions: functions.map_err(|error| error.within(self))? }))
    }

    /// The library's entry for a function that the node runs.
    pub fn callee<'a>(&self, name: &str, library: &'a Library) -> Result<&'a Arc<Function>> {
        library.get(name).ok_or_else(|| Error::invalid(format!("{self} calls the function `{name}`, which is missing")))
    }

    /// Every function of the library that the node names: as its op, or else in any attribute.
    pub fn functions<'a>(&self, library: &'a Library) -> impl Iterator<Item = &'a Arc<Function>> {
        let direct = library.get(&self.op);
        let attrs = (direct.is_none() && self.attrs.may_refer()).then(|| self.attrs.iter());
        let items = attrs.into_iter().flatten().flat_map(|(_, attr)| attr.items());
        let named =
            items.filter_map(|item| if let Attr::Function(named) = item { library.get(&named.name) } else { None });
        direct.into_iter().chain(named)
    }
}

impl FunctionRef {
    pub fn new(name: impl Into<Name>) -> FunctionRef {
        FunctionRef { name: name.into(), attrs: Attrs::default() }
    }
}

impl Function {
    /// A copy in which each attribute placeholder that `values` names has its value.
    pub fn instantiate(&self, values: &Attrs) -> Function {
        let mut copy = self.clone();
        for (_, node) in copy.body.iter_mut().filter(|(_, node)| node.attrs.may_refer()) {
            node.attrs.values_mut().for_each(|attr| fill_placeholders(attr, values));
        }
        copy
    }
}

fn fill_placeholders(attr: &mut Attr, values: &Attrs) {
    match attr {
        Attr::Placeholder(name) => {
            if let Some(value) = values.find(name) {
                *attr = value.clone();
            }
        }
        Attr::Function(function) => function.attrs.values_mut().for_each(|attr| fill_placeholders(attr, values)),
        Attr::List(items) => items.iter_mut().for_each(|item| fill_placeholders(item, values)),
        _ => {}
    }
}

/// The functions that a graph's chosen nodes name.
pub(crate) fn functions_of(graph: &Graph, library: &Library, follow: impl Fn(&Node) -> bool) -> Vec<Name> {
    let may_call = |node: &Node| node.attrs.may_refer() || library.contains_key(&node.op);
    let callers = graph.iter().filter(|(_, node)| may_call(node) && follow(node));
    let named = callers.flat_map(|(_, node)| node.functions(library));
    named.map(|function| function.name.clone()).collect()
}

/// The roots and all that they call through the nodes that `follow` accepts. A function comes after those that it
/// calls, unless they call it back.
pub(crate) fn callees_first(library: &Library, roots: Vec<Name>, follow: impl Fn(&Node) -> bool) -> Vec<Name> {
    let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
    let mut path = vec![(None, roots.into_iter())];
    while let Some((caller, callees)) = path.last_mut() {
        match callees.next() {
            Some(name) => {
                if let Some(function) = library.get(&name).filter(|_| seen.insert(name.clone())) {
                    path.push((Some(name), functions_of(&function.body, library, &follow).into_iter()));
                }
            }
            None => {
                order.extend(caller.take());
                path.pop();
            }
        }
    }
    order
}
