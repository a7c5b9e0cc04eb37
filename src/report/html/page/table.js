// Tables and lists that begin with their costliest items, and give the rest on demand.

const ROWS_AT_FIRST = 20;
const ROWS_AT_A_TIME = 1000;

// Adds the first items to `container`. Gives the line that says how many are shown, unless all are.
function onDemand(container, items, render, atFirst = ROWS_AT_FIRST) {
  const footer = html("p", { class: "faint more" });
  let shown = 0;
  function show(count) {
    fill(container, {}, items.slice(shown, shown + count).map(render));
    shown = Math.min(items.length, shown + count);
    const left = items.length - shown;
    const offer = left > ROWS_AT_A_TIME ? `Show ${integer(ROWS_AT_A_TIME)} more` : "Show all";
    refill(
      footer,
      `${integer(shown)} of ${integer(items.length)} `,
      left > 0 && button(offer, () => show(ROWS_AT_A_TIME)),
    );
  }
  show(atFirst);
  return items.length > atFirst && footer;
}

// A column is [heading, cell, style]. The first holds names; the others figures, unless their style is plot or text.
function table(items, columns) {
  const used = columns.filter(Boolean);
  const heading = ([text, , style = ""]) => html("th", { scope: "col", class: style }, text);
  const row = (item) =>
    html(
      "tr",
      {},
      used.map(([text, cell, style = ""]) => html("td", { class: style, "data-heading": text }, cell(item))),
    );
  const body = html("tbody", {});
  const footer = onDemand(body, items, row);
  return [html("table", {}, html("thead", {}, html("tr", {}, used.map(heading))), body), footer];
}
