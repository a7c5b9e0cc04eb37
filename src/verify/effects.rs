//! Compares what two runs printed. Each replica must print the same lines, and in the same order as far as the graph
//! promises one.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Difference;
use super::compare::ComparisonFindings;
use super::tolerance::{Agreement, Tolerance};
use super::values::RoundingSpread;
use crate::DType;
use crate::plan::Plans;
use crate::session::Ended;

pub(super) struct PrintedLine {
    pub replica: Option<usize>,
    pub text: String,
    /// Known in the reference alone.
    pub printer: Option<Ended>,
    /// Of its numbers.
    spread: RoundingSpread,
}

impl PrintedLine {
    pub fn new(replica: Option<usize>, text: String) -> PrintedLine {
        PrintedLine { replica, text, printer: None, spread: RoundingSpread::default() }
    }
}

pub(super) fn subject(replica: Option<usize>) -> String {
    replica.map_or_else(|| "what the host printed".into(), |replica| format!("what replica {replica} printed"))
}

/// A line split into its numbers, which may differ by rounding, and the rest.
struct Parsed<'a> {
    words: Vec<&'a str>,
    numbers: Vec<Number>,
    /// Among the replica's lines.
    place: usize,
}

impl Parsed<'_> {
    fn has_shape_of(&self, other: &Parsed) -> bool {
        (&self.words, self.numbers.len()) == (&other.words, other.numbers.len())
    }

    fn values(&self) -> Vec<f64> {
        self.numbers.iter().map(|number| number.value).collect()
    }
}

#[derive(Clone, Copy)]
struct Number {
    value: f64,
    /// It was printed with no point or exponent.
    is_integer: bool,
}

/// Takes in the lines of a run with other rounding, which come in the same order unless it went another way.
pub(super) fn widen(lines: &mut [PrintedLine], nudged: &[PrintedLine]) {
    if lines.len() != nudged.len() {
        return;
    }
    for (line, other) in lines.iter_mut().zip(nudged).filter(|(line, other)| line.replica == other.replica) {
        let [usual, nudged] = [&line.text, &other.text].map(|text| parse(text, 0));
        if usual.has_shape_of(&nudged) {
            line.spread.widen(&usual.values(), &nudged.values());
        }
    }
}

/// Adds at most one difference for each replica. `plans` are those that printed `expected`.
pub(super) fn compare(
    expected: &[PrintedLine],
    found: &[PrintedLine],
    plans: &Plans,
    tolerance: Tolerance,
    findings: &mut ComparisonFindings,
) {
    let (expected, found) = (by_replica(expected), by_replica(found));
    for replica in BTreeSet::from_iter(expected.keys().chain(found.keys())) {
        let [expected, found] = [&expected, &found].map(|all| all.get(replica).map_or(&[][..], Vec::as_slice));
        let subject = subject(*replica);
        let differing = match pair_up(expected, found, tolerance, &mut |distance| findings.excuse(distance, &subject)) {
            Ok(places) => swapped(expected, &places, plans),
            Err(unpaired) => Some(unpaired),
        };
        findings.differences.extend(differing.map(|(one, other)| Difference::new(subject, one, other)));
    }
}

fn by_replica(lines: &[PrintedLine]) -> FxHashMap<Option<usize>, Vec<&PrintedLine>> {
    let mut groups = FxHashMap::<_, Vec<_>>::default();
    lines.iter().for_each(|line| groups.entry(line.replica).or_default().push(line));
    groups
}

fn parse(text: &str, place: usize) -> Parsed<'_> {
    let (mut words, mut numbers) = (Vec::new(), Vec::new());
    for piece in text.split_inclusive(is_separator) {
        // An abridged tensor ends in `2.5...]`.
        let number = piece.trim_end_matches(is_separator).trim_end_matches("...");
        let value = number.parse().ok().map(|value| Number { value, is_integer: number.parse::<i128>().is_ok() });
        words.push(if value.is_some() { &piece[number.len()..] } else { piece });
        numbers.extend(value);
    }
    Parsed { words, numbers, place }
}

fn sorted<'a>(lines: &[&'a PrintedLine]) -> Vec<Parsed<'a>> {
    let mut parsed: Vec<Parsed> = lines.iter().enumerate().map(|(place, line)| parse(&line.text, place)).collect();
    parsed.sort_by(|a, b| {
        let mut by_number = a.numbers.iter().zip(&b.numbers).map(|(a, b)| a.value.total_cmp(&b.value));
        let shape = (&a.words, a.numbers.len()).cmp(&(&b.words, b.numbers.len()));
        shape.then_with(|| by_number.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal))
    });
    parsed
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || "[](){},:;=".contains(character)
}

/// For each expected line, its place among those found; or else the first two that don't match.
fn pair_up(
    expected: &[&PrintedLine],
    found: &[&PrintedLine],
    tolerance: Tolerance,
    excuse: &mut dyn FnMut(f64),
) -> Result<Vec<usize>, (String, String)> {
    if expected.len() != found.len() {
        let [one, other] = [expected, found].map(|lines| crate::units::count(lines.len() as u64, "line"));
        return Err((one, other));
    }
    let mut places = vec![0; expected.len()];
    for (one, other) in sorted(expected).iter().zip(sorted(found)) {
        let is_rounding = |(at, (a, b)): (usize, (&Number, &Number))| {
            let dtype = if a.is_integer && b.is_integer { DType::S64 } else { DType::F32 };
            let spread = expected[one.place].spread.at(at) + found[other.place].spread.at(at);
            let agreement = tolerance.judge(dtype, a.value, b.value, spread);
            if agreement == Agreement::Excused {
                excuse((a.value - b.value).abs());
            }
            agreement != Agreement::Different
        };
        if !one.has_shape_of(&other) || !one.numbers.iter().zip(&other.numbers).enumerate().all(is_rounding) {
            return Err((format!("{:?}", expected[one.place].text), format!("{:?}", found[other.place].text)));
        }
        places[one.place] = other.place;
    }
    Ok(places)
}

/// Two successive lines of one call site that came out the other way round, although one task printed both or an edge
/// orders their tasks. A text that occurs twice can't be told from its twin, so it is passed over.
fn swapped(expected: &[&PrintedLine], places: &[usize], plans: &Plans) -> Option<(String, String)> {
    let mut counts = FxHashMap::<&str, usize>::default();
    expected.iter().for_each(|line| *counts.entry(&line.text).or_default() += 1);
    let mut latest = FxHashMap::default();
    let unique = expected.iter().zip(places).filter(|(line, _)| counts[&*line.text] == 1);
    unique.filter_map(|(line, place)| Some((line.printer?, &line.text, place))).find_map(|(printer, text, place)| {
        let (earlier, earlier_text, earlier_place) = latest.insert(printer.frame, (printer, text, place))?;
        (earlier_place > place && leads(plans, earlier, printer.task))
            .then(|| (format!("{earlier_text:?} before {text:?}"), "the other order".into()))
    })
}

fn leads(plans: &Plans, from: Ended, to: u32) -> bool {
    let (plan, mut seen, mut pending) = (&plans.plans[from.plan], FxHashSet::default(), vec![from.task]);
    while let Some(task) = pending.pop() {
        if task == to {
            return true;
        }
        let edges = &plan.edges[plan.tasks[task as usize].edges.clone()];
        pending.extend(edges.iter().filter_map(|edge| edge.task).filter(|&next| seen.insert(next)));
    }
    false
}
