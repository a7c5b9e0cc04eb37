//! Names that may be used before they are defined: a module's computations, or a computation's instructions.

use cranelift_entity::{EntityRef, PrimaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Result;
use crate::suggest::did_you_mean;
use crate::syntax::Cursor;

/// Hands out provisional ids, in the order in which names first appear.
pub(super) struct Scope<'a, Id: EntityRef, T> {
    kind: &'static str,
    ids: FxHashMap<&'a str, Id>,
    symbols: PrimaryMap<Id, Symbol<'a, T>>,
    /// In the order of the text.
    defined: Vec<Id>,
}

struct Symbol<'a, T> {
    name: &'a str,
    /// The definition, or until then the first use.
    place: Cursor<'a>,
    definition: Option<T>,
}

impl<'a, Id: EntityRef, T> Scope<'a, Id, T> {
    pub(super) fn new(kind: &'static str) -> Self {
        Scope { kind, ids: FxHashMap::default(), symbols: PrimaryMap::new(), defined: Vec::new() }
    }

    /// Reads a name.
    pub(super) fn mention(&mut self, cursor: &mut Cursor<'a>) -> Result<Id> {
        let (place, name) = (cursor.here(), cursor.name()?);
        Ok(*self.ids.entry(name).or_insert_with(|| self.symbols.push(Symbol { name, place, definition: None })))
    }

    /// Defines the name that stands at `place`.
    pub(super) fn define(&mut self, place: Cursor<'a>, definition: T) -> Result<Id> {
        let id = self.mention(&mut { place })?;
        let symbol = &mut self.symbols[id];
        if symbol.definition.replace(definition).is_some() {
            return Err(place.error(format_args!("there is already {} named `{}`", self.kind, symbol.name)));
        }
        symbol.place = place;
        self.defined.push(id);
        Ok(id)
    }

    /// Adds something that the text implies at `place`, but has no name for.
    pub(super) fn imply(&mut self, place: Cursor<'a>, definition: T) -> Id {
        let id = self.symbols.push(Symbol { name: "", place, definition: Some(definition) });
        self.defined.push(id);
        id
    }

    /// Nothing, if it is defined further on.
    pub(super) fn get(&self, id: Id) -> Option<&T> {
        self.symbols[id].definition.as_ref()
    }

    pub(super) fn last(&self) -> Option<Id> {
        self.defined.last().copied()
    }

    /// The definitions under their final ids, each after those that it `uses` and otherwise in the order of the text;
    /// and the final id for each provisional one.
    pub(super) fn finish(
        mut self,
        uses: impl Fn(&mut T) -> SmallVec<[&mut Id; 4]>,
    ) -> Result<(PrimaryMap<Id, T>, Vec<Id>)> {
        self.check_defined()?;
        let mut entered = vec![false; self.symbols.len()];
        let mut final_ids: Vec<Id> = self.symbols.keys().collect();
        let mut sorted = PrimaryMap::with_capacity(self.symbols.len());
        let mut stack: Vec<(Id, bool)> = self.defined.iter().rev().map(|&id| (id, false)).collect();
        while let Some((id, is_leaving)) = stack.pop() {
            let Symbol { name, place, definition } = &mut self.symbols[id];
            if is_leaving && let Some(mut definition) = definition.take() {
                uses(&mut definition).into_iter().for_each(|used| *used = final_ids[used.index()]);
                final_ids[id.index()] = sorted.push(definition);
            } else if let Some(definition) = definition {
                if std::mem::replace(&mut entered[id.index()], true) {
                    return Err(place.error(format_args!("`{name}` depends on itself; HLO has no cycles or recursion")));
                }
                stack.push((id, true));
                stack.extend(uses(definition).into_iter().rev().map(|used| (*used, false)));
            }
        }
        Ok((sorted, final_ids))
    }

    fn check_defined(&self) -> Result<()> {
        let Some(missing) = self.symbols.values().find(|symbol| symbol.definition.is_none()) else { return Ok(()) };
        let hint = did_you_mean(missing.name, self.defined.iter().map(|&id| self.symbols[id].name));
        Err(missing.place.error(format_args!("`{}` is not the name of {}{hint}", missing.name, self.kind)))
    }
}
