//! The program that embeds tpusim, as a run sees it.

use std::fmt::Debug;

use tpusim_machine::{Port, Trip};

use crate::{Array, FrameworkOp, Operand};

/// Hears from a run, may stop it, and lends it functions. It is called on the thread that simulates, in the order of
/// simulated time.
pub trait Caller: Debug + Send + Sync {
    /// The host has printed this.
    fn print(&self, _text: &str) {}

    /// Asked many times a second, and by the threads that compute too.
    fn should_stop(&self) -> bool {
        false
    }

    /// The channels of an HLO module that [`call`](Caller::call) serves, in place of a recording.
    fn callbacks(&self) -> &[Callback] {
        &[]
    }

    /// Runs the function that `name` stands for: a `PyFunc` node's token, or the key of a callback's first operand.
    /// An error fails the run. With `timing_only` a function is called only if it steers control flow or shapes, and a
    /// benchmark calls none.
    fn call(&self, name: &str, _operands: &[Array]) -> Result<Vec<Array>, String> {
        Err(format!("the caller has no function `{name}`"))
    }

    /// Runs a host op of a [`Routine`](crate::Routine) that tpusim leaves to the framework.
    fn run_op(&self, _op: FrameworkOp) -> Result<Vec<Operand>, String> {
        Err("the caller runs no ops".into())
    }

    /// The next values that were enqueued for a core, outside the routine that it runs.
    fn infeed(&self, core: usize) -> Result<Vec<Array>, String> {
        Err(format!("nothing enqueues an infeed for core {core}"))
    }

    /// Takes a value that a core has put on its outfeed, and that the routine doesn't dequeue.
    fn outfeed(&self, _core: usize, _value: Array) -> Result<(), String> {
        Ok(())
    }
}

/// The keys of one callback's channels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Callback {
    pub(crate) operands: Vec<String>,
    pub(crate) results: Vec<String>,
}

impl Callback {
    /// It is called once a value has come on each of `operands`, so it needs at least one.
    pub fn new(operands: Vec<String>, results: Vec<String>) -> Callback {
        Callback { operands, results }
    }

    pub(crate) fn of_trip(trip: &Trip) -> Callback {
        let names = |ports: &[Port]| ports.iter().map(|port| port.name.whole.to_string()).collect();
        Callback::new(names(&trip.sends), names(&trip.replies))
    }
}
