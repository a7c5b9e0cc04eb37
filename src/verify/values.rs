//! The values that a run leaves behind: outputs, variables, tables and summaries.

use tpusim_machine::Payload;

use crate::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SubjectKind {
    Output,
    Variable,
    Table,
    Summary,
}

pub(super) struct Seen {
    pub kind: SubjectKind,
    /// Such as ``output `y` ``.
    pub subject: String,
    pub payload: Payload,
    /// A table's key for each row of its values.
    pub keys: Option<Tensor>,
    pub spread: RoundingSpread,
}

impl Seen {
    pub fn new(kind: SubjectKind, name: &str, payload: Payload) -> Seen {
        let subject = match kind {
            SubjectKind::Output => format!("output `{name}`"),
            SubjectKind::Variable => format!("variable `{name}`"),
            SubjectKind::Table => format!("table `{name}`"),
            SubjectKind::Summary => format!("summary {name}"),
        };
        Seen { kind, subject, payload, keys: None, spread: RoundingSpread::default() }
    }

    pub fn tensor(&self) -> Option<&Tensor> {
        if let Payload::Data(tensor) = &self.payload { Some(tensor) } else { None }
    }

    /// To the bit.
    pub fn is_same_as(&self, other: &Seen) -> bool {
        (self.tensor(), &self.keys) == (other.tensor(), &other.keys)
    }

    /// Takes in what it was in a run with other rounding.
    pub fn widen(&mut self, nudged: &Seen) {
        if let (Payload::Data(own), Some(other)) = (&self.payload, nudged.tensor())
            && (own.dims(), &self.keys) == (other.dims(), &nudged.keys)
            && own != other
        {
            self.spread.widen(&own.to_reals(), &other.to_reals());
        }
    }
}

/// For each of some numbers, the farthest that other rounding has moved it.
#[derive(Default)]
pub(super) struct RoundingSpread(Vec<f64>);

impl RoundingSpread {
    pub fn at(&self, index: usize) -> f64 {
        self.0.get(index).copied().unwrap_or(0.0)
    }

    /// A number that has become NaN or infinite tells nothing of how far it may move.
    pub fn widen(&mut self, usual: &[f64], nudged: &[f64]) {
        self.0.resize(usual.len(), 0.0);
        let distances = usual.iter().zip(nudged).map(|(usual, nudged)| (usual - nudged).abs());
        for (spread, distance) in self.0.iter_mut().zip(distances).filter(|(_, distance)| distance.is_finite()) {
            *spread = spread.max(distance);
        }
    }
}
