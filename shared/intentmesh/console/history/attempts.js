// A delegation's attempts on one scale of time, each with the cause if it failed.

import { h } from "../common/dom.js";
import { duration, sentence } from "../common/format.js";
import { badge, peerLink, statusName, table, toneOf } from "../common/widgets.js";

export function timeline(attempts) {
  const end = Math.max(1, ...attempts.map((one) => one.offset_ms + one.latency_ms));
  const span = (one) =>
    h("span.span", { title: `Began after ${duration(one.offset_ms)}` },
      h(`span.${toneOf(one.outcome)}`, {
        style: { marginLeft: `${Math.min(98, (one.offset_ms / end) * 100)}%`, width: `${(one.latency_ms / end) * 100}%` },
      }));
  const cause = ({ error, outcome }) => error && h(`p.cause.${toneOf(outcome)}`, null, sentence(error));
  return h("div.attempts", null, table([
    ["Peer", "", (one) => peerLink(one.peer)],
    ["Outcome", "", (one) => badge(statusName(one.outcome), toneOf(one.outcome))],
    [h("span.axis", null, h("span", null, "0"), h("span", null, duration(end))), "text.time", (one) => [span(one), cause(one)]],
    ["Took", "number", (one) => duration(one.latency_ms)],
  ], attempts));
}

/** The same in the space of one cell. */
export function strip(attempts) {
  const tell = (one) => `${one.peer}: ${one.outcome}, ${duration(one.latency_ms)}`;
  return attempts.length > 0 && h("span.strip", { role: "img", "aria-label": attempts.map(tell).join("; ") },
    attempts.slice(-8).map((one) => h(`span.${toneOf(one.outcome)}`, { title: tell(one), style: { flexGrow: one.latency_ms + 1 } })));
}
