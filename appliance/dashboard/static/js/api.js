// Talks to the supervisor, as the account whose link opened this page.

const SESSION = "session";
const kept = new Map();

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A path from its parts, any of which may be untrusted, and a query from those values that are given. */
export function address(parts, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null && value !== "");
  const path = parts.map((part) => encodeURIComponent(String(part).toWellFormed())).join("/");
  return given.length ? `/${path}?${new URLSearchParams(given)}` : `/${path}`;
}

async function request(method, path, body, ticket = localStorage.getItem(SESSION)) {
  if (!ticket) throw new Refusal(401, "the browser is not signed in");
  const headers = { authorization: `Bearer ${ticket}`, "content-type": "application/json" };
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Refusal(0, "the supervisor does not answer");
  });
  if (response.ok) return response.json();
  if (response.status === 401 && ticket === localStorage.getItem(SESSION)) localStorage.removeItem(SESSION);
  const answer = await response.json().catch(() => ({}));
  throw new Refusal(response.status, answer.error ?? `the supervisor answered ${response.status}; see its log`);
}

export const get = (parts, query) => request("GET", address(["v1", ...parts], query));
export const post = (parts, body = {}) => request("POST", address(["v1", ...parts]), body);

function once(key, version, load) {
  if (!kept.has(key) || kept.get(key).version !== version) {
    kept.set(key, { version, answer: load() });
    kept.get(key).answer.catch(() => kept.delete(key));
  }
  return kept.get(key).answer;
}

/** For bodies. Each read is on the record, so a live view asks again only if `version` changes. */
export function getOnce(parts, version = "") {
  const path = address(["v1", ...parts]);
  return once(path, version, () => request("GET", path));
}

/** The same, for something that changes with the events of this run, swarm, workflow or ask. */
export async function getWhenChanged(parts, run) {
  return getOnce(parts, await get(["ui", "latest"], { run }));
}

/** Where a plugin's view can be framed. A frame cannot send our header, so its address is its ticket. */
export function frameAddress(swarm, plugin) {
  const path = address(["frames"], { swarm, plugin });
  return once(path, "", () => request("POST", path));
}

export const forget = () => kept.clear();

export async function signIn(ticket) {
  localStorage.setItem(SESSION, (await request("POST", "/session", null, ticket)).session);
}

export async function signOut() {
  await request("DELETE", "/session");
  localStorage.removeItem(SESSION);
}
