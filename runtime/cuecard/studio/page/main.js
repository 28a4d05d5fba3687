// Shows the view that the address names, and tells it when the cards or the journal have changed.

import { events, takeToken } from "./api.js";
import { approvals } from "./approvals.js";
import { cards } from "./cards.js";
import { empty, fill, reporting } from "./dom.js";
import { playground } from "./playground.js";
import { compare, run } from "./run.js";
import { runs } from "./runs.js";
import { tests } from "./tests.js";

// A view takes the address's values and gives `{node, shown, cards, runs}`: its element, and what to do on each.
const VIEWS = { cards, playground, runs, run, compare, approvals, tests };
const main = document.querySelector("main");
let current = {};
let visits = 0;

async function route() {
  takeToken();
  const [, wanted, values] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : "cards";
  const tab = { run: "#runs", compare: "#runs" }[name] ?? `#${name}`;
  for (const each of document.querySelectorAll("nav a")) each.ariaCurrent = each.hash === tab ? "page" : null;
  const visit = ++visits;
  current = {};
  const view = await VIEWS[name](Object.fromEntries(new URLSearchParams(values))).catch((error) => ({
    node: empty("This cannot be shown", error.message),
  }));
  if (visit !== visits) return;
  current = view;
  fill(main, view.node).focus();
  view.shown?.();
}

async function follow() {
  const status = document.getElementById("link");
  for (let last = {}; ; await new Promise((resume) => setTimeout(resume, 2000))) {
    try {
      for await (const pulse of events("studio/pulse")) {
        status.textContent = status.dataset.kind = "live";
        fill(document.getElementById("waiting"), pulse.waiting && String(pulse.waiting));
        for (const topic of ["cards", "runs"]) {
          if (!current.node || String(pulse[topic]) === last[topic]) continue;
          last[topic] = String(pulse[topic]);
          await reporting(() => current[topic]?.())();
        }
      }
    } catch {
      // The server has stopped, or has a new token. Either way it is tried again.
    }
    status.textContent = status.dataset.kind = "offline";
  }
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape") return main.focus();
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) return;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (/^\d$/.test(event.key)) document.querySelector(`nav [data-key="${event.key}"]`)?.click();
  if (event.key !== "/") return;
  event.preventDefault();
  main.querySelector("[type=search], .composer textarea")?.focus();
});
addEventListener("hashchange", route);
await route();
follow();
