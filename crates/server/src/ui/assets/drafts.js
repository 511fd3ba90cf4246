// Keeps what is typed into each field that has a `data-keep` key, for as long as the tab is open.

import { onRender } from "./dom.js";

/** The key that each field was last filled from. @type {WeakMap<Element, string>} */
const restored = new WeakMap();

/** @param {ParentNode} root @returns {NodeListOf<HTMLInputElement>} */
const keptIn = (root) => root.querySelectorAll("[data-keep]");

export function restoreDrafts() {
  for (const field of keptIn(document)) {
    const key = field.dataset.keep ?? "";
    if (restored.get(field) !== key) field.value = sessionStorage.getItem(key) ?? "";
    restored.set(field, key);
  }
}

/** @param {HTMLInputElement | HTMLTextAreaElement} field */
export function saveDraft({ dataset: { keep }, value }) {
  if (!keep) return;
  try {
    if (value) sessionStorage.setItem(keep, value);
    else sessionStorage.removeItem(keep);
  } catch {
    // The storage is full. The text is still in its field.
  }
}

/** @param {HTMLFormElement} form */
export function clearForm(form) {
  form.reset();
  keptIn(form).forEach(saveDraft);
}

onRender(restoreDrafts);
document.addEventListener("input", (event) => saveDraft(/** @type {HTMLInputElement} */ (event.target)));
