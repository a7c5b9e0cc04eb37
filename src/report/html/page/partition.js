// The partition: each device program from top to bottom, the host's regions beside it, and the channels between.

const STAGES_AT_FIRST = 24;
const NAMES_IN_A_BOX = 5;

// A program's ops as runs of work, and as transfers, which have a `key`.
function stagesOf(ops) {
  const stages = [];
  for (const op of ops) {
    const direction = op.key && (["send", "outfeed"].includes(op.opcode) ? "to_host" : "to_device");
    const last = stages.at(-1);
    if (last?.key === op.key && last.direction === direction) last.ops.push(op);
    else stages.push({ key: op.key, direction, ops: [op] });
  }
  return stages;
}

// Marks the transfers that a fault has broken. One that never happened has no op, and goes to the end of its program.
function markBroken(programs, timeline) {
  const order = ["never_received", "never_answered", "refused", "never_sent"];
  for (const broken of costliest(brokenChannels(timeline), ({ fate }) => -order.indexOf(fate))) {
    const { key, direction } = broken;
    const stages = programs.get(broken.program) ?? [...programs.values()].at(-1);
    const stage = stages.findLast((it) => it.key === key && it.direction === direction);
    if (stage) stage.broken = broken;
    else stages.push({ key, direction, ops: [], broken });
  }
}

// A visit is the stages that lie beside one box of the host's: a trip's transfers, and the work between them.
function visitsOf(stages, program, names) {
  const visits = [];
  for (const stage of stages) {
    const trip = stage.key && (names.trip(stage.key, program) ?? stage.key);
    const open = visits.at(visits.at(-1)?.trip ? -1 : -2);
    if (trip && open?.trip === trip) {
      const between = open === visits.at(-1) ? [] : visits.pop().stages;
      open.stages.push(...between, stage);
    } else visits.push({ trip, stages: [stage] });
  }
  return visits;
}

function box(style, title, lines) {
  const all = [...new Set(lines)].filter((line) => line && line !== title);
  const shown = all.length > NAMES_IN_A_BOX ? all.slice(0, NAMES_IN_A_BOX - 1) : all;
  const rest = all.length > shown.length && html("small", {}, `and ${integer(all.length - shown.length)} more`);
  return html(
    "div",
    { class: `box ${style}` },
    html("b", {}, title),
    shown.map((line) => html("bdi", {}, line)),
    rest,
  );
}

function stageElements(stage, program, { timeline }, names) {
  if (!stage.key)
    return [
      box(
        "device",
        time(sum(stage.ops, (op) => op.time_ns)),
        stage.ops.map((op) => op.origin || op.name),
      ),
    ];
  const { key, direction, ops, broken } = stage;
  const isBlamed = timeline.blamed_keys.includes(key) && !timeline.loose_ends.some((end) => end.key === key);
  const style = broken ? "broken" : isBlamed ? "blamed" : "";
  const sound = broken && broken.taken - (broken.fate === "refused" ? 1 : 0);
  const fate = broken && `✕ ${FATES[broken.fate]}${sound > 0 ? `, after ${integer(sound)} that arrived` : ""}`;
  const channel = html(
    "div",
    { class: `channel ${direction} ${style}` },
    html("bdi", {}, names.channel(key, program), ops.length > 1 && `, ${ops.length} values`),
    html("div", { class: "arrow", role: "img", "aria-label": words(direction) }),
    style && html("b", {}, fate || "named in the explanation"),
  );
  const wait = direction === "to_device" && broken && timeline.waits.find((it) => it.key === key);
  return [
    wait &&
      box("device broken", `${coreList(broken.cores)} ${broken.cores.length > 1 ? "stop" : "stops"} here`, [
        wait.instruction,
        wait.origin,
      ]),
    channel,
  ];
}

function hostBox({ trip, stages }, { regions }, names) {
  const keys = trip.keys ?? [trip];
  const fates = stages.map((stage) => stage.broken?.fate);
  const nodes = keys.flatMap((key) => regions.get(key) ?? []);
  const element = box(
    fates.some(Boolean) ? "host broken" : "host",
    trip.keys ? names.tripTitle(trip) : (nodes[0] ?? "the host"),
    [...nodes, fileAndLine(trip.source ?? "")],
  );
  element.style.gridRow = `1 / span ${stages.length}`;
  if (fates.includes("never_sent")) element.append(html("em", {}, "waits here"));
  return element;
}

function visitElement(visit, program, run, names) {
  const rows = visit.stages.map((stage, index) => {
    const elements = stageElements(stage, program, run, names).filter(Boolean);
    elements.forEach((element) => (element.style.gridRow = index + 1));
    return elements;
  });
  // In a narrow window all lies in one column, where the host comes after the sends.
  const firstReply = visit.stages.findIndex((stage) => stage.direction === "to_device");
  if (visit.trip) rows.splice(firstReply < 0 ? rows.length : firstReply, 0, hostBox(visit, run, names));
  return html("div", { class: "visit" }, rows);
}

function programPartition([program, stages], hasOthers, run, names) {
  const visits = visitsOf(stages, program, names);
  const heads = html(
    "div",
    { class: "visit heads" },
    html("b", {}, hasOthers ? `device: ${program}` : "device"),
    html("b", {}, "host"),
  );
  const picture = html("div", { class: "partition" }, heads);
  const lastBroken = visits.findLastIndex((visit) => visit.stages.some((stage) => stage.broken));
  return [
    picture,
    onDemand(
      picture,
      visits,
      (visit) => visitElement(visit, program, run, names),
      Math.max(STAGES_AT_FIRST, lastBroken + 1),
    ),
  ];
}

function partitionSection(run, names) {
  const programs = new Map(
    [...grouped(run.report.ops, (op) => op.program)].map(([name, ops]) => [name, stagesOf(ops)]),
  );
  if (!programs.size) programs.set("", []);
  markBroken(programs, run.timeline);
  const divided = [...programs].filter(([, stages]) => stages.some((stage) => stage.key));
  if (!divided.length) return null;
  const pictures = html("div", {});
  const more = onDemand(pictures, divided, (program) => programPartition(program, programs.size > 1, run, names), 4);
  return section(
    "Partition",
    pictures,
    more,
    faint("What the first core ran, in the program's order. A loop's body is drawn once."),
  );
}
