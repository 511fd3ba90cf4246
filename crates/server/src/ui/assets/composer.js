// The message box, and the commands that start with `/`.

import { attempt, commands, openPanel } from "./actions.js";
import { amend, current, request } from "./api.js";
import { byId, toast } from "./dom.js";

const box = /** @type {HTMLTextAreaElement} */ (byId("message"));
const form = /** @type {HTMLFormElement} */ (byId("composer"));

/** @returns {Record<string, (rest: string) => unknown>} */
function slashCommands() {
  // The server makes the indicator a button only while a tool that is on has a working directory.
  const hasFolder = byId("indicator-folder") instanceof HTMLButtonElement;
  return {
    ...(hasFolder && { cwd: (/** @type {string} */ path) => (path ? amend({ cwd: path }) : openPanel("folder")) }),
    tools: () => openPanel("tools"),
    model: (model) => (model ? amend({ model }) : openPanel("models")),
    new: () => commands.new(box),
  };
}

async function submit() {
  const text = box.value;
  if (!text.trim()) return;
  const [, name, rest = ""] = /^\/([a-z]*)(?:\s+(.*))?$/s.exec(text.trim()) ?? [];
  const known = slashCommands();
  if (name !== undefined && !Object.hasOwn(known, name)) {
    toast(`The commands are ${Object.keys(known).map((it) => `/${it}`).join(", ")}.`, name !== "");
    return;
  }
  await (name ? known[name](rest) : request("POST", `conversations/${current.id}/messages`, { text }));
  // It stays if it could not be sent, and so does what was typed meanwhile.
  if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
  keepDraft();
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

function keepDraft() {
  sessionStorage.setItem(`draft ${current.id}`, box.value);
  box.rows = Math.min(10, box.value.split("\n").length);
}

export function restoreDraft() {
  box.value = sessionStorage.getItem(`draft ${current.id}`) ?? "";
  keepDraft();
}

form.addEventListener("submit", () => void attempt(submit));
box.addEventListener("input", keepDraft);
box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
  if (event.key === "Escape") document.getElementById("stop")?.click();
});
