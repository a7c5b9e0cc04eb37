// The tables about the host: trips, latencies, waits, and work without a channel.

const STAGES = ["queue", "fixed", "wire", "convert", "host_work"];
const badge = (text) => html("span", { class: "badge" }, text);

function coreList(cores) {
  const sorted = [...new Set(cores)].sort((a, b) => a - b);
  if (sorted.length === 1) return `core ${sorted[0]}`;
  return sorted.at(-1) - sorted[0] + 1 === sorted.length
    ? `cores ${sorted[0]}-${sorted.at(-1)}`
    : counted(sorted.length, "core");
}

// A fault's loose ends, each once for all the cores that have it.
function brokenChannels(timeline) {
  const groups = grouped(timeline.loose_ends, (it) => JSON.stringify([it.program, it.key, it.direction, it.fate]));
  return [...groups.values()].map((ends) => ({ ...ends[0], cores: ends.map((end) => end.core) }));
}

function brokenSection({ timeline, regions }, names) {
  const broken = brokenChannels(timeline);
  const region = ({ key, program }) => names.trip(key, program)?.name ?? regions.get(key)?.slice(0, 3).join(", ");
  return (
    broken.length > 0 &&
    section(
      "Broken transfers",
      table(broken, [
        ["channel", (it) => named(names.channel(it.key, it.program), region(it))],
        ["fate", (it) => badge(FATES[it.fate]), "text"],
        ["direction", (it) => words(it.direction), "text"],
        ["cores", (it) => coreList(it.cores), "text"],
        ["sent", (it) => integer(it.sent)],
        ["received", (it) => integer(it.taken)],
      ]),
      faint("The counts are for one core, in the step that failed."),
    )
  );
}

function tripsSection({ report, timeline }, names) {
  if (!report.trips.length) return null;
  const looseEnds = grouped(timeline.loose_ends, (end) => end.key);
  const fateOf = (trip) => {
    const ends = trip.keys.flatMap((key) => looseEnds.get(key) ?? []);
    const fates = ends.filter((end) => end.program === trip.program).map((end) => end.fate);
    return ["never_answered", "refused", "never_received"].find((fate) => fates.includes(fate));
  };
  // A trip that has not come back has no figures, and those that came back before it would make it look sound.
  const unlessBroken = (cell) => (trip) => (fateOf(trip) ? "" : cell(trip));
  const trips = costliest(report.trips, (trip) => (fateOf(trip) ? Number.MAX_VALUE : trip.stall_ns));
  const longest = largest(trips, (trip) => trip.latency_ns.mean);
  const hasGains = trips.some((trip) => trip.step_if_free_ns != null);
  const madeOf = (trip) =>
    bar(
      STAGES.map((stage) => part(stage, trip.stages_ns[stage])),
      longest,
    );
  const columns = [
    ["name", (trip) => named(names.tripTitle(trip), words(trip.kind), fileAndLine(trip.source))],
    ["count", unlessBroken((trip) => integer(trip.count))],
    ["each", unlessBroken((trip) => time(trip.latency_ns.mean))],
    ["made of", (trip) => (fateOf(trip) ? badge(FATES[fateOf(trip)]) : madeOf(trip)), "plot"],
    ["stalls", unlessBroken((trip) => time(trip.stall_ns))],
    ["hidden", unlessBroken((trip) => time(trip.hidden_ns))],
    hasGains && ["step if free", (trip) => (trip.step_if_free_ns == null ? "" : time(trip.step_if_free_ns))],
  ];
  return section(
    "Trips to the host",
    table(trips, columns),
    legend(STAGES.map((stage) => KINDS[stage])),
    glossary([
      ["stalls", "is how long a core stands still for it in a step."],
      ["hidden", "is how long it is under way besides, while the core works or waits for something else."],
      ...(hasGains ? [["step if free", "is the step, simulated again with this trip taking no time."]] : []),
    ]),
  );
}

