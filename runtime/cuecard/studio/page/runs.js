// The list of runs. Its search and filters are in the address, so it can be bookmarked.

import { get } from "./api.js";
import { badge, button, count, debounced, dollars, empty, fill, go, h, link, pager, remember, row, select, table, when } from "./dom.js";

const STATUSES = ["done", "failed", "waiting", "running"].map((each) => [each, each]);
const SOURCES = [["own", "my own"], ["test", "tests"], ["replay", "reruns"], ...["http", "mcp", "a2a"].map((each) => [each, `served over ${each}`])];

export async function runs(filters) {
  const list = h("div");
  const ticked = new Set();
  const compare = button("Compare two", () => go("compare", { a: [...ticked][0], b: [...ticked][1] }));
  compare.disabled = true;

  function line(run) {
    const onchange = ({ target }) => {
      ticked[target.checked ? "add" : "delete"](run.id);
      compare.disabled = ticked.size !== 2;
    };
    const title = run.name || run.title || "(no message)";
    const tick = h("input", { type: "checkbox", "aria-label": `Compare ${title}`, "data-id": `tick ${run.id}`, checked: ticked.has(run.id), onchange });
    const name = [h("a", { href: link("run", { id: run.id }), "data-id": run.id }, title), run.excerpt !== run.title && run.excerpt && h("div.quiet", run.excerpt)];
    const marks = [badge(run.status), run.label && badge(run.label), run.forked_from && badge("fork")];
    return row(tick, name, run.agent, marks, count(run.turns), count(run.tokens), dollars(run.cost), when(run.updated));
  }

  async function draw() {
    const asked = filters;
    const page = await get("studio/runs", asked);
    if (asked !== filters) return;
    const none = Object.values(filters).some(Boolean)
      ? empty("No run matches", "Try fewer words or filters.")
      : empty("No runs yet", "Every conversation is listed here, from the playground, the terminal or a server.");
    const heads = ["", "Run", "Agent", "Status", "Turns", "Tokens", "Cost", "Updated"];
    fill(list, page.runs.length ? table(heads, page.runs.map(line)) : none, pager(page, (offset) => link("runs", { ...filters, offset })));
  }

  function refilter() {
    if (!list.isConnected) return;
    filters = Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, control.value]));
    remember("runs", filters);
    return draw();
  }

  const [{ cards }] = await Promise.all([get("studio/cards"), draw()]);
  const agents = [...new Set([filters.agent, ...cards.map((card) => card.name)])].filter(Boolean).map((each) => [each, each]);
  const controls = {
    q: h("input.grow", { type: "search", "aria-label": "Search runs", placeholder: "Search questions and answers", value: filters.q, oninput: debounced(refilter, 120) }),
    agent: select("Agent", [["", "Any agent"], ...agents], filters.agent, refilter),
    status: select("Status", [["", "Any status"], ...STATUSES], filters.status, refilter),
    label: select("Source", [["", "Any source"], ...SOURCES], filters.label, refilter),
  };
  return { node: h("div.page.runs", h("h1", "Runs"), h("div.actions", Object.values(controls), compare), list), runs: draw };
}
