// One model call, and its conversation.

import { get, getOnce } from "../js/api.js";
import { count, duration, usd } from "../js/format.js";
import { card, facts, halves, idLink, link, mono, notice, page, table, when, workLink } from "../js/parts.js";
import { verdict } from "../js/tables.js";
import { speeches } from "../js/texts.js";

export default async function call([id]) {
  const found = await get(["ui", "calls", id]);
  const isAllowed = found.verdict === "allowed";
  const conversation = isAllowed && (await getOnce(["ui", "texts", id], found.ended));
  const origin = facts({
    Caller: found.principal,
    "Part of": workLink(found.run),
    Turn: idLink("turns", found.turn),
    Sandbox: idLink("sandboxes", found.sandbox),
    When: when(found.time),
    "Allowed by": isAllowed && mono(found.reason),
  });
  const cost = facts({
    Provider: found.provider,
    Took: found.ended && duration(found.time, found.ended),
    Input: count(found.input),
    Cached: `${count(found.cache_read)} read, ${count(found.cache_write)} written`,
    Output: count(found.output),
    Cost: `${found.usd === null ? "no price" : usd(found.usd)}${found.estimated ? " (estimated)" : ""}`,
  });
  const gone = found.had_bodies
    ? "The bodies have been purged. Their digests remain."
    : "The host policy keeps only digests.";
  const readers = [
    ["Account", (read) => read.actor, "wide"],
    ["When", (read) => when(read.time)],
  ];
  return page(
    {
      title: found.model ?? "A model call",
      crumbs: [link(["audit"], "Audit"), link(["audit", "calls"], "Model calls"), id],
      state: verdict(found),
    },
    (found.problem || !isAllowed) && notice("bad", found.problem ?? found.reason),
    isAllowed ? halves(card("Origin", origin), card("Tokens and cost", cost)) : card("Origin", origin),
    isAllowed && card("Conversation", speeches(conversation, gone)),
    found.reads.length > 0 && card("Who has read it", table(found.reads, readers)),
  );
}
