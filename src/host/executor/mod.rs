//! The dataflow executor. A task starts when its last input comes; the machine says when it ends.
//!
//! Each call site has a frame of its own, made at its first call and kept. A loop's trips follow one another, so a frame
//! is never wanted twice at once, and a trip makes none.

mod control;
mod feeds;
mod kernels;
mod launch;
mod prepared;
mod stand_in;
mod stuck;
mod survey;
mod transfer;

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tpusim_hlo::ArrayShape;
use tpusim_machine::{ChannelId, Machine, Scope, Survey, Ticket, Wake};

use super::{Compiler, Needs};
use crate::graph::CallKind;
use crate::ops::{HostState, Value, Values};
use crate::plan::{Action, Enclosing, ForeignCall, ForeignRun, Plan, PlanId, Plans, Task};
use crate::session::{Ended, Host, Session, Watch, WorkId, Workers, serve};
use crate::{Error, Result, Tensor, diagnose};

/// In a frame's `pending`: the task has ended.
const DONE: u32 = u32::MAX;

/// What an executor is given, and does not change.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub plans: &'a Plans,
    /// Which values to compute, if not all.
    pub needs: Option<&'a Needs>,
    pub compiler: &'a Compiler,
}

pub(crate) struct Executor<'a, 'o> {
    around: Surroundings<'a>,
    session: &'a mut Session,
    watch: &'a mut Watch<'o>,
    state: &'a mut HostState,
    workers: Workers<Result<Values>>,
    frames: Vec<Frame<'a>>,
    /// The tasks of all frames but the entries'.
    called_tasks: usize,
    /// By entry.
    root_frames: FxHashMap<PlanId, u32>,
    root: u32,
    ready: VecDeque<Ticket>,
    /// By a scope's site.
    launches: Vec<launch::LaunchSite<'a>>,
    /// Where the accounts of the plans' heads and tails begin among the session's.
    first_account: usize,
    /// The entry is a whole step, and not one call within a step.
    is_step: bool,
    /// What a core takes from its infeed, where the caller serves that.
    infeeds: FxHashMap<ChannelId, Vec<ArrayShape>>,
    foreign: Option<Box<dyn ForeignRun>>,
    /// The listener wants to hear of each task.
    is_followed: bool,
    /// How often it has touched what lies outside its frames.
    side_effects: usize,
}

struct Frame<'a> {
    id: PlanId,
    plan: &'a Plan,
    caller: Option<Ticket>,
    depth: usize,
    slots: Vec<Value>,
    /// By task: how many of its edges have yet to fire, or [`DONE`].
    pending: Vec<u32>,
    /// By task: it follows a branch that was not taken.
    dead: Vec<bool>,
    progress: Vec<Progress>,
    /// By task. Empty until the frame runs a second time, which most never do.
    prepared: Vec<Option<Box<prepared::PreparedOp>>>,
    has_run: bool,
    unfinished: usize,
    /// The replica whose region it is part of, and that replica's first core.
    replica: Option<(usize, usize)>,
    /// The head or tail that it is part of.
    launch_end: Option<u32>,
    /// Its work takes no time, since the run asks what that would gain.
    is_free: bool,
}

/// What a task remembers while it runs, and from one run to the next.
#[derive(Default)]
enum Progress {
    #[default]
    None,
    /// A kernel whose simulated time is passing.
    Working(WorkId),
    Computed(Result<Values>),
    Calling(Box<control::Calls>),
    Transferring(Box<Ends>),
    Compiled(Scope),
}

/// The channels of a transfer, and what has come in on them.
struct Ends {
    bound_to: (Scope, usize),
    channels: SmallVec<[ChannelId; 2]>,
    received: Values,
    missing: usize,
}

