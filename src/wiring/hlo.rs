//! Finds the transfers of an HLO module.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use tpusim_hlo::{ArrayShape, Computation, ComputationId, Instruction, Module, Op, ValueName};
use tpusim_machine::Direction;

use super::races::{self, Precedence};
use super::{Carried, Side, WiredEnd, WiredSite, Wiring};
use crate::graph::{PartialShape, Type};

pub(super) fn check(module: &Module) -> Wiring {
    let (reached, all_cores) = (module.reachable_computations(), Arc::from_iter(0..module.cores()));
    let (mut ends, mut callers) = (Vec::new(), vec![Vec::new(); module.computations.len()]);
    let mut of_callbacks = Vec::new();
    let mut is_certain = vec![false; module.computations.len()];
    is_certain[module.entry.index()] = true;
    // Callers come after their callees.
    for (id, computation) in module.computations.iter().rev().filter(|&(id, _)| reached.contains(id)) {
        for (node, instruction) in computation.instructions.values().enumerate() {
            let site = WiredSite { body: id.index(), node };
            for (which, callee) in instruction.op.callees().into_iter().enumerate() {
                callers[callee.index()].push(site);
                let always = which == 0 && !matches!(instruction.op, Op::Conditional { .. });
                is_certain[callee.index()] |= always && is_certain[id.index()];
            }
            if let Some(end) = end_of(computation, instruction, site, is_certain[id.index()], &all_cores) {
                ends.push(end);
                of_callbacks.push(is_jax_callback(instruction));
            }
        }
    }
    let mut wiring = Wiring::default();
    let order = |body| Some(precedence(&module.computations[ComputationId::new(body)]));
    let rivals = ends.iter().zip(of_callbacks).filter(|&(_, of_callback)| !of_callback).map(|(end, _)| end);
    races::check(rivals, &callers, order, &mut wiring);
    Wiring { ends, ..wiring }
}

/// JAX gives each callback channels of its own. Only calls of that one callback share them, and their order is not the
/// user's to choose.
fn is_jax_callback(transfer: &Instruction) -> bool {
    transfer.frontend_attribute("_xla_host_transfer_handler_name").is_some_and(|name| name == "pjrt_rendezvous")
}

fn end_of(
    within: &Computation,
    at: &Instruction,
    site: WiredSite,
    is_certain: bool,
    all: &Arc<[usize]>,
) -> Option<WiredEnd> {
    let (direction, carried) = match at.op {
        Op::Send(_) | Op::Outfeed => (Direction::ToHost, &within[at.operands[0]].shape),
        Op::Recv(_) | Op::Infeed => (Direction::ToDevice, at.shape.as_tuple()?.first()?),
        _ => return None,
    };
    let transfer = if let Op::Send(transfer) | Op::Recv(transfer) = &at.op { Some(transfer) } else { None };
    let name = transfer.map_or_else(|| ValueName::of_feed(direction).into(), |transfer| transfer.name.clone());
    let value =
        |array: &ArrayShape| Carried { value_type: Type::Tensor(array.dtype), shape: PartialShape::known(&array.dims) };
    Some(WiredEnd {
        side: Side::Device,
        direction,
        key: name.key.clone(),
        first: name.index,
        values: carried.arrays().into_iter().map(value).collect(),
        cores: all.clone(),
        who: at.describe(),
        is_certain,
        is_feed: transfer.is_none(),
        scope: None,
        site,
    })
}

fn precedence(computation: &Computation) -> Precedence {
    let sources = computation.instructions.values().map(|it| it.inputs().map(EntityRef::index).collect());
    Precedence { place: (0..computation.instructions.len()).collect(), sources: sources.collect() }
}
