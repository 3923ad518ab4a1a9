// Every swarm.

import { get } from "../js/api.js";
import { count } from "../js/format.js";
import { badge, card, empty, mono, named, page, paged, when } from "../js/parts.js";
import { isHalted } from "../js/state.js";

export const swarmState = ({ id, state }) => badge(state === "running" && isHalted(id) ? "halted" : state);

export default async function swarms() {
  const columns = [
    ["Swarm", (swarm) => named(["swarms", swarm.name], swarm.name, swarm.description), "wide"],
    ["State", (swarm) => swarmState(swarm)],
    ["Agents", (swarm) => count(swarm.agents), "number"],
    ["Revision", (swarm) => mono(swarm.revision ?? "–")],
    ["Created", (swarm) => when(swarm.created)],
  ];
  const none = empty(
    "No swarms yet. A swarm is a standing team of agents, and changes its own shape only when you sign.",
    "appliance swarm create assistant --name mine",
  );
  return page({ title: "Swarms" }, card(null, paged((await get(["swarms"])).reverse(), columns, none)));
}
