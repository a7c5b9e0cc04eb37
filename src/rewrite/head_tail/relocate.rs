//! Moves a cluster's head and tail into the graph that holds the cluster, with a copy for each replica.

use std::mem;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::choose::HeadAndTail;
use crate::Result;
use crate::graph::{Function, Graph, Library, Name, Node, NodeId, NodeSet, Output, Type, marks};
use crate::rewrite::cluster::{Cluster, start_of};
use crate::rewrite::edit::{OrderedSet, Rewiring, drop_stale_colocation, edge_type, edge_types, remove_repeats};

/// Leaves the middle in `function`, and gives the call that takes the place of `former`. What followed that is to follow
/// the tail too.
pub(super) fn relocate(
    host: &mut Graph,
    former: NodeId,
    cluster: &Cluster,
    function: &mut Function,
    ends: &HeadAndTail,
    library: &Library,
    rewiring: &mut Rewiring,
) -> Result<NodeId> {
    let node = host.remove(former);
    let call = host.add(node);
    let start = start_of(host, call, cluster);
    let arg_numbers = function.args.iter().copied().zip(0..).collect();
    let returned = Vec::from_iter((0..function.results.len()).map(|index| function.returned(index)));
    let (copies, results) = Default::default();
    let mut mover = Mover { host, cluster, function, ends, arg_numbers, copies, results };
    mover.copy_head(call, start);
    mover.find_results(&returned);
    mover.copy_tail(call);

    let outputs = (0..cluster.replicas).flat_map(|replica| returned.iter().map(move |&output| (output, replica)));
    let outputs = Vec::from_iter(outputs.map(|(output, replica)| mover.on_host(output, replica, call)));
    let mut finished = Node::new(format_smolstr!("{}/finished", cluster.name), "IdentityN");
    finished.become_identities(outputs, mover.host[call].attrs.get("output_types")?);
    let finished = finished.standing_for(&mover.host[call]).with_controls(mover.last_of(&ends.tail).chain([call]));
    let finished = mover.host.add(finished);
    for slot in 0..cluster.replicas * returned.len() {
        let value = mover.host.known_type(call.output(slot), library);
        rewiring.read_instead(former.output(slot), value, finished.output(slot));
    }
    rewiring.wait_instead(former, [finished]);
    mover.keep_middle(call, library).map(|()| call)
}

struct Mover<'a> {
    host: &'a mut Graph,
    cluster: &'a Cluster,
    function: &'a mut Function,
    ends: &'a HeadAndTail,
    arg_numbers: FxHashMap<NodeId, usize>,
    /// For each node that moves: its copies, replica by replica.
    copies: SecondaryMap<NodeId, Vec<NodeId>>,
    /// What the middle returns.
    results: OrderedSet<Output>,
}

