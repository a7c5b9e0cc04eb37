//! Turns a GraphDef into a program: names become ids, and omitted attributes get their defaults.

use std::ops::Range;
use std::sync::Arc;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::attr::{read_attr, read_attrs};
use super::nodes::AttrReader;
use super::{HANDLE_SHAPES, HANDLE_TYPES, OUTPUT_NAMES, RESOURCE_ID, RESULT_SUFFIX};
use crate::error::bail;
use crate::format::proto::Encoded;
use crate::format::proto::schema::{ArgDef, AttrDef, FunctionDef, FunctionDefLibrary, GraphDef, HandleData, NodeDef};
use crate::graph::signature::{self, OpSignature};
use crate::graph::{
    Attr, DeclaredAttr, Findings, Function, Gradient, Graph, Library, Name, Node, NodeId, PartialShape, Program, marks,
};
use crate::{Error, Result};

/// For each function, the slot of each result's name.
type ResultSlots = FxHashMap<Name, FxHashMap<Name, usize>>;

pub(in crate::format) fn read_program(graph_def: GraphDef) -> Result<Program> {
    let FunctionDefLibrary { function: functions, gradient, registered_gradients } =
        graph_def.library.unwrap_or_default();
    let slots = |outputs: &[ArgDef]| outputs.iter().map(|output| output.name.clone()).zip(0..).collect();
    let results = functions.iter().map(|def| (def.signature.name.clone(), slots(&def.signature.output_arg))).collect();

    let mut library = Library::default();
    let mut findings = Findings::default();
    check_function_names(&functions, &mut findings);
    for def in functions {
        let name = def.signature.name.clone();
        findings.enter(Some(&name));
        match Reader::new(&library, &results, &mut findings).function(def) {
            Ok(function) => _ = library.insert(name, Arc::new(function)),
            Err(error) => findings.add(|| error.to_string()),
        }
    }
    findings.enter(None);
    let mut reader = Reader::new(&library, &results, &mut findings);
    reader.add_nodes(graph_def.node)?;
    let mut graph = reader.connect();
    findings.into_result()?;

    let of_functions = gradient
        .into_iter()
        .map(|def| Gradient::OfFunction { function: def.function_name, gradient: def.gradient_func });
    let of_ops = registered_gradients
        .into_iter()
        .map(|def| Gradient::OfOp { op: def.registered_op_type, gradient: def.gradient_func });
    let versions = graph_def.versions.unwrap_or_default();
    if (1..=LAST_WITHOUT_UNKNOWN_RANK).contains(&versions.producer) {
        upgrade_placeholders(&mut graph);
    }
    Ok(Program {
        graph,
        library,
        producer: versions.producer,
        consumers: (versions.min_consumer, versions.bad_consumers),
        gradients: of_functions.chain(of_ops).collect(),
    })
}

/// A library may hold a function twice, but not two functions of one name.
fn check_function_names(functions: &[FunctionDef], findings: &mut Findings) {
    let mut seen = FxHashMap::default();
    for def in functions {
        if seen.insert(&def.signature.name, def).is_some_and(|earlier| earlier != def) {
            findings.add(|| format!("two functions are named `{}`", def.signature.name));
        }
    }
}

/// Up to this GraphDef version, a Placeholder of unknown shape was written as a scalar.
const LAST_WITHOUT_UNKNOWN_RANK: i32 = 21;

fn upgrade_placeholders(graph: &mut Graph) {
    for (_, node) in graph.iter_mut().filter(|(_, node)| node.op == "Placeholder") {
        if node.attrs.get("shape") == Ok(&PartialShape::known(&[])) {
            node.attrs.set("shape", PartialShape(None));
        }
    }
}

/// Reads one graph or function body. Nodes come first and edges after, since an edge may name a later node.
struct Reader<'a> {
    graph: Graph,
    inputs: Vec<(NodeId, Vec<Name>)>,
    /// The slots given to the outputs of unknown ops.
    unknown_outputs: FxHashMap<(NodeId, Name), usize>,
    library: &'a Library,
    results: &'a ResultSlots,
    findings: &'a mut Findings,
}

