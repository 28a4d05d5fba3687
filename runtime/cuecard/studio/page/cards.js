// The graph of cards, and beside it the one that was chosen.

import { get } from "./api.js";
import { badge, button, empty, fill, h, link, problem, remember, section } from "./dom.js";
import { colours, lines } from "./editor.js";

const MARGIN = 24;

export async function cards({ file }) {
  const canvas = h("div.canvas");
  const side = h("aside", { "aria-label": "Card" });
  const summary = h("span.quiet.grow");
  const search = h("input", { type: "search", placeholder: "Find a card", "aria-label": "Find a card", oninput: find });
  let graph, scale, chosenScale;

  function find() {
    const wanted = search.value.toLowerCase();
    for (const node of canvas.querySelectorAll(".node")) {
      node.classList.toggle("dim", !node.ariaLabel.toLowerCase().includes(wanted));
    }
    if (wanted) canvas.querySelector(".node:not(.dim)")?.scrollIntoView({ block: "center", inline: "center" });
  }

  const fitting = () => Math.min(1.15, canvas.clientWidth / (graph.size[0] + 2 * MARGIN), canvas.clientHeight / (graph.size[1] + 2 * MARGIN));

  /** Until the person zooms, the graph fits its pane for as long as it can still be read. */
  function zoom(to = chosenScale) {
    chosenScale = to;
    scale = Math.min(Math.max(to ?? Math.max(fitting(), 0.7), 0.05), 3);
    canvas.style.setProperty("--width", `${(graph.size[0] + 2 * MARGIN) * scale}px`);
  }

  async function choose(chosen) {
    file = graph.cards.some((card) => card.file === chosen) ? chosen : undefined;
    for (const node of canvas.querySelectorAll(".card")) node.classList.toggle("chosen", node.dataset.file === file);
    const asked = file;
    const content = asked ? await details(asked) : overview(graph);
    if (asked === file) fill(side, content);
  }

  async function draw() {
    graph = await get("studio/graph");
    const held = graph.cards.filter((card) => card.held).length;
    fill(summary, `${graph.cards.length} ${graph.cards.length === 1 ? "card" : "cards"} · version ${graph.version.slice(0, 8)} `, held && badge(`${held} held back`, "error"));
    fill(canvas, picture(graph, (chosen) => (remember("cards", { file: chosen }), choose(chosen))));
    zoom();
    if (search.value) find();
    await choose(file);
  }

  await draw();
  const zooms = [button("Zoom out", () => zoom(scale / 1.25)), button("Zoom in", () => zoom(scale * 1.25)), button("Fit", () => zoom(fitting()))];
  const node = h("div.split.narrow", h("div.pane", h("div.bar", search, summary, zooms), canvas), side);
  return { node, cards: draw, shown: () => zoom() };
}

function picture({ size: [width, height], nodes, edges, start }, choose) {
  const arrow = ({ points: [tip, first, ...rest], pointed }) =>
    h("path.edge", { d: `M${first} C${rest.join(" ")} L${tip}`, "marker-end": pointed && "url(#tip)" });
  const box = ({ centre: [x, y], size: [wide, high], kind, label, detail, file, name, held }) => {
    if (kind === "label") return h("text.label", { x, y: y + 4 }, label);
    const about = held ? "held back" : name && name === start ? `${detail} · start` : detail;
    const attributes = {
      class: `${kind} ${held ? "held" : ""}`,
      transform: `translate(${x - wide / 2} ${y - high / 2})`,
      "aria-label": `${label}, ${about}`,
      ...(file && { role: "button", tabindex: 0, "data-file": file, "data-id": `${file} ${label}` }),
      ...(file && { onclick: () => choose(file), onkeydown: (event) => /^(Enter| )$/.test(event.key) && choose(file) }),
    };
    const rect = h("rect", { width: wide, height: high, rx: kind === "step" ? 22 : 8 });
    return h("g.node", attributes, rect, h("text.name", { x: 14, y: about ? 20 : 27 }, label), h("text.about", { x: 14, y: 36 }, about));
  };
  const tip = h("marker", { id: "tip", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" }, h("path", { d: "M0 0L8 4L0 8z" }));
  const viewBox = [-MARGIN, -MARGIN, width + 2 * MARGIN, height + 2 * MARGIN].join(" ");
  return h("svg", { viewBox, role: "group", "aria-label": "Graph of cards" }, tip, edges.map(arrow), nodes.map(box));
}

function overview({ problems, cards }) {
  if (problems.length) return section("Diagnostics", problems.map(problem));
  if (cards.every((card) => card.file.endsWith(">"))) return empty("No cards yet", h("code", "cuecard init"), " writes a first one. It appears here at once.");
  return empty("Every card is live", "Choose one to see its prompt, tools and source.");
}

async function details(file) {
  const card = await get("studio/card", { file });
  const values = (text) => text.trim().split("\n").map((line) => h("div", line.trim()));
  return [
    h("div.title", h("h2.grow", card.name ?? file.split("/").pop()), card.held && badge("held back", "error"), h("a.button.primary", { href: link("playground", { file }) }, "Edit and chat")),
    card.held && h("p.quiet", card.name ? "The last good version is still live." : "This card has not loaded."),
    card.problems.length && section("Diagnostics", card.problems.map(problem)),
    card.facts && h("dl", card.facts.map(([label, value]) => [h("dt", label), h("dd", values(value))])),
    card.prompt && section("Final prompt", h("pre.block", card.prompt)),
    card.text && section("Source", h("div.code.block", lines(card.text.trimEnd(), await colours(file, card.text)))),
  ];
}
