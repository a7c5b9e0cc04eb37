//! Moves one region to the host half, and leaves an `XlaHostCompute` in its place.

use rustc_hash::FxHashSet;
use smol_str::format_smolstr;

use super::split::{Split, ValueSide};
use super::transfers::{self, HostEnd};
use super::{Extraction, shapes};
use crate::Result;
use crate::graph::{Consumers, FunctionRef, Name, Node, NodeId, Output, PartialShape, marks};
use crate::lower::Argument;
use crate::rewrite::edit::{OrderedSet, constant, edge_types};

/// How many of a region's nodes its transfers name as their origins.
const ORIGINS: usize = 4;

/// The edges between a region and the rest of its function.
#[derive(Default)]
struct RegionBorder {
    received: OrderedSet<Output>,
    /// The device nodes that it waits for.
    waits_for: OrderedSet<NodeId>,
    /// The nodes of other regions that it reads or waits for.
    follows: OrderedSet<NodeId>,
    sent: OrderedSet<Output>,
    /// What device nodes mention of it without needing it.
    kept: OrderedSet<Output>,
    /// Its nodes that the device waits for.
    awaited: OrderedSet<NodeId>,
}

impl RegionBorder {
    fn has_receive(&self) -> bool {
        !self.received.is_empty() || !self.waits_for.is_empty()
    }

    fn has_send(&self) -> bool {
        !self.sent.is_empty() || !self.awaited.is_empty()
    }
}

/// A region, or a part of one, as the host half knows it.
struct Region {
    label: Name,
    /// The logical core that talks to it.
    core: usize,
}

impl Region {
    /// The MLIR bridge cuts and joins the user's regions freely, so each of its own gets a label.
    fn new(context: &mut Extraction, label: Name) -> Region {
        let core = context.cluster.host_cores.get(&label).copied().unwrap_or(0);
        Region {
            label: if context.device_uses.is_some() { context.labels.take(label, |_| false) } else { label },
            core,
        }
    }
}

impl Split {
    pub fn extract_region(&mut self, context: &mut Extraction, consumers: &Consumers, nodes: &[NodeId]) -> Result<()> {
        let (members, mut border) = (FxHashSet::from_iter(nodes.iter().copied()), RegionBorder::default());
        for &id in nodes {
            self.find_edges_in(context, id, &members, &mut border)?;
            self.find_edges_out(context, consumers, id, &members, &mut border);
        }
        self.host_only.extend(border.kept.iter().filter(|&output| !border.sent.contains(output)));
        if context.device_uses.is_some() && border.sent.iter().any(|&output| self.is_unsized(output)) {
            self.receive_all_operands(context, nodes, &mut border);
        }
        let region = Region::new(context, self.device.body[nodes[0]].region().cloned().unwrap_or_default());
        let followed = border.waits_for.iter().chain(&border.follows).copied();
        let predecessors = self.order.after(border.received.iter().map(|input| input.node), followed);
        let compute = if border.has_receive() || border.has_send() {
            let compute = self.add_channel(context, &region, self.origins(nodes), nodes, &border)?;
            Some(self.add_device_transfer(compute, predecessors))
        } else {
            self.copy_nodes(context, &region, nodes, &border, None);
            None
        };

        for &id in nodes {
            self.rewiring.wait_instead(id, compute);
            match compute {
                Some(compute) => self.order.set_transfer(id, compute),
                None => self.order.set(id, predecessors),
            }
            // The cluster's end waits for the host anyway, so the device need not.
            if self.awaited.contains(&id) && !border.awaited.contains(&id) {
                self.sequenced.extend(self.copies[id]);
            }
        }
        for (compute, (slot, &output)) in compute.iter().cycle().zip(border.sent.iter().enumerate()) {
            let value = self.device.body.known_type(output, context.functions);
            self.rewiring.read_instead(output, value, compute.output(slot));
        }
        self.is_changed = true;
        Ok(())
    }

