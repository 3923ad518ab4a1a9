// Talking to a swarm: its chat, and its plugins' own views.

import { frameAddress, get, post } from "../js/api.js";
import { h } from "../js/dom.js";
import { short } from "../js/format.js";
import { form } from "../js/forms.js";
import { badge, card, empty, mono, table, when } from "../js/parts.js";
import { here, isOperator } from "../js/state.js";

function silence(swarm, plugin) {
  if (swarm.state !== "running") return `The swarm is ${swarm.state}.`;
  if (!plugin) return `With no chat plugin, a message goes to ${swarm.agents[0].id}, and shows under Events.`;
  return plugin.state === "running"
    ? "No messages yet."
    : `The chat plugin is not running: ${plugin.reason || plugin.state}.`;
}

export async function chat(swarm) {
  const plugin = swarm.plugins.find((each) => each.id === "chat");
  const lines = plugin?.state === "running" ? await get(["swarms", swarm.name, "chat"]) : [];
  const bubble = ({ direction, text, at }) =>
    h("div.bubble", { class: direction === "in" && "mine" }, text, h("small", {}, when(at)));
  const composer = form(
    "form.composer.padded",
    ({ text }) => post(["swarms", swarm.name, "messages"], { text }).then(() => !plugin && "Sent."),
    h("textarea", {
      name: "text",
      rows: 2,
      required: true,
      placeholder: "A message. Ctrl-Enter sends it.",
      "aria-label": "Message",
    }),
    h("button.primary", {}, "Send"),
  );
  // A reply is the plugin's own state and no event, so this view is refreshed whether or not the ledger grows.
  const history = h(
    "div.chat.padded",
    { "data-ticking": true },
    lines.length ? lines.toReversed().map(bubble) : empty(silence(swarm, plugin)),
  );
  return card(null, history, isOperator() && swarm.state === "running" && composer);
}

async function framed(swarm, plugin) {
  const src = await frameAddress(swarm.name, plugin.id);
  const frame = h("iframe", {
    sandbox: isOperator() ? "allow-forms" : "",
    src,
    title: `The view of the plugin ${plugin.id}`,
  });
  const reload = () => (document.querySelector("iframe").src = src);
  const warning = h("small", {}, `Untrusted: drawn by the plugin ${plugin.id}, which sees what you type here`);
  return card([plugin.view, warning, h("button", { onclick: reload }, "Reload")], frame);
}

export async function plugins(swarm, query) {
  const viewable = swarm.plugins.filter((each) => each.view && each.state === "running");
  const chosen = viewable.find((each) => each.id === query.plugin) ?? viewable[0];
  const columns = [
    ["Plugin", (each) => (viewable.includes(each) ? h("a", { href: here({ plugin: each.id }) }, each.id) : each.id)],
    ["State", (each) => badge(each.state)],
    ["", (each) => each.reason, "wide"],
    ["Mode", (each) => each.mode],
    ["Secrets", (each) => each.secrets.join(", ") || "none"],
    ["Code", (each) => [mono(short(each.commit)), each.draft !== each.commit && [" ", badge("has a draft")]]],
  ];
  const list = card(
    null,
    table(swarm.plugins, columns, "No plugin is running.", (each) => each === chosen && "marked"),
  );
  return [list, chosen && (await framed(swarm, chosen))];
}
