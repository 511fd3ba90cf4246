// Shows the view that the URL names, `#/VIEW/CONVERSATION?FILTERS`, and keeps one stream of events open for it.

import { showingErrors, commands, refreshPanel } from "./actions.js";
import { activityQuery, filterQuery, showFilters, showMore, unpin } from "./activity.js";
import { ApiError, address, createConversation, current, request } from "./api.js";
import { moveDraft, showComposer } from "./composer.js";
import { showConsole } from "./console.js";
import { byId, fill, reloadSlots, rendered } from "./dom.js";
import "./guard.js";
import { waitingCount } from "./prompts.js";
import { showReview } from "./review.js";

const VIEWS = ["chat", "activity", "review", "console"];
const RETRY_TIME = 1500;
const HIDDEN_POLL_TIME = 3000;
/** Within this many pixels of the end, the page scrolls along with new content. */
const NEAR_END = 60;

const scroller = byId("scroller");
/** @type {EventSource | undefined} */
let stream;
/** Where the user was in each view that they have left, unless that was a chat's end. @type {Map<string, number>} */
const places = new Map();
/** Set until the page has enough content to go back there. @type {number | undefined} */
let returnTo;
let follows = true;
let retryTimer = 0;

async function route() {
  const [, view, id, filters = ""] = /^#\/([^/]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  if (view === "activity") showFilters(filters);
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
  if (hasMoved && follows) places.delete(`${current.view} ${current.id}`);
  else if (hasMoved) places.set(`${current.view} ${current.id}`, scroller.scrollTop);
  // Until the new conversation's own arrive, the old buttons would act on the old conversation.
  if (id !== current.id) for (const region of ["transcript", "controls", "activity"]) byId(region).replaceChildren();
  // An open panel would still show the old conversation, and act on the new one.
  if (id !== current.id) commands.close(document.body);
  Object.assign(current, { view, id });
  const hashOf = (/** @type {string} */ name) => `#/${name}/${id}${name === "activity" ? filterQuery() : ""}`;
  history.replaceState(null, "", location.pathname + hashOf(view));
  for (const name of VIEWS) document.querySelector(`a[data-view=${name}]`)?.setAttribute("href", hashOf(name));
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
    document.querySelector(`a[data-view=${name}]`)?.setAttribute("aria-current", name === view ? "page" : "false");
  }
  returnTo = places.get(`${view} ${id}`);
  follows = view === "chat" && returnTo === undefined;
  scroller.scrollTop = follows ? scroller.scrollHeight : (returnTo ?? 0);
  showComposer();
  rendered();
  if (view === "review") void showingErrors(showReview);
  if (view === "console") void showingErrors(() => showConsole());
  if (view === "chat" && !matchMedia("(pointer: coarse)").matches) byId("message").focus();
}

function listen() {
  stream?.close();
  // A browser allows six connections to a server across all tabs, so a hidden tab gives up its stream.
  if (document.hidden) return;
  stream = new EventSource(address(`ui/${current.id}/events${current.view === "activity" ? `?${activityQuery()}` : ""}`));
  stream.onmessage = (event) => {
    const patch = JSON.parse(event.data);
    fill(patch);
    updateTitle(waitingCount());
    if (patch.region === "versions" && patch.changed.changes) reloadSlots();
    if (patch.region === "versions" && patch.changed.panels) refreshPanel().catch(() => {});
    if (patch.region === "transcript" && returnTo !== undefined) [scroller.scrollTop, returnTo] = [returnTo, undefined];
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

commands.more = () => (showMore(), listen());
commands.latest = () => (unpin(), listen());

let lastTop = 0;
scroller.addEventListener("scroll", () => {
  const isNearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
  // Growing content also moves the end away, so only scrolling up counts as the user leaving the end.
  follows = current.view === "chat" && returnTo === undefined && (isNearEnd || (follows && scroller.scrollTop >= lastTop));
  lastTop = scroller.scrollTop;
});
const growth = new ResizeObserver(() => follows && (scroller.scrollTop = scroller.scrollHeight));
growth.observe(byId("transcript"));
growth.observe(scroller);

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
addEventListener("hashchange", route);
await route();
