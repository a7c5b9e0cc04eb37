//! Formulas as what one point of a box computes: loads, and operations on them.

use std::collections::HashMap;

use tpusim_tensor::elementwise::Op;
use tpusim_tensor::{DType, Dims};

use super::place::{Cut, Place};
use super::{Formula, Long, Node, Source};
use crate::array::Lane;

pub(super) enum Term {
    Load(Source, Place),
    Repeated(DType, Lane),
    /// Of earlier terms.
    Applied(Op, Vec<usize>, DType),
}

/// Why a box can't be computed as it is.
pub(super) enum Obstacle {
    /// It spans two parts of a concatenation.
    Border(Cut),
    /// This must be stored first: strides can't describe its part in the box, or it would be computed too often.
    Unstored(Long),
}

pub(super) struct Terms {
    pub box_dims: Dims,
    pub list: Vec<Term>,
    known: HashMap<(*const Node, Place), usize>,
    /// How many elements of each operation the box computes.
    computed: HashMap<*const Node, usize>,
}

impl Terms {
    pub fn new(box_dims: &[usize]) -> Terms {
        Terms { box_dims: box_dims.into(), list: Vec::new(), known: HashMap::new(), computed: HashMap::new() }
    }

    /// The number of the term that has the element at `place`.
    pub fn add(&mut self, long: &Long, place: Place) -> Result<usize, Obstacle> {
        let key = (long.id(), place.clone());
        if let Some(&number) = self.known.get(&key) {
            return Ok(number);
        }
        let unstored = || Obstacle::Unstored(long.clone());
        let number = match &*long.0.formula.borrow() {
            Formula::Stored(source) => self.push(Term::Load(*source, place)),
            Formula::Repeated(lane) => self.push(Term::Repeated(long.dtype(), *lane)),
            Formula::Viewed(source, view) => {
                let (sizes, strides): (Dims, Vec<isize>) = view.merged().into_iter().unzip();
                let indices = place.indices(&self.box_dims, &sizes).ok_or_else(unstored)?;
                let start = Place::fixed(view.offset() as isize, &self.box_dims);
                self.add(source, indices.iter().zip(strides).fold(start, |sum, (index, by)| sum.plus(index, by)))?
            }
            Formula::Joined(parts) => {
                let round = parts.iter().map(|part| part.0).sum();
                let indices = place.indices(&self.box_dims, &[long.count() / round, round]).ok_or_else(unstored)?;
                self.add_part(parts, &indices[0], indices[1].clone())?
            }
            Formula::Applied(op, operands) => {
                let computed = self.computed.entry(long.id()).or_default();
                *computed += self.box_dims.iter().product::<usize>();
                if *computed > long.count() * 3 / 2 {
                    return Err(unstored());
                }
                let operands = operands.iter().map(|it| self.add(it, place.clone())).collect::<Result<_, _>>()?;
                self.push(Term::Applied(*op, operands, long.dtype()))
            }
        };
        self.known.insert(key, number);
        Ok(number)
    }

    fn add_part(&mut self, parts: &[(usize, Long)], round: &Place, mut within: Place) -> Result<usize, Obstacle> {
        for (len, part) in parts {
            let len = *len as isize;
            if let Some(cut) = within.cut_at(&self.box_dims, len) {
                return Err(Obstacle::Border(cut));
            } else if within.first < len {
                return self.add(part, within.plus(round, len));
            }
            within.first -= len;
        }
        unreachable!("the index lies within the round")
    }

    fn push(&mut self, term: Term) -> usize {
        self.list.push(term);
        self.list.len() - 1
    }
}
