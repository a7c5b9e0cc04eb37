//! What the events of a profile stand for. Each is described once, however often it happens.

use std::ptr;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use tpusim_hlo::{ComputationId, InstrId, Op};
use tpusim_machine::{Activity, Executed, Span};

use super::messages::{Stat, StatValue, XMetadata};
use crate::graph::Name;
use crate::report::fold::source;

/// The id of an event's metadata, from 1.
pub(super) type Symbol = u32;

/// JAX numbers the CPU's programs from 0, in the same profile.
const FIRST_PROGRAM: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct Symbols {
    all: IndexMap<Meaning, XMetadata, FxBuildHasher>,
    /// As the report names them, which tells namesakes apart.
    programs: IndexSet<Name>,
}

#[derive(PartialEq, Eq, Hash)]
enum Meaning {
    /// A name, and a transfer's stage or nothing.
    Named(Name, &'static str),
    /// Its program's address, and whether the core computes: only then does the instruction's work count.
    Instruction(usize, (ComputationId, InstrId), bool),
}

impl Symbols {
    pub fn metadata(&self, symbol: Symbol) -> XMetadata {
        self.all[symbol as usize - 1].clone()
    }

    fn find(&mut self, meaning: Meaning, describe: impl FnOnce(Symbol) -> XMetadata) -> Symbol {
        let entry = self.all.entry(meaning);
        let symbol = entry.index() as Symbol + 1;
        entry.or_insert_with(|| XMetadata { id: symbol.into(), ..describe(symbol) });
        symbol
    }

    pub fn named(&mut self, name: &str, stage: &'static str) -> Symbol {
        self.find(Meaning::Named(name.into(), stage), |_| {
            let stats = Vec::from_iter((!stage.is_empty()).then(|| Stat::Stage.text(stage)));
            XMetadata { name: name.into(), stats, ..XMetadata::default() }
        })
    }

    /// Gives its number too, which XProf reads from between the parentheses.
    pub fn program(&mut self, name: &str) -> (Symbol, u64) {
        let number = self.programs.insert_full(name.into()).0 as u64 + FIRST_PROGRAM;
        (self.named(&format!("{name}({number})"), ""), number)
    }

    pub fn instruction(&mut self, span: &Span<'_>, executed: Executed<'_>, program: u64) -> Symbol {
        let computes = matches!(span.activity, Activity::Compute(_));
        let meaning = Meaning::Instruction(ptr::from_ref(executed.program).addr(), executed.id(), computes);
        self.find(meaning, |symbol| {
            let mut metadata = describe(span, executed);
            metadata.stats.extend([Stat::Program.count(program), Stat::Symbol.count(symbol.into())]);
            metadata
        })
    }
}

fn describe(span: &Span<'_>, executed: Executed<'_>) -> XMetadata {
    let (instruction, cost) = (executed.instruction(), executed.cost());
    let mut stats = vec![Stat::Category.text(category(&instruction.op)), Stat::Shape.text(&instruction.shape)];
    if !instruction.metadata.op_name.is_empty() {
        // XProf takes what follows the colon for the op's type, and derives the rows of name scopes from the rest.
        stats.push(Stat::FrameworkOp.text(format!("{}:", instruction.metadata.op_name)));
    }
    if !instruction.metadata.source_file.is_empty() {
        stats.push(Stat::Source.text(source(&instruction.metadata)));
    }
    if span.label != instruction.name {
        stats.push(Stat::Channel.text(span.label));
    }
    if let Activity::Compute(unit) = span.activity {
        stats.extend([
            Stat::Bound.text(unit.name()),
            Stat::Flops.count(cost.flops as u64),
            Stat::BytesAccessed.count(cost.bytes_accessed as u64),
            Stat::MemoryAccesses.of(StatValue::hbm_accesses(cost.hbm_read as u64, cost.hbm_written as u64)),
        ]);
    }
    XMetadata { id: 0, name: expression(executed), display_name: instruction.name.to_string(), stats }
}

/// XProf knows by these names that the core stands still for the host.
fn category(op: &Op) -> &'static str {
    match op {
        Op::Send(_) | Op::SendDone(_) => "host send",
        Op::Recv(_) | Op::RecvDone(_) => "host recv-done",
        op => op.opcode(),
    }
}

/// As HLO text, without attributes.
fn expression(executed: Executed<'_>) -> String {
    let (computation, instruction) = (executed.computation(), executed.instruction());
    let operand = |&id: &InstrId| format!("{} %{}", computation[id].shape, computation[id].name);
    let operands = Vec::from_iter(instruction.operands.iter().map(operand)).join(", ");
    format!("%{} = {} {}({operands})", instruction.name, instruction.shape, instruction.op.opcode())
}
