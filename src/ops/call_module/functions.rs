//! The TensorFlow functions that a module calls. As in TensorFlow, each is compiled, on the host as on the device.

use std::cell::Cell;

use tpusim_hlo::{Module, Shape};
use tpusim_stablehlo::Foreign;

use crate::graph::{FunctionRef, Library};
use crate::{Error, Limits, Result};

/// Of modules within functions within modules. Each level is a lowering of its own, which can't see a cycle.
const MOST_LEVELS: usize = 16;

thread_local! {
    static LEVEL: Cell<usize> = const { Cell::new(0) };
}

/// What it takes to compile a function of the graph.
#[derive(Clone, Copy)]
pub(crate) struct FunctionCompiler<'a> {
    pub library: &'a Library,
    pub limits: &'a Limits,
    /// The lowering's, which is itself built on the ops.
    pub compile: fn(&FunctionRef, &[Shape], FunctionCompiler<'_>) -> Result<Module>,
}

pub(super) struct ListedFunctions<'a> {
    pub listed: &'a [&'a FunctionRef],
    pub around: Option<FunctionCompiler<'a>>,
}

impl Foreign for ListedFunctions<'_> {
    fn function(&mut self, index: usize, arguments: &[Shape]) -> tpusim_hlo::Result<Module> {
        let (Some(function), Some(around)) = (self.listed.get(index), self.around) else {
            tpusim_hlo::bail!("it calls function {index} of a `function_list` of {}", self.listed.len());
        };
        let level = LEVEL.replace(LEVEL.get() + 1);
        let compiled = match level {
            MOST_LEVELS => {
                Err(Error::invalid(format!("modules and functions call each other more than {MOST_LEVELS} deep")))
            }
            _ => (around.compile)(function, arguments, around),
        };
        LEVEL.set(level);
        compiled.map_err(|error| {
            // The lowering's cures are for a cluster, which can hand an op to the host.
            let error = error.to_string();
            let causes: Vec<&str> = error.lines().map(|line| line.split_once("; wrap it in").map_or(line, |(cause, _)| cause)).collect();
            tpusim_hlo::Error::new(format!(
                "the function `{}` is compiled, as in TensorFlow; call it outside the converted function if it can't be: {}",
                function.name,
                causes.join("\n")
            ))
        })
    }
}
