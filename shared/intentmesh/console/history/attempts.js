// A delegation's attempts, on one scale of time.

import { h } from "../common/dom.js";
import { duration } from "../common/format.js";
import { peerLink, statusBadge, table, toneOf } from "../common/widgets.js";

export function timeline(attempts) {
  const end = Math.max(1, ...attempts.map((one) => one.offset_ms + one.latency_ms));
  const span = (one) =>
    h("span.span", { title: `Began after ${duration(one.offset_ms)}` },
      h(`span.${toneOf(one.outcome)}`, {
        style: { marginLeft: `${Math.min(98, (one.offset_ms / end) * 100)}%`, width: `${(one.latency_ms / end) * 100}%` },
      }));
  return table([
    ["Peer", "", (one) => peerLink(one.peer)],
    ["Outcome", "", (one) => statusBadge(one.outcome)],
    [h("span.axis", null, h("span", null, "0"), h("span", null, duration(end))), "grow.time", span],
    ["Took", "number.wide", (one) => duration(one.latency_ms)],
  ], attempts);
}

/** The same in the space of one cell. */
export function strip(attempts) {
  const tell = (one) => `${one.peer}: ${one.outcome}, ${duration(one.latency_ms)}`;
  return h("span.strip", { role: "img", "aria-label": attempts.map(tell).join("; ") || "No attempt" },
    attempts.slice(-8).map((one) => h(`span.${toneOf(one.outcome)}`, { title: tell(one), style: { flexGrow: one.latency_ms + 1 } })));
}
