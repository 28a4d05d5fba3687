// A plain text area, which keeps the browser's undo, search and keys, over the same lines in the server's colours.

import { get, send } from "./api.js";
import { badge, button, debounced, empty, fill, h, problem, query } from "./dom.js";

// Unsaved text by file, so that it outlives a visit to another view.
const drafts = new Map();
addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());

/** By the text of a line, so that only the line being typed waits for its colours. */
export async function colours(file, text) {
  const found = await send("POST", `studio/colours?${query({ file })}`, { text });
  return new Map(found.map((pieces) => [pieces.map(([, piece]) => piece).join(""), pieces]));
}

export function lines(text, known, problems = []) {
  return text.split("\n").map((line, index) => {
    const found = problems.find((each) => each.line === index + 1);
    const pieces = known.get(line)?.map(([kind, piece]) => h("span", { class: kind }, piece));
    return h("div.line", { "data-kind": found?.severity }, pieces ?? line, found && h("em", found.message));
  });
}

export async function editor(file) {
  let card = await get("studio/card", { file });
  if (card.text === undefined) {
    return { node: h("div.scroll", empty("There is no text to edit", h("code", "cuecard init"), " writes a card."), card.problems.map(problem)) };
  }
  // The version on disk that the text in the area was made from.
  let base = drafts.get(file)?.base ?? card;
  let known = await colours(file, card.text);
  let saving = false;
  const [backdrop, notes, state] = [h("div", { "aria-hidden": true }), h("div.notes"), h("span", { role: "status" })];
  const area = h("textarea", { "aria-label": "Card source", spellcheck: "false", oninput: () => (paint(), recolour()) });
  area.value = drafts.get(file)?.text ?? card.text;
  const recolour = debounced(async () => ((known = await colours(file, area.value)), paint()), 200);

  function paint() {
    const edited = area.value !== base.text;
    if (edited) drafts.set(file, { base, text: area.value });
    else drafts.delete(file);
    fill(backdrop, lines(area.value, known, edited ? [] : card.problems.filter((each) => each.file === file)));
    fill(state, edited ? badge("unsaved", "waiting") : card.held ? badge("held back", "error") : badge("live"));
    fill(notes, card.digest !== base.digest && conflict(), card.problems.map(problem));
  }

  function conflict() {
    const choices = [button("Load the file", () => adopt(card.text)), button("Keep my text", () => adopt(area.value))];
    return h("div.ask", h("strong", "This file was changed in another editor. It now says:"), h("pre.block", card.text), h("div.actions", choices));
  }

  function adopt(text) {
    base = card;
    if (area.value !== text) area.value = text;
    paint();
    recolour();
  }

  async function refresh() {
    if (saving) return;
    card = await get("studio/card", { file });
    if (card.text !== undefined && [base.text, card.text].includes(area.value)) adopt(card.text);
    else paint();
  }

  async function write() {
    const text = area.value;
    saving = true;
    try {
      base = { text, ...(await send("PUT", `studio/card?${query({ file })}`, { text, digest: base.digest })) };
    } catch (error) {
      if (error.code !== "changed_on_disk") throw error;
    } finally {
      saving = false;
    }
    await refresh();
  }

  const save = button("Save", write, "primary");
  const onkeydown = (event) => event.key === "s" && (event.ctrlKey || event.metaKey) && (event.preventDefault(), save.click());
  paint();
  return { node: [h("div.scroll", { onkeydown }, h("div.code.editor", backdrop, area)), notes], tools: [state, save], refresh };
}
