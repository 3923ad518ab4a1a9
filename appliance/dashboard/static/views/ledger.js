// The ledger's status: its checkpoint, its key, and whether it verifies.

import { get } from "../js/api.js";
import { h } from "../js/dom.js";
import { bytes, count, plural, sentence } from "../js/format.js";
import { act } from "../js/forms.js";
import { badge, card, command, halves, notice, table, tile, tiles, when } from "../js/parts.js";
import { verbatim } from "../js/texts.js";

let verified = null;

async function verify() {
  verified = { ...(await get(["ui", "verification"])), time: new Date().toISOString() };
}

function outcome() {
  if (!verified) return h("p.dim", {}, "Checks every event, signature, body and table. A large ledger takes a while.");
  const text = verified.ok
    ? `Verified: ${plural(verified.events, "event")} and ${plural(verified.blobs, "blob")}, with nothing changed, dropped or reordered.`
    : `Failed: ${sentence(verified.problem)}`;
  return notice(verified.ok ? "good" : "bad", text, " ", h("small", {}, when(verified.time)));
}

export default async function ledger() {
  const [found, health] = await Promise.all([get(["ui", "ledger"]), get(["health"])]);
  const checks = [
    ["Check", (check) => check.name],
    ["State", (check) => (check.ok ? badge("ok", "good") : badge("failing", "bad"))],
    ["", (check) => check.detail, "wrapped"],
  ];
  const advice =
    "To show too that nothing was cut from its end, check it against a checkpoint that you kept elsewhere:";
  return [
    tiles(
      tile("Signed events", count(found.events), ["the latest ", when(found.latest)]),
      tile("Size", bytes(found.bytes), ["begun ", when(found.created)]),
      tile("Purging", found.hold === null ? "Allowed" : "On hold", found.hold, { tone: found.hold !== null && "warn" }),
    ),
    card(
      ["Verification", h("button.primary", { onclick: act(verify) }, "Verify now")],
      h(
        "div.stack.padded",
        {},
        outcome(),
        h("p.dim", {}, advice),
        command("appliance audit verify --key appliance.pub --since CHECKPOINT"),
      ),
    ),
    halves(
      card("Health", table(health.checks, checks)),
      h(
        "div.stack",
        {},
        card("Latest checkpoint", verbatim(found.checkpoint)),
        card("Public key", verbatim(found.key)),
      ),
    ),
  ];
}
