// A Fork, as its approver needs to see it. Signing is left to the command line, where the key is.

import { get, getOnce } from "../js/api.js";
import { diff } from "../js/diff.js";
import { h } from "../js/dom.js";
import { count, plural, score, usd } from "../js/format.js";
import { badge, card, command, link, notice, page, table } from "../js/parts.js";
import { verbatim } from "../js/texts.js";

function signing(name, fork) {
  const signed = fork.signed.length ? ` Signed so far by ${fork.signed.join(", ")}.` : "";
  const isUntested = fork.tests.some((test) => test.passed === null);
  return card(
    "To sign it",
    h(
      "div.stack.padded",
      {},
      isUntested && [h("p", {}, "Some tests have not run yet:"), command(`appliance swarm test ${name} ${fork.id}`)],
      h(
        "p",
        {},
        `It needs ${plural(fork.needed, "signature")}.${signed} The command signs the state shown here, and fails if the Fork has moved on.`,
      ),
      command(fork.command),
    ),
  );
}

export default async function fork([name, id]) {
  const now = (await get(["swarms", name])).forks.find((each) => each.id === id);
  // This view alone stands still, or the command would come to sign what its reader had not read.
  const found = await getOnce(["swarms", name, "forks", id], now?.status);
  const hasMoved = now && now.frontier !== found.frontier;
  const reread = h("button", { onclick: () => location.reload() }, "Read it again");
  const changes = [
    ["Access", (change) => (change.wider ? badge("wider") : badge("no wider"))],
    ["Change", (change) => change.text, "wrapped"],
  ];
  const tests = [
    ["Test", (test) => test.id],
    ["Result", (test) => badge(test.passed === null ? "not run" : test.passed ? "passed" : "failed")],
    ["", (test) => test.detail, "wrapped"],
    ["Runs", (test) => count(test.runs), "number"],
    ["Score", (test) => score(test.score), "number"],
    ["Cost", (test) => usd(test.usd), "number"],
  ];
  const statement = h(
    "details.file",
    {},
    h("summary", {}, "The statement that is signed"),
    verbatim(JSON.stringify(found.statement, null, 2)),
  );
  const crumbs = [
    link(["swarms"], "Swarms"),
    link(["swarms", name], name),
    link(["swarms", name, "history"], "History"),
  ];
  const about = `From ${found.source}, as of event ${found.frontier}`;
  return page(
    {
      title: found.id,
      crumbs,
      state: badge(found.status),
      about,
      actions: link(["swarms", name, "events"], "Its events", { scope: id }),
    },
    hasMoved && notice("warn", "This Fork has moved on since you opened it. ", reread),
    card("What approving it changes", table(found.changes, changes, "Neither the definition nor the policy changes.")),
    card("Evidence", table(found.tests, tests, "It has no tests.")),
    Object.entries(found.diffs).map(([owner, patch]) => card(`Files of ${owner}`, diff(patch))),
    found.status === "open" && signing(name, found),
    card(null, statement),
  );
}
