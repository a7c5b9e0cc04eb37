//! What MetaGraphDefs and SavedModels add to a graph: signatures, and the way to restore variables and tables.

mod folder;
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use smol_str::format_smolstr;
use tpusim_tensor::{DType, Setting, Tensor};

pub(crate) use self::folder::GRAPH_FILES;
pub(super) use self::folder::graph_file;
pub(crate) use self::write::open_folder;
use super::graph_def::read_program;
use super::proto::schema::{
    AssetFileDef, CollectionDef, MetaGraphDef, SavedModel, SignatureDef, TensorInfo, TensorInfoEntry,
};
use super::proto::{Bytes, Message, Syntax};
use crate::error::bail;
use crate::graph::{Attrs, Graph, Name, Node, NodeId, Program, Type};
use crate::{Error, Result};

/// Where a SavedModel keeps its variables, relative to its folder.
const CHECKPOINT: &str = "variables/variables";
const INIT_SIGNATURE: &str = "__saved_model_init_op";

#[derive(Clone, Debug, Default)]
pub(crate) struct SavedGraph {
    pub program: Program,
    pub signatures: BTreeMap<Name, SavedSignature>,
    /// The nodes to run before the first step, one after another. They need no feeds.
    pub restore: Vec<Name>,
    /// The nodes and tensors that a MetaGraphDef's collections list.
    pub collected: Vec<Name>,
    /// A SavedModel's folder, to which the paths in its graph are relative.
    pub folder: Option<PathBuf>,
    pub original: Option<Box<Original>>,
}

/// What is kept of a SavedModel's file, to check its folder and to write it again.
#[derive(Clone, Debug)]
pub(crate) struct Original {
    content: Bytes,
    syntax: Syntax,
    /// Of the loaded graph among the file's.
    position: usize,
    edits: Vec<Unpatched>,
    has_checkpoint: bool,
    /// Relative to the folder.
    assets: Vec<String>,
}

/// A node as it was before it was given the value that TensorFlow's loader would feed it.
#[derive(Clone, Debug)]
struct Unpatched {
    name: Name,
    op: Name,
    attrs: Attrs,
    inputs: Vec<(Name, usize)>,
}

impl Unpatched {
    fn of(graph: &Graph, id: NodeId) -> Unpatched {
        let node = &graph[id];
        let inputs = node.inputs.iter().map(|input| (graph[input.node].name().clone(), input.slot as usize)).collect();
        Unpatched { name: node.name().clone(), op: node.op.clone(), attrs: node.attrs.clone(), inputs }
    }
}

/// The tensor, as `node:slot`, behind each public name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SavedSignature {
    pub inputs: BTreeMap<Name, Name>,
    pub outputs: BTreeMap<Name, Name>,
}

impl SavedGraph {
    pub(super) fn from_meta_graph(meta: MetaGraphDef) -> Result<SavedGraph> {
        SavedGraph::with_signatures(meta, &mut Vec::new())
    }

    fn with_signatures(meta: MetaGraphDef, edits: &mut Vec<Unpatched>) -> Result<SavedGraph> {
        let mut saved = SavedGraph { program: read_program(meta.graph_def)?, ..SavedGraph::default() };
        saved.collected = meta.collection_def.into_iter().flat_map(|entry| entry.value.node_list.value).collect();
        for entry in meta.signature_def.into_iter().filter(|entry| !entry.key.starts_with("__saved_model_")) {
            let signature = read_signature(&entry.value, &mut saved.program.graph, edits);
            let signature = signature.map_err(|error| error.within(format!("signature `{}`", entry.key)))?;
            saved.signatures.insert(entry.key, signature);
        }
        Ok(saved)
    }

    pub(super) fn from_saved_model(
        mut model: SavedModel,
        content: Bytes,
        syntax: Syntax,
        folder: &Path,
        tags: &[String],
    ) -> Result<SavedGraph> {
        let position = choose(&model.meta_graphs, tags)?;
        let (mut meta, mut edits) = (model.meta_graphs.swap_remove(position), Vec::new());
        let (saver, assets, init) = (meta.saver_def.take(), assets(&meta)?, init_op(&meta));
        let mut saved = SavedGraph { folder: Some(folder.into()), ..SavedGraph::with_signatures(meta, &mut edits)? };
        let graph = &mut saved.program.graph;
        let paths = Vec::from_iter(assets.iter().map(|asset| format!("assets/{}", asset.filename)));
        for (asset, path) in assets.iter().zip(&paths) {
            edits.push(set_path(graph, &asset.tensor_info.name, path)?);
        }
        // A model without variables may have a saver and no checkpoint.
        let has_variables =
            graph.iter().any(|(_, node)| matches!(&*node.op, "VarHandleOp" | "VariableV2" | "Variable"));
        let saver = saver.filter(|_| has_variables || folder.join(CHECKPOINT).with_extension("index").exists());
        if let Some(saver) = &saver {
            edits.push(set_path(graph, &saver.filename_tensor_name, CHECKPOINT)?);
            saved.restore.push(node_name(&saver.restore_op_name).into());
        }
        saved.restore.extend(init.map(|init| node_name(&init).into()));
        saved.restore.iter().try_for_each(|name| find(graph, name).map(drop))?;
        let original = Original { content, syntax, position, edits, has_checkpoint: saver.is_some(), assets: paths };
        saved.original = Some(Box::new(original));
        Ok(saved)
    }
}

