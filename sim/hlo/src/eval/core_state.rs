//! What an instruction can learn of the core that runs it: its numbers, and its random streams.

use std::sync::{Mutex, PoisonError};

use tpusim_tensor::random::philox4x32;

use crate::Module;

/// What decides the values of `rng` in one launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seed {
    pub run: u64,
    pub step: u64,
}

/// One core during one launch.
#[derive(Debug, Default)]
pub struct CoreState {
    pub(super) replica: u32,
    pub(super) partition: u32,
    seed: Seed,
    /// By stream. Each counts for itself, so the order of independent instructions changes no value.
    draws: Mutex<Vec<u64>>,
}

impl Clone for CoreState {
    fn clone(&self) -> CoreState {
        let draws = self.draws.lock().unwrap_or_else(PoisonError::into_inner).clone();
        CoreState { draws: Mutex::new(draws), ..*self }
    }
}

impl CoreState {
    pub fn new(module: &Module, core: usize, seed: Seed) -> CoreState {
        let (replica, partition) = ((core / module.num_partitions) as u32, (core % module.num_partitions) as u32);
        CoreState { replica, partition, seed, draws: Mutex::default() }
    }

    /// A state of Philox that no other draw, core, step or seed has.
    pub(super) fn draw(&self, stream: u32) -> [u64; 3] {
        let (mut draws, index) = (self.draws.lock().unwrap_or_else(PoisonError::into_inner), stream as usize);
        if draws.len() <= index {
            draws.resize(index + 1, 0);
        }
        draws[index] += 1;
        let Seed { run, step } = self.seed;
        let words = philox4x32([step as u32, self.replica, self.partition, stream], [run as u32, (run >> 32) as u32]);
        [u64::from(words[0]) << 32 | u64::from(words[1]), 0, draws[index] ^ u64::from(words[2]) << 32]
    }
}
