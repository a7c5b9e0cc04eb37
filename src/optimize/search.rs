//! Tries what the passes propose, and keeps what the simulator finds faster.
//!
//! A trial costs as much as the whole model. So a pass's sites are tried one by one only while they are few, and else in
//! batches, of which those that fail are halved. The number of trials is bounded, and the search linear in the model.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::{Change, Step, Stopwatch};
use crate::graph::{Name, Program};
use crate::rewrite::economize::{Draft, ECONOMIES, Economy, Site, Terms, Usage, independent};
use crate::units::count;
use crate::{Error, ErrorKind, Result};

/// So many sites of a pass are tried one by one, whatever that costs.
const FEW_SITES: usize = 8;
const MOST_BATCHES: usize = 12;
/// The nodes and events that the batches of one round may take together, unless there are only two.
const WORK_OF_A_ROUND: u64 = 100_000;

/// How long to search.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    Full,
    /// For advice, which comes with every benchmark.
    Brief,
}

impl Effort {
    /// For a model whose trial takes so many nodes and events.
    fn trials(self, work: u64) -> usize {
        let (all_work, least, most) = match self {
            Effort::Full => (20_000_000, 48, 400),
            Effort::Brief => (400_000, 4, 48),
        };
        (all_work / work.max(1)).clamp(least, most) as usize
    }
}

#[derive(Default)]
pub(crate) struct Found {
    /// Nothing if no change pays.
    pub program: Option<Program>,
    pub before: Step,
    pub after: Step,
    pub changes: Vec<Change>,
    pub remarks: Vec<String>,
    /// Why some trials could not be built or run.
    pub failures: Vec<Error>,
}

struct Search<'a> {
    stopwatch: &'a Stopwatch<'a>,
    found: Found,
    /// The fingerprints of the sites that have been tried.
    tried: FxHashSet<u64>,
    trials_left: usize,
    batches: usize,
}

pub(crate) fn search(stopwatch: &Stopwatch<'_>, usage: &Usage, terms: Terms, effort: Effort) -> Result<Found> {
    let (before, events) = stopwatch.original()?;
    let mut found = Found { before, after: before, ..Found::default() };
    let Some(program) = stopwatch.job.source_program()? else { return Ok(found) };
    let (mut draft, remarks) = Draft::open(&program, &stopwatch.job.setup.options.rewriting(), usage, terms)?;
    found.remarks = remarks;
    if draft.is_empty() {
        return Ok(found);
    }

    let nodes = program.graph.len() + program.library.values().map(|function| function.body.len()).sum::<usize>();
    let work = nodes as u64 + events;
    let (trials_left, batches) = (effort.trials(work), ((WORK_OF_A_ROUND / work) as usize).clamp(2, MOST_BATCHES));
    let mut search = Search { stopwatch, found, tried: FxHashSet::default(), trials_left, batches };
    if let Some(closed) = search.unless_failed(draft.close())?
        && let Some(gain_ns) = search.attempt(closed.program)?
    {
        search.found.changes.push(untied(draft.loosened(), gain_ns));
    }
    while let Some(better) = search.improve(&draft)? {
        draft = better;
    }
    if search.trials_left == 0 && matches!(effort, Effort::Full) {
        let trials = count(effort.trials(work) as u64, "trial");
        search.found.remarks.push(format!("The search ended after {trials}. Optimizing the result may gain more."));
    }
    Ok(search.found)
}

