//! Reads a computation and its instructions.

use cranelift_entity::{EntityRef, PrimaryMap};
use smol_str::{SmolStr, format_smolstr};

use super::ComputationScope;
use super::attributes::Attributes;
use super::literal::literal;
use super::metadata::SourceTables;
use super::op::OpReader;
use super::opcodes::has_reader;
use super::scope::Scope;
use super::shape::{optional_shape, shape};
use super::unshaped::Unshaped;
use crate::annotations::{Place, is_inert};
use crate::build::{ComputationBuilder, Scan};
use crate::syntax::{Cursor, parenthesized};
use crate::{Computation, InstrId, Instruction, Op, Result, Shape};

const MAX_OPERAND_DEPTH: usize = 64;

/// What the computations of a module share.
pub(super) struct Context<'a> {
    pub(super) computations: ComputationScope<'a>,
    pub(super) sources: SourceTables,
    /// The memory that is left for the groups of collectives.
    pub(super) group_bytes: usize,
}

pub(super) fn computation<'a>(
    cursor: &mut Cursor<'a>,
    context: &mut Context<'a>,
) -> Result<(Computation, Unshaped<'a>)> {
    let (start, name) = (cursor.here(), cursor.name()?);
    skip_signature(cursor)?;
    cursor.expect("{")?;
    let mut body =
        Body { context, instructions: Scope::new("an instruction of this computation"), unshaped: Vec::new() };
    let mut root = None;
    while !cursor.eat("}") {
        let (place, is_root) = (cursor.here(), cursor.eat_word("ROOT"));
        let id = body.instruction(cursor)?;
        if is_root && root.replace(id).is_some() {
            return Err(place.error(format_args!("`{name}` already has a ROOT")));
        }
    }
    let attributes = Attributes::cut(cursor, start)?.others()?;
    if let Some((unknown, _)) = attributes.iter().find(|(name, _)| !is_inert(Place::Computation, name)) {
        return Err(start.error(format_args!("`{name}` has the unknown attribute `{unknown}`; delete it")));
    }
    let root = root.or(body.instructions.last()).ok_or_else(|| start.error(format_args!("`{name}` is empty")))?;
    let (mut instructions, final_ids) = body.instructions.finish(|instruction| instruction.inputs_mut().collect())?;
    share_keys(&mut instructions);
    let parameters = parameters(&instructions).map_err(|message| start.error(format_args!("`{name}` {message}")))?;
    let unshaped = body.unshaped.into_iter().map(|(id, place)| (final_ids[id.index()], place)).collect();
    Ok((Computation { name: name.into(), instructions, parameters, root: final_ids[root.index()] }, unshaped))
}

/// `(x: f32[2]) -> f32[]` only repeats what the instructions say.
fn skip_signature(cursor: &mut Cursor) -> Result<()> {
    if cursor.peek() == Some(b'(') {
        cursor.each("()", |cursor| {
            cursor.name()?;
            cursor.expect(":")?;
            shape(cursor).map(drop)
        })?;
        cursor.expect("->")?;
        shape(cursor)?;
    }
    Ok(())
}

fn parameters(instructions: &PrimaryMap<InstrId, Instruction>) -> Result<Vec<InstrId>, String> {
    let numbered = |(id, instruction): (InstrId, &Instruction)| match instruction.op {
        Op::Parameter(number) => Some((number, id)),
        _ => None,
    };
    let mut parameters: Vec<_> = instructions.iter().filter_map(numbered).collect();
    parameters.sort_unstable();
    let in_place = |(wanted, (number, id))| match number {
        _ if number < wanted => Err(format!("has parameter({number}) twice")),
        _ if number > wanted => Err(format!("has parameter({number}) but no parameter({wanted})")),
        _ => Ok(id),
    };
    parameters.into_iter().enumerate().map(in_place).collect()
}

/// The end of a transfer need not repeat the key and the device of its start.
fn share_keys(instructions: &mut PrimaryMap<InstrId, Instruction>) {
    for id in instructions.keys() {
        if let [start] = instructions[id].operands[..]
            && let Op::Send(started) | Op::Recv(started) = &instructions[start].op
            && let (name, device) = (started.name.clone(), started.device)
            && let Op::SendDone(done) | Op::RecvDone(done) = &mut instructions[id].op
        {
            (done.name, done.device) = (name, device);
        }
    }
}

