//! Correct partitions are damaged in one place, and `verify` must catch each that then behaves differently.
//!
//! Whether it does is decided apart from `verify` and from the static check: the damaged partition and the sound one are
//! both simulated, and must give the very same outputs, variables and lines.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;
use tpusim_machine::Noise;

use super::generator::generate;
use super::{listing, model_of, saved, seeds};
use crate::graph::{Attr, Graph, Name, Node, NodeId, Program, Type, callees_first, functions_of, marks};
use crate::run::computed;
use crate::run::{Job, partition};
use crate::session::{Conditions, Relay};
use crate::{Array, DType, ErrorKind, Model, Options, VerifyOptions};

const TRIALS: u64 = 3;
const SCHEDULES: u64 = 3;

struct Mutation {
    name: &'static str,
    fits: fn(&Graph, &Node) -> bool,
    apply: fn(&mut Graph, NodeId),
}

const MUTATIONS: &[Mutation] = &[
    Mutation {
        name: "swap operands",
        fits: |_, node| {
            let types: Vec<Type> = node.attrs.get("Tinputs").unwrap_or_default();
            node.op == "Sub" && node.region().is_some() || types.len() > 1 && types[0] == types[1]
        },
        apply: |graph, id| graph[id].inputs.swap(0, 1),
    },
    Mutation {
        name: "swap keys",
        fits: |graph, node| twin(graph, node).is_some(),
        apply: |graph, id| {
            let twin = twin(graph, &graph[id]).unwrap();
            let [own, other] = [id, twin].map(|id| graph[id].mark("key").unwrap().clone());
            graph[id].attrs.set("key", other);
            graph[twin].attrs.set("key", own);
        },
    },
    Mutation {
        name: "drop a send",
        fits: |_, node| marks::is_host_send(&node.op) || node.op == "XlaSendToHost",
        apply: |graph, id| {
            let node = &mut graph[id];
            (node.op, node.controls, node.inputs) = ("NoOp".into(), node.sources().collect(), Default::default());
        },
    },
    Mutation {
        name: "drop a control edge",
        fits: |_, node| !node.controls.is_empty() && node.is_stateful(),
        apply: |graph, id| graph[id].controls = graph[id].controls[1..].into(),
    },
    Mutation {
        name: "change an ordinal",
        fits: |_, node| marks::is_host_transfer(&node.op),
        apply: |graph, id| {
            let is_zero = graph[id].attrs.find(marks::DEVICE_ORDINAL) == Some(&Attr::Int(0));
            graph[id].attrs.set(marks::DEVICE_ORDINAL, i64::from(is_zero));
        },
    },
    Mutation {
        name: "negate a predicate",
        fits: |_, node| node.op == "XlaSendToHost" && node.attrs.get("Tinput") == Ok(DType::Pred),
        apply: |graph, id| {
            let negation = Node::new("negation", "LogicalNot").with_inputs([graph[id].inputs[0]]);
            graph[id].inputs[0] = graph.add(negation).output(0);
        },
    },
];

/// Another host transfer like this one, on another key.
fn twin(graph: &Graph, node: &Node) -> Option<NodeId> {
    let is_alike = |other: &Node| {
        let ordinals = [node, other].map(|it| it.attrs.find(marks::DEVICE_ORDINAL));
        other.op == node.op && other.mark("key") != node.mark("key") && ordinals[0] == ordinals[1]
    };
    marks::is_host_transfer(&node.op).then(|| graph.iter().find(|(_, other)| is_alike(other)))?.map(|(id, _)| id)
}

fn mutate(sound: &Program, mutation: &Mutation, rng: &mut Pcg64Mcg) -> Option<Program> {
    let (library, is_run) = (&sound.library, |node: &Node| !marks::is_device_transfer(&node.op));
    let functions = callees_first(library, functions_of(&sound.graph, library, is_run), is_run);
    let graphs = functions.iter().map(|name| (Some(name), &library[name].body)).chain([(None, &sound.graph)]);
    let mut places: Vec<(Option<&Name>, NodeId)> = Vec::new();
    for (name, graph) in graphs {
        places.extend(graph.iter().filter(|(_, node)| (mutation.fits)(graph, node)).map(|(id, _)| (name, id)));
    }
    let (&(function, id), mut mutant) = (places.choose(rng)?, sound.clone());
    match function {
        Some(name) => (mutation.apply)(&mut Arc::make_mut(&mut mutant.library[name]).body, id),
        None => (mutation.apply)(&mut mutant.graph, id),
    }
    Some(mutant)
}

