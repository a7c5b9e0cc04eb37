//! What running a node does besides giving its results, seen through the functions that it runs.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{CallKind, Function, Library, Name, Node, Output, Type, marks};
use crate::ops;
use crate::rewrite::edit::{STRING, edge_type};
use crate::rewrite::summary::{FunctionSummaries, Roots, Summary, is_variable_op, only_reads_variable};

/// What is done through one handle.
#[derive(Clone, Copy, Default)]
pub(super) struct HandleUse {
    pub is_read: bool,
    pub is_written: bool,
    pub is_written_by_region: bool,
    pub is_variable: bool,
    /// The type of a variable whose value is read or gathered from.
    pub read_as: Option<Type>,
    /// Some use can't move to the device, or the handle goes where it can't be followed.
    is_pinned: bool,
}

impl HandleUse {
    pub fn can_be_lifted(self) -> bool {
        self.is_variable && !self.is_pinned
    }

    fn add(&mut self, other: HandleUse) {
        self.is_read |= other.is_read;
        self.is_written |= other.is_written;
        self.is_written_by_region |= other.is_written_by_region;
        self.is_variable |= other.is_variable;
        self.read_as = self.read_as.or(other.read_as);
        self.is_pinned |= other.is_pinned;
    }
}

#[derive(Clone, Default)]
pub(super) struct Behavior {
    /// By argument of a function, or by input of a node.
    pub handles: Vec<HandleUse>,
    /// Of a function: the arguments that it hands to a branch or a loop, other than as the loop's state.
    pub captured_args: FxHashSet<usize>,
    /// It has an effect that no handle names, such as printing.
    pub has_other_effect: bool,
    /// The user's names of the random nodes, each of which draws from one stream.
    pub streams: FxHashSet<Name>,
    /// It holds transfers, whose order is in their tokens.
    pub is_wired: bool,
    pub is_recursive: bool,
}

impl Behavior {
    /// Whether it must run even if nothing reads its results.
    pub fn must_run(&self) -> bool {
        self.has_other_effect || self.handles.iter().any(|handle| handle.is_written)
    }

    fn add_all_but_handles(&mut self, other: &Behavior) {
        self.has_other_effect |= other.has_other_effect;
        self.streams.extend(other.streams.iter().cloned());
        self.is_wired |= other.is_wired;
        self.is_recursive |= other.is_recursive;
    }
}

pub(super) struct Behaviors {
    pub summaries: FunctionSummaries,
    of_function: FxHashMap<Name, Behavior>,
}

impl Behaviors {
    pub fn new() -> Behaviors {
        Behaviors { summaries: FunctionSummaries::following_numbers(), of_function: FxHashMap::default() }
    }

    pub fn of(&mut self, function: &Name, library: &Library) -> &Behavior {
        for name in self.summaries.add(library, function) {
            let behavior = self.study(&library[&name], library);
            self.of_function.insert(name, behavior);
        }
        &self.of_function[function]
    }

    /// Of a function that has been studied.
    pub fn summary(&self, function: &Name) -> &Summary {
        self.summaries.get(function).expect("a function is summarized when it is studied")
    }

    fn study(&self, function: &Function, library: &Library) -> Behavior {
        let mut total = Behavior { handles: vec![HandleUse::default(); function.args.len()], ..Behavior::default() };
        let roots = Roots::new(function, &self.summaries, library);
        let args: FxHashMap<Output, usize> = function.args.iter().map(|id| id.output(0)).zip(0..).collect();
        for (_, node) in function.body.iter() {
            let is_handle = |input| edge_type(&function.body, input, library) == Ok(Type::Resource);
            let own = self.of_node(node, is_handle, library);
            total.add_all_but_handles(&own);
            let captured = self.captured_inputs(node, library).into_iter().filter_map(|at| node.inputs.get(at));
            total.captured_args.extend(captured.filter_map(|&input| args.get(&roots.of(input))));
            for (&input, &used) in node.inputs.iter().zip(&own.handles) {
                match args.get(&roots.of(input)) {
                    Some(&arg) => total.handles[arg].add(used),
                    None => total.has_other_effect |= used.is_read || used.is_written,
                }
            }
        }
        total
    }

