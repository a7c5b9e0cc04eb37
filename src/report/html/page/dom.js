// Makes elements. Strings become text nodes, so no name is ever read as markup.

// An attribute whose name begins with `on` is a listener. Children may be nested lists, with holes.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function refill(element, ...children) {
  element.replaceChildren();
  return fill(element, {}, children);
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const faint = (...children) => html("p", { class: "faint" }, children);
const button = (text, onclick, attributes = {}) => html("button", { type: "button", onclick, ...attributes }, text);

// A sentence of the report's, which has names between backticks.
const prose = (text) => text.split(/`([^`\n]*)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function section(title, ...content) {
  return html("section", { id: title.toLowerCase().replaceAll(/[^a-z]+/g, "-") }, html("h2", {}, title), content);
}

// `entries` are [word, meaning] pairs.
function glossary(entries) {
  const entry = ([word, meaning]) => html("span", {}, html("b", {}, word), ` ${meaning} `);
  return html("p", { class: "faint glossary" }, entries.map(entry));
}

// A name, with what else tells it apart on a line below.
function named(name, ...details) {
  const rest = [...new Set(details)].filter((detail) => detail && detail !== name);
  return [html("bdi", {}, name), rest.length > 0 && html("small", {}, rest.join(" · "))];
}

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const largest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);
const costliest = (items, cost) => [...items].sort((a, b) => cost(b) - cost(a));
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
