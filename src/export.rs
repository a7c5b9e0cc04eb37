//! Writes a model as the passes have left it: as one file, or as a SavedModel again.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, is_separator};

use crate::error::bail;
use crate::format::{self, Claims, Loaded, OutputFile, OutputFolder, SavedGraph};
use crate::graph::{Attr, Name, Node, Program, listing};
use crate::run::{Endpoint, Interface};
use crate::{Model, Result, rewrite};

/// A model as some pass has left it.
#[derive(Clone, Copy)]
pub(crate) enum ModelStage<'a> {
    Graph(&'a Program),
    Hlo(&'a tpusim_hlo::Module),
}

/// What a path's ending asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileForm {
    Binary,
    Text,
    Listing,
    Drawing,
}

impl ModelStage<'_> {
    pub fn form(self, path: &Path) -> Result<FileForm> {
        let ending = path.extension().map(|ending| ending.to_string_lossy().to_lowercase());
        Ok(match (self, ending.as_deref()) {
            (ModelStage::Graph(_), Some("pb")) => FileForm::Binary,
            (ModelStage::Graph(_), Some("pbtxt" | "txt" | "textproto" | "txtpb") | None) => FileForm::Text,
            (ModelStage::Graph(_), Some("listing")) => FileForm::Listing,
            (ModelStage::Graph(_), Some("dot")) => FileForm::Drawing,
            (ModelStage::Graph(_), Some(_)) => bail!(
                "{}: a graph is written as .pbtxt, .pb, .listing or .dot, and a SavedModel also as a folder, whose \
                 name ends in /",
                path.display()
            ),
            (ModelStage::Hlo(_), Some("pb" | "pbtxt" | "listing" | "dot")) => {
                bail!("{}: HLO is written as text; end the name in .hlo", path.display())
            }
            (ModelStage::Hlo(_), _) => FileForm::Text,
        })
    }

    pub fn save(self, form: FileForm, file: OutputFile) -> Result<()> {
        let content = match (self, form) {
            (ModelStage::Graph(program), FileForm::Binary) => format::graph_bytes(program)?,
            (ModelStage::Graph(program), FileForm::Text) => format::graph_text(program)?.into(),
            (ModelStage::Graph(program), FileForm::Listing) => listing::print(program).into(),
            (ModelStage::Graph(program), FileForm::Drawing) => rewrite::to_dot(program).into(),
            (ModelStage::Hlo(module), _) => module.to_string().into(),
        };
        file.save(|file| file.write_all(&content))
    }
}

/// Where a model is to be written. It is known to be writable, and to be none of the inputs.
pub(crate) enum Export {
    File(OutputFile, FileForm),
    Folder(OutputFolder),
}

