// One run as a waterfall of its steps, and two side by side.

import { get, send } from "./api.js";
import { attachment, badge, button, count, dollars, duration, empty, fill, go, h, link, pager, remember, section, tokens, when } from "./dom.js";

const path = (id) => `studio/runs/${encodeURIComponent(id)}`;

export async function run({ id, offset, step: chosen }) {
  const left = h("div.scroll.padded");
  const side = h("aside", { "aria-label": "Step" }, empty("No step is chosen", "Choose one to see what went in and what came out."));
  let data;

  async function choose(turn, step) {
    const key = (chosen = `${turn.number}:${step.path}`);
    remember("run", { id, offset, step: key });
    for (const each of left.querySelectorAll(".step")) each.ariaPressed = each.dataset.id === key;
    const content = await details(id, turn, step);
    if (key === chosen) fill(side, content);
  }

  async function draw() {
    const now = await get(path(id), { offset });
    if (now.updated === data?.updated) return;
    data = now;
    fill(left, waterfall(data, choose), pager(data, (offset) => link("run", { id, offset })));
    for (const turn of data.turns) for (const step of turn.steps) if (`${turn.number}:${step.path}` === chosen) await choose(turn, step);
  }

  await draw();
  return { node: h("div.split.narrow", left, side), runs: draw };
}

export async function compare({ a, b }) {
  const [changes, ...both] = await Promise.all([get(`${path(a)}/diff/${encodeURIComponent(b)}`), get(path(a)), get(path(b))]);
  const line = (text) => h("div", { "data-kind": { "+": "added", "-": "removed", "@": "place" }[text[0]] }, text);
  const files = changes?.map(({ file, diff }) => [h("p.quiet", file), h("div.block.diff", diff.split("\n").map(line))]);
  const none = h("p.quiet", changes ? "Both ran on the same cards." : "One of them has no copy of its cards.");
  const side = (data) =>
    h("div", waterfall(data, (turn, step) => go("run", { id: data.id, step: `${turn.number}:${step.path}` })), data.next && h("a", { href: link("run", { id: data.id, offset: data.next }) }, "Later steps"));
  return { node: h("div.page.wide", h("h1", "Two runs"), section("Cards, from left to right", files?.length ? files : none), h("div.pair", both.map(side))) };
}

function waterfall(data, choose) {
  const parent = data.forked_from;
  return [
    h("div.title", h("h2.grow", data.name || data.title || "(no message)"), badge(data.status), data.test && badge(`test ${data.test.verdict}`, data.test.verdict)),
    h("p.quiet", `${data.agent} · ${count(data.tokens)} tokens · ${data.cost == null ? "" : `${dollars(data.cost)} · `}${when(data.updated)}`,
      parent && [" · ", h("a", { href: link("compare", { a: parent, b: data.id }) }, "compare with its original")]),
    data.test?.reasons.map(failure),
    data.turns.map((turn) => turnOf(data.id, turn, choose)),
    !data.turns.length && empty("No turns of its own yet", h("a", { href: link("playground", { session: data.id }) }, "Go on with it in the playground")),
  ];
}

function turnOf(id, turn, choose) {
  const whole = Math.max(turn.seconds, ...turn.steps.map((step) => step.start + (step.seconds ?? 0)), 1e-6);
  const line = (step) => {
    const vars = { depth: step.depth, start: step.start / whole, length: (step.seconds ?? whole - step.start) / whole };
    return h("button.step", { vars, "data-id": `${turn.number}:${step.path}`, "data-kind": step.failed ? "error" : step.kind, onclick: () => choose(turn, step) },
      h("span.what", h("b", step.agent), ` ${step.name} `, step.failed && badge("failed"), h("span.quiet", step.preview)),
      h("span.track", h("i")),
      h("span.quiet", step.usage && `${count(tokens(step.usage))} tok`),
      h("span.quiet", duration(step.seconds)));
  };
  const fork = async () => go("playground", await send("POST", `${path(id)}/fork`, { turns: turn.number }));
  return h("article.turn",
    h("div.title", h("h3", `Turn ${turn.number}`), h("span.quiet.grow", `version ${turn.version.slice(0, 8)} · ${duration(turn.seconds)}`), turn.status !== "done" && badge(turn.status), button("Fork from here", fork)),
    turn.input.map((each) => h("div.said.user", each.text, each.attachments?.map(attachment))),
    h("div.steps", turn.steps.map(line)),
    turn.guardrails.map((each) => h("p", badge(`guardrail: ${each.action}`, "waiting"), ` ${each.check} on the ${each.stage.replace("_", " ")} of ${each.agent}`)),
    turn.output.map((each) => h("div.said", each.text, each.attachments?.map(attachment))),
    failure(turn.error));
}

const failure = (text) => text && h("pre.problem", { "data-kind": "error" }, text);

function message({ text, reasoning, calls = [], attachments = [] }) {
  const blocks = [text, ...calls.map((call) => `${call.name} ${call.arguments}`)].filter(Boolean);
  return [reasoning && h("pre.block.quiet", reasoning), blocks.map((each) => h("pre.block", each)), attachments.map(attachment)];
}

async function details(id, turn, step) {
  const { prompt, input, output, error } = await get(`${path(id)}/step`, { turn: turn.number, path: step.path });
  const rerun = async () => go("compare", { a: id, b: (await send("POST", `${path(id)}/rerun`, { step: `${turn.number}:${step.path}` })).session });
  const { usage } = step;
  const spent = usage && { tokens: `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out`, cost: dollars(usage.cost) };
  const facts = { step: step.path, agent: step.agent, time: duration(step.seconds), ...spent, version: turn.version.slice(0, 8) };
  return [
    h("div.title", h("h2.grow", step.name), button("Rerun from here", rerun, "primary")),
    h("dl", Object.entries(facts).map(([label, value]) => [h("dt", label), h("dd", value)])),
    prompt && section("Prompt", h("pre.block", prompt)),
    input.length && section(step.kind === "model" ? "Last message" : "Input", input.map(message)),
    section("Output", output.map(message), failure(error)),
  ];
}