impl<'a, 'o> Executor<'a, 'o> {
    pub fn new(
        around: Surroundings<'a>,
        session: &'a mut Session,
        watch: &'a mut Watch<'o>,
        state: &'a mut HostState,
    ) -> Executor<'a, 'o> {
        Executor {
            around,
            workers: Workers::new(session),
            is_followed: watch.listener.follows_tasks(),
            first_account: session.roster.first_account(around.plans, around.plans.launch_ends.len()),
            session,
            watch,
            state,
            frames: Vec::new(),
            called_tasks: 0,
            root_frames: FxHashMap::default(),
            root: 0,
            ready: VecDeque::new(),
            launches: Vec::new(),
            is_step: false,
            side_effects: 0,
            infeeds: FxHashMap::default(),
            foreign: around.plans.foreign.as_ref().map(|ops| ops.begin_run()),
        }
    }

    pub fn session(&mut self) -> &mut Session {
        self.session
    }

    pub fn count_step(&mut self) {
        self.watch.steps_done += 1;
    }

    /// Runs an entry as one step, to its last event. Feeds may stay queued unless it is the last step.
    pub fn step(&mut self, entry: PlanId, feeds: Vec<Value>, is_last: bool) -> Result<Vec<Value>> {
        self.is_step = true;
        self.session.machine.begin_step();
        self.run(entry, feeds, is_last)
    }

    /// Runs an entry as one request of the session's caller, which waits for it.
    pub fn request(&mut self, entry: PlanId, feeds: Vec<Value>) -> Result<Vec<Value>> {
        self.session.begin_call();
        let results = self.run(entry, feeds, true)?;
        self.session.await_call().map(|()| results)
    }

    fn run(&mut self, entry: PlanId, mut feeds: Vec<Value>, is_last: bool) -> Result<Vec<Value>> {
        self.root = match self.root_frames.get(&entry) {
            Some(&frame) => frame,
            None => self.new_frame(entry, None)?,
        };
        self.root_frames.insert(entry, self.root);
        self.enter(self.root, &mut feeds)?;
        serve(self)?;
        diagnose::check_drained(&self.session.machine, self, is_last)?;
        let frame = &mut self.frames[self.root as usize];
        frame.slots[frame.plan.results.clone()].iter_mut().map(|result| std::mem::take(result).dereferenced()).collect()
    }

    #[inline]
    fn next_ready(&mut self) -> Option<Ticket> {
        match self.ready.len() {
            0 | 1 => self.ready.pop_front(),
            count => self.ready.swap_remove_front(self.session.machine.pick(count)),
        }
    }

    #[inline]
    fn task(&self, ticket: Ticket) -> (&'a Plan, &'a Task) {
        let plan = self.frames[ticket.0 as usize].plan;
        (plan, &plan.tasks[ticket.1 as usize])
    }

    #[inline]
    fn inputs(&mut self, ticket: Ticket) -> &mut [Value] {
        let frame = &mut self.frames[ticket.0 as usize];
        &mut frame.slots[frame.plan.tasks[ticket.1 as usize].inputs.clone()]
    }

    #[inline]
    fn take_inputs(&mut self, ticket: Ticket) -> Values {
        take_all(self.inputs(ticket))
    }

    #[inline]
    fn progress(&mut self, ticket: Ticket) -> &mut Progress {
        &mut self.frames[ticket.0 as usize].progress[ticket.1 as usize]
    }

    fn start(&mut self, ticket: Ticket) -> Result<()> {
        let (plan, task) = self.task(ticket);
        if plan.has_dead_ends && self.is_dead(ticket) {
            self.inputs(ticket).fill(Value::Nothing);
            return self.end(ticket, &mut [], true);
        }
        match &task.action {
            Action::Kernel(kernel) => self.start_kernel(ticket, *kernel),
            Action::Constant(value) => self.finish(ticket, &mut [value.clone()]),
            Action::LargeConstant => self.large_constant(ticket),
            Action::LoopCond => self.test_loop(ticket),
            Action::Forward { .. } if task.inputs.is_empty() => self.finish(ticket, &mut []),
            Action::Forward { keeps_references } => self.forward(ticket, *keeps_references),
            Action::Switch { keeps_references } => self.switch(ticket, *keeps_references),
            Action::Merge { keeps_references } => self.merge(ticket, *keeps_references),
            Action::ControlTrigger => self.finish(ticket, &mut []),
            Action::Call(kind, plans) => self.start_call(ticket, *kind, plans),
            Action::Loop { plan, exits, constants } => self.start_loop(ticket, *plan, *exits, constants),
            Action::Transfer(transfer) => self.start_transfer(ticket, transfer),
            Action::Compile(cluster) => self.compile(ticket, cluster),
            Action::Execute { .. } => self.gather_for_launch(ticket),
            Action::Foreign => self.start_foreign(ticket),
        }
    }