    /// Sends values for the host half of `user`, which is to come.
    pub fn send_ahead(&mut self, context: &mut Extraction, values: &[Output], user: &Node) -> Result<()> {
        let border = RegionBorder { received: values.iter().copied().collect(), ..RegionBorder::default() };
        let region = Region::new(context, format_smolstr!("state_{}", user.name()));
        let predecessors = self.order.after(values.iter().map(|value| value.node), []);
        let compute = self.add_channel(context, &region, vec![user.user_name().clone()], &[], &border)?;
        self.add_device_transfer(compute, predecessors);
        Ok(())
    }

    /// Lets later regions use what a receive gives, where the bridge does.
    pub fn note_received(&mut self, context: &Extraction, values: &[Output], receive: Option<NodeId>) {
        let Some(receive) = receive.filter(|_| context.device_uses.is_some()) else { return };
        for (slot, &value) in values.iter().enumerate() {
            if !self.is_unsized(value) {
                self.received.insert(value, receive.output(slot));
            }
        }
    }

    fn find_edges_in(
        &self,
        context: &Extraction,
        id: NodeId,
        members: &FxHashSet<NodeId>,
        border: &mut RegionBorder,
    ) -> Result<()> {
        let (graph, node) = (&self.device.body, &self.device.body[id]);
        border.follows.extend(node.sources().filter(|&source| self.copies[source].is_some()));
        border.waits_for.extend(self.device_nodes_awaited_by(context, node));
        border.received.extend(self.to_receive(context, id, members));
        let is_stuck = |&&input: &&Output| {
            graph[input.node].region().is_none()
                && self.side(input) == ValueSide::Device
                && !self.is_number(context, input)
        };
        node.inputs.iter().find(is_stuck).map_or(Ok(()), |&input| Err(self.cannot_reach_host(context, input, node)))
    }

    /// The MLIR bridge works out the shape of such a region's reply from the transfer's operands alone.
    fn receive_all_operands(&self, context: &Extraction, nodes: &[NodeId], border: &mut RegionBorder) {
        let graph = &self.device.body;
        let inputs = nodes.iter().flat_map(|&id| graph[id].inputs.iter().copied());
        let of_device =
            inputs.filter(|&input| graph[input.node].region().is_none() && self.side(input) != ValueSide::Host);
        border.received.extend(of_device.filter(|&input| self.is_number(context, input)));
    }

    /// Its control inputs, and the device nodes that hand on to it a string or a handle which the host has itself.
    fn device_nodes_awaited_by(&self, context: &Extraction, node: &Node) -> impl Iterator<Item = NodeId> {
        let graph = &self.device.body;
        let bypassed =
            node.inputs.iter().filter(|&&input| graph[input.node].op != "Const" && !self.is_number(context, input));
        let sources = bypassed.map(|input| input.node).chain(node.controls.iter().copied());
        sources.filter(|&source| graph[source].region().is_none() && graph[source].op != "_Arg")
    }

    fn find_edges_out(
        &self,
        context: &Extraction,
        consumers: &Consumers,
        id: NodeId,
        members: &FxHashSet<NodeId>,
        border: &mut RegionBorder,
    ) {
        let graph = &self.device.body;
        for edge in consumers.of(id).iter().filter(|edge| !members.contains(&edge.node)) {
            let (reader, input) = (&graph[edge.node], edge.input.map(|input| input as usize));
            match input.map(|input| (input, reader.inputs[input])) {
                Some((input, output))
                    if self.is_number(context, output) && self.goes_to_device(context, edge.node, input) =>
                {
                    border.sent.insert(output)
                }
                _ if reader.region().is_some() => false,
                Some((_, output)) => border.kept.insert(output),
                None => border.awaited.insert(id),
            };
        }
        if self.awaited.contains(&id) && context.is_nested() {
            border.awaited.insert(id);
        }
    }

