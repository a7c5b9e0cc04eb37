//! Loads a model of any kind. The content decides which, never the file's ending.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::Encoding;
use tpusim_hlo::Module;
use tpusim_stablehlo::{Program, looks_like_text};

use super::input::{self, ReadOptions};
use super::proto::schema::{GraphDef, MetaGraphDef, SavedModel};
use super::proto::{Bytes, Message, Syntax, nests_deeper_than};
use super::saved_model::{SavedGraph, graph_file};
use super::{foreign, parse_listing, stablehlo};
use crate::error::bail;
use crate::graph::listing::looks_like_listing;
use crate::{Error, Result};

const KINDS: &str = "tpusim reads a GraphDef, a MetaGraphDef, a SavedModel, HLO text or StableHLO";

#[derive(Debug, Clone)]
pub(crate) enum Loaded {
    Graph(SavedGraph),
    Hlo(Module),
    /// StableHLO with symbolic sizes, which each run fixes from its feeds.
    Open(Arc<Program>),
}

/// A graph comes back verified. Errors name the file.
pub(crate) fn load(path: &Path, options: &ReadOptions) -> Result<Loaded> {
    let file =
        if path.is_dir() { model_in_folder(path).map_err(|error| error.within(path.display()))? } else { path.into() };
    let content = input::open(&file, options).and_then(|(source, size)| input::read_all(source, size));
    content
        .and_then(|bytes| load_bytes(bytes.into(), input::parent(&file), options))
        .map_err(|error| error.within(file.display()))
}

pub(crate) fn load_from_memory(content: Vec<u8>, options: &ReadOptions) -> Result<Loaded> {
    match load_bytes(content.into(), Path::new(""), options)? {
        Loaded::Graph(SavedGraph { folder: Some(_), .. }) => {
            bail!("a SavedModel needs its folder; load it by its path")
        }
        loaded => Ok(loaded),
    }
}

/// Whether a file that is about to be replaced holds a model, even a faulty one. A very large one is not looked at,
/// since an older trace would then be read before each run.
pub(crate) fn holds_model(path: &Path) -> bool {
    const MOST_BYTES: u64 = 256 << 20;
    let look = || {
        let (source, size) = input::open(path, &ReadOptions::default())?;
        let bytes = Bytes::from(input::read_all(source, size)?);
        let model = match as_text(&bytes) {
            _ if !matches!(stablehlo::read_binary(&bytes), Ok(None)) => return Ok(true),
            Some(text) if foreign::text_advice(&text).is_some() => return Ok(false),
            Some(text) if looks_like_text(&String::from_utf8_lossy(&text)) => return Ok(true),
            Some(text) if tpusim_hlo::looks_like_hlo(&String::from_utf8_lossy(&text)) => return Ok(true),
            Some(text) if looks_like_listing(&String::from_utf8_lossy(&text)) => return Ok(true),
            Some(text) => parse_text(&text)?,
            None => parse_binary(&bytes)?,
        };
        Ok::<_, Error>(!matches!(model, ModelMessage::Meta(meta) if !has_ops(&meta)))
    };
    path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MOST_BYTES) && look().unwrap_or(false)
}

fn model_in_folder(folder: &Path) -> Result<PathBuf> {
    graph_file(folder).ok_or_else(|| {
        let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let is_model = |path: &PathBuf| {
            graph_file(path).is_some()
                || path.extension().is_some_and(|ending| {
                    ["pb", "pbtxt", "hlo", "mlir", "mlirbc", "meta", "listing"].iter().any(|known| ending == *known)
                })
        };
        let cure = match entries.chain([folder.join("..")]).filter(is_model).max() {
            Some(model) => format!("did you mean {}?", model.display()),
            None if folder.join("config.json").is_file() => "export a Keras model with model.export(FOLDER)".into(),
            None => KINDS.into(),
        };
        Error::invalid(format!("this folder is not a SavedModel, since it has no saved_model.pb; {cure}"))
    })
}

/// `folder` is where a SavedModel's checkpoint and assets would be.
pub(super) fn load_bytes(bytes: Bytes, folder: &Path, options: &ReadOptions) -> Result<Loaded> {
    if let Some(program) = stablehlo::read_binary(&bytes)? {
        return stablehlo::loaded(program, &options.limits);
    }
    let (message, content, syntax) = match as_text(&bytes) {
        Some(text) if text.trim_ascii().is_empty() => bail!("the file is empty"),
        Some(text) => {
            if let Some(advice) = foreign::text_advice(&text) {
                bail!("{advice}");
            }
            let decoded = String::from_utf8_lossy(&text);
            if looks_like_text(&decoded) {
                return stablehlo::loaded(Program::from_text(&decoded)?, &options.limits);
            }
            if tpusim_hlo::looks_like_hlo(&decoded) {
                return Ok(Loaded::Hlo(tpusim_hlo::parse(&decoded)?));
            }
            if looks_like_listing(&decoded) {
                return load_listing(&text);
            }
            (parse_text(&text)?, text, Syntax::Text)
        }
        None => match parse_binary(&bytes) {
            Ok(model) => (model, bytes.clone(), Syntax::Binary),
            // A string or a comment in text may hold control characters too.
            Err(error) => (model_in_text(&bytes).ok().flatten().ok_or(error)?, bytes.clone(), Syntax::Text),
        },
    };
    drop(bytes);
    let graph = match message {
        ModelMessage::Saved(model) => SavedGraph::from_saved_model(model, content, syntax, folder, &options.tags)?,
        ModelMessage::Meta(meta) => {
            drop(content);
            SavedGraph::from_meta_graph(*meta)?
        }
    };
    crate::graph::verify(&graph.program)?;
    Ok(Loaded::Graph(graph))
}

