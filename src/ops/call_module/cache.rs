//! The host runs a node at each step and each trip of a loop, and reads its module only once for each list of shapes.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use tpusim_hlo::Module;

use super::ModuleCall;
use crate::Result;
use crate::graph::{Attr, Node};

const MOST_KEPT: usize = 32;

struct CachedModule {
    source: Weak<[u8]>,
    call: ModuleCall,
    module: Arc<Module>,
}

/// The most recent is last. An entry goes once its graph has, at the next use of any.
static TRANSLATED: Mutex<Vec<CachedModule>> = Mutex::new(Vec::new());

pub(super) fn get_or_translate(
    node: &Node,
    call: &ModuleCall,
    translate: impl FnOnce() -> Result<Module>,
) -> Result<Arc<Module>> {
    let Some(Attr::Bytes(bytes)) = node.attrs.find("module") else { return translate().map(Arc::new) };
    let (source, lock) = (Arc::downgrade(bytes), || TRANSLATED.lock().unwrap_or_else(PoisonError::into_inner));
    let known = lock().extract_if(.., |entry| entry.source.ptr_eq(&source) && entry.call == *call).next();
    let module = known.map_or_else(|| translate().map(Arc::new), |entry| Ok(entry.module))?;
    let mut all = lock();
    all.retain(|entry| entry.source.strong_count() > 0);
    if all.len() == MOST_KEPT {
        all.remove(0);
    }
    all.push(CachedModule { source, call: call.clone(), module: module.clone() });
    Ok(module)
}
