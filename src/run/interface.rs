//! A graph's inputs and outputs, by the names that the user types.

use tpusim_tensor::setting::{Setting, Value};

use crate::error::bail;
use crate::format::{SavedGraph, SavedSignature};
use crate::graph::{Consumers, Graph, Library, Name, Node, NodeId, Output, PartialShape, Program, Type, flood, marks};
use crate::suggest::did_you_mean;
use crate::{Options, Result};

pub(crate) const DEFAULT_SIGNATURE: &str = "serving_default";

/// A tensor of the main graph, by the user's name for it and by its node's name, which passes leave alone.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub name: String,
    pub node: Name,
    pub slot: usize,
}

impl Endpoint {
    pub fn find(&self, graph: &Graph) -> Result<Output> {
        Ok(surviving(graph, &self.node)?.output(self.slot))
    }

    /// What its node says of it.
    pub fn declared(&self, graph: &Graph, library: &Library) -> Result<(Type, PartialShape)> {
        let node = &graph[self.find(graph)?.node];
        let shape = node.attrs.optional::<&PartialShape>("shape")?.filter(|_| node.op.starts_with("Placeholder"));
        Ok((node.output_type(self.slot, library)?.dereferenced().stored(), shape.cloned().unwrap_or_default()))
    }
}

pub(crate) fn surviving(graph: &Graph, name: &str) -> Result<NodeId> {
    let gone = || crate::Error::invalid(format!("`{name}` is part of a cluster; name a node outside it"));
    graph.find(name).ok_or_else(gone)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Interface {
    /// The tensors that the caller feeds, then the placeholders that it doesn't.
    pub inputs: Vec<Endpoint>,
    pub outputs: Vec<Endpoint>,
    pub targets: Vec<Name>,
    /// The model's own restoring first, then the caller's.
    pub restores: Vec<Name>,
    pub inits: Vec<Name>,
    /// Only a routine has them: see [`Signature`].
    pub framework_ops: Option<Vec<String>>,
}

impl Interface {
    pub fn of(model: &SavedGraph, options: &Options) -> Result<Interface> {
        let (program, signature) = (&model.program, signature(model, options)?);
        let (no_names, graph) = (Default::default(), &program.graph);
        let (input_names, output_names) = signature.map_or((&no_names, &no_names), |it| (&it.inputs, &it.outputs));

        let fed = super::feeds::by_name(options.feeds.as_deref());
        let mut inputs =
            fed.keys().map(|name| resolve(program, "feed", name, input_names)).collect::<Result<Vec<_>>>()?;
        let declared = input_names.keys().map(|name| resolve(program, "input", name, input_names));
        let placeholders = graph.iter().filter(|(_, node)| is_input(node)).map(|(_, node)| Ok(endpoint(node, 0)));
        let mut seen: rustc_hash::FxHashSet<_> = inputs.iter().map(|input| (input.node.clone(), input.slot)).collect();
        for input in declared.chain(placeholders) {
            inputs.extend(Some(input?).filter(|input| seen.insert((input.node.clone(), input.slot))));
        }

        let mut fetches: Vec<&str> = options.fetches.iter().map(String::as_str).collect();
        if fetches.is_empty() {
            fetches.extend(output_names.keys().map(Name::as_str));
        }
        let fetches: indexmap::IndexSet<&str> = fetches.into_iter().collect();
        let mut outputs =
            fetches.iter().map(|name| resolve(program, "fetch", name, output_names)).collect::<Result<Vec<_>>>()?;
        if outputs.is_empty() && options.targets.is_empty() {
            outputs = sinks(program);
        }
        let nodes =
            |role, names: &[String]| names.iter().map(|name| resolve_node(graph, role, name)).collect::<Result<_>>();
        let (targets, inits) = (nodes("target", &options.targets)?, nodes("init", &options.inits)?);
        Ok(Interface { inputs, outputs, targets, restores: model.restore.clone(), inits, framework_ops: None })
    }

    /// A routine's, which has just what it names.
    pub fn named(program: &Program, signature: &Signature) -> Result<Interface> {
        let tensors = |role, names: &[String]| {
            names.iter().map(|name| resolve(program, role, name, &Default::default())).collect::<Result<_>>()
        };
        let targets = signature.targets.iter().map(|name| resolve_node(&program.graph, "target", name));
        Ok(Interface {
            inputs: tensors("input", &signature.inputs)?,
            outputs: tensors("output", &signature.outputs)?,
            targets: targets.collect::<Result<_>>()?,
            framework_ops: Some(signature.framework_ops.clone()),
            ..Interface::default()
        })
    }

    /// Puts into a cluster what a TPU can run of all that the outputs and targets need.
    pub fn auto_cluster(&self, program: &mut Program) -> Result<()> {
        let wanted = Vec::from_iter(
            self.outputs.iter().map(|output| &*output.node).chain(self.targets.iter().map(Name::as_str)),
        );
        crate::rewrite::auto_cluster(program, &wanted, &Vec::from_iter(self.inputs.iter().map(|input| &*input.node)))
    }

    /// Gives each input, output and target that the passes may take away a node outside the cluster to stand for it.
    pub fn anchor(&mut self, program: &mut Program) -> Result<()> {
        let heads = program.graph.iter().filter(|(_, node)| node.op == marks::METADATA_OP);
        let loose: rustc_hash::FxHashSet<Name> = heads.filter_map(|(_, node)| node.cluster().cloned()).collect();
        let is_in_region = |node: &Node| node.region().is_some() && node.cluster().is_some_and(|it| loose.contains(it));
        let vanishes = |node: &Node| {
            let is_marker =
                matches!(&*node.op, "TPUReplicatedOutput" | "ParallelConcat") || marks::is_cluster_call(&node.op);
            is_marker
                || is_in_region(node)
                || (node.cluster().is_some() && node.region().is_none() && !is_launched(node))
        };
        for input in &mut self.inputs {
            let fed = input.find(&program.graph)?;
            if is_in_region(&program.graph[fed.node]) {
                let (dtype, shape) = input.declared(&program.graph, &program.library)?;
                let anchor = Node::new(format!("{}/fed", input.node), "Placeholder").with_attr("dtype", dtype);
                let anchor = program.graph.add(anchor.with_attr("shape", shape));
                let reads = program.graph.iter_mut().flat_map(|(_, node)| &mut node.inputs);
                reads.filter(|read| **read == fed).for_each(|read| *read = anchor.output(0));
                (input.node, input.slot) = (program.graph[anchor].name().clone(), 0);
            }
        }
        for output in &mut self.outputs {
            let source = output.find(&program.graph)?;
            if vanishes(&program.graph[source.node]) {
                let edge_type = program.graph[source.node].output_type(output.slot, &program.library)?;
                let anchor = Node::new(format!("{}/fetched", output.node), "Identity").with_inputs([source]);
                let anchor = program.graph.add(anchor.with_attr("T", edge_type));
                (output.node, output.slot) = (program.graph[anchor].name().clone(), 0);
            }
        }
        for target in self.targets.iter_mut().chain(&mut self.inits) {
            let source = surviving(&program.graph, target)?;
            if vanishes(&program.graph[source]) {
                let anchor = program.graph.add(Node::new(format!("{target}/targeted"), "NoOp"));
                program.graph[anchor].controls.push(source);
                *target = program.graph[anchor].name().clone();
            }
        }
        Ok(())
    }
}

fn is_launched(node: &Node) -> bool {
    matches!(&*node.op, "TPUCompile" | "TPUExecute")
}

fn signature<'a>(model: &'a SavedGraph, options: &Options) -> Result<Option<&'a SavedSignature>> {
    let names = || model.signatures.keys().map(Name::as_str);
    let listed = || names().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    match options.signature.as_deref() {
        Some(key) if model.signatures.is_empty() => {
            bail!("{}: this model has no signatures; use {}", Setting::Signature.at(Value::Text(key)), Setting::Fetches)
        }
        Some(key) if !model.signatures.contains_key(key) => {
            bail!("there is no signature `{key}` among {}{}", listed(), did_you_mean(key, names()))
        }
        Some(key) => Ok(model.signatures.get(key)),
        None if model.signatures.len() == 1 => Ok(model.signatures.values().next()),
        None if model.signatures.len() > 1
            && !model.signatures.contains_key(DEFAULT_SIGNATURE)
            && options.fetches.is_empty() =>
        {
            bail!("the model has no `{DEFAULT_SIGNATURE}`; choose one of {} with {}", listed(), Setting::Signature)
        }
        None => Ok(model.signatures.get(DEFAULT_SIGNATURE)),
    }
}

