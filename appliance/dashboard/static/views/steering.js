// What an operator can do to a run.

import { post } from "../js/api.js";
import { short } from "../js/format.js";
import { ask, choiceField, operatorButton, textField } from "../js/forms.js";

const agentsOf = (run) => run.agents.map((each) => each.agent);

const resumeFields = () => [
  textField("text", "Instruction for the agents (optional)"),
  textField("overrides", "New limits, one a line (optional)", {
    rows: 2,
    class: "mono",
    placeholder: "run.stop.max_real_attempts=200\npolicy.run_budget.usd=50",
  }),
];

function resume(run, { text, overrides, agent }, commit) {
  const lines = overrides.split("\n").map((line) => line.trim());
  const body = { text: text.trim() || null, overrides: lines.filter(Boolean), agent: agentsOf(run)[agent], commit };
  return post(["ui", "runs", run.id, "resume"], body);
}

export function steering(run) {
  const message = {
    title: "Send a message",
    about: run.ended
      ? "The run has ended, so the message waits until it resumes."
      : "It arrives mid-turn where the harness can take it, and otherwise with the next turn.",
    fields: [
      choiceField("agent", "To", "Every agent", agentsOf(run)),
      textField("text", "Message", { required: true, autofocus: true }),
    ],
    verb: "Send",
    action: async ({ text, agent }) => {
      const sent = await post(["runs", run.id, "mail"], { text, agent: agentsOf(run)[agent] });
      return `Sent to ${sent.to.join(", ")}.`;
    },
  };
  const stop = {
    title: `Stop ${run.id}?`,
    about: "Turns in progress are cut short. Attempts, worktrees and conversations are kept, and the run can resume.",
    verb: "Stop the run",
    isDangerous: true,
    action: () => post(["runs", run.id, "stop"]).then(() => "Stopped."),
  };
  const goOn = {
    title: `Resume ${run.id}`,
    about: "Conversations and uncommitted work are as they were.",
    fields: resumeFields(),
    verb: "Resume the run",
    action: (values) => resume(run, values).then(() => "Resumed."),
  };
  return [
    operatorButton("Send a message", () => ask(message)),
    run.ended
      ? operatorButton("Resume", () => ask(goOn), "primary")
      : operatorButton("Stop", () => ask(stop), "danger"),
  ];
}

export function rewinding(run, attempt) {
  const rewind = {
    title: `Rewind to ${short(attempt.commit)}`,
    about:
      `${run.ended ? "" : "Turns in progress are cut short. "}Worktrees go back to this attempt, and the run resumes. ` +
      "Attempts that were built on it leave the leaderboard, and stay in the ledger.",
    fields: [choiceField("agent", "Whose worktree", "Every agent that built on it", agentsOf(run)), resumeFields()],
    verb: "Rewind and resume",
    isDangerous: true,
    action: (values) => resume(run, values, attempt.commit).then(() => "Rewound and resumed."),
  };
  return !attempt.archived && operatorButton("Rewind to here", () => ask(rewind));
}