/// The position of the graph with these tags; without any, the only one, else the one for serving on TPUs, else the one for serving.
fn choose(graphs: &[MetaGraphDef], tags: &[String]) -> Result<usize> {
    let tags_of = |meta: &MetaGraphDef| tag_set(meta.meta_info_def.tags.iter().map(Name::as_str));
    let offered: Vec<_> = graphs.iter().map(tags_of).collect();
    let wanted = match (tags, &offered[..]) {
        ([], [only]) => vec![only.clone()],
        ([], _) => ["serve,tpu", "serve"].map(String::from).into(),
        _ => vec![tag_set(tags.iter().map(String::as_str))],
    };
    match wanted.iter().find_map(|wanted| offered.iter().position(|tags| tags == wanted)) {
        Some(position) => Ok(position),
        None => bail!(
            "it has no graph tagged `{}`; choose with {} among `{}`",
            wanted.join("` or `"),
            Setting::Tags,
            offered.join("`, `")
        ),
    }
}

fn tag_set<'a>(tags: impl Iterator<Item = &'a str>) -> String {
    let mut tags: Vec<_> = tags.collect();
    tags.sort_unstable();
    tags.join(",")
}

fn collection<'a>(meta: &'a MetaGraphDef, key: &str) -> Option<&'a CollectionDef> {
    meta.collection_def.iter().rfind(|entry| entry.key == key).map(|entry| &entry.value)
}

/// The node that fills tables. TensorFlow 2 names it in a signature, and TensorFlow 1 in a collection.
fn init_op(meta: &MetaGraphDef) -> Option<Name> {
    let signature = meta.signature_def.iter().rfind(|entry| entry.key == INIT_SIGNATURE);
    let listed = |key| collection(meta, key)?.node_list.value.first();
    let named = signature.and_then(|entry| entry.value.outputs.first()).map(|output| &output.value.name);
    named.or_else(|| listed("saved_model_main_op")).or_else(|| listed("legacy_init_op")).cloned()
}

fn assets(meta: &MetaGraphDef) -> Result<Vec<AssetFileDef>> {
    match collection(meta, "saved_model_assets") {
        Some(listed) if meta.asset_file_def.is_empty() => {
            let packed = listed.any_list.value.iter().cloned();
            packed.map(|any| any.expanded.map_or_else(|| AssetFileDef::from_binary(any.value), Ok)).collect()
        }
        _ => Ok(meta.asset_file_def.clone()),
    }
}

fn node_name(tensor: &str) -> &str {
    tensor.split_once(':').map_or(tensor, |(node, _)| node)
}

fn find(graph: &Graph, tensor: &str) -> Result<NodeId> {
    let missing = || Error::invalid(format!("the SavedModel names `{tensor}`, which is not in its graph"));
    graph.find(node_name(tensor)).ok_or_else(missing)
}

/// Makes a node the constant that TensorFlow's loader would feed it.
fn set_path(graph: &mut Graph, tensor: &str, path: &str) -> Result<Unpatched> {
    let id = find(graph, tensor)?;
    let edit = Unpatched::of(graph, id);
    let node = &mut graph[id];
    node.op = "Const".into();
    node.inputs.clear();
    node.attrs = Attrs::default();
    node.attrs.set("dtype", Type::Tensor(DType::String));
    node.attrs.set("value", Tensor::from_strings(&[], vec![path.into()]));
    Ok(edit)
}

fn read_signature(def: &SignatureDef, graph: &mut Graph, edits: &mut Vec<Unpatched>) -> Result<SavedSignature> {
    let tensors =
        |entries: &[TensorInfoEntry]| entries.iter().flat_map(|entry| components(&entry.key, &entry.value)).collect();
    let signature = SavedSignature { inputs: tensors(&def.inputs), outputs: tensors(&def.outputs) };
    for entry in &def.defaults {
        let Some(id) = signature.inputs.get(&entry.key).and_then(|tensor| graph.find(node_name(tensor))) else {
            continue;
        };
        if graph[id].op == "Placeholder" {
            edits.push(Unpatched::of(graph, id));
            let constant = Node::new(format_smolstr!("{}/default", graph[id].name()), "Const");
            let constant =
                graph.add(constant.with_attr("dtype", entry.value.dtype).with_attr("value", entry.value.to_attr()?));
            graph[id].op = "PlaceholderWithDefault".into();
            graph[id].inputs.push(constant.output(0));
        }
    }
    Ok(signature)
}

/// A sparse or ragged tensor is several plain ones, named `key/part`.
fn components(key: &Name, info: &TensorInfo) -> Vec<(Name, Name)> {
    if let Some(sparse) = &info.coo_sparse {
        let parts = [
            ("indices", &sparse.indices_tensor_name),
            ("values", &sparse.values_tensor_name),
            ("dense_shape", &sparse.dense_shape_tensor_name),
        ];
        return parts.map(|(part, tensor)| (format_smolstr!("{key}/{part}"), tensor.clone())).into();
    }
    match &info.composite_tensor.components[..] {
        [] => vec![(key.clone(), info.name.clone())],
        parts => parts
            .iter()
            .enumerate()
            .flat_map(|(index, part)| components(&format_smolstr!("{key}/{index}"), part))
            .collect(),
    }
}
