// A draft of skills, as its reviewer needs to see it.

import { get, getOnce } from "../js/api.js";
import { diff } from "../js/diff.js";
import { h } from "../js/dom.js";
import { badge, card, command, idLink, link, notice, page, table, workLink } from "../js/parts.js";
import { speeches } from "../js/texts.js";

export default async function draft([id]) {
  const listed = (await get(["skills", "drafts"])).find((each) => each.id === id);
  const found = await getOnce(["skills", "drafts", id], JSON.stringify(listed));
  const checks = [
    ["Check", (check) => check.name],
    ["Result", (check) => badge(check.passed ? "passed" : "failed")],
    ["", (check) => check.detail, "wrapped"],
    ["Sandbox", (check) => idLink("sandboxes", check.sandbox)],
  ];
  const logs = Object.entries(found.logs)
    .map(([title, text]) => ({ title, text }))
    .filter((log) => log.text);
  const approval = h(
    "div.stack.padded",
    {},
    h(
      "p",
      {},
      found.replaces.length
        ? `Approving it replaces ${found.replaces.join(", ")}.`
        : "Once it is approved, other agents follow it.",
    ),
    command(`appliance skills approve ${found.id}${found.replaces.length ? " --overwrite" : ""}`),
  );
  return page(
    {
      title: found.skills.map((skill) => skill.name).join(", ") || found.id,
      crumbs: [link(["skills"], "Skills"), workLink(found.run), found.id],
      state: badge(found.state),
      about: `Drafted by ${found.author}${found.decided_by ? `, and ${found.state} by ${found.decided_by}` : ""}`,
    },
    found.faults.length > 0 && notice("bad", found.faults.join("\n")),
    card("Checks", table(found.checks, checks, "None has run.")),
    logs.length > 0 && card("What the checks printed", speeches(logs)),
    card("Against what is in the store", diff(found.diff)),
    found.state === "ready" && card("To approve it", approval),
  );
}
