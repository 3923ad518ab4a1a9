// One workflow: its questions, agents, log and result.

import { getWhenChanged, post } from "../js/api.js";
import { h } from "../js/dom.js";
import { compact, count } from "../js/format.js";
import { act, ask, choiceField, operatorButton, textField } from "../js/forms.js";
import { badge, card, link, notice, page, paged, table, tile, tiles } from "../js/parts.js";
import { verbatim } from "../js/texts.js";
import { changesCard, costTiles, stopButton, turnsCard, workState } from "./workflows.js";

function answering({ id, prompt, kind, choices }) {
  const give = (answer) => post(["questions", id, "answer"], { answer }).then(() => "Answered.");
  if (kind === "confirm") {
    return h(
      "div.row",
      {},
      operatorButton(
        "Yes",
        act(() => give(true)),
      ),
      operatorButton(
        "No",
        act(() => give(false)),
      ),
    );
  }
  const fields = kind === "select" ? choiceField("answer", "Answer", null, choices) : textField("answer", "Answer");
  const action = ({ answer }) => give(kind === "select" ? choices[answer] : answer);
  return operatorButton(
    "Answer",
    () => ask({ title: "The workflow asks", about: prompt, fields, verb: "Send", action }),
    "primary",
  );
}

function questions(asked) {
  const said = (answer) => (typeof answer === "boolean" ? (answer ? "Yes" : "No") : answer);
  // Keyed, so that a click meant for one question cannot land on another that took its place.
  const answer = (each) =>
    each.answered ? [said(each.answer), h("small", {}, each.by)] : h("div", { "data-key": each.id }, answering(each));
  return table(
    asked,
    [
      ["Question", (each) => each.prompt, "wrapped"],
      ["Answer", answer],
    ],
    null,
    (each) => !each.answered && "marked",
  );
}

function controls(found) {
  const resume = act(() => post(["ui", "workflows", found.id, "resume"]).then(() => "Resumed."));
  const pause = act(() => post(["workflows", found.id, "pause"]).then(() => "Paused."));
  if (found.ended) return found.state !== "completed" && operatorButton("Resume", resume, "primary");
  return [operatorButton("Pause", pause), stopButton("workflows", found)];
}

export default async function workflow([id]) {
  const [found, turns] = await Promise.all([getWhenChanged(["workflows", id], id), turnsCard(id)]);
  const children = [
    ["#", (child) => child.number, "number"],
    [
      "Agent",
      (child) => [child.label || `child-${child.number}`, child.detail && h("small", {}, child.detail)],
      "wide",
    ],
    ["Phase", (child) => child.phase ?? "–"],
    ["State", (child) => badge(child.state)],
    ["Tokens", (child) => compact(child.tokens), "number"],
  ];
  const working = found.children.filter((child) => child.state === "running").length;
  const result = typeof found.result === "string" ? found.result : JSON.stringify(found.result, null, 2);
  return page(
    {
      title: found.name,
      crumbs: [link(["workflows"], "Workflows"), id],
      state: workState(found),
      actions: controls(found),
    },
    found.detail && notice(found.state === "failed" ? "bad" : "plain", found.detail),
    tiles(
      tile("Phase", found.phase ?? "–"),
      tile("Agents", count(found.children.length), `${working} working`),
      costTiles(found),
    ),
    found.questions.length > 0 && card("Questions", questions(found.questions)),
    found.result !== null && card("Result", verbatim(result)),
    card("Agents", paged(found.children.toReversed(), children, "It has started none.")),
    found.log.length > 0 && card("Log", verbatim(found.log.join("\n"))),
    found.output && card("What the script printed", verbatim(found.output)),
    changesCard(found),
    turns,
  );
}