    fn captured_inputs(&self, node: &Node, library: &Library) -> Vec<usize> {
        match node.call_kind(library) {
            None => Vec::new(),
            Some(CallKind::Call) => {
                let callees = node.functions(library).filter_map(|callee| self.of_function.get(&callee.name));
                callees.flat_map(|callee| callee.captured_args.iter().copied()).collect()
            }
            Some(CallKind::While) => self.summaries.forwarded(node, library).into_iter().map(|it| it.1).collect(),
            Some(CallKind::If | CallKind::Case) => (1..node.inputs.len()).collect(),
        }
    }

    /// The functions that it runs must have been studied, unless they call it back.
    pub fn of_node(&self, node: &Node, is_handle: impl Fn(Output) -> bool, library: &Library) -> Behavior {
        if node.call_kind(library).is_some() {
            return self.of_control_flow(node, is_handle, library);
        }
        let mut behavior = Behavior { is_wired: marks::is_device_transfer(&node.op), ..Behavior::default() };
        if matches!(&*node.op, "_Arg" | "_Retval" | "Identity" | "IdentityN") {
            return behavior;
        }
        let handle = |&input: &Output| if is_handle(input) { handle_use(node) } else { HandleUse::default() };
        behavior.handles = node.inputs.iter().map(handle).collect();
        let has_handle = behavior.handles.iter().any(|handle| handle.is_read);
        let only_opens = node.inputs.is_empty() && node.known_output_type(0, library) == Some(Type::Resource);
        if ops::find(&node.op).is_some_and(|op| op.is_random) {
            behavior.streams.insert(node.user_name().clone());
        } else {
            behavior.has_other_effect = node.is_stateful() && !has_handle && !only_opens;
        }
        behavior
    }

    fn of_control_flow(&self, node: &Node, is_handle: impl Fn(Output) -> bool, library: &Library) -> Behavior {
        let mut behavior = Behavior { handles: vec![HandleUse::default(); node.inputs.len()], ..Behavior::default() };
        let first = node.call_kind(library).map_or(0, |kind| kind.first_argument());
        let types = node.output_types(library).unwrap_or_default();
        let forwarded: FxHashSet<usize> = self.summaries.forwarded(node, library).iter().map(|it| it.0).collect();
        let mut loses_track = (0..types.len()).any(|slot| types[slot] == Type::Resource && !forwarded.contains(&slot));
        for function in node.functions(library) {
            let Some(inner) = self.of_function.get(&function.name) else {
                (behavior.is_recursive, loses_track) = (true, true);
                continue;
            };
            behavior.add_all_but_handles(inner);
            behavior.handles.iter_mut().skip(first).zip(&inner.handles).for_each(|(own, &used)| own.add(used));
        }
        behavior.has_other_effect |= loses_track;
        for (&input, used) in node.inputs.iter().zip(&mut behavior.handles) {
            let is_written_on_host = node.region().is_some() && used.is_written;
            used.is_written_by_region |= is_written_on_host;
            used.is_pinned |= is_written_on_host || loses_track && is_handle(input);
        }
        behavior
    }
}

/// What an op that runs no function does with the handles that it is given.
fn handle_use(node: &Node) -> HandleUse {
    let only_reads = only_reads_variable(&node.op)
        || matches!(&*node.op, "LookupTableFindV2" | "LookupTableSizeV2" | "LookupTableExportV2");
    let is_variable = is_variable_op(&node.op);
    HandleUse {
        is_read: true,
        is_written: !only_reads,
        is_written_by_region: !only_reads && node.region().is_some(),
        is_variable,
        read_as: node.attrs.get("dtype").ok().filter(|_| only_reads && is_variable),
        is_pinned: !is_variable || !ops::support(&node.op).device || node.attrs.get("dtype") == Ok(STRING),
    }
}
