//! The machine's part in skipping the trips of a loop that repeat exactly. See [`Survey`].

use super::{Machine, Totals};
use crate::{CoreTally, HostAccount, StandIn, Survey, Ticket};

impl Machine {
    /// Walks over the state at a [`Wake::Lap`](super::Wake::Lap). `None` if something could make the next trip differ.
    pub fn survey(&mut self, survey: &mut Survey) -> Option<()> {
        let mut running = self.cores.iter_mut().flatten();
        let (Some(core), None) = (running.next(), running.next()) else { return None };
        self.fabric.survey(survey);
        core.survey(survey);
        [self.launches_begun as usize, self.launches.len(), self.runnable.len()]
            .into_iter()
            .for_each(|it| survey.fact(it));
        let Totals { steps, cores, trips, programs, host_accounts } = &mut self.totals;
        [steps.count() as usize, host_accounts.len()].into_iter().for_each(|it| survey.fact(it));
        let CoreTally { busy, host_stall, .. } = &mut cores[core.ordinal];
        [busy, host_stall].into_iter().for_each(|time| survey.total(time));
        trips.iter_mut().for_each(|trip| trip.latency.survey(survey));
        programs[self.program_of[core.ordinal]].executions.iter_mut().for_each(|count| survey.count(count));
        for HostAccount { ops, time } in host_accounts {
            survey.count(ops);
            survey.total(time);
        }
        Some(())
    }

    /// Who waits for the first value of the trip that is about to begin.
    pub fn awaiting_lap(&self) -> Option<Ticket> {
        let channel = self.cores.iter().flatten().next()?.lap_channel()?;
        self.fabric.channels[channel].waiting_hosts.front().copied()
    }

    /// Brings the values of the core that stands at a lap as many trips on as its loop allows, up to a limit, and says
    /// how many. An [extended](Survey::extended) survey must then do the same for the rest of the state.
    /// A loop whose values cross needs a stand-in for the host.
    pub fn skip_laps(&mut self, host: Option<&mut dyn StandIn>) -> u64 {
        self.effort = -1;
        self.cores.iter_mut().flatten().next().map_or(0, |core| core.skip_laps(host))
    }
}
