// A Git patch, file by file.

import { h } from "./dom.js";
import { count } from "./format.js";
import { empty } from "./parts.js";

const MAX_LINES = 3000; // beyond these, lines are shown without colour, which is far quicker
const TONES = { "+": "good", "-": "bad", "@": "busy" };

function file(text, room) {
  const [header, ...lines] = text.replace(/\n$/, "").split("\n");
  const start = lines.findIndex((line) => line.startsWith("@@"));
  const [preamble, body] = start < 0 ? [lines, []] : [lines.slice(0, start), lines.slice(start)];
  const remarks = preamble.filter((line) => !/^(index |--- |\+\+\+ )/.test(line));
  const [added, removed] = ["+", "-"].map((sign) => count(body.filter((line) => line[0] === sign).length));
  const coloured = body.splice(0, room.lines);
  room.lines -= coloured.length;
  let number = 0;
  const row = (line) => {
    if (line[0] === "@") number = Number(/\+(\d+)/.exec(line)?.[1]);
    return h("span", { class: TONES[line[0]], "data-line": /^[ +]/.test(line) && number++ }, line);
  };
  return h(
    "details.file",
    { open: coloured.length > 0 || !body.length },
    h(
      "summary.mono",
      {},
      header.replace(/^a\/(.*) b\/\1$/, "$1"),
      h("span.toned.good", {}, `+${added}`),
      h("span.toned.bad", {}, `−${removed}`),
      h("span.toned.plain", {}, remarks.join(", ")),
    ),
    h("pre", {}, coloured.map(row)),
    body.length > 0 && h("pre.padded", {}, body.join("\n")),
  );
}

export function diff(patch) {
  if (!patch.trim()) return empty("No file changed.");
  const room = { lines: MAX_LINES };
  // Only a newline begins a line: a pattern's ^ would also follow a carriage return in the file's own text.
  const files = `\n${patch}`.split("\ndiff --git ").filter(Boolean);
  return files.map((text) => file(text, room));
}
