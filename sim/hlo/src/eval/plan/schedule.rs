//! From the graph to steps: what each computes, where that is stored, and when it is freed.

use std::collections::hash_map::Entry;

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};
use tpusim_tensor::elementwise::{self, Builder, Term};
use tpusim_tensor::product::PlainDot;
use tpusim_tensor::{DType, Stream, View};

use super::Site;
use super::fusion::{FusedLoop, Fusion, fuse, strided};
use super::graph::{Graph, Kind, NodeId};
use super::in_place::with_updates_late;
use super::steps::{Action, Input, Kernel, Location, Reduction, SeveralResults, Step, Steps, Update};
use super::window_update::UPDATES;
use crate::eval::check_fits;
use crate::eval::control::blame;
use crate::{Result, Shape};

/// A step that still names nodes.
pub(super) struct Draft {
    action: Action,
    pub inputs: SmallVec<[NodeId; 4]>,
    pub node: NodeId,
    further_results: Vec<NodeId>,
}

pub(super) fn schedule(graph: &Graph<'_>) -> Result<Steps> {
    let (fusion, mut drafts) = (fuse(graph), Vec::new());
    for id in in_order(graph, &fusion) {
        let instruction = graph.instruction(graph.nodes[id].site);
        drafts.extend(draft(graph, id, &fusion).map_err(|error| blame(instruction, error))?);
    }
    let drafts = with_updates_late(graph, drafts);
    Ok(Placer::new(graph, &drafts).place(drafts))
}

/// The stored nodes in their order, except that a tuple is taken apart at once. It then lets go of its parts before
/// one of them is updated, which can so happen in place.
fn in_order(graph: &Graph<'_>, fusion: &Fusion) -> Vec<NodeId> {
    let mut rank: SecondaryMap<NodeId, usize> = SecondaryMap::new();
    for (id, node) in &graph.nodes {
        rank[id] = match node.kind {
            Kind::Slot { .. } => 0,
            Kind::Part(_) => rank[node.operands[0]],
            _ => id.index(),
        };
    }
    let mut order: Vec<NodeId> = graph.nodes.keys().filter(|&id| fusion.has_step[id]).collect();
    order.sort_by_key(|&id| rank[id]);
    order
}

fn draft(graph: &Graph<'_>, id: NodeId, fusion: &Fusion) -> Result<Option<Draft>> {
    let (node, instruction) = (&graph.nodes[id], graph.instruction(graph.nodes[id].site));
    let operands = SmallVec::from_slice(&node.operands);
    let (action, inputs) = match (&node.kind, &instruction.shape) {
        (Kind::Slot { .. } | Kind::Given(_) | Kind::Constant(_), _) => return Ok(None),
        (Kind::Tuple, _) => (Action::Tuple, operands),
        (Kind::Part(index), _) => (Action::Part(*index), operands),
        (Kind::View(view), _) => (Action::Array(Kernel::Read(view.clone())), operands),
        (Kind::Elementwise(_) | Kind::Stream(_), _) => {
            let (fused, mut writer) = (&fusion.loops[&id], LoopWriter::new(graph));
            writer.add_members(fused)?;
            writer.finish(&Vec::from_iter(std::iter::once(id).chain(fused.further_results.iter().copied())))
        }
        (&Kind::Reduce { op, dims, axes }, Shape::Array(result)) => {
            let (fused, mut writer) = (&fusion.loops[&id], LoopWriter::new(graph));
            writer.add_members(fused)?;
            let (terms, wide) = (writer.read(operands[0]), result.dtype.wide());
            let is_stored = fused.members.is_empty() && strided(graph, operands[0]).1.is_none() && wide == result.dtype;
            let terms = writer.builder.apply(elementwise::Op::Convert, &[terms], wide)?;
            let program = (!is_stored).then(|| writer.builder.finish(&[terms]));
            writer.inputs.push(operands[1]);
            let reduction = Reduction { program, dims: dims.into(), axes: axes.into(), op };
            (Action::Array(Kernel::Reduce(Box::new(reduction))), writer.inputs)
        }
        (&Kind::ArgExtreme { largest }, _) => (Action::Array(Kernel::ArgExtreme { largest }), operands),
        (&Kind::Dot { dims, is_swapped }, Shape::Array(result)) => {
            let (sources, views, dims) = graph.factors(node, dims, is_swapped);
            let has_one_type = sources.iter().all(|&id| graph.nodes[id].array.is_some_and(|it| it.0 == result.dtype));
            let kernel = match PlainDot::new(views.each_ref(), &dims, result.dtype).filter(|_| has_one_type) {
                Some(plain) => Kernel::PlainDot(Box::new(plain)),
                None => Kernel::Dot(Box::new((views, dims)), result.dtype),
            };
            (Action::Array(kernel), SmallVec::from_slice(&sources))
        }
        _ if let Some(update) = graph.window_update(id) => {
            let mut writer = LoopWriter::new(graph);
            writer.add_members(&fusion.loops[&id])?;
            let terms = writer.read(operands[UPDATES]);
            writer.inputs.insert(0, operands[0]);
            (Action::Update(Box::new(Update { program: writer.builder.finish(&[terms]), update })), writer.inputs)
        }
        _ => (Action::Evaluate, operands),
    };
    if matches!(action, Action::Array(_) | Action::Several(_)) {
        check_fits(&instruction.shape)?;
    }
    let further_results = fusion.loops.get(&id).map(|fused| fused.further_results.clone()).unwrap_or_default();
    Ok(Some(Draft { action, inputs, node: id, further_results }))
}

