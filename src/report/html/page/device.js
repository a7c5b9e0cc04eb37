// The tables about the device: programs, ops, and what overlaps with them.

const BOUNDS = {
  matrix: { name: "matrix", color: PALETTE[0], meaning: "is the unit for products and convolutions." },
  vector: { name: "vector", color: PALETTE[2], meaning: "is the unit for all other arithmetic." },
  hbm: { name: "hbm", color: PALETTE[1], meaning: "is the bandwidth of the device's memory." },
  links: { name: "links", color: KINDS.collective.color, meaning: "are those to other chips or to the host." },
  overhead: {
    name: "overhead",
    color: OTHER_COLOR,
    meaning: "is the fixed cost of starting an op, which is most of a small one.",
  },
  host: { name: "host", color: KINDS.stall.color, meaning: "is work that the core leaves to the host, and waits for." },
};

const boundOf = (op) => BOUNDS[op.bound] ?? { name: op.bound, color: OTHER_COLOR };
const stepHeading = (report) => (report.script ? "time" : "a step");

function opName(op, report) {
  return named(Names.opTitle(op), op.name, op.origin, report.programs.length > 1 && op.program, fileAndLine(op.source));
}

function programsSection({ report }, names) {
  if (report.programs.length < (report.script ? 1 : 2)) return null;
  const programs = costliest(report.programs, (program) => program.time_ns);
  const parts = (it) => [
    part("compute", it.compute_ns),
    part("collective", it.collective_ns),
    part("stall", it.host_stall_ns),
  ];
  return section(
    "Programs",
    table(programs, [
      ["name", (it) => [swatch(names.programColor(it.name)), named(it.name)]],
      ["launches", (it) => integer(it.launches)],
      ["cores", (it) => integer(it.cores)],
      [stepHeading(report), (it) => time(it.time_ns)],
      ["made of", (it) => bar(parts(it), programs[0].time_ns), "plot"],
      ["of peak", (it) => percent(it.share_of_peak, 1)],
      ["HBM", (it) => bytes(it.peak_hbm_bytes)],
    ]),
    legend(parts(programs[0])),
    glossary([
      ["of peak", "is its FLOPs over those of the chip's nominal bfloat16 rate in the same time."],
      ["HBM", "is its own peak, with its arguments and results."],
    ]),
  );
}

function opsSection({ report }) {
  const ops = costliest(
    report.ops.filter((op) => op.time_ns > 0),
    (op) => op.time_ns,
  );
  const bounds = Object.values(BOUNDS).filter((bound) => ops.some((op) => op.bound === bound.name));
  return (
    ops.length > 0 &&
    section(
      "Slowest ops",
      table(ops, [
        ["name", (op) => opName(op, report)],
        ["bound by", (op) => op.bound, "text"],
        ["count", (op) => integer(op.count)],
        [stepHeading(report), (op) => time(op.time_ns)],
        ["", (op) => bar([{ ...boundOf(op), value: op.time_ns }], ops[0].time_ns), "plot"],
      ]),
      glossary([
        ["bound by", "names what decides an op's time:"],
        ...bounds.map(({ name, meaning }) => [name, meaning]),
      ]),
    )
  );
}

// Each item has a `name`, a `count`, its `time` under way, and the time for which it is `exposed`.
function overlapTable(items, kind) {
  const hidden = (it) => Math.max(0, it.time - it.exposed);
  const parts = (it) => [part(kind, it.exposed, "exposed"), { name: "hidden", color: "#9fd4b4", value: hidden(it) }];
  const longest = largest(items, (it) => it.exposed + hidden(it));
  return [
    table(
      costliest(items, (it) => it.exposed),
      [
        ["name", (it) => it.name],
        ["count", (it) => integer(it.count)],
        ["exposed", (it) => time(it.exposed)],
        ["hidden", (it) => time(hidden(it))],
        ["", (it) => bar(parts(it), longest), "plot"],
      ],
    ),
    legend(parts(items[0])),
  ];
}

function collectivesSection({ report, timeline }, names) {
  const item = ({ label, count, time_ns, exposed_ns }) => {
    const { text, program } = names.label(label);
    const op = names.op(text, program);
    const name = op ? opName(op, report) : named(text);
    return { name, count, time: time_ns, exposed: exposed_ns };
  };
  const when = report.steps > 1 ? " in the step that is drawn" : "";
  const lead =
    `They hold the slowest core up for ${time(report.collective_exposed_ns)}, and another ` +
    `${time(report.collective_hidden_ns)} are hidden behind its work.`;
  return (
    timeline.collectives.length > 0 &&
    section(
      "Collectives",
      html("p", {}, lead),
      overlapTable(timeline.collectives.map(item), "collective"),
      glossary([
        [
          "exposed",
          `is how long the first core computes nothing because of it${when}, waiting for other cores included.`,
        ],
        ["hidden", "is the rest of its time on the links."],
      ]),
    )
  );
}

function offloadsSection({ report }) {
  const item = (copy) => ({
    name: named(
      copy.name,
      `${bytes(copy.bytes / copy.count)} ${words(copy.direction)}`,
      report.programs.length > 1 && copy.program,
      fileAndLine(copy.source),
    ),
    count: copy.count,
    time: copy.time_ns,
    exposed: copy.stall_ns,
  });
  return (
    report.host_copies.length > 0 &&
    section(
      "Offloads",
      overlapTable(report.host_copies.map(item), "stall"),
      glossary([
        ["exposed", "is how long the core stands still for a copy over the host link, and for those ahead of it."],
        ["hidden", "is the rest of its time on the link."],
      ]),
    )
  );
}
