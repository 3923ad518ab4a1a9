// Every run.

import { get } from "../js/api.js";
import { count, duration, score, spent } from "../js/format.js";
import { badge, card, empty, more, named, page, table, when } from "../js/parts.js";
import { isHalted, limit } from "../js/state.js";

const ENDINGS = { max_real_attempts: "made its attempts", score_threshold: "reached its score" };

export function runState({ id, reason }) {
  if (!reason) return badge(isHalted(id) ? "halted" : "running");
  return Object.hasOwn(ENDINGS, reason) ? badge(ENDINGS[reason], "good") : badge(reason);
}

export default async function runs() {
  const found = await get(["ui", "runs"], { limit: limit() });
  const columns = [
    ["Task", (run) => named(["runs", run.id], run.task, run.id), "wide"],
    ["State", runState],
    ["Best score", (run) => score(run.best), "number"],
    ["Attempts", (run) => count(run.attempts), "number"],
    ["Spent", (run) => spent(run), "number"],
    ["Took", (run) => duration(run.started, run.ended), "number"],
    ["Started", (run) => when(run.started)],
  ];
  const none = empty(
    "No runs yet. A run sets agents to work on a task.",
    "appliance init my-task && appliance run my-task",
  );
  return page({ title: "Runs" }, card(null, table(found, columns, none), more(found)));
}
