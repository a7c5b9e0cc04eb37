//! Reads the node that calls an encapsulated cluster: its replicas, cores and arguments.

use rustc_hash::FxHashMap;
use smol_str::format_smolstr;
use tpusim_tensor::{Limit, Tensor};

use super::edit::{Functions, Rewiring, constant, without_value};
use crate::error::bail;
use crate::format::tpu::PaddedDimension;
use crate::graph::{Function, FunctionRef, Graph, Library, Name, Node, NodeId, Output, Type, marks};
use crate::lower::{Argument, Shapes};
use crate::{Error, Result};

/// The attribute of a cluster's call that names its function.
pub(super) const COMPUTATION: &str = "computation";
/// The attribute that lets ops which a TPU can't run go to the host.
pub(super) const SOFT_PLACEMENT: &str = "allow_soft_placement";

pub(super) struct Cluster {
    pub name: Name,
    pub function: FunctionRef,
    pub replicas: usize,
    pub cores_per_replica: usize,
    /// The logical core that talks to each region, where that isn't 0.
    pub host_cores: FxHashMap<Name, usize>,
    inputs: Vec<Output>,
    /// How many of the function's arguments have an input for each replica. They come first.
    pub per_replica: usize,
}

/// The calls of encapsulated clusters in a graph.
pub(super) fn cluster_calls(graph: &Graph) -> Vec<NodeId> {
    graph.iter().filter(|(_, node)| marks::is_cluster_call(&node.op)).map(|(id, _)| id).collect()
}

/// The replicas, and the cores of each, that a metadata node or a cluster's call asks for.
pub(crate) fn asked_cores(node: &Node) -> Result<(usize, usize)> {
    let replicas: usize = node.attrs.get("num_replicas")?;
    let cores = match node.attrs.optional::<Vec<usize>>("computation_shape")? {
        Some(shape) if !shape.is_empty() => shape.into_iter().fold(1, usize::saturating_mul),
        _ => node.attrs.optional("num_cores_per_replica")?.unwrap_or(1),
    };
    Ok((replicas, cores))
}

/// The same, if any limit on cores could admit them.
pub(crate) fn replicas_and_cores(node: &Node) -> Result<(usize, usize)> {
    let ((replicas, cores), most) = (asked_cores(node)?, Limit::CORES.ceiling);
    if !(1..=most).contains(&replicas.saturating_mul(cores)) {
        bail!("it asks for {replicas} replicas of {cores} cores, and a cluster has from 1 to {most} cores in all");
    }
    Ok((replicas, cores))
}

/// Whether ops that a TPU can't run may go to the host, by the flag or else by a metadata node or a cluster's call.
pub(super) fn is_soft(node: &Node, options: &super::PassOptions) -> bool {
    options.soft_placement.unwrap_or_else(|| node.attrs.get(SOFT_PLACEMENT) == Ok(true))
}

impl Cluster {
    pub fn read(call: &Node, library: &Library) -> Result<Cluster> {
        let name = call.cluster().unwrap_or(call.name());
        Cluster::read_attrs(name, call, library).map_err(|error| error.within(format_args!("cluster `{name}`")))
    }

    fn read_attrs(name: &Name, call: &Node, library: &Library) -> Result<Cluster> {
        let (replicas, cores_per_replica) = replicas_and_cores(call)?;
        let function: &FunctionRef = call.attrs.get(COMPUTATION)?;
        let body = call.callee(&function.name, library)?;
        let listed = call.attrs.get::<Vec<Type>>("Tinputs")?.len();
        let packed = call.attrs.optional("num_distributed_variables")?.unwrap_or(0);
        let per_replica = listed.saturating_sub(packed) / replicas;
        let inputs = call.inputs.len();
        if per_replica * replicas + packed != listed || inputs != body.args.len() + per_replica * (replicas - 1) {
            bail!("{inputs} inputs don't make {} arguments for each of {replicas} replicas", body.args.len());
        }
        let outputs = call.attrs.get::<Vec<Type>>("output_types")?.len();
        if outputs != body.results.len() * replicas {
            bail!("{outputs} outputs aren't {} results for each of {replicas} replicas", body.results.len());
        }
        Ok(Cluster {
            name: name.clone(),
            function: function.clone(),
            replicas,
            cores_per_replica,
            host_cores: host_cores(call, cores_per_replica)?,
            inputs: call.inputs.to_vec(),
            per_replica,
        })
    }

    /// What a replica passes as the function's argument number `index`.
    pub fn argument(&self, replica: usize, index: usize) -> Output {
        let replicas_before = if index < self.per_replica { replica } else { self.replicas - 1 };
        self.inputs[replicas_before * self.per_replica + index]
    }

