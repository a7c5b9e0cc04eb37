//! Edits one function of a draft. Edges are redirected at the end, so the sites of one survey can all go by what it saw.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::format_smolstr;
use tpusim_tensor::{DType, Tensor};

use super::Scope;
use crate::graph::{Attr, Function, FunctionRef, Graph, Library, Name, Node, NodeId, Output, Type, marks, signature};
use crate::rewrite::edit::{edge_type, remove_repeats};

/// Where a node runs: on the device, or in the region of this label.
pub(super) type NodeSide<'a> = Option<&'a Name>;
pub(super) const DEVICE: NodeSide<'static> = None;

/// Hands out names that are new to the model, and collects the functions that edits make or change.
pub(super) struct Shop {
    pub next_number: usize,
    pub functions: Vec<Function>,
}

impl Shop {
    /// Begins each label that is handed out, and is in each name of a function.
    pub const TAG: &str = "opt";

    pub fn label(&mut self) -> Name {
        self.next_number += 1;
        format_smolstr!("{}{}", Shop::TAG, self.next_number)
    }

    pub fn function_name(&mut self, stem: &str) -> Name {
        format_smolstr!("{stem}_{}", self.label())
    }

    pub fn add(&mut self, function: Function) -> FunctionRef {
        let added = FunctionRef::new(function.name.clone());
        self.functions.push(function);
        added
    }
}

pub(super) struct Editor<'a> {
    pub function: Function,
    pub library: &'a Library,
    /// Nodes of the regions whose traffic the edits have changed.
    pub touched: Vec<NodeId>,
    values: FxHashMap<Output, Output>,
    waits: FxHashMap<NodeId, Vec<NodeId>>,
    removed: Vec<NodeId>,
}

impl<'a> Editor<'a> {
    pub fn new(function: Function, library: &'a Library) -> Editor<'a> {
        let (touched, values, waits, removed) = Default::default();
        Editor { function, library, touched, values, waits, removed }
    }

    pub fn of(scope: &'a Scope) -> Editor<'a> {
        Editor::new(Function::clone(&scope.function), &scope.library)
    }

    pub fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.function.body[id]
    }

    pub fn type_of(&self, value: Output) -> Type {
        edge_type(&self.function.body, value, self.library).unwrap_or_default()
    }

    pub fn read_instead(&mut self, old: Output, new: Output) {
        self.values.insert(old, new);
    }

    /// Whatever waits for `old`, the function's end included, will wait for all of `new`.
    pub fn wait_instead(&mut self, old: NodeId, new: impl IntoIterator<Item = NodeId>) {
        self.waits.insert(old, new.into_iter().collect());
    }

    /// Its readers must be redirected or removed too.
    pub fn remove(&mut self, id: NodeId, awaited_instead: impl IntoIterator<Item = NodeId>) {
        self.wait_instead(id, awaited_instead);
        self.removed.push(id);
    }

    /// Makes all that follows `id` in the survey, and the function's end, follow these effects too.
    pub fn follow_too(&mut self, scope: &Scope, id: NodeId, effects: &[NodeId]) {
        for follower in scope.consumers.nodes(id).filter(|&it| scope.node(it).op != "_Retval") {
            self.node(follower).controls.extend_from_slice(effects);
        }
        self.function.control_results.extend(effects);
    }

    /// Puts a node on a side, with constants of that side.
    pub fn place(&mut self, scope: &Scope, id: NodeId, side: NodeSide<'_>) {
        set_side(self.node(id), side);
        self.own_constants(scope, id);
    }

    /// Gives a node of the survey a copy of each constant that it would get from the other side.
    pub fn own_constants(&mut self, scope: &Scope, id: NodeId) {
        let side = self.node(id).region().cloned();
        for (at, &input) in scope.node(id).inputs.iter().enumerate() {
            let is_own = scope.node(input.node).op == "Const" && scope.node(input.node).region() == side.as_ref();
            if let Some(value) = (!is_own).then(|| scope.constant(input)).flatten() {
                let copy = self.maker(side.as_ref(), scope.node(input.node)).constant(value);
                self.node(id).inputs[at] = copy;
            }
        }
        self.touched.push(id);
    }

    pub fn pack_touched(&mut self) {
        for id in std::mem::take(&mut self.touched) {
            if self.node(id).region().is_some() {
                self.node(id).attrs.set(super::passes::PACKED, true);
            }
        }
    }

    /// For new nodes that stand for `like`.
    pub fn maker<'e>(&'e mut self, side: NodeSide<'e>, like: &Node) -> Maker<'e> {
        Maker { graph: &mut self.function.body, library: self.library, side, origin: like.user_name().clone() }
    }

    pub fn finish(mut self) -> Function {
        let mut graph = std::mem::take(&mut self.function.body);
        self.removed.iter().for_each(|&id| drop(graph.remove(id)));
        for (id, node) in graph.iter_mut() {
            for input in &mut node.inputs {
                *input = self.resolved(*input);
            }
            node.controls = self.awaited(&node.controls).into_iter().filter(|&source| source != id).collect();
        }
        let control_results = self.awaited(&self.function.control_results).into_vec();
        Function { body: graph, control_results, ..self.function }
    }

    /// Shortens the chain of redirections as it follows it.
    fn resolved(&mut self, value: Output) -> Output {
        let chain = Vec::from_iter(std::iter::successors(self.values.get(&value), |it| self.values.get(it)).copied());
        let Some((&end, between)) = chain.split_last() else { return value };
        self.values.extend(between.iter().chain([&value]).map(|&link| (link, end)));
        end
    }

    fn awaited(&self, sources: &[NodeId]) -> smallvec::SmallVec<[NodeId; 2]> {
        let (mut found, mut opened) = (smallvec::SmallVec::new(), FxHashSet::default());
        let mut pending = Vec::from_iter(sources.iter().rev().copied());
        while let Some(id) = pending.pop() {
            match self.waits.get(&id) {
                Some(others) if opened.insert(id) => pending.extend(others.iter().rev()),
                Some(_) => {}
                None => found.push(id),
            }
        }
        remove_repeats(&mut found);
        found
    }
}

pub(super) fn set_side(node: &mut Node, side: NodeSide<'_>) {
    if node.region().is_some() != side.is_some() {
        node.device = Name::default();
    }
    match side {
        Some(label) => node.attrs.set(marks::REGION, label.clone()),
        None => drop((node.attrs.remove(marks::REGION), node.attrs.remove(super::passes::PACKED))),
    }
}

/// Adds nodes on one side, and fills in the attributes that follow from their inputs.
pub(super) struct Maker<'e> {
    graph: &'e mut Graph,
    library: &'e Library,
    side: NodeSide<'e>,
    origin: Name,
}

