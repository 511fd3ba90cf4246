// Makes sure that a button with an effect is pressed only for what the user has seen.
//
// A button's *meaning* is its label and the request that it makes. A button that has just appeared, or whose meaning
// has just changed, is disabled for a moment. If it came under a resting pointer, the first click on it is refused too.

import { onRender, toast } from "./dom.js";

const ARMING_TIME = 500;
/** A hand that rests on a mouse moves it by up to this many pixels. */
const JITTER = 4;
const SCROLL_TIME = 150;
const GUARDED = "button:is([data-post], [data-review], [data-do=delete], #send), form[data-post] button";

/** @param {Element | null} target @returns {string} empty unless `target` is in a guarded button that is shown */
function meaningOf(target) {
  const button = /** @type {HTMLButtonElement | null | undefined} */ (target?.closest(GUARDED));
  if (!button || button.closest("[hidden]")) return "";
  return JSON.stringify([button.id, button.textContent, { ...button.dataset }, { ...button.form?.dataset }]);
}

/** @type {WeakMap<Element, {meaning: string, timer?: number}>} */
const known = new WeakMap();

onRender(() => {
  for (const button of document.querySelectorAll(GUARDED)) {
    const [before, meaning] = [known.get(button), meaningOf(button)];
    if (before?.meaning === meaning) continue;
    clearTimeout(before?.timer);
    // The user has asked for a panel, and so expects its buttons.
    const isExpected = !before && button.closest("dialog");
    button.ariaDisabled = isExpected ? null : "true";
    known.set(button, { meaning, timer: setTimeout(() => (button.ariaDisabled = null), ARMING_TIME) });
  }
});

/** Where the user last moved the mouse to, and what was there then. */
let aim = { x: -1, y: -1, meaning: "" };
const meaningAtAim = () => meaningOf(document.elementFromPoint(aim.x, aim.y));
const acceptAim = () => (aim.meaning = meaningAtAim());

document.addEventListener("pointermove", ({ clientX: x, clientY: y, target }) => {
  if (Math.hypot(x - aim.x, y - aim.y) > JITTER || meaningAtAim() === aim.meaning) {
    aim = { x, y, meaning: meaningOf(/** @type {Element} */ (target)) };
  }
});
document.addEventListener("wheel", () => setTimeout(acceptAim, SCROLL_TIME), { passive: true });

/** @param {PointerEvent} click @param {HTMLButtonElement} button @returns {boolean} */
function isMeant(click, button) {
  // The second click of a double click lands on whatever the first has brought up.
  if (click.detail > 1) return button.dataset.do === "nextPrompt";
  // Enter in a field presses its form's button.
  if (click.detail === 0 && document.activeElement !== button) return true;
  if (button.ariaDisabled === "true") return false;
  if (click.pointerType !== "mouse" || click.detail === 0 || [aim.meaning, ""].includes(meaningOf(button))) return true;
  toast("This button came under the pointer just now. Look at it, and click again if you mean it.");
  acceptAim();
  return false;
}

document.addEventListener(
  "click",
  (click) => {
    const button = /** @type {Element} */ (click.target).closest("button");
    if (!button || isMeant(/** @type {PointerEvent} */ (click), button)) return;
    click.preventDefault();
    click.stopPropagation();
  },
  { capture: true },
);

// A key that is held down would press the same button again.
document.addEventListener("keydown", (key) => key.repeat && key.key === "Enter" && key.target instanceof HTMLButtonElement && key.preventDefault());
