//! The passes that make a cluster's transfers cheaper. They take a marked graph and give one, before `encapsulate`.
//!
//! A pass only finds [`Site`]s: changes that keep the model's meaning, each with its edit and its words. Whether one
//! pays is not its business. `tpusim optimize` has the simulator choose among them, and `rewrite --passes` makes all.

mod draft;
mod editor;
mod effects;
mod holder;
mod passes;
mod portable;
mod site;
mod survey;
mod terms;

pub(crate) use self::draft::{Draft, Usage};
pub(crate) use self::passes::ECONOMIES;
pub(crate) use self::site::{Site, Words, independent};
use self::survey::Scope;
pub(crate) use self::survey::Survey;
pub(crate) use self::terms::{LOG_BUFFER_BYTES, Terms};
use tpusim_machine::Chip;

use super::{Notes, Pass, PassOptions};
use crate::Result;
use crate::graph::Program;

/// A pass, with the means to take its changes one by one.
pub(crate) struct Economy {
    pub pass: Pass,
    /// What `bench` calls its advice.
    pub kind: &'static str,
    /// Of two sites that touch one node, the earlier is tried first.
    find: for<'s> fn(&'s Scope) -> Vec<Site<'s>>,
}

impl Economy {
    /// Those of inner loops and branches come first.
    pub fn sites<'s>(&self, survey: &'s Survey) -> Vec<Site<'s>> {
        survey.scopes().into_iter().flat_map(self.find).collect()
    }
}

/// Makes the changes of one pass wherever they keep the meaning, at the prices of the default chip.
fn apply_everywhere(find: fn(&Scope) -> Vec<Site<'_>>, program: &mut Program, options: &PassOptions) -> Result<Notes> {
    let terms = Terms::of(&Chip::builtin(Chip::DEFAULT)?);
    let (draft, remarks) = Draft::open(program, options, &Usage::default(), terms)?;
    let survey = draft.survey()?;
    let can_be_finished = |site: &Site<'_>| site.follow_up.is_none() || draft.edited(&[(site, false)]).is_ok();
    let sites = independent(survey.scopes().into_iter().flat_map(find).filter(can_be_finished));
    if !sites.is_empty() {
        *program = draft.with_all(&sites, false)?.close()?.program;
    }
    Ok(Notes { remarks, ..Notes::default() })
}
