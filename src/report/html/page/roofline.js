// The roofline: each op's rate of arithmetic against its arithmetic for each byte, below what the chip allows.

const MOST_DOTS = 400;
// So many of the slowest can be reached with the tab key.
const FOCUSABLE_DOTS = 10;

function rooflineSection({ report, roofs }) {
  const isPlotted = (op) =>
    op.flops > 0 && op.bytes_accessed > 0 && op.time_ns > 0 && !["host", "links"].includes(op.bound);
  const all = costliest(report.ops.filter(isPlotted), (op) => op.time_ns);
  const ops = all.slice(0, MOST_DOTS);
  if (!ops.length) return null;
  const intensity = (op) => op.flops / op.bytes_accessed;
  const rate = (op) => (op.flops / op.time_ns) * 1e9;
  const ridge = roofs.flops / roofs.hbm_bytes;
  const around = (values) => [Math.min(...values) / 2.5, Math.max(...values) * 2.5];
  const across = logAxis(
    "FLOPs for each byte read or written",
    ...around([...ops.map(intensity), ridge / 10, ridge * 2]),
    threeDigits,
  );
  const rates = [...ops.map(rate), across.least * roofs.hbm_bytes * 2.5, roofs.flops];
  const up = logAxis("FLOP/s", ...around(rates), (value) => metric(value, ""));

  const describe = (op) =>
    readout(
      op.origin || op.name,
      `${time(op.time_ns)}, bound by ${op.bound}`,
      `${metric(rate(op), "FLOP/s")}, ${percent(rate(op), roofs.flops)} of peak`,
      `${threeDigits(intensity(op))} FLOPs a byte`,
      `${op.name} in ${op.program}`,
      op.source,
    );
  const draw = (x, y) => {
    const dot = (op, rank) => {
      const place = { cx: x(intensity(op)), cy: y(rate(op)), r: 3 + 8 * Math.sqrt(op.time_ns / ops[0].time_ns) };
      const access = rank < FOCUSABLE_DOTS ? { tabindex: 0, role: "img", "aria-label": op.origin || op.name } : {};
      return withTooltip(svg("circle", { class: "dot", ...place, ...access, fill: boundOf(op).color }), () =>
        describe(op),
      );
    };
    const corners = [across.least, ridge, across.most].map(
      (at) => `${x(at)},${y(Math.min(roofs.flops, at * roofs.hbm_bytes))}`,
    );
    return [
      svg("polyline", { class: "roof", points: corners.join(" ") }),
      svg(
        "text",
        { class: "title", x: x(across.most), y: y(roofs.flops) - 16, "text-anchor": "end" },
        metric(roofs.flops, "FLOP/s"),
      ),
      ops.map(dot),
    ];
  };
  const bounds = Object.values(BOUNDS).filter((bound) => ops.some((op) => op.bound === bound.name));
  const key =
    `A dot's area grows with its op's time. The slope is HBM's sustained ${metric(roofs.hbm_bytes, "B/s")}, ` +
    "and the flat is the nominal bfloat16 peak. An op can lie above the slope if its operands are on the chip " +
    "already. Ops without arithmetic are left out.";
  const cut = all.length > ops.length && ` The slowest ${MOST_DOTS} of ${integer(all.length)} are drawn.`;
  const colors = legend(bounds.map(({ name, color }) => ({ name: `bound by ${name}`, color })));
  return section("Roofline", plot("Roofline of the ops", across, up, draw), colors, faint(key, cut));
}
