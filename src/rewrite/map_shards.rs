//! `map-shards`: gives each shard its own copy of a region that `experimental_map_outside_compilation` has made.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::edit::{OrderedMap, Rewiring, edge_type};
use super::{Notes, PassOptions};
use crate::Result;
use crate::error::bail;
use crate::format::tpu::Sharding;
use crate::graph::{Consumers, Function, Graph, Library, Name, Node, NodeId, Output, Program, marks};
use crate::lower::SHAPE_NOTES;

const HOST_CORES: &str = "host_compute_core";

/// The logical core that talks to each copy, by the copy's label.
type HostCores = BTreeSet<(Name, usize)>;

pub(super) fn run(program: &mut Program, _: &PassOptions) -> Result<Notes> {
    let mut cores = HostCores::new();
    let is_mapped = |node: &Node| node.attrs.get(marks::MAPPED) == Ok(true);
    edit_all(program, is_mapped, |function, library| {
        let mut regions = OrderedMap::<_, Vec<NodeId>>::default();
        for (id, node) in function.body.iter().filter(|(_, node)| is_mapped(node)) {
            regions.entry((node.cluster().cloned(), node.region().cloned())).or_default().push(id);
        }
        regions.values().try_for_each(|members| map_region(function, library, members, &mut cores))
    })?;
    let is_head =
        |node: &Node| !cores.is_empty() && (node.op == marks::METADATA_OP || marks::is_cluster_call(&node.op));
    edit_all(program, is_head, |function, _| {
        let heads = function.body.iter_mut().filter(|(_, node)| is_head(node));
        heads.into_iter().try_for_each(|(_, head)| add_host_cores(head, &cores))
    })?;
    Ok(Notes::default())
}

/// Edits the main graph and each function that holds a `wanted` node.
fn edit_all(
    program: &mut Program,
    wanted: impl Fn(&Node) -> bool,
    mut edit: impl FnMut(&mut Function, &Library) -> Result<()>,
) -> Result<()> {
    let is_wanted = |graph: &Graph| graph.iter().any(|(_, node)| wanted(node));
    if is_wanted(&program.graph) {
        let mut main = Function { body: program.graph.clone(), ..Function::default() };
        edit(&mut main, &program.library)?;
        program.graph = main.body;
    }
    for function in Vec::from_iter(program.library.values().filter(|it| is_wanted(&it.body)).cloned()) {
        let mut function = Function::clone(&function);
        edit(&mut function, &program.library)?;
        program.library.insert(function.name.clone(), function.into());
    }
    Ok(())
}

fn add_host_cores(head: &mut Node, cores: &HostCores) -> Result<()> {
    let (_, own) = super::asked_cores(head)?;
    let stated = head.attrs.optional::<Vec<&str>>(HOST_CORES)?.unwrap_or_default().into_iter().map(Name::from);
    let added = cores.iter().filter(|(_, core)| *core < own).map(|(label, core)| format_smolstr!("{label}:{core}"));
    let all = Vec::from_iter(stated.chain(added));
    head.attrs.set(HOST_CORES, all);
    Ok(())
}

