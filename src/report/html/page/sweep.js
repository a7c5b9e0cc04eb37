// A sweep: the step along one of its axes, with a line for each combination of the others.

// Numbers lie at their distances, by their ratios if they differ widely. Chips lie in the order given.
function sweepAxis({ name, values }) {
  const numbers = values.map(([, number]) => number);
  const [least, most] = [numbers.reduce((a, b) => Math.min(a, b)), largest(numbers, (number) => number)];
  const isNumeric = numbers[0] != null && most > least;
  const isLog = isNumeric && least > 0 && most / least > 30;
  const shareOf = (number, index) => {
    if (!isNumeric) return (index + 0.5) / values.length;
    return (
      0.04 + 0.92 * (isLog ? Math.log(number / least) / Math.log(most / least) : (number - least) / (most - least))
    );
  };
  const shares = new Map(values.map(([typed, number], index) => [typed, shareOf(number, index)]));
  const marks = (count) => {
    const kept = [];
    for (const [typed, share] of costliest([...shares], ([, at]) => -at)) {
      if (!kept.length || share - shares.get(kept.at(-1)) >= 0.7 / count) kept.push(typed);
    }
    return kept.map((typed) => [typed, fileAndLine(typed)]);
  };
  return { title: isLog ? `${name}, on a log scale` : name, share: (typed) => shares.get(typed), marks, isNumeric };
}

const settingsText = (point, axes) => axes.map(({ name }) => `${name} ${point.settings[name]}`).join(", ");

function sweepPlot(points, axes, along) {
  const others = axes.filter((axis) => axis !== along);
  const across = sweepAxis(along);
  const all = [...grouped(points, (point) => settingsText(point, others))];
  const lines = all.slice(0, PALETTE.length).map(([name, own], index) => ({ name, own, color: PALETTE[index] }));
  const highest = largest(
    lines.flatMap((line) => line.own),
    (point) => Math.max(point.step_ns, point.step_latency_ns.p99),
  );
  const describe = (point) =>
    readout(
      settingsText(point, axes),
      `a step takes ${time(point.step_ns)}, p99 ${time(point.step_latency_ns.p99)}`,
      `compute ${time(point.device_busy_ns)}, waiting for the host ${time(point.host_stall_ns)}`,
      !point.fits_in_hbm && "does not fit in HBM",
    );

  const draw = (x, y) =>
    lines.map(({ own, color }, index) => {
      // Lines often nearly coincide, so each stands a little aside.
      const at = (point) =>
        x(point.settings[along.name]) + (index - (lines.length - 1) / 2) * (across.isNumeric ? 2 : 10);
      const path = costliest(own, (point) => -at(point)).map((point) => `${at(point)},${y(point.step_ns)}`);
      const mark = (point) => [
        svg("line", {
          x1: at(point),
          x2: at(point),
          y1: y(point.step_ns),
          y2: y(point.step_latency_ns.p99),
          stroke: color,
        }),
        withTooltip(
          svg("circle", {
            cx: at(point),
            cy: y(point.step_ns),
            r: 4.5,
            stroke: color,
            "stroke-width": 2,
            fill: point.fits_in_hbm ? color : "transparent",
          }),
          () => describe(point),
        ),
      ];
      return [
        across.isNumeric && svg("polyline", { points: path.join(" "), fill: "none", stroke: color, "stroke-width": 2 }),
        own.map(mark),
      ];
    });
  const hollow = points.some((point) => !point.fits_in_hbm) && " A hollow dot does not fit in HBM.";
  const cut =
    all.length > lines.length &&
    ` The first ${lines.length} of ${integer(all.length)} combinations are drawn; the table has them all.`;
  return [
    plot(`The step by ${along.name}`, across, linearAxis("step", 1.08 * (highest || 1), time), draw),
    others.length > 0 && legend(lines),
    faint("A dot is the mean step, and its whisker ends at the 99th percentile.", hollow, cut),
  ];
}

function sweepPlotSection(points, axes) {
  const frame = html("div", {});
  const buttons = axes.map((axis) => button(axis.name, () => choose(axis)));
  function choose(along) {
    buttons.forEach((it, index) => it.setAttribute("aria-pressed", axes[index] === along));
    refill(frame, sweepPlot(points, axes, along));
  }
  choose(costliest(axes, ({ values }) => values.length + (values[0][1] == null ? 0 : 0.5))[0]);
  return section(
    "The step",
    axes.length > 1 && html("div", { class: "controls" }, html("span", { class: "faint" }, "Along"), buttons),
    frame,
  );
}

function sweepTable(points, axes) {
  const longest = largest(points, (point) => point.step_ns);
  const parts = (point) => [
    part("compute", point.device_busy_ns),
    part("stall", point.host_stall_ns),
    part("launch", point.step_ns - point.device_busy_ns - point.host_stall_ns, "the rest, with the launch"),
  ];
  return section(
    "Points",
    table(points, [
      [
        "settings",
        (point) => [named(settingsText(point, axes)), " ", !point.fits_in_hbm && badge("does not fit in HBM")],
      ],
      ["step", (point) => time(point.step_ns)],
      ["made of", (point) => bar(parts(point), longest), "plot"],
      ["p50", (point) => time(point.step_latency_ns.p50)],
      ["p99", (point) => time(point.step_latency_ns.p99)],
    ]),
    legend(parts(points[0])),
  );
}

function sweepPage({ sweep: { sweep: points, steps, stopped }, axes, planned }) {
  const stop =
    stopped &&
    callout("warning", `The sweep was stopped after ${integer(points.length)} of ${counted(planned, "point")}.`);
  if (!points.length) return { top: [html("h1", {}, "No point of the sweep has finished"), stop], sections: [] };
  const ranked = costliest(points, (point) => point.step_ns);
  const [slowest, fastest] = [ranked[0], ranked.at(-1)];
  const lead =
    `Each is the mean of ${counted(steps, "step")}. ` +
    `The fastest has ${settingsText(fastest, axes)}; the slowest has ${settingsText(slowest, axes)}.`;
  const range = `${time(fastest.step_ns)} to ${time(slowest.step_ns)}`;
  const title = `A step takes ${range} over ${counted(points.length, "point")}`;
  return {
    top: [html("h1", {}, title), html("p", { class: "lead" }, lead), stop],
    sections: [sweepPlotSection(points, axes), sweepTable(points, axes)],
  };
}