impl Model {
    /// Writes the model, whole or not at all, and never over a file that it was loaded from.
    ///
    /// A path that is a folder, ends in `/` or has no ending gets a SavedModel again, with its weights, assets and
    /// signatures. Otherwise only the graph is written, and the ending picks the format: `.pbtxt`, `.pb`, `.listing`
    /// or `.dot`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, mut claims) = (path.as_ref(), Claims::default());
        self.claim_files(&mut claims);
        let export = match self.open_folder("saving to", path, &mut claims)? {
            Some(folder) => folder,
            None => {
                claims.write("saving to", path)?;
                Export::File(OutputFile::create(path)?, self.file_form(path)?)
            }
        };
        self.export(export)
    }

    /// Claims the files that it was loaded from as inputs.
    pub(crate) fn claim_files(&self, claims: &mut Claims) {
        self.file.iter().for_each(|file| claims.read("the model", file));
        self.saved_model().iter().for_each(|saved| saved.claim_files(claims));
    }

    pub(crate) fn saved_model(&self) -> Option<&SavedGraph> {
        match &self.loaded {
            Loaded::Graph(saved) if saved.folder.is_some() => Some(saved),
            _ => None,
        }
    }

    /// Nothing if the model goes to this path as one file.
    pub(crate) fn open_folder(&self, role: &str, path: &Path, claims: &mut Claims) -> Result<Option<Export>> {
        let is_bare = path.extension().is_none() && path.file_name().is_some() && !path.exists();
        let is_folder = path.is_dir() || is_bare || path.to_string_lossy().ends_with(is_separator);
        if self.saved_model().is_none() || !is_folder {
            return Ok(None);
        }
        format::open_folder(role, path, claims).map(|folder| Some(Export::Folder(folder)))
    }

    pub(crate) fn file_form(&self, path: &Path) -> Result<FileForm> {
        if self.saved_model().is_some() && format::GRAPH_FILES.iter().any(|name| path.ends_with(name)) {
            bail!("{} would hold a bare graph; to write a SavedModel, name its folder", path.display());
        }
        self.stage()?.form(path)
    }

    pub(crate) fn stage(&self) -> Result<ModelStage<'_>> {
        match &self.loaded {
            Loaded::Graph(saved) => Ok(ModelStage::Graph(&saved.program)),
            Loaded::Hlo(module) => Ok(ModelStage::Hlo(module)),
            Loaded::Open(_) => Err(crate::model::refuse_open()),
        }
    }

    /// A sentence on what an export leaves out of the model, if anything. `role` is what named its path.
    pub(crate) fn losses(&self, role: &str, export: &Export) -> Option<String> {
        match (&self.loaded, export) {
            (Loaded::Graph(saved), Export::File(_, form)) if *form != FileForm::Drawing && saved.folder.is_some() => {
                Some(format!(
                    "The file holds only the graph, without the SavedModel's weights, assets and signatures. \
                     To keep them, give {role} a folder."
                ))
            }
            (Loaded::Graph(saved), Export::File(_, form))
                if *form != FileForm::Drawing && !saved.signatures.is_empty() =>
            {
                Some("The file holds only the graph, without the MetaGraphDef's signatures.".into())
            }
            _ => None,
        }
    }

    pub(crate) fn export(&self, export: Export) -> Result<()> {
        match (export, self.saved_model()) {
            (Export::File(file, form), _) => self.stage()?.save(form, file),
            (Export::Folder(folder), saved) => saved.expect("only a SavedModel opens a folder").save_in(folder),
        }
    }
}

/// Runs `passes`, and keeps the names that the signatures have for their outputs. A node that the passes take away
/// leaves one of its name that hands on its results.
pub(crate) fn keeping_outputs<T>(saved: &mut SavedGraph, passes: impl FnOnce(&mut Program) -> Result<T>) -> Result<T> {
    let program = &mut saved.program;
    let tensors = saved.signatures.values().flat_map(|signature| signature.outputs.values());
    let named = std::collections::BTreeSet::from_iter(tensors.map(|tensor| {
        let (node, slot) = tensor.split_once(':').unwrap_or((tensor, "0"));
        (Name::from(node), slot.parse().unwrap_or(0))
    }));
    let exists = |(node, slot): &(Name, usize)| {
        program.graph.find(node).is_some_and(|id| program.graph[id].output_type(*slot, &program.library).is_ok())
    };
    let named = Vec::from_iter(named.into_iter().filter(exists));
    let outputs = named.iter().map(|(node, slot)| Endpoint { name: node.to_string(), node: node.clone(), slot: *slot });
    let mut interface = Interface { outputs: outputs.collect(), ..Interface::default() };
    interface.anchor(program)?;
    let result = passes(program)?;

    let mut by_node = BTreeMap::<&Name, BTreeMap<usize, Node>>::new();
    for ((node, slot), anchor) in named.iter().zip(&interface.outputs).filter(|((node, _), it)| *node != it.node) {
        let anchor = program.graph.remove(anchor.find(&program.graph)?.node);
        by_node.entry(node).or_default().insert(*slot, anchor);
    }
    for (name, anchors) in by_node {
        let Some((&last, any)) = anchors.last_key_value().filter(|_| program.graph.find(name).is_none()) else {
            continue;
        };
        // No signature reads the outputs in between, so any value may stand there.
        let by_slot = Vec::from_iter((0..=last).map(|slot| anchors.get(&slot).unwrap_or(any)));
        let types = Attr::List(by_slot.iter().filter_map(|anchor| anchor.attrs.find("T").cloned()).collect());
        let mut node = Node::new(name.clone(), "IdentityN").with_inputs(by_slot.iter().map(|anchor| anchor.inputs[0]));
        (node.controls, node.device) = (any.controls.clone(), any.device.clone());
        program.graph.add(node.with_attr("T", types));
    }
    Ok(result)
}