/// Placeholders for a program key or a lifted resource are the passes' own.
fn is_input(node: &Node) -> bool {
    let is_internal = [marks::KEY_PLACEHOLDER, marks::PLACEHOLDER_FOR_ARG, marks::LIFTED_ARG]
        .iter()
        .any(|mark| node.attrs.contains(mark));
    matches!(&*node.op, "Placeholder" | "PlaceholderV2") && !is_internal && node.cluster().is_none()
}

fn endpoint(node: &Node, slot: usize) -> Endpoint {
    let name = if slot == 0 { node.name().to_string() } else { format!("{}:{slot}", node.name()) };
    Endpoint { name, node: node.name().clone(), slot }
}

fn resolve(
    program: &Program,
    role: &str,
    name: &str,
    aliases: &std::collections::BTreeMap<Name, Name>,
) -> Result<Endpoint> {
    let (graph, tensor) = (&program.graph, aliases.get(name).map_or(name, Name::as_str));
    let (node, slot) =
        tensor.rsplit_once(':').and_then(|(node, slot)| Some((node, slot.parse().ok()?))).unwrap_or((tensor, 0));
    let Some(id) = graph.find(node) else {
        let likely = graph.iter().filter(|(_, node)| role != "feed" || node.op.starts_with("Placeholder"));
        let known = aliases.keys().chain(likely.map(|(_, node)| node.name())).map(Name::as_str);
        let hint = match did_you_mean(node, known) {
            _ if name.contains(',') => format!("; give --{role} once for each name"),
            near if near.is_empty() => "; `tpusim inspect MODEL` lists the inputs and outputs".into(),
            near => near,
        };
        bail!("the {role} `{name}` names nothing in the model{hint}");
    };
    match graph[id].output_types(&program.library).map(|types| types.len()) {
        Ok(0) => bail!("the {role} `{name}`: {} has no output; to run it, use {}", graph[id], Setting::Targets),
        Ok(count) if slot >= count => bail!("the {role} `{name}`: the last output of {} is {}", graph[id], count - 1),
        _ => Ok(Endpoint { name: name.into(), node: node.into(), slot }),
    }
}

