// Conversations, logs and notes.

import { h } from "./dom.js";
import { words } from "./format.js";
import { empty } from "./parts.js";

const SPEAKERS = { user: "busy", operator: "busy", assistant: "good", answer: "good", stderr: "warn" };
const PROSE = "p ul ol li blockquote hr br em strong s code pre h3 h4 table thead tbody tr th td".split(" ");

/** Each section has a `title` and a `text`. */
export function speeches(sections, whenEmpty) {
  const speech = ({ title, text }) => {
    const tone = Object.hasOwn(SPEAKERS, title) ? SPEAKERS[title] : "plain";
    return h(`div.speech.${tone}`, {}, h("div", {}, words(title)), h("pre", {}, text.trimEnd()));
  };
  return sections.length ? sections.map(speech) : empty(whenEmpty);
}

function node(part) {
  if (!Array.isArray(part)) return part;
  const [tag, ...children] = part;
  return h(PROSE.includes(tag) ? tag : "span", {}, children.map(node));
}

/** Markdown, as the supervisor parsed it: text, or a tag's name followed by its children. */
export const prose = (tree) => h("div.prose.padded", {}, tree.map(node));

export const verbatim = (text) => h("pre.padded", {}, text.trimEnd());
