//! Merges what a program yields into a window of an array, band by band.

use super::Combiner;
use crate::elementwise::Program;
use crate::strided::{self, RunLoop, Walk};
use crate::{DType, Result, Tensor, View};

pub struct WindowUpdate {
    window: View,
    each: RunLoop,
}

impl WindowUpdate {
    /// `None` unless the window has several bands, and the combiner a loop of its own.
    pub fn new(window: View, combiner: Combiner<'_>, dtype: DType) -> Option<WindowUpdate> {
        let each = combiner.run_loop(dtype)?;
        strided::has_bands(&window, dtype.size()).then_some(WindowUpdate { window, each })
    }

    /// In place, if `target` owns its data.
    pub fn run(&self, target: &mut Tensor, program: &Program, inputs: &[&Tensor]) -> Result<()> {
        let (bound, dtype) = (program.bind(inputs, self.window.len())?, target.dtype());
        let views = [&self.window, &View::dense(self.window.dims())];
        strided::in_bands(target.bytes_mut(), views, dtype.size(), &|band, [to, from]| {
            let mut yielded = Tensor::blank(dtype, from.dims());
            bound.fill_range(&mut [yielded.bytes_mut()], from.offset, from.len());
            Walk::new(to, from).apply(self.each, band, yielded.bytes(), &[(to.offset, 0)]);
        });
        Ok(())
    }
}
