// Every node is made here, and strings only ever become text nodes or attributes, so users' text stays text.

// inert shows the characters that would reorder or hide the text around them.
export const inert = (text) => text.replace(/[\0-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g, "\ufffd");

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child || child === 0).map((child) => (typeof child === "string" ? inert(child) : child)));
  return node;
}

export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) => build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// fill replaces what a node holds if that has changed, and keeps the keyboard on the same link.
export function fill(node, ...children) {
  const fresh = build(node.cloneNode(), {}, children);
  if (fresh.isEqualNode(node)) return;
  const focused = node.contains(document.activeElement) && document.activeElement.getAttribute("href");
  node.replaceChildren(...fresh.childNodes);
  [...node.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
}

export const table = (titles, rows) =>
  h("table", {}, h("thead", {}, h("tr", {}, titles.map((title) => h("th", { scope: "col" }, title)))),
    h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => (cell instanceof HTMLTableCellElement ? cell : h("td", {}, cell)))))));

export const states = ["queued", "provisioning", "running", "succeeded", "failed", "cancelled", "rejected"];
export const isFinal = (name) => states.indexOf(name) >= states.indexOf("succeeded");
export const state = (name, text = name) => h("span", { class: `state ${name}` }, text);
export const taskPage = (id) => `#/tasks/${encodeURIComponent(id)}`;
export const taskLink = (id) => h("a", { href: taskPage(id) }, id);
export const usd = (amount) => (amount === null ? "unknown" : `$${amount.toFixed(amount > 0 && amount < 0.1 ? 3 : 2)}`);
export const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function span(milliseconds) {
  const s = Math.max(milliseconds, 0) / 1000;
  const two = (large, unit, small, smallUnit) => `${Math.floor(s / large)}${unit}` + (s % large >= small ? `${Math.floor((s % large) / small)}${smallUnit}` : "");
  if (s < 60) return `${+s.toFixed(s < 10 ? 1 : 0)}s`;
  return s < 3600 ? two(60, "m", 1, "s") : s < 86400 ? two(3600, "h", 60, "m") : two(86400, "d", 3600, "h");
}
