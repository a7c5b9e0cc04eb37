//! Turns the summaries that a run writes into named values, which are compared as its outputs are.

use rustc_hash::FxHashMap;
use tpusim_machine::Payload;

use super::values::{Seen, SubjectKind};
use crate::format::media::{png, wav};
use crate::format::summary;
use crate::{DType, Tensor};

#[derive(Default)]
pub(super) struct Summaries {
    pub values: Vec<Seen>,
    /// How often each name has come, since a model may write one tag several times for one step.
    counts: FxHashMap<String, usize>,
}

impl Summaries {
    pub fn add(&mut self, replica: Option<usize>, step: i64, encoded: &[u8]) {
        // A model may write any bytes as a raw summary.
        let raw = |_| vec![(String::new(), Tensor::from_strings(&[], vec![encoded.to_vec()]))];
        let writer = replica.map(|replica| format!(" from replica {replica}")).unwrap_or_default();
        for (tag, value) in summary::decode(encoded.to_vec()).unwrap_or_else(raw) {
            let mut name = format!("`{tag}` of step {step}{writer}");
            let count = self.counts.entry(name.clone()).or_default();
            *count += 1;
            if *count > 1 {
                name += &format!(" (number {count})");
            }
            self.add_opened(&name, value);
        }
    }

    /// Images and sounds are taken out of their strings, since rounding may move a pixel or a sample by one.
    fn add_opened(&mut self, name: &str, mut value: Tensor) {
        let mut strings = value.strings().to_vec();
        for (index, string) in strings.iter_mut().enumerate() {
            let image = || png::decode(string, 0, DType::U16).ok().map(|image| (png::MAGIC, image));
            if let Some((header, contents)) = wav::split(string).or_else(image) {
                let name = format!("{name} (the file at {index})");
                self.values.push(Seen::new(SubjectKind::Summary, &name, Payload::Data(contents)));
                *string = header.to_vec();
            }
        }
        if value.dtype() == DType::String {
            value = Tensor::from_strings(value.dims(), strings);
        }
        self.values.push(Seen::new(SubjectKind::Summary, name, Payload::Data(value)));
    }
}
