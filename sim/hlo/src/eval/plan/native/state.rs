//! How values get from one trip to the next, and out of a branch: small arrays in registers, and all others in tensors.

use tpusim_native::{Array, Emitter, Long};

use super::Origin;
use super::held::{Held, Memory};

impl Memory {
    /// Whether it goes in registers.
    fn is_small(&self, held: &Held) -> bool {
        self.dtype(held).zip(held.dims()).is_some_and(|(dtype, dims)| Array::can_hold(dtype, dims.iter().product()))
    }

    /// Writes the long arrays of a loop's next state into the tensors that `form` has there. Gives that state.
    pub fn write_back(&mut self, emitter: &mut Emitter<'_>, form: &Held, next: Held) -> Option<Held> {
        let mut moves = Vec::new();
        let next = self.with_moves(emitter, form, next, &mut moves)?;
        let mut pairs = Vec::new();
        for (tensor, long) in moves {
            let buffer = self.tensors[tensor].buffer;
            let twin = emitter.replaceable_tensor(buffer.dtype(), buffer.count());
            self.add_blank(twin, &[buffer.count()]);
            pairs.push(([buffer, twin], long));
            self.tensors[tensor].updates += 1;
        }
        emitter.replace(&pairs)?;
        Some(next)
    }

    /// `next` as it will be after the `moves`, to which it adds.
    fn with_moves(
        &self,
        emitter: &mut Emitter<'_>,
        form: &Held,
        next: Held,
        moves: &mut Vec<(usize, Long)>,
    ) -> Option<Held> {
        Some(match (form, next) {
            (Held::Tuple(forms), Held::Tuple(parts)) => {
                let part = |(form, part)| self.with_moves(emitter, form, part, moves);
                Held::Tuple(forms.iter().zip(parts).map(part).collect::<Option<_>>()?)
            }
            (&Held::Stored { tensor, ref dims, .. }, next)
                if !self.is_small(form) && !matches!(next, Held::Stored { tensor: same, .. } if same == tensor) =>
            {
                moves.push((tensor, self.long(emitter, &next)?));
                Held::Stored { tensor, updates: self.tensors[tensor].updates + 1, dims: dims.clone() }
            }
            (_, next) => next,
        })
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
