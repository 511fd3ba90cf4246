// Makes requests to toolgate's API, and holds the conversation that the page shows.

const ROOT = new URL("../api/", import.meta.url);

export const current = { id: "", view: "chat" };

export class ApiError extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} route @returns {URL} */
export function address(route) {
  return new URL(route, ROOT);
}

/** @param {string} method @param {string} route @param {object} [body] @param {AbortSignal} [signal] @returns {Promise<Response>} */
export async function request(method, route, body, signal) {
  const response = await fetch(address(route), { method, body: body && JSON.stringify(body), signal }).catch(() => {
    throw new Error(`toolgate does not answer.${body ? " It may not have got this; look before you try again." : ""}`);
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  throw new ApiError(reply?.error?.message ?? response.statusText, response.status);
}

/** @param {string} route @returns {Promise<string>} */
export async function fragment(route) {
  return (await request("GET", route)).text();
}

/** @param {object} amendment @returns {Promise<Response>} */
export function amend(amendment) {
  return request("POST", `conversations/${current.id}`, amendment);
}

/** Creates a conversation with the current one's agent and model. @returns {Promise<string>} its id */
export async function createConversation() {
  const last = await request("GET", `conversations/${current.id || "none"}`).then((it) => it.json(), () => ({}));
  const options = { agent: last.agent ?? undefined, model: last.model ?? undefined };
  const created = await request("POST", "conversations", options).catch(() => request("POST", "conversations"));
  return (await created.json()).id;
}
