//! Loops whose trips the user gives, so that a run for times alone needs none of the data that steers them.

use std::sync::Arc;

use tpusim_hlo::passes::inline_calls;
use tpusim_hlo::{ArrayShape, Module, Op};
use tpusim_tensor::limit::tensor_size;
use tpusim_tensor::setting::{Setting, Value};

use crate::error::bail;
use crate::graph::{Name, Node, Program};
use crate::suggest::did_you_mean;
use crate::{Error, Options, Result};

const MOST_NAMES_SHOWN: usize = 8;

/// A loop as the user names it: `NAME`, or `NAME@FUNCTION` where several have that name.
struct NamedLoop<Place> {
    name: Name,
    function: Name,
    place: Place,
}

impl<Place> NamedLoop<Place> {
    fn full_name(&self) -> String {
        format!("{}@{}", self.name, self.function)
    }
}

fn find<'a, Place>(loops: &'a [NamedLoop<Place>], wanted: &str) -> Result<&'a Place> {
    let found: Vec<_> = loops.iter().filter(|it| it.name == wanted || it.full_name() == wanted).collect();
    let names = || loops.iter().map(|it| it.name.as_str());
    let setting = Setting::Trips;
    match found[..] {
        [only] => Ok(&only.place),
        [] if loops.is_empty() => bail!("{setting} names `{wanted}`, but the model has no loop"),
        [] => {
            bail!("{setting} names `{wanted}`, but the loops are {}{}", listed(names()), did_you_mean(wanted, names()))
        }
        _ => {
            let names: Vec<String> = found.iter().map(|it| it.full_name()).collect();
            bail!("{setting} names `{wanted}`, as several loops are called; choose among {}", listed(&names))
        }
    }
}

fn listed(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(MOST_NAMES_SHOWN).map(|name| format!("`{name}`")).collect();
    shown.join(", ") + if names.next().is_some() { " and more" } else { "" }
}

/// A copy of the module whose loops know their trips, unless none are given. Its calls are inlined, so that its loops
/// have the names that messages give them.
pub(crate) fn given_to_module(module: &Module, options: &Options) -> Result<Option<Module>> {
    if options.trips.is_empty() {
        return Ok(None);
    }
    let (mut module, mut loops) = (module.clone(), Vec::new());
    inline_calls(&mut module, options.limits.copies)?;
    for id in module.reachable_computations().iter() {
        let computation = &module.computations[id];
        for (at, instruction) in computation.instructions.iter().filter(|(_, it)| matches!(it.op, Op::While { .. })) {
            loops.push(NamedLoop {
                name: instruction.name.clone(),
                function: computation.name.clone(),
                place: (id, at),
            });
        }
    }
    for (name, trips) in &options.trips {
        let &(id, at) = find(&loops, name)?;
        module.computations[id].instructions[at].given_trips = Some(*trips);
    }
    Ok(Some(module))
}

/// Makes each name in `trips` the user's name of its loop. All that the passes make of a loop keeps that name, and is
/// found by it.
pub(crate) fn name_in_graph(program: &mut Program, trips: &[(String, u64)]) -> Result<()> {
    if trips.is_empty() {
        return Ok(());
    }
    let is_loop = |node: &Node| matches!(&*node.op, "While" | "StatelessWhile" | "LoopCond");
    let functions = program.library.iter().map(|(name, function)| (Some(name), &function.body));
    let mut loops = Vec::new();
    for (function, graph) in [(None, &program.graph)].into_iter().chain(functions) {
        loops.extend(graph.iter().filter(|(_, node)| is_loop(node)).map(|(id, node)| NamedLoop {
            name: node.user_name().clone(),
            function: function.map_or("main".into(), Name::clone),
            place: (function.cloned(), id),
        }));
    }
    for (name, _) in trips {
        let (function, id) = find(&loops, name)?;
        let graph = match function {
            Some(function) => &mut Arc::make_mut(&mut program.library[function]).body,
            None => &mut program.graph,
        };
        graph[*id].origins = vec![name.into()];
    }
    Ok(())
}

/// Refuses to make up a graph's `inputs` if together they are over the limit on one tensor.
pub(crate) fn check_made_up(inputs: Vec<(&str, &ArrayShape)>) -> Result<()> {
    let bytes =
        |shape: &ArrayShape| shape.dims.iter().fold(shape.dtype.size(), |bytes, &size| bytes.saturating_mul(size));
    let total = inputs.iter().map(|(_, shape)| bytes(shape)).fold(0, usize::saturating_add);
    match inputs.iter().max_by_key(|(_, shape)| bytes(shape)) {
        Some((name, shape)) if tensor_size().is_passed_by(total) => {
            bail!(
                past = tensor_size(),
                "the inputs that would have to be made up are over {}; the largest is `{name}`, of {shape}",
                tensor_size()
            )
        }
        _ => Ok(()),
    }
}

/// If a graph's run for times alone met the limit on tensors, says which `loops` may be spared their values.
pub(crate) fn offered(error: Error, loops: &[Name]) -> Error {
    match loops.first() {
        _ if error.limit_passed() != Some(tensor_size()) => error,
        None => error.followed_by("\nIt steers a branch or a shape, so its values are needed"),
        Some(first) => error.followed_by(format!(
            "\nData steers the loop{} {}: `{}` gives the trips instead",
            if loops.len() > 1 { "s" } else { "" },
            listed(loops),
            Setting::Trips.at(Value::Entry(first)),
        )),
    }
}
