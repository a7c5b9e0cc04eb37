//! Running an HLO module: its arguments, its results, and its cores.

use std::sync::Arc;

use tpusim_hlo::steering::Steering;
use tpusim_hlo::{ArrayShape, Labels, Module, Value};
use tpusim_machine::Payload;
use tpusim_tensor::Setting;

use super::recording::{Player, Recording, narrowed};
use super::{Observers, Outputs, feeds};
use crate::division::Division;
use crate::error::bail;
use crate::graph::PartialShape;
use crate::model::ModuleSource;
use crate::session::{Callbacks, Executable, Session, Wanted, Watch};
use crate::suggest::did_you_mean;
use crate::{Caller, Error, ErrorKind, Options, Result, Tensor, trips};

#[derive(Clone)]
pub(crate) struct HloJob {
    checked: Arc<Checked>,
    /// By array of the parameters: what was fed.
    arguments: Vec<Option<Tensor>>,
    recording: Recording,
}

/// What all calls of a module share.
struct Checked {
    /// As the user gave it.
    written: Module,
    division: Option<Division>,
    /// The module with its calls inlined and the trips of its loops, if some are given.
    with_trips: Option<Module>,
    /// Why its times and its peak would not be its own.
    untimed: Option<String>,
    source: ModuleSource,
}

impl HloJob {
    pub fn new(module: Module, options: &Options) -> Result<HloJob> {
        let for_graphs = [
            (Setting::Targets, !options.targets.is_empty()),
            (Setting::Inits, !options.inits.is_empty()),
            (Setting::Signature, options.signature.is_some()),
        ];
        if let Some((setting, _)) = for_graphs.iter().find(|(_, is_given)| *is_given) {
            bail!("{setting} is for TensorFlow models, and this is HLO; leave it out");
        }
        let division = Division::of(&module, options)?;
        let own = division.as_ref().map_or(&module, |division| &division.module);
        tpusim_hlo::check_runnable(own, options.timing_only)?;
        let (with_trips, untimed) = (trips::given_to_module(own, options)?, tpusim_hlo::why_untimed(own));
        let checked = Arc::new(Checked { written: module, division, with_trips, untimed, source: ModuleSource::new() });
        Ok(HloJob { checked, arguments: Vec::new(), recording: Recording::default() })
    }

    /// With the feeds of these options.
    pub(super) fn fed(&self, options: &Options, notes: &mut Vec<String>) -> Result<HloJob> {
        let (mut given, shapes) = (feeds::by_name(options.feeds.as_deref()), self.feed_shapes());
        let (mut arguments, labels) = (Vec::new(), self.labels());
        for (number, shape) in shapes.iter().enumerate() {
            let (name, positional) = (labels.argument(number), labels.positional(number));
            let feed = match (given.swap_remove(name.as_str()), given.swap_remove(positional.as_str())) {
                (Some(_), Some(_)) => bail!("the feeds `{name}` and `{positional}` are one argument; give only one"),
                (named, placed) => named.or(placed),
            };
            let dims = PartialShape::known(&shape.dims);
            arguments.push(feed.map(|feed| feeds::fit(&name, feed, shape.dtype, &dims, notes)).transpose()?);
        }
        // What is left of an exported function's arguments, it does not use.
        given.retain(|name, _| !labels.has_argument(name));
        let strays = Vec::from_iter(given.keys().copied().filter(|name| !name.starts_with("recv/")));
        // The file has the places of those, but not their names.
        if strays.len() <= labels.arguments.len().saturating_sub(shapes.len()) && arguments.iter().all(Option::is_some)
        {
            notes.extend(strays.iter().map(|name| format!("The function does not use the feed `{name}`.")));
            given.retain(|name, _| !strays.contains(name));
        }
        if let Some(stray) = given.keys().find(|name| !name.starts_with("recv/")) {
            let names: Vec<String> = (0..shapes.len()).map(|number| labels.argument(number)).collect();
            let (hint, first) = (did_you_mean(stray, names.iter().map(String::as_str)), labels.argument(0));
            bail!(
                "the feed `{stray}` is none of the module's {} arguments (`{first}`, ...) and no `recv/KEY/N`{hint}",
                names.len()
            );
        }
        if options.feeds.is_none() && !options.timing_only && !shapes.is_empty() {
            notes.push(feeds::seeded_note(options.seed));
        }
        let recording = Recording::new(given, options.feeds.is_none())?;
        Ok(HloJob { checked: self.checked.clone(), arguments, recording })
    }

    fn labels(&self) -> &Labels {
        &self.checked.written.labels
    }