impl Maker<'_> {
    pub fn node(&mut self, op: &'static str, inputs: &[Output], attrs: &[(&'static str, Attr)]) -> NodeId {
        let mut node = Node::new(format_smolstr!("{}/{op}", self.origin), op).with_inputs(inputs.iter().copied());
        attrs.iter().for_each(|(name, value)| node.attrs.set(Name::new_static(name), value.clone()));
        let type_of = |&input: &Output| edge_type(self.graph, input, self.library).unwrap_or_default();
        let signature = signature::find(op).expect("the passes make TensorFlow's own ops");
        signature.infer_input_attrs(&mut node.attrs, &Vec::from_iter(inputs.iter().map(type_of)));
        node.origins = vec![self.origin.clone()];
        set_side(&mut node, self.side);
        self.graph.add(node.with_defaults())
    }

    pub fn op(&mut self, op: &'static str, inputs: &[Output]) -> Output {
        self.node(op, inputs, &[]).output(0)
    }

    /// A `NoOp` that waits for these nodes.
    pub fn after(&mut self, sources: impl IntoIterator<Item = NodeId>) -> NodeId {
        let id = self.node("NoOp", &[], &[]);
        self.graph[id].controls.extend(sources);
        id
    }

    pub fn constant(&mut self, value: Tensor) -> Output {
        self.node("Const", &[], &[("dtype", Type::Tensor(value.dtype()).into()), ("value", value.into())]).output(0)
    }

    pub fn int(&mut self, value: usize) -> Output {
        self.constant(Tensor::scalar(value as i32))
    }

    pub fn ints(&mut self, values: &[usize]) -> Output {
        self.constant(Tensor::from_slice(&[values.len()], &Vec::from_iter(values.iter().map(|&it| it as i32))))
    }

    pub fn zeros(&mut self, dtype: DType, dims: &[usize]) -> Output {
        let zero = self.constant(Tensor::zeros(dtype, &[]));
        if dims.is_empty() {
            return zero;
        }
        let dims = self.ints(dims);
        self.op("Fill", &[dims, zero])
    }

    /// For a number whose shape the scope knows.
    pub fn zeros_like(&mut self, scope: &Scope, value: Output) -> Output {
        self.zeros(scope.dtype(value).unwrap_or(DType::S32), &scope.dims(value).unwrap_or_default())
    }

    pub fn reshape(&mut self, value: Output, dims: &[usize]) -> Output {
        let dims = self.ints(dims);
        self.op("Reshape", &[value, dims])
    }

    /// The rows of an array.
    pub fn unpack(&mut self, value: Output, rows: usize) -> Vec<Output> {
        let id = self.node("Unpack", &[value], &[("num", (rows as i64).into())]);
        (0..rows).map(|slot| id.output(slot)).collect()
    }
}

/// Copies nodes from one graph to another, sources first.
pub(super) struct Copier<'a> {
    from: &'a Graph,
    /// Goes before the copies' names.
    prefix: Name,
    /// What stands for the values that are not copied.
    pub values: FxHashMap<Output, Output>,
    pub nodes: FxHashMap<NodeId, NodeId>,
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a Graph, prefix: impl Into<Name>) -> Copier<'a> {
        Copier { from, prefix: prefix.into(), values: FxHashMap::default(), nodes: FxHashMap::default() }
    }

    /// Control edges from nodes that are not copied are left out.
    pub fn copy(&mut self, to: &mut Editor<'_>, id: NodeId, side: NodeSide<'_>) -> NodeId {
        let original = &self.from[id];
        let mut node = original.renamed(format_smolstr!("{}{}", self.prefix, original.name()));
        node.inputs = original.inputs.iter().map(|&input| self.value(input)).collect();
        node.controls = original.controls.iter().filter_map(|source| self.nodes.get(source)).copied().collect();
        node.attrs.remove(marks::COLOCATION);
        set_side(&mut node, side);
        let copy = to.function.body.add(node);
        to.touched.push(copy);
        self.nodes.insert(id, copy);
        copy
    }

    /// As [`copy`](Copier::copy), on the node's own side. Each region's copy gets a new label, which `labels` keeps.
    pub fn copy_in_kind(
        &mut self,
        to: &mut Editor<'_>,
        id: NodeId,
        labels: &mut RegionLabels,
        shop: &mut Shop,
    ) -> NodeId {
        let label = self.from[id].region().map(|own| &*labels.entry(own.clone()).or_insert_with(|| shop.label()));
        self.copy(to, id, label)
    }

    pub fn value(&self, value: Output) -> Output {
        self.values.get(&value).copied().unwrap_or_else(|| Output { node: self.nodes[&value.node], ..value })
    }
}

pub(super) type RegionLabels = FxHashMap<Name, Name>;
