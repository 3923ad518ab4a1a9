// Which view an address names. A view is an async function from its place to a page.

import { Refusal } from "./api.js";

/** By section: the module that lists it, and the one that shows a thing in it. Each is loaded when first needed. */
const SECTIONS = {
  runs: ["runs", "run"],
  attempts: [null, "attempt"],
  turns: [null, "turn"],
  swarms: ["swarms", "swarm"],
  forks: [null, "fork"],
  workflows: ["workflows", "workflow"],
  asks: [null, "ask"],
  skills: ["skills", "skill"],
  drafts: [null, "draft"],
  sandboxes: ["sandboxes", "sandbox"],
  audit: ["audit", "audit"],
  calls: [null, "call"],
};

export async function viewAt([section = "runs", ...rest], query) {
  const name = Object.hasOwn(SECTIONS, section) && SECTIONS[section][rest.length ? 1 : 0];
  if (!name) throw new Refusal(404, "there is no such page");
  const view = await import(`../views/${name}.js`);
  return view.default(rest, query);
}
