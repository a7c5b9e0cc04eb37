//! The host's work before and after launches: the heads and tails of clusters, which have no channel to show them.

use rustc_hash::FxHashMap;
use tpusim_machine::HostAccount;

use super::table::Table;
use super::text::costliest;
use super::{GraphFacts, LaunchSide, LaunchWork, Report};
use crate::Session;
use crate::graph::region_name;
use crate::plan::LaunchEnd;
use crate::units::time;

/// Each row with the label of its region.
pub(super) fn rows<'a>(graph: &GraphFacts<'a>, session: &Session, steps: u64) -> Vec<(&'a str, LaunchWork)> {
    let (plans, tally) = (graph.plans, session.machine.tally());
    let Some(first) = session.roster.known_first_account(plans) else { return Vec::new() };
    let replicas: FxHashMap<_, _> = plans.clusters().map(|cluster| (&cluster.name, cluster.replicas())).collect();
    let ends = plans.launch_ends.iter().zip(plans.launch_end_ops()).zip(tally.host_accounts.iter().skip(first));
    let row = |((end, nodes), account): ((&'a LaunchEnd, Vec<&str>), &HostAccount)| {
        let replicas = replicas.get(&end.cluster).copied().unwrap_or(1);
        let work = LaunchWork {
            name: region_name(Some(&nodes).filter(|nodes| !nodes.is_empty() && account.ops > 0)?),
            cluster: end.cluster.to_string(),
            when: if end.is_tail { LaunchSide::AfterLaunch } else { LaunchSide::BeforeLaunch },
            count: account.ops,
            time_ns: account.time.ns() / (steps * replicas as u64) as f64,
        };
        Some((end.region.as_str(), work))
    };
    ends.filter_map(row).collect()
}

impl Report {
    pub(super) fn launch_work_section(&self) -> String {
        let mut table = Table::new(&["name", "when", ">ops", ">host work/step"]);
        let (rows, omitted) = costliest(self.launch_work.iter().collect(), |work| work.time_ns);
        for work in rows {
            let when = if work.when == LaunchSide::BeforeLaunch { "before the launch" } else { "after the launch" };
            let name = if self.programs.len() > 1 { &format!("{} in {}", work.name, work.cluster) } else { &work.name };
            table.row([name, when, &work.count.to_string(), &time(work.time_ns)]);
        }
        table.section("Host work without a channel", &omitted)
    }
}
