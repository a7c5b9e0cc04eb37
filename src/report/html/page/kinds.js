// The kinds of time, with the colours that they have in every picture and in both themes.

const DARK_INK = "#14181f";

const KINDS = {
  launch: { name: "launch", color: "#98a2b3", ink: DARK_INK },
  caller: { name: "request", color: "#667085" },
  compute: { name: "compute", color: "#2e6fdb" },
  collective: { name: "collective", color: "#7a5af8" },
  peer_wait: { name: "waiting for a collective", color: "#c3b5fd", ink: DARK_INK },
  stall: { name: "waiting for the host", color: "#f4a6a0", ink: DARK_INK },
  queue: { name: "queueing", color: "#c11574" },
  fixed: { name: "fixed latency", color: "#f5a623", ink: DARK_INK },
  wire: { name: "wire", color: "#b45309" },
  convert: { name: "layout conversion", color: "#22b8cf", ink: DARK_INK },
  host_work: { name: "host work", color: "#0e8a45" },
  idle: { name: "device idle", color: "#d9c9a3", ink: DARK_INK },
};

const FAULT_COLOR = "#e5342a";
const OTHER_COLOR = "#98a2b3";

// For the user's own things: programs, buffers, the lines of a sweep.
const PALETTE = ["#2e6fdb", "#d9670b", "#0e8a45", "#9b51e0", "#0c8599", "#c2417f", "#8a7a12", "#5f6bd8"];

const swatch = (color) => html("i", { class: "swatch", style: `background:${color}` });

// A part is { name, color, value }.
const part = (kind, value, name = KINDS[kind].name) => ({ name, color: KINDS[kind].color, value });

// `whole` is the value that fills the width.
function bar(parts, whole, { show = time, size = "" } = {}) {
  const shown = parts.filter(({ value }) => value > 0);
  const piece = ({ name, color, value }) =>
    withTooltip(
      html("div", { style: `width:${(100 * value) / (whole || 1)}%;background:${color}` }),
      () => `${name}: ${show(value)}`,
    );
  const label = shown.map(({ name, value }) => `${name} ${show(value)}`).join(", ");
  return html("div", { class: `bar ${size}`, role: "img", "aria-label": label }, shown.map(piece));
}

// `remark` gives what follows the name of an entry.
function legend(entries, remark = () => null) {
  const item = (entry) => html("span", {}, swatch(entry.color), html("bdi", {}, entry.name), " ", remark(entry));
  return html("p", { class: "legend" }, entries.map(item));
}