    fn start_foreign(&mut self, ticket: Ticket) -> Result<()> {
        let mut inputs = self.take_inputs(ticket);
        control::dereference(&mut inputs)?;
        let enclosing = |ticket: Ticket| {
            let (plan, task) = self.task(ticket);
            Enclosing { ticket, plan: self.frames[ticket.0 as usize].id, node: plan.node(task) }
        };
        let path = self.way_out(ticket).map(enclosing).collect();
        let call = ForeignCall { inputs, path, numerics: self.session.conditions.numerics };
        let started = self.foreign.as_mut().expect("only foreign ops claim a node").start(call);
        let finished = started.map_err(|error| self.failure(ticket, error))?;
        finished.into_iter().try_for_each(|(ticket, mut outputs)| self.finish(ticket, &mut outputs))
    }

    /// A task, and the tasks that have called its frame in turn.
    fn way_out(&self, ticket: Ticket) -> impl Iterator<Item = Ticket> {
        std::iter::successors(Some(ticket), |at| self.frames[at.0 as usize].caller)
    }

    fn failure(&self, ticket: Ticket, error: Error) -> Error {
        diagnose::host_failure(error, &self.whereabouts(ticket), &self.session.machine)
    }

    /// Otherwise only the shapes of its outputs are wanted.
    fn is_computed(&self, ticket: Ticket) -> bool {
        self.around.needs.is_none_or(|needs| needs.task(self.frames[ticket.0 as usize].id, ticket.1))
    }

    fn large_constant(&mut self, ticket: Ticket) -> Result<()> {
        let (plan, task) = self.task(ticket);
        let node = plan.node(task);
        let value = match node.large_constant() {
            Some(constant) if !self.is_computed(ticket) => Value::Shape(constant.shape.clone()),
            _ => node.attrs.get::<&Tensor>("value").map_err(|error| error.within(node))?.clone().into(),
        };
        self.finish(ticket, &mut [value])
    }

    fn is_dead(&mut self, ticket: Ticket) -> bool {
        let after_dead = self.frames[ticket.0 as usize].dead[ticket.1 as usize];
        let is_absent = |input: &Value| matches!(input, Value::Nothing);
        match self.task(ticket).1.action {
            Action::Merge { .. } => self.inputs(ticket).iter().all(is_absent),
            Action::ControlTrigger => false,
            _ if matches!(self.progress(ticket), Progress::Calling(calls) if calls.is_running) => false,
            _ => after_dead || self.inputs(ticket).iter().any(is_absent),
        }
    }

    /// Starts a frame, taking its arguments.
    fn enter(&mut self, index: u32, arguments: &mut [Value]) -> Result<()> {
        let frame = &mut self.frames[index as usize];
        let plan = frame.plan;
        frame.pending.copy_from_slice(&plan.fan_in);
        frame.unfinished = plan.tasks.len();
        if std::mem::replace(&mut frame.has_run, true) && frame.prepared.is_empty() {
            frame.prepared.resize_with(plan.tasks.len(), || None);
        }
        if plan.has_dead_ends {
            frame.dead.fill(false);
        }
        self.ready.extend(plan.roots.iter().map(|&task| Ticket(index, task)));
        self.fire(index, plan.argument_edges.clone(), arguments, false);
        if plan.tasks.is_empty() {
            self.leave(index);
        }
        Ok(())
    }

    #[inline]
    fn finish(&mut self, ticket: Ticket, outputs: &mut [Value]) -> Result<()> {
        self.end(ticket, outputs, false)
    }

