// One run: its scores, leaderboard, lineage, transcripts and notes.

import { get, getOnce } from "../js/api.js";
import { scoreChart } from "../js/chart.js";
import { h } from "../js/dom.js";
import { compact, count, duration, plural, score, spent, tokens, words } from "../js/format.js";
import { lanesColumn } from "../js/lanes.js";
import { badge, card, empty, filter, idLink, link, loaderOf, more, notice, page, search } from "../js/parts.js";
import { series, swatch, table, tabs, tile, tiles, when } from "../js/parts.js";
import { here, href, isHalted, limit } from "../js/state.js";
import { attemptColumns, turnsTable } from "../js/tables.js";
import { prose } from "../js/texts.js";
import { runState } from "./runs.js";
import { steering } from "./steering.js";

const NO_ATTEMPTS = "No attempts yet. An agent makes one with `coral eval`.";
const MAX_LEGEND = 8;

const toneIn = (run) => (name) => series(run.agents.findIndex((each) => each.agent === name));
const agentIn = (run) => (name) => swatch(toneIn(run)(name), name);
const agentFilter = (run) =>
  filter(
    "agent",
    "Every agent",
    run.agents.map((each) => each.agent),
  );
const ranking = (run) => [["#", (_, at) => h("span.dim", {}, at + 1), "number"], ...attemptColumns(agentIn(run))];

function headline(run, best) {
  const attempts = run.agents.reduce((sum, each) => sum + each.attempts, 0);
  const { totals } = run;
  const audit = href(["audit"], { run: run.id });
  const direction = `${run.direction === "maximize" ? "higher" : "lower"} is better`;
  return tiles(
    tile("Best score", score(best?.score), direction, { to: best && href(["attempts", best.id]) }),
    tile("Attempts", count(attempts), `in ${duration(run.started, run.ended)}`),
    tile("Spent", spent(totals), `${compact(tokens(totals))} tokens, ${plural(totals.calls, "call")}`, { to: audit }),
    tile("Refusals", count(totals.refusals), "by the policy", { to: audit, tone: totals.refusals > 0 && "bad" }),
  );
}

function agents(run) {
  return table(run.agents, [
    ["Agent", (each) => agentIn(run)(each.agent)],
    ["State", (each) => badge(isHalted(`${run.id}/${each.agent}`) && !run.ended ? "halted" : each.state)],
    [
      "Harness",
      (each) => [words(each.runtime), each.model && ` · ${each.model}`, each.reason && h("small", {}, each.reason)],
      "wide",
    ],
    run.agents.some((each) => each.island) && ["Island", (each) => each.island, "number"],
    ["Best", (each) => score(each.best), "number"],
    ["Attempts", (each) => count(each.attempts), "number"],
    ["Spent", (each) => spent(each), "number"],
    ["Last turn", (each) => idLink("turns", each.last_turn) ?? "–"],
  ]);
}

// Each tab fetches what it needs beside the run's summary, and returns how to draw the two.

async function overview(id) {
  const [scores, top] = await Promise.all([
    get(["ui", "runs", id, "scores"]),
    get(["runs", id, "attempts"], { limit: 5 }),
  ]);
  return (run) => {
    const names = run.agents.map((each) => each.agent);
    const legend = h("div.row.legend", {}, names.length <= MAX_LEGEND && names.map(agentIn(run)));
    return [
      headline(
        run,
        top.find((each) => each.score !== null && each.budget_class === "real"),
      ),
      card(
        ["Score over time", legend],
        scores.scored ? scoreChart(scores, toneIn(run)) : empty("Nothing has a score yet."),
      ),
      card("Agents", agents(run)),
      card(
        ["Best attempts", link(["runs", id, "leaderboard"], "Whole leaderboard")],
        table(top, ranking(run), NO_ATTEMPTS),
      ),
    ];
  };
}

async function leaderboard(id, query) {
  const wanted = { agent: query.agent, search: query.search, recent: query.order === "newest", limit: limit() };
  const found = await get(["runs", id, "attempts"], wanted);
  const order = filter("order", "Best first", [["newest", "Newest first"]]);
  return (run) =>
    card(
      ["Leaderboard", search("search", "Title or feedback"), agentFilter(run), order],
      table(
        found,
        ranking(run).slice(wanted.recent),
        query.agent || query.search ? "No attempt matches." : NO_ATTEMPTS,
      ),
      more(found),
    );
}

async function lineage(id, query) {
  const found = await get(["ui", "runs", id, "lineage"], { only_best: query.show === "best", limit: limit() });
  const key = h("small", {}, "Each attempt is joined to the one that it was built on. Shaded ones led to the best.");
  return (run) => {
    const lanes = lanesColumn(found, {
      idOf: (each) => each.commit,
      parentsOf: (each) => [each.base],
      toneOf: (each) => toneIn(run)(each.agent),
    });
    const classOf = (each) => (each.archived ? "faded" : each.leads_to_best && "marked");
    return card(
      ["Lineage", found.length > 0 && key, filter("show", "Every attempt", [["best", "The path to the best"]])],
      table(found, [lanes, ...attemptColumns(agentIn(run))], NO_ATTEMPTS, classOf),
      more(found),
    );
  };
}

async function transcripts(id, query) {
  const found = await get(["ui", "turns"], { run: id, agent: query.agent, limit: limit() });
  return (run) => card(["Turns", agentFilter(run)], turnsTable(found, agentIn(run)), more(found));
}

async function notes(id, query) {
  const found = await get(["ui", "runs", id, "notes"], { limit: limit() });
  if (!found.length)
    return () => card(null, empty("No notes yet. What agents write in /notes and /skills appears here."));
  const nameOf = (note) => `${note.agent}/${note.kind}/${note.path}`;
  const chosen = found.find((note) => nameOf(note) === query.note) ?? found[0];
  const content = await getOnce(["ui", "runs", id, "notes", chosen.blob]);
  return (run) => {
    const columns = [
      [
        "Note",
        (note) => [
          h("a", { href: here({ note: nameOf(note) }) }, note.path),
          note.kind === "skills" && [" ", badge("skill")],
        ],
        "wide",
      ],
      ["By", (note) => agentIn(run)(note.agent)],
      ["Written", (note) => when(note.time)],
    ];
    const list = card(
      null,
      table(found, columns, null, (note) => note === chosen && "marked"),
      more(found),
    );
    return h("div.list-and-detail", {}, list, card([chosen.path, agentIn(run)(chosen.agent)], prose(content)));
  };
}

const TABS = {
  overview: ["Overview", overview],
  leaderboard: ["Leaderboard", leaderboard],
  lineage: ["Lineage", lineage],
  transcripts: ["Transcripts", transcripts],
  notes: ["Notes", notes],
};

export default async function run([id, tab = "overview"], query) {
  const [draw, found] = await Promise.all([loaderOf(TABS, tab)(id, query), get(["ui", "runs", id])]);
  const crumbs = [link(["runs"], "Runs"), id];
  return page(
    { title: found.task, crumbs, state: runState(found), about: found.description, actions: steering(found) },
    found.detail && notice("bad", found.detail),
    tabs(["runs", id], TABS, tab),
    draw(found),
  );
}
