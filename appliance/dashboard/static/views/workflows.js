// Workflows and asks, and what their two pages share.

import { get, post } from "../js/api.js";
import { diff } from "../js/diff.js";
import { compact, count, duration, usd } from "../js/format.js";
import { ask, operatorButton } from "../js/forms.js";
import { badge, card, empty, more, named, page, paged, tile, when } from "../js/parts.js";
import { href, isHalted, limit } from "../js/state.js";
import { turnsTable } from "../js/tables.js";

export function workState({ id, state, ended }) {
  if (!ended && isHalted(id)) return badge("halted");
  return state === "waiting" ? badge("needs an answer", "warn") : badge(state);
}

export const costTiles = (work) => [
  tile("Took", duration(work.started, work.ended), ["started ", when(work.started)]),
  tile("Spent", usd(work.usd), `${compact(work.tokens)} tokens`, { to: href(["audit"], { run: work.id }) }),
];

export function changesCard({ changed, patch }) {
  const listing = empty(`The changes to ${count(changed.length)} files are too large to show, or are not text.`);
  return changed.length > 0 && card("Changes", patch === null ? listing : diff(patch));
}

export async function turnsCard(id) {
  const turns = await get(["ui", "turns"], { run: id, limit: limit() });
  return turns.length > 0 && card("Transcripts", turnsTable(turns, String), more(turns));
}

export function stopButton(section, { id }) {
  const about = "Agents at work are cut short. What has finished is kept, and it can resume.";
  const action = () => post([section, id, "stop"]).then(() => "Stopped.");
  return operatorButton(
    "Stop",
    () => ask({ title: `Stop ${id}?`, about, verb: "Stop it", isDangerous: true, action }),
    "danger",
  );
}

export default async function workflows() {
  const [scripts, asks] = await Promise.all([get(["workflows"]), get(["asks"])]);
  const timing = [
    ["Took", (work) => duration(work.started, work.ended), "number"],
    ["Started", (work) => when(work.started)],
  ];
  const ofScripts = [
    ["Workflow", (work) => named(["workflows", work.id], work.name, work.id), "wide"],
    ["State", workState],
    ["Phase", (work) => work.phase ?? "–"],
    ["Agents", (work) => count(work.children), "number"],
  ];
  const ofAsks = [
    ["Request", (work) => named(["asks", work.id], work.prompt.slice(0, 200), work.id), "wide"],
    ["State", workState],
    ["Mode", (work) => work.mode],
  ];
  const noScripts = empty(
    "No workflows yet. A workflow is a script that directs many agents.",
    "appliance workflow run FILE",
  );
  const noAsks = empty(
    "No asks yet. An ask is one request to one agent.",
    'appliance ask "What does this repository do?" --repo .',
  );
  return page(
    { title: "Workflows" },
    card("Workflows", paged(scripts.reverse(), [...ofScripts, ...timing], noScripts)),
    card("Asks", paged(asks.reverse(), [...ofAsks, ...timing], noAsks)),
  );
}
