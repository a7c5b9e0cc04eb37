//! Orders instructions so that a core sends early, waits late, and works in between.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use tpusim_hlo::{CallKind, Computation, ComputationId, InstrId, Module, Op};

/// Reorders every computation that talks to the host or to other cores.
pub(super) fn overlap_waits(module: &mut Module) {
    let talkers = talkers(module);
    for id in talkers.iter() {
        let computation = &mut module.computations[id];
        let roles: Vec<WaitRole> =
            computation.instructions.values().map(|instruction| role(&instruction.op, &talkers)).collect();
        computation.reorder(&order(computation, &roles));
    }
}

/// The computations that send or wait, themselves or in a callee.
pub(super) fn talkers(module: &Module) -> EntitySet<ComputationId> {
    let mut talkers = EntitySet::new();
    for (id, computation) in &module.computations {
        if computation.instructions.values().any(|instruction| role(&instruction.op, &talkers) != WaitRole::Works) {
            talkers.insert(id);
        }
    }
    talkers
}

/// Numbers the stretches between sends and waits. Work that moved from one to another would delay a send, begin before
/// its operand has arrived, or leave the shadow of a trip to the host.
pub(super) fn epochs(computation: &Computation, talkers: &EntitySet<ComputationId>) -> SecondaryMap<InstrId, u32> {
    let (mut epochs, mut epoch) = (SecondaryMap::with_capacity(computation.instructions.len()), 0);
    for (id, instruction) in &computation.instructions {
        epoch += u32::from(role(&instruction.op, talkers) != WaitRole::Works);
        epochs[id] = epoch;
    }
    epochs
}

/// The computations that exchange values with the host or with other cores, themselves or in a callee.
pub(crate) fn communicators(module: &Module) -> EntitySet<ComputationId> {
    let mut communicators = EntitySet::new();
    for (id, computation) in &module.computations {
        let communicates = |op: &Op| matches!(op, Op::Collective(_)) || ends_overlap(op, &communicators);
        if computation.instructions.values().any(|instruction| communicates(&instruction.op)) {
            communicators.insert(id);
        }
    }
    communicators
}

/// Whether every plain collective before this op must have ended.
pub(crate) fn ends_overlap(op: &Op, communicators: &EntitySet<ComputationId>) -> bool {
    let calls_one = op.callees().iter().any(|&id| communicators.contains(id));
    calls_one || op.communicates() && !matches!(op, Op::Collective(_))
}

/// Whether a core may stand idle at this op until something arrives.
fn waits(op: &Op) -> bool {
    matches!(op, Op::RecvDone(_) | Op::Infeed | Op::CollectiveDone)
}

#[derive(Clone, Copy, PartialEq)]
enum WaitRole {
    Works,
    /// Sets something going elsewhere.
    Starts,
    Waits,
}

fn role(op: &Op, talkers: &EntitySet<ComputationId>) -> WaitRole {
    let calls_talker = op.call_kind() == CallKind::Sequential && op.callees().iter().any(|&id| talkers.contains(id));
    match op {
        _ if waits(op) || calls_talker => WaitRole::Waits,
        Op::Send(_) | Op::Outfeed | Op::CollectiveStart(_) => WaitRole::Starts,
        _ => WaitRole::Works,
    }
}

/// The waits keep their order and cut the computation into phases. Each instruction joins the earliest phase that its
/// operands allow, so whatever came before a wait still does, and no new deadlock is possible. Within a phase, what
/// leads to a send comes first.
fn order(computation: &Computation, roles: &[WaitRole]) -> Vec<InstrId> {
    let instructions = || computation.instructions.iter().zip(roles);
    let mut phase: SecondaryMap<InstrId, usize> = SecondaryMap::new();
    let (mut waits_seen, mut last_opaque) = (0, 0);
    let mut queue_phases = FxHashMap::default();
    for ((id, instruction), &role) in instructions() {
        phase[id] = instruction.inputs().map(|earlier| phase[earlier]).max().unwrap_or(0);
        if role == WaitRole::Waits {
            waits_seen += 1;
            phase[id] = waits_seen;
            last_opaque = if waits(&instruction.op) { last_opaque } else { waits_seen };
        } else if let Some(queue) = queue(&instruction.op) {
            // Channels are first in, first out, and a loop or branch may use any of them.
            let previous: &mut usize = queue_phases.entry(queue).or_default();
            *previous = phase[id].max(*previous).max(last_opaque);
            phase[id] = *previous;
        }
    }

    const LAST: usize = usize::MAX;
    let mut urgency: SecondaryMap<InstrId, usize> = SecondaryMap::with_default(LAST);
    for ((id, instruction), &role) in instructions().rev() {
        match role {
            WaitRole::Waits => urgency[id] = 0,
            _ if role == WaitRole::Starts || queue(&instruction.op).is_some() => urgency[id] = id.as_u32() as usize + 1,
            _ => {}
        }
        for earlier in instruction.inputs().filter(|&earlier| phase[earlier] == phase[id]) {
            urgency[earlier] = urgency[earlier].min(urgency[id]);
        }
    }

    let mut order: Vec<InstrId> = computation.instructions.keys().collect();
    order.sort_by_key(|&id| (phase[id], urgency[id]));
    order
}

/// The channel that an op takes its turn on.
fn queue(op: &Op) -> Option<(bool, Option<&str>)> {
    match op {
        Op::Send(transfer) => Some((true, Some(&transfer.name.whole))),
        Op::Recv(transfer) => Some((false, Some(&transfer.name.whole))),
        Op::Outfeed => Some((true, None)),
        _ => None,
    }
}
