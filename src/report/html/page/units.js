// Figures as people read them.

const TIME_UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
const BYTE_UNITS = [
  [2 ** 40, "TiB"],
  [2 ** 30, "GiB"],
  [2 ** 20, "MiB"],
  [2 ** 10, "KiB"],
  [1, "B"],
];
const PREFIXES = [
  [1e18, "E"],
  [1e15, "P"],
  [1e12, "T"],
  [1e9, "G"],
  [1e6, "M"],
  [1e3, "k"],
  [1, ""],
];

const unitFor = (value, units) => units.find(([scale]) => value >= scale * 0.9995) ?? units.at(-1);
const threeDigits = (value) => String(Number(value.toPrecision(3)));

function scaled(value, units) {
  const [scale, unit] = unitFor(value, units);
  return `${threeDigits(value / scale)} ${unit}`;
}

const time = (ns) => scaled(ns, TIME_UNITS);
const bytes = (count) => scaled(count, BYTE_UNITS);
const metric = (value, unit) => scaled(value, PREFIXES) + unit;
const integer = (number) => number.toLocaleString("en-US");
const counted = (number, noun, plural = `${noun}s`) => `${integer(number)} ${number === 1 ? noun : plural}`;
const words = (identifier) => identifier.replaceAll("_", " ");
const fileAndLine = (source) => source.split(/[/\\]/).at(-1);

function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  return share > 0 && share < 0.5 ? "<1%" : `${Math.round(share)}%`;
}

// A moment, with the digits that tell it from one `precision` later, in the unit that suits `magnitude`.
function moment(ns, precision, magnitude = ns) {
  const [scale, unit] = unitFor(magnitude, TIME_UNITS);
  const decimals = clamp(Math.ceil(Math.log10(scale / precision) - 1e-9), 0, 12);
  return `${(ns / scale).toFixed(decimals)} ${unit}`;
}

// Round values from `from` to `to`, no more than `most` of them.
function ticks(from, to, most) {
  const rough = (to - from) / Math.max(1, most);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const first = Math.ceil(from / step);
  const values = Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
  return { step, values };
}
