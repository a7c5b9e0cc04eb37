// The timeline's rows and blocks, made from the page's data.
//
// A block has a `start`, an `end`, and can `describe` itself. One of work has `shares`, each with the `total` time
// of its spans; one of a fault has a `fault`; one of HBM has `layers`.

const ROW_HEIGHT = 22;
const QUEUE_HEIGHT = 14;
const HBM_HEIGHT = 104;

// After a fault the axis goes on by this share of the step, for the waits that never end.
const AFTERMATH = 0.35;

const FATES = {
  never_answered: "never answered",
  never_sent: "never sent",
  never_received: "never received",
  refused: "wrong type or shape",
};

const spanOf = ({ start, end }) => {
  const precision = Math.max(0.001, Math.min(end - start, end) / 10);
  return `${moment(start, precision, end)} to ${moment(end, precision)}`;
};

class Work {
  constructor([start, end, ...rest], row, names) {
    const shares = Array.isArray(rest[0]) ? rest : [[...rest, end - start, 1]];
    this.shares = costliest(
      shares.map(([kind, label, total, spans]) => {
        const color = kind === "program" ? names.programColor(names.label(label).text) : KINDS[kind].color;
        return { kind, label, total, spans, color };
      }),
      (share) => share.total,
    );
    Object.assign(this, { start, end, row, names, isMerged: Array.isArray(rest[0]) });
  }

  get title() {
    return this.names.block(this.shares[0].kind, this.shares[0].label).title;
  }

  describe() {
    const kindOf = (share) => KINDS[share.kind]?.name ?? "program";
    const nameOf = (share) => this.names.block(share.kind, share.label);
    if (!this.isMerged) {
      const [share] = this.shares;
      const { title, details } = nameOf(share);
      const rest = details.filter((detail) => detail !== title);
      return readout(title, `${kindOf(share)}, ${time(share.total)}`, this.row.title, spanOf(this), rest);
    }
    const line = (share) =>
      `${kindOf(share)}, ${time(share.total)} in ${counted(share.spans, "block")} such as ${nameOf(share).title}`;
    const title = `${counted(
      sum(this.shares, (share) => share.spans),
      "block",
    )} within ${time(this.end - this.start)}`;
    return readout(title, this.shares.slice(0, 6).map(line), this.row.title, spanOf(this));
  }
}

function workRow({ owner, part, is_queue, blocks }, names) {
  const row = {
    name: is_queue ? "queueing" : part || owner,
    title: [owner, part, is_queue && "queue"].filter(Boolean).join(", "),
    indent: is_queue || part ? 1 : 0,
    height: is_queue ? QUEUE_HEIGHT : ROW_HEIGHT,
  };
  row.blocks = blocks.map((block) => new Work(block, row, names));
  return row;
}

// A core's wait that never ends.
function hang(wait, timeline, end, names) {
  const awaited = timeline.loose_ends.find(
    (it) => it.core === wait.core && it.key === wait.key && it.direction === "to_device",
  );
  const more = wait.absent_count > wait.absent.length ? ` and ${wait.absent_count - wait.absent.length} more` : "";
  const absent = `${wait.absent_count === 1 ? "core" : "cores"} ${wait.absent.join(", ")}${more}`;
  const [verdict, subject] =
    wait.key == null
      ? [wait.absent_count ? `never joined by ${absent}` : "never ended", wait.instruction]
      : [FATES[awaited?.fate ?? "never_answered"], names.channel(wait.key, awaited?.program)];
  const place = `core ${wait.core} at ${wait.instruction}${wait.origin && `, for ${wait.origin}`}`;
  const describe = () => readout(capitalized(verdict), subject, place, `from ${time(wait.at)} on`);
  return { start: wait.at, end, fault: { verdict, subject }, describe };
}

// A row for each of a core's channels whose ends have not met, other than the one that it waits for.
function looseRow(looseEnd, end, names) {
  const { key, program, core, direction, fate, sent, taken, at } = looseEnd;
  const [verdict, subject] = [FATES[fate], names.channel(key, program)];
  const title = `core ${core}, ${words(direction)}`;
  const history = `${integer(sent)} sent${at == null ? "" : `, the last at ${time(at)}`}; ${integer(taken)} received`;
  const describe = () =>
    readout(capitalized(verdict), subject, title, fate === "never_sent" && "the host waits for it", history);
  const block = { start: at ?? 0, end, fault: { verdict, subject, isLoose: true }, describe };
  const name = fate === "never_sent" ? "host awaits" : "undelivered";
  return { name, title, indent: 1, height: ROW_HEIGHT, blocks: [block] };
}

