// One skill: its page, files and versions.

import { get } from "../js/api.js";
import { h } from "../js/dom.js";
import { bytes, short } from "../js/format.js";
import { badge, card, facts, link, mono, page, table, when } from "../js/parts.js";
import { prose, verbatim } from "../js/texts.js";

export default async function skill([name], { digest }) {
  const found = await get(["ui", "skills", name], { digest });
  const version = (each) =>
    each.digest ? link(["skills", name], mono(short(each.digest)), { digest: each.digest }) : "removed";
  const versions = [
    ["Version", version],
    ["By", (each) => each.actor, "wide"],
    ["When", (each) => when(each.time)],
  ];
  const details = facts({
    Digest: mono(short(found.digest)),
    Size: bytes(found.size),
    Library: found.library,
    "Filed under": found.routes.map((route) => route.join(" / ")).join(", "),
  });
  const history = table(
    found.versions.toReversed(),
    versions,
    "It comes with the appliance.",
    (each) => each.digest === found.digest && "marked",
  );
  return page(
    { title: found.name, crumbs: [link(["skills"], "Skills")], state: badge(found.role), about: found.description },
    h(
      "div.list-and-detail",
      {},
      h(
        "div.stack",
        {},
        card("Skill", details),
        card("Files", verbatim(found.paths.join("\n"))),
        card("Versions", history),
      ),
      card("SKILL.md", prose(found.page)),
    ),
  );
}
