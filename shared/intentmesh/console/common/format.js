// Numbers, money and times as people read them.

export const NONE = "–";

export const count = (value) => value.toLocaleString("en-US");

export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Never rounded: a price may be a few nano-dollars. */
export const usd = (value) =>
  `$${value.toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 9 })}`;

export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share < 1 && share > 0.999) return ">99.9%";
  return `${(share * 100).toFixed((share > 0 && share < 0.1) || (share > 0.99 && share < 1) ? 1 : 0)}%`;
}

export function duration(ms) {
  if (ms == null) return NONE;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

const DAY = { month: "short", day: "numeric" };
const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

/** In the reader's time zone, with the day unless it is today. */
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { ...(today ? {} : DAY), ...MINUTE, second: "2-digit" });
}

/** The name of each point in a usage series. Days are UTC days, as budgets count them. */
export function stepNames(usage) {
  const style = usage.step_s < 86_400 ? MINUTE : { ...DAY, timeZone: "UTC" };
  const start = Date.parse(usage.since);
  return usage.series.calls.map((_, at) =>
    new Date(start + at * usage.step_s * 1000).toLocaleString(undefined, style),
  );
}

const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const words = (code) => capital(code.replaceAll(/[_-]/g, " "));

export const sentence = (text) => capital(text.replace(/\.?$/, "."));
