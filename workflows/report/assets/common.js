// Building elements, reading the page's data, and showing numbers.

// Strings among the children become text nodes, so nothing of a user's is ever read as markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((c) => c != null && c !== false);
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// The keyboard's focus passes to the new element with the same `data-key`, or else to the parent.
function replace(element, ...children) {
  const focused = element !== document.activeElement && element.contains(document.activeElement);
  const key = document.activeElement?.dataset.key;
  element.replaceChildren(...present(children));
  const heirs = focused ? [...element.querySelectorAll("[data-key]:not(:disabled)")] : [];
  if (focused) (heirs.find((heir) => heir.dataset.key === key) ?? element).focus({ preventScroll: true });
}

const gap = (reason) => html("p", { class: "gap" }, reason);
const hint = (...text) => html("p", { class: "hint" }, text);
const chip = (kind, text, title) => html("span", { class: `chip ${kind}`, title }, text);
const section = (name, title, ...children) =>
  html("section", { class: name }, html("h3", {}, title), children);
const scrolling = (...children) => html("div", { class: "scrolling" }, children);
// A name that may wrap after its hyphens and underscores, and only then within a word.
const wrappable = (name) => name.split(/(?<=[-_=@])(?=\D{2})/).map((part) => [part, html("wbr")]);
const polyline = (points, attributes) =>
  svg("polyline", { points: points.join(" "), ...attributes });

const blocks = new Map();

function load(name) {
  if (!blocks.has(name)) {
    const packed = atob(document.getElementById(name).textContent);
    const bytes = new Uint8Array(packed.length);
    for (let i = 0; i < packed.length; i++) bytes[i] = packed.charCodeAt(i);
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    blocks.set(name, new Response(stream).json());
  }
  return blocks.get(name);
}

function shown(style, value) {
  if (value == null) return "–";
  const text = (value * style.scale).toFixed(style.digits);
  return Number(text) === 0 ? text.replace("-", "") : text;
}

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const count = (number) => number.toLocaleString("en");

// Orders by a key, upwards (1) or downwards (-1). What has no value comes last either way.
function by(key, direction) {
  const collator = new Intl.Collator("en", { numeric: true });
  return (first, second) => {
    const [a, b] = [key(first), key(second)];
    if (a == null || b == null) return (a == null) - (b == null);
    return direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
  };
}

// A column's heading. `direction` is 1 or -1 if the table is sorted by it.
function sortHeading(name, direction, onclick, kind = "number") {
  const order = { 1: "ascending", "-1": "descending" }[direction];
  return html("th", { class: kind, "aria-sort": order }, html("button", { onclick, "aria-label": name, "data-key": `sort ${name}` }, wrappable(name)));
}

// Round values for an axis from `low` to `high`, about `wanted` of them.
function ticks(low, high, wanted) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, i) => Number(((first + i) * step).toPrecision(8)));
}

// The least and the greatest value, kept apart so that a scale can be drawn between them.
function extent(values, margin = 0, apart = 1) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const room = (high - low) * margin || (high > low ? 0 : apart * (Math.abs(low) * 0.05 || 1));
  return [low - room, high + room];
}

const scale = ([low, high], from, to) => (value) =>
  from + ((value - low) / (high - low)) * (to - from);