struct LoopWriter<'a> {
    graph: &'a Graph<'a>,
    builder: Builder,
    inputs: SmallVec<[NodeId; 4]>,
    terms: FxHashMap<(NodeId, Option<&'a View>), Term>,
    /// What several members compute is computed once.
    applied: FxHashMap<(elementwise::Op, SmallVec<[Term; 3]>, DType), Term>,
}

impl<'a> LoopWriter<'a> {
    fn new(graph: &'a Graph<'a>) -> LoopWriter<'a> {
        let (terms, applied) = Default::default();
        LoopWriter { graph, builder: Builder::default(), inputs: SmallVec::new(), terms, applied }
    }

    fn dtype(&self, id: NodeId) -> DType {
        self.graph.nodes[id].array.map_or(DType::Pred, |(dtype, _)| dtype)
    }

    fn read(&mut self, operand: NodeId) -> Term {
        let (source, view) = strided(self.graph, operand);
        let dtype = self.dtype(source);
        *self.terms.entry((source, view)).or_insert_with(|| {
            self.inputs.push(source);
            self.builder.input(dtype, view)
        })
    }

    fn finish(self, results: &[NodeId]) -> (Action, SmallVec<[NodeId; 4]>) {
        let terms = Vec::from_iter(results.iter().map(|&id| self.terms[&(id, None)]));
        let dims = |id: NodeId| self.graph.dims_of(&self.graph.nodes[id]);
        if let &[only] = results {
            return (Action::Array(Kernel::Loop(Box::new(self.builder.finish(&terms)), dims(only))), self.inputs);
        }
        let input_types = self.inputs.iter().map(|&id| self.dtype(id)).collect();
        let results = results.iter().map(|&id| (dims(id), self.inputs_behind(id))).collect();
        (
            Action::Several(Box::new(SeveralResults { program: self.builder.finish(&terms), input_types, results })),
            self.inputs,
        )
    }

    /// The places among the inputs of those that a member follows from.
    fn inputs_behind(&self, member: NodeId) -> Vec<usize> {
        let (mut reached, mut pending) = (FxHashSet::default(), vec![member]);
        while let Some(id) = pending.pop() {
            if reached.insert(id) && !self.inputs.contains(&id) {
                pending.extend(&self.graph.nodes[id].operands);
            }
        }
        // A view that is stored for one member may be read in place by another.
        reached.extend(Vec::from_iter(reached.iter().map(|&id| self.graph.viewed(id).0)));
        (0..self.inputs.len()).filter(|&place| reached.contains(&self.inputs[place])).collect()
    }

    fn add_members(&mut self, fused: &FusedLoop) -> Result<()> {
        for &member in fused.members.iter().rev() {
            let (node, dtype) = (&self.graph.nodes[member], self.dtype(member));
            let term = match &node.kind {
                Kind::Elementwise(op) => {
                    let operands: SmallVec<[Term; 3]> = node.operands.iter().map(|&it| self.read(it)).collect();
                    match self.applied.entry((*op, operands.clone(), dtype)) {
                        Entry::Occupied(known) => *known.get(),
                        Entry::Vacant(new) => *new.insert(self.builder.apply(*op, &operands, dtype)?),
                    }
                }
                &Kind::Stream(Stream::Picked { rows, row_len: 1 }) => {
                    let indices = self.read(node.operands[1]);
                    self.inputs.push(node.operands[0]);
                    self.builder.picked(dtype, rows, indices)
                }
                Kind::Stream(stream) => {
                    self.inputs.extend_from_slice(&node.operands);
                    self.builder.streamed(dtype, stream.clone(), node.operands.len())
                }
                _ => unreachable!("nothing else joins a loop"),
            };
            self.terms.insert((member, None), term);
        }
        Ok(())
    }
}

