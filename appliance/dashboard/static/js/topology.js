// A swarm's agents in a ring, each plugin beside its agent, so that no arrow passes behind a box.

import { svg } from "./dom.js";
import { cardWidth } from "./state.js";

const [HALF_WIDTH, HALF_HEIGHT] = [66, 22];
const clipped = (text) => (text.length > 17 ? `${text.slice(0, 16)}…` : text);

/** Where a line from a box's middle towards a point leaves the box. */
function border(box, point) {
  const [dx, dy] = [point.x - box.x, point.y - box.y];
  const share = 1 / Math.max(Math.abs(dx) / (HALF_WIDTH + 4), Math.abs(dy) / (HALF_HEIGHT + 4));
  return `${box.x + dx * share} ${box.y + dy * share}`;
}

/** Each arrow bends to its own left, which parts two that run opposite ways. */
function arrow(from, to, kind) {
  if (!from || !to || from === to) return null;
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const bend = 14 / Math.hypot(dx, dy);
  const middle = { x: from.x + dx / 2 + dy * bend, y: from.y + dy / 2 - dx * bend };
  return svg("path.edge", { class: kind, d: `M${border(from, middle)}Q${middle.x} ${middle.y} ${border(to, middle)}` });
}

function box({ id, x, y, label, tone, kind }) {
  const outline = { x: x - HALF_WIDTH, y: y - HALF_HEIGHT, width: 2 * HALF_WIDTH, height: 2 * HALF_HEIGHT };
  return svg(
    `g.${kind}.${tone}`,
    {},
    svg("title", {}, id),
    svg("rect", { ...outline, rx: kind === "agent" ? HALF_HEIGHT : 5 }),
    svg("text", { x, y: y - 2 }, clipped(id)),
    svg("text", { x, y: y + 13 }, label),
  );
}

/** `agents` and `plugins` each have an `id`, a `label` and a `tone`. */
export function topology(agents, plugins, { routes, pluginIngress, plugins: bindings }) {
  const partnerOf = ({ id }) =>
    pluginIngress.find((each) => each.plugin === id)?.ingressTo ?? bindings.find((each) => each.id === id).exposedTo[0];
  const pluginsOf = (agent) =>
    plugins.filter((each) => partnerOf(each) === agent).map((each) => ({ ...each, kind: "plugin" }));
  const all = [
    ...pluginsOf(undefined),
    ...agents.flatMap((each) => [...pluginsOf(each.id), { ...each, kind: "agent" }]),
  ];
  const width = Math.max(cardWidth(), 760, all.length * 70);
  const height = all.length > 2 ? Math.max(280, all.length * 48) : 110;
  const reach = all.length > 1 ? Math.min(width / 2 - HALF_WIDTH - 30, 110 + all.length * 36) : 0;
  const ring = all.map((each, at) => {
    const angle = Math.PI * (1 + (2 * at) / all.length);
    return { ...each, x: width / 2 + reach * Math.cos(angle), y: height / 2 + (height / 2 - 40) * Math.sin(angle) };
  });
  const [agent, plugin] = ["agent", "plugin"].map(
    (kind) => (id) => ring.find((each) => each.kind === kind && each.id === id),
  );
  const head = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 7, markerHeight: 7, orient: "auto" };
  return svg(
    "svg.topology",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Who can write to whom" },
    svg("marker", head, svg("path", { d: "M0 0L8 4L0 8z" })),
    routes.map((route) => arrow(agent(route.from), agent(route.to))),
    pluginIngress.map((each) => arrow(plugin(each.plugin), agent(each.ingressTo))),
    bindings.map(({ id, exposedTo }) => exposedTo.map((user) => arrow(agent(user), plugin(id), "use"))),
    ring.map(box),
  );
}