impl Mover<'_> {
    fn copy_head(&mut self, call: NodeId, start: Option<NodeId>) {
        for (id, label) in &self.ends.head {
            self.copy(*id, label, ("head", marks::HEAD), start, call);
        }
        let awaited = Vec::from_iter(self.last_of(&self.ends.head));
        self.host[call].controls.extend(awaited);
    }

    fn find_results(&mut self, returned: &[Output]) {
        let mut in_tail = NodeSet::new();
        in_tail.extend(self.ends.tail.iter().map(|&(id, _)| id));
        let read = self.ends.tail.iter().flat_map(|&(id, _)| &self.function.body[id].inputs);
        let wanted = returned.iter().chain(read).map(|&output| self.ends.roots.of(output));
        let is_of_middle = |output: &Output| {
            let is_moved = in_tail.contains(output.node) || !self.copies[output.node].is_empty();
            !is_moved && !self.arg_numbers.contains_key(&output.node)
        };
        self.results = wanted.filter(is_of_middle).collect();
    }

    fn copy_tail(&mut self, call: NodeId) {
        for (id, label) in &self.ends.tail {
            self.copy(*id, label, ("tail", marks::TAIL), Some(call), call);
        }
    }

    /// A copy waits for `gate`, unless it follows another copy of its end.
    fn copy(&mut self, id: NodeId, label: &Name, (end, mark): (&str, &str), gate: Option<NodeId>, call: NodeId) {
        let original = &self.function.body[id];
        let is_of_this_end = |copy: &NodeId| self.host[*copy].attrs.contains(mark);
        let is_first = !original.sources().any(|source| self.copies[source].first().is_some_and(is_of_this_end));
        let replicas = if self.ends.unreplicated.contains(id) { 1 } else { self.cluster.replicas };
        for replica in 0..replicas {
            let mut copy = original.renamed(format_smolstr!("{}_{end}_oc/R{replica}", original.name()));
            copy.inputs = original.inputs.iter().map(|&input| self.on_host(input, replica, call)).collect();
            let controls = original.controls.iter().filter_map(|&source| self.copies[source].get(replica).copied());
            copy.controls = controls.chain(gate.filter(|_| is_first)).collect();
            copy.device = Name::default();
            copy.attrs.remove(marks::COLOCATION);
            let copy = copy
                .with_attr(marks::CLUSTER, self.cluster.name.clone())
                .with_attr(marks::REGION, label.clone())
                .with_attr(marks::REPLICA_ID, replica as i64)
                .with_attr(mark, true);
            self.copies[id].push(self.host.add(copy));
        }
    }

    /// Where a replica's host nodes find a tensor of the function.
    fn on_host(&self, output: Output, replica: usize, call: NodeId) -> Output {
        let output = if self.copies[output.node].is_empty() { self.ends.roots.of(output) } else { output };
        match (self.copies[output.node].get(replica), self.arg_numbers.get(&output.node)) {
            (Some(&node), _) => Output { node, ..output },
            (None, Some(&number)) => self.cluster.argument(replica, number),
            (None, None) => {
                let index = self.results.get_index_of(&output).expect("the middle returns what the host reads of it");
                call.output(replica * self.results.len() + index)
            }
        }
    }

    /// The copies of those of the members that no other member follows.
    fn last_of(&self, members: &[(NodeId, Name)]) -> impl Iterator<Item = NodeId> {
        let mut followed = NodeSet::new();
        followed.extend(members.iter().flat_map(|&(id, _)| self.function.body[id].sources()));
        let last = members.iter().filter(move |&&(id, _)| !followed.contains(id));
        last.flat_map(|&(id, _)| self.copies[id].iter().copied())
    }

    /// Takes the ends out of the function, and gives it and its call their new arguments and results.
    fn keep_middle(self, call: NodeId, library: &Library) -> Result<()> {
        let Mover { host, cluster, function, ends, copies, results, .. } = self;
        let result_types = edge_types(&function.body, &Vec::from_iter(results.iter().copied()), library)?;
        let former = mem::take(&mut function.results);
        for id in former.into_iter().chain(ends.tail.iter().map(|&(id, _)| id)) {
            let awaited = function.body.remove(id).controls;
            function.control_results.extend(awaited);
        }
        results.iter().zip(&result_types).for_each(|(&output, &value)| function.add_result(output, value));

        let mut leaving = NodeSet::new();
        leaving.extend(ends.head.iter().map(|&(id, _)| id));
        let staying = function.body.iter().filter(|&(id, _)| !leaving.contains(id));
        let read: OrderedSet<Output> =
            staying.flat_map(|(_, node)| &node.inputs).copied().filter(|input| leaving.contains(input.node)).collect();
        let (mut rewiring, mut args, mut passed) = (Rewiring::default(), Vec::new(), Vec::new());
        for output in read {
            if ends.copied.contains(output.node) {
                leaving.remove(output.node);
                continue;
            }
            let (source, value) = (&function.body[output.node], edge_type(&function.body, output, library)?);
            let arg = Node::new(format_smolstr!("{}_arg", source.name()), "_Arg").standing_for(source);
            args.push(function.body.add(arg.with_attr("T", value)));
            rewiring.read_instead(output, Some(value), args[passed.len()].output(0));
            passed.push((output, value));
        }
        for &(id, _) in ends.head.iter().filter(|&&(id, _)| leaving.contains(id)) {
            function.body.remove(id);
            rewiring.wait_instead(id, []);
        }
        function.control_results.retain(|&id| function.body.get(id).is_some_and(|node| node.op != "_Arg"));
        function.args.splice(cluster.per_replica..cluster.per_replica, args);
        rewiring.apply(function, library)?;
        drop_stale_colocation(&mut function.body);

        let call = &mut host[call];
        let in_replica = |replica: usize| {
            let copies = &copies;
            passed.iter().map(move |&(output, value)| (Output { node: copies[output.node][replica], ..output }, value))
        };
        add_replicated_inputs(call, cluster, in_replica)?;
        call.attrs.set("output_types", result_types.repeat(cluster.replicas));
        remove_repeats(&mut call.controls);
        Ok(())
    }
}

/// They follow each replica's other inputs.
fn add_replicated_inputs<I: Iterator<Item = (Output, Type)>>(
    call: &mut Node,
    cluster: &Cluster,
    added: impl Fn(usize) -> I,
) -> Result<()> {
    let types: Vec<Type> = call.attrs.get("Tinputs")?;
    let (each, shared) = (cluster.per_replica, cluster.per_replica * cluster.replicas);
    let own = |replica: usize| (replica * each..(replica + 1) * each).map(|at| (call.inputs[at], types[at]));
    let (inputs, own_types): (Vec<Output>, Vec<Type>) =
        (0..cluster.replicas).flat_map(|replica| own(replica).chain(added(replica))).unzip();
    call.inputs = [&inputs[..], &call.inputs[shared..]].concat().into();
    call.attrs.set("Tinputs", [&own_types[..], &types[shared..]].concat());
    Ok(())
}
