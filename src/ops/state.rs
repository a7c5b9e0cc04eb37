//! What the host keeps from op to op and from step to step.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use tpusim_tensor::{Setting, Tensor};

use super::host_only::tables::LookupTable;
use super::lists::HostArray;
use super::partitioned::Pieces;
use super::{RandomStreams, Value};
use crate::format::summary::EventFile;
use crate::graph::{Name, Node};
use crate::{Caller, Opaque, Result};

/// What a handle refers to.
#[derive(Debug, Default)]
pub(crate) enum Resource {
    /// Not yet initialized, or destroyed.
    #[default]
    Empty,
    Variable(Value),
    /// A variable that lies on several cores of a replica.
    Partitioned(Pieces),
    /// A resource or a variant of the framework's.
    Opaque(Opaque),
    /// A TensorArray or a stack.
    Array(HostArray),
    Table(Box<LookupTable>),
    /// A summary writer, with its file if it has somewhere to write.
    Events(Option<EventFile>),
    /// How often a node has run.
    Counter(i64),
}

/// A shared resource, which lives as long as some handle to it does.
#[derive(Clone, Debug)]
pub(crate) struct Handle(Arc<NamedResource>);

#[derive(Debug)]
struct NamedResource {
    name: Name,
    resource: Mutex<Resource>,
    is_written: AtomicBool,
}

impl PartialEq for Handle {
    fn eq(&self, other: &Handle) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Handle {}

impl std::hash::Hash for Handle {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Handle {
    /// A resource that no name leads to; `name` is only for messages.
    pub fn anonymous(name: &str, resource: Resource) -> Handle {
        Handle(Arc::new(NamedResource { name: name.into(), resource: resource.into(), is_written: false.into() }))
    }

    pub fn name(&self) -> &Name {
        &self.0.name
    }

    pub fn lock(&self) -> MutexGuard<'_, Resource> {
        self.0.resource.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The value of a variable.
    pub fn read(&self) -> Result<Value> {
        match &*self.lock() {
            Resource::Variable(value) => Ok(value.clone()),
            Resource::Partitioned(pieces) => pieces.read(),
            _ => Err(crate::Error::failed(format!(
                "variable `{}` is not initialized; run its initializer first, with {}",
                self.name(),
                Setting::Inits
            ))),
        }
    }

    pub fn assign(&self, value: Value) {
        self.0.is_written.store(true, Ordering::Relaxed);
        match &mut *self.lock() {
            Resource::Partitioned(pieces) => pieces.assign(&value),
            resource => *resource = Resource::Variable(value),
        }
    }

    /// As [`assign`](Handle::assign), for a value that its owner has already.
    pub fn load(&self, value: Value) {
        self.assign(value);
        self.0.is_written.store(false, Ordering::Relaxed);
    }

    /// Takes a variable's value if it has been assigned since it was loaded.
    pub fn take_written(&self) -> Option<Value> {
        match self.0.is_written.swap(false, Ordering::Relaxed).then(|| std::mem::take(&mut *self.lock()))? {
            Resource::Variable(value) => Some(value),
            _ => None,
        }
    }
}

/// Something that an op did which the user should see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Printed {
        replica: Option<usize>,
        text: String,
    },
    /// An encoded summary was written.
    Logged {
        replica: Option<usize>,
        step: i64,
        summary: Vec<u8>,
    },
}

impl Effect {
    /// What it shows on the terminal, each line tagged with its replica.
    pub fn printed(&self) -> Option<String> {
        let Effect::Printed { replica, text } = self else { return None };
        let tag = replica.map(|replica| format!("[replica {replica}] ")).unwrap_or_default();
        Some(text.lines().map(|line| format!("{tag}{line}")).collect::<Vec<_>>().join("\n"))
    }
}

#[derive(Debug, Default)]
pub(crate) struct HostState {
    /// `--seed`.
    pub seed: u64,
    /// The replica that the running op belongs to. The executor sets it.
    pub replica: Option<usize>,
    /// The first core of that replica.
    pub core: usize,
    /// For a random op with seeds of its own: the node and the calls that lead to it. The executor sets it.
    pub site: String,
    /// In the order in which they happened. The executor drains them.
    pub effects: Vec<Effect>,
    /// The folder of a SavedModel: the only place that ops may read.
    pub model_folder: Option<PathBuf>,
    /// `--output-dir`: the only place that ops may write.
    pub output_dir: Option<PathBuf>,
    /// Who runs Python functions. A rehearsal has nobody.
    pub caller: Option<Arc<dyn Caller>>,
    pub streams: RandomStreams,
    /// By container and name.
    resources: FxHashMap<(Name, Name), Handle>,
}

impl HostState {
    pub fn new(seed: u64) -> HostState {
        HostState { seed, ..HostState::default() }
    }

    /// The resource of this name, which is empty at first.
    pub fn resource(&mut self, container: &str, name: &str) -> Handle {
        let entry = self.resources.entry((container.into(), name.into()));
        entry.or_insert_with(|| Handle::anonymous(name, Resource::Empty)).clone()
    }

    /// The resource that a node's `container` and `shared_name` name; without a shared name, the node's own.
    pub fn resource_of(&mut self, node: &Node) -> Result<Handle> {
        let shared = node.attrs.optional::<&str>("shared_name")?.filter(|name| !name.is_empty());
        let container = node.attrs.optional("container")?.unwrap_or("");
        Ok(self.resource(container, shared.unwrap_or(node.user_name())))
    }

    /// Sorted by name.
    pub fn named_resources(&self) -> impl Iterator<Item = (String, &Handle)> {
        let named = self.resources.iter().map(|((container, name), handle)| {
            (if container.is_empty() { name.to_string() } else { format!("{container}/{name}") }, handle)
        });
        std::collections::BTreeMap::from_iter(named).into_iter()
    }

    /// The named variables that hold a tensor, sorted by name.
    pub fn variables(&self) -> Vec<(String, Tensor)> {
        let with_tensor = |(name, handle): (_, &Handle)| Some((name, handle.read().ok()?.tensor().ok()?.clone()));
        self.named_resources().filter_map(with_tensor).collect()
    }

    /// A new resource that no other node can name. The node's latest one is listed, so that `verify` can compare it.
    pub fn unshared_resource(&mut self, node: &Name) -> Handle {
        let handle = Handle::anonymous(node, Resource::Empty);
        self.resources.insert(("anonymous".into(), node.clone()), handle.clone());
        handle
    }

    /// The random stream of the user's node in a replica.
    pub fn stream(&self, node: &Name, replica: usize) -> Handle {
        self.streams.of_node(self.seed, node, replica)
    }
}
