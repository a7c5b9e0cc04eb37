//! Tells what has been changed in a program, without a copy of it.

use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Attr, Function, Name, Node, Program};

/// A program as it was at one moment. Code that changes nothing must borrow no node mutably, and replace no function.
pub(crate) struct ChangeWatch {
    /// `Arc::make_mut` moves a function that has a weak reference, so any edit gives it another address.
    functions: FxHashMap<Name, Weak<Function>>,
}

pub(crate) struct Changes {
    is_main_changed: bool,
    added: FxHashSet<Name>,
    edited_or_removed: FxHashSet<Name>,
}

impl ChangeWatch {
    pub fn start(program: &mut Program) -> ChangeWatch {
        program.graph.mark_untouched();
        let functions = program.library.iter().map(|(name, function)| (name.clone(), Arc::downgrade(function)));
        ChangeWatch { functions: functions.collect() }
    }

    pub fn changes(self, program: &Program) -> Changes {
        let added = program.library.keys().filter(|&name| !self.functions.contains_key(name)).cloned().collect();
        let is_kept = |name: &Name, before: &Weak<Function>| {
            program.library.get(name).is_some_and(|now| Arc::as_ptr(now) == before.as_ptr())
        };
        let others = self.functions.into_iter().filter(|(name, before)| !is_kept(name, before));
        Changes {
            is_main_changed: !program.graph.is_untouched(),
            added,
            edited_or_removed: others.map(|(name, _)| name).collect(),
        }
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        !self.is_main_changed && self.added.is_empty() && self.edited_or_removed.is_empty()
    }

    /// Whether the function may no longer be well formed: it is new or edited, or one that it names is edited or gone.
    pub fn affect(&self, function: &Function) -> bool {
        self.added.contains(&function.name)
            || self.edited_or_removed.contains(&function.name)
            || (!self.edited_or_removed.is_empty() && function.body.iter().any(|(_, node)| self.affect_callee(node)))
    }

    fn affect_callee(&self, node: &Node) -> bool {
        let is_affected = |item: &Attr| matches!(item, Attr::Function(it) if self.edited_or_removed.contains(&it.name));
        self.edited_or_removed.contains(&node.op)
            || (node.attrs.may_refer() && node.attrs.iter().flat_map(|(_, attr)| attr.items()).any(is_affected))
    }
}
