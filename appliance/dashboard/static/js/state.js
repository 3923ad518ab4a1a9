// What every view shares: who is signed in, and where in the dashboard they are.

import { address } from "./api.js";

/** The supervisor's latest answer to /ui/pulse. */
export const pulse = { halted: [], waiting: [] };

export const isOperator = () => pulse.role === "operator";

export const isHalted = (principal) =>
  pulse.halted.some((scope) => scope === "*" || `${principal}/`.startsWith(`${scope}/`));

export const href = (parts, query) => `#${address(parts, query)}`;

export function place() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { parts: path.split("/").filter(Boolean).map(decode), query: Object.fromEntries(new URLSearchParams(query)) };
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** This view, with some of its query changed. */
export const here = (changes) => href(place().parts, { ...place().query, ...changes });

export const adjust = (changes) => location.replace(here(changes));

/** How many rows the view's main list has been asked for. */
export const limit = () => Math.min(Number(place().query.limit) || 50, 5000);

export const refresh = () => dispatchEvent(new Event("refresh"));

/** Drawings are laid out in pixels, so that their text is the size of the page's. */
export const cardWidth = () => Math.max(320, document.getElementById("view").clientWidth - 58);
