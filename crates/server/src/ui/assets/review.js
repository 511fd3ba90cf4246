// Loads the Review view, and carries out its buttons. The view changes only when the user acts.

import { commands, showingErrors } from "./actions.js";
import { current, fragment, request } from "./api.js";
import { byId, setContent, toast } from "./dom.js";

let shown = "";

/** @param {string} [draft] */
export async function showReview(draft = shown) {
  shown = draft;
  const html = await fragment(`ui/${current.id}/review?${new URLSearchParams({ draft })}`);
  byId("review").replaceChildren();
  setContent(byId("review"), html);
}

commands.review = (source) => showReview(source.dataset.draft);

/** @typedef {{changes: unknown[], left: {path: string, reason: string}[], branch: string | null, notes: string[]}} Applied */

/** @param {Applied} applied */
function describe({ changes, left, branch, notes }) {
  const files = `Applied ${changes.length} ${changes.length === 1 ? "file" : "files"}.`;
  const commits = branch ? [`The commits are on ${branch}.`] : [];
  return [files, ...commits, ...left.map(({ path, reason }) => `Left ${path}: ${reason}`), ...notes].join("\n");
}

/** @param {DOMStringMap} button */
async function act({ review: route = "", body, confirm: question }) {
  if (question && !confirm(question)) return;
  const view = byId("review");
  view.inert = true;
  try {
    const reply = await (body ? request("POST", route, JSON.parse(body)) : request("DELETE", route));
    toast(reply.status === 204 ? "Discarded." : describe(await reply.json()));
  } finally {
    await showReview().finally(() => (view.inert = false));
    view.querySelector("button")?.focus({ preventScroll: true });
  }
}

byId("review").addEventListener("click", (event) => {
  const button = /** @type {Element} */ (event.target).closest("button");
  if (!button?.dataset.review) return;
  void showingErrors(() => act(button.dataset));
});
