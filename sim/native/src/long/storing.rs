//! When formulas are stored, and how that work falls into passes.

use std::collections::HashMap;
use std::rc::Rc;

use tpusim_tensor::{Dims, View};

use super::pass::{Output, Pass, Target};
use super::place::{Cut, Place};
use super::terms::{Obstacle, Terms};
use super::{Formula, Long, Node, Source};
use crate::memory::Shift;
use crate::{Buffer, Emitter};

/// More would take too long to compile.
const MOST_BOXES: usize = 128;

/// A box of elements to be written.
#[derive(Clone)]
struct Piece {
    long: Long,
    /// None is 1.
    dims: Dims,
    from: Place,
    target: usize,
    to: Place,
}

impl Piece {
    /// All of `long`, for a view of the target.
    fn new(long: &Long, target: usize, view: &View) -> Piece {
        let (from, to) = (Place::of(&View::dense(view.dims())), Place::of(view));
        Piece { long: long.clone(), dims: view.dims().into(), from, target, to }.squeezed()
    }

    fn whole(long: &Long, target: usize) -> Piece {
        Piece::new(long, target, &View::dense(&long.0.dims))
    }

    fn squeezed(mut self) -> Piece {
        while let Some(axis) = self.dims.iter().position(|&len| len == 1) {
            self.dims.remove(axis);
            self.from.steps.remove(axis);
            self.to.steps.remove(axis);
        }
        self
    }

    fn halves(self, Cut { axis, at }: Cut) -> [Piece; 2] {
        let (mut low, mut high) = (self.clone(), self);
        low.dims[axis] = at;
        high.dims[axis] -= at;
        for place in [&mut high.from, &mut high.to] {
            place.first += at as isize * place.steps[axis];
        }
        [low.squeezed(), high.squeezed()]
    }
}

impl Emitter<'_> {
    /// Where its elements can be indexed.
    pub fn buffer_of(&mut self, long: &Long) -> Option<Buffer> {
        self.whole_buffer(long).or_else(|| Some(self.store(std::slice::from_ref(long))?[0]))
    }

    /// A buffer with its elements that may be overwritten: its own, unless it has another reader.
    pub fn writable(&mut self, long: &Long) -> Option<Buffer> {
        let own = if Rc::strong_count(&long.0) == 1 { long } else { &long.viewed(&View::dense(&long.0.dims)) };
        Some(self.store(std::slice::from_ref(own))?[0])
    }

    /// Puts each in a temporary, unless it is in one.
    pub fn store(&mut self, longs: &[Long]) -> Option<Vec<Buffer>> {
        self.run_passes(longs, &[], Vec::new())?;
        longs.iter().map(|long| self.temporary_of(long)).collect()
    }

    /// Fills each buffer. None of the arrays may still have to read one of them.
    pub fn fill(&mut self, pairs: &[(Buffer, Long)]) -> Option<()> {
        pairs.iter().all(|(buffer, long)| buffer.count() == long.count()).then_some(())?;
        let pieces = Vec::from_iter(pairs.iter().enumerate().map(|(target, (_, long))| Piece::whole(long, target)));
        self.run_passes(&[], &pieces, pairs.iter().map(|&(buffer, _)| (buffer, None)).collect())
    }

    /// Fills a view of the buffer, which `long` may read.
    pub(crate) fn fill_window(&mut self, buffer: Buffer, shift: Shift, view: &View, long: &Long) -> Option<()> {
        self.store(std::slice::from_ref(long))?;
        self.run_passes(&[], &[Piece::new(long, 0, view)], vec![(buffer, Some(shift))])
    }

    fn temporary_of(&self, long: &Long) -> Option<Buffer> {
        self.whole_buffer(long).filter(|buffer| buffer.in_exchange().is_some())
    }

    fn whole_buffer(&self, long: &Long) -> Option<Buffer> {
        let source = long.source().filter(|source| source.shift.is_none() && self.is_current(source))?;
        Some(source.buffer)
    }

    pub(super) fn is_current(&self, source: &Source) -> bool {
        source.writes == self.writes(source.buffer)
    }

    /// Writes the pieces, and gives temporaries to `wanted` and to all that is computed on the way and read later.
    fn run_passes(&mut self, wanted: &[Long], pieces: &[Piece], mut targets: Vec<Target>) -> Option<()> {
        targets.iter().for_each(|&(buffer, _)| self.note_write(buffer));
        let (passes, kept) = loop {
            let missing = wanted.iter().filter(|long| self.temporary_of(long).is_none());
            let mut kept = read_later(&Vec::from_iter(missing.clone().chain(pieces.iter().map(|piece| &piece.long))));
            for long in missing {
                kept.extend(kept.iter().all(|other| other.id() != long.id()).then(|| long.clone()));
            }
            let more = kept.iter().zip(targets.len()..).map(|(long, target)| Piece::whole(long, target));
            match passes(more.chain(pieces.iter().cloned()).collect())? {
                Ok(passes) => break (passes, kept),
                Err(first) if matches!(wanted, [only] if only.id() == first.id()) => return None,
                Err(first) => {
                    drop(kept);
                    self.store(&[first])?;
                }
            }
        };
        for long in &kept {
            targets.push((self.temporary(long.dtype(), long.count())?, None));
        }
        passes.into_iter().try_for_each(|pass| self.run_pass(pass, &targets))?;
        for (long, &(buffer, shift)) in kept.iter().rev().zip(targets.iter().rev()) {
            long.0.formula.replace(Formula::Stored(Source { buffer, shift, writes: self.writes(buffer) }));
        }
        Some(())
    }
}

