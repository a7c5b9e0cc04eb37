//! Values while they are compiled: small arrays in registers, and large ones in tensors that are updated in place.

use tpusim_native::{Array, Buffer, Code, Emitter, LOG_ENTRIES};
use tpusim_tensor::{DType, Dims, Tensor, View};

use super::{Compiled, Origin, Outcome, Path};
use crate::Value;

#[derive(Clone)]
pub(super) enum Held {
    Absent,
    Small(Array, Dims),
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
        if let Held::Small(_, dims) | Held::Stored { dims, .. } = self { Some(dims) } else { None }
    }
}

/// The code's tensors.
#[derive(Default)]
pub(super) struct Memory {
    tensors: Vec<Stored>,
    absent: Vec<Path>,
}

struct Stored {
    origin: Origin,
    buffer: Buffer,
    updates: usize,
}

impl Memory {
    fn add(&mut self, origin: Origin, buffer: Buffer, dims: &[usize]) -> Held {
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
                self.add(Origin::Given(path, x.dtype(), x.len()), emitter.tensor(x.dtype(), x.len()), x.dims())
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

    pub fn hand_out(&mut self, emitter: &mut Emitter<'_>, held: &Held) -> Option<Outcome> {
        Some(match held {
            Held::Absent => Outcome::Absent,
            Held::Small(array, dims) => {
                let buffer = emitter.tensor(array.dtype(), array.count());
                emitter.store_all(buffer, array)?;
                self.add(Origin::Blank(array.dtype(), dims.clone()), buffer, dims);
                Outcome::Tensor(self.tensors.len() - 1, dims.clone())
            }
            Held::Stored { tensor, dims, .. } => {
                self.buffer(emitter, held).map(|_| Outcome::Tensor(*tensor, dims.clone()))?
            }
            Held::Tuple(parts) => {
                Outcome::Tuple(parts.iter().map(|it| self.hand_out(emitter, it)).collect::<Option<_>>()?)
            }
        })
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

    pub fn viewed(&self, emitter: &mut Emitter<'_>, held: &Held, view: &View) -> Option<Array> {
        match held {
            Held::Small(array, _) => Array::can_hold(array.dtype(), view.len()).then(|| array.viewed(view)),
            _ => self.buffer(emitter, held).and_then(|buffer| emitter.load(buffer, view.offsets())),
        }
    }

    /// What `held` is once `write` has changed it. A small array is copied for that, and a large one is not.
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
        let (buffer, &Held::Stored { tensor, updates, .. }) = (self.buffer(emitter, held)?, held) else { return None };
        write(emitter, buffer)?;
        self.tensors[tensor].updates += 1;
        Some(Held::Stored { tensor, updates: updates + 1, dims })
    }

    pub fn dtype(&self, held: &Held) -> Option<DType> {
        match held {
            Held::Small(array, _) => Some(array.dtype()),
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

    /// Whether it is an array that goes from trip to trip, or out of a branch, in registers.
    fn is_small(&self, held: &Held) -> bool {
        self.dtype(held).zip(held.dims()).is_some_and(|(dtype, dims)| Array::can_hold(dtype, dims.iter().product()))
    }

    /// The small arrays of a value, if each large one is in the tensor that `form` has there, and no constant was updated.
    pub fn small_arrays(&self, emitter: &mut Emitter<'_>, form: &Held, value: &Held) -> Option<Vec<Array>> {
        if self.tensors.iter().any(|it| matches!(it.origin, Origin::Constant(_)) && it.updates > 0) {
            return None;
        }
        match (form, value) {
            (Held::Absent, Held::Absent) => Some(Vec::new()),
            _ if self.is_small(form) => Some(vec![self.array(emitter, value)?]),
            (Held::Stored { tensor, .. }, Held::Stored { tensor: same, .. }) if tensor == same => {
                self.buffer(emitter, value).map(|_| Vec::new())
            }
            (Held::Tuple(parts), _) => {
                let part = |(index, part)| self.small_arrays(emitter, part, &value.part(index)?);
                Some(parts.iter().enumerate().map(part).collect::<Option<Vec<_>>>()?.concat())
            }
            _ => None,
        }
    }

    /// A value of that form: `arrays` for the small ones, and the large ones as they stand.
    pub fn with_small(&self, form: &Held, arrays: &mut std::slice::Iter<'_, Array>) -> Option<Held> {
        Some(match *form {
            _ if self.is_small(form) => Held::Small(arrays.next()?.clone(), form.dims()?.into()),
            Held::Stored { tensor, ref dims, .. } => {
                Held::Stored { tensor, updates: self.tensors[tensor].updates, dims: dims.clone() }
            }
            Held::Tuple(ref parts) => {
                Held::Tuple(parts.iter().map(|it| self.with_small(it, arrays)).collect::<Option<_>>()?)
            }
            _ => form.clone(),
        })
    }
}
