// Numbers and times as people read them. What is unknown is a dash.

const unlessUnknown = (format) => (value) => (value === null || value === undefined ? "–" : format(value));
const using = (options) => unlessUnknown(new Intl.NumberFormat("en", options).format);

export const count = using({});
export const compact = using({ notation: "compact", maximumFractionDigits: 1 });
const cents = using({ style: "currency", currency: "USD" });

export const usd = (value) =>
  value > 0.00005 && value < 0.1 ? `$${value.toFixed(4)}` : cents(value && Math.abs(value));

/** Calls with no known price must not pass for free ones. */
export function spent(totals) {
  if (!totals.unpriced) return usd(totals.usd);
  return totals.unpriced === totals.calls ? "no price" : `over ${usd(totals.usd)}`;
}

export const score = unlessUnknown((value) => String(Number(value.toPrecision(10))));

export const bytes = unlessUnknown((value) => {
  const power = Math.min(Math.floor(Math.log2(value || 1) / 10), 4);
  return `${Number((value / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

/** From one time to another, or until now. */
export function duration(from, to) {
  const seconds = Math.max(0, (to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(to && seconds < 10 ? 1 : 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86_400)} days`;
}

export const dayAndTime = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
}).format;

export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  if (Number.isNaN(seconds)) return time; // a plugin may give any text
  return seconds < 60 ? "just now" : seconds < 3600 ? `${duration(time)} ago` : dayAndTime(new Date(time));
}

export const tokens = (usage) => usage.input + usage.output + usage.cache_read + usage.cache_write;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (name) => String(name).replaceAll("_", " ");
export const short = (commit) => commit?.slice(0, 10);
export const sentence = (text) => `${text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1))}.`;

/** A principal within its run: agent-1 for run-1a2b3c4d/agent-1. */
export const inRun = (principal, run) =>
  principal.startsWith(`${run}/`) ? principal.slice(run.length + 1) : principal;