    /// Adds the region to the host half between its receive and its send, and gives the device's end of them.
    fn add_channel(
        &mut self,
        context: &mut Extraction,
        region: &Region,
        origins: Vec<Name>,
        nodes: &[NodeId],
        border: &RegionBorder,
    ) -> Result<Node> {
        let (cluster, label, core) = (context.cluster, &region.label, region.core);
        let channel = context.keys.take(format_smolstr!("{}_{label}", cluster.name), |_| false);
        let key = format_smolstr!("host_compute_channel_{channel}");
        let program_key = self.program_key();
        let end = HostEnd { cluster: &cluster.name, region: label, key: &key, core, program_key, origins: &origins };
        let name = |end: &str| format_smolstr!("outside_compilation_{}_{label}_{end}", cluster.name);
        let (received, sent) = (Vec::from_iter(border.received.clone()), Vec::from_iter(border.sent.clone()));
        let received_types = edge_types(&self.device.body, &received, context.functions)?;
        let sent_types = edge_types(&self.device.body, &sent, context.functions)?;

        let receive = border.has_receive().then(|| {
            let receive = end.receive(name("recv"), received_types.clone());
            self.add_host_transfer(shapes::with_noted_shapes(receive, &received, &self.shapes))
        });
        self.copy_nodes(context, region, nodes, border, receive);
        self.note_received(context, &received, receive);
        for (receive, (slot, &value)) in receive.iter().cycle().zip(received.iter().enumerate()) {
            // A head's result reaches the device as an argument, whose value the compiler is not told.
            if let Some(Argument::Constant(known)) = self.shapes.argument(value) {
                self.stand_ins
                    .insert(receive.output(slot), constant(self.device.body[value.node].name().clone(), known));
            }
        }
        let send = border.has_send().then(|| {
            let values = sent.iter().filter_map(|&output| self.on_host(context, output)).collect();
            let awaited = border.awaited.iter().filter_map(|&id| self.copies[id]);
            self.add_host_transfer(end.send(name("send"), values, sent_types.clone()).with_controls(awaited))
        });

        let known: Option<Vec<_>> =
            sent.iter().map(|&output| self.shapes.dims(output).map(|dims| PartialShape::known(&dims))).collect();
        let shape_graph = send.filter(|_| known.is_none()).map_or_else(FunctionRef::default, |send| {
            let name = format_smolstr!("_outside_compilation_shape_inference_{channel}");
            context.functions.add(shapes::shape_graph(name, &self.host.body, send, &self.stand_ins))
        });
        let mut compute = Node::new(format_smolstr!("outside_compilation_{label}_host_compute"), "XlaHostCompute");
        compute.origins = origins;
        Ok(compute
            .with_inputs(received)
            .with_controls(border.waits_for.iter().copied())
            .with_attr("Tinputs", received_types)
            .with_attr("Toutputs", sent_types)
            .with_attr("ancestors", Vec::<Name>::new())
            .with_attr("shapes", known.unwrap_or_default())
            .with_attr("shape_inference_graph", shape_graph)
            .with_attr("key", key)
            .with_attr("tpu_core", core as i64)
            .with_attr(marks::SUBGRAPH, label.clone())
            .with_defaults())
    }

    /// The last of the region's nodes that do some work, since those best say what it is for.
    fn origins(&self, nodes: &[NodeId]) -> Vec<Name> {
        let nodes = || nodes.iter().rev().map(|&id| &self.device.body[id]);
        let is_plumbing = |node: &&Node| matches!(&*node.op, "Const" | "Identity" | "NoOp");
        let ranked = nodes().filter(|node| !is_plumbing(node)).chain(nodes().filter(is_plumbing));
        ranked.take(ORIGINS).map(|node| node.user_name().clone()).collect()
    }

    fn copy_nodes(
        &mut self,
        context: &Extraction,
        region: &Region,
        nodes: &[NodeId],
        border: &RegionBorder,
        receive: Option<NodeId>,
    ) {
        for &id in nodes {
            let mut node = transfers::on_host(self.device.body[id].clone(), &context.cluster.name, &region.label);
            let waits_for_device = self.device_nodes_awaited_by(context, &node).next().is_some();
            let controls = node.controls.iter().filter_map(|&control| self.copies[control]);
            node.controls = controls.chain(receive.filter(|_| waits_for_device)).collect();
            for input in &mut node.inputs {
                let received = receive.zip(border.received.get_index_of(input)).map(|(node, slot)| node.output(slot));
                *input = received
                    .or_else(|| self.held_by_host(context, *input))
                    .expect("what isn't received is on the host");
            }
            if node.device.contains("TPU") {
                node.device = Name::default();
            }
            self.copies[id] = Some(self.host.body.add(node));
        }
    }
}