/// Outputs and variables, then sorted lines; nothing if the run fails.
type Behaviour = Option<(Vec<(String, Array)>, Vec<String>)>;

/// In each trial and order; nothing if it loops without end.
fn behaviours(model: &Model, options: &Options) -> Option<Vec<Behaviour>> {
    let Ok(job) = Job::unchecked(&model.loaded, options) else { return Some(Vec::new()) };
    let noises = || (1..=SCHEDULES).map(|seed| Noise::Scramble { seed }).chain([Noise::None]);
    let behave = |(seed, noise)| {
        let (conditions, mut relay) =
            (Conditions { seed, noise, patience: Some(1), ..job.setup.conditions() }, Relay::new(options));
        let simulation = job.simulate(conditions, Vec::new(), &mut relay);
        let outputs = match simulation.outcome {
            Ok(outputs) => computed(outputs, options),
            Err(error) => return (error.kind() != ErrorKind::Stopped).then_some(None),
        };
        let mut lines = relay.printed.unwrap_or_default();
        lines.sort();
        Some(Some(([outputs, Array::named(simulation.state.variables())].concat(), lines)))
    };
    (0..TRIALS).flat_map(|seed| noises().map(move |noise| (seed, noise))).map(behave).collect()
}

#[derive(Debug, Default)]
struct Score {
    /// Left out, since `verify` would run them until it is stopped.
    endless: usize,
    made: usize,
    changed: usize,
    caught: usize,
    /// Caught for printing the same lines in another order, which the oracle can't see.
    reordered: usize,
}

#[test]
fn every_mutant_that_behaves_differently_is_caught() {
    let (mut scores, mut faults) = (BTreeMap::<&str, Score>::new(), Vec::new());
    let how = VerifyOptions { trials: Some(TRIALS), schedules: SCHEDULES, tolerance: None, ..Default::default() };
    for seed in seeds("MUTATED_GRAPHS", 8) {
        let ((program, options), mut rng) = (generate(seed), Pcg64Mcg::seed_from_u64(seed));
        let original = model_of(program);
        let sound = partition(saved(&original), &options).unwrap().0;
        let expected = behaviours(&model_of(sound.clone()), &options).unwrap();
        assert!(!expected.is_empty() && expected.iter().all(Option::is_some), "seed {seed}");
        for mutation in MUTATIONS {
            let Some(mutant) = mutate(&sound, mutation, &mut rng).map(model_of) else { continue };
            let score = scores.entry(mutation.name).or_default();
            let Some(is_changed) = behaviours(&mutant, &options).map(|found| found != expected) else {
                score.endless += 1;
                continue;
            };
            let verdict = original.verify(Some(&mutant), &options, &how).map(|verification| verification.difference);
            let is_caught = verdict != Ok(None);
            let is_reordered = !is_changed && matches!(&verdict, Ok(Some(it)) if it.found == "the other order");
            score.made += 1;
            score.changed += usize::from(is_changed);
            score.caught += usize::from(is_changed && is_caught);
            score.reordered += usize::from(is_reordered);
            if is_changed != is_caught && !is_reordered {
                faults.push(format!(
                    "seed {seed}, {}: {verdict:?}\n{}",
                    mutation.name,
                    listing::print(&saved(&mutant).program)
                ));
            }
        }
    }
    scores.iter().for_each(|(name, score)| println!("{name}: {score:?}"));
    assert!(faults.is_empty(), "{} verdicts are wrong, such as {}", faults.len(), faults[0]);
    assert!(scores.values().map(|score| score.changed).sum::<usize>() >= MUTATIONS.len());
}
