//! `extract-outside`: moves each cluster's regions to the host, and joins the two halves by channels.

mod effects;
mod mirror;
mod order;
mod reclaim;
mod region;
mod relay;
mod shapes;
mod splice;
mod split;
mod thrift;
mod transfers;

use rustc_hash::FxHashSet;

use self::split::{Split, SplitArgument, ValueSide};
use self::thrift::DeviceUses;
pub(super) use self::transfers::core_of_ordinal_attr;
use super::cluster::{COMPUTATION, Cluster, cluster_calls, expand_padding_map, is_soft};
use super::edit::{FreshNames, Functions, Rewiring, STRING, can_cross, edge_type};
use super::host_graphs::{drop_if_unused, edit_host_graphs};
use super::summary::{FunctionSummaries, Summary, VariableUse};
use super::{Notes, PassOptions, canonicalize};
use crate::error::bail;
use crate::graph::{Attr, Function, FunctionRef, Graph, Library, Name, Node, NodeId, Program, marks};
use crate::lower::{Shapes, infer_shapes};
use crate::{Limits, Result};

pub(super) fn run(program: &mut Program, options: &PassOptions) -> Result<Notes> {
    canonicalize::run(program, options)?;
    let (mut originals, mut remarks) = (FxHashSet::default(), Vec::new());
    let is_call = |node: &Node| marks::is_cluster_call(&node.op);
    edit_host_graphs(program, is_call, |host, functions| {
        extract_all(host, functions, options, &mut originals, &mut remarks)
    })?;
    drop_if_unused(program, &originals);
    effects::order_host_effects(program)?;
    Ok(Notes { remarks, ..Notes::default() })
}

fn extract_all(
    host: &mut Function,
    functions: &mut Functions,
    options: &PassOptions,
    originals: &mut FxHashSet<Name>,
    remarks: &mut Vec<String>,
) -> Result<()> {
    let mut clusters = Vec::new();
    for call in cluster_calls(&host.body) {
        expand_padding_map(&mut host.body, call, functions)?;
        clusters.push((call, Cluster::read(&host.body[call], functions)?));
    }
    let mut summaries = FunctionSummaries::default();
    clusters.iter().for_each(|(_, cluster)| _ = summaries.add(functions, &cluster.function.name));
    for function in summaries.names().map(|name| &functions[name]) {
        function.check_annotations()?;
        function.body.iter().try_for_each(|(_, node)| node.check_annotations())?;
    }
    let original_size: usize = summaries.names().map(|name| functions[name].body.len()).sum();
    let (mut outside, mut rewiring, mut host_results) = (None, Rewiring::default(), Vec::new());
    for (call, cluster) in &clusters {
        let summary = summaries.get(&cluster.function.name).expect("each cluster's function is summarized");
        if !summary.holds_region {
            continue;
        }
        let (growth, limit) = (summary.expanded_size.saturating_sub(original_size), options.limits.copies);
        if limit.is_passed_by(growth) {
            bail!(
                past = limit,
                "cluster `{}` would grow by at least {growth} nodes, over {limit}, since each call that holds a \
                 region needs channels of its own. Use a loop in place of repeated calls",
                cluster.name
            );
        }
        let outside = outside.get_or_insert_with(|| infer_shapes(&host.body, functions, &options.limits, |_| None));
        let operands = cluster_operands(&host.body, functions, cluster, summary, outside)?;
        remarks.extend(contention(&host.body, functions, cluster, summary));
        let is_soft = is_soft(&host.body[*call], options);
        let mut extraction = Extraction::new(functions, &summaries, cluster, is_soft, options.limits, originals);
        let kept = extraction.extract(&mut host.body, *call, operands, &mut rewiring);
        host_results.push((*call, kept.map_err(|error| error.within(format_args!("cluster `{}`", cluster.name)))?));
    }
    // Only now, since a later cluster reads the types of an earlier one's outputs.
    for (call, output_types) in host_results {
        host.body[call].attrs.set("output_types", output_types);
    }
    rewiring.apply(host, functions)
}

/// Tells where tpusim keeps the graph's meaning and the graph bridge doesn't.
fn contention(graph: &Graph, library: &Library, cluster: &Cluster, summary: &Summary) -> Option<String> {
    let index = summary.uses.iter().position(|used| used.is_contended())?;
    let variable = graph[cluster.argument(0, index).node].user_name();
    (!canonicalize::is_canonical(&library[&cluster.function.name])).then(|| {
        format!(
            "A region and the device both use the variable `{variable}`, and one writes it. tpusim sends its values \
             across. Under TensorFlow's graph bridge each side would miss the other's writes until the launch ends."
        )
    })
}

fn cluster_operands(
    graph: &Graph,
    library: &Library,
    cluster: &Cluster,
    summary: &Summary,
    outside: &Shapes,
) -> Result<Vec<SplitArgument>> {
    let keeps_numbers = canonicalize::is_canonical(&library[&cluster.function.name]);
    let operand = |(index, variable): (usize, &VariableUse)| {
        let is_number = can_cross(edge_type(graph, cluster.argument(0, index), library)?);
        let is_on_host = keeps_numbers || !is_number || cluster.is_shared(index);
        let side = if is_on_host && !variable.is_contended() { ValueSide::Both } else { ValueSide::Device };
        Ok(SplitArgument {
            side,
            known: cluster.known_argument(index, outside),
            cluster_arg: Some(index),
            is_carried: false,
        })
    };
    summary.uses.iter().enumerate().map(operand).collect()
}

