//! What the passes need to know of a function before they look inside: whether it holds regions, and what becomes of
//! the strings and handles that it is given.

use std::ops::BitOrAssign;

use rustc_hash::FxHashMap;

use crate::graph::{CallKind, Function, Library, Name, Node, Output, Type, callees_first, marks};
use crate::rewrite::edit::can_cross;

#[derive(Default)]
pub(super) struct Summary {
    /// Whether it holds a region, at any depth.
    pub holds_region: bool,
    /// Its nodes, and those of each call in it that holds a region: what splitting it copies.
    pub expanded_size: usize,
    /// For each result that is followed, the argument that it always is.
    forwards: Vec<Option<usize>>,
    /// For each argument, what is done to the variable that it may be.
    pub uses: Vec<VariableUse>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct VariableUse {
    on_device: bool,
    on_host: bool,
    written: bool,
}

impl VariableUse {
    /// A core works on a copy of the variable, so one side would miss what the other writes.
    pub fn is_contended(self) -> bool {
        self.on_device && self.on_host && self.written
    }
}

impl BitOrAssign for VariableUse {
    fn bitor_assign(&mut self, other: VariableUse) {
        self.on_device |= other.on_device;
        self.on_host |= other.on_host;
        self.written |= other.written;
    }
}

/// Whether the op reads or writes the variables that it is given.
pub(super) fn is_variable_op(op: &str) -> bool {
    op.starts_with("Resource")
        || op.ends_with("VariableOp")
        || op == "AssignVariableXlaConcatND"
        || only_reads_variable(op)
}

pub(super) fn only_reads_variable(op: &str) -> bool {
    matches!(
        op,
        "ReadVariableOp"
            | "ReadVariableXlaSplitND"
            | "ResourceGather"
            | "ResourceGatherNd"
            | "VariableShape"
            | "VarIsInitializedOp"
    )
}

#[derive(Default)]
pub(super) struct FunctionSummaries {
    of_function: FxHashMap<Name, Summary>,
    /// Numbers too are seen through the nodes that hand them on.
    follows_numbers: bool,
}

impl FunctionSummaries {
    pub fn following_numbers() -> FunctionSummaries {
        FunctionSummaries { follows_numbers: true, ..FunctionSummaries::default() }
    }

    /// Summarizes a function and all that it calls. Gives those that are new, callees first.
    pub fn add(&mut self, library: &Library, function: &Name) -> Vec<Name> {
        if self.get(function).is_some() {
            return Vec::new();
        }
        let calls_new = |node: &Node| node.functions(library).any(|callee| self.get(&callee.name).is_none());
        let mut names = callees_first(library, vec![function.clone()], calls_new);
        names.retain(|name| self.get(name).is_none());
        for name in &names {
            let summary = self.summarize(&library[name], library);
            self.of_function.insert(name.clone(), summary);
        }
        names
    }

    fn follows(&self, value: Type) -> bool {
        self.follows_numbers || !can_cross(value)
    }