    /// That argument, replica by replica.
    pub fn arguments(&self, index: usize) -> impl Iterator<Item = Output> {
        (0..self.replicas).map(move |replica| self.argument(replica, index))
    }

    /// Whether all replicas pass the same tensor as that argument.
    pub fn is_shared(&self, index: usize) -> bool {
        self.arguments(index).all(|argument| argument == self.argument(0, index))
    }

    /// What holds of that argument in every replica, from the shapes of the graph around the cluster.
    pub fn known_argument(&self, index: usize, outside: &Shapes) -> Option<Argument> {
        let shape_of = |argument| outside.argument(argument).map(without_value);
        let first = self.argument(0, index);
        match self.is_shared(index) {
            true => outside.argument(first),
            false => shape_of(first).filter(|own| self.arguments(index).all(|it| shape_of(it).as_ref() == Some(own))),
        }
    }
}

/// A node that waits for all that the cluster waits for.
pub(super) fn start_of(graph: &mut Graph, call: NodeId, cluster: &Cluster) -> Option<NodeId> {
    // An earlier cluster's call may have left the graph, while its edges wait to be redirected.
    let is_sequencer = |id: NodeId| graph.get(id).is_some_and(|node| node.attrs.contains(marks::SEQUENCER));
    let controls = graph[call].controls.iter().copied().filter(|&id| !is_sequencer(id));
    match Vec::from_iter(controls)[..] {
        [] => None,
        [only] => Some(only),
        ref all => Some(
            graph.add(Node::new(format_smolstr!("{}_start", cluster.name), "NoOp").with_controls(all.iter().copied())),
        ),
    }
}

fn host_cores(call: &Node, cores: usize) -> Result<FxHashMap<Name, usize>> {
    let mut by_region = FxHashMap::default();
    for entry in call.attrs.optional::<Vec<&str>>("host_compute_core")?.unwrap_or_default() {
        let Some((region, Ok(core))) = entry.rsplit_once(':').map(|(region, core)| (region, core.parse())) else {
            bail!("`host_compute_core` holds `{entry}`, which should be a region, a colon and a core's number");
        };
        if core >= cores {
            bail!("`host_compute_core` holds `{entry}`, but a replica's last core is {}", cores - 1);
        }
        if by_region.insert(Name::from(region), core).is_some() {
            bail!("`host_compute_core` lists region `{region}` twice");
        }
    }
    Ok(by_region)
}

/// Spells out a `padding_map` as `XlaSetDynamicDimensionSize` nodes, which is how newer graphs mark uneven batches.
pub(super) fn expand_padding_map(graph: &mut Graph, id: NodeId, functions: &mut Functions) -> Result<()> {
    let call = &graph[id];
    let entries = call.attrs.optional::<Vec<&[u8]>>("padding_map")?.unwrap_or_default();
    if entries.is_empty() {
        return Ok(());
    }
    let padded: Vec<_> = entries.into_iter().map(PaddedDimension::decode).collect::<Result<_>>()?;
    let called: &FunctionRef = call.attrs.get(COMPUTATION)?;
    let mut function = call.callee(&called.name, functions)?.instantiate(&called.attrs);
    function.name = format_smolstr!("{}_padded", function.name);
    for dimension in padded {
        mark_true_size(&mut function, &dimension, functions).map_err(|error| error.within(call))?;
    }
    graph[id].attrs.set(COMPUTATION, functions.add(function));
    graph[id].attrs.set("padding_map", Vec::<Name>::new());
    Ok(())
}

fn mark_true_size(function: &mut Function, padded: &PaddedDimension, library: &Library) -> Result<()> {
    let argument = |index: usize| {
        let missing = || Error::invalid(format!("its `padding_map` names input {index}, which it doesn't have"));
        function.args.get(index).map(|id| id.output(0)).ok_or_else(missing)
    };
    let (value, size) = (argument(padded.argument)?, argument(padded.size_argument)?);
    let source = function.body[value.node].clone();
    let axis = constant(format_smolstr!("{}/padded_axis", source.name()), Tensor::scalar(padded.axis));
    let axis = function.body.add(axis).output(0);
    let sized = Node::new(format_smolstr!("{}/true_size", source.name()), "XlaSetDynamicDimensionSize");
    let sized = function.body.add(sized.with_attrs_of(&source, &["T"]).standing_for(&source));
    let mut rewiring = Rewiring::default();
    rewiring.read_instead(value, function.body.known_type(value, library), sized.output(0));
    rewiring.apply(function, library)?;
    function.body[sized].inputs.extend([value, axis, size]);
    Ok(())
}