struct Body<'r, 'a> {
    context: &'r mut Context<'a>,
    instructions: Scope<'a, InstrId, Instruction>,
    unshaped: Unshaped<'a>,
}

impl<'a> Body<'_, 'a> {
    fn instruction(&mut self, cursor: &mut Cursor<'a>) -> Result<InstrId> {
        let start = cursor.here();
        let name = SmolStr::new(cursor.name().map_err(|_| start.expected("an instruction or `}`"))?);
        cursor.expect("=")?;
        let shape = optional_shape(cursor)?;
        let has_shape = shape.is_some();
        let (opcode, mut instruction) = self.application(cursor, name, shape, 0)?;
        let mut attributes = Attributes::cut(cursor, opcode)?;
        instruction.metadata =
            attributes.optional("metadata", |value| self.context.sources.metadata(value))?.unwrap_or_default();
        let control =
            attributes.optional("control-predecessors", |value| value.list("{}", |value| self.operand(value, 0)))?;
        instruction.control_predecessors = control.unwrap_or_default();
        self.read_op(opcode, &mut attributes, &mut instruction)?;
        instruction.other_attributes = attributes.others()?;
        let id = self.instructions.define(start, instruction)?;
        self.unshaped.extend((!has_shape).then_some((id, start)));
        Ok(id)
    }

    /// An opcode and its parentheses, within `depth` others. An op that has attributes, and a shape that is left out,
    /// are placeholders for now.
    fn application(
        &mut self,
        cursor: &mut Cursor<'a>,
        name: SmolStr,
        shape: Option<Shape>,
        depth: usize,
    ) -> Result<(Cursor<'a>, Instruction)> {
        let opcode = cursor.here();
        cursor.word("a shape or an opcode")?;
        let opcode = opcode.up_to(cursor);
        if shape.is_none() && matches!(opcode.rest(), "constant" | "dynamic-slice") {
            return Err(opcode.error("the result's shape must be given"));
        }
        let shape = shape.unwrap_or(Shape::Token);
        let instruction = match opcode.rest() {
            "parameter" => Instruction::new(name, Op::Parameter(parenthesized(cursor)?), &[], shape),
            "constant" => {
                cursor.expect("(")?;
                let constant = self.constant(cursor, name, shape)?;
                cursor.expect(")").map(|()| constant)?
            }
            _ => {
                let mut instruction = Instruction::new(name, Op::Tuple, &[], shape);
                cursor.each("()", |cursor| self.operand(cursor, depth).map(|id| instruction.operands.push(id)))?;
                instruction
            }
        };
        Ok((opcode, instruction))
    }

    /// Perhaps a shape, and then a name, a part of a tuple (`pair#0`), or an instruction without attributes.
    fn operand(&mut self, cursor: &mut Cursor<'a>, depth: usize) -> Result<InstrId> {
        let (start, shape, mut ahead) = (cursor.here(), optional_shape(cursor)?, *cursor);
        let word = ahead.name()?;
        if ahead.peek() == Some(b'(') {
            if depth == MAX_OPERAND_DEPTH {
                return Err(start.error(format_args!("operands may be nested at most {MAX_OPERAND_DEPTH} deep")));
            }
            let has_shape = shape.is_some();
            let (opcode, mut nested) = self.application(cursor, format_smolstr!("{word}.nested"), shape, depth + 1)?;
            self.read_op(opcode, &mut Attributes::none(opcode), &mut nested)?;
            let id = self.instructions.imply(start, nested);
            self.unshaped.extend((!has_shape).then_some((id, start)));
            return Ok(id);
        }
        let mut id = self.instructions.mention(cursor)?;
        while cursor.eat("#") {
            let part = Instruction::new("part", Op::GetTupleElement(cursor.integer()?), &[id], Shape::Token);
            id = self.instructions.imply(start, part);
            self.unshaped.push((id, start));
        }
        Ok(id)
    }

    fn read_op(
        &mut self,
        opcode: Cursor<'a>,
        attributes: &mut Attributes<'a>,
        instruction: &mut Instruction,
    ) -> Result<()> {
        if !matches!(opcode.rest(), "parameter" | "constant") {
            instruction.op = self.op(opcode, attributes, instruction)?;
        }
        Ok(())
    }

    /// A constant tuple becomes a tuple of constants.
    fn constant(&mut self, cursor: &mut Cursor<'a>, name: SmolStr, shape: Shape) -> Result<Instruction> {
        let (start, mut parts) = (cursor.here(), Vec::new());
        let op = match &shape {
            _ if cursor.eat("{...}") => Op::ElidedConstant,
            Shape::Array(array) => Op::Constant(literal(cursor, array)?),
            Shape::Token => return Err(start.error("a token can't be a constant")),
            Shape::Tuple(shapes) => {
                cursor.expect("(")?;
                for (index, shape) in shapes.iter().enumerate() {
                    if index > 0 {
                        cursor.expect(",")?;
                    }
                    let part = self.constant(cursor, format_smolstr!("{name}.part{index}"), shape.clone())?;
                    parts.push(self.instructions.imply(start, part));
                }
                cursor.expect(")").map(|()| Op::Tuple)?
            }
        };
        Ok(Instruction::new(name, op, &parts, shape))
    }

    /// `slice-start`, `slice-done` and their like are short for `async-start` and so on, around the plain op.
    fn op(&mut self, place: Cursor<'a>, attributes: &mut Attributes<'a>, instruction: &Instruction) -> Result<Op> {
        let opcode = place.rest();
        let mut reader = OpReader { attributes, context: self.context, shape: &instruction.shape };
        match opcode.rsplit_once('-').filter(|_| !has_reader(opcode)) {
            Some((_, "done")) => Ok(Op::AsyncDone),
            Some((_, "update")) => Ok(Op::AsyncUpdate),
            Some((plain, "start")) => {
                let Some([Shape::Tuple(arguments), result, ..]) = instruction.shape.as_tuple() else {
                    return Err(place.error(format_args!("the shape of `{opcode}` must be ((operands), result, ...)")));
                };
                reader.shape = result;
                let wrapped = wrap(instruction, reader.read(plain, place)?, arguments, result);
                Ok(Op::AsyncStart(self.context.computations.imply(place, wrapped)))
            }
            _ if opcode == "scan" => self.scan(place, attributes, instruction),
            _ => reader.read(opcode, place),
        }
    }

    /// A call of the loop that a scan stands for.
    fn scan(&mut self, place: Cursor<'a>, attributes: &mut Attributes<'a>, instruction: &Instruction) -> Result<Op> {
        let shape_of = |&id: &InstrId| self.instructions.get(id).map(|operand| operand.shape.clone());
        let operands: Option<Vec<Shape>> = instruction.operands.iter().map(shape_of).collect();
        let operands = operands.ok_or_else(|| place.error("the operands of a scan must come before it"))?;
        let results = instruction.shape.as_tuple().unwrap_or(std::slice::from_ref(&instruction.shape));
        let count: usize = attributes.required("num_carries", Cursor::integer)?;
        if count > operands.len().min(results.len()) {
            return Err(place.error(format_args!("{count} carries need as many operands and results")));
        }
        // It only allows another order than the loop's.
        attributes.optional("is_associative", Cursor::boolean)?;
        let (inputs, carries) = operands.split_at(operands.len() - count);
        let scan = Scan {
            step: attributes.required("to_apply", |cursor| self.context.computations.mention(cursor))?,
            dimension: attributes.dimension()?,
            is_reverse: attributes.flag("is_reverse")?,
            inputs,
            outputs: &results[..results.len() - count],
            carries,
            origin: instruction.metadata.clone(),
        };
        let expanded = scan.expand(|computation| self.context.computations.imply(place, computation));
        expanded.map(Op::Call).map_err(|error| place.error(error))
    }
}

/// A computation that applies `op` to its parameters.
fn wrap(start: &Instruction, op: Op, arguments: &[Shape], result: &Shape) -> Computation {
    let mut out = ComputationBuilder::default();
    let parameters: Vec<InstrId> = arguments.iter().map(|shape| out.parameter(shape.clone())).collect();
    for (number, &parameter) in parameters.iter().enumerate() {
        out[parameter].name = format_smolstr!("{}.operand{number}", start.name);
    }
    out.origin = start.metadata.clone();
    let root = out.add(op, &parameters, result.clone());
    out[root].name = start.name.clone();
    out.finish(format_smolstr!("{}.wrapped", start.name), root)
}
