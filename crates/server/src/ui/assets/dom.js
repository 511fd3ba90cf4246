// Inserts the server's HTML into the page, preserving the focus, the selection and what the user has opened.

import { fragment } from "./api.js";

const TOAST_TIME = 7000;
const PENDING_TIME = 700;
const SET_BY_SCRIPTS = ["aria-disabled"];

/** @typedef {{region: string, order: string[], changed: Record<string, string>}} Patch */

/** @param {string} id @returns {HTMLElement} */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {(() => void)[]} */
const renderListeners = [];

/** Has `listener` run after each change to the page, before the browser draws it. @param {() => void} listener */
export function onRender(listener, { isFirst = false } = {}) {
  renderListeners.splice(isFirst ? 0 : renderListeners.length, 0, listener);
}

export function rendered() {
  for (const listener of renderListeners) listener();
}

/** If `change` removes the element that has the focus, the focus stays nearby. @param {() => void} change */
function render(change) {
  const focused = document.activeElement;
  const around = focused?.closest("dialog, details");
  change();
  rendered();
  if (focused?.isConnected !== false || document.activeElement !== document.body) return;
  const canType = !byId("composer").hidden && !matchMedia("(pointer: coarse)").matches;
  const nearby = /** @type {HTMLElement | null | undefined} */ (around?.isConnected ? around.querySelector("summary, button") : null);
  (nearby ?? byId(canType ? "message" : "scroller")).focus({ preventScroll: true });
}

/** @param {Patch} patch */
export function fill(patch) {
  render(() => fillRegion(patch));
}

/** @param {Patch} patch */
function fillRegion({ region, order, changed }) {
  const parent = byId(region);
  const wanted = new Set(order);
  /** @type {Map<string, Element>} */
  const present = new Map();
  for (const child of [...parent.children]) {
    const key = child.getAttribute("data-key") ?? "";
    if (wanted.has(key)) present.set(key, child);
    else child.remove();
  }
  order.forEach((key, place) => {
    let element = present.get(key);
    const fresh = key in changed && parse(changed[key]).firstElementChild;
    if (fresh) {
      fresh.setAttribute("data-key", key);
      element = element ? /** @type {Element} */ (morph(element, fresh)) : fresh;
    }
    if (element && parent.children[place] !== element) parent.insertBefore(element, parent.children[place] ?? null);
    if (element && fresh) watchSlots(element);
  });
}

/** @param {Element} parent @param {string} html */
export function setContent(parent, html) {
  render(() => morphChildren(parent, parse(html)));
  watchSlots(parent);
}

/** After an undo, any call's changes may look different. */
export function reloadSlots() {
  loaded = new WeakMap();
  watchSlots(document.body);
}

let toastTimer = 0;

/** @param {string} text @param {boolean} [isError] */
export function toast(text, isError = false) {
  const box = byId("toast");
  box.textContent = text;
  box.classList.toggle("error", isError);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.replaceChildren(), TOAST_TIME + 30 * text.length);
}

/** @param {string} html @returns {DocumentFragment} */
function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/** Whether the server last sent each `details` open. The server overrides the user only when that changes. @type {WeakMap<Element, boolean>} */
const serverOpen = new WeakMap();

/** @param {ChildNode} old @param {ChildNode} fresh @returns {ChildNode} the one that is in the page now */
function morph(old, fresh) {
  if (old instanceof HTMLInputElement && fresh instanceof HTMLInputElement && old.defaultChecked !== fresh.defaultChecked) {
    old.checked = old.defaultChecked = fresh.defaultChecked;
  }
  const isControl = old instanceof HTMLSelectElement || old instanceof HTMLInputElement;
  if (old.nodeName !== fresh.nodeName || (isControl && !old.isEqualNode(fresh))) {
    const hadFocus = old === document.activeElement;
    old.replaceWith(fresh);
    if (hadFocus && fresh instanceof HTMLElement) fresh.focus();
    return fresh;
  }
  if (!(old instanceof Element && fresh instanceof Element)) {
    const text = fresh.nodeValue ?? "";
    // Appending keeps a selection, which replacing the text would lose.
    if (old instanceof CharacterData) text.startsWith(old.data) ? old.appendData(text.slice(old.length)) : (old.data = text);
    return old;
  }
  if (old instanceof HTMLDetailsElement && fresh instanceof HTMLDetailsElement) {
    const isOpen = fresh.open;
    const isBeingRead = old.matches(":hover, :focus-within") || old.contains(getSelection()?.anchorNode ?? null);
    if (isOpen === (serverOpen.get(old) ?? false) || isBeingRead) fresh.open = old.open;
    serverOpen.set(old, isOpen);
  }
  const wasSlot = old.getAttribute("data-load")?.split("?")[0] === fresh.getAttribute("data-load")?.split("?")[0];
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && !SET_BY_SCRIPTS.includes(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (!fresh.hasAttribute("data-load") || !wasSlot) morphChildren(old, fresh);
  return old;
}

/** @param {Element} parent @param {ParentNode} source */
function morphChildren(parent, source) {
  const [oldNodes, freshNodes] = [[...parent.childNodes], [...source.childNodes]];
  freshNodes.forEach((fresh, place) => (oldNodes[place] ? morph(oldNodes[place], fresh) : parent.append(fresh)));
  oldNodes.slice(freshNodes.length).forEach((old) => old.remove());
}

/** The route that each `data-load` slot was filled from. @type {WeakMap<Element, string>} */
let loaded = new WeakMap();

const visibleSlots = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) void load(target);
});

/** @param {Element} root */
function watchSlots(root) {
  for (const slot of root.querySelectorAll("[data-load]")) {
    if (loaded.get(slot) !== slot.getAttribute("data-load")) visibleSlots.observe(slot);
  }
}

/** @param {Element} slot */
async function load(slot) {
  const route = slot.getAttribute("data-load") ?? "";
  visibleSlots.unobserve(slot);
  loaded.set(slot, route);
  const html = await fragment(route).catch(() => null);
  if (html !== null) setContent(slot, html);
  if (html === null || slot.querySelector("[data-pending]")) setTimeout(() => visibleSlots.observe(slot), PENDING_TIME);
}
