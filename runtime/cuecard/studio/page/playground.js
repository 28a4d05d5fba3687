// A card's editor beside a chat. Each message is answered by the cards as they were last saved.

import { events, get, send } from "./api.js";
import { question } from "./approvals.js";
import { attachment, button, count, dollars, empty, fill, go, h, link, remember, select, tokens } from "./dom.js";
import { editor } from "./editor.js";

export async function playground({ file, session }) {
  const { cards, start } = await get("studio/cards");
  const saved = session && (await get(`sessions/${encodeURIComponent(session)}`));
  const card = cards.find((each) => each.file === file) ?? cards.find((each) => each.name === (saved?.agent ?? start)) ?? cards[0];
  if (!card) return { node: empty("No cards yet", h("code", "cuecard init"), " writes a first one.") };
  file = card.file;
  const [edit, talk] = [await editor(file), chat(file, card.name, saved, (id) => remember("playground", { file, session: (session = id) }))];
  const options = cards.map((each) => [each.file, each.name ?? each.file]);
  const picker = select("Card", options, file, () => go("playground", { file: picker.value, session }));
  const left = h("div.pane", h("div.bar", picker, h("span.quiet.grow", file), edit.tools), edit.node);
  return { node: h("div.split", left, talk), cards: edit.refresh };
}

function chat(file, name, saved, opened) {
  let session = saved?.id;
  const log = h("div.scroll.log", { role: "log", "aria-label": "Conversation" });
  const title = h("strong.grow", saved?.agent ?? name ?? "Chat");
  const trace = h("a.button", { hidden: !session, href: link("run", { id: session }) }, "Trace");
  const onkeydown = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && (event.preventDefault(), submit.click());
  const input = h("textarea", { "aria-label": "Message", placeholder: "Message. Enter sends, Shift+Enter adds a line.", rows: 2, onkeydown });
  const submit = button("Send", say, "primary");
  const stop = button("Stop", () => send("POST", `sessions/${session}/cancel`));
  stop.hidden = true;

  function add(node) {
    log.querySelector(".empty")?.remove();
    log.append(node);
    log.scrollTop = log.scrollHeight;
    return node;
  }

  function ask(approval) {
    const answer = async (answer) => {
      await turn(`sessions/${session}/approvals/${approval.id}`, { answer }, () => node.remove());
    };
    const node = add(question(approval.question, answer));
  }

  async function say() {
    const message = input.value;
    if (!message.trim()) return;
    if (!session) {
      const card = await get("studio/card", { file });
      if (!card.name) throw new Error("This card has not loaded. Mend it and save.");
      const made = await send("POST", "sessions", { agent: card.name });
      opened((session = made.id));
      fill(title, made.agent);
      trace.href = link("run", { id: session });
    }
    await turn(`sessions/${session}/runs`, { message }, () => {
      if (input.value === message) input.value = "";
      for (const stale of log.querySelectorAll(".ask")) stale.remove();
      add(h("div.said.user", message));
    });
  }

  async function turn(path, body, taken) {
    const steps = new Map();
    const note = (text) => add(h("div.note", text));
    let last;
    try {
      for await (const event of events(path, { ...body, stream: true })) {
        if (taken) [taken, stop.hidden, trace.hidden] = [void taken(), false, false];
        const { type, step, agent } = event;
        if (type === "text_streamed") {
          if (!steps.has(step)) steps.set(step, (last = add(h("div.said", { "data-agent": agent }))));
          steps.get(step).append(event.text);
          log.scrollTop = log.scrollHeight;
        } else if (type === "model_retried") steps.get(step)?.replaceChildren();
        else if (type === "tool_started") steps.set(step, add(h("details.note", h("summary", `${event.tool} ${JSON.stringify(event.arguments)}`))));
        else if (type === "tool_finished") steps.get(step)?.append(h("pre.block", { "data-kind": event.failed && "error" }, event.output));
        else if (type === "guardrail_tripped") note(`guardrail ${event.check} on ${event.stage}: ${event.action}`);
        else if (type === "handed_off") note(`handed off to ${event.to}`);
        else if (type === "server_failed") note(`${event.server}: ${event.error}`);
        else if (!type) finish(event, last);
      }
    } finally {
      stop.hidden = true;
    }
  }

  function finish({ text, attachments, approval, error, usage, snapshot }, last) {
    if (approval) return ask(approval);
    if (error) return add(h("pre.problem", { "data-kind": "error" }, error));
    if (last?.textContent !== text) add(h("div.said", text));
    attachments.map(attachment).forEach(add);
    add(h("div.note", `${count(tokens(usage))} tokens · ${usage.cost == null ? "" : `${dollars(usage.cost)} · `}version ${snapshot.slice(0, 8)}`));
  }

  fill(log, empty("Say something", "A saved edit applies from the next message, and the conversation is kept."));
  for (const { role, text } of saved?.messages ?? []) add(h("div.said", { class: role }, text));
  saved?.approvals.forEach(ask);
  const fresh = button("New chat", () => go("playground", { file }));
  return h("div.pane", h("div.bar", title, trace, fresh), log, h("div.composer", input, stop, submit));
}
