// Score over time: a line for each agent's best so far, and a faint dot for other attempts.

import { svg } from "./dom.js";
import { dayAndTime, score } from "./format.js";
import { cardWidth, href } from "./state.js";

const [HEIGHT, TOP, BOTTOM, RIGHT] = [270, 16, 30, 24];
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" }).format;

/** Round values that cover the range. */
function ticks(low, high) {
  const span = high / 4 - low / 4 || Math.abs(high) / 4 || 1;
  const unit = 10 ** Math.floor(Math.log10(span));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= span) ?? 10);
  const first = Math.floor(low / step) - (low === high);
  const steps = Math.min(Math.ceil(high / step) + (low === high) - first, 8);
  const found = Array.from({ length: steps + 1 }, (_, at) => (first + at) * step);
  return found.length > 1 && found.every(Number.isFinite) ? found : [low, high];
}

const scale = (from, to, start, end) => (value) =>
  (start + (end - start) * (from === to ? 0.5 : (value / 2 - from / 2) / (to / 2 - from / 2))).toFixed(1);

const asPoint = ([id, agent, time, value]) => ({ id, agent, time: Date.parse(time), value });

export function scoreChart({ records, sample }, toneOf) {
  const width = cardWidth();
  const lines = Object.values(records).map((steps) => steps.map(asPoint));
  const dots = sample.map(asPoint);
  // A few wild attempts must not flatten the rest, so the scale need not reach the outermost dots.
  const sorted = dots.map((point) => point.value).sort((a, b) => a - b);
  const wild = Math.floor(sorted.length / 20);
  const values = [sorted[wild], sorted.at(-1 - wild), ...lines.flat().map((point) => point.value)];
  const levels = ticks(Math.min(...values), Math.max(...values));
  const [first, last] = [dots[0].time, dots.at(-1).time];
  const left = 26 + 7 * Math.max(...levels.map((level) => score(level).length));
  const x = scale(first, last, left + 8, width - RIGHT - 8);
  const y = scale(levels[0], levels.at(-1), HEIGHT - BOTTOM, TOP);

  const dot = (r) => (point) =>
    svg(
      "a",
      { href: href(["attempts", point.id]), class: toneOf(point.agent), tabindex: -1 },
      svg(
        "circle",
        { cx: x(point.time), cy: y(point.value), r },
        svg("title", {}, `${point.agent}: ${score(point.value)}`),
      ),
    );
  const line = (steps) => {
    const moves = steps.map((point, at) => (at ? `H${x(point.time)}V` : `M${x(point.time)} `) + y(point.value));
    return svg("path", { d: `${moves.join("")}H${x(last)}`, class: toneOf(steps[0].agent) });
  };
  const level = (value) => [
    svg("line.grid", { x1: left, x2: width - RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value), dy: 4, "text-anchor": "end" }, score(value)),
  ];
  const marks = Math.min(width > 600 ? 4 : 1, Math.floor((last - first) / 1000));
  const moment = (_, at) => {
    const time = first + ((last - first) * at) / (marks || 1);
    const anchor = !marks || (at && at < marks) ? "middle" : at ? "end" : "start";
    const label = (last - first > 3_600_000 ? dayAndTime : clock)(time);
    return svg("text", { x: x(time), y: HEIGHT - 10, "text-anchor": anchor }, label);
  };
  return svg(
    "svg.chart",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Score over time, by agent" },
    levels.map(level),
    Array.from({ length: marks + 1 }, moment),
    svg("g.sample", {}, dots.filter(({ value }) => value >= levels[0] && value <= levels.at(-1)).map(dot(2.5))),
    lines.map(line),
    lines
      .filter((steps) => steps.length <= 100)
      .flat()
      .map(dot(3.5)),
  );
}
