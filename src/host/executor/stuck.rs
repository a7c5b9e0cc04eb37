//! The host's side of the story when nothing moves: who waits, and what became of a channel's other end.

use rustc_hash::FxHashSet;
use tpusim_machine::{ChannelName, Ticket};

use super::control::Calls;
use super::{Action, DONE, Executor, Progress};
use crate::diagnose::{Blocker, HostSide, HostWait, Partner, in_loop};
use crate::graph::{CallKind, Name};
use crate::ops::Value;
use crate::plan::{PlanId, Transfer};
use crate::suggest::did_you_mean;
use crate::units::count;

/// The way from the root to a task: at each level a task, and which of its functions leads on.
type Path = Vec<(u32, usize)>;

impl<'a> Executor<'a, '_> {
    /// A running task for messages: its node, replica, and the loops and branches around it.
    pub(super) fn whereabouts(&self, ticket: Ticket) -> String {
        let (plan, task) = self.task(ticket);
        let mut places = Vec::new();
        let callers =
            std::iter::successors(self.frames[ticket.0 as usize].caller, |at| self.frames[at.0 as usize].caller);
        for caller in callers.take(8) {
            let ((plan, task), Some(calls)) = (self.task(caller), self.calls_of(caller)) else { continue };
            let name = plan.node(task).user_name();
            match task.action {
                Action::Call(CallKind::Call, _) => {}
                Action::Call(kind @ (CallKind::If | CallKind::Case), _) => {
                    places.push(format!(", in {} of `{name}`", branch_name(kind, calls.latest)));
                }
                _ => places.push(in_loop(name, calls.trips)),
            }
        }
        let replica = self.replica(ticket).map(|(replica, _)| format!(" of replica {replica}")).unwrap_or_default();
        format!("host node {}{replica}{}", plan.node(task), places.concat())
    }

    fn calls_of(&self, ticket: Ticket) -> Option<&Calls> {
        match &self.frames[ticket.0 as usize].progress[ticket.1 as usize] {
            Progress::Calling(calls) => Some(calls),
            _ => None,
        }
    }

    fn pending(&self, ticket: Ticket) -> u32 {
        self.frames[ticket.0 as usize].pending[ticket.1 as usize]
    }

    fn wait_of(&self, ticket: Ticket) -> Option<HostWait> {
        let Progress::Transferring(ends) = &self.frames[ticket.0 as usize].progress[ticket.1 as usize] else {
            return None;
        };
        let awaited = ends.received.iter().position(|value| matches!(value, Value::Nothing))?;
        let is_nested = self.frames[ticket.0 as usize].caller.is_some();
        let who = self.whereabouts(ticket) + if is_nested { "," } else { "" };
        Some(HostWait { who, channel: ends.channels[awaited] })
    }

    /// An unfinished task that a task's edges come from.
    fn unfinished_source(&self, ticket: Ticket) -> Option<Ticket> {
        let plan = self.task(ticket).0;
        let leads_to_it =
            |task: &&super::Task| plan.edges[task.edges.clone()].iter().any(|edge| edge.task == Some(ticket.1));
        let unfinished = (0..).zip(&plan.tasks).filter(|&(index, _)| self.pending(Ticket(ticket.0, index)) != DONE);
        unfinished.into_iter().find(|(_, task)| leads_to_it(task)).map(|(index, _)| Ticket(ticket.0, index))
    }

    /// What an unfinished task comes down to waiting for.
    fn blocker(&self, mut ticket: Ticket) -> Option<Blocker> {
        let mut seen = FxHashSet::default();
        while seen.insert((ticket.0, ticket.1)) {
            ticket = match (self.pending(ticket), &self.task(ticket).1.action) {
                (1.., _) => self.unfinished_source(ticket)?,
                (0, Action::Execute { .. }) => {
                    let site = self.launches.iter().find(|site| site.executes.contains(&Some(ticket)))?;
                    let place = site.executes.iter().position(|&execute| execute == Some(ticket))?;
                    return Some(Blocker::Launch {
                        cluster: site.cluster.name.clone(),
                        core: site.cluster.cores[place],
                    });
                }
                (0, Action::Transfer(_)) => return self.wait_of(ticket).map(Blocker::Receive),
                (0, _) => {
                    let calls = self.calls_of(ticket)?;
                    let frame = (*calls.frames.get(calls.latest)?)?;
                    Ticket(frame, self.frames[frame as usize].pending.iter().position(|&count| count == 0)? as u32)
                }
            };
        }
        None
    }

    /// Every transfer that the running entry can reach, with a way to it.
    fn transfers(&self) -> Vec<(&'a Transfer, Path)> {
        let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
        let mut pending: Vec<(PlanId, Path)> = vec![(self.frames[self.root as usize].id, Vec::new())];
        while let Some((id, path)) = pending.pop() {
            for (index, task) in (0..).zip(&self.around.plans.plans[id].tasks) {
                let through = |which| path.iter().copied().chain([(index, which)]).collect();
                if let Action::Transfer(transfer) = &task.action {
                    found.push((&**transfer, through(0)));
                }
                let children = task.action.children().iter().enumerate().filter(|&(_, &child)| seen.insert(child));
                pending.extend(children.map(|(which, &child)| (child, through(which))));
            }
        }
        found
    }

    fn name_at(&self, path: &[(u32, usize)]) -> String {
        let mut plan = self.frames[self.root as usize].plan;
        for &(task, which) in &path[..path.len() - 1] {
            plan = &self.around.plans.plans[plan.tasks[task as usize].action.children()[which]];
        }
        format!("host node {}", plan.node(&plan.tasks[path[path.len() - 1].0 as usize]))
    }

    /// Follows a path as far as execution has.
    fn fate(&self, path: &[(u32, usize)]) -> Partner {
        let (who, mut frame, mut why) = (self.name_at(path), self.root, "has already run".to_string());
        let mut holder = None;
        for &(task, which) in path {
            let ticket = Ticket(frame, task);
            let ((plan, task), calls) = (self.task(ticket), self.calls_of(ticket));
            let (name, is_done) = (plan.node(task).user_name(), self.pending(ticket) == DONE);
            let on_path = calls.filter(|calls| calls.latest == which && self.pending(ticket) == 0);
            match (&task.action, calls) {
                _ if !is_done && on_path.is_none() => return Partner::Blocked { who, on: self.blocker(ticket) },
                (Action::Call(kind @ (CallKind::If | CallKind::Case), _), Some(calls)) if calls.latest != which => {
                    let (own, taken) = (branch_name(*kind, which), branch_name(*kind, calls.latest));
                    let told_on = self.told_on(ticket);
                    let told = told_on.as_ref().map(|key| format!(", as the device told it on `{key}`"));
                    let why =
                        format!("lies in {own} of `{name}`, and the host took {taken}{}", told.unwrap_or_default());
                    return Partner::OnOtherBranch { who, why, branch: name.clone(), told_on };
                }
                (Action::Call(CallKind::While, _) | Action::Loop { .. }, Some(calls)) if is_done => {
                    let why = format!("lies in `{name}`, which the host has left after {}", count(calls.trips, "trip"));
                    return Partner::AfterLoop { who, why };
                }
                (_, Some(calls)) => frame = calls.frames[which].unwrap_or(frame),
                (Action::Transfer(_), _) if !self.frames[frame as usize].dead[ticket.1 as usize] => {}
                _ => why = "is on a branch that the host did not take".into(),
            }
            holder = holder.or((!is_done).then_some(ticket));
            if calls.is_none() {
                break;
            }
        }
        // In a loop that is still going, it has run on this trip and could again on the next.
        match holder.and_then(|holder| self.blocker(holder)) {
            Some(on) => Partner::Blocked { who, on: Some(on) },
            None => Partner::Spent { who, why },
        }
    }

    /// The key on which a branch's selector came, if it came from the device.
    fn told_on(&self, ticket: Ticket) -> Option<Name> {
        let (plan, task) = self.task(ticket);
        let selector = plan.node(task).inputs.first().map(|input| &plan.function.body[input.node]);
        selector?.mark("key").cloned()
    }
}

