// Tables that more than one view has.

import { h } from "./dom.js";
import { compact, count, duration, inRun, score, short, tokens, usd } from "./format.js";
import { badge, idLink, link, mono, table, when } from "./parts.js";

export function standing(attempt) {
  const remarks = [attempt.budget_class === "tune" && "tune", attempt.separation === "shared" && "shared"];
  return [attempt.status, ...remarks, attempt.archived && "rewound"].filter(Boolean).map((state) => badge(state));
}

export const attemptColumns = (agentOf) => [
  ["Attempt", (attempt) => link(["attempts", attempt.id], attempt.title || "(no title)"), "wide"],
  ["Score", (attempt) => score(attempt.score), "number"],
  ["Status", standing],
  ["Agent", (attempt) => agentOf(attempt.agent)],
  ["Commit", (attempt) => mono(short(attempt.commit))],
  ["Submitted", (attempt) => when(attempt.time)],
];

export function verdict(call) {
  if (call.verdict === "denied") return badge(call.count > 1 ? `refused ×${count(call.count)}` : "refused", "bad");
  if (call.status === null) return badge("no answer", "plain");
  return call.status < 300 ? badge("allowed") : badge(`HTTP ${call.status}`, "warn");
}

export function callsTable(calls, whenEmpty, run) {
  const ifAllowed = (format) => (call) => (call.verdict === "allowed" ? format(call) : "–");
  const columns = [
    ["Call", (call) => idLink("calls", call.id)],
    ["Verdict", verdict],
    ["Caller", (call) => inRun(call.principal, run)],
    ["Model", (call) => call.model ?? "–", "wide"],
    ["Tokens", ifAllowed((call) => compact(tokens(call))), "number"],
    ["Cost", ifAllowed((call) => usd(call.usd)), "number"],
    ["When", (call) => when(call.time)],
  ];
  return table(calls, columns, whenEmpty);
}

export function turnsTable(turns, agentOf) {
  const columns = [
    ["Turn", (turn) => idLink("turns", turn.id)],
    ["Agent", (turn) => agentOf(inRun(turn.actor, turn.run))],
    ["Outcome", (turn) => badge(turn.outcome)],
    ["", (turn) => h("span.dim", {}, turn.detail), "wide"],
    ["Took", (turn) => duration(turn.time, turn.ended), "number"],
    ["Started", (turn) => when(turn.time)],
  ];
  return table(turns, columns, "No turn has been taken yet.");
}