impl Search<'_> {
    /// The draft after the first pass that has a gain. What that changes may give the earlier ones new sites.
    fn improve(&mut self, draft: &Draft) -> Result<Option<Draft>> {
        let survey = draft.survey()?;
        for economy in ECONOMIES {
            while self.trials_left > 0 {
                let untried =
                    economy.sites(&survey).into_iter().filter(|site| !self.tried.contains(&site.fingerprint()));
                let sites = independent(untried);
                if sites.is_empty() {
                    break;
                }
                self.tried.extend(sites.iter().map(Site::fingerprint));
                if let Some(better) = self.round(draft, economy, &sites)? {
                    return Ok(Some(better));
                }
            }
        }
        Ok(None)
    }

    fn round(&mut self, draft: &Draft, economy: &Economy, sites: &[Site<'_>]) -> Result<Option<Draft>> {
        let size = if sites.len() <= FEW_SITES { 1 } else { sites.len().div_ceil(self.batches) };
        let (mut pending, mut splits_left) = (VecDeque::from_iter(sites.chunks(size)), self.batches / 2);
        let (mut kept, mut best) = (Vec::new(), None);
        while let Some(batch) = pending.pop_front().filter(|_| self.trials_left > 0) {
            match self.try_batch(draft, &kept, batch)? {
                Some((better, packs, gain_ns)) => {
                    kept.extend(batch.iter().map(|site| (site, packs)));
                    self.found.changes.push(change(economy, batch, packs, gain_ns));
                    best = Some(better);
                }
                None if batch.len() > 1 && splits_left > 0 => {
                    splits_left -= 1;
                    pending.extend(batch.chunks(batch.len().div_ceil(2)));
                }
                None => {}
            }
        }
        Ok(best)
    }

    /// First as it is, and then with the values of its regions packed. Gives the draft, whether it packs, and the gain.
    fn try_batch<'s>(
        &mut self,
        base: &Draft,
        kept: &[(&Site<'s>, bool)],
        batch: &[Site<'s>],
    ) -> Result<Option<(Draft, bool, f64)>> {
        let mut packed_before = None;
        for packs in [false, true] {
            let sites = Vec::from_iter(kept.iter().copied().chain(batch.iter().map(|site| (site, packs))));
            let made = base.edited(&sites).and_then(|draft| Ok((draft.close()?, draft)));
            let Some((closed, draft)) = self.unless_failed(made)? else { break };
            if packed_before.replace(closed.packed) == Some(closed.packed) {
                break;
            }
            if let Some(gain_ns) = self.attempt(closed.program)? {
                return Ok(Some((draft, packs, gain_ns)));
            }
        }
        Ok(None)
    }

    /// Keeps the program if it is the best so far, and gives its gain.
    fn attempt(&mut self, program: Program) -> Result<Option<f64>> {
        self.trials_left = self.trials_left.saturating_sub(1);
        let best = self.found.after;
        let Some(step) = self.unless_failed(self.stopwatch.improvement(&program, &best))?.flatten() else {
            return Ok(None);
        };
        (self.found.program, self.found.after) = (Some(program), step);
        Ok(Some(best.step_ns - step.step_ns))
    }

    /// A form that the bridge or the TPU would refuse is only a change not to make.
    fn unless_failed<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        self.stopwatch.job.setup.stop.check()?;
        match outcome {
            Err(error) if error.kind() == ErrorKind::Stopped => Err(error),
            outcome => Ok(outcome.map_err(|error| self.found.failures.push(error)).ok()),
        }
    }
}

fn change(economy: &Economy, batch: &[Site<'_>], packs: bool, gain_ns: f64) -> Change {
    const MOST_CAVEATS: usize = 3;
    let first = &batch[0].words;
    let nodes = indexmap::IndexSet::<&Name>::from_iter(batch.iter().flat_map(|site| &site.words.nodes));
    let mut caveats = Vec::from_iter(batch.iter().filter_map(|site| site.words.caveat.clone()));
    caveats.dedup();
    if caveats.len() > MOST_CAVEATS {
        let more = caveats.split_off(MOST_CAVEATS).len();
        caveats.push(format!("Likewise in {}", count(more as u64, "more place")));
    }
    let mut text = first.what.clone() + if packs { ", with the values packed" } else { "" };
    text.extend((batch.len() > 1).then(|| format!("; likewise in {}", count(batch.len() as u64 - 1, "more place"))));
    Change {
        pass: economy.pass.name.into(),
        kind: economy.kind.into(),
        nodes: nodes.into_iter().map(Name::to_string).collect(),
        places: batch.len(),
        text,
        edit: first.edit.clone() + if packs { ", and join the values that cross into one array" } else { "" },
        caveats,
        gain_ns,
    }
}

/// For the gain of the draft's normal form itself.
fn untied(loosened: &[Name], gain_ns: f64) -> Change {
    let nodes = Vec::from_iter(indexmap::IndexSet::<String>::from_iter(loosened.iter().map(Name::to_string)));
    let more = if nodes.len() > 1 { format!(" and {} more", nodes.len() - 1) } else { String::new() };
    let subject = nodes.first().map_or("A region".into(), |first| format!("`{first}`{more}"));
    Change {
        pass: "untie".into(),
        kind: "untie".into(),
        places: 1,
        text: format!("{subject} can do without the calls, identities and control edges that hold the host's work in place"),
        edit: "Call outside_compilation from the step itself, not from an inner tf.function or under tf.control_dependencies".into(),
        caveats: vec!["The host's effects keep their order, and may happen before the launch or after it".into()],
        nodes,
        gain_ns,
    }
}
