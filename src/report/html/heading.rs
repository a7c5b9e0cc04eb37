//! What a page says of how it came about.

use serde::Serialize;

use crate::{Bridge, Numerics, Options, Settings};

#[derive(Serialize)]
pub(crate) struct Heading {
    version: &'static str,
    /// The chip, and each other setting that bears on the times and is not at its default.
    flags: Vec<String>,
}

impl Heading {
    pub fn of(settings: &Settings) -> Heading {
        let (options, default) = (&settings.options, Options::default());
        let switch = |is_on: bool| is_on.then(String::new);
        let unusual = |number: u64, usual: u64| (number != usual).then(|| number.to_string());
        let bridge = |bridge| if bridge == Bridge::Mlir { "mlir" } else { "graph" };
        let single = [
            ("chip", Some(options.chip.clone())),
            ("cores", settings.cores.map(|cores| cores.to_string())),
            ("topology", options.topology.map(|[x, y, z]| format!("{x}x{y}x{z}"))),
            ("slices", unusual(options.slices as u64, default.slices as u64)),
            ("signature", options.signature.clone()),
            ("steps", unusual(options.steps, default.steps)),
            ("bridge", options.bridge.map(|chosen| bridge(chosen).into())),
            ("soft-placement", options.soft_placement.map(|is_on| if is_on { "on" } else { "off" }.into())),
            ("skip-passes", (!options.skip_passes.is_empty()).then(|| options.skip_passes.join(","))),
            ("auto-cluster", switch(options.auto_cluster)),
            ("optimize", switch(options.optimize)),
            ("numerics", (options.numerics == Numerics::Tpu).then(|| "tpu".into())),
            ("timing-only", switch(options.timing_only)),
            ("host-latency", options.host_latency.map(|latency| format!("{latency:?}").replace('µ', "u"))),
            ("host-bandwidth", options.host_bandwidth.map(|rate| format!("{}GB/s", rate / 1e9))),
            ("host-threads", options.host_threads.map(|threads| threads.to_string())),
            ("host-time", options.measure_host_time.then(|| "measured".into())),
            ("jitter", switch(options.jitter)),
            ("schedule", options.schedule.map(|seed| seed.to_string())),
            ("seed", unusual(options.seed, default.seed)),
        ];
        let given = single.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let fetches = options.fetches.iter().map(|name| ("fetch", name.clone()));
        let targets = options.targets.iter().map(|name| ("target", name.clone()));
        let trips = options.trips.iter().map(|(name, count)| ("trips", format!("{name}={count}")));
        let flag = |(name, value): (&str, String)| format!("--{name} {value}").trim_end().into();
        let flags = given.chain(fetches).chain(targets).chain(trips).map(flag).collect();
        Heading { version: env!("CARGO_PKG_VERSION"), flags }
    }
}
