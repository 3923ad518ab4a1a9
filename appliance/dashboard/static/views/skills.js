// The skill store: its skills, the drafts that wait for review, and its libraries.

import { get } from "../js/api.js";
import { h } from "../js/dom.js";
import { bytes, count, short } from "../js/format.js";
import { badge, card, empty, filter, mono, named, page, paged, search, table, when, workLink } from "../js/parts.js";
import { limit } from "../js/state.js";

const DECIDED = ["approved", "rejected", "superseded"];
const title = (skill) => named(["skills", skill.name.split("/")[0]], skill.name, skill.description);

function draftsTable(drafts) {
  const names = (draft) => draft.skills.map((skill) => skill.name).join(", ") || draft.id;
  return paged(drafts, [
    ["Draft", (draft) => named(["drafts", draft.id], names(draft)), "wide"],
    ["State", (draft) => badge(draft.state)],
    [
      "Checks passed",
      (draft) => `${draft.checks.filter((check) => check.passed).length} of ${draft.checks.length}`,
      "number",
    ],
    ["From", (draft) => workLink(draft.run)],
    ["Written", (draft) => when(draft.time)],
  ]);
}

function librariesTable(libraries) {
  const drift = ({ edited, missing }) => [
    edited.length > 0 && badge(`${edited.length} edited`, "warn"),
    missing.length > 0 && badge(`${missing.length} removed`, "warn"),
  ];
  return table(libraries, [
    ["Library", (library) => [library.name, h("small", {}, library.source)], "wide"],
    ["", drift],
    ["Skills", (library) => count(library.skills), "number"],
    ["Commit", (library) => mono(short(library.commit) ?? "–")],
    ["Updated", (library) => when(library.time)],
  ]);
}

export default async function skills(_, { q, mode }) {
  const [found, drafts, libraries] = await Promise.all([
    q ? get(["skills", "search"], { q, mode, limit: Math.min(limit(), 1000) }) : get(["skills"], { mode }),
    get(["skills", "drafts"]),
    get(["skills", "libraries"]),
  ]);
  const columns = [
    ["Skill", title, "wide"],
    ["Role", (skill) => badge(skill.role)],
    !q && ["Library", (skill) => skill.library ?? "–"],
    !q && ["Files", (skill) => count(skill.files), "number"],
    !q && ["Size", (skill) => bytes(skill.size), "number"],
  ];
  const modes = filter("mode", "Every skill", [
    ["researcher", "As a Researcher sees"],
    ["creator", "As a Creator sees"],
  ]);
  const none = q
    ? "No skill matches."
    : empty("No skills yet. A skill is a folder with a SKILL.md.", "appliance skills import DIR");
  const [open, decided] = [false, true].map((is) =>
    drafts.filter((draft) => DECIDED.includes(draft.state) === is).reverse(),
  );
  return page(
    { title: "Skills" },
    open.length > 0 && card("Drafts to review", draftsTable(open)),
    card(["In the store", search("q", "Search"), modes], paged(found, columns, none)),
    libraries.length > 0 && card("Libraries", librariesTable(libraries)),
    decided.length > 0 && card("Earlier drafts", draftsTable(decided)),
  );
}
