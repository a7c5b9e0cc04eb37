//! Values while they are compiled: small arrays in registers, long ones as formulas, and any in tensors that are
//! updated in place.

use tpusim_native::{Array, Buffer, Code, Emitter, LOG_ENTRIES, Long};
use tpusim_tensor::{DType, Dims, Tensor, View};

use super::{Compiled, Origin, Outcome, Path};
use crate::Value;

#[derive(Clone)]
pub(super) enum Held {
    Absent,
    Small(Array, Dims),
    Long(Long, Dims),
    /// One of the code's tensors, as it was after so many updates.
    Stored {
        tensor: usize,
        updates: usize,
        dims: Dims,
    },
    Tuple(Vec<Held>),
}

impl Held {
    pub fn part(&self, index: usize) -> Option<Held> {
        match self {
            Held::Tuple(parts) => parts.get(index).cloned(),
            Held::Absent => Some(Held::Absent),
            _ => None,
        }
    }

    pub fn dims(&self) -> Option<&[usize]> {
        match self {
            Held::Small(_, dims) | Held::Long(_, dims) | Held::Stored { dims, .. } => Some(dims),
            _ => None,
        }
    }

    /// The formulas within it.
    pub fn longs(&self) -> Vec<Long> {
        match self {
            Held::Long(long, _) => vec![long.clone()],
            Held::Tuple(parts) => parts.iter().flat_map(Held::longs).collect(),
            _ => Vec::new(),
        }
    }
}

/// The code's tensors.
#[derive(Default)]
pub(super) struct Memory {
    pub tensors: Vec<Stored>,
    absent: Vec<Path>,
}

pub(super) struct Stored {
    pub origin: Origin,
    pub buffer: Buffer,
    pub updates: usize,
}

impl Memory {
    pub fn add(&mut self, origin: Origin, buffer: Buffer, dims: &[usize]) -> Held {
        self.tensors.push(Stored { origin, buffer, updates: 0 });
        Held::Stored { tensor: self.tensors.len() - 1, updates: 0, dims: dims.into() }
    }

    /// The value that will be given at `path`, in the form of `value`.
    pub fn take_in(&mut self, emitter: &mut Emitter<'_>, value: &Value, path: Path) -> Option<Held> {
        Some(match value {
            Value::Absent => {
                self.absent.push(path);
                Held::Absent
            }
            Value::Array(x) => {
                let (dtype, len) = (x.dtype(), x.len());
                let is_long = Long::can_hold(dtype, len) && !Array::can_hold(dtype, len);
                let buffer = if is_long { emitter.replaceable_tensor(dtype, len) } else { emitter.tensor(dtype, len) };
                self.add(Origin::Given(path, dtype, len), buffer, x.dims())
            }
            Value::Tuple(parts) => {
                let part = |(index, part)| self.take_in(emitter, part, path.iter().copied().chain([index]).collect());
                Held::Tuple(parts.iter().enumerate().map(part).collect::<Option<_>>()?)
            }
            Value::Sizes(_) => return None,
        })
    }

    pub fn keep_log(&mut self, emitter: &mut Emitter<'_>) {
        let buffer = emitter.tensor(DType::U32, LOG_ENTRIES);
        emitter.keep_log(buffer);
        self.add(Origin::Blank(DType::U32, Dims::from_slice(&[LOG_ENTRIES])), buffer, &[LOG_ENTRIES]);
    }

    pub fn constant(&mut self, emitter: &mut Emitter<'_>, x: &Tensor) -> Held {
        match Array::constant(x) {
            Some(array) => Held::Small(array, x.dims().into()),
            None => self.add(Origin::Constant(x.clone()), emitter.tensor(x.dtype(), x.len()), x.dims()),
        }
    }

    pub fn hand_out(&mut self, emitter: &mut Emitter<'_>, results: &[Held]) -> Option<Vec<Outcome>> {
        let mut unfilled = Vec::new();
        let outcomes = results.iter().map(|it| self.outcome(emitter, it, &mut unfilled)).collect::<Option<_>>()?;
        emitter.fill(&unfilled).map(|()| outcomes)
    }