    fn end(&mut self, ticket: Ticket, outputs: &mut [Value], is_dead: bool) -> Result<()> {
        if self.is_followed && !is_dead {
            self.tell_of_end(ticket, outputs);
        }
        self.fire(ticket.0, self.task(ticket).1.edges.clone(), outputs, is_dead);
        let frame = &mut self.frames[ticket.0 as usize];
        frame.pending[ticket.1 as usize] = DONE;
        frame.unfinished -= 1;
        if frame.unfinished == 0 {
            self.leave(ticket.0);
        }
        Ok(())
    }

    #[cold]
    fn tell_of_end(&mut self, ticket: Ticket, outputs: &[Value]) {
        let way = match (&self.task(ticket).1.action, self.progress(ticket)) {
            (Action::Switch { .. }, _) => usize::from(matches!(outputs[0], Value::Nothing)),
            (Action::Call(CallKind::While, _), Progress::Calling(calls)) => usize::from(calls.trips > 0),
            (_, Progress::Calling(calls)) => calls.latest,
            _ => 0,
        };
        let plan = self.frames[ticket.0 as usize].id;
        self.watch.listener.task_ended(Ended { frame: ticket.0, plan, task: ticket.1, way });
    }

    /// A frame has ended: its caller goes on, or the step is over.
    fn leave(&mut self, frame: u32) {
        match self.frames[frame as usize].caller {
            Some(caller) => self.ready.push_back(caller),
            None if self.is_step => self.session.machine.end_step(),
            None => {}
        }
    }

    #[inline]
    fn fire(&mut self, index: u32, edges: Range<usize>, outputs: &mut [Value], is_dead: bool) {
        let frame = &mut self.frames[index as usize];
        for edge in &frame.plan.edges[edges] {
            if let Some(from) = edge.from {
                frame.slots[edge.slot as usize] = match outputs.get_mut(from as usize) {
                    Some(output) if edge.last => std::mem::take(output),
                    Some(output) => output.clone(),
                    None => Value::Nothing,
                };
            }
            let Some(task) = edge.task else { continue };
            if is_dead {
                frame.dead[task as usize] = true;
            }
            frame.pending[task as usize] -= 1;
            if frame.pending[task as usize] == 0 {
                self.ready.push_back(Ticket(index, task));
            }
        }
    }
}

impl<'o> Host<'o> for Executor<'_, 'o> {
    fn machine(&self) -> &Machine {
        &self.session.machine
    }

    fn machine_and_watch(&mut self) -> (&mut Machine, &mut Watch<'o>) {
        (&mut self.session.machine, self.watch)
    }

    fn start_ready(&mut self) -> Result<()> {
        while let Some(ticket) = self.next_ready() {
            self.start(ticket)?;
        }
        Ok(())
    }

    fn wake(&mut self, wake: Wake) -> Result<()> {
        match wake {
            Wake::WorkDone(ticket) => self.finish_kernel(ticket),
            Wake::Received { ticket: feeds::CALLERS, channel, payload } => self.pass_outfeed(channel, payload),
            Wake::Received { ticket, channel, payload } => self.received(ticket, channel, payload),
            Wake::Finished { ticket, outcomes } => self.finish_launch(ticket, outcomes),
            Wake::Requested { channel, .. } => self.fetch_infeed(channel),
            Wake::Pause | Wake::Lap { .. } => Ok(()),
        }
    }

    fn is_done(&self) -> bool {
        self.frames[self.root as usize].unfinished == 0
    }

    fn survey(&mut self, survey: &mut Survey) -> Option<()> {
        self.survey_frames(survey)
    }

    fn skip_laps(&mut self) -> u64 {
        match self.stand_in() {
            Some(mut host) => self.session.machine.skip_laps(Some(&mut host)),
            None => self.session.machine.skip_laps(None),
        }
    }
}

/// One value is by far the most common count, and needs no general collecting.
#[inline]
fn take_all(slots: &mut [Value]) -> Values {
    match slots {
        [only] => Values::from_buf([std::mem::take(only)]),
        _ => slots.iter_mut().map(std::mem::take).collect(),
    }
}