// An outline up to the median, a solid box on to the 99th percentile, then a whisker. `longest` fills the width.
function spread(latency, longest) {
  const x = (ns) => `${1 + (98 * ns) / (longest || 1)}%`;
  const color = KINDS.compute.color;
  const width = (ns) => `${(98 * ns) / (longest || 1)}%`;
  return svg(
    "svg",
    { width: "100%", height: 14, "aria-hidden": true },
    svg("rect", { y: 3.5, height: 7, x: x(0), width: width(latency.p50), fill: "none", stroke: color }),
    svg("rect", {
      y: 1,
      height: 12,
      x: x(latency.p50),
      width: width(Math.max(0, latency.p99 - latency.p50)),
      fill: color,
    }),
    svg("line", { y1: 7, y2: 7, x1: x(latency.p99), x2: x(latency.max), stroke: color }),
    svg("line", { y1: 1, y2: 13, x1: x(latency.max), x2: x(latency.max), stroke: color, "stroke-width": 2 }),
  );
}

const PERCENTILES = [
  ["p50", "p50"],
  ["p90", "p90"],
  ["p99", "p99"],
  ["p99.9", "p999"],
  ["max", "max"],
];

// The cores of one program, key and direction share a row, which has their worst figures.
function channelLatencies(report, names) {
  const groups = grouped(report.channels, ({ program, key, direction }) => JSON.stringify([program, key, direction]));
  return [...groups.values()].map((channels) => {
    const [{ key, program, direction }] = channels;
    const trip = names.trip(key, program);
    const worst = PERCENTILES.map(([, field]) => [field, largest(channels, (channel) => channel.latency_ns[field])]);
    const details = [words(direction), coreList(channels.map((channel) => channel.core)), `channel ${key}`];
    return { name: [trip ? names.tripTitle(trip) : key, ...details], latency: Object.fromEntries(worst) };
  });
}

function latenciesSection({ report, channels_left_out: leftOut, json_setting: jsonSetting }, names) {
  const roundTrips = costliest(
    report.trips.filter((trip) => trip.kind === "round_trip"),
    (trip) => trip.stall_ns,
  );
  const transfers = [
    ...roundTrips.map((trip) => ({ name: [names.tripTitle(trip), "round trip"], latency: trip.latency_ns })),
    ...costliest(channelLatencies(report, names), (row) => row.latency.max),
  ];
  const step = { name: ["step", "on a scale of its own"], latency: report.step_latency_ns };
  const rows = report.steps > 1 ? [step, ...transfers] : transfers;
  const longest = largest(transfers, (row) => row.latency.max);
  const columns = [
    ["name", (row) => named(...row.name)],
    ["spread", (row) => spread(row.latency, row === step ? row.latency.max : longest), "plot"],
    ...PERCENTILES.map(([heading, field]) => [heading, (row) => time(row.latency[field])]),
  ];
  const key = "The outline ends at the median, the solid box at the 99th percentile, the whisker at the maximum.";
  const more = leftOut > 0 && [" ", html("code", {}, jsonSetting), ` has ${counted(leftOut, "more channel")}.`];
  return rows.length > 0 && section("Latencies", table(rows, columns), faint(key, more));
}

function waitsSection({ report }) {
  const longest = largest(report.waits, (wait) => wait.idle_ns);
  return (
    report.waits.length > 0 &&
    section(
      "Idle device",
      table(report.waits, [
        ["the script waits at", (wait) => named(fileAndLine(wait.source), wait.source)],
        ["for", (wait) => words(wait.cause), "text"],
        ["times", (wait) => integer(wait.count)],
        ["device idle", (wait) => time(wait.idle_ns)],
        ["", (wait) => bar([part("idle", wait.idle_ns)], longest), "plot"],
        ["gain without", (wait) => (wait.gain_ns == null ? "" : time(wait.gain_ns))],
      ]),
      glossary([
        ["device idle", "is how long no launch is under way because of that line."],
        ["gain without", "is how much shorter the run is when it is simulated again without that wait."],
      ]),
    )
  );
}

function launchWorkSection({ report }) {
  return (
    report.launch_work.length > 0 &&
    section(
      "Host work without a channel",
      table(
        costliest(report.launch_work, (work) => work.time_ns),
        [
          ["name", (work) => named(work.name)],
          ["when", (work) => work.when.replace("_", " the "), "text"],
          ["ops", (work) => integer(work.count)],
          ["a step", (work) => time(work.time_ns)],
        ],
      ),
    )
  );
}
