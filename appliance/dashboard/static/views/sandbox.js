// One sandbox: the envelope that it was given, beside what was observed before its command started.

import { get } from "../js/api.js";
import { h } from "../js/dom.js";
import { bytes, count, duration, usd } from "../js/format.js";
import { badge, card, facts, halves, idLink, link, mono, notice, page, table, when, workLink } from "../js/parts.js";
import { ending, USAGE, withCores } from "./sandboxes.js";

const list = (items) => (items.length ? items.join(", ") : "none");
const onOrOff = (value) => (value ? "on" : "off");
const FIELDS = {
  runtime: ["Runtime", String],
  uid: ["User", (value) => (Number.isInteger(value) ? `uid ${value}` : value)],
  capabilities: ["Capabilities", (mask) => (mask ? `0x${mask.toString(16)}` : "none")],
  no_new_privs: ["No new privileges", onOrOff],
  seccomp: ["Seccomp", onOrOff],
  shared_namespaces: ["Host's namespaces", list],
  links: ["Network links", list],
  routes: ["Routes", list],
  open_ways: ["Ways to a network", list],
  cpus: ["CPU cores", count],
  memory: ["Memory", bytes],
  swap: ["Swap", (size) => (size === 0 ? "none" : bytes(size))],
  pids: ["Processes", count],
};

function comparison(checks) {
  const shown = (side) => (check) => FIELDS[check.field][1](check[side]);
  const source = h(
    "span",
    { title: "The host cannot see into gVisor or a pod, so our init reported this" },
    badge("self-reported"),
  );
  return table(checks, [
    ["", (check) => h("span.dim", {}, FIELDS[check.field][0])],
    ["Envelope", shown("wanted")],
    ["Observed", shown("found")],
    ["", (check) => [badge(check.holds ? "holds" : "differs"), check.self_reported && [" ", source.cloneNode(true)]]],
  ]);
}

function grants({ models, egress, forwards, packages, limits }) {
  const place = (rule) => `${rule.host}:${rule.port}${rule.private ? " (private)" : ""}`;
  const budget = [
    models.budget.usd !== null && usd(models.budget.usd),
    models.budget.tokens !== null && `${count(models.budget.tokens)} tokens`,
  ];
  return facts({
    Models: models.allow.includes("*") ? "any that a provider serves" : list(models.allow),
    "Provider tools": list(models.provider_tools),
    Budget: models.allow.length > 0 && (budget.filter(Boolean).join(", ") || "no limit"),
    Hosts: list(egress.map(place)),
    Forwards: list(Object.values(forwards).map(place)),
    Packages: list(packages.map((each) => each.name ?? each)),
    "Other limits": `${limits.time} of time, ${limits.disk} of disk, ${limits.output} of output, ${count(limits.requests)} requests`,
  });
}

function fileSystem(options) {
  const describe = (option) =>
    option
      .replace(/^size=(\d+)/, (_, size) => bytes(+size))
      .replace(/^inodes=(\d+)/, (_, most) => `${count(+most)} files`);
  return options.split(",").slice(1).map(describe).join(", ");
}

export default async function sandbox([id]) {
  const [box] = withCores([await get(["ui", "sandboxes", id])]);
  const details = facts({
    "Part of": workLink(box.run),
    Turn: idLink("turns", box.turn),
    Role: box.role,
    Command: mono(box.argv.join(" ")),
    Started: [when(box.started), box.ended && `, and took ${duration(box.started, box.ended)}`],
    Image: [mono(box.image.replace("sha256:", "").slice(0, 16)), ` on ${box.engine}`],
    Node: box.observed.pod?.node,
    Policy: mono(box.policy.slice(0, 16)),
    Volume: box.observed.volume && `its size is ${box.observed.volume === "quota" ? "under a quota" : "monitored"}`,
  });
  const mounts = [
    ["Path", ([path]) => mono(path)],
    ["Access", ([, options]) => (options.startsWith("ro") ? badge("read-only") : badge("writable", "warn"))],
    ["File system", ([, options]) => fileSystem(options), "wide"],
  ];
  const meter = ([name, draw]) => h("div.card.tile", { "data-ticking": true }, h("small", {}, name), draw(box));
  return page(
    { title: box.principal, crumbs: [link(["sandboxes"], "Sandboxes"), id], state: ending(box) },
    box.ending?.problem && notice("bad", box.ending.problem),
    box.usage && h("div.tiles", {}, USAGE.map(meter)),
    halves(
      card(["Envelope and observation", h("small", {}, "before its command started")], comparison(box.checks)),
      h("div.stack", {}, card("Sandbox", details), card("What its door allows", grants(box.envelope))),
    ),
    card("Observed mounts", table(Object.entries(box.observed.mounts).sort(), mounts, "None.")),
  );
}
