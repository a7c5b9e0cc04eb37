//! Reads HLO text, as JAX, TensorFlow and the TPU compiler write it.

mod attributes;
mod computation;
mod geometry;
mod groups;
mod header;
mod literal;
mod metadata;
mod op;
mod opcodes;
mod scope;
mod shape;
mod unshaped;

use cranelift_entity::{EntityRef, PrimaryMap};

use crate::build::{ModuleBuilder, call_sites};
use crate::syntax::Cursor;
use crate::{Computation, ComputationId, Module, Op, Result, Shape};
use attributes::Attributes;
use computation::{Context, computation};
use groups::GROUP_BYTES;
use metadata::SourceTables;
pub use op::algorithm_precision;

type ComputationScope<'a> = scope::Scope<'a, ComputationId, Computation>;

/// Reads a module. An error gives the line and the column. The shapes that it states are left to
/// [`verify`](crate::verify).
pub fn parse(text: &str) -> Result<Module> {
    let cursor = &mut Cursor::new(text);
    let start = cursor.here();
    let name = if cursor.eat_word("HloModule") { cursor.name()? } else { "module" };
    let header = Attributes::cut(cursor, start.up_to(cursor))?;
    let (computations, entry) = computations(cursor)?;
    let mut module = ModuleBuilder::from(computations).finish(name, entry);
    header::apply(header, &mut module)?;
    open_fusions_with_effects(&mut module);
    Ok(module)
}

/// Reads a shape with its layout, such as `f32[8,128]{1,0:T(8,128)}`.
pub fn parse_shape(text: &str) -> Result<Shape> {
    let cursor = &mut Cursor::new(text);
    let shape = shape::shape(cursor)?;
    if cursor.peek().is_some() { Err(cursor.expected("the end of the shape")) } else { Ok(shape) }
}

/// All that follows the header. Without an `ENTRY`, the last computation is the entry.
fn computations(cursor: &mut Cursor) -> Result<(PrimaryMap<ComputationId, Computation>, ComputationId)> {
    let sources = SourceTables::read(cursor)?;
    let mut context =
        Context { computations: ComputationScope::new("a computation"), sources, group_bytes: GROUP_BYTES };
    let (mut entry, mut unshaped) = (None, Vec::new());
    while cursor.peek().is_some() {
        let (place, is_entry) = (cursor.here(), cursor.eat_word("ENTRY"));
        let (name, (computation, its_unshaped)) = (cursor.here(), computation(cursor, &mut context)?);
        let id = context.computations.define(name, computation)?;
        unshaped.extend(its_unshaped.into_iter().map(|(instruction, place)| (id, instruction, place)));
        if is_entry && entry.replace(id).is_some() {
            return Err(place.error("the module already has an ENTRY"));
        }
    }
    let entry = entry.or(context.computations.last()).ok_or_else(|| cursor.expected("a computation"))?;
    let (mut computations, final_ids) = context.computations.finish(call_sites)?;
    unshaped.iter_mut().for_each(|(id, ..)| *id = final_ids[id.index()]);
    unshaped::infer_shapes(&mut computations, unshaped)?;
    Ok((computations, final_ids[entry.index()]))
}

/// The TPU compiler fuses an all-reduce with the slice after it. In the IR a fusion is pure, so that one is a call.
fn open_fusions_with_effects(module: &mut Module) {
    let effectful = module.effectful_computations();
    for instruction in module.computations.values_mut().flat_map(|computation| computation.instructions.values_mut()) {
        if let Op::Fusion { calls, .. } = instruction.op
            && effectful.contains(calls)
        {
            instruction.op = Op::Call(calls);
        }
    }
}

/// Whether `text` starts as HLO does, with or without its header.
pub fn looks_like_hlo(text: &str) -> bool {
    let mut cursor = Cursor::new(text);
    ["HloModule", "ENTRY", "FileNames"].iter().any(|word| cursor.eat_word(word)) || is_at_computation(cursor)
}

/// `name (...) ->` or `name { name =`. In protobuf's text, neither follows a name.
fn is_at_computation(mut cursor: Cursor) -> bool {
    if cursor.name().is_err() {
        return false;
    }
    if cursor.peek() == Some(b'(') {
        return cursor.eat("(") && cursor.skip_through(")").is_ok() && cursor.eat("->");
    }
    cursor.eat("{") && (cursor.eat_word("ROOT") || cursor.name().is_ok() && cursor.eat("="))
}
