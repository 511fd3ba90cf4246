// The message box, and the commands that start with `/`.

import { showingErrors, commands, openPanel } from "./actions.js";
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
    ask: () => amend({ allow_inside: false }),
    new: () => commands.new(box),
  };
}

async function submit() {
  const text = box.value;
  if (!text.trim()) return;
  const [, name, rest = ""] = /^\/([a-z]*)(?:\s+(.*))?$/s.exec(text.trim()) ?? [];
  const known = slashCommands();
  const isCommand = Object.hasOwn(known, name ?? "");
  // An unknown `/word` with more words after it is a message that starts with a path.
  if (name !== undefined && !isCommand && (!rest || name === "cwd")) {
    toast(`The commands are ${Object.keys(known).map((it) => `/${it}`).join(", ")}.`);
    return;
  }
  await (isCommand ? known[name](rest) : request("POST", `conversations/${current.id}/messages`, { text }));
  // Remove the text only once it has been sent, and keep anything that was typed meanwhile.
  if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
  saveDraft();
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

function saveDraft() {
  sessionStorage.setItem(`draft ${current.id}`, box.value);
  box.rows = Math.min(10, box.value.split("\n").length);
}

/** Keeps the draft of a conversation that was lost before its first message was stored. @param {string} from @param {string} to */
export function moveDraft(from, to) {
  sessionStorage.setItem(`draft ${to}`, sessionStorage.getItem(`draft ${from}`) ?? "");
}

export function restoreDraft() {
  box.value = sessionStorage.getItem(`draft ${current.id}`) ?? "";
  saveDraft();
}

form.addEventListener("submit", () => void showingErrors(submit));
box.addEventListener("input", saveDraft);
box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
});
byId("dock").addEventListener("keydown", (event) => event.key === "Escape" && document.getElementById("stop")?.click());
