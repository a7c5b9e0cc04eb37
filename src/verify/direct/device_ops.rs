//! The ops of an interpreted cluster that no host has: its two borders, collectives, and the feed queues.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tpusim_machine::{Direction, Ticket};

use super::replicas::{BORDER_OP, CLUSTER_NUMBER, COPIED_ARGS, CORE, REPLICAS};
use crate::graph::transfer::{End, Side};
use crate::graph::{Node, marks};
use crate::ops::{self, Handle, Kernel, Resource, Value, Values};
use crate::plan::{Enclosing, Finished, ForeignCall, ForeignOps, ForeignRun, PlanId};
use crate::{Error, Result, Tensor};

pub(in crate::verify) struct DeviceOps;

impl ForeignOps for DeviceOps {
    fn claims(&self, node: &Node) -> bool {
        marks::is_cluster_call(&node.op)
            || [BORDER_OP, "Assert"].contains(&&*node.op)
            || ops::is_collective(&node.op)
            || End::of(node).iter().any(|end| end.is_feed)
    }

    fn begin_run(&self) -> Box<dyn ForeignRun> {
        Box::<Exchange>::default()
    }
}

/// Where the replicas meet each other and the host.
#[derive(Default)]
struct Exchange {
    meetings: FxHashMap<Meeting, Vec<Member>>,
    /// By core.
    feeds: FxHashMap<(usize, Direction), Feed>,
}

/// One collective of one cluster, which is the same in each replica.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Meeting {
    /// The frame that calls the replicas, and which of its clusters.
    cluster: (u32, usize),
    way_in: Vec<(PlanId, u32)>,
}

struct Member {
    replica: usize,
    ticket: Ticket,
    inputs: Vec<Tensor>,
}

#[derive(Default)]
struct Feed {
    values: VecDeque<Value>,
    /// With how many values each takes.
    takers: VecDeque<(Ticket, usize)>,
}

impl ForeignRun for Exchange {
    fn start(&mut self, mut call: ForeignCall<'_>) -> Result<Vec<Finished>> {
        let Enclosing { ticket, node, .. } = call.path[0];
        let outputs = match &*node.op {
            BORDER_OP => with_own_variables(node, call.inputs)?,
            // XLA compiles it to nothing.
            "Assert" if replica_call(&call.path).is_some() => Values::new(),
            "Assert" => Kernel::prepare(node)?.run(node, &mut call.inputs, None)?,
            op if marks::is_cluster_call(op) => call.inputs,
            op if ops::is_collective(op) => return self.join(call),
            _ => return self.use_feed(call),
        };
        Ok(vec![(ticket, outputs)])
    }
}

impl Exchange {
    fn join(&mut self, call: ForeignCall<'_>) -> Result<Vec<Finished>> {
        let (own, depth) = (call.path[0], on_device(&call.path)?);
        let (replica, way_in) = (call.path[depth], call.path[..depth].iter().map(|it| (it.plan, it.ticket.1)));
        let meeting =
            Meeting { cluster: (replica.ticket.0, replica.node.attrs.get(CLUSTER_NUMBER)?), way_in: way_in.collect() };
        // The only inputs that are no tensors are ordering tokens, which come last.
        let inputs = call.inputs.iter().filter_map(|input| input.tensor().ok().cloned()).collect();
        let members = self.meetings.entry(meeting.clone()).or_default();
        members.push(Member { replica: replica.node.attrs.get(marks::REPLICA_ID)?, ticket: own.ticket, inputs });
        if members.len() < replica.node.attrs.get(REPLICAS)? {
            return Ok(Vec::new());
        }
        let mut members = self.meetings.remove(&meeting).unwrap_or_default();
        members.sort_by_key(|member| member.replica);
        let (tickets, inputs): (Vec<_>, Vec<_>) = members.into_iter().map(|it| (it.ticket, it.inputs)).unzip();
        let results = ops::run_collective(own.node, &inputs, call.numerics)?;
        Ok(tickets.into_iter().zip(results).map(|(ticket, result)| (ticket, [result.into()].into())).collect())
    }

    /// Either end of an infeed or outfeed.
    fn use_feed(&mut self, mut call: ForeignCall<'_>) -> Result<Vec<Finished>> {
        let Enclosing { ticket, node, .. } = call.path[0];
        let end = End::of(node).remove(0);
        let core = match end.side {
            Side::Device => call.path[on_device(&call.path)?].node.attrs.get(CORE)?,
            Side::Host => match end.ordinal()? {
                Some(ordinal) => ordinal as usize,
                None => {
                    call.inputs.pop().unwrap_or_default().tensor()?.to_i64_vec().first().map_or(0, |&it| it as usize)
                }
            },
        };
        let (feed, mut finished) = (self.feeds.entry((core, end.direction)).or_default(), Vec::new());
        if end.is_send() {
            feed.values.extend(call.inputs);
            finished.push((ticket, Values::new()));
        } else {
            feed.takers.push_back((ticket, end.types()?.len()));
        }
        while let Some((taker, count)) = feed.takers.pop_front_if(|(_, count)| *count <= feed.values.len()) {
            finished.push((taker, feed.values.drain(..count).collect()));
        }
        Ok(finished)
    }
}

/// The place on the path of the call of a replica, unless a region comes first.
fn replica_call(path: &[Enclosing<'_>]) -> Option<usize> {
    path.iter().take_while(|it| it.node.region().is_none()).position(|it| it.node.attrs.contains(CLUSTER_NUMBER))
}

fn on_device(path: &[Enclosing<'_>]) -> Result<usize> {
    replica_call(path).ok_or_else(|| Error::invalid(format!("{} runs only on a TPU", path[0].node)))
}

/// Gives each replica its own copy of the variables that it shares with the first, whose updates alone are kept.
fn with_own_variables(border: &Node, mut arguments: Values) -> Result<Values> {
    let each = arguments.len() / border.attrs.get::<usize>(REPLICAS)?;
    let (first, others) = arguments.split_at_mut(each);
    for arg in border.attrs.get::<Vec<usize>>(COPIED_ARGS)?.into_iter().filter(|&arg| arg < each) {
        for own in others.iter_mut().skip(arg).step_by(each) {
            if let (Value::Resource(handle), Value::Resource(shared)) = (&*own, &first[arg])
                && handle == shared
                && let Ok(value) = handle.read()
            {
                *own = Value::Resource(Handle::anonymous(handle.name(), Resource::Variable(value)));
            }
        }
    }
    Ok(arguments)
}
