// What fills HBM: the largest buffers at the peak, and the temporaries as the program runs.

const TEMPORARIES_NAMED = 5;

// Ticks fall on round numbers of the unit that they are shown in.
function bytesAxis(title, most) {
  const [unit] = unitFor(most, BYTE_UNITS);
  const axis = linearAxis(title, most / unit, (value) => bytes(value * unit));
  const marks = (count) => axis.marks(count).map(([value, text]) => [value * unit, text]);
  return { title, share: (value) => value / most, marks };
}

function memoryCourse({ levels, fullest, course }, names) {
  const most = largest(course, (stretch) => stretch.bytes);
  if (course.length < 2 || most === 0) return null;
  const { needed_bytes: peak, label } = levels[fullest];
  const held = { name: "arguments, results and other live buffers", color: OTHER_COLOR };
  const temporaries = { name: "temporaries", color: PALETTE[0] };
  const [base, ops] = [peak - most, sum(course, (stretch) => stretch.ops)];
  const describe = (stretch) =>
    readout(
      `${bytes(base + stretch.bytes)} at ${stretch.op}`,
      stretch.ops > 1 && `the most of ${counted(stretch.ops, "op")}`,
      `${bytes(stretch.bytes)} of temporaries`,
      stretch.largest.slice(0, TEMPORARIES_NAMED).map(([name, size]) => `${name}: ${bytes(size)}`),
    );
  const draw = (x, y) => {
    let done = 0;
    return course.map((stretch) => {
      const [left, right] = [x(done), x((done += stretch.ops))];
      const layer = (fill, from, to) =>
        svg("rect", { x: left, width: right - left, y: y(to), height: y(from) - y(to), fill });
      const isPeak = stretch === course.find((it) => it.bytes === most);
      const access = isPeak ? { tabindex: 0, role: "img", "aria-label": "The peak" } : {};
      const layers = [layer(held.color, 0, base), layer(temporaries.color, base, base + stretch.bytes)];
      return withTooltip(svg("g", { class: "dot", ...access }, layers), () => describe(stretch));
    });
  };
  const across = linearAxis("ops, in the order in which they run", ops, (at) => (at % 1 ? "" : integer(at)));
  const program = names.label(label).text;
  return [
    plot(`HBM while ${program} runs`, across, bytesAxis("HBM", peak), draw),
    legend([held, temporaries]),
    faint(`While ${program} runs. A loop or a branch counts as one op, at its own peak.`),
  ];
}

function memorySection({ report, fault, timeline }, names) {
  const { largest_buffers: buffers, peak_hbm_bytes: peak, hbm_capacity_bytes: capacity } = report;
  const lead =
    `${fault ? "So far, the" : "The"} fullest device needs ${bytes(peak)} of its ${bytes(capacity)}. ` +
    "These are its largest buffers then, with their padding.";
  return (
    buffers.length > 0 &&
    section(
      "Memory",
      html("p", {}, lead),
      table(buffers, [
        ["name", (buffer) => named(buffer.name)],
        ["size", (buffer) => bytes(buffer.bytes)],
        ["of the peak", (buffer) => percent(buffer.bytes, peak)],
        [
          "",
          (buffer) => bar([{ name: "size", color: BOUNDS.hbm.color, value: buffer.bytes }], peak, { show: bytes }),
          "plot",
        ],
      ]),
      timeline.hbm && memoryCourse(timeline.hbm, names),
    )
  );
}
