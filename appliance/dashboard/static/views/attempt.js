// One attempt: its score, feedback, diff and logs.

import { get, getOnce } from "../js/api.js";
import { diff } from "../js/diff.js";
import { plural, score, short } from "../js/format.js";
import { card, empty, facts, halves, link, mono, page, when, workLink } from "../js/parts.js";
import { standing } from "../js/tables.js";
import { speeches, verbatim } from "../js/texts.js";
import { rewinding } from "./steering.js";

export default async function attempt([name]) {
  const [found, change] = await Promise.all([get(["ui", "attempts", name]), getOnce(["attempts", name])]);
  const [run, logs] = await Promise.all([
    get(["ui", "runs", found.run]),
    getOnce(["ui", "texts", found.id], found.status),
  ]);
  const steps = change.lineage.length;
  const details = facts({
    Score: score(found.score),
    Agent: link(["runs", run.id, "leaderboard"], found.agent, { agent: found.agent }),
    Submitted: when(found.time),
    Commit: mono(found.commit),
    "Built on":
      steps > 1
        ? [link(["attempts", found.parent], mono(short(found.base))), `, ${plural(steps, "step")} from the seed`]
        : "the seed",
    Grading: {
      sealed: "sealed: the candidate could not reach the grader",
      shared: "shared: the candidate could have forged this score",
    }[found.separation],
  });
  return page(
    {
      title: found.title || "(no title)",
      crumbs: [link(["runs"], "Runs"), workLink(run.id), found.id],
      state: standing(found),
      actions: rewinding(run, found),
    },
    halves(
      card("Attempt", details),
      card("Feedback", found.feedback ? verbatim(found.feedback) : empty("The grader gave none.")),
    ),
    card("Changes", diff(change.diff)),
    logs.length > 0 && card("Logs", speeches(logs)),
  );
}
