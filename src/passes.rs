//! Applies passes to a whole model, of whatever kind.

use tpusim_hlo::passes::flatten_call_graph;

use crate::error::bail;
use crate::export::{ModelStage, keeping_outputs};
use crate::format::Loaded;
use crate::model::{ModuleSource, refuse_open};
use crate::{Model, Options, Result, rewrite};

/// The one pass on HLO.
pub(crate) const FLATTEN: &str = "flatten-call-graph";

impl Model {
    /// Applies the named passes in order, or with `None` the whole pipeline, with the `soft_placement` and `limits` of
    /// the options. Running a model doesn't need it.
    pub fn rewrite(mut self, passes: Option<&[&str]>, options: &Options) -> Result<Model> {
        options.limits.check_cores(&self.loaded)?;
        options.limits.enforce(|| self.apply(passes, &options.rewriting(), |_, _| Ok(())))?;
        Ok(self)
    }

    /// `after_each` is given the pass's name and what it left.
    pub(crate) fn apply(
        &mut self,
        passes: Option<&[&str]>,
        options: &rewrite::PassOptions,
        mut after_each: impl FnMut(&str, ModelStage<'_>) -> Result<()>,
    ) -> Result<rewrite::Notes> {
        let named = passes.unwrap_or_default();
        self.source = ModuleSource::new();
        match &mut self.loaded {
            Loaded::Graph(_) if named.contains(&FLATTEN) => {
                bail!("`{FLATTEN}` is a pass on HLO, and this is a TensorFlow graph")
            }
            Loaded::Graph(saved) => keeping_outputs(saved, |program| {
                rewrite::run_passes(program, passes, options, |pass, program| {
                    after_each(pass.name, ModelStage::Graph(program))
                })
            }),
            Loaded::Open(_) => Err(refuse_open()),
            Loaded::Hlo(module) => {
                if let Some(other) = named.iter().find(|&&name| name != FLATTEN) {
                    bail!("the only pass on HLO is `{FLATTEN}`, not `{other}`");
                }
                flatten_call_graph(module, options.limits.copies)?;
                after_each(FLATTEN, ModelStage::Hlo(module)).map(|()| rewrite::Notes::default())
            }
        }
    }
}
