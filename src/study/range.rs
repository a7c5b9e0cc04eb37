//! The step time at both ends of what the host link's latency may plausibly be. Nobody has published a measurement of
//! a whole round trip, so one number alone would claim too much.

use tpusim_machine::{HostModel, Time};

use super::Study;
use crate::report::{Direction, StepRange};
use crate::session::Conditions;
use crate::units::time;
use crate::{Report, Session};

/// No more events than this are simulated again for the sake of one line.
const MOST_EVENTS: u64 = 20_000;
/// Nor is a step whose control flow takes much computing.
const PATIENCE: u32 = 16;

pub(super) fn plausible_step(study: &Study<'_>, report: &Report) -> Option<StepRange> {
    let (options, host) = (study.session.options(), &study.session.conditions.chip.host);
    if report.channels.is_empty() || options.host_latency.is_some() {
        return None;
    }
    let (least, most) = host.latency_range?;
    let steps = (MOST_EVENTS * report.steps / study.session.machine.events().max(1)).min(report.steps);
    let is_quick = steps > 0 && !options.measure_host_time;
    let simulated = is_quick.then(|| Some((simulated(study, steps, least)?, simulated(study, steps, most)?))).flatten();
    let (low_ns, high_ns) = simulated.unwrap_or_else(|| (bound(host, report, least), bound(host, report, most)));
    Some(StepRange {
        low_ns,
        high_ns,
        low_latency_ns: least.ns(),
        high_latency_ns: most.ns(),
        simulated: simulated.is_some(),
        from_chip_file: host.has_own_latency,
    })
}

/// For a chip file that gives a latency and no range around it.
pub(super) fn own_latency_note(session: &Session, report: &Report) -> Option<String> {
    let host = &session.conditions.chip.host;
    (host.latency_range.is_none() && !report.channels.is_empty() && session.options().host_latency.is_none()).then(|| {
        let [to_host, to_device] = [host.to_host, host.to_device].map(|link| time(link.latency.ns()));
        format!(
            "With the chip file's latency, a transfer takes at least {to_host} to the host and {to_device} to the device. \
             For a range of step times, give `host.least_latency_us` and `host.most_latency_us` around these."
        )
    })
}

fn simulated(study: &Study<'_>, steps: u64, latency: Time) -> Option<f64> {
    let mut conditions = Conditions { patience: Some(PATIENCE), ..study.conditions(steps) };
    (conditions.chip.host.to_host.latency, conditions.chip.host.to_device.latency) = (latency, latency);
    (study.again)(conditions).map(|session| session.machine.tally().mean_step_ns())
}

/// As if every value of the core with the most transfers lay on the critical path.
fn bound(host: &HostModel, report: &Report, latency: Time) -> f64 {
    let mut by_core = rustc_hash::FxHashMap::<usize, f64>::default();
    for channel in &report.channels {
        let link = if channel.direction == Direction::ToHost { host.to_host } else { host.to_device };
        let values = (channel.count * channel.values as u64) as f64 / report.steps as f64;
        *by_core.entry(channel.core).or_default() += values * (latency.ns() - link.latency.ns());
    }
    let most = by_core.into_values().max_by(|a, b| a.abs().total_cmp(&b.abs()));
    (report.step_ns + most.unwrap_or(0.0)).max(report.launch_ns + report.device_busy_ns)
}
