//! Where steps begin and end, who observes them, and the tally of them all.

use std::any::Any;
use std::borrow::Cow;

use super::{Machine, Totals};
use crate::Moment;
use crate::{Aftermath, Latencies, Notice, Observer, ProgramTally, SpanId, Tally, Time};

impl Machine {
    /// It begins once all earlier work is done. The machine must be idle.
    pub fn begin_step(&mut self) {
        (self.step_start, self.is_in_step) = (self.latest(), true);
        self.caller.catch_up(self.step_start);
        self.fabric.begin_request(self.caller.clock);
        self.fabric.channels.begin_step();
    }

    pub fn is_in_step(&self) -> bool {
        self.is_in_step
    }

    /// The step's last result is there, although the host may have more to do.
    pub fn end_step(&mut self) {
        self.close_step(self.fabric.engine.now());
    }

    /// Ends the step as far as anything has come.
    pub fn end_step_at_latest(&mut self) {
        self.close_step(self.latest_moment());
    }

    /// The furthest that anything has come, since cores run ahead of the engine.
    pub fn latest(&self) -> Time {
        self.latest_moment().time
    }

    pub(super) fn latest_moment(&self) -> Moment {
        let latest = self.fabric.engine.now().or_later(self.caller.horizon);
        if self.launches.is_empty() {
            return latest;
        }
        self.cores.iter().flatten().fold(latest, |latest, core| latest.or_later(core.clock))
    }

    fn close_step(&mut self, end: Moment) {
        if std::mem::take(&mut self.is_in_step) {
            self.totals.steps.record(end.time - self.step_start);
            for observer in &mut self.fabric.timeline.observers {
                observer.step(self.step_start, end.time, end.cause);
            }
        }
    }

    pub fn step_start(&self) -> Time {
        self.step_start
    }

    /// Starts the tally afresh: what ran before, to initialize, is no part of any step.
    pub fn start_over(&mut self) {
        let Totals { mut trips, programs, .. } = std::mem::take(&mut self.totals);
        trips.iter_mut().for_each(|trip| trip.latency = Latencies::default());
        let programs = programs.into_iter().map(|tally| ProgramTally::new(tally.program, tally.name)).collect();
        self.totals = Totals { trips, programs, ..Totals::default() };
        for tally in &mut self.fabric.channels.tallies {
            (tally.bytes, tally.latency, tally.stages, tally.under_way, tally.stall) = Default::default();
        }
    }

    /// They see all from now on.
    pub fn observe(&mut self, observers: Vec<Box<dyn Observer>>) {
        self.fabric.timeline.observers.extend(observers);
    }

    pub fn is_observed(&self) -> bool {
        self.fabric.timeline.is_observed()
    }

    /// Tells the observers what only the caller knows.
    pub fn notify(&mut self, notice: &Notice<'_>) {
        self.fabric.timeline.notify(notice);
    }

    pub(super) fn notify_of_abort(&mut self) {
        let mut observers = std::mem::take(&mut self.fabric.timeline.observers);
        let (waiters, channels) = (self.waiters(), self.channels().collect());
        let aftermath = Aftermath { waiters, channels, tally: self.tally(), is_in_step: self.is_in_step };
        observers.iter_mut().for_each(|observer| observer.notice(&Notice::Aborting(&aftermath)));
        self.fabric.timeline.observers = observers;
    }

    /// Gives back the observer of this type.
    pub fn take_observer<T: Observer>(&mut self) -> Option<T> {
        let observers = &mut self.fabric.timeline.observers;
        let at = observers.iter().position(|observer| (&**observer as &dyn Any).is::<T>())?;
        (observers.remove(at) as Box<dyn Any>).downcast().ok().map(|observer| *observer)
    }

    pub fn observer<T: Observer>(&mut self) -> Option<&mut T> {
        self.fabric.timeline.observers.iter_mut().find_map(|observer| (&mut **observer as &mut dyn Any).downcast_mut())
    }

    /// Tells the observers that hold many spans which of them can still lead anywhere.
    pub(super) fn relieve_observers(&mut self) {
        if !self.fabric.timeline.observers.iter().any(|observer| observer.is_full()) {
            return;
        }
        let of_launches = self.launches.values().flat_map(|launch| {
            let leaving = launch.leaving.iter().map(|&(_, end)| end);
            launch.meetings.moments().chain(leaving).chain([launch.latest])
        });
        let moments = (self.fabric.engine.moments().chain(self.fabric.channels.moments()).chain(of_launches))
            .chain(self.cores.iter().flatten().flat_map(|core| core.moments()))
            .chain(self.streams.iter().map(|stream| stream.idle_since))
            .chain(self.caller.unfinished.iter().copied())
            .chain([self.caller.clock, self.caller.horizon]);
        let spans: Vec<SpanId> = moments.filter_map(|moment| moment.cause).collect();
        self.fabric.timeline.observers.iter_mut().for_each(|observer| observer.only_these_go_on(&spans));
    }

    pub fn events(&self) -> u64 {
        self.fabric.engine.posted()
    }

    pub fn tally(&self) -> Tally<'_> {
        let Totals { steps, cores, trips, programs, host_accounts } = &self.totals;
        let (mut steps, end) = (Cow::Borrowed(steps), self.latest());
        if self.is_in_step {
            steps.to_mut().record(end - self.step_start);
        }
        let (channels, events) = (&self.fabric.channels.tallies, self.events());
        Tally { steps, cores, channels, trips, programs, events, host_accounts, end }
    }
}
