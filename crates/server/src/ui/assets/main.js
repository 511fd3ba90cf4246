// Shows the view that the URL names, `#/VIEW/CONVERSATION`, and keeps one stream of events open for it.

import { showingErrors, commands, showConsole } from "./actions.js";
import { ApiError, address, createConversation, current, request } from "./api.js";
import { moveDraft, restoreDraft } from "./composer.js";
import { byId, fill } from "./dom.js";
import { showReview } from "./review.js";

const VIEWS = ["chat", "activity", "review", "console"];
const CALLS_AT_ONCE = 100;
const RETRY_TIME = 1500;
const HIDDEN_POLL_TIME = 3000;
/** Within this many pixels of the end, the page scrolls along with new content. */
const NEAR_END = 60;

const scroller = byId("scroller");
/** @type {EventSource | undefined} */
let stream;
let calls = CALLS_AT_ONCE;
let follows = true;
let retryTimer = 0;

async function route() {
  const [, view, id] = location.hash.split("/");
  stream?.close();
  clearTimeout(retryTimer);
  try {
    const isKnown = /^[0-9a-f]{16}$/.test(id ?? "") && (await exists(id));
    const chosen = isKnown ? id : await createConversation();
    if (!isKnown) moveDraft(id, chosen);
    show(VIEWS.includes(view) ? view : "chat", chosen);
  } catch (error) {
    const isSignedOut = error instanceof ApiError && error.status === 401;
    byId("sign-in").hidden = !isSignedOut;
    byId("app").hidden = isSignedOut;
    byId("offline").hidden = false;
    byId("offline").textContent = error instanceof ApiError ? error.message : "toolgate does not answer. Trying again…";
    if (isSignedOut) byId("token").focus();
    else retryTimer = setTimeout(route, RETRY_TIME);
  }
}

/** @param {string} id @returns {Promise<boolean>} */
async function exists(id) {
  try {
    await request("HEAD", `conversations/${id}`);
    return true;
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return false;
    throw error;
  }
}

/** @param {string} view @param {string} id */
function show(view, id) {
  const hasMoved = view !== current.view || id !== current.id;
  if (id !== current.id) byId("transcript").replaceChildren();
  Object.assign(current, { view, id });
  history.replaceState(null, "", `${location.pathname}#/${view}/${id}`);
  byId("app").hidden = false;
  byId("offline").hidden = true;
  listen();
  if (!hasMoved) return;

  byId("toast").replaceChildren();
  byId("app").classList.remove("menu-open");
  byId("menu").setAttribute("aria-expanded", "false");
  byId("composer").hidden = byId("skip").hidden = view !== "chat";
  for (const name of VIEWS) {
    byId(`view-${name}`).hidden = name !== view;
    const link = document.querySelector(`a[data-view=${name}]`);
    link?.setAttribute("href", `#/${name}/${id}`);
    link?.setAttribute("aria-current", name === view ? "page" : "false");
  }
  follows = view === "chat";
  scroller.scrollTop = follows ? scroller.scrollHeight : 0;
  restoreDraft();
  if (view === "review") void showingErrors(showReview);
  if (view === "console") void showingErrors(showConsole);
  if (view === "chat" && matchMedia("(pointer: fine)").matches) byId("message").focus();
}

function listen() {
  stream?.close();
  // A browser allows six connections to a server across all tabs, so a hidden tab gives up its stream.
  if (document.hidden) return;
  stream = new EventSource(address(`ui/${current.id}/events${current.view === "activity" ? `?activity=${calls}` : ""}`));
  stream.onmessage = (event) => {
    fill(JSON.parse(event.data));
    updateTitle(byId("prompts").childElementCount);
  };
  stream.onerror = () => {
    stream?.close();
    retryTimer = setTimeout(route, RETRY_TIME / 5);
  };
}

/** @param {number} waiting */
function updateTitle(waiting) {
  document.title = waiting ? "● Waiting for you · toolgate" : "toolgate";
}

document.addEventListener("visibilitychange", () => current.id && listen());
setInterval(() => {
  if (document.hidden) request("GET", "approvals?all=true").then(async (reply) => updateTitle((await reply.json()).length), () => {});
}, HIDDEN_POLL_TIME);

commands.more = () => {
  calls += CALLS_AT_ONCE;
  listen();
};

let lastTop = 0;
scroller.addEventListener("scroll", () => {
  const isNearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
  // Growing content also moves the end away, so only scrolling up counts as the user leaving the end.
  follows = current.view === "chat" && (isNearEnd || (follows && scroller.scrollTop >= lastTop));
  lastTop = scroller.scrollTop;
});
const growth = new ResizeObserver(() => follows && (scroller.scrollTop = scroller.scrollHeight));
growth.observe(byId("transcript"));
growth.observe(scroller);

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
addEventListener("hashchange", route);
await route();