/// Gives values their locations. A temporary serves again after its value's last use.
struct Placer<'a> {
    graph: &'a Graph<'a>,
    plan: Steps,
    locations: SecondaryMap<NodeId, Option<Location>>,
    /// The reads still to come. A value that must stay has one more than will ever come.
    uses: SecondaryMap<NodeId, usize>,
    free: Vec<Location>,
    /// Results that are not computed straight into their slots.
    moves: Vec<(Location, NodeId)>,
}

impl<'a> Placer<'a> {
    fn new(graph: &'a Graph<'a>, drafts: &[Draft]) -> Placer<'a> {
        let (mut locations, mut uses, mut moves) = (SecondaryMap::new(), SecondaryMap::new(), Vec::new());
        drafts.iter().flat_map(|draft| &draft.inputs).for_each(|&input| uses[input] += 1);
        let mut plan = Steps::default();
        for (id, node) in &graph.nodes {
            match node.kind {
                Kind::Slot { instruction, live_after } => {
                    locations[id] = Some(Location::Slot(instruction.index()));
                    uses[id] += usize::from(live_after);
                }
                Kind::Given(place) => {
                    locations[id] = Some(Location::Temporary(place));
                    plan.temporaries += 1;
                }
                _ => {}
            }
        }
        for &(instruction, node) in &graph.results {
            let slot = Location::Slot(instruction.index());
            uses[node] += 1;
            if locations[node].is_some() || matches!(graph.nodes[node].kind, Kind::Constant(_)) {
                moves.push((slot, node));
            } else {
                locations[node] = Some(slot);
            }
        }
        Placer { graph, plan, locations, uses, free: Vec::new(), moves }
    }

    fn place(mut self, drafts: Vec<Draft>) -> Steps {
        for (id, node) in &self.graph.nodes {
            if let (Some(unread), 0) = (self.locations[id], self.uses[id]) {
                self.push_move(SmallVec::new(), unread, node.site);
            }
        }
        for Draft { action, inputs, node, further_results } in drafts {
            let inputs = inputs.into_iter().map(|input| self.read(input)).collect();
            let (output, site) = (self.locate(node), self.graph.nodes[node].site);
            let further_outputs = further_results.into_iter().map(|node| self.locate(node)).collect();
            self.plan.steps.push(Step { action, inputs, output, further_outputs, site });
        }
        for (slot, node) in std::mem::take(&mut self.moves) {
            let input = self.read(node);
            self.push_move(smallvec![input], slot, self.graph.nodes[node].site);
        }
        self.plan
    }

    fn locate(&mut self, node: NodeId) -> Location {
        let location = self.locations[node].or_else(|| self.free.pop()).unwrap_or_else(|| {
            self.plan.temporaries += 1;
            Location::Temporary(self.plan.temporaries - 1)
        });
        *self.locations[node].insert(location)
    }

    fn push_move(&mut self, inputs: SmallVec<[Input; 4]>, output: Location, site: Site) {
        self.plan.steps.push(Step { action: Action::Move, inputs, output, further_outputs: Vec::new(), site });
    }

    fn read(&mut self, id: NodeId) -> Input {
        let location = *self.locations[id].get_or_insert_with(|| {
            let Kind::Constant(value) = &self.graph.nodes[id].kind else { unreachable!("operands are placed first") };
            self.plan.constants.push(value.clone());
            Location::Constant(self.plan.constants.len() - 1)
        });
        self.uses[id] -= 1;
        let is_last = self.uses[id] == 0;
        if is_last && matches!(location, Location::Temporary(_)) {
            self.free.push(location);
        }
        Input { location, is_last, len: self.graph.len(id) }
    }
}
