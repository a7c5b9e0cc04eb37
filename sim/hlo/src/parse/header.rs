//! Reads the `HloModule` line. Most of it speaks of the entry, so it is applied once that has been read.

use super::attributes::Attributes;
use super::shape::shape;
use crate::syntax::Cursor;
use crate::{Computation, Donation, Module, Op, Result, Shape};

pub(super) fn apply(mut header: Attributes, module: &mut Module) -> Result<()> {
    module.is_scheduled = header.flag("is_scheduled")?;
    let replicas = header.optional("replica_count", Cursor::integer)?;
    let partitions = header.optional("num_partitions", Cursor::integer)?;
    let mut reader = DonationReader::new(module);
    header.optional("input_output_alias", |cursor| cursor.each("{}", |cursor| reader.alias(cursor)))?;
    header.optional("buffer_donor", |cursor| cursor.each("{}", |cursor| reader.donor(cursor)))?;
    module.donations = reader.donations;
    if let Some(layouts) = header.look("entry_computation_layout").filter(|_| !module.is_scheduled) {
        adopt_layouts(layouts, &mut module.computations[module.entry])?;
    }
    module.other_attributes = header.others()?;
    module.count_cores(replicas, partitions);
    Ok(())
}

/// Until the compiler has been over a module, only its header has the tiles and memory spaces of the arguments and
/// results. A layout with neither is a placeholder.
fn adopt_layouts(mut cursor: Cursor, entry: &mut Computation) -> Result<()> {
    cursor.expect("{")?;
    let parameters = cursor.list("()", shape)?;
    cursor.expect("->")?;
    let result = shape(&mut cursor)?;
    // What a bitcast gives depends on the layouts that its text states.
    if entry.instructions.values().all(|instruction| instruction.op != Op::Bitcast) {
        for (&id, stated) in entry.parameters.iter().zip(&parameters).chain([(&entry.root, &result)]) {
            adopt_layout(stated, &mut entry.instructions[id].shape);
        }
    }
    Ok(())
}

fn adopt_layout(stated: &Shape, own: &mut Shape) {
    match (stated, own) {
        (Shape::Tuple(stated), Shape::Tuple(own)) => stated.iter().zip(own).for_each(|(a, b)| adopt_layout(a, b)),
        (Shape::Array(stated), Shape::Array(own))
            if stated.dims == own.dims
                && stated
                    .layout
                    .as_ref()
                    .is_some_and(|layout| !layout.tiles.is_empty() || layout.memory_space != 0) =>
        {
            own.layout.clone_from(&stated.layout);
        }
        _ => {}
    }
}

struct DonationReader {
    /// The [`Shape::array_paths`] of each parameter, and of the result.
    parameters: Vec<Vec<Vec<usize>>>,
    results: Vec<Vec<usize>>,
    donations: Vec<Donation>,
}

impl DonationReader {
    fn new(module: &Module) -> DonationReader {
        let parameters = module.entry().parameter_shapes().map(Shape::array_paths).collect();
        DonationReader { parameters, results: module.entry().result_shape().array_paths(), donations: Vec::new() }
    }

    /// `{1}: (2, {}, may-alias)`.
    fn alias(&mut self, cursor: &mut Cursor) -> Result<()> {
        let result = leaf(cursor, &self.results, "the result")?;
        cursor.expect(":")?;
        self.argument(cursor).map(|donation| self.donations.push(Donation { result: Some(result), ..donation }))
    }

    fn donor(&mut self, cursor: &mut Cursor) -> Result<()> {
        self.argument(cursor).map(|donation| self.donations.push(donation))
    }

    /// `(2, {0})`, perhaps with the kind of an alias. Older text has a parameter's number alone.
    fn argument(&self, cursor: &mut Cursor) -> Result<Donation> {
        let is_long = cursor.eat("(");
        let (start, parameter): (_, usize) = (cursor.here(), cursor.integer()?);
        let Some(paths) = self.parameters.get(parameter).filter(|paths| is_long || paths.len() == 1) else {
            return Err(start.error(format_args!("the entry has no array that is parameter({parameter})")));
        };
        let mut donation = Donation { parameter, leaf: 0, result: None, is_required: false };
        if is_long {
            cursor.expect(",")?;
            donation.leaf = leaf(cursor, paths, &format!("parameter({parameter})"))?;
            if cursor.eat(",") {
                let kind = |word: &str| matches!(word, "may-alias" | "must-alias").then(|| word == "must-alias");
                donation.is_required = cursor.choice("`may-alias` or `must-alias`", kind)?;
            }
            cursor.expect(")")?;
        }
        Ok(donation)
    }
}

/// The number of the array that a path such as `{1,0}` leads to.
fn leaf(cursor: &mut Cursor, paths: &[Vec<usize>], owner: &str) -> Result<usize> {
    let (start, path) = (cursor.here(), cursor.integers("{}")?);
    let found = paths.binary_search_by(|known| known[..].cmp(&path));
    found.map_err(|_| start.error(format_args!("{owner} has no array at this index")))
}
