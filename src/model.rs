//! The library's way in: a model that is read and checked. Each command's module adds its own method.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::format::{self, Loaded};
use crate::graph::{Graph, marks};
use crate::rewrite::asked_cores;
use crate::{Error, Limits, Options, Result};

/// Tells a module from all others in a session's cache. It is made once for each, since hashing a large one takes long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ModuleSource(u64);

impl ModuleSource {
    pub fn new() -> ModuleSource {
        static SOURCES: AtomicU64 = AtomicU64::new(0);
        ModuleSource(SOURCES.fetch_add(1, Ordering::Relaxed))
    }
}

/// A TensorFlow graph or SavedModel, or a module of HLO or StableHLO.
pub struct Model {
    pub(crate) loaded: Loaded,
    /// The file that it was read from.
    pub(crate) file: Option<PathBuf>,
    pub(crate) source: ModuleSource,
}

/// The content is tpusim's own business, and may be gigabytes.
impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").finish_non_exhaustive()
    }
}

impl Model {
    /// Reads a GraphDef or MetaGraphDef (binary or text), a SavedModel folder, HLO text, or StableHLO as text, as
    /// portable bytecode or as `jax.export` saves it. The content decides which.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        Model::load_with(path, &Options::default())
    }

    /// As [`Model::load`], with the `tags` and `limits` of these options.
    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Model> {
        let path = path.as_ref();
        options.limits.enforce(|| {
            let loaded = format::load(path, &options.reading())?;
            let model = Model::checked(loaded, options).map_err(|error| error.within(path.display()))?;
            Ok(Model { file: (!path.is_dir()).then(|| path.into()), ..model })
        })
    }

    /// As [`Model::load`], from what the file would hold. It can't be compressed, or a SavedModel.
    pub fn from_bytes(content: impl Into<Vec<u8>>) -> Result<Model> {
        Model::from_bytes_with(content, &Options::default())
    }

    /// As [`Model::from_bytes`], with the `limits` of these options.
    pub fn from_bytes_with(content: impl Into<Vec<u8>>, options: &Options) -> Result<Model> {
        let content = content.into();
        options.limits.enforce(|| Model::checked(format::load_from_memory(content, &options.reading())?, options))
    }

    fn checked(loaded: Loaded, options: &Options) -> Result<Model> {
        options.limits.check_cores(&loaded)?;
        if let Loaded::Hlo(module) = &loaded {
            tpusim_hlo::verify(module)?;
        }
        Ok(Model::of(loaded))
    }

    pub(crate) fn of(loaded: Loaded) -> Model {
        Model { loaded, file: None, source: ModuleSource::new() }
    }

    /// For the library's calls, whose limits may be lower than those that the model was loaded with.
    pub(crate) fn within_limits<T: Send>(
        &self,
        options: &Options,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        options.limits.check_cores(&self.loaded)?;
        options.limits.enforce(work)
    }
}

impl Limits {
    /// Comes before any work whose cost grows with the cores.
    pub(crate) fn check_cores(&self, model: &Loaded) -> Result<()> {
        match model {
            Loaded::Hlo(module) => self.check_cores_of(module),
            // It is checked when its sizes are fixed.
            Loaded::Open(_) => Ok(()),
            Loaded::Graph(saved) => {
                let bodies = saved.program.library.values().map(|function| &function.body);
                let nodes = bodies.chain([&saved.program.graph]).flat_map(Graph::iter).map(|(_, node)| node);
                let mut heads = nodes.filter(|node| node.op == marks::METADATA_OP || marks::is_cluster_call(&node.op));
                heads.try_for_each(|head| asked_cores(head).map_or(Ok(()), |asked| self.check_asked(head, asked)))
            }
        }
    }
}

/// A module with symbolic sizes, given to what can't take feeds.
pub(crate) fn refuse_open() -> Error {
    Error::invalid("this module has symbolic sizes, which only the feeds of a run fix; export it with fixed shapes")
}
