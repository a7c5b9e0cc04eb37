//! Records a run as a profile for XProf, in the lines that a TPU's own profiler writes.

mod messages;
mod planes;
mod symbols;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tpusim_machine::{Activity, Flight, Notice, Observer, Span, SpanId, Time};

use self::planes::{Mark, MarksByLine, Tie};
use self::symbols::{Symbol, Symbols};
use super::tracks::{FlightEnd, Group, Row, Standstill, row};
use crate::Session;

pub(crate) const HOST_NAME: &str = "tpusim";

const STEPS: &str = "Steps";
const MODULES: &str = "XLA Modules";
const OPS: &str = "XLA Ops";

/// An XSpace is one message, so it is held until the end. XProf's trace viewer mixes up devices beyond the 500th.
const MOST_EVENTS: usize = 2_000_000;
const MOST_CORES: usize = 64;

/// Its steps are the run's.
pub(crate) type RunRecorder = Recorder<false>;
/// Each launch is a step.
pub(crate) type CaptureRecorder = Recorder<true>;

#[derive(Default)]
pub(crate) struct Recorder<const IS_EACH_LAUNCH_A_STEP: bool> {
    groups: BTreeMap<Group, MarksByLine>,
    symbols: Symbols,
    /// By core: the program that it runs, with its number.
    running: FxHashMap<usize, (Mark, u64)>,
    /// The framework's id for the call that is being served.
    pub call: Option<u64>,
    steps: Vec<(Time, Time)>,
    events: usize,
    arrows: u32,
    end: Time,
    lacks_cores: bool,
}

impl<const IS_EACH_LAUNCH_A_STEP: bool> Recorder<IS_EACH_LAUNCH_A_STEP> {
    /// The encoded XSpace. A fault is marked where it ends.
    pub fn finish(mut self, session: &Session, fault: Option<&str>) -> Vec<u8> {
        self.end_programs();
        self.add_steps();
        let warnings = [
            fault.map(String::from),
            self.lacks_cores.then(|| format!("The profile has only the first {MOST_CORES} cores and hosts.")),
            self.is_spent().then(|| format!("The profile has only the first {MOST_EVENTS} events.")),
        ];
        let warnings = Vec::from_iter(warnings.into_iter().flatten());
        // The trace viewer shows no warnings.
        for warning in &warnings {
            let mark = Mark { symbol: self.symbols.named(warning, ""), start: self.end, end: self.end, tie: Tie::None };
            self.line((Group::Runtime, "warnings".into())).push(mark);
        }
        planes::encode(self.groups, &self.symbols, &session.conditions.chip, warnings)
    }

    fn is_spent(&self) -> bool {
        self.events >= MOST_EVENTS
    }

    fn line(&mut self, (group, name): Row) -> &mut Vec<Mark> {
        self.groups.entry(group).or_default().entry(name).or_default()
    }

    /// Whether there is room for another event of this group.
    fn takes(&mut self, group: Group) -> bool {
        let is_shown = !matches!(group, Group::Core(MOST_CORES..) | Group::Host(MOST_CORES..));
        self.lacks_cores |= !is_shown;
        is_shown && !self.is_spent()
    }

    fn add(&mut self, row: Row, symbol: Symbol, (start, end): (Time, Time), tie: Tie) {
        (self.events, self.end) = (self.events + 1, self.end.max(end));
        self.line(row).push(Mark { symbol, start, end, tie });
    }

    fn end_program(&mut self, core: usize, end: Time) {
        if let Some((Mark { symbol, start, tie, .. }, _)) = self.running.remove(&core) {
            let end = if self.is_spent() { end.min(self.end) } else { end };
            self.add((Group::Core(core), MODULES.into()), symbol, (start, end.max(start)), tie);
        }
    }

    /// Those that a fault has cut off end where the profile does.
    fn end_programs(&mut self) {
        Vec::from_iter(self.running.keys().copied()).into_iter().for_each(|core| self.end_program(core, self.end));
    }

    fn add_steps(&mut self) {
        for lines in self.groups.values_mut() {
            let Some(programs) = lines.get(MODULES) else { continue };
            let times = match IS_EACH_LAUNCH_A_STEP {
                true => programs.iter().map(|program| (program.start, program.end)).collect(),
                false => self.steps.clone(),
            };
            let step = |(number, (start, end)): (usize, _)| Mark {
                symbol: self.symbols.named(&number.to_string(), ""),
                start,
                end,
                tie: Tie::None,
            };
            lines.insert(STEPS.into(), times.into_iter().enumerate().map(step).collect());
        }
    }
}

impl<const IS_EACH_LAUNCH_A_STEP: bool> Observer for Recorder<IS_EACH_LAUNCH_A_STEP> {
    fn span(&mut self, span: &Span<'_>) {
        let (group, name) = row(span.track, span.activity);
        // A queue shows as the gap that an arrow crosses.
        if span.activity == Activity::Queue || !self.takes(group) {
            return;
        }
        let (name, symbol) = match span.executed {
            Some(executed) => {
                let program = self.running.get(&executed.core).map_or(0, |&(_, number)| number);
                (OPS.into(), self.symbols.instruction(span, executed, program))
            }
            None if span.label.is_empty() => (name, self.symbols.named(span.activity.name(), "")),
            None => (name, self.symbols.named(span.label, span.activity.name())),
        };
        self.add((group, name), symbol, (span.start, span.end), Tie::None);
    }

    fn flight(&mut self, flight: &Flight<'_>) {
        if self.takes(Group::Core(flight.channel.core)) {
            self.arrows += 1;
            for FlightEnd { row, is_sender, verb, at } in FlightEnd::both(flight) {
                let symbol = self.symbols.named(&format!("{verb} {}", flight.channel.key), "");
                self.add(row, symbol, (at, at), Tie::Arrow { number: self.arrows, is_sender, bytes: flight.bytes });
            }
        }
    }

    fn notice(&mut self, notice: &Notice<'_>) {
        match *notice {
            Notice::ProgramBegins { name, core, at, .. } if self.takes(Group::Core(core)) => {
                let (symbol, number) = self.symbols.program(name);
                let mark = Mark { symbol, start: at, end: at, tie: self.call.map_or(Tie::None, Tie::Call) };
                self.running.insert(core, (mark, number));
            }
            Notice::ProgramEnds { core, at } => self.end_program(core, at),
            Notice::Aborting(aftermath) => {
                for Standstill { row, name, start, end } in Standstill::all(aftermath) {
                    if self.takes(row.0) {
                        let symbol = self.symbols.named(&name, "");
                        self.add(row, symbol, (start, end), Tie::None);
                    }
                }
                self.end_programs();
            }
            _ => {}
        }
    }

    fn step(&mut self, start: Time, end: Time, _: Option<SpanId>) {
        // Each core gets a copy.
        let copies = self.groups.len();
        if start < self.end || !self.is_spent() {
            self.steps.push((start, if self.is_spent() { end.min(self.end) } else { end }));
            self.events += copies;
        }
    }
}
