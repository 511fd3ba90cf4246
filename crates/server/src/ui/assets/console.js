// The Console view: turns its form into a call, and shows the result. One call runs at a time.

import { commands, showingErrors } from "./actions.js";
import { current, fragment, request } from "./api.js";
import { byId, setContent } from "./dom.js";

const view = byId("console");
const result = byId("console-result");
/** @type {AbortController | undefined} */
let running;

/** @param {string} [tool] */
export async function showConsole(tool = sessionStorage.getItem("console tool") ?? "") {
  sessionStorage.setItem("console tool", tool);
  const html = await fragment(`ui/${current.id}/console?${new URLSearchParams({ tool })}`);
  const hadFocus = view.contains(document.activeElement);
  view.replaceChildren();
  setContent(view, html);
  showButtons();
  if (hadFocus) document.getElementById("trial-tool")?.focus();
}

function showButtons() {
  document.getElementById("cancel")?.toggleAttribute("hidden", !running);
  document.getElementById("run")?.setAttribute("aria-disabled", String(Boolean(running)));
}

/** @returns {NodeListOf<HTMLInputElement>} */
const fields = () => view.querySelectorAll("[data-name]");

/** @param {HTMLInputElement} field @returns {unknown} */
function valueOf({ value, dataset }) {
  try {
    return dataset.type === "string" ? value : JSON.parse(value);
  } catch {
    // Send invalid JSON as text, so that the tool reports what is wrong with the value.
    return value;
  }
}

async function run() {
  if (running) return;
  const sent = [...fields()].filter((field) => field.value || "mayBeEmpty" in field.dataset);
  const params = Object.fromEntries(sent.map((field) => [field.dataset.name, valueOf(field)]));
  const tool = /** @type {HTMLSelectElement} */ (byId("trial-tool")).value;
  const { signal } = (running = new AbortController());
  showButtons();
  result.replaceChildren();
  setContent(result, '<p class="working"><span class="pulse"></span>Running…</p>');
  let html = "";
  try {
    html = await (await request("POST", `ui/${current.id}/console`, { tool, params }, signal)).text();
  } catch (error) {
    if (!signal.aborted) throw error;
    html = '<p class="notice">Stopped. Activity shows what the call had changed by then.</p>';
  } finally {
    running = undefined;
    if (document.activeElement?.id === "cancel") byId("run").focus();
    showButtons();
    result.replaceChildren();
    setContent(result, html);
    result.scrollIntoView({ block: "nearest" });
  }
}

commands.cancel = () => running?.abort();
view.addEventListener("submit", () => void showingErrors(run));
view.addEventListener("change", (event) => {
  const changed = /** @type {HTMLInputElement} */ (event.target);
  if (changed.id === "trial-tool") void showingErrors(() => showConsole(changed.value));
  for (const field of fields()) {
    if (field.dataset.name !== changed.dataset.empties) continue;
    field.required = !field.toggleAttribute("data-may-be-empty", changed.checked);
  }
});
