// What `optimize` has changed: the step before and after, on one scale.

function comparisonVerdict({ optimization, report, original }) {
  const { before, after, changes, chip } = optimization;
  if (!changes.length)
    return [html("h1", {}, `No change to its transfers shortens the step of ${time(before.step_ns)} on ${chip}`)];
  const range = ({ range_ns: [low, high] }) => (time(low) === time(high) ? time(low) : `${time(low)} to ${time(high)}`);
  const figures = [
    before.range_ns &&
      after.range_ns &&
      `Over the link's plausible latencies it takes ${range(after)}, and took ${range(before)}.`,
    `Peak HBM is ${bytes(after.peak_hbm_bytes)}, and was ${bytes(before.peak_hbm_bytes)}.`,
    "The result has been verified against the original.",
  ];
  const longer = Math.max(original.report.step_ns, report.step_ns);
  const factor = (before.step_ns / after.step_ns).toFixed(2);
  return [
    html(
      "h1",
      {},
      `A step takes ${time(after.step_ns)} on ${chip}, from ${time(before.step_ns)}: ${factor} times as fast`,
    ),
    html("p", { class: "lead" }, figures.filter(Boolean).join(" ")),
    warnings(report),
    breakdown("Before", coreParts(original.report), longer),
    breakdown("After", coreParts(report), longer),
  ];
}

function changesSection({ optimization: { changes, before } }) {
  const account = (change) => [
    html("div", {}, prose(`${change.text}.`)),
    html("small", {}, prose(`In the source: ${change.edit}.`)),
    change.caveats.map((caveat) => html("small", {}, prose(`Mind: ${caveat}.`))),
  ];
  return (
    changes.length > 0 &&
    section(
      "Changes",
      table(changes, [
        ["each on top of those before", account],
        ["pass", (change) => change.pass, "text"],
        ["gain", (change) => time(change.gain_ns)],
        [
          "of the step before",
          (change) => bar([{ name: "gain", color: PALETTE[2], value: change.gain_ns }], before.step_ns),
          "plot",
        ],
      ]),
    )
  );
}

function comparisonSection(run, names) {
  const layouts = [layOut(run.original, new Names(run.original), false), layOut(run, names, false)];
  const whole = largest(layouts, (layout) => layout.end);
  const [before, after] = layouts.map((layout) => new Timeline(layout, whole).element());
  return section(
    "Timelines",
    html("h3", {}, "Before"),
    before,
    html("h3", {}, "After"),
    after,
    timelineLegend(layouts),
    timelineRemarks(run.original, run.trace_setting),
    faint(TIMELINE_HELP, " The sections below are about the result."),
  );
}
