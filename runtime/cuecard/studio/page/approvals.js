// Questions that wait in the journal, from this process or any other.

import { events, get } from "./api.js";
import { button, empty, fill, h, link } from "./dom.js";

const LABELS = new Map(Object.entries({ yes: "Approve", once: "Approve", always: "Always approve", no: "Deny", deny: "Deny" }));

// These marks reorder a line, so a command could read as another.
const inOrder = (text) => text.replace(/[\u202a-\u202e\u2066-\u2069]/g, "\ufffd");

/** The first choice approves and the last declines. Without choices the answer is typed, and an empty one declines. */
export function question({ agent, text, detail, choices = [], form }, answer, ...more) {
  const typed = !choices.length && h("textarea", { "aria-label": "Answer", rows: 2, placeholder: form && "JSON that fits the form" });
  const label = (choice) => LABELS.get(choice) ?? choice;
  const buttons = typed
    ? [button("Answer", () => answer(typed.value), "primary"), button("Deny", () => answer(""))]
    : choices.map((choice, index) => button(label(choice), () => answer(choice), index ? "" : "primary"));
  const blocks = [detail, form && JSON.stringify(form, null, 2)].map((each) => each && h("pre.block", inOrder(each)));
  return h("div.ask", h("span.quiet", `${agent} asks`), h("strong", inOrder(text ?? "")), blocks, typed, h("div.actions", buttons, more));
}

export async function approvals() {
  const list = h("div.stack");
  // Kept by id, so that a new question does not wipe an answer that is being typed.
  const drawn = new Map();

  function item({ id, session, question: asked }) {
    const answer = async (answer) => {
      for await (const event of events(`sessions/${session}/approvals/${id}`, { answer, stream: true })) {
        if (event.status === "failed") throw new Error(event.error);
      }
      await draw();
    };
    if (!drawn.has(id)) drawn.set(id, question(asked, answer, h("a", { href: link("run", { id: session }) }, "See the run")));
    return drawn.get(id);
  }

  async function draw() {
    const items = (await get("studio/approvals")).map(item);
    if (!items.length) fill(list, empty("Nothing is waiting", "A run that needs a person stops, and its question appears here."));
    else if (items.length !== list.children.length || items.some((each) => !list.contains(each))) fill(list, items);
  }

  await draw();
  return { node: h("div.page.slim", h("h1", "Approvals"), list), runs: draw };
}
