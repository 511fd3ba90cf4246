// Shows one approval prompt at a time. It stays until it is answered, whatever arrives meanwhile.

import { commands } from "./actions.js";
import { byId, onRender, rendered } from "./dom.js";

/** @type {Element | undefined} */
let shown;
/** @type {Element | undefined} */
let scrolled;

const all = () => [...byId("prompts").querySelectorAll(".prompt")];

export const waitingCount = () => Number(document.getElementById("waiting")?.textContent ?? 0);

onRender(() => {
  const prompts = all();
  if (!shown?.isConnected) shown = prompts[0];
  for (const prompt of prompts) prompt.toggleAttribute("hidden", prompt !== shown);
  // Each prompt is read from its start.
  if (shown !== scrolled) byId("prompts").scrollTop = 0;
  scrolled = shown;
  byId("pager").hidden = prompts.length < 2;
  const count = `Question ${prompts.indexOf(shown) + 1} of ${waitingCount()}`;
  if (byId("pager-count").textContent !== count) byId("pager-count").textContent = count;
}, { isFirst: true });

commands.nextPrompt = () => {
  const prompts = all();
  shown = prompts[(prompts.findIndex((prompt) => prompt === shown) + 1) % prompts.length];
  rendered();
};
