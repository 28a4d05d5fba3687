// The one way in which elements are made. A string always becomes a text node, never markup.

const SVG = new Set(["svg", "g", "rect", "path", "text", "marker"]);

/** `h("a.big", {href, onclick, vars: {depth: 2}}, ...children)`; the attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "vars") for (const key in value) node.style.setProperty(`--${key}`, value[key]);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), reporting(value));
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.classList.add(...classes);
  return fill(node, rest);
}

/** Replaces the children, and keeps the keyboard's place if a new one has the same `data-id`. */
export function fill(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement.dataset.id;
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  if (focused) node.querySelector(`[data-id="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  return node;
}

export const reporting = (work) => async (event) => {
  try {
    await work(event);
  } catch (error) {
    if (error.name !== "AbortError") toast(error.message);
  }
};

function toast(text) {
  const note = h("p", text);
  fill(document.getElementById("toast"), note);
  setTimeout(() => note.remove(), 12000);
}

/** It cannot be pressed again until its work is done. */
export function button(label, work, kind = "") {
  const onclick = async () => {
    node.disabled = true;
    try {
      await work();
    } finally {
      node.disabled = false;
    }
  };
  const node = h("button", { type: "button", class: kind, onclick }, label);
  return node;
}

export function debounced(work, delay) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(reporting(work), delay);
  };
}

export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));
export const link = (view, values = {}) => `#${view}?${query(values)}`.replace(/\?$/, "");
export const go = (view, values) => location.assign(link(view, values));
/** Puts a view's state in the address without drawing the view again. */
export const remember = (view, values) => history.replaceState(null, "", link(view, values));

export const badge = (text, kind = text) => h("span.badge", { "data-kind": kind }, text);
export const empty = (title, ...hint) => h("div.empty", h("h2", title), h("p", hint));
export const section = (title, ...body) => h("section", h("h3", title), body);
export const table = (heads, rows) => h("table", h("thead", h("tr", heads.map((each) => h("th", each)))), h("tbody", rows));
export const row = (...cells) => h("tr", cells.map((each) => h("td", each)));
export const problem = (each) => h("pre.problem", { "data-kind": each.severity }, each.report);

export function select(label, options, value, onchange) {
  const node = h("select", { "aria-label": label, onchange }, options.map(([value, text]) => h("option", { value }, text)));
  node.value = value ?? "";
  return node;
}

export function pager(page, address) {
  const to = (offset, text) => offset !== null && h("a.button", { href: address(offset) }, text);
  return h("div.pager", to(page.previous, "Previous"), to(page.next, "Next"));
}

export function attachment({ media_type, data, name }) {
  if (!/^image\/(png|jpeg|gif|webp)$/.test(media_type)) return badge(name || media_type);
  return h("img.attachment", { src: `data:${media_type};base64,${data}`, alt: name || "an attached image" });
}

export const count = (number) => (number ?? 0).toLocaleString("en");
export const dollars = (cost) => (cost == null ? "–" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`);
export const duration = (s) => (s == null ? "–" : s < 1 ? `${Math.round(s * 1000)} ms` : `${s.toFixed(1)} s`);
export const tokens = (usage) => (usage?.input_tokens ?? 0) + (usage?.output_tokens ?? 0);
const clock = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
export const when = (seconds) => clock.format(seconds * 1000);
