// A swarm's agents in a ring, with an arrow for each route, and its plugins to their left.

import { svg } from "./dom.js";
import { cardWidth } from "./state.js";

const [HALF_WIDTH, HALF_HEIGHT, ROW] = [66, 22, 66];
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
  const bend = 20 / Math.hypot(dx, dy);
  const middle = { x: from.x + dx / 2 + dy * bend, y: from.y + dy / 2 - dx * bend };
  return svg("path.edge", { class: kind, d: `M${border(from, middle)}Q${middle.x} ${middle.y} ${border(to, middle)}` });
}

function box({ id, x, y, label, tone }, kind) {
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
  const width = Math.max(cardWidth(), 760, agents.length * 70);
  const height = Math.max(agents.length > 2 ? 280 : 130, plugins.length * ROW + 30, agents.length * 36);
  const left = plugins.length ? 230 : 0;
  const reach = Math.min((width - left) / 2 - HALF_WIDTH - 30, 110 + agents.length * 45);
  const ring = agents.map((agent, at) => {
    const angle = Math.PI * (1 + (2 * at) / agents.length);
    const x = (width + left) / 2 + (agents.length > 1 ? reach * Math.cos(angle) : 0);
    return { ...agent, x, y: height / 2 + (height / 2 - HALF_HEIGHT - 18) * Math.sin(angle) };
  });
  const column = plugins.map((plugin, at) => ({
    ...plugin,
    x: 100,
    y: height / 2 + (at - (plugins.length - 1) / 2) * ROW,
  }));
  const among = (boxes, id) => boxes.find((each) => each.id === id);
  const head = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 7, markerHeight: 7, orient: "auto" };
  return svg(
    "svg.topology",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Who can write to whom" },
    svg("marker", head, svg("path", { d: "M0 0L8 4L0 8z" })),
    routes.map((route) => arrow(among(ring, route.from), among(ring, route.to))),
    pluginIngress.map((each) => arrow(among(column, each.plugin), among(ring, each.ingressTo))),
    bindings.map(({ id, exposedTo }) => exposedTo.map((agent) => arrow(among(ring, agent), among(column, id), "use"))),
    ring.map((each) => box(each, "agent")),
    column.map((each) => box(each, "plugin")),
  );
}
