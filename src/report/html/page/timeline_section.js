// The timeline with its key, and with what it leaves out.

function timelineLegend(layouts) {
  const rows = layouts.flatMap((layout) => layout.rows);
  const blocks = rows.flatMap((row) => row.blocks);
  const kinds = new Set(blocks.flatMap((block) => block.shares ?? []).map((share) => share.kind));
  const layers = new Map(blocks.flatMap((block) => block.layers ?? []).map((layer) => [layer.name, layer]));
  const used = Object.keys(KINDS)
    .filter((kind) => kinds.has(kind))
    .map((kind) => KINDS[kind]);
  const remark = ({ name }) => name === WORKING_MEMORY.name && "(a running program's results and temporaries)";
  const hbm =
    layers.size > 0 &&
    legend(
      costliest(layers.values(), ({ name }) => -(name === WORKING_MEMORY.name)),
      remark,
    );
  if (hbm) hbm.prepend(html("b", {}, "HBM"));
  return [legend(used), hbm];
}

function timelineRemarks({ report, timeline }, traceSetting) {
  const remarks = [
    timeline.resolution > 0 &&
      `In the middle of long rows, blocks within ${time(timeline.resolution)} are summed up; both ends are exact.`,
    timeline.arrows_left_out > 0 && `${counted(timeline.arrows_left_out, "transfer")} in the middle have no arrow.`,
    report.cores > timeline.most_cores &&
      `The first ${timeline.most_cores} of ${integer(report.cores)} cores are shown.`,
  ].filter(Boolean);
  return remarks.length > 0 && faint(remarks.join(" "), " ", html("code", {}, traceSetting), " has everything.");
}

function timelineSection(run, names) {
  const { report, timeline, fault } = run;
  const layout = layOut(run, names, Boolean(fault) && !fault.is_stop);
  if (!layout.rows.length) return null;
  const step = timeline.is_whole && report.stopped ? "The last whole step" : "The last step";
  const lead =
    report.steps > 1 && !(fault && !fault.is_stop) && faint(`${step}, which takes ${time(timeline.duration)}.`);
  const help = faint(
    TIMELINE_HELP,
    " Where blocks crowd, a pixel shows what takes most of it, as high as its row is busy.",
  );
  return section(
    "Timeline",
    lead,
    new Timeline(layout).element(),
    timelineLegend([layout]),
    timelineRemarks(run, run.trace_setting),
    help,
  );
}
