// The pieces that views are made of.

import { Refusal } from "./api.js";
import { h, svg } from "./dom.js";
import { ago, words } from "./format.js";
import { toast } from "./forms.js";
import { adjust, href, limit, place } from "./state.js";

const TONES = {
  good: "improved completed passed approved allowed active ready verified holds narrower",
  busy: "running working pending starting open",
  warn: "paused slowed timeout interrupted unapproved unchecked tune shared wider estimated queued",
  bad: "failed crashed error denied halted invalid rejected aborted differs lost",
};
export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(state)) ?? "plain";

export const badge = (state, tone = toneOf(state)) => h(`span.badge.${tone}`, {}, words(state));
export const link = (parts, text, query) => h("a", { href: href(parts, query) }, text);
export const idLink = (section, id) => id && h("a.mono", { href: href([section, id]) }, id);
export const mono = (text) => h("span.mono", {}, text);
export const when = (time) => (time ? h("time", { datetime: time, title: time }, ago(time)) : "–");
export const notice = (tone, ...content) => h(`div.notice.${tone}`, {}, content);

export const series = (index) => `series-${Math.max(index, 0) % 8}`;
export const swatch = (tone, text) => h(`span.swatch.${tone}`, {}, text);

/** The page of a run, swarm, workflow or ask, from the id that the ledger files its events under. */
export function workLink(id) {
  const [, kind, name] = /^(run|swarm|workflow|ask)-(.+)/.exec(id ?? "") ?? [];
  return kind ? link([`${kind}s`, kind === "swarm" ? name : id], id) : id;
}

export function page({ title, crumbs, state, about, actions }, ...content) {
  const heading = h(
    "div",
    {},
    crumbs &&
      h(
        "p.crumbs",
        {},
        crumbs.filter(Boolean).map((crumb) => h("span", {}, crumb)),
      ),
    h("div.row", {}, h("h1", { title }, title), state),
    about && h("p.dim", { title: about }, about),
  );
  return h("div.page", {}, h("header", {}, heading, h("div.row", {}, actions)), content);
}

/** `choices` are by the last part of each tab's address, which the first tab does without: a label, and what loads it. */
export function loaderOf(choices, name) {
  if (!Object.hasOwn(choices, name)) throw new Refusal(404, "there is no such page");
  return choices[name][1];
}

export function tabs(base, choices, current, query) {
  const tab = ([name, [label]], at) =>
    h("a", { href: href(at ? [...base, name] : base, query), "aria-current": name === current && "page" }, label);
  return h("nav.tabs", {}, Object.entries(choices).map(tab));
}

/** `heading` is a title, or a title and what goes to the right of it. */
export function card(heading, ...content) {
  const [title, ...aside] = [heading].flat();
  const header = title && h("header", {}, h("h2", {}, title), h("div.row", {}, aside));
  return h("section.card", { "data-key": title }, header, content);
}

export const named = (parts, name, detail) => [link(parts, name), detail && h("small", {}, detail)];

export const halves = (...cards) => h("div.halves", {}, cards);
export const tiles = (...each) => h("div.tiles", {}, each);

export function tile(label, value, detail, { tone, to } = {}) {
  const content = [h("small", {}, label), h("strong", { title: value }, value), detail && h("small", {}, detail)];
  return h(`${to ? "a" : "div"}.card.tile`, { href: to, class: tone }, content);
}

export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts.padded",
    {},
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

export function command(text) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied."));
  return h("div.command", {}, h("code", {}, text), h("button", { onclick: copy }, "Copy"));
}

/** A message, in which commands stand between backticks. */
export const coded = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));

export const empty = (text, suggestion) =>
  h("div.empty", {}, h("p", {}, coded(text)), suggestion && command(suggestion));

/** A column is its heading, a function from a row to its cell, and perhaps `number`, `wide` or `wrapped`. */
export function table(rows, columns, whenEmpty, classOf = () => null) {
  if (!rows.length) return whenEmpty instanceof Node ? whenEmpty : empty(whenEmpty);
  const shown = columns.filter(Boolean);
  const cell = (row, at, [, content, kind]) => {
    const element = h("td", { class: kind }, content(row, at));
    if (element.textContent.length > 30 && kind !== "wrapped") element.title = element.textContent.slice(0, 1000);
    return element;
  };
  const head = h(
    "tr",
    {},
    shown.map(([heading, , kind]) => h("th", { class: kind }, heading)),
  );
  const body = rows.map((row, at) =>
    h(
      "tr",
      { class: classOf(row) },
      shown.map((column) => cell(row, at, column)),
    ),
  );
  return h("div.scroll", {}, h("table.rows", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** Goes under a list that may have been cut at `limit()`. */
export function more(rows) {
  if (rows.length < limit()) return null;
  const onclick = () => adjust({ limit: limit() * 3 });
  const last = h("small", {}, "That is as many as a page shows. The command line lists them all.");
  return h("div.more", {}, limit() < 5000 ? h("button", { onclick }, "Show more") : last);
}

/** For a list that arrives whole. */
export const paged = (rows, ...rest) => [table(rows.slice(0, limit()), ...rest), more(rows)];

/** A menu that sets one value of the view's query. `choices` are values, or values with their labels. */
export function filter(name, anything, choices) {
  const current = place().query[name] ?? "";
  const pairs = [["", anything], ...choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]))];
  if (!pairs.some(([value]) => value === current)) pairs.push([current, current]);
  const onchange = (event) => adjust({ [name]: event.target.value });
  const options = pairs.map(([value, label]) => h("option", { value, selected: value === current }, label));
  return h("select", { "aria-label": name, "data-key": `${name}=${current}`, onchange }, options);
}

export function search(name, placeholder) {
  const oninput = (event) => adjust({ [name]: event.target.value });
  return h("input", { type: "search", placeholder, "aria-label": placeholder, value: place().query[name], oninput });
}

export function gauge(text, share, tone = share > 0.9 ? "bad" : share > 0.75 ? "warn" : "busy") {
  const width = `${Math.min(100 * (share || 0), 100).toFixed(1)}%`;
  return h(`div.gauge.${tone}`, {}, text, svg("svg", {}, svg("rect", { width, height: "100%" })));
}
