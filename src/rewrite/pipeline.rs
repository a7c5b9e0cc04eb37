//! Runs passes, with the verifier after each that changes anything. `run`, `rewrite` and `verify` all come through here.

use super::economize::ECONOMIES;
use super::{Notes, OPTIONAL, PASSES, Pass, PassOptions};
use crate::error::bail;
use crate::graph::{ChangeWatch, Program, verify_where};
use crate::suggest::did_you_mean;
use crate::{Error, Result};

/// What one pass has left.
pub(crate) struct AfterPass<'a> {
    pub pass: &'a Pass,
    pub program: &'a Program,
    pub is_changed: bool,
}

/// Runs the named passes in the order given, or the whole pipeline.
pub(crate) fn run_passes(
    program: &mut Program,
    names: Option<&[&str]>,
    options: &PassOptions,
    mut after_each: impl FnMut(&Pass, &Program) -> Result<()>,
) -> Result<Notes> {
    let passes = names.map_or_else(|| pipeline(options), find_passes)?;
    run_in_order(program, &passes, options, |step| after_each(step.pass, step.program))
}

pub(crate) fn run_in_order(
    program: &mut Program,
    passes: &[&Pass],
    options: &PassOptions,
    mut after_each: impl FnMut(AfterPass<'_>) -> Result<()>,
) -> Result<Notes> {
    let mut notes = Notes::default();
    for pass in passes {
        let blame = |error: Error| error.within(format_args!("pass `{}` broke the graph", pass.name));
        let watch = ChangeWatch::start(program);
        let Notes { moved_to_host, remarks } =
            (pass.run)(program, options).map_err(|error| if error.is_bad_edit() { blame(error) } else { error })?;
        notes.moved_to_host.extend(moved_to_host);
        notes.remarks.extend(remarks);
        let changes = watch.changes(program);
        if !changes.is_empty() {
            verify_where(program, |function| changes.affect(function)).map_err(blame)?;
        }
        after_each(AfterPass { pass, program, is_changed: !changes.is_empty() })?;
    }
    Ok(notes)
}

/// The passes in their order, without those that the options leave out.
pub(crate) fn pipeline(options: &PassOptions) -> Result<Vec<&'static Pass>> {
    for name in &options.skipped {
        if !OPTIONAL.contains(&find_pass(name)?.name) {
            bail!("a model can't run without the pass `{name}`; only {} can be skipped", OPTIONAL.join(", "));
        }
    }
    Ok(PASSES.iter().filter(|pass| !options.skipped.iter().any(|name| name == pass.name)).collect())
}

pub(super) fn find_passes(names: &[&str]) -> Result<Vec<&'static Pass>> {
    names.iter().map(|name| find_pass(name)).collect()
}

fn find_pass(name: &str) -> Result<&'static Pass> {
    let all = || PASSES.iter().chain(ECONOMIES.iter().map(|economy| &economy.pass));
    let Some(pass) = all().find(|pass| pass.name == name) else {
        let names: Vec<_> = all().map(|pass| pass.name).collect();
        bail!("there is no pass `{name}` among {}{}", names.join(", "), did_you_mean(name, names.iter().copied()));
    };
    Ok(pass)
}
