//! Writes a module as HLO text that reads back as the same module.

mod attributes;
mod literal;

use std::fmt::{Display, Formatter, Result, from_fn};

use cranelift_entity::PrimaryMap;
use smol_str::SmolStr;

use crate::ir::Names;
use crate::{Computation, ComputationId, Donation, InstrId, Instruction, Layout, Metadata, Module, Op, Shape, quoted};
use attributes::AttributeWriter;

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "HloModule {}", Names::default().fresh_in_text(&self.name))?;
        if self.is_scheduled {
            f.write_str(", is_scheduled=true")?;
        }
        for (name, count) in [("replica_count", self.replica_count), ("num_partitions", self.num_partitions)] {
            if count != 1 {
                write!(f, ", {name}={count}")?;
            }
        }
        write_donations(f, self)?;
        writeln!(f, "{}", others(&self.other_attributes))?;
        let mut taken = Names::default();
        let callees = self.computations.values().map(|computation| taken.fresh_in_text(&computation.name)).collect();
        for (id, computation) in &self.computations {
            let mut taken = Names::default();
            let names = computation.instructions.values().map(|each| taken.fresh_in_text(&each.name)).collect();
            let printer = Printer { computation, names, callees: &callees };
            writeln!(f, "\n{}{} {{", if id == self.entry { "ENTRY " } else { "" }, callees[id])?;
            computation.instructions.keys().try_for_each(|id| printer.instruction(f, id))?;
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}

fn write_donations(f: &mut Formatter, module: &Module) -> Result {
    let parameters: Vec<_> = module.entry().parameter_shapes().map(Shape::array_paths).collect();
    let results = module.entry().result_shape().array_paths();
    let entry = |f: &mut Formatter, &&Donation { parameter, leaf, result, is_required }: &&Donation| {
        let (path, kind) = (commas(&parameters[parameter][leaf]), if is_required { "must" } else { "may" });
        match result {
            Some(result) => write!(f, "{{{}}}: ({parameter}, {{{path}}}, {kind}-alias)", commas(&results[result])),
            None => write!(f, "({parameter}, {{{path}}})"),
        }
    };
    let (aliases, donors): (Vec<&Donation>, Vec<_>) = module.donations.iter().partition(|it| it.result.is_some());
    for (name, donations) in [("input_output_alias", aliases), ("buffer_donor", donors)] {
        if !donations.is_empty() {
            write!(f, ", {name}={{ {} }}", joined(&donations, ", ", entry))?;
        }
    }
    Ok(())
}

struct Printer<'a> {
    computation: &'a Computation,
    names: PrimaryMap<InstrId, SmolStr>,
    callees: &'a PrimaryMap<ComputationId, SmolStr>,
}

impl Printer<'_> {
    fn instruction(&self, f: &mut Formatter, id: InstrId) -> Result {
        let instruction = &self.computation[id];
        let root = if id == self.computation.root { "ROOT " } else { "" };
        write!(f, "  {root}%{} = {} {}(", self.names[id], with_layout(&instruction.shape), self.opcode(instruction))?;
        match &instruction.op {
            Op::Parameter(number) => write!(f, "{number}")?,
            Op::Constant(tensor) => literal::write(f, tensor)?,
            Op::ElidedConstant => f.write_str("{...}")?,
            _ => self.list(&instruction.operands).fmt(f)?,
        }
        f.write_str(")")?;
        AttributeWriter { f, instruction, computation: self.computation, callees: self.callees }.write()?;
        if !instruction.control_predecessors.is_empty() {
            write!(f, ", control-predecessors={{{}}}", self.list(&instruction.control_predecessors))?;
        }
        writeln!(f, "{}{}", others(&instruction.other_attributes), metadata(&instruction.metadata))
    }

    fn opcode(&self, instruction: &Instruction) -> &'static str {
        match (&instruction.op, instruction.operands.first().map(|&operand| &self.computation[operand].op)) {
            (Op::CollectiveDone, Some(Op::CollectiveStart(started))) => started.kind.opcodes()[2],
            (op, _) => op.opcode(),
        }
    }

    fn list(&self, ids: &[InstrId]) -> impl Display {
        joined(ids, ", ", |f, &id| write!(f, "%{}", self.names[id]))
    }
}

fn others(attributes: &[(SmolStr, String)]) -> impl Display {
    joined(attributes, "", |f, (name, value)| write!(f, ", {name}={value}"))
}

fn metadata(metadata: &Metadata) -> impl Display {
    from_fn(move |f| {
        if *metadata == Metadata::default() {
            return Ok(());
        }
        write!(f, ", metadata={{op_name={}", quoted(&metadata.op_name))?;
        if !metadata.source_file.is_empty() || metadata.source_line != 0 {
            write!(f, " source_file={} source_line={}", quoted(&metadata.source_file), metadata.source_line)?;
        }
        f.write_str("}")
    })
}

fn with_layout(shape: &Shape) -> impl Display {
    from_fn(move |f| write_shape(f, shape))
}

fn write_shape(f: &mut Formatter, shape: &Shape) -> Result {
    match shape {
        Shape::Tuple(parts) => write!(f, "({})", joined(parts, ", ", write_shape)),
        Shape::Array(array) => array.fmt(f).and_then(|()| array.layout.iter().try_for_each(|it| write_layout(f, it))),
        Shape::Token => shape.fmt(f),
    }
}

fn write_layout(f: &mut Formatter, layout: &Layout) -> Result {
    let Layout { minor_to_major, tiles, element_bits, memory_space, tail_alignment, prefix_bytes } = layout;
    let numbers = [("L", *tail_alignment), ("E", *element_bits), ("S", *memory_space as usize), ("M", *prefix_bytes)];
    write!(f, "{{{}", commas(minor_to_major))?;
    if !tiles.is_empty() || numbers.iter().any(|&(_, number)| number != 0) {
        f.write_str(":")?;
    }
    if !tiles.is_empty() {
        write!(f, "T{}", joined(tiles, "", |f, tile| write!(f, "({})", commas(tile))))?;
    }
    for (letter, number) in numbers.into_iter().filter(|&(_, number)| number != 0) {
        write!(f, "{letter}({number})")?;
    }
    f.write_str("}")
}

fn joined<T>(items: &[T], separator: &str, item: impl Fn(&mut Formatter, &T) -> Result) -> impl Display {
    from_fn(move |f| {
        items.iter().enumerate().try_for_each(|(index, each)| {
            f.write_str(if index > 0 { separator } else { "" })?;
            item(f, each)
        })
    })
}

fn commas(numbers: &[usize]) -> impl Display {
    joined(numbers, ",", |f, number| number.fmt(f))
}
