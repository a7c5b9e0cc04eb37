//! Compares the values that two runs left behind.

use rustc_hash::FxHashMap;
use tpusim_machine::Payload;

use super::Difference;
use super::tolerance::{Agreement, Tolerance};
use super::values::{Seen, SubjectKind};
use crate::report::element;
use crate::units::count;
use crate::{DType, Tensor};

#[derive(Default)]
pub(super) struct ComparisonFindings {
    pub differences: Vec<Difference>,
    /// The largest difference that only a number's sensitivity to rounding excuses, and its subject.
    pub excused: Option<(f64, String)>,
}

impl ComparisonFindings {
    pub fn excuse(&mut self, distance: f64, subject: &str) {
        if self.excused.as_ref().is_none_or(|(largest, _)| distance > *largest) {
            self.excused = Some((distance, subject.into()));
        }
    }
}

impl Difference {
    pub(super) fn new(subject: String, expected: impl ToString, found: impl ToString) -> Difference {
        Difference { subject, expected: expected.to_string(), found: found.to_string(), ..Difference::default() }
    }
}

/// A value of the reference and its partner, of which one may be missing.
pub(super) type Pair<'a> = [Option<&'a Seen>; 2];

/// Pairs values by name, in the order of `expected`. TensorFlow names a table anew in each export, so tables that are
/// left over go with one of the same contents, or else of the same types.
pub(super) fn pair_up<'a>(expected: &'a [Seen], found: &'a [Seen]) -> Vec<Pair<'a>> {
    let mut by_subject: FxHashMap<&str, &Seen> = found.iter().map(|seen| (&*seen.subject, seen)).collect();
    let mut pairs = Vec::from_iter(expected.iter().map(|seen| [Some(seen), by_subject.remove(&*seen.subject)]));
    let mut spare = Vec::from_iter(found.iter().filter(|seen| by_subject.contains_key(&*seen.subject)));
    let has_same_types = |one: &Seen, other: &Seen| {
        let types = |table: &Seen| (table.keys.as_ref().map(Tensor::dtype), table.payload.shape().dtype);
        types(one) == types(other)
    };
    for goes_with in [Seen::is_same_as, has_same_types] {
        for pair in &mut pairs {
            if let [Some(table @ Seen { kind: SubjectKind::Table, .. }), None] = *pair {
                pair[1] = spare.iter().position(|other| goes_with(table, other)).map(|at| spare.remove(at));
            }
        }
    }
    pairs.extend(spare.into_iter().map(|seen| [None, Some(seen)]));
    pairs
}

impl ComparisonFindings {
    pub fn compare(&mut self, pair: Pair, tolerance: Tolerance) {
        let Some(subject) = pair[0].or(pair[1]).map(|seen| &seen.subject) else { return };
        let [one, other] = pair.map(|seen| seen.map_or_else(|| "absent".into(), |it| it.payload.shape().to_string()));
        let difference = match pair {
            [Some(Seen { keys: Some(one), .. }), Some(Seen { keys: Some(other), .. })] if one != other => {
                Some(other_keys(subject, one, other))
            }
            [Some(expected), Some(found)] if one == other => self.elements(expected, found, tolerance),
            _ => Some(Difference::new(subject.clone(), one, other)),
        };
        self.differences.extend(difference);
    }

    /// For values of one type and shape.
    fn elements(&mut self, expected: &Seen, found: &Seen, tolerance: Tolerance) -> Option<Difference> {
        let (Payload::Data(one), Payload::Data(other)) = (&expected.payload, &found.payload) else { return None };
        if one == other {
            return None;
        }
        let (dtype, reals) = (one.dtype(), [one, other].map(Tensor::to_reals));
        let parts = reals[0].len() / one.len();
        let mut differs = |at: usize| {
            if is_same_element(one, other, at) {
                return false;
            }
            let judge = |part: usize| {
                let spread = expected.spread.at(part) + found.spread.at(part);
                match tolerance.judge(dtype.real(), reals[0][part], reals[1][part], spread) {
                    // Large integers may differ by less than a double shows.
                    Agreement::Close if dtype.is_integer() => Agreement::Different,
                    Agreement::Excused => {
                        self.excuse((reals[0][part] - reals[1][part]).abs(), &expected.subject);
                        Agreement::Excused
                    }
                    agreement => agreement,
                }
            };
            (at * parts..(at + 1) * parts).map(judge).max().is_none_or(|worst| worst == Agreement::Different)
        };
        let mut differing = (0..one.len()).filter(|&at| differs(at));
        let first = differing.next()?;
        let index = index_of(first, one.dims());
        let key = expected.keys.as_ref().map(|keys| format!(" for the key {}", element(keys, index[0])));
        let [one, other] = [one, other].map(|values| element(values, first) + key.as_deref().unwrap_or(""));
        let difference = Difference::new(expected.subject.clone(), one, other);
        Some(Difference { index: Some(index), differing: 1 + differing.count(), ..difference })
    }
}

fn is_same_element(one: &Tensor, other: &Tensor, at: usize) -> bool {
    match one.dtype() {
        DType::String => one.strings()[at] == other.strings()[at],
        dtype => one.bytes()[at * dtype.size()..][..dtype.size()] == other.bytes()[at * dtype.size()..][..dtype.size()],
    }
}

/// Shows the first place at which two tables' sorted keys part.
fn other_keys(subject: &str, one: &Tensor, other: &Tensor) -> Difference {
    let common = if one.dtype() == other.dtype() { one.len().min(other.len()) } else { 0 };
    let at = (0..common).find(|&at| !is_same_element(one, other, at)).unwrap_or(common);
    let [one, other] = [one, other].map(|keys| match count(keys.len() as u64, "key") {
        all if at < keys.len() => format!("{all}, among them {}", element(keys, at)),
        all => all,
    });
    Difference::new(subject.into(), one, other)
}

fn index_of(mut flat: usize, dims: &[usize]) -> Vec<usize> {
    let mut index = vec![0; dims.len()];
    for (place, size) in index.iter_mut().zip(dims).rev() {
        (*place, flat) = (flat % size, flat / size);
    }
    index
}
