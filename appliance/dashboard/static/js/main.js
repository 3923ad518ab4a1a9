// Signs in, shows the view that the address names, and keeps it up to date.

import { forget, get, signIn } from "./api.js";
import { h, safe, update } from "./dom.js";
import { sentence } from "./format.js";
import { coded, command } from "./parts.js";
import { viewAt } from "./routes.js";
import { banners, sidebar } from "./shell.js";
import { place, pulse } from "./state.js";

const BEAT_MS = 1000;
const QUIET_MS = 15_000; // "3 min ago" ages, even when nothing happens
const [side, top, view] = ["side", "banners", "view"].map((id) => document.getElementById(id));

let asked = 0;
let shown = {};
let loginProblem = null;

function message(title, ...content) {
  return h("div.page", {}, h("div.card.empty", {}, h("h1", {}, title), content));
}

function failure(error) {
  if (error.status === 401) {
    const advice = "Run this on the appliance's host, and open the link that it prints.";
    return message("Sign in", loginProblem && h("p", {}, loginProblem), h("p", {}, advice), command("appliance ui"));
  }
  if (error.status === undefined) console.error(error);
  const title = { 403: "Not allowed", 404: "Not found" }[error.status] ?? "This cannot be shown";
  return message(title, h("p", {}, coded(sentence(error.message))));
}

/** Only the newest request is shown. If the supervisor is away, what is on the screen stays. */
async function show() {
  const [turn, events, hash, { parts, query }] = [++asked, pulse.events, location.hash, place()];
  const path = parts.join("/");
  const hasMoved = path !== shown.path;
  if (hasMoved) forget();
  const page = await viewAt(parts, query).catch((error) => (error.status === 0 && !hasMoved ? null : failure(error)));
  if (turn !== asked) return;
  if (page && hasMoved) {
    view.replaceChildren(page);
    scrollTo(0, 0);
  } else if (page) update(view, [page]);
  shown = { path, events, at: Date.now() };
  document.title = safe(`${view.querySelector("h1").textContent.slice(0, 80)} · Appliance`);
  view.removeAttribute("aria-busy");
  view.dataset.shown = hash;
}

async function takePulse() {
  const problem = await get(["ui", "pulse"]).then(
    (answer) => void Object.assign(pulse, answer),
    (error) => error,
  );
  const isOut = [401, 403].includes(problem?.status);
  if (isOut) Object.assign(pulse, { role: null, events: null, halted: [], waiting: [] });
  update(side, pulse.role ? sidebar() : []);
  update(top, banners(problem && !isOut));
}

async function navigate() {
  view.setAttribute("aria-busy", "true");
  if (location.hash.startsWith("#login=")) {
    const ticket = location.hash.slice("#login=".length);
    history.replaceState(null, "", "#/runs");
    loginProblem = await signIn(ticket).catch((error) => sentence(error.message));
  }
  if (pulse.role) update(side, sidebar());
  else await takePulse();
  await show();
}

/** A slow view is refreshed less often, so that a watched appliance is not a slower one. */
async function beat() {
  const started = performance.now();
  if (!document.hidden && !view.hasAttribute("aria-busy")) {
    await takePulse();
    const isStale = pulse.events !== shown.events || Date.now() - shown.at > QUIET_MS;
    if (isStale || view.querySelector("[data-ticking]")) await show();
  }
  setTimeout(beat, Math.max(BEAT_MS, 10 * Math.min(performance.now() - started, BEAT_MS)));
}

let resizing;
addEventListener("hashchange", navigate);
addEventListener("refresh", () => takePulse().then(show));
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(show, 150);
});
await navigate();
setTimeout(beat, BEAT_MS);
