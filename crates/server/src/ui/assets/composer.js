// The message box, and the commands that start with `/`.

import { showingErrors, commands, openPanel } from "./actions.js";
import { amend, current, request } from "./api.js";
import { byId, toast } from "./dom.js";
import { restoreDrafts, saveDraft } from "./drafts.js";
import { attachedImages, base64Of, detach, showImages } from "./images.js";

const MAX_ROWS = 10;

const box = /** @type {HTMLTextAreaElement} */ (byId("message"));
const form = /** @type {HTMLFormElement} */ (byId("composer"));
let isSending = false;

/** Names the run that the page shows, so that a repeat does nothing. @param {string} action @param {object} [body] */
function post(action, body) {
  const seen = JSON.parse(form.querySelector("[data-seen]")?.getAttribute("data-seen") ?? "{}");
  return request("POST", `conversations/${current.id}/${action}`, { ...seen, ...body });
}

/** `takes` matches what may follow the command. @returns {Record<string, {takes: RegExp, run: (rest: string) => unknown}>} */
function slashCommands() {
  // The server makes the indicator a button only while a tool that is on has a working directory.
  const hasFolder = byId("indicator-folder") instanceof HTMLButtonElement;
  const nothing = /^$/;
  return {
    ...(hasFolder && { cwd: { takes: /^.*$/, run: (/** @type {string} */ cwd) => (cwd ? amend({ cwd }) : openPanel("folder")) } }),
    tools: { takes: nothing, run: () => openPanel("tools") },
    model: { takes: /^\S*$/, run: (model) => (model ? amend({ model }) : openPanel("models")) },
    ask: { takes: nothing, run: () => amend({ allow_inside: false }).then(() => toast("Your earlier answers are taken back.")) },
    compact: { takes: nothing, run: () => post("compact") },
    new: { takes: nothing, run: () => commands.new(box) },
  };
}

async function submit() {
  const [text, files, id] = [box.value, attachedImages(), current.id];
  if (isSending || (!text.trim() && !files.length)) return;
  const [, name, rest = ""] = /^\/([a-z]*)(?:\s+(.*))?$/s.exec(text.trim()) ?? [];
  const known = slashCommands();
  const isCommand = Object.hasOwn(known, name ?? "") && known[name].takes.test(rest);
  // With more words after it, any other `/word` starts a message.
  if (name !== undefined && !isCommand && !rest) {
    toast(`The commands are ${Object.keys(known).map((it) => `/${it}`).join(", ")}.`);
    return;
  }
  isSending = true;
  try {
    await (isCommand ? known[name].run(rest) : post("messages", { text, images: await Promise.all(files.map(base64Of)) }));
  } finally {
    isSending = false;
  }
  if (!isCommand) detach(files, id);
  // Remove the text only once it has been sent, and keep anything that was typed meanwhile.
  if (id !== current.id) return sessionStorage.removeItem(`draft ${id}`);
  if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
  saveDraft(box);
  fitBox();
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

function fitBox() {
  box.rows = Math.min(MAX_ROWS, box.value.split("\n").length);
}

/** Keeps the draft of a conversation that was lost before it was stored. @param {string} from @param {string} to */
export function moveDraft(from, to) {
  sessionStorage.setItem(`draft ${to}`, sessionStorage.getItem(`draft ${from}`) ?? "");
}

export function showComposer() {
  box.dataset.keep = `draft ${current.id}`;
  restoreDrafts();
  fitBox();
  showImages();
}

form.addEventListener("submit", () => void showingErrors(submit));
box.addEventListener("input", fitBox);
box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
});
document.addEventListener("keydown", ({ key, target, isComposing }) => {
  if (key !== "Escape" || isComposing || document.querySelector("dialog[open]")) return;
  if (byId("app").matches(".menu-open")) return void commands.menu(byId("menu"));
  // In any other field, Esc is about that field. A question's empty note box is not in use, though.
  const field = /** @type {HTMLInputElement} */ (target);
  const isInField = target !== box && field.matches("input, textarea, select") && !(field.matches(".choices *") && !field.value);
  if (current.view === "chat" && !isInField && document.getElementById("stop")) void showingErrors(() => post("stop"));
});
