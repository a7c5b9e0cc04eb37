//! Functions made ready to be walked: attributes filled in, nodes in order, loop invariants found.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tpusim_tensor::Limit;

use crate::graph::{
    Attr, Attrs, CallKind, Function, FunctionRef, Graph, Library, Name, Node, NodeId, Output, marks, topological_order,
};
use crate::{Error, Result, ops};

pub(super) struct Body {
    pub function: Arc<Function>,
    pub order: Vec<NodeId>,
    /// The number of its nodes once its calls are inlined.
    pub size: usize,
    /// Which argument each `_Arg` is.
    pub arg_index: FxHashMap<NodeId, usize>,
    /// For each result, the argument that it is unchanged, if any.
    pub passed_through: Vec<Option<usize>>,
}

impl Body {
    /// Whether a loop with this body hands back its value number `slot` as it came.
    pub fn is_invariant(&self, slot: usize) -> bool {
        self.passed_through.get(slot) == Some(&Some(slot))
    }

    pub fn result_source(&self, index: usize) -> Option<Output> {
        self.function.body[*self.function.results.get(index)?].inputs.first().copied()
    }
}

/// A function with attribute placeholders has a body for each set of values.
type Instances = Vec<(Option<Attrs>, Rc<Body>)>;

pub(super) struct Bodies<'a> {
    library: &'a Library,
    prepared: FxHashMap<Name, Instances>,
    /// The functions that are being prepared, outermost first.
    open: Vec<Name>,
    nesting: Limit,
}

impl<'a> Bodies<'a> {
    pub fn new(library: &'a Library, nesting: Limit) -> Bodies<'a> {
        Bodies { library, prepared: FxHashMap::default(), open: Vec::new(), nesting }
    }

    pub fn get(&mut self, callee: &FunctionRef) -> Result<Rc<Body>> {
        let mut known = self.prepared.get(&callee.name).into_iter().flatten();
        if let Some((_, body)) = known.find(|(attrs, _)| attrs.as_ref().is_none_or(|attrs| *attrs == callee.attrs)) {
            return Ok(body.clone());
        }
        check_nesting(&self.open, &callee.name, self.nesting)?;
        let missing = || Error::invalid(format!("the function `{}` is missing from the library", callee.name));
        let mut function = self.library.get(&callee.name).ok_or_else(missing)?.clone();
        let is_generic = function.body.iter().any(|(_, node)| node.attrs.iter().any(|(_, attr)| has_placeholder(attr)));
        if is_generic {
            function = Arc::new(function.instantiate(&callee.attrs));
        }
        add_token_edges(&mut function);

        let order = execution_order(&function.body, self.library)?;
        let arg_index: FxHashMap<NodeId, usize> = function.args.iter().copied().zip(0..).collect();
        self.open.push(callee.name.clone());
        let sources = function.results.iter().map(|&result| function.body[result].inputs.first().copied());
        let passed_through =
            sources.map(|source| arg_index.get(&self.origin(&function.body, source?).node).copied()).collect();
        let callees = function.body.iter().filter_map(|(_, node)| node.callees(self.library).ok()?);
        let callees: Vec<FunctionRef> = callees.flat_map(|callees| callees.functions).collect();
        let size = callees
            .iter()
            .filter_map(|callee| self.get(callee).ok())
            .fold(order.len(), |size, body| size.saturating_add(body.size));
        self.open.pop();

        let body = Rc::new(Body { function, order, size, arg_index, passed_through });
        let key = is_generic.then(|| callee.attrs.clone());
        self.prepared.entry(callee.name.clone()).or_default().push((key, body.clone()));
        Ok(body)
    }

    /// Follows a value back through all that merely hands it on.
    fn origin(&mut self, graph: &Graph, mut output: Output) -> Output {
        while let Some(input) = self.handed_on(&graph[output.node], output.slot as usize) {
            output = input;
        }
        output
    }

    /// The input that an output of a node always equals.
    pub fn handed_on(&mut self, node: &Node, slot: usize) -> Option<Output> {
        if matches!(&*node.op, "Identity" | "IdentityN" | "StopGradient") {
            return node.inputs.get(slot).copied();
        }
        let callees = node.callees(self.library).ok()??;
        let bodies = &callees.functions[usize::from(callees.kind == CallKind::While)..];
        let mut arguments = bodies.iter().map(|callee| *self.get(callee).ok()?.passed_through.get(slot)?);
        let argument = arguments.next()??;
        let agree = arguments.all(|other| other == Some(argument));
        let stays = callees.kind != CallKind::While || argument == slot;
        node.inputs.get(callees.kind.first_argument() + argument).copied().filter(|_| agree && stays)
    }
}

/// Refuses to enter `callee` from the functions `open` if that is recursion, or too deep.
pub(super) fn check_nesting(open: &[Name], callee: &Name, limit: Limit) -> Result<()> {
    if let Some(first) = open.iter().position(|name| name == callee) {
        let cycle: String = open[first..].iter().map(|name| format!("`{name}` -> ")).collect();
        let message =
            format!("the function `{callee}` is recursive ({cycle}`{callee}`), which a TPU program cannot be");
        return Err(Error::invalid(format!("{message}; use a loop")));
    }
    let depth = open.len() + 1;
    if limit.is_passed_by(depth) {
        let message = format!("calls and control flow nest {depth} deep at `{callee}`, over {limit}");
        return Err(Error::past(limit, message));
    }
    Ok(())
}

fn has_placeholder(attr: &Attr) -> bool {
    match attr {
        Attr::Placeholder(_) => true,
        Attr::Function(function) => function.attrs.iter().any(|(_, attr)| has_placeholder(attr)),
        Attr::List(items) => items.iter().any(has_placeholder),
        _ => false,
    }
}

/// Tokens follow the graph's edges, so each entry of a node's list of token inputs becomes a control edge.
fn add_token_edges(function: &mut Arc<Function>) {
    let graph = &function.body;
    let renamed: FxHashMap<&str, NodeId> =
        graph.iter().filter_map(|(id, node)| Some((node.mark(marks::ORIGINAL_NAME)?.as_str(), id))).collect();
    let mut edges = Vec::new();
    for (id, node) in graph.iter() {
        let listed: Vec<&str> = node.attrs.optional(marks::TOKEN_INPUTS).ok().flatten().unwrap_or_default();
        let earlier = listed.iter().filter_map(|name| graph.find(name).or_else(|| renamed.get(name).copied()));
        edges.extend(
            earlier.filter(|earlier| *earlier != id && !node.controls.contains(earlier)).map(|from| (from, id)),
        );
    }
    for (from, to) in edges {
        Arc::make_mut(function).body[to].controls.push(from);
    }
}

/// A topological order in which an update of a variable comes as late as it can. So a read that no edge orders sees
/// the old value, as it does on a host that runs each op as soon as it can.
pub(super) fn execution_order(graph: &Graph, library: &Library) -> Result<Vec<NodeId>> {
    let may_update = |node: &Node| match ops::find(&node.op) {
        Some(op) if op.is_update() => true,
        _ => node.call_kind(library).is_some() && node.is_stateful(),
    };
    let mut order = topological_order(graph)?;
    // Even stages hold the nodes that update nothing, odd ones those that may.
    let mut stage = graph.table::<u32>();
    for &id in &order {
        let latest = graph[id].sources().map(|source| stage[source]).max().unwrap_or(0);
        stage[id] = latest.next_multiple_of(2) + u32::from(may_update(&graph[id]));
    }
    order.sort_by_key(|&id| stage[id]);
    Ok(order)
}
