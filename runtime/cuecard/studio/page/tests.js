// The latest verdict of each card test, and charts of pass rate and cost.

import { get } from "./api.js";
import { badge, count, dollars, empty, fill, h, link, row, section, table, when } from "./dom.js";

const BY = { version: "By card version, latest first", agent: "By agent", model: "By model" };

/** `measure` gives a bar's length, from 0 to 1, and its figure. */
function charts(sums, kind, measure) {
  const chart = ([by, title]) => {
    const bar = (each) => {
      const [length, figure] = measure(each, sums[by]);
      return h("div.measure", { vars: { start: 0, length }, "data-kind": kind }, h("span", each.name), h("span.track", h("i")), h("span.quiet", figure));
    };
    return h("figure", h("figcaption", title), sums[by].map(bar));
  };
  return h("div.charts", Object.entries(BY).map(chart));
}

const share = (field, format) => (each, all) => [(each[field] ?? 0) / (Math.max(...all.map((other) => other[field] ?? 0)) || 1), format(each[field])];
const rate = ({ passed, tests }) => [passed / tests, `${Math.round((100 * passed) / tests)}% of ${tests}`];

export async function tests() {
  const node = h("div.page.tests");

  async function draw() {
    const { tests, passes, spending } = await get("studio/results");
    const line = (test) => {
      const name = [h("a", { href: link("run", { id: test.session }) }, test.test), test.reasons.map((each) => h("div.quiet", each))];
      return row(badge(test.verdict), name, test.agent, test.model, test.version, when(test.at));
    };
    fill(node,
      h("h1", "Tests and cost"),
      passes.agent && section("Pass rate", charts(passes, "passed", rate)),
      spending.agent?.some((each) => each.cost) && section("Cost", charts(spending, "tool", share("cost", dollars))),
      spending.agent && section("Tokens", charts(spending, "model", share("tokens", count))),
      tests.length
        ? section("Latest results", table(["Verdict", "Test", "Agent", "Model", "Version", "When"], tests.map(line)))
        : empty("No test has run yet", "The verdicts of ", h("code", "cuecard test"), " appear here."));
  }

  await draw();
  return { node, runs: draw };
}
