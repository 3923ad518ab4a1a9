// Sandboxes that are running, with their usage, and the latest that have ended.

import { get } from "../js/api.js";
import { h } from "../js/dom.js";
import { bytes, count, duration } from "../js/format.js";
import { badge, card, empty, gauge, idLink, more, page, table, tile, tiles, when } from "../js/parts.js";
import { limit } from "../js/state.js";

const LIMITS = ["memory", "processes", "disk", "output", "time", "requests"];
let samples = {};

/** Cores in use since the sample before. Samples of sandboxes that are no longer shown are dropped. */
export function withCores(boxes) {
  const [before, now] = [samples, performance.now() / 1000];
  samples = {};
  for (const box of boxes.filter((each) => Number.isFinite(each.usage?.cpu_seconds))) {
    const [last, seconds] = [before[box.id], box.usage.cpu_seconds];
    const cores = last && (seconds - last.seconds) / (now - last.at);
    samples[box.id] = last && now - last.at < 0.5 ? last : { at: now, seconds, cores };
    box.usage.cores = samples[box.id].cores;
  }
  return boxes;
}

const used = (field, limitField, format) => (box) => {
  const [value, most] = [box.usage?.[field], box.observed[limitField]];
  return gauge(`${format(value)} of ${format(most)}`, value / most, field === "cores" ? "busy" : undefined);
};

export const USAGE = [
  ["CPU cores", used("cores", "cpus", (cores) => count(cores && Number(cores.toFixed(2))))],
  ["Memory", used("memory", "memory", bytes)],
  ["Processes", used("pids", "pids", count)],
];

const QUEUE = [
  ["Place", (each) => each.place, "number"],
  ["Working for", (each) => each.principal],
  ["Role", (each) => each.role],
  ["Waited", (each) => `${count(each.seconds)} s`, "number"],
  ["Why", (each) => each.reason, "wide"],
];

export function ending({ ending: end }) {
  if (!end) return badge("running");
  if (end.cause === "exit") return badge(`exit ${end.exit_code}`, end.exit_code ? "warn" : "good");
  return LIMITS.includes(end.cause) ? badge(`${end.cause} limit`, "bad") : badge(end.cause);
}

export default async function sandboxes() {
  const found = await get(["ui", "sandboxes"], { limit: limit() });
  const naming = [
    ["Sandbox", (box) => idLink("sandboxes", box.id)],
    ["Working for", (box) => box.principal, "wide"],
    ["Role", (box) => box.role],
  ];
  const took = (heading) => [heading, (box) => duration(box.started, box.ended), "number"];
  const past = [
    ...naming,
    ["Runtime", (box) => box.observed.runtime],
    ["Ending", ending],
    took("Took"),
    ["Started", (box) => when(box.started)],
  ];
  const none = empty("No sandbox has run yet. To try one:", "appliance exec -- id");
  return page(
    { title: "Sandboxes" },
    tiles(
      tile("Running", count(found.running.length)),
      tile("Waiting for memory", count(found.queue.length), null, { tone: found.queue.length > 0 && "warn" }),
      tile("Memory promised", bytes(found.reserved), `of ${bytes(found.capacity)}`),
    ),
    found.queue.length > 0 && card("Waiting for memory", table(found.queue, QUEUE)),
    card(
      [
        "Running now",
        found.running.length > 0 && h("small", { "data-ticking": true }, "Usage against each one's limits"),
      ],
      table(withCores(found.running), [...naming, ...USAGE, took("Age")], "No sandbox is running."),
    ),
    card("Ended", table(found.ended, past, found.running.length ? "None yet." : none), more(found.ended)),
  );
}
