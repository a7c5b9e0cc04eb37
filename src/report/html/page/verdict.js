// The top of the page: what was run, and what came of it.

const ADVICE_AT_FIRST = 3;

function masthead({ model, version, settings, report }) {
  const facts = [`tpusim ${version}`, report?.bridge && `${report.bridge} bridge`].filter(Boolean);
  return html(
    "header",
    {},
    html("p", { class: "subject" }, html("bdi", {}, model), " ", html("span", { class: "faint" }, facts.join(" · "))),
    html(
      "p",
      { class: "settings" },
      settings.map(([, spelled]) => [html("code", {}, spelled), " "]),
    ),
  );
}

const whereItRan = (report) => (report.cores ? `${counted(report.cores, "core")} of ${report.chip}` : "the host");

// The slowest core's step, as the terminal has it.
function coreParts(report) {
  const onCore = report.launch_ns + report.device_busy_ns + report.host_stall_ns + report.peer_stall_ns;
  return [
    part("launch", report.launch_ns),
    part("compute", report.device_busy_ns - report.collective_exposed_ns),
    part("collective", report.collective_exposed_ns, "exposed collectives"),
    part("peer_wait", report.peer_stall_ns, "waiting for other cores"),
    part("stall", report.host_stall_ns),
    part("idle", report.step_ns - onCore, report.script ? "idle" : "before and after the launch"),
  ].filter(({ value }) => value >= 1);
}

function pathParts(report) {
  const byKind = grouped(report.critical_path, ({ kind }) => kind);
  const parts = Object.keys(KINDS).map((kind) =>
    part(
      kind,
      sum(byKind.get(kind) ?? [], (it) => it.time_ns),
    ),
  );
  return parts.filter(({ value }) => value >= 1);
}

function breakdown(title, parts, whole) {
  if (!parts.length) return null;
  const figure = ({ value }) => html("b", {}, time(value));
  return html(
    "div",
    { class: "breakdown" },
    html("h3", {}, title),
    bar(parts, whole, { size: "tall" }),
    legend(parts, figure),
  );
}

function headline(report) {
  const lead = `${report.script ? "The script" : "A step"} takes ${time(report.step_ns)} on ${whereItRan(report)}`;
  const idle = sum(report.waits, (wait) => wait.idle_ns);
  const [lost, why] =
    idle > report.host_stall_ns ? [idle, "idle between launches"] : [report.host_stall_ns, "waiting for the host"];
  return lost >= report.step_ns / 100 ? `${lead}, ${percent(lost, report.step_ns)} of it ${why}` : lead;
}

function keyFigures(report) {
  const { step_latency_ns: latency, step_range: range } = report;
  const figures = [
    report.steps > 1 &&
      `The mean of ${counted(report.steps, "step")}: p50 ${time(latency.p50)}, p99 ${time(latency.p99)}.`,
    range && `Plausibly ${time(range.low_ns)} to ${time(range.high_ns)}.`,
    report.launches > report.steps &&
      `${counted(report.launches, "launch", "launches")} of ${counted(report.programs.length, "program")}.`,
    report.cores > 0 && `Peak HBM ${bytes(report.peak_hbm_bytes)} of ${bytes(report.hbm_capacity_bytes)}.`,
  ];
  return html(
    "p",
    { class: "lead" },
    figures.filter(Boolean).map((figure) => [html("span", {}, figure), " "]),
  );
}

const callout = (style, text) => html("p", { class: `callout ${style}` }, prose(text));
const warnings = (report) => report.warnings.map((warning) => callout("warning", warning));

function advice(report) {
  const list = html("div", {});
  return [list, onDemand(list, report.advice, ({ text }) => callout("advice", text), ADVICE_AT_FIRST)];
}

function verdict({ report, fault }) {
  const why = fault ? `: ${fault.text}` : "";
  return [
    html("h1", {}, headline(report)),
    keyFigures(report),
    report.stopped &&
      callout(
        "warning",
        `The run was stopped${why}. This is the report so far, and an unfinished step counts as a whole one.`,
      ),
    warnings(report),
    report.cores > 0 &&
      breakdown(report.cores > 1 ? "The slowest core" : "The core", coreParts(report), report.step_ns),
    breakdown("The critical path", pathParts(report), report.step_ns),
    advice(report),
  ];
}

// The terminal's explanation, with its indentation kept where lines wrap.
function failure({ fault }) {
  // The heading is its first line, or that line's first sentence.
  const [first, ...rest] = fault.text
    .replace(/^([^`\n]|`[^`\n]*`)*?\. (?=[A-Z])/, (lead) => `${lead.slice(0, -2)}\n`)
    .split("\n");
  const line = (text) => {
    const [, indent, bullet] = text.match(/^( *)((?:\d+\. |- )?)/);
    const style = `margin-left:${indent.length + bullet.length}ch;text-indent:-${bullet.length * 0.85}ch`;
    return html("div", { style, class: text.startsWith("likely cause") ? "cause" : "" }, prose(text.trimStart()));
  };
  return [
    html("h1", { class: "failed" }, prose(capitalized(first))),
    rest.length > 0 && html("div", { class: "callout explanation" }, rest.map(line)),
  ];
}

function rangeNote(range) {
  const lead = range.from_chip_file
    ? "With the chip file's"
    : "No measurement of a whole round trip is published; this one is built from measured parts. With";
  return (
    `${lead} ${time(range.low_latency_ns)} to ${time(range.high_latency_ns)} each way, the step ` +
    `${range.simulated ? "takes" : "stays within"} ${time(range.low_ns)} to ${time(range.high_ns)}.`
  );
}

function notesSection({ report, optimization }) {
  const notes = new Set([...(optimization?.notes ?? []), ...report.notes]);
  if (report.step_range) notes.add(rangeNote(report.step_range));
  return (
    notes.size > 0 &&
    section(
      "Notes",
      html(
        "ul",
        {},
        [...notes].map((note) => html("li", {}, prose(note))),
      ),
    )
  );
}
