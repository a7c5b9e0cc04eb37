//! The host's ends of the channels. A send never blocks, and a waiting receive holds no thread.

use smallvec::{SmallVec, smallvec};
use tpusim_machine::{ChannelId, Direction, Payload, Scope, Ticket};
use tpusim_tensor::{DType, Tensor};

use super::control::dereference;
use super::{Action, Ends, Executor, Progress};
use crate::error::bail;
use crate::ops::Value;
use crate::plan::{Transfer, checked_core};
use crate::{Error, Result};

/// A program key is opaque to the graph, so here it is just the launch's scope.
pub(super) fn program_key(scope: Scope) -> Value {
    Tensor::scalar(u64::from(scope.program) << 32 | u64::from(scope.site)).into()
}

/// A graph wired by hand may give any constant for a key, and means its first cluster.
pub(super) fn scope_of(key: &Value) -> Scope {
    match key {
        Value::Tensor(key) if key.dtype() == DType::U64 && key.len() == 1 => {
            let bits: u64 = key.as_slice()[0];
            Scope { site: bits as u32, program: (bits >> 32) as u32 }
        }
        _ => Scope::default(),
    }
}

/// The core that a transfer names by an input.
pub(super) fn ordinal(input: &Value) -> Result<usize> {
    match input.tensor()? {
        ordinal if ordinal.dtype().is_integer() && ordinal.len() == 1 => checked_core(ordinal.to_i64_vec()[0]),
        other => bail!("its ordinal should be one integer, not {}{:?}", other.dtype(), other.dims()),
    }
}

impl Executor<'_, '_> {
    pub(super) fn start_transfer(&mut self, ticket: Ticket, transfer: &Transfer) -> Result<()> {
        let (plan, task) = self.task(ticket);
        self.bind(ticket, transfer).map_err(|error| error.within(plan.node(task)))?;
        let frame = &mut self.frames[ticket.0 as usize];
        let Progress::Transferring(ends) = &mut frame.progress[ticket.1 as usize] else { unreachable!("just bound") };
        let inputs = &mut frame.slots[task.inputs.clone()];
        if transfer.direction == Direction::ToDevice {
            for (index, &channel) in ends.channels.iter().enumerate() {
                let payload = match std::mem::take(&mut inputs[index]) {
                    Value::Tensor(tensor) => Payload::Data(tensor),
                    Value::Shape(shape) => Payload::Shape(shape),
                    other => bail!("{} can send only tensors, not {}", plan.node(task), other.kind()),
                };
                self.session.machine.send(channel, payload);
            }
        } else if !ends.channels.is_empty() {
            (ends.missing, ends.received) = (ends.channels.len(), smallvec![Value::Nothing; ends.channels.len()]);
            for channel in SmallVec::<[ChannelId; 2]>::from_slice(&ends.channels) {
                if let Some(payload) = self.session.machine.receive(channel, ticket) {
                    self.received(ticket, channel, payload)?;
                }
            }
            return Ok(());
        }
        self.finish(ticket, &mut [])
    }

    /// Opens the channels that the task's key and ordinal name, unless they are those of the last time.
    fn bind(&mut self, ticket: Ticket, transfer: &Transfer) -> Result<()> {
        let inputs = self.inputs(ticket);
        dereference(inputs)?;
        let mut trailing = inputs.iter().rev();
        let core = transfer.core.map_or_else(|| ordinal(trailing.next().unwrap_or(&Value::Nothing)), Ok)?;
        let scope = trailing.next().filter(|_| transfer.key.is_some()).map_or(Scope::FEEDS, scope_of);
        if !matches!(self.progress(ticket), Progress::Transferring(ends) if ends.bound_to == (scope, core)) {
            let channels = transfer.channels(scope, core).map(|name| self.session.machine.open(name)).collect();
            let ends = Ends { bound_to: (scope, core), channels, received: smallvec![], missing: 0 };
            *self.progress(ticket) = Progress::Transferring(Box::new(ends));
        }
        Ok(())
    }

    pub(super) fn received(&mut self, ticket: Ticket, channel: ChannelId, payload: Payload) -> Result<()> {
        let (Action::Transfer(transfer), Progress::Transferring(ends)) =
            (&self.task(ticket).1.action, self.progress(ticket))
        else {
            unreachable!("only a transfer receives")
        };
        let is_awaited =
            |&index: &usize| ends.channels[index] == channel && matches!(ends.received[index], Value::Nothing);
        let index = (0..ends.channels.len()).find(is_awaited).expect("it was asked for");
        let (dtype, shape) = (transfer.types.get(index).copied(), transfer.shapes.get(index));
        if dtype.is_some_and(|dtype| dtype != payload.dtype())
            || shape.is_some_and(|shape| !shape.admits(payload.dims()))
        {
            let expected = format!("{}{}", transfer.types[index], shape.map(ToString::to_string).unwrap_or_default());
            let name = self.session.machine.channel(channel).name;
            let (core, sent, receiver) = (name.core, payload.shape(), self.whereabouts(ticket));
            let message =
                format!("the ends of {name} disagree: core {core} sent {sent}, but {receiver} expects {expected}");
            return Err(Error::transfer([&name.key], message));
        }
        ends.received[index] = match payload {
            Payload::Data(tensor) => Value::Tensor(tensor),
            Payload::Shape(shape) => Value::Shape(shape),
        };
        ends.missing -= 1;
        if ends.missing > 0 {
            return Ok(());
        }
        let mut received = std::mem::take(&mut ends.received);
        self.finish(ticket, &mut received)
    }
}
