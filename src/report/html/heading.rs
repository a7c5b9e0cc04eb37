//! What a page says of how it came about, in the words of the front end that asked for it.

use serde::Serialize;
use tpusim_tensor::setting::{Setting, Value};

use crate::{Bridge, Numerics, Options, Settings};

#[derive(Serialize)]
pub(crate) struct Heading {
    version: &'static str,
    /// The chip, and each other setting that bears on the times and is not at its default: its name, and its words.
    settings: Vec<(String, String)>,
    /// The ways to what the page leaves out.
    trace_setting: String,
    json_setting: String,
}

impl Heading {
    pub fn of(settings: &Settings) -> Heading {
        let (options, default) = (&settings.options, Options::default());
        let switch = |setting: Setting, is_on: bool| is_on.then(|| (setting, setting.to_string()));
        let at = |setting: Setting, value: Option<Value<'_>>| value.map(|value| (setting, setting.at(value)));
        let text = |setting, text: Option<String>| at(setting, text.as_deref().map(Value::Text));
        let number = |setting, number: Option<u64>| at(setting, number.map(Value::Number));
        let unusual = |setting, own: u64, usual: u64| number(setting, (own != usual).then_some(own));
        let bridge = |bridge| Value::Choice(if bridge == Bridge::Mlir { "mlir" } else { "graph" });
        let soft_placement = |is_on| if is_on { Value::On } else { Value::Choice("off") };
        let single = [
            text(Setting::Chip, Some(options.chip.clone())),
            number(Setting::Cores, settings.cores.map(|cores| cores as u64)),
            text(Setting::Topology, options.topology.map(|[x, y, z]| format!("{x}x{y}x{z}"))),
            unusual(Setting::Slices, options.slices as u64, default.slices as u64),
            text(Setting::Signature, options.signature.clone()),
            unusual(Setting::Steps, options.steps, default.steps),
            at(Setting::Bridge, options.bridge.map(bridge)),
            at(Setting::SoftPlacement, options.soft_placement.map(soft_placement)),
            switch(Setting::AutoCluster, options.auto_cluster),
            switch(Setting::Optimize, options.optimize),
            at(Setting::Numerics, (options.numerics == Numerics::Tpu).then_some(Value::Choice("tpu"))),
            switch(Setting::TimingOnly, options.timing_only),
            text(Setting::HostLatency, options.host_latency.map(|time| format!("{time:?}").replace('µ', "u"))),
            text(Setting::HostBandwidth, options.host_bandwidth.map(|rate| format!("{}GB/s", rate / 1e9))),
            number(Setting::HostThreads, options.host_threads.map(|threads| threads as u64)),
            at(Setting::HostTime, options.measure_host_time.then_some(Value::Choice("measured"))),
            switch(Setting::Jitter, options.jitter),
            number(Setting::Schedule, options.schedule),
            unusual(Setting::Seed, options.seed, default.seed),
        ];
        let trips = Vec::from_iter(options.trips.iter().map(|(name, count)| format!("{name}={count}")));
        let lists = [
            (Setting::SkipPasses, &options.skip_passes),
            (Setting::Fetches, &options.fetches),
            (Setting::Targets, &options.targets),
            (Setting::Trips, &trips),
        ];
        let listed = lists.iter().flat_map(|&(setting, all)| all.iter().map(move |it| text(setting, Some(it.clone()))));
        let chosen = single.into_iter().chain(listed).flatten();
        Heading {
            version: env!("CARGO_PKG_VERSION"),
            settings: chosen.map(|(setting, words)| (setting.name(), words)).collect(),
            trace_setting: Setting::Trace.to_string(),
            json_setting: Setting::WholeAnswer.to_string(),
        }
    }
}
