// A column that draws what each row came from, as a Git log does. Rows are newest first.

import { svg } from "./dom.js";

const [STEP, MARGIN, MAX_LANES] = [16, 22, 14];
const x = (lane) => MARGIN + STEP * Math.min(lane, MAX_LANES);

/** Each lane waits for one row further down. A row takes the lane that waited for it, and passes it to a parent. */
function arrange(rows, idOf, parentsOf) {
  const below = new Set(rows.map(idOf));
  const lanes = [];
  const laneOf = (id) => [lanes.indexOf(id), lanes.indexOf(null), lanes.length].find((lane) => lane >= 0);
  return rows.map((row) => {
    below.delete(idOf(row));
    const isAwaited = lanes.includes(idOf(row));
    const lane = laneOf(idOf(row));
    lanes[lane] = null;
    const passing = lanes.flatMap((id, at) => (id === null ? [] : [at]));
    const exits = parentsOf(row)
      .filter((id) => below.has(id))
      .map((id) => {
        const exit = !lanes.includes(id) && lanes[lane] === null ? lane : laneOf(id);
        lanes[exit] = id;
        return exit;
      });
    return { lane, isAwaited, passing, exits };
  });
}

export function lanesColumn(rows, { idOf, parentsOf, toneOf }) {
  const layout = arrange(rows, idOf, parentsOf);
  const width = x(Math.max(0, ...layout.flatMap(({ lane, exits }) => [lane, ...exits]))) + 10;
  const draw = (row, at) => {
    const { lane, isAwaited, passing, exits } = layout[at];
    const strokes = [
      ...passing.map((other) => `M${x(other)} 0V2`),
      isAwaited ? `M${x(lane)} 0V1` : "",
      ...exits.map((exit) => `M${x(lane)} 1Q${x(exit)} 1 ${x(exit)} 2`),
    ];
    const lines = svg(
      "svg",
      { viewBox: `0 0 ${width} 2`, preserveAspectRatio: "none" },
      svg("path", { d: strokes.join("") }),
    );
    const dot = svg("circle", { cx: x(lane), cy: "50%", r: 6, class: toneOf(row) });
    // The first holds the column open, and the second is stretched to the height of the row.
    return [svg("svg", { width }), svg("svg", { width, "aria-hidden": "true" }, lines, dot)];
  };
  return ["", draw, "lanes"];
}