impl<'a> Reader<'a> {
    fn new(library: &'a Library, results: &'a ResultSlots, findings: &'a mut Findings) -> Reader<'a> {
        Reader {
            graph: Graph::default(),
            inputs: Vec::new(),
            unknown_outputs: FxHashMap::default(),
            library,
            results,
            findings,
        }
    }

    fn function(mut self, def: FunctionDef) -> Result<Function> {
        let mut args = def
            .signature
            .input_arg
            .iter()
            .enumerate()
            .map(|(index, arg)| end_node(arg.name.clone(), "_Arg", index, arg))
            .collect::<Result<Vec<_>>>()?;
        for entry in def.arg_attr {
            let Some(arg) = args.get_mut(entry.key as usize) else { continue };
            // An argument is wherever its function is, and in no cluster or region of its own.
            let is_kept = |name: &str| !matches!(name, "T" | "index") && !marks::MEMBERSHIP.contains(&name);
            for (name, value) in read_attrs(entry.value.attr)?.iter().filter(|(name, _)| is_kept(name)) {
                arg.attrs.set(name.clone(), value.clone());
            }
        }
        for entry in def.resource_arg_unique_id {
            let Some(arg) = args.get_mut(entry.key as usize) else { continue };
            arg.attrs.set(RESOURCE_ID, i64::from(entry.value));
        }
        let args = self.add(args);
        self.add_nodes(def.node_def)?;
        let is_end = |node: &&Node| matches!(&*node.op, "_Arg" | "_Retval");
        if let Some(stray) = self.graph.iter().map(|(_, node)| node).skip(def.signature.input_arg.len()).find(is_end) {
            bail!("{stray} is among its nodes, but a function's arguments and results belong in its signature");
        }

        let returned: FxHashMap<_, _> = def.ret.into_iter().map(|entry| (entry.key, entry.value)).collect();
        let mut results = Vec::new();
        for (index, result) in def.signature.output_arg.iter().enumerate() {
            let Some(source) = returned.get(&result.name) else { bail!("result `{}` has no `ret`", result.name) };
            let id =
                self.graph.add(end_node(format_smolstr!("{}{RESULT_SUFFIX}", result.name), "_Retval", index, result)?);
            self.inputs.push((id, vec![source.clone()]));
            results.push(id);
        }
        let mut control_results: Vec<_> =
            def.control_ret.iter().filter_map(|entry| self.find(&entry.value, None)).collect();
        control_results.sort_unstable();
        control_results.dedup();
        Ok(Function {
            name: def.signature.name,
            body: self.connect(),
            args,
            results,
            control_results,
            attrs: read_attrs(def.attr)?,
            declared_attrs: def.signature.attr.into_iter().map(declared_attr).collect::<Result<_>>()?,
        })
    }

    /// Gives the nodes' ids.
    fn add(&mut self, nodes: Vec<Node>) -> Vec<NodeId> {
        let first = self.graph.id_bound();
        let taken = self.graph.add_all(nodes);
        self.report_taken(taken);
        (first..self.graph.id_bound()).map(NodeId::new).collect()
    }

    fn report_taken(&mut self, names: Vec<Name>) {
        names.into_iter().for_each(|name| self.findings.add(|| format!("two nodes are named `{name}`")));
    }

    fn add_nodes(&mut self, defs: Vec<Encoded<NodeDef>>) -> Result<()> {
        self.inputs.reserve(defs.len());
        let (mut attrs, mut damage) = (AttrReader::default(), None);
        let defs = defs.into_iter().map_while(|def| def.decode().map_err(|error| damage = Some(error)).ok());
        let nodes = defs.zip(self.graph.id_bound()..).map(|(def, index)| {
            let mut node = Node::new(def.name, def.op);
            if node.name().is_empty() || node.op.is_empty() {
                self.findings.add(|| format!("{node} lacks a name or an op"));
            }
            if let Err(error) = attrs.read(&mut node, def.attr) {
                self.findings.add(|| format!("{node}: {error}"));
            }
            node.device = def.device;
            node.origins = def.experimental_debug_info.map(|info| info.original_node_names).unwrap_or_default();
            self.inputs.push((NodeId::new(index), def.input));
            node
        });
        let taken = self.graph.add_all(nodes);
        self.report_taken(taken);
        damage.map_or(Ok(()), Err)
    }

    fn connect(mut self) -> Graph {
        for (id, inputs) in std::mem::take(&mut self.inputs) {
            inputs.iter().for_each(|input| self.add_edge(id, input));
            let node = &self.graph[id];
            if let Some(signature) = signature::find(&node.op).filter(|found| found.lacks_input_attrs(&node.attrs)) {
                let types = node
                    .inputs
                    .iter()
                    .map(|input| self.graph[input.node].known_output_type(input.slot as usize, self.library));
                if let Some(types) = types.collect::<Option<Vec<_>>>() {
                    signature.infer_input_attrs(&mut self.graph[id].attrs, &types);
                }
            }
        }
        self.graph
    }

    fn find(&mut self, name: &str, reader: Option<NodeId>) -> Option<NodeId> {
        // Most edges come from just before their reader, where a look is cheaper than one in a large index.
        let just_before = reader.into_iter().flat_map(|id| (id.index().saturating_sub(2)..id.index()).rev());
        let near = just_before.map(NodeId::new).find(|&id| self.graph[id].name() == name);
        let found = near.or_else(|| self.graph.find(name));
        if found.is_none() {
            let reader = || reader.map_or_else(|| "a `control_ret`".into(), |id| self.graph[id].to_string());
            let message = || format!("{} reads `{name}`, and there is no such node", reader());
            self.findings.add_near(message, name, self.graph.iter().map(|(_, node)| node.name().as_str()));
        }
        found
    }

    /// `input` is `^node`, `node`, `node:slot`, or in a function `node:output:index` or `node:output`.
    fn add_edge(&mut self, id: NodeId, input: &str) {
        if let Some(name) = input.strip_prefix('^') {
            let source = self.find(name, Some(id));
            return self.graph[id].controls.extend(source);
        }
        let (name, output) = input.split_once(':').unwrap_or((input, "0"));
        let Some(source) = self.find(name, Some(id)) else { return };
        let slots = match output.parse::<u32>() {
            Ok(slot) => Ok(slot as usize..slot as usize + 1),
            Err(_) => self.named_slots(source, output),
        };
        match slots {
            Ok(slots) => self.graph[id].inputs.extend(slots.map(|slot| source.output(slot))),
            Err(error) => self.findings.add(|| format!("{} reads `{input}`: {error}", self.graph[id])),
        }
    }

    fn named_slots(&mut self, source: NodeId, output: &str) -> Result<Range<usize>> {
        let node = &mut self.graph[source];
        let (name, index) = output.split_once(':').map_or((output, None), |(name, index)| (name, Some(index)));
        let index =
            index.map(str::parse::<u32>).transpose().map_err(|_| Error::invalid("the index is not a number"))?;
        if let Some(signature) = signature::find(&node.op) {
            return op_slots(signature, node, name, index.map(|index| index as usize));
        }
        let slot = match self.results.get(&node.op) {
            Some(slots) => *slots.get(name).filter(|_| index.unwrap_or(0) == 0).ok_or_else(|| no_output(node))?,
            None => *self.unknown_outputs.entry((source, output.into())).or_insert_with(|| {
                let mut names =
                    if let Some(Attr::List(names)) = node.attrs.remove(OUTPUT_NAMES) { names } else { Vec::new() };
                names.push(output.into());
                let slot = names.len() - 1;
                node.attrs.set(OUTPUT_NAMES, Attr::List(names));
                slot
            }),
        };
        Ok(slot..slot + 1)
    }
}

fn no_output(node: &Node) -> Error {
    Error::invalid(format!("{node} has no such output"))
}

/// The slots of an op's output argument: one of them, or all without an index.
fn op_slots(signature: &OpSignature, node: &Node, name: &str, index: Option<usize>) -> Result<Range<usize>> {
    let position = signature.outputs.iter().position(|arg| arg.name == name).ok_or_else(|| no_output(node))?;
    let start = signature.outputs[..position].iter().map(|arg| arg.count(&node.attrs)).sum::<Result<usize>>()?;
    match (index, signature.outputs[position].count(&node.attrs)) {
        (Some(index), Ok(count)) if index >= count => Err(no_output(node)),
        (Some(index), _) => Ok(start + index..start + index + 1),
        (None, Ok(count @ ..=MAX_UNINDEXED)) => Ok(start..start + count),
        (None, count) => bail!("it stands for {} edges, and the limit is {MAX_UNINDEXED}", count?),
    }
}

/// The longest list that an edge without an index may stand for, which keeps a graph's size linear in its file's.
const MAX_UNINDEXED: usize = 256;

/// The `_Arg` or `_Retval` node for an argument of a function's signature.
fn end_node(name: Name, op: &str, index: usize, arg: &ArgDef) -> Result<Node> {
    if !arg.number_attr.is_empty() || !arg.type_list_attr.is_empty() {
        bail!("`{}` is a list of tensors, which tpusim doesn't support in a function's signature", arg.name);
    }
    let data_type = match arg.type_attr.as_str() {
        "" => Attr::Type(if arg.is_ref { arg.r#type.reference() } else { arg.r#type }),
        _ => Attr::Placeholder(arg.type_attr.clone()),
    };
    let mut node = Node::new(name, op).with_attr("T", data_type).with_attr("index", index as i64);
    if !arg.handle_data.is_empty() {
        let shape = |data: &HandleData| data.shape.clone().unwrap_or_default().partial_shape();
        node.attrs.set(HANDLE_TYPES, arg.handle_data.iter().map(|data| data.dtype).collect::<Vec<_>>());
        node.attrs.set(HANDLE_SHAPES, arg.handle_data.iter().map(shape).collect::<Vec<_>>());
    }
    Ok(node)
}

fn declared_attr(def: AttrDef) -> Result<DeclaredAttr> {
    Ok(DeclaredAttr { name: def.name, kind: def.r#type, default: def.default_value.map(read_attr).transpose()? })
}
