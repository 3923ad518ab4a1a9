// One ask: the request, the answer and what it changed.

import { getWhenChanged } from "../js/api.js";
import { words } from "../js/format.js";
import { card, idLink, link, notice, page, tile, tiles } from "../js/parts.js";
import { speeches } from "../js/texts.js";
import { changesCard, costTiles, stopButton, turnsCard, workState } from "./workflows.js";

export default async function ask([id]) {
  const [found, turns] = await Promise.all([getWhenChanged(["asks", id], id), turnsCard(id)]);
  const exchange = [{ title: "operator", text: found.prompt }, found.answer && { title: "answer", text: found.answer }];
  return page(
    {
      title: id,
      crumbs: [link(["workflows"], "Workflows")],
      state: workState(found),
      actions: !found.ended && stopButton("asks", found),
    },
    found.detail && notice(found.state === "failed" ? "bad" : "plain", found.detail),
    found.draft && notice("busy", "It drafted skills: ", idLink("drafts", found.draft)),
    tiles(tile("Mode", found.mode, `on the ${words(found.harness)} harness`), costTiles(found)),
    card("Request and answer", speeches(exchange.filter(Boolean))),
    changesCard(found),
    turns,
  );
}
