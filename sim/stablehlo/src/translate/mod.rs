//! From a program to HLO, in the forms that XLA's own export gives, so that both are timed alike.
//!
//! The walk starts at the entry and follows calls. Each result's shape comes from HLO's shape rules, so a program with
//! open sizes needs no pass of its own: a function is translated once for each list of shapes that it is called with.
//! In such a program, small integers are also computed on the way, since its sizes are made of them.

mod annotations;
mod chlo;
mod collectives;
mod control;
mod custom_calls;
mod entry;
mod functions;
mod movement;
mod ops;
mod products;
mod reductions;
mod shardy;
mod simplify;
mod site;
mod top_k;
mod transfers;
mod values;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use smol_str::format_smolstr;
use tpusim_hlo::build::ModuleBuilder;
use tpusim_hlo::{ArrayShape, ComputationId, Error, InstrId, Metadata, Module, Result, Shape, bail};
use tpusim_tensor::{Limit, Tensor};

pub use self::entry::Argument;
use self::functions::Instances;
use self::site::Site;
use self::values::{BodyFrame, Constant, ConstantId, Val, Vals};
use crate::ir::{Operation, Place, Program, Region, ValueId};
use crate::nesting::with_stack;

/// As much as HLO text may have, in ids of cores.
const MOST_GROUP_MEMBERS: usize = 1 << 27;

/// What a translation needs besides the program.
pub struct Request<'a> {
    /// One for each of [`Program::arguments`]. They may be left out unless the program [is open](Program::is_open).
    pub arguments: &'a [ArrayShape],
    /// The values of the first of those, for a program that takes its sizes as arguments. They stay parameters.
    pub sizes: &'a [Tensor],
    /// For a program of several platforms: the one that runs it. An exported function's own choice is the TPU.
    pub platform_index: Option<usize>,
    /// Whether to hold the arguments' shapes to the program's `shape_assertion`s.
    pub checks_shapes: bool,
    pub foreign: Option<&'a mut dyn Foreign>,
    pub nesting: Limit,
    pub copies: Limit,
}

impl Default for Request<'_> {
    fn default() -> Self {
        let (nesting, copies) = (Limit::NESTING, Limit::COPIES);
        Request {
            arguments: &[],
            sizes: &[],
            platform_index: None,
            checks_shapes: true,
            foreign: None,
            nesting,
            copies,
        }
    }
}

/// The functions that `tf.call_tf_function` calls, which only the graph around the program has.
pub trait Foreign {
    /// A module whose entry takes these arguments, and gives a tuple.
    fn function(&mut self, index: usize, arguments: &[Shape]) -> Result<Module>;
}

struct Translator<'p, 'r> {
    program: &'p Program,
    request: Request<'r>,
    /// Whether small integers are computed.
    folds: bool,
    module: ModuleBuilder,
    /// The computation that is being built.
    frame: BodyFrame,
    /// With the number of the computation that each is in.
    values: SecondaryMap<ValueId, Option<(Val, usize)>>,
    constants: PrimaryMap<ConstantId, Constant>,
    instances: Instances,
    /// Of regions and calls.
    depth: usize,
    translated: usize,
    group_members: usize,
    has_shardings: bool,
    /// Whether the error that is on its way out says where it happened.
    is_placed: bool,
}

impl Program {
    /// The module is not [verified](tpusim_hlo::verify) yet, though most of its shapes are.
    pub fn translate(&self, request: Request) -> Result<Module> {
        let translator = Translator {
            program: self,
            folds: self.computes_sizes() || request.platform_index.or(self.platform_index()).is_some(),
            request,
            module: ModuleBuilder::default(),
            frame: BodyFrame::default(),
            values: SecondaryMap::new(),
            constants: PrimaryMap::new(),
            instances: Instances::default(),
            depth: 0,
            translated: 0,
            group_members: 0,
            has_shardings: false,
            is_placed: false,
        };
        translator.module()
    }

    fn computes_sizes(&self) -> bool {
        let mut takes_sizes = false;
        self.module.walk(&mut |op| takes_sizes |= ops::takes_sizes(op));
        takes_sizes || self.types.values().any(|kind| kind.is_open())
    }
}

impl<'p> Translator<'p, '_> {
    /// Builds a computation beside the present one. `build` gives its root.
    fn computation(&mut self, name: &str, build: impl FnOnce(&mut Self) -> Result<InstrId>) -> Result<ComputationId> {
        let mut inner = BodyFrame::new(self.module.begin());
        inner.body.origin = self.frame.body.origin.clone();
        let outer = std::mem::replace(&mut self.frame, inner);
        let root = build(self)?;
        let body = std::mem::replace(&mut self.frame, outer).body;
        Ok(self.module.define(body.finish(name, root)))
    }

    /// Adds a region's ops to the present computation, and gives what it returns.
    fn inline(&mut self, region: &'p Region, arguments: &[Val]) -> Result<Vals> {
        if region.arguments.len() != arguments.len() {
            bail!("its region must take {} arguments, not {}", arguments.len(), region.arguments.len());
        }
        self.bind_all(region.arguments.iter().map(|&(id, _)| id), arguments, "argument")?;
        let is_return = |(last, _): &(&Operation, _)| matches!(last.name.as_str(), "return" | "sdy.return");
        let Some((last, others)) = region.operations.split_last().filter(is_return) else {
            bail!("its region must end in a `return`");
        };
        let (nesting, copies) = (self.request.nesting, self.request.copies);
        self.depth += 1;
        if nesting.is_passed_by(self.depth) {
            bail!(past = nesting, "calls and regions nest {} deep, over {nesting}", self.depth);
        }
        self.translated += region.operations.len();
        if copies.is_passed_by(self.translated.saturating_sub(self.program.types.len())) {
            bail!(past = copies, "copying each function for the shapes that it is called with goes over {copies}");
        }
        let origin = self.frame.body.origin.clone();
        with_stack(|| others.iter().try_for_each(|op| self.at(op, |translator| Site::translate(translator, op))))?;
        let results = self.at(last, |translator| translator.operands(last))?;
        self.frame.body.origin = origin;
        self.depth -= 1;
        Ok(results)
    }

    /// Does `work` on behalf of an op: its instructions and its errors say where that is.
    fn at<T>(&mut self, op: &Operation, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut origin = self.program.locations.metadata(op.location);
        if let (Place::Line { line, .. }, true) = (op.place, origin == Metadata::default()) {
            origin.op_name = format_smolstr!("line {line}");
        }
        self.frame.body.origin = origin;
        work(self).map_err(|error| self.placed(op, error))
    }

    fn placed(&mut self, op: &Operation, error: Error) -> Error {
        if std::mem::replace(&mut self.is_placed, true) {
            return error;
        }
        let origin = self.program.locations.metadata(op.location).phrase();
        let origin = if origin.is_empty() { origin } else { format!(" ({origin})") };
        let name = op.symbol().map_or(op.name.clone(), |symbol| format_smolstr!("@{symbol}"));
        error.within(format_args!("{}: `{name}`{origin}", op.place))
    }

    fn count_group_members(&mut self, count: usize) -> Result<()> {
        self.group_members += count;
        if self.group_members > MOST_GROUP_MEMBERS {
            bail!("the groups of all collectives and shardings may take at most 1 GiB");
        }
        Ok(())
    }
}