fn resolve_node(graph: &Graph, role: &str, name: &str) -> Result<Name> {
    let node = name.trim_start_matches('^').trim_end_matches(":0");
    if graph.find(node).is_none() {
        let known = graph.iter().map(|(_, node)| node.name().as_str());
        bail!("the {role} `{name}` names no node of the model{}", did_you_mean(node, known));
    }
    Ok(node.into())
}

/// The tensors that nothing reads, leaving out what TensorFlow adds to a graph for its own housekeeping.
fn sinks(program: &Program) -> Vec<Endpoint> {
    let (graph, consumers) = (&program.graph, Consumers::new(&program.graph));
    let saves = |node: &Node| matches!(&*node.op, "SaveV2" | "RestoreV2") || node.name() == "saver_filename";
    let saving = flood(graph.iter().filter(|(_, node)| saves(node)).map(|(id, _)| id), |id| consumers.nodes(id));
    let is_housekeeping = |node: &Node| {
        let of_variable = |input: &Output| matches!(&*graph[input.node].op, "VarHandleOp" | "VariableV2");
        node.inputs.iter().all(of_variable) && node.call_kind(&program.library).is_none()
            || matches!(&*node.op, "Assign" | "Switch")
            || node.cluster().is_some()
    };
    let unread = graph
        .iter()
        .filter(|&(id, node)| consumers.of(id).is_empty() && !saving.contains(id) && !is_housekeeping(node));
    let outputs = unread.flat_map(|(_, node)| {
        let types = node
            .output_types(&program.library)
            .unwrap_or_else(|_| [Type::Tensor(crate::DType::F32)].into_iter().collect());
        let tensors =
            types.into_iter().enumerate().filter(|(_, edge_type)| matches!(edge_type.stored(), Type::Tensor(_)));
        tensors.map(move |(slot, _)| endpoint(node, slot))
    });
    outputs.collect()
}

/// How a graph is called.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Signature {
    /// The tensors that are fed, resources among them.
    pub inputs: Vec<String>,
    /// The tensors that are fetched.
    pub outputs: Vec<String>,
    /// The nodes that run for their effects.
    pub targets: Vec<String>,
    /// The ops that the [caller](crate::Caller::run_op) runs on the host, besides those that tpusim lacks and those on an
    /// [opaque](crate::Operand::Opaque) operand.
    pub framework_ops: Vec<String>,
    /// By node: the `file:line` that made it.
    pub sources: Vec<(String, String)>,
}
