//! The steps that a core executes.

use std::ops::Range;

use smallvec::SmallVec;
use tpusim_hlo::eval::{HotLoop, Plan};

use crate::site::Site;
use crate::{Cost, Time};

/// An index into a core's values, which hold every computation's side by side.
pub(crate) type Slot = usize;

/// A use of a value. The last use takes it, so that its buffer can be updated in place or freed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Read {
    pub slot: Slot,
    pub last: bool,
}

/// Since the call graph is flat, each computation has one place in the list of steps, and a core needs no stack.
/// A `None` for a value means that this run doesn't compute it.
pub(crate) enum Step {
    /// A straight run of instructions that need nothing from outside the core: one addition to its clock.
    Compute {
        sites: Vec<Site>,
        time: Time,
        /// The part of the time in which the host computes and the core waits.
        on_host: Time,
        plan: Option<(Plan, Range<Slot>)>,
        effort: i64,
    },
    /// From each first to each second, in order.
    Move(Vec<(Read, Slot)>),
    /// Spreads a tuple's elements over slots.
    Unpack {
        from: Read,
        to: Range<Slot>,
    },
    /// Takes the values of slots, as a tuple.
    Pack {
        from: Range<Slot>,
        to: Slot,
    },
    Clear(Slot),
    Jump(usize),
    /// Goes to the target that the selector picks.
    Branch {
        site: Site,
        /// Among the program's.
        number: usize,
        selector: Read,
        targets: Vec<usize>,
    },
    EnterLoop {
        block: usize,
    },
    /// Comes before the test of a loop whose trips only compute, and takes many of them at once where it can.
    Hurry(Box<PlainLoop>),
    /// Likewise where the trips are straight and also talk to the host, once a survey shows that their times repeat.
    Lap(Box<PlainLoop>),
    /// Takes the place of a loop's [`Step::Branch`], where its trips are given.
    LeaveAfter {
        block: usize,
        trips: u64,
        end: usize,
    },
    /// Counts a trip of the loop and goes back to its test.
    Repeat {
        block: usize,
        test: usize,
    },
    Send {
        site: Site,
        port: usize,
        value: Option<Read>,
        begins_trip: Option<usize>,
    },
    PostReceive {
        port: usize,
    },
    Receive {
        site: Site,
        port: usize,
        to: Option<Slot>,
        ends_trip: Option<usize>,
    },
    /// These two only time one of the program's host copies. Its value is handed on like any other.
    StartCopy(usize),
    AwaitCopy(usize),
    JoinCollective {
        collective: usize,
        operands: Option<SmallVec<[Read; 2]>>,
    },
    AwaitCollective {
        collective: usize,
        to: Option<Slot>,
    },
    /// After a loop: waits for its [shifted](crate::Shift) transfers, and forgets them.
    Settle {
        collectives: Vec<usize>,
        copies: Vec<usize>,
    },
}

/// A loop without copies or collectives, so that a trip's time follows from the steps that it takes.
pub(crate) struct PlainLoop {
    pub block: usize,
    /// The steps of a trip, after the one that holds this.
    pub trip: Range<usize>,
    /// The step that decides whether there is another.
    pub decision: usize,
    /// Where the state lies: one slot, or one for each element if it `is_apart`.
    pub state: Range<Slot>,
    pub is_apart: bool,
    /// It holds no branch and no loop.
    pub is_straight: bool,
    /// Nothing where a value that this run computes crosses to or from the host.
    pub values: Option<HotLoop>,
    /// By their numbers in `values`.
    pub ways: Vec<InnerWay>,
}

/// One target of a [`Step::Branch`] within a loop.
pub(crate) struct InnerWay {
    pub branch: usize,
    pub index: usize,
    pub target: usize,
}

/// The steps that lie within a `while`, or within one branch of a `conditional`.
pub(crate) struct Block {
    pub site: Site,
    pub branch: Option<usize>,
    pub steps: Range<usize>,
}

pub(crate) struct CollectiveSite {
    pub site: Site,
    /// Where its result's shape is stated: itself, or the `-done` of an asynchronous one.
    pub result: Site,
    pub cost: Cost,
    /// The cores that meet. For a permute, all of them.
    pub groups: Vec<Vec<usize>>,
    /// By core: its group and its position there.
    pub membership: Vec<Option<(u32, u32)>>,
    /// For a permute, by core: the core whose operand it gets.
    pub sources: Vec<Option<u32>>,
}
