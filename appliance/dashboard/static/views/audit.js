// Refusals, spend, model calls, and what accounts have done.

import { get } from "../js/api.js";
import { h } from "../js/dom.js";
import { compact, count, inRun, plural, spent, tokens } from "../js/format.js";
import { badge, card, filter, gauge, idLink, link, loaderOf, mono, more, page } from "../js/parts.js";
import { search, table, tabs, tile, tiles, when } from "../js/parts.js";
import { limit } from "../js/state.js";
import { callsTable } from "../js/tables.js";
import ledger from "./ledger.js";

const FEW = 6;
const REFUSED = { call: "model call", egress: "connection", door: "request", sandbox: "launch" };

function refusals(events, run, reasons = "wide") {
  const kindOf = (event) => event.type.split(".")[0];
  const target = ({ data }) =>
    data.model ??
    data.package ??
    (data.host ? `${data.host}:${data.port}` : data.path && `${data.method} ${data.path}`);
  const columns = [
    ["Refused", (event) => badge(REFUSED[kindOf(event)] ?? kindOf(event), "bad")],
    [
      "Who",
      (event) => (event.data.sandbox ? link(["sandboxes", event.data.sandbox], inRun(event.actor, run)) : event.actor),
    ],
    ["What", (event) => mono(target(event) ?? "–")],
    ["Why", (event) => event.data.reason, reasons],
    ["Times", (event) => count(event.data.count ?? 1), "number"],
    ["When", (event) => when(event.time)],
  ];
  return table(events, columns, "Nothing has been refused.");
}

function spend(rows, total, run) {
  const calls = (row) => link(["audit", "calls"], count(row.calls), { run, agent: row.principal, model: row.model });
  const cost = (row) => (row.calls ? gauge(spent(row), row.usd / total, "busy") : "–");
  const columns = [
    rows[0]?.principal && ["Agent", (row) => inRun(row.principal, run)],
    ["Model", (row) => row.model || "–", "wide"],
    ["Calls", calls, "number"],
    ["Refused", (row) => h("span", { class: row.denied > 0 && "toned bad" }, count(row.denied)), "number"],
    ["Input", (row) => compact(row.input), "number"],
    ["Cached", (row) => compact(row.cache_read + row.cache_write), "number"],
    ["Output", (row) => compact(row.output), "number"],
    ["Spent", cost],
  ];
  return table(rows, columns, "No model has been called.");
}

async function summary({ run }) {
  const { totals, refusals: latest, by_agent, by_model } = await get(["ui", "audit"], { run, limit: FEW });
  const all = latest.length === FEW && link(["audit", "refusals"], "All refusals", { run });
  return [
    tiles(
      tile("Refusals", count(totals.refusals), null, { tone: totals.refusals > 0 && "bad" }),
      tile("Model calls", count(totals.calls)),
      tile("Tokens", compact(tokens(totals))),
      tile("Spent", spent(totals), totals.unpriced > 0 && `${plural(totals.unpriced, "call")} with no known price`),
    ),
    card(["Latest refusals", all], refusals(latest, run)),
    card("Spend by model", spend(by_model, totals.usd, run)),
    by_agent.length > 0 && card("Spend by agent", spend(by_agent, totals.usd, run)),
  ];
}

async function allRefusals({ run }) {
  const found = (await get(["ui", "audit"], { run, limit: limit() })).refusals;
  return card(null, refusals(found, run, "wrapped"), more(found));
}

async function calls({ run, agent, model, verdict }) {
  const pattern = model && `*${model.replace(/[[*?]/g, "[$&]")}*`;
  const found = await get(["ui", "calls"], { run, agent, model: pattern, verdict, limit: limit() });
  const verdicts = filter("verdict", "Any verdict", [
    ["allowed", "Allowed"],
    ["denied", "Refused"],
  ]);
  const none = agent || model || verdict ? "No call matches." : "No model has been called.";
  return card(
    ["Model calls", search("agent", "Agent, as agent-1"), search("model", "Model"), verdicts],
    callsTable(found, none, run),
    more(found),
  );
}

function deed({ type, data }) {
  if (type === "dashboard.entered") return "signed in to the dashboard";
  if (type === "change.requested")
    return [mono(`${data.method} ${data.path}`), data.via === "dashboard" && ", from the dashboard"];
  const name = data.id.replace(/\/bodies$/, "");
  const kind = /^(call|turn|attempt)-/.exec(name)?.[1];
  return [
    kind ? idLink(`${kind}s`, name) : name === "*" ? "any body in the ledger" : mono(name),
    data.at && `, at ${data.at}`,
  ];
}

async function accounts() {
  const found = await get(["ui", "accounts"], { limit: limit() });
  const kinds = {
    "dashboard.entered": ["login", "plain"],
    "change.requested": ["change", "warn"],
    "bodies.read": ["read", "busy"],
  };
  const columns = [
    ["Account", (event) => event.actor],
    ["Kind", (event) => badge(...kinds[event.type])],
    ["What", deed, "wide"],
    ["Event", (event) => event.seq, "number"],
    ["When", (event) => when(event.time)],
  ];
  return card(null, table(found, columns, "No account has changed or read anything."), more(found));
}

const TABS = {
  summary: ["Summary", summary],
  refusals: ["Refusals", allRefusals],
  calls: ["Model calls", calls],
  accounts: ["Who did what", accounts],
  ledger: ["Ledger", ledger],
};

export default async function audit([tab = "summary"], query) {
  const isByRun = !["accounts", "ledger"].includes(tab);
  const [content, work] = await Promise.all([loaderOf(TABS, tab)(query), isByRun && get(["ui", "work"])]);
  return page(
    { title: "Audit", actions: isByRun && work.length > 0 && filter("run", "All work", work) },
    tabs(["audit"], TABS, tab, { run: query.run }),
    content,
  );
}
