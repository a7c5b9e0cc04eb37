//! What lies in each core's HBM: the live buffers, and beside them the program that runs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashSet;
use tpusim_machine::{Machine, Memory, Notice};

use crate::graph::Name;

const LARGEST_LISTED: usize = 8;
/// Observers hear the names of so many buffers at each launch, the largest first.
const MOST_ANNOUNCED: usize = 2048;

/// Clones share the books, so that a buffer can be dropped anywhere.
#[derive(Clone, Default)]
pub(crate) struct Ledger(Arc<Mutex<Books>>);

#[derive(Default)]
pub(crate) struct Books {
    cores: Vec<Account>,
    /// Of the core that has needed most, at that time.
    pub peak: Memory,
    /// A program has taken the peak's buffers, so they have the user's names.
    is_peak_named: bool,
}

#[derive(Default)]
struct Account {
    figures: HbmUse,
    /// The largest first.
    buffers: BTreeMap<BufferEntry, Name>,
}

/// A buffer's size, and its number on its core.
type BufferEntry = (Reverse<u64>, u64);

/// One core's HBM, in bytes with their padding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HbmUse {
    /// By the buffers that are live.
    pub in_use: u64,
    /// The most so far, with the temporaries of the program that ran.
    pub peak: u64,
    /// What the core has.
    pub capacity: u64,
    /// How many buffers have been made.
    pub allocations: u64,
}

/// A buffer's room, which is free again when this is dropped.
pub(crate) struct Lease {
    ledger: Ledger,
    core: usize,
    entry: BufferEntry,
    has_users_name: AtomicBool,
}

impl Lease {
    pub fn bytes(&self) -> u64 {
        self.entry.0.0
    }

    /// The first program that takes a buffer knows the user's name for it.
    pub fn rename_once(&self, name: &Name) {
        if !self.has_users_name.swap(true, Ordering::Relaxed) {
            self.ledger.books().account(self.core).buffers.insert(self.entry, name.clone());
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut books = self.ledger.books();
        let account = books.account(self.core);
        account.buffers.remove(&self.entry);
        account.figures.in_use = account.figures.in_use.saturating_sub(self.bytes());
    }
}

impl Ledger {
    /// No lease may be dropped while they are open.
    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lease(&self, core: usize, bytes: u64, name: Name) -> Lease {
        let mut books = self.books();
        let Account { figures, buffers } = books.account(core);
        (figures.in_use, figures.allocations) = (figures.in_use.saturating_add(bytes), figures.allocations + 1);
        let entry = (Reverse(bytes), figures.allocations);
        buffers.insert(entry, name);
        Lease { ledger: self.clone(), core, entry, has_users_name: AtomicBool::new(false) }
    }
}

impl Books {
    fn account(&mut self, core: usize) -> &mut Account {
        if self.cores.len() <= core {
            self.cores.resize_with(core + 1, Account::default);
        }
        &mut self.cores[core]
    }

    pub fn figures(&self, core: usize) -> HbmUse {
        self.cores.get(core).map(|account| account.figures).unwrap_or_default()
    }

    /// What a core needs while it runs a program, whose own peak includes its `arguments`.
    pub fn needed(&self, core: usize, program: &Memory, arguments: &[&Lease]) -> u64 {
        let shared: u64 = arguments.iter().map(|lease| lease.bytes()).sum();
        program.peak_bytes.saturating_add(self.figures(core).in_use.saturating_sub(shared))
    }

    /// As [`needed`](Books::needed), with the largest buffers.
    pub fn itemized(&self, core: usize, program: &Memory, arguments: &[&Lease]) -> Memory {
        let shared: FxHashSet<BufferEntry> = arguments.iter().map(|lease| lease.entry).collect();
        let buffers = self.cores.get(core).into_iter().flat_map(|account| &account.buffers);
        let others = buffers.filter(|(entry, _)| !shared.contains(entry)).take(LARGEST_LISTED);
        let mut largest = program.largest.clone();
        largest.extend(others.map(|((Reverse(bytes), _), name)| (name.clone(), *bytes)));
        largest.sort_by_key(|&(_, bytes)| Reverse(bytes));
        largest.truncate(LARGEST_LISTED);
        Memory { peak_bytes: self.needed(core, program, arguments), largest, ..Memory::default() }
    }

    /// Tells the machine's observers what a core will hold while it runs a program.
    pub fn announce(&self, core: usize, program: &Memory, arguments: &[&Lease], machine: &mut Machine) {
        if !machine.is_observed() {
            return;
        }
        let live = self.cores.get(core).into_iter().flat_map(|account| &account.buffers).take(MOST_ANNOUNCED);
        let buffers = Vec::from_iter(live.map(|((Reverse(bytes), _), name)| (name.clone(), *bytes)));
        let (live_bytes, needed_bytes) = (self.figures(core).in_use, self.needed(core, program, arguments));
        machine.notify(&Notice::Hbm { core, live_bytes, buffers: &buffers, needed_bytes, course: &program.course });
    }

    /// Notes that a core runs a program, or with an empty one just holds its buffers.
    pub fn run(&mut self, core: usize, program: &Memory, arguments: &[&Lease]) {
        let needed = self.needed(core, program, arguments);
        let figures = &mut self.account(core).figures;
        figures.peak = figures.peak.max(needed);
        let is_named = !arguments.is_empty();
        if (needed, is_named) > (self.peak.peak_bytes, self.is_peak_named) {
            (self.peak, self.is_peak_named) = (self.itemized(core, program, arguments), is_named);
        }
    }
}