fn load_listing(text: &[u8]) -> Result<Loaded> {
    let text = str::from_utf8(text).map_err(|_| Error::invalid(r"a listing is UTF-8; write other bytes as \xNN"))?;
    let program = parse_listing(text)?;
    crate::graph::verify(&program)?;
    Ok(Loaded::Graph(SavedGraph { program, ..SavedGraph::default() }))
}

/// The content as UTF-8 without a byte-order mark, unless it is binary. Unmarked text keeps its bytes, since a string
/// constant may hold any.
pub(super) fn as_text(bytes: &Bytes) -> Option<Bytes> {
    let is_plain = |byte: &u8| *byte >= b' ' || (b'\t'..=b'\r').contains(byte);
    match Encoding::for_bom(bytes) {
        Some((encoding, _)) => Some(encoding.decode_with_bom_removal(bytes).0.into_owned().into()),
        None => bytes.iter().take(1024).all(is_plain).then(|| bytes.clone()),
    }
}

enum ModelMessage {
    Saved(SavedModel),
    Meta(Box<MetaGraphDef>),
}

impl ModelMessage {
    fn of_graph(graph_def: GraphDef) -> Option<ModelMessage> {
        let has_functions = graph_def.library.as_ref().is_some_and(|library| !library.function.is_empty());
        (has_functions || graph_def.node.first().is_some_and(|node| node.clone().decode().is_ok()))
            .then(|| ModelMessage::Meta(Box::new(MetaGraphDef { graph_def, ..MetaGraphDef::default() })))
    }

    fn of_meta_graph(meta: MetaGraphDef) -> Option<ModelMessage> {
        has_ops(&meta).then(|| ModelMessage::Meta(Box::new(meta)))
    }

    fn of_saved_model(model: SavedModel) -> Option<ModelMessage> {
        model.meta_graphs.iter().any(has_ops).then_some(ModelMessage::Saved(model))
    }
}

/// A GraphDef's functions may decode as a MetaGraphDef's nodes, but then none has an op.
pub(super) fn has_ops(meta: &MetaGraphDef) -> bool {
    meta.graph_def.node.iter().any(|node| node.clone().decode().is_ok_and(|node| !node.op.is_empty()))
}

/// The three messages have no field name in common, so text of one is an empty message of the others.
fn model_in_text(text: &[u8]) -> Result<Option<ModelMessage>> {
    if let Some(model) = ModelMessage::of_graph(Message::from_text(text)?) {
        return Ok(Some(model));
    }
    match ModelMessage::of_saved_model(Message::from_text(text)?) {
        None => Ok(ModelMessage::of_meta_graph(Message::from_text(text)?)),
        model => Ok(model),
    }
}

fn parse_text(text: &[u8]) -> Result<ModelMessage> {
    let has_graph_field =
        || text.split(|byte| !byte.is_ascii_alphabetic()).any(|word| word == b"node" || word == b"library");
    match model_in_text(text) {
        Ok(Some(model)) => Ok(model),
        Ok(None) => bail!("this text holds no graph; {KINDS}"),
        Err(error) if has_graph_field() => Err(error),
        Err(error) => bail!("this is not a model ({error}); {KINDS}"),
    }
}

/// Of messages within messages: the limit of prost, whose error doesn't say in its type that this was the cause.
const MOST_LEVELS: usize = 100;

fn parse_binary(bytes: &Bytes) -> Result<ModelMessage> {
    let saved = || Message::from_binary(bytes.clone()).ok().and_then(ModelMessage::of_saved_model);
    let meta = || Message::from_binary(bytes.clone()).ok().and_then(ModelMessage::of_meta_graph);
    let graph = saved()
        .or_else(meta)
        .map_or_else(|| Message::from_binary(bytes.clone()).map(ModelMessage::of_graph), |model| Ok(Some(model)));
    let detail = match graph {
        Ok(Some(model)) => return Ok(model),
        Ok(None) => "it holds no graph",
        Err(_) if nests_deeper_than(bytes, MOST_LEVELS) => {
            &format!("its messages are nested deeper than the limit of {MOST_LEVELS}")
        }
        Err(_) => "it is truncated or damaged, or is not a model",
    };
    match foreign::binary_advice(bytes) {
        Some(advice) => bail!("{advice}"),
        None => bail!("{detail}; {KINDS}"),
    }
}
