// Builds the page, verdict first.

function runPage(data) {
  const run = { ...data, regions: new Map(Object.entries(data.regions)) };
  const names = new Names(run);
  const made = (sections) => sections.map((make) => make(run, names));
  const ofDevice = [collectivesSection, offloadsSection, rooflineSection, opsSection, memorySection];
  if (run.fault && !run.fault.is_stop) {
    const sections = [
      timelineSection,
      brokenSection,
      partitionSection,
      tripsSection,
      opsSection,
      memorySection,
      notesSection,
    ];
    return { top: failure(run), sections: made(sections) };
  }
  const timelines = run.optimization?.changes.length ? [changesSection, comparisonSection] : [timelineSection];
  const sections = [
    ...timelines,
    waitsSection,
    programsSection,
    tripsSection,
    launchWorkSection,
    ...ofDevice,
    latenciesSection,
    partitionSection,
    notesSection,
  ];
  return { top: run.optimization ? comparisonVerdict(run) : verdict(run), sections: made(sections) };
}

function contents(sections) {
  const link = (it) => html("a", { href: `#${it.id}` }, it.querySelector("h2").textContent);
  return sections.length > 2 && html("nav", { "aria-label": "Sections" }, sections.map(link));
}

function build(data) {
  const { top, sections } = data.sweep ? sweepPage(data) : runPage(data);
  const shown = sections.filter(Boolean);
  // A sweep's own values take the place of the settings that it varies.
  const settings = data.settings.filter(([own]) => !data.axes?.some(({ name }) => name.replaceAll("-", "_") === own));
  document.title = `${data.model} · tpusim`;
  refill(document.querySelector("main"), masthead({ ...data, settings }), top, contents(shown), shown, tooltip);
}

build(JSON.parse(document.getElementById("data").textContent));
