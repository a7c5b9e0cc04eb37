//! Writes a SavedModel again. Only what has changed in its graph is encoded anew: signatures, the object graph, other
//! graphs and fields that tpusim doesn't know keep their bytes.

use std::fs;
use std::path::Path;

use super::folder::{GRAPH_FILES, graph_file, parts};
use super::{Original, SavedGraph, Unpatched, node_name};
use crate::Result;
use crate::error::bail;
use crate::format::in_kind::in_meta_graph;
use crate::format::input::file_in_model;
use crate::format::proto::Syntax;
use crate::format::{Claims, OutputFolder};
use crate::graph::{Graph, Program, marks};

const META_GRAPHS: (u32, &str) = (2, "meta_graphs");

/// A folder that a SavedModel may be written to: a new one, or one whose older SavedModel is replaced.
pub(crate) fn open_folder(role: &str, path: &Path, claims: &mut Claims) -> Result<OutputFolder> {
    parts().try_for_each(|part| claims.write(role, &path.join(part)))?;
    if let Some(part) = parts().find(|part| path.join(part).exists()).filter(|_| graph_file(path).is_none()) {
        bail!("{} is no SavedModel, and its `{part}` would be replaced; name a new folder", path.display());
    }
    OutputFolder::create(path)
}

impl SavedGraph {
    pub fn save_in(&self, output: OutputFolder) -> Result<()> {
        let (Some(original), Some(folder)) = (&self.original, &self.folder) else {
            bail!("only a SavedModel is written as a folder")
        };
        self.check_files()?;
        self.check_names()?;
        let content = original.with_program(self.program.clone())?;
        let companions = self.companions(folder);
        let sources = companions.iter().map(|name| file_in_model(Some(folder), &name.to_string_lossy()));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        output.save(parts(), |folder| {
            for (name, source) in companions.iter().zip(sources) {
                let copy = folder.join(name);
                fs::create_dir_all(copy.parent().unwrap_or(folder))?;
                fs::copy(source, copy)?;
            }
            fs::write(folder.join(GRAPH_FILES[usize::from(original.syntax == Syntax::Text)]), content)
        })
    }

    fn check_names(&self) -> Result<()> {
        let ends = self.signatures.values().flat_map(|it| it.inputs.values().chain(it.outputs.values()));
        match ends.chain(&self.restore).find(|name| self.program.graph.find(node_name(name)).is_none()) {
            Some(name) => bail!(
                "the SavedModel names `{name}`, which these passes leave out of its main graph; write a .pb or .pbtxt file"
            ),
            None => Ok(()),
        }
    }
}

impl Original {
    /// The file's content, with this program in place of the graph that was loaded.
    fn with_program(&self, mut program: Program) -> Result<Vec<u8>> {
        self.edits.iter().rev().for_each(|edit| edit.undo(&mut program.graph));
        self.syntax.edit(&self.content, META_GRAPHS, |position, meta| {
            if position == self.position { in_meta_graph(meta, self.syntax, &program) } else { Ok(meta.into()) }
        })
    }
}

impl Unpatched {
    fn undo(&self, graph: &mut Graph) {
        let inputs = self.inputs.iter().map(|(name, slot)| Some(graph.find(name)?.output(*slot)));
        let (Some(id), Some(inputs)) = (graph.find(&self.name), inputs.collect()) else { return };
        let node = &mut graph[id];
        (node.op, node.attrs) = (self.op.clone(), self.attrs.clone());
        // The passes have taken it for a node of the host.
        marks::MEMBERSHIP.iter().for_each(|mark| drop(node.attrs.remove(mark)));
        let defaults = std::mem::replace(&mut node.inputs, inputs);
        defaults.iter().for_each(|default| drop(graph.remove(default.node)));
    }
}
