// One turn's transcript: the mail that it was given, its conversation with the model, and what it printed.

import { get, getOnce } from "../js/api.js";
import { h } from "../js/dom.js";
import { duration, inRun } from "../js/format.js";
import { badge, card, facts, idLink, notice, page, when, workLink } from "../js/parts.js";
import { callsTable } from "../js/tables.js";
import { speeches } from "../js/texts.js";

/** Each call repeats the conversation so far. Harnesses also make small calls on the side, so take the fullest. */
function fullest(calls) {
  const size = (call) => call.input + call.cache_read + call.cache_write;
  const answered = calls.filter((call) => call.verdict === "allowed" && call.status === 200).slice(0, 5);
  return answered.toSorted((a, b) => size(b) - size(a))[0];
}

export default async function turn([id]) {
  const found = await get(["ui", "turns", id]);
  const call = fullest(found.calls);
  const [conversation, logs] = await Promise.all([
    call && getOnce(["ui", "texts", call.id]),
    found.ended ? getOnce(["ui", "texts", id]) : [],
  ]);
  const mail = found.mail.map(({ kind, text }) => ({ title: kind, text }));
  const details = {
    Started: when(found.time),
    Took: duration(found.time, found.ended),
    Sandbox: idLink("sandboxes", found.sandbox),
  };
  return page(
    {
      title: `A turn of ${inRun(found.actor, found.run)}`,
      crumbs: [workLink(found.run), id],
      state: badge(found.outcome),
    },
    found.detail && notice(found.outcome === "failed" ? "bad" : "plain", found.detail),
    card(null, facts(details)),
    card("Mail that it was given", speeches(mail, "None.")),
    call &&
      card(
        ["Conversation", h("small", {}, "as of ", idLink("calls", call.id))],
        speeches(conversation, "The bodies were purged, or not kept."),
      ),
    card(
      "What it printed",
      speeches(logs, found.ended ? "Nothing that is kept." : "This is recorded when the turn ends."),
    ),
    found.calls.length > 0 && card("Latest model calls", callsTable(found.calls, null, found.run)),
  );
}