/// What all the functions of one cluster share while they are split.
struct Extraction<'a, 'library> {
    functions: &'a mut Functions<'library>,
    summaries: &'a FunctionSummaries,
    cluster: &'a Cluster,
    is_soft: bool,
    limits: Limits,
    /// The logical cores that talk to the host.
    cores: Vec<usize>,
    keys: FreshNames,
    /// The called functions that are being split, outermost first.
    path: Vec<Name>,
    /// Only a cluster that follows the MLIR bridge has it.
    device_uses: Option<DeviceUses>,
    /// Of the regions that the MLIR bridge makes.
    labels: FreshNames,
    /// The functions that have been split, and so may now be unused.
    originals: &'a mut FxHashSet<Name>,
}

impl<'a, 'library> Extraction<'a, 'library> {
    fn new(
        functions: &'a mut Functions<'library>,
        summaries: &'a FunctionSummaries,
        cluster: &'a Cluster,
        is_soft: bool,
        limits: Limits,
        originals: &'a mut FxHashSet<Name>,
    ) -> Self {
        let mut cores: Vec<usize> = cluster.host_cores.values().copied().chain([0]).collect();
        cores.sort_unstable();
        cores.dedup();
        let function = &cluster.function.name;
        let device_uses =
            canonicalize::is_canonical(&functions[function]).then(|| DeviceUses::new(function, summaries, functions));
        Extraction {
            functions,
            summaries,
            cluster,
            is_soft,
            limits,
            cores,
            keys: FreshNames::default(),
            path: Vec::new(),
            device_uses,
            labels: FreshNames::default(),
            originals,
        }
    }

    fn is_nested(&self) -> bool {
        !self.path.is_empty()
    }

    /// Splits the cluster's function, and gives the types of the outputs that its call keeps. What the host makes and
    /// the device can't hold goes straight to the cluster's consumers.
    fn extract(
        &mut self,
        graph: &mut Graph,
        call: NodeId,
        operands: Vec<SplitArgument>,
        rewiring: &mut Rewiring,
    ) -> Result<Attr> {
        let (cluster, caller) = (self.cluster, graph[call].clone());
        let function = self.instantiate(&caller, &cluster.function)?;
        let mut split = Split::run(self, function, operands)?;
        let mut kept = Vec::new();
        let mut is_on_host = Vec::new();
        for index in 0..split.device.results.len() {
            let returned = split.device.returned(index);
            let value = edge_type(&split.device.body, returned, self.functions)?;
            is_on_host.push(value == STRING || split.side(returned) == ValueSide::Host);
            if is_on_host[index] {
                let result = split.require_on_host(self, returned, &caller)?;
                split.host.add_result(result, value);
            } else {
                kept.push(value);
            }
        }

        let passed: Vec<usize> = (0..split.device.args.len()).filter(|&arg| split.reads_arg_on_host(arg)).collect();
        let half = split.finish_host(self, Name::default(), &passed);
        let half = half.instantiate(&transfers::ordinal_attrs(&self.cores, |_| Attr::Int(0)));
        let mut host_results = splice::splice(graph, call, cluster, half, &passed)?.into_iter();
        let mut kept_slots = 0..;
        for (index, &is_on_host) in is_on_host.iter().enumerate() {
            let by_replica = match is_on_host {
                true => host_results.next().unwrap_or_default(),
                false => (kept_slots.next().unwrap_or_default()..)
                    .step_by(kept.len())
                    .take(cluster.replicas)
                    .map(|slot| call.output(slot))
                    .collect(),
            };
            for (replica, output) in by_replica.into_iter().enumerate() {
                let slot = replica * split.device.results.len() + index;
                rewiring.read_instead(call.output(slot), caller.known_output_type(slot, self.functions), output);
            }
        }
        if let Some(device) = split.finish_device(self, |index| is_on_host[index], &caller)? {
            graph[call].attrs.set(COMPUTATION, device);
        }
        Ok(kept.repeat(cluster.replicas).into())
    }

    fn instantiate(&mut self, caller: &Node, function: &FunctionRef) -> Result<Function> {
        self.originals.insert(function.name.clone());
        Ok(caller.callee(&function.name, self.functions)?.instantiate(&function.attrs))
    }

    fn split_callee(
        &mut self,
        caller: &Node,
        function: &FunctionRef,
        operands: Vec<SplitArgument>,
        results: usize,
    ) -> Result<Box<Split>> {
        let name = &function.name;
        if self.path.contains(name) {
            bail!("{caller} calls `{name}` from within itself, and a TPU has no recursion");
        }
        let (depth, limit) = (self.path.len() + 1, self.limits.nesting);
        if limit.is_passed_by(depth) {
            bail!(past = limit, "calls and control flow nest {depth} deep around a region at {caller}, over {limit}");
        }
        let body = self.instantiate(caller, function)?;
        if body.results.len() != results {
            bail!("{caller} needs {results} results of function `{name}`, which has {}", body.results.len());
        }
        self.path.push(name.clone());
        let split = Split::run(self, body, operands);
        self.path.pop();
        split
    }
}
