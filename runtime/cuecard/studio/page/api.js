// Requests to the server. The token goes in a header, never in a cookie, so no other page can make them.

import { query } from "./dom.js";

export function takeToken() {
  const [, token] = location.hash.match(/^#token=(\w+)$/) ?? [];
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", "#cards");
}

async function request(method, path, body, signal) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: { message: `The server failed (${response.status}).` } }));
  const message = response.status === 401 ? "Open the address that `cuecard studio` printed." : error.message ?? error;
  throw Object.assign(new Error(message), { code: error.code });
}

export async function send(method, path, body) {
  const response = await request(method, path, body);
  return response.status === 204 ? null : response.json();
}

export const get = (path, values = {}) => send("GET", `${path}?${query(values)}`);

/** The data of each server-sent event. EventSource can send neither a header nor a body. */
export async function* events(path, body, signal) {
  const response = await request(body ? "POST" : "GET", path, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}
