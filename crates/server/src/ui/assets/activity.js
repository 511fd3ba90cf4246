// The Activity view's filters, which live in the URL, and the part of the list that the page asks for.

import { commands } from "./actions.js";
import { current } from "./api.js";
import { byId } from "./dom.js";

const CALLS_AT_ONCE = 100;

const form = /** @type {HTMLFormElement} */ (byId("filters"));
const fields = /** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll("[name]"));
let filters = "";
let count = CALLS_AT_ONCE;

/** For the end of the view's URL. */
export const filterQuery = () => filters && `?${filters}`;

/** @param {string} query */
export function showFilters(query) {
  const values = new URLSearchParams(query);
  if (String(values) === filters) return;
  filters = String(values);
  for (const field of fields) field.value = values.get(field.name) ?? "";
  count = CALLS_AT_ONCE;
  unpin();
}

/** The list ends with the same call as before, so that it holds still when the stream is opened again. */
export function activityQuery() {
  const pin = document.getElementById("activity-head")?.dataset.pin;
  return `${new URLSearchParams({ activity: String(count), ...(pin && { pin }) })}&${filters}`;
}

export function unpin() {
  document.getElementById("activity-head")?.removeAttribute("data-pin");
}

export function showMore() {
  count += CALLS_AT_ONCE;
}

function find() {
  const filled = [...fields].filter((field) => field.value.trim()).map((field) => [field.name, field.value.trim()]);
  const hash = `#/activity/${current.id}${filled.length ? `?${new URLSearchParams(filled)}` : ""}`;
  if (hash === location.hash) commands.latest(form);
  else location.hash = hash;
}

form.addEventListener("submit", find);
form.addEventListener("change", (event) => event.target instanceof HTMLSelectElement && find());
commands.filter = ({ dataset: { session = "" } }) => (location.hash = `#/activity/${current.id}?${new URLSearchParams({ session })}`);
