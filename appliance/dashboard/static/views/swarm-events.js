// A swarm's events, each joined to those that caused it.

import { get } from "../js/api.js";
import { h } from "../js/dom.js";
import { lanesColumn } from "../js/lanes.js";
import { card, facts, filter, idLink, more, table, when } from "../js/parts.js";
import { here, limit } from "../js/state.js";
import { verbatim } from "../js/texts.js";

const MOST = 1000;
const TONES = { communication: "busy", agent: "good", swarm: "warn" };

/** An agent shapes a message's parts, so only those that are text are taken for text. */
function gist({ type, data }) {
  const texts = (values) => values.filter((value) => typeof value === "string" && value);
  if (type === "communication.sent") {
    return `to ${data.to.join(", ")}: ${texts(data.content.flatMap((part) => [part?.text, part?.note])).join(" ")}`;
  }
  if (type === "swarm.test.recorded") return `${data.testId} ${data.passed ? "passed" : `failed: ${data.detail}`}`;
  return texts([
    data.agentId,
    data.pluginId,
    data.outcome,
    data.decision,
    data.verdict,
    data.failure,
    data.reason,
  ]).join(": ");
}

/** The event and all that led to it, among `events`, which are newest first. */
function chainOf(id, events) {
  const chain = new Set([id]);
  for (const event of events) if (chain.has(event.id)) event.causation.forEach((cause) => chain.add(cause));
  return chain;
}

const choice = (id, text) => h("a", { href: here({ event: id }) }, text);

function details(event, events) {
  const cause = (id) => h("div.mono", {}, events.some((each) => each.id === id) ? choice(id, id) : id);
  return card(
    [event.type, choice(null, "Close")],
    facts({
      Id: event.id.startsWith("turn-") ? idLink("turns", event.id) : event.id,
      By: event.actor,
      In: event.scope.forkId ?? "Main",
      "Caused by": event.causation.length ? event.causation.map(cause) : "nothing in the swarm",
      When: when(event.recordedAt),
    }),
    verbatim(JSON.stringify(event.data, null, 2)),
  );
}

export default async function events(swarm, query) {
  const found = (
    await get(["swarms", swarm.name, "events"], { scope: query.scope, limit: Math.min(limit(), MOST) })
  ).reverse();
  const chosen = found.find((event) => event.id === query.event);
  const chain = chainOf(chosen?.id, found);
  const toneOf = (event) => TONES[event.type.split(".")[0]] ?? "plain";
  const columns = [
    lanesColumn(found, { idOf: (event) => event.id, parentsOf: (event) => event.causation, toneOf }),
    ["Event", (event) => choice(event.id, event.type)],
    ["By", (event) => event.actor, chosen && "wide"],
    !chosen && ["", (event) => gist(event).slice(0, 300), "wide"],
    !chosen && !query.scope && ["In", (event) => event.scope.forkId ?? "Main"],
    !chosen && ["When", (event) => when(event.recordedAt)],
  ];
  const scopes = filter("scope", "Main and Forks", [["main", "Main"], ...swarm.forks.map((fork) => fork.id)]);
  const list = card(
    ["Events", !chosen && h("small", {}, "Choose one to see what led to it"), scopes],
    table(found, columns, "Nothing has happened here yet.", (event) => chain.has(event.id) && "marked"),
    more(found),
  );
  return chosen ? h("div.halves", {}, list, h("div.pinned", {}, details(chosen, found))) : list;
}