    /// Nothing for the call that closes a recursion.
    pub fn get(&self, name: &str) -> Option<&Summary> {
        self.of_function.get(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.of_function.keys()
    }

    fn of_callees(&self, node: &Node, library: &Library) -> impl Iterator<Item = &Summary> {
        node.functions(library).filter_map(|function| self.get(&function.name))
    }

    /// Whether a region is inside the functions that a device node runs.
    pub fn holds_region(&self, node: &Node, library: &Library) -> bool {
        !marks::is_device_transfer(&node.op) && self.of_callees(node, library).any(|callee| callee.holds_region)
    }

    fn summarize(&self, function: &Function, library: &Library) -> Summary {
        let mut summary = Summary { uses: vec![VariableUse::default(); function.args.len()], ..Summary::default() };
        let roots = Roots::new(function, self, library);
        let args: FxHashMap<_, _> = function.args.iter().enumerate().map(|(index, id)| (id.output(0), index)).collect();
        let arg_of = |output| args.get(&roots.of(output)).copied();
        let has_handles = function.args.iter().any(|&id| function.body[id].attrs.get("T") == Ok(Type::Resource));
        for (_, node) in function.body.iter() {
            summary.expanded_size = summary.expanded_size.saturating_add(1);
            if node.region().is_some() {
                summary.holds_region = true;
            } else if self.holds_region(node, library) {
                summary.holds_region = true;
                let callees = self.of_callees(node, library).map(|callee| callee.expanded_size);
                summary.expanded_size = callees.fold(summary.expanded_size, usize::saturating_add);
            }
            for (input, &source) in node.inputs.iter().enumerate().filter(|_| has_handles) {
                if let Some(arg) = arg_of(source) {
                    summary.uses[arg] |= self.variable_use(node, input, library);
                }
            }
        }
        let forwards = function.results.iter().map(|&id| &function.body[id]).map(|result| {
            result
                .inputs
                .first()
                .filter(|_| result.attrs.get("T").is_ok_and(|value| self.follows(value)))
                .and_then(|&input| arg_of(input))
        });
        Summary { forwards: forwards.collect(), ..summary }
    }

    fn variable_use(&self, node: &Node, input: usize, library: &Library) -> VariableUse {
        let mut found = VariableUse::default();
        if let Some(arg) = node.call_kind(library).and_then(|kind| input.checked_sub(kind.first_argument())) {
            self.of_callees(node, library).filter_map(|callee| callee.uses.get(arg)).for_each(|&inner| found |= inner);
        } else if is_variable_op(&node.op) && !matches!(&*node.op, "VariableShape" | "VarIsInitializedOp") {
            found.on_device = true;
            found.written = !only_reads_variable(&node.op);
        }
        match node.region() {
            Some(_) => VariableUse { on_device: false, on_host: found.on_device || found.on_host, ..found },
            None => found,
        }
    }

    /// The outputs that are followed and are just one of the node's inputs, as pairs of output and input.
    pub fn forwarded(&self, node: &Node, library: &Library) -> Vec<(usize, usize)> {
        let stays = |slot: usize| node.known_output_type(slot, library).is_some_and(|value| self.follows(value));
        if matches!(&*node.op, "Identity" | "IdentityN") {
            return (0..node.inputs.len()).filter(|&slot| stays(slot)).map(|slot| (slot, slot)).collect();
        }
        let Ok(Some(callees)) = node.callees(library) else { return Vec::new() };
        let bodies = &callees.functions[usize::from(callees.kind == CallKind::While)..];
        let forwards: Option<Vec<_>> = bodies.iter().map(|body| Some(&self.get(&body.name)?.forwards)).collect();
        let Some([first, others @ ..]) = forwards.as_deref() else { return Vec::new() };
        let agreed = first.iter().enumerate().filter_map(|(slot, &arg)| {
            let input = arg? + callees.kind.first_argument();
            let is_always = others.iter().all(|other| other.get(slot) == Some(&arg));
            let is_invariant = callees.kind != CallKind::While || input == slot;
            (is_always && is_invariant && input < node.inputs.len() && stays(slot)).then_some((slot, input))
        });
        agreed.collect()
    }
}

/// Where the strings, handles and variants of a function come from, seen through the nodes that only hand them on.
pub(super) struct Roots(FxHashMap<Output, Output>);

impl Roots {
    pub fn new(function: &Function, summaries: &FunctionSummaries, library: &Library) -> Roots {
        let mut sources = FxHashMap::default();
        for (id, node) in function.body.iter() {
            let forwarded = summaries.forwarded(node, library).into_iter();
            sources.extend(forwarded.map(|(slot, input)| (id.output(slot), node.inputs[input])));
        }
        let mut roots = Roots(FxHashMap::default());
        for start in Vec::from_iter(sources.keys().copied()) {
            let (mut chain, mut end) = (Vec::new(), start);
            while let Some(source) = sources.remove(&end) {
                chain.push(end);
                end = source;
            }
            let root = roots.of(end);
            roots.0.extend(chain.into_iter().map(|output| (output, root)));
        }
        roots
    }

    pub fn of(&self, output: Output) -> Output {
        self.0.get(&output).copied().unwrap_or(output)
    }
}
