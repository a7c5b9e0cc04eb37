//! The attributes of a node or a function.
//!
//! Most nodes of a large graph have the same attributes as many others. They share one copy until one is changed, which
//! keeps the graph small and lets work on that copy be done once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Attr, FromAttr, Name};
use crate::{Error, Result};

type Entries = Vec<(Name, Attr)>;

/// A small map, sorted by name so that saving is repeatable.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attrs {
    entries: Option<Arc<Entries>>,
    /// The [`bit_of`] each name, and [`REFERS`]. Passes search every node for marks and functions that few have, and
    /// this mostly says no without a look at the entries.
    summary: u64,
}

const REFERS: u64 = 1 << 63;

#[inline]
fn bit_of(name: &str) -> u64 {
    1 << ((7 * name.len() + usize::from(name.as_bytes().last().copied().unwrap_or(0))) % 63)
}

fn summarize(name: &str, attr: &Attr) -> u64 {
    let refers = attr.items().iter().any(|item| matches!(item, Attr::Function(_) | Attr::Placeholder(_)));
    bit_of(name) | if refers { REFERS } else { 0 }
}

impl Attrs {
    #[inline]
    fn entries(&self) -> &[(Name, Attr)] {
        self.entries.as_ref().map_or(&[], |entries| entries)
    }

    fn entries_mut(&mut self) -> &mut Entries {
        Arc::make_mut(self.entries.get_or_insert_default())
    }

    #[inline]
    pub fn find(&self, name: &str) -> Option<&Attr> {
        if self.summary & bit_of(name) == 0 {
            return None;
        }
        self.entries().iter().find(|(key, _)| key == name).map(|(_, attr)| attr)
    }

    /// False only if no attribute holds a function or a placeholder.
    #[inline]
    pub fn may_refer(&self) -> bool {
        self.summary & REFERS != 0
    }

    #[inline]
    pub fn contains(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// The attribute as a `T`; an error if it is absent or of another kind.
    #[inline]
    pub fn get<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<T> {
        self.find(name).and_then(T::from_attr).ok_or_else(|| self.refusal(name, T::expected))
    }

    #[inline]
    pub fn optional<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        self.find(name).map(|attr| T::from_attr(attr).ok_or_else(|| self.refusal(name, T::expected))).transpose()
    }

    #[cold]
    fn refusal(&self, name: &str, expected: fn() -> String) -> Error {
        match self.find(name) {
            None => Error::invalid(format!("attribute `{name}` is missing")),
            Some(Attr::Deferred(tensor)) if let Err(error) = tensor.value() => {
                error.within(format!("attribute `{name}`"))
            }
            Some(_) => Error::invalid(format!("attribute `{name}` should be {}", expected())),
        }
    }

    pub fn set(&mut self, name: impl Into<Name>, value: impl Into<Attr>) {
        self.insert(name.into(), value.into());
    }

    fn insert(&mut self, name: Name, value: Attr) {
        self.summary |= summarize(&name, &value);
        let entries = self.entries_mut();
        match entries.binary_search_by(|(key, _)| key.cmp(&name)) {
            Ok(at) => entries[at].1 = value,
            Err(at) => entries.insert(at, (name, value)),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Attr> {
        let at = self.entries().iter().position(|(key, _)| key == name)?;
        let (_, removed) = self.entries_mut().remove(at);
        self.summary = self.iter().fold(0, |summary, (name, attr)| summary | summarize(name, attr));
        Some(removed)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Attr)> {
        self.entries().iter().map(|(name, attr)| (name, attr))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Attr> {
        self.summary |= REFERS;
        self.entries_mut().iter_mut().map(|(_, attr)| attr)
    }
}

impl PartialEq for Attrs {
    fn eq(&self, other: &Attrs) -> bool {
        std::ptr::eq(self.entries(), other.entries()) || self.entries() == other.entries()
    }
}

/// Remembers what was made of attributes that nodes share.
pub(crate) struct AttrsMemo<T> {
    /// By address, which the copy kept here stops from being used again.
    made: FxHashMap<*const Entries, (Attrs, T)>,
}

impl<T> Default for AttrsMemo<T> {
    fn default() -> Self {
        AttrsMemo { made: FxHashMap::default() }
    }
}

impl<T: Clone> AttrsMemo<T> {
    /// What `make` gives, which must depend on nothing but `attrs`.
    pub fn get_or_make(&mut self, attrs: &Attrs, make: impl FnOnce() -> T) -> T {
        let Some(entries) = attrs.entries.as_ref().filter(|entries| Arc::strong_count(entries) > 1) else {
            return make();
        };
        self.made.entry(Arc::as_ptr(entries)).or_insert_with(|| (attrs.clone(), make())).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_n(n: i64) -> Attrs {
        let mut attrs = Attrs::default();
        attrs.set("N", n);
        attrs
    }

    #[test]
    fn a_change_leaves_those_who_shared_alone() {
        let original = with_n(1);
        let (mut changed, mut emptied) = (original.clone(), original.clone());
        changed.set("N", 2_i64);
        emptied.remove("N");
        assert_eq!([original, changed, emptied], [with_n(1), with_n(2), Attrs::default()]);
    }

    #[test]
    fn a_memo_works_once_for_those_who_share_and_again_after_a_change() {
        let (mut memo, mut calls) = (AttrsMemo::default(), 0);
        let mut n_of = |attrs: &Attrs| {
            memo.get_or_make(attrs, || {
                calls += 1;
                attrs.get::<i64>("N").unwrap()
            })
        };
        let mut nodes = vec![with_n(1); 3];
        assert_eq!(Vec::from_iter(nodes.iter().map(&mut n_of)), [1, 1, 1]);
        nodes[0].set("N", 2_i64);
        assert_eq!(Vec::from_iter(nodes.iter().map(&mut n_of)), [2, 1, 1]);
        assert_eq!(calls, 2);
    }
}