    fn outcome(
        &mut self,
        emitter: &mut Emitter<'_>,
        held: &Held,
        unfilled: &mut Vec<(Buffer, Long)>,
    ) -> Option<Outcome> {
        let mut blank = |emitter: &mut Emitter<'_>, dtype, dims: &Dims| {
            let buffer = emitter.tensor(dtype, dims.iter().product());
            (buffer, Outcome::Tensor(self.add_blank(buffer, dims), dims.clone()))
        };
        Some(match held {
            Held::Absent => Outcome::Absent,
            Held::Small(array, dims) => {
                let (buffer, outcome) = blank(emitter, array.dtype(), dims);
                emitter.store_all(buffer, array).map(|()| outcome)?
            }
            Held::Long(long, dims) => {
                let (buffer, outcome) = blank(emitter, long.dtype(), dims);
                unfilled.push((buffer, long.clone()));
                outcome
            }
            Held::Stored { tensor, dims, .. } => {
                self.buffer(emitter, held).map(|_| Outcome::Tensor(*tensor, dims.clone()))?
            }
            Held::Tuple(parts) => {
                Outcome::Tuple(parts.iter().map(|it| self.outcome(emitter, it, unfilled)).collect::<Option<_>>()?)
            }
        })
    }

    /// A tensor for the code to fill. Gives its number.
    pub fn add_blank(&mut self, buffer: Buffer, dims: &[usize]) -> usize {
        self.add(Origin::Blank(buffer.dtype(), dims.into()), buffer, dims);
        self.tensors.len() - 1
    }

    pub fn compiled(self, code: Code, outcomes: Vec<Outcome>) -> Compiled {
        Compiled {
            code,
            origins: self.tensors.into_iter().map(|it| it.origin).collect(),
            absent: self.absent,
            outcomes,
        }
    }

    /// Where its elements can be indexed. `None` if they have since been overwritten.
    pub fn buffer(&self, emitter: &mut Emitter<'_>, held: &Held) -> Option<Buffer> {
        match *held {
            Held::Small(ref array, _) => emitter.spill(array),
            Held::Long(ref long, _) => emitter.buffer_of(long),
            Held::Stored { tensor, updates, .. } => {
                Some(&self.tensors[tensor]).filter(|it| it.updates == updates).map(|it| it.buffer)
            }
            _ => None,
        }
    }

    /// Its elements in registers.
    pub fn array(&self, emitter: &mut Emitter<'_>, held: &Held) -> Option<Array> {
        self.viewed(emitter, held, &View::dense(held.dims()?))
    }

    /// Its elements as a formula.
    pub fn long(&self, emitter: &mut Emitter<'_>, held: &Held) -> Option<Long> {
        match held {
            Held::Small(array, _) => emitter.lengthen(array),
            Held::Long(long, _) => Some(long.clone()),
            _ => self.buffer(emitter, held).map(|buffer| emitter.long(buffer)),
        }
    }

    pub fn viewed(&self, emitter: &mut Emitter<'_>, held: &Held, view: &View) -> Option<Array> {
        match held {
            _ if !Array::can_hold(self.dtype(held)?, view.len()) => None,
            Held::Small(array, _) => Some(array.viewed(view)),
            _ => self.buffer(emitter, held).and_then(|buffer| emitter.load(buffer, view.offsets())),
        }
    }

    /// What `held` is once `write` has changed it. A tensor is changed in place, unless it is small.
    pub fn updated(
        &mut self,
        emitter: &mut Emitter<'_>,
        held: &Held,
        write: impl FnOnce(&mut Emitter<'_>, Buffer) -> Option<()>,
    ) -> Option<Held> {
        let dims = Dims::from_slice(held.dims()?);
        if let Some(array) = self.array(emitter, held) {
            let copy = emitter.spill(&array)?;
            write(emitter, copy)?;
            return Some(Held::Small(emitter.load(copy, 0..copy.count())?, dims));
        }
        if let Held::Long(long, _) = held {
            let buffer = emitter.writable(long)?;
            return write(emitter, buffer).map(|()| Held::Long(emitter.long(buffer), dims));
        }
        let (buffer, &Held::Stored { tensor, updates, .. }) = (self.buffer(emitter, held)?, held) else { return None };
        write(emitter, buffer)?;
        self.tensors[tensor].updates += 1;
        Some(Held::Stored { tensor, updates: updates + 1, dims })
    }

    pub fn dtype(&self, held: &Held) -> Option<DType> {
        match held {
            Held::Small(array, _) => Some(array.dtype()),
            Held::Long(long, _) => Some(long.dtype()),
            Held::Stored { tensor, .. } => Some(self.tensors[*tensor].buffer.dtype()),
            _ => None,
        }
    }

    pub fn is_untouched(&self) -> bool {
        self.tensors.iter().all(|it| it.updates == 0)
    }

    /// How often each tensor has been updated on the way here.
    pub fn updates(&self) -> Vec<usize> {
        self.tensors.iter().map(|it| it.updates).collect()
    }

    pub fn set_updates(&mut self, updates: &[usize]) {
        self.tensors.iter_mut().zip(updates).for_each(|(tensor, &updates)| tensor.updates = updates);
    }
}
