//! Keeps account of what the trials have compared, and of what they could not.

use indexmap::IndexMap;
use tpusim_tensor::Setting;

use super::Verification;
use super::values::{Seen, SubjectKind};
use crate::units::count;

#[derive(Default)]
pub(super) struct TrialLedger {
    /// By subject.
    accounts: IndexMap<String, (Option<SubjectKind>, TrialAccount)>,
}

enum TrialAccount {
    /// Whether each element was NaN in every trial.
    Compared(Vec<bool>),
    /// Why no trial compared it.
    Skipped(String),
}

impl TrialLedger {
    pub fn add(&mut self, seen: &Seen) {
        let Some(tensor) = seen.tensor() else {
            return self.skip(&seen.subject, &format!("{} gives only its shape", Setting::TimingOnly));
        };
        let reals = if tensor.dtype().real().is_float() { tensor.to_reals() } else { Vec::new() };
        let elements = reals.chunks(1 + usize::from(tensor.dtype().is_complex()));
        let mut nans = Vec::from_iter(elements.map(|parts| parts.iter().all(|part| part.is_nan())));
        if let Some((_, TrialAccount::Compared(earlier))) = self.accounts.get(&seen.subject) {
            let is_alike = earlier.len() == nans.len();
            nans = earlier.iter().zip(nans).map(|(&earlier, now)| is_alike && earlier && now).collect();
        }
        self.accounts.insert(seen.subject.clone(), (Some(seen.kind), TrialAccount::Compared(nans)));
    }

    pub fn skip(&mut self, subject: &str, why: &str) {
        self.accounts.entry(subject.into()).or_insert((None, TrialAccount::Skipped(why.into())));
    }

    /// Fills in the counts, what was left out, and whether that leaves nothing proved.
    pub fn settle(self, verification: &mut Verification) {
        let mut all_nan = Vec::new();
        for (subject, (kind, account)) in self.accounts {
            let (nans, elements) = match account {
                TrialAccount::Skipped(why) => {
                    verification.uncompared.push(format!("{subject}: {why}"));
                    continue;
                }
                TrialAccount::Compared(nans) => (nans.iter().filter(|&&is_nan| is_nan).count(), nans.len()),
            };
            if nans > 0 && nans == elements {
                verification.uncompared.push(format!("{subject}: all NaN in every trial"));
                all_nan.extend(kind);
                continue;
            } else if nans > 0 {
                let nans = count(nans as u64, "element");
                verification.uncompared.push(format!("{subject}: {nans} of {elements}, NaN in every trial"));
            }
            match kind {
                Some(SubjectKind::Output) => verification.outputs += 1,
                Some(SubjectKind::Variable) => verification.variables += 1,
                Some(SubjectKind::Table) => verification.tables += 1,
                Some(SubjectKind::Summary) | None => verification.summaries += 1,
            }
        }
        let is_blank = |kind, compared: usize| compared == 0 && all_nan.contains(&kind);
        let what = if is_blank(SubjectKind::Output, verification.outputs) {
            "output"
        } else if verification.outputs == 0 && is_blank(SubjectKind::Variable, verification.variables) {
            "variable"
        } else {
            return;
        };
        verification.inconclusive = verification.agrees().then(|| {
            let cure = format!("give inputs that the model is meant for, with {}", Setting::Feeds);
            format!("every {what} is all NaN in every trial, which proves nothing; {cure}")
        });
    }
}