    /// What each core runs.
    pub(super) fn module(&self) -> &Module {
        self.checked.division.as_ref().map_or(&self.checked.written, |division| &division.module)
    }

    /// How many cores the leading axis of a feed or an output has.
    fn stacked_cores(&self) -> usize {
        if self.checked.division.is_some() { 1 } else { self.module().cores() }
    }

    fn feed_shapes(&self) -> Vec<ArrayShape> {
        let stacked = |shape: &ArrayShape| ArrayShape::new(shape.dtype, &with_cores(&shape.dims, self.stacked_cores()));
        argument_shapes(&self.checked.written).into_iter().map(stacked).collect()
    }

    pub(super) fn untimed(&self) -> Option<&str> {
        self.checked.untimed.as_deref()
    }

    fn compile(&self, session: &Session) -> Result<Executable> {
        let callbacks = session.setup.options.caller.as_deref().map(Caller::callbacks).unwrap_or_default();
        session.compile_source(self.checked.source, || {
            let module = self.checked.with_trips.as_ref().unwrap_or(self.module());
            let wanted = || Wanted::steering(module, callbacks, self.recording.is_seeded);
            (module.clone(), session.conditions.timing_only.then(wanted))
        })
    }

    /// Each core's parameters.
    fn parameters(&self, executable: &Executable, seed: u64) -> Result<Vec<Vec<Value>>> {
        let compiled = &executable.0;
        let (cores, is_needed) =
            (self.module().cores(), compiled.needed.as_ref().map(|needed| needed.parameter_leaves()));
        let (mut arrays, mut unfed, mut first_unfed) = (Vec::new(), Vec::new(), None);
        for (number, (fed, shape)) in self.arguments.iter().zip(self.feed_shapes()).enumerate() {
            let name = self.labels().argument(number);
            arrays.push(match fed {
                _ if is_needed.as_ref().is_some_and(|is_needed| !is_needed[number]) => None,
                Some(fed) => Some(fed.clone()),
                None if !self.recording.is_seeded => {
                    unfed.push(name);
                    first_unfed.get_or_insert(number);
                    None
                }
                None => Some(feeds::seeded(seed, &name, shape.dtype, &shape.dims)?),
            });
        }
        if let Some(number) = first_unfed {
            let steering =
                compiled.needed.as_ref().map(|needed| Steering { module: compiled.program.module(), needed });
            let why = steering.map(|steering| format!(". {}", steering.what_argument_steers(number)));
            bail!("{}{}", feeds::missing(&unfed), why.unwrap_or_default());
        }
        if arrays.iter().all(Option::is_none) && is_needed.is_some() {
            return Ok(vec![Vec::new(); cores]);
        }
        if let Some(division) = &self.checked.division {
            for (number, array) in arrays.iter_mut().enumerate() {
                let dims = with_cores(&argument_shapes(&division.module)[number].dims, division.module.cores());
                *array = array.as_ref().map(|whole| division.blocks(number, whole).reshaped(&dims));
            }
        }
        Ok(self.by_core(&arrays))
    }

    /// Each core's parameters, from the arrays of all.
    pub fn by_core(&self, arrays: &[Option<Tensor>]) -> Vec<Vec<Value>> {
        let (entry, cores) = (self.module().entry(), self.module().cores());
        let of_core = |core: usize| {
            let share = |array: &Option<Tensor>| {
                array.as_ref().map_or(Value::Absent, |all| Value::Array(share(all, core, cores)))
            };
            let mut leaves = arrays.iter().map(share);
            entry.parameters.iter().map(|&parameter| Value::from_leaves(&entry[parameter].shape, &mut leaves)).collect()
        };
        (0..cores).map(of_core).collect()
    }

    /// Every argument, as it is fed or filled from this seed.
    pub fn inputs(&self, seed: u64) -> Result<Vec<(String, Tensor)>> {
        let input = |(number, (fed, shape)): (usize, (&Option<Tensor>, &ArrayShape))| {
            let (name, dims) = (self.labels().argument(number), with_cores(&shape.dims, self.module().cores()));
            let array = fed.clone().map_or_else(|| feeds::seeded(seed, &name, shape.dtype, &dims), Ok)?;
            Ok((name, array))
        };
        self.arguments.iter().zip(argument_shapes(self.module())).enumerate().map(input).collect()
    }