// The families of buffers that get a colour: those that are largest at any time.
function hbmColors(levels) {
  const families = grouped(
    levels.flatMap((level) => level.families),
    ([name]) => name,
  );
  const ranked = costliest([...families], ([, sizes]) => largest(sizes, ([, size]) => size));
  return new Map(ranked.slice(0, PALETTE.length).map(([name], rank) => [name, PALETTE[rank]]));
}

// The results and temporaries of the program that runs.
const WORKING_MEMORY = { name: "working memory", color: "#aab3c2", ink: DARK_INK };

// What a launch finds in HBM is drawn from the end of the launch before it.
function hbmRow({ core, levels }, report, names) {
  const colors = hbmColors(levels);
  const block = (level, index) => {
    const layers = [...colors].flatMap(([name, color]) =>
      level.families.filter(([own]) => own === name).map(([, value, count]) => ({ name, color, value, count })),
    );
    layers.push({ name: "other buffers", color: "#667085", value: level.live_bytes - sum(layers, (it) => it.value) });
    layers.push({ ...WORKING_MEMORY, value: level.needed_bytes - level.live_bytes, from: level.start });
    const shown = layers.filter((layer) => layer.value > 0);
    const line = ({ name, color, value, count }) =>
      html("span", {}, swatch(color), `${name}: ${bytes(value)}${count > 1 ? ` in ${counted(count, "buffer")}` : ""}`);
    const describe = () =>
      readout(
        `${bytes(level.needed_bytes)} while ${names.label(level.label).text} runs`,
        level.launches > 1 && `the most of ${counted(level.launches, "launch", "launches")}`,
        costliest(shown, (layer) => layer.value).map(line),
        `HBM of core ${core}, ${percent(level.needed_bytes, report.hbm_capacity_bytes)} full`,
      );
    return {
      start: index ? Math.min(levels[index - 1].end, level.start) : level.start,
      end: level.end,
      layers: shown,
      describe,
    };
  };
  const peak = largest(levels, (level) => level.needed_bytes);
  const [name, capacity] = [`HBM, core ${core}`, report.hbm_capacity_bytes];
  return { name, title: name, indent: 0, height: HBM_HEIGHT, blocks: levels.map(block), peak, capacity };
}

// Gives the `rows` from top to bottom, the `arrows` between them, and the `end` of the axis.
function layOut({ report, timeline }, names, hasFault) {
  const end = Math.max(1, timeline.duration) * (hasFault ? 1 + AFTERMATH : 1);
  const given = timeline.rows.map((row) => workRow(row, names));
  for (const wait of timeline.waits) given[wait.row].blocks.push(hang(wait, timeline, end, names));
  const unawaited = timeline.loose_ends.filter(({ fate }) => fate === "never_sent" || fate === "never_received");
  const looseEnds = grouped(unawaited, (it) => it.row);
  const withLooseEnds = (row, number) => [row, ...(looseEnds.get(number) ?? []).map((it) => looseRow(it, end, names))];
  // A model's only program needs no row: the core's shows it.
  const isNeeded = (row) =>
    report.script || report.programs.length > 1 || row.blocks[0]?.shares?.[0].kind !== "program";
  const rows = given.flatMap(withLooseEnds).filter(isNeeded);
  if (timeline.hbm?.levels.length > 1) rows.unshift(hbmRow(timeline.hbm, report, names));

  let top = 0;
  for (const row of rows) {
    row.blocks.sort((a, b) => a.start - b.start);
    row.top = top;
    top += row.height;
  }
  const arrows = timeline.arrows.map(([[from, sent], [to, taken]]) => ({
    from: given[from],
    sent,
    to: given[to],
    taken,
  }));
  return { rows, arrows, end, height: top, faultAt: hasFault ? timeline.duration : null };
}