fn map_region(function: &mut Function, library: &Library, members: &[NodeId], cores: &mut HostCores) -> Result<()> {
    let graph = &mut function.body;
    let (first, places) = (graph[members[0]].clone(), FxHashMap::from_iter(members.iter().copied().zip(0_usize..)));
    let reads = members.iter().flat_map(|&id| graph[id].inputs.iter().copied());
    let inputs: BTreeSet<Output> = reads.filter(|input| !places.contains_key(&input.node)).collect();
    let (split_inputs, tiles, of_shards) = common_tiling(graph, &inputs, &first)?;
    let consumers = Consumers::new(graph);
    let leaving = members.iter().flat_map(|&id| consumers.reads(graph, id));
    let outputs: BTreeSet<Output> =
        leaving.filter(|(reader, ..)| !places.contains_key(reader)).map(|it| it.2).collect();

    let on_device = |graph: &Graph, op: &str, counts: &str, like: Output| -> Result<Node> {
        let node = Node::new(format_smolstr!("{}/{op}", graph[like.node].name()), op).standing_for(&graph[like.node]);
        let node = node.with_attrs_of(&first, &[marks::CLUSTER, marks::REPLICATION_INFO, marks::COMPILE_DEVICE_TYPE]);
        let node = node.with_attr("T", edge_type(graph, like, library)?).with_attr("N", of_shards.len() as i64);
        Ok(node.with_attr(counts, Vec::from_iter(tiles.iter().map(|&count| count as i64))).with_defaults())
    };
    let mut splits = FxHashMap::default();
    for input in split_inputs {
        let split = on_device(graph, "XlaSplitND", "num_splits", input)?.with_inputs([input]);
        splits.insert(input, graph.add(split));
    }
    // By shard, then as `members`.
    let mut copies: Vec<Vec<NodeId>> = Vec::new();
    for (shard, &core) in of_shards.iter().enumerate() {
        let label = format_smolstr!("{}_core{core}", first.region().map_or("", Name::as_str));
        let copy = |&id: &NodeId| graph.add(for_shard(&graph[id], shard, &label));
        let own: Vec<NodeId> = members.iter().map(copy).collect();
        let moved = |id: NodeId| places.get(&id).map_or(id, |&place| own[place]);
        for &id in &own {
            let Node { inputs, controls, .. } = &mut graph[id];
            controls.iter_mut().for_each(|control| *control = moved(*control));
            for input in inputs {
                *input = splits.get(input).map_or(Output { node: moved(input.node), ..*input }, |it| it.output(shard));
            }
        }
        cores.insert((label, core));
        copies.push(own);
    }

    let (mut rewiring, copies_of) = (Rewiring::default(), |id| copies.iter().map(|own| own[places[&id]]).collect());
    for output in outputs {
        let shards: Vec<NodeId> = copies_of(output.node);
        let join = on_device(graph, "XlaConcatND", "num_concats", output)?;
        let join = graph.add(join.with_inputs(shards.iter().map(|shard| shard.output(output.slot as usize))));
        rewiring.read_instead(output, graph.known_type(output, library), join.output(0));
    }
    for &id in members {
        rewiring.wait_instead(id, copies_of(id));
        graph.remove(id);
    }
    rewiring.apply(function, library)
}

/// TensorFlow has noted the shapes of the whole, so a copy has none.
fn for_shard(node: &Node, shard: usize, label: &Name) -> Node {
    let mut copy = node.renamed(format_smolstr!("{}/shard_{shard}", node.name()));
    SHAPE_NOTES.into_iter().chain([marks::MAPPED]).for_each(|attr| drop(copy.attrs.remove(attr)));
    copy.with_attr(marks::REGION, label.clone())
}

/// The inputs that are split, the tiles along each axis, and each tile's core. A shard gets the other inputs whole.
fn common_tiling(
    graph: &Graph,
    inputs: &BTreeSet<Output>,
    member: &Node,
) -> Result<(Vec<Output>, Vec<usize>, Vec<usize>)> {
    let (mut split, mut tilings) = (Vec::new(), Vec::new());
    for &input in inputs {
        let stated = Sharding::of(&graph[input.node])?.into_iter().nth(input.slot as usize);
        if let Some(tiling @ Sharding::Tiled { .. }) = stated {
            split.push(input);
            tilings.push(tiling);
        }
    }
    tilings.dedup();
    let [Sharding::Tiled { tiles, cores, has_copies: false }] = &tilings[..] else {
        bail!(
            "{member} runs on each shard, so its region's inputs must be split, all alike and without copies; \
             give each to strategy.experimental_split_to_logical_devices first"
        );
    };
    Ok((split, tiles.clone(), cores.clone()))
}