/// Cuts the pieces until each reads one part of every concatenation. Those of equal dimensions share a pass, and so
/// what they have in common. The error is what must be stored first.
fn passes(mut pending: Vec<Piece>) -> Option<Result<Vec<Pass>, Long>> {
    let (mut passes, mut boxes) = (Vec::<Pass>::new(), pending.len());
    // The largest shows soonest what would be computed too often.
    while let Some(largest) = (0..pending.len()).max_by_key(|&it| pending[it].dims.iter().product::<usize>()) {
        let piece = pending.swap_remove(largest);
        let alike = passes.iter().position(|pass| pass.terms.box_dims == piece.dims);
        let added = Terms::new(&piece.dims).add(&piece.long, piece.from.clone()).and_then(|_| {
            passes.extend(alike.is_none().then(|| Pass { terms: Terms::new(&piece.dims), outputs: Vec::new() }));
            let number = alike.unwrap_or(passes.len() - 1);
            let term = passes[number].terms.add(&piece.long, piece.from.clone())?;
            passes[number].outputs.push(Output { term, target: piece.target, place: piece.to.clone() });
            Ok(())
        });
        match added {
            Ok(()) => {}
            Err(Obstacle::Unstored(long)) => return Some(Err(long)),
            Err(Obstacle::Border(cut)) => {
                boxes = Some(boxes + 1).filter(|&boxes| boxes <= MOST_BOXES)?;
                pending.extend(piece.halves(cut));
            }
        }
    }
    Some(Ok(passes))
}

/// The operations behind `roots` that something else reads too, itself or through views.
fn read_later(roots: &[&Long]) -> Vec<Long> {
    let (mut reached, mut readers) = (Vec::<Long>::new(), HashMap::<*const Node, usize>::new());
    let mut pending = Vec::from_iter(roots.iter().flat_map(|root| root.0.formula.borrow().operands()));
    let is_root = |long: &Long| roots.iter().any(|root| root.id() == long.id());
    while let Some(long) = pending.pop() {
        let count = readers.entry(long.id()).or_default();
        *count += 1;
        if *count == 1 && !is_root(&long) {
            pending.extend(long.0.formula.borrow().operands());
            reached.push(long);
        }
    }
    // `reached` is one more holder.
    reached.retain(|long| Rc::strong_count(&long.0) > readers[&long.id()] + 1);
    let mut operations = Vec::new();
    while let Some(long) = reached.pop() {
        match &*long.0.formula.borrow() {
            _ if readers.remove(&long.id()).is_none() || is_root(&long) => {}
            Formula::Applied(..) => operations.push(long.clone()),
            other => reached.extend(other.operands()),
        }
    }
    operations
}