    /// The host's reply of this number, as it is recorded or filled from this seed.
    pub fn reply(&self, key: &str, number: usize, core: usize, expected: &ArrayShape, seed: u64) -> Result<Tensor> {
        let name = super::recorded_name("recv", key, number, core);
        match self.recording.replies(&key.into(), core).get(number) {
            Some(reply)
                if let reply = narrowed(reply, expected)
                    && Payload::Data(reply.clone()).fits(expected) =>
            {
                Ok(reply)
            }
            None if self.recording.is_seeded => feeds::seeded(seed, &name, expected.dtype, &expected.dims),
            _ => Err(Error::new(ErrorKind::Transfer, format!("the feeds have no `{name}` of {expected}"))),
        }
    }

    pub(super) fn run(&self, session: &mut Session, observers: Observers, watch: &mut Watch<'_>) -> Result<Outputs> {
        let (options, conditions) = (session.setup.options.clone(), session.conditions.clone());
        if let Some(reason) = self.untimed().filter(|_| conditions.is_rehearsal) {
            return Err(tpusim_hlo::untimed(reason).into());
        }
        let executable = self.compile(session)?;
        let callbacks = Callbacks::new(options.caller.as_deref(), &executable, conditions.is_rehearsal)?;
        let parameters = self.parameters(&executable, conditions.seed)?;
        let (mut player, mut results) = (Player::new(&self.recording, callbacks, &conditions), Vec::new());
        session.machine.observe(observers);
        for _ in 0..conditions.steps {
            results.clear();
            results = session.launch_on_values(&executable, parameters.clone(), &mut player, watch)?;
            session.end_step();
            watch.steps_done += 1;
        }
        let mut outputs = self.results(&results, conditions.timing_only)?;
        outputs.extend(player.finish()?);
        select(outputs, &options.fetches, self.labels())
    }

    pub fn results(&self, by_core: &[Value], timing_only: bool) -> Result<Outputs> {
        let tensors: Vec<Vec<Tensor>> = by_core.iter().filter(|_| !timing_only).map(Value::tensors).collect();
        let shapes = self.checked.written.entry().result_shape().arrays().into_iter().enumerate();
        let output = |(number, shape): (usize, &ArrayShape)| {
            let (name, shares) =
                (self.labels().result(number), tensors.iter().filter_map(|own| own.get(number)).collect::<Vec<_>>());
            let payload = match shares[..] {
                [] => Payload::Shape(ArrayShape::new(shape.dtype, &with_cores(&shape.dims, self.stacked_cores()))),
                _ if let Some(division) = &self.checked.division => {
                    Payload::Data(division.join(number, &shares, &shape.dims))
                }
                [only] => Payload::Data(only.clone()),
                [first, ..] if shares.iter().any(|share| share.dims() != first.dims()) => {
                    bail!("`{name}` has different sizes on different cores, so it is not one array")
                }
                [first, ..] => {
                    let bytes: Vec<&[u8]> = shares.iter().map(|share| share.bytes()).collect();
                    Payload::Data(Tensor::from_bytes(
                        shape.dtype,
                        &with_cores(first.dims(), shares.len()),
                        &bytes.concat(),
                    ))
                }
            };
            Ok((name, payload))
        };
        shapes.map(output).collect()
    }
}

pub(crate) fn argument_shapes(module: &Module) -> Vec<&ArrayShape> {
    let entry = module.entry();
    entry.parameters.iter().flat_map(|&parameter| entry[parameter].shape.arrays()).collect()
}

pub(crate) fn with_cores(dims: &[usize], cores: usize) -> Vec<usize> {
    (cores > 1).then_some(cores).into_iter().chain(dims.iter().copied()).collect()
}

fn share(all: &Tensor, core: usize, cores: usize) -> Tensor {
    let size = all.bytes().len() / cores;
    if cores == 1 {
        all.clone()
    } else {
        Tensor::from_bytes(all.dtype(), &all.dims()[1..], &all.bytes()[core * size..][..size])
    }
}

/// A result that has a name may also be fetched by its number, and then keeps that.
fn select(mut outputs: Outputs, fetches: &[String], labels: &Labels) -> Result<Outputs> {
    for (number, (name, _)) in outputs.iter_mut().enumerate().take(labels.results.len()) {
        if let Some(numbered) = fetches.iter().find(|&fetch| *fetch == format!("out{number}")) {
            name.clone_from(numbered);
        }
    }
    let names = || outputs.iter().map(|(name, _)| name.as_str());
    if let Some(unknown) = fetches.iter().find(|fetch| names().all(|name| name != *fetch)) {
        bail!("the fetch `{unknown}` is no `outN` or `send/KEY/N` of this run{}", did_you_mean(unknown, names()));
    }
    Ok(outputs.into_iter().filter(|(name, _)| fetches.is_empty() || fetches.contains(name)).collect())
}
