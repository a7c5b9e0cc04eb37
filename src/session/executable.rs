//! The one way from an HLO module, parsed or lowered, to a program that the modeled cores run; and the cache of those.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tpusim_hlo::analysis::{Needed, needed_values};
use tpusim_hlo::eval::Numerics;
use tpusim_hlo::small::small_results;
use tpusim_hlo::steering::Steering;
use tpusim_hlo::{ArrayShape, Module};
use tpusim_machine::{Chip, Program, Work, compile, find_trips};
use tpusim_tensor::limit::tensor_size;

use super::buffer::check_fit;
use super::launch::check_cores;
use super::{Session, steering_operands};
use crate::error::bail;
use crate::format::Loaded;
use crate::graph::Name;
use crate::model::{ModuleSource, refuse_open};
use crate::wiring::{self, Finding, Wiring};
use crate::{Callback, Model, Result, trips};

#[derive(Default)]
pub(super) struct Cache(Mutex<FxHashMap<ProgramKey, Executable>>);

#[derive(PartialEq, Eq, Hash)]
struct ProgramKey {
    source: ModuleSource,
    cores: Vec<usize>,
    chip: u64,
    numerics: Numerics,
    timing_only: bool,
    computes_small: bool,
}

/// What the host needs from a program whose values are otherwise not computed.
pub(crate) struct Wanted<'a> {
    /// By array of the result.
    pub results: Vec<bool>,
    /// By the value's name.
    pub sends: Box<dyn Fn(&str) -> bool + 'a>,
    /// May refuse what that takes, before any of it is computed.
    pub check: Box<dyn Fn(Steering<'_>) -> Result<()> + 'a>,
}

/// A compiled program. Clones share it.
#[derive(Clone)]
pub struct Executable(pub(crate) Arc<Compiled>);

pub(crate) struct Compiled {
    pub program: Arc<Program>,
    /// What it computes, if not everything.
    pub needed: Option<Needed>,
    /// By array of the result: the arguments that it is computed from, if it is one of the [small](small_results) ones.
    pub(super) small: Vec<Option<Vec<usize>>>,
    /// By argument: whether a launch must have its values.
    pub(super) is_required: Vec<bool>,
    pub(super) arguments: Vec<ArrayInfo>,
    pub(super) results: Vec<ArrayInfo>,
    /// How deep its computations call each other.
    pub(super) depth: usize,
    /// Why its times and its peak would not be its own.
    pub untimed: Option<String>,
    pub warnings: Vec<Finding>,
}

/// One array of a program's arguments or results, on one core.
#[derive(Clone, Debug)]
pub struct ArrayInfo {
    pub(crate) shape: ArrayShape,
    pub(super) name: Name,
    pub(super) hbm_bytes: u64,
    pub(super) is_on_host: bool,
}

impl ArrayInfo {
    fn new(array: &ArrayShape, name: Name, chip: &Chip) -> ArrayInfo {
        let is_on_host = array.is_on_host();
        let hbm_bytes = if is_on_host { 0 } else { chip.padded_bytes(array) };
        ArrayInfo { shape: ArrayShape { layout: None, ..array.clone() }, name, hbm_bytes, is_on_host }
    }

    /// As [`Array::dtype`](crate::Array::dtype).
    pub fn dtype(&self) -> &'static str {
        self.shape.dtype.name()
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape.dims
    }

    /// 0 if it lies in HBM.
    pub fn host_bytes(&self) -> u64 {
        if self.is_on_host { self.shape.bytes() as u64 } else { 0 }
    }

    /// With its padding; 0 if it lies in the host's memory.
    pub fn hbm_bytes(&self) -> u64 {
        self.hbm_bytes
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Executable").field(&self.name()).finish()
    }
}

impl Executable {
    /// The module's.
    pub fn name(&self) -> &str {
        self.0.program.name()
    }

    /// How many run it: its replicas times its partitions.
    pub fn cores(&self) -> usize {
        self.0.program.module().cores()
    }

