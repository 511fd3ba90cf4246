// Handles buttons and forms. Each element's `data-` attributes say what it does.

import { amend, createConversation, current, fragment, request } from "./api.js";
import { byId, reloadSlots, setContent, toast } from "./dom.js";
import { clearForm } from "./drafts.js";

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

/** Loads the open panel again, since what it shows may have changed. */
export async function refreshPanel() {
  const route = openRoute;
  const html = dialog.open && (await fragment(route));
  if (html && route === openRoute) setContent(byId("panel-content"), html);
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
  async useFolder(source) {
    await amend({ cwd: fieldsOf(/** @type {HTMLButtonElement} */ (source).form).path });
    dialog.close();
  },
  theme() {
    const root = document.documentElement;
    const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  },
};

/** The buttons and forms whose requests are under way. @type {WeakSet<Element>} */
const busy = new WeakSet();

/** @param {HTMLButtonElement | HTMLFormElement} source */
async function act(source) {
  const { post, panel, path, do: command } = source.dataset;
  const form = source instanceof HTMLFormElement ? source : source.form;
  if (command) return commands[command](source);
  if (panel) return openPanel(panel, path ?? fieldsOf(form).path?.toString());
  if (!post || busy.has(form ?? source)) return;
  if (source.dataset.confirm && !confirm(source.dataset.confirm)) return;
  busy.add(form ?? source);
  try {
    await send(post, source, form?.dataset.post ? form : null);
  } finally {
    busy.delete(form ?? source);
  }
}

/** @param {string} route @param {HTMLElement} source @param {HTMLFormElement | null} form */
async function send(route, source, form) {
  const body = { ...JSON.parse(source.dataset.body ?? "{}"), ...fieldsOf(form) };
  if (body.note && body.decision === "allow" && form?.querySelector("[data-denies-only]")) {
    throw new Error("This caller can be given a reason only with Deny. Clear the reason to allow the call.");
  }
  if ("allowsInside" in source.dataset) {
    // This answer comes first, since it is the one that names the file's state and carries the note.
    await request("POST", route, body);
    await amend({ allow_inside: true });
  } else if (route === "undo") {
    reportUndo(await request("POST", route, body).then((reply) => reply.json()).finally(reloadSlots));
  } else {
    await request("POST", route, body);
  }
  if (form) clearForm(form);
  await ("closes" in source.dataset ? dialog.close() : refreshPanel());
}

/** @param {HTMLFormElement | null} form @returns {Record<string, string | string[] | boolean>} */
function fieldsOf(form) {
  const inputs = /** @type {HTMLInputElement[]} */ ([...(form?.querySelectorAll("input[name]") ?? [])]);
  return Object.fromEntries(inputs.filter((input) => input.value || !("optional" in input.dataset)).map((input) => [input.name, valueOf(input)]));
}

/** @param {HTMLInputElement} input @returns {string | string[] | boolean} */
function valueOf({ type, checked, value, dataset }) {
  if (type === "checkbox") return checked;
  // A relative path starts at the folder that is shown.
  if (dataset.base && !/^[/~]/.test(value)) return dataset.base + value;
  return "list" in dataset ? [value.trim()] : value;
}

/** @param {{changes: unknown[], left: {path: string, reason: string}[], notes: string[]}} undone */
function reportUndo({ changes, left, notes }) {
  const few = ["Nothing to put back: the files are already as they were.", "Undid the change to 1 file."];
  const done = few[changes.length] ?? `Undid the changes to ${changes.length} files.`;
  toast([done, ...left.map(({ path, reason }) => `Left ${path}: ${reason}`), ...notes].join("\n"));
}

document.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  // The second click of a double click on a panel's opener lands beside the panel.
  if (target === dialog && event.detail < 2) dialog.close();
  const button = target.closest("button");
  if (button?.matches("[data-do], [data-panel], [data-post]")) void showingErrors(() => act(button));
});

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!form.closest("#sign-in")) event.preventDefault();
  if (form.matches("[data-panel], [data-post]")) void showingErrors(() => act(form));
});

/** Quick choices must reach the server in order. @type {Promise<unknown>} */
let choosing = Promise.resolve();

document.addEventListener("change", (event) => {
  const field = /** @type {HTMLInputElement} */ (event.target);
  const { tool } = field.dataset;
  const amendment = tool ? { tools: { [tool]: field.checked } } : field.closest("#controls") && { agent: field.value };
  if (amendment) choosing = choosing.then(() => showingErrors(() => amend(amendment).catch((error) => takeBack(field, error))));
});

/** Shows what the server has again, after it has refused a choice. @param {HTMLInputElement} field @param {unknown} error */
function takeBack(field, error) {
  field.checked = field.defaultChecked;
  for (const option of field.querySelectorAll("option")) option.selected = option.defaultSelected;
  throw error;
}

dialog.addEventListener("input", (event) => {
  const field = /** @type {HTMLInputElement} */ (event.target);
  if (!("filters" in field.dataset)) return;
  for (const item of dialog.querySelectorAll("li")) item.hidden = !item.textContent?.toLowerCase().includes(field.value.toLowerCase());
});
