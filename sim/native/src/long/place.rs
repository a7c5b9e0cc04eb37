//! Which elements of an array the points of a box stand for.

use smallvec::SmallVec;
use tpusim_tensor::View;

/// At a box's point `i` it is `first + Σ i[axis] · steps[axis]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub first: isize,
    pub steps: SmallVec<[isize; 4]>,
}

/// Where a box falls in two.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub axis: usize,
    pub at: usize,
}

impl Place {
    /// The box is the view's dimensions.
    pub fn of(view: &View) -> Place {
        Place { first: view.offset() as isize, steps: view.strides().into() }
    }

    pub fn fixed(first: isize, box_dims: &[usize]) -> Place {
        Place { first, steps: SmallVec::from_elem(0, box_dims.len()) }
    }

    pub fn plus(mut self, other: &Place, factor: isize) -> Place {
        self.first += other.first * factor;
        self.steps.iter_mut().zip(&other.steps).for_each(|(step, more)| *step += more * factor);
        self
    }

    /// Its least and greatest value.
    pub fn range(&self, box_dims: &[usize]) -> (isize, isize) {
        let reaches = self.steps.iter().zip(box_dims).map(|(&step, &len)| step * (len as isize - 1));
        reaches.fold((self.first, self.first), |(low, high), reach| (low + reach.min(0), high + reach.max(0)))
    }

    /// Its index along each axis of a dense array of `sizes`, unless one of those would overflow into the next.
    pub fn indices(&self, box_dims: &[usize], sizes: &[usize]) -> Option<Vec<Place>> {
        let (dense, mut rest) = (View::dense(sizes), self.clone());
        let index = |(&size, &stride): (&usize, &isize)| {
            let whole = |step: &isize| if size > 1 && step % stride == 0 { step / stride } else { 0 };
            let index = Place { first: rest.first / stride, steps: rest.steps.iter().map(whole).collect() };
            rest = rest.clone().plus(&index, -stride);
            let (low, high) = index.range(box_dims);
            (low >= 0 && high < size as isize).then_some(index)
        };
        let indices = sizes.iter().zip(dense.strides()).map(index).collect::<Option<_>>()?;
        (rest == Place::fixed(0, box_dims)).then_some(indices)
    }

    /// A cut towards boxes that lie wholly below `border` or not at all, if this one lies on both sides.
    pub fn cut_at(&self, box_dims: &[usize], border: isize) -> Option<Cut> {
        let (low, high) = Some(self.range(box_dims)).filter(|&(low, high)| low < border && border <= high)?;
        let axis = (0..box_dims.len()).max_by_key(|&axis| self.steps[axis].abs())?;
        let (step, len) = (self.steps[axis].unsigned_abs(), box_dims[axis]);
        let reach_beyond = if self.steps[axis] > 0 { high - border } else { border - 1 - low };
        let touching = reach_beyond as usize / step + 1;
        Some(Cut { axis, at: len.saturating_sub(touching).max(1) })
    }
}