    /// The arrays of its parameters, in order. A token is none.
    pub fn arguments(&self) -> &[ArrayInfo] {
        &self.0.arguments
    }

    /// The arrays of its result, in order.
    pub fn results(&self) -> &[ArrayInfo] {
        &self.0.results
    }

    /// The numbers of the [`arguments`](Executable::arguments) whose buffers its results take over.
    pub fn donated(&self) -> &[usize] {
        self.0.program.donated()
    }

    /// One core's work, under the names that XLA's cost analysis has for it. Each loop's body counts once.
    pub fn costs(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let Work { flops, transcendentals, bytes_accessed } = self.0.program.work();
        [("flops", flops), ("transcendentals", transcendentals), ("bytes accessed", bytes_accessed)].into_iter()
    }

    /// Whether it sends to the host or receives from it.
    pub fn has_transfers(&self) -> bool {
        !self.0.program.trips().is_empty()
    }

    /// The most HBM that it needs on a core, its arguments and results included.
    pub fn peak_hbm_bytes(&self) -> u64 {
        self.0.program.memory().peak_bytes
    }
}

impl Session {
    /// Compiles an HLO module for the session's chip. A model that it has compiled before is not compiled again.
    pub fn compile(&self, model: &Model) -> Result<Executable> {
        self.compile_for(model, &[])
    }

    /// As [`compile`](Session::compile), with its collectives timed for these cores of the slice instead of the first.
    pub fn compile_for(&self, model: &Model, cores: &[usize]) -> Result<Executable> {
        if let Loaded::Open(_) = model.loaded {
            return Err(refuse_open());
        }
        let Loaded::Hlo(module) = &model.loaded else {
            bail!("a session compiles HLO, and this is a TensorFlow graph, which has a host half; prepare or run it");
        };
        let (setup, conditions, key) =
            (&self.setup, &self.conditions, ProgramKey { cores: cores.into(), ..self.key(model.source) });
        if let Some(known) = setup.cache.lock().get(&key) {
            return Ok(known.clone());
        } else if !cores.is_empty() {
            check_cores(&module.name, module.cores(), cores)?;
        }
        let refuses_overflow = self.refuses_overflow;
        model.within_limits(&setup.options, || {
            if let Err(refusal) = tpusim_hlo::check_runnable(module, conditions.timing_only) {
                // What is too large for this computer may be too large for the TPU, which matters more.
                if refuses_overflow && tpusim_hlo::check_runnable(module, true).is_ok() {
                    let compiled = compile(module.clone(), &conditions.chip, setup.options.limits.copies)?;
                    check_fit(&module.name, &compiled.memory, &conditions.chip)?;
                }
                return Err(refusal.into());
            }
            let warnings = Wiring::of_module(module).findings();
            wiring::refuse_faults(&warnings)?;
            let callbacks: Vec<Callback> = find_trips(module).iter().map(|trip| Callback::of_trip(trip)).collect();
            let wanted = conditions.timing_only.then(|| Wanted::steering(module, &callbacks, false));
            let given = trips::given_to_module(module, &setup.options)?.unwrap_or_else(|| module.clone());
            let placed = Module { devices: cores.into(), ..given };
            let compiled = setup.compute(|| Compiled::new(placed, wanted, setup, conditions))?;
            if refuses_overflow {
                check_fit(&module.name, compiled.program.memory(), &conditions.chip)?;
            }
            let executable =
                Executable(Arc::new(Compiled { untimed: tpusim_hlo::why_untimed(module), warnings, ..compiled }));
            Ok(setup.cache.lock().entry(key).or_insert(executable).clone())
        })
    }

