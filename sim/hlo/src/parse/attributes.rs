//! The `, name=value` pairs after an instruction or a header. They are cut apart first, and read when an op asks.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use smol_str::SmolStr;
use tpusim_tensor::Dims;

use super::groups;
use crate::suggest::did_you_mean;
use crate::syntax::Cursor;
use crate::{Error, Result};

pub(super) struct Attributes<'a> {
    /// What they belong to: an opcode, or `HloModule`.
    owner: Cursor<'a>,
    unread: Vec<Attribute<'a>>,
    /// The names that were asked for in vain.
    absent: SmallVec<[&'static str; 8]>,
}

struct Attribute<'a> {
    name: &'a str,
    place: Cursor<'a>,
    value: Cursor<'a>,
}

impl<'a> Attributes<'a> {
    pub(super) fn cut(cursor: &mut Cursor<'a>, owner: Cursor<'a>) -> Result<Attributes<'a>> {
        let (mut unread, mut names) = (Vec::new(), FxHashSet::default());
        while cursor.eat(",") {
            let (place, name) = (cursor.here(), cursor.word("the name of an attribute")?);
            if !names.insert(name) {
                return Err(place.error(format_args!("`{name}` is given twice")));
            }
            cursor.expect("=")?;
            let start = cursor.here();
            match name {
                "replica_groups" if start.rest().starts_with("mesh[") => groups::skip_mesh_groups(cursor)?,
                // A shape, a space and the values.
                "literal" if cursor.peek() != Some(b'(') => cursor.skip_value().and_then(|()| cursor.skip_value())?,
                _ => cursor.skip_value()?,
            }
            unread.push(Attribute { name, place, value: start.up_to(cursor) });
        }
        Ok(Attributes { owner, unread, absent: SmallVec::new() })
    }

    pub(super) fn none(owner: Cursor<'a>) -> Attributes<'a> {
        Attributes { owner, unread: Vec::new(), absent: SmallVec::new() }
    }

    /// A value that is only looked into, and stays among the others.
    pub(super) fn look(&self, name: &str) -> Option<Cursor<'a>> {
        self.unread.iter().find(|attribute| attribute.name == name).map(|attribute| attribute.value)
    }

    pub(super) fn optional<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Cursor<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(mut cursor) = self.take(name) else { return Ok(None) };
        let value = read(&mut cursor)?;
        match cursor.peek() {
            None => Ok(Some(value)),
            Some(_) => Err(cursor.expected(format_args!("the end of `{name}`"))),
        }
    }

    pub(super) fn required<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Cursor<'a>) -> Result<T>,
    ) -> Result<T> {
        self.optional(name, read)?.ok_or_else(|| self.missing(name))
    }

    /// A boolean that is false unless given.
    pub(super) fn flag(&mut self, name: &'static str) -> Result<bool> {
        Ok(self.optional(name, Cursor::boolean)?.unwrap_or(false))
    }

    /// A list of integers that is empty unless given.
    pub(super) fn dims(&mut self, name: &'static str) -> Result<Dims> {
        Ok(self.optional(name, |cursor| cursor.integers("{}"))?.unwrap_or_default())
    }

    /// `dimensions={...}`.
    pub(super) fn dimensions(&mut self) -> Result<Dims> {
        self.required("dimensions", |cursor| cursor.integers("{}"))
    }

    /// `dimensions={N}`.
    pub(super) fn dimension(&mut self) -> Result<usize> {
        self.required("dimensions", one_dimension)
    }

    /// Refuses an attribute that would change values in a way that is not simulated, unless it asks for nothing.
    pub(super) fn refuse(&self, name: &str, cure: &str) -> Result<()> {
        let Some(value) = self.look(name).filter(|value| !matches!(value.rest(), "false" | "{}")) else {
            return Ok(());
        };
        Err(value.error(format_args!("`{}` with `{name}` is not supported: {cure}", self.owner.rest())))
    }

    pub(super) fn take(&mut self, name: &'static str) -> Option<Cursor<'a>> {
        let index = self.unread.iter().position(|attribute| attribute.name == name);
        if index.is_none() {
            self.absent.push(name);
        }
        index.map(|index| self.unread.remove(index).value)
    }

    /// Those that nothing has read, as written.
    pub(super) fn others(self) -> Result<Vec<(SmolStr, String)>> {
        match self.misspelling() {
            Some(error) => Err(error),
            None => Ok(self.unread.iter().map(|other| (other.name.into(), other.value.rest().into())).collect()),
        }
    }

    fn missing(&self, name: &str) -> Error {
        let message = format_args!("`{}` needs the attribute `{name}`", self.owner.rest());
        self.misspelling().unwrap_or_else(|| self.owner.error(message))
    }

    /// An unknown attribute only keeps a module from running. One that is a slip from a known one is named at once.
    fn misspelling(&self) -> Option<Error> {
        let is_slip = |typed: &str, known: &str| {
            typed.len().abs_diff(known.len()) <= 1 && strsim::osa_distance(typed, known) == 1
        };
        let slip = self.unread.iter().find(|other| self.absent.iter().any(|known| is_slip(other.name, known)))?;
        let hint = did_you_mean(slip.name, self.absent.iter().copied());
        Some(slip.place.error(format_args!("`{}` has no attribute `{}`{hint}", self.owner.rest(), slip.name)))
    }
}

pub(super) fn one_dimension(cursor: &mut Cursor) -> Result<usize> {
    let start = cursor.here();
    match cursor.integers("{}")?[..] {
        [dimension] => Ok(dimension),
        _ => Err(start.error("this op takes exactly one dimension")),
    }
}
