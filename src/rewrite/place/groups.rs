//! Joins the nodes that must share a device, looking inside the calls that return resources.

use std::fmt::Write;
use std::rc::Rc;

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;
use tpusim_tensor::Limit;
use tpusim_tensor::setting::{Setting, Value};

use super::device::Device;
use crate::error::bail;
use crate::graph::{Consumers, FunctionRef, Graph, Library, Name, Node, NodeId, Type, marks};
use crate::rewrite::edit::colocated_names;
use crate::rewrite::host_graphs::is_for_device;
use crate::rewrite::isolate_calls::inspected_function;
use crate::{Error, Result};

/// Disjoint sets of nodes, each with the devices that its members allow.
pub(super) struct Colocations {
    parents: Vec<NodeId>,
    /// Of each set's root.
    requests: SecondaryMap<NodeId, Device>,
}

impl Colocations {
    pub fn root(&mut self, mut id: NodeId) -> NodeId {
        while self.parents[id.index()] != id {
            self.parents[id.index()] = self.parents[self.parents[id.index()].index()];
            id = self.parents[id.index()];
        }
        id
    }

    pub fn request(&mut self, id: NodeId) -> Device {
        let root = self.root(id);
        self.requests[root]
    }

    pub fn set_request(&mut self, id: NodeId, request: Device) {
        let root = self.root(id);
        self.requests[root] = request;
    }

    /// Where the two ask for different devices, the leader has its way.
    fn join(&mut self, leader: NodeId, follower: NodeId) {
        let (leader, follower) = (self.root(leader), self.root(follower));
        self.requests[leader] =
            self.requests[leader].intersect(self.requests[follower]).unwrap_or(self.requests[leader]);
        self.parents[follower.index()] = leader;
    }
}

/// For each argument and then each result of a function: its group in the body, and what that asks for.
type BorderGroups = Rc<[(NodeId, Device)]>;

pub(super) struct Grouper {
    pub is_soft: bool,
    nesting: Limit,
    inspected: FxHashMap<Name, BorderGroups>,
    /// The calls that are being looked into, outermost first: the node, and its function.
    stack: Vec<(Name, Name)>,
}

/// Whether the node takes resources wherever they are, since it only hands them on or spans devices itself.
fn spans_devices(node: &Node, library: &Library) -> bool {
    node.call_kind(library).is_some()
        || is_for_device(node)
        || matches!(&*node.op, "IdentityN" | "TPUExecute" | marks::INPUT_OP)
}

impl Grouper {
    pub fn new(is_soft: bool, nesting: Limit) -> Grouper {
        Grouper { is_soft, nesting, inspected: FxHashMap::default(), stack: Vec::new() }
    }

    /// An error that soft placement would not have had.
    pub fn refuse(&self, message: impl FnOnce() -> String) -> Result<()> {
        if !self.is_soft {
            bail!("{}. {} would drop the request", message(), Setting::SoftPlacement.at(Value::On));
        }
        Ok(())
    }

    pub fn group(&mut self, graph: &Graph, library: &Library) -> Result<Colocations> {
        let mut groups =
            Colocations { parents: (0..graph.id_bound()).map(NodeId::new).collect(), requests: SecondaryMap::new() };
        let on_host = || graph.iter().filter(|(_, node)| !is_for_device(node));
        for (id, node) in on_host().filter(|(_, node)| !node.device.is_empty()) {
            match Device::parse(&node.device) {
                Some(request) => groups.requests[id] = request,
                None => self
                    .refuse(|| format!("{node} asks for `{}`, and there are only CPU and TPU devices", node.device))?,
            }
        }
        let mut consumers = None;
        for (id, node) in on_host() {
            if let Some(function) = inspected_function(node, library)? {
                let ends = self.inspect(node, function, library)?;
                join_around_call(
                    graph,
                    consumers.get_or_insert_with(|| Consumers::new(graph)),
                    id,
                    &ends,
                    &mut groups,
                    library,
                );
            }
            for input in node.inputs.iter().filter(|input| is_handle(&graph[input.node], input.slot, library)) {
                if !spans_devices(node, library) && !spans_devices(&graph[input.node], library) {
                    groups.join(input.node, id);
                }
            }
        }
        for (id, node) in on_host() {
            for other in colocated_names(node).filter_map(|name| graph.find(name)) {
                let (own, theirs) = (groups.request(id), groups.request(other));
                if own.intersect(theirs).is_none() {
                    self.refuse(|| {
                        format!(
                            "{node} is bound to {own}, and must be with {}, which is bound to {theirs}",
                            graph[other]
                        )
                    })?;
                }
                groups.join(other, id);
            }
        }
        Ok(groups)
    }

    fn inspect(&mut self, call: &Node, called: &FunctionRef, library: &Library) -> Result<BorderGroups> {
        let is_generic = called.attrs.iter().next().is_some();
        if let Some(ends) = self.inspected.get(&called.name).filter(|_| !is_generic) {
            return Ok(ends.clone());
        }
        let is_recursive = self.stack.iter().any(|(_, function)| *function == called.name);
        self.stack.push((call.name().clone(), called.name.clone()));
        if is_recursive {
            return Err(self.describe_recursion(call));
        }
        if self.nesting.is_passed_by(self.stack.len()) {
            bail!(
                past = self.nesting,
                "calls that return a resource nest {} deep at {call}, over {}",
                self.stack.len(),
                self.nesting
            );
        }
        let function = call.callee(&called.name, library)?.instantiate(&called.attrs);
        let mut groups = self.group(&function.body, library)?;
        self.stack.pop();
        let ends: BorderGroups =
            function.args.iter().chain(&function.results).map(|&end| (groups.root(end), groups.request(end))).collect();
        self.inspected.insert(called.name.clone(), ends.clone());
        Ok(ends)
    }

    fn describe_recursion(&self, call: &Node) -> Error {
        let mut message =
            format!("recursion is unsupported in a call that returns a resource, and {call} is recursive:");
        let mut holder = "the graph".to_string();
        for (node, function) in &self.stack {
            let _ = write!(message, "\n  {holder} holds node `{node}`\n  node `{node}` calls function `{function}`");
            holder = format!("function `{function}`");
        }
        Error::invalid(message)
    }
}

fn is_handle(node: &Node, slot: u32, library: &Library) -> bool {
    matches!(node.known_output_type(slot as usize, library), Some(Type::Resource | Type::Ref(_)))
}

/// Joins the nodes that give a call its handles and take its handles, as the function's body joins them.
fn join_around_call(
    graph: &Graph,
    consumers: &Consumers,
    call: NodeId,
    ends: &BorderGroups,
    groups: &mut Colocations,
    library: &Library,
) {
    let node = &graph[call];
    let givers = node.inputs.iter().enumerate().map(|(end, &input)| (end, input, input.node));
    let takers = consumers
        .reads(graph, call)
        .map(|(taker, _, output)| (node.inputs.len() + output.slot as usize, output, taker));
    let mut leaders = FxHashMap::default();
    for (end, edge, neighbor) in givers.chain(takers) {
        let is_bound = is_handle(&graph[edge.node], edge.slot, library) && !spans_devices(&graph[neighbor], library);
        let Some(&(group, request)) = ends.get(end).filter(|_| is_bound) else { continue };
        groups.join(*leaders.entry(group).or_insert(neighbor), neighbor);
        if let Some(narrowed) = groups.request(neighbor).intersect(request) {
            groups.set_request(neighbor, narrowed);
        }
    }
}
