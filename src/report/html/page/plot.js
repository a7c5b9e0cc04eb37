// Plots with two axes. They are drawn anew for each width, so that their text keeps its size.

const PLOT_HEIGHT = 340;
const PLOT_MARGIN = { left: 84, right: 18, top: 26, bottom: 44 };

// An axis has a `title`, gives a value's `share` of its length, and has `marks`: at most so many [value, text] pairs.
function linearAxis(title, most, show) {
  const marks = (count) => ticks(0, most, count).values.map((value) => [value, show(value)]);
  return { title, share: (value) => value / most, marks };
}

function logAxis(title, least, most, show) {
  const [low, high] = [Math.log10(least), Math.log10(most)];
  const powers = Array.from(
    { length: Math.floor(high) - Math.ceil(low) + 1 },
    (_, index) => 10 ** (Math.ceil(low) + index),
  );
  const marks = (count) =>
    powers.filter((_, index) => index % Math.ceil(powers.length / count) === 0).map((value) => [value, show(value)]);
  return { title, share: (value) => (Math.log10(value) - low) / (high - low), marks, least, most };
}

// `draw` takes the functions that place a value along each axis, and gives the marks.
function plot(description, across, up, draw) {
  const frame = html("div", { class: "plot-frame", style: `height:${PLOT_HEIGHT}px` });
  new ResizeObserver(() => refill(frame, picture(frame.clientWidth))).observe(frame);

  function picture(width) {
    const { left, top } = PLOT_MARGIN;
    const [right, bottom] = [width - PLOT_MARGIN.right, PLOT_HEIGHT - PLOT_MARGIN.bottom];
    const x = (value) => left + across.share(value) * (right - left);
    const y = (value) => bottom - up.share(value) * (bottom - top);
    const column = ([value, text]) => [
      svg("line", { class: "grid", x1: x(value), x2: x(value), y1: top, y2: bottom }),
      svg("text", { x: x(value), y: bottom + 16, "text-anchor": "middle" }, text),
    ];
    const line = ([value, text]) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, text),
    ];
    return svg(
      "svg",
      { width, height: PLOT_HEIGHT, role: "group", "aria-label": description },
      across.marks(Math.max(2, Math.floor((right - left) / 64))).map(column),
      up.marks(8).map(line),
      svg("text", { class: "title", x: (left + right) / 2, y: PLOT_HEIGHT - 6, "text-anchor": "middle" }, across.title),
      svg("text", { class: "title", x: 0, y: 12 }, up.title),
      draw(x, y),
    );
  }
  return frame;
}
