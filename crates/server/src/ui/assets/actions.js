// Handles buttons and forms. Each element's `data-` attributes say what it does.

import { amend, createConversation, current, fragment, request } from "./api.js";
import { byId, reloadSlots, setContent, toast } from "./dom.js";

const dialog = /** @type {HTMLDialogElement} */ (byId("panel"));
let openRoute = "";

/** Runs `work`, and shows any error in the open dialog or else in a toast. @param {() => Promise<unknown>} work */
export async function showingErrors(work) {
  for (const id of ["panel-error", "toast"]) byId(id).replaceChildren();
  try {
    await work();
  } catch (error) {
    const message = error instanceof Error ? error.message : String(error);
    if (dialog.open) byId("panel-error").textContent = message;
    else toast(message, true);
  }
}

/** @param {string} name @param {string} [path] */
export async function openPanel(name, path) {
  const route = `ui/${current.id}/${name}${path ? `?${new URLSearchParams({ path })}` : ""}`;
  const html = await fragment(route);
  if (!dialog.open) byId("panel-content").replaceChildren();
  openRoute = route;
  setContent(byId("panel-content"), html);
  if (!dialog.open) dialog.showModal();
  else if (!dialog.contains(document.activeElement)) dialog.querySelector("button")?.focus();
}

/** @type {Record<string, (source: HTMLElement) => unknown>} */
export const commands = {
  close: () => dialog.close(),
  compose: () => byId("message").focus(),
  menu: (source) => source.setAttribute("aria-expanded", String(byId("app").classList.toggle("menu-open"))),
  new: async () => (location.hash = `#/chat/${await createConversation()}`),
  async copy(source) {
    await navigator.clipboard.writeText(source.closest("[data-copies]")?.querySelector("pre")?.textContent ?? "");
    toast("Copied.");
  },
  async delete(source) {
    await request("DELETE", `conversations/${current.id}`);
    dialog.close();
    await commands.new(source);
  },
  theme() {
    const root = document.documentElement;
    const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  },
};

/** @param {HTMLElement} source @param {Record<string, string | string[] | boolean>} fields */
async function act(source, fields) {
  const { post, body, panel, path, do: command } = source.dataset;
  if (command) return commands[command](source);
  if (panel) return openPanel(panel, fields.path?.toString() ?? path);
  if (!post) return;
  const isAnswer = source.closest(".prompt");
  const reply = await request("POST", post, { ...JSON.parse(body ?? "{}"), ...fields });
  if (post === "undo") reportUndo(await reply.json());
  if (post === "grants" && source instanceof HTMLFormElement) source.reset();
  if (isAnswer && matchMedia("(pointer: fine)").matches) byId("message").focus();
  if ("closes" in source.dataset) dialog.close();
  else if (dialog.open) setContent(byId("panel-content"), await fragment(openRoute));
}

/** @param {{changes: unknown[], left: {path: string, reason: string}[], notes: string[]}} undone */
function reportUndo({ changes, left, notes }) {
  const few = ["Nothing to put back: the files are already as they were.", "Put back 1 file."];
  const done = few[changes.length] ?? `Put back ${changes.length} files.`;
  toast([done, ...left.map(({ path, reason }) => `Left ${path}: ${reason}`), ...notes].join("\n"));
  reloadSlots();
}

/** @param {HTMLFormElement} form */
async function runConsoleCall(form) {
  /** @type {Record<string, unknown>} */
  const params = {};
  for (const field of /** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll("[data-type]"))) {
    if (field.value === "" && !("required" in field.dataset)) continue;
    try {
      params[field.name] = field.dataset.type === "string" ? field.value : JSON.parse(field.value);
    } catch {
      // Send invalid JSON as text, so that the tool reports what is wrong with the value.
      params[field.name] = field.value;
    }
  }
  const tool = /** @type {HTMLSelectElement} */ (byId("trial-tool")).value;
  const result = byId("console-result");
  setContent(result, '<p class="working"><span class="pulse"></span>Running…</p>');
  const html = await request("POST", `ui/${current.id}/console`, { tool, params }).then((reply) => reply.text()).finally(() => result.replaceChildren());
  setContent(result, html);
  result.scrollIntoView({ block: "nearest" });
}

/** @param {string} [tool] */
export async function showConsole(tool = "") {
  const html = await fragment(`ui/${current.id}/console?${new URLSearchParams({ tool })}`);
  for (const id of ["console", "console-result"]) byId(id).replaceChildren();
  setContent(byId("console"), html);
  if (tool) byId("trial-tool").focus();
}

document.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  if (target === dialog) dialog.close();
  const button = target.closest("button");
  // The second click of a double click could land on the next call's prompt.
  if (!button || (event.detail > 1 && button.closest(".prompt"))) return;
  void showingErrors(() => act(button, {}));
});

/** @param {HTMLInputElement} input @returns {string | string[] | boolean} */
function valueOf(input) {
  if (input.type === "checkbox") return input.checked;
  return "list" in input.dataset ? [input.value.trim()] : input.value;
}

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.id === "sign-in") return;
  event.preventDefault();
  if (form.id === "composer") return;
  const filled = [...form.querySelectorAll("input")].filter((input) => input.value || !("optional" in input.dataset));
  const fields = Object.fromEntries(filled.map((input) => [input.name, valueOf(input)]));
  void showingErrors(() => (form.id === "trial" ? runConsoleCall(form) : act(form, fields)));
});

/** Quick toggles must reach the server in order. @type {Promise<unknown>} */
let toggling = Promise.resolve();

document.addEventListener("change", (event) => {
  const field = /** @type {HTMLInputElement} */ (event.target);
  if (field.id === "trial-tool") void showingErrors(() => showConsole(field.value));
  else if (field.closest("#controls")) void showingErrors(() => amend({ agent: field.value }));
  else if (field.closest("#toggles")) {
    const off = [...byId("toggles").querySelectorAll("input")].filter((box) => !box.checked).map((box) => box.name);
    toggling = toggling.then(() => showingErrors(() => amend({ tools_off: off })));
  }
});

dialog.addEventListener("input", (event) => {
  const field = /** @type {HTMLInputElement} */ (event.target);
  if (!("filters" in field.dataset)) return;
  for (const item of dialog.querySelectorAll("li")) item.hidden = !item.textContent?.toLowerCase().includes(field.value.toLowerCase());
});
