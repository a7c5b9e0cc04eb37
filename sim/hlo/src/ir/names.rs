//! Names that are unique within a scope, and that HLO text can hold.

use rustc_hash::FxHashMap;
use smol_str::{SmolStr, format_smolstr};

use crate::syntax::{is_name_byte, is_name_start};

/// The names in use, each with the last suffix that was tried after it.
#[derive(Default)]
pub(crate) struct Names(FxHashMap<SmolStr, usize>);

impl Names {
    /// `wanted` if it is free, else the first free one of `wanted.1`, `wanted.2`, ….
    pub(crate) fn fresh(&mut self, wanted: &SmolStr) -> SmolStr {
        let mut name = wanted.clone();
        while self.0.contains_key(&name) {
            let suffix = self.0.entry(wanted.clone()).or_default();
            *suffix += 1;
            name = format_smolstr!("{wanted}.{suffix}");
        }
        self.0.insert(name.clone(), 0);
        name
    }

    /// Like [`Self::fresh`], with `_` for whatever the text does not allow in a name.
    pub(crate) fn fresh_in_text(&mut self, wanted: &str) -> SmolStr {
        let prefix = (!wanted.bytes().next().is_some_and(is_name_start)).then_some('_');
        let allowed = |byte| if is_name_byte(byte) { char::from(byte) } else { '_' };
        self.fresh(&prefix.into_iter().chain(wanted.bytes().map(allowed)).collect())
    }
}

impl<'a> FromIterator<&'a SmolStr> for Names {
    fn from_iter<I: IntoIterator<Item = &'a SmolStr>>(taken: I) -> Names {
        Names(taken.into_iter().map(|name| (name.clone(), 0)).collect())
    }
}
