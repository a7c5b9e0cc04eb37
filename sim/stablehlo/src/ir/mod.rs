//! A program as it was written. Each use of a value comes after its definition, within the same function.

mod attribute;
mod dense;
mod location;
mod sharding;
mod types;

use std::fmt;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smol_str::SmolStr;
use tpusim_hlo::{Result, bail};

pub(crate) use self::attribute::{Attr, Attributes, find, flattened};
pub(crate) use self::dense::{Dense, Elements};
pub(crate) use self::location::{Location, LocationId, Locations, Place};
pub(crate) use self::sharding::{AxisRef, DimSharding, Mesh, MeshRef, Sharding, joined};
pub(crate) use self::types::{Dim, Type};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ValueId(u32);
entity_impl!(ValueId, "value");

pub(crate) type Values = SmallVec<[ValueId; 2]>;

pub(crate) struct Operation {
    /// Without a version, and without the dialect if that is StableHLO's own, `func` or `builtin`: `add`, `chlo.erf`.
    pub name: SmolStr,
    pub operands: Values,
    pub results: Values,
    pub attributes: Attributes,
    pub regions: Vec<Region>,
    pub location: Option<LocationId>,
    pub place: Place,
}

/// StableHLO has one block in a region. That of a function's declaration is empty.
#[derive(Default)]
pub(crate) struct Region {
    pub arguments: Vec<(ValueId, Option<LocationId>)>,
    pub operations: Vec<Operation>,
}

/// A StableHLO module that has been read, and can be [translated](Program::translate) any number of times.
pub struct Program {
    pub(crate) module: Operation,
    pub(crate) types: PrimaryMap<ValueId, Type>,
    pub(crate) locations: Locations,
    /// Where each function and mesh is among the module's ops.
    symbols: FxHashMap<SmolStr, usize>,
    pub(crate) wrapper: Option<Wrapper>,
}

impl Operation {
    pub fn short_name(written: &str) -> SmolStr {
        ["stablehlo.", "func.", "builtin."].iter().find_map(|it| written.strip_prefix(it)).unwrap_or(written).into()
    }

    pub fn attribute(&self, name: &str) -> Option<&Attr> {
        find(&self.attributes, name)
    }

    pub fn symbol(&self) -> Option<&SmolStr> {
        self.attribute("sym_name")?.as_string()
    }

    /// Visits the ops within it, at any depth, in the order of the text.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Operation)) {
        for inner in self.regions.iter().flat_map(|region| &region.operations) {
            visit(inner);
            inner.walk(visit);
        }
    }
}

impl Program {
    /// `top` is a module, or else the ops of one.
    pub(crate) fn new(
        mut top: Vec<Operation>,
        types: PrimaryMap<ValueId, Type>,
        locations: Locations,
    ) -> Result<Program> {
        let is_whole = top.len() == 1;
        let module = top.pop_if(|only| is_whole && only.name == "module").unwrap_or_else(|| Operation {
            name: "module".into(),
            operands: Values::new(),
            results: Values::new(),
            attributes: Attributes::new(),
            regions: vec![Region { arguments: Vec::new(), operations: top }],
            location: None,
            place: Place::Line { line: 1, column: 1 },
        });
        let mut program = Program { module, types, locations, symbols: FxHashMap::default(), wrapper: None };
        let mut symbols = FxHashMap::default();
        for (index, member) in program.members().iter().enumerate() {
            let (Operation { place, name: kind, .. }, name) = (member, member.symbol());
            match name {
                _ if kind == "module" => bail!("{place}: a file may hold only one module; split it"),
                Some(name) if symbols.insert(name.clone(), index).is_some() => {
                    bail!("{place}: `@{name}` is defined twice")
                }
                Some(_) if member.results.is_empty() => {}
                _ => bail!("{place}: a module holds functions and meshes; put `{kind}` in a `func.func @main`"),
            }
        }
        program.symbols = symbols;
        Ok(program)
    }

    pub(crate) fn members(&self) -> &[Operation] {
        self.module.regions.first().map_or(&[], |region| &region.operations)
    }

    pub(crate) fn member(&self, name: &str) -> Option<&Operation> {
        self.symbols.get(name).map(|&index| &self.members()[index])
    }
}

/// It may hold gigabytes.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").finish_non_exhaustive()
    }
}

/// What `jax.export` says of a module.
pub(crate) struct Wrapper {
    /// In lower case. With several, the entry's first argument says which one runs it.
    pub platforms: Vec<SmolStr>,
    /// The way to each of the function's arguments, such as `args[0]['w']`.
    pub arguments: Vec<SmolStr>,
    /// Which of those the entry takes.
    pub kept: Vec<usize>,
    /// Whether the function gives a dictionary, somewhere in its result.
    pub names_results: bool,
}
