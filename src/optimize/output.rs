//! Writes an optimized model as a file or a folder of the original's kind.

use std::io::Write;
use std::path::Path;

use super::Optimized;
use crate::error::bail;
use crate::export::{Export, FileForm};
use crate::format::{self, Claims, Destinations, GraphFile, Loaded, OutputFile, is_standard_output};
use crate::{Model, Options, Result, Settings};

/// It is known to be writable, and to be none of the inputs.
pub(crate) enum Destination {
    /// The original file with another graph in it.
    Like(GraphFile, OutputFile),
    Other(Export),
}

impl Destination {
    /// `role` is what named the path.
    pub fn open(
        model: &Model,
        role: &str,
        path: &Path,
        options: &Options,
        files: &mut Destinations,
    ) -> Result<Destination> {
        let form = model.stage()?.form(path).map(|form| path.extension().map(|_| form));
        if model.saved_model().is_some() {
            if matches!(form, Ok(Some(_))) && !path.is_dir() || is_standard_output(path) {
                bail!(
                    "{role} {}: a SavedModel is written as a folder, with its weights and signatures; name one",
                    path.display()
                );
            }
            return format::open_folder(role, path, &mut files.claims)
                .map(|folder| Destination::Other(Export::Folder(folder)));
        }
        let original = model.file.as_deref().filter(|_| matches!(model.loaded, Loaded::Graph(_)));
        let original = original.map(|file| GraphFile::read(file, &options.reading())).transpose()?.flatten();
        let fits = |original: &GraphFile| match form {
            Ok(Some(form)) => form == if original.is_text() { FileForm::Text } else { FileForm::Binary },
            _ => true,
        };
        Ok(match original.filter(fits) {
            Some(original) => Destination::Like(original, files.open_for_model(role, path)?),
            None => {
                let form = model.file_form(path)?;
                Destination::Other(Export::File(files.open_for_model(role, path)?, form))
            }
        })
    }

    /// A sentence on what it leaves out of the model, if anything.
    pub fn losses(&self, role: &str, model: &Model) -> Option<String> {
        if let Destination::Other(export) = self { model.losses(role, export) } else { None }
    }
}

impl Optimized {
    /// Writes the model, whole or not at all, and never over the original.
    ///
    /// A SavedModel becomes a folder again. A GraphDef or a MetaGraphDef keeps its kind, unless the path's ending asks
    /// for another form of the graph, as it does for [`Model::save`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_beside(path, &Settings::default())
    }

    /// As [`Optimized::save`], and never over a file that these settings read.
    pub fn save_beside(&self, path: impl AsRef<Path>, settings: &Settings) -> Result<()> {
        let mut claims = Claims::default();
        self.model.claim_files(&mut claims);
        settings.claim_inputs(&mut claims);
        let files = &mut Destinations::new(claims)?;
        self.write(Destination::open(&self.model, "saving to", path.as_ref(), &settings.options, files)?)
    }

    pub(crate) fn write(&self, destination: Destination) -> Result<()> {
        match (destination, &self.model.loaded) {
            (Destination::Like(original, file), Loaded::Graph(saved)) => {
                let content = original.with_program(self.is_changed.then_some(&saved.program))?;
                file.save(|file| file.write_all(&content))
            }
            (Destination::Other(export), _) => self.model.export(export),
            (Destination::Like(..), _) => unreachable!("only a graph has a graph's file"),
        }
    }
}
