// The sidebar and the banners, which every view has around it.

import { post, signOut } from "./api.js";
import { h } from "./dom.js";
import { act, ask, operatorButton } from "./forms.js";
import { href, isOperator, place, pulse } from "./state.js";

const ICON = document.querySelector("link[rel=icon]").href;
const SECTIONS = ["Runs", "Swarms", "Workflows", "Skills", "Sandboxes", "Audit"];
const FILED_UNDER = {
  attempts: "runs",
  turns: "runs",
  forks: "swarms",
  asks: "workflows",
  drafts: "skills",
  calls: "audit",
};

function haltEverything() {
  ask({
    title: "Halt everything?",
    about: "Every sandbox is killed at once, and none starts until the halt is released. Worktrees are kept.",
    verb: "Halt",
    isDangerous: true,
    action: async () => `Halted. Sandboxes killed: ${(await post(["halt"])).killed}.`,
  });
}

export function sidebar() {
  const [section = "runs"] = place().parts;
  const entry = (name) => {
    const isCurrent = name.toLowerCase() === (FILED_UNDER[section] ?? section);
    const count = name === "Sandboxes" && pulse.sandboxes > 0 && h("span.badge.busy", {}, pulse.sandboxes);
    return h("a", { href: href([name.toLowerCase()]), "aria-current": isCurrent && "page" }, name, count);
  };
  return [
    h("a.brand", { href: href(["runs"]) }, h("img", { src: ICON, width: 24, height: 24, alt: "" }), "Appliance"),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(entry)),
    h(
      "footer",
      {},
      h("p", {}, pulse.name, h("br"), h("small", {}, isOperator() ? "Operator" : "Auditor, read only")),
      !pulse.halted.includes("*") && operatorButton("Halt everything", haltEverything, "danger"),
      h("button", { onclick: act(signOut) }, "Sign out"),
    ),
  ];
}

export function banners(isAway) {
  if (isAway) {
    return [h("div.banner.warn", {}, "The supervisor does not answer. Once it is back, sign in with a new link.")];
  }
  const halts = pulse.halted.map((scope) => {
    const release = act(() => post(["release"], { id: scope === "*" ? null : scope }).then(() => "Released."));
    return h(
      "div.banner.bad",
      {},
      `${scope === "*" ? "Everything" : scope} is halted.`,
      operatorButton("Release", release),
    );
  });
  return [...halts, ...waitingBanner()];
}

/** On the page of work that is waiting for memory, why. On any other, that some is. */
function waitingBanner() {
  const [section, name] = place().parts;
  if (pulse.waiting.length === 0 || (section === "sandboxes" && !name)) return [];
  const own = pulse.waiting.find((each) => [name, `swarm-${name}`].includes(each.work));
  const text = own
    ? `${own.principal} is waiting for memory, at place ${own.place} in the queue: ${own.reason}.`
    : "Some work is waiting for memory.";
  return [h("div.banner.warn", {}, text, h("a", { href: href(["sandboxes"]) }, "See the queue"))];
}