impl HostSide for Executor<'_, '_> {
    fn waits(&self) -> Vec<HostWait> {
        let tickets = (0..)
            .zip(&self.frames)
            .flat_map(|(index, frame)| (0..frame.pending.len() as u32).map(move |task| Ticket(index, task)));
        tickets.filter_map(|ticket| self.wait_of(ticket)).collect()
    }

    fn partner(&self, channel: &ChannelName) -> Partner {
        let mut transfers = self.transfers();
        transfers.retain(|(transfer, _)| transfer.direction == channel.direction);
        let keys: Vec<Name> = transfers.iter().map(|(transfer, _)| transfer.key()).collect();
        transfers.retain(|(transfer, _)| transfer.key() == channel.key);
        let on_core = transfers.iter().filter(|(transfer, _)| transfer.core.is_none_or(|core| core == channel.core));
        let fates = on_core.map(|(transfer, path)| match transfer.types.len() {
            count if transfer.key.is_some() && count.max(1) <= channel.index => {
                Partner::Fewer { who: self.name_at(path), count }
            }
            _ => self.fate(path),
        });
        let telling = fates.min_by_key(|fate| matches!(fate, Partner::Spent { .. }));
        telling.unwrap_or_else(|| match transfers.first() {
            Some((transfer, path)) => Partner::OtherCore { who: self.name_at(path), core: transfer.core.unwrap_or(0) },
            None => Partner::Missing { hint: did_you_mean(&channel.key, keys.iter().map(Name::as_str)) },
        })
    }
}

fn branch_name(kind: CallKind, index: usize) -> String {
    crate::diagnose::branch_name(index, kind == CallKind::If)
}
