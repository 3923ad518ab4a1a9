// One swarm: its topology, history, events, transcripts, chat and plugins.

import { get, post } from "../js/api.js";
import { h } from "../js/dom.js";
import { compact, count, score, short, usd, words } from "../js/format.js";
import { act, ask, operatorButton } from "../js/forms.js";
import { lanesColumn } from "../js/lanes.js";
import { badge, card, link, loaderOf, mono, more, notice, page, table, tabs } from "../js/parts.js";
import { tile, tiles, toneOf, when } from "../js/parts.js";
import { href, limit } from "../js/state.js";
import { turnsTable } from "../js/tables.js";
import { topology } from "../js/topology.js";
import { chat, plugins } from "./swarm-talk.js";
import events from "./swarm-events.js";
import { swarmState } from "./swarms.js";

const forkLink = (swarm, id) => link(["forks", swarm.name, id], mono(id));

function overview(swarm) {
  const { definition } = swarm;
  const open = swarm.forks.filter((fork) => fork.status === "open").length;
  const drawing = topology(
    swarm.agents.map(({ id, state }) => ({ id, label: state, tone: toneOf(state) })),
    definition.plugins.map(({ id, mode }) => ({ id, label: `${mode} plugin`, tone: "plain" })),
    definition,
  );
  const agents = [
    ["Agent", (agent) => agent.id],
    ["State", (agent) => badge(agent.state)],
    [
      "Harness",
      (agent) => [`${words(agent.harness)} · ${agent.model}`, agent.reason && h("small", {}, agent.reason)],
      "wide",
    ],
    ["Mail waiting", (agent) => count(agent.waiting), "number"],
    ["Workspace", (agent) => mono(short(agent.head) ?? "–")],
  ];
  const limits = [
    ["Where", (each) => each.scope],
    ["Why", (each) => each.reason, "wrapped"],
    ["When", (each) => when(each.time)],
  ];
  return [
    tiles(
      tile(
        "Agents",
        count(swarm.agents.length),
        `${swarm.agents.filter((agent) => agent.state === "working").length} working`,
      ),
      tile("Open Forks", count(open), "to test, then sign or deny", { to: href(["swarms", swarm.name, "history"]) }),
      tile("Spent", usd(swarm.usd), `${compact(swarm.tokens)} tokens`, { to: href(["audit"], { run: swarm.id }) }),
    ),
    card(["Topology", h("small", {}, "Solid: may write to. Dotted: may use the plugin.")], drawing),
    card("Agents", table(swarm.agents, agents, "It has no agents.")),
    swarm.limits.length > 0 && card("Runaway exchanges that were cut short", table(swarm.limits, limits)),
  ];
}

/** Revisions, proposals and Forks in one graph, each joined to what it was made from. */
async function history(swarm) {
  const revisions = await get(["swarms", swarm.name, "revisions"]);
  const signers = (each) =>
    `signed by ${each.approvers.join(", ")}${each.sharesAccount ? ", from the supervisor's own account" : ""}`;
  const evidence = (fork) =>
    [
      fork.tested ? `${fork.passed} of ${fork.tests} tests passed` : "not tested",
      fork.score !== null && `score ${score(fork.score)}`,
      fork.tokens > 0 && usd(fork.usd),
    ]
      .filter(Boolean)
      .join(", ");
  const all = [
    ...revisions.map((each) => ({
      ...each,
      kind: "Revision",
      from: [each.fork, each.parent],
      status: each.active ? "active" : "replaced",
      about: signers(each),
    })),
    ...swarm.forks.map((each) => ({ ...each, kind: "Fork", from: [each.source], about: evidence(each) })),
    ...swarm.proposals.map((each) => ({ ...each, kind: "Proposal", from: [each.base], about: `by ${each.author}` })),
  ].sort((a, b) => b.time.localeCompare(a.time));
  const rows = all.slice(0, limit());
  const tones = { Revision: "good", Fork: "busy", Proposal: "plain" };
  const columns = [
    lanesColumn(rows, {
      idOf: (row) => row.id,
      parentsOf: (row) => row.from.toReversed(),
      toneOf: (row) => tones[row.kind],
    }),
    ["Kind", (row) => row.kind],
    ["Id", (row) => (row.kind === "Fork" ? forkLink(swarm, row.id) : mono(row.id))],
    ["State", (row) => row.status && badge(row.status)],
    ["", (row) => row.about, "wide"],
    ["When", (row) => when(row.time)],
  ];
  return card(
    "Revisions and Forks",
    table(rows, columns, "Nothing yet.", (row) => row.active && "marked"),
    more(all),
  );
}

async function transcripts(swarm) {
  const found = await get(["ui", "turns"], { run: swarm.id, limit: limit() });
  return card("Turns", turnsTable(found, String), more(found));
}

function controls(swarm) {
  const stop = {
    title: `Stop ${swarm.name}?`,
    about: "Turns in progress are cut short and plugins stop. Workspaces and mail are kept, and the swarm can resume.",
    verb: "Stop the swarm",
    isDangerous: true,
    action: () => post(["swarms", swarm.name, "stop"]).then(() => "Stopped."),
  };
  const resume = act(() => post(["swarms", swarm.name, "resume"]).then(() => "Resumed."));
  return swarm.state === "stopped"
    ? operatorButton("Resume", resume, "primary")
    : operatorButton("Stop", () => ask(stop), "danger");
}

const TABS = {
  overview: ["Overview", overview],
  history: ["History", history],
  events: ["Events", events],
  transcripts: ["Transcripts", transcripts],
  chat: ["Chat", chat],
  plugins: ["Plugins", plugins],
};

export default async function swarm([name, tab = "overview"], query) {
  const found = await get(["swarms", name]);
  const first = !found.revision && found.forks.find((fork) => fork.status === "open");
  const crumbs = [link(["swarms"], "Swarms"), found.revision ?? found.id];
  return page(
    { title: found.name, crumbs, state: swarmState(found), about: found.description, actions: controls(found) },
    first && notice("warn", "Nothing runs until its first Fork is signed: ", forkLink(found, first.id)),
    tabs(["swarms", name], TABS, tab),
    await loaderOf(TABS, tab)(found, query),
  );
}