    /// `make` is called unless the program is known. It gives what is wanted of it if only times are.
    pub(crate) fn compile_source<'a>(
        &self,
        source: ModuleSource,
        make: impl FnOnce() -> (Module, Option<Wanted<'a>>),
    ) -> Result<Executable> {
        let (mut programs, key) = (self.setup.cache.lock(), self.key(source));
        if let Some(known) = programs.get(&key) {
            return Ok(known.clone());
        }
        let (module, wanted) = make();
        let executable = Executable(Arc::new(Compiled::new(module, wanted, &self.setup, &self.conditions)?));
        Ok(programs.entry(key).or_insert(executable).clone())
    }

    /// How many programs it has compiled, with the sessions that share them.
    pub fn compilations(&self) -> usize {
        self.setup.compilations()
    }

    fn key(&self, source: ModuleSource) -> ProgramKey {
        let super::Conditions { chip, numerics, timing_only, computes_small, .. } = &self.conditions;
        ProgramKey {
            source,
            cores: Vec::new(),
            chip: chip.fingerprint(),
            numerics: *numerics,
            timing_only: *timing_only,
            computes_small: *computes_small,
        }
    }
}

impl super::Setup {
    pub fn compilations(&self) -> usize {
        self.cache.lock().len()
    }
}

impl Cache {
    fn lock(&self) -> std::sync::MutexGuard<'_, FxHashMap<ProgramKey, Executable>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> Wanted<'a> {
    /// Of an HLO program: no result, and the operands of those `callbacks` that steer it.
    pub fn steering(module: &Module, callbacks: &'a [Callback], are_arguments_made_up: bool) -> Wanted<'a> {
        let operands = steering_operands(module, callbacks);
        Wanted {
            results: Vec::new(),
            sends: Box::new(move |name| operands.contains(name)),
            check: Box::new(move |steering| Ok(steering.check(are_arguments_made_up, tensor_size())?)),
        }
    }
}

impl Compiled {
    fn new(
        module: Module,
        wanted: Option<Wanted<'_>>,
        setup: &super::Setup,
        at: &super::Conditions,
    ) -> Result<Compiled> {
        let limits = &setup.options.limits;
        let compiled = compile(module, &at.chip, limits.copies)?;
        let (arguments, results) = border(&compiled.module, &at.chip);
        let (mut needed, mut small, mut is_required) = (None, Vec::new(), vec![true; arguments.len()]);
        if let Some(Wanted { results, sends, check }) = wanted {
            let mut slice = needed_values(&compiled.module, &results, &sends);
            check(Steering { module: &compiled.module, needed: &slice })?;
            is_required = slice.parameter_leaves();
            if at.computes_small {
                small = small_results(&compiled.module);
                slice = needed_values(&compiled.module, &Vec::from_iter(small.iter().map(Option::is_some)), &sends);
            }
            needed = Some(slice);
        }
        let is_needed =
            |computation, instruction| needed.as_ref().is_none_or(|it| it.contains(computation, instruction));
        let program = Program::new(compiled, at.numerics, &is_needed, limits.nesting)?;
        let depth = program.module().call_depth();
        Ok(Compiled {
            program: Arc::new(program),
            needed,
            small,
            is_required,
            arguments,
            results,
            depth,
            untimed: None,
            warnings: Vec::new(),
        })
    }
}

/// The arrays of the arguments, and of the results.
fn border(module: &Module, chip: &Chip) -> (Vec<ArrayInfo>, Vec<ArrayInfo>) {
    let entry = module.entry();
    let arguments = entry.parameters.iter().flat_map(|&parameter| {
        let (parameter, user_name) = (&entry[parameter], &entry[parameter].metadata.op_name);
        let name = if user_name.is_empty() { &parameter.name } else { user_name };
        parameter.shape.arrays().into_iter().map(|array| ArrayInfo::new(array, name.clone(), chip))
    });
    let name = |number| smol_str::format_smolstr!("result {number} of {}", module.name);
    let results = entry.result_shape().arrays().into_iter().enumerate();
    (arguments.collect(), results.map(|(number, array)| ArrayInfo::new(array, name(number), chip)).collect())
}
