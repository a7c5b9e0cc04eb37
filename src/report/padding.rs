//! The second peak: that of a program if the compiler chose a layout with much padding.

use tpusim_machine::{Padding, Program};

use super::Report;
use crate::units::bytes;

impl Report {
    /// It is a warning if only that peak is over the capacity.
    pub(super) fn add_padded_peak<'a>(&mut self, programs: impl Iterator<Item = &'a Program>) {
        let peaks = programs.filter_map(|program| {
            let padding = program.padding()?;
            Some((program.memory().peak_bytes.saturating_add(padding.padded_bytes), padding))
        });
        let highest = peaks.filter(|&(peak, _)| peak > self.peak_hbm_bytes).max_by_key(|&(peak, _)| peak);
        let Some((peak, Padding { name, shape, padded_bytes })) = highest else { return };
        self.padded_peak_hbm_bytes = Some(peak);
        let may_not_fit = (self.peak_hbm_bytes..peak).contains(&self.hbm_capacity_bytes);
        if may_not_fit { &mut self.warnings } else { &mut self.notes }.push(format!(
            "The peak HBM may be {} instead. `{name}` ({shape}) has a small batch and few features, and a layout that \
             the compiler may choose for its convolution pads it from {} to {}. To avoid that, fold a spatial axis \
             into the batch or the features.",
            bytes(peak),
            bytes(shape.bytes() as u64),
            bytes(*padded_bytes),
        ));
    }
}
